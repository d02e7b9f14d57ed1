"""Signs that a fit which ended well has vectors of little use."""

from collections.abc import Iterator

import numpy as np

from tightfit.core.types import Array
from tightfit.proof.certificate import Certificate

# Even a few pages of prose have more of their text in words that occur five times.
_LEAST_COVERAGE = 0.2
_NEAR_CHANCE = 0.99


def doubts(counts: Array, min_count: int, curve: Array, certificate: Certificate) -> Iterator[str]:
    """Warnings for the user. `counts` are those of every word, in the vocabulary or not."""
    coverage = counts[counts >= min_count].sum() / counts.sum()
    if coverage < _LEAST_COVERAGE:
        yield (
            f"Only {coverage:.1%} of the text is words that occur min_count={min_count} times, and "
            "the rest was left out. Lower min_count, or check that the text is split into words: "
            "Chinese and Japanese need spaces put in."
        )
    chance = certificate.details.get("chance_loss", 0)
    if np.isnan(curve).any() or not certificate.value < _NEAR_CHANCE * chance:
        yield (
            "Word2Vec learned nothing, or next to nothing: it had too few steps, or its loss is no "
            "better than guessing. For a short text, set sample=0 and raise epochs."
        )
