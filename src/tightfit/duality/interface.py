"""`Problem`: one object for everything that can be asked of a constrained problem."""

from typing import Any, Self

from tightfit.core.docstrings import described_like
from tightfit.core.parameters import check_flag, check_number, check_tol
from tightfit.duality.derive import duals
from tightfit.duality.derive.cases import Cases, KKTConditions, cases, kkt_conditions
from tightfit.duality.derive.duals import DualityGap, lagrange_gap
from tightfit.duality.derive.summary import is_convex_program
from tightfit.duality.formulas import Expr, Symbol
from tightfit.duality.formulas.budget import derivation
from tightfit.duality.formulas.display import Line, Printable, line, statement
from tightfit.duality.formulas.program import CONVENTION, Program, build_program, values_for
from tightfit.duality.search.solver import Solution, check, solve
from tightfit.proof.certificate import Certificate


class StatedProblem(Printable):
    """What a problem in numbers and one in vectors both show of themselves."""

    _program: Program

    @property
    def objective(self) -> Expr:
        """The objective as it was written, as a SymPy expression."""
        return self._program.sense * self._program.objective

    @property
    def constraints(self) -> tuple[Expr, ...]:
        """The constraints as they were written, as SymPy relations."""
        return tuple(item.written for item in self._program.constraints)

    @property
    def variables(self) -> tuple[Symbol, ...]:
        """The unknowns, as the SymPy symbols that every result uses."""
        return self._program.variables


