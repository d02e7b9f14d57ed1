"""How long the symbolic solver and the checks of matrices take."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, sparse

from benchmarks.budget import Budget, Measurement, broken
from tightfit import duality

_SECONDS = 10

# W. Hock and K. Schittkowski, Test Examples for Nonlinear Programming Codes, Springer 1981.
# The objective, the constraints, the start and the optimum, for the three that are not convex.
HOCK_SCHITTKOWSKI = {
    39: ("-x1", ["x2 == x1^3 + x3^2", "x1^2 == x2 + x4^2"], [2, 2, 2, 2], -1),
    71: (
        "x1*x4*(x1 + x2 + x3) + x3",
        ["x1^2 + x2^2 + x3^2 + x4^2 == 40", "x1*x2*x3*x4 >= 25"]
        + [f"1 <= x{j} <= 5" for j in range(1, 5)],
        [1, 5, 5, 1],
        17.0140173,
    ),
    77: (
        "(x1 - 1)^2 + (x1 - x2)^2 + (x3 - 1)^2 + (x4 - 1)^4 + (x5 - 1)^6",
        ["x1^2*x4 + sin(x4 - x5) == 2sqrt(2)", "x2 + x3^4*x4^2 == 8 + sqrt(2)"],
        [2, 2, 2, 2, 2],
        0.24150513,
    ),
}


def timed(job: Callable[[], Any], optimum: float | None = None) -> Measurement:
    began = time.perf_counter()
    result = job()
    seconds, certificate = time.perf_counter() - began, getattr(result, "certificate", result)
    faults = {
        "too slow": seconds >= _SECONDS,
        "not certified": not certificate.ok,
        "wrong": optimum is not None and not math.isclose(result.value, optimum, rel_tol=1e-6),
    }
    return f"{seconds:.2f} s ({certificate.details['verdict']})", broken(faults)


def published(number: int, scale: float) -> Measurement:
    objective, constraints, start, optimum = HOCK_SCHITTKOWSKI[number]
    return timed(lambda: duality.Problem(objective, constraints).solve(start=start), optimum)


def dense_formulas(scale: float) -> Measurement:
    n = max(2, math.ceil(30 * scale))
    rows = np.random.default_rng(0).normal(size=(2 * n, n)).round(2)
    sums = [" + ".join(f"{a}*x{j}" for j, a in enumerate(row)) for row in rows]
    objective = " + ".join(f"({total} - 1)^2" for total in sums[:n])
    return timed(duality.Problem(objective, [f"{total} <= -0.1" for total in sums[n:]]).solve)


def linear_program(scale: float) -> Measurement:
    rng, m, n = np.random.default_rng(0), math.ceil(1000 * scale), math.ceil(5000 * scale)
    A = sparse.random_array((m, n), density=3 / m, rng=rng) - 0.3 * sparse.eye_array(m, n)
    b, c = A @ rng.random(n), rng.random(n)
    x = optimize.linprog(c, A_eq=A, b_eq=b).x
    return timed(lambda: duality.check_linear_program(x, c, A_eq=A, b_eq=b))


def quadratic_program(scale: float) -> Measurement:
    rng, n = np.random.default_rng(0), math.ceil(3000 * scale)
    L = rng.normal(size=(n, n))
    P, x = L @ L.T / n, rng.normal(size=n).clip(min=0)
    q = rng.random(n) * (x == 0) - P @ x
    return timed(lambda: duality.check_quadratic_program(x, P, q, bounds=(0, None)))


_LIMIT = f"{_SECONDS} s"
BENCHMARKS = [
    *(
        Budget(f"kkt-hs{k}", f"solve Hock–Schittkowski {k}", _LIMIT, partial(published, k))
        for k in HOCK_SCHITTKOWSKI
    ),
    Budget("kkt-formulas", "solve 30 dense squares under 30 planes", _LIMIT, dense_formulas),
    Budget("kkt-lp", "check a sparse LP, 1,000 × 5,000", _LIMIT, linear_program),
    Budget("kkt-qp", "check a dense QP, 3,000 variables ≥ 0", _LIMIT, quadratic_program),
]
