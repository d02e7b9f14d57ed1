"""Naive Bayes from sums that merge across batches, and its Gaussian model."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags

from tightfit.bayes.base import BayesClassifier, Scorer, check_priors
from tightfit.bayes.naive.problem import GaussianProblem, prior_misfit, rounding_error
from tightfit.bayes.problem import ClassMoments
from tightfit.bayes.scores import normal_scores
from tightfit.core.compile.arrays import read_only
from tightfit.core.data import TrainingData, declared_classes, read_training_data
from tightfit.core.parameters import NON_NEGATIVE, choice, number, refuse
from tightfit.core.state import Shape
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.row_blocks import dense
from tightfit.numerics.row_source import MemoryRows, RowSource
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import Residual, residual_certificate
from tightfit.proof.subject import SeenRows, describe

_FROM_RUNNING_SUMS = (
    "Earlier batches were checked through the model's running sums, not their rows; "
    "verify(model, X, y) on all the rows trusts nothing stored."
)
# Up to this θ²/var, expanding (x − θ)²/var costs a score no more than about 1e-10.
_SAFE_TO_EXPAND = 1e6
_RUNNING = {name: f"_running_{name}_" for name in ("mean", "remainder", "variance", "varies")}
_RUNNING["variance"] = "_running_covariance_"


class NaiveBayes(BayesClassifier):
    """A model whose parameters are functions of sums over each class's rows. `+` merges them.

    Attributes
    ----------
    class_count_ : ndarray of shape (n_classes,)
        The total weight of each class's rows.
    """

    class_count_: Array
    _fitted_shapes: ClassVar = {"class_count_": Shape("classes")}
    _fewest_classes = 1
    _advice = "Values or weights are too far apart for float64: rescale them."

    def partial_fit(
        self, X: Data, y: Data, classes: Data = None, sample_weight: Data = None
    ) -> Self:
        """Add a batch of rows.

        The result is that of one `fit` on all the batches, and so is what `certificate_` speaks of.
        A batch that is refused leaves the model as it was.

        Parameters
        ----------
        classes : array-like, optional
            Every label that will occur. The first call needs it.
        """
        first, classes = not hasattr(self, "classes_"), declared_classes(self, classes)
        weightless = not first and sample_weight is not None and not np.any(sample_weight)
        weight = None if weightless else sample_weight
        data = read_training_data(self, X, y, weight, reset=first, classes=classes)
        if weightless:
            return self
        if first:
            return self._fit_rows(MemoryRows(data, Workers()))
        details = self.certificate_.details
        rows = SeenRows(details.get("n_rows", 0), details.get("fingerprint", "0")) + data
        with thread_pool(self.n_jobs) as workers, np.errstate(all="ignore"):
            sums = self._earlier() + self._sum(data.present(), workers)
            self._estimate(sums, workers)
            found = self._check(sums, rows.n_rows, None, workers)._with(note=_FROM_RUNNING_SUMS)
            # Earlier rows cannot be scored again, so this needs every batch to have said so.
            no_better = "no_better_than_constant" in details and self._is_no_better_than_constant(
                MemoryRows(data, workers), workers
            )
        found = describe(found, self._objective(), rows, no_better_than_constant=no_better)
        self._record(found, self._advice)
        return self

    def predict_joint_log_proba(self, X: Data) -> Array:
        """log P(class) + log p(x | class), with a column for each class."""
        return self._scores(X)

    def _sum(self, data: TrainingData, workers: Workers) -> Any:
        raise NotImplementedError

    def _earlier(self) -> Any:
        """The sums that the model holds."""
        raise NotImplementedError

    def _misfits(self, sums: Any) -> dict[str, float]:
        raise NotImplementedError

    def _summarise(self, rows: RowSource, workers: Workers) -> Any:
        threads = workers if rows.in_one_place else None
        return rows.sum(lambda part: self._sum(part, threads or Workers()))

    def _check(self, sums: Any, n_rows: int, tol: float | None, workers: Workers) -> Certificate:
        error = rounding_error(n_rows, self.n_features_in_)
        parts = {name: Residual(value, error) for name, value in self._misfits(sums).items()}
        return residual_certificate(parts, tol)._with(not_covered=["the stored counts"])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class GaussianNB(NaiveBayes):
    """Naive Bayes with a normal distribution for each class and column.

    Parameters
    ----------
    priors : array of shape (n_classes,), optional
        The classes' probabilities. By default they are their shares of the weight.
    var_smoothing : float or "auto", default="auto"
        The fraction of a column's own variance that is added to its variance in each class. "auto"
        adds 1e-9 of the widest column's, up to ten times the column's variance within classes.
    var_floor : float, default=1e-4
        Where a column is constant within a class, its variance there is this fraction of its least
        variance in the classes where it is not, or of the squared difference between two such
        constants if that is less.

    Attributes
    ----------
    theta_ : ndarray of shape (n_classes, n_features)
        Each column's mean in each class.
    var_ : ndarray of shape (n_classes, n_features)
        Its smoothed variance there. A constant column has a variance of zero, and is ignored.
    epsilon_ : ndarray of shape (n_features,)
        What was added to each column's variances.
    class_prior_ : ndarray of shape (n_classes,)
        The probability of each class.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from tightfit import GaussianNB
    >>> X, y = load_iris(return_X_y=True)
    >>> model = GaussianNB().fit(X, y)
    >>> model.theta_[:, 0].round(2).tolist(), model.score(X, y)
    ([5.01, 5.94, 6.59], 0.96)
    """

    priors: Any = None
    var_smoothing: float | str = "auto"
    var_floor: float = 1e-4
    n_jobs: int | None = None

    _parameter_rules: ClassVar = {
        "var_smoothing": NON_NEGATIVE | choice("auto"),
        "var_floor": number(at_least=0, at_most=1),
    }
    _fitted_shapes: ClassVar = {
        **dict.fromkeys(["theta_", "var_", *_RUNNING.values()], Shape("classes", "features")),
        "_running_varies_": Shape("classes", "features", kinds="b"),
        "class_prior_": Shape("classes"),
        "epsilon_": Shape("features"),
    }

    def _sum(self, data: TrainingData, workers: Workers) -> ClassMoments:
        return ClassMoments.of(data, workers)

    def _earlier(self) -> ClassMoments:
        return ClassMoments(self.class_count_, *(getattr(self, name) for name in _RUNNING.values()))

    def _estimate(self, sums: ClassMoments, workers: Workers) -> None:
        problem, self.class_prior_ = self._problem(sums)
        self.theta_, self.var_, self.epsilon_ = problem.means, problem.variances, problem.epsilon
        self.class_count_ = problem.counts
        for part, name in _RUNNING.items():
            setattr(self, name, getattr(sums, part))

    def _misfits(self, sums: ClassMoments) -> dict[str, float]:
        problem, priors = self._problem(sums)
        misfits = problem.misfits(self.theta_, self.var_, self.epsilon_)
        return {"priors": prior_misfit(self.class_prior_, priors), **misfits}

    def _objective(self) -> str:
        smoothing = f"var_smoothing={self.var_smoothing}, var_floor={self.var_floor:g}"
        return f"likelihood of independent normal columns, {smoothing}"

    def _problem(self, sums: ClassMoments) -> tuple[GaussianProblem, Array]:
        problem = GaussianProblem(sums, self.var_smoothing, self.var_floor)
        priors = check_priors("priors", self.priors, problem.counts)
        if not abs(priors.sum() - 1) <= 1e-5:
            refuse("priors", "probabilities whose sum is 1", self.priors)
        return problem, priors

    def _log_priors(self) -> Array:
        return np.asarray(np.log(self.class_prior_))

    def _scorer(self) -> Scorer:
        used, theta = self.var_.any(axis=0), read_only(np.asarray(self.theta_, np.float64))
        variances = np.ascontiguousarray(np.where(used, self.var_, 1 / (2 * np.pi)), np.float64)
        precision, base = used / variances, np.log(2 * np.pi * variances).sum(axis=1)
        base = self._log_priors() - base / 2
        if not theta.shape == precision.shape == (len(base), self.n_features_in_):
            raise ValueError("theta_ and var_ need an entry for each class and column.")

        def of_dense(block: Array, columns: Any = slice(None), start: Array = base) -> Array:
            scores = np.empty((len(block), len(base)))
            parts = read_only(theta[:, columns]), np.ascontiguousarray(precision[:, columns])
            normal_scores(read_only(block), start, *parts, scores)
            return scores

        def of_sparse(block: Matrix) -> Array:
            # Expanded squares are two matrix products, and leave the rows sparse. Columns with a
            # mean far from zero would cancel in them, and are subtracted first instead.
            far = (theta**2 * precision > _SAFE_TO_EXPAND).any(axis=0)
            square, x = precision * ~far, block.astype(np.float64, copy=False)
            linear, columns = theta * square, np.flatnonzero(far)
            start = base - (theta * linear).sum(axis=1) / 2
            scores = of_dense(dense(x[:, columns]), columns, start)
            return np.asarray(scores + x @ linear.T - (x * x) @ square.T / 2)

        return lambda block: of_dense(block) if isinstance(block, np.ndarray) else of_sparse(block)
