"""The vector-quantised autoencoder."""

from typing import Any

import numpy as np
from scipy import stats
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import check_rows
from tightfit.core.memory import require_memory
from tightfit.core.parameters import check_integer, check_number, refuse
from tightfit.core.types import Array, Data, Matrix
from tightfit.neural.autoencoders.estimator import EncoderDecoder
from tightfit.neural.codebook_solver import refreshed
from tightfit.neural.holdout import Sample
from tightfit.neural.problem.autoencoding import Quantised, nearest_codes
from tightfit.neural.training.batches import TrainingRows
from tightfit.neural.training.state import Task
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source

# For each number in the codebook, and for each distance from a batch's part to a code.
_BYTES_PER_ENTRY, _BYTES_PER_DISTANCE = 64, 8


class VQVAE(EncoderDecoder):
    """An autoencoder whose latent vectors are replaced by the nearest of `n_codes` learnt ones.

    `transform` gives the vectors before that step, and `inverse_transform` takes the step first.
    The parameters and attributes not listed are those of `Autoencoder`.

    Parameters
    ----------
    n_codes : int, default 64
    codes_per_row : int, default 1
        The latent vector is cut into this many equal parts, and each gets a code.
    commitment : float, default 0.25
        The weight of the term that keeps the encoder's output near its code.

    Attributes
    ----------
    codebook_ : array of shape (n_codes, n_components / codes_per_row)
    code_counts_ : how often the training rows use each code, by weight
    perplexity_ : exp of that use's entropy, which is `n_codes` if all are used alike
    reconstruction_curve_, commitment_curve_ : those terms in each epoch, in scaled units
    """

    codebook_: Array

    def __init__(
        self,
        n_components: int = 2,
        n_codes: int = 64,
        *,
        codes_per_row: int = 1,
        commitment: float = 0.25,
        hidden_layer_sizes: Any = (256, 64),
        activation: str = "relu",
        standardize: bool = False,
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate_init: float | str = "auto",
        max_iter: int = 200,
        tol: float = 1e-4,
        n_iter_no_change: float = 10,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        random_state: Any = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_codes = n_codes
        self.codes_per_row = codes_per_row
        self.commitment = commitment
        super().__init__(
            n_components,
            hidden_layer_sizes=hidden_layer_sizes,
            activation=activation,
            standardize=standardize,
            alpha=alpha,
            batch_size=batch_size,
            learning_rate_init=learning_rate_init,
            max_iter=max_iter,
            tol=tol,
            n_iter_no_change=n_iter_no_change,
            early_stopping=early_stopping,
            validation_fraction=validation_fraction,
            random_state=random_state,
            verbose=verbose,
        )

    def encode(self, X: Data) -> Array:
        """Each row's code, an index into `codebook_`. Several to a row come as columns."""
        codes = self._codes(check_rows(self, X))
        return codes[:, 0] if codes.shape[1] == 1 else codes

    def decode(self, codes: Data) -> Array:
        """The rows that these codes stand for."""
        check_is_fitted(self)
        codes, (n_codes, length) = np.asarray(codes), self.codebook_.shape
        per_row = self.n_components_ // length
        if codes.ndim == 0 or (codes.shape[1:] or (1,)) != (per_row,):
            raise ValueError(f"codes has shape {codes.shape}, but each row takes {per_row}.")
        if codes.dtype.kind not in "iu" or not ((codes >= 0) & (codes < n_codes)).all():
            raise ValueError(f"codes must be integers from 0 to {n_codes - 1}.")
        return self.inverse_transform(self.codebook_[codes].reshape(-1, self.n_components_))

    @property
    def _objective(self) -> Quantised:
        return Quantised(self.activation_)

    def _initial_extras(self) -> list[Array]:
        n_codes = check_integer("n_codes", self.n_codes, at_least=1)
        per_row = check_integer("codes_per_row", self.codes_per_row, at_least=1)
        if self.n_components_ % per_row:
            refuse("codes_per_row", f"a divisor of n_components={self.n_components_}", per_row)
        length = self.n_components_ // per_row
        per_code = _BYTES_PER_ENTRY * length + _BYTES_PER_DISTANCE * 256 * per_row
        require_memory(n_codes * per_code, f"Training {n_codes:,} codes", "Lower n_codes.")
        # All but one of these are dead, so the first refresh spreads them over the rows.
        return [np.zeros((n_codes, length), np.float32)]

    def _task(self, rows: TrainingRows) -> Task:
        objective = self._objective
        return Task(
            objective,
            rows,
            strengths=(1.0, 1.0, check_number("commitment", self.commitment, at_least=0)),
            repair=lambda rng, weights: refreshed(objective, weights, rows, rng),
            watched=(1.0, 0.0, 0.0),
        )

    def _adopt(self, extras: list[Array], terms: Array, training: Sample) -> None:
        (self.codebook_,) = extras
        self.reconstruction_curve_, _, self.commitment_curve_ = terms.T.tolist()
        self.code_counts_ = self._counts(training)
        self.perplexity_ = _perplexity(self.code_counts_)

    def _decoded(self, Z: Array) -> Array:
        return super()._decoded(self.codebook_[nearest_codes(self.codebook_, Z)].reshape(Z.shape))

    def _codes(self, X: Matrix) -> Array:
        return self._map_scaled(lambda rows: nearest_codes(self.codebook_, self._latent(rows)), X)

    def _counts(self, sample: Sample) -> Array:
        codes = self._codes(sample.X)
        return np.bincount(codes.ravel(), sample.weight.repeat(codes.shape[1]), len(self.codebook_))

    def _measure(self, sample: Sample, source: Source, **details: Any) -> Certificate:
        counts = self._counts(sample)
        details |= {"codes_used": int(np.count_nonzero(counts)), "perplexity": _perplexity(counts)}
        return super()._measure(sample, source, **details)

    @property
    def _width(self) -> int:
        n_codes, length = self.codebook_.shape
        return int(max(super()._width, n_codes * self.n_components_ // length))

    def _check_state(self) -> None:
        super()._check_state()
        codebook = self._require_array("codebook_", (None, None))
        if not codebook.size or self.n_components_ % codebook.shape[1]:
            raise ValueError("codebook_ does not fit the latent space")


def _perplexity(counts: Array) -> float:
    return float(np.exp(stats.entropy(counts)))
