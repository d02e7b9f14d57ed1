"""Formulas as people write them, read into SymPy without ever running them as Python.

relation = sum (("<=" | ">=" | "==") sum)+
sum      = product (("+" | "-") product)*
product  = signed (("*" | "/") signed | power)*
signed   = ("+" | "-")* power
power    = atom ("^" signed | superscript)?
"""

import math
import re
from fractions import Fraction
from itertools import pairwise
from numbers import Rational, Real
from typing import Any, NamedTuple, NoReturn

import sympy as sp

from tightfit.duality.formulas import Expr, Symbol, domains
from tightfit.duality.formulas.algebra import digits

LONGEST_TEXT = 20_000

_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_PLAIN_DIGITS = str.maketrans(_SUPERSCRIPTS + "⁻₀₁₂₃₄₅₆₇₈₉", "0123456789-0123456789")
_SPELLINGS = {
    "**": "^", "−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "÷": "/",
    "≤": "<=", "⩽": "<=", "=<": "<=", "≥": ">=", "⩾": ">=", "=>": ">=", "=": "==",
}  # fmt: skip
# Unicode counts raised letters and fractions as letters, which would make names of wᵀw, eˣ and ½x.
_NOT_LETTERS = _SUPERSCRIPTS + "ªºʰ-ʸˠ-ˤᴬ-ᵡᶛ-ᶿⁱⁿ¼-¾⅐-⅟"
_TOKEN = rf"""(?P<space>\s+)
    |(?P<superscript>⁻?[{_SUPERSCRIPTS}]+)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<name>π|[^\W\d_{_NOT_LETTERS}][^\W{_NOT_LETTERS}]*)
    |(?P<sign>\*\*|<=|>=|==|=<|=>|!=|[-+*/^(),|=<>−–×·⋅÷≤⩽≥⩾≠√])"""
NO_VECTORS = "Write a transpose out, as w1^2 + w2^2 for w^T w, or use duality.VectorProblem."
UNCLEAR = "it is unclear whether this multiplies or divides; add parentheses."
NO_INFINITY = "A bound at infinity is no constraint, so leave it out."
_HINTS = {
    **dict.fromkeys("'′’ᵀ⊤@[", NO_VECTORS),
    **dict.fromkeys("{}", "Use parentheses."),
    "∞": NO_INFINITY,
}
FUNCTIONS = {
    "sqrt": sp.sqrt, "exp": sp.exp, "log": sp.log, "ln": sp.log, "abs": sp.Abs, "Abs": sp.Abs,
    "sin": sp.sin, "cos": sp.cos, "tan": sp.tan, "atan": sp.atan, "arctan": sp.atan,
    "sinh": sp.sinh, "cosh": sp.cosh, "tanh": sp.tanh,
    "min": sp.Min, "Min": sp.Min, "max": sp.Max, "Max": sp.Max,
}  # fmt: skip
_RELATIONS = {"<=": sp.Le, ">=": sp.Ge, "==": sp.Eq}

_DEEPEST = 50
_LARGEST_EXPONENT = 1000
LARGEST_NESTED_EXPONENT = 10_000
_MOST_DIGITS = 1000
_NOT_REAL = (sp.zoo, sp.nan, sp.oo, -sp.oo, sp.I)


class ParseError(SyntaxError, ValueError):
    """A formula cannot be read. `position` counts characters from 0, and `offset` from 1."""

    def __init__(self, cause: str, text: str, position: int) -> None:
        shown = text if len(text) <= 60 else f"...{text[max(0, position - 25) : position + 25]}..."
        super().__init__(f"Syntax error at character {position + 1} of {shown!r}: {cause}")
        self.cause, self.text, self.position, self.offset = cause, text, position, position + 1

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.cause, self.text, self.position)


class Token(NamedTuple):
    """`kind` is "number", "name", "superscript", "end", or the sign itself."""

    kind: str
    text: str
    position: int


