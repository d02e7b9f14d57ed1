import json

import numpy as np
import pytest

from tightfit import LinearKernel, PolynomialKernel, RBFKernel, SigmoidKernel, check_mercer

X = np.random.default_rng(0).normal(size=(60, 3))


@pytest.mark.parametrize(
    "kernel", ["rbf", LinearKernel(), RBFKernel() * PolynomialKernel(), lambda A, B: A @ B.T + 1]
)
def test_valid_kernels_pass_with_the_warning_that_a_sample_is_no_proof(kernel):
    found = check_mercer(kernel, X * [1e4, 1, 1e-3])
    assert found.ok
    assert "does not prove" in str(found)


@pytest.mark.parametrize(
    "kernel", [SigmoidKernel(), PolynomialKernel(2, coef0=-1), lambda A, B: -1e-30 * A @ B.T]
)
def test_indefinite_kernels_are_refuted_by_a_witness(kernel):
    found = check_mercer(kernel, X)
    v = found.details["witness"]
    assert found.status == "refuted"
    assert v @ kernel(X, X) @ v == pytest.approx(found.details["quadratic_form"], abs=0)
    assert v @ kernel(X, X) @ v < 0
    json.dumps(found.to_dict())


def test_a_small_fault_late_in_a_large_matrix_is_found():
    Z = np.random.default_rng(0).normal(size=(700, 600))
    K = Z @ Z.T
    assert check_mercer("precomputed", K).ok
    K[-1, -1] *= 1 - 1e-4
    v = check_mercer("precomputed", K).details["witness"]
    assert v @ K @ v < 0


def test_large_rows_do_not_hide_a_fault_among_small_ones():
    K = np.array([[1e20, 0, 0], [0, 1, 2], [0, 2, 1]])
    assert check_mercer("precomputed", K).status == "refuted"


def test_asymmetry_is_located():
    found = check_mercer("precomputed", [[2, 1], [0, 2]])
    assert found.status == "refuted"
    assert sorted(found.details["asymmetric"]) == [0, 1]


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="NaN"):
        check_mercer(lambda A, B: np.full((len(A), len(B)), np.nan), X)
    with pytest.raises(MemoryError, match="sample"):
        check_mercer("rbf", np.zeros((3_000_000, 1)))


def test_float32_rounding_does_not_disprove_a_kernel():
    def linear(A, B):
        return (A @ B.T).astype(np.float32)

    for found in (check_mercer(linear, X), check_mercer("precomputed", linear(X, X))):
        assert found.status == "undecided"
        assert "float64" in str(found)
    assert check_mercer(lambda A, B: np.tanh(linear(A, B)), X).status == "refuted"


@pytest.mark.parametrize("name", ["polynomial", "cosine", "chi2", "additive_chi2"])
def test_every_name_that_a_model_takes_can_be_checked(name):
    expected = "refuted" if name == "additive_chi2" else "certified"
    assert check_mercer(name, abs(X)).status == expected


def test_a_function_of_two_rows_is_told_the_way():
    with pytest.raises(ValueError, match="pairwise_kernels"):
        check_mercer(lambda a, b: np.exp(-np.sum((a - b) ** 2)), X)
