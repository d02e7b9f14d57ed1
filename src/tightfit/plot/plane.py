"""Pictures of a plane: an embedding, a classifier's regions, and a gridworld's map."""

from collections import Counter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgba
from matplotlib.lines import Line2D
from scipy.spatial import KDTree
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from tightfit.core.types import Array, Data
from tightfit.diagnostics.decomposition import as_rows
from tightfit.diagnostics.verification import last_step
from tightfit.numerics.row_blocks import dense
from tightfit.plot import canvas

_MOST_CLASSES = 20
_GREY = "0.75"
_GRID = 300
# Past this ratio of two columns' ranges, equal axes would flatten the rows to a line.
_MOST_UNEQUAL = 10
_CELL_COLOURS = {"#": "0.2", "C": "firebrick", "H": "firebrick"}
# Across and down.
_HEADINGS = {"↑": (0, -1), "→": (1, 0), "↓": (0, 1), "←": (-1, 0)}
_LONGEST_SIDE_WITH_TEXT = 12
_LONGEST_SIDE_WITH_ARROWS = 60


def embedding(points: Data, color: Data = None, ax: Axes | None = None) -> Axes:
    """The first two coordinates of `points`, coloured by classes or by a quantity.

    Numbers count as classes if they are whole and take at most 20 values. Of more classes, the 20
    commonest get a colour. Other rows, and those with no value, are grey.

    Parameters
    ----------
    points : array of shape (n_samples, n_components)
        Coordinates, such as those from `PCA` or `Isomap`.
    color : array of shape (n_samples,), optional
        A class or a number for each point.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    """
    points = np.asarray(points, dtype=float)
    if points.ndim != 2 or 0 in points.shape:
        raise ValueError(f"points must have rows and columns; its shape is {points.shape}.")
    if color is not None and np.shape(color) != (len(points),):
        raise ValueError(f"color needs one value for each of the {len(points)} points.")
    ax = canvas.axes(ax)
    flat = points.shape[1] == 1
    x, y = points[:, 0], np.arange(len(points)) if flat else points[:, 1]
    values, title = np.asarray(color), getattr(color, "name", None) or None
    if color is None:
        canvas.dots(ax, x, y)
    elif _is_quantity(values):
        known = np.isfinite(values)
        canvas.dots(ax, x[~known], y[~known], len(x), color=_GREY)
        shaded = canvas.dots(ax, x[known], y[known], len(x), c=values[known])
        canvas.write(ax.figure.colorbar(shaded, ax=ax).ax.yaxis.label, title or "")
    else:
        entries = [
            (canvas.dots(ax, x[rows], y[rows], len(x), color=colour), label)
            for label, rows, colour in _classes(values)
        ]
        canvas.legend(ax, entries, title)
        for handle in ax.get_legend().legend_handles:  # type: ignore[union-attr]
            handle.set(sizes=[30])  # type: ignore[union-attr]
    ax.set(xlabel="component 1", ylabel="row" if flat else "component 2")
    return ax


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


def decision_boundary(model: Any, X: Data, y: Data, ax: Axes | None = None) -> Axes:
    """A fitted classifier's regions, under some rows.

    A support vector machine also gets rings around the rows that are its support vectors, and with
    two classes its margins, where the decision function is ±1. Margins are drawn on equal axes, so
    that distances and right angles look true, unless one column's range is over ten times the
    other's.

    Parameters
    ----------
    model : classifier or Pipeline
        Fitted to two columns.
    X : array or table of shape (n_samples, 2)
        The rows to show. Named columns may come in any order.
    y : array of shape (n_samples,)
        Their labels.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    """
    check_is_fitted(model)
    if not is_classifier(model):
        raise ValueError(f"{type(model).__name__} is no classifier, so it has no boundary.")
    X = as_rows(X, getattr(model, "feature_names_in_", None))
    points, labels = np.asarray(X, dtype=float), np.asarray(y)
    if points.ndim != 2 or points.shape[1] != 2 or labels.shape != (len(points),):
        raise ValueError(
            "A boundary is drawn for two features and one label a row; "
            f"X has shape {points.shape} and y {labels.shape}."
        )
    names, classes = canvas.column_names(X, 2), np.asarray(model.classes_)
    across, up = points.T
    last, _ = last_step(model)
    is_svm = hasattr(last, "support_vectors_")
    hinged = is_svm or getattr(last, "loss", None) in ("hinge", "squared_hinge")
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    reach = np.where(high > low, 0.6 * (high - low), 1.0)
    if equal := hinged and reach.max() <= _MOST_UNEQUAL * reach.min():
        reach = np.maximum(reach, reach.max() / 2)
    grid = np.meshgrid(*np.linspace((low + high) / 2 - reach, (low + high) / 2 + reach, _GRID).T)
    cells = canvas.named_like(model, np.column_stack([side.ravel() for side in grid]))
    answers = np.searchsorted(classes, model.predict(cells)).reshape(_GRID, _GRID)

    ax, colours = canvas.axes(ax), canvas.colours(len(classes))
    shades, top = ListedColormap(colours), len(classes) - 0.5
    ax.pcolormesh(*grid, answers, cmap=shades, vmin=-0.5, vmax=top, alpha=0.15, rasterized=True)
    ax.set_aspect("equal" if equal else "auto")
    entries: list[tuple[Any, object]] = []
    for label, colour in zip(classes, colours, strict=True):
        own = labels == label
        entries.append((canvas.dots(ax, across[own], up[own], len(up), color=colour), label))
    if len(classes) > 2 or not hasattr(model, "decision_function"):
        for region in np.unique(answers)[1:]:
            ax.contour(*grid, answers == region, levels=[0.5], colors="0.3", linewidths=0.6)
    else:
        scores = model.decision_function(cells).reshape(_GRID, _GRID)
        lines = [("boundary", [0], "solid"), ("margin", [-1, 1], "dashed")]
        for name, levels, style in lines if hinged else lines[:1]:
            ax.contour(*grid, scores, levels=levels, colors="black", linestyles=style, linewidths=1)
            entries.append((Line2D([], [], color="black", ls=style, lw=1), name))
    if is_svm and (rows := _are_support_vectors(*last_step(model, X))).any():
        area = 4 * canvas.marker_area(len(points))
        rings = ax.scatter(across[rows], up[rows], s=area, fc="none", ec="black", lw=0.7)
        entries.append((rings, "support vector"))
    canvas.legend(ax, entries)
    canvas.write(ax.xaxis.label, names[0])
    canvas.write(ax.yaxis.label, names[1])
    return ax


