"""The kernel SVC: solve on candidate rows, add rows that violate its margins, and repeat.

Multipliers that are feasible on some rows are feasible on all, with zeros on the others. So the
candidates' dual bounds the optimum over all rows, and the workers only have to sum the loss.
"""

import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import clone

from tightfit.core.data import TrainingData
from tightfit.core.estimator import NotCertifiedWarning
from tightfit.core.memory import require_memory
from tightfit.core.parameters import POSITIVE, refuse
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.distributed.blocks import Block
from tightfit.distributed.rows import DaskRows
from tightfit.kernel.model import scale_gamma, stack_rows
from tightfit.kernel.svm.base import ROUNDING_ADVICE
from tightfit.kernel.svm.one_vs_one import class_pairs
from tightfit.kernel.svm.problem.check import (
    Machine,
    MachineCheck,
    check_machine,
    machines_certificate,
    tabulate,
)
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.kernel.svm.svc import SVC
from tightfit.numerics.distinct_rows import locate_rows
from tightfit.numerics.kernels.formulas import Kernel
from tightfit.numerics.moments import moments
from tightfit.numerics.row_blocks import merge_each
from tightfit.proof.certificate import Certificate
from tightfit.proof.rounding import PAIRWISE_ERROR
from tightfit.proof.subject import LEAST_GAIN

T = TypeVar("T")

# A row's name is its block's number times this, plus its place in the block.
_BLOCK = 2**36
# The first candidates, and the fewest that a round may add, shared among the classes.
_BATCH = 1000
# Copies of the candidates that merging them and solving on them hold at once.
_COPIES = 8


@dataclass(frozen=True)
class Candidates:
    """Rows with their names. Where not all can travel, those of the highest `priority` do."""

    names: Array
    X: Matrix
    codes: Array
    weight: Array
    priority: Array

    @classmethod
    def of(cls, block: Block, priority: Array) -> Self:
        """The block's rows whose priority is above zero."""
        return cls(_names(block), block.X, block.y, block.weight, priority).take(priority > 0)

    def __len__(self) -> int:
        return len(self.names)

    def __add__(self, other: Self) -> Self:
        columns = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(stack_rows(*pair) for pair in columns))

    def take(self, wanted: Array) -> Self:
        kept = np.flatnonzero(wanted)
        return type(self)(*(values[kept] for values in vars(self).values()))

    def best(self, each: int) -> Self:
        """At most so many of each class."""
        order = np.lexsort((-self.priority, self.codes))
        codes, rank = self.codes[order], np.empty(len(order))
        rank[order] = np.arange(len(order)) - np.searchsorted(codes, codes)
        return self.take(rank < each)

    def positions(self, sizes: list[int]) -> Array:
        """Where each stands among all rows, given the sizes of the blocks."""
        numbers, places = np.divmod(self.names, _BLOCK)
        return np.asarray(np.cumsum([0, *sizes])[numbers] + places)


