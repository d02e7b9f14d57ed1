"""Agents that learn how to act, and agents that learn the values of a given policy."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.parameters import COUNT, number
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.rl.agents import learner, rules
from tightfit.rl.agents.base import Agent
from tightfit.rl.agents.schedules import ExponentialDecay, LinearDecay
from tightfit.rl.mdp import MDP
from tightfit.rl.planning import certify_from_start, tolerance
from tightfit.rl.problem import verdict
from tightfit.rl.problem.policy import evaluate
from tightfit.rl.problem.process import policy_table

_DEFAULT_EPSILON = LinearDecay(1.0, 0.05, fraction=0.5)


@dataclass(eq=False, repr=False, kw_only=True)
class ControlAgent(Agent):
    """Learns action values while acting ε-greedily on them.

    Parameters
    ----------
    discount : float, optional
        By default an MDP's own, and 0.99 in other environments.
    learning_rate : float, schedule, function of the episode's number, or "average"
        By default ExponentialDecay(0.5, 0.01).
    epsilon : float, schedule, or function of the episode's number
        The chance of a random action. By default LinearDecay(1, 0.05, fraction=0.5).
    initial_value : float
        Where every action value begins.
    bins : Bins, optional
        For continuous observations.

    Attributes
    ----------
    q_, visits_ : array (states, actions)
        The action values, with −∞ where an action is unavailable, and how often each was updated.
    policy_ : array (states,)
        A best column of `q_` for each state.
    returns_, lengths_ : array (episodes,)
        Each training episode's sum of rewards, not discounted, and its steps.
    """

    epsilon: Any = None

    _rule: ClassVar[int]

    def fit(self, env: Any, episodes: int = 1000, *, max_steps: int | None = None) -> Self:
        """Learn afresh, in an MDP or a Gymnasium environment.

        An episode is truncated at `max_steps` or the environment's limit, or else at 10,000 steps.
        """
        tabular = self._read_spaces(env, max_steps)
        q = np.where(tabular.available, float(self.initial_value), -np.inf)
        q[tabular.terminal] = 0
        memory = tabular.memory(q, q, self.random_state)
        epsilon = _DEFAULT_EPSILON if self.epsilon is None else self.epsilon
        certificate = self._train(tabular, self._method(), memory, episodes, epsilon)
        tie_breaks = 1 + np.random.default_rng(memory.stream).random(q.shape)
        self.q_, self.visits_ = q, memory.visits.reshape(q.shape)
        self.policy_ = (tie_breaks * (q == q.max(axis=1, keepdims=True))).argmax(axis=1)
        self._record(certificate)
        return self

    def predict(self, observation: Data) -> Any:
        """The policy's action for one observation, or its actions for a list or array of them."""
        check_is_fitted(self)
        actions = self.first_action_ + self.policy_[self._observations().states(observation)]
        return actions if actions.ndim else int(actions)

    def _method(self) -> learner.UpdateRule:
        return learner.UpdateRule(self._rule, self.discount_)

    def _certify_model(self, mdp: MDP, policy: Array, tol: float | None) -> Certificate:
        return certify_from_start(mdp, policy, tol)._with(not_covered=["the action values q_"])

    def _n_actions(self) -> int:
        return int(self.q_.shape[1])

    def _check_state(self) -> None:
        super()._check_state()
        q = self._require_array("q_", (self._observations().n_states, None))
        self._require_array("visits_", q.shape, "i")
        policy = self._require_array("policy_", (len(q),), "iu")
        if not 0 <= policy.min() <= policy.max() < q.shape[1]:
            raise ValueError("policy_ holds an action that is out of range")


_SHARED_DOCS = "\n\n" + (ControlAgent.__doc__ or "").partition("\n\n")[2]


class QLearning(ControlAgent):
    __doc__ = "Q(S, A) moves towards R + γ·maxₐ Q(S′, a)." + _SHARED_DOCS
    _rule = learner.Q_LEARNING


class SARSA(ControlAgent):
    __doc__ = "Q(S, A) moves towards R + γ·Q(S′, A′), for the next action A′." + _SHARED_DOCS
    _rule = learner.SARSA


class ExpectedSARSA(ControlAgent):
    __doc__ = "Q(S, A) moves towards R + γ·Σₐ π(a|S′)·Q(S′, a), for the ε-greedy π." + _SHARED_DOCS
    _rule = learner.EXPECTED_SARSA


@dataclass(eq=False, repr=False, kw_only=True)
class MonteCarloControl(ControlAgent):
    """Q(S, A) moves towards the return that followed, once the episode is over.

    Parameters and attributes are those of `QLearning`, except:

    learning_rate
        By default an average in which episode k has the weight k³, which soon forgets the
        returns of early, poor policies.
    first_visit : bool
        Whether only the first visit of an episode to each state and action counts.
    """

    first_visit: bool = True

    def _learning_rates(self, episodes: int) -> Array:
        if self.learning_rate is None:
            return rules.AVERAGE * np.arange(1.0, episodes + 1) ** 3
        return super()._learning_rates(episodes)

    def _method(self) -> learner.UpdateRule:
        return learner.UpdateRule(
            learner.MONTE_CARLO_CONTROL, self.discount_, bool(self.first_visit)
        )


class PredictionAgent(Agent):
    """Follows a fixed policy, and learns what each state is worth under it."""

    def fit(
        self, env: Any, policy: Any = None, episodes: int = 1000, *, max_steps: int | None = None
    ) -> Self:
        """Learn afresh, in an MDP or a Gymnasium environment.

        `policy` is an action for each state, probabilities by state and action, or a function from
        an observation to either. By default, every available action is equally likely.
        """
        tabular = self._read_spaces(env, max_steps)
        if policy is None:
            policy = tabular.available / tabular.available.sum(axis=1, keepdims=True)
        elif callable(policy):
            policy = np.array([policy(observation) for observation in self._observations()])
            policy = policy - tabular.first_action if policy.ndim == 1 else policy
        self.policy_ = policy_table(policy, tabular.available, tabular.terminal)
        values = np.where(tabular.terminal, 0.0, self.initial_value)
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

    def _certify_model(self, mdp: MDP, policy: Array, tol: float | None) -> Certificate:
        self._check_state()
        true = evaluate(mdp, policy).bounds
        found = verdict.of_predictions(mdp, self.values_, true, tolerance(mdp, tol))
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
