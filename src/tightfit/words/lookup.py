"""What can be asked of a table of word vectors."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from tightfit.core.parameters import check_integer
from tightfit.core.types import Array, Data
from tightfit.words.corpus import BREAK, END, UNKNOWN


class WordLookup:
    """Queries on `words_` and `vectors_`."""

    words_: list[str]
    vectors_: Array
    _rows: dict[Any, int]

    def __contains__(self, word: object) -> bool:
        check_is_fitted(self)
        return isinstance(word, str) and word in self._rows

    def __getitem__(self, words: str | Iterable[str]) -> Array:
        """A copy of a word's vector, or a row for each of several words."""
        check_is_fitted(self)
        single = isinstance(words, str) or not isinstance(words, Iterable)
        rows = self._row(words) if single else np.fromiter(map(self._row, words), np.intp)
        return np.array(self.vectors_[rows])

    def similarity(self, first: str, second: str) -> float:
        """The cosine of the angle between two words' vectors; 0 if one of them is zero."""
        one, other = map(_unit, self[[first, second]])
        return float(np.clip(one @ other, -1, 1))

    def most_similar(
        self, positive: Data = (), negative: Data = (), topn: int = 10
    ) -> list[tuple[str, float]]:
        """The words nearest in angle to the `positive` unit vectors less the `negative` ones.

        Each is a word, a vector, or a list of either. Returns (word, cosine), nearest first,
        without the words that were given.
        """
        check_is_fitted(self)
        topn = check_integer("topn", topn, at_least=1)
        terms = [(1, term) for term in _listed(positive)]
        terms += [(-1, term) for term in _listed(negative)]
        if not terms:
            raise ValueError("most_similar needs at least one word or vector.")
        query = _unit(np.sum([sign * _unit(self._vector(term)) for sign, term in terms], axis=0))
        if not query.any():
            raise ValueError("These vectors add up to zero, which is near to no word.")
        squares = np.einsum("wd,wd->w", self.vectors_, self.vectors_, dtype=np.float64)
        cosines = self.vectors_ @ query.astype(np.float32) / np.sqrt(np.where(squares, squares, 1))
        given = list({self._row(term) for _, term in terms if isinstance(term, str)})
        cosines[given] = -np.inf
        topn = min(topn, len(cosines) - len(given))
        near = np.flatnonzero(cosines >= np.partition(cosines, -topn)[-topn])
        best = near[np.argsort(-cosines[near], kind="stable")[:topn]]
        return [(self.words_[row], float(np.clip(cosines[row], -1, 1))) for row in best]

    def analogy(self, a: str, b: str, c: str, topn: int = 10) -> list[tuple[str, float]]:
        """`a` is to `b` as `c` is to what? The words nearest to b − a + c."""
        return self.most_similar([b, c], [a], topn)

    def _index_words(self) -> None:
        self._rows = {word: row for row, word in enumerate(self.words_)}

    def _row(self, word: object) -> int:
        if not isinstance(word, str):
            raise TypeError(f"A word must be a string; got {word!r:.60}.")
        if word not in self._rows:
            raise KeyError(f"{word!r} is not in the vocabulary")
        return self._rows[word]

    def _vector(self, term: Data) -> Array:
        if isinstance(term, str):
            return self[term]
        size = self.vectors_.shape[1]
        if not isinstance(term, np.ndarray) or term.shape != (size,) or not np.isfinite(term).all():
            raise ValueError(
                f"Expected a word, or an array of {size} finite numbers; got {term!r:.60}."
            )
        return term

    def _means(self, blocks: Iterable[list[Any]]) -> Array:
        """The mean vector of each sentence's known words, or zeros where it has none."""
        size = self.vectors_.shape[1]
        means, open_sum, open_count = [np.empty((0, size), np.float32)], np.zeros(size), 0
        for block in blocks:
            rows = np.fromiter(map(self._rows.get, block, repeat(UNKNOWN)), np.intp, len(block))
            rows[[word is BREAK for word in block]] = END
            owners = np.cumsum(rows == END)[rows >= 0]
            used, columns = np.unique(rows[rows >= 0], return_inverse=True)
            # The last row is the sentence that runs on into the next block.
            shape = np.count_nonzero(rows == END) + 1, len(used)
            tally = sparse.csr_array((np.ones(len(owners)), (owners, columns)), shape)
            sums, counts = tally @ self.vectors_[used].astype(np.float64), tally.sum(axis=1)
            sums[0] += open_sum
            counts[0] += open_count
            open_sum, open_count = sums[-1], counts[-1]
            means.append((sums[:-1] / np.maximum(counts[:-1, None], 1)).astype(np.float32))
        return np.concatenate(means)


def _listed(terms: Data) -> list[Any]:
    is_vector = isinstance(terms, np.ndarray) and terms.ndim == 1 and terms.dtype.kind in "iuf"
    return [terms] if is_vector or isinstance(terms, str) else list(terms)


def _unit(vector: Array) -> Array:
    scaled = vector.astype(np.float64) / (np.abs(vector).max() or 1)
    return np.asarray(scaled / (np.linalg.norm(scaled) or 1))
