"""Recall against exact search, and its interval."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import betaincinv

from tightfit.core.estimator import warn
from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.numerics.search.exact import nearest_rows
from tightfit.proof.certificate import Certificate

# Distances that differ by no more than their own rounding are tied.
_TIE = 1e-14


class ExactAnswers:
    """The true neighbours of some queries, against which answers are marked."""

    def __init__(self, Q: Array, rows: Array, k: int, metric: str, n_jobs: int | None) -> None:
        self._Q, self._rows, self._metric = Q, rows, metric
        _, nearest = nearest_rows(Q, rows, k, metric=metric, n_jobs=n_jobs)
        furthest = self._distances(nearest).max(axis=1, keepdims=True)
        self._reach = furthest + _TIE * np.abs(furthest)

    def recalls(self, found: Array) -> Array:
        """For each query, the share of the rows `found` that are as near as its true k-th."""
        found = np.sort(found, axis=1)
        # A row counts once, and −1 is no row.
        distinct = np.diff(found, axis=1, prepend=-1) > 0
        return np.asarray((distinct & (self._distances(found) <= self._reach)).mean(axis=1))

    def _distances(self, found: Array) -> Array:
        parts = spans(len(found), (1 << 18) // (found.shape[1] * self._rows.shape[1]))
        return np.concatenate(
            [self._between(self._Q[i, None], self._rows[found[i]]) for i in parts]
        )

    def _between(self, q: Array, x: Array) -> Array:
        """In the order of the metric's distances."""
        q, x = q.astype(np.float64), x.astype(np.float64)
        if self._metric == "inner_product":
            return np.asarray(-(q * x).sum(axis=2))
        if self._metric == "euclidean":
            return _lengths(q - x)
        a, b = _lengths(q), _lengths(x)
        with np.errstate(invalid="ignore", divide="ignore"):
            chords = np.linalg.norm(q / a[..., None] - x / b[..., None], axis=2)
        # The 1 makes the allowance for rounding absolute, as that of unit vectors is.
        return np.asarray(1 + np.where((a > 0) & (b > 0), chords, np.sqrt(2)))


def _lengths(vectors: Array) -> Array:
    """Scaled first, or tiny vectors would all have length 0 and count as tied."""
    largest = np.abs(vectors).max(axis=2, keepdims=True)
    shares = vectors / np.where(largest > 0, largest, 1)
    return np.asarray(largest[..., 0] * np.linalg.norm(shares, axis=2))


def recall_certificate(recalls: Array, k: int, ef: int, note: str = "") -> Certificate:
    """The estimate that the queries' `recalls` give."""
    recall, (low, high) = float(recalls.mean()), recall_interval(recalls, k)
    claim = (
        f"at ef={ef}, search found {recall:.2%} of the true {k} nearest neighbours of "
        f"{len(recalls):,} queries (95% interval {low:.2%} to {high:.2%})."
    )
    details = {"interval": (low, high), "k": k, "ef": ef, "queries": len(recalls), "claim": claim}
    details |= {"note": note} if note else {}
    return Certificate(kind="estimate", status="estimate", value=recall, details=details)


def recall_interval(recalls: Array, k: int) -> tuple[float, float]:
    """A 95% Clopper–Pearson interval, on as many independent trials as the spread suggests.

    Misses come together, so the trials number between the queries and k times as many. Two
    imagined queries, one all missed and one all found, keep a sample with few misses from
    suggesting that they never do.
    """
    n, recall = len(recalls), float(recalls.mean())
    padded = np.append(recalls, [0.0, 1.0])
    trials = n * float(np.clip(padded.mean() * (1 - padded.mean()) / padded.var(), 1, k))
    hits, misses = trials * recall, trials * (1 - recall)
    low = betaincinv(hits, misses + 1, 0.025) if hits else 0.0
    high = betaincinv(hits + 1, misses, 0.975) if misses else 1.0
    return float(low), float(high)


def smallest_ef(
    measure: Callable[[int], Certificate], k: int, most: int, recall: float
) -> tuple[int, Certificate]:
    """By doubling and bisection, an `ef` from k on that reaches `recall` where ef − 1 does not."""
    measure = cache(measure)
    low, high = int(k) - 1, int(k)
    while measure(high).value < recall - _TIE:
        if high >= most:
            warn(f"No ef reaches a recall of {recall:g}. The largest gives: {measure(high)}")
            return high, measure(high)
        low, high = high, min(2 * high, most)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if measure(middle).value < recall - _TIE else (low, middle)
    note = "These queries chose ef, so others may fare slightly worse."
    return high, replace(measure(high), details={**measure(high).details, "note": note})
