"""Ridge regression that chooses its own penalty."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv

from tightfit.core.memory import require_memory
from tightfit.core.parameters import check_choice, check_flag, check_number, check_tol, refuse
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.linear.least_squares.base import MAX_ITER, LeastSquaresModel, regression_design
from tightfit.linear.least_squares.leave_one_out import leave_one_out_errors
from tightfit.linear.least_squares.ridge import Ridge
from tightfit.linear.least_squares.spectrum import decompose
from tightfit.numerics.design import Design

_USE_FOLDS = "cv=5 scores on folds instead, and needs no such memory."


class RidgeCV(LeastSquaresModel):
    """Ridge regression with the alpha that predicts held-out rows best.

    The certificate is that of the final fit, at `alpha_`.

    Parameters
    ----------
    alphas : array of shape (n_alphas,), default=(0.1, 1.0, 10.0)
        The penalties to try: above zero, or at least zero with `cv`. The first wins a tie.
    fit_intercept : bool, default=True
    scoring : str or callable, optional
        A scikit-learn scorer. By default the negated mean squared error, or R² with `cv`.
    cv : int, splitter or iterable of splits, optional
        By default exact leave-one-out, for about the cost of three fits. A weight counts copies
        of a row, of which one is left out.
    gcv_mode : {"auto", "svd", "eigen"}, optional
        Accepted as in scikit-learn, with no effect.
    store_cv_results : bool, default=False
        Whether to keep `cv_results_`. Only for leave-one-out.
    alpha_per_target : bool, default=False
        Whether each target gets its own alpha. Only for leave-one-out.
    tol : float, default=1e-6
        The relative duality gap that the certificate has to reach.
    n_jobs : int, optional
        Threads; by default every usable core.
    verbose : bool, default=False
        Whether to show progress on standard error.

    Attributes
    ----------
    alpha_, best_score_ : float or array of shape (n_targets,)
    cv_results_ : array of shape (n_rows, n_alphas) or (n_rows, n_targets, n_alphas)
        Each row's weight times its squared leave-one-out error; with `scoring`, its prediction.
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    certificate_ : Certificate
    """

    alpha_: Any
    best_score_: Any

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Score each alpha, then fit all rows with the best and certify that."""
        tol, alphas = check_tol(self.tol), self._check_parameters()
        progress = Progress("RidgeCV", self.verbose)
        X, y, weight = self._check_data(X, y, sample_weight, reset=True)
        self.__dict__.pop("cv_results_", None)
        with thread_pool(self.n_jobs) as workers:
            design, present = regression_design(X, y, weight, workers, self.fit_intercept)
            if self.cv is None:
                progress.update(f"leaving out each row, for {len(alphas)} alphas")
                scores = self._leave_one_out(design, present, weight > 0, alphas, progress)
            else:
                scores = self._cross_validate(X, y, weight, alphas, workers, progress)
            self._choose(alphas, scores)
            fit = self._solve(design, present, tol, MAX_ITER, progress)
        self._record(fit.certificate, self._advice(design))
        return self

    def _check_parameters(self) -> Array:
        check_choice("gcv_mode", self.gcv_mode, (None, "auto", "svd", "eigen"))
        for name in ("store_cv_results", "alpha_per_target"):
            if check_flag(name, getattr(self, name)) and self.cv is not None:
                raise ValueError(f"{name}=True works only with leave-one-out, that is cv=None.")
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            refuse("scoring", "None, the name of one scorer, or a callable", self.scoring)
        given = np.atleast_1d(np.asarray(self.alphas, dtype=object))
        if given.ndim != 1 or not len(given):
            refuse("alphas", "a number or a list of at least one", self.alphas)
        limit: dict[str, Any] = {"above": 0} if self.cv is None else {"at_least": 0}
        return np.array([check_number("each of alphas", alpha, **limit) for alpha in given])

    def _leave_one_out(
        self, design: Design, y: Array, present: Array, alphas: Array, progress: Progress
    ) -> Array:
        """The score of each alpha, or a row of them for each target."""
        if design.n_rows < 2:
            raise ValueError("Leave-one-out needs at least two rows, but there is only 1 sample.")
        Y, weight = y.reshape(len(y), -1), design.weight
        require_memory(24.0 * Y.size * len(alphas), "Scoring every row for each alpha", _USE_FOLDS)
        with np.errstate(all="ignore"):
            errors = leave_one_out_errors(decompose(design, Y, _USE_FOLDS), alphas, progress)
        apart = self.alpha_per_target and Y.shape[1] > 1
        if self.scoring is None:
            results = weight[:, None, None] * errors**2
            scores = -results.sum(axis=0) / design.total_weight
            scores = scores if apart else scores.mean(axis=0)
        else:
            results = Y[:, :, None] - errors
            if apart:
                by_target = zip(results.swapaxes(0, 1), Y.T, strict=True)
                scores = np.array([self._score_each(*pair, weight) for pair in by_target])
            else:
                scores = self._score_each(results.reshape(*y.shape, -1), y, weight)
        if self.store_cv_results:
            absent = 0.0 if self.scoring is None else np.nan
            self.cv_results_ = np.full((len(present), *y.shape[1:], len(alphas)), absent)
            self.cv_results_[present] = results.reshape(*y.shape, -1)
        return np.asarray(scores)

    def _score_each(self, predictions: Array, y: Array, weight: Array) -> Array:
        scorer, options = check_scoring(self, self.scoring), _weighted(weight)
        by_alpha = np.moveaxis(predictions, -1, 0)
        return np.array([scorer(_Echo(), predicted, y, **options) for predicted in by_alpha])

    def _cross_validate(
        self,
        X: Matrix,
        y: Array,
        weight: Array,
        alphas: Array,
        workers: Workers,
        progress: Progress,
    ) -> Array:
        """The mean score of each alpha. Within a fold, all alphas share the Gram matrix."""
        scorer, scores = check_scoring(self, self.scoring), []
        for number, (train, test) in enumerate(check_cv(self.cv).split(X, y), start=1):
            train, test = (rows[weight[rows] > 0] for rows in _positions(len(y), train, test))
            if not (len(train) and len(test)):
                raise ValueError(f"Fold {number} has no rows of weight above zero to fit or score.")
            data = regression_design(X[train], y[train], weight[train], workers, self.fit_intercept)
            held_out, options = (X[test], y[test]), _weighted(weight[test])
            for alpha in alphas:
                progress.update(f"fold {number}, alpha {alpha:g}")
                model = Ridge(alpha, fit_intercept=self.fit_intercept, n_jobs=self.n_jobs)
                model.n_features_in_ = self.n_features_in_
                model._solve(*data, self.tol, MAX_ITER, Progress())
                scores.append(scorer(model, *held_out, **options))
        if not scores:
            refuse("cv", "a source of at least one split", self.cv)
        return np.asarray(np.reshape(scores, (-1, len(alphas))).mean(axis=0))

    def _choose(self, alphas: Array, scores: Array) -> None:
        if np.isnan(scores).all(axis=-1).any():
            raise ValueError(
                "Every alpha's score is NaN, so none can be chosen. R² needs two rows or more in "
                "each fold; for smaller folds set scoring='neg_mean_squared_error'."
            )
        chosen, best = alphas[np.nanargmax(scores, axis=-1)], np.nanmax(scores, axis=-1)
        self.alpha_, self.best_score_ = (
            (chosen, best) if best.ndim else (float(chosen), float(best))
        )

    def _alphas(self, n_targets: int) -> Array:
        chosen = [check_number("alpha_", alpha, at_least=0) for alpha in np.ravel(self.alpha_)]
        if len(chosen) not in (1, n_targets):
            raise ValueError(f"alpha_ has {len(chosen)} values, but y has {n_targets} targets.")
        return np.resize(chosen, n_targets)

    def _check_state(self) -> None:
        n_targets = self._check_coefficients()
        if not isinstance(getattr(self, "alpha_", None), float):
            self._require_array("alpha_", (n_targets,))


class _Echo(RegressorMixin, BaseEstimator):
    """Lets a scorer, which wants a model and rows, score predictions that are already made."""

    def predict(self, predictions: Array) -> Array:
        return predictions


def _weighted(weight: Array) -> dict[str, Array]:
    """A user's scorer need not take weights where there are none."""
    return {"sample_weight": weight} if (weight != 1).any() else {}


def _positions(n_rows: int, *selections: Data) -> list[Array]:
    """A split may come as lists or masks."""
    return [np.arange(n_rows)[selection] for selection in selections]
