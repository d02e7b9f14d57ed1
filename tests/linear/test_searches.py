"""The estimators that choose their penalty, and the ridge classifier, beside scikit-learn's."""

import numpy as np
import pytest
import sklearn
from sklearn import linear_model
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import GroupKFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.linear.oracles import classification, regression
from tightfit import (
    ElasticNetCV,
    Lasso,
    LassoCV,
    LogisticRegression,
    LogisticRegressionCV,
    RidgeClassifier,
    RidgeCV,
    load,
    save,
    to_sklearn,
    verify,
)

close = np.testing.assert_allclose


@parametrize_with_checks(
    [ElasticNetCV(alphas=3, cv=3), LogisticRegressionCV(Cs=[0.1, 1], cv=2), RidgeClassifier()]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("ratio", [0.3, [0.2, 0.9]])
def test_the_elastic_nets_search_is_scikit_learns(ratio):
    X, y, weight = regression(0)
    options = {"l1_ratio": ratio, "alphas": [1, 0.1, 0.01], "cv": 3}
    ours = ElasticNetCV(**options).fit(X, y, weight)
    peer = linear_model.ElasticNetCV(**options, tol=1e-12).fit(X, y, weight)
    for name in ("alpha_", "l1_ratio_", "alphas_", "mse_path_", "coef_"):
        close(getattr(ours, name), getattr(peer, name), atol=1e-4)
        assert np.shape(getattr(ours, name)) == np.shape(getattr(peer, name))
    assert verify(ours, X, y, sample_weight=weight).ok


def test_each_ratio_starts_where_every_coefficient_is_zero():
    X, y, _ = regression(0)
    largest = np.abs((y - y.mean()) @ X).max() / len(y)
    close(ElasticNetCV(l1_ratio=[0.5, 1], alphas=2).fit(X, y).alphas_[:, 0], [2 * largest, largest])
    with pytest.raises(ValueError, match="alphas must be a list where l1_ratio is 0"):
        ElasticNetCV(l1_ratio=0).fit(X, y)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_logistic_search_scores_as_separate_fits_do(classes):
    X, codes, _ = classification(0, classes=classes)
    y, Cs, ratios = np.array(list("abc"))[codes], [0.05, 1], [0, 0.5]
    options = {"Cs": Cs, "l1_ratios": ratios, "cv": 3, "scoring": "neg_log_loss"}
    model = LogisticRegressionCV(**options).fit(X, y)
    scores = np.array(
        [
            [
                cross_val_score(
                    LogisticRegression(C=C, l1_ratio=ratio),
                    X,
                    y,
                    cv=StratifiedKFold(3),
                    scoring="neg_log_loss",
                )
                for ratio in ratios
            ]
            for C in Cs
        ]
    )
    close(model.scores_["b"], scores.transpose(2, 0, 1), atol=1e-3)
    C, ratio = np.unravel_index(scores.mean(axis=2).argmax(), (2, 2))
    close(
        model.coef_, LogisticRegression(C=Cs[C], l1_ratio=ratios[ratio]).fit(X, y).coef_, atol=1e-5
    )
    assert model.coefs_paths_["b"].shape == (3, 2, 2, 5)
    assert model.score(X, y) == pytest.approx(-log_loss(y, model.predict_proba(X)))
    assert verify(model, X, y).ok
    averaged = LogisticRegressionCV(**options, refit=False, use_legacy_attributes=False).fit(X, y)
    assert averaged.coefs_paths_.shape == (3, 2, 2, len(model.coef_), 5)
    assert averaged.certificate_.status == "refuted"


def test_a_fold_may_lack_a_class():
    X, codes, _ = classification(0)
    y, rows = np.array(["no", "yes"])[codes], np.arange(len(codes))
    cv = [(rows, rows[codes == 0])]
    for scoring in ("neg_log_loss", "neg_brier_score"):
        model = LogisticRegressionCV(Cs=[1], cv=cv, scoring=scoring).fit(X, y)
        assert -1 < model.scores_["yes"].item() < 0


@pytest.mark.parametrize("classes", [2, 3])
def test_the_ridge_classifier_is_scikit_learns(classes):
    X, y, weight = classification(0, classes=classes)
    ours, peer = (
        kind(2.0, class_weight={0: 3}).fit(X, y, weight)
        for kind in (RidgeClassifier, linear_model.RidgeClassifier)
    )
    close(ours.decision_function(X), peer.decision_function(X), atol=1e-12, strict=True)
    assert verify(ours, X, y, sample_weight=weight).ok
    assert verify(ours, X, y).status == "refuted"


@pytest.mark.parametrize("kind", [RidgeCV, LassoCV, ElasticNetCV, LogisticRegressionCV])
def test_a_pipeline_routes_groups_to_the_splitter(kind):
    X, y, _ = classification(0)
    groups = np.arange(len(y)) % 3
    direct = kind(cv=list(GroupKFold(3).split(X, y, groups))).fit(X, y)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(FunctionTransformer(), kind(cv=GroupKFold(3))).fit(
            X, y, groups=groups
        )
    np.testing.assert_array_equal(routed[-1].coef_, direct.coef_)


@pytest.mark.parametrize(
    ("model", "name", "value"),
    [
        (ElasticNetCV(l1_ratio=[0.5, 1], alphas=[0.1], cv=2), "l1_ratio_", 1.5),
        (ElasticNetCV(alphas=[0.1], cv=2), "l1_ratio", 1.5),
        (LassoCV(alphas=[0.1], cv=2), "alpha_", -1.0),
        (LogisticRegressionCV(Cs=[1], cv=2), "l1_ratio_", 1.5),
        (LogisticRegressionCV(Cs=[1], cv=2), "C_", -1.0),
        (LogisticRegressionCV(Cs=[1], cv=2), "intercept_scaling", -1.0),
    ],
)
def test_a_negative_penalty_is_not_verified(model, name, value):
    X, y, _ = classification(0)
    setattr(model.fit(X, y), name, value)
    with pytest.raises(ValueError, match=f"{name} must be"):
        verify(model, X, y)


def test_a_lasso_is_judged_as_one_whatever_ratio_it_states():
    X, y, _ = regression(0)
    model, other = LassoCV(alphas=[0.1], cv=2).fit(X, y), ElasticNetCV(alphas=[0.1], cv=2).fit(X, y)
    model.coef_, model.intercept_, model.l1_ratio_ = other.coef_, other.intercept_, 0.5
    assert verify(model, X, y).status == "refuted"


@pytest.mark.parametrize("count", [2, 3])
def test_the_ridge_classifier_takes_several_labels(count, tmp_path):
    X, _, weight = classification(0)
    labels = X[:, :count] + X[:, -1:] > 0
    save(RidgeClassifier().fit(X, labels, weight), tmp_path / "model")
    ours, peer = load(tmp_path / "model"), linear_model.RidgeClassifier()
    peer.fit(X, labels.astype(int), weight)
    close(ours.decision_function(X), peer.decision_function(X), atol=1e-12, strict=True)
    np.testing.assert_array_equal(ours.predict(X), peer.predict(X) > 0, strict=True)
    np.testing.assert_array_equal(to_sklearn(ours).predict(X), peer.predict(X))
    assert verify(ours, X, labels, sample_weight=weight).ok
    assert verify(ours, X, ~labels, sample_weight=weight).status == "refuted"
    assert ours.fit(X, labels[:, 0]).predict(X).shape == (len(X),)
    with pytest.raises(ValueError, match="only 0 and 1"):
        ours.fit(X, 2 * labels)


def test_folds_of_one_row_are_scored_by_their_squared_error():
    X, y, _ = regression(0, 12)
    ours, exact = (RidgeCV([0.01, 1, 100], cv=cv).fit(X, y) for cv in (12, None))
    close([ours.alpha_, ours.best_score_], [exact.alpha_, exact.best_score_])


@pytest.mark.parametrize("classes", [2, 3])
def test_the_brier_score_knows_the_classes_that_a_fold_lacks(classes):
    X, y, _ = classification(0, classes=classes)
    test = np.flatnonzero(y == 0)[:5]
    train = np.setdiff1d(range(len(y)), test)
    search = LogisticRegressionCV(Cs=[1], cv=[(train, test)], scoring="neg_brier_score").fit(X, y)
    p = LogisticRegression().fit(X[train], y[train]).predict_proba(X[test])
    expected = ((p - np.eye(classes)[0]) ** 2).sum(axis=1).mean() / (2 if classes == 2 else 1)
    close(search.scores_[1], [[-expected]], rtol=1e-2)


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("kind", [LassoCV, LogisticRegressionCV, RidgeCV])
def test_groups_are_refused_by_folds_that_would_mix_them(kind, cv):
    with pytest.raises(ValueError, match="keeps the groups apart"):
        kind(cv=cv).fit(np.eye(12), np.arange(12) % 2, groups=np.arange(12) % 3)


def test_a_scorer_that_declines_weights_gets_none():
    X, y, weight = regression(0, 40, 3)
    labels, split = y > np.median(y), [(np.arange(20), np.arange(20, 40))]
    even = np.r_[weight[:20], np.ones(20)]
    with sklearn.config_context(enable_metadata_routing=True):
        r2, auc = (get_scorer(s).set_score_request(sample_weight=False) for s in ("r2", "roc_auc"))
        ridge = [RidgeCV(scoring=r2, cv=split).fit(X, y, w).best_score_ for w in (weight, even)]
        model = LogisticRegressionCV(Cs=2, scoring=auc, cv=split, use_legacy_attributes=False)
        logistic = [model.fit(X, labels, w).scores_ for w in (weight, even)]
        with pytest.raises(TypeError, match="declines it"):
            model.score(X, labels, weight)
    close(*ridge)
    close(*logistic)


@pytest.mark.parametrize("kind", [Lasso, LassoCV, LogisticRegression, RidgeClassifier])
def test_a_tolerance_of_zero_is_the_tightest(kind):
    X, y, _ = regression(0, 40, 3)
    y = (y > np.median(y)) ^ (np.arange(40) % 5 == 0)
    model = kind(tol=0).fit(X, y)
    assert model.certificate_.ok
    assert model.certificate_.tol == 1e-12
    assert verify(model, X, y).ok
