"""What scikit-learn's check of a model's rows does not see: column names, and stored zeros."""

from collections.abc import Sequence

from scipy import sparse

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


def require_stored_zeros(distances: Data) -> None:
    """A stored zero is a distance and an absent one is none, which some formats cannot keep."""
    if sparse.issparse(distances) and distances.format in ("dok", "bsr", "dia"):
        raise TypeError(
            f"Sparse distances in {distances.format.upper()} format are refused, as it drops or "
            "adds distances of zero. Build the matrix as CSR, CSC, COO or LIL."
        )
