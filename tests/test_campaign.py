"""A slice of `python -m benchmarks certificates`, and proof that its judge notices a lie."""

from dataclasses import replace

import numpy as np
import pytest

import tightfit
from benchmarks.certificates import faults_in, try_problem
from benchmarks.certificates.problems import MODELS, Problem


@pytest.mark.parametrize("name", MODELS)
def test_no_verdict_is_false(name):
    seeds = range(list(MODELS).index(name), 120, len(MODELS))
    outcomes = [try_problem(seed) for seed in seeds]
    assert [fault for outcome in outcomes for fault in outcome.faults] == []
    assert sum(outcome.status == "certified" for outcome in outcomes) > len(outcomes) / 2
    assert any("refuted" in outcome.altered for outcome in outcomes)


@pytest.mark.parametrize("name", MODELS)
def test_the_judge_notices_a_stale_certificate_and_a_high_bound(name):
    X, y, weight = np.random.default_rng(0).normal(size=(12, 2)), np.arange(12) % 3 + 1, np.ones(12)
    model = getattr(tightfit, name)()
    if "gamma" in model.get_params():
        model.set_params(kernel="rbf", gamma=0.5)
    if "power" in model.get_params():
        model.set_params(power=1.5)
    honest = model.fit(X, y).certificate_
    problem = Problem(model, X, y, weight, rounded_sum=False)
    assert faults_in(problem, [(model, honest)]) == []
    (fault,) = faults_in(problem, [(model, replace(honest, dual=1.001 * honest.primal))])
    assert "the bound is" in fault
    (model.coef_ if hasattr(model, "coef_") else model.dual_coef_)[..., 0] += 0.3
    (fault,) = faults_in(problem, [(model, honest)])
    assert "certified, yet" in fault


@pytest.mark.parametrize("seed", [1655, 3324, 3687, 4561])
def test_a_heavy_row_does_not_pass_off_a_real_difference_as_rounding(seed):
    assert try_problem(seed).faults == []
