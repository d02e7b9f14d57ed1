"""The elastic net and the lasso, with a penalty that is chosen by cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from tightfit.core.data import TrainingData
from tightfit.core.docstrings import described_like
from tightfit.core.parameters import Rule
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Data
from tightfit.linear.lasso.estimator import RATIO, ElasticNet, ElasticNetModel
from tightfit.linear.lasso.path import ENTRIES_PER_CHECK, AlphaPath
from tightfit.linear.least_squares.solver import LeastSquaresFit
from tightfit.linear.search import CrossValidated, each_of, folds
from tightfit.numerics.row_blocks import row_products


@described_like(ElasticNet)
@dataclass(eq=False, repr=False, kw_only=True)
class ElasticNetCV(CrossValidated, ElasticNetModel):
    """The elastic net, with α and ρ chosen by cross-validation. The final fit is certified.

    Parameters
    ----------
    l1_ratio : float or list of float, default=0.5
        The shares ρ of the L1 term to try. Zero needs a list of `alphas`.
    alphas : int or array, default=100
        The penalties to try, or how many. They then fall geometrically from the least α that
        zeroes every coefficient.
    eps : float, default=1e-3
        The smallest of those penalties, as a share of the largest.
    cv : int, splitter or iterable of splits, optional
        The folds. By default there are five, of consecutive rows.

    Attributes
    ----------
    alpha_, l1_ratio_ : float
        The α and ρ with the least mean squared error over the folds.
    alphas_ : ndarray of shape (n_alphas,)
        The penalties that were tried, with a row for each ρ if they differ.
    mse_path_ : ndarray of shape (n_alphas, n_folds)
        The mean squared error on each fold, with one such table for each of several ρ.
    coef_ : ndarray of shape (n_features,)
        The coefficients of the fit to all rows.
    intercept_ : float
        Its intercept.
    sparse_coef_ : sparse array of shape (1, n_features)
        Its coefficients in sparse form.
    dual_gap_ : float
        Its absolute duality gap.
    n_iter_ : int
        Its iterations.

    Examples
    --------
    >>> from tightfit import ElasticNetCV
    >>> X, y = [[0], [1], [2], [3]] * 3, [0, 1, 2, 3] * 3
    >>> model = ElasticNetCV(l1_ratio=[0.5, 1], cv=3).fit(X, y)
    >>> model.l1_ratio_
    1.0
    """

    l1_ratio: Any = 0.5
    eps: float = 1e-3
    alphas: Any = 100
    cv: Any = None
    precompute: Any = "auto"

    _not_covered = ("the choice of alpha",)
    _parameter_rules: ClassVar = {"l1_ratio": Rule("a number or a list", lambda v: np.ndim(v) < 2)}

    def fit(self, X: Data, y: Data, sample_weight: Data = None, *, groups: Data = None) -> Self:
        """Choose the penalty, fit all rows with it, and certify.

        Parameters
        ----------
        groups : array of shape (n_rows,), optional
            Each row's group, for a splitter in `cv` such as `GroupKFold`.
        """
        name, ratios = type(self).__name__, each_of("l1_ratio", self.l1_ratio, RATIO)
        progress, errors = Progress(name, self.verbose), []
        with self._rows(X, y, sample_weight, reset=True) as rows:
            whole = self._unpenalised(rows)
            path = AlphaPath(self, whole, self.alphas, self.eps, ratios)
            for fold, (train, test) in enumerate(folds(rows, self.cv, groups), 1):
                progress.say(f"fold {fold}")
                problem = self._unpenalised(train)
                each = (path.follow(problem, progress, row=row) for row in range(len(ratios)))
                errors.append([_mean_squared_errors(fits, test) for fits in each])
            mse = np.stack(errors, axis=-1)
            row, best = np.unravel_index(mse.mean(axis=-1).argmin(), path.alphas.shape)
            self.alpha_, self.l1_ratio_ = float(path.alphas[row, best]), float(ratios[row])
            self.mse_path_ = mse if len(ratios) > 1 else mse[0]
            differ = len(ratios) > 1 and isinstance(self.alphas, Integral)
            self.alphas_ = path.alphas if differ else path.alphas[0]
            self._fit_at_alpha(rows, whole, None)
        if self.certificate_.ok:
            path.warn(f"in {name}'s folds")
        return self

    def _check_state(self) -> None:
        super()._check_state()
        self._strength()


@described_like(ElasticNetCV)
@dataclass(eq=False, repr=False, kw_only=True)
class LassoCV(ElasticNetCV):
    """The lasso, with α chosen by cross-validation. The certificate is that of the final fit.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from tightfit import LassoCV
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = LassoCV(alphas=[10, 1, 0.1]).fit(X, y)
    >>> model.alpha_
    0.1
    """

    l1_ratio: Any = field(default=1.0, init=False)


def _mean_squared_errors(fits: Iterator[LeastSquaresFit], test: TrainingData) -> Array:
    errors = []
    while run := list(islice(fits, max(1, ENTRIES_PER_CHECK // max(test.X.shape)))):
        coef, intercept = map(np.concatenate, zip(*(fit.model for fit in run), strict=True))
        residuals = row_products(test.X, coef.T)
        residuals += intercept
        residuals -= test.y[:, None]
        errors.append(test.weight @ np.square(residuals, out=residuals))
    return np.asarray(np.concatenate(errors) / test.weight.sum())
