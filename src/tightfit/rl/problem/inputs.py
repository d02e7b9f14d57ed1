"""Checks of what describes an MDP or a policy. Errors name the state and the action."""

from typing import Any

import numpy as np
from scipy import sparse

from tightfit.core.types import Array, Data, Matrix
from tightfit.proof.rounding import EPS

# Wide enough for probabilities that were once float32.
_SUM_TOLERANCE = 1e-6
# Leaves room to add up a reward over any horizon.
_LARGEST_REWARD = 1e100


def transition_matrix(P: Data) -> Matrix:
    """A copy of `P` with one row for each state and action, and no stored zeros."""
    given = P if sparse.issparse(P) else np.asarray(P, np.float64)
    if given.ndim == 3 and given.shape[0] == given.shape[2] and 0 not in given.shape:
        given = given.reshape(-1, given.shape[2])
    if given.ndim != 2 or 0 in given.shape or given.shape[0] % given.shape[1]:
        raise ValueError(
            "P must have the shape (states, actions, states), or (states·actions, states) with "
            f"row s·A + a for action a in state s; got {given.shape}."
        )
    matrix = sparse.csr_array(given, dtype=np.float64, copy=True)
    matrix.check_format()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def stochastic(P: Matrix, live: Array) -> Matrix:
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
    P.indices, P.indptr = sparse.safely_cast_index_arrays(P, np.int32, "an MDP")
    return P


def rewards_of(R: Data, P: Matrix, live: Array) -> tuple[Array, Array]:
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
            f"lie within ±{_LARGEST_REWARD:g}; to forbid an action, use `available`."
        )
    return np.ascontiguousarray(expected, np.float64), each


def terminal_mask(terminal: Data, n_states: int) -> Array:
    """From a list of states, or a boolean for each."""
    given = np.array([] if terminal is None else _listed(terminal), ndmin=1)
    if given.dtype == bool and given.shape == (n_states,):
        return given
    mask = np.zeros(n_states, bool)
    if given.size:
        if given.ndim > 1 or given.dtype.kind not in "iu" or not _within(given, n_states).all():
            raise ValueError(
                f"terminal must list states from 0 to {n_states - 1}, or hold a boolean for each "
                f"state; got {given}."
            )
        mask[given] = True
    return mask


def available_mask(available: Data, terminal: Array, n_actions: int) -> Array:
    """Which actions can be taken. In a terminal state all can, and none does anything."""
    shape = len(terminal), n_actions
    given = np.ones(shape, bool) if available is None else np.asarray(available)
    if given.shape != shape or not (given.dtype == bool or np.isin(given, (0, 1)).all()):
        raise ValueError(f"available must hold booleans, in the shape {shape}.")
    mask = np.ascontiguousarray(given.astype(bool) | terminal[:, None])
    for state in np.flatnonzero(~mask.any(axis=1))[:1]:
        raise ValueError(f"State {state} has no available action. List it in `terminal`.")
    return mask


def start_distribution(start: Data, terminal: Array) -> Array:
    """From one state or from probabilities. By default, any state that is not terminal."""
    n_states = len(terminal)
    if start is None:
        candidates = terminal if terminal.all() else ~terminal
        return np.asarray(candidates / candidates.sum())
    given = np.asarray(start)
    if given.ndim == 0 and given.dtype.kind in "iu" and _within(given, n_states):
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


def _listed(states: Data) -> Data:
    return list(states) if isinstance(states, set | frozenset) else states


def _within(indices: Array, count: int) -> Array:
    return (indices >= 0) & (indices < count)


def _sums_to_one(table: Array) -> Any:
    return (table >= 0).all(axis=-1) & (abs(table.sum(axis=-1) - 1) <= _SUM_TOLERANCE)


def _normalised(table: Array) -> Array:
    sums = table.sum(axis=-1, keepdims=True)
    return np.asarray(table / np.where(abs(sums - 1) > EPS * table.shape[-1], sums, 1))
