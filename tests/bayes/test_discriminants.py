import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg
from sklearn import discriminant_analysis
from sklearn.covariance import OAS
from sklearn.datasets import load_breast_cancer, load_digits

from tests.bayes.labelled_rows import LDA, QDA, blobs
from tightfit import NotCertifiedWarning, verify

PRIORS = [0.6, 0.3, 0.1]


def scatters(X, y):
    means = np.array([X[y == k].mean(axis=0) for k in np.unique(y)])[y]
    within, between = X - means, means - X.mean(axis=0)
    return within.T @ within, between.T @ between


def assert_same_directions(A, B):
    cosines = (A * B).sum(axis=0) / np.linalg.norm(A, axis=0) / np.linalg.norm(B, axis=0)
    assert_allclose(np.abs(cosines), 1, atol=1e-12)


@pytest.mark.parametrize(("kind", "errors"), [(LDA, [167, 257]), (QDA, [6, 244])])
def test_the_published_vowel_errors(kind, errors, reference):
    parts = [
        np.loadtxt(reference / "esl" / f"vowel.{part}", delimiter=",", skiprows=1)
        for part in ("train", "test")
    ]
    model = kind().fit(parts[0][:, 2:], parts[0][:, 1])
    assert [(model.predict(part[:, 2:]) != part[:, 1]).sum() for part in parts] == errors


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (LDA, {}),
        (LDA, {"priors": PRIORS}),
        (LDA, {"solver": "lsqr", "priors": PRIORS}),
        (LDA, {"solver": "lsqr", "shrinkage": 0.3}),
        (LDA, {"solver": "eigen", "shrinkage": "auto"}),
        (QDA, {"store_covariance": True}),
        (QDA, {"reg_param": 0.2, "priors": PRIORS}),
        (QDA, {"solver": "eigen", "shrinkage": 0.3}),
        (QDA, {"solver": "eigen", "shrinkage": "auto"}),
    ],
)
def test_agrees_with_scikit_learn(kind, settings):
    X, y = blobs()
    ours = kind(**settings).fit(X, y)
    theirs = getattr(discriminant_analysis, kind.__name__)(**settings).fit(X, y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-11)
    if hasattr(theirs, "covariance_"):
        assert_allclose(ours.covariance_, theirs.covariance_)
    if kind is QDA:
        assert_allclose(ours.scalings_, theirs.scalings_)
    if ours.solver == "svd":
        assert_allclose(ours.decision_function(X), theirs.decision_function(X))
    if ours.solver == "svd" and kind is LDA:
        assert_allclose(np.abs(ours.transform(X)), np.abs(theirs.transform(X)))
        assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_)


@pytest.mark.parametrize("load", [load_breast_cancer, load_digits])
def test_raw_real_data(load):
    X, y = load(return_X_y=True)
    theirs = discriminant_analysis.LinearDiscriminantAnalysis().fit(X, y)
    assert_allclose(LDA().fit(X, y).decision_function(X), theirs.decision_function(X), atol=1e-7)
    model = QDA().fit(X, y)
    assert model.score(X, y) > 0.97
    assert verify(model, X[::-1], y[::-1]).ok


def test_for_two_classes_bayes_and_fisher_give_one_direction():
    X, y = blobs(classes=2)
    model = LDA().fit(X, y)
    fisher = np.linalg.solve(scatters(X, y)[0], X[y == 1].mean(axis=0) - X[y == 0].mean(axis=0))
    assert_same_directions(model.coef_.T, model.scalings_)
    assert_same_directions(model.scalings_, fisher[:, None])
    assert model.coef_[0] @ model.scalings_[:, 0] > 0


@pytest.mark.parametrize("ridge", [0, 40.0])
def test_within_and_total_scatter_give_the_same_directions(ridge):
    X, y = blobs(d=6, classes=4)
    within, between = scatters(X, y)
    model = LDA(ridge=ridge).fit(X, y)
    assert model.transform(X).shape == (len(y), 3)
    for scatter in (within, within + between):
        vectors = linalg.eigh(between, scatter + ridge * np.eye(6))[1]
        assert_same_directions(model.scalings_, vectors[:, :-4:-1])


def test_eigenvectors_that_are_not_the_wanted_ones_are_refuted():
    X, y = blobs(d=6)
    within, between = scatters(X, y)
    vectors = linalg.eigh(between, within / len(y))[1][:, ::-1]
    model = LDA(n_components=1).fit(X, y)
    turned = vectors[:, :2] @ linalg.expm(np.array([[0, 1e-4], [-1e-4, 0]]))
    for wrong in (vectors[:, [1, 0]], vectors[:, [0, 2]], vectors[:, [0, 0]], turned, 0 * turned):
        model.scalings_ = wrong
        assert verify(model, X, y).status == "refuted"
    model.scalings_ = -vectors[:, :2]
    assert verify(model, X, y).ok


