"""The rounds of SAMME, which for two classes is the original AdaBoost, and of AdaBoost.R2."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from tightfit.core.data import TrainingData, draw_seeds
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Data
from tightfit.proof.estimate import effective_rows
from tightfit.trees.binning import canonical_order
from tightfit.trees.cart.grower import row_codes
from tightfit.trees.ensembles.adaboost.problem import RowWeights
from tightfit.trees.ensembles.base import (
    Columns,
    TreeTrainer,
    class_codes,
    is_our_tree,
    take_columns,
    train_other,
)
from tightfit.trees.forest.bootstrap import Bootstrap
from tightfit.trees.predictor import leaves

# Log-odds this close to chance are rounding: reweighting leaves the last learner exactly there.
_LEAST_EDGE = 1e-10
# Past this sum of votes, which only a learning rate above 2 reaches, weights have no digits left.
_MOST_VOTES = 1e12
# One unlucky sample should not end the boosting.
_MOST_SAMPLES = 10
# Shares this close are a tie, which must not hang on the order of a sum.
_TIE = 1e-10
ROW_LOSSES: dict[str, Callable[[Array], Array]] = {
    "linear": np.positive,
    "square": np.square,
    "exponential": lambda error: -np.expm1(-error),
}

# From weights and a seed: a fitted learner, its columns, and a mask of the rows that it gets wrong.
Learn = Callable[[RowWeights, int], tuple[Any, Columns, Array]]
# A learner and its columns, with its weighted error εₜ and its vote aₜ.
Round = tuple[Any, Columns, float, float]


def boost(
    model: Any, data: TrainingData, seeds: Sequence[int], progress: Progress, workers: Workers
) -> list[Round]:
    """A round for each seed, or fewer if a learner is perfect or no better than chance."""
    learn, rate = _learner(model, data, workers), model.learning_rate
    weights, total, n_classes = RowWeights(data.weight), 0.0, max(len(data.classes), 2)
    rounds: list[Round] = []
    for seed in seeds:
        member, features, wrong = learn(weights, seed)
        log_error, lead = weights.log_share(wrong), _edge(weights, wrong, n_classes)
        if lead == math.inf:
            # In place of an infinite vote: winning by this margin makes ΠZₜ ≤ 1/2n.
            margin = 2 * math.log(2 * effective_rows(data.weight)) + math.log(n_classes - 1)
            return [*rounds, (member, features, 0.0, total + margin)]
        if not lead > _LEAST_EDGE:
            return rounds or [(member, features, math.exp(log_error), 0.0)]
        vote = min(rate * lead, _MOST_VOTES)
        rounds.append((member, features, math.exp(log_error), vote))
        progress.update(f"round {len(rounds)} of {len(seeds)}, error {math.exp(log_error):.4f}")
        if (total := total + vote) >= _MOST_VOTES:
            break
        weights.reweight(wrong, vote)
    return rounds


def boost_regressors(
    model: Any, data: TrainingData, seeds: Sequence[int], progress: Progress, workers: Workers
) -> list[Round]:
    """Drucker's AdaBoost.R2: each learner gets a sample, and a row's loss is between 0 and 1."""
    trainer = TreeTrainer(model, data, workers) if is_our_tree(model.estimator_) else None
    y, weights, total = data.y[:, 0], RowWeights(data.weight), 0.0
    order = canonical_order(row_codes(trainer.bins) if trainer else [data.keys], y, data.weight)
    rounds: list[Round] = []
    for seed in seeds:
        times = Bootstrap(order, weights.shares, None, withhold=False).draw(seed)
        if trainer is None:
            member, features = train_other(model.estimator_, data.X, y, times, None, seed)
        else:
            member, features = trainer.train(times, None, seed), None
        loss = row_losses(model, member, features, data)
        error = float(weights.shares @ loss)
        if error == 0:
            return [*rounds, (member, features, error, total + 1)]
        if not error < 0.5:
            return rounds or [(member, features, error, 1.0)]
        vote = min(model.learning_rate * (math.log1p(-error) - math.log(error)), _MOST_VOTES)
        rounds.append((member, features, error, vote))
        progress.update(f"round {len(rounds)} of {len(seeds)}, error {error:.4f}")
        weights.reweight(loss, vote)
        total += vote
    return rounds


def row_losses(model: Any, member: Any, features: Columns, data: TrainingData) -> Array:
    """A regressor's loss on each row, from its error as a share of the largest."""
    missed = np.abs(model._values_of(member, features, data.X) - data.y)[:, 0] * (data.weight > 0)
    return ROW_LOSSES[model._as_fitted("loss")](missed / (missed.max() or 1))


def _learner(model: Any, data: TrainingData, workers: Workers) -> Learn:
    """How `estimator_` learns from weights: directly, or from a sample drawn by them."""
    template, labels = model.estimator_, data.classes[data.y]
    trainer = TreeTrainer(model, data, workers) if is_our_tree(template) else None

    def fit(weight: Array, seed: int) -> tuple[Any, Columns, Array]:
        if trainer is None:
            member, features = train_other(template, data.X, labels, weight, None, seed)
        else:
            member, features = trainer.train(weight, None, seed), None
            # Reweighting makes exact ties common. Level them, so that the first class wins.
            shares = member.nodes_["value"]
            most = shares.max(axis=1, keepdims=True)
            np.copyto(shares, most, where=shares > most - _TIE)
        answers = predicted_codes(member, features, data.X, data.classes, workers)
        return member, features, answers != data.y

    if has_fit_parameter(template, "sample_weight"):
        return lambda weights, seed: fit(weights.shares, seed)
    order = canonical_order([data.keys], data.y, data.weight)

    def fit_to_sample(weights: RowWeights, seed: int) -> tuple[Any, Columns, Array]:
        sampler = Bootstrap(order, weights.shares, None, withhold=False)
        attempts = draw_seeds(seed, _MOST_SAMPLES)
        for attempt in attempts:
            times = sampler.draw(attempt)
            if np.ptp(data.y[times > 0]) or attempt == attempts[-1]:
                member, features, wrong = fit(times, attempt)
                if _edge(weights, wrong, max(len(data.classes), 2)) > _LEAST_EDGE:
                    break
        return member, features, wrong

    return fit_to_sample


def predicted_codes(
    member: Any, features: Columns, X: Data, classes: Array, workers: Workers
) -> Array:
    """The position in `classes` of the member's answer for each row."""
    if not is_our_tree(member):
        return class_codes(member.predict(take_columns(X, features)), classes)
    tree, X = member._trees(), take_columns(X, features)
    if isinstance(X, np.ndarray) and not X.flags.c_contiguous:
        # Such rows are copied to be walked, and a stump needs only one column.
        used, places = np.unique(tree.feature, return_inverse=True)
        tree, X = tree._replace(feature=places.astype(np.uint32)), X[:, used]
    found = leaves(tree, X, workers)[:, 0]
    few = len(found) < len(tree.left)
    return np.asarray(tree.value[found].argmax(axis=1) if few else tree.value.argmax(axis=1)[found])


def _edge(weights: RowWeights, wrong: Array, n_classes: int) -> float:
    """ln((1 − ε)/ε) + ln(K − 1): zero at chance, and infinite with no mistakes."""
    return weights.log_share(~wrong) - weights.log_share(wrong) + math.log(n_classes - 1)
