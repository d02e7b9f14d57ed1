"""Prediction by many small trees: every split is put to a whole block of rows, as bytes.

That is more comparisons than a walk makes, but 32 or 64 of them take one instruction. Where it
would not pay, or there are categories, the rows walk.
"""

from typing import NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.trees.binning import BYTE_BINS, find_bins
from tightfit.trees.nodes import MISSING_LEFT, Trees, make_trees
from tightfit.trees.predictor import add_values

_BLOCK = 2048
# A block is padded to a multiple of this, which leaves the vector loops no remainder.
_PADDING = 128
_FEWEST_ROWS = 256
_NODES_PER_CALL = 1 << 20


class _Splits(NamedTuple):
    """A row goes right if its code in `column`, plus `shift` in a byte, is above `last_left`.

    A missing value has the highest code, and the shift can wrap it round to zero. Column j is the
    column used[j] of X, and its thresholds are edges[first_edge[j] : first_edge[j + 1]].
    """

    column: Array
    shift: Array
    last_left: Array
    value: Array
    used: Array
    first_edge: Array
    edges: Array


def add_rounds(trees: Trees, X: Matrix, out: Array, workers: Workers) -> None:
    """Add each tree's leaf values to `out`. The trees take its columns in turn."""
    many = X.shape[0] >= _FEWEST_ROWS and isinstance(X, np.ndarray)
    if many and not len(trees.subsets) and 1 < np.diff(trees.start).max() < 256:
        splits = _as_bytes(trees, X.shape[1])
        # Coding one column costs about as much as walking one tree.
        if len(splits.used) < trees.n_trees and np.diff(splits.first_edge).max() <= BYTE_BINS:
            return _sweep_rows(make_trees(**trees._asdict()), splits, X, out, workers)
    return add_values(trees, X, out, workers)


def _as_bytes(trees: Trees, width: int) -> _Splits:
    inner = np.flatnonzero(trees.left)
    inner = inner[np.argsort(trees.threshold[inner])]
    # Short integers get a radix sort.
    inner = inner[np.argsort(trees.feature[inner].astype(np.min_scalar_type(width)), kind="stable")]
    feature, threshold = trees.feature[inner], trees.threshold[inner]
    new_column, new_edge = np.ones((2, len(inner)), bool)
    new_column[1:], new_edge[1:] = feature[1:] != feature[:-1], threshold[1:] != threshold[:-1]
    own = new_column.cumsum() - 1
    # An infinite edge closes each column's last bin.
    place = (new_column | new_edge).cumsum() - 1 + own
    first = np.append(place[new_column], place[-1] + 2)
    edges, column = np.full(first[-1], np.inf), np.empty(len(trees.left), np.int64)
    shift, last_left = np.empty((2, len(column)), np.uint8)
    shift[inner] = moved = (256 - np.diff(first))[own] * (trees.rule[inner] & MISSING_LEFT)
    edges[place], column[inner], last_left[inner] = threshold, own, place - first[own] + moved
    value = trees.value.flatten()
    return _Splits(column, shift, last_left, value, feature[new_column], first, edges)


def _sweep_rows(trees: Trees, splits: _Splits, X: Array, out: Array, workers: Workers) -> None:
    groups = spans(trees.n_trees, _NODES_PER_CALL * trees.n_trees // len(trees.left))

    def sweep(rows: slice) -> None:
        values, sums = X[rows].T[splits.used], np.array(out[rows].T, order="C")
        codes = np.zeros((len(values), -(-sums.shape[1] // _PADDING) * _PADDING), np.uint8)
        find_bins(np.ascontiguousarray(values, float), splits.edges, splits.first_edge, codes)
        for group in groups:
            workers.checkpoint()
            _sweep(trees, splits, group.start, group.stop, codes, np.empty(_BLOCK, np.uint8), sums)
        out[rows] = sums.T

    workers.map(sweep, spans(len(X), _BLOCK * (4 if len(splits.used) < 32 else 1)))


@jit(allocates=False)
def _sweep(
    trees: Trees, splits: _Splits, first: int, stop: int, codes: Array, at: Array, sums: Array
) -> None:
    for top in range(0, sums.shape[1], _BLOCK):
        n_rows = min(_BLOCK, codes.shape[1] - top)
        for t in range(first, stop):
            root = trees.start[t]
            for i in range(n_rows):
                at[i] = 0
            # Children follow their parents, so one pass over the nodes takes each row to its leaf.
            for node in range(root, trees.start[t + 1]):
                left, here = np.uint8(trees.left[node]), np.uint8(node - root)
                shift, last_left = splits.shift[node], splits.last_left[node]
                if left:
                    code = codes[splits.column[node]][top:]
                    for i in range(n_rows):
                        child = np.uint8(left + (np.uint8(code[i] + shift) > last_left))
                        at[i] = child if at[i] == here else at[i]
            value, total = splits.value[root:], sums[t % len(sums)][top : top + _BLOCK]
            for i in range(len(total)):
                total[i] += value[at[i]]
