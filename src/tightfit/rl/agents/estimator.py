"""Agents that learn how to act, and agents that learn the values of a given policy."""

import math
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.memory import require_memory
from tightfit.core.parameters import COUNT, FLAG, NONE, check_integer, number
from tightfit.core.progress import Progress
from tightfit.core.state import Shape
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import mean_estimate, wilson_interval
from tightfit.rl.agents import learner, rules
from tightfit.rl.agents.episodes import EpisodeLog, TabularEnv
from tightfit.rl.agents.learner import LearnerState, UpdateRule
from tightfit.rl.agents.observations import Bins, Observations
from tightfit.rl.agents.schedules import ExponentialDecay, LinearDecay, episode_rates
from tightfit.rl.mdp import MDP
from tightfit.rl.planning import certify_from_start, tolerance
from tightfit.rl.problem import verdict
from tightfit.rl.problem.policy import evaluate
from tightfit.rl.problem.process import policy_table

_DEFAULT_DISCOUNT = 0.99
_BYTES_PER_EPISODE = 64
_LAST_SHARE = 0.1
_DEFAULT_EPSILON = LinearDecay(1.0, 0.05, fraction=0.5)


@dataclass(eq=False, repr=False)
class Agent(CertifiedEstimator):
    """A learner whose knowledge is a table with a row for each state."""

    discount: float | None = None
    _: KW_ONLY
    learning_rate: Any = None
    initial_value: float = 0.0
    bins: Bins | None = None
    random_state: Any = None
    verbose: bool = False
    policy_: Array = field(init=False)

    _parameter_rules: ClassVar = {
        "discount": number(at_least=0, at_most=1) | NONE,
        "initial_value": number(above=-1e300, at_most=1e300),
        "first_visit": FLAG,
    }
    _prediction_parameters = ("bins",)
    _fitted_shapes: ClassVar = {
        "returns_": Shape("episodes"),
        "lengths_": Shape("episodes", kinds="i"),
    }
    _rule: ClassVar[int]
    _default_learning_rate: ClassVar[Any] = ExponentialDecay(0.5, 0.01)

    def evaluate(
        self,
        env: Any,
        episodes: int = 1000,
        *,
        max_steps: int | None = None,
        random_state: Any = 0,
    ) -> Certificate:
        """An estimate of the return of `policy_` over fresh episodes, with its 95% interval."""
        check_is_fitted(self)
        episodes = _check_episodes(episodes)
        tabular = TabularEnv(env, max_steps, self._as_fitted("bins"))
        table = np.cumsum(self._policy_in(tabular), axis=1)
        memory = tabular.memory(table, np.zeros(1), random_state)
        # Other episodes than those of a fit with the same seed.
        np.invert(memory.stream, out=memory.stream)
        method, zeros = UpdateRule(learner.NO_LEARNING, self.discount_), np.zeros(episodes)
        progress = Progress("evaluate", self.verbose)
        log = tabular.run(method, memory, self._observations(), (zeros, zeros), progress)
        return _return_estimate(tabular, log, episodes, "fresh")

    def _certify_on(self, env: Any, tol: float | None) -> Certificate:
        check_is_fitted(self)
        if not isinstance(env, MDP):
            return self.evaluate(env)
        policy = self._policy_in(TabularEnv(env, None, None))
        found = self._certify_model(env, policy, tol)
        note = f"The agent learned at discount {self.discount_}, and the MDP's is {env.discount}."
        return found._with(note=note if env.discount != self.discount_ else "")

    def _certify_model(self, mdp: MDP, policy: Array, tol: float | None) -> Certificate:
        raise NotImplementedError

    def _read_spaces(self, env: Any, max_steps: int | None) -> TabularEnv:
        tabular = TabularEnv(env, max_steps, self.bins)
        seen = tabular.observations
        inherited = _DEFAULT_DISCOUNT if tabular.mdp is None else tabular.mdp.discount
        self.discount_ = float(inherited if self.discount is None else self.discount)
        self.observation_shape_, self.first_action_ = seen.shape, tabular.first_action
        self._cells_ = np.array([seen.low, seen.width])
        return tabular

    def _train(
        self, tabular: TabularEnv, memory: LearnerState, episodes: int, ε: Any
    ) -> Certificate:
        """Run the episodes, and estimate the return from the last of them."""
        episodes = _check_episodes(episodes)
        rates = self._learning_rates(episodes), episode_rates("epsilon", ε, episodes)
        progress = Progress(type(self).__name__, self.verbose)
        log = tabular.run(self._method(), memory, self._observations(), rates, progress)
        if not np.isfinite(memory.values[memory.visits > 0]).all():
            raise ValueError("The values diverged. Lower learning_rate.")
        self.returns_, self.lengths_ = log.returns, log.lengths
        found = _return_estimate(tabular, log, math.ceil(_LAST_SHARE * episodes), "training")
        return found._with(note="The agent was still exploring." if rates[1][-1] > 0 else "")

    def _learning_rates(self, episodes: int) -> Array:
        rate = self._default_learning_rate if self.learning_rate is None else self.learning_rate
        if isinstance(rate, str) and rate == "average":
            return np.full(episodes, rules.AVERAGE)
        return episode_rates("learning_rate", rate, episodes)

    def _observations(self) -> Observations:
        return Observations(self.observation_shape_, *self._cells_)

    def _policy_in(self, tabular: TabularEnv) -> Array:
        """`policy_` as probabilities, if `tabular` has the spaces that it was learned in."""
        own, given = getattr(self, "q_", self.policy_).shape, tabular.available.shape
        if own != given:
            raise ValueError(
                f"The agent knows {own[0]:,} states and {own[1]} actions, but was given "
                f"{given[0]:,} states and {given[1]} actions."
            )
        return policy_table(self.policy_, tabular.available, tabular.terminal)

    def _method(self) -> UpdateRule:
        return UpdateRule(self._rule, self.discount_, bool(getattr(self, "first_visit", False)))

    def _check_state(self) -> None:
        shape = self.observation_shape_
        if not (isinstance(shape, tuple) and all(type(n) is int and n > 0 for n in shape)):
            raise ValueError("observation_shape_ is not a shape")
        if not np.isfinite(self._require_array("_cells_", (2, len(shape)))).all():
            raise ValueError("the bins are not finite")
        if type(self.first_action_) is not int or type(self.discount_) is not float:
            raise ValueError("first_action_ or discount_ is of the wrong type")


