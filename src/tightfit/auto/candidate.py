"""A model that `tightfit fit` may try, and the settings to try it with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Literal, TypeAlias

from tightfit.core.names import resolve

Settings: TypeAlias = Mapping[str, Any]

# As in `tables.target`, which `--help` must not wait for.
CLASSIFICATION, REGRESSION = "classification", "regression"


@dataclass(frozen=True)
class Relative:
    """A setting that is `factor` times the target's spread, or over the number of features."""

    factor: float
    to: Literal["target", "features"]

    def value(self, X: Any, y: Any) -> float:
        exact = self.factor * y.std() if self.to == "target" else self.factor / X.shape[1]
        return float(f"{exact:.2g}")


@dataclass(frozen=True)
class Candidate:
    """A public estimator and its task.

    It runs unasked if it is `usual` and the table has at most `max_rows`. `columns` is the
    `TableEncoder` output that it takes. It is tried with `settings`, and then with each change
    in `search`; the winner also gets `for_keeps`, which must not change its predictions.
    """

    name: str
    task: str
    max_rows: int | None = None
    usual: bool = True
    columns: str = "scaled"
    settings: Settings = field(default_factory=dict)
    search: tuple[Settings, ...] = ()
    for_keeps: Settings = field(default_factory=dict)

    def build(self, changes: Settings, seed: int, X: Any, y: Any) -> Any:
        """A new, unfitted model for these rows."""
        settings = {
            name: value.value(X, y) if isinstance(value, Relative) else value
            for name, value in {**self.settings, **changes}.items()
        }
        model = resolve(self.name)(**settings)
        if "random_state" in model.get_params():
            model.set_params(random_state=seed)
        return model

    def changes(self, balance: bool) -> list[Settings]:
        """Every change to try, none first. To `balance` is to try equal class weights too."""
        tried: list[Settings] = [{}, *self.search]
        if balance and "class_weight" in resolve(self.name)().get_params():
            return [{**one, **more} for one in tried for more in ({}, {"class_weight": "balanced"})]
        return tried


def each(**values: Sequence[Any]) -> tuple[Settings, ...]:
    """Every combination of these values."""
    return tuple(dict(zip(values, chosen, strict=True)) for chosen in product(*values.values()))
