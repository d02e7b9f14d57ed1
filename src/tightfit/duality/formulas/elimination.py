"""Every real solution of a system of equations, with the parameter values for which it holds.

SymPy's `solve` divides by whatever it likes, and does not say whether it found everything. Here
each division splits the problem in two, and a system that resists raises `Unproven`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import sympy as sp

from tightfit.duality.formulas import Expr, Symbol, algebra, domains
from tightfit.duality.formulas.budget import Unproven, spend
from tightfit.duality.formulas.domains import NONNEGATIVE, NONZERO, OddRoot, Sign, root_on_side
from tightfit.duality.formulas.regions import simplified

_HIGHEST_POWER = 8


@dataclass(frozen=True)
class Branch:
    """Solutions that hold in `region`. An unknown that is not in `values` is free."""

    values: dict[Symbol, Expr]
    region: domains.Region

    def given(self, *conditions: Sign) -> "Branch":
        """The part of the branch in which these hold too."""
        return Branch(self.values, (*self.region, *conditions))


def solutions(equations: Sequence[Expr], unknowns: Sequence[Symbol]) -> list[Branch]:
    """Disjoint branches that hold all real zeros. Earlier unknowns are solved for first."""
    return _Elimination(tuple(unknowns)).solve(list(equations), Branch({}, ()))


def _numerator(formula: Expr) -> Expr:
    """A formula that vanishes wherever this one does."""
    if not formula.is_polynomial():
        formula = algebra.fraction(algebra.expand(formula))[0]
    return algebra.expand(formula)


def _each(equations: list[Expr]) -> Iterator[tuple[Expr, list[Expr]]]:
    """Each equation, with the others."""
    return ((item, [e for e in equations if e is not item]) for item in equations)


@dataclass(frozen=True)
class _Elimination:
    unknowns: tuple[Symbol, ...]

    def solve(self, equations: list[Expr], branch: Branch) -> list[Branch]:
        if any(item.has(sp.nan, sp.zoo) for item in equations):
            return []
        equations = [item for item in dict.fromkeys(map(_numerator, equations)) if item != 0]
        constants = [Sign(item, domains.ZERO) for item in equations if item.is_number]
        region = simplified((*constants, *branch.region))
        if region is None:
            return []
        branch = Branch(branch.values, region)
        equations = sorted((item for item in equations if not item.is_number), key=sp.count_ops)
        if not equations:
            return [branch]
        spend(sum(50 + 20 * algebra.size_of(item).terms for item in equations))
        # The simpler rules come first, as they keep the answer short.
        rules = [self.split_on_sign, self.substitute, self.factor, self.restrict, self.roots]
        rules += [self.triangulate, self.divide, self.quadratic, self.pure_power]
        for rule in (*rules, self.invert, self.rewrite):
            if (found := rule(equations, branch)) is not None:
                return found
        raise Unproven(f"SymPy could not solve {', '.join(f'{e} = 0' for e in equations)}")

    def assign(self, x: Symbol, value: Expr, rest: list[Expr], branch: Branch) -> list[Branch]:
        change = {x: value}
        values = {name: old.xreplace(change) for name, old in branch.values.items()} | change
        region = tuple(item.at(change) for item in branch.region)
        if x not in self.unknowns:
            # A parameter's value stays a condition; putting it in only simplifies the rest.
            del values[x]
            region = (*region, Sign(x - value, domains.ZERO))
        return self.solve([item.xreplace(change) for item in rest], Branch(values, region))

    def polynomials(
        self, equations: list[Expr], degree: int
    ) -> Iterator[tuple[Symbol, list[Expr], list[Expr]]]:
        """An unknown in which an equation has this degree, the coefficients, and the rest."""
        for x in self.unknowns:
            for item, rest in _each(equations):
                polynomial = algebra.polynomial(item, x) if x in item.free_symbols else None
                if polynomial is not None and polynomial.degree() == degree:
                    yield x, polynomial.all_coeffs(), rest

    def split_on_sign(self, equations: list[Expr], branch: Branch) -> list[Branch] | None:
        """|u|, or an odd root of u, is an ordinary power on either side of u = 0."""
        system = sp.Tuple(*equations)
        if not (calls := [c for c in system.atoms(OddRoot, sp.Abs) if c.has(*self.unknowns)]):
            return None
        u, found = min((call.args[0] for call in calls), key=sp.default_sort_key), list[Branch]()
        powers = {c: c.args[1] for c in calls if c.func is OddRoot and c.args[0] == u}
        size = sp.Abs(u, evaluate=False)
        for side in (1, -1):
            change = {root: root_on_side(side, u, power) for root, power in powers.items()}
            plain = system.xreplace(change | {size: side * u})
            found += self.solve([*plain], branch.given(Sign(side * u, domains.POSITIVE)))
        change = {root: 0**power for root, power in powers.items()}
        return [*found, *self.solve([u, *system.xreplace(change | {size: sp.S.Zero})], branch)]

    def substitute(self, equations: list[Expr], branch: Branch) -> list[Branch] | None:
        for x, (a, b), rest in self.polynomials(equations, 1):
            if a.is_nonzero and not a.has(*self.unknowns):
                return self.assign(x, -b / a, rest, branch)
        return None

    def factor(self, equations: list[Expr], branch: Branch) -> list[Branch] | None:
        for item, rest in _each(equations):
            parts = [part for part in sp.Mul.make_args(algebra.factor(item)) if not part.is_number]
            # A power such as x^a is defined only for x > 0, so it has no zero.
            powers = (p for p in parts if not p.is_Pow or p.exp.is_number)
            factors = [p.base if p.is_Pow and p.exp.is_positive else p for p in powers]
            if len(parts) == 1 and factors == parts:
                continue
            found = list[Branch]()
            for factor in factors:
                if factor.is_zero is not False:
                    found += self.solve([factor, *rest], branch)
                    branch = branch.given(Sign(factor, NONZERO))
            return found
        return None

    def restrict(self, equations: list[Expr], branch: Branch) -> list[Branch] | None:
        """An equation among the parameters alone is a condition on them."""
        for item, rest in _each(equations):
            if item.has(*self.unknowns):
                continue
            for name in sorted(item.free_symbols, key=str):
                if item.diff(name).is_Rational:
                    return self.assign(name, name - item / item.diff(name), rest, branch)
            return self.solve(rest, branch.given(Sign(item, domains.ZERO)))
        return None

    def roots(self, equations: list[Expr], branch: Branch) -> list[Branch] | None:
        for item, rest in _each(equations):
            if len(item.free_symbols) == 1:
                (x,) = item.free_symbols
                try:
                    zeros = algebra.real_zeros(item, x)
                except Unproven:
                    continue
                return [found for zero in zeros for found in self.assign(x, zero, rest, branch)]
        return None

    def triangulate(self, equations: list[Expr], branch: Branch) -> list[Branch] | None:
        symbols = set().union(*(item.free_symbols for item in equations))
        if len(equations) < 2 or not symbols <= set(self.unknowns):
            return None
        basis = algebra.triangular(equations, [x for x in self.unknowns if x in symbols])
        return None if basis is None else self.solve(basis, branch)

    def divide(self, equations: list[Expr], branch: Branch) -> list[Branch] | None:
        options = list(self.polynomials(equations, 1))
        if not options:
            return None
        x, (a, b), rest = min(options, key=lambda option: sp.count_ops(option[1][0]))
        found = self.assign(x, -b / a, rest, branch.given(Sign(a, NONZERO)))
        return [*found, *self.solve([a, b, *rest], branch)]

    def quadratic(self, equations: list[Expr], branch: Branch) -> list[Branch] | None:
        for x, (a, b, c), rest in self.polynomials(equations, 2):
            if rest and sp.Tuple(a, b, c).has(*self.unknowns):
                continue
            discriminant, proper = algebra.factor(b**2 - 4 * a * c), branch.given(Sign(a, NONZERO))
            found = self.assign(x, -b / (2 * a), [discriminant, *rest], proper)
            for root in (_square_root(discriminant), -_square_root(discriminant)):
                two = proper.given(Sign(discriminant, domains.POSITIVE))
                found += self.assign(x, (root - b) / (2 * a), rest, two)
            return [*found, *self.solve([a, b * x + c, *rest], branch)]
        return None

    def pure_power(self, equations: list[Expr], branch: Branch) -> list[Branch] | None:
        """Solve a·(x − centre)ⁿ + b = 0."""
        for n in range(3, _HIGHEST_POWER + 1):
            for x, coefficients, rest in self.polynomials(equations, n):
                a, centre = coefficients[0], -coefficients[1] / (n * coefficients[0])
                b = algebra.factor(sp.Poly(coefficients, x).as_expr() - a * (x - centre) ** n)
                if b.has(*self.unknowns) or a.has(*self.unknowns):
                    continue
                proper = branch.given(Sign(a, NONZERO))
                found = self.assign(x, centre, [b, *rest], proper)
                for side in (1, -1):
                    size = -(side**n) * b / a
                    root = centre + side * size ** sp.Rational(1, n)
                    found += self.assign(x, root, rest, proper.given(Sign(size, domains.POSITIVE)))
                lower = sp.Poly(coefficients[1:], x).as_expr()
                return [*found, *self.solve([a, lower, *rest], branch)]
        return None

    def invert(self, equations: list[Expr], branch: Branch) -> list[Branch] | None:
        """Undo the call in a·call(u) + b = 0, where it is exp, log or a root."""
        for item, rest in _each(equations):
            for call in sorted(item.atoms(sp.exp, sp.log, sp.Pow), key=str):
                stand_in = sp.Dummy()
                linear = item.xreplace({call: stand_in})
                a, b = linear.diff(stand_in), linear.xreplace({stand_in: 0})
                if a.has(stand_in) or not (undone := _inverted(call, -b / a, self.unknowns)):
                    continue
                equation, *conditions = undone
                found = self.solve([equation, *rest], branch.given(Sign(a, NONZERO), *conditions))
                return [*found, *self.solve([a, b, *rest], branch)]
        return None

    def rewrite(self, equations: list[Expr], branch: Branch) -> list[Branch] | None:
        for item, rest in _each(equations):
            if joined := _joined_logarithms(item):
                equation, *conditions = joined
                return self.solve([equation, *rest], branch.given(*conditions))
        present = [x for x in self.unknowns if equations[0].has(x)]
        if len(equations) > 1 or len(present) > 1:
            return None
        (x,), t = present, sp.Dummy(real=True)
        if (rational := _in_exponential(equations[0], x, t)) is None:
            return None
        roots = solutions([rational], [t])
        if any(t not in root.values for root in roots):
            return None
        found = []
        for root in roots:
            positive = branch.given(*root.region, Sign(root.values[t], domains.POSITIVE))
            found += self.assign(x, sp.log(root.values[t]), [], positive)
        return found


def _inverted(call: Expr, value: Expr, unknowns: Sequence[Symbol]) -> tuple[Expr, ...]:
    """call = value as a simpler equation and its conditions. Empty if none is known."""
    inside, own = call.args[0], call.free_symbols.intersection(unknowns)
    if not own:
        return ()
    if call.func is sp.log:
        return () if value.has(*own) else (inside - sp.exp(value),)
    base, power = call.as_base_exp()
    if base.is_number and base.is_positive and not value.has(*unknowns):
        return power - sp.log(value) / sp.log(base), Sign(value, domains.POSITIVE)
    rooted = any(p.exp.is_integer is not True and p.has(*own) for p in value.atoms(sp.Pow))
    if power.is_Rational and power.q > 1 and power > 0 and not rooted:
        return base**power.p - value**power.q, Sign(value, NONNEGATIVE), Sign(base, NONNEGATIVE)
    return ()


def _joined_logarithms(formula: Expr) -> tuple[Expr, ...]:
    """The formula with a·log(u) − a·log(v) as a·log(u/v), and its conditions. Or else empty."""
    for first, second in combinations(sorted(formula.atoms(sp.log), key=str), 2):
        weight, (u,), (v,) = formula.coeff(first), first.args, second.args
        if weight != 0 and weight == -formula.coeff(second):
            rest = algebra.expand(formula - weight * (first - second))
            joined = rest + weight * sp.log(u / v)
            if len(algebra.expand(joined).atoms(sp.log)) < len(formula.atoms(sp.log)):
                return joined, Sign(u, domains.POSITIVE), Sign(v, domains.POSITIVE)
    return ()


def _in_exponential(formula: Expr, x: Symbol, t: Symbol) -> Expr | None:
    """The formula as a rational function of t = exp(x), if it is one."""
    positive = sp.Dummy(positive=True)
    plain = formula.rewrite([sp.sinh, sp.cosh, sp.tanh], sp.exp)
    moved = algebra.expand(plain.xreplace({x: sp.log(positive)}))
    return moved.xreplace({positive: t}) if moved.is_rational_function(positive) else None


def _square_root(product: Expr) -> Expr:
    """One of the two square roots, with even powers taken out in front and no `Abs`."""
    powers = [part for part in sp.Mul.make_args(product) if part.is_Pow and part.exp.is_Integer]
    outside = sp.Mul(*(part.base ** (part.exp // 2) for part in powers))
    return outside * sp.sqrt(product / outside**2)