def tokenize(text: str, signs: str) -> list[Token]:
    """The tokens of `text`, with each sign in one spelling, and a last one of kind "end"."""
    if len(text) > LONGEST_TEXT:
        raise ParseError(f"a formula may have {LONGEST_TEXT:,} characters.", text, LONGEST_TEXT)
    tokens, position, pattern = [], 0, re.compile(signs + _TOKEN, re.VERBOSE)
    while position < len(text):
        match = pattern.match(text, position)
        if match is None:
            hint = _HINTS.get(text[position], NO_VECTORS * text.startswith(".T", position))
            cause = f"{text[position]!r} has no meaning here. {hint}"
            raise ParseError(cause.strip(), text, position)
        kind, found = str(match.lastgroup), match.group().translate(_PLAIN_DIGITS)
        if kind != "space":
            kind = _SPELLINGS.get(found, found) if kind == "sign" else kind
            tokens.append(Token(kind, found, position))
        position = match.end()
    return [*tokens, Token("end", "", len(text))]


def symbol(name: str) -> Symbol:
    """The one symbol that a name stands for."""
    return sp.Symbol(name, real=True)


def as_expression(formula: Any) -> Expr:
    """Text, a number or a SymPy expression, with real symbols and exact numbers."""
    if isinstance(formula, str):
        return Parser(formula).formula()
    if isinstance(formula, sp.Expr):
        return _adopt(formula)
    finite = isinstance(formula, Rational) or (isinstance(formula, Real) and math.isfinite(formula))
    if finite and not isinstance(formula, bool):
        exact = formula if isinstance(formula, Rational) else Fraction(str(formula))
        return sp.Rational(int(exact.numerator), int(exact.denominator))
    raise ValueError(f"Expected text, a finite number or a SymPy expression; got {formula!r}.")


def as_relations(constraint: Any) -> list[Expr]:
    """A constraint as unevaluated SymPy relations: two for a chain such as 0 <= x <= 1."""
    if isinstance(constraint, str):
        return Parser(constraint).relations()
    if isinstance(constraint, sp.Le | sp.Ge | sp.Eq):
        return [type(constraint)(*map(_adopt, constraint.args), evaluate=False)]
    raise ValueError(
        f"A constraint is text, or a SymPy relation with <=, >= or Eq(a, b); got {constraint!r}."
    )


def _adopt(expression: Expr) -> Expr:
    allowed = (sp.Add, sp.Mul, sp.Pow, sp.Symbol, sp.Number, sp.NumberSymbol, domains.OddRoot)
    for node in sp.preorder_traversal(expression):
        known = isinstance(node, allowed) or node.func in FUNCTIONS.values()
        if not known or node in _NOT_REAL:
            raise ValueError(f"{node} is not supported. The functions are {', '.join(FUNCTIONS)}.")
    exact = {number: sp.Rational(str(number)) for number in expression.atoms(sp.Float)}
    real = expression.xreplace({s: symbol(s.name) for s in expression.free_symbols})
    return real.replace(sp.Pow, domains.real_power).xreplace(exact)


