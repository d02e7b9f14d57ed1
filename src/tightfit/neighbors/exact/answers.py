"""A search's results in the forms that scikit-learn's users expect."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config

from tightfit.core.types import Array


def without_self(distances: Array, indices: Array, own: Array) -> tuple[Array, Array]:
    """Drop each query's own row or, where copies of it crowded that out, its last neighbour."""
    dropped = indices == own[:, None]
    dropped[~dropped.any(axis=1), -1] = True
    shape = len(indices), indices.shape[1] - 1
    return distances[~dropped].reshape(shape), indices[~dropped].reshape(shape)


def as_graph(distances: Array, indices: Array, starts: Array, n_rows: int, mode: str) -> Any:
    """A CSR array or matrix, as scikit-learn's `sparse_interface` asks. Zeros stay stored."""
    kind = sparse.csr_array if get_config()["sparse_interface"] == "sparray" else sparse.csr_matrix
    values = distances if mode == "distance" else np.ones(len(indices))
    # Several of SciPy's graph routines take only 32-bit indices.
    whole = np.int32 if max(len(indices), n_rows) < 2**31 else np.int64
    return kind((values, indices.astype(whole), starts.astype(whole)), (len(starts) - 1, n_rows))


def as_lists(values: Array, starts: Array) -> Array:
    """An array of arrays, one for each query."""
    return np.fromiter(np.split(values, starts[1:-1]), dtype=object, count=len(starts) - 1)
