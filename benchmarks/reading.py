"""`read_table` against Polars' own readers, and the memory that it takes."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.budget import Budget, Measurement, broken
from benchmarks.process import in_fresh_process
from benchmarks.race import Attempt, Quality, best_run
from tightfit import read_table

_ROWS = 1_000_000
# As docs/tables.md states them.
_MEMORY_PER_BYTE, _MEMORY_PER_CELL = 10, 80


def _numbers(n_rows: int) -> pl.DataFrame:
    return pl.DataFrame(np.random.default_rng(0).normal(size=(n_rows, 20)).round(4))


def _mixed(n_rows: int) -> pl.DataFrame:
    """12 numbers with gaps, 3 counts, 4 categories and a date."""
    random = np.random.default_rng(0)
    x = random.normal(size=(12, n_rows)).round(4)
    x[random.random(x.shape) < 0.01] = np.nan
    words = np.array(["north", "south", "east", "west", "centre"])
    columns = {
        **{f"x{i}": values for i, values in enumerate(x)},
        **{f"count{i}": random.poisson(30**i, n_rows) for i in range(3)},
        **{f"kind{i}": random.choice(words, n_rows) for i in range(4)},
        "day": np.datetime64("2020-01-01") + random.integers(1500, size=n_rows),
    }
    return pl.DataFrame(columns).fill_nan(None)


def _bits(n_rows: int) -> pl.DataFrame:
    return pl.DataFrame(np.random.default_rng(0).integers(2, size=(n_rows // 2, 20)))


def _letters(n_rows: int) -> pl.DataFrame:
    return _bits(n_rows).select(pl.all().replace_strict({0: "n", 1: "y"}))


def _long_label(n_rows: int) -> pl.DataFrame:
    labels = ["a", "b"] * (n_rows // 2) + ["c" * 1000]
    return pl.DataFrame({"x": np.arange(len(labels)) % 7, "y": labels})


def _speed(kind: str, table: Callable[[int], pl.DataFrame], limit: float) -> Budget:
    def measure(scale: float) -> Measurement:
        frame = table(int(_ROWS * scale))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"table.{kind}"
            getattr(frame, f"write_{kind}")(path)
            # Both have to give dates as dates.
            options = {"try_parse_dates": True} if kind == "csv" else {}
            reads = (lambda: read_table(path), lambda: getattr(pl, f"read_{kind}")(path, **options))
            ours, polars = (
                best_run(Attempt(read, lambda found: Quality(found.equals(frame))))
                for read in reads
            )
        ratio = ours.seconds / polars.seconds
        measured = f"{ours.seconds:.2f} s, {ratio:.1f} times Polars' {polars.seconds:.2f} s"
        return measured, broken({"too slow": ratio > limit, "misread": not ours.quality.score})

    name = table.__name__.strip("_")
    work = f"`read_table` on 1,000,000 × 20 as {kind}: {name}"
    return Budget(f"read-{kind}-{name}", work, f"{limit:g} times Polars", measure)


def _read(path: Path) -> int:
    return read_table(path).height


def _memory(table: Callable[[int], pl.DataFrame], work: str) -> Budget:
    def measure(scale: float) -> Measurement:
        frame = table(int(_ROWS * scale))
        with tempfile.TemporaryDirectory() as folder:
            peaks = []
            for rows in (frame[:10], frame):
                rows.write_csv(path := Path(folder) / "table.csv")
                peaks.append(in_fresh_process(_read, path).peak_bytes)
            size = path.stat().st_size
        limit = max(_MEMORY_PER_BYTE * size, _MEMORY_PER_CELL * frame.height * frame.width)
        peak = peaks[1] - peaks[0]
        measured = f"{peak / 1e6:.0f} MB of {limit / 1e6:.0f} for a file of {size / 1e6:.0f} MB"
        return measured, broken({"too large": peak > limit})

    name = table.__name__.strip("_").replace("_", "-")
    limit = f"{_MEMORY_PER_BYTE} bytes a byte, or {_MEMORY_PER_CELL} a cell"
    return Budget(f"read-memory-{name}", f"`read_table` on {work}", limit, measure)


BENCHMARKS = [
    *(_speed("csv", table, 3) for table in (_numbers, _mixed)),
    *(_speed("parquet", table, 2) for table in (_numbers, _mixed)),
    _memory(_bits, "500,000 × 20 zeros and ones"),
    _memory(_letters, "500,000 × 20 single letters"),
    _memory(_long_label, "1,000,000 short labels and one of 1,000 characters"),
]
