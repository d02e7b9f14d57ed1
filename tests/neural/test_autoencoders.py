from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, sparse, special, stats

from tightfit import VQVAE, Autoencoder, VariationalAutoencoder, verify
from tightfit.neural.autoencoders.problem import Batch, Quantised, Reconstruction, Variational
from tightfit.neural.autoencoders.vqvae import move_dead_codes
from tightfit.neural.backpropagation import backward
from tightfit.neural.problem import initial_weights

_r = np.random.default_rng(0)
_t = _r.uniform(-2, 2, (2, 256, 1))
# A curve in four dimensions, which no line follows.
X, X_NEW = np.dstack([_t, _t**2, np.sin(2 * _t), -_t]) + 0.05 * _r.normal(size=(2, 256, 4))
KINDS = [Autoencoder, VariationalAutoencoder, VQVAE]


def fitted(kind, rows=X, sample_weight=None, **settings):
    settings = {"hidden_layer_sizes": (16,), "max_iter": 40, "random_state": 0, **settings}
    return kind(**settings).fit(rows, sample_weight=sample_weight)


def test_a_linear_autoencoder_finds_pcas_subspace():
    r = np.random.default_rng(1)
    rows = r.normal(size=(256, 4)) * [4, 2, 1, 0.5] @ linalg.qr(r.normal(size=(4, 4)))[0] + 100
    model = Autoencoder(2, hidden_layer_sizes=(), random_state=0).fit(rows)
    _, values, axes = linalg.svd(rows - rows.mean(axis=0))
    span = model.inverse_transform(np.eye(2)) - model.inverse_transform(np.zeros((1, 2)))
    assert np.degrees(linalg.subspace_angles(span.T, axes[:2].T)).max() < 0.5
    assert model.certificate_.value == pytest.approx((values[2:] ** 2).sum() / rows.size, rel=1e-3)


def test_a_nonlinear_autoencoder_follows_a_curve_and_spots_a_row_off_it():
    model = fitted(Autoencoder, n_components=1, max_iter=100)
    best_line = (linalg.svdvals(X_NEW - X_NEW.mean(axis=0))[1:] ** 2).sum() / X_NEW.size
    errors = model.reconstruction_error(X_NEW)
    assert errors.mean() < 0.2 * best_line
    assert model.reconstruction_error([[0, 4, 0, 0]])[0] > errors.max()
    restored = model.inverse_transform(model.transform(X_NEW))
    assert verify(model, X_NEW).value == pytest.approx(((restored - X_NEW) ** 2).mean())


