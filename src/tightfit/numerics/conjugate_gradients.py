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
    x, residual, spare = np.zeros_like(target), target.copy(), np.empty_like(target)
    direction = precondition(residual).copy()
    size = first_size = least_size = np.vdot(residual, direction)
    for step in range(max_steps):
        least_size = min(size, least_size)
        # Once only rounding is left, the residual of singular equations grows again.
        diverges = size > 1e4 * least_size and least_size < 1e-22 * first_size
        if diverges or not size > reduction**2 * first_size:
            return x, step
        image = times(direction)
        curvature = np.vdot(direction, image)
        if not curvature > 0:
            return x, step
        x += np.multiply(size / curvature, direction, out=spare)
        residual -= np.multiply(size / curvature, image, out=spare)
        smoothed = precondition(residual)
        size, last_size = np.vdot(residual, smoothed), size
        direction *= size / last_size
        direction += smoothed
    return x, max_steps
