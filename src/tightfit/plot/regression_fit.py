"""A regressor's fit, with its interval for a new value."""

import inspect
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri
from sklearn.base import is_regressor

from tightfit.core.parameters import NONE, number
from tightfit.core.types import Array, Data
from tightfit.diagnostics.decomposition import as_rows
from tightfit.diagnostics.verification import last_step
from tightfit.plot import canvas

_GRID = 400


def regression(
    model: Any, X: Data, y: Data, ax: Axes | None = None, *, level: float | None = 0.95
) -> Axes:
    """A fitted regressor's curve through the rows, inside its interval for a new value.

    That needs one column of numbers. With any other X, the observed values are drawn against the
    predicted ones, each with its interval. The interval comes from `predict_interval`, or from
    `predict(X, return_std=True)`. A model with neither is drawn without one.

    Parameters
    ----------
    model : regressor or Pipeline
        Fitted to one target.
    X, y : array or table
        The rows to show and their targets. They need not be the training rows.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    level : float or None, default=0.95
        The share of new values that the interval should hold. None leaves the interval out.

    Examples
    --------
    >>> from tightfit import LinearRegression, plot
    >>> X, y = [[1], [2], [3], [4], [5]], [1.2, 1.9, 3.2, 3.8, 5.1]
    >>> plot.regression(LinearRegression().fit(X, y), X, y).figure.savefig("fit.png")
    """
    level = (number(above=0, below=1) | NONE).check("level", level)
    if not is_regressor(model):
        raise ValueError(f"{type(model).__name__} is no regressor. Try plot.decision_boundary.")
    X, target = as_rows(X, getattr(model, "feature_names_in_", None)), getattr(y, "name", "") or "y"
    across, observed = np.ravel(model.predict(X)), np.ravel(np.asarray(y, dtype=float))
    if not len(across) == len(observed) == X.shape[0]:
        raise ValueError(
            f"A fit is drawn for one target a row; X has {X.shape[0]:,} rows, y has "
            f"{len(observed):,} values, and the model predicts {len(across):,}."
        )
    if curve := X.shape[1] == 1 and np.asarray(X).dtype.kind in "iuf":
        across, name = np.asarray(X, dtype=float)[:, 0], canvas.column_names(X, 1)[0]
        places = np.linspace(np.nanmin(across), np.nanmax(across), _GRID)
        X = canvas.named_like(model, places[:, None])
    else:
        places, name = across, f"predicted {target}"
    bounds = None if level is None else _interval(model, X, level)

    ax = canvas.axes(ax)
    entries = [(canvas.dots(ax, across, observed, color="0.25", zorder=2), "rows")]
    if curve:
        entries.append((ax.plot(places, np.ravel(model.predict(X)), color="C0")[0], "fit"))
    else:
        ends = [places.min(), places.max()]
        entries.append((ax.plot(ends, ends, color="C0")[0], "exact prediction"))
    if bounds is not None and level is not None:
        draw: Any = ax.fill_between if curve else ax.vlines
        band = draw(places, *bounds, color="C0", alpha=0.2, linewidth=0 if curve else 1, zorder=1)
        entries.append((band, f"{100 * level:g}% interval"))
    canvas.legend(ax, entries)
    canvas.write(ax.xaxis.label, name)
    canvas.write(ax.yaxis.label, target)
    return ax


def _interval(model: Any, X: Data, level: float) -> list[Array] | None:
    if not hasattr(model, "predict_interval"):
        model, X = last_step(model, X)
    if hasattr(model, "predict_interval"):
        return [np.ravel(side) for side in model.predict_interval(X, level)]
    if "return_std" not in inspect.signature(model.predict).parameters:
        return None
    mean, spread = model.predict(X, return_std=True)
    return [mean + sign * ndtri((1 + level) / 2) * spread for sign in (-1, 1)]
