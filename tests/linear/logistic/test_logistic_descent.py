"""Gradient and mini-batch descent, and the history of every solver."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer

from tests.linear.oracles import brackets, classification
from tightfit import LogisticRegression, NotCertifiedWarning, verify


@pytest.mark.parametrize("solver", ["gd", "sgd"])
@pytest.mark.parametrize("options", [{}, {"C": np.inf}, {"l1_ratio": 1, "C": 0.1}])
@pytest.mark.parametrize(("classes", "form"), [(2, sparse.csr_array), (3, np.asarray)])
def test_descent_reaches_newtons_optimum_in_mixed_units(solver, options, classes, form):
    X, y, weight = classification(0, classes=classes)
    X = form(X * [1e6, 1, 1e-3, 1] + 100)
    newton = LogisticRegression(**options).fit(X, y, weight)
    model = LogisticRegression(solver=solver, random_state=0, **options).fit(X, y, weight)
    assert brackets(model.certificate_, newton.certificate_.primal)
    np.testing.assert_array_equal(model.coef_ == 0, newton.coef_ == 0)


@pytest.mark.parametrize("solver", ["lbfgs", "gd", "sgd"])
@pytest.mark.parametrize("ratio", [0, 0.5])
def test_history_falls_to_the_certificate(solver, ratio):
    X, y, _ = classification(0)
    model = LogisticRegression(solver=solver, l1_ratio=ratio, random_state=0).fit(X, y)
    history, primal = model.history_, model.certificate_.primal
    assert {len(column) for column in history.values()} == {model.n_iter_[0] + 1}
    assert history["primal"][0] == pytest.approx(-np.log(np.bincount(y) / len(y))[y].sum())
    assert history["primal"][-1] == pytest.approx(primal, rel=1e-12)
    assert np.diff(history["primal"]).max() <= 1e-13 * primal
    assert np.diff(history["passes"]).min() >= 1
    assert history["dual"][-1] == model.certificate_.dual


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_falling_short_warns(solver):
    X, y = load_breast_cancer(return_X_y=True)
    with pytest.warns(NotCertifiedWarning, match="raise max_iter, or leave solver"):
        model = LogisticRegression(solver=solver, max_iter=10, random_state=0).fit(X, y)
    assert verify(model, X, y).status == "refuted"


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_separable_data_has_no_optimum(solver):
    X, y = np.arange(20.0)[:, None], np.arange(20) > 14
    with pytest.warns(NotCertifiedWarning, match="no optimum exists"):
        LogisticRegression(solver=solver, C=np.inf, random_state=0).fit(X, y)


def test_the_seed_and_the_batch_size_set_the_path():
    def path(**options):
        model = LogisticRegression(solver="sgd", **options).fit(*classification(0))
        return model.history_["primal"].tolist()

    assert path(random_state=0, n_jobs=1) == path(random_state=0, n_jobs=2)
    assert path(random_state=1) != path(random_state=0) != path(random_state=0, batch_size=1)
    with pytest.raises(ValueError, match="batch_size"):
        path(batch_size=0)
