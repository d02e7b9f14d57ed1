"""`Word2Vec`: word vectors learned from plain text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import draw_seed
from tightfit.core.estimator import CertifiedEstimator, warn
from tightfit.core.parameters import COUNT, NONE, POSITIVE, Rule, check_number, integer, number
from tightfit.core.progress import Progress
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source
from tightfit.words import problem
from tightfit.words.corpus import BREAK, END, UNKNOWN, Corpus, encoded, word_blocks
from tightfit.words.solver import RateSchedule, train

# Even a few pages of prose have more of their text in words that occur five times.
_LEAST_COVERAGE = 0.2
_NEAR_CHANCE = 0.99


@dataclass(eq=False, repr=False, kw_only=True)
class Word2Vec(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CertifiedEstimator):
    """Word vectors, trained so that a word's neighbours tell it from words drawn at random.

    Parameters
    ----------
    vector_size : int, default=100
        The length of a vector.
    window : int, default=5
        The farthest neighbour. Each window's reach is drawn from 1 to this.
    min_count : int, default=5
        Words that occur less often are left out.
    sg : 0 or 1, default=0
        1 is skip-gram, where each neighbour predicts the word. 0 is CBOW, where their mean does.
    negative : int, default=5
        The number of noise words for each prediction.
    sample : float, default=0.001
        Words much more frequent than this share of the text are thinned; 0 thins none.
    epochs : int, default=5
        The number of passes over the text.
    alpha, min_alpha : float, default=0.025 and 0.0001
        The learning rate is `alpha`, and falls to `min_alpha` over the last fifth of the fit.
    ns_exponent : float, default=0.75
        Noise words are drawn in proportion to this power of their counts.
    max_final_vocab : int, optional
        The most words to keep. The most frequent are kept.
    encoding : str, default="utf-8"
        The encoding of a text file.
    random_state : int, RandomState or Generator, optional
        Fixes the result if `n_jobs` is 1.
    n_jobs : int, optional
        The number of threads. They share the vectors without locks, so with several no two fits are
        the same.
    verbose : bool, default=False
        Whether to show progress and each epoch's loss.

    Attributes
    ----------
    words_ : list of str
        The vocabulary, most frequent first.
    vectors_ : float32 ndarray of shape (n_words, vector_size)
        Each word's vector.
    output_vectors_ : float32 ndarray of shape (n_words, vector_size)
        The vector by which each word is predicted.
    counts_ : ndarray of shape (n_words,)
        How often each word occurred.
    loss_curve_ : ndarray of shape (epochs,)
        Each epoch's mean loss per prediction.
    text_fingerprint_ : str
        A hash by which `verify` recognises the training text.
    certificate_ : Certificate
        An estimate of the final vectors' loss on the training text. It proves nothing.

    Examples
    --------
    >>> from tightfit import Word2Vec
    >>> text = ["the cat eats", "the dog eats", "a car drives", "a bus drives"] * 200
    >>> model = Word2Vec(vector_size=10, sample=0, random_state=0, n_jobs=1).fit(text)
    >>> model.most_similar("cat")[0][0]
    'dog'
    """

    vector_size: int = 100
    window: int = 5
    min_count: int = 5
    sg: int = 0
    negative: int = 5
    sample: float = 1e-3
    epochs: int = 5
    alpha: float = 0.025
    min_alpha: float = 1e-4
    ns_exponent: float = 0.75
    max_final_vocab: int | None = None
    encoding: str = "utf-8"
    random_state: Any = None
    n_jobs: int | None = None
    verbose: bool = False

    _usual_attributes = ()
    _parameter_rules: ClassVar = {
        "vector_size": integer(at_least=1, at_most=10_000),
        **dict.fromkeys(["window", "negative"], integer(at_least=1, at_most=1_000)),
        "min_count": integer(at_least=0),
        "sg": Rule("0 for CBOW or 1 for skip-gram", lambda value: value in (0, 1)),
        "sample": number(at_least=0, below=1),
        "epochs": COUNT,
        "alpha": POSITIVE,
        "ns_exponent": number(at_least=-100, at_most=100),
        "max_final_vocab": COUNT | NONE,
    }

    def fit(self, X: Data, y: Data = None) -> Self:
        """Learn from sentences, or from the path of a text file with a sentence on each line.

        A sentence is a list of words, or a string that is split at white space. X is read once,
        so it may be a generator, and may be larger than memory. `y` is ignored.
        """
        min_alpha = check_number("min_alpha", self.min_alpha, at_least=0, at_most=self.alpha)
        seed, progress = draw_seed(self.random_state), Progress("Word2Vec", self.verbose)
        schedule = RateSchedule(self.epochs, float(self.alpha), min_alpha, seed)
        with encoded(word_blocks(X, self.encoding), progress) as corpus:
            self._choose_words(corpus)
            self.text_fingerprint_, longest = corpus.fingerprint_and_longest()
            if longest < 2:
                raise ValueError(
                    f"No sentence has two words of the vocabulary (min_count={self.min_count}). "
                    "Give each sentence as a list of words, or with spaces between its words."
                )
            progress.say(f"{len(self.words_):,} words, which occur {corpus.known:,} times")
            with thread_pool(self.n_jobs) as workers:
                self.vectors_, self.output_vectors_, self.loss_curve_ = train(
                    corpus, self._objective(), int(self.vector_size), schedule, workers, progress
                )
            self._record(self._measure(corpus, "in-sample"))
        self._warn_if_useless(corpus.counts)
        return self

    def transform(self, X: Data) -> Array:
        """The mean vector of each document's known words, or zeros. X is as in `fit`."""
        check_is_fitted(self)
        size = self.vectors_.shape[1]
        means, open_sum, open_count = [np.empty((0, size), np.float32)], np.zeros(size), 0
        for block in word_blocks(X, self.encoding):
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

    def fit_transform(self, X: Data, y: Data = None) -> Array:
        """`fit`, then `transform`. An iterator's documents are held in memory meanwhile."""
        if isinstance(X, Iterator):
            X = list(X)
        return self.fit(X).transform(X)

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
        """The cosine of the angle between two words' vectors; 0 if one of them is zero.

        Parameters
        ----------
        first, second : str
            Words of the vocabulary.
        """
        one, other = map(_unit, self[[first, second]])
        return float(np.clip(one @ other, -1, 1))

    def most_similar(
        self, positive: Data = (), negative: Data = (), topn: int = 10
    ) -> list[tuple[str, float]]:
        """The words nearest in angle to the `positive` unit vectors less the `negative` ones.

        Parameters
        ----------
        positive, negative : str, vector, or a list of either
            What to add, and what to take away.
        topn : int, default=10
            The number of words to return.

        Returns
        -------
        list of (str, float)
            Words with their cosines, nearest first, without the words that were given.
        """
        check_is_fitted(self)
        topn = int(COUNT.check("topn", topn))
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
        """`a` is to `b` as `c` is to what? The words nearest to b − a + c.

        Parameters
        ----------
        a, b, c : str
            Words of the vocabulary.
        topn : int, default=10
            The number of words to return.
        """
        return self.most_similar([b, c], [a], topn)

    def _index_words(self) -> None:
        self._rows: dict[Any, int] = {word: row for row, word in enumerate(self.words_)}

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

    def _choose_words(self, corpus: Corpus) -> None:
        if not corpus.words:
            raise ValueError("The text has no words.")
        frequent = np.flatnonzero(corpus.counts >= self.min_count)
        if not len(frequent):
            raise ValueError(
                f"No word occurs min_count={self.min_count} times; the most is "
                f"{corpus.counts.max()}. Lower min_count, or check that the text is split into "
                "words."
            )
        order = np.argsort(-corpus.counts[frequent], kind="stable")
        chosen = frequent[order[: self.max_final_vocab]]
        self.words_: list[str] = [str(corpus.words[code]) for code in chosen]
        self.counts_ = corpus.counts[chosen]
        self._index_words()
        corpus.use(self._rows)

    def _warn_if_useless(self, counts: Array) -> None:
        """`counts` are those of every word, in the vocabulary or not."""
        coverage = counts[counts >= self.min_count].sum() / counts.sum()
        if coverage < _LEAST_COVERAGE:
            warn(
                f"Only {coverage:.1%} of the text is words that occur min_count={self.min_count} "
                "times, and the rest was left out. Lower min_count, or check that the text is "
                "split into words: Chinese and Japanese need spaces put in."
            )
        chance = self.certificate_.details.get("chance_loss", 0)
        if np.isnan(self.loss_curve_).any() or not self.certificate_.value < _NEAR_CHANCE * chance:
            warn(
                "Word2Vec learned nothing, or next to nothing: it had too few steps, or its loss "
                "is no better than guessing. For a short text, set sample=0 and raise epochs."
            )

    def _objective(self) -> problem.NegativeSampling:
        keep = problem.keep_probabilities(self.counts_, self.sample)
        noise = problem.noise_probabilities(self.counts_, self.ns_exponent)
        settings = bool(self.sg), int(self.window), int(self.negative)
        return problem.NegativeSampling(*settings, keep, noise)

    def _measure(self, corpus: Corpus, source: Source) -> Certificate:
        vectors = self.vectors_, self.output_vectors_
        return problem.loss_certificate(self._objective(), *vectors, corpus, source)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        if sample_weight is not None:
            raise ValueError("Word2Vec takes no sample_weight. Repeat sentences instead.")
        if not hasattr(self, "output_vectors_"):
            raise ValueError(
                "These vectors come from a word2vec file, which lacks the output vectors that a "
                "loss needs. tightfit.save keeps them."
            )
        self._check_state()
        with encoded(word_blocks(X, self.encoding), Progress()) as corpus:
            corpus.use(self._rows)
            same = corpus.fingerprint_and_longest()[0] == self.text_fingerprint_
            return self._measure(corpus, "in-sample" if same else "given")

    @classmethod
    def _from_vectors(cls, words: list[str], vectors: Array) -> Self:
        model = cls(vector_size=vectors.shape[1])
        model.words_, model.vectors_ = words, vectors
        model.certificate_ = problem.unmeasured("the vectors were read from a word2vec file.")
        model._index_words()
        model._seal()
        return model

    def _check_state(self) -> None:
        """Also builds the index of the words, which a file does not hold."""
        words = getattr(self, "words_", None)
        if not isinstance(words, list) or set(map(type, words)) != {str}:
            raise ValueError("words_ is not a list of words")
        self._index_words()
        if len(self._rows) != len(words):
            raise ValueError("words_ repeats a word")
        vectors = self._require_array("vectors_", (len(words), None))
        if not vectors.size or not np.isfinite(vectors).all():
            raise ValueError("vectors_ is empty or not finite")
        if hasattr(self, "output_vectors_"):
            self._require_array("output_vectors_", vectors.shape)
            if self._require_array("counts_", (len(words),), "i").min() < 1:
                raise ValueError("counts_ is not positive")
            if not isinstance(getattr(self, "text_fingerprint_", None), str):
                raise ValueError("text_fingerprint_ is missing")

    @property
    def _n_features_out(self) -> int:
        return int(self.vectors_.shape[1])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.non_deterministic = self.n_jobs != 1
        return tags


def _listed(terms: Data) -> list[Any]:
    is_vector = isinstance(terms, np.ndarray) and terms.ndim == 1 and terms.dtype.kind in "iuf"
    return [terms] if is_vector or isinstance(terms, str) else list(terms)


def _unit(vector: Array) -> Array:
    scaled = vector.astype(np.float64) / (np.abs(vector).max() or 1)
    return np.asarray(scaled / (np.linalg.norm(scaled) or 1))
