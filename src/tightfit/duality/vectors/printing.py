"""Matrix expressions in a textbook's notation: as they are, or as sums over the entries."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import sympy as sp

from tightfit.duality.formulas import Expr, Symbol
from tightfit.duality.formulas.display import as_latex, as_text, letter
from tightfit.duality.formulas.parsing import FUNCTIONS
from tightfit.duality.vectors.algebra import EntrySum, Factors, flattened, is_square

_INDICES = "ᵢⱼₖₗ"
# A product has a dot at a seam, but only if two names or numbers would run together.
_SEAM = "\0"
_TOUCHING = rf"(?<=[^\W\d]|\)){_SEAM}+(?=[\w∑])(?![²ᵀ{_INDICES}])|(?<=\d){_SEAM}+(?=\d)"
_SIGNS = {"<=": "≤", ">=": "≥", "==": "=", "+": "+"}
_CALL = rf"({'|'.join(FUNCTIONS)}|diag|sum)(?=\()"
_SPELLINGS = {"**2": "²", "**": "^", "*": _SEAM, "-": "−"}
_LATEX = str.maketrans({
    "ᵀ": r"^\top ", "²": "^2", "₁": "_1", "∞": r"_\infty ", "‖": r"\|", "−": "-", "≤": r"\leq",
    "≥": r"\geq", "∑": r"\sum", "Σ": r"\Sigma ", "·": r"\,", "⁻": "^{-", "¹": "1}",
    "½": r"\frac{1}{2}", "′": "'", **dict(zip(_INDICES, "ijkl", strict=True)),
})  # fmt: skip


@dataclass(frozen=True)
class Formula:
    """Expressions with signs between them, such as 0, "<=", α.

    Vectors of the `size`, if there is one, are written entry by entry. What has no such form
    raises NotImplementedError. Below, `used` holds the indices in use, with the entry's own last.
    """

    parts: tuple[Any, ...]
    size: Symbol | None = None

    @property
    def index(self) -> str:
        """i, if the formula holds for each entry."""
        return "ᵢ" * any(getattr(part, "rows", 0) == self.size for part in self.parts)

    def text(self) -> str:
        text = " ".join(_SIGNS.get(part) or self.sum(part, self.index) for part in self.parts)
        text = re.sub(_TOUCHING, "·", text)
        return text.replace(_SEAM, "").replace("+ −", "− ")

    def _sympystr(self, _: Any) -> str:
        # A sum needs to name its index only beside an index that nothing sums over.
        return re.sub("∑" if self.index else "∑.", "Σ", self.text())

    def _latex(self, _: Any) -> str:
        text = re.sub(r"\^(\d+|\([^()]*\))", r"^{\1}", self.text().replace("_", r"\_"))
        text = re.sub(f"[{_INDICES}]+", r"_{\g<0>}", re.sub(_CALL, r"\\mathrm{\g<0>}", text))
        return re.sub(r"[^ -~]", lambda match: f"{{{as_latex(match[0])}}}", text.translate(_LATEX))

    def sum(self, value: Expr, used: str) -> str:
        """A number, a matrix, or the entry of a vector."""
        if not value.is_Matrix:
            found = [self.term(term, "", used) for term in sp.Add.make_args(value)]
            return " + ".join(sorted(found, key=lambda t: (t[0] == "−", "²" not in t, -len(t), t)))
        weight, factors = flattened(value)
        if weight == 1 and len(factors) == 1 and factors[0].is_MatAdd:
            return " + ".join(self.sum(part, used) for part in factors[0].args)
        return self.term(weight, self.product(factors, used), used)

    def term(self, weight: Expr, body: str, used: str) -> str:
        sign = "−" if weight.could_extract_minus_sign() else ""
        body = "" if body == f"{_SEAM}1" and weight in (1, -1) else body
        factors = sp.Mul.make_args(-weight if sign else weight)
        inner, plain = sp.sift(factors, lambda f: f.has(sp.MatrixExpr), binary=True)
        numbers = [self.number(f, used) for f in inner]
        body = "".join(f"({n})" if body or numbers[1:] else n for n in numbers) + body
        above, below = sp.fraction(sp.Mul(*plain))
        start = "".join(_plain(f, True) for f in sp.Mul.make_args(above) if f != 1 or not body)
        if body and (above, below) == (1, 2):
            return f"{sign}½{body}"
        return sign + start + body + ("" if below == 1 else f"/{_plain(below, True)}")

    def number(self, factor: Expr, used: str) -> str:
        """An inner product, a norm or a sum over entries, or a power of one."""
        base, power = factor.as_base_exp()
        if factor.is_Add or (power != 1 and not is_square(factor)):
            return f"({self.sum(base, used)})" + ("" if power == 1 else f"^{_plain(power, True)}")
        if base.func is sp.Trace:
            return self.product(flattened(base.arg)[1], used)
        if base.func.__name__ in FUNCTIONS:
            return f"{base.func.__name__}({', '.join(self.sum(part, used) for part in base.args)})"
        vector, rule = base.args
        index = _fresh(used) if vector.rows == self.size else ""
        if base.func is EntrySum:
            inner, text = self.sum(vector, used + index), _plain(rule(sp.Symbol("□")), False)
            text = re.sub(r"(?<=\()□(?=[),])|(?<=, )□(?=[),])", inner, text)
            text = text.replace("□", inner if re.fullmatch(".[ᵢⱼ]?", inner) else f"({inner})")
            return f"∑{index}({text})" if index else f"{_SEAM}sum({text})"
        weight, factors = flattened(sp.Transpose(vector), vector)
        if power == 2 and weight == 1 and any(f.cols == self.size for f in factors):
            return self.product(factors, used)
        inner = (Formula(()) if index else self).sum(vector, used)
        return f"‖{inner}‖" + {1: "₁", 2: "²" if power == 2 else ""}.get(rule, "∞")

    def product(self, factors: Factors, used: str) -> str:
        """Wherever two factors meet in the `size`, a sum runs over an index."""
        left, sums, entries, rest = used[-1:] * (factors[0].rows == self.size), "", [], ""
        for factor in factors:
            right = left if factor.func is sp.DiagMatrix else ""
            if factor.cols == self.size and not right:
                right = _fresh(used)
                used, sums = used + right, f"{sums}∑{right}"
            flipped = factor.func is sp.Transpose
            core = factor.args[0] if flipped or (right and right == left) else factor
            if not (left or right):
                rest += self.factor(core, used) + "ᵀ" * flipped
            elif core.cols == 1:
                entries.append(self.factor(core, used + (left or right)))
            elif not isinstance(core, sp.MatrixSymbol) or letter(core.name) == "Σ":
                raise NotImplementedError
            elif left and right:
                rest += _name(core.name) + (right + left if flipped else left + right)
            else:
                rest += _name(core.name.lower()) + (f"{left}ᵀ" if left else right)
            left = right
        # Multipliers are Greek, and textbooks write them first.
        entries.sort(key=lambda text: (re.search("[α-ω]", text) is None, text))
        counts = Counter(text for text in entries if text != f"{_SEAM}1")
        body = "".join(t + "²" if k == 2 else t * k for t, k in counts.items()) + rest
        return sums + (body or "1") if sums else body

    def factor(self, factor: Expr, used: str) -> str:
        if isinstance(factor, sp.MatrixSymbol):
            return _name(factor.name) + (used[-1:] if factor.rows == self.size else "")
        if factor.func in (sp.Inverse, sp.DiagMatrix):
            inner = self.factor(factor.args[0], used)
            return f"{inner}⁻¹" if factor.is_Inverse else f"diag({inner})"
        constant = {sp.Identity: "I", sp.OneMatrix: f"{_SEAM}1"}.get(factor.func)
        return constant or f"({self.sum(factor, used)})"


def _name(name: str) -> str:
    return letter(name) if len(letter(name).rstrip("′")) == 1 else f"{_SEAM}{name}{_SEAM}"


def _plain(number: Expr, as_factor: bool) -> str:
    text = as_text(number.xreplace({s: sp.Symbol(_name(s.name)) for s in number.free_symbols}))
    text = re.sub(r"\*\*2\b|\*\*?|-", lambda match: _SPELLINGS[match[0]], text)
    text = _SEAM * number.is_Function + text
    return f"({text})" if as_factor and (number.is_Add or number.is_Mul or "/" in text) else text


def _fresh(used: str) -> str:
    if not (spare := [index for index in _INDICES if index not in used]):
        raise NotImplementedError
    return spare[0]
