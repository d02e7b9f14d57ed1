import math

import numpy as np
import pytest

from tightfit.proof.residual import Residual, relative_misfit, residual_certificate, worst


@pytest.mark.parametrize(
    ("residual", "status"),
    [
        (Residual(1e-7, 1e-7), "certified"),
        (Residual(0.0, 1e-5), "undecided"),
        (Residual(1e-5, 1e-4), "undecided"),
        (Residual(0.0, math.nan), "undecided"),
        (Residual(1e-5, 1e-7), "refuted"),
        (Residual(math.nan), "refuted"),
        (Residual(math.inf, math.inf), "refuted"),
    ],
)
def test_the_worst_part_decides_and_is_named(residual, status):
    certificate = residual_certificate({"good": Residual(0.0), "other": residual}, None)
    assert certificate.status == worst([Residual(0.0), residual]).status(1e-6) == status
    assert ("(other)" in str(certificate)) == (status != "certified")


def test_a_scale_of_zero_allows_no_misfit():
    assert relative_misfit(np.array([0.0, -1.0]), np.array([0.0, 4.0])) == 0.25
    assert relative_misfit(np.array([1e-300]), 0.0) == math.inf
    assert relative_misfit(np.array([0.0, np.nan])) == math.inf
