"""A model taken apart into plain JSON and arrays. `decoding` puts it together again."""

import math
from collections import UserList
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline

from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.types import Array
from tightfit.proof.certificate import Certificate
from tightfit.storage import rules, scikit_learn
from tightfit.storage.archive import ARRAY_KINDS

_EDITED = "the model was edited after it was last checked. Run verify to check it again."


class UnstorableError(TypeError, ValueError):
    """A model holds something that a model file cannot."""


def encode(model: Any) -> tuple[Any, dict[str, Array]]:
    """The JSON tree of `model`, and the arrays that the tree names."""
    encoder = _Encoder(type(model).__name__)
    return encoder.value(model), encoder.arrays


class _Encoder:
    def __init__(self, root: str) -> None:
        self.arrays: dict[str, Array] = {}
        # The way from the model to the value in hand, so that an error can name its place.
        self._path = [root]

    def value(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float:
            return value if math.isfinite(value) else {"type": "float", "value": repr(value)}
        if type(value) is list:
            return self._items(value)
        if type(value) is tuple:
            return {"type": "tuple", "items": self._items(value)}
        if isinstance(value, dict):
            keys = self._items(value)
            return {"type": "dict", "keys": keys, "values": self._items(value.values())}
        return self._object(value)

    def _object(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return self._scalar(value)
        if type(value) in (np.ndarray, np.memmap):
            return self._array(value)
        if isinstance(value, sparse.csr_array | sparse.csr_matrix):
            return self._csr(value)
        if type(value) in (np.random.RandomState, np.random.Generator):
            return self._random(value)
        if type(value) is Certificate:
            record = {item.name: getattr(value, item.name) for item in fields(value)}
            return {"type": "certificate", "fields": self._named(record)}
        if type(value) is Pipeline:
            return self._pipeline(value)
        if type(value) is rules.storable_class(rules.stored_name(type(value))):
            return self._model(value)
        return self._of_scikit_learn(value)

    def _of_scikit_learn(self, value: Any) -> Any:
        """One of its listed classes, or a value that their parameters take."""
        if type(value) is slice:
            return {"type": "slice", "items": self._items([value.start, value.stop, value.step])}
        if type(value).__module__.startswith("pandas") and type(value).__name__.endswith("Index"):
            return self._items(value.tolist())
        # Before 1.7, a ColumnTransformer keeps its remaining columns in a list that warns.
        if isinstance(value, UserList):
            return self._items(value.data)
        for name, constant in rules.CONSTANTS.items():
            if value is constant:
                return {"type": "constant", "name": name}
        if (listed := scikit_learn.listed_name(value)) is None:
            raise self._refusal(_describe(value))
        parameters, state = scikit_learn.take_apart(value, listed)
        node = {"parameters": self._named(parameters), "state": self._named(state)}
        try:
            # A file that could not be loaded must not replace one that can.
            scikit_learn.put_together(listed, parameters, state)
        except (ValueError, TypeError, KeyError) as error:
            raise UnstorableError(f"Cannot save {''.join(self._path)}: {error}.") from error
        return {"type": "scikit-learn", "class": listed, "output": _chosen_output(value), **node}

    def _scalar(self, scalar: Any) -> Any:
        dtype = "str" if scalar.dtype.kind == "U" else scalar.dtype.name
        if dtype not in rules.SCALAR_TYPES:
            raise self._refusal(_describe(scalar))
        return {"type": "scalar", "dtype": dtype, "value": self._child("", scalar.item())}

    def _array(self, array: Array) -> Any:
        if array.dtype.kind == "O":
            return {"type": "objects", "shape": list(array.shape), "items": self._items(array.flat)}
        if array.dtype.kind not in ARRAY_KINDS:
            raise self._refusal(f"an array of type {array.dtype}")
        name = f"arrays/{len(self.arrays)}.npy"
        self.arrays[name] = array
        return {"type": "array", "member": name}

    def _csr(self, matrix: Any) -> Any:
        parts = {name: getattr(matrix, name) for name in ("data", "indices", "indptr")}
        kind = "csr_array" if isinstance(matrix, sparse.csr_array) else "csr_matrix"
        return {"type": kind, "shape": [int(n) for n in matrix.shape], **self._named(parts)}

    def _random(self, source: Any) -> Any:
        legacy = isinstance(source, np.random.RandomState)
        state = source.get_state(legacy=False) if legacy else source.bit_generator.state
        if state["bit_generator"] not in rules.BIT_GENERATORS:
            raise self._refusal(f"a random generator of the kind {state['bit_generator']}")
        return {"type": "random_state" if legacy else "generator", "state": self._child("", state)}

    def _pipeline(self, pipeline: Any) -> Any:
        steps = [[name, self._child(f"[{name!r}]", step)] for name, step in pipeline.steps]
        rules.check_steps(pipeline.steps)
        # `memory` is left out: it names a folder from which a later fit would read pickles.
        options = {"transform_input": pipeline.transform_input, "verbose": pipeline.verbose}
        return {"type": "pipeline", "steps": steps, **self._named(options)}

    def _model(self, model: Any) -> Any:
        node = {
            "type": "model",
            "class": rules.stored_name(type(model)),
            "parameters": self._named(model.get_params(deep=False)),
            "output": _chosen_output(model),
        }
        if not rules.is_fitted(model):
            return {**node, "state": {}}
        try:
            # A file that could not be loaded must not replace one that can.
            rules.check_state(model)
            state = model._export_state()
            rules.check_state_names(model, state)
        except (ValueError, AttributeError) as error:
            raise ValueError(
                f"Cannot save {''.join(self._path)}: {str(error).rstrip('.')}. Its last fit "
                "failed, or it was edited since; fit it again."
            ) from error
        if isinstance(model, CertifiedEstimator) and model._was_edited():
            state["certificate_"] = model.certificate_._withdrawn(_EDITED)
        return {**node, "state": self._named(state)}

    def _items(self, items: Iterable[Any]) -> list[Any]:
        return [self._child(f"[{index}]", item) for index, item in enumerate(items)]

    def _named(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._child(f".{name}", value) for name, value in values.items()}

    def _child(self, step: str, value: Any) -> Any:
        if len(self._path) >= rules.MAX_DEPTH:
            raise UnstorableError(
                f"Cannot save {''.join(self._path[:2])}: it contains itself, or is nested more "
                f"than {rules.MAX_DEPTH} deep."
            )
        self._path.append(step)
        node = self.value(value)
        self._path.pop()
        return node

    def _refusal(self, what: str) -> UnstorableError:
        return UnstorableError(
            f"Cannot save {''.join(self._path)}: it is {what}. A model file holds only tightfit's "
            "own models, scikit-learn's common transformers and plain data, so that opening one "
            "runs no code. For anything else, use pickle or joblib."
        )


def _chosen_output(model: Any) -> Any:
    # scikit-learn has no public way to read what `set_output` chose.
    return getattr(model, "_sklearn_output_config", {}).get("transform")


def _describe(value: Any) -> str:
    if callable(value) and hasattr(value, "__name__"):
        return f"the callable {value.__name__}"
    return f"of the class {type(value).__module__}.{type(value).__qualname__}"
