"""Graph weights that come from a kernel, a function or the user, and not from a search."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils import check_array
from sklearn.utils.validation import check_non_negative

from tightfit.core.memory import require_memory
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.row_blocks import dense
from tightfit.proof.rounding import EPS

# The graph, its Laplacian and their temporaries.
_BYTES_PER_EDGE = 64.0


def require_room(edges: int, remedy: str) -> None:
    """Refuse a graph that would not fit in memory."""
    require_memory(_BYTES_PER_EDGE * edges, f"A graph with {edges:,} edges", remedy)


def squared_distances(X: Matrix, rows: Matrix) -> Array:
    """From products, of rows that are centred first if both are dense."""
    X, rows = X.astype(np.float64), rows.astype(np.float64)
    if not (sparse.issparse(X) or sparse.issparse(rows)):
        centre = np.median(rows, axis=0)
        X, rows = X - centre, rows - centre
    return np.asarray(euclidean_distances(X, rows, squared=True))


def checked(W: Data, n: int) -> Matrix:
    """What a user's function returned for n rows, if it can be their weights."""
    W = check_array(W, accept_sparse="csr", dtype=np.float64, input_name="affinity")
    if W.shape != (n, n):
        raise ValueError(f"affinity returned shape {W.shape} for {n} rows.")
    return W


def as_graph(W: Matrix) -> Matrix:
    """The sparse mean of W and Wᵀ, without the diagonal, which joins no two nodes."""
    if W.shape[0] != W.shape[1]:
        raise ValueError(f"The affinity matrix must be square; got shape {W.shape}.")
    check_non_negative(W, "SpectralEmbedding, as affinities")
    W = sparse.csr_array(W, dtype=np.float64)
    W = W - sparse.diags_array(W.diagonal())
    W = sparse.csr_array(W / 2 + W.T / 2)
    # A smaller weight has lost its digits.
    W.data[W.data < np.finfo(np.float64).tiny] = 0
    # An edge that is rounding to both its ends joins nothing: each side would shrink to a point.
    floors = EPS * W.sum(axis=1)
    W.data[(W.data < floors[W.indices]) & (W.data < floors.repeat(np.diff(W.indptr)))] = 0
    W.eliminate_zeros()
    return W


def of_new_rows(X: Matrix, rows: Matrix, function: Callable[[Matrix], Matrix] | None) -> Array:
    """Weights between new rows and the training rows. Without a function, X holds them."""
    if function is not None:
        stacked = sparse.vstack if sparse.issparse(rows) else np.vstack
        n = rows.shape[0]
        both = function(stacked([rows, sparse.csr_array(X) if sparse.issparse(rows) else dense(X)]))
        X = (both[n:, :n] + both[:n, n:].T) / 2
    check_non_negative(X, "SpectralEmbedding, as affinities")
    return np.asarray(dense(X), np.float64)
