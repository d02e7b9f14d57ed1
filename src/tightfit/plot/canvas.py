"""What every picture shares: its axes, its colours, and labels that stay text."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.text import Text

_LONGEST_LABEL = 40
# Matplotlib's own font has no Chinese, Japanese or Korean. These come with the usual systems.
_CJK_FONTS = "Noto Sans CJK|Microsoft YaHei|PingFang|Hiragino Sans|WenQuanYi|Arial Unicode MS"


def axes(ax: Axes | None) -> Axes:
    """`ax`, or those of a new figure."""
    if ax is not None:
        return ax
    # Importing pyplot picks a backend, which a caller with axes of their own may not want.
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained").add_subplot()


def colours(count: int) -> list[Any]:
    """That many colours that can be told apart, as far as that goes."""
    if count > 20:
        return [mpl.colormaps["turbo"](i / (count - 1)) for i in range(count)]
    return [mpl.colormaps["tab10" if count <= 10 else "tab20"](i) for i in range(count)]


def write(label: Text, words: object) -> None:
    """Show a user's words as they are: dollar signs start no formula."""
    text = "".join(c if c.isprintable() or c.isspace() else ascii(c)[1:-1] for c in str(words))
    text = " ".join(text.split())
    label.set_text(text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…")
    label.set_parse_math(False)
    label.set_usetex(False)
    label.set_fontfamily([*label.get_fontfamily(), *_installed_fallbacks()])


def legend(ax: Axes, entries: Sequence[tuple[Any, object]], title: object = None) -> None:
    """A legend beside the axes, of (artist, user's words)."""
    box = ax.legend(
        [artist for artist, _ in entries],
        ["-"] * len(entries),
        title=None if title is None else "-",
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        frameon=False,
    )
    for label, (_, words) in zip(box.get_texts(), entries, strict=True):
        write(label, words)
    if title is not None:
        write(box.get_title(), title)


def column_names(X: Any, count: int) -> list[str]:
    """A frame's names, or x0, x1 and so on."""
    return [str(name) for name in getattr(X, "columns", [f"x{i}" for i in range(count)])]


@cache
def _installed_fallbacks() -> list[str]:
    return sorted(name for name in font_manager.get_font_names() if re.match(_CJK_FONTS, name))
