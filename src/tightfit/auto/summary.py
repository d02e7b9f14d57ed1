"""What a model file records of its comparison, in plain values, and that record in words.

The record is `record_` of the model's `TableEncoder`:

- `rows`, `columns`, `fingerprint`: the table that it was fitted to, whatever the rows' order;
- `sample`, if there was time for only some rows: their places, in the order of the rows' keys;
- `metric`, `score`, `interval`, `baseline`: the headline, on `scored_rows` held-out rows;
- `scores`, `baselines`: the headline and the figures beside it, by name;
- `conditions`: for each its `kind`, `columns`, `attributes`, and the score `otherwise`;
- `best`, `settings`, `single`, `leaderboard`, `folds`, `style`: the comparison;
- `positive`, `costs`, `threshold`: the decision, where there are two classes;
- `informative`, `unscored`, `notes`: what else a reader should know;
- `facts`, `profiles`: the training columns, for a reader and for `tables.drift`;
- `reference`, `feature_means`, `intervals`: what `explain` and `saved.intervals` start from.
"""

import math
import re
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from scipy import special
from sklearn.pipeline import Pipeline

from tightfit.auto import metrics, scoring
from tightfit.auto.choice import Choice
from tightfit.auto.comparison import Comparison
from tightfit.auto.dataset import Dataset
from tightfit.auto.explain.contributions import learn_reference
from tightfit.auto.guards.checks import MARK, SUBJECTS
from tightfit.auto.saved import intervals
from tightfit.diagnostics.verification import without_threshold
from tightfit.proof.subject import SeenRows
from tightfit.tables import drift
from tightfit.tables.reading import column_facts
from tightfit.tables.wording import counted, first_few, quoted

Record: TypeAlias = dict[str, Any]

_MOST_NAMED = 5
_WORDS = {"log_loss": "log loss", "roc_auc": "AUC", "cost": "cost per row"}


def keep(comparison: Comparison) -> None:
    """Give the model's encoder its `record_`."""
    pipeline, data, chosen = comparison.pipeline, comparison.setup.data, comparison.chosen
    table, held = pipeline[0]._code(data.reading), chosen.held
    record = _record(comparison) | learn_reference(pipeline, table, held.rows, chosen.outputs)
    keys, sample = table.keys(data.places), comparison.sample
    record["rows"] = len(keys if sample is None else sample)
    record["fingerprint"] = SeenRows.of_keys(keys).fingerprint
    if sample is not None:
        record["sample"] = keys.argsort(kind="stable").argsort()[sample]
    subjects = [one.columns[0] for one in comparison.conditions if one.kind == SUBJECTS]
    record["profiles"] = drift.profile(table, subjects)
    # Whole cells of free text are somebody's words, and a model needs none of them.
    facts = column_facts(replace(data.reading, columns=pipeline[0].columns_))
    record["facts"] = [one | {"commonest": []} if one["kind"] == "text" else one for one in facts]
    if chosen.outputs.ndim == 1:
        record["intervals"] = intervals.calibrate(table[held.rows], held.y, chosen.outputs)
    pipeline[0].record_ = record


def _record(comparison: Comparison) -> Record:
    setup, chosen, single = comparison.setup, comparison.chosen, comparison.single
    data, metric, held = setup.data, setup.metric, chosen.held
    baseline = Choice([], held, held.baseline)
    scores, baselines = _scores(comparison, chosen), _scores(comparison, baseline)
    pair = held.compared(metric, chosen.outputs, comparison.shifts_of(chosen))
    value, interval = scores[metric.name], scoring.interval(metric, *pair, held.units, setup.seed)
    gain, error = scoring.paired_difference(chosen.losses, baseline.losses, held.units)
    trial, model = chosen.trials[0], without_threshold(comparison.pipeline[-1])
    settings = {**trial.candidate.settings, **trial.changes} if chosen.weights is None else {}
    return {
        "columns": len(data.reading.values),
        "metric": metric.name,
        "score": value,
        "interval": interval and [min(interval[0], value), max(interval[1], value)],
        "baseline": baselines[metric.name],
        "scored_rows": len(held.y),
        "scores": scores,
        "baselines": baselines,
        "conditions": [
            vars(c) | {"otherwise": c.otherwise and _scores(comparison, c.otherwise)[metric.name]}
            for c in comparison.conditions
        ],
        "best": chosen.name,
        "settings": {key: getattr(model, key) for key in settings},
        "single": single and {"name": single.name, "scores": _scores(comparison, single)},
        "leaderboard": _leaderboard(comparison),
        "folds": len(comparison.plan.folds),
        "style": comparison.plan.style,
        **_decision(comparison, data.labels),
        "informative": gain > error,
        "unscored": [label for place, label in enumerate(data.labels) if place not in held.y],
        "notes": [*data.notes, *setup.notes, *comparison.notes],
    }


