"""What the SVMs share: parameters, stored support vectors, and the table of each row's role."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import TrainingData
from tightfit.core.parameters import FLAG, NON_NEGATIVE, POSITIVE
from tightfit.core.sparse import canonical
from tightfit.core.state import Shape
from tightfit.core.types import Array, Data, Matrix
from tightfit.kernel.model import KernelData, KernelModel, KernelSettings
from tightfit.kernel.problem import require_row_sum
from tightfit.kernel.svm.problem.check import Machine
from tightfit.proof.certificate import Certificate

ROUNDING_ADVICE = (
    "Rounding stopped the solver, because C times the kernel's values is too large for this "
    "tol. Centre and scale the columns, lower C, or raise tol."
)
# One side of one machine: its rows, the class that names it, and their α, cap on α and y·f(x).
Side = tuple[Array, int, Array, Array, Array]


@dataclass(frozen=True)
class PointCases:
    """The distinct pairs of a point and a target's code, in that order, and each row's case."""

    point: Array
    code: Array
    of_row: Array

    @classmethod
    def of(cls, data: KernelData, codes: Array) -> Self:
        """`codes` has an entry for each row that counts."""
        count = codes.max() + 1
        keys, of_row = np.unique(data.point_of * count + codes, return_inverse=True)
        return cls(*np.divmod(keys, count), of_row)

    def pooled(self, weight: Array) -> Array:
        """Each case's weight, from those of the rows that count."""
        return np.bincount(self.of_row, weight)


@dataclass(eq=False, repr=False, kw_only=True)
class SupportVectorModel(KernelModel):
    """One or more machines that share their support vectors.

    Parameters
    ----------
    kernel : str, kernel object or callable, default="rbf"
        "linear", "poly", "rbf", "sigmoid", "laplacian", "precomputed", or a function of two sets of
        rows that returns their kernel matrix.
    degree : int, default=3
        The power of the "poly" kernel.
    gamma : float, "scale" or "auto", default="scale"
        The named kernel's γ. The larger it is, the more closely f follows single rows. "scale" is 1
        / (n_features · weighted variance of X), and "auto" is 1 / n_features.
    coef0 : float, default=0.0
        The constant that the "poly" and "sigmoid" kernels add.
    tol : float, default=1e-4
        The relative duality gap that the certificate has to reach.

    Attributes
    ----------
    support_ : ndarray of shape (n_support,)
        The positions of the support vectors among the training rows.
    support_vectors_ : array or sparse matrix of shape (n_support, n_features)
        Those rows. It is empty for a precomputed kernel.
    gamma_ : float
        The value that `gamma` stood for.
    shape_fit_ : tuple of int
        The shape of the training X.
    fit_status_ : int
        1 if the solver used up `max_iter` without a certificate, and otherwise 0.
    certificate_ : Certificate
        The duality gap, with the four KKT residuals in its details.
    """

    kernel: Any = "rbf"
    gamma: str | float = "scale"
    coef0: float = 0.0
    tol: float = 1e-4
    max_iter: int | None = 100_000_000
    shrinking: bool = True
    cache_size: float = 200

    intercept_: Array = field(init=False)
    n_iter_: Any = field(init=False)

    _parameter_rules: ClassVar = {"shrinking": FLAG, "cache_size": POSITIVE}
    _fitted_shapes: ClassVar = {
        "support_": Shape("support", kinds="i"),
        "dual_coef_": Shape(None, "support"),
        "intercept_": Shape(None),
    }

    def _basis(self) -> tuple[Array, Matrix]:
        return self.support_, self.support_vectors_

    def _basis_coef(self) -> Array:
        return np.asarray(self.dual_coef_.T, np.float64)

    def _training_rows(self, X: Data, y: Data, sample_weight: Data) -> TrainingData:
        """Multipliers are stored by position, so they speak only of the rows as `fit` saw them."""
        check_is_fitted(self)
        data = self._checked(X, y, sample_weight, reset=False)
        same = data.X.shape[0] == self.shape_fit_[0]
        if same and not self._precomputed and data.X.ndim == 2 and len(self.support_):
            same = not (data.X[self.support_] != self.support_vectors_).sum()
        if not same:
            raise ValueError("margin_table needs the training rows, in their order in the fit.")
        return data

    def _keep(
        self,
        X: Matrix,
        support: Array,
        weights: Array | None,
        found: Certificate,
        settings: KernelSettings,
    ) -> None:
        """End a fit: store what the machines have in common, and their certificate."""
        self.support_: Array = support.astype(np.int32)
        self.support_vectors_: Matrix = np.empty((0, 0)) if self._precomputed else X[support]
        self.shape_fit_: tuple[int, ...] = X.shape
        self.__dict__.pop("coef_", None)
        if weights is not None:
            self.coef_ = weights
        steps = int(np.max(self.n_iter_))
        self.fit_status_ = int(not found.ok and steps >= settings.max_iter)
        settings.finish(self, found, steps, ROUNDING_ADVICE)

    def _machine(self, index: int, data: KernelData, which: Array, coef: Array) -> Machine:
        """The stored machine `index`, which has `coef` on the support vectors `which`."""
        weights = np.asarray(self.coef_[index], np.float64) if self._linear else None
        b = float(self.intercept_[index])
        return Machine(data.basis[which], data.matches[which], coef, b, weights)

    def _require_row_sums(
        self, found: Certificate, machines: Iterable[Machine], scale: float
    ) -> Certificate:
        """Refute a linear model whose `dual_coef_` does not describe the same w as its `coef_`."""
        slack = 2 * max(found.value, self.tol) * scale
        for one in machines if self._linear else ():
            w = np.asarray(one.weights)
            found = require_row_sum(found, w, one.support, one.coef, slack, centre=True)
        return found

    def _check_support(self, n_machines: int, n_slots: int) -> None:
        NON_NEGATIVE.check("gamma_", self.gamma_)
        self._require_array("dual_coef_", (n_slots, None))
        self._require_array("intercept_", (n_machines,))
        if self.support_.min(initial=0) < 0:
            raise ValueError("support_ has a negative position")
        if self._precomputed:
            if self.support_.max(initial=0) >= self.n_features_in_:
                raise ValueError("support_ points outside the training rows")
            return
        self._formula()
        shape = (len(self.support_), self.n_features_in_)
        vectors = self._require_array("support_vectors_", shape, or_sparse=True)
        self.support_vectors_ = canonical(vectors)
        if self._linear:
            self._require_array("coef_", (n_machines, self.n_features_in_))


