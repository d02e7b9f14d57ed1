"""A low-rank factor of a kernel matrix, from a few of its rows.

Randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber): rows are drawn in proportion to what
the factor so far leaves of the diagonal.
"""

from functools import partial

import numpy as np
from scipy import linalg

from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array
from tightfit.numerics.kernels.gram import Features

_PIVOTS_AT_ONCE = 192
_COLUMNS_AT_ONCE = 1024
# A pivot that has kept less than this share of its diagonal entry is mostly rounding.
_SMALLEST_PIVOT = 1e-10


def pivoted_cholesky(
    points: Features, scale: Array, diagonal: Array, rank: int, enough: float, workers: Workers
) -> Array:
    """F with at most `rank` rows and FᵀF ⪯ M, for M = diag(scale)·K·diag(scale).

    `diagonal` is K's. It stops early once the trace of M − FᵀF is below `enough`. The draws are
    seeded, so the same points give the same factor.
    """
    random = np.random.default_rng(0)
    whole = diagonal * scale**2
    left, F, done = whole.copy(), np.empty((rank, len(points))), 0

    def remainder(pivots: Array, columns: Array | slice) -> Array:
        block = points.take(pivots).gram(points.take(columns))
        block *= scale[pivots, None]
        block *= scale[columns]
        block -= F[:done, pivots].T @ F[:done, columns]
        return block

    def extend(pivots: Array, inverse: Array, columns: slice) -> None:
        F[done : done + len(pivots), columns] = new = inverse @ remainder(pivots, columns)
        left[columns] -= np.einsum("ij,ij->j", new, new)

    while done < rank and left.sum() > enough:
        drawn = np.unique(random.choice(len(left), _PIVOTS_AT_ONCE, p=left / left.sum()))
        unit = 1 / np.sqrt(whole[drawn])
        corner = remainder(drawn, drawn) * unit * unit[:, None]
        L, order, count, _ = linalg.lapack.dpstrf(corner, tol=_SMALLEST_PIVOT, lower=True)
        count = min(count, rank - done)
        if not count:
            break
        kept = order[:count] - 1
        inverse = linalg.solve_triangular(L[:count, :count], np.diag(unit[kept]), lower=True)
        workers.map(partial(extend, drawn[kept], inverse), spans(len(left), _COLUMNS_AT_ONCE))
        done += count
        left[left < _SMALLEST_PIVOT * whole] = 0.0
    return F[:done]
