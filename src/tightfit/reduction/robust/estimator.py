"""Robust PCA: a matrix as a low-rank part and sparse gross errors."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from tightfit.core import parameters
from tightfit.core.memory import require_memory
from tightfit.core.parameters import NONE, POSITIVE, check_max_iter, choice
from tightfit.core.progress import Progress
from tightfit.core.state import Shape
from tightfit.core.types import Array, Data
from tightfit.numerics.eigen.solver import fix_signs
from tightfit.numerics.eigen.symmetric import frobenius
from tightfit.proof.certificate import Certificate
from tightfit.proof.gap import Bounds, gap_certificate
from tightfit.proof.rounding import EPS
from tightfit.reduction.base import Reducer
from tightfit.reduction.robust.problem import PRECISION, bounds, gross_size
from tightfit.reduction.robust.solver import pursue, robust_coordinates

MAX_ITER = 20_000


@dataclass(eq=False, repr=False)
class RobustPCA(Reducer):
    """Splits X into a part L of low rank and sparse gross errors (principal component pursuit).

    It minimises the nuclear norm of L plus λ‖X − L‖₁. X is not centred. `transform` sets a row's
    gross errors aside, and `fit_transform` gives the coordinates of the rows of `low_rank_`.

    Parameters
    ----------
    alpha : float, optional
        λ, by default 1/√max(n_samples, n_features). A larger one counts fewer entries as errors.
    tol : float, default=1e-6
        The relative duality gap to reach.
    max_iter : int or None, default=20_000
        The most steps to take.

    Attributes
    ----------
    low_rank_, sparse_ : ndarray of shape (n_samples, n_features)
        The two parts, which add up to X.
    components_, singular_values_ : ndarray
        The right singular vectors and the singular values of `low_rank_`.
    n_components_ : int
        The rank of `low_rank_`.
    multipliers_ : ndarray of shape (n_samples, n_features)
        The solution of the dual problem, from which the duality gap is proved.
    alpha_ : float
        The λ that was used.
    n_iter_ : int
        The number of steps taken.

    Examples
    --------
    >>> from tightfit import RobustPCA
    >>> X = [[2.0] * 8 for _ in range(8)]
    >>> X[0][0] = 100.0
    >>> model = RobustPCA().fit(X)
    >>> model.low_rank_[0, :3].round(2).tolist(), model.n_components_
    ([2.0, 2.0, 2.0], 1)
    """

    alpha: float | None = None
    _: KW_ONLY
    tol: float = 1e-6
    max_iter: int | None = MAX_ITER

    _parameter_rules: ClassVar = {
        "alpha": POSITIVE | NONE,
        "tol": POSITIVE,
        "max_iter": parameters.MAX_ITER,
    }
    _fitted_shapes: ClassVar = {
        **dict.fromkeys(("low_rank_", "sparse_", "multipliers_"), Shape("rows", "features")),
        "components_": Shape("components", "features"),
        "singular_values_": Shape("components"),
    }
    _certifies_to_tol = True
    _advice = "Remove huge rows and offsets, scale the columns, or raise max_iter={model.max_iter}."

    def inverse_transform(self, X: Data) -> Array:
        """The rows that have these coordinates, and no gross errors."""
        X = self._read_coordinates(X)
        return np.asarray(X @ self.components_, X.dtype)

    def _fit(self, X: Array, progress: Progress) -> Certificate:
        X, self.alpha_ = _in_range(X), self._penalty(X)
        found = pursue(X, self.alpha_, self.tol, check_max_iter(self.max_iter, MAX_ITER), progress)
        self.low_rank_, self.sparse_, self.multipliers_ = found.L, X - found.L, found.Y
        self.components_ = np.ascontiguousarray(fix_signs(found.factors.axes.T).T)
        self.singular_values_ = found.factors.singular
        self.n_components_, self.n_iter_ = len(self.components_), found.steps
        return gap_certificate([found.bounds], self.tol, {"rank": self.n_components_})

    def _transform(self, X: Array) -> Array:
        if not self.n_components_:
            return np.empty((len(X), 0))
        unit = frobenius(self.singular_values_) / math.sqrt(self.low_rank_.size)
        model = self.components_, self.singular_values_, self.alpha_, unit
        size = max(min(2**20 // self.components_.size, 2**15 // X.shape[1]), 1)

        def place(rows: Array, out: Array) -> None:
            out[:] = robust_coordinates(rows, *model)

        return self._by_blocks(X, place, size, 100.0 * self.components_.size, self.n_components_)

    def _training_output(self, X: Array) -> Array:
        return np.asarray(self.low_rank_ @ self.components_.T)

    def _penalty(self, X: Array) -> float:
        return float(self.alpha or 1 / math.sqrt(max(X.shape)))

    def _objective(self) -> str:
        return f"nuclear norm plus {self._penalty(self.low_rank_):.6g} times the absolute errors"

    def _verify(self, X: Array, tol: float | None) -> Certificate:
        X, tol, L, S = _in_range(X), tol or self.tol, self.low_rank_, self.sparse_
        if X.shape != L.shape:
            return _refuted(tol, f"the model splits {len(L):,} rows, and these are {len(X):,}.")
        with np.errstate(all="ignore"):
            penalty, gross = self._penalty(X), gross_size(X)
            X = X if _add_up(L, S, X) else _in_order_of(L + S, X, gross)
            if not _add_up(L, S, X):
                return _refuted(tol, "low_rank_ and sparse_ do not add up to these rows.")
            if not self._factors_agree(penalty, tol, gross):
                return _refuted(tol, "components_, singular_values_ or alpha_ do not fit the rest.")
            rest = penalty, self.components_, gross
            proven = bounds(X, L, self.multipliers_, *rest)
            if proven.status(tol) != "certified":
                other = pursue(X, penalty, tol / 4, MAX_ITER, Progress())
                dual = max(proven.dual, bounds(X, L, other.Y, *rest).dual)
                proven = Bounds(proven.primal, dual, other.bounds.primal)
        return gap_certificate([proven], tol, {"rank": self.n_components_})

    def _factors_agree(self, penalty: float, tol: float, gross: float) -> bool:
        """Whether what `transform` uses is the SVD of `low_rank_`."""
        V, slack = self.components_, max(tol, 1e-9)
        size = frobenius(self.low_rank_) or 1.0
        scores, singular = self.low_rank_ @ V.T / size, self.singular_values_ / size
        misfits = (
            scores @ V - self.low_rank_ / size,
            (scores.T @ scores - np.diag(singular**2)) / (singular + singular[:, None] + EPS),
            np.linalg.norm(scores, axis=0) - singular,
        )
        # A huge row or an offset must not hide the later components, as in `bounds`.
        allowed = slack * min(gross * math.sqrt(self.low_rank_.size) / size, 1.0) + PRECISION
        agree = all(frobenius(misfit) <= allowed for misfit in misfits)
        return agree and frobenius(V @ V.T - np.eye(len(V))) <= slack and penalty == self.alpha_

    def _check_state(self) -> None:
        choice(len(self.components_)).check("n_components_", self.n_components_)
        POSITIVE.check("alpha_", self.alpha_)


def _in_range(X: Array) -> Array:
    """X in float64, if the machine and that type can hold the work."""
    what = f"Robust PCA of {X.shape[0]:,} × {X.shape[1]:,} values"
    require_memory(200.0 * X.size, what, "Fit a sample of the rows and transform the rest.")
    largest = float(max(X.max(), -X.min()))
    if largest and not 1e-280 < largest < 1e280:
        raise ValueError("X is too near the ends of float64's range. Rescale it.")
    return np.asarray(X, np.float64)


def _add_up(L: Array, S: Array, X: Array) -> bool:
    return bool((np.abs(X - L - S) <= 4 * EPS * (np.abs(L) + np.abs(S))).all())


def _in_order_of(own: Array, X: Array, gross: float) -> Array:
    """The rows of X, each at the place of the row of `own` that it equals but for rounding."""
    direction = np.random.default_rng(0).normal(size=X.shape[1])
    ordered, centre = np.empty_like(X), np.median(X, axis=0)
    # Huge entries are compressed, or rows that share one could not be told apart.
    places, rows = (np.argsort(np.arcsinh((M - centre) / gross) @ direction) for M in (own, X))
    ordered[places] = X[rows]
    return ordered


def _refuted(tol: float, claim: str) -> Certificate:
    return gap_certificate([Bounds(math.inf, 0.0)], tol, {"claim": claim})
