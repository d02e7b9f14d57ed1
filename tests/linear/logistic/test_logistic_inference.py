import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse

from tests.linear.oracles import classification
from tightfit import LogisticRegression, NotCertifiedWarning, load, save
from tightfit.storage.migrations import migrate_format_1


def summary(X, y, weight=None, **options):
    return (
        LogisticRegression(C=np.inf, **options)
        .fit(X, y, weight)
        .summary(0.9, "robust" if weight is None else "counts")
    )


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("intercept", [True, False])
def test_agrees_with_statsmodels(classes, intercept):
    X, y, _ = classification(0, n=200, classes=classes)
    X = X * [10, 1, 0.1, 1] + 1
    kind = sm.Logit if classes == 2 else sm.MNLogit
    peer = kind(y, sm.add_constant(X) if intercept else X).fit(disp=False)
    ours = summary(X, y, fit_intercept=intercept)
    np.testing.assert_allclose(ours.estimate, peer.params.T.ravel(), atol=1e-7)
    np.testing.assert_allclose(ours.stderr, peer.bse.T.ravel(), rtol=1e-7)
    np.testing.assert_allclose(ours.p_value, peer.pvalues.T.ravel(), rtol=1e-5)
    np.testing.assert_allclose(ours.lower, peer.conf_int(0.1)[..., 0].ravel(), atol=1e-6)
    assert ours.log_likelihood == pytest.approx(peer.llf)
    if intercept:
        assert (ours.aic, ours.bic) == pytest.approx((peer.aic, peer.bic))
        assert ours.figures["pseudo_r_squared"] == pytest.approx(peer.prsquared)
        assert ours.figures["likelihood_ratio_p_value"] == pytest.approx(peer.llr_pvalue, rel=1e-4)


def test_units_offsets_sparsity_and_repeats_change_no_test():
    X, y, _ = classification(0, n=200, classes=3)
    counts = np.random.default_rng(0).integers(4, size=len(y))
    expected = summary(X.repeat(counts, axis=0), y.repeat(counts))
    found = summary(sparse.csr_array((X + 1e6) * [1e200, 1, 1e-200, 1]), y, counts)
    slopes = ["intercept" not in name for name in found.names]
    np.testing.assert_allclose(found.statistic[slopes], expected.statistic[slopes], atol=1e-6)
    assert found.bic == pytest.approx(expected.bic)


def test_dependent_columns_have_no_standard_error():
    X, y, _ = classification(0)
    plain, found = summary(X, y), summary(np.c_[X, X[:, 0], np.zeros(len(y))], y)
    assert np.flatnonzero(np.isnan(found.stderr)).tolist() == [1, 5, 6]
    np.testing.assert_allclose(found.stderr[[0, 2, 3, 4]], plain.stderr[[0, 2, 3, 4]])
    assert found.aic == pytest.approx(plain.aic)
    levels = summary(np.c_[X, np.eye(2)[np.arange(len(y)) % 2]], y)
    assert np.flatnonzero(np.isnan(levels.stderr)).tolist() == [0, 5, 6]


def test_it_names_columns_and_survives_saving(tmp_path):
    X, y, _ = classification(0, d=2, classes=3)
    frame, labels = pd.DataFrame(X, columns=["age", "dose"]), np.array(["a", "b", "c"])[y]
    model = LogisticRegression(penalty=None).fit(frame, labels)
    assert model.summary().names[:4] == ("b: (intercept)", "b: age", "b: dose", "c: (intercept)")
    save(model, tmp_path / "model")
    assert load(tmp_path / "model").summary().to_dict() == model.summary().to_dict()
    model._likelihood_["stderr"] = np.ones(3)
    with pytest.raises(ValueError, match="do not fit"):
        model._check_state()


def test_penalised_and_separable_fits_are_refused():
    X, y, _ = classification(0)
    model = LogisticRegression(C=np.inf).fit(X, y)
    with pytest.raises(ValueError, match="without a penalty"):
        model.set_params(C=1).fit(X, y).summary()
    with pytest.warns(NotCertifiedWarning):
        model.set_params(C=np.inf).fit(X, X[:, 0] > 0)
    with pytest.raises(ValueError, match="no optimum exists"):
        model.summary()


def test_balanced_classes_on_noise_give_five_per_cent_of_small_p_values():
    r, p_values = np.random.default_rng(0), []
    for _ in range(100):
        X, y = r.normal(size=(1000, 8)), r.random(1000) < 0.03
        model = LogisticRegression(C=np.inf, class_weight="balanced").fit(X, y)
        p_values.append(model.summary().p_value[1:])
    assert 0.03 < np.mean(np.array(p_values) < 0.05) < 0.07


@pytest.mark.parametrize("classes", [2, 3])
def test_the_sandwich_sums_the_newton_steps_that_leave_each_row_out(classes):
    X, y, weight = classification(0, n=120, d=1, classes=classes)
    model = LogisticRegression(C=np.inf).fit(X, y, weight)
    table, gradients, hessians = model.summary(), [], []
    rows = sm.add_constant(X), np.eye(classes)[y, 1:], model.predict_proba(X)[:, 1:], weight
    for x, label, p, w in zip(*rows, strict=True):
        gradients.append(w * np.kron(p - label, x))
        hessians.append(w * np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)))
    steps = np.linalg.solve(sum(hessians) - np.array(hessians), np.array(gradients)[..., None])
    np.testing.assert_allclose(table.stderr, np.linalg.norm(steps[..., 0], axis=0), rtol=1e-7)
    assert "likelihood_ratio" not in table.figures


@pytest.mark.parametrize("equal", [False, True])
def test_the_scale_of_the_weights_changes_nothing(equal):
    X, y, weight = classification(0, classes=3)
    weight = np.ones(len(y)) if equal else weight
    one, ten = (LogisticRegression(C=np.inf).fit(X, y, k * weight).summary() for k in (1, 10))
    np.testing.assert_allclose(ten.stderr, one.stderr)
    assert (ten.n_rows, ten.bic, ten.figures) == (
        90,
        pytest.approx(one.bic),
        pytest.approx(one.figures),
    )


def test_a_format_1_summary_is_never_silently_taken_for_a_robust_one():
    X, y, _ = classification(0)
    model = LogisticRegression(C=np.inf, class_weight="balanced").fit(X, y)
    expected = model.summary(weights="counts").to_dict()
    for name in ("robust_stderr", "weights_vary", "mean_weight"):
        del model._likelihood_[name]
    migrate_format_1(LogisticRegression, model.get_params(), vars(model))
    model._check_state()
    assert model.summary(weights="counts").to_dict() == expected
    with pytest.raises(ValueError, match="format 1"):
        model.summary()
    assert "far too small" in str(model.summary(weights="counts"))
    model.class_weight, model._likelihood_["n_rows"] = None, 90.0
    with pytest.warns(UserWarning, match="format 1"):
        assert "assume no weights" in str(model.summary())
