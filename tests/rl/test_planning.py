import json
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from numpy.testing import assert_allclose
from scipy import sparse

from tests.rl.oracles import CLIFF, linear_program, policy_values, random_mdp
from tightfit import NotCertifiedWarning, rl, verify
from tightfit.core.deadline import OutOfTimeError, time_limit
from tightfit.rl.problem.policy import evaluate, is_upper_bound
from tightfit.rl.solver import discounted
from tightfit.rl.solver.episodic import merge

each_solver = pytest.mark.parametrize("solver", [rl.solve, rl.value_iteration, rl.policy_iteration])


@pytest.fixture(scope="module")
def book(reference):
    return json.loads((reference / "sutton_barto.json").read_text())


def deterministic(targets, R, discount=1, **options):
    return rl.MDP(np.eye(len(targets))[np.array(targets)], R, discount, **options)


@each_solver
def test_the_books_optimal_values(book, solver):
    case, jumps = book["gridworld_5x5"], {"A": ("a", 10), "B": ("b", 5)}
    text = ".A.B.\n.....\n...b.\n.....\n.a..."
    grid = rl.gridworld(text, 0.9, step_reward=0, bump_reward=-1, jumps=jumps)
    assert_allclose(solver(grid).values, np.ravel(case["v_optimal"]), atol=case["atol"])
    values = rl.evaluate_policy(grid, np.full((25, 4), 0.25))
    assert_allclose(values, np.ravel(case["v_random"]), atol=case["atol"])

    for allow_zero in (False, True):
        solution = solver(rl.gambler(allow_zero=allow_zero))
        assert solution.policy[50] == book["gambler"]["optimal_stake"]["50"]
        assert solution.policy[1:100].min() > 0
        for capital, value in book["gambler"]["derived_not_printed"]["v"].items():
            assert solution.values[int(capital)] == pytest.approx(value, abs=1e-12)

    best = book["cliff_walking"]["derived_not_printed"]["optimal_return"]
    assert solver(rl.gridworld(CLIFF)).values[36] == pytest.approx(best)


def test_the_books_policy_evaluations(book):
    case, grid = book["gridworld_4x4"], rl.gridworld("G...\n....\n....\n...G")
    uniform = np.full((16, 4), 0.25)
    assert_allclose(rl.evaluate_policy(grid, uniform), np.ravel(case["v_random"]))
    for k, values in case["v_random_after_k_sweeps"].items():
        found = rl.evaluate_policy(grid, uniform, sweeps=int(k))
        assert_allclose(found, np.ravel(values), atol=case["atol"])
    assert_allclose(rl.evaluate_policy(rl.random_walk(), [0] * 7)[1:6], book["random_walk"]["v"])


@each_solver
@pytest.mark.parametrize("discount", [0, 0.5, 0.95, 0.999, 1])
def test_bounds_hold_against_a_linear_program(solver, discount):
    for seed in range(4):
        mdp = random_mdp(seed, discount)
        optimum = linear_program(mdp)
        for options in ({"max_iter": 0}, {"max_iter": 2}, {"tol": 0.5}, {}):
            with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
                solution = solver(mdp, **options)
            proof, slack = solution.certificate, 1e-9
            assert proof.ok or "max_iter" in options
            assert abs(solution.values - optimum).max() <= proof.details["value_error"] + slack
            if not proof.details.get("ends", True):
                # An early sweep's greedy policy may loop, so it has no linear system to solve.
                assert (solver, proof.ok) == (rl.value_iteration, False)
                continue
            earned = policy_values(mdp, solution.policy)
            assert (optimum - earned).max() <= proof.details["policy_loss"] + slack
            assert proof.primal - slack <= mdp.start @ earned
            assert mdp.start @ optimum <= proof.dual + slack
        assert_allclose(solution.q.max(axis=1), optimum, atol=2e-6)
        assert (np.isinf(solution.q) == ~mdp.available).all()


