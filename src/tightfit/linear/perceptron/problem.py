"""The perceptron's claim, and its check.

With signs yᵢ = ±1, rows aᵢ = (xᵢ, 1) and weights θ = (w, b), the claim is yᵢ·θ·aᵢ > 0 for all i.
Where it holds, take the margin γ = min yᵢ·θ·aᵢ / ‖θ‖ and the radius R = max ‖aᵢ‖. Each mistake of
the rule adds at least γ to its weights' component along θ, and at most R² to their squared length.
So from zero weights, in any row order, it makes at most (R/γ)² mistakes (Novikoff).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.linear.least_squares.problem import Model
from tightfit.numerics.row_blocks import RowBlocks
from tightfit.proof.certificate import Certificate
from tightfit.proof.compensated import affine
from tightfit.proof.rounding import EPS

_TINY = float(np.finfo(np.float64).tiny)


@dataclass(frozen=True)
class Axes:
    """The coordinates that the rule works in: (x − shift) / scale, then 1 for a bias."""

    shift: Array
    scale: Array

    @classmethod
    def raw(cls, n_features: int) -> "Axes":
        return cls(np.zeros(n_features), np.ones(n_features))

    def rows(self, X: Matrix) -> Matrix:
        """A float64 copy of X in these coordinates."""
        if not sparse.issparse(X):
            return (X - self.shift) / self.scale
        ones = sparse.csr_array(np.ones((X.shape[0], 1)))
        A = X.astype(np.float64) - ones @ sparse.csr_array(self.shift[None])
        A.data /= self.scale[A.indices]
        return A

    def from_model(self, coef: Array, intercept: float) -> Array:
        """θ for a model in the units of X."""
        return np.append(coef * self.scale, _shifted(intercept, self.shift, coef))

    def to_model(self, theta: Array) -> tuple[Array, float]:
        """(coef, intercept) in the units of X."""
        coef = theta[:-1] / self.scale
        return coef, _shifted(theta[-1], -self.shift, coef)


def _shifted(intercept: float, shift: Array, coef: Array) -> float:
    if not shift.any():
        return float(intercept)
    high, low = affine(shift[None], coef[None], np.array([intercept]))
    return float((high + low)[0, 0])


class SeparationProblem:
    """Rows with positive weights. Two classes have one output; more have one against the rest."""

    def __init__(
        self, X: Matrix, codes: Array, weight: Array, workers: Workers, n_classes: int, bias: bool
    ) -> None:
        self.X, self.codes, self.weight, self.bias = X, codes, weight, bias
        self.positives = np.arange(n_classes)[1 if n_classes == 2 else 0 :]
        self.blocks = RowBlocks(X, workers)

    def signs(self, rows: slice = slice(None)) -> Array:
        """y, with a column for each output."""
        return np.where(self.codes[rows, None] == self.positives, 1.0, -1.0)

    def margins(self, coef: Array, intercept: Array) -> Array:
        """Lower bounds on y·score, both exactly and as `predict` may round it."""

        def block_margins(rows: slice) -> Array:
            X = self.X[rows].astype(np.float64, copy=False)
            size = abs(X) @ np.abs(coef).T + np.abs(intercept)
            rounding = (X.shape[1] + 3) * (EPS * size + _TINY)
            return np.asarray(self.signs(rows) * (X @ coef.T + intercept) - rounding)

        return self.blocks.stack(block_margins)

    def radius(self, axes: Axes) -> float:
        """R."""
        lengths = self.blocks.map(lambda rows: (axes.rows(self.X[rows]) ** 2).sum(axis=1).max())
        return float(np.sqrt(max(lengths) + self.bias))

    def check(self, model: Model, axes: list[Axes], mistakes: Array) -> Certificate:
        """The certificate of `model`. `mistakes` is reported as given, and decides nothing."""
        coef, intercept = model
        margins = self.margins(coef, intercept)
        wrong = np.asarray(~(margins > 0).all(axis=1))
        details: dict[str, Any] = {
            "mistakes": _count(mistakes.sum()),
            "rows": len(wrong),
            "rows_not_separated": int(wrong.sum()),
            "separated": tuple((margins.min(axis=0) > 0).tolist()),
        }
        status: Any = "undecided"
        if intercept.any() and not self.bias:
            status, details["claim"] = "refuted", "intercept_ is not zero, but none is allowed."
        elif wrong.any():
            details["claim"] = (
                f"these weights leave {wrong.sum():,} of {len(wrong):,} rows on the wrong side of "
                f"{'the' if len(coef) == 1 else 'a one-against-rest'} boundary, or on it. Other "
                "weights may or may not separate the rows."
            )
        else:
            status = "certified"
            details |= self._novikoff(model, axes, margins.min(axis=0))
            details["claim"] = _claim(details)
        value = self.weight[wrong].sum() / self.weight.sum()
        return Certificate(kind="bound", status=status, value=value, tol=0.0, details=details)

    def _novikoff(self, model: Model, axes: list[Axes], least: Array) -> dict[str, Any]:
        distinct = {id(one): one for one in axes}
        radius_of = {key: self.radius(one) for key, one in distinct.items()}
        radii = np.array([radius_of[id(one)] for one in axes])
        with np.errstate(all="ignore"):
            thetas = [one.from_model(w, b) for one, w, b in zip(axes, *model, strict=True)]
            gammas = least / np.array([np.hypot.reduce(theta) for theta in thetas])
            bounds = (radii / gammas) ** 2 * (1 + 4 * (self.X.shape[1] + 3) * EPS)
        figures: dict[str, Any] = {"mistake_bound": float(bounds.sum())}
        if len(axes) == 1:
            return {**figures, "radius": float(radii[0]), "margin": float(gammas[0])}
        per_class = {"mistake_bounds": bounds, "radii": radii, "margins": gammas}
        return figures | {name: tuple(values.tolist()) for name, values in per_class.items()}


def _claim(details: dict[str, Any]) -> str:
    if "margin" in details:
        geometry = f"with margin γ = {details['margin']:.3g} and radius R = {details['radius']:.3g}"
        formula = "(R/γ)²"
    else:
        geometry, formula = "each class from the rest", "Σ(R/γ)²"
    return (
        f"the weights separate all {details['rows']:,} rows, {geometry}. So from zero weights the "
        f"rule makes at most {formula} = {details['mistake_bound']:.4g} mistakes on them; training "
        f"made {details['mistakes']:,.10g}."
    )


def _count(total: float) -> float:
    """Only fractional row weights give fractions of a mistake."""
    return int(total) if float(total).is_integer() else float(total)
