"""The Fenchel dual of a penalty on the weights plus a loss on the predictions.

minimise f(w) + g(Aw)        maximise −f*(Aᵀu) − g*(−u)
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import sympy as sp

from tightfit.core.parameters import check_flag, check_tol
from tightfit.duality.allowance import bounded
from tightfit.duality.building import values_for
from tightfit.duality.display import Line, Printable, indented, line, statement
from tightfit.duality.dual_programs import supremum_program
from tightfit.duality.fenchel_terms import LABELLED, LOSSES, PENALTIES, Term, W, Y, Z, term_of
from tightfit.duality.gaps import DualityGap, compare
from tightfit.duality.parsing import as_expression, symbol
from tightfit.duality.pieces import Piece
from tightfit.duality.problem import Problem
from tightfit.duality.program import Expr, Symbol
from tightfit.duality.regions import ZERO, Sign, Unproven

MOST_ENTRIES = 1000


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
        return bounded("The gap", time_limit, lambda: compare(primal, dual, tol, time_limit))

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
    y : array of shape (n_rows,), optional
        The targets: −1 and 1 for a classification loss.
    alpha, C : positive number or name, default=1
    intercept : bool, default=False
        Add b, which is not penalised.
    time_limit : float, default=30
        Seconds until TimeoutError.
    """
    penalty, loss = term_of(f, PENALTIES, W, "alpha", alpha), term_of(g, LOSSES, Z, "C", C)
    rows = _rows(A)
    targets = _targets(y, len(rows), loss, labels=isinstance(g, str) and g in LABELLED)
    intercept = check_flag("intercept", intercept)
    losses = [loss.at(target) for target in targets]
    return bounded(
        "The Fenchel dual", time_limit, lambda: _derive(penalty, losses, rows, intercept)
    )


def _rows(A: Any) -> list[list[Expr]]:
    table = np.asarray(A, dtype=object)
    if table.ndim != 2 or not 0 < table.size <= MOST_ENTRIES:
        raise ValueError(
            f"A must be a dense matrix of 1 to {MOST_ENTRIES:,} numbers; got shape {table.shape}."
        )
    return [[_number("A", entry) for entry in row] for row in table]


def _targets(y: Any, n_rows: int, loss: Term, labels: bool) -> list[Expr]:
    if y is None and Y not in loss.parameters:
        return [sp.S.Zero] * n_rows
    if y is None or np.shape(y) != (n_rows,):
        raise ValueError(f"y must hold one target for each of the {n_rows} rows of A.")
    targets = [_number("y", entry) for entry in np.asarray(y, dtype=object)]
    if labels and not set(targets) <= {1, -1}:
        raise ValueError("For a classification loss, y must hold only −1 and 1.")
    return targets


def _number(name: str, entry: Any) -> Expr:
    try:
        number = as_expression(entry)
    except ValueError:
        number = None
    if number is None or not number.is_number:
        raise ValueError(f"{name} must hold finite numbers; got {entry!r}.")
    return number


def _derive(
    penalty: Term, losses: list[Term], rows: list[list[Expr]], intercept: bool
) -> FenchelDual:
    A = sp.Matrix(rows)
    w = [symbol(f"w{j + 1}") for j in range(A.cols)]
    u = [symbol(f"u{i + 1}") for i in range(A.rows)]
    b = [symbol("b")] * intercept
    parameters = sorted(penalty.parameters.union(*(g.parameters for g in losses)), key=str)
    helpers: list[Symbol] = []
    spare = (symbol(f"t{k}") for k in count(1))
    # inf f(w) − (Aᵀu)ᵀw is −f*(Aᵀu), and inf g(z) + uᵀz is −g*(−u).
    tilts = [*zip(losses, u, strict=True), *((penalty, -v) for v in A.T * sp.Matrix(u))]
    pieces = [p for term, slope in tilts for p in _least(term, slope, spare, helpers)]
    region = [item for piece in pieces for item in piece.region] + [Sign(sum(u), ZERO)] * intercept
    total = Piece(sp.Add(*(piece.value for piece in pieces)), tuple(region))
    if clash := {*w, *u, *b, *helpers}.intersection(parameters):
        raise ValueError(f"{min(clash, key=str)} names a variable here, so not a parameter.")

    uses = [(penalty, x) for x in w]
    uses += [(g, z + sum(b)) for g, z in zip(losses, A * sp.Matrix(w), strict=True)]
    primal = supremum_program(
        Piece(
            -sp.Add(*(term.formula.xreplace({term.x: at}) for term, at in uses)),
            tuple(item.at({term.x: at}) for term, at in uses for item in term.limits),
        ),
        [*w, *b],
        parameters,
        negated=True,
    )
    dual = supremum_program(total, [*u, *helpers], parameters)
    return FenchelDual(Problem._of(primal), Problem._of(dual))


def _least(term: Term, slope: Expr, spare: Iterator[Symbol], helpers: list[Symbol]) -> list[Piece]:
    """Pieces whose sum, at its greatest over the new `helpers`, is inf term(x) + slope·x."""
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
    helpers += shares
    slopes = [slope - sum(shares), *shares]
    return [p for pair in zip(parts, slopes, strict=True) for p in _least(*pair, spare, helpers)]
