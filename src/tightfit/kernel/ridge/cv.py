"""Kernel ridge regression that chooses its own penalty."""

import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import KFold, check_cv

from tightfit.core.estimator import NotCertifiedWarning
from tightfit.core.parameters import check_flag, refuse
from tightfit.core.progress import Progress
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.kernel.model import Geometry, Sample
from tightfit.kernel.ridge.base import MAX_ITER, KernelRidgeModel, check_penalties
from tightfit.kernel.ridge.estimator import KernelRidge
from tightfit.kernel.ridge.leave_one_out import can_leave_one_out, leave_one_out_errors
from tightfit.kernel.ridge.problem import Targets


class KernelRidgeCV(KernelRidgeModel):
    """Kernel ridge regression with the alpha that predicts held-out rows best.

    The certificate is that of the final fit, at `alpha_`.

    Parameters
    ----------
    alphas : array of shape (n_alphas,), default=(0.001, 0.01, 0.1, 1.0, 10.0)
        The penalties to try, each above zero. The first wins a tie.
    cv : int, splitter or iterable of splits, optional
        By default exact leave-one-out; past 5,000 distinct rows, five shuffled folds.
    scoring : str or callable, optional
        A scikit-learn scorer of the held-out predictions, pooled over all folds. By default the
        negated mean squared error.
    alpha_per_target : bool, default=False
        Whether each target gets its own alpha.
    store_cv_results : bool, default=False
        Whether to keep `cv_results_`.
    kernel, gamma, degree, coef0, kernel_params, fit_intercept, tol, max_iter, n_jobs, verbose
        As in `KernelRidge`.

    Attributes
    ----------
    alpha_, best_score_ : float or array of shape (n_targets,)
    cv_scores_ : array of shape (n_alphas,) or (n_alphas, n_targets)
    leave_one_out_ : bool
        Whether the scores are those of exact leave-one-out.
    cv_results_ : array of shape (n_rows, n_alphas) or (n_rows, n_targets, n_alphas)
        Each row's weight times its squared error when held out, summed over the folds.
    certificate_, dual_coef_, X_fit_, intercept_, coef_, gamma_, n_iter_
        As in `KernelRidge`.
    """

    alpha_: Any
    best_score_: Any

    def __init__(
        self,
        alphas: Any = (0.001, 0.01, 0.1, 1.0, 10.0),
        *,
        kernel: Any = "linear",
        gamma: float | str | None = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        cv: Any = None,
        scoring: Any = None,
        alpha_per_target: bool = False,
        store_cv_results: bool = False,
        tol: float = 1e-6,
        max_iter: int | None = MAX_ITER,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.alphas = alphas
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.scoring = scoring
        self.alpha_per_target = alpha_per_target
        self.store_cv_results = store_cv_results
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Score each alpha, then fit all rows with the best and certify that."""
        alphas = check_penalties("alphas", self.alphas, above=0)
        for name in ("alpha_per_target", "store_cv_results"):
            check_flag(name, getattr(self, name))
        X, y, weight = self._read(X, y, sample_weight, reset=True)
        sample, geometry = self._prepare(X, weight)
        targets = self._targets(sample, y, weight, alphas[0])
        if self.fit_intercept and len(targets.Y) == 1 and targets.weight[0] <= 1:
            raise ValueError("Cross-validation cannot hold a row out of 1 sample.")
        self.leave_one_out_ = self.cv is None and can_leave_one_out(
            geometry.points, geometry.kernel
        )
        if self.leave_one_out_:
            rows, errors = sample.present, self._leave_one_out(geometry, targets, alphas)
        else:
            rows, errors = self._cross_validate(X, y, weight, sample, alphas)
        self._choose(alphas, y, weight, rows, errors)
        self._fit(X, y, weight, sample, geometry)
        return self

    def _penalty(self) -> Any:
        return self.alpha_

    def _leave_one_out(self, geometry: Geometry, targets: Targets, alphas: Array) -> Array:
        with thread_pool(self.n_jobs) as workers:
            settings = self._settings(geometry, workers, None)
            settings.progress.update(f"leaving out each row, for {len(alphas)} alphas")
            return np.array(list(leave_one_out_errors(geometry.points, targets, alphas, settings)))

    def _splits(
        self, X: Matrix, y: Array, weight: Array, sample: Sample
    ) -> Iterator[tuple[Array, Array]]:
        if self.cv is None:
            for train, test in KFold(5, shuffle=True, random_state=0).split(sample.present):
                # In the points' own order, so that the caller's order does not matter.
                rows = sample.present[np.argsort(sample.point_of, kind="stable")]
                yield rows[train], rows[test]
            return
        for train, test in check_cv(self.cv).split(X, y):
            train, test = (np.arange(len(y))[part] for part in (train, test))
            if weight[test].any():
                yield train, test[weight[test] > 0]

    def _cross_validate(
        self, X: Matrix, y: Array, weight: Array, sample: Sample, alphas: Array
    ) -> tuple[Array, Array]:
        """The held-out rows of every fold, and their errors for each alpha."""
        shared = {
            name: getattr(self, name) for name in KernelRidge().get_params() if name != "alpha"
        }
        Y, progress = y.reshape(len(y), -1), Progress("KernelRidgeCV", self.verbose)
        # Each alpha is a copy of the targets, so that all share the passes over the kernel matrix.
        copies = np.tile(Y, len(alphas))
        model = KernelRidge(np.repeat(alphas, Y.shape[1]), **shared)
        model.set_params(gamma=self.gamma_, verbose=False)
        rows, errors = [], []
        for fold, (train, test) in enumerate(self._splits(X, y, weight, sample), 1):
            progress.say(f"fold {fold}, for {len(alphas)} alphas")
            seen, unseen = (
                X[part][:, train] if self._precomputed else X[part] for part in (train, test)
            )
            # The scores only rank the alphas; it is the final fit that has to be certified.
            with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
                model.fit(seen, copies[train], weight[train])
            rows.append(test)
            errors.append(copies[test] - model.predict(unseen))
        if not rows:
            refuse("cv", "a splitter that holds out some row with a weight above zero", self.cv)
        stacked = np.concatenate(errors).reshape(-1, len(alphas), Y.shape[1])
        return np.concatenate(rows), stacked.transpose(1, 0, 2)

    def _choose(self, alphas: Array, y: Array, weight: Array, rows: Array, errors: Array) -> None:
        """`errors` is indexed by alpha, held-out row and target."""
        Y, held = y.reshape(len(y), -1)[rows], weight[rows]
        apart = self.alpha_per_target and y.ndim == 2
        groups = [[target] for target in range(Y.shape[1])] if apart else [slice(None)]
        scores = np.array(
            [[self._score(Y[:, group], one[:, group], held) for group in groups] for one in errors]
        )
        best = np.where(np.isnan(scores), -np.inf, scores).argmax(axis=0)
        self.cv_scores_ = scores if apart else scores[:, 0]
        self.alpha_, self.best_score_ = alphas[best], scores[best, np.arange(len(best))]
        if not apart:
            self.alpha_, self.best_score_ = float(self.alpha_[0]), float(self.best_score_[0])
        self.__dict__.pop("cv_results_", None)
        if self.store_cv_results:
            results = np.zeros((len(y), Y.shape[1], len(alphas)))
            np.add.at(results, rows, held[:, None, None] * errors.transpose(1, 2, 0) ** 2)
            self.cv_results_ = results.reshape(*y.shape, len(alphas))

    def _score(self, Y: Array, errors: Array, weight: Array) -> float:
        if self.scoring is None:
            return -float(np.average((errors**2).mean(axis=1), weights=weight))
        if Y.shape[1] == 1:
            Y, errors = Y[:, 0], errors[:, 0]
        options = {} if (weight == 1).all() else {"sample_weight": weight}
        return float(check_scoring(self, self.scoring)(_Echo(), Y - errors, Y, **options))

    def _check_state(self) -> None:
        super()._check_state()
        if len(check_penalties("alpha_", self.alpha_)) not in (1, self.dual_coef_[0].size):
            raise ValueError("alpha_ does not match the targets")


class _Echo(RegressorMixin, BaseEstimator):
    """Hands predictions that are already made to a scorer, which expects a model."""

    def predict(self, X: Array) -> Array:
        return X
