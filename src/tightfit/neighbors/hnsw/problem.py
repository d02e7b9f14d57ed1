"""Recall against exact search, and its interval."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.special import betaincinv

from tightfit.core.estimator import warn
from tightfit.core.types import Array
from tightfit.numerics.search.exact import ExactSearch
from tightfit.numerics.search.keys import POWERS
from tightfit.proof.certificate import Certificate

# Keys that differ by no more than their own rounding are tied.
_TIE = 2e-14


class ExactAnswers:
    """The true neighbours of some queries, against which answers are marked."""

    def __init__(self, Q: Array, rows: Array, k: int, metric: str, n_jobs: int | None) -> None:
        self._Q, self._search = Q, ExactSearch(rows, POWERS[metric])
        kth = self._search.keys_to(Q, self._search.nearest(Q, k, n_jobs)[1][:, -1:])
        # A cosine's key is a squared chord, and the rounding of unit vectors is absolute.
        self._reach = kth + _TIE * (np.sqrt(kth) + _TIE if metric == "cosine" else np.abs(kth))

    def recalls(self, found: Array) -> Array:
        """For each query, the share of the rows `found` that are as near as its true k-th."""
        found = np.sort(found, axis=1)
        # A row counts once, and −1 is no row.
        distinct = np.diff(found, axis=1, prepend=-1) > 0
        near = self._search.keys_to(self._Q, found) <= self._reach
        return np.asarray((distinct & near).mean(axis=1))


def recall_certificate(recalls: Array, k: int, ef: int) -> Certificate:
    """The estimate that the queries' `recalls` give."""
    recall, (low, high) = float(recalls.mean()), recall_interval(recalls, k)
    claim = (
        f"at ef={ef}, search found {recall:.2%} of the true {k} nearest neighbours of "
        f"{len(recalls):,} queries (95% interval {low:.2%} to {high:.2%})."
    )
    details = {"interval": (low, high), "k": k, "ef": ef, "queries": len(recalls), "claim": claim}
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
    return high, measure(high)._with(note=note)
