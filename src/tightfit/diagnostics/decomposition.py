"""`bias_variance`: what an estimator's prediction error is made of.

Squared loss, for a row with predictions p, true value f and target y = f + ε:

    E(p − y)² = (Ep − f)² + Var p + Var ε

0-1 loss, with the target's distribution q, the best label y*, the commonest prediction m and the
predictions' distribution π:

    1 − π·q = [q(y*) − q(m)] + [q(m) − π·q] + [1 − q(y*)]        bias + net variance + noise
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, check_consistent_length, get_tags
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from tightfit.core.data import draw_seeds
from tightfit.core.parameters import (
    NON_NEGATIVE,
    check_choice,
    check_flag,
    check_integer,
    check_number,
    refuse,
)
from tightfit.core.progress import printable
from tightfit.core.sparse import check_sparse
from tightfit.core.types import Array, Data

_RESAMPLES = 100

# Each term's value at every test row, when round r counts shares[r] of the whole.
Terms = Callable[[Array], dict[str, Array]]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Decomposition:
    """Estimates of error = bias_squared + net_variance + noise: floats, or arrays in a sweep.

    `bias_squared` and `noise` are None where only their sum is known. `net_variance` differs from
    `variance` under the 0-1 loss alone. `stderr` maps each figure's name to its standard error.
    """

    error: Any
    bias_plus_noise: Any
    variance: Any
    net_variance: Any
    bias_squared: Any = None
    noise: Any = None
    stderr: dict[str, Any]
    loss: str
    resample: str
    n_rounds: int
    param_name: str | None
    param_range: list[Any] | None

    @property
    def best(self) -> Any:
        """The swept value with the least estimated error, or None without a sweep."""
        return None if self.param_range is None else self.param_range[int(np.argmin(self.error))]

    def _titles(self) -> dict[str, str]:
        """The error and the terms that add up to it, each with its words."""
        bias, net = ("bias²", "variance") if self.loss == "squared" else ("bias", "net variance")
        known = {"bias_squared": bias, "noise": "noise"}
        if self.noise is None:
            known = {"bias_plus_noise": f"{bias} + noise"}
        return {"error": "error", **known, "net_variance": net}

    def __str__(self) -> str:
        return printable(repr(self))

    def __repr__(self) -> str:
        titles = self._titles() | ({} if self.loss == "squared" else {"variance": "variance"})
        columns = []
        for name, title in titles.items():
            figures = np.ravel(getattr(self, name)), np.ravel(self.stderr[name])
            columns.append([title, *map("{:.4g} ± {:.2g}".format, *figures)])
        if self.param_range is not None:
            shown = (f"{v:.4g}" if isinstance(v, float) else str(v) for v in self.param_range)
            columns.insert(0, [str(self.param_name), *shown])
        padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
        lines = [
            f"Estimated {self.loss} loss ± standard error, from {self.n_rounds} refits on "
            f"resampled {self.resample}.",
            *("   ".join(row).rstrip() for row in zip(*padded, strict=True)),
        ]
        if self.noise is None:
            lines.append("Noise cannot be told from bias without the truth or repeated targets.")
        return "\n".join(lines)


@dataclass(frozen=True)
class ObservedRows:
    """Rows, their targets with a column for each repeat, and the truth where it is known."""

    X: Data
    Y: Array
    truth: Array | None

    @classmethod
    def read(cls, X: Data, y: Data, truth: Any, repeated: bool, numeric: bool) -> Self:
        """Check the caller's data."""
        X, dtype = as_rows(X), np.float64 if numeric else None
        Y = check_array(np.asarray(y), ensure_2d=False, dtype=dtype, input_name="y")
        Y = Y.reshape(len(Y), -1)
        if repeated != (Y.shape[1] > 1):
            raise ValueError(
                f"y has the shape {np.shape(y)}. It takes one target; or, with repeated=True, two "
                "or more columns that hold repeated measurements of it."
            )
        if truth is not None:
            truth = np.asarray(truth(X) if callable(truth) else truth)
            truth = check_array(truth, ensure_2d=False, dtype=dtype, input_name="truth")
            truth = truth[:, 0] if truth.shape[1:] == (1,) else truth
            if numeric and truth.ndim > 1:
                raise ValueError(f"truth must give one value for each row; got {truth.shape}.")
        check_consistent_length(X, Y, truth)
        return cls(X, Y, truth)

    def take(self, rows: Array) -> Self:
        truth = None if self.truth is None else self.truth[rows]
        return type(self)(_by_position(self.X)[rows], self.Y[rows], truth)


