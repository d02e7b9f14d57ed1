"""The work of `tightfit embed`: the column that colours, the coordinates, and the picture."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tightfit.app import console
from tightfit.app.embed_methods import Method
from tightfit.core.types import Array
from tightfit.tables import target as targets
from tightfit.tables.wording import counted, quoted


def colours(column: pl.Series, method: Method, decimal: str | None, mark: str | None) -> Array:
    """Each row's class as text or None, or its quantity as a number or NaN."""
    task = targets.CLASSIFICATION if method.supervised else None
    try:
        target, _ = targets.describe(column, task=task, decimal=decimal, table_decimal=mark)
    except ValueError:
        if method.supervised:
            raise ValueError(
                f"--method {method.name} needs classes, but {quoted(column.name)} has "
                f"{counted(column.drop_nulls().n_unique(), 'different value')} in "
                f"{counted(len(column), 'row')}."
            ) from None
        # A column that could not be predicted, such as one of names, can still label the rows.
        return np.array(column.to_list(), object)
    known, y = targets.read(target, column, decimal)
    classes = target["task"] == targets.CLASSIFICATION
    values = np.full(len(column), None if classes else np.nan)
    values[known] = y.astype(str) if classes else y
    return values


def embed_rows(
    X: Array,
    labels: Array | None,
    method: Method,
    components: int,
    neighbours: int | None,
    seed: int,
) -> tuple[Any, Array]:
    """The fitted model, and every row's coordinates."""
    if len(X) < 3:
        raise ValueError(f"The table has {counted(len(X), 'row')}; embedding needs at least 3.")
    if neighbours is not None and neighbours >= len(X):
        raise ValueError(f"--neighbors {neighbours} is too many for {counted(len(X), 'row')}.")
    most = min(X.shape[1], len(X) - 1)
    data: tuple[Array, ...] = (X,)
    if method.supervised and labels is not None:
        known = np.array([label is not None for label in labels])
        data, most = (X[known], labels[known].astype(str)), min(most, len(set(labels[known])) - 1)
    if components > most:
        console.tell(f"On this table {method.name} gives only {counted(most, 'component')}.")
    model = method.build(len(X), min(components, most), neighbours, seed).fit(*data)
    return model, model.embedding_ if hasattr(model, "embedding_") else model.transform(X)


def picture(points: Array, values: Array | None, name: str | None, title: str, path: Path) -> bytes:
    """The plot, in the format that the file's ending names."""
    from matplotlib.figure import Figure

    from tightfit import plot

    color = None if values is None else pl.Series(name, values.tolist())
    figure, drawing = Figure(layout="constrained"), io.BytesIO()
    plot.embedding(points, color, figure.add_subplot()).set_title(title)
    figure.savefig(drawing, format=path.suffix[1:].lower(), dpi=150)
    return drawing.getvalue()
