"""Exchanging word vectors with other programs, in the word2vec text and binary formats."""

import codecs
import os
from pathlib import Path

from sklearn.utils.validation import check_is_fitted

from tightfit.core.parameters import check_flag, check_integer, refuse
from tightfit.storage.atomic import atomic_write
from tightfit.words.estimator import Word2Vec
from tightfit.words.formats import FormatError, read_vectors, write_vectors


def save_word2vec_format(
    model: Word2Vec, path: str | os.PathLike[str], *, binary: bool = False
) -> None:
    """Write a model's words and vectors. A file at `path` stays whole until the new one is.

    The formats hold nothing else; `save` keeps the whole model.
    """
    if not isinstance(model, Word2Vec):
        raise TypeError(f"Expected a Word2Vec and then a path; got a {type(model).__name__} first.")
    check_is_fitted(model)
    model._check_state()
    with atomic_write(path) as file:
        write_vectors(file, model.words_, model.vectors_, check_flag("binary", binary))


def load_word2vec_format(
    path: str | os.PathLike[str],
    *,
    binary: bool = False,
    limit: int | None = None,
    encoding: str = "utf-8",
) -> Word2Vec:
    """A `Word2Vec` with a file's vectors, or its first `limit`, for queries and `transform`."""
    limit = None if limit is None else check_integer("limit", limit, at_least=1)
    try:
        codecs.lookup(encoding)
    except LookupError:
        refuse("encoding", "the name of a text encoding", encoding)
    with Path(path).open("rb") as file:
        try:
            words, vectors = read_vectors(file, check_flag("binary", binary), limit, encoding)
        except FormatError as error:
            raise ValueError(f"{str(path)!r} {error}.") from None
    return Word2Vec._from_vectors(words, vectors)
