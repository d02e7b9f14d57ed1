import math

import numpy as np
import pytest

from tightfit.core import parameters as checks


@pytest.mark.parametrize("value", [0, -1, 2.5, math.nan, math.inf, True, "1", None, [1]])
def test_a_bad_number_gets_its_name_the_range_and_the_value(value):
    with pytest.raises(ValueError, match="C must") as caught:
        checks.check_number("C", value, above=0, at_most=2)
    assert str(caught.value) == f"C must be a finite number above 0 and at most 2; got {value!r}."


def test_numbers_of_any_type_become_floats():
    for value in (2, np.float32(2), np.int64(2)):
        assert repr(checks.check_number("C", value, at_least=2, at_most=2)) == "2.0"


def test_only_plus_infinity_can_be_allowed():
    assert checks.check_number("C", math.inf, allow_inf=True) == math.inf
    for value in (-math.inf, math.nan):
        with pytest.raises(ValueError, match="C must be a number;"):
            checks.check_number("C", value, allow_inf=True)


def test_integers():
    assert checks.check_integer("degree", np.int8(3), at_least=3) == 3
    for value in (0, 3.0, True, "3"):
        with pytest.raises(ValueError, match="degree must be an integer of at least 1"):
            checks.check_integer("degree", value, at_least=1)


def test_flags():
    assert checks.check_flag("positive", np.True_) is True
    with pytest.raises(ValueError, match="True or False; got 'no'"):
        checks.check_flag("positive", "no")


def test_choices():
    assert checks.check_choice("penalty", None, ("l2", None)) is None
    assert checks.check_choice("penalty", np.str_("l2"), ("l2", None)) == "l2"
    for value in ("L2", np.array(["l2", "l2"]), ["l2"]):
        with pytest.raises(ValueError, match="penalty must be one of 'l2', None"):
            checks.check_choice("penalty", value, ("l2", None))


def test_max_iter():
    assert [checks.check_max_iter(value, 99) for value in (None, -1, 0, 5)] == [99, 99, 0, 5]
    with pytest.raises(ValueError, match="max_iter"):
        checks.check_max_iter(-2, 99)


@pytest.mark.parametrize("value", [0, -1e-3, math.inf, math.nan])
def test_a_tolerance_that_would_mean_nothing_is_refused(value):
    with pytest.raises(ValueError, match="tol must be"):
        checks.check_tol(value)
