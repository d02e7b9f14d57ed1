"""Cutting a formula into numbers, names and signs."""

import re
from typing import NamedTuple

LONGEST_TEXT = 20_000

_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_PLAIN_DIGITS = str.maketrans(_SUPERSCRIPTS + "⁻₀₁₂₃₄₅₆₇₈₉", "0123456789-0123456789")
_SPELLINGS = {
    "**": "^", "−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "÷": "/",
    "≤": "<=", "⩽": "<=", "=<": "<=", "≥": ">=", "⩾": ">=", "=>": ">=", "=": "==",
}  # fmt: skip
# Unicode counts raised letters and fractions as letters, which would make names of wᵀw, eˣ and ½x.
_NOT_LETTERS = _SUPERSCRIPTS + "ªºʰ-ʸˠ-ˤᴬ-ᵡᶛ-ᶿⁱⁿ¼-¾⅐-⅟"
_TOKEN = re.compile(
    rf"""(?P<space>\s+)
    |(?P<superscript>⁻?[{_SUPERSCRIPTS}]+)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<name>π|[^\W\d_{_NOT_LETTERS}][^\W{_NOT_LETTERS}]*)
    |(?P<sign>\*\*|<=|>=|==|=<|=>|!=|[-+*/^(),|=<>−–×·⋅÷≤⩽≥⩾≠√])""",
    re.VERBOSE,
)
NO_VECTORS = "Every name is one number, so write a transpose out: w1^2 + w2^2 for w^T w."
NO_INFINITY = "A bound at infinity is no constraint, so leave it out."
_HINTS = {
    **dict.fromkeys("'′’ᵀ⊤@[", NO_VECTORS),
    **dict.fromkeys("{}", "Use parentheses."),
    "∞": NO_INFINITY,
}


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


def tokenize(text: str) -> list[Token]:
    """The tokens of `text`, with each sign in one spelling, and a last one of kind "end"."""
    if len(text) > LONGEST_TEXT:
        raise ParseError(f"a formula may have {LONGEST_TEXT:,} characters.", text, LONGEST_TEXT)
    tokens, position = [], 0
    while position < len(text):
        match = _TOKEN.match(text, position)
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
