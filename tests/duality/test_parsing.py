from fractions import Fraction

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from tightfit.duality import ParseError, Problem
from tightfit.duality.formulas.parsing import as_expression, symbol
from tightfit.duality.formulas.program import values_for

x, y, x1 = map(symbol, ("x", "y", "x1"))


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("2x^2 + 3(y − 1)", 2 * x**2 + 3 * (y - 1)),
        ("-x**2", -(x**2)),
        ("2^-x^2", 2 ** (-(x**2))),
        ("x² · y⁻¹ ÷ 2", x**2 / y / 2),
        ("x(1-x)(y+1)", x * (1 - x) * (y + 1)),
        ("1/2 x^2", x**2 / 2),
        ("x/2/y", x / 2 / y),
        ("0.1x + 1e-3", x / 10 + sp.Rational(1, 1000)),
        ("2|x - |y|| + √x₁", 2 * abs(x - abs(y)) + sp.sqrt(x1)),
        ("e^(-x) + 2e", sp.exp(-x) + 2 * symbol("e")),
        ("x ln(x) + max(0, 1 - y) + 2π", x * sp.log(x) + sp.Max(0, 1 - y) + 2 * sp.pi),
        ("exp(-1e6 x) + x^0.123456789", sp.exp(-(10**6) * x) + x ** sp.Rational("0.123456789")),
    ],
)
def test_formulas_are_read_as_people_mean_them(text, meaning):
    assert as_expression(text) == meaning


def test_sympys_special_names_are_ordinary_variables():
    problem = Problem("E + S + N + I + beta + lambda + gamma")
    assert {s.name for s in problem.variables} == {"E", "S", "N", "I", "beta", "lambda", "gamma"}


@pytest.mark.parametrize(
    ("text", "position", "cause"),
    [
        ('__import__("os")', 0, "no meaning"),
        ("x.real", 1, "no meaning"),
        ("eval(x)", 0, "no function"),
        ("9**9**9", 1, "too large"),
        ("((9^999)^999)^999", 8, "too many digits"),
        ("(x^1000)^1000", 8, "too large"),
        ("exp(x + 9^9 log(9))", 0, "too large"),
        ("exp(exp(exp(9)))", 4, "too large"),
        ("12^0.99999999999", 2, "too many digits"),
        ("1e999999999", 0, "digits"),
        ("x/2y", 3, "unclear"),
        ("(x + 1", 6, "to close character 1"),
        ("x +", 3, "expected a number"),
        ("", 0, "expected a number"),
        ("0,5 x", 1, "Decimals take a point"),
        ("x 2", 2, "unexpected"),
        ("sin x", 4, "parentheses"),
        ("x/0", 1, "not a finite real"),
        ("sqrt(-1)", 0, "not a finite real"),
        ("x <= 1", 2, "apart"),
        ("(" * 500 + "x", 50, "nested"),
    ],
)
def test_errors_give_the_position_and_the_cause(text, position, cause):
    with pytest.raises(SyntaxError, match=cause) as caught:
        as_expression(text)
    assert caught.value.position == position
    assert f"character {position + 1} " in str(caught.value)


PIECES = [*"xy129.+-*/^()|,= e", "exp(", "log(", "max(", "sqrt(", "²", "0"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_a_real_expression_or_a_parse_error(text):
    try:
        expression = as_expression(text)
    except ParseError:
        return
    assert not expression.has(sp.I, sp.zoo, sp.nan, sp.Float)


def test_the_sign_convention():
    problem = Problem("x^2", ["x ≥ b", "x + y = 1", "0 ≤ y ≤ 2"], parameters="b", maximize=True)
    (b,), (first, nu, second, third) = problem.parameters, problem.multipliers
    expected = -(x**2) + first * (b - x) + nu * (x + y - 1) - second * y + third * (y - 2)
    assert sp.expand(problem.lagrangian - expected) == 0
    assert [s.name for s in problem.multipliers] == ["λ1", "ν", "λ2", "λ3"]
    assert "λ ≥ 0" in repr(problem)


def test_sympy_input_is_the_same_problem():
    u, v = sp.symbols("x y")
    ours = Problem(0.1 * u**2, [u >= v, sp.Eq(u + v, 1)])
    assert ours.lagrangian == Problem("0.1x^2", ["x >= y", "x + y == 1"]).lagrangian


def test_multipliers_keep_clear_of_the_users_names_and_variables_sort_naturally():
    problem = Problem("λ + x10 + x2", "λ >= 0")
    assert [s.name for s in (*problem.variables, *problem.multipliers)] == ["x2", "x10", "λ", "λ_"]


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (("x", ["x < 1"]), {}, "strict"),
        (("x", ["x - 1"]), {}, "needs <="),
        (("x", [False]), {}, "Eq"),
        (("-xy", ["x + y <= 2"]), {}, r"write x\*y"),
        (("2xy + x^2",), {}, r"write x\*y"),
        (("xyz", ["xy + yz + xz == 3"]), {}, r"write x\*y"),
        (("x1x2",), {}, r"write x1\*x2"),
        (("2πr^2 + 2πrh",), {}, r"write r\*h"),
        (("ax^2 + bx",), {"parameters": "a b"}, r"write a\*x"),
        (("x + y",), {"variables": ["x"]}, "y is neither"),
        (("x",), {"parameters": ["b"]}, "appears nowhere"),
        (("3",), {}, "no variables"),
        ((sp.Symbol("x", positive=True),), {}, "assumptions"),
        ((sp.gamma(x),), {}, "not supported"),
    ],
)
def test_bad_problems_are_named(arguments, options, cause):
    with pytest.raises(ValueError, match=cause):
        Problem(*arguments, **options)


def test_long_names_and_declared_ones_are_variables():
    assert len(Problem("x + xi + tax + x_1 + x2 + price qty").variables) == 7
    assert len(Problem("2xy + x^2", variables="x xy").variables) == 2


def test_a_float_is_approximate_for_a_variable_and_exact_for_a_parameter():
    assert values_for([x, y], [np.float64(0.1), Fraction(1, 3)], "variable") == {
        x: sp.Float(0.1),
        y: sp.Rational(1, 3),
    }
    assert values_for([x], {"x": 0.1}, "parameter") == {x: sp.Rational(1, 10)}
    for given_values, cause in [({"z": 1}, "no variable"), ({}, "needs"), ([np.nan], "finite")]:
        with pytest.raises(ValueError, match=cause):
            values_for([x], given_values, "variable")


@pytest.mark.parametrize("text", ["sqrt(x)^2", "exp(log(x))", "y + log(x) - log(x)", "√x √x"])
def test_a_domain_is_not_simplified_away(text):
    with pytest.raises(ParseError, match="state x >= 0 as a constraint"):
        Problem(text)
    with pytest.raises(ParseError, match="its domain would be lost"):
        Problem("x", [f"{text} <= 1"])


@pytest.mark.parametrize("text", ["sqrt(x^2 + 1)^2", "x sqrt(4x)", "1/sqrt(x)", "log(exp(x))"])
def test_a_simplification_that_keeps_the_domain_is_accepted(text):
    assert [x.name for x in Problem(text).variables] == ["x"]
