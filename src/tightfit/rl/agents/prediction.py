"""Agents that learn the values of a given policy."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.parameters import check_flag, check_integer, check_number
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.rl.agents import learner
from tightfit.rl.agents.base import Agent, table_of
from tightfit.rl.agents.observations import Bins
from tightfit.rl.agents.schedules import ExponentialDecay
from tightfit.rl.choices import random_stream
from tightfit.rl.mdp import MDP
from tightfit.rl.problem import verdict as verdict_problem
from tightfit.rl.problem.policy import evaluate


class PredictionAgent(Agent):
    """Follows a fixed policy, and learns what each state is worth under it."""

    initial_value: float

    def fit(
        self, env: Any, policy: Any = None, episodes: int = 1000, *, max_steps: int | None = None
    ) -> Self:
        """Learn afresh, in an MDP or a Gymnasium environment.

        `policy` is an action for each state, probabilities by state and action, or a function from
        an observation to either. By default, every available action is equally likely.
        """
        world, available = self._enter(env, max_steps)
        if policy is None:
            policy = available / available.sum(axis=1, keepdims=True)
        elif callable(policy):
            policy = np.array([policy(observation) for observation in self._observations()])
            policy = policy - world.first_action if policy.ndim == 1 else policy
        self.policy_ = table_of(policy, world, available)
        values = np.full(len(available), check_number("initial_value", self.initial_value))
        if world.mdp is not None:
            values[world.mdp.terminal] = 0
        table = np.cumsum(self.policy_, axis=1)
        memory = world.memory(table, values, random_stream(self.random_state))
        self._train(world, self._method(), memory, episodes, 0.0)
        self.values_, self.visits_ = values, memory.visits
        return self

    def predict(self, observation: Data) -> Any:
        """The value of one observation, or those of a list or array of them."""
        check_is_fitted(self)
        return self.values_[self._observations().states(observation)]

    def _method(self) -> learner.Method:
        raise NotImplementedError

    def _certify_model(self, mdp: MDP, policy: Array, tol: float) -> Certificate:
        self._check_state()
        note, unseen = self._discount_note(mdp), int(((self.visits_ == 0) & ~mdp.terminal).sum())
        if unseen:
            note = (
                f"{note} The agent never visited {unseen:,} of the states, which count too.".strip()
            )
        true = evaluate(mdp, policy).bounds
        return verdict_problem.prediction(mdp, self.values_, true, tol, note)

    def _n_actions(self) -> int:
        return int(self.policy_.shape[1])

    def _check_state(self) -> None:
        super()._check_state()
        n_states = self._observations().n_states
        self._require_array("values_", (n_states,))
        self._require_array("visits_", (n_states,), "i")
        self._require_array("policy_", (n_states, None))


class MonteCarloPrediction(PredictionAgent):
    """V(S) moves towards the return that followed.

    Parameters
    ----------
    first_visit : bool
        Whether only an episode's first visit to each state counts.
    learning_rate : float, schedule, function of the episode's number, or "average"
        By default "average".
    discount, initial_value, bins
        As for `QLearning`.

    Attributes
    ----------
    values_, visits_ : array (states,)
    policy_ : array (states, actions)
        The probabilities that were followed.
    returns_, lengths_ : array (episodes,)
    """

    _default_learning_rate = "average"

    def __init__(
        self,
        discount: float | None = None,
        *,
        first_visit: bool = True,
        learning_rate: Any = None,
        initial_value: float = 0.0,
        bins: Bins | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.discount = discount
        self.first_visit = first_visit
        self.learning_rate = learning_rate
        self.initial_value = initial_value
        self.bins = bins
        self.random_state = random_state
        self.verbose = verbose

    def _method(self) -> learner.Method:
        first_visit = check_flag("first_visit", self.first_visit)
        return learner.Method(learner.MONTE_CARLO, self.discount_, first_visit)


class TDPrediction(PredictionAgent):
    """Temporal-difference learning: TD(0) by default, or n-step TD, or TD(λ).

    Parameters
    ----------
    n_steps : int
        How many rewards come before the estimate in each target.
    trace_decay : float
        λ, from 0 to 1, with accumulating traces. It needs `n_steps=1`.
    learning_rate : float, schedule, function of the episode's number, or "average"
        By default ExponentialDecay(0.1, 0.001).
    discount, initial_value, bins
        As for `QLearning`.

    The attributes are those of `MonteCarloPrediction`.
    """

    _default_learning_rate = ExponentialDecay(0.1, 0.001)

    def __init__(
        self,
        discount: float | None = None,
        *,
        n_steps: int = 1,
        trace_decay: float = 0.0,
        learning_rate: Any = None,
        initial_value: float = 0.0,
        bins: Bins | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.discount = discount
        self.n_steps = n_steps
        self.trace_decay = trace_decay
        self.learning_rate = learning_rate
        self.initial_value = initial_value
        self.bins = bins
        self.random_state = random_state
        self.verbose = verbose

    def _method(self) -> learner.Method:
        # No episode is this long, and t + n must not overflow.
        n = min(check_integer("n_steps", self.n_steps, at_least=1), 2**62)
        λ = check_number("trace_decay", self.trace_decay, at_least=0, at_most=1)
        if λ > 0 and n > 1:
            raise ValueError("n_steps and trace_decay are two ways to look ahead. Set only one.")
        rule = learner.TD_LAMBDA if λ > 0 else learner.N_STEP_TD
        return learner.Method(rule, self.discount_, n_steps=n, trace_decay=λ)
