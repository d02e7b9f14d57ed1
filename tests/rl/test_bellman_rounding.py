"""Each rounding allowance of the planning checkers, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
import sympy

from tests.rl.oracles import random_mdp
from tightfit import rl
from tightfit.rl.problem import verdict
from tightfit.rl.problem.bellman import Advantages, Interval, advantages, fixed_point_bounds
from tightfit.rl.problem.policy import as_probabilities, evaluate

exact = np.vectorize(Fraction, otypes=[object])


def exact_rows(table):
    return exact(table) / exact(table).sum(axis=-1, keepdims=True)


def assert_within(bounds, truth):
    assert np.all(exact(bounds.low) <= truth)
    assert np.all(truth <= exact(bounds.high))


@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_backup(offset):
    mdp = random_mdp(2, 0.9)
    v = offset + np.random.default_rng(0).normal(size=mdp.n_states)
    ahead = (exact_rows(mdp.P.toarray()) @ exact(v)).reshape(mdp.R.shape)
    truth = exact(mdp.R) + Fraction(0.9) * ahead - exact(v)[:, None]
    found = advantages(mdp, v)
    assert_within(
        Interval(found.low[mdp.available], found.high[mdp.available]), truth[mdp.available]
    )


def test_a_policys_mean_over_actions():
    r = np.random.default_rng(0)
    value, policy = r.normal(size=(20, 5)), r.dirichlet(np.ones(5), 20)
    found = Advantages(value, np.zeros_like(value)).of_policy(policy)
    assert_within(found, (exact_rows(policy) * exact(value)).sum(axis=1))


@pytest.mark.parametrize("discount", [0.3, 0.9, 0.999])
@pytest.mark.parametrize("start", ["cancelling", "large"])
def test_the_sum_of_all_later_backups(discount, start):
    mdp, change = rl.MDP(np.eye(2), np.zeros((2, 1)), discount), np.full(2, 0.7)
    values = -change / (1 - discount) if start == "cancelling" else np.full(2, 1e9 / 3)
    found = fixed_point_bounds(mdp, values, Interval(change, change))
    assert_within(found, exact(values) + exact(change) / (1 - Fraction(discount)))


@pytest.mark.parametrize("discount", [0.999999, 1])
def test_a_policys_values(discount):
    # Episodes are long, and the rewards all but cancel.
    P = np.random.default_rng(0).random((6, 1, 6)) * [1e-6, 1, 1, 1, 1, 1]
    P /= P.sum(axis=2, keepdims=True)
    R = np.arange(6.0)[:, None] - np.linalg.matrix_power(P[1:, 0, 1:], 50)[0] @ np.arange(1, 6)
    mdp = rl.MDP(P, R, discount, terminal=[0])
    live = ~mdp.terminal
    chain = exact_rows(mdp.P.toarray()[:: mdp.n_actions])[np.ix_(live, live)]
    system = sympy.Matrix(exact(np.eye(len(chain))) - Fraction(discount) * chain)
    solved = system.solve(sympy.Matrix(exact(mdp.R[live, 0])))
    low, high = evaluate(mdp, as_probabilities(np.zeros(6, int), mdp.n_actions)).bounds
    assert_within(Interval(low[live], high[live]), [Fraction(v.p, v.q) for v in solved])


def test_a_distance():
    a, b = np.random.default_rng(0).lognormal(0, 5, (2, 20))
    assert_within(verdict._distance(Interval(a, a), Interval(b, b)), abs(exact(a) - exact(b)))


def test_the_mean_over_starting_states():
    values = np.random.default_rng(0).normal(size=300)
    mdp = rl.MDP(np.eye(300), np.zeros((300, 1)), 0.5)
    found = verdict._from_start(mdp, Interval(values, values))
    assert_within(found, exact(mdp.start) @ exact(values))
