"""A proof that a whole box holds no minimum: from each feasible point in it, a path leads down."""

import numpy as np
from scipy import optimize

from tightfit.core.types import Array
from tightfit.duality.intervals import iv, magnitude, middle, sign, tangent
from tightfit.duality.jets import INTERVALS, Undefined
from tightfit.duality.standard_form import StandardForm


def descends(form: StandardForm, box: Array, unit: Array) -> bool:
    """Whether one direction lowers f, keeps the equalities, and leaves every active constraint.

    Linear inequalities may instead stay as they are. Each variable is measured in its `unit`.
    """
    try:
        here = form.at(INTERVALS, box, 1)
    except Undefined:
        return False
    near = ~form.equality & np.array([sign(value) != -1 for value in here.values], dtype=bool)
    rows = np.array(
        [_normalised(row * unit.astype(object)) for row in (here.gradient, *here.jacobian)]
    )
    if not np.isfinite(magnitude(rows)).all():
        return False
    gradient, jacobian = rows[0], rows[1:]
    way = _steepest(form, middle(gradient), middle(jacobian), near)
    held = form.equality | (near & form.linear & (middle(jacobian) @ way > -1e-6))
    d = tangent(jacobian[form.without_repeats(held)], way)
    return d is not None and all(sign(r) == -1 for r in (gradient @ d, *jacobian[near & ~held] @ d))


def _normalised(row: Array) -> Array:
    """Scaled in intervals, as a slope may be too small for a float."""
    largest = max(abs(iv.convert(entry)).b for entry in row)
    return np.array([entry / largest for entry in row]) if 0 < largest < iv.inf else row


def _steepest(form: StandardForm, gradient: Array, jacobian: Array, near: Array) -> Array:
    """The direction with the widest margin, by a linear program."""
    falling = np.column_stack([np.vstack([gradient, jacobian[near]]), [1, *~form.linear[near]]])
    level = np.pad(jacobian[form.equality], ((0, 0), (0, 1)))
    found = optimize.linprog(
        -np.eye(form.n + 1)[-1], falling, np.zeros(len(falling)), level, np.zeros(len(level)),
        bounds=(-1, 1),
    )  # fmt: skip
    return np.asarray(found.x[:-1]) if found.success else np.zeros(form.n)
