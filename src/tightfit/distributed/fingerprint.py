"""A guard against rows that change between passes, whose sums would then bound nothing.

It compares sums, and not bytes: a shuffle may order a block's rows differently each time, and
another worker may round a derived column differently.
"""

import numpy as np
from scipy import sparse

from tightfit.core.types import Array
from tightfit.distributed.blocks import Block

_Seen = tuple[list[int], Array | float]

# Sums of a block's positive terms, taken in two orders, differ by far less than this share.
_ROUNDING = 1e-9


def fingerprint(block: Block) -> Array:
    """The sum of the weights, and the weighted squares of each column of X and of a numeric y."""
    X, weight = block.X, block.weight
    if sparse.issparse(X):
        squares = weight @ X.astype(np.float64).power(2)
    else:
        squares = np.einsum("i,ij,ij->j", weight, X, X)
    y = np.square(block.y, dtype=np.float64) if block.y.dtype.kind in "biuf" else weight
    return np.hstack([weight.sum(), squares, weight @ y])


def require_same_rows(first: _Seen, latest: _Seen) -> None:
    """Refuse two passes whose blocks' sizes or summed fingerprints differ."""
    if first[0] != latest[0]:
        change = "size"
    elif not np.allclose(first[1], latest[1], rtol=_ROUNDING, atol=1e-290, equal_nan=True):
        change = "their values"
    else:
        return
    raise ValueError(
        f"The blocks changed {change} between two passes, so no certificate could speak of them. "
        "Leave the files alone during a fit, and seed or persist whatever is random."
    )
