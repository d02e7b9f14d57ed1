"""Column names of arguments that scikit-learn's check of a model's rows does not see."""

from collections.abc import Sequence

from tightfit.core.types import Data


def frame_names(X: Data) -> list[str] | None:
    """Those of a frame, or of one row of a pandas frame, if all are text."""
    names = list(X.columns if hasattr(X, "columns") else X.keys() if hasattr(X, "iloc") else ())
    return names if names and all(isinstance(name, str) for name in names) else None


def require_columns(X: Data, expected: Sequence[str] | None, name: str) -> None:
    """Refuse named columns other than those expected. Without names, they go by position."""
    found = frame_names(X)
    if found and expected is not None and found != list(expected):
        raise ValueError(
            f"{name} has the columns {found!r:.200}, where {list(expected)!r:.200} were expected. "
            "The feature names must be the same, and in the same order."
        )
