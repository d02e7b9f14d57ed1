"""Phrases that messages about tables share."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice

_LONGEST_QUOTE = 60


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
