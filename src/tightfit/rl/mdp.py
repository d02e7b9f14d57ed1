"""A finite Markov decision process, and the textbook's problems as such."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tightfit.core.docstrings import described_like
from tightfit.core.memory import require_memory
from tightfit.core.names import require_extra
from tightfit.core.parameters import COUNT, NONE, check_flag, check_integer, check_number
from tightfit.core.types import Array
from tightfit.rl.problem.process import DecisionProcess, tables

_MOVES = {"↑": (-1, 0), "→": (0, 1), "↓": (1, 0), "←": (0, -1)}
_BYTES_PER_TRANSITION = 100


class MDP(DecisionProcess):
    """States, actions, the probabilities of what follows, and rewards. It cannot be changed.

    Parameters
    ----------
    P : array (states, actions, states), or sparse matrix (states·actions, states)
        Transition probabilities. In the sparse form, row s·A + a is action a in state s. Each row
        must add up to 1 within 1e-6, and is then scaled to do so exactly.
    R : array (states, actions), or the shape of P
        The reward of each state and action, or of each transition.
    discount : float
        What a reward is worth one step later, from 0 to 1.
    terminal : list of states, or a boolean for each
        Entering one ends the episode. Their rows of P and R are ignored.
    available : booleans (states, actions)
        Which actions can be taken. The rows of the others are ignored.
    start : state, or probabilities
        Where episodes begin. By default, in any state that is not terminal.
    max_steps : int
        Simulated episodes are truncated here. Planning ignores it.
    grid : list of str, optional
        A map for drawing, with a character for each state, row by row.
    arrows : str, optional
        A character for each action, to draw on the map.

    Attributes
    ----------
    P : csr_array (states·actions, states)
        The transition probabilities, in the sparse form.
    R : array (states, actions)
        The expected reward of each state and action.

    Examples
    --------
    A machine is sound or worn, and is either run or repaired.

    >>> from tightfit import rl
    >>> P = [[[0.9, 0.1], [1.0, 0.0]], [[0.0, 1.0], [0.8, 0.2]]]
    >>> machine = rl.MDP(P, R=[[10, -5], [4, -5]], discount=0.95)
    >>> rl.solve(machine).policy.tolist()
    [0, 1]
    """

    @classmethod
    def from_gymnasium(cls, env: Any, discount: float) -> "MDP":
        """The model of an environment that lists its transitions in `P`, as toy-text ones do.

        Parameters
        ----------
        env : gymnasium.Env
            An environment such as FrozenLake, CliffWalking or Taxi.
        discount : float
            What a reward is worth one step later, from 0 to 1.
        """
        require_extra("rl", "MDP.from_gymnasium")
        from tightfit.rl.environment import mdp_arguments

        return cls(discount=discount, **mdp_arguments(env))

    def as_env(self, max_steps: int | None = None) -> Any:
        """A Gymnasium environment that follows this model.

        Parameters
        ----------
        max_steps : int, optional
            Episodes are truncated after this many steps. By default, at the MDP's own limit.
        """
        require_extra("rl", "MDP.as_env")
        from tightfit.rl.environment import MDPEnv

        return MDPEnv(self, (COUNT | NONE).check("max_steps", max_steps) or self.max_steps)


def check_mdp(mdp: Any) -> MDP:
    if not isinstance(mdp, MDP):
        raise TypeError(
            f"Expected an MDP; got {type(mdp).__name__}. For an environment, use "
            "MDP.from_gymnasium(env, discount)."
        )
    return mdp


@described_like(MDP)
def gridworld(
    text: str | Sequence[str],
    discount: float = 1.0,
    *,
    step_reward: float = -1.0,
    bump_reward: float | None = None,
    rewards: Mapping[str, float] | None = None,
    jumps: Mapping[str, tuple[str, float]] | None = None,
    terminal: str = "GH",
    slip: float = 0.0,
) -> MDP:
    """A walk on a map. Cell (row, column) is state row·width + column; actions are ↑, →, ↓, ←.

    Parameters
    ----------
    text : str, or a str for each row
        `.` and `F` are floor, `#` is a wall, `S` a start, `G` a goal and `H` a hole. `C` is a
        cliff, which sends the walker back to the start. Spaces are ignored.
    step_reward : float, default=-1
        The reward of a move.
    bump_reward : float, optional
        The reward of a move into a wall or the edge. By default it is `step_reward`.
    rewards : mapping
        The reward for entering a cell with this character, in place of `step_reward`.
        A cliff's is −100.
    jumps : mapping
        {"A": ("a", 10)} makes every action in cell A lead to cell a, with the reward 10.
    terminal : str
        The characters of cells that end the episode.
    slip : float
        The probability of moving to each side in place of ahead.

    Examples
    --------
    >>> from tightfit import rl
    >>> cliff = rl.gridworld(["....", "SCCG"])
    >>> rl.solve(cliff).values[:5].round(6).tolist()
    [-4.0, -3.0, -2.0, -1.0, -5.0]
    """
    rewards, jumps = {"C": -100.0, **(rewards or {})}, jumps or {}
    known = {*".#SCFGH", *terminal, *rewards, *jumps, *(to for to, _ in jumps.values())}
    rows = _map_rows(text, known)
    cells = np.array(rows).view("U1")
    slip = check_number("slip", slip, at_least=0, at_most=0.5)
    entering = np.full(len(cells), check_number("step_reward", step_reward))
    for mark, reward in rewards.items():
        entering[cells == mark] = check_number(f"rewards[{mark!r}]", reward)
    bump = step_reward if bump_reward is None else check_number("bump_reward", bump_reward)

    states, target = np.arange(len(cells))[:, None], _neighbours(cells, len(rows[0]))
    paid = np.where(target == states, bump, entering[target])
    if "C" in cells:
        target[cells[target] == "C"] = _only_cell(cells, "S", "A cliff")
    for mark, (to, reward) in jumps.items():
        target[cells == mark] = _only_cell(cells, to, f"The jump from {mark!r}")
        paid[cells == mark] = check_number(f"The reward of the jump from {mark!r}", reward)

    turns, chances = ([0, -1, 1], [1 - 2 * slip, slip, slip]) if slip else ([0], [1.0])
    headings = (np.arange(4)[:, None] + turns) % 4
    pairs = 4 * states[:, :, None] + np.arange(4)[:, None]
    P, R = tables(pairs, target[:, headings], np.array(chances), paid[:, headings], len(cells), 4)
    return MDP(
        P,
        R,
        discount,
        terminal=np.isin(cells, [*terminal, "#", "C"]),
        start=(cells == "S") / (cells == "S").sum() if "S" in cells else None,
        grid=rows,
        arrows="".join(_MOVES),
    )


@described_like(MDP)
def random_walk(n_states: int = 5, discount: float = 1.0, *, left_reward: float = 0.0) -> MDP:
    """States 1 to `n_states` in a row between two ends, from the middle, with one action.

    Each step goes left or right with equal chance. Leaving on the right earns 1.

    Parameters
    ----------
    n_states : int, default=5
        The number of states between the ends.
    left_reward : float, default=0
        The reward for leaving on the left.
    """
    n = check_integer("n_states", n_states, at_least=1)
    inner = np.arange(1, n + 1)[:, None]
    target = inner + np.array([-1, 1])
    paid = (target == n + 1) + check_number("left_reward", left_reward) * (target == 0)
    P, R = tables(inner, target, np.array(0.5), paid, n + 2, 1)
    return MDP(P, R, discount, terminal=[0, n + 1], start=(n + 1) // 2)


@described_like(MDP)
def gambler(
    goal: int = 100, p_heads: float = 0.4, discount: float = 1.0, *, allow_zero: bool = False
) -> MDP:
    """The state is the capital and the action the stake. Reaching `goal` earns 1.

    Parameters
    ----------
    goal : int, default=100
        The capital at which the gambler stops.
    p_heads : float, default=0.4
        The chance of winning each bet.
    allow_zero : bool, default=False
        Whether to permit the stake 0, which ties with the best stake and never ends.
    """
    goal = check_integer("goal", goal, at_least=2)
    p = check_number("p_heads", p_heads, at_least=0, at_most=1)
    require_memory(_BYTES_PER_TRANSITION * goal**2, f"A goal of {goal:,}", "Use a smaller one.")
    capitals, stakes = np.ogrid[: goal + 1, : goal // 2 + 1]
    available = stakes <= np.minimum(capitals, goal - capitals)
    available[:, 0] = check_flag("allow_zero", allow_zero)
    capital, stake = (index[:, None] for index in np.nonzero(available))
    target, n_actions = capital + stake * np.array([1, -1]), stakes.size
    pairs = capital * n_actions + stake
    P, R = tables(pairs, target, np.array([p, 1 - p]), target == goal, goal + 1, n_actions)
    return MDP(P, R, discount, terminal=[0, goal], available=available)


def _map_rows(text: str | Sequence[str], known: set[str]) -> list[str]:
    lines = text.splitlines() if isinstance(text, str) else text
    rows = ["".join(line.split()) for line in lines if line.strip()]
    if not rows:
        raise ValueError("The map is empty.")
    for number, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ValueError(f"Row {number} of the map has {len(row)} cells, not {len(rows[0])}.")
        for mark in sorted(set(row) - known):
            raise ValueError(
                f"Row {number} of the map has {mark!r}, which means nothing. Use . # S C G H, or "
                "name it in rewards, jumps or terminal."
            )
    return rows


def _neighbours(cells: Array, width: int) -> Array:
    """Where each move leads from each cell. Walls and edges leave the walker in place."""
    states = np.arange(len(cells))[:, None]
    down, across = np.array(list(_MOVES.values())).T
    row = np.clip(states // width + down, 0, len(cells) // width - 1)
    target = row * width + np.clip(states % width + across, 0, width - 1)
    return np.where(cells[target] == "#", states, target)


def _only_cell(cells: Array, mark: str, purpose: str) -> int:
    (found,) = np.nonzero(cells == mark)
    if len(found) != 1:
        raise ValueError(f"{purpose} needs one cell {mark!r} to lead to; the map has {len(found)}.")
    return int(found[0])
