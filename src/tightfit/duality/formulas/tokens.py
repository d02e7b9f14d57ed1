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
_TOKEN = re.compile(
    rf"""(?P<space>\s+)
    |(?P<superscript>⁻?[{_SUPERSCRIPTS}]+)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<name>π|[^\W\d_{_SUPERSCRIPTS}][^\W{_SUPERSCRIPTS}]*)
    |(?P<sign>\*\*|<=|>=|==|=<|=>|!=|[-+*/^(),|=<>−–×·⋅÷≤⩽≥⩾≠√])""",
    re.VERBOSE,
)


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
            raise ParseError(f"{text[position]!r} has no meaning here.", text, position)
        kind, found = str(match.lastgroup), match.group().translate(_PLAIN_DIGITS)
        if kind != "space":
            kind = _SPELLINGS.get(found, found) if kind == "sign" else kind
            tokens.append(Token(kind, found, position))
        position = match.end()
    return [*tokens, Token("end", "", len(text))]
