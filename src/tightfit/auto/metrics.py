"""The scores that can head a model's results."""

from dataclasses import dataclass
from typing import Any

from tightfit.tables.wording import look_up

# As in `tables.target`, which `--help` must not wait for.
CLASSIFICATION, REGRESSION = "classification", "regression"


@dataclass(frozen=True)
class Metric:
    """A score that `scoring.measure` works out.

    One that `ranks` reads the odds, one that `is_loss` the rows' losses, and any other the labels.
    One that `balances` counts each class the same, however rare.
    """

    name: str
    task: str
    higher_is_better: bool = True
    ranks: bool = False
    balances: bool = False

    @property
    def is_loss(self) -> bool:
        return self.task == CLASSIFICATION and not self.higher_is_better

    def gain(self, value: Any) -> Any:
        """A score with its sign set so that more is better."""
        return value if self.higher_is_better else -value


# Each task's first metric is its default.
METRICS = (
    Metric("accuracy", CLASSIFICATION),
    Metric("balanced_accuracy", CLASSIFICATION, balances=True),
    Metric("f1_macro", CLASSIFICATION, balances=True),
    Metric("roc_auc", CLASSIFICATION, ranks=True),
    Metric("log_loss", CLASSIFICATION, higher_is_better=False),
    Metric("r2", REGRESSION),
    Metric("rmse", REGRESSION, higher_is_better=False),
    Metric("mae", REGRESSION, higher_is_better=False),
)


def named(name: str) -> Metric:
    """The metric that `--metric` names."""
    return look_up(name, {metric.name: metric for metric in METRICS}, "metric")
