import math

import numpy as np
import pytest
from scipy import optimize

from tightfit.duality import check_callables

CIRCLE = {"type": "eq", "fun": lambda x: x @ x - 2}


def test_scipys_success_at_a_maximum_is_refuted():
    solved = optimize.minimize(lambda x: -(x[0] ** 2), [0.0], method="SLSQP", bounds=[(-1, 1)])
    found = check_callables(lambda x: -(x[0] ** 2), solved.x, bounds=[(-1, 1)])
    assert solved.success
    assert (found.details["verdict"], found.details["second_order"]) == ("not a minimum", "fails")


def test_a_true_minimum_passes_and_is_still_not_called_proven():
    found = check_callables(np.sum, [-1, -1], constraints=CIRCLE)
    assert (found.status, found.details["passed"]) == ("undecided", True)
    assert found.details["qualification"] == "LICQ"
    assert found.details["multipliers"] == pytest.approx([0.5])


@pytest.mark.parametrize("x", [[1, 1], [0, math.sqrt(2)]])
def test_other_points_of_a_curved_constraint_are_refuted(x):
    assert check_callables(np.sum, x, constraints=CIRCLE).details["verdict"] == "not a minimum"


def test_an_infeasible_point():
    assert check_callables(np.sum, [-2, -1], constraints=CIRCLE).details["verdict"] == "infeasible"


@pytest.mark.parametrize(
    ("fun", "x"), [(lambda x: x[0] ** 3, 1e-4), (lambda x: -math.log(x[0]), 1e7)]
)
def test_a_small_gradient_does_not_pass(fun, x):
    assert check_callables(fun, [x]).details["verdict"] == "not a minimum"


def test_a_missing_multiplier_is_put_down_to_the_qualification():
    found = check_callables(np.sum, [0], constraints={"type": "ineq", "fun": lambda x: -x @ x})
    assert (found.status, found.details["qualification"]) == ("undecided", "fails")


def test_multipliers_of_scipys_constraint_objects():
    constraints = [
        optimize.LinearConstraint([[1, 1, 0]], 2, 5),
        optimize.NonlinearConstraint(lambda x: x[0] ** 2, -np.inf, 9),
    ]
    bounds = optimize.Bounds([-9, -9, 3], 9)
    found = check_callables(
        lambda x: x @ x, [1, 1, 3], jac=lambda x: 2 * x, constraints=constraints, bounds=bounds
    )
    assert found.details["passed"]
    assert found.details["multipliers"] == pytest.approx([2, 0, 0])
    assert found.details["lower_multipliers"] == pytest.approx([0, 0, 6])
    assert found.details["active"].tolist() == [0]


def test_an_unconstrained_minimum_and_one_at_the_edge_of_the_domain():
    assert check_callables(optimize.rosen, np.ones(4)).details["passed"]
    found = check_callables(lambda x: x[0] + math.sqrt(x[0]) ** 4, [0], bounds=(0, None))
    assert found.details["lower_multipliers"] == pytest.approx([1])


@pytest.mark.parametrize(
    ("fun", "jac"), [(lambda x: (x @ x, 2 * x), True), (lambda x: x @ x, "2-point")]
)
def test_scipys_other_ways_to_give_a_gradient(fun, jac):
    assert check_callables(fun, [0.0], jac=jac, constraints=None).details["passed"]
    assert check_callables(fun, [1.0], jac=jac).status == "refuted"
