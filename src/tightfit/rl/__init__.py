"""Markov decision processes: planning with error bounds, and tabular agents."""

from tightfit.core import names as _names

__all__, __getattr__, __dir__ = _names.lazy_names(__name__)
