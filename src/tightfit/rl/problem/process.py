"""The arrays of an MDP, and the checks of what describes one. Errors name state and action."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any

import numpy as np
from scipy import sparse

from tightfit.core.parameters import check_integer, check_number, refuse
from tightfit.core.sparse import check_sparse
from tightfit.core.state import Storable
from tightfit.core.types import Array, Data, Matrix
from tightfit.proof.rounding import EPS

# Wide enough for probabilities that were once float32.
_SUM_TOLERANCE = 1e-6
# Leaves room to add up a reward over any horizon.
_LARGEST_REWARD = 1e100


@dataclass(frozen=True, repr=False, eq=False)
class DecisionProcess(Storable):
    """What the checkers know of an `MDP`, which documents the arguments."""

    P: Matrix
    R: Data
    discount: float
    _: KW_ONLY
    terminal: Data = None
    available: Data = None
    start: Data = None
    max_steps: int | None = None
    grid: Sequence[str] | None = None
    arrows: str | None = None
    # One for each stored entry of P, or empty where rewards depend on state and action alone.
    _transition_rewards: Array = field(init=False)

    def __post_init__(self) -> None:
        """Replace each argument by a checked copy."""
        discount = check_number("discount", self.discount, at_least=0, at_most=1)
        check_sparse(self.P, "P")
        check_sparse(self.R, "R")
        P = _transition_matrix(self.P)
        terminal = _terminal_mask(self.terminal, P.shape[1])
        available = _available_mask(self.available, terminal, P.shape[0] // P.shape[1])
        live = available & ~terminal[:, None]
        P = _stochastic(P, live)
        R, each = _rewards_of(self.R, P, live)
        vars(self).update(P=P, R=R, discount=discount, terminal=terminal, available=available)
        vars(self).update(start=_start_distribution(self.start, terminal), _transition_rewards=each)
        if self.max_steps is not None:
            vars(self).update(max_steps=check_integer("max_steps", self.max_steps, at_least=1))
        if self.grid is not None:
            vars(self).update(grid=_check_picture(self.grid, self.arrows, *live.shape))
        self._lock()

    @property
    def n_states(self) -> int:
        """The number of states, terminal ones included."""
        return int(self.R.shape[0])

    @property
    def n_actions(self) -> int:
        """The number of actions."""
        return int(self.R.shape[1])

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        """The arguments that build this MDP again.

        Parameters
        ----------
        deep : bool
            Accepted as in scikit-learn, with no effect.
        """
        parameters = {item.name: getattr(self, item.name) for item in fields(self) if item.init}
        if len(self._transition_rewards):
            parts = self._transition_rewards, self.P.indices, self.P.indptr
            parameters["R"] = sparse.csr_array(parts, shape=self.P.shape)
        return parameters

    def __repr__(self) -> str:
        return f"MDP({self.n_states:,} states, {self.n_actions} actions, discount {self.discount})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._lock()

    def _lock(self) -> None:
        """Certificates and compiled code rely on what the constructor checked."""
        for array in (self.P.data, self.P.indices, self.P.indptr, *vars(self).values()):
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    def _check_state(self) -> None:
        if self._export_state():
            raise ValueError("an MDP has no fitted attributes")


def tables(
    pairs: Array, targets: Array, chances: Array, rewards: Array, n_states: int, n_actions: int
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """P and R from lists of outcomes. Outcomes that lead to one state share their mean reward."""
    pairs, targets, chances, rewards = np.broadcast_arrays(pairs, targets, chances, rewards)
    possible, shape = chances != 0, (n_states * n_actions, n_states)
    places = pairs[possible].astype(np.int32), targets[possible].astype(np.int32)
    P = sparse.csr_array((chances[possible], places), shape=shape)
    R = sparse.csr_array((chances[possible] * rewards[possible], places), shape=shape)
    R.data /= P.data
    return P, R


def _transition_matrix(P: Data) -> Matrix:
    """A copy of `P` with one row for each state and action, and no stored zeros."""
    given = P if sparse.issparse(P) else np.asarray(P, np.float64)
    if given.ndim == 3 and given.shape[0] == given.shape[2] and 0 not in given.shape:
        given = given.reshape(-1, given.shape[2])
    if given.ndim != 2 or 0 in given.shape or given.shape[0] % given.shape[1]:
        raise ValueError(
            "P must have the shape (states, actions, states), or (states*actions, states) with "
            f"row s*A + a for action a in state s; got {given.shape}."
        )
    matrix = sparse.csr_array(given, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _stochastic(P: Matrix, live: Array) -> Matrix:
    """`P` with its `live` rows checked and scaled to sum to 1, and the others staying put."""
    n_actions, rows, live = live.shape[1], entry_rows(P), live.ravel()
    if not live.all():
        P.data[~live[rows]] = 0
        idle = np.flatnonzero(~live)
        P = P + sparse.csr_array((np.ones(len(idle)), (idle, idle // n_actions)), shape=P.shape)
        rows = entry_rows(P)
    for entry in np.flatnonzero(~(P.data >= 0))[:1]:
        raise ValueError(
            f"P gives {_pair(rows[entry], n_actions)} the probability {P.data[entry]:g} of "
            f"leading to state {P.indices[entry]}."
        )
    sums = P @ np.ones(P.shape[1])
    for row in np.flatnonzero(abs(sums - 1) > _SUM_TOLERANCE)[:1]:
        hint = " If the action cannot be taken there, say so in `available` or `terminal`."
        raise ValueError(
            f"The probabilities of {_pair(row, n_actions)} sum to {sums[row]:.9g}, not 1."
            + (hint if sums[row] == 0 else "")
        )
    # Rows that are right but for rounding stay as they are, so a saved MDP loads unchanged.
    inexact = abs(sums - 1) > EPS * np.diff(P.indptr)
    if inexact.any():
        P.data /= np.where(inexact, sums, 1)[rows]
    if max(P.nnz, *P.shape) >= 2**31:
        raise ValueError(f"An MDP holds fewer than 2**31 transitions; P has {P.nnz:,}.")
    P.indices, P.indptr = (part.astype(np.int32, copy=False) for part in (P.indices, P.indptr))
    return P


def _rewards_of(R: Data, P: Matrix, live: Array) -> tuple[Array, Array]:
    """The expected reward of each state and action, and that of each entry of `P` if R has it."""
    given: Any = R if sparse.issparse(R) else np.asarray(R, np.float64)
    each = np.empty(0)
    if given.shape == live.shape and not (sparse.issparse(R) and given.shape == P.shape):
        expected = np.where(live, given.toarray() if sparse.issparse(R) else given, 0.0)
    elif given.shape in (P.shape, (*live.shape, len(live))):
        rows, table = entry_rows(P), given.reshape(P.shape)
        table = sparse.csr_array(table, dtype=np.float64) if sparse.issparse(table) else table
        each = np.where(live.ravel()[rows], table[rows, P.indices], 0.0)
        expected = np.bincount(rows, P.data * each, P.shape[0]).reshape(live.shape)
    else:
        raise ValueError(
            f"R must have the shape {live.shape}, for states and actions, or that of P, for "
            f"transitions; got {given.shape}."
        )
    for row in np.flatnonzero(~(abs(expected) <= _LARGEST_REWARD))[:1]:
        raise ValueError(
            f"The reward of {_pair(row, live.shape[1])} is {expected.flat[row]:g}. Rewards must "
            f"lie within +/-{_LARGEST_REWARD:g}; to forbid an action, use `available`."
        )
    return np.ascontiguousarray(expected, np.float64), each


def _terminal_mask(terminal: Data, n_states: int) -> Array:
    """From a list of states, or a boolean for each."""
    listed = list(terminal) if isinstance(terminal, set | frozenset) else terminal
    given = np.array([] if listed is None else listed, ndmin=1)
    # Three or more zeros and ones would name a state twice, so they are flags too.
    flags = given.dtype == bool or (given.size > 2 and np.isin(given, (0, 1)).all())
    if flags and given.shape == (n_states,):
        return given.astype(bool)
    mask = np.zeros(n_states, bool)
    if given.size:
        listed_states = given.ndim == 1 and given.dtype.kind in "iu"
        if not (listed_states and 0 <= given.min() <= given.max() < n_states):
            raise ValueError(
                f"terminal must list states from 0 to {n_states - 1}, or hold a boolean for each "
                f"state; got {given}."
            )
        mask[given] = True
    return mask


def _available_mask(available: Data, terminal: Array, n_actions: int) -> Array:
    """Which actions can be taken. In a terminal state all can, and none does anything."""
    shape = len(terminal), n_actions
    given = np.ones(shape, bool) if available is None else np.asarray(available)
    if given.shape != shape or not (given.dtype == bool or np.isin(given, (0, 1)).all()):
        raise ValueError(f"available must hold booleans, in the shape {shape}.")
    mask = np.ascontiguousarray(given.astype(bool) | terminal[:, None])
    for state in np.flatnonzero(~mask.any(axis=1))[:1]:
        raise ValueError(f"State {state} has no available action. List it in `terminal`.")
    return mask


def _start_distribution(start: Data, terminal: Array) -> Array:
    """From one state or from probabilities. By default, any state that is not terminal."""
    n_states = len(terminal)
    if start is None:
        candidates = terminal if terminal.all() else ~terminal
        return np.asarray(candidates / candidates.sum())
    given = np.asarray(start)
    if given.ndim == 0 and given.dtype.kind in "iu" and 0 <= given < n_states:
        return np.asarray(np.arange(n_states) == given, np.float64)
    if given.shape != (n_states,) or given.dtype.kind not in "biuf" or not _sums_to_one(given):
        raise ValueError(
            f"start must be a state from 0 to {n_states - 1}, or {n_states} probabilities that "
            f"sum to 1; got {given}."
        )
    return _normalised(given.astype(np.float64))


def policy_table(policy: Data, available: Array, terminal: Array) -> Array:
    """Probabilities by state and action. What is given for a terminal state is ignored."""
    given, (n_states, n_actions) = np.asarray(policy), available.shape
    if given.dtype.kind not in "biuf" or given.shape not in ((n_states,), available.shape):
        raise ValueError(
            f"A policy is {n_states} actions, or probabilities in the shape {available.shape}; "
            f"got {given.dtype} values in the shape {given.shape}."
        )
    if given.ndim == 1:
        table = np.asarray(given[:, None] == np.arange(n_actions), np.float64)
        for state in np.flatnonzero(~table.any(axis=1) & ~terminal)[:1]:
            raise ValueError(
                f"The policy takes action {given[state]} in state {state}, but actions run from "
                f"0 to {n_actions - 1}."
            )
    else:
        table = np.array(given, np.float64, order="C")
    table[terminal] = np.arange(n_actions) == 0
    for state in np.flatnonzero(~_sums_to_one(table))[:1]:
        raise ValueError(
            f"The policy's probabilities in state {state} must be at least 0 and sum to 1; got "
            f"{table[state]}."
        )
    for row in np.flatnonzero((table > 0) & ~available)[:1]:
        raise ValueError(f"The policy uses {_pair(row, n_actions)}, which is not available.")
    return _normalised(table)


def entry_rows(P: Matrix) -> Array:
    """The row of each stored entry."""
    return np.repeat(np.arange(P.shape[0], dtype=P.indptr.dtype), np.diff(P.indptr))


def _pair(row: Any, n_actions: int) -> str:
    return f"state {row // n_actions}, action {row % n_actions}"


def _sums_to_one(table: Array) -> Any:
    return (table >= 0).all(axis=-1) & (abs(table.sum(axis=-1) - 1) <= _SUM_TOLERANCE)


def _normalised(table: Array) -> Array:
    sums = table.sum(axis=-1, keepdims=True)
    return np.asarray(table / np.where(abs(sums - 1) > EPS * table.shape[-1], sums, 1))


def _check_picture(grid: Any, arrows: Any, n_states: int, n_actions: int) -> tuple[str, ...]:
    rows = tuple(grid)
    if not rows or not all(isinstance(r, str) and len(r) * len(rows) == n_states for r in rows):
        raise ValueError(f"grid must be strings of one length, with {n_states} characters in all.")
    if not isinstance(arrows, str) or len(arrows) != n_actions:
        refuse("arrows", f"a string of {n_actions} characters, one for each action", arrows)
    return rows
