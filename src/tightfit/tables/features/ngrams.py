"""Free text as features: which words, and pairs of neighbouring words, a cell has."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import sparse

from tightfit.core.types import Matrix
from tightfit.tables.text import Strings, fold

_MOST_TERMS = 20_000
_MOST_CELLS = 50_000
# The length of a cell's vector. A category's is 1, but it is spread over many terms here.
_LENGTH = 2.0
# Chinese, Japanese and Thai have no spaces, so each of their characters counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")


def _terms(cell: str) -> set[str]:
    words = _WORD.findall(fold(cell))
    return {*words, *map(" ".join, pairwise(words))}


def learn_terms(text: Strings) -> dict[str, float]:
    """The commonest terms of those in two or more different cells, each with its idf weight."""
    cells = sorted(text.counts())
    cells = cells[:: 1 + len(cells) // _MOST_CELLS]
    counts = Counter(term for cell in cells for term in _terms(cell))
    shared = sorted((-count, term) for term, count in counts.items() if count > 1)[:_MOST_TERMS]
    return {term: 1 + math.log(len(cells) / -count) for count, term in shared}


class Vocabulary:
    """Turns cells into rows of tf-idf weights, in which a term counts once."""

    def __init__(self, terms: dict[str, float]) -> None:
        self._places = {term: place for place, term in enumerate(terms)}
        self._weights = np.array(list(terms.values()), float)

    def encode(self, text: Strings) -> Matrix:
        """A row for each cell. One that is missing, or has no known term, gets zeros."""
        codes, rows = np.unique(text.codes, return_inverse=True)
        found = [self._find(text.spellings[code]) if code >= 0 else () for code in codes.tolist()]
        sizes = np.array(list(map(len, found)), np.int32)
        places = np.array([place for own in found for place in own], np.int32)
        owners, weights = np.repeat(np.arange(len(found)), sizes), self._weights[places]
        weights *= _LENGTH / np.sqrt(np.bincount(owners, weights**2))[owners]
        starts = np.append(0, np.cumsum(sizes)).astype(np.int32)
        distinct = sparse.csr_array((weights, places, starts), (len(found), len(self._weights)))
        return distinct if len(rows) == 1 else distinct[rows]

    def _find(self, cell: str) -> Sequence[int]:
        return sorted(self._places[term] for term in _terms(cell) if term in self._places)
