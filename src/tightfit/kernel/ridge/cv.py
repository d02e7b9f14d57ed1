"""Kernel ridge regression that chooses its own penalty."""

import warnings
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import linalg
from sklearn.metrics import check_scoring
from sklearn.model_selection import KFold

from tightfit.core.blas import blas_threads
from tightfit.core.estimator import NotCertifiedWarning
from tightfit.core.parameters import FLAG, NON_NEGATIVE, POSITIVE
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Data, Matrix
from tightfit.kernel.model import KernelData, KernelSettings, solving
from tightfit.kernel.ridge.estimator import KernelRidge, KernelRidgeModel, penalties
from tightfit.kernel.ridge.problem import RidgeTargets
from tightfit.kernel.ridge.solver import KernelSystem
from tightfit.linear.least_squares.ridge import _GivenPredictions
from tightfit.linear.least_squares.spectrum import decompose, leave_one_out_errors
from tightfit.linear.search import (
    SCORING,
    CrossValidated,
    best_alphas,
    require_splitter,
    splits,
    weighted,
)
from tightfit.numerics.design import Design
from tightfit.numerics.kernels.formulas import LinearKernel

# Up to this size leave-one-out's decomposition takes seconds, and not many minutes.
LARGEST_EXACT = 5000


@dataclass(eq=False, repr=False)
class KernelRidgeCV(CrossValidated, KernelRidgeModel):
    """Kernel ridge regression with the alpha that predicts held-out rows best.

    The certificate is that of the final fit, at `alpha_`.

    Parameters
    ----------
    alphas : array of shape (n_alphas,), default=(0.001, 0.01, 0.1, 1.0, 10.0)
        The penalties to try, each above zero. The first wins a tie.
    cv : int, splitter or iterable of splits, optional
        How rows are held out. The default is exact leave-one-out, or five shuffled folds past 5,000
        distinct rows.
    scoring : str or callable, optional
        A scikit-learn scorer of the held-out predictions, pooled over all folds. The default is the
        negated mean squared error.
    alpha_per_target : bool, default=False
        Whether each target gets its own alpha.
    store_cv_results : bool, default=False
        Whether to keep `cv_results_`.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is not penalised.

    Attributes
    ----------
    alpha_ : float or ndarray of shape (n_targets,)
        The penalty that was chosen.
    best_score_ : float or ndarray of shape (n_targets,)
        Its score on the held-out rows.
    cv_scores_ : ndarray of shape (n_alphas,) or (n_alphas, n_targets)
        The score of every penalty.
    leave_one_out_ : bool
        Whether the scores are those of exact leave-one-out.
    cv_results_ : ndarray of shape (n_rows, n_alphas) or (n_rows, n_targets, n_alphas)
        Each row's weight times its squared error when held out, summed over the folds.
    dual_coef_ : ndarray of shape (n_rows,) or (n_rows, n_targets)
        The coefficient of each training row.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept.

    Examples
    --------
    >>> import numpy as np
    >>> from tightfit import KernelRidgeCV
    >>> X = np.linspace(0, 6, 30)[:, None]
    >>> model = KernelRidgeCV(kernel="rbf").fit(X, np.sin(X[:, 0]))
    >>> model.alpha_
    0.001
    """

    alphas: Any = (0.001, 0.01, 0.1, 1.0, 10.0)
    _: KW_ONLY
    fit_intercept: bool = True
    cv: Any = None
    scoring: Any = None
    alpha_per_target: bool = False
    store_cv_results: bool = False

    _alpha_name, _not_covered = "alpha_", ("the choice of alpha",)
    _parameter_rules: ClassVar = {
        "alphas": penalties(POSITIVE),
        "scoring": SCORING,
        "alpha_per_target": FLAG,
        "store_cv_results": FLAG,
    }

    def fit(self, X: Data, y: Data, sample_weight: Data = None, *, groups: Data = None) -> Self:
        """Score each alpha, then fit all rows with the best and certify that.

        Parameters
        ----------
        groups : array of shape (n_rows,), optional
            Each row's group, for a `cv` that keeps groups apart, such as `GroupKFold()`.
        """
        require_splitter(self.cv, groups)
        alphas = np.array(self.alphas, np.float64, ndmin=1)
        data = self._read(X, y, sample_weight, reset=True)
        targets = self._targets(data, alphas[0])
        if self.fit_intercept and len(targets.Y) == 1:
            raise ValueError("Cross-validation cannot hold a row out of 1 sample.")
        with solving(self, data) as settings:
            exact = self.cv is None
            errors = _left_out_errors(data.points, targets, alphas, settings) if exact else None
        self.leave_one_out_ = errors is not None
        rows = data.counted
        if errors is None:
            rows, errors = self._cross_validate(data, alphas, groups)
        self._choose(alphas, data, rows, errors)
        self._fit(data)
        return self

    def _splits(self, data: KernelData, groups: Data) -> Iterator[tuple[Array, Array]]:
        if self.cv is not None:
            return splits(data, self.cv, groups)
        # In the points' own order, so that the caller's order does not matter.
        rows = data.counted[np.argsort(data.point_of, kind="stable")]
        shuffled = KFold(5, shuffle=True, random_state=0).split(rows)
        return ((rows[train], rows[test]) for train, test in shuffled)

    def _cross_validate(self, data: KernelData, alphas: Array, groups: Data) -> tuple[Array, Array]:
        """The held-out rows of every fold, and their errors for each alpha."""
        shared = {key: getattr(self, key) for key in KernelRidge().get_params() if key != "alpha"}
        X, Y = data.X, data.y.reshape(len(data.y), -1)
        progress = Progress("KernelRidgeCV", self.verbose)
        # Each alpha is a copy of the targets, so that all share the passes over the kernel matrix.
        copies = np.tile(Y, len(alphas))
        model = KernelRidge(np.repeat(alphas, Y.shape[1]), **shared)
        model.set_params(gamma=self.gamma_, verbose=False)
        rows, errors = [], []
        for fold, (train, test) in enumerate(self._splits(data, groups), 1):
            progress.say(f"fold {fold}, for {len(alphas)} alphas")
            seen, unseen = (
                X[part][:, train] if self._precomputed else X[part] for part in (train, test)
            )
            # The scores only rank the alphas; it is the final fit that has to be certified.
            with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
                model.fit(seen, copies[train], data.weight[train])
            rows.append(test)
            errors.append(copies[test] - model.predict(unseen))
        stacked = np.concatenate(errors).reshape(-1, len(alphas), Y.shape[1])
        return np.concatenate(rows), stacked.transpose(1, 0, 2)

    def _choose(self, alphas: Array, data: KernelData, rows: Array, errors: Array) -> None:
        """`errors` is indexed by alpha, held-out row and target."""
        y = data.y
        Y, held = y.reshape(len(y), -1)[rows], data.weight[rows]
        apart = self.alpha_per_target and y.ndim == 2
        groups = [[target] for target in range(Y.shape[1])] if apart else [slice(None)]
        scores = np.array(
            [[self._score(Y[:, group], one[:, group], held) for group in groups] for one in errors]
        )
        self.cv_scores_ = scores if apart else scores[:, 0]
        self.alpha_, self.best_score_ = best_alphas(alphas, self.cv_scores_.T)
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
        scorer = check_scoring(self, self.scoring)
        return float(scorer(_GivenPredictions(), Y - errors, Y, **weighted(weight, self.scoring)))

    def _check_state(self) -> None:
        super()._check_state()
        n_alphas = np.size(penalties(NON_NEGATIVE).check("alpha_", self.alpha_))
        if n_alphas not in (1, self.dual_coef_[0].size):
            raise ValueError("alpha_ does not match the targets")


