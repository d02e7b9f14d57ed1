"""The report's charts, as SVG. They hold no words of the user's, which are left to the browser."""

import base64
import io
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import binomtest

from tightfit.core.types import Array
from tightfit.plot.scatter import marker_area

_BINS = 10
_INK = "#2b6a99"
_STYLE = {"axes.spines.top": False, "axes.spines.right": False, "svg.hashsalt": "tightfit"}


class Calibration(NamedTuple):
    """For each occupied tenth of the probabilities: their mean, the events, and the rows."""

    stated: Array
    events: Array
    rows: Array


def calibration(probability: Array, happened: Array) -> Calibration:
    """How often what was given a probability came about."""
    bins = np.minimum((probability * _BINS).astype(int), _BINS - 1)
    rows = np.bincount(bins)
    sums, events = (np.bincount(bins, weights)[rows > 0] for weights in (probability, happened))
    return Calibration(sums / rows[rows > 0], events.astype(int), rows[rows > 0])


def calibration_chart(bins: Calibration) -> str:
    """Observed against stated, with Wilson's 95% intervals."""
    tests = map(binomtest, bins.events, bins.rows)
    low, high = np.array([test.proportion_ci(method="wilson") for test in tests]).T
    with _own_style():
        ax = _axes(xlabel="probability stated", ylabel="share that came true")
        ax.plot([0, 1], [0, 1], color="0.6", linestyle="dashed", linewidth=1)
        ax.vlines(bins.stated, low, high, color=_INK, alpha=0.4)
        ax.plot(bins.stated, bins.events / bins.rows, "o", color=_INK)
        return _address(ax)


def residual_charts(y: Array, predicted: Array) -> list[str]:
    """The true values against the predictions, and the errors against them."""
    charts, area = [], marker_area(len(y))
    with _own_style():
        for values, label, slope in ((y, "true value", 1), (y - predicted, "true − predicted", 0)):
            ax = _axes(xlabel="predicted", ylabel=label)
            ax.scatter(predicted, values, s=area, color=_INK, alpha=0.6, lw=0, rasterized=True)
            reach = np.array([predicted.min(), predicted.max()])
            ax.plot(reach, slope * reach, color="0.3", linestyle="dashed", linewidth=1)
            charts.append(_address(ax))
    return charts


def _own_style() -> AbstractContextManager[None]:
    """A user's matplotlibrc, which may ask for LaTeX, has no say in the report."""
    return style.context(["default", _STYLE])


def _axes(**labels: str) -> Axes:
    return Figure(figsize=(4.4, 3.6), layout="constrained").add_subplot(**labels)


def _address(ax: Axes) -> str:
    drawing = io.BytesIO()
    figure = ax.get_figure(root=True)
    assert figure is not None
    figure.savefig(drawing, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()