@pytest.mark.parametrize("kind", KINDS)
def test_units_sparsity_and_absent_rows_change_nothing(kind):
    plain = fitted(kind, max_iter=2)
    codes = plain.transform(X)
    moved = fitted(kind, 1e6 * X + 1e9, max_iter=2)
    np.testing.assert_allclose(moved.transform(1e6 * X + 1e9), codes, atol=1e-3)
    thin = fitted(kind, sparse.csr_array(X), max_iter=2)
    np.testing.assert_allclose(thin.transform(sparse.csr_array(X)), codes, atol=1e-3)
    padded = fitted(kind, np.r_[X, 1e30 * X], np.repeat([1, 0], 256), max_iter=2)
    np.testing.assert_allclose(padded.transform(X), codes, atol=1e-3)
    assert padded.certificate_.value == pytest.approx(plain.certificate_.value, rel=1e-3)
    units = [1e8, 1, 1e-8, 1]
    one, other = (fitted(kind, rows, standardize=True, max_iter=2) for rows in (X, X * units))
    np.testing.assert_allclose(other.transform(X * units), one.transform(X), atol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_verify_finds_the_validation_rows_in_any_order(kind):
    model = fitted(kind, early_stopping=True, max_iter=5)
    again = verify(model, X[::-1])
    assert (again.status, again.details["source"]) == ("estimate", "validation")
    assert again.value == pytest.approx(model.certificate_.value)
    assert model.best_validation_score_ == max(model.validation_scores_)
    assert verify(model, X_NEW).details["source"] == "given"


@pytest.mark.parametrize("kind", KINDS)
def test_constant_rows_come_back(kind):
    rows = np.tile([1.0, -2, 3e9, 0], (256, 1))
    model = fitted(kind, rows, max_iter=2)
    np.testing.assert_array_equal(model.inverse_transform(model.transform(rows)), rows)


def test_the_kl_term_agrees_with_sampling():
    model = fitted(VariationalAutoencoder)
    mean, spread = model.posterior(X_NEW[:10])
    z = np.random.default_rng(0).normal(mean, spread, (20_000, *mean.shape))
    ratios = (stats.norm.logpdf(z, mean, spread) - stats.norm.logpdf(z)).sum(axis=2)
    kl = model.elbo_terms(X_NEW[:10])[1]
    assert kl.min() > 1
    assert (np.abs(kl - ratios.mean(axis=0)) < 4 * stats.sem(ratios)).all()


def test_the_elbo_is_a_close_lower_bound_on_the_density_in_raw_units():
    rows = 30 * X
    model = fitted(VariationalAutoencoder, rows, max_iter=100)
    means = model.inverse_transform(np.random.default_rng(0).normal(size=(3000, 2)))
    given_z = stats.norm.logpdf(rows[:, None], means, np.sqrt(model.noise_variance_)).sum(axis=2)
    evidence = (special.logsumexp(given_z, axis=1) - np.log(len(means))).mean()
    assert evidence - 1.5 < model.score(rows) < evidence
    details = model.certificate_.details
    assert details["reconstruction"] + details["kl"] == pytest.approx(-model.score(rows))
    assert model.reconstruction_curve_[-1] == pytest.approx(details["reconstruction"], abs=0.5)


def test_samples_lie_on_the_curve_and_beta_trades_detail_for_kl():
    model = fitted(VariationalAutoencoder, max_iter=100)
    drawn = model.sample(500)
    blob = np.random.default_rng(0).multivariate_normal(X.mean(axis=0), np.cov(X.T), 500)
    ours, gaussian = (np.median(np.abs(rows[:, 1] - rows[:, 0] ** 2)) for rows in (drawn, blob))
    assert ours < gaussian / 2
    np.testing.assert_allclose(drawn.std(axis=0), X.std(axis=0), rtol=0.3)
    noise = model.sample(500, noise=True) - drawn
    np.testing.assert_allclose(noise.var(axis=0), model.noise_variance_, rtol=0.3)
    assert not np.array_equal(model.sample(500, random_state=1), drawn)
    strict = fitted(VariationalAutoencoder, beta=8)
    assert strict.kl_curve_[-1] < model.kl_curve_[-1] / 2
    assert strict.reconstruction_curve_[-1] > model.reconstruction_curve_[-1]


def test_the_bernoulli_output_bounds_the_entropy_and_keeps_the_datas_range():
    rows = 255.0 * np.repeat([[1, 1, 1, 1], [0, 0, 0, 0]], 128, axis=0)
    model = fitted(VariationalAutoencoder, rows + 1e-9 * X, output="bernoulli")
    # Four independent coins would cost 4 log 2.
    assert np.log(2) - 0.15 < model.certificate_.value < 2 * np.log(2)
    assert set(model.sample(50, noise=True).round().ravel()) == {0, 255}
    assert not hasattr(model, "noise_variance_")


def test_the_elbos_interval_covers_the_sampling_of_z_for_repeated_rows():
    model, row = fitted(VariationalAutoencoder, max_iter=5), X[:1]
    z = np.random.default_rng(0).normal(*model.posterior(row), (50_000, 2))
    given_z = stats.norm.logpdf(row, model.inverse_transform(z), np.sqrt(model.noise_variance_))
    truth = model.elbo_terms(row)[1][0] - given_z.sum(axis=1).mean()
    repeated = verify(model, row.repeat(500, axis=0))
    low, high = repeated.details["interval"]
    assert abs(repeated.value - truth) < high - low
    assert repeated.value == pytest.approx(np.mean(sum(model.elbo_terms(row.repeat(500, axis=0)))))


def test_the_elbo_ignores_the_scale_of_the_weights_and_whether_they_are_whole():
    model, weight = fitted(VariationalAutoencoder, max_iter=1), 1 + np.arange(256) % 3
    whole, scaled = (verify(model, X_NEW, sample_weight=weight * unit) for unit in (1, 0.37))
    assert whole.details["interval"] == pytest.approx(scaled.details["interval"])


@pytest.mark.parametrize("kind", KINDS)
def test_named_columns_in_another_order_are_refused(kind):
    rows = pd.DataFrame(X, columns=list("abcd"))
    model, swapped = fitted(kind, rows, max_iter=1), rows[list("bacd")]
    codes = pd.DataFrame(model.transform(rows), columns=model.get_feature_names_out())
    names = ["score", "reconstruction_error", "posterior", "elbo_terms", "encode"]
    calls = [partial(getattr(model, name), swapped) for name in names if hasattr(model, name)]
    calls += [partial(model.inverse_transform, codes.iloc[:, ::-1])]
    for call in [*calls, partial(model.fit, rows, X_val=swapped)]:
        with pytest.raises(ValueError, match="same order"):
            call()


def test_set_params_after_a_fit_changes_no_sample():
    model = fitted(VariationalAutoencoder, max_iter=1)
    before = model.sample(3), model.score(X)
    model.set_params(random_state=5, activation="tanh", output="bernoulli", n_components=3)
    np.testing.assert_equal((model.sample(3), model.score(X)), before)


def test_the_elbo_says_when_the_model_cannot_produce_the_rows():
    rows = X * [1, 1, 1, 0]
    model = fitted(VariationalAutoencoder, rows, max_iter=1)
    assert "cannot produce" not in str(model.certificate_)
    assert "cannot produce the values in 3 of" in str(verify(model, np.r_[rows, X[:3]]))
    coins = fitted(VariationalAutoencoder, 7.0 * (X > 0), output="bernoulli", max_iter=1)
    assert "cannot produce" not in str(coins.certificate_)
    assert "values in 2 of" in str(verify(coins, [[0, 7, 7, 0], [0, 3, 7, 0], [0, 7, 70, 0]]))


@pytest.mark.parametrize("per_row", [1, 2])
def test_the_vqvae_uses_its_codes_and_they_stand_for_the_rows(per_row):
    model = fitted(VQVAE, n_codes=16, codes_per_row=per_row)
    codes = model.encode(X)
    assert codes.shape == ((256,) if per_row == 1 else (256, 2))
    parts = model.transform(X).reshape(-1, 1, 2 // per_row)
    nearest = ((parts - model.codebook_) ** 2).sum(axis=2).argmin(axis=1)
    np.testing.assert_array_equal(codes.ravel(), nearest)
    shares = np.unique(codes, return_counts=True)[1] / codes.size
    assert len(shares) >= 0.8 * 16
    assert model.perplexity_ == pytest.approx(np.exp(-shares @ np.log(shares)))
    np.testing.assert_allclose(model.decode(codes), model.inverse_transform(model.transform(X)))
    assert model.certificate_.value < 0.1 * X.var(axis=0).mean()
    for wrong in (codes - 1, codes / 2, np.zeros((2, 3), int)):
        with pytest.raises(ValueError, match="codes"):
            model.decode(wrong)


def gradient(objective, weights, batch, shares):
    found = [np.zeros_like(array) for array in weights]
    objective.terms(weights, batch)[1](shares, found, backward)
    return np.concatenate(found, axis=None)


@pytest.mark.parametrize(
    ("objective", "heads", "extras"),
    [
        (Reconstruction("relu"), 1, 0),
        (Variational("tanh", "gaussian"), 2, 1),
        (Variational("logistic", "bernoulli"), 2, 0),
    ],
)
def test_the_gradient_is_the_slope_of_the_loss(objective, heads, extras):
    r = np.random.default_rng(0)
    stacks = [4, 5, 2 * heads], [2, 5, 4]
    weights = [part.astype(float) for sizes in stacks for part in initial_weights(r, sizes, "relu")]
    weights += [np.array([-0.1])] * extras
    batch = Batch(X[:6], r.normal(size=(6, 2)), np.array([1.0, 1, 1 - extras, 1]))
    shares, slopes = r.random((heads, 6)), []
    for array in weights:
        for place in np.ndindex(array.shape):
            ends = []
            for step in (1e-6, -2e-6, 1e-6):
                array[place] += step
                ends.append(np.vdot(objective.terms(weights, batch)[0], shares))
            slopes.append((ends[0] - ends[1]) / 2e-6)
    np.testing.assert_allclose(gradient(objective, weights, batch, shares), slopes, atol=1e-6)


def test_each_of_the_vqvaes_terms_moves_only_its_own_weights():
    # x = 1 is encoded as 2, replaced by the code 3, and decoded as 15.
    weights = [np.array(part, np.float32) for part in ([[2]], [0], [[5]], [0], [[3], [9]])]
    batch, each_term = Batch(np.ones((1, 1), np.float32), None, None), np.eye(3, dtype=np.float32)
    found = [
        gradient(Quantised("relu"), weights, batch, one[:, None]).tolist() for one in each_term
    ]
    assert found == [[140, 140, 84, 28, 0, 0], [0, 0, 0, 0, 2, 0], [-2, -2, 0, 0, 0, 0]]


def test_dead_codes_move_to_the_points_that_are_served_worst():
    points, codebook = np.array([[0.0], [0], [10], [20]]), np.array([[0.0], [-50], [-60], [-70]])
    found = move_dead_codes(codebook, points, np.ones(4), np.random.default_rng(0))
    assert sorted(found[:, 0]) == [-70, 0, 10, 20]


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (Autoencoder, "n_components", 0),
        (Autoencoder, "learning_rate_init", "fast"),
        (VariationalAutoencoder, "output", "poisson"),
        (VariationalAutoencoder, "beta", -1),
        (VQVAE, "n_codes", 0),
        (VQVAE, "codes_per_row", 3),
    ],
)
def test_a_bad_setting_is_named(kind, name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        fitted(kind, **{name: value})
