"""`tightfit embed`: a few coordinates for each row of a table."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tightfit.app import console
from tightfit.app.table.options import Categorical, CsvPath, Drop, TablePath, reads_a_table
from tightfit.core.extras import require_extra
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
_NETWORKS = ("autoencoder", "vae", "vqvae")
_PICTURES = (".png", ".svg", ".pdf")


@reads_a_table
def embed(
    table: TablePath,
    method: Annotated[str, typer.Option(metavar="NAME", help=", ".join(METHODS) + ".")] = "pca",
    color: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Labels the rows, and is not used as a feature."),
    ] = None,
    out: CsvPath = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the rows, as .png, .svg or .pdf.")
    ] = None,
    components: Annotated[int, typer.Option(min=1, metavar="N", help="Coordinates per row.")] = 2,
    neighbors: Annotated[
        int | None,
        typer.Option(min=2, metavar="N", help="For methods with a graph; 10 by default."),
    ] = None,
    drop: Drop = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="For landmarks and networks.")
    ] = 0,
    categorical: Categorical = None,
    read: Any = None,
) -> None:
    """Give each row a few coordinates that keep the table's shape, as CSV or a picture."""
    by_class = {model.lower(): name for name, model in METHODS.items()}
    method = by_class.get(method.lower()) or look_up(method, {m: m for m in METHODS}, "method")
    if method in _NETWORKS:
        require_extra("neural", f"--method {method}")
    if method == "lda" and color is None:
        raise ValueError("--method lda needs the classes: name them with --color.")
    console.check_outputs(table, out=out, plot=plot)
    if plot is not None and plot.suffix.lower() not in _PICTURES:
        raise ValueError(f"--plot {str(plot)!r} must end in one of {', '.join(_PICTURES)}.")

    from tightfit.app import embedding
    from tightfit.auto.dataset import read_features
    from tightfit.tables.frames import find_column, free_name
    from tightfit.tables.text import Strings

    cells = read()
    model = embedding.build(METHODS[method], len(cells.lines), neighbors, seed)
    name = color and find_column(color, cells.frame.columns)
    unused = [*(drop or []), *filter(None, [name])]
    encoder, reading = read_features(cells.frame, cells.hints, unused, categorical or [])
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
