import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics, neural_network
from sklearn.exceptions import ConvergenceWarning

from tightfit import MLPClassifier, MLPRegressor, load, save, verify
from tightfit.core.deadline import OutOfTimeError, time_limit

_r = np.random.default_rng(0)
X, X_NEW = _r.normal(size=(2, 200, 3))
Y, Y_NEW = (np.abs(rows[:, 0]) + rows[:, 1] for rows in (X, X_NEW))
CODES, CODES_NEW = (np.digitize(y, [0.3, 1.2]) for y in (Y, Y_NEW))
SMALL = {"hidden_layer_sizes": (8,), "batch_size": 50, "learning_rate_init": 0.02}


def classifier(**settings):
    return MLPClassifier(**{**SMALL, "max_iter": 30, "random_state": 0, **settings})


def regressor(**settings):
    return MLPRegressor(**{**SMALL, "max_iter": 30, "random_state": 0, **settings})


def weights(model):
    return np.concatenate(model.coefs_ + model.intercepts_, axis=None)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("name", "y", "settings"),
    [
        ("MLPClassifier", CODES, {}),
        ("MLPClassifier", CODES > 0, {"solver": "sgd", "activation": "tanh"}),
        ("MLPClassifier", np.c_[Y > 0, Y > 1], {"activation": "logistic"}),
        ("MLPRegressor", Y, {"solver": "sgd", "nesterovs_momentum": False}),
        ("MLPRegressor", CODES, {"loss": "poisson", "activation": "identity"}),
    ],
)
def test_steps_follow_scikit_learns_from_the_same_weights(name, y, settings):
    settings = {**SMALL, "alpha": 0.5, "shuffle": False, "random_state": 0, **settings}
    # A first call with a negligible rate only lays out the layers.
    start = {**settings, "learning_rate_init": 1e-30, "max_iter": 1, "warm_start": True}
    theirs = getattr(neural_network, name)(**start).fit(X, y)
    kind = MLPClassifier if name == "MLPClassifier" else MLPRegressor
    ours = kind(**{**start, "solver": "lbfgs"}, standardize=False).fit(X, y)
    ours.coefs_ = [W.copy() for W in theirs.coefs_]
    ours.intercepts_ = [b.copy() for b in theirs.intercepts_]
    for model in (ours, theirs):
        model.set_params(**{"solver": "adam", **settings, "max_iter": 5}).fit(X, y)
    np.testing.assert_allclose(weights(ours), weights(theirs), atol=2e-4)
    np.testing.assert_allclose(ours.loss_curve_[1:], theirs.loss_curve_[1:], rtol=1e-3)


@pytest.mark.parametrize(
    ("kind", "y", "settings", "share"),
    [
        (classifier, CODES, {"activation": "tanh"}, 1),
        (classifier, np.c_[Y > 0, Y > 1], {"activation": "logistic"}, 1),
        (regressor, Y, {}, 0.5),
        (regressor, CODES, {"loss": "poisson"}, 0.5),
    ],
)
def test_the_training_loss_is_the_certificates(kind, y, settings, share):
    still = {"learning_rate_init": 1e-12, "alpha": 0, "standardize": False, "max_iter": 1}
    model = kind(**still, **settings, hidden_layer_sizes=(8, 5), batch_size=64)
    model.fit(X, y, 1 + np.arange(200) % 3)
    assert model.loss_ == pytest.approx(share * model.certificate_.value, rel=1e-5)


@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic"])
def test_a_step_with_dropout_follows_the_slope_of_its_loss(activation):
    def after_a_step(rate, nudge):
        model = regressor(solver="sgd", momentum=0, alpha=0, standardize=False, dropout=0.4)
        model.set_params(hidden_layer_sizes=(8, 5), activation=activation, batch_size=200)
        model.set_params(learning_rate_init=1e-12).partial_fit(X, Y).coefs_[0][1] += nudge
        return model.coefs_[0][1].sum(), model.set_params(learning_rate_init=rate).partial_fit(X, Y)

    start, moved = after_a_step(0.1, 0)
    slope = (after_a_step(0.1, 1e-3)[1].loss_ - after_a_step(0.1, -1e-3)[1].loss_) / 2e-3
    assert (start - moved.coefs_[0][1].sum()) / 0.1 == pytest.approx(slope, rel=0.03, abs=1e-4)


