"""`export_proof`: a folder in which anyone can recheck a fit, with nothing but Python."""

import json
import os
from dataclasses import asdict
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from tightfit.core.types import Data
from tightfit.diagnostics.verification import last_fit
from tightfit.numerics.row_blocks import dense
from tightfit.optimum import check
from tightfit.optimum.dual_point import MOST_EQUATIONS, dual_point
from tightfit.optimum.statement import Statement, state_problem
from tightfit.storage.atomic import atomic_write

FILES = ("proof.json", "data.csv", "check.py")
_START = '{\n "format": "tightfit-proof"'
_MOST_CELLS = 20_000_000


def export_proof(
    model: Any, X: Data, y: Data, folder: str | os.PathLike[str], *, sample_weight: Data = None
) -> Path:
    """Write a proof that the model is optimal, which a short program checks in exact arithmetic.

    The folder gets the problem, the model's parameters and a dual point as `proof.json`, the rows
    as `data.csv`, and the program `check.py`, which needs only Python's standard library. Nothing
    is proven until `python -I -S check.py` accepts it: a poor fit is exported too, and rejected.

    Parameters
    ----------
    model : estimator or Pipeline
        Fitted, by tightfit or scikit-learn: least squares, ridge, the lasso, the elastic net,
        logistic or Poisson regression, a linear SVM, or `SVC`, `SVR` or kernel ridge with a linear,
        polynomial or RBF kernel. Of a Pipeline, the proof is about the last step, and holds the
        rows as that step sees them.
    X, y, sample_weight
        The data that the model should be optimal for, in any row order. The folder holds a copy.
    folder : str or path
        Made if it does not exist. An earlier proof there is replaced, but no other file is.

    Returns
    -------
    Path
        The folder.

    Examples
    --------
    >>> from tightfit import Ridge, export_proof
    >>> X, y = [[0], [1], [2]], [0, 1, 3]
    >>> folder = export_proof(Ridge().fit(X, y), X, y, "proof")
    >>> sorted(path.name for path in folder.iterdir())
    ['check.py', 'data.csv', 'proof.json']
    """
    folder = Path(folder)
    _require_free_folder(folder)
    _, model, X, y = last_fit(model, X, y, sample_weight)
    statement = state_problem(model, X, y, sample_weight)
    _require_small_enough(statement)
    table = np.column_stack([dense(statement.X), statement.y, statement.weight]).tolist()
    stated, vectors = asdict(statement.terms), dense(statement.vectors).tolist()
    problem, parts = check.ExactProblem(stated, table, vectors), []
    with np.errstate(all="ignore"):
        for exact, part in zip(problem.parts(), statement.parts(), strict=True):
            given = {name: values.tolist() for name, values in vars(part.model).items()}
            u = dual_point(problem, exact, part, given)
            parts.append({**given, "dual": [list(map(_written, column)) for column in u.T]})

    terms = ",\n".join(f'  "{key}": {json.dumps(own, default=str)}' for key, own in stated.items())
    proof = (
        f'{_START},\n "version": 1,\n "problem": {{\n{terms}\n }},\n'
        f' "parts": {_one_a_line(parts)},\n "vectors": {_one_a_line(vectors)}\n}}\n'
    )
    names = [f"x{j}" for j in range(problem.width)] + [f"y{k}" for k in range(statement.y.shape[1])]
    lines = [",".join([*names, "weight"]), *(",".join(map(repr, row)) for row in table), ""]
    contents = proof.encode(), "\n".join(lines).encode(), Path(check.__file__).read_bytes()
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in zip(FILES, contents, strict=True):
        with atomic_write(folder / name) as file:
            file.write(content)
    return folder


def _require_free_folder(folder: Path) -> None:
    """Someone's own data.csv must not be lost."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{str(folder)!r} is a file. A proof needs a folder.")
    if (proof := folder / FILES[0]).is_file():
        with proof.open("rb") as file:
            if file.read(len(_START)) == _START.encode():
                return
    if taken := [name for name in FILES if (folder / name).exists()]:
        raise FileExistsError(
            f"{str(folder)!r} has a {taken[0]} that is no part of a proof. Choose another folder."
        )


def _require_small_enough(statement: Statement) -> None:
    terms, (n_rows, width) = statement.terms, statement.X.shape
    if n_rows * width > _MOST_CELLS:
        raise ValueError(
            f"A proof holds every cell, and at most {_MOST_CELLS:,} of them; these rows have "
            f"{n_rows * width:,}. verify and optimum_bounds have no such limit."
        )
    unpenalised = (terms.column_penalty or []).count(0) if np.all(terms.penalty) else width
    unknowns = (unpenalised + (terms.intercept == "free")) * len(statement.functions[0].coef)
    if unknowns > MOST_EQUATIONS:
        raise ValueError(
            f"A proof covers at most {MOST_EQUATIONS} coefficients that have no penalty, and this "
            f"model has {unknowns:,}. verify and optimum_bounds take more."
        )


def _written(value: Fraction) -> float | str:
    """Python's own `str` refuses very long integers."""
    if abs(value) < 1e300 and float(value) == value:
        return float(value)
    return f"{Decimal(value.numerator):f}/{Decimal(value.denominator):f}"


def _one_a_line(items: list[Any]) -> str:
    return "[" + ",".join(f"\n  {json.dumps(item)}" for item in items) + "\n ]"
