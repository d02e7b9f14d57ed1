"""What all gradient-boosted models share: the course of a fit, its estimate, and predictions."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from tightfit.core.data import TrainingData, draw_seed
from tightfit.core.fingerprint import fingerprint
from tightfit.core.parameters import NON_NEGATIVE, Rule, integer, number
from tightfit.core.state import Shape
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Data, Matrix
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source, mean_estimate
from tightfit.proof.subject import describe
from tightfit.trees.base import SHARE, TableModel
from tightfit.trees.binning import BYTE_BINS
from tightfit.trees.boosting.dependence import partial_dependence
from tightfit.trees.boosting.growth.settings import BoostingSettings
from tightfit.trees.boosting.predictor import add_rounds
from tightfit.trees.boosting.problem import BINARY, MULTICLASS, REGRESSION_LOSSES, BoostingLoss
from tightfit.trees.boosting.solver import bin_and_hold_out, compact
from tightfit.trees.nodes import check_trees

_OVERLAP_TO_MENTION = 0.01
# Boosted trees are small.
_WALKS_PER_STEP = 8
_MEASURED_ROWS = 1 << 14
OPEN_SHARE = Rule("above 0 and below 1", lambda value: SHARE.accepts(value) and value < 1)


class BoostedModel(TableModel):
    """A constant plus a sum of trees, for each output.

    Parameters
    ----------
    learning_rate : float
        The share of each tree's step that is taken. Smaller rates need more rounds.
    subsample : float
        Each row's chance of being drawn for a round. The trees of that round see only those rows.
    max_bins : int
        The most groups of a numeric column's values between which splits are sought, up to 255.

    Attributes
    ----------
    n_iter_ : int
        The number of rounds.
    n_trees_per_iteration_ : int
        The trees in a round: one, or with three classes or more one for each.
    do_early_stopping_ : bool
        Whether the fit watched a score in order to stop early.
    baseline_ : ndarray of shape (n_trees_per_iteration_,)
        The constant scores that the trees are added to.
    loss_ : tuple
        The name of the loss that was fitted, and its quantile or None.
    nodes_ : dict of ndarray
        The splits and values of all nodes.
    node_counts_ : ndarray of shape (n_nodes,)
        How many rows of its round's sample reached each node. A file of format 1 lacks it.
    overlap_ : float
        The share of the validation rows that equal a training row. It is NaN if a warm start
        changed the training rows.
    fingerprints_ : dict
        Hashes of the training and validation rows, by which `verify` knows them again.
    holdout_ : tuple or None
        The share and the number of bins with which `seed_` set rows aside, and those rows' hash.
    seed_ : int
        The seed that the fit drew from `random_state`.
    """

    baseline_: Array
    warm_start: bool
    random_state: Any
    max_bins: int
    validation_fraction: Any

    # The names of the parameters for the most rounds, and for a loss's quantile.
    _round_limit: ClassVar[str]
    _quantile: ClassVar[str]
    _fitted_shapes: ClassVar = {"train_score_": Shape(None), "validation_score_": Shape(None)}
    _allows_infinity = True
    _certifies_to_tol = False
    _parameter_rules: ClassVar = {
        "subsample": number(above=0, at_most=1),
        "max_bins": integer(at_least=2, at_most=BYTE_BINS),
        "tol": NON_NEGATIVE,
    }

    def _fit(
        self, X: Data, y: Data, sample_weight: Data, validation: Any, run: Any, **options: Any
    ) -> Self:
        warm = self.warm_start and hasattr(self, "nodes_")
        self._begin_rounds(warm)
        data = self._training_data(X, y, sample_weight, reset=not warm)
        data = replace(data, weight=compact(data.weight), sample_weight=compact(data.sample_weight))
        self.n_trees_per_iteration_ = self._loss().n_outputs
        given = self._validation_data(data, *validation)
        share = self._plan_early_stopping(data.n_rows, given is not None)
        with self._pool() as workers:
            held = run(self, data, given or share, workers, **options).run()
            self._remember_rows(data, given, held, share, warm)
            if given is not None and self.fingerprints_["validation"]:
                certificate = self._measure(given, "validation", workers)
            else:
                certificate = self._measure(data, "in-sample", workers, held)
        self._record(certificate)
        return self

    def _begin_rounds(self, warm: bool) -> None:
        """Keep the loss as `loss_`, so that `set_params` cannot change what the scores mean."""
        wanted: Any = vars(self)["loss"], None
        if wanted[0] in ("quantile", "huber"):
            wanted = wanted[0], float(OPEN_SHARE.check(self._quantile, vars(self)[self._quantile]))
        if not warm:
            self.loss_, self.seed_, self.n_iter_ = wanted, draw_seed(self.random_state), 0
            self.train_score_ = self.validation_score_ = self.node_counts_ = np.empty(0)
        elif wanted != self.loss_:
            raise ValueError(f"warm_start cannot change the loss from {self.loss_} to {wanted}.")
        elif (limit := vars(self)[self._round_limit]) < self.n_iter_:
            raise ValueError(
                f"{self._round_limit} is {limit}, but warm_start keeps {self.n_iter_} rounds."
            )

    def _settings(self, n_rows: int) -> BoostingSettings:
        raise NotImplementedError

    def _stops_early(self, n_rows: int, has_validation: bool) -> bool:
        raise NotImplementedError

    def _fit_start(self, data: TrainingData, trains: Array) -> None:
        """Replace `baseline_`, if the scores are to start from something else."""

    def _validation_data(
        self, training: TrainingData, X: Data, y: Data, weight: Data
    ) -> TrainingData | None:
        if X is None and y is None and weight is None:
            return None
        if X is None or y is None:
            raise ValueError("A validation set needs both X_val and y_val.")
        try:
            data = self._training_data(X, y, weight, reset=False)
        except ValueError as error:
            raise ValueError(f"In the validation set: {error}") from None
        # "balanced" goes by the classes' shares in training.
        factors = 1 if data.classes is None else training.class_factors[data.y]
        return replace(data, weight=data.sample_weight * factors)

    def _plan_early_stopping(self, n_rows: int, has_validation: bool) -> float:
        """Decide on `do_early_stopping_`, and return the share of the rows to set aside."""
        stops, wanted = self._stops_early(n_rows, has_validation), self.validation_fraction
        self.do_early_stopping_ = stops
        if has_validation and not stops:
            raise ValueError("X_val is passed while early_stopping is False. Use 'auto' or True.")
        if has_validation or not stops or wanted is None:
            return 0.0
        n_held = max(2, int(wanted) if isinstance(wanted, Integral) else wanted * n_rows)
        if n_held > n_rows - 1:
            raise ValueError(
                f"validation_fraction={wanted!r} leaves none of n_samples={n_rows} to train on."
            )
        return float(n_held / n_rows)

    def _remember_rows(
        self, data: TrainingData, given: TrainingData | None, held: Array, share: float, warm: bool
    ) -> None:
        """Record whose rows these are. Those that earlier rounds learnt validate nothing."""
        training, overlap, validation, holdout = data.fingerprint, 0.0, None, None
        learnt = (data.weight > 0) & ~held
        if given is not None:
            validation = given.fingerprint
            overlap = share_among(given.keys, given.sample_weight, data.keys[learnt])
        elif share:
            holdout = share, int(self.max_bins), fingerprint(data.keys, data.sample_weight * held)
            overlap = share_among(data.keys[held], data.sample_weight[held], data.keys[learnt])
        earlier = self.fingerprints_["in-sample"] if warm else training
        if earlier != training or (warm and np.isnan(self.overlap_)):
            overlap = np.nan
        if earlier != training or (warm and holdout != self.holdout_):
            holdout = None
        self.holdout_: tuple[float, int, str] | None = holdout
        self.overlap_: float = float(overlap)
        self.fingerprints_: dict[Source, str | None] = {
            "in-sample": training,
            "validation": None if validation in (training, earlier) else validation,
        }

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        data, held = self._training_data(X, y, sample_weight, reset=False), None
        source = self._source(data.fingerprint)
        with self._pool() as workers:
            if source == "in-sample" and self.holdout_:
                held = bin_and_hold_out(self, data, self.holdout_[1], self.holdout_[0], workers)[1]
            return self._measure(data, source, workers, held)

    def _source(self, found: str) -> Source:
        """Which rows have this fingerprint."""
        return next((name for name, own in self.fingerprints_.items() if own == found), "given")

    def _measure(
        self, data: TrainingData, source: Source, workers: Workers, held: Array | None = None
    ) -> Certificate:
        """The mean loss. It is that of the `held` rows, if they are those that no tree has seen."""
        unseen = self.holdout_ and self.holdout_[2]
        if held is not None and unseen == fingerprint(data.keys, data.sample_weight * held):
            rows, source = data.select(np.flatnonzero(held)), "validation"
        else:
            rows = data.present()
        loss, scores = self._loss().in_range_for(rows.y), self._sum_trees(rows.X, workers)
        pieces = spans(len(scores), _MEASURED_ROWS)
        losses = workers.map(lambda piece: loss.per_row(rows.y[piece], scores[piece]), pieces)
        found = mean_estimate(np.concatenate(losses), rows.sample_weight, loss.metric, source)
        return describe(
            found._with(note=self._note(source)),
            self._objective(loss),
            data,
            no_better_than_constant=loss.is_no_better_than_constant(rows, scores),
        )

    def _objective(self, loss: BoostingLoss) -> str:
        name, level = self.loss_
        words = ["Huber's loss" if name == "huber" else loss.metric]
        words[0] += "" if level is None else f" at quantile {level:g}"
        if "l2_regularization" in self._prediction_parameters:
            words.append(f"l2_regularization={self._as_fitted('l2_regularization'):g}")
        return ", ".join([*words, f"{self.n_iter_:,} round{'s' * (self.n_iter_ != 1)}"])

    def _note(self, source: Source) -> str:
        if not self.nodes_["left"].any():
            return "No tree found a split. With few rows, lower min_samples_leaf."
        if source != "validation":
            return ""
        note = "These rows also chose when to stop, which flatters the figure a little."
        if np.isnan(self.overlap_):
            note += " Earlier rounds learnt other rows, which may have included these."
        elif self.overlap_ >= _OVERLAP_TO_MENTION:
            share = f"{self.overlap_:.0%} of them"
            note += f" {share} also occur in training: unless by chance, that flatters it more."
        return note

    def _start(self, X: Matrix) -> Array:
        """The scores before the first round."""
        return self.baseline_[None].repeat(X.shape[0], axis=0)

    def _sum_trees(self, X: Matrix, workers: Workers) -> Array:
        scores = self._start(X)
        if self.n_iter_:
            add_rounds(self._trees(), X, scores, workers)
        return scores

    def _scores(self, X: Data) -> Array:
        """A row for each of X's, and a column for each output."""
        X = self._rows(X)
        with self._pool(
            X.shape[0] * self.n_iter_ * len(self.baseline_) / _WALKS_PER_STEP
        ) as workers:
            return self._sum_trees(X, workers)

    def _staged_scores(self, X: Data) -> Iterator[Array]:
        X = self._rows(X)
        trees, width = self._trees(), self.n_trees_per_iteration_
        scores = self._start(X)

        def add_round(first: int) -> Array:
            # No pool stays open while the caller has control.
            with self._pool(scores.size) as workers:
                add_rounds(trees.part(first, first + width), X, scores, workers)
            return scores.copy()

        return (add_round(first) for first in range(0, trees.n_trees, width))

    def _compute_partial_dependence_recursion(self, grid: Array, features: Array) -> Array:
        """scikit-learn's `partial_dependence` calls this."""
        return partial_dependence(self, grid, features)

    def _check_state(self) -> None:
        super()._check_state()
        self._check_categories()
        match vars(self):
            case {
                "seed_": int(),
                "n_iter_": int(),
                "n_trees_per_iteration_": int(),
                "overlap_": float(),
                "loss_": (str(), float() | None),
                "fingerprints_": {"in-sample": str(), "validation": str() | None},
                "holdout_": None | (float(), int(), str()) as holdout,
            } if holdout is None or (0 < holdout[0] < 1 and 2 <= holdout[1] <= BYTE_BINS):
                self._rules()["loss"].check("loss_", self.loss_[0])
                width = self._loss().n_outputs
            case _:
                raise ValueError("a count, overlap_, loss_, fingerprints_ or holdout_ is wrong")
        trees = check_trees(getattr(self, "nodes_", None), self.n_features_in_, 1)
        if self._require_array("baseline_", (width,)).dtype != np.float64:
            raise ValueError("baseline_ is not float64")
        if self.n_trees_per_iteration_ != width or trees.n_trees != self.n_iter_ * width:
            raise ValueError("the trees do not make up n_iter_ rounds")
        if hasattr(self, "node_counts_"):
            self._require_array("node_counts_", trees.left.shape)
        if np.isnan(trees.threshold).any():
            raise ValueError("a threshold is NaN")

    def _loss(self) -> BoostingLoss:
        raise NotImplementedError


