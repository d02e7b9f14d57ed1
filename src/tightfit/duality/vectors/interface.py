"""`VectorProblem`: a problem in vectors and matrices of any size."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import groupby
from operator import add, mul
from typing import Any, Self

import numpy as np
import sympy as sp

from tightfit.core.parameters import check_flag
from tightfit.duality.derive.duals import Steps
from tightfit.duality.derive.fenchel import exact_matrix
from tightfit.duality.formulas import Expr, Symbol
from tightfit.duality.formulas.budget import derivation
from tightfit.duality.formulas.display import Line, indented, letter, line, listed
from tightfit.duality.formulas.parsing import symbol
from tightfit.duality.formulas.program import Program
from tightfit.duality.interface import Problem, StatedProblem
from tightfit.duality.vectors.algebra import EntrySum, Norm, SymmetricSymbol, expanded, transposed
from tightfit.duality.vectors.dual import Derivation, constraint, shown
from tightfit.duality.vectors.printing import Formula
from tightfit.duality.vectors.reading import VectorParser, declared

_SECONDS = 30.0
_WRITTEN_OUT: dict[type, Any] = {
    sp.OneMatrix: sp.ones,
    sp.Identity: sp.eye,
    sp.Transpose: lambda matrix: matrix.T,
    sp.DiagMatrix: lambda vector: sp.diag(*vector),
    sp.Inverse: lambda matrix, _: matrix.inv(),
    sp.Trace: lambda matrix: matrix[0],
    sp.MatAdd: lambda *parts: reduce(add, parts),
    sp.MatMul: lambda *parts: reduce(mul, parts),
    Norm: lambda vector, p: vector.norm(p),
    EntrySum: lambda vector, function: sp.Add(*map(function, vector)),
}


class VectorProblem(StatedProblem):
    """A convex problem in vectors and matrices of any size, whose dual is derived step by step.

    The objective may have linear and quadratic terms, norms, and sums of a loss over the entries
    of a vector. A constraint is linear, or an upper bound on a norm.

    Parameters
    ----------
    objective : str
        Write `x'Px` or `x^T P x`, `||w||^2`, `||w||_1`, `||w||_inf`, `sum(xi)` and
        `sum(max(0, 1 - z))`. Between two vectors, `*` multiplies entry by entry and `@` is the
        inner product. A number that is added to a vector is added to each entry.
    constraints : sequence of str
        Relations with <=, >= or ==. Between vectors they hold entry by entry.
    variables : str or sequence of str
        The unknowns, with a name for each size. In `"w[d], b"`, w is a vector and b a number.
    data : str or sequence of str
        The fixed numbers, vectors and matrices, such as `"X[n, d], y[n], C"`.
    multipliers : str or sequence of str
        Names for the multipliers, in the order of the constraints. By default they are α, β and
        so on, and ν for an equality.
    maximize : bool, default=False
        Whether to maximise the objective.

    Examples
    --------
    >>> from tightfit.duality import VectorProblem
    >>> svm = VectorProblem(
    ...     "||w||^2/2", ["y*(X w + b) >= 1"], variables="w[d], b", data="X[n, d], y[n]"
    ... )
    >>> dual = svm.dual_problem()
    >>> "Σαᵢ − ½ΣΣαᵢαⱼyᵢyⱼxᵢᵀxⱼ" in repr(dual)
    True
    >>> dual.at(X=[[1], [-1]], y=[1, -1]).solve().x
    {'α1': 0.5, 'α2': 0.5}
    """

    def __init__(
        self,
        objective: str,
        constraints: str | Sequence[str] = (),
        *,
        variables: str | Sequence[str],
        data: str | Sequence[str] = (),
        multipliers: str | Sequence[str] = (),
        maximize: bool = False,
    ) -> None:
        x, given, named = declared(variables), declared(data), declared(multipliers)
        given += (*sorted({n for s in x + given if s.is_Matrix for n in s.shape} - {1}, key=str),)
        spelled = [letter(s.name) for s in x + given + named]
        if twice := [name for name in spelled if spelled.count(name) > 1]:
            raise ValueError(f"The name {twice[0]} is used for two things.")
        if not x or any(s.is_Matrix and s.cols != 1 for s in x):
            raise ValueError("variables must name one or more numbers or vectors, and no matrix.")
        parser, relations = VectorParser(str(objective), x + given, x), []
        if (f := parser.formula()).is_Matrix or parser.vectors_in(f):
            parser.fail("the objective must be one number. Use sum(v), ||v|| or u'v.")
        for text in [constraints] if isinstance(constraints, str) else constraints:
            relations += (parser := VectorParser(str(text), x + given, x)).relations()
            sides = [side for relation in relations for side in relation.args]
            if parser.vectors_in(*sides) or any(v.is_Matrix and v.cols != 1 for v in sides):
                parser.fail("compare numbers or linear column vectors, as in -t <= v <= t.")
        with derivation("The problem", _SECONDS):
            same = {P: SymmetricSymbol(*P.args) for P in _symmetric(expanded(f), relations)}
        items = []
        for r in relations:
            items.append(constraint(r.func(*(v.xreplace(same) for v in r.args), evaluate=False)))
        maximize, given = check_flag("maximize", maximize), tuple(same.get(s, s) for s in given)
        f = (-f if maximize else f).xreplace(same)
        self._program = Program(f, tuple(items), x, given, maximize)
        self._names, self._size = [m.name for m in named], None
        self._assumed = [(P, "symmetric") for P in given if P.func is SymmetricSymbol]

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What is assumed of the data, such as "C is positive" and "P is positive definite"."""
        return tuple(f"{shown(item)} is {kind}" for item, kind in self._assumed)

    def dual_problem(self) -> Self:
        """The Lagrange dual, with the assumptions under which it was derived."""
        dual = self._derive()[1]
        if not dual.variables:
            raise ValueError("This problem has no multipliers to maximise over. See steps().")
        return dual

    def steps(self) -> Steps:
        """The derivation of the dual, as text, as LaTeX and for notebooks."""
        found, dual = self._derive()
        bound = "at least the maximum" if self._program.maximize else "at most the minimum"
        ending = f"The dual's value is {bound}, and equals it under Slater's condition."
        sections = {"The problem": _statement(self._program), **found.sections}
        return Steps({**sections, "The dual": [*dual._lines(), line(ending)]})

    def at(self, data: Mapping[str, Any] | None = None, **named: Any) -> Problem:
        """The same problem for given data, as a `Problem` in w1, w2 and so on.

        Parameters
        ----------
        data : mapping, optional
            Numbers and small arrays, by name. They must meet the `assumptions`.
        **named
            The same, as keywords. A size needs a value only if no array shows it.
        """
        values = self._values({**(data or {}), **named})

        def written_out(node: Expr) -> Expr:
            if node in values or not node.args:
                return values.get(node, node)
            return _WRITTEN_OUT.get(node.func, node.func)(*map(written_out, node.args))

        for item, kind in self._assumed:
            matrix = sp.Matrix([written_out(item)])
            if not (matrix.is_symmetric() if kind == "symmetric" else matrix.is_positive_definite):
                raise ValueError(f"{shown(item)} was assumed to be {kind}, and is not.")
        relations = []
        for item in self.constraints:
            pairs = np.broadcast(*(np.array(written_out(side), object) for side in item.args))
            relations += [item.func(a, b, evaluate=False) for a, b in pairs]
        x = [entry for x in self.variables for entry in sp.Matrix([written_out(x)])]
        f, maximize = written_out(self.objective), self._program.maximize
        return Problem(f, relations, variables=x, maximize=maximize)

    def _values(self, given: dict[str, Any]) -> dict[Symbol, Expr]:
        values: dict[Symbol, Expr] = {sp.S.One: sp.S.One}
        for s in self._program.parameters:
            if s.name not in given and s not in values:
                raise ValueError(f"{s.name} needs a value.")
            array = np.asarray(given.pop(s.name, values.get(s)), dtype=object)
            matrix = exact_matrix(s.name, np.atleast_2d(array.T).T)
            pairs = [*zip(getattr(s, "shape", (1, 1)), map(sp.S, matrix.shape), strict=True)]
            pairs.append((s, matrix if s.is_Matrix else matrix[0]))
            if any(values.setdefault(name, value) != value for name, value in pairs):
                raise ValueError(f"{s.name} does not fit the sizes: its shape is {array.shape}.")
        if given:
            raise ValueError(f"{min(given)} is not among the data.")
        for x in (x for x in self.variables if x.is_Matrix):
            values[x] = sp.Matrix([symbol(f"{x.name}{i + 1}") for i in range(values[x.rows])])
        return values

    def _derive(self) -> tuple[Derivation, Self]:
        with derivation("The dual", _SECONDS):
            found, dual = Derivation(self._program, self._names), copy.copy(self)
        dual._program, dual._names, dual._size = found.dual, [], found.size
        needed = [(s, "positive" + " definite" * s.is_Matrix) for s in found.assumed]
        dual._assumed = [*dict.fromkeys([*self._assumed, *needed])]
        return found, dual

    def _lines(self) -> list[Line]:
        lines, n, notes = _statement(self._program), self._size, []
        for X in sorted(sp.Tuple(*self._program.formulas).atoms(sp.MatrixSymbol), key=str):
            if X.cols != 1 and X.shape.count(n) == 1:
                kind = "ᵢᵀ is row i of " if X.rows == n else "ᵢ is column i of "
                notes += [", where ", sp.Symbol(letter(X.name.lower())), kind, Formula((X,))]
        with suppress(NotImplementedError):
            rows = indented(_statement(self._program, n))
            if n and "Σ" in "".join(row.text() for row in rows):
                lines += [line("Entry by entry", *notes, ":"), *rows]
        return lines + [line("Assumed: ", Formula((s,)), " is ", what) for s, what in self._assumed]


