import numpy as np
import polars as pl
import pytest

from tightfit.auto.guards.signs import target_leaks
from tightfit.tables.frames import as_table
from tightfit.tables.reading import Hints, infer_columns


def leaks(table, y):
    notes = target_leaks(infer_columns(as_table(table), (), (), Hints()).values, y, "y")
    return [name for name in table.columns if repr(name) in "".join(notes)]


@pytest.mark.parametrize("n_rows", [60, 3000])
def test_copies_and_effects_of_the_target_are_found_and_good_predictors_are_not(n_rows):
    r = np.random.default_rng(0)
    y, noise = np.sort(r.normal(size=n_rows)), r.normal(size=n_rows)
    others = {"good": y + 0.5 * noise, "noise": noise, "ties": r.choice(["a", "b"], n_rows)}
    table = pl.DataFrame({"copy": np.exp(3 * y), **others})
    assert leaks(table, y) == ["copy"]
    left = y > 0.8
    effects = {"status": np.where(left, "gone", "here"), "fee": np.where(left, noise, np.nan)}
    table = pl.DataFrame({**effects, **others}).fill_nan(None)
    assert leaks(table, left.astype(int)) == ["status", "fee"]


@pytest.mark.parametrize("n_rare", [1, 2, 6, 10])
def test_noise_gives_nothing_away(n_rare):
    table = pl.DataFrame(np.random.default_rng(n_rare).normal(size=(24, 200)))
    assert leaks(table, (np.arange(24) < n_rare).astype(int)) == []
