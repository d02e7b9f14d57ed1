"""Agents that learn how to act, and agents that learn the values of a given policy."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.docstrings import described_like
from tightfit.core.parameters import COUNT, number
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.rl.agents import learner, rules
from tightfit.rl.agents.base import Agent
from tightfit.rl.agents.learner import UpdateRule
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
    epsilon : float, schedule, or function of the episode's number
        The chance of a random action. By default, `LinearDecay(1, 0.05, fraction=0.5)`.

    Attributes
    ----------
    q_ : ndarray of shape (n_states, n_actions)
        The action values, with −∞ where an action is unavailable.
    visits_ : ndarray of shape (n_states, n_actions)
        How often each action value was updated.
    policy_ : ndarray of shape (n_states,)
        A best action for each state, according to `q_`.
    """

    epsilon: Any = None

    def fit(self, env: Any, episodes: int = 1000, *, max_steps: int | None = None) -> Self:
        """Learn afresh.

        Parameters
        ----------
        env : MDP or gymnasium.Env
            Where to learn. Its actions must be discrete.
        episodes : int, default=1000
            How many episodes to run.
        max_steps : int, optional
            An episode is truncated here or at the environment's limit, or else at 10,000 steps.
        """
        tabular = self._read_spaces(env, max_steps)
        q = np.where(tabular.available, float(self.initial_value), -np.inf)
        q[tabular.terminal] = 0
        memory = tabular.memory(q, q, self.random_state)
        epsilon = _DEFAULT_EPSILON if self.epsilon is None else self.epsilon
        certificate = self._train(tabular, memory, episodes, epsilon)
        tie_breaks = 1 + np.random.default_rng(memory.stream).random(q.shape)
        self.q_, self.visits_ = q, memory.visits.reshape(q.shape)
        self.policy_ = (tie_breaks * (q == q.max(axis=1, keepdims=True))).argmax(axis=1)
        self._record(certificate)
        return self

    def predict(self, observation: Data) -> Any:
        """The policy's action for one observation, or its actions for a list or array of them.

        Parameters
        ----------
        observation : state, observation, or a list or array of them
            As the environment gives it. Continuous values are put into their bins.
        """
        check_is_fitted(self)
        actions = self.first_action_ + self.policy_[self._observations().states(observation)]
        return actions if actions.ndim else int(actions)

    def _certify_model(self, mdp: MDP, policy: Array, tol: float | None) -> Certificate:
        return certify_from_start(mdp, policy, tol)._with(not_covered=["the action values q_"])

    def _check_state(self) -> None:
        super()._check_state()
        q = self._require_array("q_", (self._observations().n_states, None))
        self._require_array("visits_", q.shape, "i")
        policy = self._require_array("policy_", (len(q),), "iu")
        if not 0 <= policy.min() <= policy.max() < q.shape[1]:
            raise ValueError("policy_ holds an action that is out of range")


class QLearning(ControlAgent):
    """Learns the best policy's action values, whatever it does to explore (off-policy).

    After each step, Q(S, A) moves towards R + γ·maxₐ Q(S′, a).

    Examples
    --------
    >>> from tightfit import rl
    >>> corridor = rl.gridworld("S..G")
    >>> agent = rl.QLearning(random_state=0).fit(corridor, episodes=200)
    >>> [corridor.arrows[action] for action in agent.predict([0, 1, 2])]
    ['→', '→', '→']
    """

    _rule = learner.Q_LEARNING


class SARSA(ControlAgent):
    """Learns the action values of the exploring policy that it follows (on-policy).

    After each step, Q(S, A) moves towards R + γ·Q(S′, A′), for the action A′ that comes next.

    Examples
    --------
    >>> from tightfit import rl
    >>> corridor = rl.gridworld("S..G")
    >>> agent = rl.SARSA(random_state=0).fit(corridor, episodes=200)
    >>> [corridor.arrows[action] for action in agent.predict([0, 1, 2])]
    ['→', '→', '→']
    """

    _rule = learner.SARSA


class ExpectedSARSA(ControlAgent):
    """SARSA with the mean over the next action in place of one draw, which lowers the noise.

    After each step, Q(S, A) moves towards R + γ·Σₐ π(a|S′)·Q(S′, a), for the ε-greedy policy π.

    Examples
    --------
    >>> from tightfit import rl
    >>> corridor = rl.gridworld("S..G")
    >>> agent = rl.ExpectedSARSA(random_state=0).fit(corridor, episodes=200)
    >>> [corridor.arrows[action] for action in agent.predict([0, 1, 2])]
    ['→', '→', '→']
    """

    _rule = learner.EXPECTED_SARSA