def _statement(program: Program, size: Symbol | None = None) -> list[Line]:
    """The problem, with two bounds on one formula in one chain."""
    verb, over = "maximise " if program.maximize else "minimise ", program.variables
    ending = ["  over ", *listed(Formula((x,)) for x in over)] if over else []
    lines = [line(verb, Formula((program.sense * program.objective,), size), *ending)]
    for left, alike in groupby((c.written for c in program.constraints), lambda r: r.lhs):
        rows: list[Any] = [(left, r.rel_op, r.rhs) for r in sorted(alike, key=lambda r: r.rel_op)]
        if [row[1] for row in rows] == ["<=", ">="]:
            rows = [(rows[1][2], "<=", *rows[0])]
        lines += [line("subject to ", Formula(row, size)) for row in rows]
    return lines


def _symmetric(f: Expr, relations: list[Expr]) -> set[Symbol]:
    """The matrices that are inverted, or stand in a term such as xᵀPx."""
    found = [*sp.Tuple(f, *relations).atoms(sp.Inverse)]
    for key in (number.arg.args for number in f.atoms(sp.Trace)):
        found += [key[k]] if transposed(key[: (k := len(key) // 2)]) == key[k + 1 :] else []
    return {P for P in sp.Tuple(*found).atoms(sp.MatrixSymbol) if P.rows == P.cols}
