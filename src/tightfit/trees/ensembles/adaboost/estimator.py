"""AdaBoost for two classes or more."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import find_classes
from tightfit.core.parameters import check_choice, check_integer, check_number
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.trees import predictor
from tightfit.trees.cart.base import Rows, draw_seeds
from tightfit.trees.cart.estimator import DecisionTreeClassifier
from tightfit.trees.ensembles.adaboost.learners import learner, predicted_codes
from tightfit.trees.ensembles.adaboost.problem import check
from tightfit.trees.ensembles.adaboost.solver import boost
from tightfit.trees.ensembles.base import Ensemble
from tightfit.trees.ensembles.tree_members import trees_of

_DEEPER = "a stronger learner, such as estimator=DecisionTreeClassifier(max_depth=3)"


class AdaBoostClassifier(ClassifierMixin, Ensemble):
    """A weighted vote of weak learners, each fitted with more weight on the last one's mistakes.

    The parameters are scikit-learn's, with `n_jobs` and `verbose`. The default learner is
    tightfit's tree of depth 1, which takes gaps and categorical columns. A learner whose `fit` has
    no `sample_weight` gets a sample drawn by the weights.

    The certificate is the bound: training error ≤ ΠZₜ. It says nothing about new rows.
    """

    estimator_weights_: Array

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        algorithm: str = "SAMME",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.algorithm = algorithm
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Run the rounds. They end early at a learner that is perfect, or no better than chance."""
        size = check_integer("n_estimators", self.n_estimators, at_least=1)
        rate = check_number("learning_rate", self.learning_rate, above=0)
        check_choice("algorithm", self.algorithm, ("SAMME",))
        rows, progress = self._start(X, y, sample_weight), Progress("AdaBoost", self.verbose)
        if len(self.classes_) < 2:
            find_classes(self.classes_[rows.y], rows.weight)
        seeds = draw_seeds(self.random_state, size)
        # Another library's learner keeps its BLAS threads, which a pool would take away.
        with (
            thread_pool(self.n_jobs) if self._has_our_trees() else nullcontext(Workers()) as workers
        ):
            learn = learner(self, rows, workers)
            rounds = boost(learn, rows.weight, len(self.classes_), rate, seeds, progress)
        members, features, errors, votes = map(list, zip(*rounds, strict=True))
        self.estimators_, self.estimators_features_ = members, features
        self.estimator_weights_ = np.pad(votes, (0, size - len(rounds)))
        self.estimator_errors_ = np.pad(errors, (0, size - len(rounds)), constant_values=1)
        self._record(self._check(rows, None), self._advice(rate))
        progress.say(self.certificate_)
        return self

    def decision_function(self, X: Data) -> Array:
        """For two classes Σαₜhₜ with hₜ = ±1: half the log-odds. For more, the centred votes."""
        return _scores(self._vote_totals(self._table(X)))

    def predict_proba(self, X: Data) -> Array:
        """The probabilities at which these scores minimise the exponential loss."""
        return np.asarray(special.softmax(self._vote_totals(self._table(X)), axis=1))

    def predict_log_proba(self, X: Data) -> Array:
        """The logarithm of `predict_proba`, finite even where that rounds to zero."""
        return np.asarray(special.log_softmax(self._vote_totals(self._table(X)), axis=1))

    def predict(self, X: Data) -> Array:
        """The class with the most votes."""
        return self._as_given(self._vote_totals(self._table(X)).argmax(axis=1))

    def staged_decision_function(self, X: Data) -> Iterator[Array]:
        """`decision_function` after each round."""
        return map(_scores, self._staged_vote_totals(self._table(X)))

    def staged_predict_proba(self, X: Data) -> Iterator[Array]:
        """`predict_proba` after each round."""
        return (special.softmax(one, axis=1) for one in self._staged_vote_totals(self._table(X)))

    def staged_predict(self, X: Data) -> Iterator[Array]:
        """`predict` after each round."""
        return (
            self._as_given(one.argmax(axis=1)) for one in self._staged_vote_totals(self._table(X))
        )

    def staged_score(self, X: Data, y: Data, sample_weight: Data = None) -> Iterator[float]:
        """The accuracy after each round."""
        stages = self.staged_predict(X)
        return (accuracy_score(y, stage, sample_weight=sample_weight) for stage in stages)

    @property
    def feature_importances_(self) -> Array:
        """The learners' importances, averaged by their votes."""
        check_is_fitted(self)
        total = self._votes() @ np.array([one.feature_importances_ for one in self.estimators_])
        return np.asarray(total / (total.sum() or 1))

    def _default_estimator(self) -> Any:
        return DecisionTreeClassifier(max_depth=1)

    def _votes(self) -> Array:
        return np.asarray(self.estimator_weights_, np.float64)[: len(self.estimators_)]

    def _predicted_codes(self, X: Data) -> Iterator[Array]:
        return (predicted_codes(*one, X, self.classes_, Workers()) for one in self._members())

    def _staged_vote_totals(self, X: Data) -> Iterator[Array]:
        """Each class's votes so far. The same array is yielded each time."""
        totals, every_row = np.zeros((X.shape[0], len(self.classes_))), np.arange(X.shape[0])
        for answers, vote in zip(self._predicted_codes(X), self._votes(), strict=True):
            totals[every_row, answers] += vote
            yield totals

    def _vote_totals(self, X: Data) -> Array:
        if not self._has_our_trees():
            *_, totals = self._staged_vote_totals(X)
            return totals
        trees = trees_of(self.estimators_, self.estimators_features_)
        totals, cast = np.zeros((X.shape[0], len(self.classes_))), np.zeros_like(trees.value)
        winners = np.arange(len(cast)), trees.value.argmax(axis=1)
        cast[winners] = self._votes().repeat(np.diff(trees.start))
        with thread_pool(self.n_jobs) as workers:
            predictor.add_values(trees._replace(value=cast), X, totals, workers)
        return totals

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        return self._check(self._reread(X, y, sample_weight), tol)

    def _check(self, rows: Rows, tol: float | None) -> Certificate:
        mistakes = (answers != rows.y for answers in self._predicted_codes(rows.X))
        missed = self._vote_totals(rows.X).argmax(axis=1) != rows.y
        return check(mistakes, self._votes(), missed, rows.weight, tol)

    def _advice(self, rate: float) -> str:
        if not self._votes().any():
            return f"The first learner was no better than chance, so it has no vote. Use {_DEEPER}."
        if rate > 1:
            return "Votes that are too large raise the loss. Lower learning_rate."
        if len(self.classes_) > 2:
            return (
                f"With {len(self.classes_)} classes the bound falls only in rounds with a small "
                f"error, though the model may predict well. For a proof use {_DEEPER}."
            )
        return f"Raise learning_rate, or use {_DEEPER}."

    def _check_state(self) -> None:
        super()._check_state()
        if len(self._require_array("estimator_weights_", (None,))) < len(self.estimators_):
            raise ValueError("estimator_weights_ does not have a vote for each learner")


def _scores(totals: Array) -> Array:
    if totals.shape[1] == 2:
        return np.asarray((totals[:, 1] - totals[:, 0]) / 2)
    return np.asarray(totals - totals.mean(axis=1, keepdims=True))
