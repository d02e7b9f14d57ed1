"""Sending rows down trees. A block of rows moves a level at a time, so that its loads overlap."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import dense
from tightfit.trees.categories import in_subset
from tightfit.trees.nodes import BY_CATEGORY, MISSING_LEFT, Trees, power_of_two

_BLOCK = 256
_PIECE_ROWS = 4096
# Each piece fetches large trees from memory again, so there they are longer.
_SORTED_PIECE_ROWS = 16_384
_PIECE_ENTRIES = 1 << 18
_NODES_IN_CACHE = 10_000
# Rows times trees in one call of a kernel, so that Ctrl-C answers.
_WALKS_PER_CALL = 1 << 21


class Votes(NamedTuple):
    """For each row: how many trees voted, their mean value, and its standard deviation."""

    voters: Array
    mean: Array
    spread: Array


class _TreeWalk(NamedTuple):
    """The work of one call: the trees first … stop − 1, on the `rows` whose values are `X`."""

    first: int
    stop: int
    rows: Array
    X: Array
    moving: Array
    at: Array


def leaves(trees: Trees, X: Matrix, workers: Workers) -> Array:
    """Each row's leaf in each tree, counted from the tree's root."""
    found = np.empty((X.shape[0], trees.n_trees), np.int64)
    _in_pieces(_find_leaves, trees, X, workers, found)
    return found


def add_values(trees: Trees, X: Matrix, out: Array, workers: Workers) -> None:
    """Add the rows' leaf values to `out`. Trees with one value take its columns in turn."""
    _in_pieces(_add_values, trees, X, workers, out)


def vote(trees: Trees, X: Matrix, workers: Workers, in_bag: Array | None = None) -> Votes:
    """The trees' mean and spread. A tree abstains from the rows that it has `in_bag`.

    That has a row of little-endian packed bits for each tree. With no voter the mean is NaN.
    """
    voters = np.zeros(X.shape[0])
    # Sums are taken about each row's first vote, so that an offset in y costs no digits.
    sums = np.zeros((X.shape[0], 3, trees.value.shape[1]))
    bags = np.zeros((0, 0), np.uint8) if in_bag is None else np.require(in_bag, "u1", ["C", "W"])
    # Deviations are squared in this unit, so that they neither overflow nor vanish.
    unit = power_of_two(np.abs(trees.value[: trees.start[1]]).max())
    _in_pieces(partial(_vote, bags, unit), trees, X, workers, voters, sums)
    with np.errstate(invalid="ignore"):
        shift, square = sums[:, 1] / voters[:, None], sums[:, 2] / voters[:, None]
        spread = unit * np.sqrt(np.maximum(square - (shift / unit) ** 2, 0))
        return Votes(voters, sums[:, 0] + shift, spread)