class Problem(StatedProblem):
    """Minimise, or maximise, a formula under constraints.

    The sign convention is L = f + Σλᵢgᵢ + Σνⱼhⱼ, with g ≤ 0 and λ ≥ 0. For `a <= b` and `a == b`
    the constraint's function is a − b, and for `a >= b` it is b − a. To maximise, f is minus the
    objective.

    Parameters
    ----------
    objective : str or SymPy expression
        The formula, such as `"x^2 + 2y"`. Text is parsed, and never run as Python.
    constraints : sequence of str or SymPy relations
        Relations with <=, >= or ==. A chain such as "0 <= x <= 1" counts as two.
    variables : sequence of names, optional
        The unknowns. By default every name that is not a parameter, in alphabetical order.
    parameters : sequence of names
        Symbols that stay fixed. They get values in `solve` and `check`, and may stay symbols
        in `cases` and the duals.
    maximize : bool, default=False
        Whether to maximise the objective.

    Examples
    --------
    >>> from tightfit.duality import Problem
    >>> problem = Problem("x^2", ["x >= b"], parameters=["b"])
    >>> solution = problem.solve({"b": 3})
    >>> solution.status, solution.x, solution.multipliers
    ('global minimum', {'x': 3.0}, (6.0,))
    >>> problem.cases().formulas
    {'x': Max(0, b), 'λ': Max(0, 2*b)}
    """

    def __init__(
        self,
        objective: Any,
        constraints: Any = (),
        *,
        variables: Any = None,
        parameters: Any = (),
        maximize: bool = False,
    ) -> None:
        maximize = check_flag("maximize", maximize)
        self._program = build_program(objective, constraints, variables, parameters, maximize)

    @classmethod
    def _of(cls, program: Program) -> Self:
        problem = cls.__new__(cls)
        problem._program = program
        return problem

    @property
    def parameters(self) -> tuple[Symbol, ...]:
        """The parameters' symbols."""
        return self._program.parameters

    @property
    def multipliers(self) -> tuple[Symbol, ...]:
        """λ for an inequality and ν for an equality, in the order of the constraints."""
        return self._program.multipliers

    @property
    def lagrangian(self) -> Expr:
        """L = f + Σλᵢgᵢ + Σνⱼhⱼ."""
        return self._program.lagrangian

    def solve(
        self,
        parameters: Any = None,
        start: Any = None,
        *,
        tol: float = 1e-6,
        time_limit: float = 5.0,
    ) -> Solution:
        """Find a minimum and check it: exactly if `time_limit` allows, else by numbers.

        Parameters
        ----------
        parameters : mapping or sequence, optional
            A value for each parameter, by name or in order.
        start : mapping or sequence, optional
            Where the search begins.
        tol : float, default=1e-6
            The relative error that an answer may have.
        time_limit : float
            The work allowed, in seconds of an ordinary processor. It is counted and not timed, so
            the answer is the same on a slow or busy machine.
        """
        begin = None if start is None else values_for(self.variables, start, "variable")
        seconds = check_number("time_limit", time_limit, at_least=0)
        return solve(self._at(parameters), begin, check_tol(tol), seconds)

    @described_like(solve)
    def check(
        self, point: Any, parameters: Any = None, *, tol: float = 1e-6, time_limit: float = 5.0
    ) -> Certificate:
        """Whether a point from anywhere is a minimum; `details["verdict"]` says what kind.

        Parameters
        ----------
        point : mapping or sequence
            A value for each variable, by name or in the order of `variables`.
        """
        values = values_for(self.variables, point, "variable")
        seconds = check_number("time_limit", time_limit, at_least=0)
        return check(self._at(parameters), values, check_tol(tol), seconds)

    def kkt_conditions(self) -> KKTConditions:
        """Stationarity, primal and dual feasibility, and complementary slackness."""
        return kkt_conditions(self._program)

    @described_like(solve)
    def cases(self, parameters: Any = None, *, time_limit: float = 30.0) -> Cases:
        """Every KKT point, the parameter values where it holds, and why other cases fail.

        The result says whether the points are proven to be optima. Its `formulas` join the cases
        where a maximum or minimum does, as in λ = max(0, 2b).

        Parameters
        ----------
        parameters : mapping, optional
            Values for some of the parameters. The others stay symbols.
        """
        program = self._at(parameters, complete=False)
        with derivation("The list of cases", time_limit):
            return cases(program)

    @described_like(cases)
    def dual_function(
        self, parameters: Any = None, *, time_limit: float = 30.0
    ) -> duals.ExtendedFunction:
        """q(λ, ν) = inf L over the variables, with the domain on which it is finite."""
        program = self._at(parameters, complete=False)
        with derivation("The dual function", time_limit):
            return duals.dual_function(program)

    @described_like(cases)
    def dual_problem(self, parameters: Any = None, *, time_limit: float = 30.0) -> Self:
        """The Lagrange dual: maximise q over its domain. With `maximize`, it minimises −q."""
        program = self._at(parameters, complete=False)
        with derivation("The dual", time_limit):
            return self._of(duals.lagrange_dual(program, duals.dual_function(program)))

    @described_like(cases)
    def wolfe_dual(self, parameters: Any = None, *, time_limit: float = 30.0) -> Self:
        """Maximise L subject to ∇L = 0 and λ ≥ 0. It warns unless the problem is proven convex."""
        program = self._at(parameters, complete=False)
        with derivation("The Wolfe dual", time_limit):
            dual, convex = duals.wolfe_dual(program), is_convex_program(program)
        if not convex:
            from tightfit.core.estimator import warn

            cause = "The problem is not proven convex, so its Wolfe dual may not bound it."
            warn(cause, UserWarning)
        return self._of(dual)

    @described_like(solve)
    def duality_gap(
        self, parameters: Any = None, *, tol: float = 1e-6, time_limit: float = 30.0
    ) -> DualityGap:
        """The optimal values of the problem and of its Lagrange dual, and whether they meet."""
        program, tol = self._at(parameters), check_tol(tol)
        with derivation("The dual", time_limit):
            return lagrange_gap(program, tol)

    @described_like(cases)
    def steps(self, parameters: Any = None, *, time_limit: float = 10.0) -> duals.Steps:
        """The derivation from the problem to its dual, as text, as LaTeX and for notebooks."""
        seconds = check_number("time_limit", time_limit, above=0)
        return duals.steps(self._at(parameters, complete=False), seconds)

    def _lines(self) -> list[Line]:
        return [*statement(self._program), line(CONVENTION)]

    def _at(self, parameters: Any, *, complete: bool = True) -> Program:
        values = values_for(self.parameters, parameters, "parameter", complete=complete)
        return self._program.at(values)

    def __repr__(self) -> str:
        sense = "maximise" if self._program.maximize else "minimise"
        lines = [f"{sense} {self.objective} over {', '.join(map(str, self.variables))}"]
        lines += [f"subject to {item}  ({item.multiplier})" for item in self._program.constraints]
        return "\n".join([*lines, CONVENTION])
