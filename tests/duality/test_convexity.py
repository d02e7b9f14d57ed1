import pytest
import sympy as sp
from sympy import Abs, Max, Min, cos, exp, log, sin, sqrt

from tightfit.duality.formulas.convexity import is_convex

x, y, b = sp.symbols("x y b", real=True)
HALF = sp.S.Half

CONVEX = [
    b * x + y, x**4, (x - b) ** 2, x**2 + x * y + y**2, exp(x + y) + x**2 - x * y + y**2, -log(x),
    x * log(x) + y * log(y), log(exp(x) + exp(y)), log(1 + exp(-x)), sqrt(x**2 + y**2), -sqrt(x),
    Abs(x - y) + Max(0, 1 - x) ** 2, -Min(x, y), x**4 + x**3 + x**2, 2**x, x ** (3 * HALF),
    -log(1 - x**2 - y**2), x**2 + cos(x), 1 / sqrt(x), (x**2 + y**2) ** 2,
]  # fmt: skip
NOT_CONVEX = [
    x**3, x * y, -(x**2), 1 / x, 1 / x**2, sqrt(x), log(x), sin(x), b * x**2, (x**2 - 1) ** 2,
    Abs(x**2 - 1), Min(x, y), sqrt(x**2 - 1), -log(x**2), -log(x**2 - 1), x**2 * y**2, x**2 / y,
    exp(-(x**2)), sqrt(Abs(x)), (x**2 - 1) ** (3 * HALF), x**2 + 3 * x * y + y**2, x**2 - Abs(x),
    x**4 - x**2 / 10**30, log(exp(x) - 1), -sqrt(x * y), sp.tan(x) ** 2, x**2 + 3 * cos(x),
]  # fmt: skip


@pytest.mark.parametrize("expr", CONVEX, ids=str)
def test_convex_functions_are_proven(expr):
    assert is_convex(expr, [x, y])


@pytest.mark.parametrize("expr", NOT_CONVEX, ids=str)
def test_nothing_else_is(expr):
    assert not is_convex(expr, [x, y])


@pytest.mark.parametrize("expr", [x**3, 1 / x, y**2 / x], ids=str)
def test_bounds_count(expr):
    assert is_convex(expr, [x, y], {x: (sp.S.Zero, sp.oo)})
    assert not is_convex(expr, [x, y], {x: (-sp.S.One, sp.oo)})
