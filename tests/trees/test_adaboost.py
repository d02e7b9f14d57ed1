import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from tightfit import (
    AdaBoostClassifier,
    BaggingClassifier,
    DecisionTreeClassifier,
    NotCertifiedWarning,
    verify,
)

may_be_undecided = pytest.mark.filterwarnings("ignore::tightfit.NotCertifiedWarning")


def rings(n=300, n_classes=2, seed=0):
    X = np.random.default_rng(seed).normal(size=(n, 3)).astype(np.float32)
    return X, np.digitize((X**2).sum(axis=1), {2: [2.4], 3: [1.5, 3.4]}[n_classes])


def margins(model, X, y):
    """Row t holds Σaₛmₛ/2 up to round t, where m is +1 for a mistake and −1 otherwise."""
    wrong = np.array([member.predict(X) != y for member in model.estimators_])
    return wrong, np.cumsum(model.estimator_weights_[: len(wrong), None] * (wrong - 0.5), axis=0)


@may_be_undecided
@parametrize_with_checks([AdaBoostClassifier(n_estimators=5, random_state=0, n_jobs=1)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@may_be_undecided
@pytest.mark.parametrize("learner", [None, tree.DecisionTreeClassifier(max_depth=1)])
@pytest.mark.parametrize(("n_classes", "rate"), [(2, 1.0), (2, 0.4), (3, 1.0)])
def test_votes_and_predictions_are_scikit_learns(learner, n_classes, rate):
    (X, y), (new, _) = rings(n_classes=n_classes), rings(seed=1)
    weight = np.random.default_rng(0).random(len(y))
    settings = {"n_estimators": 15, "learning_rate": rate, "random_state": 0}
    ours = AdaBoostClassifier(learner, **settings).fit(X, y, weight)
    theirs = ensemble.AdaBoostClassifier(**settings).fit(X, y, weight)
    for name in ("estimator_weights_", "estimator_errors_", "feature_importances_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name))
    np.testing.assert_array_equal(list(ours.staged_predict(new)), list(theirs.staged_predict(new)))
    assert (ours.predict(new) == theirs.predict(new)).all()


@may_be_undecided
@pytest.mark.parametrize("n_classes", [2, 3])
def test_reweighting_leaves_the_last_learner_at_chance(n_classes):
    X, y = rings(n_classes=n_classes)
    wrong, exponents = margins(AdaBoostClassifier(n_estimators=20).fit(X, y), X, y)
    errors = np.average(wrong, axis=1, weights=np.exp(exponents))
    np.testing.assert_allclose(errors, np.full(20, 1 - 1 / n_classes))


def test_the_exponential_loss_falls_each_round_by_the_familiar_factor():
    X, y = rings()
    model = AdaBoostClassifier().fit(X, y)
    losses = [np.exp(-(2 * y - 1) * score).mean() for score in model.staged_decision_function(X)]
    errors = model.estimator_errors_
    assert (np.diff([1, *losses]) < 0).all()
    np.testing.assert_allclose(losses, np.cumprod(2 * np.sqrt(errors * (1 - errors))))
    np.testing.assert_allclose(model.estimator_weights_ / 2, np.log((1 - errors) / errors) / 2)
    assert model.certificate_.ok
    assert model.certificate_.value == pytest.approx(losses[-1])


@may_be_undecided
@pytest.mark.parametrize(("n_classes", "rate"), [(2, 0.3), (2, 1.7), (2, 2.5), (3, 1), (3, 0.5)])
def test_the_bound_follows_the_actual_votes(n_classes, rate):
    X, y = rings(n_classes=n_classes)
    weight = np.random.default_rng(0).random(len(y))
    model = AdaBoostClassifier(n_estimators=8, learning_rate=rate).fit(X, y, weight)
    loss = np.average(np.exp(margins(model, X, y)[1][-1]), weights=weight)
    certificate = verify(model, X[::-1], y[::-1], sample_weight=weight[::-1])
    assert certificate.value == pytest.approx(loss) == model.certificate_.value
    assert certificate.details["training_error"] == pytest.approx(1 - model.score(X, y, weight))
    assert certificate.details["training_error"] <= certificate.value
    assert certificate.ok == (loss < 1)


def test_wrong_labels_hurt_it_more_than_bagging():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4600, 3))
    y = X[:, 0] + X[:, 1] > 0
    flipped = y[:600] ^ (rng.random(600) < 0.2)

    def harm(kind):
        model = kind(DecisionTreeClassifier(max_depth=4), n_estimators=100, random_state=0)
        clean, dirty = (model.fit(X[:600], t).score(X[600:], y[600:]) for t in (y[:600], flipped))
        return clean - dirty

    assert harm(AdaBoostClassifier) > harm(BaggingClassifier) + 0.04


def test_the_score_is_half_the_log_odds():
    X, y = rings()
    model = AdaBoostClassifier(n_estimators=10).fit(X, y)
    no, yes = model.predict_proba(X).T
    np.testing.assert_allclose(model.decision_function(X), np.log(yes / no) / 2)
    np.testing.assert_allclose(list(model.staged_predict_proba(X))[-1], model.predict_proba(X))


@pytest.mark.parametrize("counts", [[[9, 1], [3, 7]], [[6, 3, 1], [1, 4, 5], [2, 6, 2]]])
@may_be_undecided
def test_probabilities_reach_the_true_shares(counts):
    groups, y = np.indices(np.shape(counts)).reshape(2, -1)
    model = AdaBoostClassifier(DecisionTreeClassifier(), n_estimators=200)
    model.fit(groups[:, None], y, np.ravel(counts))
    shares = model.predict_proba(np.unique(groups)[:, None])
    np.testing.assert_allclose(shares, np.divide(counts, 10), atol=0.01)


def test_a_perfect_learner_ends_the_rounds_and_outvotes_the_rest():
    X, y = np.arange(40.0)[:, None] + 1.7e9, np.arange(40) >= 20
    model = AdaBoostClassifier().fit(X, y)
    assert (len(model), model.score(X, y), model.certificate_.ok) == (1, 1, True)
    assert model.certificate_.value < 1 / 40
    X, y = rings(60)
    model = AdaBoostClassifier(DecisionTreeClassifier(max_depth=5), random_state=0).fit(X, y)
    assert 1 < len(model) < 50
    assert (model.predict(rings()[0]) == model[-1].predict(rings()[0])).all()
    assert model.certificate_.value < 1 / 60


@pytest.mark.parametrize("learner", [None, DummyClassifier(strategy="constant", constant=1)])
def test_a_first_learner_at_chance_gets_no_vote_and_no_certificate(learner):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    with pytest.warns(NotCertifiedWarning, match="1 or more says nothing.*no better than chance"):
        model = AdaBoostClassifier(learner).fit(X, y)
    assert (model.predict_proba(X) == 0.5).all()


def test_a_later_learner_at_chance_is_dropped():
    model = AdaBoostClassifier().fit(np.zeros((10, 1)), np.arange(10) < 3)
    assert len(model) == 1
    np.testing.assert_allclose(model.predict_proba([[0]]), [[0.7, 0.3]])


def test_a_huge_learning_rate_stays_finite_and_is_not_certified():
    X, y = rings()
    with pytest.warns(NotCertifiedWarning, match="Lower learning_rate"):
        model = AdaBoostClassifier(n_estimators=200, learning_rate=30).fit(X, y)
    assert np.isfinite(model.predict_log_proba(X)).all()


@pytest.mark.parametrize("edit", [lambda a: -a, lambda a: 9 * a, lambda a: 0 * a, np.nan.__mul__])
def test_edited_votes_are_not_certified(edit):
    X, y = rings()
    model = AdaBoostClassifier().fit(X, y)
    model.estimator_weights_[:] = [edit(vote) for vote in model.estimator_weights_.tolist()]
    assert not verify(model, X, y).ok


def test_verify_trusts_neither_stored_errors_nor_leaves_nor_labels():
    X, y = rings()
    model = AdaBoostClassifier().fit(X, y)
    model.estimator_errors_[:] = 0
    assert verify(model, X, y) == model.certificate_
    assert verify(model, X, y, tol=0.3).status == "undecided"
    assert verify(model, X, y, tol=0.001).status == "refuted"
    assert not verify(model, X, 1 - y).ok
    for member in model:
        member.nodes_["value"] = 1 - member.nodes_["value"]
    assert not verify(model, X, y).ok


def test_weights_are_repeated_rows_at_any_scale():
    X, y = rings(100)
    times = np.random.default_rng(0).integers(4, size=100)
    model = AdaBoostClassifier(n_estimators=20, random_state=0)
    expected = model.fit(X.repeat(times, 0), y.repeat(times)).decision_function(X)
    for scale in (1, 1 / times.sum(), 1e-300, 1e200):
        np.testing.assert_allclose(model.fit(X, y, times * scale).decision_function(X), expected)


def test_a_learner_without_weights_gets_samples():
    (X, y), stump = rings(), make_pipeline(tree.DecisionTreeClassifier(max_depth=1))
    model = AdaBoostClassifier(stump, n_estimators=30, random_state=0).fit(X, y)
    assert model.score(X, y) > stump.fit(X, y).score(X, y) + 0.15
    assert verify(model, X, y).ok


def test_stumps_take_categories_and_gaps():
    table = pd.DataFrame({"x": [1, 2, np.nan, 4] * 3, "c": list("aaaabbbbcccc")})
    y = np.where(table.x.isna() | (table.c == "b"), "yes", "no")
    assert (AdaBoostClassifier().fit(table, y).predict(table) == y).all()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_estimators", 0),
        ("learning_rate", 0),
        ("algorithm", "SAMME.R"),
        ("estimator", tree.DecisionTreeRegressor()),
        ("estimator", DecisionTreeClassifier),
    ],
)
def test_bad_parameters_are_refused_by_name(name, value):
    with pytest.raises(ValueError, match=name):
        AdaBoostClassifier(**{name: value}).fit(*rings())


