"""SymPy's expensive operations, each with a limit on its input and a price in steps.

Their cost can grow exponentially, so the size of the expanded formula is worked out first. What is
too large is left as it is where that is still right, and otherwise raises `Unproven`.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import sympy as sp
from sympy.polys.orderings import ReversedGradedLexOrder

from tightfit.duality.formulas import Expr, Symbol
from tightfit.duality.formulas.budget import Unproven, remembered, spend
from tightfit.duality.formulas.domains import OddRoot


class Size(NamedTuple):
    """Upper bounds for a formula, multiplied out as a polynomial in its `generators`.

    `products` counts the terms before like ones are collected, and inside functions too.
    """

    terms: int
    products: int
    degree: int
    generators: frozenset[Expr]

    def within(self, products: int, degree: float, generators: float = math.inf) -> bool:
        """Whether none of these limits is passed."""
        few = len(self.generators) <= generators
        return few and self.products <= products and self.degree <= degree


@lru_cache(maxsize=65536)
def size_of(formula: Expr) -> Size:
    """How large a formula can become, found without expanding it."""
    if formula.is_Atom or isinstance(formula, sp.CRootOf):
        generators = frozenset(() if formula.is_Rational else {formula})
        return Size(1, 1, len(generators), generators)
    counts, products, degrees, inner = zip(*map(size_of, formula.args), strict=True)
    generators = frozenset[Expr]().union(*inner)
    if formula.is_Add:
        terms, degree = sum(counts), max(degrees)
    elif formula.is_Mul:
        terms, degree = math.prod(counts), sum(degrees)
    else:
        # SymPy takes exp(p/q) and u^(p/q) for polynomials of degree p in a qth root.
        powered = isinstance(formula, sp.exp | sp.Pow | OddRoot)
        numbers = formula.args[-1].atoms(sp.Rational) if powered else ()
        degree = max(1, *degrees) * max((abs(number.p) for number in numbers), default=1)
        whole = abs(int(formula.exp)) if formula.is_Pow and formula.exp.is_Rational else 0
        terms = math.comb(counts[0] + whole - 1, min(whole, counts[0] - 1))
        if not (formula.is_Pow and formula.exp.is_Integer):
            generators |= {formula}
    possible = math.comb(degree + len(generators), len(generators))
    inside = sum(products) if formula.is_Add else max(products)
    return Size(min(terms, possible), max(terms, inside), degree, generators)


def _divisors(formula: Expr) -> list[Expr]:
    return [power for power in formula.atoms(sp.Pow) if power.exp.is_negative]


@lru_cache(maxsize=4096)
def _size_as_fraction(formula: Expr) -> Size:
    """The size over one denominator, where each term is multiplied by the others' denominators."""
    return size_of(sp.Mul(formula, *_divisors(formula), evaluate=False))


def digits(formula: Expr) -> float:
    """About how many digits the longest number in it has."""
    return max((math.log10(max(abs(n.p), n.q)) for n in formula.atoms(sp.Rational)), default=0)


def algebraic_degree(formula: Expr) -> int:
    """A bound on the degree of the number field that the formula's constants lie in."""
    radicals = {
        (p.base, p.exp.q) for p in formula.atoms(sp.Pow) if p.is_number and p.exp.is_Rational
    }
    roots = [root.poly.degree() for root in formula.atoms(sp.CRootOf)]
    return math.prod([*(q for _, q in radicals), *roots])


@remembered
def expand(formula: Expr) -> Expr:
    """The formula multiplied out, with powers of an algebraic number reduced by its polynomial."""
    size = size_of(formula)
    plain = all(x.is_Symbol or isinstance(x, sp.CRootOf) for x in size.generators)
    if plain and size.generators and size.terms <= 20_000 and not _divisors(formula):
        # Polynomial arithmetic collects terms as it goes, and is many times as fast.
        spend(20 * size.terms + min(size.products, size.terms**2))
        ring, *unknowns = sp.ring(sorted(size.generators, key=sp.default_sort_key), sp.QQ)
        roots = [(x, u) for x, u in zip(ring.symbols, unknowns, strict=True) if not x.is_Symbol]
        minimal = [sum(c * u**n for (n,), c in root.poly.terms()) for root, u in roots]
        return ring.from_expr(formula).rem(minimal).as_expr()
    if size.products > 5000:
        raise Unproven("a formula has too many terms to multiply out")
    spend(30 * size.products)
    return sp.expand(formula)


@remembered
def factor(formula: Expr) -> Expr:
    """The formula as a product, or as it is if it is too large."""
    parts = (p.base if p.is_Pow and p.exp.is_Integer else p for p in sp.Mul.make_args(formula))
    sizes = [*map(_size_as_fraction, parts)]
    if formula.is_Atom or formula.has(sp.CRootOf) or not all(s.within(1000, 64, 16) for s in sizes):
        return formula
    spend(100 + sum(s.products * len(s.generators) * (10 + s.degree) for s in sizes))
    return sp.factor(formula)


@remembered
def simplify(formula: Expr) -> Expr:
    """A shorter form of a small formula. A large one is left as it is."""
    size = _size_as_fraction(formula)
    if formula.is_Atom or not size.within(200, 32, 10) or algebraic_degree(formula) > 16:
        return formula
    spend(500 + 100 * size.products * len(size.generators))
    return sp.simplify(formula)


def tidy(formula: Expr) -> Expr:
    """A polynomial multiplied out, and anything else over one denominator."""
    return expand(formula) if formula.is_polynomial() else factor(expand(formula))