def test_sparse_rows_with_a_full_column_far_from_zero_train_as_dense_ones():
    rows = np.c_[X * (X_NEW > 0.5), X[:, 1] + 1e8]
    thin, plain = (regressor().fit(form(rows), Y) for form in (sparse.csr_array, np.array))
    np.testing.assert_allclose(thin.predict(rows), plain.predict(rows), atol=1e-3)


def test_units_offsets_constants_and_sparsity_change_nothing():
    plain = regressor().fit(X, Y)
    assert plain.score(X_NEW, Y_NEW) > 0.95
    unit, shift = np.array([1e7, 1, 1e-7]), np.array([0, 1e6, 0])
    raw = regressor().fit(X * unit + shift, 1e9 * Y - 5e10)
    found = (raw.predict(X_NEW * unit + shift) + 5e10) / 1e9
    np.testing.assert_allclose(found, plain.predict(X_NEW), atol=1e-3)
    thin = regressor().fit(sparse.csr_array(X), Y)
    np.testing.assert_allclose(weights(thin), weights(plain), atol=1e-4)
    np.testing.assert_allclose(regressor().fit(X, np.full(200, 7.0)).predict(X_NEW), 7)
    priors = classifier().fit(np.ones_like(X), CODES).predict_proba(X_NEW[:1])[0]
    np.testing.assert_allclose(priors, np.bincount(CODES) / 200, atol=0.03)


def test_a_regressor_of_wide_rows_predicts_new_ones():
    r = np.random.default_rng(0)
    causes = r.normal(size=(200, 5))
    rows, y = causes @ r.normal(size=(5, 600)) + 3 * r.normal(size=(200, 600)), causes[:, 0]
    assert MLPRegressor(random_state=0).fit(rows[:60], y[:60]).score(rows[60:], y[60:]) > 0.8


def test_rare_words_do_not_drown_the_telling_ones():
    r, y = np.random.default_rng(0), np.arange(600) % 2
    telling = r.random((600, 10)) < np.where(np.arange(10) % 2 == y[:, None], 0.6, 0.1)
    rows = sparse.csr_array(np.c_[telling, r.random((600, 1500)) < 0.005], dtype=float)
    model = MLPClassifier((20,), max_iter=60, random_state=0).fit(rows[:300], y[:300])
    assert model.score(rows[300:], y[300:]) > 0.85


def test_weights_stand_for_repeated_rows():
    counts = np.arange(200) % 3
    whole = {"solver": "lbfgs", "max_iter": 10, "alpha": 1.0}
    weighted = regressor(**whole).fit(X, Y, counts)
    repeated = regressor(**whole).fit(X.repeat(counts, axis=0), Y.repeat(counts))
    np.testing.assert_allclose(weighted.predict(X_NEW), repeated.predict(X_NEW), atol=1e-4)
    # With batches it holds on average: the same row has two targets, weighted 3 to 1.
    model = regressor(max_iter=60, learning_rate_init=0.005)
    model.fit(np.r_[X, X], np.r_[np.ones(200), np.zeros(200)], np.repeat([3, 1], 200))
    assert model.predict(X).mean() == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("settings", [{}, {"dropout": 0.2, "early_stopping": True}])
def test_warm_starts_add_up_to_one_long_fit_even_through_a_file(settings, tmp_path):
    long = classifier(max_iter=12, **settings).fit(X, CODES)
    save(classifier(max_iter=4, warm_start=True, **settings).fit(X, CODES), tmp_path / "model")
    short = load(tmp_path / "model").fit(X, CODES).fit(X, CODES)
    np.testing.assert_array_equal(weights(short), weights(long))
    assert short.loss_curve_ == long.loss_curve_
    with pytest.raises(ValueError, match="cannot change once training has begun"):
        short.set_params(hidden_layer_sizes=(9,)).fit(X, CODES)


