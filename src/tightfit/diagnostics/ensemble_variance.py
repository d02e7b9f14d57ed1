"""`ensemble_variance`: how much of an ensemble's variance more members would remove.

Given the training set, members are independent. So with σ² one member's variance over training sets
and seeds, and ρ the correlation of two that share a training set, the mean of N has the variance

    (1 − ρ)σ²/N + ρσ²

(1 − ρ)σ² is the variance among the members of one fit. ρσ² is the variance of the fits' means, less
the share that their finite number of members explains.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import clone, is_classifier
from sklearn.utils import check_array

from tightfit.core.data import draw_seed
from tightfit.core.parameters import check_integer
from tightfit.core.progress import printable
from tightfit.core.types import Array, Data
from tightfit.diagnostics.decomposition import Experiment, ObservedRows, as_rows, classes_of, named
from tightfit.diagnostics.verification import last_step
from tightfit.trees.ensembles.bagging import Bagging
from tightfit.trees.ensembles.base import member_values
from tightfit.trees.forest.estimator import Forest

_KINDS = ("Bagging", "RandomForest", "ExtraTrees")
_THEIRS = [getattr(ensemble, k + task) for k in _KINDS for task in ("Classifier", "Regressor")]
_ENSEMBLES: Any = (Forest, Bagging, *_THEIRS)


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

    def __str__(self) -> str:
        return printable(repr(self))

    def __repr__(self) -> str:
        titles = {
            "member_variance": "one member, σ²",
            "correlation": "correlation, ρ",
            "variance": f"ensemble of {self.n_estimators:,}",
            "reducible": "  reducible, (1 − ρ)σ²/N",
            "floor": "  floor, ρσ²",
        }
        source = f"{self.n_rounds} refits on resampled {self.resample}"
        lines = [f"Estimated variance ± standard error, from {source}."]
        for name, title in titles.items():
            lines.append(f"{title:<27}{getattr(self, name):.4g} ± {self.stderr[name]:.2g}")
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
    estimator : forest, bagging, or a Pipeline that ends in one
        It may be tightfit's or scikit-learn's. Each refit is a clone with a new `random_state`.
    X, y, X_test, test_size, truth, noise_variance, resample
        The data and how it is resampled, as in `bias_variance`. The test rows need no targets.
    n_rounds : int, default=30
        The number of training sets.
    n_members : int, optional
        Members in each refit. By default the ensemble's own number, and at least 10.
    random_state : int, RandomState or Generator, optional
        Seeds the training sets and the members.
    n_jobs : int, optional
        Processes for the refits. By default they run in turn.

    Returns
    -------
    EnsembleVariance
        Estimates of the `variance`, of the part that is `reducible` by more members, of the `floor`
        that remains, and of the members' `correlation`, with their `stderr`. Print it.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from tightfit import RandomForestRegressor, ensemble_variance
    >>> X, y = load_diabetes(return_X_y=True)
    >>> parts = ensemble_variance(RandomForestRegressor(10), X, y, n_rounds=5, random_state=0)
    >>> parts.floor < parts.variance_at(100) < parts.variance
    True
    """
    # A fixed seed would repeat the members' own noise in every round, and hide it from ρσ².
    model = clone(estimator).set_params(**dict.fromkeys(named(estimator, "random_state")))
    last, _ = last_step(model)
    if not isinstance(last, _ENSEMBLES):
        raise TypeError(
            f"ensemble_variance takes a random forest or bagging, tightfit's or scikit-learn's; "
            f"got {type(last).__name__}. Boosted members depend on each other, so the formula "
            "does not hold for them. bias_variance measures the variance of any estimator."
        )
    size = check_integer("n_estimators", last.n_estimators, at_least=1)
    n_members = max(size, 10) if n_members is None else n_members
    n_members = check_integer("n_members", n_members, at_least=2)
    n_rounds = check_integer("n_rounds", n_rounds, at_least=3)
    last.set_params(n_estimators=n_members, oob_score=False)
    data = ObservedRows.read(X, y, truth, False, not is_classifier(model))
    classes, seed = classes_of(data) if is_classifier(model) else None, draw_seed(random_state)
    X_test = None if X_test is None else as_rows(X_test, getattr(X, "columns", None))
    experiment = Experiment(data, X_test, classes, resample, noise_variance, test_size, seed)
    rounds = experiment.run(model, partial(_moments, classes), n_rounds, n_jobs)
    means, within = map(np.array, zip(*rounds, strict=True))
    figures, errors = _estimates(means, within, n_members, size)
    return EnsembleVariance(
        **figures, stderr=errors, n_estimators=size, resample=experiment.resample, n_rounds=n_rounds
    )


def _moments(classes: Array | None, model: Any, X: Data) -> tuple[Array, float]:
    """The members' mean prediction, and the variance among them averaged over the test rows."""
    mean: Any = 0.0
    squares = 0.0
    for count, values in enumerate(_member_values(model, X), 1):
        step = values - mean
        mean = mean + step / count
        squares += float((step * (values - mean)).sum())
    if classes is not None:
        # A training set may lack some of the classes.
        mean = mean @ (model.classes_[:, None] == classes)
    return mean.ravel(), squares / (count - 1) / mean.size


def _member_values(model: Any, X: Data) -> Iterator[Array]:
    """For each member a matrix: the target, or the probabilities of the ensemble's classes."""
    model, X = last_step(model, X)
    if isinstance(model, Bagging):
        return model._each_member_values(X)
    classes = model.classes_ if is_classifier(model) else None
    if isinstance(model, Forest):
        return (member_values(tree, X, classes) for tree in model.estimators_)
    # scikit-learn's members were fitted to arrays, and to the positions of the classes.
    codes = None if classes is None else np.arange(len(classes))
    X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    features = getattr(model, "estimators_features_", [slice(None)] * len(model))
    members = zip(model.estimators_, features, strict=True)
    return (member_values(member, X[:, own], codes) for member, own in members)


def _estimates(
    means: Array, within: Array, n_members: int, size: int
) -> tuple[dict[str, float], dict[str, float]]:
    """The figures, and their standard errors by leaving out one round at a time."""
    rounds = len(within)
    squares = ((means - means.mean(axis=0)) ** 2).mean(axis=1)
    figures = _split(squares.sum() / (rounds - 1), within.mean(), n_members, size)
    between = (squares.sum() - squares * rounds / (rounds - 1)) / (rounds - 2)
    jackknife = _split(between, (within.sum() - within) / (rounds - 1), n_members, size)
    errors = {name: float((rounds - 1) * values.var()) ** 0.5 for name, values in jackknife.items()}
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
