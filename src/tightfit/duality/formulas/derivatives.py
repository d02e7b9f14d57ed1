"""A formula's value with its first two derivatives: in floats, in intervals, or exactly."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from tightfit.duality.formulas import Expr, Symbol, algebra, intervals
from tightfit.duality.formulas.budget import Unproven, remembered, spend
from tightfit.duality.formulas.domains import OddRoot
from tightfit.duality.formulas.intervals import Interval, iv

_LARGEST_EXPONENT = 100_000
_MOST_DIGITS = 20_000


class Undefined(ArithmeticError):
    """A formula may have no real value here, or no derivative where one was asked for."""


class Arithmetic(NamedTuple):
    """A kind of number. `library` has exp, log, sin and cos for it; `cost` is steps per entry."""

    library: Any
    constant: Callable[[Expr], Any]
    sign: Callable[[Any], int | None]
    atan: Callable[[Any], Any]
    cost: float


@lru_cache(maxsize=65536)
def _enclosed_atom(atom: Expr) -> Interval:
    if atom.is_Rational:
        return iv.mpf(atom.p) / atom.q
    if isinstance(atom, sp.CRootOf) and atom.is_real:
        step = sp.Rational(1, 2**200)
        return _enclosed_atom(atom.eval_rational(step)) + iv.mpf([-1, 1]) * _enclosed_atom(step)
    known = {sp.pi: iv.pi, sp.E: iv.e, sp.oo: iv.inf, -sp.oo: -iv.inf}
    if atom not in known:
        raise Undefined(f"{atom} is not a real number that can be enclosed")
    return iv.convert(known[atom])


def enclosed(number: Expr) -> Interval:
    """A narrow interval that holds an exact number."""
    return Evaluator(INTERVALS, (), (), 0).of(sp.sympify(number, strict=True)).value


@remembered
def sign_of(number: Expr) -> int | None:
    """The exact sign, from the symbols' assumptions if it has any. None if it is not real."""
    if number.is_Rational:
        return int(sp.sign(number))
    if number.has(sp.nan, sp.zoo):
        return None
    if number.is_number:
        with suppress(Undefined):
            if (found := intervals.sign(enclosed(number))) is not None:
                return found
        # SymPy tells an algebraic number from zero by working out its minimal polynomial.
        number = algebra.expand(number)
        size, degree = algebra.size_of(number), algebra.algebraic_degree(number)
        if degree > 32 or not size.within(200, 200):
            raise Unproven("a number is too intricate to compare with zero")
        spend(20 * size.terms * degree**2)
    if number.is_extended_real is False:
        return None
    for rewrite in (sp.S, algebra.factor, algebra.simplify):
        form = rewrite(number)
        if form.is_extended_positive or form.is_extended_negative or form.is_zero:
            return 0 if form.is_zero else 1 if form.is_extended_positive else -1
    raise Unproven(f"the sign of {number} is not known")


def exact_sign(number: Expr) -> int | None:
    """The sign of an exact number, or None where it could not be found."""
    try:
        return sign_of(number)
    except Unproven:
        return None


def _float_sign(value: float) -> int:
    return int(value > 0) - int(value < 0)


FLOATS = Arithmetic(np, lru_cache(65536)(np.float64), _float_sign, np.arctan, 0.12)
INTERVALS = Arithmetic(iv, _enclosed_atom, intervals.sign, lambda v: iv.atan2(v, 1), 1)
EXACT = Arithmetic(sp, lambda atom: atom, exact_sign, sp.atan, 3)


class Jet(NamedTuple):
    """A value, and the entries of its gradient and Hessian that need not be zero."""

    value: Any
    gradient: dict[int, Any]
    hessian: dict[tuple[int, int], Any]


def _combined(terms: Iterable[tuple[Any, dict[Any, Any]]]) -> dict[Any, Any]:
    """Σ factor·entries. A factor of None stands for 1."""
    total: dict[Any, Any] = {}
    for factor, entries in terms:
        for key, entry in entries.items():
            term = entry if factor is None else factor * entry
            total[key] = total[key] + term if key in total else term
    return total


