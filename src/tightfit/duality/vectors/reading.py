"""Formulas in vectors and matrices, read into SymPy's matrix expressions."""

import re
from collections.abc import Sequence
from itertools import product

import sympy as sp

from tightfit.duality.formulas import Expr, Symbol
from tightfit.duality.formulas.display import letter
from tightfit.duality.formulas.parsing import FUNCTIONS, UNCLEAR, Parser, Token, symbol
from tightfit.duality.vectors import algebra
from tightfit.duality.vectors.algebra import added, dot, flattened, scaled, sign, terms

_NAME = r"\s*([^\W\d_]\w*)\s*"
_DECLARATION = re.compile(rf"{_NAME}(?:\[{_NAME}(?:,{_NAME})?\])?")
_TRANSPOSE = r"['′’ᵀ⊤]|\^\{?(?:T|\\top)\}?|\.T"
_ORDERS = {"1": sp.S.One, "2": sp.S(2), "inf": sp.oo, "∞": sp.oo}


def declared(names: str | Sequence[str]) -> tuple[Symbol, ...]:
    """The symbols of "b, w[d], X[n, d]": a number, a column vector and a matrix."""
    text, found = names if isinstance(names, str) else " ".join(names), []
    if _DECLARATION.sub("", text).strip(", "):
        raise ValueError(f'Declare names as in "b, w[d], X[n, d]", with named sizes; got {text!r}.')
    for name, *sizes in _DECLARATION.findall(text):
        shape = [sp.Symbol(size, integer=True, positive=True) if size else 1 for size in sizes]
        found.append(sp.MatrixSymbol(name, *shape) if sizes[0] else symbol(name))
    return tuple(found)


