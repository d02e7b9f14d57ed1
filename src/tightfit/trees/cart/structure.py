"""Fitted trees: the flat arrays, and what each node saw in training."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tightfit.core.types import Array
from tightfit.trees.nodes import BY_CATEGORY, MISSING_LEFT, Trees

FIGURES = ("impurity", "weight", "count")
# scikit-learn's marks for a leaf's child, and for its feature and threshold.
_NO_CHILD, _UNDEFINED = -1, -2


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
            removed = np.bincount(one.trees.feature, one.decrease(), n_features)
            shares += removed / (removed.sum() or 1)
        return np.asarray(shares / (shares.sum() or 1))

    def to_state(self) -> dict[str, Array]:
        """The arrays by name, as a model keeps them."""
        return self.trees._asdict() | {name: getattr(self, name) for name in FIGURES}


def from_state(state: dict[str, Array]) -> FittedTrees:
    """The inverse of `FittedTrees.to_state`."""
    trees = Trees(*(state[name] for name in Trees._fields))
    return FittedTrees(trees, *(state[name] for name in FIGURES))


def levels(left: Array) -> list[Array]:
    """One tree's nodes at each depth."""
    found = [np.zeros(1, np.int64)]
    while len(children := left[found[-1]][left[found[-1]] > 0]):
        found.append(np.concatenate([children, children + 1]))
    return found


def parents_of(left: Array) -> Array:
    """The parent of each node of one tree; −1 for the root."""
    parent, splits = np.full(len(left), -1), np.flatnonzero(left)
    parent[left[splits]] = parent[left[splits] + 1] = splits
    return parent


def paths(left: Array, leaves: Array) -> Any:
    """A sparse matrix that marks, for each row, the nodes from the root to its leaf."""
    parent, rows, nodes = parents_of(left), [np.arange(len(leaves))], [leaves]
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

    def __init__(self, grown: FittedTrees, n_features: int, classifying: bool) -> None:
        trees = grown.trees
        splits, left = trees.left > 0, trees.left.astype(np.int64)
        threshold = np.where(trees.rule & BY_CATEGORY, np.nan, trees.threshold)
        self.node_count, self.n_leaves = len(left), (len(left) + 1) // 2
        self.max_depth = len(levels(left)) - 1
        self.children_left = np.where(splits, left, _NO_CHILD)
        self.children_right = np.where(splits, left + 1, _NO_CHILD)
        self.feature = np.where(splits, trees.feature.astype(np.int64), _UNDEFINED)
        self.threshold = np.where(splits, threshold, _UNDEFINED)
        self.missing_go_to_left = trees.rule & MISSING_LEFT
        self.value = np.expand_dims(trees.value, 1 if classifying else 2).copy()
        self.n_features, self.n_outputs = n_features, self.value.shape[1]
        self.n_classes = np.full(self.n_outputs, self.value.shape[2])
        self.impurity = grown.impurity.copy()
        self.n_node_samples = grown.count.astype(np.int64)
        self.weighted_n_node_samples = grown.weight.copy()
