"""What the boosted classifier and regressor have in common."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.metrics import get_scorer_names
from sklearn.utils.validation import check_is_fitted

from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.fingerprint import fingerprint, row_keys
from tightfit.core.parameters import check_flag, refuse
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source, mean_estimate, source_of
from tightfit.trees.binning import BYTE_BINS
from tightfit.trees.boosting.predictor import add_rounds
from tightfit.trees.boosting.problem import BoostingLoss
from tightfit.trees.boosting.settings import read_schedule
from tightfit.trees.boosting.training import BoostingRun, bin_and_hold
from tightfit.trees.boosting.training_stopping import Labelled, compact, overlap
from tightfit.trees.cart.base import draw_seeds
from tightfit.trees.inputs import check_categories, read_rows
from tightfit.trees.nodes import Trees, check_trees

_CHOSE_THE_END = "These rows also chose when to stop, which flatters the figure a little."
_HAVE_COPIES = " {:.0%} of them also occur in training: unless by chance, that flatters it more."
_MAY_HAVE_COPIES = " Earlier rounds learnt other rows, which may have included these."
_OVERLAP_TO_MENTION = 0.01


class Boosted(CertifiedEstimator):
    """A constant plus a sum of trees, for each output.

    `holdout_` is None, or the share and the number of bins with which `seed_` picks the training
    rows that no tree has seen. `overlap_` is the share of the validation rows that equal a row in
    training, or NaN if a warm start changed the training rows.
    """

    n_jobs: int | None
    random_state: Any
    scoring: Any
    warm_start: bool
    baseline_: Array
    nodes_: dict[str, Array]
    n_iter_: int
    n_trees_per_iteration_: int
    fingerprints_: dict[Source, str | None]
    holdout_: tuple[float, int] | None
    loss_: tuple[str, float | None]
    overlap_: float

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
        warm = check_flag("warm_start", self.warm_start) and hasattr(self, "nodes_")
        self._settle_loss(warm)
        if not (callable(self.scoring) or self.scoring in (None, "loss", *get_scorer_names())):
            refuse("scoring", "'loss', None, a scorer's name or a callable", self.scoring)
        rows = self._read(X, y, sample_weight, reset=not warm)
        rows = rows._replace(weight=compact(rows.weight))
        given = self._read_validation(X_val, y_val, sample_weight_val)
        schedule = read_schedule(self, rows.counts().sum(), given is not None)
        if warm and schedule.max_iter < self.n_iter_:
            allowed = f"at least n_iter_={self.n_iter_} when warm_start is True"
            refuse("max_iter", allowed, schedule.max_iter)
        if not warm:
            self.seed_, self.n_iter_ = draw_seeds(self.random_state, 1)[0], 0
            self.train_score_ = self.validation_score_ = np.empty(0)
        self.do_early_stopping_ = schedule.stops_early
        with thread_pool(self.n_jobs) as workers:
            training = BoostingRun(self, rows, given, schedule, warm, workers)
            training.run()
            held = training.held
            del training
            holdout = None if held is None else (schedule.held_share, schedule.max_bins)
            self._remember(rows, given, held, holdout, warm)
            if given is not None and self.fingerprints_["validation"]:
                self.certificate_ = self._measure(given, "validation", workers)
            else:
                self.certificate_ = self._on_training(
                    rows, held if self.holdout_ else None, workers
                )
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _settle_loss(self, warm: bool) -> None:
        """Keep the loss as `loss_`, so that `set_params` cannot change what the scores mean."""
        wanted = self._wanted_loss()
        if warm and wanted != self.loss_:
            raise ValueError(f"warm_start cannot change the loss from {self.loss_} to {wanted}.")
        self.loss_ = wanted

    def _read_validation(self, X: Data, y: Data, weight: Data) -> Labelled | None:
        if X is None and y is None and weight is None:
            return None
        if X is None or y is None:
            raise ValueError("A validation set needs both X_val and y_val.")
        try:
            return self._read(X, y, weight, reset=False)
        except ValueError as error:
            raise ValueError(f"In the validation set: {error}") from None

    def _remember(
        self,
        rows: Labelled,
        given: Labelled | None,
        held: Array | None,
        holdout: tuple[float, int] | None,
        warm: bool,
    ) -> None:
        """Record whose rows these are. Those that earlier rounds learnt validate nothing."""
        keys, lost_track = row_keys(rows.X, rows.y), warm and np.isnan(self.overlap_)
        training, validation, self.overlap_ = fingerprint(keys, rows.weight), None, 0.0
        if given is not None:
            given_keys = row_keys(given.X, given.y)
            validation = fingerprint(given_keys, given.weight)
            self.overlap_ = overlap(given_keys, given.weight, keys[rows.weight > 0])
        elif held is not None:
            self.overlap_ = overlap(keys, held, keys[rows.weight > held])
        if lost_track or (warm and training != self.fingerprints_["in-sample"]):
            self.overlap_ = np.nan
        learnt = [training, self.fingerprints_["in-sample"] if warm else None]
        if warm and (training, holdout) != (self.fingerprints_["in-sample"], self.holdout_):
            holdout = None
        self.holdout_ = holdout
        self.fingerprints_ = {
            "in-sample": training,
            "validation": None if validation in learnt else validation,
        }

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        check_is_fitted(self)
        rows = self._read(X, y, sample_weight, reset=False)
        source = source_of(row_keys(rows.X, rows.y), rows.weight, self.fingerprints_)
        with thread_pool(self.n_jobs) as workers:
            if source == "in-sample" and self.holdout_:
                share, max_bins = self.holdout_
                held = bin_and_hold(self, rows, max_bins, share, workers)[1]
                return self._on_training(rows, held, workers)
            return self._measure(rows, source, workers)

    def _on_training(self, rows: Labelled, held: Array | None, workers: Workers) -> Certificate:
        if held is None:
            return self._measure(rows, "in-sample", workers)
        return self._measure(rows.where(held), "validation", workers)

    def _measure(self, rows: Labelled, source: Source, workers: Workers) -> Certificate:
        rows = rows.where(rows.weight)
        loss = self._loss().in_range_for(rows.y)
        losses = loss.multiple * loss.per_row(rows.y, self._sum_trees(rows.X, workers).T)
        caveat = _HAVE_COPIES.format(self.overlap_) if self.overlap_ >= _OVERLAP_TO_MENTION else ""
        caveat = _MAY_HAVE_COPIES if np.isnan(self.overlap_) else caveat
        details = {"note": _CHOSE_THE_END + caveat} if source == "validation" else {}
        return mean_estimate(losses, rows.weight, loss.metric, source, **details)

    def _sum_trees(self, X: Matrix, workers: Workers) -> Array:
        scores = np.tile(self.baseline_, (X.shape[0], 1))
        if self.n_iter_:
            add_rounds(Trees(**self.nodes_), X, scores, workers)
        return scores

    def _scores(self, X: Data) -> Array:
        """A row for each of X's, and a column for each output."""
        X = read_rows(self, X, allow_inf=True)
        with thread_pool(self.n_jobs) as workers:
            return self._sum_trees(X, workers)

    def _staged_scores(self, X: Data) -> Iterator[Array]:
        X = read_rows(self, X, allow_inf=True)
        trees, width = Trees(**self.nodes_), self.n_trees_per_iteration_
        scores = np.tile(self.baseline_, (X.shape[0], 1))
        for first in range(0, trees.n_trees, width):
            # No pool stays open while the caller has control.
            with thread_pool(self.n_jobs if scores.size > 20_000 else 1) as workers:
                add_rounds(trees.part(first, first + width), X, scores, workers)
            yield scores.copy()

    def _check_state(self) -> None:
        check_categories(self)
        trees = check_trees(getattr(self, "nodes_", None), self.n_features_in_, 1)
        width, rounds = self._n_outputs(), getattr(self, "n_iter_", None)
        if self._require_array("baseline_", (width,)).dtype != np.float64:
            raise ValueError("baseline_ is not float64")
        if getattr(self, "n_trees_per_iteration_", None) != width or not (
            isinstance(rounds, int) and rounds * width == trees.n_trees
        ):
            raise ValueError("the trees do not make up n_iter_ rounds")
        if np.isnan(trees.threshold).any():
            raise ValueError("a threshold is NaN")
        self._require_array("train_score_", (None,))
        self._require_array("validation_score_", (None,))
        match vars(self):
            case {
                "seed_": int(),
                "overlap_": float(),
                "loss_": (str(), float() | None),
                "fingerprints_": {"in-sample": str(), "validation": str() | None},
                "holdout_": None | (float(), int()) as holdout,
            } if holdout is None or (0 < holdout[0] < 1 and 2 <= holdout[1] <= BYTE_BINS):
                self._loss()
            case _:
                raise ValueError("seed_, overlap_, loss_, fingerprints_ or holdout_ is wrong")

    def _wanted_loss(self) -> tuple[str, float | None]:
        """The loss's name and quantile, from the parameters."""
        raise NotImplementedError

    def _loss(self) -> BoostingLoss:
        raise NotImplementedError

    def _n_outputs(self) -> int:
        raise NotImplementedError

    def _read(self, X: Data, y: Data, sample_weight: Data, *, reset: bool) -> Labelled:
        raise NotImplementedError

    def _class_weighted(self, rows: Labelled) -> Callable[[Array], Any]:
        """A function of y, whose values multiply the weights in training."""
        return lambda y: 1.0