def classifier_table(sides: Sequence[Side], classes: Array, class_column: str) -> Any:
    """The table of a classifier. Two classes need no column to say which machine is meant."""
    rows, alpha, cap, margin = (np.concatenate([side[k] for side in sides]) for k in (0, 2, 3, 4))
    codes = np.concatenate([np.full(len(side[0]), side[1]) for side in sides])
    roles = _roles(alpha, cap, 1 - margin, 1.0, "the margin", "outside", "inside")
    columns = {
        "row": rows,
        **({class_column: classes[codes]} if len(classes) > 2 else {}),
        "multiplier": alpha,
        "margin": margin,
        "slack": (1 - margin).clip(min=0),
        "role": np.where(margin < 0, "misclassified", roles),
    }
    return _frame(columns, np.lexsort((codes, rows)))


def regressor_table(rows: Array, alpha: Array, cap: Array, margin: Array, unit: float) -> Any:
    """The table of a regressor, whose targets spread over about `unit`."""
    roles = _roles(alpha, cap, -margin, unit, "the tube", "inside", "outside")
    slack = (-margin).clip(min=0)
    columns = {"row": rows, "multiplier": alpha, "margin": margin, "slack": slack, "role": roles}
    return _frame(columns, np.arange(len(rows)))


def _roles(
    alpha: Array, cap: Array, shortfall: Array, unit: float, edge: str, safe: str, unsafe: str
) -> Array:
    """A multiplier strictly inside its box marks a row on the edge, and shows how sharp that is."""
    free = (alpha > 0) & (alpha < cap * (1 - 1e-12))
    sharpness = np.clip(np.abs(shortfall[free]).max(initial=0.0), 1e-6 * unit, 0.05 * unit)
    side = np.where(shortfall < 0, f"{safe} {edge}", f"{unsafe} {edge}")
    on_edge = np.abs(shortfall) <= np.where(free, sharpness, 1e-6 * unit)
    return np.where(on_edge, f"on {edge}", side)


def _frame(columns: dict[str, Array], order: Array) -> Any:
    import polars as pl  # slow to load, and needed for nothing else here

    return pl.DataFrame({name: values[order].tolist() for name, values in columns.items()})
