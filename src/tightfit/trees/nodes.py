"""Any number of trees as flat arrays, and the check that makes them safe to walk."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.types import Array

# The bits of a node's `rule`.
MISSING_LEFT, BY_CATEGORY, LISTED = 1, 2, 4


class Trees(NamedTuple):
    """Tree t owns the nodes start[t] … start[t + 1] − 1, and its root comes first.

    `left` is a node's left child, counted from its tree's root, or 0 in a leaf. The right child
    follows the left one, and both come after their parent. A row goes left if its `feature` is at
    most `threshold`. Under BY_CATEGORY, `threshold` is instead the place in `subsets` where a set
    of categories starts. NaN goes left under MISSING_LEFT. `value` has a row for every node.
    """

    start: Array
    left: Array
    feature: Array
    threshold: Array
    rule: Array
    subsets: Array
    value: Array

    @classmethod
    def from_state(cls, state: dict[str, Array]) -> "Trees":
        """The trees in a model's `nodes_`."""
        return cls._make(map(state.__getitem__, cls._fields))

    @property
    def n_trees(self) -> int:
        return len(self.start) - 1

    def part(self, first: int, stop: int) -> "Trees":
        """The trees first … stop − 1, as views."""
        nodes = slice(self.start[first], self.start[stop])
        views = {name: getattr(self, name)[nodes] for name in _PER_NODE}
        return self._replace(start=self.start[first : stop + 1] - nodes.start, **views)


_PER_NODE = ("left", "feature", "threshold", "rule", "value")
_LAYOUT: dict[str, tuple[Any, ...]] = {
    "start": (np.int64, "starts"),
    "left": (np.uint32, "nodes"),
    "feature": (np.uint32, "nodes"),
    "threshold": (np.float64, "nodes"),
    "rule": (np.uint8, "nodes"),
    "subsets": (np.uint64, "words"),
    "value": (np.float64, "nodes", "values"),
}


def make_trees(**arrays: Any) -> Trees:
    """`Trees` from its fields, in the one set of types that the kernels are compiled for."""
    return Trees(*(np.require(arrays[key], _LAYOUT[key][0], ["C", "W"]) for key in Trees._fields))


def join(parts: Sequence[Trees]) -> Trees:
    """The trees of all the parts, in order."""
    sizes = np.concatenate([[0], *(part.start[1:] - part.start[:-1] for part in parts)])
    arrays = dict(zip(Trees._fields, map(np.concatenate, zip(*parts, strict=True)), strict=True))
    joined = make_trees(**arrays | {"start": np.cumsum(sizes)})
    first_node = first_subset = 0
    for part in parts:
        if len(part.subsets):
            joined.threshold[first_node + np.flatnonzero(part.rule & BY_CATEGORY)] += first_subset
        first_node, first_subset = first_node + len(part.left), first_subset + len(part.subsets)
    return joined


def levels(left: Array) -> list[Array]:
    """One tree's nodes at each depth."""
    found = [np.zeros(1, np.int64)]
    while len(children := left[found[-1]][left[found[-1]] > 0]):
        found.append(np.concatenate([children, children + 1]))
    return found


def power_of_two(largest: float) -> float:
    """A unit for values up to `largest`. Dividing by it is exact, and keeps squares in range."""
    return math.ldexp(1.0, math.frexp(largest)[1] - 1)


def check_arrays(stored: Any, owner: str, layout: dict[str, Any], **lengths: int) -> None:
    """Raise ValueError unless a loaded dict has these arrays, each given as (dtype, *shape).

    A shape is made of names, and a name stands for one length throughout.
    """
    if not isinstance(stored, dict) or stored.keys() != layout.keys():
        raise ValueError(f"{owner} does not have the arrays {', '.join(layout)}")
    for name, (dtype, *shape) in layout.items():
        array = stored[name]
        if not isinstance(array, np.ndarray) or (array.dtype, array.ndim) != (dtype, len(shape)):
            raise ValueError(f"the {name} of {owner} is not the right kind of array")
        if array.shape != tuple(map(lengths.setdefault, shape, array.shape)):
            raise ValueError(f"the {name} of {owner} has the wrong shape, {array.shape}")


def check_trees(stored: Any, n_features: int, n_values: int, figures: Sequence[str] = ()) -> Trees:
    """The trees in a loaded `nodes_`. Raises ValueError unless every walk ends safely.

    `figures` names further arrays, with a number for each node.
    """
    layout = _LAYOUT | dict.fromkeys(figures, (np.float64, "nodes"))
    check_arrays(stored, "nodes_", layout, values=n_values)
    trees = Trees.from_state(stored)
    start, n_nodes = trees.start, len(trees.left)
    if len(start) < 2 or (start[0], start[-1]) != (0, n_nodes) or (start[1:] <= start[:-1]).any():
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
    paired = len(left) % 2 and np.array_equal(np.sort(children), np.arange(1, len(left), 2))
    if not paired or (children <= parents).any():
        raise ValueError("the nodes' children do not form a tree")
