import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets, naive_bayes
from sklearn.model_selection import StratifiedKFold, cross_val_score

import tightfit
from tests.bayes.labelled_rows import DISCRETE, NAIVE, blobs, rows_for
from tightfit import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB, load, save, verify


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (GaussianNB, {}),
        (GaussianNB, {"priors": [0.1, 0.2, 0.7], "var_smoothing": 0}),
        (MultinomialNB, {}),
        (MultinomialNB, {"alpha": [0.1, 1, 2, 3], "fit_prior": False}),
        (BernoulliNB, {"binarize": 1.0, "alpha": 0.3}),
        (BernoulliNB, {"class_prior": [0.1, 0.2, 0.7]}),
        (CategoricalNB, {}),
        (CategoricalNB, {"min_categories": [20, 1, 2, 15], "alpha": 0.5}),
    ],
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csc_matrix])
def test_agrees_with_scikit_learn(kind, settings, form):
    # Where a class has no spread the smoothing decides, and scikit-learn's is another.
    X, y = rows_for(kind)
    weight = np.random.default_rng(0).uniform(0.1, 2, len(y))
    ours = kind(**settings).fit(form(X), y, weight)
    theirs = getattr(naive_bayes, kind.__name__)(**settings).fit(X, y, weight)
    assert_allclose(ours.predict_joint_log_proba(form(X)), theirs.predict_joint_log_proba(X), 1e-7)
    assert_allclose(ours.predict_log_proba(form(X)), theirs.predict_log_proba(X), atol=1e-6)
    for name in vars(theirs).keys() - {"epsilon_", *theirs.get_params()}:
        flat = [
            np.hstack(np.atleast_1d(v) if not isinstance(v, list) else v)
            for v in (getattr(ours, name), getattr(theirs, name))
        ]
        assert_allclose(*flat, rtol=1e-7, err_msg=name)
    assert verify(ours, X, y, sample_weight=weight).ok


@pytest.mark.parametrize("kind", NAIVE)
def test_batches_give_the_fit_of_all_rows(kind, tmp_path):
    X, y = rows_for(kind)
    order = np.lexsort([X[:, 0], y])
    X, y = X[order] + (2e9 if kind is GaussianNB else 0), y[order]
    model = kind().partial_fit(X[:1], y[:1], classes=[2, 0, 1])
    assert_array_equal(model.predict_proba(X[:1]), [[1, 0, 0]])
    assert "running sums" not in str(model.certificate_)
    for rows in np.split(np.arange(1, len(y)), [5, 60, 61]):
        assert not verify(model, X, y).ok
        save(model, tmp_path / "model")
        model = load(tmp_path / "model").partial_fit(X[rows], y[rows])
    model.partial_fit(X[:3], y[:3], sample_weight=[0, 0, 0])
    assert_allclose(model.predict_proba(X), kind().fit(X, y).predict_proba(X), atol=1e-12)
    assert model.certificate_.ok
    assert "running sums" in str(model.certificate_)
    assert verify(model, X, y).ok
    for name in ("n_rows", "fingerprint"):
        assert model.certificate_.details[name] == verify(model, X, y).details[name]
    assert not verify(model, X[rows], y[rows]).ok


@pytest.mark.parametrize("kind", NAIVE)
def test_a_refused_batch_changes_nothing(kind):
    X, y = rows_for(kind)
    with pytest.raises(ValueError, match="classes must be passed"):
        kind().partial_fit(X, y)
    model = kind().fit(X, y)
    with pytest.raises(ValueError, match="the label 3"):
        model.partial_fit(X, y + 1)
    with pytest.raises(ValueError, match="not the same"):
        model.partial_fit(X, y, classes=[0, 1])
    model.partial_fit(X[:5], y[:5])
    assert verify(model, np.r_[X, X[:5]], np.r_[y, y[:5]]).ok


def test_a_column_in_large_units_does_not_drown_the_others():
    r, y = np.random.default_rng(0), np.arange(200) % 2
    X = np.c_[y + 0.1 * r.normal(size=200), 1e7 * r.normal(size=200)]
    assert GaussianNB().fit(X, y).score(X, y) == 1