def _check_episodes(episodes: Any) -> int:
    count = check_integer("episodes", episodes, at_least=1)
    require_memory(_BYTES_PER_EPISODE * count, f"A record of {count:,} episodes", "Run fewer.")
    return count


def _return_estimate(tabular: TabularEnv, log: EpisodeLog, count: int, kind: str) -> Certificate:
    """The mean return of the last `count` episodes."""
    returns = log.returns[-count:]
    plain, interval = _mean(returns)
    discounted, discounted_interval = _mean(log.discounted[-count:])
    truncated = int((~log.terminated[-count:]).sum())
    extent = f" (95% interval {interval[0]:.4g} to {interval[1]:.4g})" if interval else ""
    episodes = f"{'the last ' * (kind == 'training')}{count:,} {kind} episode{'s' * (count != 1)}"
    note = f"Problem: {tabular.mdp or type(tabular.env.unwrapped).__name__}."
    if truncated:
        note += f" {truncated:,} of the episodes were truncated."
    if count > 1 and returns.min() == returns.max():
        note += (
            " All earned the same, so the interval has no width. Other outcomes may still have a "
            f"chance of up to {100 * (1 - 0.05 ** (1 / count)):.2g}%."
        )
    details = {
        "metric": "mean return",
        "source": kind,
        "episodes": count,
        "truncated": truncated,
        "interval": interval,
        "discounted_return": discounted.value,
        "discounted_interval": discounted_interval,
        "claim": f"the mean return over {episodes} is {plain.value:.4g}{extent}.",
    }
    return replace(plain, details=details)._with(note=note)


def _mean(returns: Array) -> tuple[Certificate, Any]:
    """Student's interval is too short where wins or losses are rare, so it takes in Wilson's."""
    weight, least, most = np.ones(len(returns)), float(returns.min()), float(returns.max())
    mean = mean_estimate(returns, weight, "mean return", "given")
    interval = mean.details.get("interval")
    if interval and least < most and np.isin(returns, (least, most)).all():
        shares = wilson_interval(float(np.mean(returns == most)), len(returns))
        low, high = (least + share * (most - least) for share in shares)
        interval = min(low, interval[0]), max(high, interval[1])
    return mean, interval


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

    def fit(self, env: Any, episodes: int = 1000, *, max_steps: int | None = None) -> Self:
        """Learn afresh, in an MDP or a Gymnasium environment.

        An episode is truncated at `max_steps` or the environment's limit, or else at 10,000 steps.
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
        """The policy's action for one observation, or its actions for a list or array of them."""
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

    _rule = learner.MONTE_CARLO_CONTROL

    def _learning_rates(self, episodes: int) -> Array:
        if self.learning_rate is None:
            return rules.AVERAGE * np.arange(1.0, episodes + 1) ** 3
        return super()._learning_rates(episodes)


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
        certificate = self._train(tabular, memory, episodes, 0.0)
        self.values_, self.visits_ = values, memory.visits
        self._record(certificate)
        return self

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
    _rule = learner.MONTE_CARLO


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

    def _method(self) -> UpdateRule:
        # No episode is this long, and t + n must not overflow.
        n, λ = min(int(self.n_steps), 2**62), float(self.trace_decay)
        if λ > 0 and n > 1:
            raise ValueError("n_steps and trace_decay are two ways to look ahead. Set only one.")
        rule = learner.TD_LAMBDA if λ > 0 else learner.N_STEP_TD
        return UpdateRule(rule, self.discount_, n_steps=n, trace_decay=λ)
