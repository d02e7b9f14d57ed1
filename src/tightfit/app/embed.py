"""`tightfit embed`."""

from pathlib import Path
from typing import Annotated

import typer

from tightfit.app import console, csv_output, embed_methods, options

_PICTURES = (".png", ".svg", ".pdf")


def embed(
    table: options.TablePath,
    method: Annotated[str, typer.Option(metavar="NAME", help=f"{embed_methods.NAMES}.")] = "pca",
    color: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Labels the rows, and is not used as a feature."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the rows, as .png, .svg or .pdf.")
    ] = None,
    components: Annotated[int, typer.Option(min=1, metavar="N", help="Coordinates per row.")] = 2,
    neighbors: Annotated[
        int | None,
        typer.Option(
            min=2,
            metavar="N",
            help=f"For methods with a graph; {embed_methods.NEIGHBOURS} by default.",
        ),
    ] = None,
    drop: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Leave out; may be repeated.")
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="For landmarks and networks.")
    ] = 0,
    categorical: options.Categorical = None,
    encoding: options.Encoding = "utf-8",
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header_line: options.HeaderLine = None,
    sheet: options.Sheet = None,
    date_order: options.DateOrder = None,
    missing: options.Missing = None,
) -> None:
    """Give each row a few coordinates that keep the table's shape, as CSV or a picture."""
    chosen = embed_methods.named(method)
    if chosen.supervised and color is None:
        raise ValueError(f"--method {chosen.name} needs the classes: name them with --color.")
    if neighbors is not None and not chosen.graph:
        raise ValueError(f"--method {chosen.name} has no graph, so it takes no --neighbors.")
    _check_files(table, out, plot)

    from tightfit.app import embedding
    from tightfit.auto import dataset
    from tightfit.storage.atomic import atomic_write
    from tightfit.tables.encoder import TableEncoder
    from tightfit.tables.formats.files import read_cells
    from tightfit.tables.numbers import table_mark
    from tightfit.tables.text import find_column

    cells = read_cells(
        table, encoding=encoding, separator=separator, header_line=header_line, sheet=sheet
    )
    mark = table_mark(cells.frame)
    name = None if color is None else find_column(color, cells.frame.columns)
    encoder = TableEncoder(
        drop=[*(drop or []), *([] if name is None else [name])],
        categorical=categorical,
        decimal=decimal,
        date_order=date_order,
        missing=missing,
    )
    reading = encoder._decide(cells.frame, mark)
    X, values = encoder._learn(reading)._encode(reading.values), None
    console.tell(*cells.notes, *reading.notes)
    if name is not None:
        column = dataset.blanked(cells, [name], missing or [], decimal, mark).frame[name]
        values = embedding.colours(column, chosen, decimal, mark)
    model, points = embedding.embed_rows(X, values, chosen, components, neighbors, seed)

    columns = {"line": list(map(str, cells.lines))}
    columns |= {f"component {i}": list(map(str, axis)) for i, axis in enumerate(points.T, 1)}
    if name is not None:
        heading = f"{name} (table)" if name in columns else name
        columns[heading] = cells.frame[name].fill_null("").to_list()
    text = csv_output.table(columns)
    files = {} if out is None else {out: text.encode()}
    if plot is not None:
        files[plot] = embedding.picture(points, values, name, chosen.model, plot)
    for path, content in files.items():
        with atomic_write(path) as file:
            file.write(content)
    if not files:
        console.show_utf8(text)
    console.tell(f"{chosen.model} of {len(X):,} rows. {model.certificate_}")
    console.tell(*(f"Saved to {path}." for path in files))


def _check_files(table: Path, out: Path | None, plot: Path | None) -> None:
    options.check_out(out, table)
    options.check_out(plot, table, option="--plot")
    if plot is not None and plot.suffix.lower() not in _PICTURES:
        raise ValueError(f"--plot {str(plot)!r} must end in one of {', '.join(_PICTURES)}.")
    if plot is not None and out is not None and plot.resolve() == out.resolve():
        raise ValueError("--out and --plot name the same file. Choose another name for one.")