def tidy_number(number: Expr) -> Expr:
    """An exact number in a short form, with no root in its denominator."""
    size = _size_as_fraction(number)
    if number.is_Atom or not size.within(200, 200) or algebraic_degree(number) > 64:
        return number
    spend(50 * size.products * algebraic_degree(number))
    return sp.expand(sp.radsimp(number))


def fraction(formula: Expr) -> tuple[Expr, Expr]:
    """A numerator and a denominator."""
    size = _size_as_fraction(formula)
    if not size.within(5000, 100_000):
        raise Unproven("a formula is too large to put over one denominator")
    spend(20 * size.products)
    return tuple(sp.together(formula).as_numer_denom())


def polynomial(formula: Expr, *unknowns: Symbol) -> Expr | None:
    """The formula as a SymPy `Poly` in these unknowns, if it is one."""
    size = size_of(formula)
    if not size.within(5000, 100_000):
        raise Unproven("a polynomial is too large")
    spend(20 + 15 * size.products + size.degree)
    return formula.as_poly(*unknowns)


@remembered
def linear_row(formula: Expr, unknowns: tuple[Symbol, ...]) -> list[Expr]:
    """The slopes of a linear formula, and then its constant."""
    terms = expand(formula).as_coefficients_dict(*unknowns)
    return [terms.get(x, sp.S.Zero) for x in (*unknowns, sp.S.One)]


def derivative(formula: Expr, *unknowns: Symbol) -> Expr:
    """The derivative by each of these in turn. Repeated ones swell, so each is paid for."""
    for x in unknowns:
        if not formula.has(x):
            return sp.S.Zero
        spend(20 * sum(1 for _ in sp.preorder_traversal(formula)))
        formula = formula.diff(x)
    return formula


def hessian(formula: Expr, unknowns: Sequence[Symbol]) -> Expr:
    """The matrix of second derivatives."""
    gradient = [derivative(formula, x) for x in unknowns]
    return sp.Matrix([[derivative(entry, x) for x in unknowns] for entry in gradient])


@remembered
def limit(formula: Expr, t: Symbol) -> Expr:
    """The limit as t → ∞, or NaN if it is not found."""
    size = size_of(formula)
    if formula.has(OddRoot) or not size.within(300, 200, 10):
        return sp.nan
    spend(500 + 100 * size.products * len(size.generators))
    try:
        return sp.limit(formula, t, sp.oo)
    except (NotImplementedError, TypeError, ValueError, sp.PoleError):
        return sp.nan


@remembered
def real_zeros(formula: Expr, x: Symbol) -> list[Expr]:
    """Every real zero of a formula's numerator, where there are finitely many."""
    numerator = fraction(formula)[0]
    poly = polynomial(numerator, x)
    if poly is not None and poly.degree() < 1:
        return []
    if poly is not None and poly.degree() == 1 and poly.LC().is_nonzero:
        return [-poly.TC() / poly.LC()]
    if poly is not None and (poly.domain.is_ZZ or poly.domain.is_QQ) and poly.degree() <= 64:
        digits = poly.clear_denoms(convert=True)[1].max_norm().p.bit_length() // 4
        spend(100 + poly.degree() ** 2 * (100 + digits))
        return list(dict.fromkeys(poly.real_roots()))
    size = size_of(numerator)
    # SymPy's formulas for cubics and quartics swell, and it would compare their roots.
    small = size.within(12, 12, 5) and algebraic_degree(numerator) <= 8
    if small and not numerator.has(sp.sin, sp.cos, sp.tan, OddRoot):
        spend(1000 * size.products * len(size.generators))
        plain = sp.Dummy(real=True)
        # SymPy raises these where it cannot tell whether a solution is real.
        with suppress(TypeError, NotImplementedError):
            zeros = sp.solveset(numerator.xreplace({x: plain}), plain, sp.Reals)
            if zeros is sp.EmptySet or isinstance(zeros, sp.FiniteSet):
                return list(zeros)
    raise Unproven(f"SymPy could not list the solutions of {numerator} = 0")


class _CountedOrder(ReversedGradedLexOrder):
    """Buchberger's algorithm ranks monomials at every step, so that is where its work is paid."""

    def __call__(self, monomial: tuple[int, ...]) -> object:
        spend(0.3)
        return super().__call__(monomial)


def triangular(equations: Sequence[Expr], unknowns: Sequence[Symbol]) -> list[Expr] | None:
    """A lexicographic Gröbner basis: it has the same zeros, and isolates the last unknown.

    None unless the equations are rational polynomials with few complex solutions.
    """
    try:
        basis = sp.groebner(equations, *unknowns, order=_CountedOrder(), domain=sp.QQ)
    except (sp.PolynomialError, sp.CoercionFailed):
        return None
    if basis.exprs == [1]:
        return [sp.S.One]
    if not basis.is_zero_dimensional:
        return None
    # There are as many solutions as monomials that no leading monomial divides.
    leading = [poly.LM(basis.order).exponents for poly in basis.polys]
    highest = [max(powers) for powers in zip(*leading, strict=True)]
    spend(math.prod(highest) * len(leading) / 10)
    count = sum(
        not any(all(map(int.__le__, lead, monomial)) for lead in leading)
        for monomial in product(*map(range, highest))
    )
    if count > 64:
        return None
    spend(len(unknowns) * count**3)
    return list(basis.fglm("lex").exprs)
