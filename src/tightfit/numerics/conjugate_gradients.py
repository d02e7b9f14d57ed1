"""Preconditioned conjugate gradients on arrays of any shape."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tightfit.core.types import Array


def conjugate_gradients(
    times: Callable[[Array], Array],
    target: Array,
    precondition: Callable[[Array], Array],
    reduction: float,
    max_steps: int,
) -> tuple[Array, int]:
    """x with times(x) ≈ target, and the steps taken.

    It stops once the residual has shrunk by `reduction` in the preconditioner's norm. Where only
    rounding is left of it, singular equations make it grow again, so the best x is kept by then.
    """
    x, residual, spare = np.zeros_like(target), target.copy(), np.empty_like(target)
    direction = precondition(residual).copy()
    size: Any = np.vdot(residual, direction)
    best, first_size, least_size = x, size, 1e-18 * size
    for step in range(max_steps):
        if size < least_size:
            best, least_size = x.copy(), size
        if not size > reduction**2 * first_size or (best is not x and size > 1e4 * least_size):
            return best, step
        image = times(direction)
        curvature = np.vdot(direction, image)
        if not curvature > 0:
            return best, step
        x += np.multiply(size / curvature, direction, out=spare)
        residual -= np.multiply(size / curvature, image, out=spare)
        smoothed = precondition(residual)
        size, last_size = np.vdot(residual, smoothed), size
        direction *= size / last_size
        direction += smoothed
    return best, max_steps
