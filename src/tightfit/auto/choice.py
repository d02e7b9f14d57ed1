"""From the trials to a model: the best single one, the blend, and which of the two is kept.

Each fold's outputs come from the choice that the other folds would make, so the loss of a choice
is not flattered by the choosing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from tightfit.auto.blend.estimator import BlendClassifier, BlendRegressor, Kept, Member
from tightfit.auto.blend.weights import Weights, combine, fit_weights
from tightfit.auto.dataset import Dataset
from tightfit.auto.folds import FoldPlan
from tightfit.auto.scoring import HeldOut, constant_output, paired_difference, row_losses
from tightfit.auto.search import Runner, Trial, best_of_each, learn_encoder, with_threads
from tightfit.core.types import Array
from tightfit.tables.features.learning import CODED

# Members cost time in each prediction. So those with less weight go, and then the lightest, as long
# as the objective rises by less than this share.
_LEAST_WEIGHT, _LOSS_FOR_FEWER = 0.02, 0.001
_FEWEST_ROWS_TO_BLEND = 50
_MOST_KEPT, _MOST_KEPT_NODES = 2, 60_000
# A lead must pass this share of the loss, and half its standard error or that of the baseline's.
_LEAST_LEAD, _SURE_LEAD = 0.002, 0.01
# Boosting can use more rounds on more rows: about this power of their ratio.
_ROUNDS_POWER = 0.4
# The cells of the table times the boosted trees of a last fit.
_MOST_CELLS, _HIGHEST_RATE = 1.5e10, 0.25


@dataclass(frozen=True)
class Choice:
    """One trial, a blend of several with `weights`, or none; and its outputs for held-out rows."""

    trials: list[Trial]
    held: HeldOut
    outputs: Array
    weights: Weights | None = None

    @property
    def name(self) -> str:
        if self.weights is None:
            return self.trials[0].candidate.name if self.trials else "baseline"
        return "BlendClassifier" if self.trials[0].n_classes else "BlendRegressor"

    @property
    def losses(self) -> Array:
        return row_losses(self.held.y, self.outputs)

    def scored_in(self, runner: Runner) -> "Choice":
        """The same models, settings and weights, with their outputs in other folds."""
        trials = [replace(t, template=_template(t), outcomes=[]) for t in self.trials]
        for trial in runner.finish(trials, lambda: math.inf):
            if trial.failure is not None:
                raise trial.failure
        outputs = np.array([trial.outputs for trial in trials])
        weights = np.ones(1) if self.weights is None else self.weights.values
        constant = constant_output(runner.held.y, trials[0].n_classes)
        return replace(self, held=runner.held, outputs=combine(outputs, weights, constant))

    def fit(
        self, data: Dataset, plan: FoldPlan, rows: Array | None, n_jobs: int | None
    ) -> Pipeline:
        """The model of these rows, or of all, behind its encoder. `plan` is that of the trials."""
        first, own = self.trials[0], slice(None) if rows is None else rows
        candidate, y = first.candidate, data.y[own]
        encoder, X = learn_encoder(data, candidate.columns if self.weights is None else CODED, rows)
        if self.weights is None:
            model = candidate.build(first.changes, first.seed, X, data.places[own])
            if candidate.probabilities:
                model.set_params(probability=True)
            with_threads(model, n_jobs).fit(X, y)
        else:
            growth = len(y) / np.mean([len(fold.train) for fold in plan.folds])
            trees = sum(trial.candidate.boosted for trial in self.trials)
            trees *= first.n_classes if first.n_classes > 2 else 1
            most = _MOST_CELLS / (max(1, trees) * math.prod(X.shape))
            members = [
                _member(trial, weight, with_threads(_template(trial, growth, most), n_jobs))
                for trial, weight in zip(self.trials, self.weights.values, strict=True)
            ]
            kind = BlendClassifier if first.n_classes else BlendRegressor
            model = kind(members=members, random_state=first.seed)
            kept = self._kept() if plan.covers and rows is None else {}
            units = None if plan.together is None else plan.together[own]
            model._fit_members(X, y, units, kept)
            model._record_folds(X, y, self.losses, self.weights.gap)
        encoder.target_ = data.target
        return Pipeline([("encoder", encoder), ("model", model)])

    def _kept(self) -> Kept:
        """The folds' models of the heaviest boosted members, where they are quick to predict.

        Long runs of trees come from tables with little noise, where a fit to all rows does better.
        """
        assert self.weights is not None
        small = {}
        for place in np.argsort(-self.weights.values):
            trial = self.trials[place]
            fits = [outcome.kept for outcome in trial.outcomes if outcome.kept]
            if 0 < sum(len(model.nodes_["left"]) for model, _ in fits) <= _MOST_KEPT_NODES:
                small[trial.candidate.name] = fits
        return dict(list(small.items())[:_MOST_KEPT])


def _template(trial: Trial, growth: float = 1.0, most: float = math.inf) -> Any:
    """An unfitted model for `growth` times the folds' rows.

    Boosting keeps near `most` rounds. Where the folds needed more, it takes longer steps.
    """
    templates = [outcome.template for outcome in trial.outcomes if outcome.template is not None]
    template = clone(templates[-1])
    if trial.candidate.boosted:
        needed = np.mean([one.max_iter for one in templates])
        speedup = np.clip(needed / most, 1, _HIGHEST_RATE / template.learning_rate)
        rounds = np.clip(most, needed / speedup, needed * growth**_ROUNDS_POWER)
        rate = float(template.learning_rate * speedup)
        template.set_params(max_iter=math.ceil(rounds), learning_rate=rate)
    return template


def _member(trial: Trial, weight: float, estimator: Any) -> Member:
    return {
        "name": trial.candidate.name,
        "estimator": estimator,
        "columns": trial.candidate.columns,
        "log": trial.log and tuple(trial.log),
        "factor": trial.factor,
        "weight": float(weight),
    }


def best_single(trials: Sequence[Trial], held: HeldOut) -> Choice | None:
    """Of the models that can be saved alone, the simplest that the best does not clearly beat."""
    if not (trials := [trial for trial in trials if not trial.candidate.only_blended]):
        return None

    def pick(rows: Any) -> Trial:
        finalists = best_of_each(trials, rows)
        top = min((trial.losses for trial in finalists), key=lambda losses: losses[rows].mean())
        return next(t for t in finalists if not gains(top, t.losses, held, rows))

    outputs = held.crossed(lambda others, own: pick(others).outputs[own])
    return Choice([pick(slice(None))], held, outputs)


def best_blend(trials: Sequence[Trial], held: HeldOut) -> Choice:
    """Each candidate's best trial, with the weights that suit the held-out rows best."""
    n_classes = trials[0].n_classes

    def weigh(chosen: list[Trial], rows: Any) -> tuple[list[Trial], Weights]:
        constant = constant_output(held.y[rows], n_classes)
        weights = fit_weights(np.array([t.outputs[rows] for t in chosen]), held.y[rows], constant)
        kept = weights.values >= min(_LEAST_WEIGHT, weights.values.max())
        return (chosen, weights) if kept.all() else weigh(list(compress(chosen, kept)), rows)

    def answer(others: Array, own: Array) -> Array:
        chosen, weights = weigh(best_of_each(trials, others), others)
        outputs = np.array([trial.outputs[own] for trial in chosen])
        return combine(outputs, weights.values, constant_output(held.y[others], n_classes))

    by_view = sorted(best_of_each(trials), key=lambda trial: trial.candidate.columns)
    chosen, weights = weigh(by_view, slice(None))
    limit = (1 + _LOSS_FOR_FEWER) * weights.objective
    while len(chosen) > 1:
        lightest = chosen[weights.values.argmin()]
        fewer = weigh([trial for trial in chosen if trial is not lightest], slice(None))
        if fewer[1].objective > limit:
            break
        chosen, weights = fewer
    return Choice(chosen, held, held.crossed(answer), weights)


def choose(trials: Sequence[Trial], held: HeldOut, single: Choice | None) -> Choice:
    """The blend where it gains on the `single` model, and otherwise that."""
    if single is not None and len(held.y) < _FEWEST_ROWS_TO_BLEND:
        return single
    blend = best_blend(trials, held)
    if single is None:
        return blend
    is_one = len(blend.trials) == 1 and not blend.trials[0].candidate.only_blended
    return single if is_one or not gains(blend.losses, single.losses, held) else blend


def gains(better: Array, worse: Array, held: HeldOut, rows: Any = slice(None)) -> bool:
    """Whether the `better` losses are so by enough to give up the simpler model."""
    units = None if held.units is None else held.units[rows]
    mean, error = paired_difference(better[rows], worse[rows], units)
    beyond_noise = mean > min(error / 2, _SURE_LEAD * held.baseline_loss)
    return bool(beyond_noise and mean > _LEAST_LEAD * worse.mean())
