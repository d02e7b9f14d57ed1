"""Splits on sets of categories: how a set is stored, and how far its gain can be trusted.

A set is a run of 64-bit words, with a bit for each code that goes left. A deep node holds few of a
column's many categories, so under LISTED the run is instead a count and that many sorted codes:
those that do not go the way of missing values.
"""

import math
from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.types import Array
from tightfit.trees.nodes import BY_CATEGORY, LISTED, MISSING_LEFT, Trees

# Bits are faster to look up, so a set of up to this many words is never a list.
_SHORT = 4
_STANDARD_ERRORS = 2
_ONE, _SIX, _LOW_SIX = np.uint64(1), np.uint64(6), np.uint64(63)


@jit(internal=True, allocates=False)
def in_subset(subsets: Array, first: Any, rule: Any, code: Any) -> bool:
    """Whether this code goes left. Both numbers are uint64, and no read passes the last word."""
    last = np.uint64(len(subsets) - 1)
    if not rule & LISTED:
        return bool(subsets[min(first + (code >> _SIX), last)] >> (code & _LOW_SIX) & _ONE)
    place, remaining = min(first + _ONE, last), min(subsets[first], last - first)
    while remaining > _ONE:
        half = remaining >> _ONE
        place += half * np.uint64(subsets[place + half] <= code)
        remaining -= half
    return bool((remaining > 0 and subsets[place] == code) != (rule & MISSING_LEFT > 0))


@jit(internal=True, allocates=False)
def write_subset(
    codes: Array, goes_left: Array, missing_left: bool, missing_bin: int, out: Array
) -> tuple[int, int]:
    """Store the sides of these sorted codes. Returns the node's rule, and the words used."""
    compile_small()
    n_words, n_listed, rule = (missing_bin >> 6) + 1, 0, BY_CATEGORY | MISSING_LEFT * missing_left
    for code in codes:
        n_listed += goes_left[code] != missing_left
    listing = n_words > max(_SHORT, n_listed + 1)
    for word in range(0 if listing else n_words):
        out[word] = ~np.uint64(0) if missing_left else np.uint64(0)
    place = 0
    for code in codes:
        if goes_left[code] != missing_left:
            place += 1
            if listing:
                out[0], out[place] = n_listed, code
            else:
                out[code >> _SIX] ^= _ONE << (code & _LOW_SIX)
    return (rule | LISTED, n_listed + 1) if listing else (rule, n_words)


def codes_against_missing(trees: Trees, node: int, n_categories: int) -> Array:
    """The codes that a node does not send the way of missing values."""
    words = trees.subsets[int(trees.threshold[node]) :]
    if trees.rule[node] & LISTED:
        return np.asarray(words[1 : 1 + words[0]])
    left = np.unpackbits(words.view(np.uint8), count=n_categories, bitorder="little")
    return np.flatnonzero(left != trees.rule[node] & MISSING_LEFT)


@jit(allocates=False)
def reliability(
    codes: Array, weight: Array, amount: Array, weights: Array, amounts: Array, mean: float
) -> float:
    """A lower estimate of the share of the spread among the categories' means that is not noise.

    With many categories their means differ even if the column says nothing. But only a real effect
    makes a row agree with the mean of the *other* rows of its category. A row has a `weight`, and
    an `amount` that is its weight times its target. `weights` and `amounts` are the sums by code.
    """
    compile_small()
    spread = agreement = squares = 0.0
    for i in range(len(codes)):
        whole, own = weights[codes[i]], amount[i] - mean * weight[i]
        excess = amounts[codes[i]] - mean * whole
        spread += own * excess / whole
        if whole - weight[i] > 1e-9 * whole:
            term = own * (excess - own) / (whole - weight[i])
            agreement, squares = agreement + term, squares + term * term
    # Each pair of rows is in two terms, which doubles the variance.
    agreement -= _STANDARD_ERRORS * math.sqrt(2 * squares)
    return agreement / spread if agreement > 0 else 0.0
