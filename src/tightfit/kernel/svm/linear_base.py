"""What LinearSVC and LinearSVR share: the penalty on the intercept, the fit and its check."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np
from scipy import sparse

from tightfit.core.data import TrainingData, read_training_data
from tightfit.core.parameters import MAX_ITER, POSITIVE, number
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Data, Matrix
from tightfit.kernel.model import KernelData, KernelSettings, solving, stack_rows
from tightfit.kernel.svm.base import ROUNDING_ADVICE
from tightfit.kernel.svm.problem.check import Machine, check_machines, plain_gaps, tabulate
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.kernel.svm.solver.batch import Fits, linear_solver, train_all
from tightfit.kernel.svm.solver.training import examine
from tightfit.linear.base import LinearModel
from tightfit.numerics.moments import Moments, moments
from tightfit.numerics.row_source import MemoryRows, RowSource
from tightfit.numerics.sparse_columns import used_columns
from tightfit.proof.certificate import Certificate

T = TypeVar("T")

# Machines are fitted and checked together up to about so many hinges.
_HINGES_AT_ONCE = 20_000
_NO_COLUMNS = np.empty(0, np.intp)


class LinearSVM(LinearModel):
    """Linear machines whose f is also penalised at one point, the anchor.

    Parameters
    ----------
    tol : float, default=1e-4
        The relative duality gap that the certificate has to reach.
    fit_intercept : bool, default=True
        Whether there is a b. Without it f(x̄) has no penalty.
    intercept_scaling : float, default=1
        A larger value weakens the penalty on the intercept, and `inf` removes it. At least 1e-8.
    dual, random_state
        Accepted as in scikit-learn, and without effect.

    Attributes
    ----------
    certificate_ : Certificate
        The duality gap, with the four KKT residuals in its details.
    """

    C: float
    tol: float
    fit_intercept: bool
    intercept_scaling: float

    _centre_in_words = "the mean row"
    _parameter_rules: ClassVar = {
        "tol": POSITIVE,
        "C": POSITIVE,
        "intercept_scaling": number(at_least=1e-8, allow_inf=True),
        "max_iter": MAX_ITER,
    }

    @property
    def _intercept_penalty(self) -> float:
        return self.fit_intercept / self.intercept_scaling / self.intercept_scaling

    def _centre(self, rows: RowSource) -> Array:
        """Where f is penalised: at the weighted mean, unless wild values have drawn that away.

        A penalty out there would hold the column's weight at zero. So values beyond three standard
        deviations are replaced by the mean, for as long as that halves the deviation. The new mean
        is taken if it has moved by more than the new deviation, and by more than 1: a smaller move
        changes f by less than the column's weight, which has a penalty anyway.
        """
        if isinstance(rows, MemoryRows) and _is_tame(X := rows.data.X):
            return np.asarray(rows.data.weight / rows.total_weight @ X)
        whole = rows.sum(_moments)
        centre, spread = whole.mean, np.sqrt(whole.variance)
        # Values beyond three deviations move a mean by less than a third of one.
        active = spread > 3
        while active.any():
            radius = np.where(active, 3 * spread, np.inf)
            found = rows.sum(partial(_moments, centre=centre, radius=radius))
            narrower = np.where(active, np.sqrt(found.variance), spread)
            centre = np.where(active, found.mean, centre)
            spread, active = narrower, (narrower > 3) & (narrower < spread / 2)
        return np.where(np.abs(centre - whole.mean) > np.maximum(spread, 1), centre, whole.mean)

    def _intercept_in_words(self) -> str:
        words = f"intercept_scaling={self.intercept_scaling:g} at {self._centre_in_words}"
        return words if self.fit_intercept else "no intercept"

    def _prepare(
        self, X: Data, y: Data, sample_weight: Data, *, reset: bool, needed: Array | None = None
    ) -> KernelData:
        """The distinct rows, followed by the anchor if the intercept has a penalty.

        With `needed`, sparse points lose their empty columns, but for those.
        """
        given = read_training_data(self, X, y, sample_weight, reset=reset)
        # LIBLINEAR and format 1 keep a class of weight zero, whose rows count against the others.
        plain = given.classes is None or given.class_factors.all()
        present = given.weight if plain else given.sample_weight
        is_sparse = sparse.issparse(given.X)
        spare = bool(self._intercept_penalty) and not is_sparse
        data = KernelData.of(replace(given, weight=present), spare=spare)
        points, columns = data.points, data.columns
        if needed is not None and is_sparse and points.shape[1] > points.nnz / 4 > 0:
            columns, points = used_columns(points, needed)
        if self._intercept_penalty:
            # From the points, so that neither the rows' order nor their copies change a digit.
            totals = np.bincount(data.point_of, present[data.counted])
            distinct = TrainingData(points[:-1] if spare else points, totals, totals, totals)
            anchor = self._centre(MemoryRows(distinct, Workers())).astype(data.X.dtype)
            if spare:
                points[-1] = anchor
            else:
                points = stack_rows(points, anchor[None])
        return replace(data, weight=given.weight, points=points, columns=columns)

    def _anchored(self, data: KernelData, level: float, *lines: Array, squared: bool) -> Hinges:
        """Hinges from their row, sign, target and cost, which have a line for each machine.

        The penalty on f at the anchor is two more squared hinges, with the target `level`.
        """
        shape, penalty = np.broadcast(*lines).shape, self._intercept_penalty
        added = data.points.shape[0] - 1, (1.0, -1.0), level, penalty / 2, True
        size = shape[1] + 2 * bool(penalty)
        columns: list[Any] = []
        for values, last in zip([*lines, np.array(squared)], added, strict=True):
            column = np.empty((shape[0], size), values.dtype)
            column[:, : shape[1]] = values
            if penalty:
                column[:, -2:] = last
            columns.append(column.ravel())
        edges = size * np.arange(shape[0] + 1)
        intercept, classifies = bool(self.fit_intercept), data.classes is not None
        hinges = replace(Hinges(*columns), edges=edges, intercept=intercept, classifies=classifies)
        return hinges if hinges.cost.all() else hinges.take(hinges.cost > 0)

    def _hinges(self, data: KernelData) -> Callable[[slice], Hinges]:
        """What gives the hinges of some machines."""
        raise NotImplementedError

    def _each(
        self,
        data: KernelData,
        count: int,
        settings: KernelSettings,
        keep: Callable[[slice, Hinges, Fits], T],
    ) -> list[T]:
        """Fit `count` machines, a few at a time, and return what `keep` makes of each few."""
        X, hinges_of, solver = data.points, self._hinges(data), None
        if self._intercept_penalty or not (self.fit_intercept and sparse.issparse(X)):
            solver = linear_solver(X, self.fit_intercept, settings)

        def fit(machines: slice) -> T:
            hinges = hinges_of(machines)
            return keep(machines, hinges, train_all(X, hinges, settings, solver))

        return settings.workers.map(fit, spans(count, _HINGES_AT_ONCE // X.shape[0]))

    def _fit(self, X: Data, y: Data, sample_weight: Data) -> None:
        data = self._prepare(X, y, sample_weight, reset=True, needed=_NO_COLUMNS)
        if data.classes is not None:
            self.classes_ = data.classes
        count = self._n_machines()
        coef, intercept = np.empty((count, data.points.shape[1])), np.empty(count)

        def keep(machines: slice, _: Hinges, fits: Fits) -> tuple[Array, int]:
            coef[machines], intercept[machines] = fits.weights, fits.intercepts
            return fits.table, int(fits.steps.max())

        with solving(self, data) as settings:
            tables, steps = zip(*self._each(data, count, settings, keep), strict=True)
            found = self._certificate(np.concatenate(tables), data, coef, intercept, self.tol)
        self.coef_, self.intercept_, self.n_iter_ = coef, intercept, max(steps)
        if coef.shape[1] < self.n_features_in_:
            self.coef_ = np.zeros((count, self.n_features_in_))
            self.coef_[:, data.columns] = coef
        self.coef_ = self.coef_[0] if data.classes is None else self.coef_
        settings.finish(self, found, self.n_iter_, ROUNDING_ADVICE)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        """The model stores no multipliers, so a fresh solve lends it some."""
        (coef, intercept), tol = self._parameters(self._n_machines()), tol or self.tol
        needed = np.flatnonzero(coef.any(axis=0))
        data = self._prepare(X, y, sample_weight, reset=False, needed=needed)
        coef, points = coef[:, data.columns], data.points

        def check(machines: slice, hinges: Hinges, fresh: Fits) -> Array:
            W, b = coef[machines], intercept[machines]
            table, _ = check_machines(points, hinges, fresh.coef, b, W)
            for m in np.flatnonzero(np.isnan(plain_gaps(table, tol))).tolist():
                own = hinges.machine(m)
                machine = Machine(None, own.row, fresh.coef[hinges.stretch(m)], b[m], W[m])
                hint = fresh.table.view(np.recarray)[m]
                table[m] = tabulate([examine(machine, points, own, settings, hint)])[0]
            return table

        with solving(self, data, tol) as settings:
            tables = self._each(data, len(coef), replace(settings, tol=tol / 4), check)
            return self._certificate(np.concatenate(tables), data, coef, intercept, tol)

    def _n_machines(self) -> int:
        return 1

    def _certificate(
        self, table: Array, data: KernelData, coef: Array, intercept: Array, tol: float
    ) -> Certificate:
        """`coef` has the columns of `data.points`."""
        raise NotImplementedError


def _is_tame(X: Matrix) -> bool:
    """Whether X is sparse, with values too small for any column to have a wild one."""
    return sparse.issparse(X) and bool(np.abs(X.data).max(initial=0) <= 3)


def _moments(part: TrainingData, centre: Any = None, radius: Any = None) -> Moments:
    """Those of the columns, with each value beyond `radius` of the centre moved there."""
    X, shift = part.X, 0.0
    if centre is not None:
        X = X.copy()
        if sparse.issparse(X):
            # Where a zero is wild it has to be stored. Such a column is all but full anyway.
            shift = centre * (np.abs(centre) > radius)
            X = X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(shift[None])
        values, at = (X.data, X.indices) if sparse.issparse(X) else (X, slice(None))
        moved = centre - shift
        wild = (values < (moved - radius)[at]) | (values > (moved + radius)[at])
        np.copyto(values, moved[at], where=wild)
    found = moments(X, part.weight, np.arange(len(part.weight)), Workers(), full=False)
    return replace(found, mean=found.mean + shift)
