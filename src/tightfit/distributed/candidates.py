"""The rows that travel for a kernel machine, and the workers' search for more of them."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from operator import add
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.distributed.blocks import Block
from tightfit.distributed.rows import Rows
from tightfit.kernel.svm.one_vs_one import class_pairs
from tightfit.kernel.svm.problem.checker import Machine, audit
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.numerics.kernels.formulas import Kernel
from tightfit.numerics.row_blocks import merge_each

# A row's name is its block's number times this, plus its place in the block.
_BLOCK = 2**36


@dataclass(frozen=True)
class Candidates:
    """Rows with their names. Where not all can travel, those of the highest `priority` do."""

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
        return type(self)(*(_stack(*pair) for pair in columns))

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


class Slack(NamedTuple):
    """Each machine's loss over all rows, what rounding may add, and the worst outsider's ξ."""

    loss: Array
    allowance: Array
    violation: Array


class Search:
    """Passes over rows whose y is a class code. `costs` is C times each class's weight."""

    def __init__(self, rows: Rows, costs: Array) -> None:
        self._rows, self._costs = rows, costs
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
    ) -> tuple[Slack, Candidates]:
        """The machines' slack, and some rows inside a margin that are not `known` yet."""
        costs, names = self._costs, known.names

        def search(block: Block) -> tuple[Array, Array, Array, Candidates, list[int]]:
            outside = ~np.isin(_names(block), names)
            figures, short = np.zeros((3, len(machines))), np.zeros(len(outside), bool)
            for k, pair in enumerate(class_pairs(len(costs))):
                rows, *figures[:2, k], shortfall = _slack(block, kernel, machines[k], pair, costs)
                figures[2, k] = shortfall[outside[rows]].max(initial=0.0)
                short[rows] |= shortfall > 0
            found = Candidates.of(block, at_random(block) * (short & outside)).best(each)
            return figures[0], figures[1], figures[2], found, [_checksum(block)]

        merge = merge_each(add, add, np.maximum, lambda a, b: (a + b).best(each), add)
        loss, allowance, violation, found, checksums = self._rows.sum(search, merge)
        self._require_unchanged(checksums)
        return Slack(loss, allowance, violation), found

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


def _slack(
    block: Block, kernel: Kernel, machine: Machine, pair: tuple[int, int], costs: Array
) -> tuple[Array, float, float, Array]:
    """The block's rows of these two classes, their loss, its allowance, and each one's ξ."""
    cost = costs[block.y] * block.weight
    rows = np.flatnonzero(np.isin(block.y, pair) & (cost > 0))
    if not len(rows):
        return rows, 0.0, 0.0, np.empty(0)
    sign = np.where(block.y[rows] == pair[0], 1.0, -1.0)
    hinges = Hinges(np.arange(len(rows)), sign, sign, cost[rows])
    found = audit(kernel, machine, block.X[rows], hinges, Workers())
    shortfall = hinges.shortfall(found.scores + machine.intercept)
    loss = hinges.loss(shortfall)
    return rows, loss, hinges.loss(shortfall + found.score_error) - loss, shortfall


def _names(block: Block) -> Array:
    return np.asarray(block.number * _BLOCK + block.places.astype(np.int64))


def _checksum(block: Block) -> int:
    X, total = block.X, 0
    for values in (
        *((X.data, X.indices, X.indptr) if sparse.issparse(X) else [X]),
        block.y,
        block.weight,
    ):
        total = zlib.crc32(np.ascontiguousarray(values).data, total)
    return total


def _stack(first: Matrix, second: Matrix) -> Matrix:
    if sparse.issparse(first):
        return sparse.vstack([first, second], format="csr")
    return np.concatenate([first, second])
