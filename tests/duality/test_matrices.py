from dataclasses import replace
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize, sparse

from tightfit.duality import check_callables, check_linear_program, check_quadratic_program
from tightfit.duality.numeric.problem import QuadraticProgram


def random_program(seed, n=30, rank=30):
    r = np.random.default_rng(seed)
    L, A, E, inside = (r.normal(size=s) for s in ((n, rank), (2 * n, n), (3, n), n))
    b = A @ inside + r.random(2 * n)
    q = -A.T @ (r.random(2 * n) * (r.random(2 * n) < 0.7))  # bounded, even where P is singular
    return {"P": L @ L.T, "q": q, "A_ub": A, "b_ub": b, "A_eq": E, "b_eq": E @ inside}, inside


def by_cvxpy(P, q, A_ub, b_ub, A_eq, b_eq):
    x = cp.Variable(len(q))
    constraints = [A_ub @ x <= b_ub, A_eq @ x == b_eq]
    problem = cp.Problem(cp.Minimize(cp.quad_form(x, cp.psd_wrap(P)) / 2 + q @ x), constraints)
    problem.solve(solver=cp.CLARABEL)
    return x.value, problem.value, np.concatenate([c.dual_value for c in constraints])


# Clarabel can stop just short of its own tolerance, which is far tighter than ours.
@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("rank", [0, 5, 30])
@pytest.mark.parametrize("seed", range(4))
def test_cvxpys_solution_is_certified_with_its_multipliers(seed, rank):
    data, inside = random_program(seed, rank=rank)
    x, optimum, multipliers = by_cvxpy(**data)
    found = check_quadratic_program(x, **data)
    assert (found.status, found.details["verdict"]) == ("certified", "global minimum")
    assert found.dual <= optimum + 1e-9 * abs(optimum)
    np.testing.assert_allclose(found.details["multipliers"], multipliers, atol=2e-3)

    worse = check_quadratic_program(x + 0.05 * (inside - x), **data)
    assert worse.details["verdict"] == "not a minimum"
    assert worse.dual <= optimum + 1e-8 * abs(optimum)
    assert optimum - 1e-8 * abs(optimum) <= worse.details["better"]
    assert check_quadratic_program(x + 1e-3, **data).details["verdict"] == "infeasible"


def test_a_sparse_linear_program_from_linprog():
    r = np.random.default_rng(0)
    A = sparse.random_array((150, 400), density=0.03, rng=r) - 0.3 * sparse.eye_array(150, 400)
    b, c = A @ r.random(400), r.random(400)
    solved = optimize.linprog(c, A_eq=A, b_eq=b)
    found = check_linear_program(solved.x, c, A_eq=A, b_eq=b)
    assert found.ok
    np.testing.assert_allclose(found.details["multipliers"], -solved.eqlin.marginals, atol=1e-6)
    np.testing.assert_allclose(
        found.details["lower_multipliers"], solved.lower.marginals, atol=1e-6
    )


def test_ties_and_redundant_rows_are_certified():
    cost = np.random.default_rng(0).integers(1, 4, 36)
    A = np.vstack([np.kron(np.eye(6), np.ones(6)), np.kron(np.ones(6), np.eye(6))])
    x = optimize.linprog(cost, A_eq=A, b_eq=np.ones(12)).x
    assert check_linear_program(x, cost, A_eq=A, b_eq=np.ones(12)).ok
    assert check_linear_program([1, 0], [1, 1], [[-1, -1]], [-1], bounds=None).ok


@pytest.mark.parametrize("slope", [1e-6, 1e-10, 1e-15])
def test_a_tiny_slope_along_an_endless_edge_is_never_certified(slope):
    assert not check_linear_program([1, 0], [1, -slope], bounds=[(1, None), (0, None)]).ok
    assert not check_linear_program([1, 0], [1, 1 - slope], [[-1, -1]], [-1], bounds=None).ok
    assert not check_quadratic_program([1, 0], [[1, 0], [0, 0]], [-1, slope]).ok


def test_a_small_violation_with_a_large_multiplier_is_not_certified():
    A, b = [[1, 1], [-1, -1 + 1e-8]], [1, -1]  # together: x2 ≤ 0, but only just
    assert not check_linear_program([0, 1], [1e-3, -1], A, b, bounds=(-5, 5)).ok