def _scores(comparison: Comparison, choice: Choice) -> dict[str, float]:
    setup, held, outputs = comparison.setup, choice.held, choice.outputs
    shifts = comparison.shifts_of(choice)
    scores = {setup.metric.name: held.score(setup.metric, outputs, shifts)[0]}
    if outputs.ndim == 1:
        others = [metric for metric in metrics.METRICS if metric.task == metrics.REGRESSION]
        return scores | {m.name: scoring.measure(m, *held.compared(m, outputs)) for m in others}
    scores["log_loss"] = held.loss(outputs)
    if (auc := held.auc(outputs)) is not None:
        scores.setdefault("roc_auc", auc)
    if setup.costs is not None and (missing := setup.costs.of_missing) is not None:
        scores["cost"] = float(np.mean(missing[held.y] * ((outputs + shifts).argmax(1) != held.y)))
    return scores


def _leaderboard(comparison: Comparison) -> list[Record]:
    """The blend if it was chosen, each candidate by its loss, and the baseline."""
    searched, held, metric = comparison.searched, comparison.searched.held, comparison.setup.metric
    weights = [1.0] if searched.weights is None else searched.weights.values.tolist()
    shares = dict(zip(searched.trials, weights, strict=True))

    def row(own: Choice, weight: float | None) -> Record:
        score, spread = held.score(metric, own.outputs, comparison.shifts_of(own))
        loss = held.loss(own.outputs) ** (1 if own.outputs.ndim > 1 else 0.5)
        return {"name": own.name, "score": score, "spread": spread, "loss": loss, "weight": weight}

    trials = sorted(comparison.trials, key=lambda trial: trial.loss)
    rows = [] if searched.weights is None else [row(searched, None)]
    rows += [row(Choice([t], held, t.outputs), shares.get(t, 0.0)) for t in trials]
    return [*rows, row(Choice([], held, held.baseline), None)]


def _decision(comparison: Comparison, labels: list[str]) -> Record:
    costs, model = comparison.setup.costs, comparison.pipeline[-1]
    if costs is None:
        return {"positive": None, "costs": None, "threshold": None}
    shifts = getattr(model, "shifts_", np.zeros(2))
    threshold = float(special.softmax(shifts)[1 - costs.positive])
    return {
        "positive": labels[costs.positive],
        "costs": costs.false_positive and [costs.false_positive, costs.false_negative],
        "threshold": threshold if hasattr(model, "predict_proba") else None,
    }


def describe_task(data: Dataset) -> str:
    """What is predicted, from how much."""
    task = "regression"
    if labels := data.target.get("labels"):
        named = first_few(labels) if len(labels) <= _MOST_NAMED else f"{len(labels)} classes"
        task = f"classification into {named}"
    return f"Predicting {quoted(data.target['name'])} from {size(data)}: {task}."


def size(data: Dataset) -> str:
    """The rows and columns that are learnt from."""
    return f"{counted(len(data.y), 'row')} and {counted(len(data.reading.values), 'column')}"


def figure(value: float, name: str) -> str:
    """A score to three decimals, or an amount in the target's unit to five digits."""
    return format(value, ".5g" if name in ("rmse", "mae", "cost") else "z.3f")


def _loss_name(record: Record) -> str:
    return "log_loss" if "log_loss" in record["scores"] else "rmse"


def score_table(record: Record) -> list[tuple[str, ...]]:
    """A heading, and then each row of the leaderboard."""
    metric, loss, rows = record["metric"], _loss_name(record), record["leaderboard"]
    blended = rows[0]["weight"] is None
    constant = "baseline (commonest class)" if loss == "log_loss" else "baseline (mean)"
    constant = "baseline (cheaper answer)" if record["costs"] else constant
    width = max(len(figure(row["score"], metric)) for row in rows)
    heading = f"{metric} ± spread over {counted(record['folds'], 'fold')} ({record['style']})"
    table = [("model", heading, metric_name(loss), "weight")] + [
        (
            constant if row is rows[-1] else row["name"],
            f"{figure(row['score'], metric):>{width}} ± {figure(row['spread'], metric)}",
            format(row["loss"], ".4f" if loss == "log_loss" else ".5g"),
            f"{row['weight']:.2f}" if row["weight"] else "",
        )
        for row in rows
    ]
    return [row[: 3 + blended] for row in table]


def findings(record: Record) -> list[str]:
    """The model, its score with its conditions, its decision rule, and the best single model."""
    return [_best(record), *score_lines(record), *decision_lines(record), *single_lines(record)]


def _best(record: Record) -> str:
    rows, name = record["leaderboard"], record["best"]
    if rows[0]["weight"] is None:
        count = sum(bool(row["weight"]) for row in rows)
        return f"Best: {name}, of the {counted(count, 'model')} with a weight."
    settings = ", ".join(f"{key}={value!r}" for key, value in record["settings"].items())
    return f"Best: {name}({settings}), refitted on {counted(record['rows'], 'row')}."


def metric_name(name: str) -> str:
    """As a reader knows it."""
    return _WORDS.get(name, name)


def _figures(scores: dict[str, float]) -> list[str]:
    return [f"{metric_name(name)} {figure(value, name)}" for name, value in scores.items()]


