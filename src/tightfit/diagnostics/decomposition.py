"""`bias_variance`: what an estimator's prediction error is made of."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.parallel import Parallel, delayed

from tightfit.core.parameters import check_choice, check_flag, check_integer, check_number
from tightfit.core.types import Array, Data
from tightfit.diagnostics.error_terms import Values, average_terms, squared_terms, zero_one_terms
from tightfit.diagnostics.experiment import (
    Experiment,
    Sample,
    choose_scheme,
    classes_of,
    hold_out,
    is_pairwise,
)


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

    def __repr__(self) -> str:
        squared = self.loss == "squared"
        bias = "bias²" if squared else "bias"
        titles = {"error": "error", "bias_squared": bias, "noise": "noise"}
        if self.noise is None:
            titles = {"error": "error", "bias_plus_noise": f"{bias} + noise"}
        titles |= ({} if squared else {"net_variance": "net variance"}) | {"variance": "variance"}
        columns = [[title, *self._cells(name)] for name, title in titles.items()]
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

    def _cells(self, name: str) -> list[str]:
        pairs = zip(np.ravel(getattr(self, name)), np.ravel(self.stderr[name]), strict=True)
        return [f"{value:.4g} ± {error:.2g}" for value, error in pairs]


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
    X, y, X_test, y_test
        Without test rows, a share `test_size` is held out; or, where targets are simulated from
        `truth`, the error is that for new targets at X itself.
    truth : callable or array, optional
        The true function of X, or its values. For classes: the best label, or the probabilities.
    noise_variance : float, optional
        With `truth`, the variance of Gaussian noise. By default the noise is y − truth.
    repeated : bool, default=False
        Whether the columns of y are independent measurements of one target.
    loss : "auto", "squared" or "0-1"
        By default 0-1 for classifiers.
    resample : "auto", "rows" or "targets"
        Bootstrap the rows, or keep X and renew y. "auto" renews y where `truth` allows.
    n_rounds : int, default=200
        The number of training sets.
    param_name, param_range : optional
        A parameter to sweep, and its values. Each gets the same training sets.
    random_state : int or RandomState, optional
        Seeds the draws, and each `random_state` of the estimator that is None.
    n_jobs : int, optional
        Processes for the refits. By default they run in turn.
    """
    if check_choice("loss", loss, ("auto", "squared", "0-1")) == "auto":
        loss = "0-1" if is_classifier(estimator) else "squared"
    n_rounds = check_integer("n_rounds", n_rounds, at_least=2)
    variants, param_range = _variants(estimator, param_name, param_range)
    if noise_variance is not None:
        noise_variance = check_number("noise_variance", noise_variance, at_least=0)
        if truth is None or loss != "squared":
            raise ValueError("noise_variance needs truth, and the squared loss.")
    reading = truth, check_flag("repeated", repeated), loss == "squared"
    train, test = Sample.read(X, y, *reading), _read_test(X_test, y_test, *reading)
    classes = None if loss == "squared" else classes_of(train, test)
    resample, simulated = choose_scheme(resample, train, classes)
    if resample == "targets" and not simulated:
        n_rounds = min(n_rounds, train.Y.shape[1])
    random = check_random_state(random_state)
    if test is None:
        train, test = (train, train) if simulated else hold_out(train, test_size, random)
    target = test.values(noise_variance) if classes is None else test.labels(classes)
    *seeds, last_seed = random.randint(2**31 - 1, size=n_rounds + 1).tolist()
    results = []
    for variant in variants:
        experiment = Experiment(train, resample, classes, noise_variance, is_pairwise(variant, X))
        jobs = (delayed(_refit)(variant, experiment, test.X, *one) for one in enumerate(seeds))
        predictions = np.array(Parallel(n_jobs)(jobs))
        if isinstance(target, Values):
            terms = squared_terms(predictions.astype(np.float64), target)
        else:
            terms = zero_one_terms(predictions, target)
        results.append(average_terms(terms, n_rounds, test is not train, last_seed))
    means, errors = (_gather(part, param_range is not None) for part in zip(*results, strict=True))
    return Decomposition(
        **means,
        stderr=errors,
        loss=loss,
        resample=resample,
        n_rounds=n_rounds,
        param_name=param_name,
        param_range=param_range,
    )


def _variants(estimator: Any, name: str | None, values: Any) -> tuple[list[Any], list[Any] | None]:
    if name is None and values is None:
        return [clone(estimator)], None
    values = list(values) if np.iterable(values) else []
    if name is None or not values:
        raise ValueError("A sweep needs param_name, and a list of values in param_range.")
    return [clone(estimator).set_params(**{name: value}) for value in values], values


def _read_test(X: Data, y: Data, truth: Any, repeated: bool, numeric: bool) -> Sample | None:
    if X is None and y is None:
        return None
    if X is None or y is None:
        raise ValueError("X_test and y_test must be given together.")
    if not (truth is None or callable(truth)):
        raise ValueError("With X_test, truth must be a function, so that it covers those rows.")
    return Sample.read(X, y, truth, repeated, numeric)


def _refit(estimator: Any, experiment: Experiment, X_test: Data, number: int, seed: int) -> Array:
    unseeded = [
        name
        for name, value in estimator.get_params().items()
        if name.split("__")[-1] == "random_state" and value is None
    ]
    model = clone(estimator).set_params(**dict.fromkeys(unseeded, seed))
    X, y, X_test = experiment.round(number, seed, X_test)
    try:
        model.fit(X, y)
    except ValueError as error:
        error.add_note(f"bias_variance was fitting its resampled training set {number + 1}.")
        raise
    return np.ravel(model.predict(X_test))


def _gather(records: tuple[dict[str, float], ...], swept: bool) -> dict[str, Any]:
    if not swept:
        return records[0]
    return {name: np.array([record[name] for record in records]) for name in records[0]}
