"""Cutting one grown tree back: by cost and complexity, or to a number of leaves."""

import heapq

import numpy as np

from tightfit.core.types import Array
from tightfit.trees.cart.structure import FittedTrees, levels
from tightfit.trees.nodes import make_trees

# An α from the pruning path must prune its own link, whichever way the sums were rounded.
_SLACK = 1e-10


def prune(grown: FittedTrees, alpha: float) -> FittedTrees:
    """The smallest subtree that minimises its leaves' risk + α · its number of leaves."""
    left, decrease = grown.trees.left, grown.decrease()
    # What a node's best subtree saves, net of its cost, against the node as a leaf.
    saving = np.zeros(len(left))
    for nodes in reversed(levels(left)):
        splits = nodes[left[nodes] > 0]
        gain = decrease[splits] + saving[left[splits]] + saving[left[splits] + 1]
        saving[splits] = np.maximum(gain - alpha * (1 + _SLACK), 0)
    return _subtree(grown, saving > 0)


def pruning_path(grown: FittedTrees) -> tuple[Array, Array]:
    """Each α at which the weakest link goes, and the leaves' risk after that. It starts at 0."""
    left, decrease = grown.trees.left.tolist(), grown.decrease().tolist()
    # For each subtree, a heap of its links as (−α, risk removed, splits), strongest first.
    links: dict[int, list[tuple[float, float, int]]] = {}
    for node in reversed(np.flatnonzero(grown.trees.left).tolist()):
        smaller, heap = sorted((links.pop(left[node] + side, []) for side in (0, 1)), key=len)
        for link in smaller:
            heapq.heappush(heap, link)
        removed, splits = decrease[node], 1
        # A link below that would outlast this one goes with it.
        while heap and -heap[0][0] >= removed / splits:
            _, more_removed, more_splits = heapq.heappop(heap)
            removed, splits = removed + more_removed, splits + more_splits
        heapq.heappush(heap, (-removed / splits, removed, splits))
        links[node] = heap
    weakest_first = np.array([(0, 0, 0), *sorted(links.get(0, []), reverse=True)], np.float64)
    leaves_risk = grown.risk()[grown.trees.left == 0].sum()
    return np.abs(weakest_first[:, 0]), leaves_risk + np.cumsum(weakest_first[:, 1])


def keep_best_first(grown: FittedTrees, max_leaves: int) -> FittedTrees:
    """The tree that splitting the most promising leaf each time would have grown."""
    left, decrease = grown.trees.left, grown.decrease()
    # Rounded, so that equal decreases go by the order of the nodes.
    decrease = (decrease / (decrease.max() or 1)).astype(np.float32)
    wanted, frontier = np.zeros(len(left), bool), [(0.0, 0)]
    for _ in range(min(max_leaves - 1, len(left) // 2)):
        _, node = heapq.heappop(frontier)
        wanted[node] = True
        for child in (int(left[node]), int(left[node]) + 1):
            if left[child]:
                heapq.heappush(frontier, (-decrease[child], child))
    return _subtree(grown, wanted)


def _subtree(grown: FittedTrees, splits: Array) -> FittedTrees:
    """The tree in which only the nodes marked in `splits` keep their children."""
    trees = grown.trees
    left = trees.left * splits
    kept = np.sort(np.concatenate(levels(left)))
    smaller = make_trees(
        start=[0, len(kept)],
        left=np.searchsorted(kept, left[kept]),
        feature=trees.feature[kept] * splits[kept],
        threshold=np.where(splits[kept], trees.threshold[kept], 0),
        rule=trees.rule[kept] * splits[kept],
        subsets=trees.subsets,
        value=trees.value[kept],
    )
    return FittedTrees(smaller, *(figure[kept] for figure in grown[1:]))
