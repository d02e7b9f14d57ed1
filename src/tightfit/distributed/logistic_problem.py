"""Logistic regression's checker, with its sums taken block by block."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.distributed.blocks import Block
from tightfit.distributed.design import ScatteredDesign
from tightfit.distributed.rows import NoRowsError, Rows
from tightfit.distributed.survey import Labels, Survey, survey_labels
from tightfit.linear.logistic_objective import SETTLED, Point
from tightfit.linear.logistic_problem import LogisticProblem
from tightfit.numerics.row_blocks import merge_each

T = TypeVar("T")


class ScatteredLogistic(LogisticProblem):
    """Rows with class codes for y. A point's probabilities are worked out anew in each pass."""

    design: ScatteredDesign

    def __init__(self, rows: Rows, survey: Survey[Labels], **settings: Any) -> None:
        nothing = np.empty((0, survey.extent.shape[1])), np.empty(0, np.intp), np.empty(0)
        super().__init__(*nothing, Workers(), extent=survey.extent, **settings)
        del self.codes, self.cost
        C = settings["C"] if self.penalised else 1.0
        self._rows, self._totals = rows, C * survey.y.weights_of(np.arange(self.n_classes))
        self.design = ScatteredDesign(
            rows.then(lambda block: replace(block, weight=block.weight * C)),
            replace(survey, weight=C * survey.weight),
            intercept=self.design.intercept,
            centre=self.free_intercept,
        )

    def over_blocks(
        self, function: Callable[[LogisticProblem], T], merge: Callable[[T, T], T]
    ) -> T:
        """One pass: `function` of each block's own problem, merged."""
        part = self._part_maker()
        return self._rows.sum(lambda block: function(part(block)), merge)

    def over_parts(
        self,
        function: Callable[[Any, Array], T],
        point: Point,
        merge: Callable[[T, T], T] = operator.add,
    ) -> T:
        return self.over_blocks(
            lambda part: function(part, part.precise_loss(*point.model)[2]), merge
        )

    def precise_loss(self, coef: Array, intercept: Array) -> tuple[float, float, Array]:
        loss, least_margin = self.over_blocks(
            lambda part: part.precise_loss(coef, intercept)[:2],
            merge_each(operator.add, np.minimum),
        )
        return loss, least_margin, np.empty((0, self.n_classes))

    def hessian_at(self, point: Point) -> Array:
        # The blocks are sent the basis only once it exists.
        _ = self.whitening
        return super().hessian_at(point)

    def class_totals(self) -> Array:
        return self._totals

    def unsettled_at(self, point: Point, settled: float = SETTLED) -> Self | None:
        make = self._part_maker()

        def unsettled(block: Block) -> Block:
            part = make(block)
            return block.select(
                np.flatnonzero(part.doubt(part.precise_loss(*point.model)[2]) > settled)
            )

        rows = self._rows.then(unsettled)
        try:
            survey = survey_labels(rows)
        except NoRowsError:
            return None
        if survey.n_rows == self.design.n_rows:
            return None
        return self._if_faithful(type(self)(rows, survey, **self._settings))

    def _part_maker(self) -> Callable[[Block], LogisticProblem]:
        settings = {**self._settings, "extent": self.design.extent}
        return partial(_part, settings, vars(self).get("whitening"))


def _part(settings: dict[str, Any], whitening: Any, block: Block) -> LogisticProblem:
    """A block's problem, in the coordinates and the basis of all rows."""
    part = LogisticProblem(block.X, block.y, block.weight, Workers(), **settings)
    part.whitening = whitening
    return part
