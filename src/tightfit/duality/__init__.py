"""Lagrange multipliers, KKT conditions and duals for your own problem."""

from tightfit.core import names as _names

__all__, __getattr__, __dir__ = _names.lazy_names(__name__)
