"""What the exported check.py says of a problem's models."""

import contextlib
import io
import json
import tempfile
from typing import Any

from benchmarks.certificates.problems import Problem
from tightfit import export_proof
from tightfit.optimum import check
from tightfit.optimum.statement import state_problem


def accepted(problem: Problem, models: list[Any]) -> list[bool]:
    """Whether it accepts each one, with the first's dual point. Empty if it does not cover them."""
    if type(problem.model).__name__ in ("GammaRegressor", "TweedieRegressor"):
        return []
    data, passes = (problem.X, problem.y), []
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stdout(io.StringIO()):
        path = export_proof(models[0], *data, name, sample_weight=problem.weight) / "proof.json"
        proof = json.loads(path.read_bytes())
        for model in models:
            functions = state_problem(model, *data, problem.weight).functions
            for part, function in zip(proof["parts"], functions, strict=True):
                part.update({key: values.tolist() for key, values in vars(function).items()})
            path.write_text(json.dumps(proof))
            passes.append(check.main([name]) == 0)
    return passes
