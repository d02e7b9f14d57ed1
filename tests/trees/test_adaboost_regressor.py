import numpy as np
import pytest
from sklearn import ensemble
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from tightfit import AdaBoostRegressor

X, Y = make_friedman1(1300, noise=1, random_state=0)
TRAIN, TEST = (X[:300], Y[:300]), (X[300:], Y[300:])


# Samples are drawn, so weights equal repeated rows here only because the first learner is perfect.
@parametrize_with_checks([AdaBoostRegressor(n_estimators=5, random_state=0, n_jobs=1)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_the_score_is_scikit_learns(loss):
    ours, theirs = (
        kind(loss=loss, random_state=0).fit(*TRAIN).score(*TEST)
        for kind in (AdaBoostRegressor, ensemble.AdaBoostRegressor)
    )
    assert ours == pytest.approx(theirs, abs=0.03)


@pytest.mark.parametrize("learner", [None, LinearRegression(), KNeighborsRegressor()])
def test_votes_and_medians_follow_druckers_rule(learner):
    rows, y = TRAIN
    model = AdaBoostRegressor(learner, n_estimators=12, learning_rate=0.5, random_state=0)
    each = np.array([one.predict(rows) for one in model.fit(rows, y)][: model.n_voters_[-1]])
    weight, votes = np.ones(len(y)), model.estimator_weights_[: len(each)]
    for predicted, vote in zip(each, votes, strict=True):
        loss = np.abs(predicted - y) / np.abs(predicted - y).max()
        beta = 1 / (1 / np.average(loss, weights=weight) - 1)
        assert vote == pytest.approx(-0.5 * np.log(beta))
        weight *= beta ** (0.5 * (1 - loss))
    medians = np.quantile(each, 0.5, axis=0, weights=votes, method="inverted_cdf")
    np.testing.assert_allclose(model.predict(rows), medians)


def test_the_training_error_never_climbs():
    """On these rows it does in the plain algorithm, as the weights gather on a few wild targets."""
    rows, y = X[:300], Y[:300] + np.random.default_rng(0).standard_t(2, 300)
    plain = ensemble.AdaBoostRegressor(n_estimators=60, random_state=0).fit(rows, y)
    assert np.diff(list(plain.staged_score(rows, y))).min() < -0.01
    model = AdaBoostRegressor(n_estimators=60, random_state=0).fit(rows, y)
    scores = list(model.staged_score(rows, y))
    assert np.diff(scores).min() >= 0
    assert scores[0] < scores[-1] == pytest.approx(model.certificate_.value)
    assert model.set_params(n_estimators=9).fit(rows, y).score(rows, y) == scores[8]


def test_counts_of_learners_that_do_not_exist_are_refused():
    model = AdaBoostRegressor(n_estimators=3, random_state=0).fit(*TRAIN)
    model.n_voters_[-1] = 4
    with pytest.raises(ValueError, match="n_voters_"):
        model._check_state()


def test_the_table_of_row_weights_is_druckers_loop_also_in_rounds_that_lost_their_vote():
    X, y = TRAIN
    model = AdaBoostRegressor(n_estimators=30, learning_rate=2, loss="square", random_state=0)
    model.fit(X, y).set_params(loss="linear", learning_rate=1)
    table, weight = model.row_weights(X, y), np.full(len(y), 1 / len(y))
    assert model.n_voters_[-1] < len(model) - 1
    for t, member in enumerate(model):
        missed, own = np.abs(member.predict(X) - y), table.filter(round=t + 1)
        loss = (missed / missed.max()) ** 2
        error = weight @ loss
        np.testing.assert_allclose(own.select("weight", "loss"), np.c_[weight, loss])
        np.testing.assert_allclose(own["error"], model.estimator_errors_[t])
        weight = weight * (error / (1 - error)) ** (2 * (1 - loss))
        weight /= weight.sum()
