"""The kernel SVC: solve on candidate rows, add rows that violate its margins, and repeat.

Multipliers that are feasible on some rows are feasible on all, with zeros on the others. So the
candidates' dual bounds the optimum over all rows, and the workers only have to sum the loss.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from tightfit.core.data import TrainingData
from tightfit.core.estimator import NotCertifiedWarning
from tightfit.core.memory import require_memory
from tightfit.core.parameters import POSITIVE, refuse
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.distributed.blocks import Block
from tightfit.distributed.candidates import Candidates, CandidateSearch, at_random
from tightfit.distributed.rows import DaskRows
from tightfit.kernel.model import scale_gamma
from tightfit.kernel.svm.base import ROUNDING_ADVICE
from tightfit.kernel.svm.one_vs_one import class_pairs
from tightfit.kernel.svm.problem import Machine, MachineCheck, machines_certificate
from tightfit.kernel.svm.svc import SVC
from tightfit.numerics.distinct_rows import locate_rows
from tightfit.numerics.moments import moments
from tightfit.proof.certificate import Certificate
from tightfit.proof.subject import LEAST_GAIN

# The first candidates, and the fewest that a round may add, shared among the classes.
_BATCH = 1000
# Copies of the candidates that merging them and solving on them hold at once.
_COPIES = 8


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
        found = machines_certificate(last.checks, True, model.tol)
        steps += last.model.n_iter_
        progress.say(f"{len(last.candidates):,} candidates, relative gap {found.value:.2g}")
        if found.ok:
            break
    for name in ("margin_", "coef_"):
        model.__dict__.pop(name, None)
    model.__dict__.update(last.model._export_state())
    model.classes_, model.class_weight_ = rows.classes, rows.class_factors
    model.support_ = last.candidates.positions(rows.sizes)[last.model.support_]
    model.shape_fit_, model.n_iter_ = (sum(rows.sizes), model.n_features_in_), steps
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
        return np.asarray(at_random(block) + stored)

    candidates = search.gather(support_first, 2 * int(model.n_support_.max()) + 1)
    own = _examine(model, candidates, rows, search, tol)
    found = machines_certificate(own.checks, True, tol)
    # A model that is off by about tol takes a second, finer solve to decide.
    for share in (0.25, 1e-3):
        template.tol = share * tol
        for fresh in _rounds(template, rows, search) if found.status == "undecided" else ():
            checks = list(map(MachineCheck.helped_by, own.checks, fresh.checks))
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
    candidates = search.gather(at_random, _BATCH // len(rows.classes) + 1)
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
    violation = float(np.maximum(check.kkt["primal_feasibility"], worst))
    return replace(
        check,
        primal=check.norm / 2 + loss,
        scale=check.norm / 2 + scale,
        allowance=check.allowance + allowance,
        better=np.inf,
        kkt={**check.kkt, "primal_feasibility": violation},
    )
