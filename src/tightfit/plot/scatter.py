"""Rows as points in a plane."""

from collections import Counter
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tightfit.core.types import Array, Data
from tightfit.plot import canvas

_MOST_CLASSES = 20
_GREY = "0.75"


def embedding(points: Data, color: Data = None, ax: Axes | None = None) -> Axes:
    """The first two coordinates of `points`, coloured by classes or by a quantity.

    Numbers count as classes if they are whole and take at most 20 values. Of more classes, the 20
    commonest get a colour. Other rows, and those with no value, are grey.
    """
    points = np.asarray(points, dtype=float)
    if points.ndim != 2 or 0 in points.shape:
        raise ValueError(f"points must have rows and columns; its shape is {points.shape}.")
    if color is not None and np.shape(color) != (len(points),):
        raise ValueError(f"color needs one value for each of the {len(points)} points.")
    ax = canvas.axes(ax)
    flat = points.shape[1] == 1
    x, y = points[:, 0], np.arange(len(points)) if flat else points[:, 1]
    style: dict[str, Any] = {"s": marker_area(len(x)), "linewidths": 0, "rasterized": len(x) > 5000}
    values, title = np.asarray(color), getattr(color, "name", None) or None
    if color is None:
        ax.scatter(x, y, **style)
    elif _is_quantity(values):
        known = np.isfinite(values)
        ax.scatter(x[~known], y[~known], color=_GREY, **style)
        bar = ax.figure.colorbar(ax.scatter(x[known], y[known], c=values[known], **style), ax=ax)
        canvas.write(bar.ax.yaxis.label, title or "")
    else:
        entries = [
            (ax.scatter(x[rows], y[rows], color=colour, **style), label)
            for label, rows, colour in _classes(values)
        ]
        canvas.legend(ax, entries, title)
        for handle in ax.get_legend().legend_handles:  # type: ignore[union-attr]
            handle.set(sizes=[30])  # type: ignore[union-attr]
    ax.set(xlabel="component 1", ylabel="row" if flat else "component 2")
    return ax


def marker_area(count: int) -> float:
    """Smaller for more points."""
    return float(np.clip(8000 / count, 2, 25))


def _is_quantity(values: Array) -> bool:
    if values.dtype.kind not in "iuf":
        return False
    distinct = np.unique(values[np.isfinite(values)])
    return len(distinct) > _MOST_CLASSES or bool((distinct != np.round(distinct)).any())


def _classes(values: Array) -> list[tuple[str, Array, Any]]:
    """Each class's label, rows and colour. The grey rest comes first, to lie underneath."""
    labels = [_label(value) for value in values.tolist()]
    counts = Counter(label for label in labels if label is not None)
    shown = [label for label, _ in counts.most_common(_MOST_CLASSES)]
    shown.sort(key=float if values.dtype.kind in "iuf" else str)
    place: dict[str | None, int] = {label: i for i, label in enumerate(shown)}
    codes = np.array([place.get(label, -1) for label in labels])
    classes = [
        (label, codes == i, colour)
        for i, (label, colour) in enumerate(zip(shown, canvas.colours(len(shown)), strict=True))
    ]
    rest = "(other)" if len(counts) > len(shown) else "(missing)"
    return [(rest, codes < 0, _GREY), *classes] if (codes < 0).any() else classes


def _label(value: object) -> str | None:
    if isinstance(value, float):
        return None if np.isnan(value) else f"{value:.15g}"
    # The second is pandas' missing value.
    return None if value is None or repr(value) == "<NA>" else str(value)
