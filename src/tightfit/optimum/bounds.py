"""`optimum_bounds`: what is proven about the coefficients and outputs of every exact optimum."""

from typing import Any

import numpy as np
from scipy import sparse

from tightfit.core.data import check_rows
from tightfit.core.types import Array, Data, Matrix
from tightfit.diagnostics.verification import last_fit, without_threshold
from tightfit.kernel.svm.one_vs_one import class_pairs
from tightfit.optimum.balls import Ball, root
from tightfit.optimum.enclosure import Region, centred, enclose_kernel, enclose_linear
from tightfit.optimum.features import LinearRows, kernel_lengths, kernel_times
from tightfit.optimum.statement import Statement, as_float64, state_problem

Interval = tuple[Array, Array]


def optimum_bounds(model: Any, X: Data, y: Data, *, sample_weight: Data = None) -> "OptimumBounds":
    """Prove bounds on the coefficients and outputs of every exact optimum of a model's problem.

    The bounds are about the optimum, not the model: they are usually so narrow that the model's
    own figures lie just outside them, which shows how far those are from exact.

    Parameters
    ----------
    model : estimator or Pipeline
        Fitted, by tightfit or scikit-learn, and of a class that `export_proof` covers. Of a
        Pipeline, the bounds are about the last step, with the earlier ones as they are.
    X, y, sample_weight
        The training data, in any row order.

    Returns
    -------
    OptimumBounds
        With `coef` and `intercept`, each as (low, high), and the methods `output` and `labels`.

    Examples
    --------
    >>> from tightfit import Ridge, optimum_bounds
    >>> X, y = [[0], [1], [2]], [0, 1, 3]
    >>> low, high = optimum_bounds(Ridge(alpha=2).fit(X, y), X, y).coef
    >>> low.round(9).tolist(), high.round(9).tolist()
    ([0.75], [0.75])
    """
    steps, model, X, y = last_fit(model, X, y, sample_weight)
    with np.errstate(all="ignore"):
        return OptimumBounds(state_problem(model, X, y, sample_weight), model, steps)


