"""Bagging, around any scikit-learn estimator."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed

from tightfit.core.data import TrainingData
from tightfit.core.parameters import COUNT, FLAG, refuse
from tightfit.core.progress import Progress
from tightfit.core.threads import thread_count
from tightfit.core.types import Array, Data
from tightfit.trees.base import SHARE, MeanClassifier, MeanRegressor
from tightfit.trees.cart.estimator import DecisionTreeClassifier, DecisionTreeRegressor
from tightfit.trees.ensembles.base import (
    Columns,
    Ensemble,
    Trainer,
    is_our_tree,
    take_columns,
    take_rows,
)
from tightfit.trees.forest.bootstrap import BaggedModel, Bootstrap, narrowed, sample_size
from tightfit.trees.predictor import Votes

_MOST_REDRAWS = 100
# How often a member drew each row, the weights to fit it with, its columns, and its seed.
Bag = tuple[Array, Array, Columns, int]


@dataclass(eq=False, repr=False)
class Bagging(Ensemble, BaggedModel):
    """The mean of members that were fitted apart.

    Parameters
    ----------
    estimator : estimator or None
        The model to copy for each member. None is tightfit's decision tree, which takes missing
        values and categories.
    n_estimators : int
        The number of members.
    bootstrap : bool
        Whether each member's rows are drawn with replacement.
    max_features : int or float
        How many columns each member gets, as a count or as a share.
    bootstrap_features : bool
        Whether those columns are drawn with replacement.
    n_jobs : int or None
        The number of threads for our own trees, where None uses every core. For other members it is
        the number of processes, where None is one.
    """

    estimator: Any = None
    n_estimators: int = 10
    _: KW_ONLY
    max_features: float = 1.0
    bootstrap_features: bool = False

    _parameter_rules: ClassVar = {"max_features": COUNT | SHARE, "bootstrap_features": FLAG}

    def fit(self, X: Data, y: Data, sample_weight: Data = None, **params: Any) -> Self:
        """Fit each member to its own sample. A row's chance of being drawn follows its weight.

        Parameters
        ----------
        **params : dict
            Further arguments of the members' `fit`. One with an entry for each row is cut down to
            the member's rows. With scikit-learn's metadata routing, the members must ask for them.
        """
        if params and get_config()["enable_metadata_routing"]:
            params = process_routing(self, "fit", **params).estimator.fit
        if params and is_our_tree(self._template()):
            raise TypeError(f"The trees' fit takes no argument {next(iter(params))!r}.")
        return self._fit(X, y, sample_weight, params=params)

    def get_metadata_routing(self) -> MetadataRouter:
        """Tell scikit-learn's pipelines and searches that `fit` hands metadata to the members."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        to_fit = MethodMapping().add(caller="fit", callee="fit")
        return router.add(estimator=self._template(), method_mapping=to_fit)

    def _objective(self) -> str:
        return f"the mean of {len(self):,} bagged {type(self.estimator_).__name__} models"

    def _add_members(
        self,
        data: TrainingData,
        n_kept: int,
        seeds: list[int],
        progress: Progress,
        params: Any = (),
    ) -> list[Array]:
        if n_kept:
            if type(self._template()) is not type(self.estimator_):
                kind = f"a {type(self.estimator_).__name__}, like the members that warm_start keeps"
                refuse("estimator", kind, self.estimator)
            self.estimator_ = clone(self._template())
        with self._pool(math.inf if self._has_our_trees() else 0) as workers:
            trainer = self._trainer(data, workers, params)
            sampler = _BagSampler(self, data, trainer.row_order())

            def draw(number: int) -> Bag:
                progress.update(f"member {number + 1} of {len(seeds)}")
                return sampler.draw(seeds[number])

            if self._has_our_trees():
                trained = workers.map(lambda k: _train(trainer, draw(k)), range(len(seeds)))
            else:
                # In processes, if at all: other libraries' fits need not be safe in threads.
                run = Parallel(None if self.n_jobs is None else thread_count(self.n_jobs))
                trained = run(delayed(_train)(trainer, draw(k)) for k in range(len(seeds)))
        # New lists, so that a fit that fails leaves the old ones whole.
        self.estimators_ = self.estimators_ + [member for member, _, _ in trained]
        self._columns_ = self._columns_ + [one[1] for one in trained]
        return [times for _, _, times in trained]

    def _each_member_values(self, X: Data) -> Iterator[Array]:
        X = self._rows(X)
        return (self._values_of(*member, X) for member in self._members())

    def _mean_values(self, X: Data) -> Array:
        if self._joining_pays(X):
            return super()._mean_values(X)
        return np.asarray(sum(self._values_of(*one, X) for one in self._members()) / len(self))

    def _votes(self, X: Data, in_bag: Any) -> Votes:
        if self._has_our_trees():
            return super()._votes(X, in_bag)
        voters, total = np.zeros(X.shape[0]), np.zeros((X.shape[0], self._n_values()))
        for (member, features), drawn in zip(self._members(), in_bag, strict=True):
            unseen = np.flatnonzero(np.unpackbits(~drawn, count=len(voters), bitorder="little"))
            if len(unseen):
                total[unseen] += self._values_of(member, features, take_rows(X, unseen))
                voters[unseen] += 1
        with np.errstate(invalid="ignore"):
            return Votes(voters, total / voters[:, None], spread=np.empty(0))

    def _check_state(self) -> None:
        super()._check_state()
        self._check_bags(len(self))


