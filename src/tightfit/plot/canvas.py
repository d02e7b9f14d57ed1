"""What every picture shares: its axes, its colours, and labels that stay text."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import matplotlib as mpl
import numpy as np
import polars as pl
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.text import Text

from tightfit.core.types import Array, Data

MOST_NAMED = 10
_LONGEST_LABEL = 40
# Matplotlib's own font has no Chinese, Japanese or Korean. These come with the usual systems.
_CJK_FONTS = "Noto Sans CJK|Microsoft YaHei|PingFang|Hiragino Sans|WenQuanYi|Arial Unicode MS"


def axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    """`ax`, or those of a new figure of this size in inches."""
    if ax is not None:
        return ax
    # Importing pyplot picks a backend, which a caller with axes of their own may not want.
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained").add_subplot()


def colours(count: int) -> list[Any]:
    """That many colours that can be told apart, as far as that goes."""
    if count > 20:
        return [mpl.colormaps["turbo"](i / (count - 1)) for i in range(count)]
    return [mpl.colormaps["tab10" if count <= 10 else "tab20"](i) for i in range(count)]


def marker_area(count: int) -> float:
    """Smaller for more points."""
    return float(np.clip(8000 / count, 2, 25))


def dots(ax: Axes, x: Array, y: Array, count: int | None = None, **style: Any) -> Any:
    """A dot for each row, sized for a picture of `count` rows in all."""
    count = count or len(x)
    return ax.scatter(x, y, s=marker_area(count), linewidths=0, rasterized=count > 5000, **style)


def plain(words: object) -> str:
    """A user's words as one short line, with control characters written out."""
    text = "".join(c if c.isprintable() or c.isspace() else ascii(c)[1:-1] for c in str(words))
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def write(label: Text, words: object) -> None:
    """Show a user's words as they are."""
    label.set_text(plain(words))
    keep_as_text(label)


def keep_as_text(label: Text) -> None:
    """Dollar signs start no formula."""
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


def input_names(model: Any) -> list[str]:
    """Of the columns that reach a fitted model. A pipeline may have moved or replaced them."""
    # Pictures of problems need no scikit-learn.
    from tightfit.diagnostics.verification import last_step

    steps = [step for _, step in getattr(model, "steps", [])[:-1]]
    if steps and all(hasattr(step, "get_feature_names_out") for step in steps):
        return list(model[:-1].get_feature_names_out())
    last, _ = last_step(model)
    return list(getattr(last, "feature_names_in_", column_names(None, last.n_features_in_)))


def named_like(model: Any, rows: Array) -> Data:
    """`rows` under the column names that the model was fitted with, if it had any."""
    names = getattr(model, "feature_names_in_", None)
    return rows if names is None else pl.DataFrame(rows, schema=list(names), orient="row")


@cache
def _installed_fallbacks() -> list[str]:
    return sorted(name for name in font_manager.get_font_names() if re.match(_CJK_FONTS, name))
