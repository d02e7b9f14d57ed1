"""The certificate of a neighbour search: its rows are the caller's, and its answers hold.

The second part is a recheck of sampled queries by a plain scan, which shares no code with the
search.
"""

import math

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

_FEWEST_QUERIES, _MOST_QUERIES = 4, 32
_SCANNED_ENTRIES = 2**24
_SCIPY_NAMES = {1.0: "cityblock", 2.0: "euclidean", math.inf: "chebyshev"}


def sampled_queries(rows: Matrix, count: int | None = None) -> Array:
    """Positions of the rows to recheck: by default as many as can be scanned in a moment."""
    n, width = rows.shape
    count = count or min(max(_SCANNED_ENTRIES // (n * width), _FEWEST_QUERIES), _MOST_QUERIES)
    return np.sort(np.random.default_rng(0).choice(n, min(n, count), replace=False))


def unmatched_rows(held: list[Matrix], given: list[Matrix]) -> int:
    """How many rows one table has that the other lacks. A table is its blocks, side by side."""
    pairs = list(zip(held, given, strict=True))
    if any(a.shape[1] != b.shape[1] for a, b in pairs):
        return int(held[0].shape[0])
    if all(a is b for a, b in pairs):
        return 0
    groups = [distinct_rows(_stacked(a, b))[1] for a, b in pairs]
    kinds = np.unique(np.column_stack(groups), axis=0, return_inverse=True)[1].ravel()
    surplus = np.bincount(kinds, np.where(np.arange(len(kinds)) < held[0].shape[0], 1, -1))
    return int(max(surplus.clip(min=0).sum(), -surplus.clip(max=0).sum()))


def scanned_distances(queries: Matrix, rows: Matrix, power: float, workers: Workers) -> Array:
    """The distance from each query to every row, in float64."""

    if sparse.issparse(rows):
        return np.array(
            [_sparse_distances(queries[[q]], rows, power) for q in range(queries.shape[0])]
        )

    def scan(part: slice) -> Array:
        with np.errstate(all="ignore"):
            return _distances(queries.astype(np.float64), rows[part].astype(np.float64), power)

    return np.hstack(workers.map(scan, spans(len(rows), 2**16 // rows.shape[1])))


def given_distances(block: Matrix) -> Array:
    """Rows of a precomputed matrix. What a sparse one leaves out is infinitely far."""
    if not sparse.issparse(block):
        return np.asarray(block, np.float64)
    entries, distances = block.tocoo(), np.full(block.shape, np.inf)
    distances[entries.row, entries.col] = entries.data
    return distances


def exact_certificate(
    every: Array, distances: Array, indices: Array, rounding: Array | float, tol: float | None
) -> Certificate:
    """Whether the answers name distinct rows, at the smallest distances that the scan found.

    `rounding` is the absolute error that normalising or whitening leaves in a distance.
    """
    nearest = np.sort(np.partition(every, indices.shape[1] - 1)[:, : indices.shape[1]])
    named = np.take_along_axis(every, indices, axis=1)
    misfit = np.maximum(np.abs(distances - nearest), np.abs(named - nearest))
    parts = {
        "neighbour_distances": Residual(relative_misfit((misfit - rounding).clip(0), nearest)),
        "repeated_neighbours": Residual(int(np.count_nonzero(np.diff(np.sort(indices)) == 0))),
    }
    details: dict[str, object] = {"queries": len(every)}
    verdict = residual_certificate(parts, tol, details)
    if not verdict.ok:
        return verdict
    details["claim"] = (
        f"the model holds these {every.shape[1]:,} rows, and for a sample of {len(every)} of them "
        f"its neighbours match a plain scan to {verdict.value:.2g} (tolerance {verdict.tol:.2g})."
    )
    details["note"] = "That is a spot check, and no proof for other queries."
    return residual_certificate(parts, tol, details)


def other_rows_certificate(unmatched: int, tol: float | None) -> Certificate:
    """The model was not fitted to the caller's rows and targets."""
    claim = f"the model's rows and targets differ from these in {unmatched:,} places."
    details = {"unmatched_rows": unmatched, "claim": claim}
    return Certificate(kind="residual", status="refuted", value=unmatched, tol=tol, details=details)


def refutation(claim: str, tol: float | None) -> Certificate:
    """The model is not what it should be, in a way that has no size."""
    details = {"claim": claim}
    return Certificate(kind="residual", status="refuted", value=math.inf, tol=tol, details=details)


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
    largest: Array = A.max(axis=1).toarray()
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
