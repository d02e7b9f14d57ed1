"""Preconditioned conjugate gradients on arrays of any shape."""

from collections.abc import Callable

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

    It stops once the residual has shrunk by `reduction` in the preconditioner's norm.
    """
    x, residual = np.zeros_like(target), target.copy()
    direction = precondition(residual)
    size = first_size = np.vdot(residual, direction)
    for step in range(max_steps):
        if not size > reduction**2 * first_size:
            return x, step
        image = times(direction)
        curvature = np.vdot(direction, image)
        if not curvature > 0:
            return x, step
        x += size / curvature * direction
        residual -= size / curvature * image
        smoothed = precondition(residual)
        size, last_size = np.vdot(residual, smoothed), size
        direction = size / last_size * direction
        direction += smoothed
    return x, max_steps