@pytest.mark.parametrize(
    ("x", "P", "options", "expected"),
    [
        ([0], [[-2]], {"bounds": (-1, 1)}, "not a minimum"),
        ([1], [[-2]], {"bounds": (-1, 1)}, "local minimum"),
        ([0.5], [[-2]], {"bounds": (-1, 1)}, "not a minimum"),
        ([1, 1], [[0, -1], [-1, 0]], {"A_ub": [[1, 1]], "b_ub": [2]}, "local minimum"),
        ([1, 1], [[0, 1], [1, 0]], {"A_eq": [[1, 1]], "b_eq": [2]}, "not a minimum"),
        ([0], [[-2]], {"bounds": (0, 1)}, "not a minimum"),
        ([0, 0], [[0, 1], [1, 0]], {"bounds": (0, 1)}, "inconclusive"),
        ([0, 0], [[2, 0], [0, 2]], {"bounds": (0, 1)}, "global minimum"),
    ],
)
def test_second_order_verdicts(x, P, options, expected):
    found = check_quadratic_program(x, P, np.zeros(len(x)), **options)
    assert found.details["verdict"] == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([0, np.nan], None, [1, 1]), "x holds NaN"),
        (([0, 0], [[1, 1], [0, 1]], [1, 1]), "symmetric"),
        (([0, 0], None, [1]), "length 2"),
        (([0, 0], None, [1, 1], [[1, 1, 1]], [1]), "2 columns"),
        (([0, 0], None, [1, 1], [[1, 1]]), "together"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        check_quadratic_program(*arguments)


def test_a_huge_variable_does_not_excuse_errors_in_a_small_one():
    box = [(0, 1e9), (0, 1)]
    assert check_linear_program([1e9, -0.9], [-1, 0], bounds=box).details["verdict"] == "infeasible"
    assert check_linear_program([1e9, -1e-7], [-1, 0], bounds=box).ok
    saddle = {"P": np.diag([1, 1, -1]), "q": [-1e7, -5, 0], "bounds": [(0, 1e9), (0, 9), (-1, 1)]}
    assert not check_quadratic_program([1e7, 0.5, 1], **saddle).ok
    assert check_quadratic_program([1e7, 5, 1], **saddle).ok


@pytest.mark.parametrize("conflict", [1e-7, 1e-10, 1e-13])
def test_constraints_that_contradict_each_other_by_less_than_tol_are_noticed(conflict):
    for found in (
        check_linear_program([1], [1], bounds=(1, 1 - conflict)),
        check_linear_program([1, 0], [1, 1], [[-1, -1], [1, 1]], [-1, 1 - conflict]),
        check_linear_program([1, 0], [1, 2], A_eq=[[1, 1], [2, 2]], b_eq=[1, 2 + conflict]),
    ):
        assert found.status == "undecided"
        assert "contradict" in str(found)


def test_the_claim_names_what_it_assumes():
    plain = check_quadratic_program([0, 0], [[2, 3], [3, 5]], [1, 1], bounds=(0, 1))
    assert plain.ok
    assert "assumed" not in str(plain)
    corner = check_linear_program([2, 6], [-3, -5], [[1, 0], [0, 2], [3, 2]], [4, 12, 18])
    assert corner.ok
    assert "assumed" not in str(corner)
    singular = check_quadratic_program([0, 0], [[1, 1], [1, 1 - 1e-16]], [0, 0])
    assert "assumed: P is positive semidefinite" in str(singular)
    rounded = check_linear_program([1 / 3, 0], [1, 1], A_eq=[[3, 1]], b_eq=[1])
    assert "assumed: some point meets the constraints exactly" in str(rounded)
    cancelling = check_linear_program([1e15 + 1, 1e15], [1, -1], [[-1, 1]], [0], bounds=None)
    assert "within the rounding of the objective's terms" in str(cancelling)


def test_cancelling_terms_do_not_excuse_a_point_that_is_plainly_beaten():
    P = 1e6 * np.array([[1, -1], [-1, 1]])
    assert check_quadratic_program([1e4, 1e4 + 0.005], P, [0, 0]).status == "refuted"  # 12.5, not 0
    assert check_quadratic_program([1e4, 1e4], P, [0, 0]).ok


@pytest.mark.parametrize("seed", range(20))
def test_a_dual_bound_never_passes_the_exact_optimum(seed):
    """Every seed fails if the allowances for rounding are taken out."""
    r = np.random.default_rng(seed)
    a, q = r.uniform(1, 2, 6), r.uniform(1, 2, 6)
    least = min(Fraction(c) / Fraction(w) for c, w in zip(q, a, strict=True))
    x = np.where(q / a == (q / a).min(), 1 / a, 0.0)
    assert Fraction(check_linear_program(x, q, A_eq=[a], b_eq=[1]).dual) <= least
    least = -sum(Fraction(c) ** 2 / Fraction(w) for c, w in zip(q, a, strict=True)) / 2
    program = QuadraticProgram(
        sparse.diags_array(a, format="csr"),
        q,
        sparse.csr_array((0, 6)),
        np.zeros(0),
        np.zeros(0, bool),
    )
    assert least - Fraction(1e-12) <= Fraction(program.dual_bound(-q / a, np.zeros(0))) <= least
    bounded = replace(
        program, G=sparse.diags_array(a, format="csr"), h=q, equality=np.zeros(6, bool)
    )
    for upper, c, w in zip(bounded.box[1], q, a, strict=True):
        assert Fraction(upper) >= Fraction(c) / Fraction(w)


def test_sparse_indices_out_of_range_are_refused():
    bad = sparse.csr_array(np.eye(2))
    bad.indices[1] = 10**8
    with pytest.raises(ValueError, match="A_ub has indices out of range"):
        check_linear_program([0, 0], [1, 1], bad, [1, 1])
    with pytest.raises(ValueError, match="P has indices out of range"):
        check_quadratic_program([0, 0], bad, [1, 1])
    with pytest.raises(ValueError, match="A has indices out of range"):
        check_callables(sum, [0, 0], constraints=optimize.LinearConstraint(bad, ub=1))


@pytest.mark.parametrize(
    ("x", "P", "q", "bounds"),
    [
        ([0], [[2]], [-4e-170], None),
        ([1e-170], [[2]], [0], None),
        ([1e-170], None, [-1e-170], (0, 5e-170)),
        ([0], None, [-1e-170], (0, 5e-170)),
    ],
)
def test_an_objective_that_underflows_is_not_taken_for_zero(x, P, q, bounds):
    assert not check_quadratic_program(x, P, q, bounds=bounds).ok


def test_an_objective_that_is_zero_is_certified():
    assert check_quadratic_program([0, 0], np.eye(2), [0, 0]).ok
    assert check_linear_program([0, 3], [1, 0], [[1, 1]], [4]).ok


@pytest.mark.parametrize("rows", [[[-1, 1], [-1, -1]], [[-1, 1.1], [-1, -0.7]]])
def test_the_tip_of_a_cone_is_certified(rows):
    assert check_linear_program([0, 0], [1, 0.3], rows, [0, 0], bounds=None).ok


@pytest.mark.parametrize(
    ("x", "c", "row"),
    [
        ([1e-170], [0], [1e-170]),
        ([1e-170, 0], [0, -1], [0, 1e-170]),
        ([1.5e158, 1e158], [0, 0], [1e150, -1e150]),
    ],
)
def test_a_constraint_beyond_the_range_of_floats_is_refused(x, c, row):
    with np.errstate(over="ignore"), pytest.raises(ValueError, match="Rescale"):
        check_linear_program(x, c, [row], [0])


def test_a_violation_that_underflows_is_not_taken_for_zero():
    bounds = [(1, 2), (1e-200, 1)]
    found = check_linear_program([1, 1e-200], [1, 0], [[0, 1e-200]], [0], bounds=bounds)
    assert "assumed: some point meets" in found.details["claim"]


def test_an_optimum_is_not_refuted_by_a_point_outside_in_small_units():
    # In these units, x ≤ y ≤ x/3 with x ≥ 0, so 0 is the only feasible point.
    unit = np.array([2.0**20, 2.0**-40])
    rows = np.array([[-2, -1], [-1, 3], [2, -2]]) / unit
    found = check_linear_program(
        [0, 0], [3, 2] / unit, rows, [0, 0, 0], bounds=[(0, 3 * unit[0]), (None, None)]
    )
    assert found.status != "refuted"
