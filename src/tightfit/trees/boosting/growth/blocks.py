"""Growing a tree on rows that lie apart: each block sums histograms, and one place searches them.

A pass over the blocks is slow, so it serves every leaf that may yet be split. The sums are integers
in the same units everywhere, so the tree is the one that `HistogramGrower` would grow.
"""

import heapq
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.arrays import read_only
from tightfit.core.types import Array
from tightfit.trees.boosting.growth.grower import new_partition, scored_rows
from tightfit.trees.boosting.growth.planner import add_children, allow, begin_root
from tightfit.trees.boosting.growth.rounds import quantise, set_steps, update_scores
from tightfit.trees.boosting.growth.rows import accumulate, split_rows
from tightfit.trees.boosting.growth.splitter import RANKING_WORDS, search
from tightfit.trees.boosting.growth.state import NODE, BinnedTable, RowPartition, ScoredRows

# Every option is compiled, with the signatures that `HistogramGrower` has for that.
_RARE = np.zeros((0, 0), bool)


class CodedBlock(NamedTuple):
    """A block's codes, with the training rows first. `weight` is one number if all are equal."""

    by_row: Array
    y: Array
    weight: Array
    n_training: int
    number: int


def add_round(plan: Array, trees: list[Array], block: CodedBlock, state: Any) -> tuple[Any, ...]:
    """A block's next state: its scores with these trees added, and each output's `totals`."""
    scores = state[0]
    rows, totals = _rows(block, scores.copy()), np.empty((len(scores), 4))
    for output, nodes in enumerate(trees):
        own = _plan_for(block, plan, output - len(trees))
        parts = _route(block, rows, own, nodes)
        own["n_trees"], own["n_nodes"] = own["n_trees"] + 1, len(nodes)
        _differentiate(rows, parts, nodes.copy(), own, _RARE)
    for output in range(len(scores)):
        _differentiate(rows, *_no_tree(), _plan_for(block, plan, output), _RARE)
        totals[output] = rows.totals.sum(axis=0)
    return rows.scores, totals


def sum_nodes(field_word: Array, asked: list[Any], block: CodedBlock, state: Any) -> Array:
    """A histogram for each leaf that is asked for. Each output has a plan, nodes and leaves."""
    rows, by_row = _rows(block, np.require(state[0], requirements="W")), block.by_row
    found = np.zeros((sum(len(leaves) for *_, leaves in asked), field_word[-1]), np.int64)
    sums, table = (
        iter(found),
        (read_only(by_row), field_word.copy(), np.array([0, by_row.shape[1]])),
    )
    for plan, nodes, leaves in asked:
        own = _plan_for(block, plan, 0)
        own["scored"] = False
        _differentiate(rows, *_no_tree(), own, _RARE)
        parts = _route(block, rows, own, nodes)
        for leaf in leaves:
            members = parts.order[0, nodes["depth"][leaf] & 1, slice(*parts.bounds[0, leaf, :2])]
            _accumulate(members, rows.pairs, *table, next(sums))
    return found


def _no_tree() -> tuple[RowPartition, Array]:
    return new_partition(0, 1, 1), np.zeros(1, NODE)


def _rows(block: CodedBlock, scores: Array) -> ScoredRows:
    weight = np.broadcast_to(block.weight, len(block.y))
    return scored_rows(block.y, weight, scores, np.empty(0))


def _plan_for(block: CodedBlock, plan: Array, later: int) -> Any:
    own = plan.copy()[0]
    own["n_training"], own["n_shares"], own["n_nodes"] = block.n_training, 1, 0
    own["n_trees"] += later
    # Each block draws its own sample.
    own["seed"] ^= np.uint64(block.number << 32)
    return own


def _route(block: CodedBlock, rows: ScoredRows, plan: Any, nodes: Array) -> RowPartition:
    parts = new_partition(len(block.y), 1, len(nodes))
    if plan["row_fraction"] < 1:
        rank = np.arange(block.n_training, dtype=np.uint32)
        rows = rows._replace(rank=rank, is_passive=np.ones(len(block.y), np.uint8))
    _quantise_and_split(rows, parts, read_only(block.by_row), nodes.copy(), plan, _RARE)
    return parts


@jit(allocates=False)
def _differentiate(
    rows: ScoredRows, parts: RowPartition, nodes: Array, plan: Any, rare: Any
) -> None:
    update_scores(rows, parts, nodes, plan, np.int64(0), rare)  # type: ignore[arg-type]


@jit(allocates=False)
def _quantise_and_split(
    rows: ScoredRows, parts: RowPartition, by_row: Array, nodes: Array, plan: Any, rare: Any
) -> None:
    # The root's sums come from its histogram, so a copy of a leaf can take these.
    quantise(rows, parts, plan, np.int64(0), nodes[-1], rare)  # type: ignore[arg-type]
    for index in range(len(nodes)):
        node = nodes[index]
        if node.left:
            split_rows(parts.order[0], parts.bounds[0], index, node, by_row[:, node.column])


