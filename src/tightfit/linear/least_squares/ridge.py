"""Ridge regression, with a penalty that is given or chosen by cross-validation."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import check_scoring

from tightfit.core.data import TrainingData
from tightfit.core.docstrings import described_like
from tightfit.core.memory import require_memory
from tightfit.core.parameters import FLAG, NON_NEGATIVE, POSITIVE, choice
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Data
from tightfit.linear.least_squares.base import LeastSquaresModel
from tightfit.linear.least_squares.linear_regression import LinearRegression
from tightfit.linear.least_squares.problem.check import LeastSquaresProblem
from tightfit.linear.least_squares.spectrum import decompose, leave_one_out_errors
from tightfit.linear.search import (
    SCORING,
    CrossValidated,
    best_alphas,
    each_of,
    folds,
    require_splitter,
    weighted,
)
from tightfit.numerics.design import Design
from tightfit.numerics.row_source import MemoryRows, RowSource

_USE_FOLDS = "cv=5 scores on folds instead, and needs no such memory."


class RidgeModel(MultiOutputMixin, LeastSquaresModel):
    """A model with the penalty α‖w‖². The attribute `_alpha_name` has α, or one per target."""

    _alpha_name = "alpha"

    def _alphas(self) -> list[float]:
        given = getattr(self, self._alpha_name)
        each = [given] if isinstance(given, float) else np.asarray(given, dtype=object).ravel()
        return [float(NON_NEGATIVE.check(self._alpha_name, alpha)) for alpha in each]

    def _problems(self, problem: LeastSquaresProblem) -> list[LeastSquaresProblem]:
        alphas, n_targets = self._alphas(), len(problem.targets)
        if len(alphas) not in (1, n_targets):
            raise ValueError(
                f"{self._alpha_name} has {len(alphas)} values, but y has {n_targets} targets."
            )
        if len(alphas) == 1:
            return [problem.but(l2=problem.l2 + alphas[0])]
        each = np.array(alphas)
        return [
            problem.but(targets=np.flatnonzero(each == alpha), l2=problem.l2 + alpha)
            for alpha in np.unique(each)
        ]

    def _objective(self) -> str:
        low, high = min(alphas := self._alphas()), max(alphas)
        return f"squared error, L2 penalty with alpha={low:g}" + f" to {high:g}" * (low < high)


@described_like(LinearRegression)
@dataclass(eq=False, repr=False)
class Ridge(RidgeModel):
    """Least squares with an L2 penalty: minimises ‖y − Xw − b‖² + α‖w‖², and proves it.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,), default=1.0
        The penalty α. Zero gives least squares, of least norm where columns are dependent.
    max_iter : int, optional
        The limit on iterations, with `positive` or too much data to factorise; by default 100,000.
    solver : str, default="auto"
        Any of scikit-learn's names, with no effect. The shape of X decides the method.
    random_state : int, optional
        Accepted as in scikit-learn, with no effect. Nothing in the fit is random.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients w.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept b.
    n_iter_ : ndarray of shape (n_targets,)
        The iterations that each target took; 1 for a factorisation.
    solver_ : str
        The method that was used: "primal", "dual", "cg", or "cd" with `positive`.

    Examples
    --------
    >>> from tightfit import Ridge
    >>> model = Ridge(alpha=5).fit([[0], [1], [2], [3]], [0, 2, 4, 6])
    >>> model.coef_.round(2).tolist(), model.certificate_.status
    ([1.0], 'certified')
    """

    alpha: Any = 1.0
    _: KW_ONLY
    copy_X: bool = True
    max_iter: int | None = None
    solver: str = "auto"
    positive: bool = False
    random_state: Any = None

    _parameter_rules: ClassVar = {
        "solver": choice("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")
    }

    def _fit_rows(self, rows: RowSource) -> None:
        whole = self._unpenalised(rows)
        fit = self._solve(whole, rows.y_shape)
        self.n_iter_, self.solver_ = np.maximum(fit.iterations, 1).astype(np.int32), fit.method
        self._end_fit(rows, whole, fit)


@described_like(Ridge)
@dataclass(eq=False, repr=False)
class RidgeCV(CrossValidated, RidgeModel):
    """Ridge regression with the alpha that predicts held-out rows best.

    The certificate is that of the final fit, at `alpha_`.

    Parameters
    ----------
    alphas : array of shape (n_alphas,), default=(0.1, 1.0, 10.0)
        The penalties to try: above zero, or at least zero with `cv`. The first wins a tie.
    scoring : str or callable, optional
        A scikit-learn scorer. By default it is R² if `cv` gives folds of two rows or more, and
        otherwise the negated mean squared error.
    cv : int, splitter or iterable of splits, optional
        The folds. By default each row is left out in turn, whatever its weight, which takes about
        as long as three fits.
    gcv_mode : "auto", "svd" or "eigen", optional
        Accepted as in scikit-learn, with no effect.
    store_cv_results : bool, default=False
        Whether to keep `cv_results_`. It needs `cv=None`.
    alpha_per_target : bool, default=False
        Whether each target gets its own alpha. It needs `cv=None`.

    Attributes
    ----------
    alpha_ : float or ndarray of shape (n_targets,)
        The alpha with the best score.
    best_score_ : float or ndarray of shape (n_targets,)
        That score.
    cv_results_ : ndarray of shape (n_rows, n_alphas) or (n_rows, n_targets, n_alphas)
        Each row's weight times its squared leave-one-out error; with `scoring`, its prediction.
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients w.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept b.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from tightfit import RidgeCV
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = RidgeCV(alphas=[0.01, 1, 100]).fit(X, y)
    >>> model.alpha_
    0.01
    """

    alphas: Any = (0.1, 1.0, 10.0)
    _: KW_ONLY
    scoring: Any = None
    cv: Any = None
    gcv_mode: str | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False

    _alpha_name, _not_covered = "alpha_", ("the choice of alpha",)
    _parameter_rules: ClassVar = {
        "scoring": SCORING,
        "gcv_mode": choice(None, "auto", "svd", "eigen"),
        **dict.fromkeys(["store_cv_results", "alpha_per_target"], FLAG),
    }

    def fit(self, X: Data, y: Data, sample_weight: Data = None, *, groups: Data = None) -> Self:
        """Score each alpha, fit all rows with the best, and certify.

        Parameters
        ----------
        groups : array of shape (n_rows,), optional
            Each row's group, for a splitter in `cv` such as `GroupKFold`.
        """
        require_splitter(self.cv, groups)
        alphas, progress = self._candidates(), Progress("RidgeCV", self.verbose)
        self.__dict__.pop("cv_results_", None)
        with self._rows(X, y, sample_weight, reset=True) as rows:
            whole = self._unpenalised(rows)
            if self.cv is None:
                scores = self._leave_one_out(whole.design, rows.given.weight > 0, alphas, progress)
            else:
                splits = folds(rows, self.cv, groups)
                found = np.mean([self._score_fold(*one, alphas, progress) for one in splits], 0)
                # A fold of one row has no R².
                scores = found[:, 1 if self.scoring is None and np.isnan(found).any() else 0]
            self.alpha_, self.best_score_ = best_alphas(alphas, scores)
            self._end_fit(rows, whole, self._solve(whole, rows.y_shape))
        return self

    def _candidates(self) -> Array:
        for name in ("store_cv_results", "alpha_per_target"):
            if getattr(self, name) and self.cv is not None:
                raise ValueError(f"{name}=True works only with leave-one-out, that is cv=None.")
        return each_of("alphas", self.alphas, POSITIVE if self.cv is None else NON_NEGATIVE)

    def _leave_one_out(
        self, design: Design, present: Array, alphas: Array, progress: Progress
    ) -> Array:
        """The score of each alpha, or a row of them for each target."""
        if design.n_rows < 2:
            raise ValueError("Leave-one-out needs at least two rows, but there is only 1 sample.")
        y, Y, weight = design.y, design.y.reshape(design.n_rows, -1), design.weight
        require_memory(24.0 * Y.size * len(alphas), "Scoring every row for each alpha", _USE_FOLDS)
        progress.update(f"leaving out each row, for {len(alphas)} alphas")
        errors = leave_one_out_errors(decompose(design, _USE_FOLDS, alphas.min()), alphas, progress)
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
        scorer, options = check_scoring(self, self.scoring), weighted(weight, self.scoring)
        by_alpha = np.moveaxis(predictions, -1, 0)
        return np.array(
            [scorer(_GivenPredictions(), predicted, y, **options) for predicted in by_alpha]
        )

    def _score_fold(
        self, train: MemoryRows, test: TrainingData, alphas: Array, progress: Progress
    ) -> list[tuple[float, float]]:
        """Each alpha's score and negated mean squared error. They share the Gram matrix."""
        scorer, whole, scores = check_scoring(self, self.scoring), self._unpenalised(train), []
        model = Ridge(fit_intercept=self.fit_intercept, tol=self.tol, n_jobs=self.n_jobs)
        model.n_features_in_, weights = whole.design.n_features, weighted(test.weight, self.scoring)
        for model.alpha in alphas:
            progress.update(f"scoring alpha {model.alpha:g} on a fold")
            model._solve(whole, train.y_shape)
            errors = np.square(model.predict(test.X).reshape(test.y.shape) - test.y)
            scored = self.scoring is not None or len(errors) > 1
            score = scorer(model, test.X, test.y, **weights) if scored else np.nan
            scores.append((score, -np.average(errors, 0, test.weight).mean()))
        return scores

    def _check_state(self) -> None:
        super()._check_state()
        self._check_per_target("alpha_")


class _GivenPredictions(RegressorMixin, BaseEstimator):
    """Lets a scorer, which wants a model and rows, score predictions that are already made."""

    def predict(self, predictions: Array) -> Array:
        return predictions
