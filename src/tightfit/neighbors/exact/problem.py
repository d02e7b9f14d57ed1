"""The certificate of a neighbour search: its rows are the caller's, and its answers hold.

The second part is a spot check: sampled queries are answered by a plain scan, which shares no code
with the search.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.distinct_rows import distinct_rows
from tightfit.numerics.row_blocks import scale_rows
from tightfit.numerics.search.keys import COSINE
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import Residual, relative_misfit, residual_certificate
from tightfit.proof.rounding import EPS, Rounded, sum_error

_FEWEST_QUERIES, _MOST_QUERIES = 4, 32
_SCANNED_ENTRIES = 2**24
_SCIPY_NAMES = {1.0: "cityblock", 2.0: "euclidean", math.inf: "chebyshev"}


def sampled_queries(rows: Matrix, count: int | None = None) -> Array:
    """Positions of the rows to recheck: by default as many as can be scanned in a moment."""
    n, width = rows.shape
    count = count or min(max(_SCANNED_ENTRIES // (n * width), _FEWEST_QUERIES), _MOST_QUERIES)
    return np.sort(np.random.default_rng(0).choice(n, min(n, count), replace=False))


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
    queries = rows[picks].astype(np.float64)

    def from_queries(part: slice) -> Array:
        with np.errstate(all="ignore"):
            return _distances(queries, rows[part].astype(np.float64), power)

    if sparse.issparse(rows):
        every = np.array([_sparse_distances(queries[[q]], rows, power) for q in range(len(picks))])
    else:
        every = np.hstack(workers.map(from_queries, spans(len(rows), 2**16 // rows.shape[1])))
    if power == COSINE:
        # The distance is half a squared chord c, whose ends are each rounded: c·δ + δ² at most.
        chord = 4 * EPS * math.sqrt(rows.shape[1])
        error = chord * (np.sqrt(2 * every) + chord)
    return Rounded(every, error)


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
    """Whether the answers name distinct rows, at the smallest distances that the scan found."""
    every, k = scanned.value, indices.shape[1]
    nearest = np.sort(np.partition(every, k - 1)[:, :k])
    named = np.take_along_axis(every, indices, axis=1)
    error = np.take_along_axis(np.broadcast_to(scanned.error, every.shape), indices, axis=1)
    misfit = np.maximum(np.abs(distances - nearest), np.abs(named - nearest))
    parts = {
        "neighbour_distances": Residual(relative_misfit((misfit - error).clip(0), nearest)),
        "repeated_neighbours": Residual(int(np.count_nonzero(np.diff(np.sort(indices)) == 0))),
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


def _distances(queries: Array, block: Array, power: float) -> Array:
    if power == COSINE:
        chords = cdist(_unit_rows(queries), _unit_rows(block), "sqeuclidean") / 2
        return np.where(queries.any(axis=1, keepdims=True) & block.any(axis=1), chords, 1.0)
    if power in _SCIPY_NAMES:
        distances: Array = cdist(queries, block, _SCIPY_NAMES[power])
    else:
        distances = np.zeros((len(queries), len(block)))
    # Where a power may have left float64's range, divide by the largest difference first.
    doubtful = np.asarray((distances < 1e-140) | (distances > 1e140))
    for at in np.flatnonzero(doubtful.any(axis=1)):
        gaps = np.abs(block[doubtful[at]] - queries[at])
        largest = gaps.max(axis=1, keepdims=True)
        shares = np.divide(gaps, largest, out=np.zeros_like(gaps), where=largest > 0)
        distances[at, doubtful[at]] = largest[:, 0] * np.linalg.norm(shares, power, axis=1)
    return distances


def _sparse_distances(query: Matrix, rows: Matrix, power: float) -> Array:
    def from_query(block: Matrix) -> Array:
        copies = query[np.zeros(block.shape[0], int)].astype(np.float64)
        if power != COSINE:
            return _sparse_norms(block - copies, power)
        lengths = [_sparse_norms(A, 2.0) for A in (block, copies)]
        with np.errstate(all="ignore"):
            chords = scale_rows(block, 1 / lengths[0]) - scale_rows(copies, 1 / lengths[1])
            return np.where(np.minimum(*lengths) > 0, _sparse_norms(chords, 2.0) ** 2 / 2, 1.0)

    parts = spans(rows.shape[0], 2**20 // (query.nnz + 1))
    return np.concatenate([from_query(rows[part].astype(np.float64)) for part in parts])


def _sparse_norms(A: Matrix, power: float) -> Array:
    A = abs(A)
    largest: Array = A.max(axis=1).toarray().ravel()
    if power == math.inf:
        return largest
    A.data /= np.repeat(np.where(largest > 0, largest, 1), np.diff(A.indptr))
    return np.asarray(largest * A.power(power).sum(axis=1) ** (1 / power))


def _unit_rows(block: Array) -> Array:
    block = block / np.abs(block).max(axis=1, keepdims=True)
    return np.asarray(block / np.linalg.norm(block, axis=1, keepdims=True))


def _stacked(a: Matrix, b: Matrix) -> Matrix:
    if sparse.issparse(a) or sparse.issparse(b):
        return sparse.vstack([sparse.csr_array(a), sparse.csr_array(b)], format="csr")
    return np.concatenate([a, b])