@jit(allocates=False)
def _accumulate(
    members: Array, pairs: Array, by_row: Array, field_word: Array, span: Array, sums: Array
) -> None:
    accumulate(members, pairs, by_row, field_word, span, sums)


class PlannedTree:
    """A tree in the making. It splits leaves on trial, and at the end keeps the best of those.

    `wanted` lists the leaves whose histograms `take` is to get next, and is empty at the end.
    """

    def __init__(self, plan: Array, table: BinnedTable, interactions: Array) -> None:
        self.plan, self._table, self._interactions = plan, table, interactions
        self.wanted, self._nodes = [0], np.zeros(1, NODE)
        self._gains: dict[int, float] = {}
        self._histograms: dict[int, Array] = {}
        self._chosen: list[int] = []

    def request(self) -> tuple[Array, Array, Array]:
        """For `sum_nodes`. Only the branches that lead to the wanted leaves are split."""
        nodes, needed = self._nodes.copy(), np.zeros(len(self._nodes), bool)
        above = np.array(self.wanted, np.int64)
        while len(above := nodes["parent"][above[above > 0]]):
            needed[above] = True
        nodes["left"] *= needed
        return self.plan, nodes, np.array(self.wanted, np.int64)

    def take(self, histograms: Any) -> None:
        """Search the wanted leaves and their siblings, and split those that best-first would."""
        for leaf, sums in zip(self.wanted, histograms, strict=False):
            if leaf:
                parent = self._nodes["parent"][leaf]
                sibling = 2 * int(self._nodes["left"][parent]) + 1 - leaf
                self._search(sibling, self._histograms.pop(parent) - sums)
            else:
                total = sums[: self._table.field_word[1]].reshape(-1, 2).sum(axis=0)
                self._nodes["gradient"], self._nodes["packed"] = total
            self._search(leaf, np.array(sums))
        self._choose()

    def _search(self, node: int, sums: Array) -> None:
        allowed, ranking = np.ones(len(self._table.columns), bool), np.empty(RANKING_WORDS, int)
        arrays = self._table.columns, self._interactions, allowed, ranking
        _find_split(self._nodes, node, sums, self.plan[0], *arrays)
        if gain := float(self._nodes["gain"][node]):
            self._gains[node], self._histograms[node] = gain, sums

    def _choose(self) -> None:
        plan, self.wanted, self._chosen = self.plan[0], [], []
        waiting, mask = [(0.0, 0)] * (0 in self._gains), (1 << int(plan["count_bits"])) - 1
        while waiting and len(self._chosen) + 1 < plan["max_leaves"]:
            self._chosen.append(node := heapq.heappop(waiting)[1])
            if left := int(self._nodes["left"][node]):
                for child in {left, left + 1} & self._gains.keys():
                    heapq.heappush(waiting, (-self._gains[child], child))
                continue
            plan["splitting"], left = node, len(self._nodes)
            self._nodes = np.concatenate([self._nodes, np.zeros(2, NODE)], dtype=NODE)
            _split(self._nodes, plan)
            counts = self._nodes["packed"][left:] & mask
            is_last = len(self._chosen) + 1 == plan["max_leaves"]
            has_room = not is_last and self._nodes["depth"][left] < plan["max_depth"]
            if has_room and counts.max() >= plan["min_split"]:
                self.wanted.append(left + int(counts.argmin()))

    def nodes(self) -> Array:
        """The complete tree."""
        left = self._nodes["left"][self._chosen]
        kept = np.append(0, np.column_stack([left, left + 1]))
        nodes, number = self._nodes[kept], np.zeros(len(self._nodes), np.int64)
        number[self._chosen] = np.arange(1, len(kept), 2)
        nodes["left"] = number[kept]
        set_steps(nodes, self.plan[0])
        return np.asarray(nodes)


@jit(allocates=False)
def _find_split(
    nodes: Array,
    index: int,
    sums: Array,
    plan: Any,
    columns: Array,
    interactions: Array,
    allowed: Array,
    ranking: Array,
) -> None:
    if index == 0:
        begin_root(nodes[0], plan)
    if nodes[index].packed & ((1 << plan.count_bits) - 1) >= plan.min_split:
        allow(nodes, index, interactions, plan, allowed)
        search(columns, sums, np.int64(0), allowed, nodes[index], plan, ranking)  # type: ignore[arg-type]


@jit(allocates=False)
def _split(nodes: Array, plan: Any) -> None:
    add_children(nodes, plan)
