"""What a model hands to the model file, and how it checks what comes back."""

import zlib
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from tightfit.core.fingerprint import digest


class Shape:
    """An array's lengths and NumPy dtype kinds.

    A length is a number, None for any, or a name, which stands for one length throughout a model.
    "features" is `n_features_in_`.
    """

    def __init__(self, *lengths: int | str | None, kinds: str = "f", or_sparse: bool = False):
        self.lengths, self.kinds, self.or_sparse = lengths, kinds, or_sparse


# The kinds that class labels come in.
LABELS = "biufUSOMm"
_FEW_BYTES = 1 << 15


class Storable:
    """An object that `save` can write: its `get_params`, and the state that `fit` adds."""

    # The arrays that a fitted model has. A class adds to the table of its bases.
    _fitted_shapes: ClassVar[dict[str, Shape]] = {}

    def _export_state(self) -> dict[str, Any]:
        """Fitted attributes: arrays, sparse matrices, plain values and other storable objects."""
        return {
            name: value
            for name, value in vars(self).items()
            if name.endswith("_") and not name.startswith("__")
        }

    def _check_shapes(self) -> None:
        """Raise ValueError unless the arrays are as `_fitted_shapes` says."""
        known = {"features": getattr(self, "n_features_in_", None)}
        for name, shape in inherited_table(type(self), "_fitted_shapes").items():
            wanted = tuple(known.get(n) if isinstance(n, str) else n for n in shape.lengths)
            found = self._require_array(name, wanted, shape.kinds, or_sparse=shape.or_sparse).shape
            for length, size in zip(shape.lengths, found, strict=True):
                if isinstance(length, str) and known.setdefault(length, size) not in (None, size):
                    raise ValueError(f"{name} has shape {found}, where a square was expected")

    def _check_state(self) -> None:
        """Raise ValueError for what `_fitted_shapes` cannot say, such as an index out of range.

        Compiled code does not check bounds, so every shape and index that reaches it is checked.
        """
        if not self._fitted_shapes:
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


def inherited_table(owner: type, name: str) -> dict[str, Any]:
    """The entries of the dict `name` in a class and its bases, of which the nearest wins."""
    tables = (vars(base).get(name, {}) for base in reversed(owner.__mro__))
    return {key: entry for table in tables for key, entry in table.items()}


def checksum(value: Any, running: int = 0) -> int:
    """A number that changes when the arrays or plain values in a fitted state are edited."""
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OT":
        # In the order of the indices, since a transpose has the same bytes in memory.
        content = value.ravel().view(np.uint8)
        if len(content) > _FEW_BYTES:
            return zlib.crc32(digest(content).to_bytes(8), running)
        return zlib.crc32(content.data, running)
    if isinstance(value, str | int | float | np.generic):
        # The text of a NumPy scalar depends on the print options.
        plain = value.item() if isinstance(value, np.generic) else value
        return zlib.crc32(ascii(plain).encode(), running)
    for part in _parts(value):
        running = checksum(part, running)
    return running


def _parts(value: Any) -> Any:
    if isinstance(value, Storable):
        value = value._export_state()
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, sparse.csr_array | sparse.csr_matrix):
        return value.data, value.indices, value.indptr
    if isinstance(value, np.ndarray):
        return value.flat
    # A certificate, a random generator or another library's object has no parts that count.
    return value if isinstance(value, list | tuple) else ()
