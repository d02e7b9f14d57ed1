"""Standard errors and tests for least squares, under independent Gaussian noise of one variance.

The estimate of aᵀθ has variance σ²·aᵀH⁺a = σ²‖Tᵀa‖², where T whitens H = AᵀSA. Where a has a part
along a flat direction of H, the rows say nothing of aᵀθ, and the variance is infinite.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, special

from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.numerics.design import Design
from tightfit.numerics.row_blocks import RowBlocks, centred_product, dense
from tightfit.numerics.whitening import Whitening

# A row may stray this far from the training rows' span, as one rounded to float32 does.
_STRAY = 1e-6


@dataclass(frozen=True)
class Covariance:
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

    def of_coefficients(self) -> Array:
        """Each coefficient's standard deviation, for noise of variance 1, if it is determined."""
        d = len(self.shift)
        # Squares in the units of X could overflow.
        return np.asarray(
            np.linalg.norm(self.basis[:d] * self.lengths[:d, None], axis=1) / self.lengths[:d]
        )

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


def gaussian_log_likelihood(squares: float, n_rows: float) -> float:
    """At its maximum, where the noise variance is the mean squared residual."""
    if squares == 0:
        return math.inf
    return -n_rows / 2 * (math.log(2 * math.pi * squares / n_rows) + 1)


def goodness_of_fit(squares: float, variation: float, rank: int, df: float) -> dict[str, float]:
    """R², and the F test of all coefficients at once. `variation` is what y had to explain."""
    with np.errstate(all="ignore"):
        left = np.float64(squares) / variation
        figures = {"r_squared": float(1 - left)}
        if df > 0 and rank > 0:
            statistic = max(1 / left - 1, 0.0) * df / rank
            figures["adjusted_r_squared"] = float(1 - left * (df + rank) / df)
            figures["f_statistic"] = float(statistic)
            figures["f_p_value"] = float(special.fdtrc(rank, df, statistic))
    return figures
