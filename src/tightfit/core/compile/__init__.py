"""The one home of Numba: the decorator, its disk cache, intrinsics and random generators."""

from tightfit.core.compile.decorator import intrinsic, jit, numba_types

__all__ = ["intrinsic", "jit", "numba_types"]
