"""Fitted trees: what each node saw in training, and the importances and pruning that follow."""

import copy
import heapq
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tightfit.core.types import Array, Data
from tightfit.trees.nodes import BY_CATEGORY, MISSING_LEFT, Trees, levels, make_trees

# scikit-learn's marks for a leaf's child, and for its feature and threshold.
_NO_CHILD, _UNDEFINED = -1, -2
# An α from the pruning path must prune its own link, whichever way the sums were rounded.
_SLACK = 1e-10


class FittedTrees(NamedTuple):
    """Trees, with each node's impurity, weight and count of training rows."""

    trees: Trees
    impurity: Array
    weight: Array
    count: Array  # type: ignore[assignment]

    def part(self, first: int, stop: int) -> "FittedTrees":
        """The trees first … stop − 1, as views."""
        nodes = slice(self.trees.start[first], self.trees.start[stop])
        return FittedTrees(self.trees.part(first, stop), *(figure[nodes] for figure in self[1:]))

    def risk(self) -> Array:
        """For one tree, each node's impurity times its share of the weight."""
        return np.asarray(self.impurity * (self.weight / self.weight[0]))

    def decrease(self) -> Array:
        """For one tree, the risk that each node's split removes."""
        risk, left = self.risk(), self.trees.left
        parents, removed = np.flatnonzero(left), np.zeros(len(left))
        removed[parents] = risk[parents] - risk[left[parents]] - risk[left[parents] + 1]
        return np.maximum(removed, 0)

    def importances(self, n_features: int) -> Array:
        """Each column's share of the risk that a tree removes, averaged over the trees."""
        shares = np.zeros(n_features)
        for t in range(self.trees.n_trees):
            one = self.part(t, t + 1)
            removed = one.decrease()
            np.add.at(shares, one.trees.feature, removed / (removed.sum() or 1))
        return np.asarray(shares / (shares.sum() or 1))

    def to_state(self) -> dict[str, Array]:
        """The arrays by name, as a model keeps them."""
        return self.trees._asdict() | {name: getattr(self, name) for name in self._fields[1:]}

    @classmethod
    def from_state(cls, state: dict[str, Array]) -> "FittedTrees":
        return cls(Trees.from_state(state), *(state[name] for name in cls._fields[1:]))


def paths(left: Array, leaves: Array) -> Any:
    """A sparse matrix that marks, for each row, the nodes from the root to its leaf."""
    parent, splits = np.zeros(len(left), np.int64), np.flatnonzero(left)
    parent[left[splits]] = parent[left[splits] + 1] = splits
    rows, nodes = [np.arange(len(leaves))], [leaves]
    while (below_root := nodes[-1] > 0).any():
        rows.append(rows[-1][below_root])
        nodes.append(parent[nodes[-1][below_root]])
    places = np.concatenate(rows), np.concatenate(nodes)
    ones = np.ones(len(places[0]), np.int64)
    return sparse.csr_matrix((ones, places), shape=(len(leaves), len(left)))


class TreeView:
    """A copy of one tree under the names of scikit-learn's `tree_`.

    A split on categories has a NaN threshold.
    """

    def __init__(self, model: Any) -> None:
        # A later fit must not reach this copy. As in scikit-learn, it takes rows with no names.
        self._model, grown = copy.copy(model), model._fitted_trees()
        vars(self._model).pop("feature_names_in_", None)
        trees = grown.trees
        splits, left = trees.left > 0, trees.left.astype(np.int64)
        threshold = np.where(trees.rule & BY_CATEGORY, np.nan, trees.threshold)
        self.node_count, self.n_leaves = len(left), (len(left) + 1) // 2
        self.max_depth, self.capacity = len(levels(left)) - 1, len(left)
        self.children_left = np.where(splits, left, _NO_CHILD)
        self.children_right = np.where(splits, left + 1, _NO_CHILD)
        self.feature = np.where(splits, trees.feature.astype(np.int64), _UNDEFINED)
        self.threshold = np.where(splits, threshold, _UNDEFINED)
        self.missing_go_to_left = trees.rule & MISSING_LEFT
        self.value = model._stacked(trees.value)
        self.n_features, self.n_outputs = model.n_features_in_, model.n_outputs_
        self.n_classes = np.full(self.n_outputs, getattr(model, "n_classes_", 1))
        self.max_n_classes = self.value.shape[2]
        self.impurity = grown.impurity.copy()
        self.n_node_samples = grown.count.astype(np.int64)
        self.weighted_n_node_samples = grown.weight.copy()

    def apply(self, X: Data) -> Array:
        """The number of each row's leaf."""
        return np.asarray(self._model.apply(X))

    def decision_path(self, X: Data) -> Any:
        """A sparse matrix that marks the nodes that each row passes."""
        return self._model.decision_path(X)

    def predict(self, X: Data) -> Array:
        """The `value` of each row's leaf."""
        values = self.value[self.apply(X)]
        return np.asarray(values[:, 0] if self.n_outputs == 1 else values)

    def compute_feature_importances(self, normalize: bool = True) -> Array:
        """The mean impurity that each column's splits remove, or its share of that."""
        total = 1 if normalize else self._model._fitted_trees().decrease().sum()
        return np.asarray(total * self._model.feature_importances_)


def prune(grown: FittedTrees, alpha: float) -> FittedTrees:
    """The smallest subtree that minimises its leaves' risk + α · its number of leaves."""
    return _subtree(grown, worth_splitting(grown.trees.left, grown.decrease(), alpha))


def worth_splitting(left: Array, decrease: Array, alpha: float) -> Array:
    """Which nodes have a subtree that lowers the risk by more than α for each split."""
    saving = np.zeros(len(left))
    for nodes in reversed(levels(left)):
        splits = nodes[left[nodes] > 0]
        gain = decrease[splits] + saving[left[splits]] + saving[left[splits] + 1]
        saving[splits] = np.maximum(gain - alpha * (1 + _SLACK), 0)
    return saving > 0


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
