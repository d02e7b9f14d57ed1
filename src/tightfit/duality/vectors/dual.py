"""The Lagrange dual of a problem in vectors: L is minimised over one variable at a time."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

import sympy as sp

from tightfit.duality.derive.fenchel import Term
from tightfit.duality.derive.pieces import Piece, closure
from tightfit.duality.formulas import Expr, Symbol
from tightfit.duality.formulas.budget import Unproven, attempt
from tightfit.duality.formulas.convexity import degree, is_convex
from tightfit.duality.formulas.display import Line, as_text, letter, line
from tightfit.duality.formulas.domains import POSITIVE, ZERO, Sign
from tightfit.duality.formulas.program import Constraint, Program
from tightfit.duality.vectors import algebra
from tightfit.duality.vectors.algebra import added, flattened, regrouped, scaled, sign, summands
from tightfit.duality.vectors.printing import Formula

_NOT_CONVEX = "the problem is not proven convex, as"
_CALLS = (algebra.Norm, algebra.EntrySum)
_Z, _S, _C = (sp.Symbol(name, real=True) for name in ("z'", "s'", "c'"))


def constraint(relation: Expr) -> Constraint:
    """A relation between numbers or vectors, as function ≤ 0 or function = 0."""
    low, high = relation.args[:: -1 if relation.func is sp.Ge else 1]
    return Constraint(added(low, scaled(-1, high)), relation.func is sp.Eq, None, relation)


def shown(*parts: Any) -> str:
    """A formula as text."""
    return as_text(Formula(parts))


def _squared(term: Expr) -> Expr:
    """v, if the term is v², ‖v‖² or vᵀMv, and else 0."""
    if term.is_Pow:
        base = term.base.args[0] if algebra.is_square(term) else term.base
        return base if term.exp == 2 else sp.S.Zero
    first, *_, last = term.arg.args
    return last if first == sp.Transpose(last) else sp.S.Zero


class Derivation:
    """The `dual`, the `sections` that lead to it, and what is `assumed` to be positive."""

    def __init__(self, program: Program, names: list[str]) -> None:
        self.program, self.left = program, [*program.variables]
        self.taken = {*map(letter, [*names, *(s.name for s in (*self.left, *program.parameters))])}
        self.assumed, self.conditions = list[Expr](), list[Expr]()
        self.sections: dict[str, list[Line]] = defaultdict(list)
        self.formulas = sp.Tuple(*program.formulas)
        self.relations = [item.written for item in program.constraints]
        self.name_arguments()
        self.check_convexity()
        self.form_lagrangian([*names])
        while self.left:
            self.sections["Minimise L over each variable in turn"].append(self.minimise_next())
        for m in reversed(self.multipliers):
            self.remove_if_slack(m)
        linear = sp.Add(*(t for t in sp.Add.make_args(self.L) if degree(t, self.multipliers) == 1))
        q = self.L - linear + regrouped(linear, self.multipliers)
        alike = sp.sift(dict.fromkeys(self.conditions), lambda relation: relation.lhs).values()
        items = tuple(constraint(relation) for group in alike for relation in group)
        used = tuple(m for m in self.multipliers if sp.Tuple(q, *self.conditions).has(m))
        self.dual = Program(-q, items, used, program.parameters, not program.maximize)

    def new(self, letters: str, like: Expr, name: str = "") -> Symbol:
        """A symbol of the same shape, under the first of these letters that is not in use."""
        spare = (c + "′" * k for k in range(len(self.taken) + 1) for c in letters)
        self.taken.add(name := name or next(c for c in spare if c not in self.taken))
        return sp.MatrixSymbol(name, like.rows, 1) if like.is_Matrix else sp.Symbol(name, real=True)

    def nonlinear(self, *formulas: Expr) -> dict[Expr, Expr]:
        """The weight of each term that is not linear in the variables."""
        found: dict[Expr, Expr] = defaultdict(int)
        for t in (t for f in formulas for t in summands(f) if degree(t, self.left) > 1):
            weight, core = (1, t) if t.is_Matrix else t.as_independent(*self.left, as_Add=False)
            found[core] += weight
        return found

    def name_arguments(self) -> None:
        """A square, norm or loss of a formula is minimised over a new variable that equals it.

        That is not needed for the square of cx − a, nor for a function of x if x is else linear.
        """
        calls = sorted((t for t in self.nonlinear(*self.formulas) if t.func in _CALLS), key=str)
        for term in sorted(self.formulas.atoms(sp.Pow, sp.Trace), key=str) + calls:
            if degree(v := term.args[0] if term in calls else _squared(term), self.left) != 1:
                continue
            parts = [*map(flattened, summands(v))]
            moving = [key for weight, key in parts if sp.Tuple(weight, *key).has(*self.left)]
            x, *others = [x for x in self.left if v.has(x)]
            stays = not others and moving == [(x,) * x.is_Matrix]
            if stays and term in calls:
                curved = sp.Tuple(*self.nonlinear(*self.formulas).keys() - {term})
                stays = parts == [(1, (x,))] and not curved.has(x)
            if not stays:
                self.left.append(r := self.new("rzst", v))
                self.relations.append(tie := sp.Eq(v, r, evaluate=False))
                change = {term**2: term**2, term: term.xreplace({v: r})}
                self.formulas = sp.Tuple(*self.formulas.xreplace(change), constraint(tie).function)
                self.sections["New variables"].append(line(Formula((r, "==", v))))

    def check_convexity(self) -> None:
        """Quadratic terms and losses are checked later, as they are minimised."""
        for formula, relation in zip(self.formulas, [None, *self.relations], strict=True):
            for core, weight in self.nonlinear(formula).items():
                if core.func is algebra.Norm and not isinstance(relation, sp.Eq):
                    self.assume_positive(weight, core)
                elif relation is not None:
                    raise Unproven(f"a constraint with {shown(core)} is not linear, nor ‖v‖ ≤ t")
                elif core.func is not algebra.EntrySum and degree(core, self.left) > 2:
                    raise Unproven(f"{shown(core)} is not quadratic, a norm or a sum of losses")

    def as_written(self, formula: Expr) -> str:
        """A formula for a message, without the new variables."""
        ties = self.relations[len(self.program.constraints) :]
        return shown(formula.xreplace({tie.rhs: tie.lhs for tie in ties}))

    def assume_positive(self, weight: Expr, what: Expr) -> None:
        symbols = sorted(weight.free_symbols, key=str)
        signed = weight.xreplace({s: sp.Dummy(positive=True) for s in symbols if not s.is_Matrix})
        if signed.is_nonpositive:
            raise Unproven(f"{_NOT_CONVEX} it curves the wrong way in {self.as_written(what)}")
        plain = signed.is_positive and not signed.has(sp.MatrixExpr)
        self.assumed += [s for s in symbols if not s.is_positive] if plain else [weight]

    def form_lagrangian(self, names: list[str]) -> None:
        parts, lines, self.multipliers = [self.formulas[0]], [], tuple[Symbol, ...]()
        for k, (g, relation) in enumerate(zip(self.formulas[1:], self.relations, strict=True)):
            equality, own = relation.func is sp.Eq, k < len(self.program.constraints)
            m = self.new("νηκ" if equality and own else "αβγδ", g, names.pop(0) if names else "")
            self.multipliers += (m,)
            self.conditions += [] if equality else [sp.Ge(m, 0, evaluate=False)]
            g = regrouped(g) if g.is_Matrix else g
            parts += ["+", algebra.dot(m, g) if g.is_Matrix else g * m if g != 0 else g]
            written = Formula((relation.lhs, relation.rel_op, relation.rhs))
            kind = " of any sign, for " if equality else " ≥ 0, for "
            lines.append(line(Formula((m,)), kind, written))
        if names:
            raise ValueError(f"multipliers has too many names: {len(lines)} are needed.")
        sizes = {m.rows for m in self.multipliers if m.is_Matrix}
        used = {*self.formulas.free_symbols, *self.multipliers}
        # The rows of X are called xᵢ, so x must not be in use.
        rows = {X for X in used if X.is_Matrix and X.cols not in (1, X.rows) and sizes & {*X.shape}}
        clash = {letter(X.name.lower()) for X in rows} & {letter(s.name) for s in used - rows}
        self.size = sizes.pop() if len(sizes) == 1 and not clash else None
        title = "The Lagrangian" + " of minus the objective" * self.program.maximize
        self.sections[title] = [line("L = ", Formula((*parts,))), *lines]
        self.L = sp.Add(*parts[::2])

    def both(self, *parts: Any) -> list[Any]:
        """A formula, and then the same entry by entry, where that has a sum to show."""
        with suppress(NotImplementedError):
            if "∑" in Formula(parts, self.size).text():
                return [Formula(parts), ", that is ", Formula(parts, self.size)]
        return [Formula(parts)]

    def minimise_next(self) -> Line:
        """Take the variable with the simplest second derivative, and those without one last."""
        H = {x: algebra.hessian(self.L, x) for x in self.left}
        self.left.remove(x := min(H, key=lambda x: (H[x] == 0, len(H[x].atoms(sp.MatrixSymbol)))))
        rest, own = self.L.as_independent(x, as_Add=True)
        by_degree = sp.sift(summands(own), lambda term: min(degree(term, [x]), 3))
        constant, linear, _, calls = (sp.Add(*by_degree[k]) for k in range(4))
        slope, least = regrouped(algebra.gradient(linear, x), self.multipliers), sp.S.Zero
        if H[x] == 0 and slope.has(*self.left):
            raise Unproven(f"{_NOT_CONVEX} {shown(x)} multiplies another variable")
        if calls != 0:
            (call,) = [c for c in calls.atoms(*_CALLS) if c.has(x)]
            rule = self.norm if call.func is algebra.Norm else self.loss
            least, needs = rule(call, calls.coeff(call), slope)
            words = [Formula((calls + regrouped(linear, (x,)),)), " has the infimum "]
            words += [Formula((least,)), *([" if ", *needs[1:], ", and else −∞"] if needs else [])]
        elif H[x] != 0:
            point, least = self.quadratic(x, H[x], slope)
            whole = Formula((regrouped(algebra.gradient(own, x), self.multipliers),))
            words = ["∇L = ", whole, " = 0 gives ", *self.both(x, "==", point)]
        else:
            needs = self.require(slope, equality=True)[1:] if slope != 0 else []
            words = ["L is linear, so its infimum is −∞ unless ", *needs] if needs else ["not in L"]
        self.L = rest + constant + least
        return line(Formula((x,)), ": ", *words)

    def quadratic(self, x: Symbol, hessian: Expr, g: Expr) -> tuple[Expr, Expr]:
        """½xᵀHx + gᵀx is least at x = −H⁻¹g, where it is −½gᵀH⁻¹g."""
        (size, H), inverse = flattened(hessian), []
        # To assume that one of these is definite might be to assume what is never true.
        outer = H and all(any(f.cols == 1 for f in key) for key in algebra.terms(hessian))
        divisors = {p for p in hessian.atoms(sp.Pow) if p.exp.is_negative and not p.base.is_Symbol}
        if outer or (divisors | hessian.atoms(sp.Inverse)) - self.formulas.atoms(
            sp.Pow, sp.Inverse
        ):
            advice = "Write the quadratic terms as squares, or as vᵀMv"
            raise Unproven(f"the second derivative by {shown(x)} may be singular. {advice}")
        self.assume_positive(size, x)
        if H and not H[0].is_Identity:
            self.assumed.append(matrix := sp.MatMul(*H) if H[1:] else H[0])
            inverse = [matrix.arg if matrix.is_Inverse else sp.Inverse(matrix)]
        if not g.is_Matrix:
            return -g / size, -(g**2) / (2 * size)
        return sp.MatMul(-1 / size, *inverse, g), -algebra.dot(g, *inverse, g) / (2 * size)

    def norm(self, call: Expr, weight: Expr, slope: Expr) -> tuple[Expr, list[Any]]:
        """By Hölder's inequality, c‖x‖ + sᵀx is least at 0 if the dual norm of s is at most c."""
        if slope == 0:
            return slope, []
        p = call.args[1]
        bound = algebra.Norm(scaled(sign(slope), slope), {1: sp.oo, 2: p}.get(p, sp.S.One))
        self.conditions.append(sp.Le(bound, weight, evaluate=False))
        return sp.S.Zero, ["", Formula((bound, "<=", weight))]

    def loss(self, call: Expr, weight: Expr, slope: Expr) -> tuple[Expr, list[Any]]:
        """Σφ(xᵢ) + sᵀx is minimised entry by entry, by the rules for one variable."""
        function, name = call.args[1](_Z), self.as_written(call)
        if function.has(*self.program.variables, sp.MatrixExpr) or slope == 0:
            raise Unproven(f"{name} must hold one vector and data, and be constrained")
        signed = function.xreplace(Term(function, (), _Z).positive)
        if not (side := next((side for side in (1, -1) if is_convex(side * signed, [_Z])), 0)):
            raise Unproven(f"{name} is not proven to be convex")
        term, size = Term(side * _C * function, (), _Z), side * weight
        vector, needs = scaled(sign(slope), slope), []
        for factor in (size, *sorted(term.parameters - {_C}, key=str)):
            self.assume_positive(factor, call)
        pieces = attempt(lambda: term.tilted(sign(slope) * _S), list[Piece]())
        # An even loss has an even conjugate, whose two halves make one formula in |s|.
        if even := len(pieces) == 2 and function == function.xreplace({_Z: -_Z}):
            pieces = [piece for piece in pieces if piece.given(Sign(_S, POSITIVE))]
        if len(pieces) != 1 or any(degree(f, [_S]) > 1 for f, _ in closure(pieces[0].region)):
            raise Unproven(f"no one formula was found for the conjugate of {name}")
        for formula, allowed in (item.at({_C: size}) for item in closure(pieces[0].region)):
            for way in (1,) if not even else (1, -1) if formula != _S else ():
                margin = added(formula.subs(_S, 0), scaled(way * formula.diff(_S), vector))
                needs += self.require(margin, allowed == ZERO)
        value = pieces[0].value.xreplace({_C: size, _S: abs(_S) if even else _S})
        return algebra.entry_sum(value, _S, vector), needs

    def require(self, margin: Expr, equality: bool) -> list[Any]:
        """Add the condition margin ≥ 0, or = 0, with the multipliers on the left."""
        left, right = sp.sift(summands(margin), lambda t: t.has(*self.multipliers), binary=True)
        left, right = (left, right) if left else (right, [])
        side = sign(regrouped(added(*left), self.multipliers))
        lhs = regrouped(scaled(side, added(*left)), self.multipliers)
        weight, factors = flattened(rhs := regrouped(scaled(-side, added(*right))))
        rhs = weight if [f.func for f in factors] == [sp.OneMatrix] else rhs
        op = "==" if equality else ">=" if side > 0 else "<="
        self.conditions.append(sp.Rel(lhs, rhs, op, evaluate=False))
        return [" and ", *self.both(lhs, op, rhs)]

    def remove_if_slack(self, m: Symbol) -> None:
        """A multiplier that only takes up the slack of an equation makes it an inequality."""
        uses = [item for item in self.conditions if item.has(m)]
        if self.L.has(m) or [c.func for c in uses] != [sp.Ge, sp.Eq] or uses[0].args != (m, 0):
            return
        equation = constraint(uses[1]).function
        # A number that is added to every entry cannot take up each entry's own slack.
        for side in (1, -1) if m.is_Matrix == equation.is_Matrix else ():
            value = added(m, scaled(side, equation))
            if not (value := regrouped(value, self.multipliers)).has(m) and value != 0:
                self.conditions = [item for item in self.conditions if item not in uses]
                words = [Formula((m, "==", value)), " ≥ 0 gives ", self.require(value, False)[1]]
                self.sections["Remove the multipliers that only take up slack"].append(line(*words))
