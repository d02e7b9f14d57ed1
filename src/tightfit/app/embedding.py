"""The work of `tightfit embed`: the model, the column that colours, and the picture."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import is_classifier

from tightfit.app import console
from tightfit.core.names import resolve
from tightfit.core.types import Array
from tightfit.tables import target as targets
from tightfit.tables.reading import Hints
from tightfit.tables.text import Strings
from tightfit.tables.wording import counted, quoted

_NEIGHBOURS = 10
# Isomap on more rows than this measures paths from landmarks.
_ALL_PATHS_UP_TO, _LANDMARKS = 5000, 1000


def build(name: str, n_rows: int, neighbours: int | None, seed: int) -> Any:
    """The unfitted model of this public name, for a table of this many rows."""
    model = resolve(name)()
    if n_rows < 3:
        raise ValueError(f"The table has {counted(n_rows, 'row')}; embedding needs at least 3.")
    if neighbours and not hasattr(model, "n_neighbors"):
        raise ValueError(f"{name} has no graph, so it takes no --neighbors.")
    if neighbours and neighbours >= n_rows:
        raise ValueError(f"--neighbors {neighbours} is too many for {counted(n_rows, 'row')}.")
    settings = {
        "kernel": "rbf",
        "n_neighbors": neighbours or min(_NEIGHBOURS, n_rows - 1),
        "n_landmarks": _LANDMARKS if n_rows > _ALL_PATHS_UP_TO else None,
        "random_state": seed,
    }
    return model.set_params(**{key: settings[key] for key in settings.keys() & model.get_params()})


def colours(column: pl.Series, hints: Hints, needs_classes: bool) -> Array:
    """Each row's class as text or None, or its quantity as a number or NaN."""
    task = targets.CLASSIFICATION if needs_classes else None
    try:
        target, _ = targets.describe(column, hints, task)
    except ValueError:
        text = Strings.of(hints.column(column.name, column))
        if needs_classes:
            raise ValueError(
                f"--method lda needs classes, but {quoted(column.name)} has "
                f"{counted(len(text.spellings), 'different value')} in {counted(len(text), 'row')}."
            ) from None
        # A column that could not be predicted, such as one of names, can still label the rows.
        return text.cells(None)
    known, y = targets.read(target, column, hints)
    classes = target["task"] == targets.CLASSIFICATION
    values = np.full(len(column), None if classes else np.nan)
    values[known] = y.astype(str) if classes else y
    return values


def embed_rows(model: Any, X: Array, labels: Array | None, components: int) -> Any:
    """Fit the model, and return every row's coordinates."""
    most = min(X.shape[1], len(X) - 1)
    data: tuple[Array, ...] = (X,)
    if is_classifier(model) and labels is not None:
        known = np.array([label is not None for label in labels])
        data, most = (X[known], labels[known].astype(str)), min(most, len(set(labels[known])) - 1)
    if components > most:
        console.tell(f"On this table the method gives only {counted(most, 'component')}.")
    model.set_params(n_components=min(components, most)).fit(*data)
    return model.embedding_ if hasattr(model, "embedding_") else model.transform(X)


def draw(points: Array, values: Array | None, name: str | None, title: str, path: Path) -> None:
    """Save the plot, in the format that the file's ending names."""
    from tightfit import plot

    color = None if values is None else pl.Series(name, values.tolist())
    with console.picture(path) as ax:
        plot.embedding(points, color, ax).set_title(title)
