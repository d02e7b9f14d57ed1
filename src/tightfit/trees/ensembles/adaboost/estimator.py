"""AdaBoost for two classes or more, and what it shares with AdaBoost for a number."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import TrainingData, draw_seeds
from tightfit.core.memory import require_memory
from tightfit.core.parameters import COUNT, POSITIVE, choice
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.proof.subject import describe, labels_are_no_better
from tightfit.trees.cart.estimator import DecisionTreeClassifier
from tightfit.trees.ensembles.adaboost.problem import RowWeights, check
from tightfit.trees.ensembles.adaboost.solver import boost
from tightfit.trees.ensembles.base import Columns, Ensemble, class_codes, take_columns
from tightfit.trees.nodes import Trees
from tightfit.trees.predictor import add_values, leaves

if TYPE_CHECKING:
    import polars as pl

_DEEPER = "a stronger learner, such as estimator=DecisionTreeClassifier(max_depth=3)"


@dataclass(eq=False, repr=False)
class AdaBoost(Ensemble):
    """Learners that were fitted in turn, each with a vote.

    Parameters
    ----------
    n_estimators : int
        The most rounds. Each adds one learner.
    learning_rate : float
        A factor on each vote, and so on each change of the rows' weights.

    Attributes
    ----------
    estimator_weights_ : ndarray of shape (n_estimators,)
        Each round's vote.
    estimator_errors_ : ndarray of shape (n_estimators,)
        Each learner's mean loss under its round's row weights. For classes that is its error rate.
    feature_importances_ : ndarray of shape (n_features,)
        The learners' importances, averaged by their votes.
    """

    estimator: Any = None
    _: KW_ONLY
    n_estimators: int = 50
    learning_rate: float = 1.0
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    _parameter_rules: ClassVar = {"n_estimators": COUNT, "learning_rate": POSITIVE}

    @property
    def feature_importances_(self) -> Array:
        """The learners' importances, averaged by their votes."""
        check_is_fitted(self)
        total = self._votes() @ np.array([one.feature_importances_ for one in self.estimators_])
        return np.asarray(total / (total.sum() or 1))

    def row_weights(self, X: Data, y: Data, sample_weight: Data = None) -> "pl.DataFrame":
        """Replay the rounds on the training rows, as a table with a line for each round and row.

        Returns
        -------
        polars.DataFrame
            `round` counts from 1, and `row` from 0. `weight` is the row's share when that round's
            learner was fitted. `wrong` says whether the learner missed the row; a regressor has
            `loss` instead, from 0 to 1. `error` and `vote` are the whole round's.
        """
        import polars as pl  # slow to load

        check_is_fitted(self)
        data, tables = self._training_data(X, y, sample_weight, reset=False), []
        require_memory(48.0 * len(self) * len(data.y), "This table", "Use fewer rows or rounds.")
        weights, rows = RowWeights(data.weight), np.arange(len(data.y))
        for t, (loss, vote) in enumerate(zip(self._losses(data), self._steps(), strict=True), 1):
            columns = {"round": np.full(len(rows), t), "row": rows, "weight": weights.shares}
            columns["wrong" if self._classifies else "loss"] = loss
            figures = {"error": weights.shares @ loss, "vote": self.estimator_weights_[t - 1]}
            tables.append(pl.DataFrame(columns | figures))
            weights.reweight(loss, vote)
        return pl.concat(tables)

    def _losses(self, data: TrainingData) -> Iterator[Array]:
        return (self._loss_of(*member, data, Workers()) for member in self._members())

    def _loss_of(self, member: Any, columns: Columns, data: TrainingData, pool: Workers) -> Array:
        raise NotImplementedError

    def _steps(self) -> Array:
        """The votes by which the rounds changed the rows' weights."""
        return self._votes()

    def staged_score(self, X: Data, y: Data, sample_weight: Data = None) -> Iterator[float]:
        """The accuracy, or for a regressor the R², after each round."""
        score = accuracy_score if self._classifies else r2_score
        return (score(y, stage, sample_weight=sample_weight) for stage in self.staged_predict(X))

    def _votes(self) -> Array:
        return np.asarray(self.estimator_weights_, np.float64)[: len(self.estimators_)]

    def _run_rounds(self, data: TrainingData) -> Progress:
        seeds = draw_seeds(self.random_state, self.n_estimators)
        progress = Progress("AdaBoost", self.verbose)
        # Another library's learner keeps its BLAS threads, which a pool would take away.
        with self._pool(data.X.size if self._has_our_trees() else 0) as workers:
            rounds = boost(self, data, seeds, progress, workers)
        self.estimators_, self._columns_, errors, votes = map(list, zip(*rounds, strict=True))
        self.estimator_weights_ = np.pad(votes, (0, len(seeds) - len(rounds)))
        self.estimator_errors_ = np.pad(errors, (0, len(seeds) - len(rounds)), constant_values=1)
        return progress

    def _check_state(self) -> None:
        super()._check_state()
        if len(self._require_array("estimator_weights_", (None,))) < len(self.estimators_):
            raise ValueError("estimator_weights_ does not have a vote for each learner")


