"""A finite Markov decision process."""

from typing import Any

from tightfit.core.extras import require_extra
from tightfit.core.parameters import COUNT, NONE
from tightfit.rl.problem.process import DecisionProcess


class MDP(DecisionProcess):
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

    @classmethod
    def from_gymnasium(cls, env: Any, discount: float) -> "MDP":
        """The model of an environment that lists its transitions in `P`, as toy-text ones do."""
        require_extra("rl", "MDP.from_gymnasium")
        from tightfit.rl.environment import mdp_arguments

        return cls(discount=discount, **mdp_arguments(env))

    def as_env(self, max_steps: int | None = None) -> Any:
        """A Gymnasium environment that follows this model, truncated at `max_steps` or its own."""
        require_extra("rl", "MDP.as_env")
        from tightfit.rl.environment import MDPEnv

        return MDPEnv(self, (COUNT | NONE).check("max_steps", max_steps) or self.max_steps)


def check_mdp(mdp: Any) -> MDP:
    """`mdp`, if it is one."""
    if not isinstance(mdp, MDP):
        raise TypeError(
            f"Expected an MDP; got {type(mdp).__name__}. For an environment, use "
            "MDP.from_gymnasium(env, discount)."
        )
    return mdp
