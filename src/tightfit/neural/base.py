"""What all networks share: their common settings, the run of a fit, and its certificate."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from tightfit.core.estimator import CertifiedEstimator, warn
from tightfit.core.extras import require_extra
from tightfit.core.memory import require_memory
from tightfit.core.parameters import (
    check_choice,
    check_flag,
    check_integer,
    check_number,
    refuse,
)
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Data
from tightfit.neural.holdout import KnownRows, Sample, split
from tightfit.neural.problem.layers import ACTIVATIONS, initial_weights, shapes
from tightfit.neural.training.state import Settings, Task, Training
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source

# The share of the last layer's gradient norm below which an earlier layer's has vanished.
_VANISHED = 1e-3
# Weights, gradients, the optimiser's means and the copies between them, in bytes per weight.
_BYTES_PER_WEIGHT = 64


class Network(CertifiedEstimator):
    """A model that the shared loop trains."""

    hidden_layer_sizes: Any
    activation: str
    alpha: float
    batch_size: int | str
    learning_rate_init: float | str
    max_iter: int
    tol: float
    n_iter_no_change: float
    early_stopping: bool
    validation_fraction: float
    random_state: Any
    verbose: bool | int

    coefs_: list[Array]
    intercepts_: list[Array]
    activation_: str
    known_rows_: dict[str, Any]
    caveat_: str

    def _sample(self, X: Data, y: Data, sample_weight: Data) -> Sample:
        """The caller's rows, checked against the fitted model."""
        raise NotImplementedError

    def _measure(self, sample: Sample, source: Source, **details: Any) -> Certificate:
        """The loss on these rows."""
        raise NotImplementedError

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        return self._estimate(self._sample(X, y, sample_weight))

    def _estimate(self, sample: Sample) -> Certificate:
        sample, source = KnownRows(**self.known_rows_).identify(sample)
        note = {"note": self.caveat_} if self.caveat_ and source != "given" else {}
        with np.errstate(over="ignore", invalid="ignore"):
            return self._measure(sample, source, **note)

    def _hidden_sizes(self) -> list[int]:
        sizes = self.hidden_layer_sizes
        listed = list(sizes) if np.iterable(sizes) else [sizes]
        if not all(isinstance(size, Integral) and int(size) > 0 for size in listed):
            refuse("hidden_layer_sizes", "a sequence of integers above 0", sizes)
        return [int(size) for size in listed]

    def _common_settings(self, auto_batch_size: int, rate: float | str) -> dict[str, Any]:
        require_extra("neural", f"Fitting {type(self).__name__}")
        check_choice("activation", self.activation, ACTIVATIONS)
        check_integer("max_iter", self.max_iter, at_least=1)
        check_fraction("validation_fraction", self.validation_fraction)
        size, patience = self.batch_size, self.n_iter_no_change
        if size != "auto" and not (isinstance(size, Integral) and int(size) > 0):
            refuse("batch_size", '"auto" or an integer of at least 1', size)
        if patience != math.inf:
            patience = check_integer("n_iter_no_change", patience, at_least=1)
        return {
            "rate": check_number("learning_rate_init", rate, above=0),
            "alpha": check_number("alpha", self.alpha, at_least=0),
            "batch_size": auto_batch_size if size == "auto" else int(size),
            "tol": check_number("tol", self.tol, at_least=0),
            "patience": patience,
            "early_stopping": check_flag("early_stopping", self.early_stopping),
        }

    def _initial_weights(self, seed: int, *stacks: Sequence[int]) -> list[Array]:
        count = sum(math.prod(shape) for sizes in stacks for shape in shapes(sizes))
        what = f"Training a network of {count:,} weights"
        require_memory(_BYTES_PER_WEIGHT * count, what, "Use smaller hidden_layer_sizes.")
        rng = np.random.default_rng(seed)
        return [array for sizes in stacks for array in initial_weights(rng, sizes, self.activation)]

    def _set_aside(
        self, sample: Sample, validation: Sample | None, seed: int, strata: Array | None = None
    ) -> tuple[Sample, Sample | None]:
        """The rows to train on, and those to validate on, if any."""
        if validation is None and self.early_stopping:
            strata = np.zeros(len(sample.weight)) if strata is None else strata
            sample, validation, known = split(sample, self.validation_fraction, strata, seed)
        else:
            known = KnownRows(sample.fingerprint, validation and validation.fingerprint)
        self.known_rows_ = vars(known)
        return sample, validation

    def _train(self, state: Training, task: Task, settings: Settings, max_iter: int) -> Progress:
        """Run the loop, and publish its curves."""
        # JAX is loaded here, so that a fitted model works without it.
        from tightfit.neural.training.loop import train

        progress, before = Progress(type(self).__name__, self.verbose), len(state.losses)
        train(state, task, settings, max_iter, progress)
        rise = None if settings.early_stopping else state.rise(task, before)
        self.activation_, self.converged_ = self.activation, state.stopped and not rise
        self.n_iter_, self.gradient_norms_ = len(state.losses) - before, state.gradient_norms
        self.loss_curve_, self.loss_ = state.losses.tolist(), float(state.losses[-1])
        validated = task.validate is not None
        self.validation_scores_ = state.scores.tolist() if validated else None
        self.best_validation_score_ = state.best[0] if settings.early_stopping else None
        caveats = {
            "The validation rows also chose the epoch, which flatters it.": settings.early_stopping,
            "Training ended before the loss had levelled off.": not (state.stopped or rise),
            "Training diverged.": bool(rise),
        }
        self.caveat_ = " ".join(sentence for sentence, holds in caveats.items() if holds)
        if rise:
            warn(
                f"{type(self).__name__} diverged: its loss rose from {rise[0]:.3g} to "
                f"{rise[1]:.3g}. Lower learning_rate_init (now {settings.rate:g}).",
                ConvergenceWarning,
            )
        return progress

    def _finish(self, training: Sample, validation: Sample | None, progress: Progress) -> None:
        """Record the certificate, on the validation rows if there are any."""
        if validation is not None:
            held, trained = (rows.keys[rows.weight > 0] for rows in (validation, training))
            seen = np.isin(held, trained).sum()
            overlap = f" The training rows include {seen:,} of the validation rows." * bool(seen)
            self.caveat_ = (self.caveat_ + overlap).strip()
        self._record(self._estimate(validation or training), "")
        progress.say(f"{self.n_iter_} epochs, loss {self.loss_:.5g}. {self.certificate_}")

    def _warn_if_gradients_vanished(self) -> None:
        first = len(self.gradient_norms_) - self.n_iter_
        norms = self.gradient_norms_[first:]
        vanished = np.flatnonzero(norms.min(axis=1) < _VANISHED * norms[:, -1])
        # At a linear autoencoder's optimum, every row gives the encoder a gradient of 0.
        if not len(vanished) or self.activation == "identity" or not self._hidden_sizes():
            return
        worst = norms[vanished[0]]
        cause = (
            "Each saturating layer shrinks it; use activation='relu' or fewer layers."
            if self.activation in ("logistic", "tanh")
            else "Units have died or weights have decayed; lower learning_rate_init or alpha."
        )
        warn(
            f"Gradients vanish in {len(vanished)} of {type(self).__name__}'s {len(norms)} epochs: "
            f"in epoch {first + vanished[0] + 1}, layer {worst.argmin() + 1}'s is "
            f"{worst.min() / worst[-1]:.1g} times the last layer's (see gradient_norms_). {cause}",
            ConvergenceWarning,
        )

    @property
    def _weights(self) -> list[Array]:
        return [array for pair in zip(self.coefs_, self.intercepts_, strict=True) for array in pair]

    def _check_layers(self, expected: Sequence[tuple[int, ...]]) -> None:
        check_choice("activation_", self.activation_, ACTIVATIONS)
        KnownRows(**self.known_rows_)
        found = [array.shape if array.dtype.kind == "f" else None for array in self._weights]
        if found != list(expected):
            raise ValueError(f"the layers have the shapes {found}, where {expected} were expected")


def check_fraction(name: str, value: Any) -> float:
    """`value` as a float, if it is at least 0 and below 1."""
    if check_number(name, value, at_least=0) >= 1:
        refuse(name, "at least 0 and below 1", value)
    return float(value)


def new_seed(random_state: Any) -> int:
    """A seed from None, an integer, a RandomState or a Generator."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(check_random_state(random_state).randint(2**31 - 1))
