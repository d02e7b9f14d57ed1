"""Standard errors and tests for least squares.

With T whitening H = AᵀSA, the estimate of aᵀθ has the variance aᵀT·M·Tᵀa. Under equal weights or
counts, M = σ²I. Under other weights M is estimated from the residuals (the sandwich, HC3). Where a
has a part along a flat direction of H, the rows say nothing of aᵀθ, and the variance is infinite.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import linalg, special

from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.linear.least_squares.problem import Model, precise_residuals
from tightfit.numerics.design import Design
from tightfit.numerics.row_blocks import RowBlocks, centred_product, dense
from tightfit.numerics.whitening import Whitening

# A row may stray this far from the training rows' span, as one rounded to float32 does.
_STRAY = 1e-6


@dataclass(frozen=True)
class InverseHessian:
    """H⁺ for the rows a = (x − shift, 1), which lack the 1 if there is no intercept.

    `null` has a column for each flat direction, and `lengths` gives each entry of a its unit.
    `constant` marks the columns where x − shift was always 0.
    """

    shift: Array
    basis: Array
    null: Array
    lengths: Array
    constant: Array

    @classmethod
    def of(cls, design: Design, white: Whitening) -> Self:
        """In the units of X."""
        scale = design.extend(design.scale, 1.0)
        return cls(
            design.shift,
            white.basis / scale[:, None],
            white.null / scale[:, None],
            white.lengths * scale,
            ~design.varies[: design.n_features],
        )

    @property
    def has_intercept(self) -> bool:
        return len(self.basis) > len(self.shift)

    def standard_errors(self, root_of_M: Array | None = None) -> Array:
        """The intercept's, then each coefficient's; NaN if not determined. By default M = I."""
        d = len(self.shift)
        # Squares in the units of X could overflow.
        units, origin = np.r_[1.0, self.lengths[:d]], np.zeros((1, d))
        rows = np.vstack([self._times(origin, self.basis), self.basis[:d]]) * units[:, None]
        errors = np.linalg.norm(rows if root_of_M is None else rows @ root_of_M, axis=1) / units
        unknown = np.r_[np.isinf(self._of_block(origin)), self.constant | self.null[:d].any(axis=1)]
        return np.where(unknown, np.nan, errors)

    def of_scores(self, X: Matrix, workers: Workers) -> Array:
        """The standard deviation of each row's fitted value, for noise of variance 1."""
        blocks = RowBlocks(X, workers)
        pieces = blocks.narrowed(len(self.basis))
        return np.concatenate(blocks.map(lambda rows: self._of_block(X[rows]), pieces))

    def singular_values(self) -> Array:
        """Those of the centred, weighted X that are not zero, largest first."""
        d = len(self.shift)
        if self.basis.shape[1] == self.has_intercept:
            return np.zeros(0)
        R = linalg.pinv(self.basis * self.lengths[:, None], rtol=0) * self.lengths
        # Elimination of the intercept's column centres the others.
        [centred] = linalg.qr(np.c_[R[:, d:], R[:, :d]], mode="r")
        skip = int(self.has_intercept)
        return np.asarray(linalg.svdvals(centred[skip:, skip:]))

    def _of_block(self, X: Matrix) -> Array:
        spread: Array = np.linalg.norm(self._times(X, self.basis), axis=1)
        if self.null.size:
            reach = np.linalg.norm(self._times(X, self.null), axis=1)
            spread[reach > _STRAY * spread] = np.inf
        if self.constant.any():
            values = dense(X[:, np.flatnonzero(self.constant)])
            same = np.isclose(values, self.shift[self.constant], rtol=_STRAY, atol=0)
            spread[~same.all(axis=1)] = np.inf
        return spread

    def _times(self, X: Matrix, directions: Array) -> Array:
        d = len(self.shift)
        return np.asarray(
            centred_product(X, self.shift, directions[:d]) + directions[d:].sum(axis=0)
        )


def sandwiches(
    design: Design, white: Whitening, model: Model, pooled: Array
) -> Iterator[tuple[Array, float]]:
    """For each target, a root of M, and Wald's statistic for all coefficients being zero.

    A row of leverage 1 shows nothing of its noise, and gets the standard deviation `pooled`.
    """
    T, d = white.basis, design.n_features

    def part_sum(targets: slice, part: Design) -> Array:
        own = model[0][targets], model[1][targets]
        residuals = precise_residuals(np.arange(len(pooled))[targets], own, part)[0]

        def block_sum(rows: slice) -> Array:
            A, weight = part.block(rows), part.weight[rows, None]
            Z = A @ T
            rest = 1 - weight * np.einsum("ij,ij->i", Z, Z)[:, None]
            left_out = np.where(rest > 1e-8, residuals[rows] / rest, pooled[targets])
            sizes = (weight * left_out).T[..., None]
            if part.is_sparse:
                return np.array([A.T @ (size * (size * Z)) for size in sizes])
            return np.array([(scaled := size * Z).T @ scaled for size in sizes])

        total = part.blocks.sum(block_sum, pieces=part.blocks.narrowed(len(T)))
        return T.T @ total if part.is_sparse else total

    # The fitted values in whitened coordinates, up to a constant, which the test leaves free.
    fitted = model[0] * design.scale @ white.factor[:, :d].T
    for targets in spans(len(pooled), 2**20 // len(T) ** 2):
        matrices = design.over_parts(partial(part_sum, targets))
        for M, z in zip(matrices, fitted[targets], strict=True):
            values, vectors = linalg.eigh(M)
            root = np.sqrt(np.maximum(values, 0.0))
            z, ones = z @ vectors / root, white.factor[:, -1] @ vectors / root
            if design.intercept:
                z -= ones * (ones @ z) / (ones @ ones)
            yield vectors * root, float(z @ z)


def goodness_of_fit(unexplained: float, wald: float, rank: int, df: float) -> dict[str, float]:
    """R², and the F test of all coefficients at once."""
    figures = {"r_squared": float(1 - unexplained)}
    if df > 0 and rank > 0:
        figures["adjusted_r_squared"] = float(1 - unexplained * (df + rank) / df)
        figures["f_statistic"] = float(wald / rank)
        figures["f_p_value"] = float(special.fdtrc(rank, df, wald / rank))
    return figures
