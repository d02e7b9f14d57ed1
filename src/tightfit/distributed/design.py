"""A design whose rows are scattered. Each block becomes an ordinary one, in shared coordinates."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.distributed.blocks import Block
from tightfit.distributed.rows import Rows
from tightfit.distributed.survey import Survey
from tightfit.numerics.design import Design
from tightfit.numerics.whitening import WIDEST_DIRECT

T = TypeVar("T")


class ScatteredDesign(Design):
    """It has a design's coordinates and sums, and no X."""

    in_one_place = False

    def __init__(
        self, rows: Rows, survey: Survey[Any], *, intercept: bool, centre: bool = True
    ) -> None:
        self._options: dict[str, Any] = {"intercept": intercept, "centre": centre}
        nothing = np.empty((0, survey.extent.shape[1]))
        super().__init__(nothing, np.empty(0), Workers(), extent=survey.extent, **self._options)
        # Whatever reaches for the rows must fail, and not sum over none of them.
        del self.X, self.weight, self.blocks
        self.rows, self._survey = rows, survey
        self.n_rows, self.total_weight, self.depth = survey.n_rows, survey.weight, survey.depth

    def over_blocks(
        self, function: Callable[[Design, Array], T], merge: Callable[[T, T], T] = operator.add
    ) -> T:
        """One pass: `function` of each block's design and its y, merged."""
        options = {**self._options, "extent": self.extent}
        return self.rows.sum(
            lambda block: function(Design(block.X, block.weight, Workers(), **options), block.y),
            merge,
        )

    def over_parts(
        self, function: Callable[[Design], T], merge: Callable[[T, T], T] = operator.add
    ) -> T:
        return self.over_blocks(lambda part, _: function(part), merge)

    def columns(self, chosen: Array) -> Design:
        survey = replace(self._survey, extent=self.extent[:, chosen])
        return ScatteredDesign(self.rows.then(partial(_columns, chosen)), survey, **self._options)

    @cached_property
    def gram(self) -> Array:
        return self.over_parts(lambda part: part.gram)

    @cached_property
    def means(self) -> Array:
        """With an intercept they are in the Gram matrix, which a fit needs anyway."""
        if self.intercept:
            return np.asarray(self.gram[-1] / self.total_weight)
        sums: Array = self.over_parts(lambda part: part.transposed_times(part.weight))
        return sums / self.total_weight


def require_narrow(unknowns: int, model: Any) -> None:
    """Refuse a problem whose square matrix is too large to send from every block."""
    if unknowns > WIDEST_DIRECT:
        raise ValueError(
            f"Over scattered rows, {type(model).__name__} works with a square matrix of at most "
            f"{WIDEST_DIRECT:,} unknowns, and this problem has {unknowns:,}. Use fewer columns."
        )


def _columns(chosen: Array, block: Block) -> Block:
    return replace(block, X=block.X[:, chosen])
