"""`ensemble_variance`: how much of an ensemble's variance more members would remove.

Given the training set, members are independent. So with σ² one member's variance over training sets
and seeds, and ρ the correlation of two that share a training set, the mean of N has the variance

    (1 − ρ)σ²/N + ρσ²

(1 − ρ)σ² is the variance among the members of one fit. ρσ² is the variance of the fits' means, less
the share that their finite number of members explains.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.parallel import Parallel, delayed

from tightfit.core.parameters import check_integer, check_number
from tightfit.core.types import Array, Data
from tightfit.diagnostics.ensemble_members import each_member_values, ensemble_in
from tightfit.diagnostics.experiment import (
    Experiment,
    Sample,
    choose_scheme,
    classes_of,
    hold_out,
    is_pairwise,
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class EnsembleVariance:
    """Estimates, averaged over the test rows, of variance = reducible + floor.

    `member_variance` is σ² and `correlation` is ρ. `reducible` is (1 − ρ)σ²/N at the ensemble's own
    N, `n_estimators`, and `floor` is ρσ². `stderr` maps each name to its standard error.
    """

    member_variance: float
    correlation: float
    variance: float
    reducible: float
    floor: float
    stderr: dict[str, float]
    n_estimators: int
    resample: str
    n_rounds: int

    def variance_at(self, n_estimators: Any) -> Any:
        """The variance predicted for this number of members, or for each of several."""
        sizes = np.asarray(n_estimators, np.float64)
        if not (sizes >= 1).all():
            raise ValueError(f"n_estimators must be at least 1; got {n_estimators!r}.")
        predicted = self.floor + self.reducible * self.n_estimators / sizes
        return predicted if sizes.ndim else float(predicted)

    def __repr__(self) -> str:
        titles = {
            "member_variance": "one member, σ²",
            "correlation": "correlation, ρ",
            "variance": f"ensemble of {self.n_estimators:,}",
            "reducible": "  reducible, (1 − ρ)σ²/N",
            "floor": "  floor, ρσ²",
        }
        lines = [
            f"Estimated variance ± standard error, from {self.n_rounds} refits on resampled "
            f"{self.resample}.",
            *(
                f"{title:<27}{getattr(self, name):.4g} ± {self.stderr[name]:.2g}"
                for name, title in titles.items()
            ),
        ]
        if self.variance > 0:
            share = self.reducible / self.variance
            lines.append(
                f"Twice the members would remove about {share / 2:.1%} of the variance, and no "
                f"number of them more than about {share:.1%}."
            )
        return "\n".join(lines)


def ensemble_variance(
    estimator: Any,
    X: Data,
    y: Data,
    *,
    X_test: Data = None,
    test_size: float = 0.25,
    truth: Any = None,
    noise_variance: float | None = None,
    resample: str = "auto",
    n_rounds: int = 30,
    n_members: int | None = None,
    random_state: Any = None,
    n_jobs: int | None = None,
) -> EnsembleVariance:
    """Refit a forest or a bagged ensemble on many training sets, and split its variance.

    A classifier's variance is that of its probabilities, averaged over the classes.

    Parameters
    ----------
    estimator : a forest or bagging, tightfit's or scikit-learn's, or a Pipeline that ends in one
        It is cloned, and not changed. Each refit gets a new `random_state`.
    X, y, X_test, test_size, truth, noise_variance, resample
        As in `bias_variance`. The test rows need no targets.
    n_rounds : int, default=30
        The number of training sets.
    n_members : int, optional
        Members in each refit. By default the ensemble's own number, and at least 10.
    random_state : int or RandomState, optional
        Seeds the training sets and the members.
    n_jobs : int, optional
        Processes for the refits. By default they run in turn.
    """
    size = check_integer("n_estimators", ensemble_in(estimator).n_estimators, at_least=1)
    n_members = max(size, 10) if n_members is None else n_members
    n_members = check_integer("n_members", n_members, at_least=2)
    n_rounds, numeric = (
        check_integer("n_rounds", n_rounds, at_least=3),
        not is_classifier(estimator),
    )
    if noise_variance is not None:
        noise_variance = check_number("noise_variance", noise_variance, at_least=0)
        if truth is None or not numeric:
            raise ValueError("noise_variance needs truth, and a regressor.")
    train, random = Sample.read(X, y, truth, False, numeric), check_random_state(random_state)
    classes = None if numeric else classes_of(train)
    if classes is not None:
        train.labels(classes)  # refuses a truth that does not fit the classes
    resample, simulated = choose_scheme(resample, train, classes)
    if X_test is None:
        train, test = (train, train) if simulated else hold_out(train, test_size, random)
        X_test = test.X
    elif not hasattr(X_test, "shape"):
        X_test = np.asarray(X_test)
    experiment = Experiment(train, resample, classes, noise_variance, is_pairwise(estimator, X))
    seeds = random.randint(2**31 - 1, size=n_rounds).tolist()
    jobs = (delayed(_refit)(estimator, n_members, experiment, X_test, *s) for s in enumerate(seeds))
    means, within = map(np.array, zip(*Parallel(n_jobs)(jobs), strict=True))
    figures, errors = _estimates(means, within, n_members, size)
    return EnsembleVariance(
        **figures, stderr=errors, n_estimators=size, resample=resample, n_rounds=n_rounds
    )


def _refit(
    estimator: Any, n_members: int, experiment: Experiment, X_test: Data, number: int, seed: int
) -> tuple[Array, float]:
    """The members' mean prediction, and the variance among them averaged over the test rows."""
    model = clone(estimator)
    # A fixed seed would repeat the members' own noise in every round, and hide it from ρσ².
    fresh = int(np.random.default_rng([seed, 1]).integers(2**31 - 1))
    names = (name for name in model.get_params() if name.split("__")[-1] == "random_state")
    model.set_params(**dict.fromkeys(names, fresh))
    ensemble_in(model).set_params(n_estimators=n_members, oob_score=False)
    X, y, X_test = experiment.round(number, seed, X_test)
    model.fit(X, y)
    mean: Any = 0.0
    squares = 0.0
    for count, values in enumerate(each_member_values(model, X_test), 1):
        step = values - mean
        mean = mean + step / count
        squares += float((step * (values - mean)).sum())
    if experiment.classes is not None:
        seen, mean = mean, np.zeros((len(mean), len(experiment.classes)))
        mean[:, np.searchsorted(experiment.classes, model.classes_)] = seen
    return mean.ravel(), squares / (n_members - 1) / mean.size


def _estimates(
    means: Array, within: Array, n_members: int, size: int
) -> tuple[dict[str, float], dict[str, float]]:
    """The figures, and their standard errors by leaving out one round at a time."""
    rounds = len(within)
    squares = ((means - means.mean(axis=0)) ** 2).mean(axis=1)
    figures = _split(squares.sum() / (rounds - 1), within.mean(), n_members, size)
    between = (squares.sum() - squares * rounds / (rounds - 1)) / (rounds - 2)
    partial = _split(between, (within.sum() - within) / (rounds - 1), n_members, size)
    errors = {name: math.sqrt((rounds - 1) * values.var()) for name, values in partial.items()}
    return {name: float(value) for name, value in figures.items()}, errors


def _split(between: Any, within: Any, n_members: int, size: int) -> dict[str, Any]:
    floor = np.maximum(between - within / n_members, 0)
    with np.errstate(invalid="ignore"):
        correlation = floor / (floor + within)
    return {
        "member_variance": floor + within,
        "correlation": correlation,
        "variance": floor + within / size,
        "reducible": within / size,
        "floor": floor,
    }
