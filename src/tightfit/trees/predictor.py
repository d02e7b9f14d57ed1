"""Sending rows down trees. A block of rows moves a level at a time, so that its loads overlap."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import dense
from tightfit.trees.compiled import lean_jit
from tightfit.trees.nodes import BY_CATEGORY, GAPS_LEFT, Trees

_BLOCK = 256
_PIECE_ROWS = 8192
_PIECE_ENTRIES = 1 << 18
# Rows times trees in one call of a kernel, so that Ctrl-C answers.
_WALKS_PER_CALL = 1 << 21
_ONE = np.uint64(1)


class Votes(NamedTuple):
    """For each row: how many trees voted, their mean value, and its standard deviation."""

    voters: Array
    mean: Array
    spread: Array


def leaves(trees: Trees, X: Matrix, workers: Workers) -> Array:
    """Each row's leaf in each tree, counted from the tree's root."""
    found = np.empty((X.shape[0], trees.n_trees), np.int64)

    def walk(rows: slice, block: Array, first: int, stop: int) -> None:
        _find_leaves(trees, first, stop, block, found[rows], *_scratch())

    _in_pieces(trees, X, workers, walk)
    return found


def add_values(
    trees: Trees, X: Matrix, out: Array, workers: Workers, column: Array | None = None
) -> None:
    """Add the rows' leaf values to `out`, a C-ordered float64 matrix, in the order of the trees.

    Tree t's values go to the columns from column[t] on; by default from 0.
    """
    column = np.zeros(trees.n_trees, np.int64) if column is None else column.astype(np.int64)

    def walk(rows: slice, block: Array, first: int, stop: int) -> None:
        _add_values(trees, first, stop, block, column, out[rows], *_scratch())

    _in_pieces(trees, X, workers, walk)


def vote(trees: Trees, X: Matrix, workers: Workers, in_bag: Array | None = None) -> Votes:
    """The trees' mean and spread. A tree abstains from the rows that it has `in_bag`.

    That has a row of little-endian packed bits for each tree. With no voter the mean is NaN.
    """
    voters = np.zeros(X.shape[0])
    # Sums are taken about each row's first vote, so that an offset in y costs no digits.
    sums = np.zeros((X.shape[0], 3, trees.value.shape[1]))
    bags = np.zeros((0, 0), np.uint8) if in_bag is None else np.require(in_bag, np.uint8, "CW")

    def walk(rows: slice, block: Array, first: int, stop: int) -> None:
        _vote(trees, first, stop, block, bags, rows.start, voters[rows], sums[rows], *_scratch())

    _in_pieces(trees, X, workers, walk)
    with np.errstate(invalid="ignore"):
        shift, square = sums[:, 1] / voters[:, None], sums[:, 2] / voters[:, None]
        return Votes(voters, sums[:, 0] + shift, np.sqrt(np.maximum(square - shift**2, 0)))


def _in_pieces(
    trees: Trees, X: Matrix, workers: Workers, walk: Callable[[slice, Array, int, int], None]
) -> None:
    def walk_piece(rows: slice) -> None:
        block = np.array(dense(X[rows]), np.float64, order="C")
        for group in spans(trees.n_trees, _WALKS_PER_CALL // len(block)):
            workers.checkpoint()
            walk(rows, block, group.start, group.stop)

    # A row's result does not depend on the cut, so the cut may suit the threads.
    share = max(_BLOCK, -(-X.shape[0] // workers.count))
    workers.map(
        walk_piece, spans(X.shape[0], min(share, _PIECE_ROWS, _PIECE_ENTRIES // X.shape[1]))
    )


def _scratch() -> tuple[Array, Array]:
    return np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.uint32)


@lean_jit
def _descend(trees: Trees, t: int, X: Array, moving: Array, n_moving: int, at: Array) -> None:
    """Leave in at[row] the leaf of tree t, for the rows moving[:n_moving] of X."""
    root = trees.start[t]
    left, feature = trees.left[root:], trees.feature[root:]
    threshold, rule = trees.threshold[root:], trees.rule[root:]
    any_categories = len(trees.subsets) > 0
    for row in range(len(X)):
        at[row] = 0
    while n_moving > 0 and left[0] != 0:
        kept = np.uint64(0)
        for k in range(n_moving):
            mover = moving[k]
            node = at[mover]
            x = X[mover, feature[node]]
            right = np.uint64(x > threshold[node])
            if np.isnan(x):
                right = np.uint64(rule[node] & GAPS_LEFT == 0)
            elif any_categories and rule[node] & BY_CATEGORY:
                code = np.uint64(np.int64(x) & 255)
                word = trees.subsets[np.uint64(threshold[node]), code >> np.uint64(6)]
                right = ~(word >> (code & np.uint64(63))) & _ONE
            child = left[node] + right
            at[mover], moving[kept] = child, mover
            kept += np.uint64(left[child] != 0)
        n_moving = np.int64(kept)  # type: ignore[assignment]


@lean_jit
def _descend_all(trees: Trees, t: int, X: Array, moving: Array, at: Array) -> None:
    for row in range(len(X)):
        moving[row] = row
    _descend(trees, t, X, moving, len(X), at)


@lean_jit
def _find_leaves(
    trees: Trees, first: int, stop: int, X: Array, found: Array, moving: Array, at: Array
) -> None:
    for t in range(first, stop):
        for top in range(0, len(X), _BLOCK):
            block = X[top : top + _BLOCK]
            _descend_all(trees, t, block, moving, at)
            for row in range(len(block)):
                found[top + row, t] = at[row]


@lean_jit
def _add_values(
    trees: Trees,
    first: int,
    stop: int,
    X: Array,
    column: Array,
    out: Array,
    moving: Array,
    at: Array,
) -> None:
    for t in range(first, stop):
        value = trees.value[trees.start[t] :]
        for top in range(0, len(X), _BLOCK):
            block, sums = X[top : top + _BLOCK], out[top : top + _BLOCK]
            _descend_all(trees, t, block, moving, at)
            for k in range(value.shape[1]):
                target = np.uint64(column[t] + k)
                for row in range(len(block)):
                    sums[row, target] += value[at[row], k]


@lean_jit
def _vote(
    trees: Trees,
    first: int,
    stop: int,
    X: Array,
    in_bag: Array,
    first_row: int,
    voters: Array,
    sums: Array,
    moving: Array,
    at: Array,
) -> None:
    for t in range(first, stop):
        value = trees.value[trees.start[t] :]
        for top in range(0, len(X), _BLOCK):
            block = X[top : top + _BLOCK]
            n_voting = _out_of_bag(in_bag, t, first_row + top, len(block), moving)
            _descend(trees, t, block, moving, n_voting, at)
            # The descent used the list up.
            for i in range(_out_of_bag(in_bag, t, first_row + top, len(block), moving)):
                row, leaf = top + moving[i], at[moving[i]]
                for k in range(value.shape[1]):
                    if voters[row] == 0:
                        sums[row, 0, k] = value[leaf, k]
                    deviation = value[leaf, k] - sums[row, 0, k]
                    sums[row, 1, k] += deviation
                    sums[row, 2, k] += deviation * deviation
                voters[row] += 1


@lean_jit
def _out_of_bag(in_bag: Array, t: int, first_row: int, n_rows: int, chosen: Array) -> int:
    count = 0
    for i in range(n_rows):
        chosen[count], row = i, first_row + i
        count += 1 if len(in_bag) == 0 else 1 - ((in_bag[t, row >> 3] >> (row & 7)) & 1)
    return count
