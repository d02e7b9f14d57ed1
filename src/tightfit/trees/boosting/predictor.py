"""Prediction by many small trees: every split is put to a whole block of rows, as bytes.

That is more comparisons than a walk makes, but 32 or 64 of them take one instruction. Where it
would not pay, or there are categories, the rows walk.
"""

from typing import NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import dense
from tightfit.trees.binning import BYTE_BINS, find_bins
from tightfit.trees.nodes import MISSING_LEFT, Trees
from tightfit.trees.predictor import add_values

_BLOCK = 2048
_FEWEST_ROWS = 1000
_NODES_PER_CALL = 1 << 20


class _Splits(NamedTuple):
    """A row goes right if its code in `column`, plus `shift` in a byte, is above `last_left`.

    A missing value has the highest code, and the shift can wrap it round to zero.
    """

    start: Array
    left: Array
    column: Array
    shift: Array
    last_left: Array
    value: Array


def add_rounds(trees: Trees, X: Matrix, out: Array, workers: Workers) -> None:
    """Add each tree's leaf values to `out`. The trees take its columns in turn."""
    many = X.shape[0] >= _FEWEST_ROWS and isinstance(X, np.ndarray)
    if many and not len(trees.subsets) and np.diff(trees.start).max() < 256:
        inner = np.flatnonzero(trees.left)
        used, column = np.unique(trees.feature[inner], return_inverse=True)
        # Coding one column costs about as much as walking one tree.
        if 0 < len(used) < trees.n_trees:
            nodes = np.split(inner[np.argsort(column)], np.cumsum(np.bincount(column))[:-1])
            edges = [np.unique(np.append(trees.threshold[own], np.inf)) for own in nodes]
            if max(map(len, edges)) <= BYTE_BINS:
                return _sweep_rows(_as_bytes(trees, nodes, edges), X, used, edges, out, workers)
    return add_values(trees, X, out, workers)


def _as_bytes(trees: Trees, nodes: list[Array], edges: list[Array]) -> _Splits:
    column, shift, last_left = np.zeros((3, len(trees.left)), np.int64)
    for j, (own, known) in enumerate(zip(nodes, edges, strict=True)):
        column[own], shift[own] = j, (256 - len(known)) * (trees.rule[own] & MISSING_LEFT > 0)
        last_left[own] = shift[own] + np.searchsorted(known, trees.threshold[own])
    left, offset, last = (part.astype(np.uint8) for part in (trees.left, shift, last_left))
    return _Splits(trees.start.copy(), left, column, offset, last, trees.value[:, 0].copy())


def _sweep_rows(
    splits: _Splits, X: Matrix, used: Array, edges: list[Array], out: Array, workers: Workers
) -> None:
    n_trees = len(splits.start) - 1
    groups = spans(n_trees, _NODES_PER_CALL * n_trees // len(splits.left))

    def sweep(rows: slice) -> None:
        block, sums = X[rows], np.array(out[rows].T, order="C")
        codes = np.zeros((len(used), -(-block.shape[0] // _BLOCK) * _BLOCK), np.uint8)
        for j, values in enumerate(dense(block[:, used]).T):
            find_bins(np.array(values, np.float64), edges[j], codes[j])
        for group in groups:
            workers.checkpoint()
            _sweep(splits, group.start, group.stop, codes, np.empty(_BLOCK, np.uint8), sums)
        out[rows] = sums.T

    workers.map(sweep, spans(X.shape[0], _BLOCK * (4 if len(used) < 256 else 1)))


@jit(allocates=False)
def _sweep(splits: _Splits, first: int, stop: int, codes: Array, at: Array, sums: Array) -> None:
    for top in range(0, sums.shape[1], _BLOCK):
        for t in range(first, stop):
            root = splits.start[t]
            for i in range(_BLOCK):
                at[i] = 0
            # Children follow their parents, so one pass over the nodes takes each row to its leaf.
            for node in range(root, splits.start[t + 1]):
                left, here = splits.left[node], np.uint8(node - root)
                shift, last_left = splits.shift[node], splits.last_left[node]
                if left:
                    code = codes[splits.column[node]][top:]
                    for i in range(_BLOCK):
                        child = np.uint8(left + (np.uint8(code[i] + shift) > last_left))
                        at[i] = child if at[i] == here else at[i]
            value, total = splits.value[root:], sums[t % len(sums)][top : top + _BLOCK]
            for i in range(len(total)):
                total[i] += value[at[i]]
