"""Stochastic gradient steps over one passage, in compiled code.

Threads update the same vectors without locks. They seldom meet on a row, and then one of two small
updates is lost.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import exp_nonpositive
from tightfit.core.compile.random import STRIDE, below, mix
from tightfit.core.types import Array
from tightfit.words.corpus import END
from tightfit.words.rows import LANES, add_row, aligned_zeros, dot, fetch_row, set_row

# Skip-gram's predictions that share their noise words and make one step. More could overshoot.
GROUP = 10

_ZERO, _ONE = np.float32(0), np.float32(1)
_LOW_HALF = np.uint64(0xFFFFFFFF)


class StepBuffers(NamedTuple):
    """One thread's working memory."""

    hidden: Array  # a row for each prediction of the step
    errors: Array  # the change that each hidden vector should get
    targets: Array  # the centre word, then the noise words
    upcoming: Array  # the next step's noise words, already on their way into the cache
    signs: Array  # for each hidden vector and target: 1 for the centre, −1 for noise
    updates: Array  # their dot products, and then the rate times the negative gradient


def new_buffers(size: int, negative: int) -> StepBuffers:
    """Room for the steps on vectors of this size."""
    pairs = np.zeros((2, GROUP * (1 + negative) + LANES), np.float32)
    hidden, errors = aligned_zeros(GROUP, size), aligned_zeros(GROUP, size)
    return StepBuffers(
        hidden, errors, np.zeros(1 + negative, np.int64), np.zeros(negative, np.int64), *pairs
    )


@jit(fast=True, allocates=False)
def train_passage(
    inputs: Array,
    outputs: Array,
    noise: Array,
    passage: tuple[Array, int, int],
    skip_gram: bool,
    window: int,
    rates: tuple[float, float],
    counter: Any,
    buffers: StepBuffers,
) -> tuple[float, int]:
    """Returns the sum of the losses, each taken before its step, and their number."""
    words, start, stop = passage
    loss, predictions = 0.0, 0
    _, counter = _choose_targets(outputs, noise, np.int64(END), counter, buffers)
    for centre in range(start, stop):
        if centre + window < len(words) and words[centre + window] != END:
            fetch_row(inputs, words[centre + window])
            fetch_row(outputs, words[centre + window])
        counter += STRIDE
        first, n_context = _window(words, centre, 1 + below(mix(counter), window))
        rate = np.float32(rates[0] + (rates[1] - rates[0]) * (centre - start) / (stop - start))
        while n_context:
            n_words = min(n_context, GROUP) if skip_gram else n_context
            n_hidden = n_words if skip_gram else 1
            share = np.float32(n_hidden / n_words)
            for i in range(n_words):
                word = words[first + i + (first + i >= centre)]
                if i < n_hidden:
                    set_row(buffers.hidden, i, share, inputs, word)
                else:
                    add_row(buffers.hidden, 0, share, inputs, word)
            word = np.int64(words[centre])
            n_targets, counter = _choose_targets(outputs, noise, word, counter, buffers)
            loss += _step(outputs, n_hidden, n_targets, rate, buffers)
            # As in the original word2vec, each word of a CBOW window gets the whole change.
            for i in range(n_words):
                word = words[first + i + (first + i >= centre)]
                add_row(inputs, word, _ONE, buffers.errors, min(i, n_hidden - 1))
            predictions += n_hidden
            first, n_context = first + n_words, n_context - n_words
    return loss, predictions


@jit(fast=True, allocates=False)
def _window(words: Array, centre: int, reach: int) -> tuple[int, int]:
    """Where the window starts, and how many words it holds beside the centre."""
    first = last = centre
    if words[centre] != END:
        while first > max(centre - reach, 0) and words[first - 1] != END:
            first -= 1
        while last < min(centre + reach, len(words) - 1) and words[last + 1] != END:
            last += 1
    return first, last - first


@jit(fast=True, allocates=False)
def _choose_targets(
    outputs: Array, noise: Array, word: Any, counter: Any, buffers: StepBuffers
) -> tuple[int, Any]:
    """Take the noise words that were drawn last time, and draw the next."""
    targets, upcoming = buffers.targets, buffers.upcoming
    targets[0], n_targets = word, 1
    for j in range(len(upcoming)):
        targets[n_targets] = upcoming[j]
        n_targets += upcoming[j] != word
        counter += STRIDE
        upcoming[j] = draw(noise, mix(counter))
        fetch_row(outputs, upcoming[j])
    return n_targets, counter


@jit(fast=True, allocates=False)
def _step(outputs: Array, n_hidden: int, n_targets: int, rate: Any, buffers: StepBuffers) -> Any:
    """Move the targets' output vectors, fill `errors`, and return the loss before the move."""
    hidden, errors, targets, _, signs, updates = buffers
    n_pairs = n_hidden * n_targets
    for j in range(n_targets):
        for i in range(n_hidden):
            updates[j * n_hidden + i] = dot(hidden, i, outputs, targets[j])
            signs[j * n_hidden + i] = -_ONE if j else _ONE
    for pair in range(n_pairs, n_pairs + LANES):
        updates[pair] = signs[pair] = _ZERO
    loss = _loss_and_updates(updates, signs, n_pairs, rate)
    for i in range(n_hidden):
        set_row(errors, i, updates[i], outputs, targets[0])
    for j in range(1, n_targets):
        for i in range(n_hidden):
            add_row(errors, i, updates[j * n_hidden + i], outputs, targets[j])
    for i in range(n_hidden):
        for j in range(n_targets):
            add_row(outputs, targets[j], updates[j * n_hidden + i], hidden, i)
    return loss


@jit(fast=True, allocates=False)
def _loss_and_updates(updates: Array, signs: Array, n_pairs: int, rate: Any) -> float:
    """With z = sign·score and e = exp(−|z|), the loss −log σ(z) is max(−z, 0) + log(1 + e).

    The terms 1 + e are multiplied, so that a step takes one logarithm.
    """
    loss, product = 0.0, 1.0
    for block in range(-(-n_pairs // LANES)):
        wrong, factors = _ZERO, _ONE
        for lane in range(LANES):
            # Unsigned, since a test for negative indices would keep this from vectorising.
            pair = np.uint64(block * LANES + lane)
            z = signs[pair] * updates[pair]
            e = exp_nonpositive(-abs(z)) * abs(signs[pair])
            updates[pair] = rate * signs[pair] * (_ONE if z < 0 else e) / (_ONE + e)
            wrong += -z if z < 0 else _ZERO
            factors *= _ONE + e
        loss, product = loss + float(wrong), product * float(factors)
        if product > 1e300:
            loss, product = loss + math.log(product), 1.0
    return loss + math.log(product)


@jit
def draw(table: Array, bits: Any) -> Any:
    """An index with the probability that `alias_table` was given."""
    slot = below(bits, len(table))
    return slot if bits & _LOW_HALF < table[slot, 0] else np.int64(table[slot, 1])


def alias_table(probabilities: Array) -> Array:
    """For each slot, the share of 2³² that it keeps, and the index that gets the rest."""
    shares = (probabilities * len(probabilities)).tolist()
    aliases = list(range(len(shares)))
    small = [slot for slot in aliases if shares[slot] < 1]
    large = [slot for slot in aliases if shares[slot] >= 1]
    while small and large:
        slot, alias = small.pop(), large[-1]
        aliases[slot] = alias
        shares[alias] -= 1 - shares[slot]
        if shares[alias] < 1:
            small.append(large.pop())
    kept = np.clip(np.multiply(shares, 2.0**32), 0, 2.0**32 - 1)
    return np.column_stack([kept, aliases]).astype(np.uint32)
