"""Where a classifier of two features changes its answer."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from tightfit.core.types import Array, Data
from tightfit.plot import canvas
from tightfit.plot.scatter import marker_area

_GRID = 300


def decision_boundary(model: Any, X: Data, y: Data, ax: Axes | None = None) -> Axes:
    """A fitted classifier's regions, under the rows that it was fitted to.

    A support vector machine also gets rings around its support vectors, and with two classes its
    margins, where the decision function is ±1. `model` may be a Pipeline.
    """
    check_is_fitted(model)
    if not is_classifier(model):
        raise ValueError(f"{type(model).__name__} is no classifier, so it has no boundary.")
    points, labels = np.asarray(X, dtype=float), np.asarray(y)
    if points.ndim != 2 or points.shape[1] != 2 or labels.shape != (len(points),):
        raise ValueError(
            "A boundary is drawn for two features and one label a row; "
            f"X has shape {points.shape} and y {labels.shape}."
        )
    names, classes = canvas.column_names(X, 2), np.asarray(model.classes_)
    grid = np.meshgrid(_span(points[:, 0]), _span(points[:, 1]))
    cells: Data = np.column_stack([side.ravel() for side in grid])
    if hasattr(model, "feature_names_in_"):
        cells = pl.DataFrame(cells, schema=list(model.feature_names_in_), orient="row")
    answers = np.searchsorted(classes, model.predict(cells)).reshape(_GRID, _GRID)

    ax, colours = canvas.axes(ax), canvas.colours(len(classes))
    shades, top = ListedColormap(colours), len(classes) - 0.5
    ax.pcolormesh(*grid, answers, cmap=shades, vmin=-0.5, vmax=top, alpha=0.15, rasterized=True)
    area = marker_area(len(points))
    entries: list[tuple[Any, object]] = [
        (_dots(ax, points[labels == label], color=colour, s=area, linewidths=0), label)
        for label, colour in zip(classes, colours, strict=True)
    ]
    last = model[-1] if isinstance(model, Pipeline) else model
    if len(classes) == 2 and hasattr(model, "decision_function"):
        scores = model.decision_function(cells).reshape(_GRID, _GRID)
        entries += _contours(ax, grid, scores, margins=hasattr(last, "support_") or _is_hinge(last))
    if hasattr(last, "support_"):
        entries.append((_rings(ax, points, last.support_, area), "support vector"))
    canvas.legend(ax, entries)
    canvas.write(ax.xaxis.label, names[0])
    canvas.write(ax.yaxis.label, names[1])
    return ax


def _span(values: Array) -> Array:
    low, high = np.nanmin(values), np.nanmax(values)
    padding = 0.1 * (high - low) or 1.0
    return np.linspace(low - padding, high + padding, _GRID)


def _is_hinge(model: Any) -> bool:
    return getattr(model, "loss", None) in ("hinge", "squared_hinge")


def _contours(ax: Axes, grid: Any, scores: Array, *, margins: bool) -> list[tuple[Any, object]]:
    lines = [("boundary", [0], "solid"), *[("margin", [-1, 1], "dashed")] * margins]
    for _, levels, style in lines:
        ax.contour(*grid, scores, levels=levels, colors="black", linestyles=style, linewidths=1)
    return [(Line2D([], [], color="black", ls=style, lw=1), name) for name, _, style in lines]


def _rings(ax: Axes, points: Array, support: Array, area: float) -> Any:
    if len(support) and support.max() >= len(points):
        raise ValueError("X must be the rows that the model was fitted to, to mark its support.")
    return _dots(ax, points[support], s=4 * area, facecolors="none", edgecolors="black", lw=0.7)


def _dots(ax: Axes, points: Array, **style: Any) -> Any:
    return ax.scatter(points[:, 0], points[:, 1], **style)