class Experiment:
    """Draws training sets from the `data`. `classes` is None under the squared loss.

    Without `X_test` it chooses the `test` rows: all if it can simulate new targets, else a share.
    """

    def __init__(
        self,
        data: ObservedRows,
        X_test: Data,
        classes: Array | None,
        resample: str,
        noise_variance: float | None,
        test_size: float,
        seed: int,
    ) -> None:
        if noise_variance is not None:
            NON_NEGATIVE.check("noise_variance", noise_variance)
            if data.truth is None or classes is not None:
                raise ValueError("noise_variance needs truth, and the squared loss.")
        can_simulate = data.truth is not None and (classes is None or data.truth.ndim == 2)
        if check_choice("resample", resample, ("auto", "rows", "targets")) == "auto":
            resample = "targets" if can_simulate else "rows"
        if resample == "targets" and not can_simulate and data.Y.shape[1] == 1:
            raise ValueError("resample='targets' needs true values or probabilities, or repeats.")
        self.resample, self.simulated = resample, can_simulate and resample == "targets"
        self.classes, self._noise_variance, self._seed = classes, noise_variance, seed
        self._data, self.test, self._train = data, data, np.arange(n_rows := len(data.Y))
        if X_test is None and not self.simulated:
            n_test = round(n_rows * check_number("test_size", test_size, above=0, at_most=1))
            if not 2 <= n_test <= n_rows - 2:
                refuse("test_size", f"a share that leaves 2 of {n_rows} rows a side", test_size)
            order = np.random.default_rng(seed).permutation(n_rows)
            self._train, self.test = order[n_test:], data.take(order[:n_test])
        self._X_test = self.test.X if X_test is None else X_test

    def run(
        self, estimator: Any, measure: Callable[[Any, Data], Any], n_rounds: int, n_jobs: int | None
    ) -> list[Any]:
        """`measure(model, X_test)` of each refit. A `random_state` of None gets a new seed."""
        shape = self._data.X.shape
        if get_tags(estimator).input_tags.pairwise and shape[1:] != shape[:1]:
            raise ValueError(f"A precomputed X must be square; its shape is {shape}.")
        rounds = enumerate(draw_seeds(self._seed, n_rounds))
        return list(Parallel(n_jobs)(delayed(self._refit)(estimator, measure, *r) for r in rounds))

    def _refit(self, estimator: Any, measure: Callable[..., Any], number: int, seed: int) -> Any:
        unseeded = [key for key, own in named(estimator, "random_state").items() if own is None]
        model = clone(estimator).set_params(**dict.fromkeys(unseeded, seed))
        random, rows, weights = np.random.default_rng([seed, 1]), self._train, {}
        if self.resample == "targets":
            y = self._fresh_targets(self._data.take(rows), number, random)
        else:
            rows = random.choice(self._train, len(rows))
            # Few classifiers take a single class.
            while self._has_one_class(rows) and not self._has_one_class(self._train):
                rows = random.choice(self._train, len(rows))
            # An estimator that holds rows out itself must not find their copies among the rest.
            stopping = named(model, "early_stopping") or named(model, "n_iter_no_change")
            if named(model, "cv", "alphas") or any(stopping.values()):
                rows, counts = np.unique(rows, return_counts=True)
                weights = dict.fromkeys(_weight_parameters(model), counts)
            y = self._data.Y[rows, random.integers(self._data.Y.shape[1], size=len(rows))]
        X, X_test = self._data.take(rows).X, self._X_test
        if get_tags(model).input_tags.pairwise:
            X, X_test = _by_position(X)[:, rows], _by_position(X_test)[:, rows]
        try:
            model.fit(X, y, **weights)
        except ValueError as error:
            error.add_note(f"This was the resampled training set {number + 1}.")
            raise
        return measure(model, X_test)

    def _has_one_class(self, rows: Array) -> bool:
        labels = self._data.Y[rows]
        return self.classes is not None and bool((labels == labels[0, 0]).all())

    def _fresh_targets(self, train: ObservedRows, number: int, random: np.random.Generator) -> Any:
        truth, Y = train.truth, train.Y
        if truth is None or not self.simulated:
            return Y[:, number]
        if self.classes is not None:
            passed = truth.cumsum(axis=1)[:, :-1] <= random.random((len(Y), 1))
            return self.classes[passed.sum(axis=1)]
        if self._noise_variance is not None:
            return random.normal(truth, np.sqrt(self._noise_variance))
        # Each row keeps the size of its own noise, which may differ from row to row.
        observed = Y[np.arange(len(Y)), random.integers(Y.shape[1], size=len(Y))]
        return truth + random.choice([-1.0, 1.0], len(Y)) * (observed - truth)


