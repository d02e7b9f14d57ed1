"""AdaBoost for a number: the weighted median of the learners' predictions."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special
from sklearn.base import RegressorMixin

from tightfit.core.compile import jit
from tightfit.core.data import TrainingData
from tightfit.core.parameters import choice
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Data
from tightfit.trees.cart.estimator import DecisionTreeRegressor
from tightfit.trees.cart.sorted_rows import running_medians
from tightfit.trees.ensembles.adaboost.estimator import AdaBoost
from tightfit.trees.ensembles.base import Columns, take_rows
from tightfit.trees.nodes import power_of_two
from tightfit.trees.predictor import leaves

_BLOCK_PREDICTIONS = 1 << 18
_ROW_LOSSES: dict[str, Any] = {
    "linear": np.positive,
    "square": np.square,
    "exponential": lambda error: -np.expm1(-error),
}


@dataclass(eq=False, repr=False)
class AdaBoostRegressor(RegressorMixin, AdaBoost):
    """The weighted median of regressors, each fitted with more of the rows that the last missed.

    This is AdaBoost.R2, whose later rounds can raise the training error. So the model votes with
    the first rounds only, as many of them as give the least squared error on the training rows.
    The certificate is the in-sample R².

    Parameters
    ----------
    estimator : regressor or None
        The learner. None is tightfit's tree of depth 3, which takes missing values and categories.
    loss : "linear", "square" or "exponential"
        How a row's loss follows from its error as a share of the round's largest.

    Attributes
    ----------
    n_voters_ : ndarray of shape (n_rounds,)
        For each round, how many learners would vote had the fit ended there.

    Examples
    --------
    >>> from tightfit import AdaBoostRegressor
    >>> X, y = [[x] for x in range(100)], [0.0] * 50 + [5.0] * 50
    >>> model = AdaBoostRegressor(random_state=0).fit(X, y)
    >>> model.predict([[10], [90]]).round(2).tolist()
    [0.0, 5.0]
    """

    _: KW_ONLY
    loss: str = "linear"

    _default_estimator = DecisionTreeRegressor(max_depth=3)
    _prediction_parameters = ("loss", "learning_rate")
    _parameter_rules: ClassVar = {"loss": choice(*_ROW_LOSSES)}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Run the rounds. They end early at a learner whose mean loss is 0, or at least a half."""
        data = self._training_data(X, y, sample_weight, reset=True)
        progress = self._run_rounds(data)
        errors = self._squared_errors(data)
        is_best = errors <= np.minimum.accumulate(errors)
        self.n_voters_ = np.maximum.accumulate(is_best * np.arange(len(self))) + 1
        self.estimator_weights_[self.n_voters_[-1] :] = 0
        self.fingerprint_ = data.fingerprint
        self._record(self._measure(data, self._mean_values(data.X), "in-sample"))
        progress.say(self.certificate_)
        return self

    def predict(self, X: Data) -> Array:
        """The least prediction that, with those below it, has half of the votes."""
        return self._predictions(self._mean_values(self._rows(X)))

    def staged_predict(self, X: Data) -> Iterator[Array]:
        """`predict` after each round, as if the fit had ended there."""
        blocks = self._medians(self._rows(X), self.n_voters_[-1])
        medians = np.concatenate([block for _, block in blocks])
        return (medians[:, count - 1].copy() for count in self.n_voters_)

    def _loss_of(self, member: Any, columns: Columns, data: TrainingData, pool: Workers) -> Array:
        missed = np.abs(self._values_of(member, columns, data.X) - data.y)[:, 0] * (data.weight > 0)
        return np.asarray(_ROW_LOSSES[self._as_fitted("loss")](missed / (missed.max() or 1)))

    def _steps(self) -> Array:
        # The rounds after the best one have lost their votes, but did change the weights.
        errors = self.estimator_errors_[: len(self)].clip(np.finfo(float).tiny)
        return np.asarray(-self._as_fitted("learning_rate") * special.logit(errors))

    def _objective(self) -> str:
        return f"the weighted median of {self.n_voters_[-1]:,} {type(self.estimator_).__name__}"

    def _mean_values(self, X: Data) -> Array:
        blocks = self._medians(X, self.n_voters_[-1])
        return np.concatenate([block[:, -1:].copy() for _, block in blocks])

    def _squared_errors(self, data: TrainingData) -> Array:
        """Of the first 1, 2, … learners, in some unit."""
        y, share = data.y * (data.weight > 0)[:, None], data.weight / data.weight.max()
        unit, blocks = power_of_two(np.abs(y).max()), self._medians(data.X, len(self))
        return np.asarray(sum(share[rows] @ ((own - y[rows]) / unit) ** 2 for rows, own in blocks))

    def _medians(self, X: Data, count: int) -> Iterator[tuple[slice, Array]]:
        """For each block of rows, the weighted medians of the first 1, 2, … `count` learners."""
        trees = self._trees().part(0, count) if self._joining_pays(X) else None
        members, votes = list(self._members())[:count], np.array(self._votes()[:count])
        blocks = spans(X.shape[0], _BLOCK_PREDICTIONS // count)
        for rows in blocks:
            block = take_rows(X, rows) if len(blocks) > 1 else X
            if trees is None:
                values = np.hstack([self._values_of(*member, block) for member in members])
            else:
                values = trees.value[:, 0][leaves(trees, block, Workers()) + trees.start[:-1]]
            _to_running_medians(values, values.argsort(), votes)
            yield rows, values

    def _check_state(self) -> None:
        super()._check_state()
        counts = self._require_array("n_voters_", (len(self),), "i")
        if not 1 <= counts.min() <= counts.max() == counts[-1] <= len(self) or self.n_outputs_ != 1:
            raise ValueError("n_voters_ counts learners that do not exist")


@jit
def _to_running_medians(values: Array, order: Array, votes: Array) -> None:
    """Replace each value by the weighted median of its row up to there. `order` sorts each row."""
    count = len(votes)
    ordered, weights, scores = np.empty(count), np.empty(count), np.zeros(count)
    ranks, found = np.empty(count, np.uint32), np.empty(count, np.uint32)
    links = np.empty((2, count + 1), np.int64)
    for row in range(len(values)):
        for rank in range(count):
            t = order[row, rank]
            ranks[t], ordered[rank], weights[rank] = rank, values[row, t], votes[t]
        running_medians(ranks, ordered, weights, links, found, scores)
        for t in range(count):
            values[row, t] = ordered[found[t]]