class OptimumBounds:
    """Bounds that hold for every exact optimum. One is infinite where nothing finite is proven.

    Attributes
    ----------
    coef, intercept : (low, high)
        For a linear model, in the shapes of `coef_` and `intercept_`. Both ends are 0 where a
        coefficient is proven to be zero. Where one number could be added to a figure of all
        classes at no cost, the figure is taken less its mean over the classes.
    """

    def __init__(self, statement: Statement, model: Any, steps: list[Any]) -> None:
        self._statement, self._model, self._steps = statement, without_threshold(model), steps
        self._has_rule = self._model is not model
        self._parts: list[tuple[Region, Any, Any]] = []
        ends = []
        for part in statement.parts():
            if part.terms.kernel:
                self._parts.append((enclose_kernel(part), part.used, None))
                continue
            region, at_least_zero, at_most_zero = enclose_linear(part)
            self._parts.append((region, part.centre, part.scaling))
            moved = Ball(0.0, region.spread())
            own, shared = region.theta + moved, centred(region.theta) + moved
            free = part.l1 + part.l2 == 0
            low, high = np.where(free, shared.low, own.low), np.where(free, shared.high, own.high)
            low = np.where(at_least_zero, np.maximum(low, 0), low)
            high = np.where(at_most_zero, np.minimum(high, 0), high)
            ends.append(np.array([low, high])[:, : part.X.shape[1]])
        if ends:
            both = np.concatenate(ends, axis=2).swapaxes(1, 2)
            shape = statement.reader.coef_.shape
            self.coef: Interval = both[0].reshape(shape), both[1].reshape(shape)
            origin = self._scores(np.zeros((1, statement.X.shape[1])))
            fitted = statement.terms.intercept != "none"
            low, high = np.where(fitted, [origin.low, origin.high], 0.0)
            shape = np.shape(statement.reader.intercept_)
            self.intercept: Interval = np.resize(low, shape), np.resize(high, shape)

    def __getattr__(self, name: str) -> Any:
        kernel = ", as the kernel is not linear" * (name in ("coef", "intercept"))
        raise AttributeError(f"These bounds have no {name}{kernel}.")

    def output(self, X: Data) -> Interval:
        """(low, high) for a regressor's `predict`, or a classifier's `decision_function`.

        The scores of a multinomial model are taken less their mean in each row.
        """
        terms = self._statement.terms
        with np.errstate(all="ignore"):
            scores = self._scores(self._rows(X))
            if terms.split == "one-vs-one" and self._model.decision_function_shape == "ovr":
                scores = self._votes(scores, break_ties=True)
            low, high = scores.low, scores.high
            if terms.loss == "poisson":
                low, high = Ball(low).exp().low.clip(min=0), Ball(high).exp().high
        return (low[:, 0], high[:, 0]) if low.shape[1] == 1 else (low, high)

    def labels(self, X: Data) -> Any:
        """The class that every optimum predicts for each row, masked where that is left open."""
        if not self._statement.terms.classes:
            raise ValueError("Only a classifier has labels. For a regressor, use output(X).")
        if self._has_rule:
            raise ValueError("A ThresholdClassifier's labels have no bounds. Use output(X).")
        with np.errstate(all="ignore"):
            scores = self._scores(self._rows(X))
            if self._statement.terms.split == "one-vs-one":
                scores = self._votes(scores, self._model.break_ties)
            low, high = scores.low, scores.high
        if low.shape[1] == 1:
            low, high = np.hstack([0 * np.sign(low), low]), np.hstack([0 * np.sign(low), high])
        rivals = (high >= low.max(axis=1, keepdims=True)).sum(axis=1)
        return np.ma.array(self._model.classes_[low.argmax(axis=1)], mask=rivals > 1)

    def _rows(self, X: Data) -> Matrix:
        for step in self._steps:
            X = step.transform(X)
        return as_float64(check_rows(self._statement.reader, X))

    def _scores(self, X: Matrix) -> Ball:
        """A column for each output of each part."""
        if kernel := self._statement.terms.kernel:
            return self._kernel_scores(kernel, X)
        found = []
        for region, centre, scaling in self._parts:
            rows = LinearRows.of(X, centre, scaling)
            reach = Ball(self._statement.terms.level, region.reach(rows))
            found.append(centred(rows.times(region.theta)) + reach)
        return Ball(np.hstack([one.mid for one in found]), np.hstack([one.radius for one in found]))

    def _kernel_scores(self, kernel: dict[str, Any], X: Matrix) -> Ball:
        """Pairs of classes share their kernel values. Each coefficient has one rounding."""
        regions, shape = [part[0] for part in self._parts], (len(self._statement.y), 1)
        entries = [(r.theta.mid[:-1, 0], (i, 0 * i)) for r, i, _ in self._parts]
        coef = sparse.hstack([sparse.csc_array(column, shape) for column in entries], "csr")
        used = np.unique(coef.nonzero()[0])
        f = kernel_times(kernel, X, self._statement.X[used], Ball(coef[used]))
        radii = np.array([(Ball(root(Ball(r.weights))) * r.radius).high for r in regions])
        reach = Ball(kernel_lengths(kernel, X)) * radii + np.array([r.level for r in regions])
        return f + np.array([r.theta.mid[-1, 0] for r in regions]) + Ball(0.0, reach.high)

    def _votes(self, decisions: Ball, break_ties: bool) -> Ball:
        """Each class's score, which rises with its side of every pair's decision.

        Ties go to the first class, or else by s / 3(|s| + 1), where s sums its decisions.
        """
        count = len(self._statement.terms.classes)
        first, second = np.eye(count)[np.array(class_pairs(count)).T]
        low, high = decisions.low, decisions.high
        won = (low > 0) @ first + (high < 0) @ second, (high >= 0) @ first + (low <= 0) @ second
        if not break_ties:
            return Ball.between(*won) - Ball(np.arange(count) / (2 * count))
        sums: Ball = decisions @ (first - second)
        return Ball.between(*won) + sums.monotone(lambda s: np.sign(s) / (3 + 3 / np.abs(s)))

    def __repr__(self) -> str:
        text = f"Bounds on every exact optimum of this {type(self._model).__name__}'s problem."
        if "coef" not in vars(self):
            return text
        low, high = self.coef
        known = np.count_nonzero((low > 0) | (high < 0) | (low == high))
        return (
            f"{text} Of {low.size:,} coefficients, {known:,} have a proven sign or are zero, "
            f"and the widest interval spans {np.max(high - low):.2g}."
        )
