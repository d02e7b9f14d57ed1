"""`tightfit verify`: a saved model's certificate, worked out afresh."""

import math
import shlex
from pathlib import Path
from typing import Any

import typer

from tightfit.app import console
from tightfit.app.console import option
from tightfit.app.table.options import TARGET, ModelPath, TablePath, reads_a_table
from tightfit.tables.wording import counted

NOT_CERTIFIED = 1


@reads_a_table
def verify(
    model: ModelPath,
    table: TablePath,
    target: str | None = TARGET,
    tol: float | None = option("GAP", "What to reach; by default, the default of its class."),
    proof: Path | None = option("FOLDER", "Also write a proof that needs only Python to check."),
    as_json: console.AsJson = False,
    read: Any = None,
) -> None:
    """Work a model's certificate out afresh on its training table.

    Exit 0: certified, or an estimate. Exit 1: refuted, undecided, or not its table.
    Exit 2: bad input.
    """
    if tol is not None and not 0 < tol < math.inf:
        raise ValueError(f"--tol must be a finite number above 0, such as 1e-6; got {tol:g}.")

    from tightfit.auto.saved.model import SavedModel
    from tightfit.diagnostics import verification

    saved = SavedModel(model)
    cells, y = saved.labelled(read(like=saved.whole), target)
    rows = saved.read(cells)
    X, fitted_y = saved.fitted_rows(rows, y)
    certificate = verification.verify(saved.model, X, fitted_y, tol=tol)
    certificate = certificate._with(not_covered=saved.not_covered())
    is_other, notes = saved.was_fitted_to(rows, y, certificate) is False, rows.notes
    if len(fitted_y) < len(y):
        notes.append("The fit had time for only a sample of these rows, so the check is of those.")
    if proof is not None:
        notes.append(_export(saved.model, X, fitted_y, proof, tol, (model, table)))

    console.tell(*notes)
    if as_json:
        console.show_json({"rows": len(fitted_y), "certificate": certificate.to_dict()})
    else:
        console.show(f"Checked on {counted(len(fitted_y), 'row')}.", *certificate._sentences())
    if is_other:
        fitted = f"the {counted(saved.record['rows'], 'row')}" if saved.record else "the rows"
        (console.tell if as_json else console.show)(
            f"Failed: these are not {fitted} that the model was fitted to, and its certificate is "
            "about those. 'tightfit evaluate MODEL TABLE' scores it on new rows."
        )
    if is_other or certificate.status in ("refuted", "undecided"):
        raise typer.Exit(NOT_CERTIFIED)


def _export(
    model: Any, X: Any, y: Any, folder: Path, tol: float | None, inputs: tuple[Path, ...]
) -> str:
    from tightfit.optimum.export import FILES, export_proof

    if folder.is_dir():
        for name in FILES:
            console.check_outputs(*inputs, proof=folder / name)
    try:
        export_proof(model, X, y, folder)
    except TypeError as error:
        raise ValueError(f"{error} 'tightfit fit --model NAME' saves one such model.") from None
    command = ["python", "-I", "-S", (folder / "check.py").as_posix()]
    command += ["--tol", repr(tol)] if tol is not None and tol < 1 else []
    return f"Wrote the proof. To check it, run: {shlex.join(command)}"
