import itertools
from math import inf, isnan, nan

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tightfit.proof.gap import Bounds, gap_certificate

TOL = 1e-6


@pytest.mark.parametrize(
    ("bounds", "status"),
    [
        (Bounds(1, 1 - 0.9e-6), "certified"),
        (Bounds(-1, -1 - 0.9e-6), "certified"),
        (Bounds(1, 1 + 1e-14), "certified"),
        (Bounds(0, 0), "certified"),
        (Bounds(1e-30, 0, floor=2e-30), "certified"),
        (Bounds(1e-30, 0), "undecided"),
        (Bounds(3e-30, 0, floor=2e-30), "undecided"),
        (Bounds(0, -1e-30), "undecided"),
        (Bounds(1, 1 - 1.1e-6), "undecided"),
        (Bounds(1, 0.5, better=1 - 0.9e-6), "undecided"),
        (Bounds(1, 0.5, better=1 - 1.1e-6), "refuted"),
        # A bound above an objective that was reached is no bound.
        (Bounds(1, 1 + 1e-9), "undecided"),
        (Bounds(1, 1, better=1 - 1e-8), "undecided"),
        (Bounds(1, 1, better=0.5), "refuted"),
    ],
)
def test_verdicts(bounds, status):
    assert gap_certificate([bounds], TOL).status == status


def test_a_figure_that_is_not_finite_never_certifies():
    for field, figure in itertools.product(("primal", "dual", "floor"), (nan, inf, -inf)):
        bounds = Bounds(**{"primal": 1.0, "dual": 1.0, field: figure})
        assert not gap_certificate([bounds], TOL).ok, bounds
        assert not gap_certificate([Bounds(1, 1), bounds], TOL).ok, bounds


@given(st.floats(0, 1), st.integers(-200, 200))
def test_the_objectives_unit_does_not_matter(gap, exponent):
    unit = 2.0**exponent
    assert Bounds(unit, unit * (1 - gap)).relative_gap(TOL) == pytest.approx(gap, abs=1e-15)


def test_a_large_part_cannot_hide_a_small_bad_one():
    certificate = gap_certificate([Bounds(1e9, 1e9), Bounds(2, 1)], TOL, {"rows": 3})
    assert (certificate.status, certificate.value) == ("undecided", 0.5)
    assert (certificate.primal, certificate.dual) == (1e9 + 2, 1e9 + 1)
    assert certificate.details == {"rows": 3, "gaps": (0, 0.5)}


def test_one_refuted_part_refutes_the_whole():
    certificate = gap_certificate([Bounds(3, nan), Bounds(2, 0, better=1), Bounds(1, 1)], TOL)
    assert (certificate.status, certificate.details["better"]) == ("refuted", 5)
    assert isnan(certificate.value)


def test_a_gap_that_only_rounding_excuses_is_not_called_a_relative_gap():
    excused = gap_certificate([Bounds(1, 1), Bounds(2e-20, 1e-20, floor=2e-20)], TOL)
    assert excused.ok
    assert "Rounding the model to float64 can leave that gap" in str(excused)
    assert "relative gap" not in str(excused)
    assert "a relative gap of 1e-07" in str(gap_certificate([Bounds(1, 1 - 1e-7, floor=1e-9)], TOL))
