"""The compiled steps and draws, against slow and obvious versions."""

import numpy as np
import pytest
from scipy import special, stats

from tightfit.core.compile.random import STRIDE, below, mix
from tightfit.words.corpus import END
from tightfit.words.rows import aligned_zeros
from tightfit.words.steps import GROUP, alias_table, draw, new_buffers, train_passage


def random_bits():
    counter = 7
    while True:
        counter = (counter + int(STRIDE)) % 2**64
        yield np.uint64(mix(np.uint64(counter)))


def slow_steps(inputs, outputs, table, passage, skip_gram, window, negative, rates):
    words, start, stop = passage
    bits, sentence, losses = random_bits(), np.cumsum(words == END), []
    upcoming = [draw(table, next(bits)) for _ in range(negative)]
    for centre in range(start, stop):
        reach, word = 1 + below(next(bits), window), words[centre]
        rate = np.interp(centre, [start, stop], rates)
        near = (abs(np.arange(len(words)) - centre) <= reach) & (sentence == sentence[centre])
        near[centre] = False
        context = words[near & (words != END) & (word != END)]
        step = GROUP if skip_gram else 2 * window
        for group in (context[i : i + step] for i in range(0, len(context), step)):
            targets = [word, *(noise for noise in upcoming if noise != word)]
            upcoming = [draw(table, next(bits)) for _ in range(negative)]
            hidden = inputs[group] if skip_gram else inputs[group].mean(axis=0, keepdims=True)
            scores, labels = hidden @ outputs[targets].T, np.arange(len(targets)) == 0
            losses += list(-special.log_expit(np.where(labels, scores, -scores)).sum(axis=1))
            slopes = special.expit(scores) - labels
            np.subtract.at(inputs, group, rate * slopes @ outputs[targets])
            np.subtract.at(outputs, targets, rate * slopes.T @ hidden)
    return sum(losses), len(losses)


@pytest.mark.parametrize("skip_gram", [True, False])
@pytest.mark.parametrize(
    ("size", "window", "negative", "scale"), [(1, 1, 1, 1), (37, 9, 5, 0.3), (16, 9, 130, 0.1)]
)
def test_steps_are_those_of_the_formulas(skip_gram, size, window, negative, scale):
    rng = np.random.default_rng(0)
    words = rng.integers(0, 12, 50).astype(np.int32)
    words[[4, 5, 7, 35]] = END
    table, rates = alias_table(rng.dirichlet(np.ones(12))), (0.05 / negative, 0.01 / negative)
    inputs, outputs = aligned_zeros(12, size), aligned_zeros(12, size)
    inputs[:, :size], outputs[:, :size] = scale * rng.normal(size=(2, 12, size))
    slow = inputs.astype(float), outputs.astype(float)
    task = table, (words, 2, 47), skip_gram, window

    expected = slow_steps(*slow, *task, negative, rates)
    found = train_passage(inputs, outputs, *task, rates, np.uint64(7), new_buffers(size, negative))

    assert found == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose([inputs, outputs], slow, atol=1e-5 * scale, rtol=1e-4)


def test_large_scores_are_not_clipped_in_the_loss():
    inputs, outputs = aligned_zeros(2, 1), aligned_zeros(2, 1)
    inputs[:, 0], outputs[:, 0] = 10, [-30, 20]
    passage, noise = (np.array([0, 1], np.int32), 0, 1), alias_table(np.array([0.0, 1.0]))
    rest = True, 1, (0.0, 0.0), np.uint64(0), new_buffers(1, 2)
    assert train_passage(inputs, outputs, noise, passage, *rest) == (300 + 2 * 200, 1)


@pytest.mark.parametrize("weights", [[1.0], [1.0] * 7, [1e9, 1, 0, 3], np.arange(1, 50) ** -0.75])
def test_the_alias_table_holds_the_probabilities(weights):
    wanted = np.divide(weights, np.sum(weights))
    table = alias_table(wanted)
    kept = table[:, 0] / 2**32
    found = (kept + np.bincount(table[:, 1], 1 - kept, len(table))) / len(table)
    np.testing.assert_allclose(found, wanted, atol=2**-31)


def test_draws_follow_the_table():
    wanted, bits = np.array([0.5, 0.05, 0.3, 0.15]), random_bits()
    table = alias_table(wanted)
    counts = np.bincount([draw(table, next(bits)) for _ in range(10_000)])
    assert stats.chisquare(counts, 10_000 * wanted).pvalue > 0.001
