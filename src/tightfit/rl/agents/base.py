"""What the tabular agents share: their view of an environment, their log, and their checks."""

import math
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.memory import require_memory
from tightfit.core.parameters import FLAG, NONE, check_integer, number
from tightfit.core.progress import Progress
from tightfit.core.state import Shape
from tightfit.core.types import Array
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import mean_estimate, wilson_interval
from tightfit.rl.agents import rules, schedules
from tightfit.rl.agents.episodes import EpisodeLog, TabularEnv
from tightfit.rl.agents.learner import NO_LEARNING, LearnerState, UpdateRule
from tightfit.rl.agents.observations import Bins, Observations
from tightfit.rl.mdp import MDP
from tightfit.rl.problem.process import policy_table

_DEFAULT_DISCOUNT = 0.99
_BYTES_PER_EPISODE = 64
_LAST_SHARE = 0.1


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
    _default_learning_rate: ClassVar[Any] = schedules.ExponentialDecay(0.5, 0.01)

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
        method, zeros = UpdateRule(NO_LEARNING, self.discount_), np.zeros(episodes)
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
        """Take note of the environment's spaces."""
        tabular = TabularEnv(env, max_steps, self.bins)
        seen = tabular.observations
        inherited = _DEFAULT_DISCOUNT if tabular.mdp is None else tabular.mdp.discount
        self.discount_ = float(inherited if self.discount is None else self.discount)
        self.observation_shape_, self.first_action_ = seen.shape, tabular.first_action
        self._cells_ = np.array([seen.low, seen.width])
        return tabular

    def _train(
        self, tabular: TabularEnv, method: UpdateRule, memory: LearnerState, episodes: int, ε: Any
    ) -> Certificate:
        """Run the episodes, and estimate the return from the last of them."""
        episodes = _check_episodes(episodes)
        rates = self._learning_rates(episodes), schedules.rates("epsilon", ε, episodes)
        progress = Progress(type(self).__name__, self.verbose)
        log = tabular.run(method, memory, self._observations(), rates, progress)
        if not np.isfinite(memory.values[memory.visits > 0]).all():
            raise ValueError("The values diverged. Lower learning_rate.")
        self.returns_, self.lengths_ = log.returns, log.lengths
        found = _return_estimate(tabular, log, math.ceil(_LAST_SHARE * episodes), "training")
        return found._with(note="The agent was still exploring." if rates[1][-1] > 0 else "")

    def _learning_rates(self, episodes: int) -> Array:
        rate = self._default_learning_rate if self.learning_rate is None else self.learning_rate
        if isinstance(rate, str) and rate == "average":
            return np.full(episodes, rules.AVERAGE)
        return schedules.rates("learning_rate", rate, episodes)

    def _observations(self) -> Observations:
        return Observations(self.observation_shape_, *self._cells_)

    def _policy_in(self, tabular: TabularEnv) -> Array:
        """`policy_` as probabilities, if `tabular` has the spaces that it was learned in."""
        own, given = (len(self.policy_), self._n_actions()), tabular.available.shape
        if own != given:
            raise ValueError(
                f"The agent knows {own[0]:,} states and {own[1]} actions, but was given "
                f"{given[0]:,} states and {given[1]} actions."
            )
        return policy_table(self.policy_, tabular.available, tabular.terminal)

    def _n_actions(self) -> int:
        raise NotImplementedError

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
