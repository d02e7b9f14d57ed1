"""Descending from several starts, and putting the lowest ends before the judge."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import sympy as sp

from tightfit.core.types import Array
from tightfit.duality.checking import Examiner, as_exact
from tightfit.duality.intervals import middle, vector
from tightfit.duality.jets import Undefined
from tightfit.duality.judging import GLOBAL, INCONCLUSIVE, LOCAL, Finding
from tightfit.duality.polishing import guesses, simple_point
from tightfit.duality.searching import Search
from tightfit.duality.standard_form import ExactPoint, box_of, scale_of

_MOST_EXAMINED = 4
_MERIT = {GLOBAL: 0, LOCAL: 1, INCONCLUSIVE: 2}


class Candidate(NamedTuple):
    """A point that was not refuted."""

    point: ExactPoint
    finding: Finding
    value: float


class Explorer:
    """`ends` are where the descents stopped, and `candidates` those that may be minima."""

    def __init__(self, judge: Examiner) -> None:
        self.judge, self.search = judge, Search(judge.form)
        self.ends: list[Array] = []
        self.candidates: list[Candidate] = []
        self._seen: list[Array] = []

    def has(self, verdict: str) -> bool:
        """Whether a candidate has this verdict, or a better one."""
        return any(_MERIT[item.finding.verdict] <= _MERIT[verdict] for item in self.candidates)

    def best(self) -> Candidate:
        """The best proven; then the lowest; then the first."""

        def merit(item: Candidate) -> tuple[int, bool, float]:
            # Near a cusp, a point can gain much by breaking a constraint very little.
            doubtful = item.finding.verdict == INCONCLUSIVE
            broken = doubtful and self.judge.linearised(item.point)[0].infeasibility.any()
            return _MERIT[item.finding.verdict], bool(broken), float(f"{item.value:.12g}")

        return min(self.candidates, key=merit)

    def feasible_ends(self) -> list[Array]:
        """From the lowest up."""
        return [x for x in sorted(self.ends, key=self.search.rank) if not self.search.rank(x)[0]]

    def explore(self, starts: list[Array]) -> None:
        """Descend from each start. Once time is up, only from the first two."""
        deadline = self.judge.deadline
        self.examine(
            [self.search.descend(x) for k, x in enumerate(starts) if k < 2 or deadline.left]
        )

    def examine(self, ends: list[Array]) -> None:
        """From the lowest up, until one is proven to be a minimum."""
        self.ends += ends
        proven = min((c.value for c in self.candidates if c.finding.verdict == LOCAL), default=None)
        allowed = len(self._seen) + _MOST_EXAMINED
        for x in sorted(ends, key=self.search.rank):
            if proven is not None and self.search.rank(x) >= (False, proven - 1e-9 * abs(proven)):
                return
            if any((np.abs(x - seen) <= 1e-6 * scale_of(x)).all() for seen in self._seen):
                continue
            self._seen.append(x)
            if any(map(self.consider, self._refined(x))) or len(self._seen) >= allowed:
                return

    def _refined(self, x: Array) -> Iterable[ExactPoint]:
        box = vector(x.tolist())
        guess = next(guesses(self.judge.form, box), None)
        yield tuple(map(as_exact, (middle(guess.x) if guess else x).tolist()))
        # Solvers stop short of a kink, of a domain's edge, and of a point with no multipliers.
        point = simple_point(box, 20)
        if (np.abs(np.array(point, float) - x) <= 1e-2 * scale_of(x)).all():
            yield point

    def consider(self, point: ExactPoint) -> bool:
        """Whether the point is proven to be a minimum."""
        if sp.Tuple(*point).has(sp.CRootOf):
            point = tuple(map(as_exact, middle(box_of(point)).tolist()))
        with suppress(Undefined):
            # A kink's variable may have been left above the kink, where the problem is another.
            point = self.judge.completed(self.judge.form.by_symbol(point))
            finding = self.judge.examine(point, rounded=True)
            if finding.verdict in _MERIT:
                self.candidates.append(Candidate(point, finding, self.judge.value(point)))
            return finding.verdict in (GLOBAL, LOCAL)
        return False
