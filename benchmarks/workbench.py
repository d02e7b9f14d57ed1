"""`tightfit fit` on a large table, with every default."""

import contextlib
import io
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.budget import Budget, Measurement, broken
from benchmarks.process import in_fresh_process
from tightfit.app.main import run
from tightfit.auto.choice import Choice

_ROWS = 1_000_000
_BUDGET_SECONDS = 60
_GIGABYTES = 4


def _write_table(path: Path, n_rows: int, task: str) -> None:
    """14 numbers with gaps, 4 categories, a date, and a target that is not linear in them."""
    random = np.random.default_rng(0)
    x, kinds = random.normal(size=(14, n_rows)), random.integers(8, size=(4, n_rows))
    signal = x[0] + x[1] * x[2] + np.sin(2 * x[3]) + (kinds[0] < 3) + random.normal(size=n_rows)
    x[random.random(x.shape) < 0.01] = np.nan
    columns = {
        **{f"x{i}": values.round(4) for i, values in enumerate(x)},
        **{f"kind{i}": np.array(list("abcdefgh"))[codes] for i, codes in enumerate(kinds)},
        "day": np.datetime64("2020-01-01") + random.integers(1500, size=n_rows),
        "y": np.where(signal > 0, "yes", "no") if task == "classification" else signal.round(4),
    }
    pl.DataFrame(columns).fill_nan(None).write_csv(path)


def _fit(table: str) -> tuple[str, float]:
    """The winner, and the seconds of its fit to every row."""
    fit, seconds = Choice.fit, []

    def timed(*arguments):
        start = time.perf_counter()
        pipeline = fit(*arguments)
        seconds.append(time.perf_counter() - start)
        return pipeline

    Choice.fit = timed
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if code := run(["fit", table, "--target", "y", "--json", "--out", f"{table}.tightfit"]):
            sys.exit(code)
    return json.loads(printed.getvalue())["best"], seconds[-1]


def _budget(task: str) -> Budget:
    def measure(scale: float) -> Measurement:
        with tempfile.TemporaryDirectory() as folder:
            table = Path(folder) / "table.csv"
            _write_table(table, int(_ROWS * scale), task)
            usage = in_fresh_process(_fit, str(table))
        (best, last_fit), peak = usage.result, usage.peak_bytes / 1e9
        before = usage.seconds - last_fit
        measured = f"{before:.0f} s, and {last_fit:.0f} s for {best}; {peak:.1f} GB"
        faults = {"too slow": before > _BUDGET_SECONDS, "too large": peak >= _GIGABYTES}
        return measured, broken(faults)

    work = f"`tightfit fit` on a CSV of 1,000,000 × 20: {task}"
    limit = f"{_BUDGET_SECONDS} s and a last fit; {_GIGABYTES} GB"
    return Budget(f"table-{task}", work, limit, measure)


BENCHMARKS = [_budget("classification"), _budget("regression")]
