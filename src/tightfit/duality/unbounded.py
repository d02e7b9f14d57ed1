"""Where to look for a path along which the objective falls without limit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import sympy as sp
from scipy import optimize

from tightfit.core.types import Array
from tightfit.duality.intervals import vector
from tightfit.duality.paths import path_to_minus_infinity
from tightfit.duality.polishing import simple_direction, simple_point
from tightfit.duality.searching import Search
from tightfit.duality.signs import degree
from tightfit.duality.standard_form import ExactPoint, StandardForm


def way_out(form: StandardForm, feasible: list[Array]) -> ExactPoint | None:
    """A proven path to −∞. Those points at which a search ended suggest its direction."""
    lengths = sp.Add(*(x**2 for x in form.variables))
    search = Search(StandardForm(replace(form.program, objective=lengths)))
    nearest = [search.descend(x) for x in search.starts(None, 1)]
    rough = [np.zeros(form.n), *nearest, *[x for x in feasible if np.abs(x).max() < 1e3][:2]]
    bases = [simple_point(vector(x.tolist()), 1000) for x in rough]
    hints = [*_recession(form), *map(simple_direction, feasible[:3])]
    return path_to_minus_infinity(form, list(dict.fromkeys(bases)), list(dict.fromkeys(hints)))


def _recession(form: StandardForm) -> Iterator[ExactPoint]:
    """For a linear or quadratic f: the steepest way on which f is straight and no plane is met."""
    if degree(form.objective, form.variables) > 2:
        return
    origin = dict.fromkeys(form.variables, sp.S.Zero)
    gradient = [form.objective.diff(x) for x in form.variables]
    falling, level = (
        [form.functions[i] for i in np.flatnonzero(form.linear & kind)]
        for kind in (~form.equality, form.equality)
    )
    A, E = (
        np.array(form.slopes(rows), float).reshape(-1, form.n)
        for rows in (falling, level + gradient)
    )
    cost = np.array([entry.xreplace(origin) for entry in gradient], float)
    found = optimize.linprog(cost, A, np.zeros(len(A)), E, np.zeros(len(E)), bounds=(-1, 1))
    if found.success and found.fun < 0:
        yield simple_point(vector(found.x.tolist()), 10**6)
