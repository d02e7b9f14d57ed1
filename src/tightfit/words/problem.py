"""Word2Vec's objective, and the measurement of it that serves as a certificate.

A prediction has a hidden vector h, a centre word w and noise words n₁ … nₖ. Its loss is

    −log σ(h·u_w) − Σ_{nⱼ ≠ w} log σ(−h·u_nⱼ)

where u are the output vectors. In skip-gram, h is the vector of one word in w's window, and each
such word makes a prediction. In CBOW, h is the mean over the window.
"""

import math
from dataclasses import dataclass

import numpy as np

from tightfit.core.deadline import check_deadline, current_deadline
from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source, mean_estimate
from tightfit.words.corpus import END, Corpus, Passage

_PREDICTIONS = 30_000
_PASSAGE_WORDS = 1 << 18
_BLOCK_ENTRIES = 1 << 18
_METRIC = "negative-sampling loss"


@dataclass(frozen=True)
class NegativeSampling:
    """Which predictions a text gives. `keep` and `noise` hold a probability for each word."""

    skip_gram: bool
    window: int
    negative: int
    keep: Array
    noise: Array

    def __str__(self) -> str:
        kind = "skip-gram" if self.skip_gram else "CBOW"
        return f"{kind}, window={self.window}, negative={self.negative}, {len(self.keep):,} words"

    @property
    def margin(self) -> int:
        """Words to read on either side of a passage, so that its windows fill after thinning."""
        return 32 * self.window

    @property
    def chance_loss(self) -> float:
        """The most that vectors of zeros lose: less where a noise word is the centre word."""
        return (1 + self.negative) * math.log(2)


def keep_probabilities(counts: Array, sample: float) -> Array:
    """√r + r, where r is `sample` over the word's share of the text."""
    if sample == 0:
        return np.ones(len(counts), np.float32)
    ratio = sample * counts.sum() / counts
    return np.asarray(np.minimum(np.sqrt(ratio) + ratio, 1), np.float32)


def noise_probabilities(counts: Array, exponent: float) -> Array:
    """In proportion to a power of the counts."""
    logs = exponent * np.log(counts)
    weights = np.exp(logs - logs.max())
    return np.asarray(weights / weights.sum())


def loss_certificate(
    objective: NegativeSampling, inputs: Array, outputs: Array, corpus: Corpus, source: Source
) -> Certificate:
    """The mean loss of a random sample of the predictions that `corpus` gives."""
    rng = np.random.default_rng(0)
    per_word = objective.window + 1 if objective.skip_gram else 1
    share = min(1.0, _PREDICTIONS / (per_word * max(corpus.expected(objective.keep), 1)))
    cumulative = np.cumsum(objective.noise)
    entries = inputs.shape[1] * (2 * objective.window + objective.negative)
    losses, n_noise = [np.empty(0)], 0
    for span in spans(corpus.length, _PASSAGE_WORDS):
        passage = corpus.passage(span, objective.margin, objective.keep, rng)
        centres, contexts = _predictions(objective, passage, share, rng)
        for rows in spans(len(centres), _BLOCK_ENTRIES // entries):
            check_deadline(current_deadline())
            levels = cumulative[-1] * rng.random((len(centres[rows]), objective.negative))
            noise = np.searchsorted(cumulative, levels)
            losses.append(prediction_losses(inputs, outputs, contexts[rows], centres[rows], noise))
            n_noise += int(np.count_nonzero(noise != centres[rows, None]))
    found = np.concatenate(losses)
    if not len(found):
        return unmeasured("no window of this text holds two known words after subsampling.")
    coverage = corpus.known / int(corpus.counts.sum())
    chance = (1 + n_noise / len(found)) * math.log(2)
    note = (
        f"A row is one sampled prediction; guessing scores about {chance:.3g}. "
        f"{coverage:.1%} of the text's words are in the vocabulary. Problem: {objective}."
    )
    details = {"chance_loss": chance, "coverage": coverage, "note": note}
    return mean_estimate(found, np.ones(len(found)), _METRIC, source, **details)


def unmeasured(reason: str) -> Certificate:
    """The record of there being no loss to report."""
    details = {"claim": f"no loss was measured: {reason}"}
    return Certificate(kind="estimate", status="estimate", value=math.nan, details=details)


def prediction_losses(
    inputs: Array, outputs: Array, contexts: Array, centres: Array, noise: Array
) -> Array:
    """The loss of each prediction, in float64. Rows of `contexts` are padded with END."""
    shares = (contexts != END) / (contexts != END).sum(axis=1, keepdims=True)
    hidden = np.einsum("pc,pcd->pd", shares, inputs[contexts.clip(0)].astype(np.float64))
    targets = outputs[np.column_stack([centres, noise])].astype(np.float64)
    scores = np.einsum("pd,ptd->pt", hidden, targets)
    with np.errstate(invalid="ignore"):
        false_alarms = np.logaddexp(0, scores[:, 1:]) * (noise != centres[:, None])
        return np.asarray(np.logaddexp(0, -scores[:, 0]) + false_alarms.sum(axis=1))


def _predictions(
    objective: NegativeSampling, passage: Passage, share: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The centre and the context of each prediction that is picked, with probability `share`."""
    words, window = passage.words, objective.window
    offsets = np.r_[-window:0, 1 : window + 1]
    slots = len(offsets) if objective.skip_gram else 1
    candidates = (passage.stop - passage.start) * slots
    picked = rng.choice(candidates, rng.binomial(candidates, share), replace=False)
    centres = passage.start + picked[:, None] // slots
    if objective.skip_gram:
        offsets = offsets[picked[:, None] % slots]
    places = np.clip(centres + offsets, 0, len(words) - 1)
    sentence = np.cumsum(words == END)
    inside = (
        (places == centres + offsets)
        & (np.abs(offsets) <= rng.integers(1, window + 1, centres.shape))
        & (sentence[places] == sentence[centres])
        & (words[centres] != END)
    )
    contexts = np.where(inside, words[places], END)
    usable = (contexts != END).any(axis=1)
    return words[centres[usable, 0]], contexts[usable]