@pytest.mark.parametrize("discount", [0.9, 1])
@pytest.mark.parametrize("seed", range(2))
def test_the_sweeps_are_those_of_a_plain_loop(seed, discount):
    mdp = random_mdp(seed, discount)
    table, v = rl.value_iteration_sweeps(mdp, 4), np.zeros(mdp.n_states)
    P = mdp.P.toarray().reshape(mdp.n_states, mdp.n_actions, -1)
    for sweep in range(1, 5):
        before, lines = v.copy(), table.filter(sweep=sweep)
        for s, action in lines.select("state", "action").rows():
            q = {
                a: mdp.R[s, a] + discount * P[s, a] @ before
                for a in np.flatnonzero(mdp.available[s])
            }
            v[s] = max(q.values())
            assert action is None if mdp.terminal[s] else q[action] == pytest.approx(v[s])
        assert_allclose(lines["value"], v, atol=1e-12)
        assert_allclose(lines["change"], v - before, atol=1e-12)
        with pytest.warns(NotCertifiedWarning, match="Raise max_iter"):
            assert_allclose(rl.value_iteration(mdp, max_iter=sweep).values, v, atol=1e-12)


def test_value_iteration_takes_a_sweep_for_each_step_to_the_goal():
    corridor = rl.gridworld("S....G")
    with pytest.warns(NotCertifiedWarning, match="Raise max_iter"):
        first = rl.value_iteration(corridor, max_iter=1)
    assert (first.values.tolist(), first.certificate.status) == ([-1] * 5 + [0], "refuted")
    for max_iter in (5, 6, None):
        solution = rl.value_iteration(corridor, max_iter=max_iter)
        assert (solution.n_iter, solution.certificate.status) == (5, "certified")


@each_solver
def test_a_small_span_is_not_taken_for_convergence(solver):
    solution = solver(rl.MDP(np.full((2, 1, 2), 0.5), [[1], [2]], 0.99))
    assert_allclose(solution.values, [149.5, 150.5], atol=1e-6, rtol=0)


def test_a_zero_residual_proves_nothing_at_discount_one():
    mdp, ones = rl.gambler(allow_zero=True), np.r_[0, np.ones(99), 0]
    assert rl.certify(mdp, ones).status == "refuted"
    assert rl.certify(mdp, np.ones(101)).status == "refuted"
    timid = rl.certify(mdp, rl.solve(mdp).values, np.zeros(101, int))
    assert (timid.status, timid.details["ends"]) == ("refuted", False)


@pytest.mark.parametrize("discount", [0.9, 1])
def test_edits_and_other_models_are_refuted(discount):
    mdp = random_mdp(1, discount)
    solution = rl.solve(mdp)
    assert verify(solution, mdp).ok
    assert verify(solution, random_mdp(1, 0.8)).status == "refuted"
    worst = np.where(mdp.available, solution.q, np.inf).argmin(axis=1)
    assert not rl.certify(mdp, policy=worst).ok
    solution.values[3] += 1e-5
    assert verify(solution, mdp).details["state"] == 3
    for value in (np.nan, np.inf):
        solution.values[3] = value
        assert not verify(solution, mdp).ok


def test_the_checker_refuses_false_upper_bounds():
    mdp = rl.gambler(allow_zero=True)
    assert not is_upper_bound(mdp, rl.solve(mdp).values * (1 - 1e-9))
    # It solves the Bellman equation, but staying put for ever earns 0.
    stay_or_pay = deterministic([[0, 1], [1, 1]], [[0, -1], [0, 0]], terminal=[1])
    assert not is_upper_bound(stay_or_pay, np.array([-0.5, 0]))
    assert is_upper_bound(stay_or_pay, np.zeros(2))
    with pytest.warns(NotCertifiedWarning, match="may never end"):
        assert rl.solve(stay_or_pay).values[0] == 0


@each_solver
def test_divergence_is_reported(solver):
    for gain in (1, 1e-9):
        with pytest.raises(rl.DivergenceError, match="state 0 a policy can collect"):
            solver(deterministic([[0, 1], [1, 1]], [[gain, 5], [0, 0]], terminal=[1]))
    with pytest.raises(rl.DivergenceError, match="state 0 no policy ends"):
        solver(rl.gridworld(".#.G"))
    with pytest.raises(rl.DivergenceError, match="may never end"):
        rl.evaluate_policy(rl.gridworld("..G"), [3, 1, 0])


