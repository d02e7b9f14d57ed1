"""`depth_first` for the commonest forest: two classes, Gini, counted rows and byte bins.

It draws the same columns and takes the same cuts, in under half the time. A row is packed into one
integer: its number of draws in the lowest FIELD bits, the second class's part of those in the next
FIELD bits, and then its own number. So nothing is gathered, and one addition adds both counts.

Cuts are scored eight at a time. A cut's key is an integer that sorts as its gain does. Its last
byte is 255 less the last code on the left, so the greatest key names the lowest of the best cuts.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from tightfit.core.compile import intrinsic, jit, numba_types
from tightfit.core.types import Array
from tightfit.trees.binning import BinnedColumns, threshold_between
from tightfit.trees.cart.depth_first import (
    CONSTANT,
    PENDING,
    TIE,
    WORK_PER_CALL,
    CartLimits,
    TreeBuffers,
    add_children,
    draw_feature,
    is_perfect,
    next_node,
    set_aside,
)
from tightfit.trees.nodes import MISSING_LEFT

FIELD = 21
FIELD_MASK = (1 << FIELD) - 1
LANES = 8
MOST_DRAWS = FIELD_MASK
MOST_ROWS = 1 << (63 - 2 * FIELD)
# Up to this many rows are compared in pairs.
_FEW = 64

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_SHORTS, _LONGS = ir.VectorType(_INT32, LANES), ir.VectorType(_INT64, LANES)
_REALS = ir.VectorType(ir.DoubleType(), LANES)


class PackedRows(NamedTuple):
    """`rows` and `spare_rows` stand in for the tree's. `bins` is all zero between uses."""

    rows: Array
    spare_rows: Array
    few_codes: Array
    bins: Array


def empty_packed_rows(n_rows: int) -> PackedRows:
    """Room for a tree on all the rows."""
    return PackedRows(*(np.zeros(size, np.int64) for size in (n_rows, n_rows, _FEW + LANES, 256)))


@jit(allocates=False)
def pack_rows(tree: TreeBuffers, packed: PackedRows, weight: Array, label: Array) -> int:
    """List the rows that have a weight, and return how many they are."""
    n_rows = total = 0
    for row in range(len(weight)):
        times = int(weight[row])
        counts = (times * int(np.int64(label[row]))) << FIELD | times
        packed.rows[np.uint64(n_rows)] = row << 2 * FIELD | counts
        total += counts
        n_rows += times > 0
    _write_leaf(tree, np.int64(0), total, n_rows)
    return n_rows


@jit(allocates=False)
def advance(
    tree: TreeBuffers, columns: BinnedColumns, limits: CartLimits, packed: PackedRows
) -> None:
    """Work on pending nodes until none is left, or Ctrl-C is due a chance."""
    work = 0
    while tree.sizes[PENDING] > 0 and work < WORK_PER_CALL:
        at, first, stop, depth = next_node(tree)
        if tree.impurity[at] <= 0 or depth >= limits.max_depth or stop - first < limits.split_count:
            continue
        rows, whole = packed.rows[first:stop], tree.weight[at]
        total = int(tree.value[at, 1] * whole + 0.5) << FIELD | int(whole)
        work += len(rows) * limits.max_features
        j, below = _choose_split(tree, at, columns, rows, total, limits, packed)
        if j < 0:
            continue
        n_left, left, lowest_right = _partition(columns, j, below, rows, packed)
        tree.feature[at] = j
        tree.threshold[at] = threshold_between(columns, j, below, lowest_right)
        tree.rule[at] = MISSING_LEFT * (2 * (left & FIELD_MASK) > total & FIELD_MASK)
        add_children(tree, at, first, first + n_left, stop, depth + 1)
        _write_leaf(tree, np.int64(tree.left[at]), left, n_left)
        _write_leaf(tree, np.int64(tree.left[at]) + 1, total - left, len(rows) - n_left)


@jit(internal=True, allocates=False, inline=True)
def _write_leaf(tree: TreeBuffers, at: Any, counts: Any, count: int) -> None:
    whole, part, node = counts & FIELD_MASK, counts >> FIELD & FIELD_MASK, np.uint64(at)
    first, second = (whole - part) / whole, part / whole
    tree.value[node, 0], tree.value[node, 1] = first, second
    tree.impurity[node], tree.weight[node], tree.count[node] = 2 * first * second, whole, count
    tree.left[node] = tree.feature[node] = tree.threshold[node] = tree.rule[node] = 0


