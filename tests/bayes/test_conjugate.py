"""Conjugate posteriors against numerical integration, classical intervals and simulation."""

from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.base import clone

from tightfit import (
    BernoulliPosterior,
    CategoricalPosterior,
    GaussianMeanPosterior,
    GaussianPosterior,
    load,
    save,
)

MEAN = GaussianMeanPosterior(4.0, prior_mean=1, prior_variance=0.5)
BOTH = GaussianPosterior(prior_mean=1, prior_count=2, prior_shape=3, prior_scale=4)
COIN = BernoulliPosterior(prior_ones=2, prior_zeros=5)
DIE = CategoricalPosterior([0, 1, 2], prior_counts=[1, 2, 4])
DATA = np.array([2.1, -0.3, 3.4, 1.9, 2.6])


def answers(model):
    return np.r_[np.ravel(model.mle()), np.ravel(model.map()), np.ravel(model.credible_interval())]


def test_mean_against_a_grid():
    mu = np.linspace(-5, 8, 13_001)
    density = stats.norm.pdf(mu, 1, 0.5**0.5) * stats.norm.pdf(DATA[:, None], mu, 2).prod(axis=0)
    density /= density.sum()
    model = clone(MEAN).fit(DATA)
    assert model.mle() == pytest.approx(DATA.mean())
    assert model.map() == pytest.approx(mu[density.argmax()], abs=1e-3)
    np.testing.assert_allclose(model.posterior().pdf(mu) / 1000, density, atol=1e-12)
    assert model.predictive().pdf(3) == pytest.approx(density @ stats.norm.pdf(3, mu, 2))


def test_mean_and_variance_against_a_grid():
    mu, v = np.linspace(-6, 9, 751)[:, None], np.arange(1, 3001) / 100
    density = stats.invgamma.pdf(v, 3, scale=4) * stats.norm.pdf(mu, 1, np.sqrt(v / 2))
    density *= v**-2.5 * np.exp(-((DATA - mu) ** 2).sum(axis=1)[:, None] / (2 * v))
    density /= density.sum()
    model = clone(BOTH).fit(DATA)
    i, j = np.unravel_index(density.argmax(), density.shape)
    assert model.mle() == pytest.approx((DATA.mean(), DATA.var()))
    assert model.map() == pytest.approx((mu[i, 0], v[j]), abs=0.011)
    np.testing.assert_allclose(model.posterior().mean.pdf(mu[:, 0]) / 50, density.sum(1), atol=1e-6)
    np.testing.assert_allclose(model.posterior().variance.pdf(v) / 100, density.sum(0), atol=1e-6)
    next_density = np.sum(density * stats.norm.pdf(3, mu, np.sqrt(v)))
    assert model.predictive().pdf(3) == pytest.approx(next_density, rel=1e-4)


def test_default_priors_give_the_classical_intervals():
    intervals = GaussianPosterior().fit(DATA).credible_interval(0.9)
    assert intervals.mean == pytest.approx(stats.ttest_1samp(DATA, 0).confidence_interval(0.9))
    assert intervals.variance == pytest.approx(5 * DATA.var() / stats.chi2.ppf([0.95, 0.05], 4))
    z = stats.norm.interval(0.95, DATA.mean(), 2 / 5**0.5)
    assert GaussianMeanPosterior(4).fit(DATA).credible_interval() == pytest.approx(z)


def test_counts():
    coin = BernoulliPosterior().fit([True] * 7 + [False] * 3)
    assert (coin.mle(), coin.map(), coin.predictive().pmf(1)) == pytest.approx((0.7, 0.7, 8 / 12))
    assert coin.predictive(2).pmf(2) == pytest.approx(8 / 12 * 9 / 13)
    assert BernoulliPosterior(prior_ones=0.5, prior_zeros=0.5).fit([0, 0]).map() == 0
    die = CategoricalPosterior(["b", "a", "c"], prior_counts=[2, 1, 3]).fit(list("aab"))
    np.testing.assert_allclose(die.mle(), [1 / 3, 2 / 3, 0])
    np.testing.assert_allclose(die.map(), [2 / 6, 2 / 6, 2 / 6])
    np.testing.assert_allclose(die.predictive(), die.posterior().mean())
    growing = CategoricalPosterior().fit(["m", "m"]).partial_fit("ant")
    assert (growing.categories_.tolist(), growing.counts_.tolist()) == (["ant", "m"], [1, 2])


def draw_mean(r):
    mu = r.normal(1, 0.5**0.5)
    return mu, r.normal(mu, 2, 5)


def draw_both(r):
    variance = 4 / r.gamma(3)
    mu = r.normal(1, (variance / 2) ** 0.5)
    return [mu, variance], r.normal(mu, variance**0.5, 5)


def draw_coin(r):
    p = r.beta(2, 5)
    return p, r.random(9) < p


def draw_die(r):
    p = r.dirichlet([1, 2, 4])
    return p, r.choice(3, 9, p=p)