class BoostedRegressor(RegressorMixin, BoostedModel):
    """The scores stand for a number, or for its logarithm."""

    def predict(self, X: Data) -> Array:
        """The mean, median or quantile of y, as the loss has it."""
        scores = self._scores(X)
        return self._loss().predictions(scores)

    def staged_predict(self, X: Data) -> Iterator[Array]:
        """`predict` after each round."""
        return (self._loss().predictions(scores) for scores in self._staged_scores(X))

    def _loss(self) -> BoostingLoss:
        name, quantile = self.loss_
        loss = REGRESSION_LOSSES[name]
        return loss if quantile is None else replace(loss, quantile=quantile)

    def _training_data(self, X: Data, y: Data, sample_weight: Data, *, reset: bool) -> TrainingData:
        data = super()._training_data(X, y, sample_weight, reset=reset)
        self._check_targets(data.y[data.weight > 0], reset)
        return data

    def _check_targets(self, y: Array, reset: bool) -> None:
        if self.loss_[0] == "poisson" and (y.min() < 0 or (reset and not y.any())):
            raise ValueError("loss='poisson' requires non-negative y and sum(y) > 0.")
        if self.loss_[0] == "gamma" and y.min() <= 0:
            raise ValueError("loss='gamma' requires strictly positive y.")