class BaggingClassifier(Bagging, MeanClassifier):
    """The mean class probabilities, or else the votes, of classifiers fitted to samples of rows.

    The certificate is the out-of-bag accuracy.

    Attributes
    ----------
    oob_decision_function_ : ndarray of shape (n_rows, n_classes)
        Each training row's class probabilities from the members that did not draw it.

    Examples
    --------
    >>> from tightfit import BaggingClassifier
    >>> X, y = [[x] for x in range(100)], ["low"] * 50 + ["high"] * 50
    >>> model = BaggingClassifier(random_state=0).fit(X, y)
    >>> model.predict([[10], [90]]).tolist()
    ['low', 'high']
    """

    _default_estimator = DecisionTreeClassifier()

    @available_if(lambda model: hasattr(model._member_kind(), "decision_function"))
    def decision_function(self, X: Data) -> Array:
        """The mean of the members' scores."""
        X = self._rows(X)
        if any(len(member.classes_) < len(self.classes_) for member in self.estimators_):
            raise ValueError(
                "A member drew no row of a rare class, so the members' scores cannot be averaged. "
                "Use predict_proba."
            )
        scores = (one.decision_function(take_columns(X, cols)) for one, cols in self._members())
        return np.asarray(sum(scores) / len(self.estimators_))


class BaggingRegressor(Bagging, MeanRegressor):
    """The mean of regressors fitted to samples of the rows.

    The certificate is the out-of-bag R².

    Attributes
    ----------
    oob_prediction_ : ndarray of shape (n_rows,)
        Each training row's prediction from the members that did not draw it.

    Examples
    --------
    >>> from tightfit import BaggingRegressor
    >>> X, y = [[x] for x in range(100)], [0.0] * 50 + [5.0] * 50
    >>> model = BaggingRegressor(random_state=0).fit(X, y)
    >>> model.predict([[10], [90]]).round(2).tolist()
    [0.0, 5.0]
    """

    _default_estimator = DecisionTreeRegressor()


class _BagSampler:
    """Draws each member's rows and columns. Without replacement, every row has the same chance."""

    def __init__(self, model: Bagging, data: TrainingData, order: Array) -> None:
        self._model, self._data, self._order, width = model, data, order, data.X.shape[1]
        self._bootstrap = Bootstrap(order, data.weight, model.max_samples)
        self._n_rows = sample_size(model.max_samples, data.n_rows)
        self._n_features = sample_size(model.max_features, width)
        if self._n_features > width:
            allowed = f"at most the number of columns, n_features={width}"
            refuse("max_features", allowed, model.max_features)
        if self._n_rows > data.n_rows and not model.bootstrap:
            allowed = f"at most all {data.n_rows} rows unless bootstrap"
            refuse("max_samples", allowed, model.max_samples)

    def draw(self, seed: int) -> Bag:
        random, model, data = np.random.default_rng([seed, 1]), self._model, self._data
        width, features = data.X.shape[1], None
        if self._n_features < width or model.bootstrap_features:
            features = np.sort(random.choice(width, self._n_features, model.bootstrap_features))
        # Most classifiers refuse a single class, which a rare class makes likely.
        for _ in range(_MOST_REDRAWS if is_classifier(model) and not model._has_our_trees() else 1):
            if model.bootstrap:
                weight = times = self._bootstrap.draw(int(random.integers(2**63)))
            else:
                drawn = random.choice(self._order, self._n_rows, replace=False)
                times = np.bincount(drawn, minlength=len(data.y))
                weight = times * data.weight
            if np.ptp(data.y[times > 0]):
                break
        return narrowed(times), weight, features, seed


def _train(trainer: Trainer, bag: Bag) -> tuple[Any, Columns, Array]:
    times, weight, features, seed = bag
    return *trainer.train(weight, features, seed), times
