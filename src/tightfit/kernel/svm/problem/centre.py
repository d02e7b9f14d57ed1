"""The point at which `LinearSVC` penalises f."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from tightfit.core.data import TrainingData
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.numerics.moments import Moments, moments
from tightfit.numerics.row_source import RowSource


def robust_centre(rows: RowSource) -> Array:
    """Each column's weighted mean, unless wild values have drawn it away from all the others.

    A penalty out there would hold the column's weight at zero. So values beyond three standard
    deviations are replaced by the mean, for as long as that halves the deviation. The new mean is
    taken if it has moved by more than the new deviation, and by more than 1: a smaller move changes
    f by less than the column's weight, which has a penalty anyway.
    """
    whole = rows.sum(_moments)
    centre, spread = whole.mean, np.sqrt(whole.variance)
    # Values beyond three deviations move a mean by less than a third of one.
    active = spread > 3
    while active.any():
        found = rows.sum(
            partial(_moments, centre=centre, radius=np.where(active, 3 * spread, np.inf))
        )
        narrower = np.where(active, np.sqrt(found.variance), spread)
        centre = np.where(active, found.mean, centre)
        spread, active = narrower, (narrower > 3) & (narrower < spread / 2)
    return np.where(np.abs(centre - whole.mean) > np.maximum(spread, 1), centre, whole.mean)


def _moments(part: TrainingData, centre: Any = None, radius: Any = None) -> Moments:
    """Those of the columns, with each stored value beyond `radius` of the centre moved there."""
    X = part.X if centre is None else part.X.copy()
    if centre is not None:
        values, at = (X.data, X.indices) if sparse.issparse(X) else (X, slice(None))
        wild = (values < (centre - radius)[at]) | (values > (centre + radius)[at])
        np.copyto(values, centre[at], where=wild)
    return moments(X, part.weight, np.arange(len(part.weight)), Workers(), full=False)
