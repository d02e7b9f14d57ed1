"""Checks of the vectors and ids that users hand to an index."""

from collections.abc import Iterable
from numbers import Integral

import numpy as np

from tightfit.core.data import check_matrix
from tightfit.core.types import Array, Data

# Sums of squares of larger values overflow.
LARGEST_VALUE = 1e150
LARGEST_ID = 2**63 - 1


def check_vectors(X: Data, dim: int, name: str) -> Array:
    """Finite rows of `dim` numbers, copied only if they are no array. One vector is one row."""
    if not (type(X) is np.ndarray and X.dtype.kind in "fiub" and X.dtype.itemsize <= 8):
        lenient = {"ensure_2d": False, "ensure_all_finite": False, "ensure_min_samples": 0}
        X = check_matrix(X, name, accept_sparse=False, **lenient)
    rows: Array = X[None] if X.shape == (dim,) else X
    if rows.ndim != 2 or rows.shape[1] != dim:
        raise ValueError(
            f"{name} has shape {X.shape}, but the index holds rows of dimension {dim}."
        )
    if not within_range(rows):
        row = next(i for i in range(len(rows)) if not within_range(rows[i]))
        what = "NaN" if np.isnan(rows[row]).any() else f"infinity or a value over {LARGEST_VALUE:g}"
        raise ValueError(f"{name} contains {what}, in row {row}.")
    return rows


def refuse_tiny(rows: Array, metric: str, name: str) -> None:
    """Squares of such values vanish. A cosine needs each row's length; a distance, some scale."""
    if rows.dtype != np.float64 or metric == "inner_product":
        return
    axis = 1 if metric == "cosine" else None
    sizes = np.maximum(rows.max(axis, initial=0), -rows.min(axis, initial=0))
    if ((sizes > 0) & (sizes < 1 / LARGEST_VALUE)).any():
        raise ValueError(f"{name} has rows with no value above {1 / LARGEST_VALUE:g}. Rescale it.")


def within_range(values: Array) -> bool:
    ends = float(values.min(initial=0)), float(values.max(initial=0))
    return all(abs(end) <= LARGEST_VALUE for end in ends)


def check_ids(ids: Data, name: str) -> Array:
    """A fresh int64 array from one integer or any collection of them."""
    if isinstance(ids, Iterable) and not hasattr(ids, "__array__") and not isinstance(ids, str):
        ids = list(ids)
    array = np.atleast_1d(ids)
    if array.ndim != 1:
        raise ValueError(f"{name} must be a flat list of ids; got shape {array.shape}.")
    if array.dtype.kind == "b" and len(array):
        raise ValueError(f"{name} must list ids, not booleans. For a mask, use np.flatnonzero.")
    whole = array.dtype.kind in "iu" or all(isinstance(one, Integral) for one in array)
    if len(array) and not (whole and -LARGEST_ID <= array.min() <= array.max() <= LARGEST_ID):
        raise ValueError(f"{name} must be integers that fit in int64; got {array.dtype} values.")
    return array.astype(np.int64)


def refuse_repeats(ids: Array) -> None:
    ordered = np.sort(ids)
    refuse_any(ordered[1:][ordered[1:] == ordered[:-1]], "repeated")


def refuse_any(ids: Array, fault: str) -> None:
    """Raise, naming the first few, if there are any."""
    if len(ids):
        ids = np.unique(ids)
        more = f" and {len(ids) - 5:,} more" if len(ids) > 5 else ""
        raise ValueError(f"These ids are {fault}: {', '.join(map(str, ids[:5]))}{more}.")


def check_new_ids(ids: Data, n_rows: int, known: Array, next_id: int) -> Array | range:
    """The ids for rows that are about to be added. All `known` ones are below `next_id`."""
    if ids is None:
        if next_id + n_rows > LARGEST_ID + 1:
            raise ValueError("The running count of ids would pass the range of int64; pass ids.")
        return range(next_id, next_id + n_rows)
    new = check_ids(ids, "ids")
    if len(new) != n_rows:
        raise ValueError(f"There are {len(new)} ids for {n_rows} rows.")
    refuse_repeats(new)
    if len(new) and int(new.min()) < next_id:
        refuse_any(known[np.isin(known, new)], "already in the index")
    return new
