"""Arrays of few types, since a kernel is compiled again for each type that it is given."""

import numpy as np

from tightfit.core.types import Array


def read_only(values: Array) -> Array:
    """A contiguous view or copy that cannot be written to, as some callers' arrays cannot."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


def read_only_floats(values: Array) -> Array:
    """The same in float32, if it is that already, and otherwise in float64."""
    return read_only(
        np.ascontiguousarray(values, np.float32 if values.dtype == np.float32 else float)
    )
