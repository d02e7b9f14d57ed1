"""The rows that travel for a kernel machine, and the workers' search for more of them."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from operator import add
from typing import Self

import numpy as np

from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.distributed.blocks import Block
from tightfit.distributed.rows import DaskRows
from tightfit.kernel.model import stack_rows
from tightfit.kernel.svm.one_vs_one import class_pairs
from tightfit.kernel.svm.problem import Hinges, Machine, check_machine
from tightfit.numerics.kernels.formulas import Kernel
from tightfit.numerics.row_blocks import merge_each
from tightfit.proof.rounding import PAIRWISE_ERROR

# A row's name is its block's number times this, plus its place in the block.
_BLOCK = 2**36


@dataclass(frozen=True)
class Candidates:
    """DaskRows with their names. Where not all can travel, those of the highest `priority` do."""

    names: Array
    X: Matrix
    codes: Array
    weight: Array
    priority: Array

    @classmethod
    def of(cls, block: Block, priority: Array) -> Self:
        """The block's rows whose priority is above zero."""
        return cls(_names(block), block.X, block.y, block.weight, priority).take(priority > 0)

    def __len__(self) -> int:
        return len(self.names)

    def __add__(self, other: Self) -> Self:
        columns = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(stack_rows(*pair) for pair in columns))

    def take(self, wanted: Array) -> Self:
        kept = np.flatnonzero(wanted)
        return type(self)(*(values[kept] for values in vars(self).values()))

    def best(self, each: int) -> Self:
        """At most so many of each class."""
        order = np.lexsort((-self.priority, self.codes))
        codes, rank = self.codes[order], np.empty(len(order))
        rank[order] = np.arange(len(order)) - np.searchsorted(codes, codes)
        return self.take(rank < each)

    def positions(self, sizes: list[int]) -> Array:
        """Where each stands among all rows, given the sizes of the blocks."""
        numbers, places = np.divmod(self.names, _BLOCK)
        return np.asarray(np.cumsum([0, *sizes])[numbers] + places)


class CandidateSearch:
    """Passes over rows whose y is a class code."""

    def __init__(self, rows: DaskRows, C: float) -> None:
        self._rows, self._C = rows, C
        self._checksums: list[int] = []

    def gather(self, priority: Callable[[Block], Array], each: int) -> Candidates:
        """The rows of highest priority in each class."""
        gathered: tuple[Candidates, list[int]] = self._rows.sum(
            lambda block: (Candidates.of(block, priority(block)).best(each), [_checksum(block)]),
            merge_each(lambda a, b: (a + b).best(each), add),
        )
        found, checksums = gathered
        self._require_unchanged(checksums)
        return found

    def violators(
        self, kernel: Kernel, machines: list[Machine], known: Candidates, each: int
    ) -> tuple[Array, Array, Candidates]:
        """Each machine's `_sums` and the worst ξ of a row that is not `known`; some such rows."""
        C, names, pairs = self._C, known.names, class_pairs(len(self._rows.classes))

        def search(block: Block) -> tuple[Array, Array, Candidates, list[int]]:
            outside = ~np.isin(_names(block), names)
            sums, shortfalls = np.zeros((len(pairs), 4)), np.zeros(len(outside))
            worst = np.zeros(len(pairs))
            for k, pair in enumerate(pairs):
                if len(rows := np.flatnonzero(np.isin(block.y, pair))):
                    sums[k], shortfall = _sums(block.select(rows), kernel, machines[k], pair[0], C)
                    worst[k] = shortfall[outside[rows]].max(initial=0.0)
                    shortfalls[rows] = np.fmax(shortfalls[rows], shortfall)
            found = Candidates.of(block, at_random(block) * (shortfalls > 0) * outside).best(each)
            return sums, worst, found, [_checksum(block)]

        merge = merge_each(add, np.maximum, lambda a, b: (a + b).best(each), add)
        sums, worst, found, checksums = self._rows.sum(search, merge)
        self._require_unchanged(checksums)
        return sums, worst, found

    def _require_unchanged(self, checksums: list[int]) -> None:
        """A row that came twice under two names would raise the bound past the optimum."""
        if self._checksums not in ([], checksums):
            raise ValueError(
                "The rows changed, or changed places, between two passes. SVC names rows by their "
                "position: persist X and y, or write them to files first."
            )
        self._checksums = checksums


def at_random(block: Block) -> Array:
    """A priority above zero for each row, the same in every pass."""
    return 1 - np.random.default_rng(block.number).random(len(block.places))


def _sums(
    block: Block, kernel: Kernel, machine: Machine, positive: int, C: float
) -> tuple[Array, Array]:
    """(the loss, its part in the gap's scale, its allowance, the weight misclassified), and ξ."""
    sign = np.where(block.y == positive, 1.0, -1.0)
    hinges = Hinges(np.arange(len(sign)), sign, sign, C * block.weight)
    found = check_machine(kernel, machine, block.X, hinges, Workers())
    f = found.scores + machine.intercept
    loss, scale = hinges.objective(0.0, hinges.shortfall(f))
    most, _ = hinges.objective(0.0, hinges.shortfall(f) + found.score_error)
    # The blocks' sums are added pairwise too.
    allowance = most * (1 + 2 * PAIRWISE_ERROR) - loss
    wrong = block.weight @ ((f > 0) != (sign > 0))
    return np.array([loss, scale, allowance, wrong]), hinges.shortfall(f)


def _names(block: Block) -> Array:
    return np.asarray(block.number * _BLOCK + block.places.astype(np.int64))


def _checksum(block: Block) -> int:
    return zlib.crc32(block.keys.tobytes() + block.weight.tobytes())
