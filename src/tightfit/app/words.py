"""`tightfit words`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tightfit.app import console

_NEIGHBOURS = 5
_FORMATS = {".bin": "binary", ".tightfit": "model"}


def words(
    corpus: Annotated[
        Path, typer.Argument(help="Text with a sentence a line, and spaces between the words.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the vectors.")],
    file_format: Annotated[
        Literal["text", "binary", "model"] | None,
        typer.Option(
            "--format",
            help="A word2vec format, or a tightfit model. By default binary for a .bin file, "
            "model for .tightfit, and else text.",
        ),
    ] = None,
    skip_gram: Annotated[
        bool, typer.Option("--skip-gram/--cbow", help="Skip-gram is slower, and often better.")
    ] = False,
    vector_size: Annotated[int, typer.Option(help="The length of a vector.")] = 100,
    window: Annotated[int, typer.Option(help="The farthest neighbour of a word.")] = 5,
    min_count: Annotated[int, typer.Option(help="Leave out words that are rarer.")] = 5,
    negative: Annotated[int, typer.Option(help="Noise words for each prediction.")] = 5,
    sample: Annotated[float, typer.Option(help="Thin out words above this share.")] = 1e-3,
    epochs: Annotated[int, typer.Option(help="Passes over the text.")] = 5,
    alpha: Annotated[float, typer.Option(help="The learning rate, until its final fall.")] = 0.025,
    similar: Annotated[
        list[str] | None,
        typer.Option(metavar="WORD", help="Show this word's nearest words. Repeat it for each."),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, help="Fixes the result, with --threads 1.")
    ] = 0,
    threads: Annotated[int | None, typer.Option(min=1, help="By default, every core.")] = None,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="Such as cp1252 or gbk.")] = "utf-8",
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