def test_tied_directions_may_be_mixed():
    angles = 2 * np.pi * np.arange(3) / 3
    corners = np.c_[np.cos(angles), np.sin(angles)]
    X, y = (3 * corners[:, None] + corners).reshape(9, 2), np.arange(9) // 3
    model = LDA().fit(X, y)
    model.scalings_ = model.scalings_ @ [[0.6, 0.8], [-0.8, 0.6]]
    assert verify(model, X, y).ok


def test_means_on_a_line_give_one_direction_and_zeros_for_any_more_asked_for():
    noise, y = np.tile(blobs(n=20)[0], (3, 1)), np.arange(60) // 20
    assert LDA().fit_transform(noise + y[:, None], y).shape == (60, 1)
    model = LDA(n_components=2).fit(noise + y[:, None], y)
    assert_allclose(model.explained_variance_ratio_, [1, 0])
    assert not model.transform(noise)[:, 1].any()


def test_the_projection_ignores_units():
    X, y = blobs()
    moved = X * [-1e9, 1, 1e-9, 3]
    assert_allclose(LDA().fit_transform(moved, y), LDA().fit_transform(X, y), atol=1e-10)


@pytest.mark.parametrize("kind", [LDA, QDA])
@pytest.mark.parametrize("units", [1, 1e-3, [1e6, 1, 1e-6, 1, 1e3, 1e-4]])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_dependent_columns_change_nothing(kind, units, dtype):
    X, y = blobs()
    wider = (np.c_[X, X.sum(axis=1), X[:, 0]] * units).astype(dtype)
    model = kind().fit(wider, y)
    assert_allclose(model.predict_proba(wider), kind().fit(X, y).predict_proba(X), atol=1e-5)
    assert model.certificate_.details["rank"] == 4
    assert verify(model, wider[::-1], y[::-1]).ok


@pytest.mark.parametrize("kind", [LDA, QDA])
def test_a_combination_of_columns_that_is_the_label_decides(kind):
    X, y = blobs()
    X = np.c_[X, X[:, 0] - X[:, 1] + 0.1 * y]
    model = kind().fit(X, y)
    assert model.score(X, y) == 1
    assert "no spread" in str(model.certificate_)
    assert verify(model, X[::-1], y[::-1]).ok


@pytest.mark.parametrize("kind", [LDA, QDA])
@pytest.mark.parametrize("shrinkage", [None, "auto"])
def test_more_columns_than_rows_and_a_class_of_one(kind, shrinkage):
    X, y = blobs(n=25, d=60)
    y[0] = 7
    model = kind(shrinkage=shrinkage).fit(X, y)
    assert model.score(X, y) > 0.9
    assert verify(model, X[::-1], y[::-1]).ok


@pytest.mark.parametrize("settings", [{}, {"ridge": 3.0}, {"shrinkage": 0.2}, {"priors": PRIORS}])
@pytest.mark.parametrize("twin", [0, 1e-3])
def test_wide_rows_give_the_model_of_the_whole_covariance(settings, twin):
    X, y = blobs(n=30, d=80)
    X[:, 0], X[:, 1], X[:, 2:] = 7, 1e-3 * y, X[:, 2:] + 1e3
    # A row that all but repeats another leaves a direction with very little spread.
    X, y = np.r_[X, X[:1] + twin * np.eye(80)[5]], np.r_[y, y[0]]
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    wide = LDA(**settings).fit(X, y, weight)
    with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
        whole = LDA(**settings, store_covariance=True).fit(X, y, weight)
    assert_allclose(wide.coef_, whole.coef_, atol=1e-6 * abs(whole.coef_).max())
    assert wide.certificate_.details["rank"] == whole.certificate_.details["rank"]
    assert verify(wide, X[::-1], y[::-1], sample_weight=weight[::-1]).ok
    # No row has any spread along this direction, so only new rows could show the edit.
    unseen = linalg.null_space(np.r_[X - X[0], np.eye(80)[:1]])[:, 0]
    wide.coef_ += 1e-3 * abs(wide.coef_).max() * unseen
    wide.intercept_ -= 1e-3 * abs(wide.coef_).max() * unseen @ X[0]
    assert verify(wide, X, y, sample_weight=weight).details["coefficients"] > 1e-6


def test_a_class_far_tighter_than_the_rest_keeps_its_own_variance():
    X, y = blobs()
    X[y == 0] *= 1e-7
    expected = np.linalg.eigvalsh(np.cov(X[y == 0].T, ddof=0))[::-1]
    assert_allclose(QDA().fit(X, y).scalings_[0], expected)


