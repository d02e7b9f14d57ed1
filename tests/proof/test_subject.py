import io
import sys

import numpy as np
import pytest

from tightfit import Certificate
from tightfit.proof.subject import labels_are_no_better, values_are_no_better

Y, ONES = np.linspace(-2, 2, 20), np.ones(20)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-200, 0), (1e200, 0), (1, 1e12)])
def test_a_regressor_is_compared_with_the_mean_in_any_units(unit, offset):
    y = unit * Y + offset
    assert values_are_no_better(y, 1e-5 * unit * Y + offset, ONES)
    assert not values_are_no_better(y, 0.1 * unit * Y + offset, ONES)


def test_ignoring_one_wild_target_is_not_held_against_a_model():
    assert not values_are_no_better(np.where(np.arange(20) == 10, 1e9, Y), Y, ONES)


def test_probabilities_can_be_of_use_though_the_rare_class_is_never_named():
    codes, never = (np.arange(20) > 17).astype(int), np.zeros(20, int)
    risk = np.where(np.arange(20) > 14, 0.4, 0.0)
    assert labels_are_no_better(codes, never, ONES)
    assert labels_are_no_better(codes, never, ONES, np.tile([0.9, 0.1], (20, 1)))
    assert not labels_are_no_better(codes, never, ONES, np.column_stack([1 - risk, risk]))


def test_any_certificate_can_be_printed_to_a_narrow_pipe(monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", pipe)
    print(Certificate(kind="bound", status="certified", value=0, details={"claim": "价格 ≤ 1"}))
    assert pipe.buffer.getvalue().startswith(rb"Certified: \u4ef7\u683c \u2264 1")