def bias_variance(
    estimator: Any,
    X: Data,
    y: Data,
    *,
    X_test: Data = None,
    y_test: Data = None,
    test_size: float = 0.25,
    truth: Any = None,
    noise_variance: float | None = None,
    repeated: bool = False,
    loss: str = "auto",
    resample: str = "auto",
    n_rounds: int = 200,
    param_name: str | None = None,
    param_range: Any = None,
    random_state: Any = None,
    n_jobs: int | None = None,
) -> Decomposition:
    """Refit `estimator` on many training sets, and split its expected error on test rows.

    Parameters
    ----------
    estimator : regressor, classifier or Pipeline
        It is cloned, and not changed.
    X, y : array or table
        The rows and targets that the training sets are drawn from.
    X_test, y_test : array or table, optional
        The rows and targets on which the error is measured.
    test_size : float, default=0.25
        The share of X to hold out if there is no `X_test`. Where targets are simulated from
        `truth`, nothing is held out, and the error is that for new targets at X itself.
    truth : callable or array, optional
        The true function of X, or its values. For classes: the best label, or the probabilities.
    noise_variance : float, optional
        With `truth`, the variance of Gaussian noise. By default the noise is y − truth.
    repeated : bool, default=False
        Whether the columns of y are independent measurements of one target.
    loss : "auto", "squared" or "0-1", default="auto"
        How errors are measured. "auto" counts a classifier's mistakes, and otherwise squares.
    resample : "auto", "rows" or "targets", default="auto"
        Bootstrap the rows, or keep X and renew y. "auto" renews y where `truth` allows.
    n_rounds : int, default=200
        The number of training sets.
    param_name, param_range : optional
        A parameter to sweep, and its values. Each gets the same training sets.
    random_state : int, RandomState or Generator, optional
        Seeds the draws, and each `random_state` of the estimator that is None.
    n_jobs : int, optional
        Processes for the refits. By default they run in turn.

    Returns
    -------
    Decomposition
        Estimates of the `error`, the `variance` and `bias_plus_noise`, with their `stderr`. Given
        the truth or repeated targets, it also has `bias_squared` and `noise`. Print it.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from tightfit import Ridge, bias_variance
    >>> X, y = load_diabetes(return_X_y=True)
    >>> parts = bias_variance(Ridge(), X, y, n_rounds=20, random_state=0)
    >>> parts.variance < parts.bias_plus_noise
    True
    """
    if check_choice("loss", loss, ("auto", "squared", "0-1")) == "auto":
        loss = "0-1" if is_classifier(estimator) else "squared"
    n_rounds = check_integer("n_rounds", n_rounds, at_least=2)
    variants, swept = [estimator], param_name is not None or param_range is not None
    if swept:
        param_range = list(param_range) if np.iterable(param_range) else []
        if param_name is None or not param_range:
            raise ValueError("A sweep needs param_name, and a list of values in param_range.")
        variants = [clone(estimator).set_params(**{param_name: value}) for value in param_range]
    reading = truth, check_flag("repeated", repeated), loss == "squared"
    samples = [ObservedRows.read(X, y, *reading)]
    if (X_test is None) != (y_test is None):
        raise ValueError("X_test and y_test must be given together.")
    if X_test is not None:
        if not (truth is None or callable(truth)):
            raise ValueError("With X_test, truth must be a function, so that it covers those rows.")
        X_test = as_rows(X_test, getattr(X, "columns", None))
        samples.append(ObservedRows.read(X_test, y_test, *reading))
    classes = None if loss == "squared" else classes_of(*samples)
    seed, error_seed = draw_seeds(random_state, 2)
    experiment = Experiment(samples[0], X_test, classes, resample, noise_variance, test_size, seed)
    test = experiment.test if X_test is None else samples[1]
    if experiment.resample == "targets" and not experiment.simulated:
        n_rounds = min(n_rounds, samples[0].Y.shape[1])
    results = []
    for variant in variants:
        answers = experiment.run(variant, lambda model, rows: model.predict(rows), n_rounds, n_jobs)
        predictions = np.reshape(answers, (n_rounds, -1))
        if classes is None:
            terms = _squared_terms(predictions.astype(np.float64), test, noise_variance)
        else:
            terms = _zero_one_terms(predictions, test, classes)
        results.append(_average_terms(terms, n_rounds, test is not samples[0], error_seed))
    means, errors = (
        {name: np.array([each[name] for each in part]) for name in part[0]} if swept else part[0]
        for part in zip(*results, strict=True)
    )
    about: dict[str, Any] = {"loss": loss, "resample": experiment.resample, "n_rounds": n_rounds}
    about.update(param_name=param_name, param_range=param_range)
    return Decomposition(**means, stderr=errors, **about)


