"""Pictures of models and problems. Each function draws on `ax`, or a new figure, and returns it."""

from tightfit.core import names as _names

__all__, __getattr__, __dir__ = _names.lazy_names(__name__)
