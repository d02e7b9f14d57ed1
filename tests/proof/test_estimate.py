import numpy as np
import pytest
from scipy import sparse, stats
from sklearn.metrics import r2_score

from tightfit.core.fingerprint import fingerprint, row_keys
from tightfit.proof.estimate import accuracy_estimate, mean_estimate, r2_estimate


@pytest.mark.parametrize("unit", [1, 10, 0.3])
def test_a_mean_has_students_interval_at_any_scale_of_weights(unit):
    losses, weight = np.array([3.0, 5, 4, 9, np.nan]), unit * np.array([1.0, 1, 1, 1, 0])
    expected = stats.ttest_1samp(losses[:4], 0).confidence_interval()
    found = mean_estimate(losses, weight, "loss", "validation")
    assert found.details["interval"] == pytest.approx(tuple(expected))
    assert "the validation loss is 5.25" in str(found)


@pytest.mark.parametrize("right", [0, 7, 20])
def test_accuracy_has_wilsons_interval_at_any_scale_of_weights(right):
    expected = stats.binomtest(right, 20).proportion_ci(method="wilson")
    found = accuracy_estimate(np.arange(20) < right, np.full(20, 1e-3), "given")
    assert found.details["interval"] == pytest.approx(tuple(expected))


def test_the_interval_of_r2_covers_the_truth():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(300):
        signal, noise = rng.normal(size=(2, 300))
        weight = rng.random(300)
        found = r2_estimate(signal + noise, signal, weight, "given")
        covered += found.details["interval"][0] < 0.5 < found.details["interval"][1]
    assert found.value == pytest.approx(r2_score(signal + noise, signal, sample_weight=weight))
    assert 0.91 < covered / 300 < 0.98


def test_a_fingerprint_names_the_weighted_rows_and_nothing_else():
    X, y = np.array([[0.0, 1], [np.nan, 2], [3, -0.0]]), np.array([1, 0, 1])

    def name(X, y, weight):
        return fingerprint(row_keys(X, y), np.array(weight, float))

    original = name(X, y, [2, 1, 0])
    assert name(X[[1, 0, 0]].astype("f"), y[[1, 0, 0]], [1, 1, 1]) == original
    assert name(sparse.csr_array(X), y, [2, 1, 0]) == original
    others = (X[:, ::-1], y, [2, 1, 0]), (X, 1 - y, [2, 1, 0]), (X, y, [2, 1.5, 0])
    assert original not in {name(*other) for other in others}
