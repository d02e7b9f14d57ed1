"""Phrases that messages about tables share, and users' text made safe to show."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import TypeVar

_LONGEST_QUOTE = 60
T = TypeVar("T")

# Control characters, and the marks that reverse the direction of the text after them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """As in "1 row" and "1,200 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def quoted(text: object) -> str:
    """A user's text in quotes, cut short, with control characters spelled out."""
    text = str(text)
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def first_few(items: Iterable[object], limit: int = 5) -> str:
    """Texts in quotes and numbers bare, with "..." after the first `limit`."""
    head = list(islice(items, limit + 1))
    shown = [quoted(item) if isinstance(item, str) else str(item) for item in head[:limit]]
    return ", ".join(shown + ["..."] * (len(head) > limit))


def on_lines(lines: Iterable[int]) -> str:
    """As in "line 4" and "lines 4, 9"."""
    head = list(islice(lines, 6))
    return f"{'line' if len(head) == 1 else 'lines'} {first_few(head)}"


def unreadable(name: str, cells: Counter[str], wanted: str) -> list[str]:
    """A note, if the column has any of these cells, which are not the `wanted` kind of thing."""
    if not cells:
        return []
    return [
        f"In {quoted(name)}, {counted(cells.total(), 'cell')} could not be read as {wanted} "
        f"and counted as missing: {first_few(cells)}."
    ]


def escape_controls(text: str) -> str:
    """`text` with whatever a terminal or a browser would obey spelled out."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(message: object) -> str:
    """A message with its line breaks closed up."""
    return re.sub(r"\s*\n\s*", " ", str(message)).strip()


def look_up(name: str, choices: Mapping[str, T], noun: str) -> T:
    """The choice of this name, in any letter case, with hyphens or underscores."""
    for key, choice in choices.items():
        if key.lower().replace("-", "_") == name.lower().replace("-", "_"):
            return choice
    raise ValueError(f"There is no {noun} called {name!r}. Choose from {', '.join(choices)}.")
