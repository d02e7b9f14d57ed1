"""Results that print as text, export as LaTeX and render in notebooks."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import sympy as sp
from sympy.printing.latex import LatexPrinter, greek_letters_set
from sympy.printing.pretty.pretty_symbology import greek_unicode
from sympy.printing.str import StrPrinter

from tightfit.core.progress import printable
from tightfit.duality.formulas import Expr, Symbol
from tightfit.duality.formulas.program import Program

_CAPITALS = ("Gamma", "Delta", "Theta", "Lambda", "Sigma", "Phi", "Psi", "Omega")
_GREEK = {name: greek_unicode[name] for name in [*greek_letters_set - {"omicron"}, *_CAPITALS]}
_IN_MATH = {
    **{sign: "\\" + name for name, sign in _GREEK.items()}, "Σ": r"\sum",
    "≤": r"\leq", "≥": r"\geq", "−": "-", "∞": r"\infty", "∇": r"\nabla", "∂": r"\partial",
    "ᵢ": "_i", "ⱼ": "_j", "ᵀ": r"^\top", "\\": r"\backslash", "^": r"\wedge", "~": r"\sim",
    "<": "<", ">": ">", **{sign: "\\" + sign for sign in "{}$&#%_"},
}  # fmt: skip
_SPECIAL = re.compile(f"([{re.escape(''.join(_IN_MATH))}])")
_INDEXED = re.compile(r"([^\W\d_]+)_?([0-9]*)")


def letter(name: str) -> str:
    """The Greek letter of that name, or else the name."""
    return str(_GREEK.get(name, name))


def _words(words: str) -> str:
    """Words in LaTeX's math mode, with nothing in them that LaTeX would act on."""
    pieces = filter(None, _SPECIAL.split(words))
    return " ".join(_IN_MATH.get(piece) or rf"\text{{{piece}}}" for piece in pieces)


class _Latex(LatexPrinter):
    def _print_Symbol(self, symbol: Symbol, style: str = "plain") -> str:
        # SymPy passes names through as LaTeX, and reads "local" as a calligraphic "lo".
        match = _INDEXED.fullmatch(symbol.name)
        stem, index = match.groups() if match else (symbol.name, "")
        if stem in _GREEK:
            stem = "\\" + stem
        elif not (len(stem) == 1 and stem.isascii() and stem.isalpha()):
            stem = _words(stem)
        return f"{{{stem}}}_{{{index}}}" if index else f"{{{stem}}}"


class _Text(StrPrinter):
    def _print_Relational(self, relation: Expr) -> str:
        sign = "=" if relation.rel_op == "==" else relation.rel_op
        return f"{self._print(relation.lhs)} {sign} {self._print(relation.rhs)}"

    def _print_And(self, condition: Expr) -> str:
        parts = [f"({as_text(p)})" if isinstance(p, sp.Or) else as_text(p) for p in condition.args]
        return " and ".join(parts)

    def _print_Or(self, condition: Expr) -> str:
        return " or ".join(map(as_text, condition.args))

    def _print_Abs(self, call: Expr) -> str:
        return f"{call.func.__name__.lower()}({', '.join(map(as_text, call.args))})"

    _print_Max = _print_Min = _print_Abs


def as_text(part: Any) -> str:
    """Words as they are, and a formula in the notation that the parser reads."""
    return part if isinstance(part, str) else str(_Text().doprint(part))


def as_latex(part: Any) -> str:
    """Words or a formula, for LaTeX's math mode."""
    return _words(part) if isinstance(part, str) else str(_Latex().doprint(part))


@dataclass(frozen=True)
class Line:
    """Words and formulas side by side."""

    parts: tuple[Any, ...]
    depth: int = 0

    def text(self) -> str:
        """The line for a terminal."""
        return "  " * self.depth + "".join(map(as_text, self.parts))

    def latex(self) -> str:
        """The line for LaTeX's math mode."""
        return r"\quad " * self.depth + " ".join(map(as_latex, self.parts))


def line(*parts: Any) -> Line:
    """A line at the left margin."""
    return Line(parts)


def indented(lines: Iterable[Line]) -> list[Line]:
    """The same lines, one level further in."""
    return [Line(item.parts, item.depth + 1) for item in lines]


def equation(left: Expr, right: Expr) -> Expr:
    """left = right, kept as written even where it is plainly true or false."""
    return sp.Eq(left, right, evaluate=False)


def listed(parts: Iterable[Any]) -> list[Any]:
    """The parts with commas between them."""
    return [piece for part in parts for piece in (", ", part)][1:]


def where(condition: Expr) -> list[Any]:
    """The end of a line that holds only under a condition."""
    return [] if condition is sp.true else ["  where ", condition]


def statement(program: Program) -> list[Line]:
    """A problem as its author wrote it."""
    verb = "maximise " if program.maximize else "minimise "
    return [
        line(verb, program.sense * program.objective, "  over ", *listed(program.variables)),
        *(line("subject to ", item.written) for item in program.constraints),
    ]


class Printable:
    """Prints as text, has `latex()`, and renders in a notebook."""

    def _lines(self) -> list[Line]:
        raise NotImplementedError

    def latex(self) -> str:
        """The same lines as an `aligned` block, for LaTeX's math mode with amsmath."""
        rows = " \\\\\n".join(f"& {item.latex()}" for item in self._lines())
        return f"\\begin{{aligned}}\n{rows}\n\\end{{aligned}}"

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    def __repr__(self) -> str:
        return "\n".join(item.text() for item in self._lines())

    def __str__(self) -> str:
        return printable(repr(self))


def domain_note(program: Program) -> str:
    """A sentence that names the domain, or nothing if the formulas are real everywhere."""
    conditions = [
        as_text(item.relation())
        for item in program.domain
        if not (item.formula.is_positive or (item.formula.is_nonnegative and 0 in item.allowed))
    ]
    note = f"Domain: only points with {' and '.join(conditions)} count"
    return f"{note}, as others have no real value." if conditions else ""
