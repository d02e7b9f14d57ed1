"""The report's drawings, as data URLs."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tightfit.core.types import Array
from tightfit.plot.canvas import marker_area
from tightfit.proof.estimate import wilson_interval

_BLUE = "#2b6a99"
# A user's matplotlibrc, which may ask for LaTeX, has no say in the report.
_STYLE: list[Any] = [
    "default",
    {"axes.spines.top": False, "axes.spines.right": False, "svg.hashsalt": "fixed"},
]


def calibration_chart(stated: Array, observed: Array, rows: Array) -> str:
    """Observed against stated, with Wilson's 95% intervals."""
    low, high = np.array(list(map(wilson_interval, observed, rows))).T
    with style.context(_STYLE):
        ax = _axes(xlabel="probability stated", ylabel="share that came true")
        ax.plot([0, 1], [0, 1], color="0.6", linestyle="dashed", linewidth=1)
        ax.vlines(stated, low, high, color=_BLUE, alpha=0.4)
        ax.plot(stated, observed, "o", color=_BLUE)
        return _data_url(ax)


def residual_charts(y: Array, predicted: Array) -> list[str]:
    """The true values against the predictions, and the errors against them."""
    charts, area = [], marker_area(len(y))
    with style.context(_STYLE):
        for values, label, slope in ((y, "true value", 1), (y - predicted, "true − predicted", 0)):
            ax = _axes(xlabel="predicted", ylabel=label)
            ax.scatter(predicted, values, s=area, color=_BLUE, alpha=0.6, lw=0, rasterized=True)
            ends = np.array([predicted.min(), predicted.max()])
            ax.plot(ends, slope * ends, color="0.3", linestyle="dashed", linewidth=1)
            charts.append(_data_url(ax))
    return charts


def _axes(**labels: str) -> Axes:
    return Figure(figsize=(4.4, 3.6), layout="constrained").add_subplot(**labels)


def _data_url(ax: Any) -> str:
    """As SVG. Charts hold no words of the user's, which are left to the browser."""
    drawing = io.BytesIO()
    ax.figure.savefig(drawing, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()