def test_pixels_that_a_class_never_uses_do_not_rule_it_out_in_any_units():
    X, y = datasets.load_digits(return_X_y=True)
    units = 10 ** np.random.default_rng(0).uniform(-8, 8, 64)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    theirs = cross_val_score(naive_bayes.GaussianNB(), X, y, cv=folds).mean()
    assert cross_val_score(GaussianNB(), X, y, cv=folds).mean() >= max(theirs, 0.85)
    own = GaussianNB(var_smoothing=1e-9)
    assert_array_equal(*(cross_val_score(own, rows, y, cv=folds) for rows in (X, X * units)))


def test_rare_indicators_beside_a_column_in_large_units_are_damped():
    r = np.random.default_rng(0)
    y = r.random(1500) < 0.15
    X = np.c_[1e4 * (r.normal(size=1500) + 2 * y), r.random((1500, 30)) < 0.01]
    ours, theirs = (kind().fit(X[:500], y[:500]) for kind in (GaussianNB, naive_bayes.GaussianNB))
    assert ours.score(X[500:], y[500:]) > max(theirs.score(X[500:], y[500:]) - 0.02, 0.85)


def test_the_floor_leaves_tight_classes_beside_a_wide_one_alone():
    r, y = np.random.default_rng(0), np.arange(300) % 3
    X = (y + r.normal(size=300) * np.array([0.1, 0.1, 1e3])[y])[:, None]
    assert_array_equal(GaussianNB().fit(X, y).var_, GaussianNB(var_floor=0).fit(X, y).var_)


def test_the_floor_does_not_blur_two_constant_classes_beside_a_wide_one():
    y = np.repeat([0, 1, 2], [200, 50, 50])
    fee = np.r_[np.zeros(200), np.full(50, 5), np.linspace(100, 9000, 50)][:, None]
    assert GaussianNB().fit(fee, y).score(fee, y) == 1


@pytest.mark.parametrize("kind", [BernoulliNB, CategoricalNB])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("huge", [1e12, 1e15])
def test_a_huge_weight_does_not_swallow_the_count_of_zeros(kind, form, huge):
    X, weight = form(1.0 * (np.arange(51) == 0)[:, None]), np.r_[huge, np.full(50, 0.1)]
    model = kind().fit(X, np.zeros(51), weight)
    assert_allclose(np.exp(model.predict_joint_log_proba([[0]])), 6 / (huge + 7), rtol=1e-9)


def test_batches_cannot_be_counted_with_two_thresholds():
    X, y = rows_for(BernoulliNB)
    model = BernoulliNB().fit(X, y).set_params(binarize=1.5)
    assert verify(model, X, y).ok
    with pytest.raises(ValueError, match="binarize has changed"):
        model.partial_fit(X, y)


def test_sparse_rows_with_an_offset_column():
    X, y = blobs()
    X[X < 0] = 0
    moved = sparse.csr_array(X + np.array([1e8, 0, 0, 0]))
    expected = GaussianNB().fit(X, y).predict_proba(X)
    assert_allclose(GaussianNB().fit(moved, y).predict_proba(moved), expected, atol=1e-6)


@pytest.mark.parametrize("kind", NAIVE)
def test_sparse_input_is_never_made_dense(kind):
    n, d, r = 50_000, 1000, np.random.default_rng(0)
    X = sparse.csr_array((np.ones(n), r.integers(d, size=n), np.arange(n + 1)), shape=(n, d))
    y = np.arange(n) % 2
    kind().fit(X[:10], y[:10])
    tracemalloc.start()
    try:
        kind().fit(X, y).predict(X)
        assert tracemalloc.get_traced_memory()[1] < n * d / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", [MultinomialNB, BernoulliNB])
@pytest.mark.parametrize("classes", [2, 5])
def test_hashed_columns_agree_with_scikit_learn_and_an_empty_one_is_checked(kind, classes):
    r, y = np.random.default_rng(0), np.arange(300) % classes
    X = sparse.csr_array(
        (r.random(900), r.integers(60, size=900) * 4000, 3 * np.arange(301)), (300, 2**18)
    )
    X.sum_duplicates()
    ours, theirs = kind().fit(X, y), getattr(naive_bayes, kind.__name__)().fit(X, y)
    assert_allclose(ours.predict_joint_log_proba(X), theirs.predict_joint_log_proba(X), 1e-10)
    ours.feature_log_prob_[1, 12345] += 1e-3
    assert verify(ours, X, y).status == "refuted"


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_an_unseen_code_is_a_category_with_no_count(form):
    model = CategoricalNB().fit([[0], [1], [1], [0]], [0, 0, 0, 1])
    joint = np.array([3 / 4 * 1 / (3 + 2), 1 / 4 * 1 / (1 + 2)])
    assert_allclose(model.predict_proba(form([[2], [1e30]])), [joint / joint.sum()] * 2)