@jit(internal=True, allocates=False, inline=True)
def _choose_split(
    tree: TreeBuffers,
    at: int,
    columns: BinnedColumns,
    rows: Array,
    total: int,
    limits: CartLimits,
    packed: PackedRows,
) -> tuple[int, int]:
    """The best of `max_features` random columns that vary, or −1, and its last bin on the left."""
    best, tie = -math.inf, TIE * tree.impurity[at] * tree.weight[at]
    chosen, best_key, varying, scale = -1, 0, 0, 2 / tree.weight[at]
    for drawn in range(tree.sizes[CONSTANT], len(tree.features)):
        if varying == limits.max_features or is_perfect(best, tie):
            break
        j = draw_feature(tree.features, drawn, tree.random)
        key = _best_cut(columns, j, rows, total, packed)
        set_aside(tree, drawn, key == 0)
        if key == 0:
            continue
        varying += 1
        # By a mask, since a branch here is mispredicted, and late.
        better = -int(scale * _gain_of(key) > best + tie)
        chosen, best_key = chosen ^ (chosen ^ j) & better, best_key ^ (best_key ^ key) & better
        best = scale * _gain_of(best_key)
    return chosen if best + tie >= limits.least_gain else -1, ~best_key & 255


@jit(internal=True, allocates=False, inline=True)
def _code(column: Array, row: int) -> Any:
    return column[np.uint64(row >> 2 * FIELD)]


@jit(internal=True, allocates=False, inline=True)
def _best_cut(columns: BinnedColumns, j: int, rows: Array, total: int, packed: PackedRows) -> int:
    """The greatest key of column j, which is zero if it is constant."""
    column, bins = columns.codes.narrow[j], packed.bins
    if len(rows) <= _FEW:
        first, differences = _code(column, rows[0]), np.uint64(0)
        for i in range(len(rows)):
            code = packed.few_codes[i] = _code(column, rows[i])
            differences |= code ^ first
        if not differences:
            return 0
        return int(_best_among_rows(packed.few_codes, rows, len(rows), total))
    for quartet in range(len(rows) >> 2):
        a, b, c, d = _four(rows, quartet)
        e, f, g, h = _code(column, a), _code(column, b), _code(column, c), _code(column, d)
        bins[e] += a
        bins[f] += b
        bins[g] += c
        bins[h] += d
    for row in rows[len(rows) & ~3 :]:
        bins[_code(column, row)] += row
    return int(_best_among_bins(bins, columns.n_bins[j], total))


@jit(internal=True, allocates=False, inline=True)
def _four(rows: Array, quartet: int) -> tuple[int, int, int, int]:
    """Four rows are read before any is written: a load may wait for earlier stores' addresses."""
    i = np.uint64(4 * quartet)
    return rows[i], rows[i + np.uint64(1)], rows[i + np.uint64(2)], rows[i + np.uint64(3)]


@jit(internal=True, allocates=False, inline=True)
def _partition(
    columns: BinnedColumns, j: int, below: int, rows: Array, packed: PackedRows
) -> tuple[int, int, int]:
    """Put the rows that go left first. Returns their number, their counts, and the next code."""
    column, spare = columns.codes.narrow[j], packed.spare_rows
    n_left = left = 0
    beyond = 255
    for i in range(len(rows)):
        row = rows[i]
        excess = int(np.int64(_code(column, row))) - below - 1
        goes_left = excess >> 63
        rows[np.uint64(n_left)] = spare[np.uint64(i - n_left)] = row
        n_left, left = n_left - goes_left, left + (row & goes_left)
        beyond = min(beyond, (excess | goes_left) & 255)
    for i in range(len(rows) - n_left):
        rows[np.uint64(n_left + i)] = spare[i]
    return n_left, left, below + 1 + beyond


