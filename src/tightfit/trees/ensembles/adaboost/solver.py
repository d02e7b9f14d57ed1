"""The rounds of SAMME, which for two classes is the original AdaBoost."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.proof.estimate import effective_rows
from tightfit.trees.ensembles.adaboost.problem import RowWeights

# Log-odds this close to chance are rounding: reweighting leaves the last learner exactly there.
_LEAST_EDGE = 1e-10
# Past this sum of votes, which only a learning rate above 2 reaches, weights have no digits left.
_MOST_VOTES = 1e12


class WeakLearner(NamedTuple):
    """A fitted learner, the columns that it reads, and a mask of the rows that it gets wrong."""

    member: Any
    features: Array
    wrong: Array


class Round(NamedTuple):
    """A learner with its weighted error εₜ and its vote aₜ."""

    member: Any
    features: Array
    error: float
    vote: float


def boost(
    learn: Callable[[RowWeights, int], WeakLearner],
    weight: Array,
    n_classes: int,
    rate: float,
    seeds: Sequence[int],
    progress: Progress,
) -> list[Round]:
    """A round for each seed, or fewer if a learner is perfect or no better than chance."""
    weights, total = RowWeights(weight), 0.0
    rounds: list[Round] = []
    for seed in seeds:
        member, features, wrong = learn(weights, seed)
        log_error, lead = weights.log_share(wrong), edge(weights, wrong, n_classes)
        if lead == math.inf:
            vote = total + _decisive_margin(weight, n_classes)
            return [*rounds, Round(member, features, 0.0, vote)]
        if not beats_chance(lead):
            return rounds or [Round(member, features, math.exp(log_error), 0.0)]
        vote = min(rate * lead, _MOST_VOTES)
        rounds.append(Round(member, features, math.exp(log_error), vote))
        progress.update(f"round {len(rounds)} of {len(seeds)}, error {rounds[-1].error:.4f}")
        if (total := total + vote) >= _MOST_VOTES:
            break
        weights.reweight(wrong, vote)
    return rounds


def edge(weights: RowWeights, wrong: Array, n_classes: int) -> float:
    """ln((1 − ε)/ε) + ln(K − 1): zero at chance, and infinite with no mistakes."""
    return weights.log_share(~wrong) - weights.log_share(wrong) + math.log(n_classes - 1)


def beats_chance(lead: float) -> bool:
    """Whether an `edge` is more than rounding."""
    return lead > _LEAST_EDGE


def _decisive_margin(weight: Array, n_classes: int) -> float:
    """Stands in for a perfect learner's infinite vote: winning by this makes ΠZₜ ≤ 1/2n."""
    return 2 * (math.log(2) + math.log(effective_rows(weight))) + math.log(n_classes - 1)
