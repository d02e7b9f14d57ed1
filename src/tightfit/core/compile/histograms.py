"""The inner loops of boosting, which the compiler neither unrolls nor vectorises by itself.

A histogram is a run of pairs of int64: a gradient, and a Hessian above a count of rows.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from tightfit.core.compile.decorator import intrinsic, numba_types
from tightfit.core.compile.intrinsics import row_start

MOST_COLUMNS = 16
# Adding this to a float below 2⁵¹ leaves the nearest integer in its low bits. Unlike a conversion,
# that vectorises on every machine.
ROUNDER = 1.5 * 2.0**52
ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))

_WORD, _INT32 = ir.IntType(64), ir.IntType(32)
_PAIR = ir.VectorType(_WORD, 2)
_WORDS, _REALS = ir.VectorType(_WORD, 4), ir.VectorType(ir.DoubleType(), 4)


def _pair_at(builder: Any, words: Any, index: Any) -> Any:
    return builder.gep(builder.bitcast(words, _PAIR.as_pointer()), [index])


def _pick(builder: Any, first: Any, second: Any, *lanes: int) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, 4)(list(lanes)))


def _in_lanes(builder: Any, *values: Any) -> Any:
    vector = ir.VectorType(values[0].type, 4)(ir.Undefined)
    for lane in range(4):
        vector = builder.insert_element(vector, values[lane % len(values)], _INT32(lane))
    return vector


@intrinsic
def add_two_rows(
    _context: Any, sums: Any, first_word: Any, codes: Any, pairs: Any, _places: Any, _rows: Any
) -> Any:
    """Add the pairs of two `rows` to their bins in up to MOST_COLUMNS columns.

    `places` is the word at which `sums` begins, the number of columns, and the length of a row of
    `codes`. That and `first_word` begin at the first of the columns.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        sums, first_word, codes, pairs = (
            row_start(context, builder, kind, array, _WORD(0))
            for kind, array in zip(signature.args[:4], arguments, strict=False)
        )
        (base, width, stride), rows = (cgutils.unpack_tuple(builder, one) for one in arguments[4:])
        sums, done = builder.gep(sums, [builder.neg(base)]), builder.append_basic_block()
        own_codes = [builder.gep(codes, [builder.mul(row, stride)]) for row in rows]
        own_pairs = [builder.load(_pair_at(builder, pairs, row), align=8) for row in rows]
        for j in map(_WORD, range(MOST_COLUMNS)):
            more = builder.append_basic_block()
            builder.cbranch(builder.icmp_signed("<", j, width), more, done)
            builder.position_at_end(more)
            column = builder.gep(sums, [builder.load(builder.gep(first_word, [j]))])
            bins = [builder.zext(builder.load(builder.gep(own, [j])), _WORD) for own in own_codes]
            for code, pair in zip(bins, own_pairs, strict=True):
                place = _pair_at(builder, column, code)
                builder.store(builder.add(builder.load(place, align=8), pair), place, align=8)
        builder.branch(done)
        builder.position_at_end(done)

    places, rows = (numba_types.UniTuple(numba_types.int64, size) for size in (3, 2))
    return numba_types.void(sums, first_word, codes, pairs, places, rows), emit


@intrinsic
def largest_spread(_context: Any, sums: Any, _wholes: Any, _reals: Any) -> Any:
    """The largest (G − mean·H)² / (H·(total − H)) of the cuts between two of at least two bins.

    G and H are the sums on either side, with l2 added to H. `wholes` has the number of bins, a
    further pair on the left, the bits of the count, and the fewest and most rows of a side.
    `reals` has l2, mean, total and the least denominator. Two lanes come from each end.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = row_start(context, builder, signature.args[0], arguments[0], _WORD(0))
        (n_bins, *start, bits, fewest, most), reals = (
            cgutils.unpack_tuple(builder, one) for one in arguments[1:]
        )
        l2, mean, total, least = (_in_lanes(builder, real) for real in reals)
        mask = builder.sub(builder.shl(_WORD(1), bits), _WORD(1))
        mask, bits, fewest, most = (_in_lanes(builder, one) for one in (mask, bits, fewest, most))
        running = cgutils.alloca_once_value(builder, _in_lanes(builder, *start, _WORD(0), _WORD(0)))
        top = cgutils.alloca_once_value(builder, _REALS([0.0] * 4))

        def advance(b: Any) -> Any:
            ends = b, builder.sub(builder.sub(n_bins, _WORD(1)), b)
            low, high = (builder.load(_pair_at(builder, words, end), align=8) for end in ends)
            value = builder.add(builder.load(running), _pick(builder, low, high, 0, 1, 2, 3))
            builder.store(value, running)
            return value

        def as_reals(wholes: Any) -> Any:
            shifted = builder.bitcast(builder.add(wholes, _WORDS([ROUNDER_BITS] * 4)), _REALS)
            return builder.fsub(shifted, _REALS([ROUNDER] * 4))

        with cgutils.for_range(
            builder, builder.lshr(builder.add(n_bins, _WORD(2)), _WORD(2))
        ) as step:
            even = builder.shl(step.index, _WORD(1))
            both = advance(even), advance(builder.add(even, _WORD(1)))
            gradient, packed = _pick(builder, *both, 0, 4, 2, 6), _pick(builder, *both, 1, 5, 3, 7)
            hessian = builder.fadd(as_reals(builder.lshr(packed, bits)), l2)
            product = builder.fmul(mean, hessian, flags=["contract"])
            excess = builder.fsub(as_reals(gradient), product, flags=["contract"])
            below = builder.fmul(hessian, builder.fsub(total, hessian))
            spread, count = (
                builder.fdiv(builder.fmul(excess, excess), below),
                builder.and_(packed, mask),
            )
            fits = builder.and_(
                builder.icmp_signed(">=", count, fewest), builder.icmp_signed("<=", count, most)
            )
            fits = builder.and_(fits, builder.fcmp_ordered(">=", below, least))
            spread, best = builder.select(fits, spread, _REALS([0.0] * 4)), builder.load(top)
            builder.store(
                builder.select(builder.fcmp_ordered(">", spread, best), spread, best), top
            )
        best = builder.load(top)
        for lanes in ((2, 3, 0, 1), (1, 0, 3, 2)):
            other = _pick(builder, best, best, *lanes)
            best = builder.select(builder.fcmp_ordered(">", other, best), other, best)
        return builder.extract_element(best, _INT32(0))

    wholes = numba_types.UniTuple(numba_types.int64, 6)
    return numba_types.float64(sums, wholes, numba_types.UniTuple(numba_types.float64, 4)), emit


@intrinsic
def copy_record(_context: Any, target: Any, source: Any) -> Any:
    """Assigning a record spells out each of its bytes, which is slow to compile and to run."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        cgutils.raw_memcpy(builder, *arguments, _WORD(1), source.size)

    return numba_types.void(target, source), emit
