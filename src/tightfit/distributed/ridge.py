"""Ridge and least squares: the usual solver and checker, with their sums taken block by block."""

from functools import partial
from operator import add
from typing import Any

import numpy as np

from tightfit.core.parameters import check_flag
from tightfit.core.types import Array
from tightfit.distributed.design import ScatteredDesign, require_narrow
from tightfit.distributed.rows import Rows
from tightfit.distributed.survey import survey_numbers
from tightfit.linear.least_squares.base import LeastSquaresModel, Pose, check_squares
from tightfit.linear.least_squares.problem import ResidualSums, RidgeProblem, residual_sums
from tightfit.numerics.design import Design
from tightfit.numerics.moments import Moments
from tightfit.numerics.row_blocks import merge_each
from tightfit.proof.certificate import Certificate
from tightfit.proof.compensated import add_pairs


def fit(model: LeastSquaresModel, rows: Rows) -> None:
    model._fit_design(*_read(model, rows))


def verify(model: LeastSquaresModel, rows: Rows, tol: float | None) -> Certificate:
    design, y, pose = _read(model, rows)
    return model._certify_design(design, y, tol, pose)


def _read(model: LeastSquaresModel, rows: Rows) -> tuple[Design, Array, Pose]:
    """In y's place stands one row, which holds each target's number."""
    intercept = check_flag("fit_intercept", model.fit_intercept)
    require_narrow(model.n_features_in_ + intercept, model)
    survey = survey_numbers(rows)
    y = survey.y.moments
    check_squares(y.weight * (y.variance + y.mean**2), y.varies | (y.mean != 0))
    numbers = np.arange(len(y.mean)).reshape(1, *survey.y.shape)
    return ScatteredDesign(rows, survey, intercept=intercept), numbers, partial(_ScatteredRidge, y)


class _ScatteredRidge(RidgeProblem):
    design: ScatteredDesign

    def __init__(self, moments: Moments, *problem: Any) -> None:
        self._moments = moments
        super().__init__(*problem)

    def _measure_targets(self) -> tuple[Array, Array, Array]:
        y, targets = self._moments, self.Y[0]
        mean, spread = y.mean[targets], y.weight * y.variance[targets]
        level = mean * self.design.intercept
        return level, spread + y.weight * (mean - level) ** 2, spread

    def _residual_sums(self, coef: Array, intercept: Array) -> ResidualSums:
        targets = self.Y[0]

        def sums(part: Design, y: Array) -> ResidualSums:
            found = residual_sums(part, y.reshape(len(y), -1)[:, targets], coef, intercept)
            # The residuals themselves stay where they are.
            return np.empty((0, len(targets))), *found[1:]

        merge = merge_each(add, add, np.logical_or, add, add_pairs)
        total: ResidualSums = self.design.over_blocks(sums, merge)
        return total
