"""A forest's prediction intervals, calibrated on its out-of-bag errors."""

import math

import numpy as np

from tightfit.core.types import Array
from tightfit.proof.estimate import effective_rows

CALIBRATION_LAYOUT = {
    "floor": (np.float64, "targets"),
    "errors": (np.float64, "rows", "targets"),
    "ranks": (np.float64, "rows", "targets"),
}


def calibrate(y: Array, mean: Array, spread: Array, weight: Array) -> dict[str, Array]:
    """Out-of-bag errors in units of the trees' spread, sorted, with their running weight.

    The floor under the spread keeps a row on which all trees agree from claiming certainty.
    """
    error, share = np.abs(y - mean), weight / weight.sum()
    floor = share @ error / 4
    scaled = np.divide(error, spread + floor, out=np.zeros_like(error), where=error > 0)
    order = scaled.argsort(axis=0)
    return {
        "floor": floor,
        "errors": np.take_along_axis(scaled, order, axis=0),
        "ranks": np.cumsum(share[order], axis=0) * effective_rows(weight),
    }


def half_widths(calibration: dict[str, Array], spread: Array, level: float) -> Array:
    """The conformal rule: of n errors take that of rank ⌈(n + 1)·level⌉."""
    errors, ranks = calibration["errors"], calibration["ranks"]
    reached = ranks >= (ranks[-1] + 1) * level * (1 - 1e-9)
    if not reached[-1].all():
        raise ValueError(
            f"An interval at level {level:g} needs {math.ceil(level / (1 - level) * (1 - 1e-9)):,} "
            f"out-of-bag rows, and this forest has {ranks[-1, 0]:,.0f}."
        )
    multiple = errors[reached.argmax(axis=0), np.arange(errors.shape[1])]
    return np.asarray(multiple * (spread + calibration["floor"]))