def test_rewards_that_cancel_around_a_loop_are_undecided():
    mdp = deterministic([[1, 2], [0, 2], [2, 2]], [[1, 0], [-1, 0], [0, 0]], terminal=[2])
    with pytest.warns(NotCertifiedWarning, match="cancel"):
        assert rl.solve(mdp).certificate.status == "undecided"


@each_solver
@pytest.mark.parametrize("discount", [0.9, 1])
def test_ties_and_free_loops(solver, discount):
    lake = rl.gridworld(
        "S...\n.H.H\n...H\nH..G", discount, step_reward=0, rewards={"G": 1}, slip=1 / 3
    )
    for mdp in (lake, rl.gambler(20, 0.5, discount, allow_zero=True)):
        assert_allclose(solver(mdp).values, linear_program(mdp), atol=1e-6)
    assert rl.policy_iteration(lake).n_iter < 15


def test_a_lake_where_good_policies_can_linger():
    lake = gym.make("FrozenLake-v1", desc=generate_random_map(32, 0.9, seed=1))
    mdp = rl.MDP.from_gymnasium(lake, 1)
    solution = rl.solve(mdp)
    assert solution.certificate.ok
    assert_allclose(solution.values, policy_values(mdp, solution.policy), atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_merging_changes_values_only_by_its_free_moves(seed):
    mdp = rl.gridworld("S...\n.H..\n..HG", step_reward=-0.01, rewards={"G": 1}, slip=0.2)
    labels = np.where(
        mdp.terminal, 3 + np.arange(12), np.random.default_rng(seed).integers(3, size=12)
    )
    idle = np.tile(mdp.terminal[:, None], 4)
    apart, together = merge(mdp, idle, np.arange(12)), merge(mdp, idle, labels)
    assert_allclose(linear_program(apart[0]), linear_program(mdp), atol=1e-9)
    assert (linear_program(together[0])[together[1]] >= linear_program(mdp) - 1e-9).all()


def test_a_chance_that_underflows_still_counts():
    P = [[[0, 0, 1], [1, 1e-310, 0]], [[0, 0, 1]] * 2, [[0, 0, 1]] * 2]
    patient = rl.MDP(P, [[0, 0], [1, 1], [0, 0]], 1, terminal=[2])
    # Waiting in state 0 earns 1 in the end.
    assert not is_upper_bound(patient, np.array([0, 1.5, 0]))
    assert is_upper_bound(patient, np.array([1.5, 1.5, 0]))


def test_an_absorbing_state_need_not_be_declared():
    assert_allclose(rl.solve(deterministic([[1], [2], [2]], [[-1], [-2], [0]])).values, [-3, -2, 0])


def test_a_tolerance_below_rounding_ends_undecided():
    mdp = random_mdp(0, 0.99)
    large = rl.MDP(mdp.P, mdp.R * 1e12, 0.99)
    with pytest.warns(NotCertifiedWarning, match="raise tol"):
        assert rl.solve(large, tol=1e-6).n_iter < 1000
    assert rl.solve(large, tol=100).certificate.ok


@pytest.mark.parametrize("unit", [1e6, 1e12])
@pytest.mark.parametrize("mdp", [random_mdp(0, 0.99), rl.random_walk(99)], ids=str)
def test_large_units_are_certified_by_default(mdp, unit):
    large = rl.MDP(**mdp.get_params() | {"R": mdp.R * unit})
    solution = rl.solve(large)
    assert solution.certificate.ok
    assert_allclose(solution.values / unit, rl.solve(mdp).values, atol=1e-6, rtol=0)
    assert rl.certify(large, solution.values * (1 + 1e-8)).status == "refuted"


@pytest.mark.parametrize("rewards", [[1, 0.99, -1e15], [1, 1 - 1e-6, -1e9], [1e9 + 0.1, 1e9, 1e9]])
def test_neither_a_huge_penalty_nor_a_shift_lets_a_worse_action_pass(rewards):
    mdp = rl.MDP(np.ones((1, 3, 1)), [rewards], 0.9)
    assert rl.certify(mdp, policy=[1]).status == "refuted"


@pytest.mark.parametrize("discount", [0.99, 0.9999, 1])
def test_larger_problems_by_every_route(discount):
    grid = rl.gridworld(["." * 25] * 24 + ["." * 24 + "G"], discount, slip=0.1)
    solution = rl.solve(grid)
    assert_allclose(solution.values, policy_values(grid, solution.policy), atol=1e-6, rtol=0)
    rng, n = np.random.default_rng(0), 600
    P = sparse.csr_array(
        (np.full(6 * n, 1 / 3), rng.integers(n, size=6 * n), np.arange(0, 6 * n + 1, 3))
    )
    mixing = rl.MDP(P, -rng.random((n, 2)), discount, terminal=np.arange(30))
    solution = rl.policy_iteration(mixing)
    assert_allclose(solution.values, policy_values(mixing, solution.policy), atol=1e-9, rtol=0)


def test_a_distant_goal_is_reached_by_sweeps_and_an_endless_task_by_linear_systems(monkeypatch):
    solved = []
    monkeypatch.setattr(discounted, "evaluate", lambda *given: solved.append(1) or evaluate(*given))
    grid = rl.gridworld(["." * 30] * 29 + ["." * 29 + "G"], 0.9999, slip=0.1)
    assert rl.solve(grid).certificate.ok
    assert not solved
    P = rl.gridworld(["." * 12] * 12, slip=0.1).P
    endless = rl.MDP(P, np.random.default_rng(0).random((144, 4)), 0.9999)
    solution = rl.solve(endless)
    assert solved
    assert_allclose(solution.values, policy_values(endless, solution.policy), atol=1e-6, rtol=0)


def test_progress_limits_and_deadline(capsys):
    mdp = random_mdp(1, 0.99)
    with pytest.warns(NotCertifiedWarning, match="Raise max_iter"):
        rl.value_iteration(mdp, max_iter=1, verbose=True)
    assert "iteration 0" in capsys.readouterr().err
    with time_limit(0), pytest.raises(OutOfTimeError):
        rl.solve(mdp)


def test_verify_sets_the_tolerance_and_not_the_solution():
    mdp = random_mdp(1, 0.99)
    rough = rl.value_iteration(mdp, tol=0.5)
    assert rough.certificate.ok
    found = verify(rough, mdp)
    assert (found.status, found.tol) == ("refuted", 1e-6)
    assert "own tolerance is 0.5" in str(found)
    assert verify(rough, mdp, tol=0.5).ok


def test_certificates_name_their_problem_in_ascii():
    grid = rl.gridworld("S..G")
    agent = rl.QLearning(random_state=0).fit(grid, 50)
    agent.policy_[:] = 3
    endless = verify(agent, grid)
    assert "minus infinity" in repr(endless)
    for shown in (
        rl.solve(grid),
        endless,
        agent.certificate_,
        agent.evaluate(grid, 2, max_steps=9),
    ):
        assert "Problem: MDP(4 states, 4 actions, discount 1.0)." in repr(shown)
        assert repr(shown).isascii()


@each_solver
@pytest.mark.parametrize("discount", [0.9, 1])
@pytest.mark.parametrize("unit", [1e-9, 1e-30])
def test_the_unit_of_the_rewards_lets_no_policy_pass(solver, discount, unit):
    mdp = rl.gridworld(["S...", "...G"], discount, step_reward=-unit, slip=0.1)
    optimum = linear_program(rl.gridworld(["S...", "...G"], discount, slip=0.1))
    solution = solver(mdp)
    assert solution.certificate.ok
    assert verify(solution, mdp).ok
    assert_allclose(solution.values / unit, optimum, atol=1e-4)
    assert rl.certify(mdp, policy=np.full((8, 4), 0.25)).status == "refuted"
    assert rl.certify(mdp, np.zeros(8)).status == "refuted"
    assert rl.certify(mdp, np.zeros(8), tol=1e-6).ok
