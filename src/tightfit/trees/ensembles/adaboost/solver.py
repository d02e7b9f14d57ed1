"""The rounds of SAMME, which for two classes is the original AdaBoost, and of AdaBoost.R2.

Both give each row a loss between 0 and 1. For a classifier that says whether the row is wrong.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from tightfit.core.data import TrainingData, draw_seeds
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.proof.estimate import effective_rows
from tightfit.trees.ensembles.adaboost.problem import RowWeights
from tightfit.trees.ensembles.base import Columns, is_our_tree
from tightfit.trees.forest.bootstrap import Bootstrap

# Log-odds this close to chance are rounding: reweighting leaves the last learner exactly there.
_LEAST_EDGE = 1e-10
# Past this sum of votes, which only a learning rate above 2 reaches, weights have no digits left.
_MOST_VOTES = 1e12
# One unlucky sample should not end the boosting.
_MOST_SAMPLES = 10
# Shares this close are a tie, which must not hang on the order of a sum.
_TIE = 1e-10

# From weights and a seed: a fitted learner, its columns, and its loss on each row.
Learn = Callable[[RowWeights, int], tuple[Any, Columns, Array]]
# A learner and its columns, with its weighted error εₜ and its vote aₜ.
Round = tuple[Any, Columns, float, float]


def boost(
    model: Any, data: TrainingData, seeds: Sequence[int], progress: Progress, workers: Workers
) -> list[Round]:
    """A round for each seed, or fewer if a learner is perfect or no better than chance."""
    learn, weights, total = _learner(model, data, workers), RowWeights(data.weight), 0.0
    n_classes = max(getattr(model, "n_classes_", 2), 2)
    # In place of an infinite vote: winning by this margin makes ΠZₜ ≤ 1/2n.
    margin = 2 * math.log(2 * effective_rows(data.weight)) + math.log(n_classes - 1)
    # A median needs a vote, even that of a learner at chance.
    margin, least_vote = (margin, 0.0) if model._classifies else (1.0, 1.0)
    rounds: list[Round] = []
    for seed in seeds:
        member, features, loss = learn(weights, seed)
        error, lead = math.exp(weights.log_share(loss)), _edge(weights, loss, n_classes)
        if lead == math.inf:
            return [*rounds, (member, features, 0.0, total + margin)]
        if not lead > _LEAST_EDGE:
            return rounds or [(member, features, error, least_vote)]
        vote = min(model.learning_rate * lead, _MOST_VOTES)
        rounds.append((member, features, error, vote))
        progress.update(f"round {len(rounds)} of {len(seeds)}, error {error:.4f}")
        if (total := total + vote) >= _MOST_VOTES:
            break
        weights.reweight(loss, vote)
    return rounds


def _learner(model: Any, data: TrainingData, workers: Workers) -> Learn:
    """How `estimator_` learns from weights: directly, or from a sample drawn by them."""
    trainer = model._trainer(data, workers)

    def fit(weight: Array, seed: int) -> tuple[Any, Columns, Array]:
        member, features = trainer.train(weight, None, seed)
        if model._classifies and is_our_tree(member):
            # Reweighting makes exact ties common. Level them, so that the first class wins.
            shares = member.nodes_["value"]
            most = shares.max(axis=1, keepdims=True)
            np.copyto(shares, most, where=shares > most - _TIE)
        return member, features, model._loss_of(member, features, data, workers)

    if model._classifies and has_fit_parameter(model.estimator_, "sample_weight"):
        return lambda weights, seed: fit(weights.shares, seed)
    order = trainer.row_order()

    def fit_to_sample(weights: RowWeights, seed: int) -> tuple[Any, Columns, Array]:
        sampler = Bootstrap(order, weights.shares, None, withhold=False)
        if not model._classifies:
            return fit(sampler.draw(seed), seed)
        attempts = draw_seeds(seed, _MOST_SAMPLES)
        for attempt in attempts:
            times = sampler.draw(attempt)
            if np.ptp(data.y[times > 0]) or attempt == attempts[-1]:
                member, features, wrong = fit(times, attempt)
                if _edge(weights, wrong, max(len(data.classes), 2)) > _LEAST_EDGE:
                    break
        return member, features, wrong

    return fit_to_sample


def _edge(weights: RowWeights, loss: Array, n_classes: int) -> float:
    """ln((1 − ε)/ε) + ln(K − 1): zero at chance, and infinite with no mistakes."""
    spared = ~loss if loss.dtype == bool else 1 - loss
    return weights.log_share(spared) - weights.log_share(loss) + math.log(n_classes - 1)
