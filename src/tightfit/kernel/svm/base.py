"""What SVC and SVR share: their solver's settings, and the stored support vectors."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from tightfit.core.parameters import check_flag, check_max_iter, check_number, check_tol
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers, spans, thread_pool
from tightfit.core.types import Array, Matrix
from tightfit.kernel.model import Geometry, KernelModel
from tightfit.kernel.svm.problem.checker import Machine
from tightfit.kernel.svm.solver.training import Settings, Trained
from tightfit.kernel.svm.verdict import conclude, out_of_steps
from tightfit.numerics.kernels.formulas import Kernel, LinearKernel
from tightfit.numerics.row_blocks import column_sums, row_products
from tightfit.proof.certificate import Certificate
from tightfit.proof.rounding import EPS

MAX_ITER = 100_000_000
# Prediction holds about this many decision values at a time.
_DECISIONS_AT_ONCE = 2_000_000


class SupportVectorModel(KernelModel):
    """One or more machines that share their support vectors."""

    tol: float
    max_iter: int | None
    shrinking: bool
    cache_size: float
    verbose: bool | int
    n_jobs: int | None
    support_: Array
    support_vectors_: Matrix
    dual_coef_: Array
    intercept_: Array
    shape_fit_: tuple[int, ...]

    def _basis(self) -> tuple[Array, Matrix]:
        return self.support_, self.support_vectors_

    @property
    def _linear(self) -> bool:
        linear = isinstance(self._formula(), LinearKernel)
        if linear != hasattr(self, "coef_"):
            raise ValueError("kernel has changed since the fit; fit again.")
        return linear

    def _decisions(self, X: Matrix) -> Array:
        """f(x) for checked rows, with a column for each machine."""
        if self._linear:
            return np.asarray(row_products(X, self.coef_.T) + self.intercept_)
        with thread_pool(self.n_jobs) as workers:
            return np.asarray(self._kernel_sums(*self._facing(X), workers) + self.intercept_)

    def _kernel_sums(self, kernel: Kernel, rows: Matrix, basis: Matrix, workers: Workers) -> Array:
        """Σ coef·k(basis, x), with a column for each machine."""
        raise NotImplementedError

    def _by_chunks(self, X: Matrix, finish: Callable[[Array], Array]) -> Array:
        """`finish` applied to the decision values of checked rows, some rows at a time."""
        size = 1024 if self._callable else _DECISIONS_AT_ONCE // len(self.intercept_)
        finished = []
        for rows in spans(X.shape[0], size):
            with np.errstate(over="ignore", invalid="ignore"):
                decisions = self._decisions(X[rows])
            if not np.isfinite(decisions).all():
                raise ValueError(
                    "The decision function is not finite on these rows: their values are too "
                    "large for the kernel, or the model's coefficients are damaged."
                )
            finished.append(finish(decisions))
        return np.concatenate(finished)

    def _require_training_rows(self, X: Matrix) -> None:
        """Multipliers are stored by position, so they speak only of the rows as `fit` saw them."""
        same = X.shape[0] == self.shape_fit_[0]
        if same and not self._precomputed and X.ndim == 2 and len(self.support_):
            same = not (X[self.support_] != self.support_vectors_).sum()
        if not same:
            raise ValueError(
                "margin_table needs the training rows, in the order that fit got them."
            )

    def _settings(self, geometry: Geometry, workers: Workers, tol: float | None) -> Settings:
        """For `fit` where `tol` is None. `verify` is not held to the model's own limit on steps."""
        check_flag("shrinking", self.shrinking)
        check_number("cache_size", self.cache_size, above=0)
        return Settings(
            geometry.kernel,
            geometry.definite,
            check_tol(self.tol) if tol is None else tol,
            check_max_iter(self.max_iter, MAX_ITER) if tol is None else MAX_ITER,
            workers,
            Progress(type(self).__name__, self.verbose),
        )

    def _keep(self, X: Matrix, results: list[Trained], settings: Settings) -> None:
        """Store what the machines have in common, and their certificate. Needs `support_`."""
        self.support_vectors_ = np.empty((0, 0)) if self._precomputed else X[self.support_]
        self.intercept_ = np.array([result.machine.intercept for result in results])
        self.__dict__.pop("coef_", None)
        if isinstance(settings.kernel, LinearKernel):
            self.coef_ = np.array([result.machine.weights for result in results])
        found, advice = conclude(results, settings)
        self.fit_status_ = int(not found.ok and out_of_steps(results, settings))
        self._record(found, advice)

    def _machine(self, index: int, geometry: Geometry, which: Array, coef: Array) -> Machine:
        """The stored machine `index`, which has `coef` on the support vectors `which`."""
        weights = np.asarray(self.coef_[index], np.float64) if self._linear else None
        b = float(self.intercept_[index])
        return Machine(geometry.basis[which], geometry.twins[which], coef, b, weights)

    def _unless_two_models(self, found: Certificate, machines: Iterable[Machine]) -> Certificate:
        """Refute a linear model whose `dual_coef_` does not describe the same w as its `coef_`."""
        if not (self._linear and found.ok):
            return found
        # In a fit's gap, ‖coef_ − Σ dual_coef_·x‖²/2 is one of the terms.
        gap = max(found.value, self.tol) * (found.primal or 0.0)
        for machine in machines:
            rows = np.arange(len(machine.coef))
            with np.errstate(all="ignore"):
                w, magnitude = column_sums(machine.support, rows, machine.coef, centre=True)
                apart = (np.abs(w - machine.weights) - 1e3 * EPS * magnitude).clip(min=0)
            allowed = 1e-3 * np.linalg.norm(np.asarray(machine.weights)) + math.sqrt(2 * gap)
            if not np.linalg.norm(apart) <= allowed:
                claim = "coef_ is not the sum of the support vectors weighted by dual_coef_."
                return replace(found, status="refuted", details={**found.details, "claim": claim})
        return found

    def _check_support(self, n_machines: int, n_slots: int) -> None:
        check_number("gamma_", self.gamma_, at_least=0)
        n_support = len(self._require_array("support_", (None,), "i"))
        self._require_array("dual_coef_", (n_slots, n_support))
        self._require_array("intercept_", (n_machines,))
        if self.support_.min(initial=0) < 0:
            raise ValueError("support_ has a negative position")
        if self._precomputed:
            if self.support_.max(initial=0) >= self.n_features_in_:
                raise ValueError("support_ points outside the training rows")
            return
        shape = (n_support, self.n_features_in_)
        vectors: Any = self._require_array("support_vectors_", shape, or_sparse=True)
        if sparse.issparse(vectors):
            self.support_vectors_ = sparse.csr_array(vectors)
        if self._linear:
            self._require_array("coef_", (n_machines, self.n_features_in_))