@may_be_undecided
@pytest.mark.parametrize("scale", [1, 1e-300])
def test_the_bound_is_never_below_the_exact_product(scale):
    """Without its allowance for rounding, about half of these would be."""
    X, y = rings(40)
    for seed in range(10):
        weight = scale * np.random.default_rng(seed).random(40)
        model = AdaBoostClassifier(n_estimators=6, learning_rate=0.2 * seed + 0.2).fit(X, y, weight)
        wrong = margins(model, X, y)[0]
        with mpmath.workdps(60):
            votes = [mpmath.mpf(vote) for vote in model.estimator_weights_[: len(wrong)]]
            losses = [mpmath.exp(mpmath.fdot(votes, row - 0.5)) for row in wrong.T]
            exact = mpmath.fdot(losses, weight) / mpmath.fsum(weight)
            assert exact <= model.certificate_.value < exact * (1 + 1e-10)


@may_be_undecided
@pytest.mark.parametrize("rate", [1, 30])
def test_the_certificate_is_ascii(rate):
    assert repr(AdaBoostClassifier(learning_rate=rate).fit(*rings()).certificate_).isascii()


@may_be_undecided
@pytest.mark.parametrize(("n_classes", "rate"), [(2, 1.0), (3, 0.5)])
def test_the_table_of_row_weights_is_the_textbook_loop(n_classes, rate):
    X, y = rings(60, n_classes)
    given = np.random.default_rng(0).random(60)
    model = AdaBoostClassifier(n_estimators=6, learning_rate=rate).fit(X, y, given)
    table, weight, expected = model.row_weights(X, y, given), given / given.sum(), []
    for t in range(1, 7):
        wrong = tree.DecisionTreeClassifier(max_depth=1).fit(X, y, weight).predict(X) != y
        error = weight[wrong].sum()
        vote = rate * np.log((1 - error) / error * (n_classes - 1))
        expected += [(t, i, weight[i], wrong[i], error, vote) for i in range(60)]
        weight = weight * np.exp(vote * wrong)
        weight /= weight.sum()
    assert table.columns == ["round", "row", "weight", "wrong", "error", "vote"]
    np.testing.assert_allclose(table.to_numpy(), expected)


def test_one_class_is_certain():
    X, _ = rings(20)
    assert AdaBoostClassifier().fit(X, np.ones(20)).predict_proba(X).tolist() == [[1]] * 20


@may_be_undecided
@pytest.mark.parametrize("form", [sparse.csc_matrix, lambda X: X.reshape(20, 1, 3)])
def test_another_learner_gets_the_rows_in_the_callers_form(form):
    class Remembering(DummyClassifier):
        def fit(self, X, y, sample_weight=None):
            self.form_ = type(X), X.ndim
            return super().fit(X, y, sample_weight)

    X, y = rings(20)
    for model in (AdaBoostClassifier(Remembering()), BaggingClassifier(Remembering(), 2)):
        assert model.fit(form(X), y)[0].form_ == (type(form(X)), form(X).ndim)
        assert verify(model, form(X), y).value == model.certificate_.value
