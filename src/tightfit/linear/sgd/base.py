"""What the classifier and the regressor share: the epochs, and the distance from the optimum."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from tightfit.core.data import TrainingData, draw_seed, read_training_data
from tightfit.core.estimator import warn
from tightfit.core.parameters import (
    COUNT,
    FLAG,
    NON_NEGATIVE,
    NONE,
    choice,
    integer,
    number,
    refuse,
)
from tightfit.core.progress import Progress
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data
from tightfit.linear.base import (
    SparsifiableModel,
    fit_work,
    initial_values,
    output_count,
    signed_targets,
)
from tightfit.linear.glm.estimator import penalty_words
from tightfit.linear.glm.newton import History
from tightfit.linear.glm.problem.check import GLMProblem
from tightfit.linear.glm.problem.objective import GLMPenalty, Model
from tightfit.linear.glm.solver import solve_glm
from tightfit.linear.sgd import solver
from tightfit.linear.sgd.problem import DescentProblem, LossShape, loss_shapes
from tightfit.numerics.cholesky import damped_solve
from tightfit.numerics.flat_rows import flat_rows
from tightfit.numerics.losses import LogLoss, SquaredError, SquaredHinge, class_scores
from tightfit.numerics.row_blocks import row_products
from tightfit.numerics.row_source import GivenRows, MemoryRows
from tightfit.proof.certificate import Certificate
from tightfit.proof.gap import Bounds, gap_certificate
from tightfit.proof.subject import LEAST_GAIN, describe, labels_are_no_better

_CERTIFIED_TO = 1e-3
# Entries that one compiled call visits, so that Ctrl-C has its turn, and that `verify` may visit.
_ENTRIES_PER_CALL, _ENTRIES_TO_VERIFY = 2**25, 10**9
# Up to this many columns, the optimum of a smooth loss is found in the time of a few epochs.
_WIDEST_EXACT = 200
_OVERFLOW = "The descent overflowed float64. Scale X, and a regressor's y, as StandardScaler does."


@dataclass(eq=False, repr=False)
class SGDModel(SparsifiableModel):
    """A subclass has a default loss and rate, and stores the weights in its own shapes."""

    loss: str = "hinge"
    _: KW_ONLY
    penalty: str | None = "l2"
    alpha: float = 0.0001
    l1_ratio: float | None = 0.15
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float | None = 0.001
    shuffle: bool = True
    verbose: bool | int = 0
    epsilon: float = 0.1
    n_jobs: int | None = None
    random_state: Any = None
    learning_rate: str = "optimal"
    eta0: float = 0.01
    power_t: float = 0.5
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5
    warm_start: bool = False
    average: bool | int = False

    _certifies_to_tol = False
    _parameter_rules: ClassVar = {
        "penalty": choice("l2", "l1", "elasticnet", None),
        "l1_ratio": number(at_least=0, at_most=1) | NONE,
        "tol": NON_NEGATIVE | NONE,
        "learning_rate": choice(*solver.RATES),
        "power_t": number(),
        "validation_fraction": number(above=0, below=1),
        "average": FLAG | integer(at_least=0),
        **dict.fromkeys(["alpha", "epsilon", "eta0"], NON_NEGATIVE),
        **dict.fromkeys(["max_iter", "n_iter_no_change"], COUNT),
        **dict.fromkeys(["shuffle", "early_stopping"], FLAG),
    }

    def fit(
        self,
        X: Data,
        y: Data,
        coef_init: Data = None,
        intercept_init: Data = None,
        sample_weight: Data = None,
    ) -> Self:
        """Run epochs until the objective stalls, and bound the distance from the optimum.

        Parameters
        ----------
        coef_init, intercept_init : array, optional
            The values that `coef_` and `intercept_` start from. By default they are zero.
        """
        data = read_training_data(self, X, y, sample_weight, reset=True)
        if self.warm_start and hasattr(self, "coef_"):
            coef_init = self.coef_ if coef_init is None else coef_init
            intercept_init = self.intercept_ if intercept_init is None else intercept_init
        self.t_ = 1.0
        self._train(data, coef_init, intercept_init, whole=True)
        if self.tol is not None and self.n_iter_ == self.max_iter:
            warn(
                "The objective had not stalled after max_iter epochs. Raise max_iter.",
                ConvergenceWarning,
            )
        return self

    def _partial_fit(self, X: Data, y: Data, sample_weight: Data, **options: Any) -> Self:
        if self.early_stopping:
            refuse("early_stopping", "False in partial_fit", self.early_stopping)
        is_first = not hasattr(self, "coef_")
        data = read_training_data(self, X, y, sample_weight, reset=is_first, **options)
        self.t_ = 1.0 if is_first else self.t_
        self._train(data, vars(self).get("coef_"), vars(self).get("intercept_"), whole=False)
        return self

    def _keep(self, data: TrainingData, coef: Array, intercept: Array) -> None:
        raise NotImplementedError

    def _penalties(self) -> tuple[float, float]:
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            refuse("l1_ratio", "a number when penalty is 'elasticnet'", None)
        ratio = self.l1_ratio or 0.0 if self.penalty == "elasticnet" else self.penalty == "l1"
        alpha = float(self.alpha) * (self.penalty is not None)
        return alpha * ratio, alpha * (1 - ratio)

    def _shape(self) -> LossShape:
        return loss_shapes(float(self.epsilon))[self.loss]

    def _schedule(self, is_sparse: bool) -> tuple[solver.StepPlan, float]:
        """With the first rate. A sparse row moves few weights, so the intercept moves slowly."""
        name = "alpha" if self.learning_rate == "optimal" else "eta0"
        if not getattr(self, name):
            refuse(name, f"above 0 with learning_rate={self.learning_rate!r}", getattr(self, name))
        if self.learning_rate[:2] == "pa" and self.loss not in ("hinge", "epsilon_insensitive"):
            refuse(
                "loss", "'hinge' or 'epsilon_insensitive' for passive-aggressive steps", self.loss
            )
        plan = solver.StepPlan(
            solver.RATES.index(self.learning_rate),
            float(self.alpha),
            float(self.power_t),
            *self._penalties(),
            bias=self.fit_intercept * (0.01 if is_sparse else 1.0),
            average=float(self.average or math.inf),
            shuffle=bool(self.shuffle),
            tol=-math.inf if self.tol is None else float(self.tol),
            patience=int(self.n_iter_no_change),
        )
        return plan, self.alpha**-0.25 if name == "alpha" else float(self.eta0)

    def _train(self, data: TrainingData, coef: Data, intercept: Data, *, whole: bool) -> None:
        """A `whole` fit, or else one more epoch, whose weights are taken as they are."""
        count, seed = output_count(data), draw_seed(self.random_state)
        start = initial_values("coef_init", coef, (count, self.n_features_in_))
        level = initial_values("intercept_init", intercept, (count,)) * self.fit_intercept
        last = None if whole or not self.average else getattr(self, "_last_", None)
        with thread_pool(self.n_jobs, fit_work(data) * count) as workers, np.errstate(all="ignore"):
            rows = GivenRows(data, workers, None if coef is None else start, narrow=last is None)
            theta = np.column_stack([rows.columns.narrow(start), level])
            total = theta * max(self.t_ - self.average, 0) if last is not None else 0 * theta
            theta = theta if last is None else last.copy()
            self.n_iter_, self.t_ = self._descend(rows, theta, total, seed, whole)
            self._last_: Array | None = None
            if self.average:
                self._last_ = np.column_stack([rows.columns.widen(theta[:, :-1]), theta[:, -1]])
            model = np.ascontiguousarray(total[:, :-1]), total[:, -1].copy()
            self._keep(data, rows.columns.widen(model[0]), model[1])
            epochs = whole * min(2 + self.n_iter_ // 6, 16)
            self.certificate_ = self._check(rows, model, _CERTIFIED_TO, epochs)
        self._seal()

    def _descend(
        self, rows: MemoryRows, theta: Array, total: Array, seed: int, whole: bool
    ) -> tuple[int, float]:
        """Move each θ, and leave the result in `total`. Returns the most epochs, and the next t."""
        data, Y = rows.data, signed_targets(rows.data).T
        shape, flat = self._shape(), flat_rows(rows.data.X)
        plan, rate = self._schedule(not isinstance(data.X, np.ndarray))
        # A step needs its row's squared length, which float32 values cannot overflow.
        if flat[0].dtype == np.float64 and not math.isfinite(np.vdot(flat[0], flat[0])):
            raise ValueError(_OVERFLOW)
        weight = data.weight / data.weight.mean() if whole else data.weight
        held = np.zeros(rows.n_rows, bool)
        if self.early_stopping:
            if (1 - self.validation_fraction) * rows.n_rows < 0.5:
                allowed = f"small enough to leave some of the {rows.n_rows} rows to train on"
                refuse("validation_fraction", allowed, self.validation_fraction)
            held = data.held_out(self.validation_fraction, seed)
        test = data.select(np.flatnonzero(held)) if held.any() else None
        limit = self.max_iter if whole else 1
        per_call = 1 + (test is None) * (_ENTRIES_PER_CALL // (len(flat[0]) + rows.n_rows))
        progress = Progress(type(self).__name__, self.verbose)
        patient = plan._replace(tol=-math.inf)

        def run_one(k: int) -> tuple[int, float]:
            figures, done = np.array([self.t_, rate, math.inf, 0.0, 0.0]), 0
            watched, y = figures.copy(), np.array(Y[k])
            bits = np.array([seed + k + int(self.t_)], np.uint64)
            run = theta[k], total[k], np.zeros_like(theta[k]), figures, np.flatnonzero(~held), bits
            while done < limit and figures[solver.STALLS] < math.inf:
                rows.workers.checkpoint()
                steps = plan if test is None else patient
                done += solver.descend(
                    flat, y, weight, shape, steps, run, min(per_call, limit - done)
                )
                progress.update(f"epoch {done}: objective {figures[solver.BEST]:.6g}")
                if test is not None:
                    if solver.has_stalled(_error(test, y[held], theta[k]), plan, watched):
                        break
                    figures[solver.RATE] = watched[solver.RATE]
            if self.average and figures[solver.STEP] > self.average:
                total[k] /= figures[solver.STEP] - self.average
            else:
                total[k] = theta[k]
            if figures[solver.BEST] == math.inf or not np.isfinite(total[k]).all():
                raise ValueError(_OVERFLOW)
            return done, float(figures[solver.STEP])

        return max(rows.workers.map(run_one, range(len(theta))))

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        data = read_training_data(self, X, y, sample_weight, reset=False)
        coef, intercept = self._parameters(output_count(data))
        entries, work = (data.X.size + 30 * len(data.y)) * len(coef), fit_work(data) * len(coef)
        epochs = min(max(_ENTRIES_TO_VERIFY // entries, 20), 10_000)
        with thread_pool(self.n_jobs, work) as workers, np.errstate(all="ignore"):
            rows = GivenRows(data, workers, coef)
            model = rows.columns.narrow(coef), intercept
            return self._check(rows, model, tol or _CERTIFIED_TO, epochs)

    def _check(self, rows: MemoryRows, model: Model, tol: float, epochs: int) -> Certificate:
        """With no `epochs` for the dual, the bound is 0."""
        data, (l1, l2), share = rows.data, self._penalties(), 1 / rows.total_weight
        design = rows.design(intercept=bool(self.fit_intercept), weight_factor=share)
        problem = DescentProblem(design, signed_targets(data), self._shape(), l1, l2)
        primal, error, scale, scores = problem.objective(*model)
        dual, better = np.zeros(len(primal)), primal + error
        is_narrow = design.width <= _WIDEST_EXACT
        is_squared = self.loss in ("squared_error", "squared_hinge")
        if epochs and self.loss == "squared_error" and is_narrow and l2 and not l1:
            dual, better = _by_ridge(problem)
        elif epochs and (self.loss == "log_loss" or (is_squared and is_narrow)):
            dual, better = _by_newton(problem, rows, tol)
        elif epochs:
            dual, better = _by_ascent(problem, epochs)
        figures = np.array([primal, np.fmax(dual - error, 0.0), better + error, scale]).T.tolist()
        parts = [Bounds(own, low, best, scale=size) for own, low, best, size in figures]
        found = gap_certificate(parts, tol)
        if found.status == "refuted":
            found = found._with(note=f"No model can do better than {found.dual:.8g}.")
        if data.classes is None:
            spread = design.total_weight * rows.y_moments.variance[0]
            useless = design.weight @ (data.y - scores[:, 0]) ** 2 >= (1 - LEAST_GAIN) * spread > 0
        else:
            useless = labels_are_no_better(data.y, class_scores(scores).argmax(axis=1), data.weight)
        penalty = (
            penalty_words(f"alpha={self.alpha:g}", l1 / (l1 + l2)) if l1 + l2 else "no penalty"
        )
        loss = self.loss.removesuffix("_loss").replace("_", " ") + " loss" * (
            self.loss != "squared_error"
        )
        loss += f" with epsilon={self.epsilon:g}" * ("epsilon" in self.loss or self.loss == "huber")
        return describe(
            found,
            f"{'half the ' * (self.loss == 'squared_error')}mean {loss}, {penalty}",
            rows,
            no_better_than_constant=bool(useless),
        )

    def _check_weights(self, count: int) -> None:
        self._require_array("intercept_", (count,))
        if getattr(self, "_last_", None) is not None:
            self._require_array("_last_", (count, self.n_features_in_ + 1))
        number(at_least=1, at_most=2.0**62).check("t_", getattr(self, "t_", None))


def _error(test: TrainingData, y: Array, theta: Array) -> float:
    """One less the accuracy, or less R², on held-out rows."""
    scores, weight = row_products(test.X, theta[:-1]) + theta[-1], test.weight
    if test.classes is not None:
        return float(weight @ ((scores > 0) != (y > 0)) / weight.sum())
    if not np.ptp(y):
        # As `r2_score` has it where the targets are all equal.
        return float((scores != y).any())
    return float(weight @ (y - scores) ** 2 / (weight @ (y - weight @ y / weight.sum()) ** 2))


def _by_ridge(problem: DescentProblem) -> tuple[Array, Array]:
    """Each output's bound and a better objective. The multipliers are the best residuals."""
    design = problem.design
    H = design.gram + np.diag(design.extend(problem.l2 / design.scale**2, 0.0))
    theta = damped_solve(H, design.quick_transposed_times(design.weight[:, None] * problem.Y))
    best = problem.objective(*design.to_model(theta))
    return problem.lower_bound(problem.Y - best.scores), best.most