def _squared_terms(predictions: Array, test: ObservedRows, noise_variance: float | None) -> Terms:
    """`predictions` has a row for each round."""
    # Bias is measured from the truth, or from the targets' mean, which has a variance of its own.
    centre, centre_variance, noise = test.Y.mean(axis=1), 0.0, None
    if test.truth is not None:
        centre, noise = test.truth, ((test.Y - test.truth[:, None]) ** 2).mean(axis=1)
        noise = noise if noise_variance is None else np.full(len(centre), noise_variance)
    elif test.Y.shape[1] > 1:
        noise = test.Y.var(axis=1, ddof=1)
        centre_variance = noise / test.Y.shape[1]
    rounds, middle = len(predictions), predictions.mean(axis=0)
    deviations = predictions - middle
    squares = deviations**2

    def terms(shares: Array) -> dict[str, Array]:
        mean = shares @ deviations
        variance = (shares @ squares - mean**2) * rounds / (rounds - 1)
        # A mean of finitely many rounds, or of repeats, adds its own variance to the square.
        bias = (middle - centre + mean) ** 2 - variance / rounds - centre_variance
        return _named(bias, noise, variance, variance)

    return terms


def _zero_one_terms(predictions: Array, test: ObservedRows, classes: Array) -> Terms:
    """`predictions` has a row for each round."""
    (rounds, n_rows), rows = predictions.shape, np.arange(len(test.Y))
    if not np.isin(predictions, classes).all():
        raise ValueError("The 0-1 loss needs predictions that are labels of y.")
    q = (test.Y[:, :, None] == classes).mean(axis=1)
    noise = 1 - q.max(axis=1) if test.Y.shape[1] > 1 else None
    if test.truth is not None and test.truth.ndim == 2:
        q, noise = test.truth, 1 - test.truth.max(axis=1)
    elif test.truth is not None:
        noise = 1 - q[rows, np.searchsorted(classes, test.truth)]
    cells = np.searchsorted(classes, predictions) + rows * q.shape[1]
    one_hot = sparse.csc_array(
        (np.ones(cells.size), cells.ravel(), np.arange(rounds + 1) * n_rows), (q.size, rounds)
    )

    def terms(shares: Array) -> dict[str, Array]:
        votes = (one_hot @ shares).reshape(q.shape)
        votes /= votes.sum(axis=1, keepdims=True)  # or a unanimous vote could round above 1
        main = votes.argmax(axis=1)
        bias = 1 - q[rows, main] - (0.0 if noise is None else noise)
        return _named(bias, noise, 1 - votes[rows, main], q[rows, main] - (votes * q).sum(axis=1))

    return terms