def score_lines(record: Record) -> list[str]:
    """The headline, the figures beside it, and what it does and does not hold for."""
    metric, interval = record["metric"], "too few groups or rows for an interval"
    if record["interval"] is not None:
        interval = "95% interval " + " to ".join(figure(x, metric) for x in record["interval"])
    conditions = "".join(f", {cautious(one)}" for one in record["conditions"])
    lines = [
        f"On {counted(record['scored_rows'], 'row')} held out in the folds{conditions}: "
        f"{metric} {figure(record['score'], metric)} ({interval}; baseline "
        f"{figure(record['baseline'], metric)}), {', '.join(_figures(record['scores'])[1:])}.",
        *condition_lines(record),
    ]
    if record["unscored"]:
        lacking = first_few(record["unscored"])
        lines.append(f"The score leaves out classes that those rows lack: {lacking}.")
    if not record["informative"]:
        under = "under that condition" if conditions else "of the target"
        lines.append(
            f"It did not clearly beat the baseline, so these columns may say nothing {under}."
        )
    return lines


def cautious(condition: Record) -> str:
    """What the headline holds for, under this condition."""
    names = first_few(condition["columns"])
    if condition["kind"] == SUBJECTS:
        return f"for new values of {names}"
    return f"without {names}" if condition["kind"] == MARK else f"for later rows by {names}"


def condition_lines(record: Record) -> list[str]:
    """For each condition: what was seen, both figures, and the option that settles it."""
    lines, metric = [], record["metric"]
    for one in record["conditions"]:
        names, first = first_few(one["columns"]), quoted(one["columns"][0])
        other = "higher" if one["otherwise"] is None else figure(one["otherwise"], metric)
        both = f"{metric} is {figure(record['score'], metric)} {cautious(one)}, and {other}"
        if one["kind"] == SUBJECTS:
            lines.append(
                f"Rows with one value of {names} share their {first_few(one['attributes'], 3)}, as "
                f"one subject's rows do: {both} for more rows of these subjects, as in the table "
                f"of models. --group {first} chooses the model for new ones, and --trust {first} "
                "scores for these."
            )
        elif one["kind"] == MARK:
            lines.append(
                f"The mere presence of {names} marks the target, so the model leaves it out: "
                f"{both} with it. If it is known at the time of predicting, --trust {first} keeps "
                "it."
            )
        else:
            lines.append(
                f"Errors grow on later rows, so the model was chosen for those: {both} for rows "
                f"from the table's own period. --trust {first} chooses and scores for that."
            )
    return lines


def decision_lines(record: Record) -> list[str]:
    """The threshold, where it is not one half."""
    if (threshold := record["threshold"]) in (None, 0.5):
        return []
    line = f"It answers {quoted(record['positive'])} above a probability of {threshold:.3g}"
    if record["costs"] is None:
        return [f"{line}, which suits {record['metric']}."]
    return [
        f"{line}, as a false positive costs {record['costs'][0]:g} and a false negative "
        f"{record['costs'][1]:g}. The cheaper fixed answer costs "
        f"{figure(record['baselines']['cost'], 'cost')} per row."
    ]


def single_lines(record: Record) -> list[str]:
    """The best single model beside a blend, and what it gives up."""
    single, loss = record["single"], _loss_name(record)
    if single is None or single["name"] == record["best"]:
        return []
    excess = single["scores"][loss] / (record["scores"][loss] or math.nan) - 1
    shown = {name: single["scores"][name] for name in (record["metric"], loss)}
    return [
        f"The best single certified model is {single['name']}: {', '.join(_figures(shown))}, which "
        f"is {abs(excess):.1%} {'more' if excess >= 0 else 'less'} than the blend's. --single "
        "saves that one."
    ]


def certificate_lines(pipeline: Pipeline) -> list[str]:
    """The model's certificate, a sentence a line, in the names of the table's columns."""
    encoder, model = pipeline[0], pipeline[-1]
    # Given a bare matrix, a model calls its features x0, x1 and so on.
    features = [] if hasattr(model, "feature_names_in_") else encoder.get_feature_names_out()
    names = {f"x{i}": quoted(name) for i, name in enumerate(features)}
    return [
        re.sub(r"\bx[0-9]+\b", lambda found: names.get(found[0], found[0]), sentence)
        for sentence in model.certificate_._sentences()
    ]


def as_json(pipeline: Pipeline, n_rows: int) -> dict[str, Any]:
    """What `--json` prints. The chosen model is first, with the headline as its score."""
    record = pipeline[0].record_
    others = {row["name"]: row["score"] for row in record["leaderboard"][:-1]}
    scores = {record["best"]: None, **others} | {record["best"]: record["score"]}
    return {
        "rows": n_rows,
        "task": pipeline[0].target_["task"],
        "metric": record["metric"],
        "best": record["best"],
        "models": [{"name": name, "score": score} for name, score in scores.items()],
        "certificate": pipeline[-1].certificate_.to_dict(),
    }
