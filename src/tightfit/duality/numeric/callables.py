"""The KKT check of a problem that is given as Python functions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, sparse

from tightfit.core.parameters import check_choice, check_tol
from tightfit.core.sparse import check_sparse
from tightfit.core.types import Array, Data
from tightfit.duality.numeric import linearised
from tightfit.duality.numeric.linearised import BoundRows, Linearised, check_vector, kkt_certificate
from tightfit.duality.numeric.matrices import best_step, curvature
from tightfit.proof.certificate import Certificate

Function = Callable[[Array], Any]

# A Hessian costs 2n gradients, and a gradient by differences 2n calls.
_LARGEST_HESSIAN = {"given": 2000, "differenced": 100}


def check_callables(
    fun: Function,
    x: Data,
    *,
    jac: Function | bool | str | None = None,
    constraints: Any = (),
    bounds: Data = None,
    tol: float = 1e-6,
) -> Certificate:
    """Test x by the KKT and second-order conditions. Arguments are those of SciPy's `minimize`.

    Values of a function at some points can show that x is infeasible or is no minimum. They cannot
    prove that it is one, so the best verdict is "inconclusive", with `details["passed"]` true.
    `Problem.check` and `check_quadratic_program` see the formula, and can prove.

    Parameters
    ----------
    fun : callable
        The objective, which takes a vector and returns a number.
    x : array of shape (n,)
        The point to check.
    jac : callable or True, optional
        The objective's gradient, or True if `fun` returns that too, after the value. Otherwise
        derivatives are taken by differences.
    constraints : constraint or sequence of constraints
        SciPy's dictionaries, `LinearConstraint` or `NonlinearConstraint`.
    bounds : pair, sequence of pairs or scipy.optimize.Bounds, optional
        The lower and upper limits, where None is no limit.
    tol : float, default=1e-6
        The relative size below which a KKT residual counts as zero.

    Returns
    -------
    Certificate
        Its details are those of `check_quadratic_program`. A constraint has a multiplier for each
        equality, then each finite lower limit, then each finite upper limit.

    Examples
    --------
    >>> from tightfit.duality import check_callables
    >>> check_callables(lambda x: -x[0] ** 2, [0], bounds=(-1, 1)).details["verdict"]
    'not a minimum'
    """
    x, tol = check_vector("x", x), check_tol(tol)
    limits = BoundRows.of(bounds, len(x))
    single = isinstance(constraints, Mapping) or hasattr(constraints, "lb")
    listed = [constraints] if single else constraints or ()
    parts = [_ConstraintRows.of(item, x) for item in listed]
    parts.append(_ConstraintRows.of(optimize.LinearConstraint(limits.G, ub=limits.h), x))
    objective = _VectorFunction(fun, jac if callable(jac) else None)
    if jac is True:
        objective = _VectorFunction(lambda z: fun(z)[0], lambda z: fun(z)[1])
    problem = _CallableProblem(objective, parts)
    here = problem.linearise(x)
    step, multipliers = best_step(here, 1e-3 * here.length)
    active, hessian = here.active(tol), problem.hessian(x, multipliers)
    # Without a constraint to balance it, a gradient is small only against its own rate of change.
    gradient_change = 0.0 if hessian is None else float(np.abs(hessian).max()) * here.length
    test, way = ("not tested", 0 * x)
    if hessian is not None:
        test, way = curvature(here, hessian, multipliers, active)
    linear = all(part.linear for part in parts)
    details = {
        **here.residuals(multipliers, max(float(np.abs(here.gradient).max()), gradient_change)),
        **limits.report(multipliers, active),
        "qualification": "linear constraints" if linear else here.qualification(active),
        "second_order": test,
        "passed": False,
    }
    if details["primal_feasibility"] > tol:
        return linearised.infeasible(details, tol)
    holds = max(details[name] for name in linearised.RESIDUALS) <= tol
    for direction in (way, -way) if holds else (step, way, -way):
        better = problem.downhill(here, multipliers, direction, tol)
        if better is not None:
            claim = f"feasible points close by have lower values, down to {better:.8g}."
            return kkt_certificate("not a minimum", claim, {**details, "better": better}, tol)
    details["passed"] = holds and test == "sufficient" and details["qualification"] != "fails"
    claim = "the KKT conditions hold" if holds else "the KKT conditions do not hold"
    claim += f" numerically, and the second-order test is {test}."
    if details["qualification"] == "fails":
        claim += " The constraint qualification fails, so multipliers need not exist."
    claim += " Samples of a function cannot prove a minimum."
    return kkt_certificate("inconclusive", claim, details, tol)


@dataclass(frozen=True)
class _VectorFunction:
    """A vector function, and its Jacobian: the user's, or by central differences."""

    function: Function
    derivative: Function | None

    def __call__(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            try:
                return np.ravel(np.asarray(self.function(x.copy()), dtype=np.float64))
            except (ArithmeticError, ValueError):  # such as math.log outside its domain
                return np.array([np.nan])

    def jacobian(self, x: Array) -> Array:
        if self.derivative is None:
            return _differences(self, x, 1e-5)
        given = self.derivative(x.copy())
        check_sparse(given, "Jacobian")
        rows = given.toarray() if sparse.issparse(given) else given
        return np.asarray(rows, dtype=np.float64).reshape(-1, len(x))


def _differences(function: Callable[[Array], Array], x: Array, share: float) -> Array:
    """A Jacobian by central differences, or by one-sided ones at the edge of the domain."""
    centre, columns = function(x), []
    for j, h in enumerate(share * (np.abs(x) + 1e-2 * (np.abs(x).max() or 1.0))):
        move = h * (np.arange(len(x)) == j)
        ahead, behind = function(x + move), function(x - move)
        column = (ahead - behind) / (2 * h)
        for side, near in ((1, ahead), (-1, behind)):
            if not np.isfinite(column).all():
                column = side * (4 * near - 3 * centre - function(x + 2 * side * move)) / (2 * h)
        columns.append(np.broadcast_to(column, centre.shape))
    return np.column_stack(columns)


@dataclass(frozen=True)
class _ConstraintRows:
    """One of SciPy's constraints, as rows sign·(function[index] − limit) ≤ 0, or = 0."""

    function: _VectorFunction
    index: Array
    sign: Array
    limit: Array
    equality: Array
    linear: bool

    @classmethod
    def of(cls, item: Any, x: Array) -> "_ConstraintRows":
        if isinstance(item, Mapping):
            kind = check_choice("a constraint's 'type'", item.get("type"), ("eq", "ineq"))
            fun, jac, extra = item["fun"], item.get("jac"), item.get("args", ())
            upper, slopes = 0.0 if kind == "eq" else np.inf, jac and (lambda z: jac(z, *extra))
            item = optimize.NonlinearConstraint(lambda z: fun(z, *extra), 0.0, upper, slopes)
        if isinstance(item, optimize.LinearConstraint):
            check_sparse(item.A, "A")
            function = _VectorFunction(lambda z: item.A @ z, lambda _: item.A)
        elif isinstance(item, optimize.NonlinearConstraint):
            function = _VectorFunction(item.fun, item.jac if callable(item.jac) else None)
        else:
            raise ValueError(f"A constraint must be a dict or one of SciPy's; got {item!r}.")
        low, high, _ = np.broadcast_arrays(item.lb, item.ub, np.ravel(function.function(x.copy())))
        sides = (low == high, np.isfinite(low) & (low != high), np.isfinite(high) & (low != high))
        counts = [int(side.sum()) for side in sides]
        return cls(
            function,
            np.concatenate([np.flatnonzero(side) for side in sides]),
            np.repeat([1.0, -1.0, 1.0], counts),
            np.concatenate([low[sides[0]], low[sides[1]], high[sides[2]]]),
            np.repeat([True, False, False], counts),
            isinstance(item, optimize.LinearConstraint),
        )

    def values(self, x: Array) -> Array:
        return np.asarray(self.sign * (self.function(x).take(self.index, mode="clip") - self.limit))

    def jacobian(self, x: Array) -> Array:
        return np.asarray(self.sign[:, None] * self.function.jacobian(x)[self.index])


@dataclass(frozen=True)
class _CallableProblem:
    objective: _VectorFunction
    parts: list[_ConstraintRows]

    def values(self, x: Array) -> Array:
        return np.concatenate([part.values(x) for part in self.parts])

    def jacobian(self, x: Array) -> Array:
        return np.vstack([part.jacobian(x) for part in self.parts])

    def linearise(self, x: Array) -> Linearised:
        check_vector("fun(x)", self.objective.function(x.copy()), 1)
        gradient = check_vector("The gradient at x", self.objective.jacobian(x).ravel(), len(x))
        values, jacobian = self.values(x), self.jacobian(x)
        if not (np.isfinite(values).all() and np.isfinite(jacobian).all()):
            raise ValueError("A constraint, or its gradient, is not finite at x.")
        # A constraint's terms are hidden, so its size is how much it changes across x's own scale.
        scale = linearised.variable_sizes(x)
        size = np.abs(jacobian) @ scale + np.abs(np.concatenate([p.limit for p in self.parts]))
        equality = np.concatenate([part.equality for part in self.parts])
        return Linearised(x, gradient, values, sparse.csr_array(jacobian), equality, size)

    def hessian(self, x: Array, multipliers: Array) -> Array | None:
        """The Lagrangian's, by differences of its gradient; None if too large or not finite."""
        ends = np.cumsum([len(part.index) for part in self.parts])[:-1]
        pairs = zip(self.parts, np.split(multipliers, ends), strict=True)
        curved = [(part, weights) for part, weights in pairs if not part.linear]
        given = self.objective.derivative and all(part.function.derivative for part, _ in curved)
        if len(x) > _LARGEST_HESSIAN["given" if given else "differenced"]:
            return None

        def gradient(z: Array) -> Array:
            balance = sum(weights @ part.jacobian(z) for part, weights in curved)
            return np.asarray(self.objective.jacobian(z)[0] + balance)

        hessian = _differences(_VectorFunction(gradient, None), x, 1e-3)
        return (hessian + hessian.T) / 2 if np.isfinite(hessian).all() else None

    def downhill(
        self, here: Linearised, multipliers: Array, direction: Array, tol: float
    ) -> float | None:
        """The lowest value on a feasible path from x, if it falls at three scales."""
        if not direction.any():
            return None
        direction = direction * here.length / np.abs(direction).max()
        start = float(self.objective(here.x)[0])
        lower_values = []
        for share in 10.0 ** np.arange(-5, 0):
            point = self._restore(here, here.x + share * direction)
            broken = here.violations(self.values(point))
            value = float(self.objective(point)[0] + np.abs(multipliers) @ broken)
            feasible = (broken <= here.violations(here.values) + 1e-12 * here.size).all()
            close = np.abs(point - here.x).max() <= 2 * share * here.length
            if not (feasible and close and value <= start + 1e-14 * abs(start)):
                break
            lower_values.append(value)
        falls = len(lower_values) >= 3 and start - min(lower_values) > tol * abs(start)
        return min(lower_values) if falls else None

    def _restore(self, here: Linearised, point: Array) -> Array:
        """Gauss–Newton steps back onto the constraints that a straight step has left."""
        held = here.equality.copy()
        for _ in range(8):
            values = self.values(point)
            if not (here.violations(values) > 1e-13 * here.size).any():
                break
            held |= values > 0
            jacobian = self.jacobian(point)[held]
            if not (np.isfinite(jacobian).all() and np.isfinite(values).all()):
                break
            point = point - np.linalg.lstsq(jacobian, values[held])[0]
        return point
