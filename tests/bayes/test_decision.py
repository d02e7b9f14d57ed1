import numpy as np
import pytest

from tightfit import bayes_decision


def test_zero_one_costs_pick_the_most_probable_class():
    P = np.random.default_rng(0).dirichlet(np.ones(4), 50)
    assert bayes_decision(P, 1 - np.eye(4)).tolist() == P.argmax(axis=1).tolist()


def test_a_miss_that_costs_nine_times_more_moves_the_threshold_to_a_tenth():
    assert bayes_decision([[0.91, 0.09], [0.89, 0.11]], [[0, 1], [9, 0]]).tolist() == [0, 1]


def test_a_third_action_takes_the_doubtful_rows():
    costs = [[0, 1, 0.2], [1, 0, 0.2]]
    assert [bayes_decision([1 - p, p], costs) for p in (0.1, 0.5, 0.9)] == [0, 2, 1]


def test_an_infinite_cost_matters_only_where_its_class_is_possible():
    assert bayes_decision([[1, 0], [1, 1e-99]], [[0, 5], [np.inf, 0]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("probabilities", "costs", "message"),
    [
        ([0.5, 0.6], np.eye(2), "add up to 1"),
        ([1.5, -0.5], np.eye(2), "not be negative"),
        ([0.5, 0.5], np.eye(3), "a row for each of the 2 classes"),
        ([0.5, 0.5], [[0, np.nan], [1, 0]], "NaN"),
        ([0.5, 0.5], [[0, np.inf], [np.inf, 0]], "forbid every action"),
    ],
)
def test_bad_input_is_named(probabilities, costs, message):
    with pytest.raises(ValueError, match=message):
        bayes_decision(probabilities, costs)
