from functools import partial

import numpy as np
import pytest
from sklearn import decomposition, manifold
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder

from tightfit import (
    PCA,
    LinearDiscriminantAnalysis,
    LogisticRegression,
    Ridge,
    export_proof,
    load,
    optimum_bounds,
    save,
    verify,
)

X = np.random.default_rng(0).normal(size=(80, 4)) * [4, 3, 2, 1]
Y = X @ [1, 2, 3, 4] + np.random.default_rng(1).normal(size=80)
CODES = (abs(X) * 2).round()
FOLDS = KFold(shuffle=True, random_state=0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "step",
    [
        TargetEncoder(cv=FOLDS),
        make_column_transformer((TargetEncoder(cv=FOLDS), [0]), remainder="passthrough"),
        decomposition.NMF(3, max_iter=5, random_state=0),
        manifold.LocallyLinearEmbedding(random_state=0),
    ],
)
def test_a_step_that_gives_other_values_while_fitting_gives_them_again(step):
    pipeline = make_pipeline(step, Ridge(1e-3)).fit(CODES, Y)
    assert verify(pipeline, CODES, Y).ok
    for end in optimum_bounds(pipeline, CODES, Y).coef:
        assert end == pytest.approx(pipeline[-1].coef_, rel=1e-6)


def test_an_offset_does_not_hide_that_a_step_gives_other_values():
    y = Y + 1e11
    assert verify(make_pipeline(TargetEncoder(cv=FOLDS), Ridge()).fit(CODES, y), CODES, y).ok


class WeightedCentre(BaseEstimator):
    def fit(self, X, y, sample_weight):
        self.mean_ = np.average(X, axis=0, weights=sample_weight)
        return self

    def fit_transform(self, X, y, sample_weight):
        return self.fit(X, y, sample_weight).transform(X)

    def transform(self, X):
        return X - self.mean_


def test_a_step_that_cannot_be_fitted_again_does_not_stop_the_check():
    pipeline = Pipeline([("centre", WeightedCentre()), ("ridge", Ridge())])
    pipeline.fit(X, Y, centre__sample_weight=abs(Y))
    assert optimum_bounds(pipeline, X, Y).coef[0] == pytest.approx(pipeline[-1].coef_)
    pipeline[-1].coef_ *= 2
    assert verify(pipeline, X, Y).status == "undecided"


@pytest.mark.parametrize("kind", [StandardScaler, partial(decomposition.PCA, svd_solver="full")])
def test_a_step_that_works_in_place_leaves_the_callers_rows_alone(kind):
    pipeline, rows = make_pipeline(kind(copy=False), Ridge()).fit(X.copy(), Y), X.copy()
    pipeline[-1].coef_ *= 2
    assert verify(pipeline, rows, Y).status == "refuted"
    assert (rows == X).all()


@pytest.mark.parametrize("between", ["passthrough", PCA(2)])
def test_rows_that_cannot_be_rebuilt_are_not_blamed_on_a_later_step(between, tmp_path):
    pipeline = make_pipeline(TargetEncoder(cv=FOLDS), between, Ridge()).fit(CODES, Y)
    given = pipeline, CODES[np.argsort(Y)], np.sort(Y)
    found = verify(*given)
    assert found.status == "undecided"
    assert "'targetencoder' may give other values" in str(found)
    for prove in (optimum_bounds, partial(export_proof, folder=tmp_path)):
        with pytest.raises(ValueError, match="'targetencoder' may give other values"):
            prove(*given)


@pytest.mark.parametrize(
    "step",
    [decomposition.PCA(2), TfidfTransformer(), make_column_transformer((OneHotEncoder(), [0]))],
)
def test_a_poor_model_is_refuted_after_a_step_whose_values_agree(step):
    pipeline = make_pipeline(step, Ridge()).fit(CODES, Y)
    pipeline[-1].coef_ *= 2
    assert verify(pipeline, CODES, Y).status == "refuted"


@pytest.mark.parametrize("kind", [PCA, decomposition.PCA])
def test_a_pipeline_is_no_better_than_its_worst_step(kind):
    pipeline = make_pipeline(make_pipeline(kind(2)), Ridge()).fit(X, Y)
    assert verify(pipeline, X, Y).ok
    pipeline[0][0].components_ = np.eye(4)[2:]
    pipeline[-1].fit(pipeline[0].transform(X), Y)
    found = verify(pipeline, X, Y)
    assert found.status == "refuted"
    assert found.details["steps"] == {"pipeline__pca": "refuted", "ridge": "certified"}
    assert "the step 'pipeline__pca'" in str(found)


def test_a_step_with_no_check_is_named_as_not_covered():
    found = verify(make_pipeline(StandardScaler(), "passthrough", Ridge()).fit(X, Y), X, Y)
    assert found.ok
    assert "Not covered: the step 'standardscaler' (StandardScaler)" in str(found)


@pytest.mark.parametrize("weighted", [["last"], ["first", "last"]])
def test_a_step_may_or_may_not_have_had_the_weights(weighted):
    weight = np.arange(80.0) + 1
    pipeline = Pipeline([("first", LinearDiscriminantAnalysis()), ("last", LogisticRegression())])
    pipeline.fit(X, Y > 0, **{f"{name}__sample_weight": weight for name in weighted})
    assert verify(pipeline, X, Y > 0, sample_weight=weight).ok


def test_a_model_cannot_set_its_own_bar(tmp_path):
    model = LogisticRegression().fit(X, Y > 0)
    model.coef_ *= -1
    save(model.set_params(tol=1), tmp_path / "model")
    found = verify(load(tmp_path / "model"), X, Y > 0)
    assert (found.status, found.tol) == ("refuted", 1e-6)
    assert "1e-06, the class's default; the model's own is 1" in str(found)
    assert "0.01, as asked; the model's own is 1" in str(verify(model, X, Y > 0, tol=0.01))


class HalfSampler(BaseEstimator):
    """Has the methods of imbalanced-learn's samplers."""

    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit_resample(self, X, y):
        kept = np.random.default_rng(self.random_state).random(len(y)) < 0.5
        return X[kept], y[kept]


def test_a_sampler_draws_the_training_rows_again_if_it_has_a_seed():
    model = Ridge().fit(*HalfSampler(0).fit_resample(X, Y))
    found = verify(Pipeline([("half", HalfSampler(0)), ("ridge", model)]), X, Y)
    assert found.ok
    assert "the step 'half' (HalfSampler)" in found.details["not_covered"]
    with pytest.raises(TypeError, match=r"HalfSampler.*random_state"):
        verify(Pipeline([("half", HalfSampler()), ("ridge", model)]), X, Y)
