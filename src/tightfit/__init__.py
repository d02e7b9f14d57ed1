"""Classical machine learning that proves its answers."""

from tightfit.core import names as _names

__version__ = "0.1.0"
__all__, __getattr__, __dir__ = _names.lazy_names(__name__, "__version__")