class CandidateSearch:
    """Passes over rows whose y is a class code."""

    def __init__(self, rows: DaskRows, C: float) -> None:
        self._rows, self._C = rows, C
        self._checksums: list[int] = []

    def gather(self, priority: Callable[[Block], Array], each: int) -> Candidates:
        """The rows of highest priority in each class."""
        merge: Callable[[Candidates, Candidates], Candidates] = partial(_best_of, each)
        return self._sum(lambda block: Candidates.of(block, priority(block)).best(each), merge)

    def violators(
        self, kernel: Kernel, machines: list[Machine], known: Candidates, each: int
    ) -> tuple[Array, Array, Candidates]:
        """Each machine's `_sums` and the worst ξ of a row that is not `known`; some such rows."""
        C, names, pairs = self._C, known.names, class_pairs(len(self._rows.classes))

        def search(block: Block) -> tuple[Array, Array, Candidates]:
            outside = ~np.isin(_names(block), names)
            sums, shortfalls = np.zeros((len(pairs), 4)), np.zeros(len(outside))
            worst = np.zeros(len(pairs))
            for k, pair in enumerate(pairs):
                if len(rows := np.flatnonzero(np.isin(block.y, pair))):
                    sums[k], shortfall = _sums(block.select(rows), kernel, machines[k], pair[0], C)
                    worst[k] = shortfall[outside[rows]].max(initial=0.0)
                    shortfalls[rows] = np.fmax(shortfalls[rows], shortfall)
            found = Candidates.of(block, _at_random(block) * (shortfalls > 0) * outside).best(each)
            return sums, worst, found

        sums, worst, found = self._sum(search, merge_each(add, np.maximum, partial(_best_of, each)))
        return sums, worst, found

    def _sum(self, function: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        """One pass. A row that came twice under two names would lift the bound past the optimum."""

        def with_checksum(block: Block) -> tuple[T, list[int]]:
            return function(block), [zlib.crc32(block.keys.tobytes() + block.weight.tobytes())]

        total: T
        total, checksums = self._rows.sum(with_checksum, merge_each(merge, add))
        if self._checksums not in ([], checksums):
            raise ValueError(
                "The rows changed, or changed places, between two passes. SVC names rows by their "
                "position: persist X and y, or write them to files first."
            )
        self._checksums = checksums
        return total


def _best_of(each: int, first: Candidates, second: Candidates) -> Candidates:
    return (first + second).best(each)


def _at_random(block: Block) -> Array:
    """A priority above zero for each row, the same in every pass."""
    return 1 - np.random.default_rng(block.number).random(len(block.places))


def _sums(
    block: Block, kernel: Kernel, machine: Machine, positive: int, C: float
) -> tuple[Array, Array]:
    """(the loss, its part in the gap's scale, its allowance, the weight misclassified), and ξ."""
    sign = np.where(block.y == positive, 1.0, -1.0)
    hinges = Hinges(np.arange(len(sign)), sign, sign, C * block.weight)
    found = check_machine(kernel, machine, block.X, hinges, Workers())
    f = found.scores + machine.intercept
    loss, scale = hinges.objective(0.0, hinges.shortfall(f))
    most, _ = hinges.objective(0.0, hinges.shortfall(f) + found.score_error)
    # The blocks' sums are added pairwise too.
    allowance = most * (1 + 2 * PAIRWISE_ERROR) - loss
    wrong = block.weight @ ((f > 0) != (sign > 0))
    return np.array([loss, scale, allowance, wrong]), hinges.shortfall(f)


def _names(block: Block) -> Array:
    return np.asarray(block.number * _BLOCK + block.places.astype(np.int64))


@dataclass(frozen=True)
class _Round:
    """A model on its candidates, with each machine's check over all rows."""

    model: SVC
    candidates: Candidates
    machines: list[Machine]
    checks: list[MachineCheck]
    no_better: bool
    violators: Candidates


def fit(model: SVC, rows: DaskRows) -> None:
    if model.probability not in (False, "deprecated"):
        refuse("probability", "False on Dask, as its folds need all rows in one place", True)
    _check_parameters(model)
    rows, progress = rows.with_classes(model, reset=True), Progress("SVC", model.verbose)
    template = clone(model).set_params(gamma=_gamma(model, rows), tol=model.tol / 2)
    steps: Any = 0
    for last in _rounds(template, rows, CandidateSearch(rows, model.C)):
        found = machines_certificate(tabulate(last.checks), True, model.tol)
        steps += last.model.n_iter_
        progress.say(f"{len(last.candidates):,} candidates, relative gap {found.value:.2g}")
        if found.ok:
            break
    for name in ("margin_", "coef_"):
        model.__dict__.pop(name, None)
    model.__dict__.update(last.model._export_state())
    model.classes_, model.class_weight_ = rows.classes, rows.class_factors
    model.support_ = last.candidates.positions(rows.table.sizes)[last.model.support_]
    model.shape_fit_, model.n_iter_ = (sum(rows.table.sizes), model.n_features_in_), steps
    found = model._describe(found._with(candidates=len(last.candidates)), rows, last.no_better)
    advice = "It ran out of steps: raise max_iter." if model.fit_status_ else ROUNDING_ADVICE
    model._record(found, advice)


def verify(model: SVC, rows: DaskRows, tol: float | None) -> Certificate:
    template = clone(model).set_params(gamma=model.gamma_, max_iter=None, probability=False)
    template.set_params(**{name: model._as_fitted(name) for name in ("kernel", "degree", "coef0")})
    _check_parameters(template)
    model._check_shapes()
    model._check_state()
    tol, vectors = tol or model.tol, model.support_vectors_
    rows = rows.with_classes(model, reset=False)
    search = CandidateSearch(rows, model.C)

    def support_first(block: Block) -> Array:
        stored = locate_rows(block.X, vectors) >= 0 if vectors.shape[0] else False
        return np.asarray(_at_random(block) + stored)

    candidates = search.gather(support_first, 2 * int(model.n_support_.max()) + 1)
    own = _examine(model, candidates, rows, search, tol)
    found = machines_certificate(tabulate(own.checks), True, tol)
    # A model that is off by about tol takes a second, finer solve to decide.
    for share in (0.25, 1e-3):
        template.tol = share * tol
        for fresh in _rounds(template, rows, search) if found.status == "undecided" else ():
            checks = tabulate(list(map(MachineCheck.helped_by, own.checks, fresh.checks)))
            if (found := machines_certificate(checks, True, tol)).status != "undecided":
                break
    found = model._require_row_sums(found, own.machines, sum(one.scale for one in own.checks))
    return model._describe(found, rows, own.no_better)


def _check_parameters(model: SVC) -> None:
    POSITIVE.check("C on Dask", model.C)
    probe = clone(model)
    probe.gamma_ = 1.0
    if (kernel := probe._formula()) is None or not kernel.positive_semidefinite:
        allowed = "positive semidefinite by its form on Dask, such as 'rbf', 'linear' or 'poly'"
        refuse("kernel", allowed, model.kernel)


def _gamma(model: SVC, rows: DaskRows) -> Any:
    """Only "scale" needs the variance of all entries. Others mean the same on the candidates."""
    if model.gamma != "scale" or not isinstance(model.kernel, str) or model.kernel == "linear":
        return model.gamma
    columns = rows.sum(
        lambda it: moments(it.X, it.sample_weight, np.arange(len(it.y)), Workers(), full=False)
    )
    return scale_gamma(columns)


def _rounds(template: SVC, rows: DaskRows, search: CandidateSearch) -> Iterator[_Round]:
    """Models on ever more candidates, until no other row is inside a margin."""
    candidates = search.gather(_at_random, _BATCH // len(rows.classes) + 1)
    while len(np.unique(candidates.codes)) == len(rows.classes):
        model = clone(template).set_params(class_weight=None, verbose=False)
        with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
            model.fit(candidates.X, candidates.codes, candidates.weight)
        yield (found := _examine(model, candidates, rows, search, model.tol))
        if not len(found.violators) or model.fit_status_:
            return
        candidates += found.violators
        require_memory(
            _COPIES * 8.0 * candidates.X.size,
            f"Solving on {len(candidates):,} support vectors and violators",
            "Use LinearSVC or LogisticRegression, for which no rows travel.",
        )


def _examine(
    model: SVC, candidates: Candidates, rows: DaskRows, search: CandidateSearch, tol: float
) -> _Round:
    """The usual checker's bound from the candidates, and the objective from one pass."""
    classes, weight = np.arange(len(rows.classes)), candidates.weight
    data = model._prepare(
        TrainingData(candidates.X, candidates.codes, weight, weight, classes), fitted=True
    )
    machines = [replace(one, matches=np.full(len(one.coef), -1)) for one in model._machines(data)]
    each = max(_BATCH, len(model.support_)) // len(classes) + 1
    sums, worst, violators = search.violators(data.kernel, machines, candidates, each)
    checks = list(map(_over_all_rows, model._examine(data, tol), sums, worst))
    smaller = rows.class_totals[class_pairs(len(classes))].min(axis=1)
    no_better = bool(((sums[:, 3] >= (1 - LEAST_GAIN) * smaller) & (smaller > 0)).all())
    return _Round(model, candidates, machines, checks, no_better, violators)


def _over_all_rows(check: MachineCheck, sums: Array, worst: float) -> MachineCheck:
    """A better machine on the candidates lends its bound, but may be worse on the other rows."""
    loss, scale, allowance, _ = sums.tolist()
    violation = float(np.maximum(check.primal_feasibility, worst))
    return replace(
        check,
        primal=check.norm / 2 + loss,
        scale=check.norm / 2 + scale,
        allowance=check.allowance + allowance,
        better=np.inf,
        primal_feasibility=violation,
    )
