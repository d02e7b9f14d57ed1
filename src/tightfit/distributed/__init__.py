"""Certified fits on Dask arrays and frames, whose rows never meet in one place."""

from tightfit.distributed.fitting import fit, verify
from tightfit.distributed.lazy import predict, transform

__all__ = ["fit", "predict", "transform", "verify"]
