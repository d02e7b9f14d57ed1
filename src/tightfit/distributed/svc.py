"""The kernel SVC: solve on candidate rows, add rows that violate its margins, and repeat.

Multipliers that are feasible on some rows are feasible on all, with zeros on the others. So the
candidates' dual bounds the optimum over all rows, and the workers only have to sum the loss.
"""

import copy
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from tightfit.core.estimator import NotCertifiedWarning
from tightfit.core.memory import require_memory
from tightfit.core.parameters import check_number, check_tol, refuse
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.distributed.blocks import Block
from tightfit.distributed.candidates import Candidates, Search, Slack, at_random
from tightfit.distributed.rows import Rows
from tightfit.distributed.survey import encoded, find_labels
from tightfit.kernel.svm.problem.checker import Audit, Machine
from tightfit.kernel.svm.solver.training import Settings
from tightfit.kernel.svm.svc import SVC
from tightfit.kernel.svm.verdict import ROUNDING_ADVICE, Finding, certificate
from tightfit.numerics.distinct_rows import locate_rows
from tightfit.numerics.moments import moments
from tightfit.proof.certificate import Certificate

# The first candidates, and the fewest that a round may add, shared among the classes.
_BATCH = 1000
# Copies of the candidates that merging them and solving on them hold at once.
_COPIES = 8


@dataclass(frozen=True)
class _Round:
    """A model on its candidates, with each machine's audit over all rows."""

    model: SVC
    candidates: Candidates
    audits: list[Audit]
    settings: Settings


def fit(model: SVC, rows: Rows) -> None:
    if hasattr(model, "predict_proba"):
        allowed = "False over scattered rows, as its cross-validation needs them in one place"
        refuse("probability", allowed, model.probability)
    tol, progress = check_tol(model.tol), Progress("SVC", model.verbose)
    _check_parameters(model)
    labels = find_labels(rows)
    classes = labels.classes()
    task = _Task(model, rows, classes, labels.factors(model.class_weight, classes))
    steps: Any = 0
    for last in task.rounds(_gamma(model, rows), tol / 2, model.max_iter):
        found = certificate(list(map(Finding, last.audits)), replace(last.settings, tol=tol))
        steps += last.model.n_iter_
        progress.say(f"{len(last.candidates):,} candidates, relative gap {found.value:.2g}")
        if found.ok:
            break
    for name in ("margin_", "coef_"):
        model.__dict__.pop(name, None)
    model.__dict__.update(last.model._export_state(), classes_=classes)
    model.support_ = last.candidates.positions(rows.sizes)[last.model.support_]
    model.shape_fit_, model.n_iter_ = (sum(rows.sizes), model.n_features_in_), steps
    found = replace(found, details={**found.details, "candidates": len(last.candidates)})
    model._record(
        found, "It ran out of steps: raise max_iter." if model.fit_status_ else ROUNDING_ADVICE
    )


def verify(model: SVC, rows: Rows, tol: float | None) -> Certificate:
    _check_parameters(model)
    model._check_state()
    tol, classes, vectors = tol or check_tol(model.tol), model.classes_, model.support_vectors_
    task = _Task(model, rows, classes, find_labels(rows).factors(model.class_weight, classes))

    def support_first(block: Block) -> Array:
        stored = locate_rows(block.X, vectors) >= 0 if vectors.shape[0] else False
        return np.asarray(at_random(block) + stored)

    candidates = task.search.gather(support_first, 2 * int(model.n_support_.max()) + 1)
    own, _ = task.examine(model, candidates, tol)
    findings = list(map(Finding, own.audits))
    found = certificate(findings, own.settings)
    # A model that is off by about tol takes a second, finer solve to decide.
    for share in (0.25, 1e-3):
        for rival in (
            task.rounds(model.gamma_, share * tol, None) if found.status == "undecided" else ()
        ):
            found = certificate(list(map(Finding, own.audits, rival.audits)), own.settings)
            if found.status != "undecided":
                break
    return model._unless_two_models(found, task.on(model, candidates, tol)[1])


