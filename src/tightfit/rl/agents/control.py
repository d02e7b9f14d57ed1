"""Agents that learn how to act."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.rl.agents import learner, rules
from tightfit.rl.agents.base import Agent
from tightfit.rl.agents.schedules import LinearDecay
from tightfit.rl.mdp import MDP
from tightfit.rl.planning import optimum_bounds
from tightfit.rl.problem import verdict
from tightfit.rl.problem.policy import evaluate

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
        tabular, available = self._read_spaces(env, max_steps)
        q = np.where(available, float(self.initial_value), -np.inf)
        if tabular.mdp is not None:
            q[tabular.mdp.terminal] = 0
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

    def _certify_model(self, mdp: MDP, policy: Array, tol: float) -> Certificate:
        best, earned = optimum_bounds(mdp, tol), evaluate(mdp, policy).bounds
        found = verdict.from_start(mdp, best, tol, policy, earned)
        return found._with(not_covered=["the action values q_"])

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
