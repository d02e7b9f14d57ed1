"""The shared allowances hold against exact arithmetic, on sums that do lose digits."""

from fractions import Fraction

import numpy as np
import pytest

from tightfit import KernelRidge, Lasso, Ridge, TweedieRegressor
from tightfit.proof.rounding import EPS, PAIRWISE_ERROR, column_sums, sum_error

# Added one by one to the first, each of the others is rounded away.
TERMS = np.r_[1.0, np.full(20_000, 0.49 * EPS)]
EXACT = sum(map(Fraction, TERMS))


def test_the_bound_for_any_order_covers_the_worst():
    error = abs(Fraction(np.cumsum(TERMS)[-1]) - EXACT)
    assert sum_error(len(TERMS)) / 4 < error <= sum_error(len(TERMS))


def test_columns_are_summed_pairwise():
    table = np.column_stack([TERMS, TERMS])
    assert abs(Fraction(table.sum(axis=0)[0]) - EXACT) > PAIRWISE_ERROR
    assert abs(Fraction(column_sums(table)[0]) - EXACT) <= PAIRWISE_ERROR / 2


@pytest.mark.parametrize(
    "model",
    [Ridge(), Lasso(0.01), TweedieRegressor(alpha=0.01), KernelRidge(kernel="poly", degree=1)],
)
@pytest.mark.filterwarnings("ignore::tightfit.NotCertifiedWarning")
def test_the_rounding_of_a_row_of_fill_values_excuses_no_error_in_the_others(model):
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 10))
    y = X @ random.normal(size=10) + 0.1 * random.normal(size=600)
    X[0] = y[0] = 1e20
    model.fit(X, y)
    assert model.score(X[1:], y[1:]) > 0.5 or not model.certificate_.ok
