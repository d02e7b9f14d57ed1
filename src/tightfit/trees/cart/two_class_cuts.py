"""Gini cuts of two classes, eight cuts at a time.

Two counts are packed into one integer: a number of draws in its lowest FIELD bits, and the second
class's part of it in the next FIELD bits. One addition adds both. Higher bits are ignored.

A cut's key is an integer that sorts as its gain does. Its last byte is 255 less the last code on
the left, so the greatest key names the best cut, and the lowest of equal ones.
"""

from typing import Any

from llvmlite import ir

from tightfit.core.compile import intrinsic, numba_types

FIELD = 21
FIELD_MASK = (1 << FIELD) - 1
LANES = 8

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_SHORTS, _LONGS = ir.VectorType(_INT32, LANES), ir.VectorType(_INT64, LANES)
_REALS = ir.VectorType(ir.DoubleType(), LANES)


@intrinsic
def best_among_bins(_context: Any, bins: Any, _n_bins: Any, _total: Any) -> Any:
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
def best_among_rows(_context: Any, codes: Any, counts: Any, _n_rows: Any, _total: Any) -> Any:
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


@intrinsic
def gain_of(_context: Any, _key: Any) -> Any:
    """The cut's gain times half the node's weight, to 13 digits."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.and_(arguments[0], _INT64(-256)), ir.DoubleType())

    return numba_types.float64(numba_types.int64), emit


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
