"""The small fitted models of the storage tests, and what is compared of them."""

from importlib import import_module
from pathlib import Path

import numpy as np
import polars as pl

from tightfit import rl

# Each gives a fitted model and rows for it, as JSON: a list of rows, or a table by its columns.
SAMPLES = {
    name: sample
    for path in sorted(Path(__file__).parents[1].glob("*/stored_samples*.py"))
    for name, sample in import_module(f"tests.{path.parent.name}.{path.stem}").SAMPLES.items()
}


def outputs(model, rows):
    """What each of the model's methods makes of the rows, as plain lists."""
    rows = pl.DataFrame(rows) if isinstance(rows, dict) else np.array(rows)
    if isinstance(model, rl.MDP):
        return {"values": [rl.evaluate_policy(model, policy).tolist() for policy in rows]}
    methods = ("predict", "predict_proba", "decision_function", "transform")
    return {name: getattr(model, name)(rows).tolist() for name in methods if hasattr(model, name)}


def last_step(model):
    return model[-1] if hasattr(model, "steps") else model


def certificate_of(model):
    """MDPs and conjugate posteriors have none."""
    certificate = getattr(last_step(model), "certificate_", None)
    return certificate and certificate.to_dict()