class Parser:
    """Reads one text. `signs` is a pattern for further kinds of token."""

    signs = ""

    def __init__(self, text: str) -> None:
        self.text, self.tokens, self.next = text, tokenize(text, self.signs), 0
        self.depth, self.in_bars = 0, False
        self.conditions: dict[domains.Sign, Token] = {}
        # x(1 − x) is a product, because x is used as a variable; f(x) is an unknown function.
        self.plain_names = {a.text for a, b in pairwise(self.tokens) if b.kind != "("}

    @property
    def token(self) -> Token:
        return self.tokens[self.next]

    def accept(self, *kinds: str) -> Token | None:
        token = self.token
        self.next += token.kind in kinds
        return token if token.kind in kinds else None

    def fail(self, cause: str, token: Token | None = None) -> NoReturn:
        raise ParseError(cause, self.text, (token or self.token).position)

    def finish(self, cause_if_relation: str) -> None:
        if self.token.kind in (*_RELATIONS, "<", ">", "!=", "≠"):
            self.fail(cause_if_relation)
        if self.token.kind != "end":
            hint = " Decimals take a point, and constraints are given one by one."
            self.fail(f"unexpected {self.token.text!r}.{hint * (self.token.kind == ',')}")

    def noted(self, value: Expr, token: Token) -> Expr:
        """A checked call or power, of which the domain is remembered."""
        for condition in domains.domain_of(self.checked(value, token)):
            self.conditions.setdefault(condition, token)
        return value

    def require_domain_kept(self, formulas: list[Expr]) -> None:
        kept = domains.domain_of(*formulas)
        for condition, token in self.conditions.items():
            if lost := domains.lost_signs(condition, kept):
                named = -1 in lost and not condition.formula.has(sp.Dummy)
                advice = f", and state {condition.formula} >= 0 as a constraint" * named
                cause = "this cancels, and its domain would be lost. Write the formula without it"
                self.fail(f"{cause}{advice}.", token)

    def formula(self) -> Expr:
        expression = self.sum()
        self.finish("a formula ends here; constraints are given apart from it.")
        self.require_domain_kept([expression])
        return expression

    def relations(self) -> list[Expr]:
        left, found = self.sum(), []
        while sign := self.accept(*_RELATIONS):
            right = self.sum()
            found.append(_RELATIONS[sign.kind](left, right, evaluate=False))
            left = right
        self.finish("use <=, >= or ==. Under a strict inequality a minimum need not be reached.")
        if not found:
            self.fail("a constraint needs <=, >= or ==.")
        self.require_domain_kept(
            [self.added([r.lhs, self.times(sp.S(-1), r.rhs, "")]) for r in found]
        )
        return found

    def sum(self) -> Expr:
        terms = [self.product()]
        while sign := self.accept("+", "-"):
            terms.append(self.times(sp.S(1 if sign.kind == "+" else -1), self.product(), ""))
        return self.added(terms)

    def added(self, parts: list[Expr]) -> Expr:
        return sp.Add(*parts)

    def times(self, a: Expr, b: Expr, mark: str) -> Expr:
        return a * b

    def entry(self, value: Expr) -> Expr:
        """A value as the argument of a function of numbers."""
        return value

    def product(self) -> Expr:
        value, after_division = self.signed(), False
        while True:
            start, bar = self.token, self.token.kind in ("|", "bars") and not self.in_bars
            if self.accept("*", "times"):
                factor = self.signed()
            elif self.accept("/"):
                factor = self.noted(1 / self.entry(self.signed()), start)
            elif bar or start.kind in ("name", "(", "√", "ones", "half"):
                if not (factor := self.power()).has(sp.MatrixExpr) and after_division:
                    self.fail(UNCLEAR, start)
            else:
                return value
            value = self.checked(self.times(value, factor, start.text), start)
            # 1/2 x is half of x, but x/2y could be either.
            after_division = start.kind == "/" and not value.is_number

    def signed(self) -> Expr:
        negative = False
        while sign := self.accept("+", "-"):
            negative ^= sign.kind == "-"
        return self.times(sp.S(-1), self.power(), "") if negative else self.power()

    def power(self) -> Expr:
        self.depth += 1
        if self.depth > _DEEPEST:
            self.fail(f"a formula may be nested {_DEEPEST} deep.")
        first = self.token
        value = self.atom()
        if sign := self.accept("^", "superscript"):
            start = self.next
            exponent = self.signed() if sign.kind == "^" else self.number(sign)
            euler = first.text == "e" and value.is_Symbol and not exponent.is_number
            decimal = any("." in token.text for token in self.tokens[start : self.next])
            value = self.raised(sp.E if euler else value, self.entry(exponent), sign, decimal)
        self.depth -= 1
        return value

    def atom(self) -> Expr:
        token = self.token
        if self.accept("number"):
            return self.number(token)
        if self.accept("("):
            return self.enclosed(")", token)[0]
        if self.accept("|"):
            return sp.Abs(self.entry(self.enclosed("|", token)[0]))
        if self.accept("√"):
            return self.noted(sp.sqrt(self.entry(self.power())), token)
        if not self.accept("name"):
            self.fail("expected a number, a name or a parenthesis.")
        if token.text in ("pi", "π"):
            return sp.pi
        if token.text in FUNCTIONS:
            return self.call(token)
        if self.token.kind == "(" and token.text not in self.plain_names:
            self.fail(f"there is no function {token.text}. For a product, write *.", token)
        return symbol(token.text)

    def enclosed(self, closing: str, opening: Token, *, several: bool = False) -> list[Expr]:
        outer, self.in_bars = self.in_bars, closing != ")"
        values = [self.sum()]
        while several and self.accept(","):
            values.append(self.sum())
        if not self.accept(closing):
            sign = opening.text.replace("(", ")")
            self.fail(f"expected {sign!r}, to close character {opening.position + 1}.")
        self.in_bars = outer
        return values

    def call(self, name: Token) -> Expr:
        function = FUNCTIONS[name.text]
        opening = self.accept("(") or self.fail(f"write {name.text}(...), with parentheses.")
        several = function in (sp.Min, sp.Max)
        arguments = [*map(self.entry, self.enclosed(")", opening, several=several))]
        if several and len(arguments) < 2:
            self.fail(f"{name.text} takes two or more arguments.", name)
        if function is sp.exp:
            return self.raised(sp.E, arguments[0], name)
        if function in (sp.sinh, sp.cosh):
            self.raised(sp.E, arguments[0], name)
        # SymPy turns tan(π/2 − u) into cot(u), which nothing else here knows.
        value = function(*arguments).replace(sp.cot, lambda u: sp.cos(u) / sp.sin(u))
        return self.noted(value, name)

    def number(self, token: Token) -> Expr:
        digits, _, exponent = token.text.lower().partition("e")
        if len(digits) > _MOST_DIGITS or len(exponent.lstrip("+-0")) > 3:
            self.fail(f"a number may have {_MOST_DIGITS:,} digits.", token)
        return self.checked(as_expression(Fraction(token.text)), token)

    def raised(self, base: Expr, exponent: Expr, token: Token, decimal: bool = False) -> Expr:
        """base^exponent, unless SymPy would have to write out a huge number for it."""
        numbers = exponent.atoms(sp.Rational) | ({exponent} if exponent.is_number else set())
        # exp(−10⁶x) is harmless, but exp(10⁶·log 9) is not.
        harmless = base is sp.E and not exponent.is_number and not exponent.has(sp.log)
        if not harmless and any(abs(complex(n.evalf(3))) > _LARGEST_EXPONENT for n in numbers):
            self.fail(f"the power is too large: an exponent may be {_LARGEST_EXPONENT:,}.", token)
        numerator = max((abs(n.p) for n in exponent.atoms(sp.Rational)), default=1)
        factors = [f for f in sp.Mul.make_args(base) if f.is_number]
        if not harmless and numerator * digits(sp.Mul(*factors)) > 100 * _MOST_DIGITS:
            self.fail("the power has too many digits to work out exactly.", token)
        # Nobody who writes x^0.4 means a fifth root of a negative number.
        return self.noted(base**exponent if decimal else domains.real_power(base, exponent), token)

    def checked(self, value: Expr, token: Token) -> Expr:
        if value.has(*_NOT_REAL) or (value.is_number and value.is_real is False):
            self.fail("this is not a finite real number.", token)
        if digits(value) > _MOST_DIGITS or _nested_exponent(value) > LARGEST_NESTED_EXPONENT:
            self.fail("the number is too large to work with exactly.", token)
        return value


def _nested_exponent(expression: Expr) -> float:
    """The largest product of exponents that stand one inside another. Exact values grow by it."""
    inner = max(map(_nested_exponent, expression.args), default=1.0)
    raised = isinstance(expression, sp.Pow | domains.OddRoot) and expression.args[1].is_Rational
    return inner * max(1.0, abs(float(expression.args[1]))) if raised else inner
