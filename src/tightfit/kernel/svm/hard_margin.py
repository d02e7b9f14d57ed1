"""The hard margin, C = ∞: recognising that no margin exists, and the witness that shows it."""

import math
from typing import Any

import numpy as np

from tightfit.core.types import Array, Matrix
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.numerics.kernels.formulas import Kernel, LinearKernel
from tightfit.numerics.row_blocks import column_ranges, column_sums

# A squared distance found through a kernel is all rounding below this share of the kernel's size.
RESOLUTION = 1e-13


class NotSeparableError(ValueError):
    """A hard margin was asked for, and the classes overlap, as far as float64 can tell.

    Attributes
    ----------
    witness : ndarray of shape (n_samples,)
        Weights on the training rows that sum to 1 over one class and to −1 over the other. The two
        weighted means of φ(x) are the same point, so no hyperplane has them on opposite sides.
    distance : float
        How far apart the two means are. No margin can be wider, and a narrower one is
        lost in rounding.
    """

    def __init__(self, message: str, witness: Array, distance: float) -> None:
        super().__init__(message)
        self.witness = witness
        self.distance = distance

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], self.witness, self.distance)

    def _explained(self, witness: Array, labels: Array, linear: bool) -> "NotSeparableError":
        """The solver's error, with a message, and its witness moved to the caller's rows."""
        (first, second), rows = labels.tolist(), np.flatnonzero(witness).tolist()
        listed = ", ".join(map(str, rows[:8])) + (", ..." if len(rows) > 8 else "")
        exact = linear or self.distance == 0
        doubt = "" if exact else ", or only by a margin that float64 cannot resolve"
        remedy = "" if exact else ", scale the columns or choose a more flexible kernel"
        message = (
            f"The classes {first!r} and {second!r} are not separable with this kernel{doubt}. "
            f"A weighted mean of one class's rows lies within {self.distance:.1g} of one of the "
            f"other's (rows {listed}; the weights are this error's `witness`). "
            f"Use a finite C{remedy}."
        )
        return NotSeparableError(message, witness, self.distance)


def refuse_contradictions(hinges: Hinges) -> None:
    """Raise if one point has both labels. Here the witness has a weight for each hinge."""
    shared = np.flatnonzero(np.bincount(hinges.row) > 1)
    if len(shared):
        raise NotSeparableError("", hinges.sign * (hinges.row == shared[0]), 0.0)


def refuse_overlap(kernel: Kernel, X: Matrix, hinges: Hinges, beta: Array, norm: float) -> None:
    """Raise if these multipliers are a witness, as they become when they grow and ‖w‖² does not."""
    alpha = hinges.feasible(np.abs(beta))
    if not alpha.any():
        return
    half_mass = alpha.sum() / 2
    witness = hinges.sign * alpha / half_mass
    used = np.flatnonzero(witness)
    rows, weights = hinges.row[used], witness[used]
    if isinstance(kernel, LinearKernel):
        # Column by column, so that a column in small units can still separate the classes.
        difference, _ = column_sums(X, rows, weights, centre=True)
        if (np.abs(difference) <= 1e-12 * column_ranges(X)).all():
            raise NotSeparableError("", witness, float(np.linalg.norm(difference)))
        return
    resolution = RESOLUTION * float(np.abs(weights) @ kernel._lengths(X[rows])) ** 2
    if norm / half_mass**2 <= resolution:
        points = kernel._embed(X[rows])
        squared = float(weights @ points.dot(points, weights))
        if squared <= resolution:
            allowance = points.rounding * resolution / RESOLUTION
            raise NotSeparableError("", witness, math.sqrt(max(squared, 0.0) + allowance))
