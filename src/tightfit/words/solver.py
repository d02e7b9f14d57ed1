"""Training: epochs of passages in random order, at a rate that is held and then falls."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from tightfit.core.memory import require_memory
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array
from tightfit.words.corpus import Corpus
from tightfit.words.problem import NegativeSampling
from tightfit.words.rows import aligned_zeros, padded_width
from tightfit.words.steps import alias_table, new_buffers, train_passage

_PASSAGE_WORDS = 20_000
# Passages are shorter where words cost more, so that Ctrl-C answers.
_PASSAGE_PRODUCTS = 500_000_000
_ROUND_PASSAGES_PER_THREAD = 64
# A loss this many times that of guessing comes only from steps that overshoot.
_DIVERGED = 10
# Most words are rare and get few steps, so the rate stays high. Its fall settles the frequent ones.
_FALLING_SHARE = 0.2


@dataclass(frozen=True)
class RateSchedule:
    """The rate is `alpha`, until it falls in a straight line to `min_alpha` at the end."""

    epochs: int
    alpha: float
    min_alpha: float
    seed: int

    def rate(self, epochs_done: float) -> float:
        height = min(1.0, (1 - epochs_done / self.epochs) / _FALLING_SHARE)
        return self.min_alpha + (self.alpha - self.min_alpha) * height


def train(
    corpus: Corpus,
    objective: NegativeSampling,
    size: int,
    schedule: RateSchedule,
    workers: Workers,
    progress: Progress,
) -> tuple[Array, Array, Array]:
    """Input vectors, output vectors, and each epoch's mean loss (NaN if it made no prediction)."""
    n_words = len(objective.noise)
    require_memory(
        12.0 * n_words * padded_width(size),
        f"Training {n_words:,} vectors of size {size:,}",
        "Raise min_count, or lower max_final_vocab or vector_size.",
    )
    rng = np.random.default_rng(schedule.seed)
    inputs, outputs = aligned_zeros(n_words, size), aligned_zeros(n_words, size)
    for rows in spans(n_words, 1 + _PASSAGE_WORDS // size):
        inputs[rows, :size] = rng.uniform(-1 / size, 1 / size, (len(inputs[rows]), size))
    noise = alias_table(objective.noise)
    products = padded_width(size) * (objective.window + 1) * (objective.negative + 1)
    passages = spans(corpus.length, min(_PASSAGE_WORDS, _PASSAGE_PRODUCTS // products))

    def learn(epoch: int, order: Array, turn: int) -> tuple[float, int]:
        own = np.random.default_rng([schedule.seed, epoch, turn])
        passage = corpus.passage(passages[order[turn]], objective.margin, objective.keep, own)
        first, last = (schedule.rate(epoch + (turn + end) / len(order)) for end in (0, 1))
        return train_passage(
            *(inputs, outputs, noise, (passage.words, passage.start, passage.stop)),
            *(objective.skip_gram, objective.window, (first, last)),
            *(own.integers(2**64, dtype=np.uint64), new_buffers(size, objective.negative)),
        )

    losses = []
    for epoch in range(schedule.epochs):
        order, total, count = rng.permutation(len(passages)), 0.0, 0
        for turns in spans(len(order), _ROUND_PASSAGES_PER_THREAD * workers.count):
            results = workers.map(partial(learn, epoch, order), range(turns.start, turns.stop))
            total += sum(loss for loss, _ in results)
            count += sum(predictions for _, predictions in results)
            if not total <= _DIVERGED * objective.chance_loss * count:
                raise _diverged(schedule)
            progress.update(f"epoch {epoch + 1}: {turns.stop / len(order):.0%}")
        losses.append(total / count if count else math.nan)
        progress.say(f"epoch {epoch + 1} of {schedule.epochs}: loss {losses[-1]:.4f}")
    if not (np.isfinite(inputs).all() and np.isfinite(outputs).all()):
        raise _diverged(schedule)
    inputs = inputs[:, :size].copy()
    return inputs, outputs[:, :size].copy(), np.array(losses)


def _diverged(schedule: RateSchedule) -> ValueError:
    return ValueError(
        f"Training diverged: the steps are too large at alpha={schedule.alpha:g}. Lower alpha."
    )
