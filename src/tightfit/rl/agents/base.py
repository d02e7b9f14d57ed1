"""What all agents share: running episodes, and estimating the return from them."""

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
from tightfit.rl.agents import learner, rules
from tightfit.rl.agents.episodes import EpisodeLog, TabularEnv
from tightfit.rl.agents.learner import LearnerState, UpdateRule
from tightfit.rl.agents.observations import Bins, Observations
from tightfit.rl.agents.schedules import ExponentialDecay, episode_rates
from tightfit.rl.mdp import MDP
from tightfit.rl.problem.process import policy_table

_DEFAULT_DISCOUNT = 0.99
_BYTES_PER_EPISODE = 64
_LAST_SHARE = 0.1


@dataclass(eq=False, repr=False)
class Agent(CertifiedEstimator):
    """A learner whose knowledge is a table with a row for each state.

    Parameters
    ----------
    discount : float, optional
        What a reward is worth one step later. By default an MDP's own, and otherwise 0.99.
    learning_rate : float, schedule, function of the episode's number, or "average"
        The share of its error by which an entry moves. "average" is 1/n at its n-th update. By
        default, `ExponentialDecay(0.5, 0.01)`.
    initial_value : float, default=0
        Where every value begins. A high one encourages exploring.
    bins : Bins, optional
        How to cut continuous observations into states.

    Attributes
    ----------
    returns_ : ndarray of shape (episodes,)
        Each training episode's sum of rewards, not discounted.
    lengths_ : ndarray of shape (episodes,)
        Each training episode's number of steps.
    discount_ : float
        The discount that was used.
    observation_shape_ : tuple of int
        How many values each part of an observation has. States run over it in row-major order.
    first_action_ : int
        The environment's number for action 0 of the tables.
    certificate_ : Certificate
        An estimate of the return, from the last tenth of the episodes. `verify` on an MDP gives
        the exact figure.
    """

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
    _usual_attributes = ()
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
        """An estimate of the return of `policy_` over fresh episodes, with its 95% interval.

        Parameters
        ----------
        env : MDP or gymnasium.Env
            Where to run the episodes.
        episodes : int, default=1000
            How many to run.
        max_steps : int, optional
            Where to truncate an episode, as in `fit`.
        random_state : int or Generator, default=0
            The seed of the episodes.
        """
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