@pytest.mark.parametrize(
    ("prior", "draw"), [(MEAN, draw_mean), (BOTH, draw_both), (COIN, draw_coin), (DIE, draw_die)]
)
def test_intervals_cover_parameters_drawn_from_the_prior(prior, draw):
    r, trials, hits = np.random.default_rng(0), 600, []
    for _ in range(trials):
        truth, x = draw(r)
        interval = clone(prior).fit(x).credible_interval(0.8)
        lower, upper = np.transpose(interval) if prior is BOTH else interval
        hits.append((lower <= truth) & (truth <= upper))
    np.testing.assert_allclose(np.mean(hits, axis=0), 0.8, atol=3 * (0.8 * 0.2 / trials) ** 0.5)


@given(st.integers(0, 10_000), st.sampled_from([MEAN, BOTH, COIN, DIE]))
def test_batches_order_and_weights_do_not_matter(seed, prior):
    r = np.random.default_rng(seed)
    x, counts, model = r.integers(2, size=30), r.integers(3, size=30), clone(prior)
    for batch in np.split(r.permutation(30), np.sort(r.integers(30, size=8))):
        model.partial_fit(x[batch], sample_weight=counts[batch])
    np.testing.assert_allclose(answers(model), answers(clone(prior).fit(x.repeat(counts))))


@pytest.mark.parametrize("size", [1, 7, 200])
def test_offsets_cost_no_digits(size):
    x = np.random.default_rng(0).normal(size=200) + 1e13
    exact = [Fraction(value) for value in x]
    mean = sum(exact) / 200
    model = GaussianPosterior()
    for start in range(0, 200, size):
        model.partial_fit(x[start : start + size])
    assert model.mle().mean == model.map().mean == float(mean)
    variance = float(sum((value - mean) ** 2 for value in exact) / 200)
    assert model.mle().variance == pytest.approx(variance, rel=1e-13)


@pytest.mark.parametrize("prior", [MEAN, BOTH, COIN, DIE, CategoricalPosterior()])
@pytest.mark.parametrize("form", [pd.Series, pl.Series, pd.DataFrame])
def test_a_stored_posterior_carries_on(prior, form, tmp_path):
    save(clone(prior).fit([1, 1]).fit(form([0, 1, 1])), tmp_path / "model")
    carried = load(tmp_path / "model").partial_fit([0])
    np.testing.assert_allclose(answers(carried), answers(clone(prior).fit([0, 1, 1, 0])))


def test_without_data_it_is_the_prior():
    assert (MEAN.map(), MEAN.posterior().var()) == pytest.approx((1, 0.5))
    assert BOTH.posterior().variance.mean() == pytest.approx(2)
    np.testing.assert_allclose(DIE.predictive(), np.array([1, 2, 4]) / 7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MEAN.mle(), "without data"),
        (lambda: GaussianMeanPosterior(1).map(), "flat"),
        (lambda: GaussianMeanPosterior(0).fit([1]), "noise_variance"),
        (lambda: GaussianPosterior().fit([0.1] * 3).predictive(), "two different"),
        (lambda: GaussianPosterior().fit([1, np.nan]), "NaN"),
        (lambda: GaussianPosterior().fit([1e200, -1e200]), "too large"),
        (lambda: GaussianPosterior().fit(np.ones((3, 2))), "one variable"),
        (lambda: COIN.credible_interval(95), "level"),
        (lambda: BernoulliPosterior().map(), "no single peak"),
        (lambda: BernoulliPosterior().fit([0, 2]), "0 and 1"),
        (lambda: clone(DIE).fit([3]), "not in categories"),
        (lambda: CategoricalPosterior().fit(["a", np.nan]), "missing"),
        (lambda: CategoricalPosterior().fit([1, np.nan]), "missing"),
        (lambda: CategoricalPosterior(prior_counts=[1, 2]).fit([1]), "prior_counts"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_bad_batch_loses_nothing():
    model = clone(DIE).fit([0, 1])
    for learn in (model.fit, model.partial_fit):
        with pytest.raises(ValueError, match="not in categories"):
            learn([0, 7])
    assert model.counts_.tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (BernoulliPosterior(), {"prior_ones": 50}),
        (CategoricalPosterior(), {"prior_counts": 50}),
        (GaussianMeanPosterior(1.0), {"noise_variance": 50}),
        (GaussianPosterior(), {"prior_count": 50}),
    ],
)
def test_a_new_prior_waits_for_the_next_fit(model, change):
    x = [0, 1, 1, 0, 1]
    before = np.ravel(model.fit(x).credible_interval()).tolist()
    assert np.ravel(model.set_params(**change).credible_interval()).tolist() == before
    assert np.ravel(model.fit(x).credible_interval()).tolist() != before


def test_categories_that_change_between_batches_keep_their_own_prior_counts():
    model = CategoricalPosterior(["a", "b"]).fit(["a"])
    model.set_params(categories=["b", "a", "c"], prior_counts=[6, 1, 1]).partial_fit(["a"])
    assert model.categories_.tolist() == ["b", "a", "c"]
    assert model.predictive() == pytest.approx([0.6, 0.3, 0.1])
    with pytest.raises(ValueError, match="'a', which is not in categories"):
        model.set_params(categories=["b", "c"], prior_counts=1).partial_fit(["b"])
