"""The weights of a perceptron, and how runs of the rule carry them on."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from tightfit.core.parameters import check_number
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Data
from tightfit.linear.classifier import LinearClassifier
from tightfit.linear.perceptron.problem import Axes, SeparationProblem
from tightfit.linear.perceptron.solver import Rule, Run, pack, run_perceptron
from tightfit.numerics.design import Design
from tightfit.proof.certificate import Certificate


class PerceptronWeights(LinearClassifier):
    """Each output's weights and mistakes, and the coordinates that its rule works in."""

    mistakes_: Array
    rescaled_: Array
    shift_: Array
    scale_: Array
    t_: float
    rescale: str | bool

    def _begin(
        self, problem: SeparationProblem, classes: Array, coef: Data, intercept: Data, warm: bool
    ) -> None:
        """Set the state that the rule starts from."""
        shape = len(problem.positives), problem.X.shape[1]
        if warm and coef is None and np.shape(getattr(self, "coef_", 0)) == shape:
            coef, intercept = self.coef_, self.intercept_ if intercept is None else intercept
        else:
            warm = False
        coef = _initial("coef_init", coef, shape)
        intercept = _initial("intercept_init", intercept, shape[:1]) * problem.bias
        self.classes_, self.coef_, self.intercept_, self.t_ = classes, coef, intercept, 1.0
        if not warm:
            design = Design(
                problem.X, problem.weight, problem.blocks.workers, intercept=problem.bias
            )
            self.shift_, self.scale_ = design.shift, design.scale
            self.mistakes_, self.rescaled_ = np.zeros(shape[0]), np.zeros(shape[0], dtype=bool)
        if not problem.bias:
            self.shift_ = np.zeros(shape[1])
        if self.rescale != "auto":
            self.rescaled_ = np.full(shape[0], self.rescale)

    def _axes(self) -> list[Axes]:
        """Each output's coordinates."""
        raw, rescaled = Axes.raw(len(self.scale_)), Axes(self.shift_, self.scale_)
        return [rescaled if flag else raw for flag in self.rescaled_]

    def _advance(
        self,
        problem: SeparationProblem,
        rule: Rule,
        passes: int,
        progress: Progress,
        keep_last: bool = False,
    ) -> list[Run]:
        """Carry every output on from its present weights."""
        axes, (coef, intercept) = self._axes(), self._parameters(len(problem.positives))
        runs: dict[int, Run] = {}
        for flag in np.unique(self.rescaled_):
            outputs = np.flatnonzero(self.rescaled_ == flag).tolist()
            starts = {k: axes[k].from_model(coef[k], intercept[k]) for k in outputs}
            runs |= _run(
                problem, axes[outputs[0]] if flag else None, starts, rule, passes, progress
            )
        coef = coef.copy()
        for k, run in runs.items():
            coef[k], intercept[k] = axes[k].to_model(run.last if keep_last else run.best)
        ordered = [runs[k] for k in sorted(runs)]
        self.coef_, self.intercept_ = coef, intercept
        self.mistakes_ = self.mistakes_ + [run.mistakes for run in ordered]
        return ordered

    def _retry(
        self,
        problem: SeparationProblem,
        runs: list[Run],
        rule: Rule,
        passes: int,
        progress: Progress,
    ) -> dict[int, Run]:
        """Start the unfinished outputs afresh on rescaled columns, and keep what is better."""
        axes, zero = Axes(self.shift_, self.scale_), np.zeros(len(self.scale_) + 1)
        starts = {k: zero for k, run in enumerate(runs) if run.errors and not run.stalled}
        retries = _run(problem, axes, starts, rule, passes, progress) if starts else {}
        for k, run in retries.items():
            if run.errors < runs[k].errors:
                self.coef_[k], self.intercept_[k] = axes.to_model(run.best)
                self.mistakes_[k], self.rescaled_[k] = run.mistakes, True
        return retries

    def _check(self, problem: SeparationProblem) -> Certificate:
        model = self._parameters(len(problem.positives))
        certificate = problem.check(model, self._axes(), self.mistakes_)
        if not (certificate.ok and self.rescaled_.any()):
            return certificate
        note = "Where rescaled_ is set, these figures are for centred and scaled columns."
        return replace(certificate, details={**certificate.details, "note": note})

    def _check_state(self) -> None:
        n_outputs, width = self._stored_shape()
        self._require_array("coef_", (n_outputs, width))
        self._require_array("rescaled_", (n_outputs,), "b")
        for name in ("intercept_", "mistakes_"):
            self._require_array(name, (n_outputs,))
        for name in ("shift_", "scale_"):
            self._require_array(name, (width,))
        if not (self.scale_ > 0).all():
            raise ValueError("scale_ must be positive")
        check_number("t_", getattr(self, "t_", None), at_least=1, at_most=2.0**62)


def _run(
    problem: SeparationProblem,
    axes: Axes | None,
    starts: dict[int, Array],
    rule: Rule,
    passes: int,
    progress: Progress,
) -> dict[int, Run]:
    """Run these outputs side by side, on the columns as given or on a rescaled copy."""
    X, workers = problem.X, problem.blocks.workers
    if axes is not None and sparse.issparse(X):
        X = axes.rows(X)
    elif axes is not None:
        X = np.empty(X.shape, X.dtype)
        problem.blocks.map(lambda part: np.copyto(X[part], axes.rows(problem.X[part])))
    rows = pack(X, problem.bias)

    def run_one(k: int) -> Run:
        signed = np.where(problem.codes == problem.positives[k], problem.weight, -problem.weight)
        return run_perceptron(rows, signed, starts[k], rule, passes, workers, progress)

    return dict(zip(starts, workers.map(run_one, starts), strict=True))


def _initial(name: str, values: Data, shape: tuple[int, ...]) -> Array:
    if values is None:
        return np.zeros(shape)
    array = np.array(values, dtype=np.float64, ndmin=len(shape))
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"{name} must hold finite numbers in the shape {shape}.")
    return array
