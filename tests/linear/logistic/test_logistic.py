import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_breast_cancer, load_digits, load_iris

from tests.linear.oracles import classification
from tightfit import LogisticRegression, NotCertifiedWarning, verify


def test_vowel_errors_as_published(reference):
    train, test = (
        np.loadtxt(reference / "esl" / f"vowel.{part}", skiprows=1, delimiter=",")
        for part in ("train", "test")
    )
    model = LogisticRegression(C=np.inf).fit(train[:, 2:], train[:, 1])
    errors = [(model.predict(rows[:, 2:]) != rows[:, 1]).sum() for rows in (train, test)]
    assert errors == [118, 237]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [{}, {"fit_intercept": False}, {"class_weight": "balanced"}, {"class_weight": {1: 4}}],
)
def test_matches_scikit_learn(classes, options):
    X, y, weight = classification(0, classes=classes)
    ours = LogisticRegression(**options).fit(X, y, weight)
    peer = linear_model.LogisticRegression(solver="newton-cg", tol=1e-9, **options)
    peer.fit(X, y, weight)
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.intercept_, peer.intercept_, atol=1e-6)
    np.testing.assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-6)


def test_liblinear_penalises_the_intercept():
    X, y, weight = classification(0)
    options = {"solver": "liblinear", "intercept_scaling": 0.3, "tol": 1e-8}
    ours = LogisticRegression(**options).fit(X + 2, y, weight)
    peer = linear_model.LogisticRegression(**options).fit(X + 2, y, weight)
    np.testing.assert_allclose(ours.decision_function(X), peer.decision_function(X), atol=1e-6)


@pytest.mark.parametrize("unit", [1e8, 1e30, 1e200])
def test_a_column_in_huge_units(unit):
    r = np.random.default_rng(0)
    Z = r.normal(size=(300, 2))
    y = Z[:, 1] + 0.3 * r.normal(size=300) > 0
    assert LogisticRegression().fit(Z * [unit, 1], y).certificate_.primal <= 69.9


@pytest.mark.parametrize("C", [1e-12, 1, 1e9])
@pytest.mark.parametrize("load", [load_breast_cancer, load_iris])
def test_raw_data_is_certified(load, C):
    assert LogisticRegression(C=C).fit(*load(return_X_y=True)).certificate_.ok


@pytest.mark.parametrize("form", [np.float64, np.float32, sparse.csr_array])
def test_many_unknowns_in_mixed_units(form):
    X, y = (part[:500] for part in load_digits(return_X_y=True))
    X[:, 20] = 1e6 * X[:, 20] + 1.7e9
    model = LogisticRegression().fit(form(X), y)
    assert verify(model, form(X), y).ok


def test_very_wide_sparse_data():
    r = np.random.default_rng(0)
    X = sparse.random_array((500, 30_000), density=1e-3, rng=r, format="csr")
    assert LogisticRegression(C=10).fit(X, r.integers(3, size=500)).certificate_.ok


@pytest.mark.parametrize("C", [1, np.inf])
def test_constant_copied_and_summed_columns(C):
    X, y, _ = classification(0, classes=3)
    wide = np.c_[X, X[:, 0], X[:, 1] + X[:, 2], np.full(len(X), 0.1)]
    model = LogisticRegression(C=C).fit(wide, y)
    np.testing.assert_allclose(model.coef_[:, 0], model.coef_[:, 4])
    assert not model.coef_[:, -1].any()


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_separable_data_has_no_optimum(unit):
    X, y = unit * np.arange(20.0)[:, None], np.arange(20) > 14
    with pytest.warns(NotCertifiedWarning, match="no optimum exists") as caught:
        model = LogisticRegression(penalty=None).fit(X, y)
    assert len(caught) == 1
    assert model.score(X, y) == 1
    for certificate in (model.certificate_, verify(model, X, y, tol=2)):
        assert (certificate.status, certificate.details["separation"]) == ("refuted", "complete")


def rare_level():
    X, y, _ = classification(0, n=300)
    return np.c_[X, np.arange(300) == 0], y


def tied_boundary():
    return np.array([[0.0], [1], [2], [2], [3], [4]]) + 1e6, [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("data", [lambda: load_iris(return_X_y=True), rare_level, tied_boundary])
@pytest.mark.parametrize("tol", [1e-2, 1e-6])
def test_partly_separable_data_has_no_optimum(data, tol):
    X, y = data()
    with pytest.warns(NotCertifiedWarning, match="no optimum exists"):
        model = LogisticRegression(C=np.inf, tol=tol).fit(X, y)
    assert verify(model, X, y).details["separation"] == "quasi-complete"


def test_a_narrow_overlap_or_a_far_row_still_has_an_optimum():
    X, y = np.array([[0], [1], [2 + 1e-4], [2], [3], [1e4]]), [0, 0, 0, 1, 1, 1]
    assert LogisticRegression(C=np.inf).fit(X, y).certificate_.ok


def test_an_early_stop_warns_and_a_warm_start_finishes():
    X, y = load_breast_cancer(return_X_y=True)
    with pytest.warns(NotCertifiedWarning, match="raise max_iter"):
        model = LogisticRegression(max_iter=4, warm_start=True).fit(X, y)
    assert verify(model, X, y).status == "refuted"
    cold = LogisticRegression().fit(X, y)
    assert model.set_params(max_iter=None).fit(X, y).n_iter_ < cold.n_iter_
    assert model.fit(X[:, :3], y).certificate_.ok


@pytest.mark.parametrize("by_class", [False, True])
def test_a_class_without_weight_is_absent(by_class):
    X, y, _ = classification(0, classes=3)
    weight = None if by_class else 1.0 * (y > 0)
    model = LogisticRegression(class_weight={0: 0} if by_class else None).fit(X, y, weight)
    assert model.classes_.tolist() == [1, 2]
    np.testing.assert_allclose(model.coef_, LogisticRegression().fit(X[y > 0], y[y > 0]).coef_)
    assert verify(model, X, y, sample_weight=weight).ok


@pytest.mark.parametrize(
    "bad",
    [{"penalty": "l0"}, {"l1_ratio": 1.5}, {"C": 0}, {"solver": "x"}, {"class_weight": "even"}],
)
def test_bad_or_unsupported_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        LogisticRegression(**bad).fit(*classification(0))


@pytest.mark.parametrize(("alpha", "C"), [(4, 0.25), (0, np.inf)])
def test_alpha_is_the_inverse_of_c(alpha, C):
    X, y, _ = classification(0)
    unset = dict.fromkeys(("C", "dual", "intercept_scaling"), "deprecated")
    model = LogisticRegression(alpha=alpha, solver="auto", **unset).fit(X, y)
    assert model.certificate_ == LogisticRegression(C=C).fit(X, y).certificate_
    with pytest.raises(ValueError, match="not both"):
        LogisticRegression(alpha=alpha, C=C).fit(X, y)