def _are_support_vectors(svm: Any, X: Data) -> Array:
    """By value, since `support_` numbers the training rows, and X may hold others."""
    vectors, rows = (np.asarray(dense(table), float) for table in (svm.support_vectors_, X))
    unit = np.ptp(np.vstack([vectors, rows]), axis=0)
    unit[unit == 0] = 1
    return np.asarray(KDTree(vectors / unit).query(rows / unit)[0] < 1e-6)


def gridworld(mdp: Any, solution: Any, ax: Axes | None = None) -> Axes:
    """The values and the policy of a solution, or of a fitted agent, on the MDP's map.

    Goals are white, cliffs and holes red, and walls dark. Values are written on maps of up to 12
    cells a side, and arrows on those of up to 60.

    Parameters
    ----------
    mdp : MDP
        A problem with a map, such as one from `rl.gridworld`.
    solution : Solution or agent
        What a solver returned, or an agent that was fitted to this problem.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    """
    if getattr(mdp, "grid", None) is None:
        raise ValueError("This MDP has no map. Use rl.gridworld, or give MDP a grid and arrows.")
    values, policy = _values_and_policy(solution)
    if len(values) != mdp.n_states:
        raise ValueError(f"The solution has {len(values):,} states, and the MDP {mdp.n_states:,}.")
    cells, shape = np.array(list("".join(mdp.grid))), (len(mdp.grid), len(mdp.grid[0]))
    row, column = np.indices(shape).reshape(2, -1)
    # Gymnasium's cliff is not terminal, but nobody ever stands on it.
    blank = mdp.terminal | (cells == "C")

    ax = canvas.axes(ax, (6.4, float(np.clip(5.2 * shape[0] / shape[1] + 0.4, 2, 4.8))))
    image = ax.imshow(np.ma.array(values, mask=blank).reshape(shape))
    marks, kind = np.unique(cells, return_inverse=True)
    palette = np.array([to_rgba(_CELL_COLOURS.get(mark, "white")) for mark in marks])
    ax.imshow((palette[kind] * blank[:, None]).reshape(*shape, 4), interpolation="nearest")
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.03, 1)), label="value")
    ax.set(xticks=[], yticks=[])
    light = np.where(blank, ~np.isin(cells, [*_CELL_COLOURS]), np.asarray(image.norm(values)) > 0.5)
    ink = np.where(light, "black", "white")

    if policy is not None and max(shape) <= _LONGEST_SIDE_WITH_ARROWS:
        headings = np.array([_HEADINGS.get(mark, (0, 0)) for mark in mdp.arrows])
        arrows = column[~blank], row[~blank], *headings[policy[~blank]].T
        style: dict[str, Any] = dict.fromkeys(("angles", "scale_units", "units"), "xy")
        ax.quiver(*arrows, color=ink[~blank], scale=2.5, width=0.04, pivot="middle", **style)
    if max(shape) <= _LONGEST_SIDE_WITH_TEXT:
        for state, mark in enumerate(cells):
            x, y = column[state], row[state]
            if mark not in ".F#":
                canvas.write(ax.text(x - 0.42, y - 0.42, "", va="top", color=ink[state]), mark)
            if not blank[state]:
                figure = f"{values[state]:.3g}"
                ax.text(x, y + 0.46, figure, ha="center", va="bottom", color=ink[state], size=7)
    return ax


def _values_and_policy(solution: Any) -> tuple[Array, Array | None]:
    if hasattr(solution, "q_"):
        return solution.q_.max(axis=1), solution.policy_
    if hasattr(solution, "values_"):
        return solution.values_, None
    if hasattr(solution, "policy"):
        return solution.values, solution.policy
    raise TypeError(f"Expected a Solution or a fitted agent; got {solution!r:.60}.")
