"""Exactly feasible points beside one that meets its constraints only to a tolerance."""

from collections.abc import Iterator

import numpy as np
import sympy as sp

from tightfit.duality.kkt_points import active_at
from tightfit.duality.linearised import Linearised
from tightfit.duality.standard_form import ExactPoint, StandardForm


def feasible_neighbours(
    form: StandardForm, point: ExactPoint, here: Linearised, tol: float
) -> Iterator[ExactPoint]:
    """Of the point and one a little further inside, each put on the planes that it should keep."""
    active = here.active(tol)
    wanted = -here.values - 1e-4 * tol * here.size * ~here.equality
    step = np.linalg.lstsq(here.jacobian[active].toarray(), wanted[active])[0]
    inside = tuple(x + sp.Rational(move) for x, move in zip(point, step.tolist(), strict=True))
    for start in (point, inside):
        for held in (form.equality, active):
            near = tuple(x.xreplace(form.by_symbol(start)) for x in form.on_planes(held).values())
            if active_at(form, near) is not None:
                yield near
