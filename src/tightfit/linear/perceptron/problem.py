"""The perceptron's claim, and its check.

With signs yᵢ = ±1, rows aᵢ = (xᵢ, 1) and weights θ = (w, b), the claim is yᵢ·θ·aᵢ > 0 for all i.
Where it holds, take the margin γ = min yᵢ·θ·aᵢ / ‖θ‖ and the radius R = max ‖aᵢ‖. Each mistake of
the rule adds at least γ to its weights' component along θ, and at most R² to their squared length.
So from zero weights, in any row order, it makes at most (R/γ)² mistakes (Novikoff).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import (
    RowBlocks,
    entrywise,
    row_span,
    squared_row_norms,
    standardised,
)
from tightfit.numerics.row_source import MemoryRows
from tightfit.proof.certificate import Certificate, Status
from tightfit.proof.compensated import affine
from tightfit.proof.rounding import TINY, sum_error
from tightfit.proof.subject import describe, labels_are_no_better


@dataclass(frozen=True, eq=False)
class Axes:
    """The coordinates that the rule works in: (x − shift) / scale, then 1 for a bias."""

    shift: Array
    scale: Array

    def rows(self, X: Matrix) -> Matrix:
        """X in these coordinates, as float64."""
        return (
            X.astype(float, copy=False) if self is RAW else standardised(X, self.shift, self.scale)
        )

    def from_model(self, coef: Array, intercept: float) -> Array:
        """θ for a model in the units of X."""
        return np.concatenate((coef * self.scale, [_shifted(intercept, self.shift, coef)]))

    def to_model(self, theta: Array) -> tuple[Array, float]:
        """(coef, intercept) in the units of X."""
        coef = theta[:-1] / self.scale
        return coef, _shifted(theta[-1], -self.shift, coef)


RAW = Axes(np.zeros(1), np.ones(1))


def _shifted(intercept: float, shift: Array, coef: Array) -> float:
    if not np.count_nonzero(shift):
        return float(intercept)
    return float(np.add(*affine(shift[None], coef[None], np.array([intercept])))[0, 0])


class SeparationProblem:
    """Rows with positive weights. Two classes have one output; more have one against the rest."""

    def __init__(self, rows: MemoryRows, bias: bool) -> None:
        self.rows, self.data, self.bias = rows, (data := rows.data), bool(bias)
        self.blocks = RowBlocks(data.X, rows.workers)
        self.positives = np.arange(len(data.classes))[1 if len(data.classes) == 2 else 0 :]

    def check(
        self, coef: Array, intercept: Array, axes: list[Axes], mistakes: float
    ) -> Certificate:
        """The weights' certificate. `mistakes` decides nothing, and is NaN if not counted."""
        data, blocks = self.data, self.blocks.map(lambda rows: self._margins(rows, coef, intercept))
        margins, predicted = map(np.concatenate, zip(*blocks, strict=True))
        wrong, least = ~(margins.min(axis=1) > 0), margins.min(axis=0)
        details: dict[str, Any] = {
            "mistakes": mistakes,
            "rows": len(wrong),
            "rows_not_separated": int(wrong.sum()),
            "separated": tuple((least > 0).tolist()),
        }
        status: Status = "undecided"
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
            details |= self._novikoff(coef, intercept, axes, least)
            details["claim"] += f" Training made {mistakes:,.10g}." * (mistakes >= 0)
        value = data.weight[wrong].sum() / data.weight.sum()
        return describe(
            Certificate(kind="bound", status=status, value=value, tol=0.0, details=details),
            "linear separation" + ", each class from the rest" * (len(coef) > 1),
            self.rows,
            no_better_than_constant=labels_are_no_better(data.y, predicted, data.weight),
        )

    def _margins(self, rows: slice, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """Lower bounds on y·score, both exactly and as `predict` may round it, and the classes."""
        X = RAW.rows(row_span(self.data.X, rows))
        scores = X @ coef.T + intercept
        size = entrywise(np.abs, X) @ np.abs(coef).T + abs(intercept)
        # Two sums of d + 1 terms are off by (d + 1)·u·size each. A product may also underflow.
        error = sum_error(X.shape[1] + 3) * size + (X.shape[1] + 3) * TINY
        margins = (2.0 * (self.data.y[rows, None] == self.positives) - 1) * scores - error
        return margins, scores.argmax(axis=1) if len(coef) > 1 else (scores[:, 0] > 0).astype(int)

    def _radius(self, axes: Axes) -> float:
        def longest(rows: slice) -> float:
            return float(squared_row_norms(axes.rows(row_span(self.data.X, rows))).max())

        if axes.shift.any() and not self.bias:
            # Shifted rows need a bias to be separated as the model separates X.
            return np.inf
        # Each square may have underflowed.
        lost = self.data.X.shape[1] * TINY
        return float(np.sqrt(max(self.blocks.map(longest)) + lost + self.bias))

    def _novikoff(
        self, coef: Array, intercept: Array, axes: list[Axes], least: Array
    ) -> dict[str, Any]:
        radius_in = {one: self._radius(one) for one in set(axes)}
        radii = np.array([radius_in[one] for one in axes])
        with np.errstate(all="ignore"):
            thetas = map(Axes.from_model, axes, coef, intercept)
            gammas = least / np.array([linalg.blas.dnrm2(theta) + TINY for theta in thetas])
            # R and ‖θ‖ each come from a sum of d + 1 rounded terms, and each is squared.
            bounds = (radii / gammas) ** 2 * (1 + 4 * sum_error(coef.shape[1] + 3))
        bounds[np.isnan(bounds)] = np.inf
        # Four digits must not round a whole number of mistakes away.
        shown = bounds.sum() * (1.0005 if bounds.sum() > 1e4 else 1)
        figures: dict[str, Any] = {"radius": float(radii[0]), "margin": float(gammas[0])}
        geometry = f"with margin {gammas[0]:.3g} and radius {radii[0]:.3g}"
        if len(axes) > 1:
            per_class = {"mistake_bounds": bounds, "radii": radii, "margins": gammas}
            figures = {name: tuple(values.tolist()) for name, values in per_class.items()}
            geometry = "each class from the rest"
        claim = (
            f"the weights separate all {len(self.data.y):,} rows, {geometry}. So from zero weights "
            f"the rule makes at most {shown:.4g} mistakes on them (Novikoff's bound)."
        )
        return {"mistake_bound": float(bounds.sum()), **figures, "claim": claim}
