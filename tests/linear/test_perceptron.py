"""The perceptron against a naive rule, Novikoff's theorem and the ways its check could lie."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_wine
from sklearn.utils.estimator_checks import parametrize_with_checks

from tightfit import NotCertifiedWarning, Perceptron, load, save, verify

seeds = st.integers(0, 10_000)
quiet = pytest.mark.filterwarnings("ignore::tightfit.NotCertifiedWarning")
XOR = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])


def separable(seed, n=60, margin=0.2):
    r = np.random.default_rng(seed)
    X = r.normal(size=(n, 3)) * (r.random((n, 3)) < 0.8)
    scores = X @ [1, -2, 0.5] + 0.3
    kept = abs(scores) > margin
    return X[kept], (scores > 0)[kept].astype(int)


def naive(X, y, passes):
    """The weights after each pass, and the mistakes."""
    theta, mistakes, history = np.zeros(X.shape[1] + 1), 0, []
    for _ in range(passes):
        for row in np.c_[X, np.ones(len(X))] * (2 * y - 1)[:, None]:
            if row @ theta <= 0:
                theta, mistakes = theta + row, mistakes + 1
        history.append(theta)
    return history, mistakes


def theta_of(model):
    return np.append(model.coef_, model.intercept_)


@quiet
@parametrize_with_checks(
    [Perceptron(max_iter=200)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{form}_data": "the result depends on the rows' order"
        for form in ("dense", "sparse")
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@given(seeds, st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array]))
def test_it_is_the_textbook_rule_and_obeys_novikoff(seed, form):
    X, y = separable(seed)
    model = Perceptron(shuffle=False).fit(form(X), y)
    history, mistakes = naive(X, y, model.n_iter_ + 1)
    theta, A = history[-1], np.c_[X, np.ones(len(X))]
    np.testing.assert_allclose(theta_of(model), theta, atol=1e-12)
    gamma = ((2 * y - 1) * (A @ theta)).min() / np.linalg.norm(theta)
    details = model.certificate_.details
    assert (model.certificate_.kind, model.certificate_.status) == ("bound", "certified")
    assert details["mistake_bound"] == pytest.approx((A**2).sum(axis=1).max() / gamma**2)
    assert details["mistakes"] == mistakes <= details["mistake_bound"]


@given(seeds, st.booleans())
def test_the_bound_holds_with_any_weights_order_and_axes(seed, rescale):
    X, y = separable(seed)
    weight = 10 ** np.random.default_rng(seed).uniform(-1, 3, len(y))
    model = Perceptron(random_state=seed, rescale=rescale, eta0=0.3).fit(X, y, sample_weight=weight)
    assert model.score(X, y) == 1
    assert 0 < model.certificate_.details["mistakes"] <= model.certificate_.details["mistake_bound"]


def test_the_bound_survives_underflow_edited_axes_and_printing():
    X, y = np.array([[1.0, 0], [-1, 0], [1, 1], [-1, 1]]), [1, 0, 1, 0]
    tiny = Perceptron(fit_intercept=False, rescale=False, eta0=1e170).fit(X * 1e-170, y)
    assert tiny.certificate_.details["mistake_bound"] >= 2
    model = Perceptron(fit_intercept=False, rescale=True).fit(X, y)
    model.shift_ = np.array([0, 0.5])
    assert verify(model, X, y).details["mistake_bound"] >= 2
    # Orthogonal rows meet the bound, with one mistake each.
    tight = Perceptron(fit_intercept=False).fit(sparse.eye_array(12344), np.arange(12344) % 2)
    assert "at most 1.235e+04 mistakes" in tight.certificate_.details["claim"]


@given(seeds)
def test_weights_are_repeats_and_zero_is_absent(seed):
    X, y = separable(seed)
    counts = np.random.default_rng(seed).integers(4, size=len(y))
    wild = np.where(counts[:, None] > 0, X, 1e300)
    weighted = Perceptron(shuffle=False).fit(wild, y, sample_weight=counts)
    repeated = Perceptron(shuffle=False).fit(X.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(theta_of(weighted), theta_of(repeated), atol=1e-12)
    assert weighted.mistakes_ == repeated.mistakes_


def test_it_does_not_stop_early_unless_asked():
    X = np.arange(20.0)[:, None]
    y = X[:, 0] > 14
    model = Perceptron().fit(X, y)
    assert model.score(X, y) == 1
    assert not model.rescaled_.any()
    with pytest.warns(NotCertifiedWarning, match="tol stopped it"):
        stopped = Perceptron(tol=1e-3, shuffle=False).fit(X, y)
    assert stopped.n_iter_ < Perceptron(shuffle=False).fit(X, y).n_iter_


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("units", "offset"), [([1e8, 1, 1e-8], 0), (1, 1.7e9), (1e200, 0)])
def test_units_and_offsets(units, offset, form):
    X, y = separable(0)
    X = form(X * units + offset)
    model = Perceptron().fit(X, y)
    assert model.rescaled_.all()
    assert model.score(X, y) == 1
    assert model.mistakes_[0] <= model.certificate_.details["mistake_bound"]
    assert model.partial_fit(X, y).score(X, y) == 1


def test_several_classes_on_raw_float32_columns():
    X, y = load_wine(return_X_y=True)
    X, y = X.astype(np.float32), np.array(["a", "b", "c"])[y]
    one, three = (Perceptron(n_jobs=count).fit(X, y) for count in (1, 3))
    np.testing.assert_array_equal(one.coef_, three.coef_)
    assert one.score(X, y) == 1
    assert (one.mistakes_ <= one.certificate_.details["mistake_bounds"]).all()


def test_overlapping_classes_keep_the_best_weights_and_claim_nothing():
    X, y = separable(1, margin=0)
    y[::7] ^= 1
    with pytest.warns(NotCertifiedWarning, match="may or may not separate") as caught:
        model = Perceptron(shuffle=False, max_iter=30).fit(X, y)
    errors = [((X @ t[:-1] + t[-1]) * (2 * y - 1) <= 0).mean() for t in naive(X, y, 30)[0]]
    assert len(caught) == 1
    assert model.certificate_.status == "undecided"
    assert model.certificate_.value == pytest.approx(min(errors))
    assert min(errors) < errors[-1]
    assert "mistake_bound" not in model.certificate_.details


def test_verify_trusts_only_the_weights_and_the_rows():
    X, y = separable(2)
    model = Perceptron().fit(X, y)
    assert verify(model, X[::-1], y[::-1]) == model.certificate_
    other = np.r_[1 - y[0], y[1:]]
    assert verify(model, X, other, tol=0.5).details["rows_not_separated"] == 1
    assert verify(model, X, other, sample_weight=np.arange(len(y))).ok
    for coef in (-model.coef_, 0 * model.coef_, np.nan * model.coef_, np.inf * model.coef_):
        model.coef_ = coef
        assert not verify(model, X, y).ok


def test_margins_of_zero_or_of_rounding_size_do_not_separate():
    X, y = np.array([[0.1, 0.2], [0.0, 0.0]]), [1, 0]
    model = Perceptron().fit(X, y)
    model.coef_ = np.ones((1, 2))
    for intercept, ok in [(0.0, False), (-0.3, False), (-0.2, True)]:
        model.intercept_ = np.array([intercept])
        assert verify(model, X, y).ok == ok
    assert verify(model.set_params(fit_intercept=False), X, y).status == "refuted"


def test_partial_fit_is_scikit_learns_and_survives_a_file(tmp_path):
    X, y = load_wine(return_X_y=True)
    ours, theirs = (kind(shuffle=False, eta0=0.5) for kind in (Perceptron, linear_model.Perceptron))
    for batch in np.array_split(np.random.default_rng(0).permutation(len(y)), 40):
        theirs.partial_fit(X[batch], y[batch], classes=[0, 1, 2])
        save(ours.partial_fit(X[batch], y[batch], classes=[0, 1, 2]), tmp_path / "model")
        ours = load(tmp_path / "model")
    np.testing.assert_allclose(theta_of(ours), theta_of(theirs), atol=1e-9)
    with pytest.raises(ValueError, match="label 7"):
        ours.partial_fit(X[:1], [7])
    with pytest.raises(ValueError, match="first call"):
        Perceptron().partial_fit(X, y)


def test_starts():
    X, y = separable(3)
    model = Perceptron(warm_start=True).fit(X, y)
    coef, intercept = model.coef_.copy(), model.intercept_.copy()
    assert model.fit(X, y).n_iter_ == 0
    assert Perceptron().fit(X, y, coef, intercept).mistakes_ == 0
    with pytest.raises(ValueError, match="coef_init"):
        Perceptron().fit(X, y, coef[:, :2])


@quiet
def test_class_weight_decides_which_errors_are_kept():
    for label in (0, 1):
        model = Perceptron(class_weight={label: 50}, max_iter=200).fit(*XOR)
        assert (model.predict(XOR[0])[XOR[1] == label] == label).all()


@pytest.mark.parametrize(
    "setting",
    [
        {"penalty": "l3"},
        {"eta0": 0},
        {"rescale": "yes"},
        {"tol": -1},
        {"alpha": -1, "penalty": "l2"},
        {"rescale": True, "penalty": "l2"},
        {"record_updates": True, "early_stopping": True},
    ],
)
def test_refusals_name_the_parameter(setting):
    with pytest.raises(ValueError, match=f"^{next(iter(setting))} must be"):
        Perceptron(**setting).fit(*XOR)


@quiet
@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet"])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_penalty_takes_scikit_learns_steps(penalty, form):
    X, y = load_wine(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    X, y = form(((X - X.mean(axis=0)) / X.std(axis=0))[order]), y[order]
    options = {"penalty": penalty, "alpha": 0.01, "eta0": 0.5, "shuffle": False, "max_iter": 3}
    theirs = linear_model.Perceptron(**options, tol=None).fit(X, y)
    batched = Perceptron(**options)
    for _ in range(3):
        batched.partial_fit(X, y, classes=[0, 1, 2])
    # What an L1 penalty still owes is forgotten between batches, as in scikit-learn.
    for ours in [Perceptron(**options).fit(X, y), batched][: 1 + (penalty == "l2")]:
        np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-9)
        np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-9)
        assert ours.t_ == theirs.t_


def test_a_penalised_fit_is_checked_and_stored_like_any_other(tmp_path):
    X, y = separable(0, margin=1)
    wide = sparse.hstack([X, sparse.csr_array((len(y), 50_000))], "csr")
    model = Perceptron(penalty="l2").fit(wide, y)
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert model.certificate_.ok
    assert verify(loaded, wide, y).ok
    assert loaded.score(wide, y) == 1
    assert np.isnan(loaded.mistakes_).all()
    assert "nan" not in str(loaded.certificate_)
    assert not verify(loaded, wide, 1 - y).ok


def test_early_stopping_ends_a_fit_that_cannot_separate():
    X, y = separable(1, n=400)
    y[::10] ^= 1
    with pytest.warns(NotCertifiedWarning, match="early stopping"):
        model = Perceptron(early_stopping=True, validation_fraction=0.5, max_iter=500).fit(X, y)
    assert model.n_iter_ < 50
    assert model.t_ < 0.6 * model.n_iter_ * len(y)
    with pytest.raises(ValueError, match=r"^early_stopping must be False"):
        model.partial_fit(X, y)


def test_a_generator_is_a_seed():
    X, y = separable(4)
    first, same, other = (
        Perceptron(random_state=np.random.default_rng(seed)).fit(X, y) for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first.coef_, same.coef_)
    assert not np.array_equal(first.coef_, other.coef_)


def test_the_certificate_names_its_rows_in_plain_text():
    X, y = separable(4)
    text = repr(Perceptron().fit(X, y).certificate_)
    assert text.isascii()
    assert f"linear separation; {len(y)} rows" in text
    with pytest.warns(NotCertifiedWarning, match="no better than a constant"):
        Perceptron(max_iter=5).fit(np.ones((4, 1)), XOR[1])


@quiet
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_table_of_updates_is_that_of_a_naive_loop(form, n_classes, tmp_path):
    X, y = separable(0)
    y, weight = y + (n_classes > 2) * y * (X[:, 2] > 0), np.arange(len(y)) % 7 > 0
    expected = []
    for k in range(n_classes == 2, n_classes):
        theta = np.zeros(4)
        for epoch, row in np.ndindex(6, len(y)):
            label, a = 2 * (y[row] == k) - 1, np.append(X[row], 1)
            if weight[row] and (margin := label * (a @ theta)) <= 0:
                theta = theta + 0.5 * label * a
                expected.append([k, epoch + 1, row, label, margin, *theta][n_classes == 2 :])
    model = Perceptron(shuffle=False, eta0=0.5, max_iter=6, rescale=False, record_updates=True)
    save(model.fit(form(X), y, sample_weight=weight), tmp_path / "model")
    table = load(tmp_path / "model").updates_
    names = ["class", "epoch", "row", "label", "margin", "coef_x0", "coef_x1", "coef_x2"]
    assert table.columns == [*names[n_classes == 2 :], "intercept"]
    np.testing.assert_allclose(table.to_numpy(), expected, atol=1e-12)
    assert not hasattr(model.set_params(record_updates=False).fit(X, y), "updates_")


@pytest.mark.parametrize("wide", [False, True])
def test_recording_changes_no_fit_and_ends_at_its_weights(wide):
    X, y = separable(1)
    X = X * [1e3, 1, 1] + 1e5
    if wide:
        X = sparse.random_array((400, 3000), density=0.1, random_state=0).tocsr()
        y = np.arange(400) % 2
    plain, model = (Perceptron(record_updates=flag).fit(X, y) for flag in (False, True))
    assert model.certificate_.ok
    assert model.certificate_ == plain.certificate_
    assert model.rescaled_[0] != wide
    assert len(model.updates_) == model.mistakes_[0] <= model.certificate_.details["mistake_bound"]
    assert model.updates_["margin"].max() <= 0
    np.testing.assert_allclose(model.updates_.row(-1)[4:], theta_of(plain), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", ["alpha", "l1_ratio", "validation_fraction"])
def test_a_bad_setting_of_the_descent_is_refused_even_where_it_is_not_used(name):
    with pytest.raises(ValueError, match=name):
        Perceptron(**{name: -1}).fit([[0], [1]], [0, 1])
