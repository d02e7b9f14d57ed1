"""Whether a bound may take a dependence among columns for exact."""

import math
from typing import Any

import numpy as np

from tightfit.core.types import Array
from tightfit.numerics.design import Design
from tightfit.numerics.row_blocks import dense
from tightfit.numerics.whitening import Whitening, norm
from tightfit.proof.rounding import EPS


def is_inexact(
    design: Design, white: Whitening, columns: Array, g: Array, error: float, squares: Any
) -> bool:
    """Whether a dependence among whole numbers, which hold no rounding, may not be exact.

    It is then off by about 1, and the slope along it says what a model could gain from that.
    `white` and the gradient g are in these `columns`. `squares` is the residuals' sum of squares,
    or for another loss twice its value times its curvature.
    """
    slope = white.flat_slope(g) + error + 4 * EPS * norm(g / white.lengths)
    if not slope * design.scale.max() > math.sqrt(1e-8 * squares):
        return False
    shares = np.linalg.norm(white.null * white.lengths[:, None], axis=1)
    involved = shares > 1e-6 if white.null.size else white.dependent
    chosen = columns[involved[: len(columns)]]
    gains = (slope * design.scale[chosen]) ** 2
    suspects = (gains > 1e-8 * squares) & (design.largest[chosen] <= 2**53)
    if not suspects.any():
        return False

    def count_fractions(part: Design) -> Any:
        return part.blocks.sum(lambda rows: (dense(part.X[rows][:, chosen]) % 1 > 0).sum(0))

    # Other columns may have a dependence of their own, which says nothing of this one.
    whole = design.over_parts(count_fractions) == 0
    return bool(whole.sum() > 1 and (whole & suspects).any())
