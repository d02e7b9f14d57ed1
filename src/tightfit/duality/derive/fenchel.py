"""The Fenchel dual of a penalty on the weights plus a loss on the predictions.

minimise f(w) + g(Aw)        maximise −f*(Aᵀu) − g*(−u)
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import sympy as sp

from tightfit.core.parameters import check_flag, check_tol
from tightfit.duality.derive.duals import DualityGap, compare, supremum_program
from tightfit.duality.derive.infimum import infimum
from tightfit.duality.derive.pieces import Piece, main_pieces
from tightfit.duality.formulas import Expr, Symbol
from tightfit.duality.formulas.budget import Unproven, derivation, spend
from tightfit.duality.formulas.convexity import is_convex
from tightfit.duality.formulas.display import Line, Printable, indented, line, statement
from tightfit.duality.formulas.domains import ZERO, Region, Sign, domain_of
from tightfit.duality.formulas.parsing import as_expression, as_relations, symbol
from tightfit.duality.formulas.program import Constraint, values_for
from tightfit.duality.interface import Problem

MOST_ENTRIES = 1000


W, Z, Y = symbol("w"), symbol("z"), symbol("y")
_SLOPE = sp.Dummy("s", real=True)

PENALTIES = {
    "l2": "w^2/2",
    "l1": "|w|",
    "elasticnet": "|w|/2 + w^2/4",
    "nonnegative": "w >= 0",
    "none": "0",
}
LABELLED = {
    "hinge": "max(0, 1 - y*z)",
    "squared_hinge": "max(0, 1 - y*z)^2",
    "hard_margin": "y*z >= 1",
    "logistic": "log(1 + exp(-y*z))",
    "exponential": "exp(-y*z)",
}
LOSSES = {
    "squared": "(z - y)^2/2",
    "absolute": "|z - y|",
    "huber": "(z - y)^2/2 - max(|z - y| - delta, 0)^2/2",
    "epsilon_insensitive": "max(0, z - y - epsilon) + max(0, y - z - epsilon)",
    "quantile": "max(0, z - y) + tau*(y - z)",
    "poisson": "exp(z) - y*z",
    "exact": "z == y",
    **LABELLED,
}


@dataclass(frozen=True)
class Term:
    """A function of `x` that is ∞ where its `limits` fail."""

    formula: Expr
    limits: Region
    x: Symbol

    @property
    def parameters(self) -> set[Symbol]:
        """The other symbols in it."""
        everything = sp.Tuple(self.formula, *(item.formula for item in self.limits))
        return set(everything.free_symbols) - {self.x}

    @property
    def positive(self) -> dict[Symbol, Symbol]:
        """Each parameter as a symbol that is known to be positive."""
        return {name: sp.Symbol(name.name, positive=True) for name in self.parameters}

    def tilted(self, slope: Expr) -> list[Piece]:
        """The main pieces of inf term(x) + slope·x, for positive parameters."""
        region = (*self.limits, *domain_of(self.formula))
        start = Piece(self.formula + _SLOPE * self.x, region).at(self.positive)
        pieces = infimum(start.value, [self.x], start.region)
        # A column of zeros gives a fixed slope, which may lie on the edge of the main piece.
        if slope.is_number:
            pieces = [kept for piece in pieces for kept in piece.at({_SLOPE: slope}).given()]
        back = {new: old for old, new in self.positive.items()} | {_SLOPE: slope}
        return [piece.at(back) for piece in main_pieces(pieces, [_SLOPE])]

    def parts(self) -> list["Term"]:
        """Convex terms that add up to this one, or only itself if there are none."""
        weight, core = self.formula.as_independent(self.x, as_Add=False)
        formulas = [weight * item for item in sp.Add.make_args(core)]
        if not all(is_convex(item.xreplace(self.positive), [self.x]) for item in formulas):
            return [self]
        indicators = [replace(self, formula=sp.S.Zero, limits=(item,)) for item in self.limits]
        return [Term(item, (), self.x) for item in formulas if item != 0] + indicators


def _term_of(given: Any, names: dict[str, str], x: Symbol, weight_name: str, weight: Any) -> Term:
    """A weighted term from a name, a formula, a constraint, or a list of these."""
    size = as_expression(weight)
    if not (size.is_positive or (size.is_Symbol and size not in (W, Y, Z))):
        raise ValueError(f"{weight_name} must be a positive number or a name; got {weight!r}.")
    formula, limits = sp.S.Zero, list[Sign]()
    for item in given if isinstance(given, list | tuple) else [given]:
        source = names.get(item, item) if isinstance(item, str) else item
        if isinstance(source, sp.Rel) or (isinstance(source, str) and set(source) & set("<>=≤≥")):
            limits += [Constraint.of(relation).condition for relation in as_relations(source)]
        else:
            formula += as_expression(source)
    term = Term(formula, tuple(limits), x)
    uses_x = sp.Tuple(formula, *(item.formula for item in limits)).has(x)
    if (term.parameters and not uses_x) or term.parameters & ({Z, Y} if x == W else {W}):
        raise ValueError(f"Expected one of {', '.join(names)}, or a formula in {x}; got {given!r}.")
    return replace(term, formula=size * formula)


@dataclass(frozen=True, repr=False)
class FenchelDual(Printable):
    """`primal` is a `Problem` in w1, w2, … and b; `dual` is one in u1, u2, …, one for each row."""

    primal: Problem
    dual: Problem

    def duality_gap(
        self, parameters: Any = None, *, tol: float = 1e-6, time_limit: float = 30.0
    ) -> DualityGap:
        """Solve both problems, and compare their values."""
        primal, dual = self.primal._at(parameters), self.dual._at(parameters)
        for name, value in values_for(self.primal.parameters, parameters, "parameter").items():
            if value <= 0:
                raise ValueError(f"The dual was derived for {name} > 0; got {value}.")
        tol = check_tol(tol)
        with derivation("The gap", time_limit):
            return compare(primal, dual, tol)

    def _lines(self) -> list[Line]:
        assumed = [line("Assumed: ", sp.Gt(name, 0)) for name in self.primal.parameters]
        return [
            line("Primal, f(w) + g(Aw):"),
            *indented(statement(self.primal._program)),
            line("Fenchel dual, −f*(Aᵀu) − g*(−u):"),
            *indented(statement(self.dual._program)),
            *assumed,
        ]


def fenchel_dual(
    f: Any,
    g: Any,
    A: Any,
    y: Any = None,
    *,
    alpha: Any = 1,
    C: Any = 1,
    intercept: bool = False,
    time_limit: float = 30.0,
) -> FenchelDual:
    """The dual of minimising α·Σⱼ f(wⱼ) + C·Σᵢ g(zᵢ, yᵢ), where z = Aw, or Aw + b.

    Parameters
    ----------
    f : str, or a list of a formula and constraints
        "l2", "l1", "elasticnet", "nonnegative" or "none"; or a formula in `w`.
    g : str, or a list of a formula and constraints
        "squared", "absolute", "huber", "epsilon_insensitive", "quantile", "poisson", "exact",
        "hinge", "squared_hinge", "hard_margin", "logistic" or "exponential"; or a formula in the
        prediction `z` and the target `y`. Any other name in f or g is a positive parameter.
    A : array of shape (n_rows, n_weights)
        The data, with up to 1,000 entries.
    y : array of shape (n_rows,), optional
        The targets: −1 and 1 for a classification loss.
    alpha, C : positive number or name, default=1
        The weights α of the penalty and C of the loss.
    intercept : bool, default=False
        Add b, which is not penalised.
    time_limit : float, default=30
        The work allowed, in seconds of an ordinary processor. More raises TimeoutError.

    Returns
    -------
    FenchelDual
        It holds `primal` and `dual`, each a `Problem`, and has `duality_gap()`.

    Examples
    --------
    >>> from tightfit.duality import fenchel_dual
    >>> svm = fenchel_dual("l2", "hinge", [[1], [-1]], [1, -1], C="C")
    >>> svm.dual.solve({"C": 0.25}).x
    {'u1': 0.25, 'u2': -0.25}
    """
    penalty, loss = _term_of(f, PENALTIES, W, "alpha", alpha), _term_of(g, LOSSES, Z, "C", C)
    matrix = exact_matrix("A", A)
    targets = _targets(y, matrix.rows, loss, labels=isinstance(g, str) and g in LABELLED)
    intercept = check_flag("intercept", intercept)
    pieces = (Piece(loss.formula, loss.limits).at({Y: target}) for target in targets)
    losses = [Term(piece.value, piece.region, Z) for piece in pieces]
    with derivation("The Fenchel dual", time_limit):
        return _derive(penalty, losses, matrix, intercept)


def _targets(y: Any, n_rows: int, loss: Term, labels: bool) -> list[Expr]:
    if y is None and Y not in loss.parameters:
        return [sp.S.Zero] * n_rows
    if y is None or np.shape(y) != (n_rows,):
        raise ValueError(f"y must hold one target for each of the {n_rows} rows of A.")
    targets = [_number("y", entry) for entry in np.asarray(y, dtype=object)]
    if labels and not set(targets) <= {1, -1}:
        raise ValueError("For a classification loss, y must hold only −1 and 1.")
    return targets


def exact_matrix(name: str, values: Any) -> Expr:
    """A small array in exact numbers."""
    table = np.asarray(values, dtype=object)
    if table.ndim != 2 or not 0 < table.size <= MOST_ENTRIES:
        wanted = f"a dense matrix of 1 to {MOST_ENTRIES:,} numbers"
        raise ValueError(f"{name} must be {wanted}; got shape {table.shape}.")
    return sp.Matrix([[_number(name, entry) for entry in row] for row in table])


def _number(name: str, entry: Any) -> Expr:
    with suppress(ValueError):
        if (number := as_expression(entry)).is_number:
            return number
    raise ValueError(f"{name} must hold finite numbers; got {entry!r}.")


def _derive(penalty: Term, losses: list[Term], A: Expr, intercept: bool) -> FenchelDual:
    w = [symbol(f"w{j + 1}") for j in range(A.cols)]
    u = [symbol(f"u{i + 1}") for i in range(A.rows)]
    b = [symbol("b")] * intercept
    parameters = sorted(penalty.parameters.union(*(g.parameters for g in losses)), key=str)
    auxiliary: list[Symbol] = []
    spare = (symbol(f"t{k}") for k in count(1))
    # inf f(w) − (Aᵀu)ᵀw is −f*(Aᵀu), and inf g(z) + uᵀz is −g*(−u).
    spend(10 * len(A))
    tilts = [*zip(losses, u, strict=True), *((penalty, -v) for v in A.T * sp.Matrix(u))]
    pieces = [p for term, slope in tilts for p in _tilted_pieces(term, slope, spare, auxiliary)]
    region = [item for piece in pieces for item in piece.region] + [Sign(sum(u), ZERO)] * intercept
    total = Piece(sp.Add(*(piece.value for piece in pieces)), tuple(region))
    if clash := {*w, *u, *b, *auxiliary}.intersection(parameters):
        raise ValueError(f"{min(clash, key=str)} names a variable here, so not a parameter.")

    uses = [(penalty, x) for x in w]
    uses += [(g, z + sum(b)) for g, z in zip(losses, A * sp.Matrix(w), strict=True)]
    objective = sp.Add(*(term.formula.xreplace({term.x: at}) for term, at in uses))
    limits = tuple(item.at({term.x: at}) for term, at in uses for item in term.limits)
    primal = supremum_program(Piece(-objective, limits), [*w, *b], parameters, negated=True)
    dual = supremum_program(total, [*u, *auxiliary], parameters)
    return FenchelDual(Problem._of(primal), Problem._of(dual))


def _tilted_pieces(
    term: Term, slope: Expr, spare: Iterator[Symbol], auxiliary: list[Symbol]
) -> list[Piece]:
    """Pieces whose sum, at its greatest over the new `auxiliary`, is inf term(x) + slope·x."""
    pieces = term.tilted(slope)
    if not pieces:
        raise ValueError(
            f"The conjugate of {term.formula} is ∞, so the dual has no feasible point."
        )
    if len(pieces) == 1:
        return pieces
    # The conjugate of a sum of convex functions shares the slope out among theirs.
    parts = term.parts()
    if len(parts) < 2:
        raise Unproven(f"the conjugate of {term.formula} has several formulas; see conjugate()")
    shares = [next(spare) for _ in parts[1:]]
    auxiliary += shares
    pairs = zip(parts, [slope - sum(shares), *shares], strict=True)
    return [piece for pair in pairs for piece in _tilted_pieces(*pair, spare, auxiliary)]
