"""Agents that learn the values of a given policy."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.parameters import COUNT, number
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.rl.agents import learner
from tightfit.rl.agents.base import Agent, table_of
from tightfit.rl.agents.schedules import ExponentialDecay
from tightfit.rl.mdp import MDP
from tightfit.rl.problem import verdict
from tightfit.rl.problem.policy import evaluate


class PredictionAgent(Agent):
    """Follows a fixed policy, and learns what each state is worth under it."""

    def fit(
        self, env: Any, policy: Any = None, episodes: int = 1000, *, max_steps: int | None = None
    ) -> Self:
        """Learn afresh, in an MDP or a Gymnasium environment.

        `policy` is an action for each state, probabilities by state and action, or a function from
        an observation to either. By default, every available action is equally likely.
        """
        tabular, available = self._read_spaces(env, max_steps)
        if policy is None:
            policy = available / available.sum(axis=1, keepdims=True)
        elif callable(policy):
            policy = np.array([policy(observation) for observation in self._observations()])
            policy = policy - tabular.first_action if policy.ndim == 1 else policy
        self.policy_ = table_of(policy, tabular, available)
        values = np.full(len(available), float(self.initial_value))
        if tabular.mdp is not None:
            values[tabular.mdp.terminal] = 0
        table = np.cumsum(self.policy_, axis=1)
        memory = tabular.memory(table, values, self.random_state)
        certificate = self._train(tabular, self._method(), memory, episodes, 0.0)
        self.values_, self.visits_ = values, memory.visits
        self._record(certificate)
        return self

    def predict(self, observation: Data) -> Any:
        """The value of one observation, or those of a list or array of them."""
        check_is_fitted(self)
        return self.values_[self._observations().states(observation)]

    def _method(self) -> learner.UpdateRule:
        raise NotImplementedError

    def _certify_model(self, mdp: MDP, policy: Array, tol: float) -> Certificate:
        self._check_state()
        found = verdict.of_predictions(mdp, self.values_, evaluate(mdp, policy).bounds, tol)
        unseen = np.count_nonzero((self.visits_ == 0) & ~mdp.terminal)
        note = f"The agent never visited {unseen:,} of the states, which count too."
        return found._with(note=note if unseen else "")

    def _n_actions(self) -> int:
        return int(self.policy_.shape[1])

    def _check_state(self) -> None:
        super()._check_state()
        n_states = self._observations().n_states
        self._require_array("values_", (n_states,))
        self._require_array("visits_", (n_states,), "i")
        self._require_array("policy_", (n_states, None))


@dataclass(eq=False, repr=False, kw_only=True)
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

    first_visit: bool = True

    _default_learning_rate = "average"

    def _method(self) -> learner.UpdateRule:
        return learner.UpdateRule(learner.MONTE_CARLO, self.discount_, bool(self.first_visit))


@dataclass(eq=False, repr=False, kw_only=True)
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

    n_steps: int = 1
    trace_decay: float = 0.0

    _parameter_rules: ClassVar = {"n_steps": COUNT, "trace_decay": number(at_least=0, at_most=1)}
    _default_learning_rate = ExponentialDecay(0.1, 0.001)

    def _method(self) -> learner.UpdateRule:
        # No episode is this long, and t + n must not overflow.
        n, λ = min(int(self.n_steps), 2**62), float(self.trace_decay)
        if λ > 0 and n > 1:
            raise ValueError("n_steps and trace_decay are two ways to look ahead. Set only one.")
        rule = learner.TD_LAMBDA if λ > 0 else learner.N_STEP_TD
        return learner.UpdateRule(rule, self.discount_, n_steps=n, trace_decay=λ)
