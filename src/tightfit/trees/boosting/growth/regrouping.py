"""Bins for a column with too many or too rare categories, which are chosen afresh for each tree."""

import numpy as np

from tightfit.core.types import Array
from tightfit.trees.binning import BYTE_BINS
from tightfit.trees.boosting.growth.splitter import CATEGORY_SUPPORT
from tightfit.trees.categories import reliability

_MOST_GROUPS = 64
_ROWS_PER_GROUP = 2 * CATEGORY_SUPPORT
_RARE_ROWS_TO_IGNORE = 0.05


def needs_regrouping(codes: Array, n_categories: int, min_count: int) -> bool:
    """Whether a bin for each category is impossible, or would leave many rows unranked."""
    counts = np.bincount(codes)[:n_categories]
    rare_rows = counts[counts < min(CATEGORY_SUPPORT, min_count)].sum()
    return bool(n_categories > BYTE_BINS or rare_rows > _RARE_ROWS_TO_IGNORE * len(codes))


def choose_bins(codes: Array, size: int, gradient: Array, weight: Array, seed: list[int]) -> Array:
    """For one tree, a bin for each of `size` categories and for missing values.

    While the categories' mean gradients differ by more than chance, those with like means share a
    bin. After that only interactions are left to find. For those a category needs a bin of its
    own, so they take turns, and the common ones most often. No two stay merged. `gradient` has the
    weights in it.
    """
    n_bins, counts = min(size, BYTE_BINS), np.bincount(codes, minlength=size + 1)
    bins, seen = np.full(size + 1, n_bins, np.uint8), np.flatnonzero(counts[:-1])
    weight, amount = weight / weight.max(), gradient / (np.abs(gradient).max() or 1)
    weights, amounts = np.bincount(codes, weight), np.bincount(codes, amount)
    mean = amounts.sum() / weights.sum()
    if reliability(codes, weight, amount, weights, amounts, mean) > 0:
        smoothed = (amounts - mean * weights) / (weights + CATEGORY_SUPPORT * weight.mean())
        # Rounded, so that equal means do not go by the order of a sum.
        order = seen[np.argsort(smoothed[seen].round(12), kind="stable")]
        n_groups = min(n_bins, _MOST_GROUPS, 2 + len(codes) // _ROWS_PER_GROUP)
        middle_row = np.cumsum(counts[order]) - counts[order] // 2 - 1
        bins[order] = middle_row * n_groups // counts[order].sum()
    else:
        # A lone row has no interaction to show.
        seen = seen[counts[seen] > 1]
        waits = np.random.default_rng(seed).exponential(1 / counts[seen])
        chosen = np.sort(seen[np.argsort(waits)[:n_bins]])
        bins[chosen] = np.arange(len(chosen))
    return bins