def _by_newton(problem: DescentProblem, rows: MemoryRows, tol: float) -> tuple[Array, Array]:
    """The same from the checker of generalised linear models."""
    shape = problem.shape
    loss = LogLoss() if shape.is_log else SquaredHinge() if shape.one_sided else SquaredError()
    found, penalty = [], GLMPenalty(problem.l1, problem.l2)
    options: Any = {"intercept": problem.design.intercept, "weight_factor": 1 / rows.total_weight}
    for y in problem.Y.T:
        data = replace(rows.data, y=(y > 0).astype(np.intp) if loss.n_classes else y)
        smooth = GLMProblem(MemoryRows(data, rows.workers), loss, penalty, **options)
        best = solve_glm(smooth, tol, 50, History())
        # A bound that takes columns for exactly dependent is no proof.
        proven = "assumes_dependence" not in best.certificate.details
        found.append((best.bounds.dual * proven, best.bounds.primal))
    dual, better = np.transpose(found)
    return dual, better


def _by_ascent(problem: DescentProblem, epochs: int) -> tuple[Array, Array]:
    """The same from dual coordinate ascent, which takes any penalty for an L2 one."""
    design, Y = problem.design, problem.Y.T.copy()
    flat, reach = flat_rows(design.X), design.weight / (problem.l1 + problem.l2 or 1e-4)
    theta, u = np.zeros((len(Y), design.n_features + 1)), np.zeros(Y.shape)
    per_call = 1 + _ENTRIES_PER_CALL // (len(flat[0]) + len(reach))

    def run_one(k: int) -> None:
        run = theta[k], u[k], np.arange(len(reach)), np.zeros(1, np.uint64)
        for done in range(0, epochs, per_call):
            design.blocks.workers.checkpoint()
            count = min(per_call, epochs - done)
            solver.ascend(flat, Y[k], reach, problem.shape, float(design.intercept), run, count)

    design.blocks.workers.map(run_one, range(len(Y)))
    best = problem.objective(np.ascontiguousarray(theta[:, :-1]), theta[:, -1])
    return problem.lower_bound(u.T), best.most
