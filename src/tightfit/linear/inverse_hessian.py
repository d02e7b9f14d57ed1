"""Standard errors of a linear model's coefficients and scores, and which of them exist.

With T whitening H = AᵀSA, the estimate of aᵀθ has the variance aᵀT·M·Tᵀa, where the model supplies
M. If a has a part along a flat direction of H, the rows say nothing of aᵀθ.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg

from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.numerics.design import Design
from tightfit.numerics.row_blocks import RowBlocks, centred_product, dense
from tightfit.numerics.whitening import Whitening, rounding_level

# A row may stray this far from the training rows' span, as one rounded to float32 does.
_STRAY = 1e-6


def dependent_columns(design: Design, white: Whitening) -> Array:
    """The columns of X whose coefficients the rows do not determine, without a penalty."""
    return np.flatnonzero((white.dependent | ~design.varies)[: design.n_features])


@dataclass(frozen=True)
class InverseHessian:
    """H⁺ for the rows a = (x − shift, 1), which lack the 1 if there is no intercept.

    `null` has a column for each flat direction, or none for wide data, where they are too many.
    `lengths` gives each entry of a its unit. `constant` marks the columns where x − shift was 0,
    and `dependent` lists all those whose coefficients the rows do not determine.
    """

    shift: Array
    basis: Array
    null: Array
    lengths: Array
    constant: Array
    dependent: Array

    @classmethod
    def of(cls, design: Design, white: Whitening) -> Self:
        """In the units of X."""
        # This comes first, as its work on wide data needs as much room as the copy below.
        dependent, scale = dependent_columns(design, white), design.scales
        basis, null = white.basis / scale[:, None], white.null / scale[:, None]
        constant = ~design.varies[: design.n_features]
        return cls(design.shift, basis, null, white.lengths * scale, constant, dependent)

    @property
    def has_intercept(self) -> bool:
        return len(self.basis) > len(self.shift)

    @cached_property
    def _span(self) -> Array | None:
        """An orthonormal basis of the rows at unit lengths, if it has to stand in for `null`."""
        if self.null.size or self.basis.shape[1] + self.constant.sum() >= len(self.basis):
            return None
        return np.asarray(np.linalg.qr(self.basis * self.lengths[:, None])[0])

    def standard_errors(self, root_of_M: Array | None = None) -> Array:
        """The intercept's, then each coefficient's; NaN if not determined. By default M = I."""
        d = len(self.shift)
        # Squares in the units of X could overflow.
        units, at_origin = np.ones(d + 1), np.concatenate((-self.shift, [1.0]))[: len(self.basis)]
        units[1:] = self.lengths[:d]
        rows = np.concatenate(([at_origin @ self.basis], self.basis[:d])) * units[:, None]
        spread = math.hypot(*rows[0].tolist())
        rows = rows if root_of_M is None else rows @ root_of_M
        errors = np.sqrt((rows * rows).sum(axis=1)) / units
        errors[1:][np.isin(np.arange(d), self.dependent)] = np.nan
        # The intercept is the fitted value at the origin, which may break a dependency.
        [stray] = self._strays(np.zeros((1, d)), np.array([spread]))
        errors[0] = np.nan if stray or np.count_nonzero(self.shift[self.constant]) else errors[0]
        return np.asarray(errors)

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
        spread[self._strays(X, spread)] = np.inf
        if self.constant.any():
            values = dense(X[:, np.flatnonzero(self.constant)])
            same = np.isclose(values, self.shift[self.constant], rtol=_STRAY, atol=0)
            spread[~same.all(axis=1)] = np.inf
        return spread

    def _strays(self, X: Matrix, spread: Array) -> Array:
        """Whether each row breaks a dependency by more than rounding can."""
        outside = self._outside_span(X)
        if not outside.any():
            return outside > 0
        # Nearly dependent columns, or an offset in another, make the spread too large a measure.
        moving = np.flatnonzero(np.isin(np.arange(X.shape[1]), self.dependent) & ~self.constant)
        terms = (np.abs(dense(X[:, moving])) + np.abs(self.shift[moving])) / self.lengths[moving]
        size = np.hypot.reduce(terms, axis=1, initial=self.has_intercept / self.lengths[-1])
        noise = rounding_level(len(self.basis)) * spread
        return np.asarray(outside > _STRAY * np.minimum(spread, size) + noise)

    def _outside_span(self, X: Matrix) -> Array:
        """How far each row lies from the training rows' span, at unit lengths."""
        if self._span is None:
            outside = self._times(X, self.null) if self.null.size else np.zeros((X.shape[0], 0))
        else:
            outside = np.ones((X.shape[0], len(self.basis)))
            outside[:, : len(self.shift)] = (dense(X) - self.shift) * ~self.constant
            outside /= self.lengths
            outside -= outside @ self._span @ self._span.T
        return np.asarray(np.hypot.reduce(outside, axis=1, initial=0.0))

    def _times(self, X: Matrix, directions: Array) -> Array:
        d = len(self.shift)
        products = centred_product(X, self.shift, directions[:d])
        return np.asarray(products + directions[d:].sum(axis=0))
