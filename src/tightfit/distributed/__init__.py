"""Certified fits on Dask arrays and frames, whose rows never meet in one place."""

from tightfit.core import names as _names

__all__, __getattr__, __dir__ = _names.lazy_names(__name__)
