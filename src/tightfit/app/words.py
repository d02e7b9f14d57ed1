"""`tightfit words`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tightfit.app import console
from tightfit.app.console import flag, option

_NEIGHBOURS = 5
_FORMATS = {".bin": "binary", ".tightfit": "model"}
_Format = Literal["text", "binary", "model"]
_ON_FORMATS = "text, binary or model. By default binary for .bin, model for .tightfit, else text."


def words(
    corpus: Annotated[Path, typer.Argument(help="A sentence a line, with spaces between words.")],
    out: Path = option("FILE", "Where to write the vectors.", ...),
    file_format: _Format | None = option("FORMAT", _ON_FORMATS, None, "--format"),
    skip_gram: bool = flag("--skip-gram/--cbow", "Skip-gram is slower, and often better."),
    vector_size: int = option("N", "The length of a vector.", 100),
    window: int = option("N", "The farthest neighbour of a word.", 5),
    min_count: int = option("N", "Leave out words that are rarer.", 5),
    negative: int = option("N", "Noise words for each prediction.", 5),
    sample: float = option("SHARE", "Thin out words above this share.", 1e-3),
    epochs: int = option("N", "Passes over the text.", 5),
    alpha: float = option("RATE", "The learning rate, until its final fall.", 0.025),
    similar: list[str] | None = option("WORD", "Show its nearest words; may be repeated."),
    seed: int = option("N", "Fixes the result, with --threads 1.", 0, min=0, max=2**32 - 1),
    threads: int | None = option("N", "By default, every core.", min=1),
    encoding: str = option("NAME", "Such as cp1252 or gbk.", "utf-8"),
) -> None:
    """Learn word vectors from a text file, with Word2Vec."""
    console.check_outputs(corpus, out=out)

    from tightfit.storage.model_file import save
    from tightfit.storage.word_vectors import save_word2vec_format
    from tightfit.words.estimator import Word2Vec

    model = Word2Vec(
        vector_size=vector_size,
        window=window,
        min_count=min_count,
        sg=int(skip_gram),
        negative=negative,
        sample=sample,
        epochs=epochs,
        alpha=alpha,
        min_alpha=min(alpha, Word2Vec().min_alpha),
        encoding=encoding,
        random_state=seed,
        n_jobs=threads,
        verbose=True,
    ).fit(corpus)
    model.set_params(verbose=False)
    written = file_format or _FORMATS.get(out.suffix.lower(), "text")
    if written == "model":
        save(model, out)
    else:
        save_word2vec_format(model, out, binary=written == "binary")

    console.show(
        f"Wrote {len(model.words_):,} vectors of size {vector_size} to {str(out)!r} "
        f"({written} format).",
        *model.certificate_._sentences(),
    )
    for word in similar or ():
        if word in model:
            near = model.most_similar(word, topn=_NEIGHBOURS)
            console.show(f"{word}: {', '.join(f'{other} {cosine:.2f}' for other, cosine in near)}")
        else:
            console.tell(f"{word!r} is not in the vocabulary.")
