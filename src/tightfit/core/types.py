"""Names for the array types that recur in annotations."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A 2-D float array or a SciPy CSR matrix.
Matrix: TypeAlias = Any
# Whatever a user passes: an array, nested lists, a sparse matrix, a pandas or Polars frame.
Data: TypeAlias = Any