def test_a_wrong_determinant_is_refuted():
    X, y = blobs()
    model = QDA().fit(X, y)
    model.rotations_[1] *= 2
    model.scalings_[1] *= 4
    assert verify(model, X, y).status == "refuted"


@pytest.mark.parametrize("kind", [LDA, QDA])
def test_automatic_shrinkage_ignores_units_and_takes_weights_as_counts_only_on_request(kind):
    X, y = blobs(n=60)
    X = np.c_[X, X[:, 0] ** 2 * (y > 0)]
    counts, units = np.arange(60) % 3, [1e5, 1, 1, 1, 1e-5]
    repeated = kind(shrinkage="auto").fit(X.repeat(counts, axis=0), y.repeat(counts))
    weighted = kind(shrinkage="auto_counts").fit(X * units, y, counts)
    assert_allclose(weighted.predict_proba(X * units), repeated.predict_proba(X), atol=1e-8)
    plain = kind(shrinkage="auto").fit(X, y).predict_proba(X)
    for weight in (1e-3, 1000):
        assert_allclose(kind(shrinkage="auto").fit(X, y, weight).predict_proba(X), plain, atol=1e-8)


@pytest.mark.parametrize(
    "settings",
    [
        {"n_components": 3},
        {"shrinkage": 1.5},
        {"shrinkage": "ledoit"},
        {"ridge": -1},
        {"solver": "qr"},
        {"priors": [0.5, 0.5]},
        {"covariance_estimator": "oas"},
    ],
)
def test_bad_parameters_are_named(settings):
    with pytest.raises(ValueError, match=f"^{next(iter(settings))} .*must be"):
        LDA(**settings).fit(*blobs())


def test_priors_are_rescaled_with_a_warning():
    with pytest.warns(UserWarning, match="do not sum to 1"):
        assert_array_equal(LDA(priors=[1, 1, 2]).fit(*blobs()).priors_, [0.25, 0.25, 0.5])


def test_too_many_columns_are_refused_at_once():
    with pytest.raises(MemoryError, match="GaussianNB"):
        LDA(store_covariance=True).fit(np.eye(4, 1_000_000), [0, 0, 1, 1])


@pytest.mark.parametrize("edit", ["intercept", "slope"])
def test_a_far_class_hides_no_error_between_near_ones(edit):
    X, y = blobs()
    X[y == 2, 0] += 1e4
    model = LDA().fit(X, y)
    before = model.predict_proba(X)
    if edit == "intercept":
        model.intercept_[0] += 1
    else:
        model.coef_[0, 0] -= 1e-3
        model.intercept_[0] += 1e-3 * model.xbar_[0]
    assert np.abs(model.predict_proba(X) - before).max() > 0.2
    assert verify(model, X, y).status == "refuted"


@pytest.mark.parametrize("shape", [{"n": 60, "d": 4}, {"n": 12, "d": 30}])
def test_the_scatter_matrices_are_the_textbooks_sums(shape):
    X, y = blobs(**shape)
    weight = np.arange(len(y)) % 3
    model = LDA(shrinkage=0.5, priors=PRIORS).fit(X, y)
    assert_allclose(model.scatter_matrices(X, y), scatters(X, y), atol=1e-10)
    repeated = scatters(X.repeat(weight, axis=0), y.repeat(weight))
    assert_allclose(model.scatter_matrices(X + 1e6, y, weight), repeated, atol=1e-7)


def test_the_directions_solve_the_eigenproblem_of_the_scatter_matrices():
    X, y = blobs()
    model = LDA().fit(X, y)
    within, between = model.scatter_matrices(X, y)
    assert_same_directions(model.scalings_, linalg.eigh(between, within)[1][:, :-3:-1])
    assert_allclose(model.scatter_matrices(X[y == 1], y[y == 1])[1], 0)


@pytest.mark.parametrize("kind", [LDA, QDA])
def test_a_covariance_estimator_gives_each_classs_covariance(kind):
    (X, y), estimator = blobs(), OAS()
    model = kind(covariance_estimator=estimator, store_covariance=True).fit(X, y)
    each = [OAS().fit(X[y == k]).covariance_ for k in range(3)]
    pooled = np.average(each, axis=0, weights=np.bincount(y))
    assert_allclose(model.covariance_, pooled if kind is LDA else each)
    assert not hasattr(estimator, "covariance_")
    assert verify(model, X, y).status == "certified"
    assert verify(model.set_params(covariance_estimator=None), X, y).status == "refuted"
    with pytest.raises(ValueError, match="unequal sample weights"):
        kind(covariance_estimator=estimator).fit(X, y, y + 1)
