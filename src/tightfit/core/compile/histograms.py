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

_WORD = ir.IntType(64)
_PAIR = ir.VectorType(_WORD, 2)


def _pair_at(builder: Any, words: Any, index: Any) -> Any:
    return builder.gep(builder.bitcast(words, _PAIR.as_pointer()), [index])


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
def copy_record(_context: Any, target: Any, source: Any) -> Any:
    """Assigning a record spells out each of its bytes, which is slow to compile and to run."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        cgutils.raw_memcpy(builder, *arguments, _WORD(1), source.size)

    return numba_types.void(target, source), emit
