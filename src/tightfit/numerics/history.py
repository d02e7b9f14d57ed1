"""The record of an iterative fit, for comparing and plotting convergence."""

import math

import numpy as np

from tightfit.core.progress import Progress
from tightfit.core.types import Array


class History:
    """The start and each iteration: its objective, a proven bound if known, and the work so far.

    Work is counted in passes: the arithmetic of one gradient over all rows.
    """

    def __init__(self, progress: Progress | None = None) -> None:
        self.primal: list[float] = []
        self._dual: list[float] = []
        self._passes_at: list[float] = []
        self.passes = 0.0
        self._progress = progress or Progress()

    @property
    def iterations(self) -> int:
        return len(self.primal) - 1

    def spend(self, passes: float) -> None:
        """Count work towards the next iteration."""
        self.passes += passes

    def add(self, objective: float) -> None:
        """Record the start, or the end of an iteration."""
        self.primal.append(objective)
        self._dual.append(math.nan)
        self._passes_at.append(self.passes)
        self._progress.update(f"iteration {self.iterations}: objective {objective:.10g}")

    def bound(self, dual: float | None) -> None:
        """Record what the checker proved at the latest iteration."""
        self._dual[-1] = math.nan if dual is None else dual

    def columns(self) -> dict[str, Array]:
        """The record as arrays of one length."""
        return {
            "iteration": np.arange(len(self.primal)),
            "passes": np.array(self._passes_at),
            "primal": np.array(self.primal),
            "dual": np.array(self._dual),
        }
