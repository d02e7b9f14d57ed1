"""Sending rows down trees.

A block of dense rows moves a level at a time, so that its loads overlap. Sparse rows move as a set:
those that have no entry in a node's column all go the way of zero, in one step.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small, lowest_bit
from tightfit.core.compile.random import STRIDE
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.trees.categories import in_subset
from tightfit.trees.nodes import BY_CATEGORY, MISSING_LEFT, Trees, power_of_two

_BLOCK = 256
# A set of sparse rows is one word.
_SET = 64
_FEW_VALUES = 8
_MOST_SLOT_BITS = 16
_PIECE_ROWS = 4096
# Each piece fetches large trees from memory again, so there they are longer.
_SORTED_PIECE_ROWS = 16_384
_PIECE_ENTRIES = 1 << 18
_NODES_IN_CACHE = 10_000
# Rows times trees in one call of a kernel, so that Ctrl-C answers.
_WALKS_PER_CALL = 1 << 21
_ONE = np.uint64(1)


class Votes(NamedTuple):
    """For each row: how many trees voted, their mean value, and its standard deviation."""

    voters: Array
    mean: Array
    spread: Array


class _Tally(NamedTuple):
    """Where the walks end up: as `leaves`, or else as `sums`, which are of votes if with `voters`.

    Deviations are squared in units of 1 / `scale`, so that they neither overflow nor vanish.
    """

    leaves: Array = np.empty((0, 0), np.int64)
    sums: Array = np.empty((0, 0))
    voters: Array = np.empty(0)
    in_bag: Array = np.empty((0, 0), np.uint8)
    scale: float = 1.0


class _SparseRows(NamedTuple):
    """CSR rows. A column's slot in `stored` has a bit for each row of a set that may have it."""

    starts: Array
    columns: Array
    values: Array
    stored: Array
    pending: Array


def leaves(trees: Trees, X: Matrix, workers: Workers) -> Array:
    """Each row's leaf in each tree, counted from the tree's root."""
    found = np.empty((X.shape[0], trees.n_trees), np.int64)
    _in_pieces(trees, X, workers, _Tally(leaves=found))
    return found


def add_values(trees: Trees, X: Matrix, out: Array, workers: Workers) -> None:
    """Add the rows' leaf values to `out`. Trees with one value take its columns in turn."""
    _in_pieces(trees, X, workers, _Tally(sums=out))


def vote(trees: Trees, X: Matrix, workers: Workers, in_bag: Array | None = None) -> Votes:
    """The trees' mean and spread. A tree abstains from the rows that it has `in_bag`.

    That has a row of little-endian packed bits for each tree. With no voter the mean is NaN.
    """
    voters = np.zeros(X.shape[0])
    # Sums are taken about each row's first vote, so that an offset in y costs no digits.
    sums = np.zeros((X.shape[0], 3, trees.value.shape[1]))
    unit = power_of_two(max(np.abs(trees.value[: trees.start[1]]).max(), np.finfo(float).tiny))
    tally = _Tally(sums=sums.reshape(len(sums), -1), voters=voters, scale=1 / unit)
    if in_bag is not None:
        tally = tally._replace(in_bag=np.require(in_bag, "u1", ["C", "W"]))
    _in_pieces(trees, X, workers, tally)
    with np.errstate(invalid="ignore"):
        shift, square = sums[:, 1] / voters[:, None], sums[:, 2] / voters[:, None]
        spread = unit * np.sqrt(np.maximum(square - (shift / unit) ** 2, 0))
        return Votes(voters, sums[:, 0] + shift, spread)


