"""What all six classifiers promise, and what they must not notice."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.bayes.labelled_rows import DISCRETE, LDA, NORMAL, QDA, blobs, rows_for
from tightfit import (
    BernoulliNB,
    CategoricalNB,
    GaussianNB,
    MultinomialNB,
    NotCertifiedWarning,
    load,
    save,
    verify,
)
from tightfit.storage.migrations import migrate_format_1

ALL = NORMAL + DISCRETE
seeds = st.integers(0, 10_000)
USED = {
    GaussianNB: ["theta_", "var_", "epsilon_", "class_prior_"],
    MultinomialNB: ["feature_log_prob_", "class_log_prior_"],
    BernoulliNB: ["feature_log_prob_", "class_log_prior_"],
    CategoricalNB: ["feature_log_prob_", "unseen_log_prob_", "class_log_prior_"],
    LDA: ["coef_", "intercept_", "scalings_", "xbar_", "means_", "priors_"],
    QDA: ["means_", "rotations_", "scalings_", "priors_"],
}
EDITS = [(kind, name) for kind, names in USED.items() for name in names]


# Three of the checks give CategoricalNB measurements in place of codes.
@pytest.mark.filterwarnings("ignore:CategoricalNB needs whole-number codes")
@parametrize_with_checks([kind() for kind in ALL])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", NORMAL)
@given(seed=seeds)
def test_row_order_units_and_offsets(kind, seed):
    X, y = blobs(seed)
    r = np.random.default_rng(seed)
    order = r.permutation(len(y))
    moved = (X + 10 ** r.uniform(0, 8, 4)) * 10 ** r.uniform(-40, 40, 4)
    assert verify(kind().fit(moved[order], y[order]), moved, y).ok
    own = {"var_smoothing": 1e-9} if kind is GaussianNB else {}
    model = kind(**own).fit(moved[order], y[order])
    assert_allclose(model.predict_proba(moved), kind(**own).fit(X, y).predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("kind", ALL)
@given(seed=seeds)
def test_weights_are_repeats_and_zero_is_absent(kind, seed):
    X, y = rows_for(kind, seed)
    counts = np.random.default_rng(seed).integers(4, size=len(y))
    repeated = kind().fit(X.repeat(counts, axis=0), y.repeat(counts))
    wild, labels = np.where(counts[:, None] > 0, X, -1e300), np.where(counts > 0, y, 9)
    weighted = kind().fit(wild, labels, counts)
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-10)
    assert verify(repeated, wild, labels, sample_weight=counts).ok


@pytest.mark.parametrize(("kind", "name"), [*EDITS, (LDA, "explained_variance_ratio_")])
@pytest.mark.parametrize("change", [1e-3, np.nan])
def test_an_edited_parameter_is_refuted(kind, name, change):
    X, y = rows_for(kind)
    model = kind().fit(X, y)
    value = getattr(model, name)
    array = value[-1] if isinstance(value, list) else value
    array[(-1,) * array.ndim] += change
    assert verify(model, X, y).status == "refuted"


@pytest.mark.parametrize(("kind", "name"), EDITS)
def test_a_parameter_of_the_wrong_shape_is_refused(kind, name, tmp_path):
    X, y = rows_for(kind)
    model = kind().fit(X, y)
    setattr(model, name, getattr(model, name)[1:])
    for check in (lambda: save(model, tmp_path / "model"), lambda: verify(model, X, y)):
        with pytest.raises(ValueError, match=name):
            check()


@pytest.mark.parametrize(
    ("kind", "name"), [(GaussianNB, "theta_"), (LDA, "xbar_"), (QDA, "means_")]
)
@pytest.mark.parametrize(("unit", "offset"), [(1e-30, 0), (1e30, 0), (1, 1e8)])
def test_units_and_offsets_do_not_hide_a_wrong_mean(kind, name, unit, offset):
    X, y = blobs()
    X[:, 0] = X[:, 0] * unit + offset
    model = kind().fit(X, y)
    getattr(model, name)[..., 0] += 1e-3 * unit
    assert verify(model, X, y).status == "refuted"


@pytest.mark.parametrize("kind", ALL)
def test_other_data_is_refuted(kind):
    X, y = rows_for(kind)
    model = kind().fit(X, y)
    weight = 1.0 + (np.arange(len(y)) == 0)
    assert model.certificate_ == verify(model, X, y)
    assert verify(model, X, y, sample_weight=weight).status == "refuted"
    for other in [rows_for(kind, seed=1), (X[:-1], y[:-1]), (X[y > 0], y[y > 0]), (X[:, ::-1], y)]:
        assert verify(model, *other).status == "refuted"


@pytest.mark.parametrize("kind", NORMAL)
def test_constant_data_gives_the_priors(kind):
    model = kind().fit(np.full((8, 2), 0.1), np.arange(8) < 2)
    assert_allclose(model.predict_proba([[0.1, 0.1], [5, 1e9]]), [[0.75, 0.25]] * 2)


@pytest.mark.parametrize("kind", NORMAL)
def test_a_constant_column_is_ignored(kind):
    X, y = blobs()
    model = kind().fit(np.c_[X, np.full(len(y), 1e9 / 3)], y)
    assert_allclose(model.predict_proba(np.c_[X, y]), kind().fit(X, y).predict_proba(X), atol=1e-12)


@pytest.mark.parametrize("kind", NORMAL)
@pytest.mark.parametrize(
    ("unit", "offset", "noise"), [(1, 0, 0), (1e-9, 0, 0), (1, 1e9, 0), (1, 0, 1e-9)]
)
def test_a_column_that_is_the_label_decides(kind, unit, offset, noise):
    r, y = np.random.default_rng(0), np.arange(100) % 2
    X = np.c_[(y + noise * r.normal(size=100)) * unit + offset, r.normal(size=100)]
    assert kind().fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("kind", NORMAL)
@pytest.mark.parametrize(("unit", "word"), [(1e200, "large"), (1e-200, "small")])
def test_variances_beyond_float64_are_refused(kind, unit, word):
    X, y = blobs()
    with pytest.raises(ValueError, match=f"column 1 is too {word}"):
        kind().fit(X * [1, unit, 1, 1], y)


def test_an_offset_that_ruins_the_scores_is_not_certified():
    X, y = blobs()
    with pytest.warns(NotCertifiedWarning, match="centre the data"):
        assert LDA().fit(X + 1e14, y).certificate_.status == "undecided"


@pytest.mark.parametrize("kind", ALL)
def test_a_prior_of_zero_rules_a_class_out(kind):
    X, y = rows_for(kind, classes=2)
    for priors in ([0.0, 1.0], [1.0, 0.0]):
        model = kind(**{"class_prior" if kind in DISCRETE else "priors": priors}).fit(X, y)
        assert_array_equal(model.predict_proba(X), [priors] * len(y))


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame])
def test_frames_round_trip(kind, form, tmp_path):
    X, y = rows_for(kind)
    labels = np.array(["a", "b", "c"], dtype=object)[y]
    fitted = kind().fit(form(X), labels)
    save(fitted, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.predict_proba(form(X)), fitted.predict_proba(form(X)))
    assert verify(loaded, form(X), labels).ok


@pytest.mark.parametrize("kind", ALL)
def test_float32_is_not_copied_and_threads_change_nothing(kind):
    X, y = rows_for(kind, n=100_000, d=60)
    X = X.astype(np.float32)
    expected = kind(n_jobs=3).fit(X, y).predict_proba(X[:5000].astype(np.float64))
    tracemalloc.start()
    try:
        found = kind(n_jobs=1).fit(X, y).predict_proba(X)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes
    finally:
        tracemalloc.stop()
    assert_allclose(found[:5000], expected, atol=1e-12)


@pytest.mark.parametrize("kind", ALL)
def test_set_params_after_a_fit_changes_no_answer(kind, tmp_path):
    X, y = rows_for(kind)
    model = kind().fit(X, y)
    expected = model.predict_proba(X)
    changes = {"priors": [0.9, 0.05, 0.05], "alpha": 9, "binarize": 2.5, "tol": 0.9, "ridge": 9}
    model.set_params(**{name: changes[name] for name in changes.keys() & model.get_params()})
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict_proba(X), expected)


@pytest.mark.parametrize("kind", ALL)
def test_named_columns_in_another_order_are_refused(kind):
    X, y = rows_for(kind)
    X = pd.DataFrame(X, columns=list("abcd"))
    model, swapped = kind().fit(X, y), X[list("bacd")]
    calls = [partial(verify, model, swapped, y)]
    for name in dir(model):
        if name.startswith("predict") or name in ("transform", "decision_function"):
            calls.append(partial(getattr(model, name), swapped))
    if hasattr(model, "partial_fit"):
        calls.append(partial(model.partial_fit, swapped, y))
    for call in calls:
        with pytest.raises(ValueError, match="same order"):
            call()


@pytest.mark.parametrize("kind", ALL)
def test_the_certificate_names_its_problem_and_a_model_that_learnt_nothing(kind):
    X, y = rows_for(kind)
    text = str(kind().fit(X, y).certificate_)
    assert text.isascii()
    assert text.startswith("Certified")
    assert "likelihood" in text
    assert "150 rows" in text
    assert "no better than a constant" in str(kind().fit(0 * X + 2, y).certificate_)


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize("n", [1507, 30_007])
def test_a_model_of_unrelated_columns_says_that_it_is_no_better_than_a_constant(kind, n):
    X, y = np.arange(n)[:, None] // [1, 2] % 2, np.arange(n) % 5 == 0
    model = kind().fit(X, y)
    assert str(model.certificate_).startswith("The model does no better than a constant")
    assert "no_better_than_constant" in verify(model, X[::-1], y[::-1]).details
    if hasattr(model, "partial_fit"):
        assert "no_better_than_constant" in model.partial_fit(X, y).certificate_.details
    assert str(kind().fit(np.c_[X, y], y).certificate_).startswith("Certified")


@pytest.mark.parametrize("priors", [None, [0.5, 0.5]])
def test_a_weak_model_of_a_rare_class_is_better_than_a_constant(priors):
    r = np.random.default_rng(0)
    y = r.random(5000) < 0.05
    X = (r.normal(size=5000) + 0.5 * y)[:, None]
    model = GaussianNB(priors=priors).fit(X, y)
    assert model.score(X, y) <= 1 - y.mean()
    assert str(model.certificate_).startswith("Certified")


@pytest.mark.parametrize("kind", [LDA, QDA])
def test_a_discriminants_floor_is_part_of_its_problem_and_not_the_bar(kind):
    X, y = blobs()
    found = verify(kind(tol=0.9).fit(X, y), X, y)
    assert (found.status, found.tol) == ("certified", 1e-6)
    assert "tol=0.9" in str(found)


@pytest.mark.parametrize(
    ("model", "stored"),
    [(GaussianNB(var_floor=0), {}), (LDA(shrinkage="auto_counts"), {"shrinkage": "auto"})],
)
def test_a_model_of_format_1_keeps_its_objective(model, stored):
    X, y = blobs()
    X[y == 0, 0], weight = 0, 1.0 + np.arange(len(y)) % 3
    model.fit(X, y, weight)
    parameters = model.get_params() | stored
    parameters.pop("var_floor", None)
    for migrated in (False, True):
        if migrated:
            migrate_format_1(type(model), parameters, {})
        model.set_params(**type(model)(**parameters).get_params())
        assert verify(model, X, y, sample_weight=weight).ok == migrated
