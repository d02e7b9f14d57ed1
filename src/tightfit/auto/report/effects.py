"""The size, direction and shape of each column's effect, from the rows' contributions."""

from typing import Any, NamedTuple

import numpy as np

from tightfit.auto.comparison import Comparison
from tightfit.auto.explain.contributions import Explainer
from tightfit.core.types import Array
from tightfit.tables.dates import narrowest
from tightfit.tables.reading import Values
from tightfit.tables.text import Strings, category_codes, group_spellings, is_missing

_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 400, 40, 8000
_MOST_SEGMENTS, _MOST_SHAPES = 7, 9
# Over this share of a shape's range, a step against the trend is a bend.
_BEND = 0.15


class Effect(NamedTuple):
    """A column's mean absolute contribution, and its mean contribution in each segment.

    With several classes that `shape` is for the class `about`, which it moves most.
    """

    column: str
    size: float
    about: str | None
    shape: list[tuple[str, float]]
    direction: str


def effects(comparison: Comparison) -> list[Effect]:
    """Every used column, the largest effect first. Only the first few have a shape."""
    reading, encoder = comparison.setup.data.reading, comparison.pipeline[0]
    explainer, held = Explainer(comparison.pipeline), comparison.chosen.held.rows
    count = min(_MOST_ROWS, max(_FEWEST_ROWS, _MOST_CELLS // len(explainer.columns)))
    sample = np.random.default_rng(comparison.setup.seed).permutation(len(held))[:count]
    parts, _ = explainer.by_class(encoder._code(reading.rows(held[sample])))
    sizes, place, found = np.abs(parts).mean(axis=0), explainer.place_of(), list[Effect]()
    kinds = {column["name"]: column["kind"] for column in reading.columns}
    for j in np.argsort(-sizes.mean(axis=1), kind="stable").tolist():
        name, k = explainer.columns[j], int(sizes[j].argmax()) if place is None else place
        shape, direction = [], ""
        if len(found) < _MOST_SHAPES and kinds[name] != "text":
            labels, codes = segments_of(reading.values[name][held])
            own = codes[sample]
            shape = [(labels[c], float(parts[own == c, j, k].mean())) for c in np.unique(own)]
            if kinds[name] == "category":
                shape.sort(key=lambda segment: -segment[1])
            else:
                direction = _direction([value for label, value in shape if label != "(missing)"])
        about = explainer.labels[k] if len(explainer.labels) > 2 else None
        found.append(Effect(name, float(sizes[j].mean()), about, shape, direction))
    return found


def _direction(means: list[float]) -> str:
    if len(means) < 2 or not (slack := _BEND * np.ptp(means)):
        return ""
    values, top, bottom = np.array(means), int(np.argmax(means)), int(np.argmin(means))

    def rises(part: Array) -> bool:
        return bool((np.maximum.accumulate(part) - part).max() <= slack)

    readings = {
        "raises it": rises(values),
        "lowers it": rises(-values),
        "raises, then lowers it": rises(values[: top + 1]) and rises(-values[top:]),
        "lowers, then raises it": rises(-values[: bottom + 1]) and rises(values[bottom:]),
    }
    return next((words for words, fits in readings.items() if fits), "has no steady direction")


def segments_of(values: Values) -> tuple[list[str], Array]:
    """Ranges of like size, or the commonest categories; and each row's place among them."""
    gaps = is_missing(values)
    if isinstance(values, Strings):
        labels = [group[0] for group in group_spellings(values.counts())]
        if len(labels) > _MOST_SEGMENTS + 1:
            labels[_MOST_SEGMENTS:] = [f"({len(labels) - _MOST_SEGMENTS:,} others)"]
        codes = category_codes(values, labels) % max(1, len(labels))
    else:
        present = np.sort(values[~gaps])
        starts = np.unique(present)
        if len(starts) > _MOST_SEGMENTS + 1:
            starts = np.unique(present[np.arange(_MOST_SEGMENTS) * len(present) // _MOST_SEGMENTS])
        ends = np.append(present[np.searchsorted(present, starts[1:]) - 1], present[-1:])
        words = _in_words(np.append(starts, ends))
        pairs = zip(words[: len(starts)], words[len(starts) :], strict=True)
        labels = [low if low == high else f"{low} to {high}" for low, high in pairs]
        codes = np.searchsorted(starts, values, side="right") - 1
    return labels + ["(missing)"] * bool(gaps.any()), np.where(gaps, len(labels), codes)


def _in_words(values: Any) -> list[str]:
    if values.dtype.kind == "M":
        return list(map(str, narrowest(values))) if len(values) else []
    return [f"{value:.0f}" if 1e5 <= abs(value) < 1e13 else f"{value:.5g}" for value in values]
