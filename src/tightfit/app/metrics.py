"""The scores by which `tightfit fit` can compare models."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class Metric:
    """A function of `sklearn.metrics`. One that `ranks` reads scores instead of labels."""

    name: str
    task: str
    function: str
    options: Mapping[str, Any] = field(default_factory=dict)
    higher_is_better: bool = True
    ranks: bool = False

    def __call__(self, y: Any, predicted: Any) -> float:
        options = dict(self.options)
        if options.get("average") == "macro":
            # A fold may lack a rare class, which should not then count as a failure.
            options.update(labels=sorted(set(y.tolist())), zero_division=0)
        function = getattr(import_module("sklearn.metrics"), self.function)
        return float(function(y, predicted, **options))


# Each task's first metric is its default.
METRICS = (
    Metric("accuracy", "classification", "accuracy_score"),
    Metric("balanced_accuracy", "classification", "recall_score", {"average": "macro"}),
    Metric("f1_macro", "classification", "f1_score", {"average": "macro"}),
    Metric("roc_auc", "classification", "roc_auc_score", ranks=True),
    Metric("r2", "regression", "r2_score"),
    Metric("rmse", "regression", "root_mean_squared_error", higher_is_better=False),
    Metric("mae", "regression", "mean_absolute_error", higher_is_better=False),
)
METRIC_NAMES = ", ".join(metric.name for metric in METRICS)


def named(name: str) -> Metric:
    """The metric that `--metric` names."""
    for metric in METRICS:
        if metric.name == name.lower().replace("-", "_"):
            return metric
    raise ValueError(f"There is no metric called {name!r}. Choose from {METRIC_NAMES}.")


def default(task: str) -> Metric:
    """Accuracy or R²."""
    return next(metric for metric in METRICS if metric.task == task)