def _in_pieces(kernel: Any, trees: Trees, X: Matrix, workers: Workers, *outputs: Array) -> None:
    """Call the kernel with the trees, each piece of the work, and its rows of each output."""
    n_rows, order = X.shape[0], np.arange(X.shape[0])
    sorting = trees.n_trees > 4 and trees.start[1] > _NODES_IN_CACHE and n_rows > _NODES_IN_CACHE
    if sorting:
        # Rows that are close in one tree are close in the others, and find their nodes cached.
        order = np.argsort(leaves(trees.part(0, 1), X, workers)[:, 0])

    def walk_piece(piece: slice) -> None:
        rows = order[piece] if sorting else piece
        block = np.array(dense(X[rows]), np.float64, order="C")
        parts = [output[rows] for output in outputs]
        scratch = np.empty(2 * _BLOCK, np.uint32), np.empty(3 * _BLOCK, np.uint32)
        for group in spans(trees.n_trees, _WALKS_PER_CALL // len(block)):
            workers.checkpoint()
            kernel(trees, _TreeWalk(group.start, group.stop, order[piece], block, *scratch), *parts)
        for output, part in zip(outputs, parts, strict=True):
            output[rows] = part

    # A row's result does not depend on the cut, so the cut may suit the threads.
    most = _SORTED_PIECE_ROWS if sorting else _PIECE_ROWS
    share = max(_BLOCK, -(-n_rows // workers.count))
    workers.map(walk_piece, spans(n_rows, min(share, most, _PIECE_ENTRIES // X.shape[1])))


# Not `internal`: this loop runs faster for being optimised on its own first.
@jit(allocates=False)
def _descend(trees: Trees, t: int, X: Array, moving: Array, n_moving: int, at: Array) -> None:
    """Leave in at[row] the leaf of tree t, for the rows moving[:n_moving] of X."""
    root = trees.start[t]
    left, feature = trees.left[root:], trees.feature[root:]
    threshold, rule = trees.threshold[root:], trees.rule[root:]
    any_categories = len(trees.subsets) > 0
    # The tail of `at` is scratch: each moving row's node, and its place among those that go on.
    here, kept_at = at[_BLOCK:], at[2 * _BLOCK :]
    for k in range(n_moving):
        at[moving[k]] = here[k] = 0
    while n_moving > 0 and left[0] != 0:
        kept = 0
        for k in range(n_moving):
            node = here[k]
            x = X[moving[k], feature[node]]
            right = np.uint64(x > threshold[node])
            if np.isnan(x):
                right = np.uint64(rule[node] & MISSING_LEFT == 0)
            elif any_categories and rule[node] & BY_CATEGORY:
                first, code = np.uint64(threshold[node]), np.uint64(np.int64(x))
                right = np.uint64(not in_subset(trees.subsets, first, rule[node], code))
            here[k] = child = left[node] + right
            kept_at[k] = kept
            kept += left[child] != 0
        # A loop of its own, because loads may wait for the addresses of earlier stores.
        if kept < n_moving:
            for k in range(n_moving):
                row, node, place = moving[k], here[k], kept_at[k]
                at[row] = here[place] = node
                moving[place] = row
        n_moving = kept


@jit(internal=True, allocates=False)
def _descend_all(trees: Trees, t: int, X: Array, moving: Array, at: Array) -> None:
    for row in range(len(X)):
        moving[row] = row
    _descend(trees, t, X, moving, len(X), at)


@jit(allocates=False)
def _find_leaves(trees: Trees, walk: _TreeWalk, found: Array) -> None:
    first, stop, _, X, moving, at = walk
    for t in range(first, stop):
        for top in range(0, len(X), _BLOCK):
            block = X[top : top + _BLOCK]
            _descend_all(trees, t, block, moving, at)
            for row in range(len(block)):
                found[top + row, t] = at[row]


@jit(allocates=False)
def _add_values(trees: Trees, walk: _TreeWalk, out: Array) -> None:
    first, stop, _, X, moving, at = walk
    for t in range(first, stop):
        value = trees.value[trees.start[t] :]
        for top in range(0, len(X), _BLOCK):
            block, sums = X[top : top + _BLOCK], out[top : top + _BLOCK]
            _descend_all(trees, t, block, moving, at)
            for k in range(value.shape[1]):
                target = np.uint64((t * value.shape[1] + k) % out.shape[1])
                for row in range(len(block)):
                    sums[row, target] += value[at[row], k]


@jit(allocates=False)
def _vote(
    in_bag: Array, unit: float, trees: Trees, walk: _TreeWalk, voters: Array, sums: Array
) -> None:
    first, stop, rows, X, moving, at = walk
    voting = moving[_BLOCK:]
    for t in range(first, stop):
        value = trees.value[trees.start[t] :]
        for top in range(0, len(X), _BLOCK):
            block = X[top : top + _BLOCK]
            n_voting = _out_of_bag(in_bag, t, rows[top : top + _BLOCK], moving)
            # The descent uses its list up.
            for i in range(n_voting):
                voting[i] = moving[i]
            _descend(trees, t, block, moving, n_voting, at)
            for i in range(n_voting):
                row, leaf = np.uint64(top + voting[i]), at[voting[i]]
                for k in range(value.shape[1]):
                    if voters[row] == 0:
                        sums[row, 0, k] = value[leaf, k]
                    deviation = value[leaf, k] - sums[row, 0, k]
                    sums[row, 1, k] += deviation
                    sums[row, 2, k] += (deviation / unit) ** 2
                voters[row] += 1


@jit(internal=True, allocates=False)
def _out_of_bag(in_bag: Array, t: int, rows: Array, chosen: Array) -> int:
    count = 0
    for i in range(len(rows)):
        chosen[np.uint64(count)], row = i, rows[i]
        count += 1 if len(in_bag) == 0 else 1 - ((in_bag[t, np.uint64(row >> 3)] >> (row & 7)) & 1)
    return count