class VectorParser(Parser):
    """While a function of a vector's entries is read, a symbol of `entries` stands for each."""

    signs = rf"""(?P<ones>1(?:{_TRANSPOSE}))|(?P<transpose>{_TRANSPOSE})|(?P<bars>\|\||‖)
        |(?P<half>½)|(?P<order>_{{?(?:1|2|inf|∞)}}?|[₁₂∞]|inf\b)|(?P<times>\.\*|[@∘⊙])|"""

    def __init__(self, text: str, names: Sequence[Symbol], variables: Sequence[Symbol]) -> None:
        super().__init__(text)
        self.names = {name: s for s in names for name in (s.name, letter(s.name))}
        self.variables, self.entries = variables, dict[Expr, Symbol]()
        self.tokens = [part for token in self.tokens for part in self.split(token)]
        for slash, number, name in zip(self.tokens, self.tokens[1:], self.tokens[2:], strict=False):
            glued = number.kind == "number" and number.position + len(number.text) == name.position
            if slash.kind == "/" and glued and self.names.get(name.text, sp.S.One).is_Symbol:
                self.fail(UNCLEAR, name)

    def split(self, token: Token) -> list[Token]:
        """Every name is declared, so Xw can be read as X times w."""
        known = sorted([*self.names, *FUNCTIONS, "sum", "norm", "diag"], key=len, reverse=True)
        parts = re.findall("|".join(known), token.text) if token.kind == "name" else [token.text]
        if "".join(parts) != token.text or (parts[1:] and letter(token.text) != token.text):
            advice = " Write no indices: y*(X w + b) covers every row." * ("_" in token.text)
            self.fail(f"{token.text} is in neither variables nor data.{advice}", token)
        return [token._replace(text=part) for part in parts]

    def vectors_in(self, *values: Expr) -> dict[Symbol, Expr]:
        return {z: v for v, z in self.entries.items() if z in sp.Tuple(*values).free_symbols}

    def mismatch(self, *values: Expr) -> Expr:
        shapes = ("{}×{}".format(*v.shape) if v.is_Matrix else "a number" for v in values)
        advice = "Declare a vector as x[n], and add up a function of its entries with sum(...)."
        self.fail(f"what stands before this does not fit: {' and '.join(shapes)}. {advice}")

    def entry(self, value: Expr) -> Expr:
        """A vector as a symbol for its ith entry. Multiples of one vector share their symbol."""
        if not value.is_Matrix:
            return value
        weight, factors = flattened(value if value.cols == 1 else self.mismatch(value))
        for (known, z), side in product(self.entries.items(), (1, -1)):
            if known.rows == value.rows and not terms(added(known, sp.MatMul(-side, *factors))):
                return side * weight * z
        z = self.entries[sp.MatMul(sign(weight), *factors)] = sp.Dummy("z", real=True)
        return sign(weight) * weight * z

    def total(self, value: Expr) -> Expr:
        summands = sp.Add.make_args(sp.expand_mul(value, deep=False))
        vectors = self.vectors_in(value)
        groups = sp.sift(summands, lambda term: (*self.vectors_in(term),) or (*vectors,)[:1])
        if len({v.rows for v in vectors.values()}) != 1 or max(map(len, groups)) > 1:
            self.fail("each term of a sum must be a function of one vector, and all of one size.")
        return sum(algebra.entry_sum(sp.Add(*own), z, vectors[z]) for (z,), own in groups.items())

    def added(self, parts: list[Expr]) -> Expr:
        if self.vectors_in(*parts):
            return sp.Add(*map(self.entry, parts))
        shapes = {part.shape if part.is_Matrix else None for part in parts}
        if len(shapes - {None}) > 1 or (None in shapes and any(s and s[1] != 1 for s in shapes)):
            self.mismatch(*parts)
        return added(*parts) if parts[1:] else parts[0]

    def times(self, a: Expr, b: Expr, mark: str) -> Expr:
        if self.vectors_in(a, b):
            return self.entry(a) * self.entry(b)
        if not (a.is_Matrix and b.is_Matrix):
            return scaled(b, a) if a.is_Matrix else scaled(a, b)
        if a.cols == 1 and a.rows == b.rows:
            if mark in ("·", "⋅"):
                self.fail("between vectors, write @ for the inner product, or * entry by entry.")
            if mark == "@":
                return self.times(sp.Transpose(b), a, "")
            a, b = (b, a) if a.has(*self.variables) and b.cols == 1 else (a, b)
            moving = a.has(*self.variables)
            return self.entry(a) * self.entry(b) if moving else sp.MatMul(self.diag(a), b)
        if a.cols != b.rows or mark in (".*", "∘", "⊙"):
            self.mismatch(a, b)
        return dot(sp.Transpose(a), b) if a.rows == b.cols == 1 else sp.MatMul(a, b)

    def diag(self, vector: Expr) -> Expr:
        weight, factors = flattened(vector)
        if len(factors) != 1 or factors[0].func is not sp.MatrixSymbol or factors[0].cols != 1:
            self.fail("only a named vector can multiply another entry by entry. Add parentheses.")
        return sp.MatMul(weight, sp.DiagMatrix(factors[0]))

    def checked(self, value: Expr, token: Token) -> Expr:
        super().checked(value.xreplace({sp.oo: sp.S.One}), token)  # ∞ is the order of a norm
        return value

    def raised(self, base: Expr, exponent: Expr, token: Token, decimal: bool = False) -> Expr:
        if base.func is sp.MatrixSymbol and base.rows == base.cols and exponent == -1:
            return sp.Inverse(base)
        return super().raised(self.entry(base), exponent, token, decimal)

    def atom(self) -> Expr:
        if self.accept("half"):
            return sp.S.Half
        if self.accept("ones"):
            vector = v if (v := self.power()).is_Matrix else self.mismatch(v)
            return self.times(sp.Transpose(sp.OneMatrix(vector.rows, 1)), vector, "")
        if bars := self.accept("bars"):
            vector = self.enclosed("bars", bars)[0]
            kinds = [token.kind for token in self.tokens[self.next : self.next + 3]]
            for power in ([], ["superscript"], ["^", "number"]):  # ‖v‖₂² and ‖v‖²₂
                if kinds[: len(power) + 1] == [*power, "order"]:
                    return self.norm(vector, self.tokens.pop(self.next + len(power)))
            return self.norm(vector, None)
        value = self.named(name) if (name := self.accept("name")) else super().atom()
        while self.accept("transpose"):
            value = sp.Transpose(value if value.is_Matrix else self.mismatch(value))
        return value

    def named(self, name: Token) -> Expr:
        if name.text in self.names or name.text in FUNCTIONS:
            return self.names[name.text] if name.text in self.names else self.call(name)
        value = self.sum() if self.accept("(") else self.fail(f"write {name.text}(...).")
        if name.text == "norm":
            value = self.norm(value, self.accept(",") and self.accept("number", "order"))
        else:
            value = self.diag(value) if name.text == "diag" else self.total(self.entry(value))
        return value if self.accept(")") else self.fail("expected ')'.")

    def norm(self, vector: Expr, order: Token | None) -> Expr:
        p = _ORDERS.get(order.text.strip("_{}") if order else "2") or self.fail("use 1, 2 or inf.")
        if self.vectors_in(vector) and p is not sp.oo:
            return self.total(abs(vector) ** p) ** (1 / p)
        return algebra.Norm(vector if getattr(vector, "cols", 0) == 1 else self.mismatch(vector), p)