def test_partial_fit_is_an_epoch_and_learns_from_a_stream():
    stepped = classifier()
    for _ in range(5):
        stepped.partial_fit(X, CODES, classes=[0, 1, 2])
    np.testing.assert_array_equal(weights(stepped), weights(classifier(max_iter=5).fit(X, CODES)))
    streamed = classifier().partial_fit(1e4 * X[:1], CODES[:1], classes=[0, 1, 2])
    for rows in np.split(np.arange(200), 4) * 25:
        streamed.partial_fit(1e4 * X[rows], CODES[rows])
    assert streamed.score(1e4 * X_NEW, CODES_NEW) > 0.85
    with pytest.raises(ValueError, match="classes must be passed"):
        classifier().partial_fit(X, CODES)


def test_early_stopping_keeps_the_best_epoch_on_the_users_rows():
    noisy = Y + 2 * np.random.default_rng(1).normal(size=200)
    model = regressor(early_stopping=True, max_iter=500).fit(X, noisy, X_val=X_NEW, y_val=Y_NEW)
    assert model.converged_
    assert model.score(X_NEW, Y_NEW) == pytest.approx(max(model.validation_scores_))
    assert model.validation_scores_[-1] < model.best_validation_score_
    assert model.certificate_.details["source"] == "validation"
    assert verify(model, X, noisy).details["source"] == "in-sample"
    leaky = regressor(max_iter=1).fit(X, Y, X_val=X[:30], y_val=Y[:30])
    assert "training rows include 30 of the validation rows" in str(leaky.certificate_)
    copies = regressor(max_iter=1, early_stopping=True).fit(X[:2].repeat(100, 0), Y[:2].repeat(100))
    assert "training rows include 20 of the validation rows" in str(copies.certificate_)


def test_early_stopping_holds_out_whole_rows_however_heavy():
    noise, counts = np.random.default_rng(1).normal(size=200), 200 + 9 * np.arange(200)
    model = regressor(early_stopping=True, max_iter=500).fit(X, noise, counts)
    assert model.n_iter_ < 50
    assert model.certificate_.details["rows"] == 20
    assert model.certificate_ == verify(model, X, noise, sample_weight=counts)


def test_validation_columns_in_another_order_are_refused():
    rows = pd.DataFrame(X, columns=list("abc"))
    with pytest.raises(ValueError, match="same order"):
        regressor().fit(rows, Y, X_val=rows[list("bac")], y_val=Y)


def test_set_params_after_a_fit_changes_no_answer():
    model = regressor(max_iter=1).fit(X, Y)
    before = model.predict(X), verify(model, X, Y).value
    model.set_params(activation="tanh", loss="poisson", standardize=False, hidden_layer_sizes=3)
    np.testing.assert_equal((model.predict(X), verify(model, X, Y).value), before)


@pytest.mark.parametrize(("kind", "y"), [(classifier, CODES), (regressor, Y)])
def test_a_network_that_learnt_nothing_says_so_first(kind, y):
    assert str(kind().fit(X, y).certificate_).startswith("Estimate")
    assert str(kind().fit(0 * X, y).certificate_).startswith("The model does no better")


def test_float32_rows_are_predicted_in_float64():
    model, rows = regressor(max_iter=1).fit(X.astype(np.float32), Y), X_NEW.astype(np.float32)
    (W, V), (b, c) = model.coefs_, model.intercepts_
    exact = np.maximum(rows.astype(np.longdouble) @ W + b, 0) @ V + c
    np.testing.assert_allclose(model.predict(rows), exact[:, 0], rtol=0, atol=1e-13)


def test_dropout_is_for_training_only():
    model, plain = classifier(dropout=0.3).fit(X, CODES), classifier().fit(X, CODES)
    assert model.loss_ > 1.2 * max(plain.loss_, model.certificate_.value)
    assert model.score(X_NEW, CODES_NEW) > 0.85


def test_the_certificate_is_the_log_loss_and_says_whose_rows_it_used():
    model = classifier(early_stopping=True).fit(X, CODES)
    found = verify(model, X_NEW, CODES_NEW)
    assert (found.status, found.details["source"]) == ("estimate", "given")
    assert found.value == pytest.approx(metrics.log_loss(CODES_NEW, model.predict_proba(X_NEW)))
    again = verify(model, X[::-1], CODES[::-1])
    assert (again.details["source"], again.details["rows"]) == ("validation", 20)
    assert again.value == pytest.approx(model.certificate_.value)
    assert verify(model, X[1:], CODES[1:]).details["source"] == "given"
    model.coefs_[-1] *= -1
    assert verify(model, X_NEW, CODES_NEW).value > 3 * found.value


