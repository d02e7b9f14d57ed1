"""The models that `tightfit fit` compares: one row for each, simplest first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tightfit.core.names import resolve


@dataclass(frozen=True)
class Candidate:
    """A public estimator and its task. Past `max_rows` it runs only if `--model` names it."""

    name: str
    task: str
    max_rows: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    def build(self, seed: int) -> Any:
        """A new, unfitted model."""
        model = resolve(self.name)(**self.settings)
        if "random_state" in model.get_params():
            model.set_params(random_state=seed)
        return model


CANDIDATES = (
    Candidate("LogisticRegression", "classification"),
    Candidate("SVC", "classification", max_rows=20_000),
    Candidate("Ridge", "regression"),
    Candidate("LinearSVC", "classification"),
    Candidate("SVR", "regression", max_rows=20_000),
    Candidate("Lasso", "regression", settings={"alpha": "scale"}),
    Candidate("ElasticNet", "regression", settings={"alpha": "scale"}),
    Candidate("LassoCV", "regression", max_rows=100_000, settings={"alphas": 30}),
    Candidate("LinearRegression", "regression"),
    Candidate(
        "RidgeCV", "regression", settings={"alphas": tuple(10.0**power for power in range(-3, 6))}
    ),
    Candidate("BayesianRidge", "regression"),
    Candidate(
        "KernelRidge",
        "regression",
        max_rows=20_000,
        settings={"kernel": "rbf", "fit_intercept": True},
    ),
)


def named(names: Sequence[str]) -> list[Candidate]:
    """The candidates that `--model` names, in the table's order."""
    known = {candidate.name.lower() for candidate in CANDIDATES}
    for name in names:
        if name.lower() not in known:
            choices = ", ".join(candidate.name for candidate in CANDIDATES)
            raise ValueError(f"There is no model called {name!r}. Choose from {choices}.")
    wanted = {name.lower() for name in names}
    return [candidate for candidate in CANDIDATES if candidate.name.lower() in wanted]


def defaults(task: str, n_rows: int) -> tuple[list[Candidate], list[str]]:
    """The candidates for a table of this size, and a note on each that is skipped."""
    chosen, notes = [], []
    for candidate in CANDIDATES:
        if candidate.task != task:
            continue
        if candidate.max_rows is None or n_rows <= candidate.max_rows:
            chosen.append(candidate)
        else:
            notes.append(
                f"Skipped {candidate.name}, which is slow past {candidate.max_rows:,} rows. "
                f"--model {candidate.name} runs it all the same."
            )
    return chosen, notes