@lru_cache(maxsize=4096)
def _affine(
    total: Expr, constant: Callable[[Expr], Any]
) -> tuple[Any, list[tuple[Symbol, Any]]] | None:
    """The offset and terms of b + Σaⱼxⱼ. Most of a large problem is such sums."""
    offset, rest = total.as_coeff_Add()
    terms = [term.as_coeff_Mul() for term in sp.Add.make_args(rest)]
    if not all(x.is_Symbol for _, x in terms) or len({x for _, x in terms}) < len(terms):
        return None
    return constant(offset), [(x, constant(factor)) for factor, x in terms]


def _require_short(base: Expr, power: Expr) -> None:
    if algebra.digits(base) * max(abs(power.p), power.q) > _MOST_DIGITS:
        raise Undefined("the power is too large to write out")


def _require_short_exp(exponent: Expr) -> None:
    if not abs(enclosed(exponent)).b < _LARGEST_EXPONENT:
        raise Undefined("the power is too large to write out")
    # SymPy turns exp(c·log u) into u^c.
    for c, rest in (term.as_coeff_Mul() for term in sp.Add.make_args(exponent)):
        if rest.has(sp.log):
            _require_short(rest, c)


class Evaluator:
    """Formulas at one point, or over one box, with derivatives up to `order`."""

    def __init__(
        self, numbers: Arithmetic, variables: Sequence[Symbol], point: Iterable[Any], order: int
    ) -> None:
        self.numbers, self.order = numbers, order
        self.one = numbers.constant(sp.S.One)
        self.known = {
            x: Jet(value, {j: self.one} if order else {}, {})
            for j, (x, value) in enumerate(zip(variables, point, strict=True))
        }

    def of(self, formula: Expr) -> Jet:
        """The formula's jet. With an order above 0, success proves it smooth there."""
        if formula not in self.known:
            jet = self.known[formula] = self._new(formula)
            entries = len(formula.args) + len(jet.gradient) + len(jet.hessian)
            spend(self.numbers.cost * (5 + entries))
        return self.known[formula]

    def _new(self, node: Expr) -> Jet:
        if node.is_Atom or isinstance(node, sp.CRootOf):
            return Jet(self.numbers.constant(node), {}, {})
        if node.is_Add and (affine := _affine(node, self.numbers.constant)):
            jets = [(self.known[x], factor) for x, factor in affine[1]]
            value = sum((factor * jet.value for jet, factor in jets), affine[0])
            return Jet(value, {j: factor for jet, factor in jets for j in jet.gradient}, {})
        return self._operation(node, [self.of(part) for part in node.args])

    def _operation(self, node: Expr, parts: list[Jet]) -> Jet:
        if node.is_Add:
            values, *entries = zip(*parts, strict=True)
            return Jet(sum(values), *(_combined((None, item) for item in kind) for kind in entries))
        if node.is_Mul:
            return reduce(self._product, parts)
        if node.is_Pow and node.exp.is_number:
            return self._power(parts[0], node.exp)
        if node.is_Pow:
            return self._call("exp", self._product(parts[1], self._call("log", parts[0])))
        if isinstance(node, OddRoot):
            return self._odd_root(parts[0], node.args[1])
        if isinstance(node, sp.Abs):
            return self._larger(parts[0], self._negated(parts[0]))
        if isinstance(node, sp.Max):
            return reduce(self._larger, parts)
        if isinstance(node, sp.Min):
            return self._negated(reduce(self._larger, map(self._negated, parts)))
        return self._call(node.func.__name__, parts[0])

    def _outer(self, a: Jet, b: Jet) -> dict[tuple[int, int], Any]:
        if self.order < 2:
            return {}
        return {(i, j): p * q for i, p in a.gradient.items() for j, q in b.gradient.items()}

    def _product(self, a: Jet, b: Jet) -> Jet:
        crossed = [(None, self._outer(a, b)), (None, self._outer(b, a))]
        return Jet(
            a.value * b.value,
            _combined([(a.value, b.gradient), (b.value, a.gradient)]),
            _combined([(a.value, b.hessian), (b.value, a.hessian), *crossed]),
        )

    def _chain(self, u: Jet, value: Any, first: Any, second: Any) -> Jet:
        scaled = Jet(None, _combined([(second, u.gradient)]) if self.order > 1 else {}, {})
        hessian = _combined([(first, u.hessian), (None, self._outer(scaled, u))])
        return Jet(value, _combined([(first, u.gradient)]), hessian)

    def _negated(self, u: Jet) -> Jet:
        return self._product(Jet(-self.one, {}, {}), u)

    def _power(self, u: Jet, power: Expr) -> Jet:
        v, p = u.value, int(power) if power.is_Integer else self.of(power).value
        if self.numbers is EXACT and power.is_Rational:
            _require_short(v, power)
        if not (power.is_Integer and p > 0):
            side = self.numbers.sign(v)
            from_zero = side is None and self.numbers is INTERVALS and v.a >= 0
            if power.is_positive and not u.gradient and (side in (0, 1) or from_zero):
                edge = iv.mpf([0, (v.b**p).b]) if from_zero else 0 * self.one
                return Jet(v**p if side else edge, {}, {})
            if not (side == 1 or (side == -1 and power.is_Integer)):
                raise Undefined("a power's base may be zero or negative")
        return self._chain(u, v**p, p * v ** (p - 1), p * (p - 1) * v ** (p - 2))

    def _odd_root(self, u: Jet, power: Expr) -> Jet:
        side, mirror = self.numbers.sign(u.value), self._negated if power.p % 2 else lambda jet: jet
        if side == -1:
            return mirror(self._power(self._negated(u), power))
        if side is not None or u.gradient or self.numbers is not INTERVALS:
            return self._power(u, power)
        # An interval around zero: each half is a power that begins there.
        halves = (iv.mpf([0, end]) for end in (u.value.b, -u.value.a))
        above, below = (self._power(Jet(half, {}, {}), power) for half in halves)
        below = mirror(below)
        return Jet(iv.mpf([below.value.a, max(above.value.b, below.value.b)]), {}, {})

    def _larger(self, a: Jet, b: Jet) -> Jet:
        side = self.numbers.sign(a.value - b.value)
        if side or (side == 0 and (self.numbers is FLOATS or not (a.gradient or b.gradient))):
            return a if side >= 0 else b
        if a.gradient or b.gradient or self.numbers is not INTERVALS:
            raise Undefined("there may be a kink")
        return Jet(iv.mpf([max(a.value.a, b.value.a), max(a.value.b, b.value.b)]), {}, {})

    def _call(self, name: str, u: Jet) -> Jet:
        v, library = u.value, self.numbers.library
        if self.numbers is INTERVALS and name != "log":
            v = intervals.widened_if_huge(v)
        if self.numbers is EXACT and name == "exp":
            _require_short_exp(v)
        if name == "exp":
            return self._chain(u, *[library.exp(v)] * 3)
        if name == "log" and self.numbers.sign(v) == 1:
            return self._chain(u, library.log(v), 1 / v, -1 / v**2)
        if name == "atan":
            return self._chain(u, self.numbers.atan(v), 1 / (1 + v**2), -2 * v / (1 + v**2) ** 2)
        if name in ("sin", "cos"):
            s, c = library.sin(v), library.cos(v)
            return self._chain(u, *((s, c, -s) if name == "sin" else (c, -s, -c)))
        if name in ("sinh", "cosh"):
            up, down = library.exp(v) / 2, library.exp(-v) / 2
            s, c = up - down, up + down
            return self._chain(u, *((s, c, s) if name == "sinh" else (c, s, c)))
        if name in ("tan", "tanh"):
            above, below = (self._call(stem + name[3:], u) for stem in ("sin", "cos"))
            return self._product(above, self._power(below, sp.S.NegativeOne))
        raise Undefined(f"{name} may have no real value")
