"""Any number of trees as flat arrays, and the check that makes them safe to walk."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.types import Array

# The bits of a node's `rule`.
MISSING_LEFT = 1
BY_CATEGORY = 2
# A set of categories is 256 bits.
SUBSET_WORDS = 4


class Trees(NamedTuple):
    """Tree t owns the nodes start[t] … start[t + 1] − 1, and its root comes first.

    `left` is a node's left child, counted from its tree's root, or 0 in a leaf. The right child
    follows the left one, and both come after their parent. A row goes left if its `feature` is at
    most `threshold`. Under BY_CATEGORY, `threshold` numbers a row of `subsets`, whose set bits are
    the codes that go left. NaN goes left under MISSING_LEFT. `value` has a row for every node.
    """

    start: Array
    left: Array
    feature: Array
    threshold: Array
    rule: Array
    subsets: Array
    value: Array

    @property
    def n_trees(self) -> int:
        """How many trees there are."""
        return len(self.start) - 1

    def part(self, first: int, stop: int) -> "Trees":
        """The trees first … stop − 1, as views."""
        nodes = slice(self.start[first], self.start[stop])
        views = {name: getattr(self, name)[nodes] for name in _PER_NODE}
        return self._replace(start=self.start[first : stop + 1] - nodes.start, **views)


_PER_NODE = ("left", "feature", "threshold", "rule", "value")
_DTYPES = {
    "start": np.int64,
    "left": np.uint32,
    "feature": np.uint32,
    "threshold": np.float64,
    "rule": np.uint8,
    "subsets": np.uint64,
    "value": np.float64,
}


def make_trees(**arrays: Any) -> Trees:
    """`Trees` from its fields, in the one set of types that the kernels are compiled for."""
    return Trees(
        **{name: np.require(arrays[name], kind, ["C", "W"]) for name, kind in _DTYPES.items()}
    )


def join(parts: Sequence[Trees]) -> Trees:
    """The trees of all the parts, in order."""
    sizes = np.concatenate([[0], *(np.diff(part.start) for part in parts)])
    joined = make_trees(
        start=np.cumsum(sizes),
        **{
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in (*_PER_NODE, "subsets")
        },
    )
    first_node = first_subset = 0
    for part in parts:
        if len(part.subsets):
            joined.threshold[first_node + np.flatnonzero(part.rule & BY_CATEGORY)] += first_subset
        first_node, first_subset = first_node + len(part.left), first_subset + len(part.subsets)
    return joined


def check_trees(stored: Any, n_features: int, n_values: int) -> Trees:
    """The trees in a loaded `Trees._asdict()`. Raises ValueError unless every walk ends safely."""
    if not isinstance(stored, dict) or stored.keys() != _DTYPES.keys():
        raise ValueError("the trees' arrays are missing")
    for name, kind in _DTYPES.items():
        if not isinstance(stored[name], np.ndarray) or stored[name].dtype != kind:
            raise ValueError(f"the trees' {name} is not an array of {kind.__name__}")
    trees = Trees(**stored)
    n_nodes = trees.left.size
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(_PER_NODE, (n_nodes,))
    shapes["value"] = (n_nodes, n_values)
    shapes["subsets"] = (trees.subsets.size // SUBSET_WORDS, SUBSET_WORDS)
    shapes["start"] = (max(trees.start.size, 2),)
    for name, shape in shapes.items():
        if stored[name].shape != shape:
            raise ValueError(f"the trees' {name} has shape {stored[name].shape}, not {shape}")
    start = trees.start
    if start[0] != 0 or start[-1] != n_nodes or (start[1:] <= start[:-1]).any():
        raise ValueError("the trees do not divide the nodes among them")
    for t in range(trees.n_trees):
        _check_links(trees.left[start[t] : start[t + 1]].astype(np.int64))
    if trees.feature.max() >= n_features:
        raise ValueError("a node splits on a column that does not exist")
    subset = trees.threshold[trees.rule & BY_CATEGORY > 0]
    if not ((subset >= 0) & (subset <= len(trees.subsets) - 1)).all():
        raise ValueError("a node names a set of categories that does not exist")
    return trees


def _check_links(left: Array) -> None:
    parents = np.flatnonzero(left)
    children = left[parents]
    if (children <= parents).any() or not (
        2 * len(parents) + 1 == len(left)
        and np.array_equal(np.sort(children), np.arange(1, len(left), 2))
    ):
        raise ValueError("the nodes' children do not form a tree")
