"""A finite Markov decision process."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy import sparse

from tightfit.core.extras import require_extra
from tightfit.core.parameters import check_integer, check_number, refuse
from tightfit.core.state import Storable
from tightfit.core.types import Array, Data, Matrix
from tightfit.rl.problem import inputs as mdp_inputs


@dataclass(frozen=True, init=False, repr=False, eq=False)
class MDP(Storable):
    """States, actions, the probabilities of what follows, and rewards. It cannot be changed.

    Parameters
    ----------
    P : array (states, actions, states), or sparse matrix (states·actions, states)
        Transition probabilities. In the sparse form, row s·A + a is action a in state s.
    R : array (states, actions), or the shape of P
        The reward of each state and action, or of each transition.
    discount : float
        From 0 to 1.
    terminal : list of states, or a boolean for each
        Entering one ends the episode. Their rows of P and R are ignored.
    available : booleans (states, actions)
        Which actions can be taken. The rows of the others are ignored.
    start : state, or probabilities
        Where episodes begin. By default, in any state that is not terminal.
    max_steps : int
        Simulated episodes are truncated here. Planning ignores it.
    grid, arrows : list of str, str
        For drawing: a character for each state, row by row, and one for each action.

    Attributes
    ----------
    P : csr_array (states·actions, states)
    R : array (states, actions)
        Expected rewards.
    """

    P: Matrix
    R: Array
    discount: float
    terminal: Array
    available: Array
    start: Array
    max_steps: int | None
    grid: tuple[str, ...] | None
    arrows: str | None
    # One for each stored entry of P, or empty where rewards depend on state and action alone.
    _transition_rewards: Array

    def __init__(
        self,
        P: Data,
        R: Data,
        discount: float,
        *,
        terminal: Data = None,
        available: Data = None,
        start: Data = None,
        max_steps: int | None = None,
        grid: Sequence[str] | None = None,
        arrows: str | None = None,
    ) -> None:
        discount = check_number("discount", discount, at_least=0, at_most=1)
        P = mdp_inputs.transition_matrix(P)
        terminal = mdp_inputs.terminal_mask(terminal, P.shape[1])
        available = mdp_inputs.available_mask(available, terminal, P.shape[0] // P.shape[1])
        live = available & ~terminal[:, None]
        P = mdp_inputs.stochastic(P, live)
        R, each = mdp_inputs.rewards_of(R, P, live)
        start = mdp_inputs.start_distribution(start, terminal)
        if max_steps is not None:
            max_steps = check_integer("max_steps", max_steps, at_least=1)
        if grid is not None:
            grid = _check_picture(grid, arrows, *live.shape)
        vars(self).update(P=P, R=R, discount=discount, terminal=terminal, available=available)
        vars(self).update(start=start, max_steps=max_steps, grid=grid, arrows=arrows)
        vars(self).update(_transition_rewards=each)
        self._lock()

    @property
    def n_states(self) -> int:
        """The number of states, terminal ones included."""
        return int(self.R.shape[0])

    @property
    def n_actions(self) -> int:
        """The number of actions."""
        return int(self.R.shape[1])

    @classmethod
    def from_gymnasium(cls, env: Any, discount: float) -> "MDP":
        """The model of an environment that lists its transitions in `P`, as toy-text ones do."""
        from tightfit.rl.toy_text import describe

        return cls(discount=discount, **describe(env))

    def as_env(self, max_steps: int | None = None) -> Any:
        """A Gymnasium environment that follows this model, truncated at `max_steps` or its own."""
        require_extra("rl", "MDP.as_env")
        from tightfit.rl.environment import MDPEnv

        if max_steps is not None:
            max_steps = check_integer("max_steps", max_steps, at_least=1)
        return MDPEnv(self, max_steps or self.max_steps)

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        """The arguments that build this MDP again."""
        names = (item.name for item in fields(self) if item.name[0] != "_")
        parameters = {name: getattr(self, name) for name in names}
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


def check_mdp(mdp: Any) -> MDP:
    """`mdp`, if it is one."""
    if not isinstance(mdp, MDP):
        raise TypeError(
            f"Expected an MDP; got {type(mdp).__name__}. For an environment, use "
            "MDP.from_gymnasium(env, discount)."
        )
    return mdp


def _check_picture(grid: Any, arrows: Any, n_states: int, n_actions: int) -> tuple[str, ...]:
    rows = tuple(grid)
    if not rows or not all(isinstance(r, str) and len(r) * len(rows) == n_states for r in rows):
        raise ValueError(f"grid must be strings of one length, with {n_states} characters in all.")
    if not isinstance(arrows, str) or len(arrows) != n_actions:
        refuse("arrows", f"a string of {n_actions} characters, one for each action", arrows)
    return rows
