import numpy as np
import polars as pl
import pytest

from tightfit import AutoRegressor
from tightfit.auto.candidates import Candidate


@pytest.fixture
def split(offer):
    offer(Candidate("Ridge", "regression"))

    def split(table, y, n_rows):
        return AutoRegressor().fit(table[:n_rows], y[:n_rows]), table[n_rows:], y[n_rows:]

    return split


@pytest.mark.parametrize("level", [0.6, 0.9])
def test_coverage_holds_in_each_fifth_of_skewed_prices(split, level):
    size, noise = np.random.default_rng(0).normal(size=(2, 14_000))
    model, new, y = split(pl.DataFrame({"size": size}), np.exp(7 + size + 0.3 * noise), 4000)
    lower, upper = model.predict_interval(new, level)
    fifths = np.argsort(model.predict(new)).reshape(5, -1)
    assert ((lower <= y) & (y <= upper))[fifths].mean(axis=1) == pytest.approx(level, abs=0.05)
    # A straight line predicts negative prices here.
    assert model.predict(new).min() < 0 <= lower.min()


def test_a_noisy_shop_gets_wider_intervals_at_the_same_prediction(split):
    r = np.random.default_rng(0)
    x, noisy = r.normal(size=6000), r.uniform(size=6000) < 0.3
    table = pl.DataFrame({"x": x, "shop": np.where(noisy, "noisy", "calm")})
    model, new, y = split(table, 5 * x + r.normal(size=6000) * np.where(noisy, 3, 0.5), 1500)
    lower, upper = model.predict_interval(new)
    held, noisy = (lower <= y) & (y <= upper), noisy[1500:]
    assert [held[noisy].mean(), held[~noisy].mean()] == pytest.approx([0.9, 0.9], abs=0.04)
    assert ((lower < model.predict(new)) & (model.predict(new) < upper)).all()
    wider = model.predict_interval(new, 0.999)
    assert ((wider[0] < lower) & (upper < wider[1]) & np.isfinite(wider[1])).all()


def test_small_tables_are_covered_on_average(split):
    r, held = np.random.default_rng(0), []
    for _ in range(8):
        x = r.normal(size=340)
        model, new, y = split(pl.DataFrame({"x": x}), x + r.normal(size=340), 40)
        lower, upper = model.predict_interval(new)
        held.append(((lower <= y) & (y <= upper)).mean())
    assert np.mean(held) == pytest.approx(0.91, abs=0.04)