def _in_pieces(trees: Trees, X: Matrix, workers: Workers, tally: _Tally) -> None:
    n_rows, n_trees, is_sparse = X.shape[0], trees.n_trees, sparse.issparse(X)
    large = n_trees > 4 and n_rows > _NODES_IN_CACHE and trees.start[1] > _NODES_IN_CACHE
    sorting = large and not is_sparse
    # Rows that are close in one tree are close in the others, and find their nodes cached.
    order = np.argsort(leaves(trees.part(0, 1), X, workers)[:, 0]) if sorting else np.arange(n_rows)

    def walk_piece(piece: slice) -> None:
        numbers = order[piece]
        rows = numbers if sorting else piece
        dense, csr = (None, _sparse_rows(X, piece)) if is_sparse else (_dense_rows(X, rows), None)
        parts = [output[rows] if len(output) else output for output in tally[:3]]
        own = _Tally._make([*parts, tally.in_bag, tally.scale])
        scratch, step = np.empty(5 * _BLOCK, np.uint32), _WALKS_PER_CALL // len(numbers)
        for first in range(0, n_trees, step):
            workers.checkpoint()
            _walk(trees, first, min(first + step, n_trees), dense, csr, numbers, own, scratch)
        for output, part in zip(tally[:3], parts if sorting else (), strict=False):
            output[rows if len(output) else slice(0)] = part

    # A row's result does not depend on the cut, so the cut may suit the threads.
    most = _SORTED_PIECE_ROWS if sorting else _PIECE_ROWS
    share = max(_BLOCK, -(-n_rows // workers.count))
    size = max(_SET, _PIECE_ENTRIES // (X.nnz // n_rows + 1 if is_sparse else X.shape[1]))
    if n_rows <= min(share, most, size):
        walk_piece(slice(0, n_rows))
    else:
        workers.map(walk_piece, spans(n_rows, min(share, most, size)))


def _dense_rows(X: Array, rows: Any) -> Array:
    """Read-only, so that the kernel compiles once for float32 and once for float64."""
    block = np.ascontiguousarray(X[rows])
    block.flags.writeable = False
    return block


def _sparse_rows(X: Matrix, rows: slice) -> _SparseRows:
    starts = X.indptr[rows.start : rows.stop + 1].astype(np.int64)
    first, stop = int(starts[0]), int(starts[-1])
    in_a_set = (stop - first) * _SET // max(len(starts), _SET)
    return _SparseRows(
        starts - first,
        X.indices[first:stop].astype(np.int64),
        X.data[first:stop].astype(np.float64),
        np.zeros(1 << min(in_a_set.bit_length() + 3, _MOST_SLOT_BITS), np.uint64),
        np.empty((_SET, 2), np.uint64),
    )


@jit(allocates=False)
def _walk(
    trees: Trees,
    first: int,
    stop: int,
    dense: Array | None,
    csr: _SparseRows | None,
    numbers: Array,
    tally: _Tally,
    scratch: Array,
) -> None:
    """The trees first … stop − 1, on the rows of these `numbers`, which are `dense` or `csr`."""
    at, moving, chosen = scratch, scratch[3 * _BLOCK :], scratch[4 * _BLOCK :]
    if dense is not None:
        for t in range(first, stop):
            for top in range(0, len(numbers), _BLOCK):
                count = _choose_rows(tally.in_bag, t, numbers[top : top + _BLOCK], chosen)
                # The descent uses its list up.
                for i in range(count):
                    moving[i] = chosen[i]
                _descend(trees, t, dense[top : top + _BLOCK], moving, count, at)
                _record(trees, t, top, chosen[:count], at, tally)
    if csr is not None:
        for top in range(0, len(numbers), _SET):
            count = size = min(_SET, len(numbers) - top)
            _note_entries(csr, top, size)
            for t in range(first, stop):
                if t == first or len(tally.in_bag):
                    count = _choose_rows(tally.in_bag, t, numbers[top : top + _SET], chosen)
                _descend_as_set(trees, t, csr, top, chosen[:count], at)
                _record(trees, t, top, chosen[:count], at, tally)
            for column in csr.columns[csr.starts[top] : csr.starts[top + size]]:
                csr.stored[_slot(csr, column)] = 0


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
            right = np.uint32(x > threshold[node])
            if np.isnan(x):
                right = np.uint32(rule[node] & MISSING_LEFT == 0)
            elif any_categories and rule[node] & BY_CATEGORY:
                first, code = np.uint64(threshold[node]), np.uint64(np.int64(x))
                right = np.uint32(not in_subset(trees.subsets, first, rule[node], code))
            here[k] = child = max(np.uint32(left[node] + right), node)
            kept_at[k] = kept
            kept += left[child] != 0
        # Rows wait in their leaves until it pays to drop them. That has a loop of its own, because
        # loads may wait for the addresses of earlier stores.
        if 4 * kept < 3 * n_moving:
            for k in range(n_moving):
                row, node, place = moving[k], here[k], kept_at[k]
                at[row] = here[place] = node
                moving[place] = row
            n_moving = kept


@jit(internal=True, allocates=False)
def _note_entries(X: _SparseRows, top: int, size: int) -> None:
    for i in range(size):
        for column in X.columns[X.starts[top + i] : X.starts[top + i + 1]]:
            X.stored[_slot(X, column)] |= _ONE << np.uint64(i)


@jit(internal=True, allocates=False)
def _descend_as_set(
    trees: Trees, t: int, X: _SparseRows, top: int, chosen: Array, at: Array
) -> None:
    """Leave in at[i] the leaf of tree t for row top + i, for the `chosen` i."""
    root, rows, n_pending = trees.start[t], np.uint64(0), 1
    left, feature = trees.left[root:], trees.feature[root:]
    threshold, rule = trees.threshold[root:], trees.rule[root:]
    for k in range(len(chosen)):
        rows |= _ONE << chosen[k]
    X.pending[0, 0], X.pending[0, 1], is_first = 0, rows, True
    while n_pending:
        n_pending -= 1
        node, rows = X.pending[n_pending, 0], X.pending[n_pending, 1]
        while left[node]:
            column, unread = np.int64(feature[node]), rows & X.stored[_slot(X, feature[node])]
            right = rows & ~unread if threshold[node] < 0 else np.uint64(0)
            while unread:
                i = lowest_bit(unread)
                x = _entry(X, top + np.int64(i), column)
                gap_right = np.isnan(x) and rule[node] & MISSING_LEFT == 0
                right |= np.uint64((x > threshold[node]) | gap_right) << i
                unread &= unread - _ONE
            node = np.uint64(left[node])
            if right == rows:
                node += _ONE
            elif right:
                X.pending[n_pending, 0], X.pending[n_pending, 1] = node + _ONE, right
                n_pending, rows = n_pending + 1, rows ^ right
        # Most rows share one leaf. So all get the first, and the later leaves take theirs.
        for k in range(_SET * is_first):
            at[k] = node
        rows, is_first = rows * np.uint64(not is_first), False
        while rows:
            at[lowest_bit(rows)] = node
            rows &= rows - _ONE


@jit(internal=True, allocates=False, inline=True)
def _slot(X: _SparseRows, column: Any) -> Any:
    return (np.uint64(column) * STRIDE) >> np.uint64(40) & np.uint64(len(X.stored) - 1)


@jit(internal=True, allocates=False, inline=True)
def _entry(X: _SparseRows, row: Any, column: Any) -> float:
    """By bisection. The row has at least one entry."""
    place, remaining = np.uint64(X.starts[row]), np.uint64(X.starts[row + 1] - X.starts[row])
    while remaining > _ONE:
        half = remaining >> _ONE
        place += half * np.uint64(X.columns[place + half] <= column)
        remaining -= half
    return float(X.values[place]) if X.columns[place] == column else 0.0


@jit(internal=True, allocates=False)
def _choose_rows(in_bag: Array, t: int, numbers: Array, chosen: Array) -> int:
    """List and count the rows that tree t has not `in_bag`."""
    count = 0
    for i in range(len(numbers)):
        chosen[np.uint64(count)], row = i, numbers[i]
        count += 1 if len(in_bag) == 0 else 1 - ((in_bag[t, np.uint64(row >> 3)] >> (row & 7)) & 1)
    return count


@jit(internal=True, allocates=False)
def _record(trees: Trees, t: int, top: int, chosen: Array, at: Array, tally: _Tally) -> None:
    value, sums, width = trees.value[trees.start[t] :], tally.sums[top:], trees.value.shape[1]
    if len(tally.leaves):
        for row in range(len(chosen)):
            tally.leaves[top + row, t] = at[row]
    elif len(tally.voters):
        _add_votes(value, chosen, at, sums, tally.voters[top:], tally.scale)
    elif width < _FEW_VALUES:
        for k in range(width):
            target = np.uint64((t * width + k) % sums.shape[1])
            for row in range(len(chosen)):
                sums[row, target] += value[at[row], k]
    else:
        for row in range(len(chosen)):
            total, own = sums[row], value[at[row]]
            for k in range(width):
                total[k] += own[k]


@jit(internal=True, allocates=False)
def _add_votes(
    value: Array, chosen: Array, at: Array, sums: Array, voters: Array, scale: float
) -> None:
    compile_small()
    width = np.uint64(value.shape[1])
    for row in chosen:
        is_first, own, total = voters[row] == 0, value[at[row]], sums[row]
        for k in range(width):
            total[k] = origin = own[k] if is_first else total[k]
            total[width + k] += own[k] - origin
            total[width + width + k] += ((own[k] - origin) * scale) ** 2
        voters[row] += 1