@dataclass(eq=False, repr=False)
class AdaBoostClassifier(ClassifierMixin, AdaBoost):
    """A weighted vote of weak learners, each fitted with more weight on the last one's mistakes.

    The certificate is a proven bound on the training error. It says nothing about new rows.

    Parameters
    ----------
    estimator : classifier or None
        The learner. None is tightfit's tree of depth 1, which takes missing values and categories.
        A learner whose `fit` has no `sample_weight` gets a sample drawn by the weights.
    algorithm : "SAMME"
        The only choice. For two classes it is the original AdaBoost.

    Attributes
    ----------
    n_classes_ : int
        The number of classes.

    Examples
    --------
    >>> from tightfit import AdaBoostClassifier
    >>> X, y = [[1], [2], [3], [4], [5]], ["a", "a", "b", "b", "a"]
    >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
    >>> model.predict(X).tolist()
    ['a', 'a', 'b', 'b', 'a']
    >>> model.row_weights(X, y).filter(round=2)["weight"].round(3).to_list()
    [0.125, 0.125, 0.125, 0.125, 0.5]
    """

    _: KW_ONLY
    algorithm: str = "SAMME"

    _default_estimator = DecisionTreeClassifier(max_depth=1)
    _parameter_rules: ClassVar = {"algorithm": choice("SAMME")}

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Run the rounds. They end early at a learner that is perfect, or no better than chance."""
        data = self._training_data(X, y, sample_weight, reset=True)
        progress = self._run_rounds(data)
        self._record(self._check(data, None), self._advice())
        progress.say(self.certificate_)
        return self

    def decision_function(self, X: Data) -> Array:
        """For two classes Σαₜhₜ with hₜ = ±1: half the log-odds. For more, the centred votes."""
        return _scores(self._vote_totals(self._rows(X)))

    def predict_proba(self, X: Data) -> Array:
        """The probabilities at which these scores minimise the exponential loss."""
        return np.asarray(special.softmax(self._vote_totals(self._rows(X)), axis=1))

    def predict_log_proba(self, X: Data) -> Array:
        """The logarithm of `predict_proba`, finite even where that rounds to zero."""
        return np.asarray(special.log_softmax(self._vote_totals(self._rows(X)), axis=1))

    def predict(self, X: Data) -> Array:
        """The class with the most votes."""
        return self._predictions(self._vote_totals(self._rows(X)))

    def staged_decision_function(self, X: Data) -> Iterator[Array]:
        """`decision_function` after each round."""
        return (_scores(totals) for totals in self._staged_vote_totals(self._rows(X)))

    def staged_predict_proba(self, X: Data) -> Iterator[Array]:
        """`predict_proba` after each round."""
        return (special.softmax(one, axis=1) for one in self._staged_vote_totals(self._rows(X)))

    def staged_predict(self, X: Data) -> Iterator[Array]:
        """`predict` after each round."""
        return (self._predictions(totals) for totals in self._staged_vote_totals(self._rows(X)))

    def _answers(self, member: Any, columns: Columns, X: Data, pool: Workers) -> Array:
        """The position in `classes_` of the member's answer for each row."""
        X = take_columns(X, columns)
        if not self._has_our_trees():
            return class_codes(member.predict(X), self.classes_)
        tree = member._trees()
        if isinstance(X, np.ndarray) and not X.flags.c_contiguous:
            # Such rows are copied to be walked, and a stump needs only one column.
            used, places = np.unique(tree.feature, return_inverse=True)
            tree, X = tree._replace(feature=places.astype(np.uint32)), X[:, used]
        found, value = leaves(tree, X, pool)[:, 0], tree.value
        few = len(found) < len(value)
        return np.asarray(value[found].argmax(axis=1) if few else value.argmax(axis=1)[found])

    def _loss_of(self, member: Any, columns: Columns, data: TrainingData, pool: Workers) -> Array:
        return np.asarray(self._answers(member, columns, data.X, pool) != data.y)

    def _staged_vote_totals(self, X: Data) -> Iterator[Array]:
        """Each class's votes so far. The same array is yielded each time."""
        totals, every_row = np.zeros((X.shape[0], len(self.classes_))), np.arange(X.shape[0])
        for (member, columns), vote in zip(self._members(), self._votes(), strict=True):
            totals[every_row, self._answers(member, columns, X, Workers())] += vote
            yield totals

    def _vote_totals(self, X: Data) -> Array:
        if not self._joining_pays(X):
            *_, totals = self._staged_vote_totals(X)
            return totals
        trees, totals = self._voting_trees(), np.zeros((X.shape[0], len(self.classes_)))
        with self._pool(X.shape[0] * trees.n_trees) as workers:
            add_values(trees, X, totals, workers)
        return totals

    def _voting_trees(self) -> Trees:
        """The learners, with each one's vote in the place of the class that a node favours."""
        trees = self._trees()
        wins = trees.value.argmax(axis=1)[:, None] == np.arange(len(self.classes_))
        return trees._replace(value=wins * self._votes().repeat(np.diff(trees.start))[:, None])

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        return self._check(self._training_data(X, y, sample_weight, reset=False), tol)

    def _check(self, data: TrainingData, tol: float | None) -> Certificate:
        totals = self._vote_totals(data.X)
        predicted, probabilities = totals.argmax(axis=1), special.softmax(totals, axis=1)
        found = check(self._losses(data), self._votes(), predicted != data.y, data.weight, tol)
        no_better = labels_are_no_better(data.y, predicted, data.weight, probabilities)
        objective = f"exponential loss, a weighted vote of {type(self.estimator_).__name__}"
        return describe(found, objective, data, no_better_than_constant=no_better)

    def _advice(self) -> str:
        if not self._votes().any():
            return f"The first learner was no better than chance, so it has no vote. Use {_DEEPER}."
        if self.learning_rate > 1:
            return "Votes that are too large raise the loss. Lower learning_rate."
        if len(self.classes_) > 2:
            return (
                f"With {len(self.classes_)} classes the bound falls only in rounds with a small "
                f"error, though the model may predict well. For a proof use {_DEEPER}."
            )
        return f"Raise learning_rate, or use {_DEEPER}."


def _scores(totals: Array) -> Array:
    if totals.shape[1] == 2:
        return np.asarray((totals[:, 1] - totals[:, 0]) / 2)
    return np.asarray(totals - totals.mean(axis=1, keepdims=True))
