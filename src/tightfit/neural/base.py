"""What all networks share: their common settings, the run of a fit, and its certificate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from tightfit.core.data import TrainingData
from tightfit.core.estimator import CertifiedEstimator, warn
from tightfit.core.fingerprint import fingerprint
from tightfit.core.memory import require_memory
from tightfit.core.parameters import COUNT, FLAG, NON_NEGATIVE, Rule, choice, number
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Data
from tightfit.neural.problem import ACTIVATIONS, initial_weights, shapes
from tightfit.neural.solver import train
from tightfit.neural.training import FitState, Task, TrainingSettings
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source
from tightfit.proof.subject import describe

FRACTION = number(at_least=0, below=1)
# The share of the last layer's gradient norm below which an earlier layer's has vanished.
_VANISHED = 1e-3
# Weights, gradients, the optimiser's means and the copies between them, in bytes per weight.
_BYTES_PER_WEIGHT = 64


@dataclass(frozen=True)
class KnownRows:
    """Fingerprints of the rows of the latest fit, by which `verify` recognises them.

    Where it split the rows given, `whole` is theirs, and the validation rows' keys are listed.
    """

    training: str
    validation: str | None = None
    whole: str | None = None
    keys: Array | None = None
    weight: Array | None = None

    def identify(self, data: TrainingData) -> tuple[TrainingData, Source]:
        """The rows to measure on, and what they are to the model."""
        found = data.fingerprint
        if found == self.whole and self.keys is not None and self.weight is not None:
            order = np.argsort(data.keys)
            held = data.select(order[np.searchsorted(data.keys, self.keys, sorter=order)])
            return replace(held, weight=self.weight, sample_weight=self.weight), "validation"
        if found == self.training:
            return data, "in-sample"
        return data, "validation" if found == self.validation else "given"


@dataclass(eq=False, repr=False, kw_only=True)
class Network(CertifiedEstimator):
    """A model that the shared loop trains.

    Parameters
    ----------
    activation : "relu", "tanh", "logistic" or "identity", default="relu"
        The function that each hidden unit applies.
    alpha : float, default=1e-4
        The strength of the L2 penalty on the weights.
    max_iter : int, default=200
        The most epochs, which are passes over the rows.
    tol : float, default=1e-4
        The least fall in the loss that counts as progress.
    n_iter_no_change : int, default=10
        The loss has levelled off after more than this many epochs without progress.
    early_stopping : bool, default=False
        Whether to judge progress on validation rows, and keep the best epoch's weights.
    validation_fraction : float, default=0.1
        The share of the rows that `early_stopping` sets aside.
    random_state : int, RandomState or Generator, optional
        Fixes the first weights and every other random choice.

    Attributes
    ----------
    loss_ : float
        The training loss of the last epoch.
    n_iter_ : int
        The number of epochs in the last call.
    converged_ : bool
        Whether the loss levelled off before `max_iter`.
    gradient_norms_ : ndarray of shape (n_epochs, n_weight_matrices)
        The size of each layer's gradient in each epoch.
    validation_scores_ : list of float or None
        Each epoch's score on the validation rows, if there are any.
    best_validation_score_ : float or None
        The score of the epoch that `early_stopping` kept.
    activation_ : str
        The activation that the weights were trained with.
    caveat_ : str
        What to bear in mind about the certificate's figure, if anything.
    known_rows_ : dict
        Fingerprints by which `verify` recognises the training and validation rows.
    """

    alpha: float = 1e-4
    batch_size: int | str = "auto"
    max_iter: int = 200
    tol: float = 1e-4
    n_iter_no_change: float = 10
    early_stopping: bool = False
    validation_fraction: float = 0.1
    random_state: Any = None
    verbose: bool | int = False

    # Not fields here: a subclass gives the first two their place among its positional arguments.
    if TYPE_CHECKING:
        hidden_layer_sizes: Any
        activation: str
        coefs_: list[Array]
        intercepts_: list[Array]
        known_rows_: dict[str, Any]

    _parameter_rules: ClassVar = {
        "hidden_layer_sizes": Rule(
            "a sequence of integers above 0", lambda sizes: all(map(COUNT.accepts, _listed(sizes)))
        ),
        "activation": choice(*ACTIVATIONS),
        "alpha": NON_NEGATIVE,
        "batch_size": choice("auto") | COUNT,
        "max_iter": COUNT,
        "tol": NON_NEGATIVE,
        "n_iter_no_change": COUNT | choice(math.inf),
        "early_stopping": FLAG,
        "validation_fraction": FRACTION,
        "standardize": FLAG,
    }
    _certifies_to_tol = False

    def _data(self, X: Data, y: Data, sample_weight: Data) -> TrainingData:
        """The caller's rows, checked against the fitted model."""
        raise NotImplementedError

    def _measure(self, data: TrainingData, source: Source, **details: Any) -> Certificate:
        """The loss on these rows."""
        raise NotImplementedError

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        return self._estimate(self._data(X, y, sample_weight))

    def _estimate(self, data: TrainingData) -> Certificate:
        measured, source = KnownRows(**self.known_rows_).identify(data)
        note = {"note": self.caveat_} if self.caveat_ and source != "given" else {}
        with np.errstate(all="ignore"):
            found = self._measure(measured, source, **note)
        layers = "-".join(str(len(part)) for part in (self.coefs_[0], *self.intercepts_))
        network = f"a {layers} {self.activation_} network, alpha={self.alpha:g}"
        return describe(found, f"{found.details['metric']} of {network}", data)

    def _hidden_sizes(self) -> list[int]:
        return [int(size) for size in _listed(self.hidden_layer_sizes)]

    def _settings(self, auto_batch_size: int, rate: Any, **others: Any) -> TrainingSettings:
        return TrainingSettings(
            rate=float(rate),
            alpha=float(self.alpha),
            batch_size=auto_batch_size if self.batch_size == "auto" else int(self.batch_size),
            tol=float(self.tol),
            patience=self.n_iter_no_change,
            early_stopping=self.early_stopping,
            **others,
        )

    def _initial_weights(self, seed: int, *stacks: Sequence[int]) -> list[Array]:
        count = sum(math.prod(shape) for sizes in stacks for shape in shapes(sizes))
        what = f"Training a network of {count:,} weights"
        require_memory(_BYTES_PER_WEIGHT * count, what, "Use smaller hidden_layer_sizes.")
        rng = np.random.default_rng(seed)
        return [array for sizes in stacks for array in initial_weights(rng, sizes, self.activation)]

    def _set_aside(
        self, data: TrainingData, given: TrainingData | None, seed: int
    ) -> tuple[TrainingData, TrainingData | None]:
        """The rows to train on, and those to validate on, if any."""
        if given or not self.early_stopping:
            known = KnownRows(data.fingerprint, given.fingerprint if given else None)
            self.known_rows_ = vars(known)
            return data, given
        held = data.held_out(self.validation_fraction, seed)
        training, validation = replace(data, weight=data.weight * ~held), data.select(held)
        names = fingerprint(data.keys, training.weight), validation.fingerprint, data.fingerprint
        self.known_rows_ = vars(KnownRows(*names, validation.keys, validation.weight))
        return training, validation

    def _train(
        self, state: FitState, task: Task, settings: TrainingSettings, max_iter: int
    ) -> Progress:
        """Run the loop, and publish its curves."""
        progress, before = Progress(type(self).__name__, self.verbose), len(state.losses)
        train(state, task, settings, max_iter, progress)
        rise = None if settings.early_stopping else state.rise(task, before)
        diverged = bool(rise) or not state.rule  # an abandoned fit has no rule
        self.activation_, self.converged_ = self.activation, state.stopped and not diverged
        self.n_iter_, self.gradient_norms_ = len(state.losses) - before, state.gradient_norms
        self.loss_curve_, self.loss_ = state.losses.tolist(), float(state.losses[-1])
        self.validation_scores_ = state.scores.tolist() if task.validate else None
        self.best_validation_score_ = state.best[0] if settings.early_stopping else None
        caveats = {
            "The validation rows also chose the epoch, which flatters it.": settings.early_stopping,
            "Training ended before the loss had levelled off.": not (state.stopped or rise),
            "Training diverged.": diverged,
        }
        self.caveat_ = " ".join(sentence for sentence, holds in caveats.items() if holds)
        if rise:
            warn(
                f"{type(self).__name__} diverged: its loss rose from {rise[0]:.3g} to "
                f"{rise[1]:.3g}. Lower learning_rate_init (now {settings.rate:g}).",
                ConvergenceWarning,
            )
        return progress

    def _finish(
        self,
        data: TrainingData,
        training: TrainingData,
        validation: TrainingData | None,
        progress: Progress,
    ) -> None:
        """Record the certificate of `data`: the validation rows if the caller gave some."""
        if validation is not None:
            held, trained = (rows.keys[rows.weight > 0] for rows in (validation, training))
            seen = np.isin(held, trained).sum()
            overlap = f" The training rows include {seen:,} of the validation rows." * bool(seen)
            self.caveat_ = (self.caveat_ + overlap).strip()
        self._record(self._estimate(data))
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
        choice(*ACTIVATIONS).check("activation_", self.activation_)
        KnownRows(**self.known_rows_)
        found = [array.shape if array.dtype.kind == "f" else None for array in self._weights]
        if found != list(expected):
            raise ValueError(f"the layers have the shapes {found}, where {expected} were expected")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _listed(sizes: Any) -> list[Any]:
    return list(sizes) if np.iterable(sizes) else [sizes]