@dataclass(eq=False, repr=False, kw_only=True)
class MonteCarloControl(ControlAgent):
    """Learns to act from whole episodes: Q(S, A) moves towards the return that followed.

    Parameters
    ----------
    learning_rate : float, schedule, function of the episode's number, or "average"
        The share of its error by which an entry moves. By default it keeps an average in which
        episode k has the weight k³, and so soon forgets the returns of early, poor policies.
    first_visit : bool, default=True
        Whether only an episode's first visit to each state and action counts.

    Examples
    --------
    >>> from tightfit import rl
    >>> corridor = rl.gridworld("S..G")
    >>> agent = rl.MonteCarloControl(random_state=0).fit(corridor, episodes=200)
    >>> [corridor.arrows[action] for action in agent.predict([0, 1, 2])]
    ['→', '→', '→']
    """

    first_visit: bool = True

    _rule = learner.MONTE_CARLO_CONTROL

    def _learning_rates(self, episodes: int) -> Array:
        if self.learning_rate is None:
            return rules.AVERAGE * np.arange(1.0, episodes + 1) ** 3
        return super()._learning_rates(episodes)


class PredictionAgent(Agent):
    """Follows a fixed policy, and learns what each state is worth under it.

    Attributes
    ----------
    values_ : ndarray of shape (n_states,)
        The estimated return from each state.
    visits_ : ndarray of shape (n_states,)
        How often each value was updated.
    policy_ : ndarray of shape (n_states, n_actions)
        The probabilities that were followed.
    """

    @described_like(ControlAgent.fit)
    def fit(
        self, env: Any, policy: Any = None, episodes: int = 1000, *, max_steps: int | None = None
    ) -> Self:
        """Learn afresh.

        Parameters
        ----------
        policy : array or function, optional
            An action for each state, probabilities by state and action, or a function from an
            observation to either. By default, every available action is equally likely.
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
        certificate = self._train(tabular, memory, episodes, 0.0)
        self.values_, self.visits_ = values, memory.visits
        self._record(certificate)
        return self

    @described_like(ControlAgent.predict)
    def predict(self, observation: Data) -> Any:
        """The value of one observation, or those of a list or array of them."""
        check_is_fitted(self)
        return self.values_[self._observations().states(observation)]

    def _certify_model(self, mdp: MDP, policy: Array, tol: float | None) -> Certificate:
        self._check_state()
        true = evaluate(mdp, policy).bounds
        found = verdict.of_predictions(mdp, self.values_, true, tolerance(mdp, tol))
        unseen = np.count_nonzero((self.visits_ == 0) & ~mdp.terminal)
        note = f"The agent never visited {unseen:,} of the states, which count too."
        return found._with(note=note if unseen else "")

    def _check_state(self) -> None:
        super()._check_state()
        n_states = self._observations().n_states
        self._require_array("values_", (n_states,))
        self._require_array("visits_", (n_states,), "i")
        self._require_array("policy_", (n_states, None))


@dataclass(eq=False, repr=False, kw_only=True)
class MonteCarloPrediction(PredictionAgent):
    """Learns a policy's values from whole episodes: V(S) moves towards the return that followed.

    Parameters
    ----------
    learning_rate : float, schedule, function of the episode's number, or "average"
        The share of its error by which a value moves. By default "average", which is 1/n at its
        n-th update.
    first_visit : bool, default=True
        Whether only an episode's first visit to each state counts.

    Examples
    --------
    >>> from tightfit import rl
    >>> agent = rl.MonteCarloPrediction(random_state=0).fit(rl.random_walk(4), episodes=5000)
    >>> agent.values_.round(1).tolist()
    [0.0, 0.2, 0.4, 0.6, 0.8, 0.0]
    """

    first_visit: bool = True

    _default_learning_rate = "average"
    _rule = learner.MONTE_CARLO


@dataclass(eq=False, repr=False, kw_only=True)
class TDPrediction(PredictionAgent):
    """Learns a policy's values by temporal differences: V(S) moves towards R + γ·V(S′).

    That is TD(0). The parameters give n-step TD and TD(λ).

    Parameters
    ----------
    learning_rate : float, schedule, function of the episode's number, or "average"
        The share of its error by which a value moves. By default, `ExponentialDecay(0.1, 0.001)`.
    n_steps : int, default=1
        How many rewards come before the estimate in each target.
    trace_decay : float, default=0
        The λ of TD(λ), from 0 to 1, with accumulating traces. It needs `n_steps=1`.

    Examples
    --------
    >>> from tightfit import rl
    >>> agent = rl.TDPrediction(random_state=0).fit(rl.random_walk(4), episodes=5000)
    >>> agent.values_.round(1).tolist()
    [0.0, 0.2, 0.4, 0.6, 0.8, 0.0]
    """

    n_steps: int = 1
    trace_decay: float = 0.0

    _parameter_rules: ClassVar = {"n_steps": COUNT, "trace_decay": number(at_least=0, at_most=1)}
    _default_learning_rate = ExponentialDecay(0.1, 0.001)

    def _method(self) -> UpdateRule:
        # No episode is this long, and t + n must not overflow.
        n, λ = min(int(self.n_steps), 2**62), float(self.trace_decay)
        if λ > 0 and n > 1:
            raise ValueError("n_steps and trace_decay are two ways to look ahead. Set only one.")
        rule = learner.TD_LAMBDA if λ > 0 else learner.N_STEP_TD
        return UpdateRule(rule, self.discount_, n_steps=n, trace_decay=λ)
