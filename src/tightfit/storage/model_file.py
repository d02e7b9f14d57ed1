"""`save` and `load`: model files that hold data and no code."""

import os
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from sklearn.exceptions import NotFittedError

from tightfit.storage.archive import RefusedFileError, read_archive, write_archive
from tightfit.storage.atomic import atomic_write
from tightfit.storage.decoding import decode
from tightfit.storage.encoding import UnstorableError, encode
from tightfit.storage.rules import is_fitted, is_model


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model, with its certificate, to one file.

    Parameters
    ----------
    model : estimator or Pipeline
        One of tightfit's models, or a scikit-learn Pipeline of them. That may also hold
        scikit-learn's common scalers, encoders and imputers, and a ColumnTransformer.
    path : str or path
        Where to write. A file that is already there stays whole until the new one is complete.

    Raises
    ------
    ValueError
        The model is not fitted, or it holds a callable or another kind of estimator.

    Examples
    --------
    >>> from tightfit import Ridge, load, save
    >>> save(Ridge().fit([[0], [1], [2]], [0, 3, 6]), "line.tightfit")
    >>> load("line.tightfit").predict([[4]]).round(2).tolist()
    [9.0]
    """
    tree, arrays = encode(model)
    if not is_model(model):
        raise UnstorableError(f"save takes a model and then a path; got {type(model).__name__}.")
    if not is_fitted(model):
        raise NotFittedError(f"This {type(model).__name__} is not fitted. Call fit before save.")
    with atomic_write(path) as file:
        write_archive(file, tree, arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. No code from the file is run.

    The model's `certificate_` is what the file says; `verify` works it out afresh.

    Parameters
    ----------
    path : str or path
        The model file.

    Raises
    ------
    ValueError
        The file is cut short, altered, oversized, from a newer tightfit, or not a model file.
    """
    with Path(path).open("rb") as file:
        try:
            return decode(*read_archive(file))
        except RefusedFileError as error:
            raise ValueError(f"{path} {error}.") from None
        except (ImportError, MemoryError):
            raise
        # zipfile, zlib, json, NumPy and the models each have their own ways to reject nonsense.
        except Exception as error:
            raise ValueError(f"{path} is damaged or was altered: {_cause(error)}.") from error


def _cause(error: Exception) -> str:
    if isinstance(error, BadZipFile | EOFError | OSError):
        return f"it is cut short or corrupt ({str(error) or 'its data ends early'})"
    if isinstance(error, KeyError):
        return f"{error} is missing or unknown"
    return " ".join(str(error).split()).rstrip(".")
