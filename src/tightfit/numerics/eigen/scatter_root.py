"""A square root of the rows' scatter that merges across blocks: a tall-skinny QR, centred.

Squaring the data loses every variance below ε times the largest. This keeps them down to ε².
"""

from dataclasses import dataclass

import numpy as np

from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.moments import Moments, block_moments
from tightfit.numerics.row_blocks import RowBlocks, dense


@dataclass(frozen=True)
class ScatterRoot:
    """Column moments, and F with FᵀF = Σ(x − mean)(x − mean)ᵀ. F is never taller than wide."""

    moments: Moments
    factor: Array

    def __add__(self, other: "ScatterRoot") -> "ScatterRoot":
        mine, theirs = self.moments, other.moments
        if not (mine.weight and theirs.weight):
            return self if mine.weight else other
        balance = mine.weight * theirs.weight / (mine.weight + theirs.weight)
        stacked = np.vstack([self.factor, other.factor, np.sqrt(balance) * theirs.beyond(mine)])
        return ScatterRoot(mine + theirs, _shortened(stacked))


def block_root(block: Matrix) -> ScatterRoot:
    """The root of one block of rows."""
    moments = block_moments(block, np.ones(block.shape[0]), full=False)
    centred = dense(block) - moments.mean
    centred -= moments.remainder
    return ScatterRoot(moments, _shortened(centred))


def scatter_root(X: Matrix, workers: Workers) -> ScatterRoot:
    """The root of all rows. Only blocks of X are copied."""
    # Each merge costs as much as a block of about twice as many rows as columns.
    pieces = spans(X.shape[0], max(8 * X.shape[1], 2**17 // X.shape[1]))
    return RowBlocks(X, workers).sum(lambda rows: block_root(X[rows]), pieces=pieces)


def _shortened(F: Array) -> Array:
    return F if len(F) <= F.shape[1] else np.asarray(np.linalg.qr(F, mode="r"))
