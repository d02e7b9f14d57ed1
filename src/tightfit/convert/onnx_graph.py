"""An ONNX graph under construction, and trees as its operators."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tightfit.convert.parts import cannot
from tightfit.core.types import Array
from tightfit.trees.categories import codes_against_missing
from tightfit.trees.nodes import BY_CATEGORY, MISSING_LEFT, Trees

# The first versions with a tree operator that works in float64.
_OPSETS = {"": 21, "ai.onnx.ml": 5}
_IR_VERSION = 10
_AT_MOST, _MEMBER = 0, 6


class Graph:
    """Values are known by name. Whatever else an operator is given becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add an operator, and return the name of its result."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        result = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def _constant(self, value: Any) -> str:
        name, array = f"constant_{len(self._constants)}", np.asarray(value)
        kinds: dict[str, Any] = {"f": np.float64, "i": np.int64, "u": np.int64, "U": object}
        array = array.astype(kinds.get(array.dtype.kind, array.dtype))
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def as_floats(self, value: str) -> str:
        """The value in float64."""
        return self("Cast", value, to=TensorProto.DOUBLE)

    def as_integers(self, value: str) -> str:
        """The value in int64, rounded towards zero."""
        return self("Cast", value, to=TensorProto.INT64)

    def affine(self, X: str, matrix: Array, intercept: Any = 0.0) -> str:
        """X · matrix + intercept."""
        product = self("MatMul", X, np.asarray(matrix, float))
        return self("Add", product, np.asarray(intercept, float))

    def model(
        self, title: str, width: int, dtype: Any, outputs: dict[str, tuple[str, Any, int]]
    ) -> Any:
        """The finished model. An output is given as its value, its type and its dimensions."""

        def declared(name: str, kind: Any, shape: list[Any]) -> Any:
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(kind), shape)

        ends = [
            helper.make_node("Identity", [value], [name]) for name, (value, *_) in outputs.items()
        ]
        graph = helper.make_graph(
            self._nodes + ends,
            title,
            [declared("X", np.dtype(dtype), ["rows", width])],
            [
                declared(name, np.dtype(kind), ["rows", None][:ndim])
                for name, (_, kind, ndim) in outputs.items()
            ],
            self._constants,
        )
        used = {node.domain for node in self._nodes}
        opsets = [
            helper.make_opsetid(name, version) for name, version in _OPSETS.items() if name in used
        ]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="tightfit"
        )


def sum_of_trees(graph: Graph, X: str, model: Any, width: int) -> str:
    """The sum of the leaves' values. Trees with one value take the `width` columns in turn."""
    trees = model._trees()
    tree_of = np.repeat(np.arange(trees.n_trees), np.diff(trees.start))
    if trees.value.shape[1] == 1:
        return _ensemble(graph, X, model, trees, trees.value[:, 0], tree_of % width)
    # A leaf of the operator has one value, so it gives the leaf's number, to look the others up.
    leaves = _ensemble(graph, X, model, trees, np.arange(len(tree_of), dtype=float), tree_of)
    leaves, values = graph.as_integers(leaves), graph("Identity", trees.value)
    total: Any = np.zeros(width)
    for t in range(trees.n_trees):
        total = graph("Add", total, graph("Gather", values, graph("Gather", leaves, t, axis=1)))
    return str(total)


def _ensemble(graph: Graph, X: str, model: Any, trees: Trees, weight: Array, target: Array) -> str:
    root = np.repeat(trees.start[:-1], np.diff(trees.start))
    is_leaf, own = trees.left == 0, np.arange(len(root))
    # A tree that is one leaf still needs a split, both of whose sides lead there.
    is_split = ~is_leaf | (own == root)
    left = np.where(is_leaf, own, root + trees.left)[is_split]
    right = left + ~is_leaf[is_split]
    number = np.where(is_leaf, np.cumsum(is_leaf), np.cumsum(is_split)) - 1
    by_category = ~is_leaf & (trees.rule & BY_CATEGORY > 0)
    missing_left = trees.rule & MISSING_LEFT > 0
    # A set holds the categories that do not go the way of missing values, so their side is first.
    swapped = (by_category & missing_left)[is_split]
    left, right = np.where(swapped, [right, left], [left, right])
    sets = [_members(model, trees, node) for node in np.flatnonzero(by_category).tolist()]
    members = {"membership_values": numpy_helper.from_array(np.concatenate(sets))} if sets else {}
    modes = np.where(by_category, _MEMBER, _AT_MOST).astype(np.uint8)
    missing_first = (missing_left & ~by_category)[is_split].astype(int)
    return graph(
        "TreeEnsemble",
        X,
        domain="ai.onnx.ml",
        n_targets=int(target.max()) + 1,
        tree_roots=(np.cumsum(is_split) - 1)[trees.start[:-1]].tolist(),
        nodes_featureids=trees.feature[is_split].tolist(),
        nodes_splits=numpy_helper.from_array(trees.threshold[is_split]),
        nodes_modes=numpy_helper.from_array(modes[is_split]),
        nodes_missing_value_tracks_true=missing_first.tolist(),
        nodes_truenodeids=number[left].tolist(),
        nodes_trueleafs=is_leaf[left].astype(int).tolist(),
        nodes_falsenodeids=number[right].tolist(),
        nodes_falseleafs=is_leaf[right].astype(int).tolist(),
        leaf_targetids=target[is_leaf].tolist(),
        leaf_weights=numpy_helper.from_array(np.ascontiguousarray(weight[is_leaf])),
        **members,
    )


def _members(model: Any, trees: Trees, node: int) -> Array:
    """A node's set of categories, and the NaN that ends it."""
    known = model.categories_[trees.feature[node]]
    if any(isinstance(category, str) for category in known):
        cannot(model, "Its categories are text, and the input is numbers. Encode them first")
    codes = codes_against_missing(trees, node, len(known))
    # An empty set is not allowed, and no category is infinite.
    return np.array([*([known[code] for code in codes] or [np.inf]), np.nan], float)
