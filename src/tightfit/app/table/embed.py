"""`tightfit embed`: a few coordinates for each row of a table."""

from pathlib import Path
from typing import Any

from tightfit.app import console
from tightfit.app.console import option
from tightfit.app.table.options import CATEGORICAL, CSV_FILE, DROP, Names, TablePath, reads_a_table
from tightfit.tables.wording import look_up

METHODS = {
    "pca": "PCA",
    "kernel-pca": "KernelPCA",
    "lda": "LinearDiscriminantAnalysis",
    "mds": "ClassicalMDS",
    "isomap": "Isomap",
    "lle": "LocallyLinearEmbedding",
    "eigenmaps": "SpectralEmbedding",
    "lpp": "LocalityPreservingProjection",
    "autoencoder": "Autoencoder",
    "vae": "VariationalAutoencoder",
    "vqvae": "VQVAE",
}


@reads_a_table
def embed(
    table: TablePath,
    method: str = option("NAME", ", ".join(METHODS) + ".", "pca"),
    color: str | None = option("COLUMN", "Labels the rows, and is not used as a feature."),
    out: Path | None = CSV_FILE,
    plot: Path | None = option("FILE", "Draw the rows, as .png, .svg or .pdf."),
    components: int = option("N", "Coordinates per row.", 2, min=1),
    neighbors: int | None = option("N", "For methods with a graph; 10 by default.", min=2),
    drop: Names = DROP,
    seed: int = option("N", "For landmarks and networks.", 0, min=0, max=2**32 - 1),
    categorical: Names = CATEGORICAL,
    read: Any = None,
) -> None:
    """Give each row a few coordinates that keep the table's shape, as CSV or a picture."""
    by_class = {model.lower(): name for name, model in METHODS.items()}
    method = by_class.get(method.lower()) or look_up(method, {m: m for m in METHODS}, "method")
    if method == "lda" and color is None:
        raise ValueError("--method lda needs the classes: name them with --color.")
    console.check_outputs(table, out=out, plot=plot)

    from tightfit.app import embedding
    from tightfit.auto.dataset import read_features
    from tightfit.tables.frames import as_table, find_column, free_name
    from tightfit.tables.text import Strings

    cells = read()
    model = embedding.build(METHODS[method], len(cells.lines), neighbors, seed)
    name = color and find_column(color, cells.frame.columns)
    unused = [*(drop or []), *filter(None, [name])]
    encoder, reading = read_features(as_table(cells.frame), cells.hints, unused, categorical or [])
    labels = embedding.colours(cells.frame[name], cells.hints, method == "lda") if name else None
    X = encoder._learn(reading)._encode(reading)
    console.tell(*cells.notes, *encoder.notes_)
    points = embedding.embed_rows(model, X, labels, components)

    columns = {"line": cells.lines} | {f"component {i}": x for i, x in enumerate(points.T, 1)}
    if name:
        columns[free_name(name, columns)] = Strings.of(cells.frame[name]).cells("")
    if plot is not None:
        embedding.draw(points, labels, name, METHODS[method], plot)
    if out is not None or plot is None:
        console.write_csv(columns, out)
    console.tell(f"{METHODS[method]} of {len(points):,} rows.", *model.certificate_._sentences())
    console.tell(*(f"Saved to {path}." for path in (out, plot) if path))
