"""Checks of sparse matrices. They need no scikit-learn, which is slow to import."""

import numpy as np
from scipy import sparse

from tightfit.core.types import Data, Matrix


def check_sparse(X: Data, name: str = "X") -> None:
    """Refuse a sparse matrix whose indices point outside it. SciPy would follow them, and crash."""
    if not sparse.issparse(X) or X.ndim != 2:
        return
    ranges = list(zip(X.coords, X.shape, strict=True)) if X.format == "coo" else []
    if X.format in ("csr", "csc", "bsr"):
        shape = np.floor_divide(X.shape, getattr(X, "blocksize", 1))
        lines, length = shape[::-1] if X.format == "csc" else shape
        starts, stored = X.indptr, min(len(X.indices), len(X.data))
        ordered = len(starts) == lines + 1 and starts[0] == 0 and (starts[1:] >= starts[:-1]).all()
        if not ordered or starts[-1] > stored:
            raise ValueError(
                f"The sparse {name} has offsets (indptr) out of order or out of range."
            )
        ranges = [(X.indices[: starts[-1]], length)]
    for indices, length in ranges:
        if len(indices) and not 0 <= indices.min() <= indices.max() < length:
            raise ValueError(f"The sparse {name} has indices out of range for its shape {X.shape}.")


def canonical(X: Matrix) -> Matrix:
    """Sparse X as a CSR array with sorted indices and no repeats. Dense X is left as it is."""
    if not sparse.issparse(X):
        return X
    X = sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X