class BoostedClassifier(ClassifierMixin, BoostedModel):
    """The scores stand for the classes' log-odds."""

    _fewest_classes = 2

    def decision_function(self, X: Data) -> Array:
        """The log-odds of the second class, or with more classes a score for each."""
        return _squeezed(self._scores(X))

    def predict_proba(self, X: Data) -> Array:
        """Each class's probability."""
        scores = self._scores(X)
        return self._loss().predictions(scores)

    def predict_log_proba(self, X: Data) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    def predict(self, X: Data) -> Array:
        """The most probable class."""
        return self._decide(self._scores(X))

    def staged_decision_function(self, X: Data) -> Iterator[Array]:
        """`decision_function` after each round."""
        return (_squeezed(scores) for scores in self._staged_scores(X))

    def staged_predict_proba(self, X: Data) -> Iterator[Array]:
        """`predict_proba` after each round."""
        return (self._loss().predictions(scores) for scores in self._staged_scores(X))

    def staged_predict(self, X: Data) -> Iterator[Array]:
        """`predict` after each round."""
        return (self._decide(scores) for scores in self._staged_scores(X))

    def _decide(self, scores: Array) -> Array:
        codes = scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(int)
        return np.asarray(self.classes_[codes])

    def _loss(self) -> BoostingLoss:
        count = len(self.classes_)
        return BoostingLoss(BINARY if count == 2 else MULTICLASS, "log loss", n_classes=count)


def share_among(keys: Array, weight: Array, known: Array) -> float:
    """Of the weight, that on keys which are `known`. One sort is far quicker than `np.isin`."""
    known = np.sort(known)
    found = known.take(known.searchsorted(keys), mode="clip") == keys
    return float(weight @ found / weight.sum())


def _squeezed(scores: Array) -> Array:
    return scores[:, 0] if scores.shape[1] == 1 else scores
