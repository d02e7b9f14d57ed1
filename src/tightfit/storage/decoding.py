"""A model put together from a file's JSON and arrays, none of which is trusted."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline

from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.sparse import check_sparse
from tightfit.core.types import Array
from tightfit.proof.certificate import Certificate
from tightfit.storage import rules, scikit_learn
from tightfit.storage.archive import RefusedFileError
from tightfit.storage.migrations import migrate_format_1

Node = dict[str, Any]


def decode(tree: Any, arrays: dict[str, Array], version: int) -> Any:
    """The fitted model or Pipeline that `tree` describes."""
    model = _Decoder(arrays, version).value(tree)
    if not rules.is_model(model) or not rules.is_fitted(model):
        raise ValueError("it holds no fitted model")
    return model


class _Decoder:
    def __init__(self, arrays: dict[str, Array], version: int) -> None:
        self._version = version
        self._unused_arrays = dict(arrays)
        self._depth = 0
        self._readers: dict[str, Callable[[Node], Any]] = {
            "array": self._array,
            "certificate": self._certificate,
            "constant": lambda node: rules.CONSTANTS[node["name"]],
            "csr_array": lambda node: self._csr(node, sparse.csr_array),
            "csr_matrix": lambda node: self._csr(node, sparse.csr_matrix),
            "dict": self._dict,
            "float": lambda node: float(node["value"]),
            "generator": self._generator,
            "model": self._model,
            "objects": self._objects,
            "pipeline": self._pipeline,
            "random_state": self._random_state,
            "scalar": self._scalar,
            "scikit-learn": self._of_scikit_learn,
            "slice": lambda node: slice(*self._items(node["items"])),
            "tuple": lambda node: tuple(self._items(node["items"])),
        }

    def value(self, node: Any) -> Any:
        if not isinstance(node, list | dict):
            return node
        if self._depth >= rules.MAX_DEPTH:
            raise RefusedFileError(f"is oversized: it is nested more than {rules.MAX_DEPTH} deep")
        if isinstance(node, dict) and node["type"] not in self._readers:
            raise _unknown(f"a value of type {node['type']!r:.60}")
        self._depth += 1
        value = self._items(node) if isinstance(node, list) else self._readers[node["type"]](node)
        self._depth -= 1
        return value

    def _items(self, nodes: list[Any]) -> list[Any]:
        return [self.value(node) for node in nodes]

    def _named(self, nodes: Node) -> dict[str, Any]:
        return {name: self.value(node) for name, node in nodes.items()}

    def _dict(self, node: Node) -> dict[Any, Any]:
        return dict(zip(self._items(node["keys"]), self._items(node["values"]), strict=True))

    def _scalar(self, node: Node) -> np.generic:
        value = self.value(node["value"])
        if not isinstance(value, int | float | str):
            raise ValueError("a scalar is neither a number nor text")
        with np.errstate(all="raise"):
            return rules.SCALAR_TYPES[node["dtype"]](value)

    def _array(self, node: Node) -> Array:
        # Each array serves once, so that checking a small file cannot be made to take long.
        return self._unused_arrays.pop(node["member"])

    def _objects(self, node: Node) -> Array:
        items = self._items(node["items"])
        return np.fromiter(items, dtype=object, count=len(items)).reshape(node["shape"])

    def _csr(self, node: Node, container: Any) -> Any:
        data, indices, indptr = (self.value(node[name]) for name in ("data", "indices", "indptr"))
        _check_csr(data, indices, indptr, node["shape"])
        matrix = container((data, indices, indptr), shape=tuple(node["shape"]))
        check_sparse(matrix, "matrix")
        return matrix

    def _generator(self, node: Node) -> np.random.Generator:
        state = self.value(node["state"])
        bits = _bit_generator(state)
        bits.state = state
        return np.random.Generator(bits)

    def _random_state(self, node: Node) -> np.random.RandomState:
        state = self.value(node["state"])
        source = np.random.RandomState(_bit_generator(state))
        source.set_state(state)
        return source

    def _certificate(self, node: Node) -> Certificate:
        certificate = Certificate(**self._named(node["fields"]))
        # Details of the wrong type should fail now, and not when the certificate is shown.
        repr(certificate)
        return certificate

    def _pipeline(self, node: Node) -> Any:
        steps = [(name, self.value(step)) for name, step in node["steps"]]
        rules.check_steps(steps)
        options = {name: self.value(node[name]) for name in ("transform_input", "verbose")}
        return Pipeline(steps, **options)

    def _of_scikit_learn(self, node: Node) -> Any:
        if scikit_learn.listed_class(node["class"]) is None:
            raise _unknown(f"the class {node['class']!r:.60}")
        parameters, state = self._named(node["parameters"]), self._named(node["state"])
        value = scikit_learn.put_together(node["class"], parameters, state)
        return value if node["output"] is None else value.set_output(transform=node["output"])

    def _model(self, node: Node) -> Any:
        model_class = rules.storable_class(node["class"])
        if model_class is None:
            raise _unknown(f"the class {node['class']!r:.60}")
        parameters, state = self._named(node["parameters"]), self._named(node["state"])
        if self._version == 1:
            migrate_format_1(model_class, parameters, state)
        for name in parameters.keys() - inspect.signature(model_class).parameters.keys():
            raise _unknown(f"the parameter {name!r:.60} of {node['class']}")
        model = model_class(**parameters)
        if node["output"] is not None:
            model.set_output(transform=node["output"])
        rules.check_state_names(model, state)
        vars(model).update(state)
        if state or rules.is_fitted(model):
            rules.check_state(model)
            if isinstance(model, CertifiedEstimator):
                model._seal()
        return model


def _unknown(what: str) -> RefusedFileError:
    return RefusedFileError(
        f"names {what}, which this tightfit does not know. A newer tightfit wrote it, or it was "
        "altered"
    )


def _check_csr(data: Array, indices: Array, indptr: Array, shape: list[int]) -> None:
    """SciPy's constructor would convert or cut arrays that do not fit."""
    n_rows, _ = shape
    if not (
        data.dtype.kind in "biuf"
        and indices.dtype.kind == indptr.dtype.kind == "i"
        and data.shape == indices.shape == (indices.size,)
        and n_rows >= 0
        and indptr.shape == (n_rows + 1,)
        and (indptr[0], indptr[-1]) == (0, len(indices))
    ):
        raise ValueError("a sparse matrix's arrays or offsets do not fit its shape")


def _bit_generator(state: dict[str, Any]) -> Any:
    """An engine for `state`, whose positions NumPy's C code would use without a check."""
    if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise ValueError("a random generator's position is out of range")
    return rules.BIT_GENERATORS[state["bit_generator"]](0)