def test_a_deep_sigmoid_networks_gradients_vanish_where_relus_do_not():
    deep = {"hidden_layer_sizes": (8,) * 8, "max_iter": 1, "learning_rate_init": 1e-3}
    relu = classifier(**deep).fit(X, CODES).gradient_norms_[0]
    with pytest.warns(ConvergenceWarning, match="Gradients vanish.*layer 1's.*activation='relu'"):
        sigmoid = classifier(activation="logistic", **deep).fit(X, CODES).gradient_norms_[0]
    assert relu.min() > 0.05 * relu[-1]
    assert sigmoid[0] < 1e-4 * sigmoid[-1]


@pytest.mark.parametrize(
    ("settings", "unit", "cause"),
    [
        ({"learning_rate_init": 1e3}, 1, "Lower learning_rate_init"),
        ({"standardize": False}, 1e12, "Standardise it"),
    ],
)
def test_a_lost_loss_names_its_cause_and_leaves_the_old_model(settings, unit, cause):
    model = regressor(solver="sgd", nesterovs_momentum=False).fit(X, Y)
    before = weights(model)
    with pytest.raises(ValueError, match=f"NaN or infinite in epoch .*{cause}"):
        model.set_params(**settings).fit(X * unit, Y)
    np.testing.assert_array_equal(weights(model), before)


def test_a_loss_that_explodes_but_stays_finite_is_not_called_converged():
    wild = regressor(learning_rate_init=30, batch_size=200, n_iter_no_change=2)
    with pytest.warns(ConvergenceWarning, match="diverged: its loss rose from .*Lower learning"):
        wild.fit(X, Y)
    assert wild.n_iter_ < wild.max_iter
    assert not wild.converged_
    assert "Training diverged" in str(wild.certificate_)


def test_a_target_beyond_float64s_squares_is_named():
    with pytest.raises(ValueError, match="y cannot be standardised"):
        regressor().fit(X, 1e200 * Y)


def test_a_deadline_stops_the_fit():
    with time_limit(0), pytest.raises(OutOfTimeError):
        classifier().fit(X, CODES)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("hidden_layer_sizes", (4, 0)),
        ("activation", "gelu"),
        ("dropout", 1),
        ("batch_size", 0),
        ("max_iter", 0),
        ("learning_rate_init", -1),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        classifier(**{name: value}).fit(X, CODES)


def test_a_network_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match="hidden_layer_sizes"):
        classifier(hidden_layer_sizes=(10**7, 10**7)).fit(X, CODES)


def test_lbfgs_says_when_it_runs_out_of_evaluations():
    with pytest.warns(ConvergenceWarning, match="max_fun=5"):
        assert not regressor(solver="lbfgs", max_fun=5).fit(X, Y).converged_


def test_early_stopping_keeps_the_best_epoch_of_a_fit_that_overflows(tmp_path):
    model = regressor(solver="sgd", activation="identity", early_stopping=True, batch_size=200)
    with pytest.warns(ConvergenceWarning, match="the best one is kept"):
        model.set_params(learning_rate_init=5).fit(X, Y)
    assert not model.converged_
    assert model.best_validation_score_ == np.nanmax(model.validation_scores_)
    save(model, tmp_path / "model")
    assert np.isfinite(load(tmp_path / "model").predict(X)).all()


@pytest.mark.parametrize("settings", [{}, {"solver": "lbfgs"}, {"early_stopping": True}])
def test_a_single_class_is_predicted_with_certainty(settings, tmp_path):
    save(classifier(**settings).fit(X, ["only"] * len(X)), tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.predict(X_NEW[:2]).tolist() == ["only", "only"]
    assert model.predict_proba(X_NEW[:2]).tolist() == [[1], [1]]


def test_weights_set_before_the_first_fit_are_refused_with_the_remedy():
    model = regressor()
    model.coefs_ = [np.ones((3, 8)), np.ones((8, 1))]
    with pytest.raises(ValueError, match="before the first fit"):
        model.partial_fit(X, Y)


def test_partial_fit_keeps_its_classes():
    model = classifier().partial_fit(X, CODES, classes=[2, 1, 0])
    with pytest.raises(ValueError, match="not the same"):
        model.partial_fit(X, CODES, classes=[0, 1, 2, 3])