def _named(bias: Array, noise: Array | None, variance: Array, net: Array) -> dict[str, Array]:
    """Where the noise is unknown, `bias` includes it."""
    both = bias if noise is None else bias + noise
    known = {} if noise is None else {"bias_squared": bias, "noise": noise}
    spread = {"variance": variance, "net_variance": net}
    return {"error": both + net, "bias_plus_noise": both, **known, **spread}


def _average_terms(
    terms: Terms, rounds: int, rows_are_a_sample: bool, seed: int
) -> tuple[dict[str, float], dict[str, float]]:
    """Each term's mean over the test rows, and its standard error."""
    even = np.full(rounds, 1 / rounds)
    draws = np.random.default_rng(seed).multinomial(rounds, even, _RESAMPLES) / rounds
    resampled = [[values.mean() for values in terms(shares).values()] for shares in draws]
    means, errors = {}, {}
    by_rounds = np.var(resampled, axis=0, ddof=1) * rounds / (rounds - 1)
    for (name, values), variance in zip(terms(even).items(), by_rounds, strict=True):
        if rows_are_a_sample and len(values) > 1:
            variance += values.var(ddof=1) / len(values)
        means[name], errors[name] = float(values.mean()), float(np.sqrt(variance))
    return means, errors


def as_rows(X: Data, names: Any = None) -> Data:
    """X in a form whose rows can be drawn. A frame stays one, in the order of these `names`."""
    check_sparse(X)
    if names is not None and hasattr(X, "columns"):
        if set(X.columns) != set(names):
            raise ValueError(f"Expected the columns {list(names)}; got {list(X.columns)}.")
        return X[list(names)]
    return X.tocsr() if sparse.issparse(X) else X if hasattr(X, "shape") else np.asarray(X)


def classes_of(*samples: ObservedRows) -> Array:
    """The sorted labels of the samples, whose truth has to speak of the same ones."""
    classes: Array = unique_labels(*(sample.Y.ravel() for sample in samples))
    for truth in (sample.truth for sample in samples if sample.truth is not None):
        shares = truth.shape[1:] == classes.shape and truth.min() >= 0
        labels = truth.ndim == 1 and np.isin(truth, classes).all()
        if not (labels or (shares and np.allclose(truth.sum(axis=1), 1))):
            raise ValueError(f"truth must give one of {classes.tolist()}, or their probabilities.")
    return classes


def named(model: Any, *names: str) -> dict[str, Any]:
    """The parameters of these names, the model's own and those of its parts."""
    return {key: value for key, value in model.get_params().items() if key.split("__")[-1] in names}


def _weight_parameters(model: Any) -> list[str]:
    if isinstance(model, Pipeline):
        return [f"{model.steps[-1][0]}__{name}" for name in _weight_parameters(model[-1])]
    return ["sample_weight"] * has_fit_parameter(model, "sample_weight")


def _by_position(X: Data) -> Any:
    return getattr(X, "iloc", X)
