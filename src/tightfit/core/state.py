"""What a model hands to the model file, and how it checks what comes back."""

from typing import Any

import numpy as np
from scipy import sparse


class Storable:
    """An object that `save` can write: its `get_params`, and the state that `fit` adds."""

    def _export_state(self) -> dict[str, Any]:
        """Fitted attributes: arrays, sparse matrices, plain values and other storable objects."""
        return {
            name: value
            for name, value in vars(self).items()
            if name.endswith("_") and not name.startswith("__")
        }

    def _check_state(self) -> None:
        """Raise ValueError unless the loaded attributes fit together.

        Compiled code does not check bounds, so every shape and index that reaches it is checked
        here.
        """
        raise NotImplementedError

    def _require_array(
        self, name: str, shape: tuple[int | None, ...], kinds: str = "f", *, or_sparse: bool = False
    ) -> Any:
        """The attribute `name`, if it has this shape (None is any length) and NumPy dtype kind."""
        value: Any = getattr(self, name, None)
        if not (isinstance(value, np.ndarray) or (or_sparse and sparse.issparse(value))):
            raise ValueError(f"{name} is missing or is not an array")
        if value.dtype.kind not in kinds:
            raise ValueError(f"{name} cannot hold values of type {value.dtype}")
        if value.ndim != len(shape) or any(
            wanted not in (None, found) for wanted, found in zip(shape, value.shape, strict=True)
        ):
            raise ValueError(f"{name} has shape {value.shape}, where {shape} was expected")
        return value
