"""`Word2Vec`: word vectors learned from plain text."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from tightfit.core.estimator import CertifiedEstimator, warn
from tightfit.core.parameters import check_integer, check_number, refuse
from tightfit.core.progress import Progress
from tightfit.core.threads import thread_count, thread_pool
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source
from tightfit.words import problem
from tightfit.words.corpus import Corpus, encoded
from tightfit.words.doubts import doubts
from tightfit.words.lookup import WordLookup
from tightfit.words.reading import word_blocks
from tightfit.words.solver import Schedule, train

_LIMITS = {"vector_size": 10_000, "window": 1_000, "negative": 1_000}


class Word2Vec(WordLookup, ClassNamePrefixFeaturesOutMixin, TransformerMixin, CertifiedEstimator):
    """Word vectors, trained so that a word's neighbours tell it from words drawn at random.

    Parameters
    ----------
    vector_size : int
        The length of a vector.
    window : int
        The farthest neighbour. Each window's reach is drawn from 1 to this.
    min_count : int
        Words that occur less often are left out.
    sg : 0 or 1
        1 is skip-gram, where each neighbour predicts the word. 0 is CBOW, where their mean does.
    negative : int
        Noise words for each prediction.
    sample : float
        Words much more frequent than this share of the text are thinned; 0 thins none.
    epochs : int
        Passes over the text.
    alpha, min_alpha : float
        The learning rate is `alpha`, and falls to `min_alpha` over the last fifth of the fit.
    ns_exponent : float
        Noise words are drawn in proportion to this power of their counts.
    max_final_vocab : int or None
        Keep at most this many words, the most frequent.
    encoding : str
        That of a text file.
    random_state : int, RandomState, Generator or None
        Fixes the result if `n_jobs` is 1.
    n_jobs : int or None
        Threads. They share the vectors without locks, so with several no two fits are the same.
    verbose : bool
        Show progress and each epoch's loss.

    Attributes
    ----------
    words_ : list of str
        The vocabulary, most frequent first.
    vectors_, output_vectors_ : float32 arrays
        A row for each word: its vector, and the one by which it is predicted.
    counts_ : array
        How often each word occurred.
    loss_curve_ : array
        Each epoch's mean loss per prediction.
    certificate_ : Certificate
        An estimate of the final vectors' loss on the training text. It proves nothing.
    """

    def __init__(
        self,
        *,
        vector_size: int = 100,
        window: int = 5,
        min_count: int = 5,
        sg: int = 0,
        negative: int = 5,
        sample: float = 1e-3,
        epochs: int = 5,
        alpha: float = 0.025,
        min_alpha: float = 1e-4,
        ns_exponent: float = 0.75,
        max_final_vocab: int | None = None,
        encoding: str = "utf-8",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.vector_size = vector_size
        self.window = window
        self.min_count = min_count
        self.sg = sg
        self.negative = negative
        self.sample = sample
        self.epochs = epochs
        self.alpha = alpha
        self.min_alpha = min_alpha
        self.ns_exponent = ns_exponent
        self.max_final_vocab = max_final_vocab
        self.encoding = encoding
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Data, y: Data = None) -> Self:
        """Learn from sentences, or from the path of a text file with a sentence on each line.

        A sentence is a list of words, or a string that is split at white space. X is read once,
        so it may be a generator, and may be larger than memory. `y` is ignored.
        """
        self._check_parameters()
        schedule, progress = self._schedule(), Progress("Word2Vec", self.verbose)
        with encoded(word_blocks(X, self.encoding), progress) as corpus:
            self._choose_words(corpus)
            self.text_fingerprint_, longest = corpus.survey()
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
            self.certificate_ = self._measure(corpus, "in-sample")
        for doubt in doubts(corpus.counts, self.min_count, self.loss_curve_, self.certificate_):
            warn(doubt)
        return self

    def transform(self, X: Data) -> Array:
        """The mean vector of each document's known words, or zeros. X is as in `fit`."""
        check_is_fitted(self)
        return self._means(word_blocks(X, self.encoding))

    def fit_transform(self, X: Data, y: Data = None) -> Array:
        """`fit`, then `transform`. An iterator's documents are held in memory meanwhile."""
        if isinstance(X, Iterator):
            X = list(X)
        return self.fit(X).transform(X)

    def _check_parameters(self) -> None:
        for name, most in _LIMITS.items():
            if check_integer(name, getattr(self, name), at_least=1) > most:
                refuse(name, f"at most {most:,}", getattr(self, name))
        if self.sg not in (0, 1):
            refuse("sg", "0 for CBOW or 1 for skip-gram", self.sg)
        check_integer("min_count", self.min_count, at_least=0)
        if self.max_final_vocab is not None:
            check_integer("max_final_vocab", self.max_final_vocab, at_least=1)
        if check_number("sample", self.sample, at_least=0) >= 1:
            refuse("sample", "a share of the text, below 1", self.sample)
        check_number("ns_exponent", self.ns_exponent, at_least=-100, at_most=100)
        thread_count(self.n_jobs)

    def _schedule(self) -> Schedule:
        alpha = check_number("alpha", self.alpha, above=0)
        min_alpha = check_number("min_alpha", self.min_alpha, at_least=0, at_most=alpha)
        epochs, source = check_integer("epochs", self.epochs, at_least=1), self.random_state
        if not isinstance(source, np.random.Generator):
            source = check_random_state(source)
        return Schedule(epochs, alpha, min_alpha, int.from_bytes(source.bytes(8)))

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
        self.words_ = [str(corpus.words[code]) for code in chosen]
        self.counts_ = corpus.counts[chosen]
        self._index_words()
        corpus.use(self._rows)

    def _objective(self) -> problem.Objective:
        keep = problem.keep_probabilities(self.counts_, self.sample)
        noise = problem.noise_probabilities(self.counts_, self.ns_exponent)
        return problem.Objective(bool(self.sg), int(self.window), int(self.negative), keep, noise)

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
        self._check_parameters()
        self._check_state()
        with encoded(word_blocks(X, self.encoding), Progress()) as corpus:
            corpus.use(self._rows)
            same = corpus.survey()[0] == self.text_fingerprint_
            return self._measure(corpus, "in-sample" if same else "given")

    @classmethod
    def _from_vectors(cls, words: list[str], vectors: Array) -> Self:
        model = cls(vector_size=vectors.shape[1])
        model.words_, model.vectors_ = words, vectors
        model.certificate_ = problem.unmeasured("the vectors were read from a word2vec file.")
        model._index_words()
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