@intrinsic
def _best_among_bins(_context: Any, bins: Any, _n_bins: Any, _total: Any) -> Any:
    """The greatest key for a histogram, which is read up to a multiple of LANES and left zero."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = context.make_array(bins)(context, builder, arguments[0]).data
        n_bins, total = arguments[1:]

        def step(first: Any, before: Any, best: Any) -> tuple[Any, Any]:
            place = _lanes_at(builder, data, first)
            left = builder.load(place, align=8)
            builder.store(_LONGS(0), place, align=8)
            for shift in (1, 2, 4):
                moved = _SHORTS([LANES + lane - shift for lane in range(LANES)])
                left = builder.add(left, builder.shuffle_vector(_LONGS(0), left, moved))
            left = builder.add(left, before)
            codes = builder.add(_spread(builder, first), _LONGS(list(range(LANES))))
            last = builder.shuffle_vector(left, left, _SHORTS(LANES - 1))
            return last, _greater(builder, best, _keys(builder, left, codes, total))

        return _greatest(builder, _loop(builder, n_bins, LANES, step, 2)[1])

    return numba_types.int64(bins, numba_types.int64, numba_types.int64), emit


@intrinsic
def _best_among_rows(_context: Any, codes: Any, counts: Any, _n_rows: Any, _total: Any) -> Any:
    """The greatest key for a few rows, each compared with each: no sorting and no histogram.

    `codes` is read up to a multiple of LANES. Any byte there is harmless: it cuts as the nearest
    code below it does, and loses the tie.
    """

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        code_data = context.make_array(codes)(context, builder, arguments[0]).data
        count_data = context.make_array(counts)(context, builder, arguments[1]).data
        n_rows, total = arguments[2:]

        def step(first: Any, best: Any) -> tuple[Any]:
            cuts = builder.load(_lanes_at(builder, code_data, first), align=8)

            def add_row(row: Any, left: Any) -> tuple[Any]:
                code, packed = (
                    _spread(builder, builder.load(builder.gep(data, [row])))
                    for data in (code_data, count_data)
                )
                on_left = builder.icmp_signed("<=", code, cuts)
                return (builder.select(on_left, builder.add(left, packed), left),)

            (left,) = _loop(builder, n_rows, 1, add_row, 1)
            return (_greater(builder, best, _keys(builder, left, cuts, total)),)

        return _greatest(builder, _loop(builder, n_rows, LANES, step, 1)[0])

    return numba_types.int64(codes, counts, numba_types.int64, numba_types.int64), emit


@jit(internal=True, allocates=False, inline=True)
def _gain_of(key: int) -> Any:
    """The cut's gain times half the node's weight, to 13 digits."""
    return np.int64(key & -256).view(np.float64)


def _keys(builder: Any, left: Any, codes: Any, total: Any) -> Any:
    """With w and p of the node's W and P on the left, (pW − wP)² / w(W − w). Zero if no cut."""
    weight, part = _fields(builder, left)
    whole, whole_part = _fields(builder, _spread(builder, total))
    excess = builder.fsub(builder.fmul(part, whole), builder.fmul(weight, whole_part))
    sizes = builder.fmul(weight, builder.fsub(whole, weight))
    gain = builder.bitcast(builder.fdiv(builder.fmul(excess, excess), sizes), _LONGS)
    key = builder.xor(builder.or_(gain, _LONGS(255)), codes)
    return builder.select(builder.fcmp_ordered(">", sizes, _REALS(0.0)), key, _LONGS(0))


def _fields(builder: Any, counts: Any) -> list[Any]:
    """By way of 32 bits, which every processor converts in vectors."""
    return [
        builder.sitofp(builder.and_(builder.trunc(bits, _SHORTS), _SHORTS(FIELD_MASK)), _REALS)
        for bits in (counts, builder.lshr(counts, _LONGS(FIELD)))
    ]


def _loop(builder: Any, stop: Any, stride: int, step: Any, n_carried: int) -> Any:
    """carried = step(i, *carried), from vectors of zeros. It runs at least once."""
    entry, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    starts = [_INT64(0), *[_LONGS(0)] * n_carried]
    current = [builder.phi(start.type) for start in starts]
    carried = step(*current)
    following = builder.add(current[0], _INT64(stride))
    for value, start, then in zip(current, starts, [following, *carried], strict=True):
        value.add_incoming(start, entry)
        value.add_incoming(then, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
    builder.position_at_end(after)
    return carried


def _lanes_at(builder: Any, data: Any, first: Any) -> Any:
    return builder.bitcast(builder.gep(data, [first]), _LONGS.as_pointer())


def _spread(builder: Any, value: Any) -> Any:
    one = builder.insert_element(_LONGS(0), value, _INT32(0))
    return builder.shuffle_vector(one, one, _SHORTS(0))


def _greater(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.icmp_signed(">", first, second), first, second)


def _greatest(builder: Any, keys: Any) -> Any:
    for flip in (4, 2, 1):
        swapped = _SHORTS([lane ^ flip for lane in range(LANES)])
        keys = _greater(builder, keys, builder.shuffle_vector(keys, keys, swapped))
    return builder.extract_element(keys, _INT32(0))
