"""Prediction by many small trees: every split is put to a whole block of rows, as bytes.

That is more comparisons than a walk makes, but 32 or 64 of them take one instruction. Where it
would not pay, or there are categories, the rows walk.
"""

from typing import NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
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
    if many and not len(trees.subsets) and np.diff(trees.start).max() < 256:
        trees, size = make_trees(**trees._asdict()), len(trees.left)
        inner = np.flatnonzero(trees.left)
        inner = inner[np.argsort(trees.threshold[inner])]
        # Short integers get a radix sort.
        feature = trees.feature[inner].astype(np.min_scalar_type(X.shape[1]))
        inner = inner[np.argsort(feature, kind="stable")]
        places = np.zeros((3, size + 1), np.int64)
        shift, last_left = np.empty((2, size), np.uint8)
        value, edges = trees.value.ravel(), np.empty(size)
        splits = _Splits(places[0], shift, last_left, value, places[1], places[2], edges)
        # Coding one column costs about as much as walking one tree.
        if 0 < (n_used := _as_bytes(trees, inner, splits)) < trees.n_trees:
            return _sweep_rows(trees, splits._replace(used=splits.used[:n_used]), X, out, workers)
    return add_values(trees, X, out, workers)


@jit(allocates=False)
def _as_bytes(trees: Trees, inner: Array, splits: _Splits) -> int:
    """Fill in the `inner` nodes, which are sorted by column and threshold, and count the columns.

    Returns 0 if a column has more thresholds than a byte can tell apart.
    """
    compile_small()
    n_used = n_edges = 0
    for i in range(len(inner)):
        node, is_last = inner[i], i + 1 == len(inner)
        place = n_edges - splits.first_edge[n_used]
        splits.column[node], splits.last_left[node] = n_used, place
        splits.edges[n_edges], splits.used[n_used] = trees.threshold[node], trees.feature[node]
        if is_last or trees.feature[inner[i + 1]] != trees.feature[node]:
            # An infinite edge closes the last bin.
            n_edges += 1 + (trees.threshold[node] < np.inf)
            splits.edges[n_edges - 1], n_used = np.inf, n_used + 1
            splits.first_edge[n_used] = n_edges
        else:
            n_edges += trees.threshold[inner[i + 1]] != trees.threshold[node]
    for i in range(len(inner)):
        node = inner[i]
        count = splits.first_edge[splits.column[node] + 1] - splits.first_edge[splits.column[node]]
        if count > BYTE_BINS:
            return 0
        splits.shift[node] = 256 - count if trees.rule[node] & MISSING_LEFT else 0
        splits.last_left[node] += splits.shift[node]
    return n_used


def _sweep_rows(trees: Trees, splits: _Splits, X: Array, out: Array, workers: Workers) -> None:
    groups = spans(trees.n_trees, _NODES_PER_CALL * trees.n_trees // len(trees.left))

    def sweep(rows: slice) -> None:
        values, sums = X[rows].T[splits.used], np.array(out[rows].T, order="C")
        codes = np.zeros((len(values), -(-sums.shape[1] // _PADDING) * _PADDING), np.uint8)
        code_columns(np.ascontiguousarray(values, float), splits.edges, splits.first_edge, codes)
        for group in groups:
            workers.checkpoint()
            _sweep(trees, splits, group.start, group.stop, codes, np.empty(_BLOCK, np.uint8), sums)
        out[rows] = sums.T

    workers.map(sweep, spans(len(X), _BLOCK * (4 if len(splits.used) < 32 else 1)))


@jit
def code_columns(values: Array, edges: Array, first_edge: Array, codes: Array) -> None:
    """`find_bins` for each row of `values`, among edges[first_edge[j] : first_edge[j + 1]]."""
    for j in range(len(values)):
        find_bins(values[j], edges[first_edge[j] : first_edge[j + 1]], codes[j])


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