@pytest.mark.parametrize("kind", DISCRETE)
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_no_smoothing_gives_certainty_or_the_priors_and_never_nan(kind, form):
    model = kind(alpha=0).fit(form([[1, 0], [1, 0], [0, 1]]), [0, 0, 1], [0.1, 0.2, 0.1])
    found = model.predict_proba(form([[1, 0], [0, 1], [1, 1]]))
    assert_allclose(found, [[1, 0], [0, 1], [0.75, 0.25]])


def test_a_yes_that_is_all_but_certain_leaves_room_for_a_no():
    model = BernoulliNB(alpha=1e-20).fit([[1], [1], [1]], [0, 0, 1])
    assert_allclose(np.exp(model.predict_joint_log_proba([[0]])), [[1e-20 / 3, 1e-20 / 3]])


@pytest.mark.parametrize(
    ("model", "value", "message"),
    [
        (MultinomialNB(), -1, "Negative values"),
        (CategoricalNB(), -1, "Negative values"),
        (CategoricalNB(min_categories=[1, 2]), 1, "min_categories must be"),
        (BernoulliNB(binarize=None), 2, "between 0 and 1"),
        (MultinomialNB(alpha=-1), 1, "alpha must be"),
        (MultinomialNB(alpha=[1, 2]), 1, "alpha must be"),
        (BernoulliNB(class_prior=[1]), 1, "class_prior must be 2 numbers"),
        (GaussianNB(priors=[0.5, 0.6]), 1, "sum is 1"),
    ],
)
def test_bad_input_is_named(model, value, message):
    with pytest.raises(ValueError, match=message):
        model.fit([[0], [value]], [0, 1])


def test_a_huge_code_is_refused_at_once():
    with pytest.raises(MemoryError, match="Number each column's categories"):
        CategoricalNB().fit([[0], [1e15]], [0, 1])


def test_alpha_is_raised_unless_forced():
    with pytest.warns(UserWarning, match="alpha is raised"):
        model = MultinomialNB(alpha=0, force_alpha=False).fit(np.eye(2), [0, 1])
    assert_allclose(np.exp(model.feature_log_prob_[0]), [1, 1e-10])


def test_fractional_codes_are_rounded_down_with_a_warning():
    X, y = rows_for(CategoricalNB)
    with pytest.warns(UserWarning, match="whole-number codes"):
        model = CategoricalNB().fit(X + 0.7, y)
    assert_array_equal(model.predict_proba(X), CategoricalNB().fit(X, y).predict_proba(X))


@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.parametrize("name", ["BernoulliNB", "MultinomialNB"])
def test_few_entries_of_a_wide_vocabulary_score_as_in_scikit_learn(name, classes):
    X = sparse.random_array((40, 500), density=0.02, format="lil", random_state=0)
    X[0] = 0
    X, y = X.tocsr(), np.arange(40) % classes
    ours, theirs = (getattr(module, name)().fit(X, y) for module in (tightfit, naive_bayes))
    for rows in (X[:1], X[:5], X, X.toarray()):
        assert_allclose(ours.predict_joint_log_proba(rows), theirs.predict_joint_log_proba(rows))


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_new_row_below_a_scalers_range_is_scored(form):
    X, y, new = [[0, 1, 0.5], [1, 0, 0.2], [0.3, 0.9, 0]], [0, 1, 0], form([[-0.2, 0.5, 1.0]])
    expected = naive_bayes.MultinomialNB().fit(X, y).predict_proba(new)
    assert_allclose(MultinomialNB().fit(X, y).predict_proba(new), expected)
    unsmoothed = MultinomialNB(alpha=0).fit([[1, 0], [1, 1]], [0, 1])
    assert np.isfinite(unsmoothed.predict_proba(form([[1.0, -0.1]]))).all()
