"""What the boosted classifier and regressor have in common."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import get_scorer_names

from tightfit.core.data import TrainingData, draw_seed
from tightfit.core.fingerprint import fingerprint
from tightfit.core.parameters import (
    COUNT,
    FLAG,
    NON_NEGATIVE,
    NONE,
    POSITIVE,
    Rule,
    choice,
    integer,
    refuse,
)
from tightfit.core.threads import Workers, spans, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source, mean_estimate, source_of
from tightfit.proof.subject import describe
from tightfit.trees.base import SHARE, TableModel
from tightfit.trees.binning import BYTE_BINS
from tightfit.trees.boosting.predictor import add_rounds
from tightfit.trees.boosting.problem import BoostingLoss
from tightfit.trees.boosting.training import BoostingRun, bin_and_hold_out, compact
from tightfit.trees.nodes import Trees, check_trees

_ROWS_TO_STOP_EARLY = 10_000
_OVERLAP_TO_MENTION = 0.01
_MEASURED_ROWS = 1 << 14


@dataclass(kw_only=True, eq=False, repr=False)
class BoostedModel(TableModel):
    """A constant plus a sum of trees, for each output.

    `holdout_` is None, or the share and the number of bins with which `seed_` picks the training
    rows that no tree has seen, and those rows' fingerprint. `overlap_` is the share of the
    validation rows that equal a row in training, or NaN if a warm start changed the training rows.
    """

    learning_rate: float = 0.1
    max_iter: int = 100
    max_leaf_nodes: int | None = 31
    max_depth: int | None = None
    min_samples_leaf: int = 20
    l2_regularization: float = 0.0
    max_features: float = 1.0
    max_bins: int = 255
    categorical_features: Any = "from_dtype"
    monotonic_cst: Any = None
    interaction_cst: Any = None
    warm_start: bool = False
    early_stopping: bool | str = "auto"
    scoring: Any = "loss"
    validation_fraction: float | None = 0.1
    n_iter_no_change: int = 10
    tol: float = 1e-7
    verbose: int = 0
    random_state: Any = None
    n_jobs: int | None = None

    _allows_infinity, _certifies_to_tol = True, False
    _prediction_parameters = ("l2_regularization",)
    _parameter_rules: ClassVar = {
        "learning_rate": POSITIVE,
        "max_iter": COUNT,
        "max_leaf_nodes": integer(at_least=2) | NONE,
        "max_depth": COUNT | NONE,
        "min_samples_leaf": COUNT,
        "l2_regularization": NON_NEGATIVE,
        "max_features": SHARE,
        "max_bins": integer(at_least=2, at_most=BYTE_BINS),
        "early_stopping": FLAG | choice("auto"),
        "scoring": Rule(
            "'loss', None, a scorer's name or a callable",
            lambda value: callable(value) or value in (None, "loss", *get_scorer_names()),
        ),
        "validation_fraction": COUNT | SHARE | NONE,
        "n_iter_no_change": COUNT,
        "tol": NON_NEGATIVE,
    }

    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data = None,
        *,
        X_val: Data = None,
        y_val: Data = None,
        sample_weight_val: Data = None,
    ) -> Self:
        """Fit the trees. Given `X_val` and `y_val`, it stops early on those rows."""
        warm = self.warm_start and hasattr(self, "nodes_")
        self._begin_rounds(warm)
        data = self._training_data(X, y, sample_weight, reset=not warm)
        data = replace(data, weight=compact(data.weight), sample_weight=compact(data.sample_weight))
        self.n_trees_per_iteration_ = self._loss().smooth_loss().n_outputs
        given = self._validation_data(X_val, y_val, sample_weight_val, data)
        share = self._plan_early_stopping(data.n_rows, given is not None)
        with thread_pool(self.n_jobs) as workers:
            held = BoostingRun(self, data, given, share, workers).run()
            self._remember_rows(data, given, held, share, warm)
            if given is not None and self.fingerprints_["validation"]:
                certificate = self._measure(given, "validation", workers)
            else:
                certificate = self._measure(data, "in-sample", workers, held)
        self._record(certificate)
        return self

    def _begin_rounds(self, warm: bool) -> None:
        """Keep the loss as `loss_`, so that `set_params` cannot change what the scores mean."""
        wanted = self._wanted_loss()
        if not warm:
            self.loss_, self.seed_, self.n_iter_ = wanted, draw_seed(self.random_state), 0
            self.train_score_ = self.validation_score_ = np.empty(0)
        elif wanted != self.loss_:
            raise ValueError(f"warm_start cannot change the loss from {self.loss_} to {wanted}.")
        elif self.max_iter < self.n_iter_:
            refuse("max_iter", f"at least n_iter_={self.n_iter_} under warm_start", self.max_iter)

    def _validation_data(
        self, X: Data, y: Data, weight: Data, training: TrainingData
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
        stops, wanted = self.early_stopping, self.validation_fraction
        stops = has_validation or n_rows > _ROWS_TO_STOP_EARLY if stops == "auto" else stops
        self.do_early_stopping_ = bool(stops)
        if has_validation and not stops:
            raise ValueError("X_val is passed while early_stopping is False. Use 'auto' or True.")
        if has_validation or not stops or wanted is None:
            return 0.0
        n_held = max(2, wanted if isinstance(wanted, Integral) else wanted * n_rows)
        if n_held > n_rows - 1:
            raise ValueError(
                f"validation_fraction={wanted!r} leaves none of n_samples={n_rows} to train on."
            )
        return float(n_held / n_rows)

    def _remember_rows(
        self, data: TrainingData, given: TrainingData | None, held: Array, share: float, warm: bool
    ) -> None:
        """Record whose rows these are. Those that earlier rounds learnt validate nothing."""
        training, validation, overlap = data.fingerprint, None, 0.0
        holdout: tuple[float, int, str] | None = None
        learnt = (data.weight > 0) & ~held
        if given is not None:
            validation = given.fingerprint
            overlap = _overlap(given.keys, given.sample_weight, data.keys[learnt])
        elif share:
            holdout = share, int(self.max_bins), fingerprint(data.keys, data.sample_weight * held)
            overlap = _overlap(data.keys, data.sample_weight * held, data.keys[learnt])
        earlier = self.fingerprints_["in-sample"] if warm else training
        if earlier != training or (warm and np.isnan(self.overlap_)):
            overlap = np.nan
        if earlier != training or (warm and holdout != self.holdout_):
            holdout = None
        self.holdout_: tuple[float, int, str] | None = holdout
        self.overlap_: float = overlap
        self.fingerprints_: dict[Source, str | None] = {
            "in-sample": training,
            "validation": None if validation in (training, earlier) else validation,
        }

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        data, held = self._training_data(X, y, sample_weight, reset=False), None
        source = source_of(data.keys, data.sample_weight, self.fingerprints_)
        with thread_pool(self.n_jobs) as workers:
            if source == "in-sample" and self.holdout_:
                held = bin_and_hold_out(self, data, self.holdout_[1], self.holdout_[0], workers)[2]
            return self._measure(data, source, workers, held)

    def _measure(
        self, data: TrainingData, source: Source, workers: Workers, held: Array | None = None
    ) -> Certificate:
        """The mean loss. It is that of the `held` rows, if they are those that no tree has seen."""
        if (
            held is None
            or not self.holdout_
            or self.holdout_[2] != fingerprint(data.keys, data.sample_weight * held)
        ):
            rows = data.present()
        else:
            rows, source = data.select(np.flatnonzero(held)), "validation"
        loss, scores = self._loss().in_range_for(rows.y), self._sum_trees(rows.X, workers)
        pieces = spans(len(scores), _MEASURED_ROWS)
        losses = workers.map(lambda piece: loss.per_row(rows.y[piece], scores[piece]), pieces)
        found = mean_estimate(np.concatenate(losses), rows.sample_weight, loss.metric, source)
        level = "" if self.loss_[1] is None else f" at quantile {loss.quantile:g}"
        penalty = f"l2_regularization={self._as_fitted('l2_regularization'):g}"
        return describe(
            found._with(note=self._note(source)),
            f"{loss.metric}{level}, {penalty}, {self.n_iter_:,} round{'s' * (self.n_iter_ != 1)}",
            data,
            no_better_than_constant=loss.is_no_better_than_constant(rows, scores),
        )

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

    def _sum_trees(self, X: Matrix, workers: Workers) -> Array:
        scores = np.tile(self.baseline_, (X.shape[0], 1))
        if self.n_iter_:
            add_rounds(Trees(**self.nodes_), X, scores, workers)
        return scores

    def _scores(self, X: Data) -> Array:
        """A row for each of X's, and a column for each output."""
        X = self._rows(X)
        with thread_pool(self.n_jobs) as workers:
            return self._sum_trees(X, workers)

    def _staged_scores(self, X: Data) -> Iterator[Array]:
        X = self._rows(X)
        trees, width = Trees(**self.nodes_), self.n_trees_per_iteration_
        scores = np.tile(self.baseline_, (X.shape[0], 1))

        def add_round(first: int) -> Array:
            # No pool stays open while the caller has control.
            with thread_pool(self.n_jobs if scores.size > 20_000 else 1) as workers:
                add_rounds(trees.part(first, first + width), X, scores, workers)
            return scores.copy()

        return (add_round(first) for first in range(0, trees.n_trees, width))

    def _check_state(self) -> None:
        super()._check_state()
        self._check_categories()
        match vars(self):
            case {
                "seed_": int(),
                "n_iter_": int(),
                "overlap_": float(),
                "loss_": (str(), float() | None),
                "fingerprints_": {"in-sample": str(), "validation": str() | None},
                "holdout_": None | (float(), int(), str()) as holdout,
            } if holdout is None or (0 < holdout[0] < 1 and 2 <= holdout[1] <= BYTE_BINS):
                width = self._loss().smooth_loss().n_outputs
            case _:
                raise ValueError(
                    "seed_, n_iter_, overlap_, loss_, fingerprints_ or holdout_ is wrong"
                )
        trees = check_trees(getattr(self, "nodes_", None), self.n_features_in_, 1)
        if self._require_array("baseline_", (width,)).dtype != np.float64:
            raise ValueError("baseline_ is not float64")
        if (vars(self).get("n_trees_per_iteration_"), trees.n_trees) != (
            width,
            self.n_iter_ * width,
        ):
            raise ValueError("the trees do not make up n_iter_ rounds")
        if np.isnan(trees.threshold).any():
            raise ValueError("a threshold is NaN")
        self._require_array("train_score_", (None,))
        self._require_array("validation_score_", (None,))

    def _wanted_loss(self) -> tuple[str, float | None]:
        """The loss's name and quantile, from the parameters."""
        raise NotImplementedError

    def _loss(self) -> BoostingLoss:
        raise NotImplementedError


def _overlap(keys: Array, weight: Array, learnt: Array) -> float:
    """The share of the weight in rows whose keys are among those `learnt`."""
    keys, weight, learnt = keys[weight > 0], weight[weight > 0], np.sort(learnt)
    nearest = learnt.take(np.searchsorted(learnt, keys), mode="clip")
    return float(np.average(nearest == keys, weights=weight))
