"""The scores that can head a model's results."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from tightfit.tables.wording import look_up

# As in `tables.target`, which `--help` must not wait for.
CLASSIFICATION, REGRESSION = "classification", "regression"


@dataclass(frozen=True)
class Metric:
    """A function of `sklearn.metrics`. One that `ranks` reads probabilities instead of labels.

    One that `balances` counts each class the same, however rare. One with no `function` is the mean
    of the rows' losses, which it is given.
    """

    name: str
    task: str
    function: str
    higher_is_better: bool = True
    ranks: bool = False
    balances: bool = False

    def __call__(self, y: Any, predicted: Any) -> float:
        if not self.function:
            return float(predicted.mean())
        options: dict[str, Any] = {}
        if self.balances:
            # A fold may lack a rare class, which should not then count as a failure.
            options.update(average="macro", labels=sorted(set(y.tolist())), zero_division=0)
        function = getattr(import_module("sklearn.metrics"), self.function)
        return float(function(y, predicted, **options))

    def gain(self, value: Any) -> Any:
        """A score with its sign set so that more is better."""
        return value if self.higher_is_better else -value


# Each task's first metric is its default.
METRICS = (
    Metric("accuracy", CLASSIFICATION, "accuracy_score"),
    Metric("balanced_accuracy", CLASSIFICATION, "recall_score", balances=True),
    Metric("f1_macro", CLASSIFICATION, "f1_score", balances=True),
    Metric("roc_auc", CLASSIFICATION, "roc_auc_score", ranks=True),
    Metric("log_loss", CLASSIFICATION, "", higher_is_better=False),
    Metric("r2", REGRESSION, "r2_score"),
    Metric("rmse", REGRESSION, "root_mean_squared_error", higher_is_better=False),
    Metric("mae", REGRESSION, "mean_absolute_error", higher_is_better=False),
)


def named(name: str) -> Metric:
    """The metric that `--metric` names."""
    return look_up(name, {metric.name: metric for metric in METRICS}, "metric")
