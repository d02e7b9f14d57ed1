"""The certificate of a neighbour search: its rows are the caller's, and its answers hold.

The second part is a spot check: sampled queries are answered by a plain scan, which shares no code
with the search. Where a search itself has to measure every pair, both use `pair_distances`.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from tightfit.core.compile import jit
from tightfit.core.compile.arrays import read_only
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.distinct_rows import distinct_rows
from tightfit.numerics.row_blocks import dense
from tightfit.numerics.search.keys import COSINE
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import Residual, relative_misfit, residual_certificate
from tightfit.proof.rounding import EPS, Rounded, sum_error

_FEWEST_QUERIES, _MOST_QUERIES = 4, 32
_SCANNED_ENTRIES = 2**24
_SCIPY_NAMES = {1.0: "cityblock", 2.0: "sqeuclidean", math.inf: "chebyshev"}
# The distance of two rows that have a value in no common column.
_INCOMPARABLE = 1e300


def sampled_queries(rows: Matrix, count: int | None = None) -> Array:
    """Positions of the rows to recheck: by default as many as can be scanned in a moment."""
    n, width = rows.shape
    count = count or min(max(_SCANNED_ENTRIES // (n * width), _FEWEST_QUERIES), _MOST_QUERIES)
    return _sample(n, min(n, count)).copy()


@lru_cache(maxsize=16)
def _sample(n: int, count: int) -> Array:
    """Making a generator costs as much as scanning a small table."""
    return np.sort(np.random.default_rng(0).choice(n, count, replace=False))


def unmatched_rows(*columns: tuple[Matrix, Matrix]) -> int:
    """How many rows one table has that the other lacks, given pairs of their blocks of columns."""
    n_held = columns[0][0].shape[0]
    pairs = [[block.reshape(block.shape[0], -1) for block in pair] for pair in columns]
    if any(a.shape[1] != b.shape[1] for a, b in pairs):
        return int(n_held)
    groups = [distinct_rows(_stacked(a, b))[1] for a, b in pairs]
    kinds = np.unique(np.column_stack(groups), axis=0, return_inverse=True)[1].ravel()
    surplus = np.bincount(kinds, np.where(np.arange(len(kinds)) < n_held, 1, -1))
    return int(max(surplus.clip(min=0).sum(), -surplus.clip(max=0).sum()))


def scan(rows: Matrix, picks: Array, power: float, whitening: Any, workers: Workers) -> Rounded:
    """The distances from the picked rows to all, and what normalising or whitening rounds off.

    `whitening` is None, or Mahalanobis's centre and factor. The rounding of the sums is relative
    to each distance, and far below any tolerance that is asked of it.
    """
    error: Any = 0.0
    if whitening is not None:
        centre, factor = whitening
        # The search and the scan each whiten the query, and a row that is near it.
        sizes = np.linalg.norm(np.abs(rows[picks] - centre) @ np.abs(factor), axis=1, keepdims=True)
        rows, error = (rows - centre) @ factor, 4 * sum_error(len(centre) + 1) * sizes
    every, own_power = np.empty((len(picks), rows.shape[0])), 2.0 if power == COSINE else power
    if sparse.issparse(rows):
        values = _unit_entries(rows) if power == COSINE else rows.data.astype(np.float64)
        lists = rows.indptr.astype(np.int64), rows.indices.astype(np.int64), values
        room = 2 * int(np.diff(rows.indptr).max())
        workers.map(
            lambda q: _scan_sparse(*lists, picks[q], own_power, np.empty(room), every[q]),
            range(len(picks)),
        )
    else:
        prepared = _unit_rows if power == COSINE else np.asarray
        queries = np.array(prepared(rows[picks]), np.float64, order="C")

        def from_queries(part: slice) -> None:
            every[:, part] = _scan_dense(queries, prepared(rows[part]), own_power)

        workers.map(from_queries, spans(len(rows), min(max(2**15 // rows.shape[1], 32), 2048)))
    if power == COSINE:
        # A row of zeros is at right angles to everything.
        filled = np.asarray((rows != 0).sum(axis=1) > 0)
        every = np.where(filled[picks, None] & filled, every**2 / 2, 1.0)
        # The distance is half a squared chord c, whose ends are each rounded: c·δ + δ² at most.
        chord = 4 * EPS * math.sqrt(rows.shape[1])
        error = chord * (np.sqrt(2 * every) + chord)
    return Rounded(every, error)


def pair_distances(metric: Any, options: dict[str, Any], queries: Matrix, rows: Matrix) -> Array:
    """The definition of a metric that is no norm: one of SciPy's, the haversine or a function."""
    if metric == "jaccard":
        a, b = ((A != 0).astype(np.float64) for A in (queries, rows))
        shared = dense(a @ b.T)
        either = a.sum(axis=1)[:, None] + b.sum(axis=1) - shared
        return np.asarray((either - shared) / np.maximum(either, 1))
    if metric == "haversine":
        (north, east), (lat, lon) = queries.T[:, :, None].astype(float), rows.T.astype(float)
        across = np.cos(north) * np.cos(lat) * np.sin((east - lon) / 2) ** 2
        return np.asarray(
            2 * np.arcsin(np.sqrt((np.sin((north - lat) / 2) ** 2 + across).clip(0, 1)))
        )
    if metric == "nan_euclidean":
        found = np.array([_distances_despite_nan(query, rows) for query in queries])
    elif sparse.issparse(rows):
        a, b = (
            [A[[i]] for i in range(A.shape[0])] for A in map(sparse.csr_matrix, (queries, rows))
        )
        found = np.array([[metric(query, row, **options) for row in b] for query in a], np.float64)
    else:
        flags = metric in ("dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
        found = cdist(*(A != 0 if flags else A for A in (queries, rows)), metric, **options)
        if metric in ("dice", "sokalsneath", "braycurtis"):
            # These give 0/0 for two rows of zeros, which are equal.
            found[np.ix_(~queries.any(axis=1), ~rows.any(axis=1))] = 0
    if not np.isfinite(found).all():
        raise ValueError(f"metric={metric!r} gives distances that are not finite.")
    return found


def _distances_despite_nan(query: Array, rows: Array) -> Array:
    """Over the columns in which both rows have a value, scaled up to all columns."""
    squares = np.square(np.subtract(rows, query, dtype=np.float64))
    shared = np.count_nonzero(squares == squares, axis=1)
    scaled = np.nansum(squares, axis=1) * (len(query) / np.maximum(shared, 1))
    return np.where(shared, np.sqrt(scaled), _INCOMPARABLE)


def check_given(
    nearest: Callable[..., Any], rows: Matrix, counts: Array, k: int, tol: float | None
) -> Certificate:
    """The spot check of precomputed distances, of which each row holds `counts`."""
    if not counts.any():
        raise ValueError("The precomputed graph holds no distances.")
    k = min(k, counts.max())
    eligible = np.flatnonzero(counts >= k)
    every = queries = rows[eligible[sampled_queries(eligible[:, None], _MOST_QUERIES)]]
    if sparse.issparse(queries):
        entries, every = queries.tocoo(), np.full(queries.shape, np.inf)
        every[entries.row, entries.col] = entries.data
    distances, indices = nearest(queries, k, None)
    return check_answers(distances, indices, Rounded(every), tol)


def check_answers(
    distances: Array, indices: Array, scanned: Rounded, tol: float | None
) -> Certificate:
    """Whether the answers name distinct rows, at the smallest distances. It reorders the scan."""
    every, k = scanned.value, indices.shape[1]
    cells = np.arange(len(every))[:, None], indices
    named, error = every[cells], scanned.error
    error = error[cells] if np.shape(error) == every.shape else error
    every.partition(k - 1)
    nearest, ordered = np.sort(every[:, :k]), np.sort(indices)
    misfit = np.maximum(np.abs(distances - nearest), np.abs(named - nearest))
    parts = {
        "neighbour_distances": Residual(
            relative_misfit(np.maximum(misfit - error, 0), abs(nearest))
        ),
        "repeated_neighbours": Residual(int(np.count_nonzero(ordered[:, 1:] == ordered[:, :-1]))),
    }
    found = residual_certificate(parts, tol, {"queries": len(every)})
    claim = (
        f"the model holds these {every.shape[1]:,} rows, and in a spot check of {len(every)} of "
        f"them, which proves nothing of other queries, its neighbours match a plain scan to "
        f"{found.value:.2g} (tolerance {found.tol:.2g})."
    )
    return found._with(claim=claim) if found.ok else found


def refutation(claim: str, tol: float | None) -> Certificate:
    """The model is not what it should be, in a way that has no size."""
    return residual_certificate({"model": Residual(math.inf)}, tol)._with(claim=claim)


def same_whitening(rows: Array, centre: Array, held: Array, fresh: Array) -> bool:
    """Whether two factors agree up to a rotation, which is all that a distance can tell."""
    if np.array_equal(held, fresh):
        return True
    spread = np.abs(rows - centre).max(axis=0)[:, None]
    with np.errstate(all="ignore"):
        a, b = (factor * np.where(spread > 0, spread, 1) for factor in (held, fresh))
        if not np.isfinite(a.T @ b).all():
            return False
        left, _, right = np.linalg.svd(a.T @ b)
        misfit = np.linalg.norm(a @ left @ right - b, axis=1)
    return bool((misfit <= 1e-9 * np.linalg.norm(b, axis=1)).all())


def _scan_dense(queries: Array, rows: Array, power: float) -> Array:
    rows, found = read_only(np.asarray(rows, np.float64)), np.zeros((len(queries), len(rows)))
    if power in _SCIPY_NAMES:
        found[:] = cdist(rows, queries, _SCIPY_NAMES[power]).T
    found = np.sqrt(found, out=found) if power == 2 else found
    _redo_extremes(queries, rows, power, np.empty(rows.shape[1]), found)
    return found


@jit(allocates=False)
def _redo_extremes(queries: Array, rows: Array, power: float, gaps: Array, found: Array) -> None:
    """Where a square may have left float64's range, and where the distance is still 0."""
    for q in range(len(queries)):
        for i in range(len(rows)):
            if not 1e-140 < found[q, i] < 1e140:
                for c in range(len(gaps)):
                    gaps[c] = abs(rows[i, c] - queries[q, c])
                found[q, i] = _norm(gaps, len(gaps), power)


@jit(allocates=False)
def _scan_sparse(
    starts: Array, columns: Array, values: Array, query: int, power: float, gaps: Array, out: Array
) -> None:
    """The distances from one row of a canonical CSR matrix to all."""
    for i in range(len(out)):
        at, stop, count = starts[query], starts[query + 1], 0
        for entry in range(starts[i], starts[i + 1]):
            while at < stop and columns[at] < columns[entry]:
                gaps[count], count, at = abs(values[at]), count + 1, at + 1
            shared = at < stop and columns[at] == columns[entry]
            gaps[count] = abs(values[entry] - (values[at] if shared else 0.0))
            count, at = count + 1, at + shared
        for rest in range(at, stop):
            gaps[count], count = abs(values[rest]), count + 1
        out[i] = _norm(gaps, count, power)


@jit(internal=True, allocates=False)
def _norm(gaps: Array, count: int, power: float) -> float:
    """Of the first `count` gaps. Dividing by the largest keeps their powers within range."""
    largest = total = 0.0
    for c in range(count):
        largest = gaps[c] if gaps[c] > largest else largest
    if power == math.inf or largest == 0:
        return largest
    for c in range(count):
        share = gaps[c] / largest
        total += share * share if power == 2 else share if power == 1 else share**power
    return float(largest * (math.sqrt(total) if power == 2 else total ** (1 / power)))


def _unit_rows(block: Array) -> Array:
    """A row of zeros stays as it is."""
    block = block / np.abs(block).max(axis=1, keepdims=True).astype(np.float64).clip(min=5e-324)
    return np.asarray(block / np.linalg.norm(block, axis=1, keepdims=True).clip(min=1))


def _unit_entries(rows: Matrix) -> Array:
    """The stored entries of the same."""
    owners = np.arange(rows.shape[0]).repeat(np.diff(rows.indptr))
    largest = np.full(rows.shape[0], 5e-324)
    np.maximum.at(largest, owners, np.abs(rows.data))
    values = rows.data / largest[owners]
    return np.asarray(values / np.sqrt(np.bincount(owners, values**2).clip(min=1))[owners])


def _stacked(a: Matrix, b: Matrix) -> Matrix:
    if sparse.issparse(a) or sparse.issparse(b):
        return sparse.vstack([sparse.csr_array(a), sparse.csr_array(b)], format="csr")
    # NaN would not equal itself, and no row holds infinity.
    return np.nan_to_num(np.concatenate([a, b]), copy=False, nan=np.inf)