def _check_parameters(model: SVC) -> None:
    model._check_parameters()
    check_number("C over scattered rows", model.C, above=0)
    probe = clone(model)
    probe.gamma_ = 1.0
    kernel = probe._formula()
    if kernel is None or not kernel.positive_semidefinite:
        allowed = (
            "positive semidefinite by its form, such as 'rbf', 'linear', 'laplacian' or 'poly'"
        )
        refuse("kernel", f"{allowed}, over scattered rows", model.kernel)


def _gamma(model: SVC, rows: Rows) -> Any:
    """Only "scale" needs the variance of all entries. Others mean the same on the candidates."""
    if model.gamma != "scale" or not isinstance(model.kernel, str) or model.kernel == "linear":
        return model.gamma
    columns = rows.sum(
        lambda block: moments(block.X, block.weight, np.arange(len(block.y)), Workers(), full=False)
    )
    spread = (columns.variance.mean() + columns.mean.var()) * model.n_features_in_
    return float(1 / spread) if spread > 0 else 1.0


class _Task:
    """Its models know the classes by position: a class_weight cannot name a label such as "1"."""

    def __init__(self, model: SVC, rows: Rows, classes: Array, factors: Array) -> None:
        self._model, self._classes = model, np.arange(len(classes))
        self._class_weight = dict(enumerate(factors.tolist()))
        self.search = Search(encoded(rows, classes), model.C * factors)

    def rounds(self, gamma: str | float, tol: float, max_iter: int | None) -> Iterator[_Round]:
        """Models on ever more candidates, until no other row is inside a margin."""
        candidates = self.search.gather(at_random, self._each(0))
        while len(np.unique(candidates.codes)) == len(self._classes):
            model = clone(self._model).set_params(
                gamma=gamma, tol=tol, max_iter=max_iter, probability=False, verbose=False
            )
            model.class_weight = self._class_weight
            with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
                model.fit(candidates.X, candidates.codes, candidates.weight)
            found, violators = self.examine(model, candidates, tol)
            yield found
            if not len(violators) or model.fit_status_:
                return
            candidates += violators
            require_memory(
                _COPIES * 8.0 * candidates.X.size,
                f"Solving on {len(candidates):,} support vectors and violators",
                "Use LinearSVC or LogisticRegression, for which no rows travel.",
            )

    def on(
        self, model: SVC, candidates: Candidates, tol: float
    ) -> tuple[list[Finding], list[Machine], Settings]:
        """The usual checker's findings on the candidates, with the class weights of all rows."""
        twin = copy.copy(model)
        twin.class_weight, twin.classes_ = self._class_weight, self._classes
        twin.__dict__.pop("feature_names_in_", None)
        data = candidates.X, candidates.codes, candidates.weight
        findings, machines, settings = twin._examine(*data, tol)
        return findings, list(machines), settings

    def examine(self, model: SVC, candidates: Candidates, tol: float) -> tuple[_Round, Candidates]:
        """One pass: the model's audits over all rows, and the next rows to add."""
        findings, machines, settings = self.on(model, candidates, tol)
        unplaced = [replace(one, twins=np.full(len(one.coef), -1)) for one in machines]
        each = self._each(len(model.support_))
        slack, violators = self.search.violators(settings.kernel, unplaced, candidates, each)
        audits = [_over_all_rows(finding, slack, k) for k, finding in enumerate(findings)]
        return _Round(model, candidates, audits, settings), violators

    def _each(self, n_support: int) -> int:
        return max(_BATCH, n_support) // len(self._classes) + 1


def _over_all_rows(finding: Finding, slack: Slack, k: int) -> Audit:
    """A rival on the candidates lends its bound, but its objective says nothing of other rows."""
    own = finding.own
    violation = float(np.maximum(own.kkt["primal_feasibility"], slack.violation[k]))
    return replace(
        own,
        primal=own.norm / 2 + float(slack.loss[k]),
        allowance=own.allowance + float(slack.allowance[k]),
        dual=max(own.dual, (finding.rival or own).dual),
        kkt={**own.kkt, "primal_feasibility": violation},
    )
