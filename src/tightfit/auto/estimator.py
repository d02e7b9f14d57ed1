"""`AutoClassifier` and `AutoRegressor`: from a table to a model, as `tightfit fit` does it."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from tightfit.auto import candidates, comparison, dataset, decision, metrics, summary
from tightfit.auto.explain.contributions import Explainer
from tightfit.auto.metrics import CLASSIFICATION, REGRESSION
from tightfit.auto.saved import intervals
from tightfit.auto.search import OnProgress
from tightfit.core.data import draw_seed
from tightfit.core.estimator import CertifiedEstimator, warn
from tightfit.core.parameters import FLAG, NONE, POSITIVE, Rule, check_number, number
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Data
from tightfit.diagnostics.verification import verify
from tightfit.proof.certificate import Certificate
from tightfit.tables.encoder import TableEncoder
from tightfit.tables.frames import free_name
from tightfit.tables.reading import Hints, Markers, listed
from tightfit.tables.wording import escape_controls

Names = str | Sequence[str] | None

_COSTS = ("cost_false_positive", "cost_false_negative", "positive")
_NAME = Rule("a name or None", lambda value: isinstance(value, str | None))


@dataclass(eq=False, repr=False, kw_only=True)
class AutoModel(CertifiedEstimator):
    """All that a fit leaves is `pipeline_`, so a file from the command line holds as much.

    Parameters
    ----------
    target : str, optional
        The column of X to predict. It is never a feature, and `fit` then needs no y.
    model : str or list of str, optional
        Try only these models, and keep the best of them alone.
    single : bool, default=False
        Whether to keep the best single certified model, even where a blend predicts better.
    time_budget : float, default=60
        Seconds for comparing models. Compiling does not count, and the last fit comes on top.
    drop : str or list of str, optional
        Columns to leave out.
    categorical : str or list of str, optional
        Columns to read as categories, whatever they look like.
    group : str, optional
        A column, such as the patient, whose values will be new when you predict. It is no feature.
    time_order : str or bool, optional
        Choose and score the model for later rows: by this column, or with True in X's own order.
    trust : str or list of str, optional
        Columns that will be known when you predict, so that they put no condition on the score.
    decimal, date_order, missing : optional
        How to read numbers, dates and missing values that come as text, as in `TableEncoder`.
    scheduler : str, optional
        The address of a Dask cluster to compare the models on.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the folds and the models.

    Attributes
    ----------
    score_ : float
        The metric on rows that the models had not seen, under the `conditions_`.
    scores_ : dict
        That score and the others that were measured, by name.
    conditions_ : list of dict
        The reasons why `score_` is a cautious figure. Each has a `kind` ("subjects", "time" or
        "mark"), its `columns`, and the score that you would get `otherwise`.
    leaderboard_ : polars.DataFrame
        Each model's `name`, `score`, `spread` between folds, `loss` and `weight` in the blend.
    notes_ : list of str
        What was left out or skipped, in sentences.
    pipeline_ : Pipeline
        A `TableEncoder` and the predictor, which are also `model[0]` and `model[-1]`.
    """

    target: str | None = None
    model: Names = None
    single: bool = False
    metric: str | None = None
    time_budget: float = 60.0
    drop: Names = None
    categorical: Names = None
    group: str | None = None
    time_order: str | bool | None = None
    trust: Names = None
    decimal: str | None = None
    date_order: str | None = None
    missing: Markers = None
    scheduler: str | None = None
    random_state: Any = 0
    n_jobs: int | None = None
    verbose: bool = False

    _task: ClassVar[str]
    _parameter_rules: ClassVar = {
        **dict.fromkeys(("target", "metric", "group", "scheduler"), _NAME),
        "single": FLAG,
        "time_budget": number(above=0, allow_inf=True),
        "time_order": _NAME | FLAG,
    }

    def fit(self, X: Data, y: Data = None) -> Self:
        """Compare models, and keep the best or a blend. Without y, it is the column `target`."""
        started, progress = time.monotonic(), Progress(type(self).__name__, self.verbose)
        hints = Hints(self.decimal, self.date_order).with_markers(self.missing)
        setup = self._set_up(dataset.from_frame(X, y, self.target, self._task, hints))
        self._compare(setup, started, lambda done, total, state: progress.say(state))
        warnings = [note for note in self.notes_ if note.startswith("Warning: ")]
        for line in summary.condition_lines(self[0].record_) + warnings:
            warn(line.removeprefix("Warning: "))
        return self

    def _set_up(self, rows: dataset.Labelled) -> comparison.Setup:
        drop, categorical, seed = listed(self.drop), listed(self.categorical), self.random_state
        data = dataset.prepare(rows, drop, categorical, self.group, self.time_order)
        return comparison.set_up(
            data,
            candidates.named(listed(self.model)),
            metrics.named(self.metric) if self.metric else None,
            single=bool(self.single),
            costs=decision.read_costs(data, *map(vars(self).get, _COSTS)),
            trusted=listed(self.trust),
            seed=seed if type(seed) is int and seed < 2**32 else draw_seed(seed),
            n_jobs=self.n_jobs,
        )

    def _compare(self, setup: comparison.Setup, started: float, show: OnProgress) -> None:
        """`started` is when the budget began, by `time.monotonic`."""
        spent = time.monotonic() - started
        self._comparison = comparison.compare(setup, self.time_budget, spent, show, self.scheduler)
        summary.keep(self._comparison)
        self._keep(self._comparison.pipeline)

    def _keep(self, pipeline: Pipeline) -> Self:
        self.pipeline_, self.certificate_ = pipeline, pipeline[-1].certificate_
        self._seal()
        return self

    @classmethod
    def from_pipeline(cls, pipeline: Pipeline) -> Self:
        """The estimator around a model that `tightfit fit --out` saved.

        Parameters
        ----------
        pipeline : Pipeline
            What `load` read from that file.
        """
        encoder = pipeline[0] if isinstance(pipeline, Pipeline) else None
        if not isinstance(encoder, TableEncoder) or not getattr(encoder, "record_", None):
            raise ValueError("This model records no comparison. Make it with 'tightfit fit'.")
        if (task := (encoder.target_ or {}).get("task")) != cls._task:
            raise ValueError(f"This model is for {task}, and {cls.__name__} is not.")
        shared = ("target", "drop", "categorical", "decimal", "date_order", "missing")
        options = {name: getattr(encoder, name) for name in shared}
        return cls(**options, metric=pipeline[0].record_["metric"])._keep(pipeline)

    def predict(self, X: Data) -> Array:
        """Each row's class, by the decision rule, or its expected value."""
        return np.asarray(self[-1].predict(self[0].transform(X)))

    def explain(self, X: Data, label: Any = None) -> Any:
        """Each column's contribution to each row's output, and the `baseline` that they add to.

        They are Shapley values: exact for one linear or tree model, and approximate for a blend or
        any other model.

        Parameters
        ----------
        X : table
            The rows to explain.
        label : class, optional
            The class to explain: by default the positive one of two, or else the predicted one.

        Returns
        -------
        DataFrame
            Of pandas if X is, and otherwise of Polars. Its `attrs` name the `scale` on which a row
            adds up, such as the log-odds of a class, the `method`, and whether that is `exact`.
        """
        explainer, name = Explainer(self[:]), self[0].target_["name"]
        found = explainer.explain(self[0]._code_and_warn(X), label)
        names = [one for one in self.feature_names_in_ if one != name or one in found.columns]
        columns = dict.fromkeys(names, np.zeros(len(found.baseline)))
        columns |= zip(found.columns, found.contributions.T, strict=True)
        columns = {free_name(one, ["baseline"]): own for one, own in columns.items()}
        columns["baseline"] = found.baseline
        frame: Any = type(X)(columns, X.index) if hasattr(X, "iloc") else pl.DataFrame(columns)
        frame.attrs = {"scale": found.scale, "exact": explainer.exact, "method": explainer.method}
        return frame

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write an HTML page about the fit, which needs no other file. A loaded model cannot.

        Parameters
        ----------
        path : str or path
            The file to write.
        """
        check_is_fitted(self)
        if not hasattr(self, "_comparison"):
            raise ValueError("A report needs the rows of the fit, which a model file lacks.")
        from tightfit.auto.report.page import write_report

        write_report(Path(path), self._comparison, None, None)

    def __getitem__(self, step: Any) -> Any:
        check_is_fitted(self)
        return self.pipeline_[step]

    @property
    def score_(self) -> float:
        return float(self[0].record_["score"])

    @property
    def scores_(self) -> dict[str, float]:
        return dict(self[0].record_["scores"])

    @property
    def conditions_(self) -> list[dict[str, Any]]:
        return list(self[0].record_["conditions"])

    @property
    def leaderboard_(self) -> pl.DataFrame:
        return pl.DataFrame(self[0].record_["leaderboard"], schema_overrides={"weight": pl.Float64})

    @property
    def notes_(self) -> list[str]:
        return list(self[0].record_["notes"])

    @property
    def feature_names_in_(self) -> Array:
        return np.asarray(self[0].feature_names_in_)

    @property
    def n_features_in_(self) -> int:  # type: ignore[override]
        return int(self[0].n_features_in_)

    def summary(self) -> str:
        """The leaderboard and the findings, as `tightfit fit` prints them."""
        rows = summary.score_table(self[0].record_)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        lines = *summary.findings(self[0].record_), *summary.certificate_lines(self.pipeline_)
        return escape_controls("\n".join([*table, "", *lines, *self.notes_]))

    def _repr_html_(self) -> str:
        from tightfit.auto.report.page import notebook_card

        return notebook_card(repr(self), vars(self).get("pipeline_"))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        return verify(self.pipeline_, X, y, sample_weight=sample_weight, tol=tol)

    def _was_edited(self) -> bool:
        return bool(self[-1]._was_edited())

    def _check_state(self) -> None:
        self.from_pipeline(vars(self).get("pipeline_"))


@dataclass(eq=False, repr=False, kw_only=True)
class AutoRegressor(RegressorMixin, AutoModel):
    """Compares regressors on a table by squared error, and keeps the best or a blend of them.

    X is a pandas, Polars or Arrow table of numbers, text, dates and missing values, or a 2-D array.
    This is what `tightfit fit` runs, so messages name its options: `--drop` is `drop=` here.

    Parameters
    ----------
    metric : str, optional
        What `score_` measures: "r2" (the default), "rmse" or "mae".

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from tightfit import AutoRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = AutoRegressor(model="Ridge").fit(X, y)
    >>> round(model.score_, 1), model.certificate_.status
    (0.5, 'certified')
    """

    _task = REGRESSION

    def predict_interval(self, X: Data, level: float = 0.9) -> tuple[Array, Array]:
        """Lower and upper bounds that hold the truth in about `level` of the rows.

        They are conformal, and wider for rows like those that had larger errors in the folds.

        Parameters
        ----------
        level : float, default=0.9
            The share of rows whose true value should lie between the bounds.
        """
        check_number("level", level, above=0, below=1)
        table = self[0]._code_and_warn(X)
        predictions = self[-1].predict(table.features(self[0]._output_))
        return intervals.bounds(self[0], table, predictions, level)


@dataclass(eq=False, repr=False, kw_only=True)
class AutoClassifier(ClassifierMixin, AutoModel):
    """Compares classifiers on a table by log loss, and keeps the best or a blend of them.

    X is a table, as for `AutoRegressor`. A metric or costs change only the class that `predict`
    names, and never the probabilities.

    Parameters
    ----------
    metric : str, optional
        What `score_` measures: "accuracy" (the default), "balanced_accuracy", "f1_macro",
        "roc_auc" or "log_loss".
    cost_false_positive, cost_false_negative : float, optional
        For two classes, what each kind of error costs. `predict` then gives the cheaper answer.
    positive : label, optional
        The class that the costs call positive. By default it is the rarer one.

    Examples
    --------
    >>> import polars as pl
    >>> from tightfit import AutoClassifier
    >>> table = pl.DataFrame({"calls": [i % 8 for i in range(60)], "plan": ["year", "month"] * 30})
    >>> left = ["yes" if i % 8 + i % 3 > 5 else "no" for i in range(60)]
    >>> model = AutoClassifier(model="LogisticRegression").fit(table, left)
    >>> model.predict(pl.DataFrame({"calls": [0, 7], "plan": ["year", "month"]})).tolist()
    ['no', 'yes']
    """

    cost_false_positive: float | None = None
    cost_false_negative: float | None = None
    positive: Any = None

    _task = CLASSIFICATION
    _parameter_rules: ClassVar = dict.fromkeys(_COSTS[:2], POSITIVE | NONE)

    @property
    def classes_(self) -> Array:
        return np.asarray(self[-1].classes_)

    @available_if(lambda self: "pipeline_" not in vars(self) or hasattr(self[-1], "predict_proba"))
    def predict_proba(self, X: Data) -> Array:
        """Probabilities, with a column for each of `classes_`."""
        return np.asarray(self[-1].predict_proba(self[0].transform(X)))
