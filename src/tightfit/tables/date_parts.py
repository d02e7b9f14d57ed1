"""The parts of a date that a model can use: how late it is, and its place in each cycle."""

import polars as pl

TREND, MONTH, WEEKDAY, HOUR = PARTS = ("trend", "month", "weekday", "hour")

_DAYS_IN_A_CYCLE = {MONTH: 365, WEEKDAY: 7, HOUR: 0}
_SPELLINGS = {MONTH: "%b", WEEKDAY: "%a", HOUR: "%Hh"}
_MICROSECONDS_IN_A_DAY = 86_400e6


def useful_parts(moments: pl.Series) -> list[str]:
    """The trend, and each cycle in which these moments vary and come round again."""
    days = part(moments, TREND).drop_nulls().to_numpy()
    span = days.max() - days.min() if len(days) else 0
    cycles = [name for name, length in _DAYS_IN_A_CYCLE.items() if span >= length]
    return [TREND, *(name for name in cycles if part(moments, name).drop_nulls().n_unique() > 1)]


def part(moments: pl.Series, name: str, kind: str = "number") -> pl.Series:
    """One part as numbers (the trend is days since 1970), or as text for the kind "category"."""
    if name == TREND:
        return moments.dt.epoch("us") / _MICROSECONDS_IN_A_DAY
    if kind == "category":
        values = moments.dt.to_string(_SPELLINGS[name])
    else:
        values = getattr(moments.dt, name)().cast(pl.Float64)
    return values.rename(f"{moments.name} ({name})")