def _left_out_errors(
    points: Matrix, targets: RidgeTargets, alphas: Array, settings: KernelSettings
) -> Array | None:
    """By α, row and target, the error when that row is left out whole. None if it is too large.

    The fit is ŷ = Hy. Without row i, its error would be (yᵢ − ŷᵢ) / (1 − Hᵢᵢ). Along an eigenvector
    of the kernel matrix with eigenvalue λ, I − H is α / (λ + α).
    """
    linear, workers = isinstance(settings.kernel, LinearKernel), settings.workers
    if (min(points.shape) if linear else points.shape[0]) > LARGEST_EXACT:
        return None
    settings.progress.update(f"leaving out each row, for {len(alphas)} alphas")
    if linear:
        design = Design(points, targets.weight, workers, intercept=targets.intercept, y=targets.Y)
        spectrum = decompose(design, "cv=5 scores on folds instead.")
        return leave_one_out_errors(spectrum, alphas, settings.progress).transpose(2, 0, 1)
    system, at = KernelSystem(points, targets, settings), targets.point_of
    with blas_threads(workers.count):
        values, V = linalg.eigh(system.matrix(), overwrite_a=True, check_finite=False, driver="evd")
    values, V = values.clip(min=0) if settings.definite else values, system.project(V)
    Y = targets.Y - targets.centre() * targets.intercept
    means, sqrt_weight = targets.means(Y), system.sqrt_weight[:, None]
    along, squares = V.T @ (sqrt_weight * means), V * V
    # A row holds this share of its point's weight, and so of the point's leverage.
    share, errors = targets.weight / targets.totals[at], []
    for alpha in alphas:
        with np.errstate(all="ignore"):
            damping = alpha / (values + alpha)
            residual = V @ (damping[:, None] * along) / sqrt_weight
            remainder = 1 - share + share * (squares @ damping)[at]
            errors.append((Y - means[at] + residual[at]) / remainder[:, None])
    return np.array(errors)
