"""The vector-quantised autoencoder."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import stats
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import TrainingData, check_rows
from tightfit.core.deadline import check_deadline, current_deadline
from tightfit.core.memory import require_memory
from tightfit.core.parameters import COUNT, NON_NEGATIVE, refuse
from tightfit.core.types import Array, Data, Matrix
from tightfit.neural.autoencoders.estimator import Autoencoder
from tightfit.neural.autoencoders.problem import Quantised, nearest_codes
from tightfit.neural.problem import in_blocks
from tightfit.neural.training import Task, TrainingRows
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source

# For each number in the codebook, and for each distance from a batch's part to a code.
_BYTES_PER_ENTRY, _BYTES_PER_DISTANCE = 64, 8
# With this many rows for each code, one that is in fair use is all but sure to be seen.
_ROWS_PER_CODE, _LEAST_ROWS = 32, 2048


@dataclass(eq=False, repr=False)
class VQVAE(Autoencoder):
    """An autoencoder whose latent vectors are replaced by the nearest of `n_codes` learnt ones.

    `transform` gives the vectors before that step, and `inverse_transform` takes the step first.

    Parameters
    ----------
    n_codes : int, default=64
        The number of vectors in the codebook.
    codes_per_row : int, default=1
        The latent vector is cut into this many equal parts, and each gets a code.
    commitment : float, default=0.25
        The weight of the term that keeps the encoder's output near its code.

    Attributes
    ----------
    codebook_ : ndarray of shape (n_codes, n_components / codes_per_row)
        The learnt vectors.
    code_counts_ : ndarray of shape (n_codes,)
        How often the training rows use each code, by weight.
    perplexity_ : float
        The exponential of that use's entropy, which is `n_codes` if all are used alike.
    reconstruction_curve_, commitment_curve_ : list of float
        Those terms of the loss in each epoch, in scaled units.
    coefs_, intercepts_ : list of ndarray
        The weights and biases of the encoder's layers, and then of the decoder's.
    offset_, scale_ : ndarray of shape (n_features,)
        The network sees (X − offset_) / scale_, and 0 for a constant column.
    n_components_ : int
        The number of latent coordinates.
    loss_curve_ : list of float
        The training loss of each epoch.
    certificate_ : Certificate
        An estimate of the mean squared reconstruction error.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from tightfit import VQVAE
    >>> X = load_iris().data
    >>> model = VQVAE(n_codes=3, hidden_layer_sizes=(), max_iter=20, random_state=0).fit(X)
    >>> sorted(set(model.encode(X).tolist()))
    [0, 1, 2]
    """

    n_codes: int = 64
    _: KW_ONLY
    codes_per_row: int = 1
    commitment: float = 0.25

    _parameter_rules: ClassVar = {
        "n_codes": COUNT,
        "codes_per_row": COUNT,
        "commitment": NON_NEGATIVE,
    }

    def encode(self, X: Data) -> Array:
        """Each row's code, an index into `codebook_`. Several to a row come as columns."""
        codes = self._codes(check_rows(self, X))
        return codes[:, 0] if codes.shape[1] == 1 else codes

    def decode(self, codes: Data) -> Array:
        """The rows that these codes stand for.

        Parameters
        ----------
        codes : array of int, of shape (n_rows,) or (n_rows, codes_per_row)
            Positions in `codebook_`, as `encode` gives them.
        """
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
        n_codes, per_row = self.n_codes, self.codes_per_row
        if self.n_components_ % per_row:
            refuse("codes_per_row", f"a divisor of n_components={self.n_components_}", per_row)
        length = self.n_components_ // per_row
        per_code = _BYTES_PER_ENTRY * length + _BYTES_PER_DISTANCE * 256 * per_row
        require_memory(n_codes * per_code, f"Training {n_codes:,} codes", "Lower n_codes.")
        # All but one of these are dead, so they are spread over the rows before the first epoch.
        return [np.zeros((n_codes, length), np.float32)]

    def _task(self, rows: TrainingRows) -> Task:
        strengths, restart = (1.0, 1.0, self.commitment), partial(self._restart_codes, rows)
        return Task(
            self._objective, rows, strengths, before_epoch=restart, stopping_strengths=(1, 0, 0)
        )

    def _restart_codes(
        self, rows: TrainingRows, rng: np.random.Generator, weights: list[Array]
    ) -> list[Array]:
        """A code that no row is near gets no gradient, so it is moved among a sample of rows."""
        codebook = weights[-1]
        chosen = rng.permutation(rows.count)[: max(_LEAST_ROWS, _ROWS_PER_CODE * len(codebook))]

        def encode(part: slice) -> Array:
            return self._objective.encode(weights, rows.take(chosen[part]))

        points = in_blocks(encode, len(chosen), rows.width).reshape(-1, codebook.shape[1])
        weight = rows.weight[chosen].repeat(self.codes_per_row)
        return [*weights[:-1], move_dead_codes(codebook, points, weight, rng)]

    def _keep_extras(self, extras: list[Array], terms: Array, training: TrainingData) -> None:
        (self.codebook_,) = extras
        self.reconstruction_curve_, _, self.commitment_curve_ = terms.T.tolist()
        self.code_counts_ = self._counts(training)
        self.perplexity_ = _perplexity(self.code_counts_)

    def _decoded(self, Z: Array) -> Array:
        return super()._decoded(self.codebook_[nearest_codes(self.codebook_, Z)].reshape(Z.shape))

    def _codes(self, X: Matrix) -> Array:
        return self._map_scaled(lambda rows: nearest_codes(self.codebook_, self._latent(rows)), X)

    def _counts(self, data: TrainingData) -> Array:
        codes = self._codes(data.X)
        return np.bincount(codes.ravel(), data.weight.repeat(codes.shape[1]), len(self.codebook_))

    def _measure(self, data: TrainingData, source: Source, **details: Any) -> Certificate:
        counts = self._counts(data)
        details |= {"codes_used": int(np.count_nonzero(counts)), "perplexity": _perplexity(counts)}
        return super()._measure(data, source, **details)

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


def move_dead_codes(
    codebook: Array, points: Array, weight: Array, rng: np.random.Generator
) -> Array:
    """Each dead code moves to a point, drawn in proportion to its squared distance from a code."""
    codes = in_blocks(
        lambda rows: nearest_codes(codebook, points[rows]), len(points), len(codebook)
    )
    codebook, codes = codebook.copy(), codes[:, 0]
    distances = ((points - codebook[codes]) ** 2).sum(axis=1)
    for dead in np.setdiff1d(np.arange(len(codebook)), codes):
        check_deadline(current_deadline())
        odds = weight * distances
        if not 0 < odds.sum() < np.inf:
            break
        codebook[dead] = points[rng.choice(len(points), p=odds / odds.sum())]
        distances = np.minimum(distances, ((points - codebook[dead]) ** 2).sum(axis=1))
    return codebook
