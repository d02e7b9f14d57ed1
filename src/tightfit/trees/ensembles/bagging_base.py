"""Fitting members to samples of the rows, and measuring them on the rows that each left out."""

import itertools
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from tightfit.core.fingerprint import fingerprint
from tightfit.core.parameters import check_flag, check_integer
from tightfit.core.progress import Progress
from tightfit.core.threads import thread_count, thread_pool
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source, accuracy_estimate, r2_estimate
from tightfit.trees import predictor
from tightfit.trees.cart.base import Rows, draw_seeds
from tightfit.trees.ensembles.base import Ensemble
from tightfit.trees.ensembles.other_members import (
    member_values,
    table_keys,
    take_columns,
    take_rows,
    train_other,
)
from tightfit.trees.ensembles.sampling import Bag, BagSampler
from tightfit.trees.ensembles.tree_members import TreeTrainer, trees_of
from tightfit.trees.forest.bootstrap import Bags, check_bags, pack
from tightfit.trees.forest.out_of_bag import caveats
from tightfit.trees.predictor import Votes

# A fitted member, its columns, and how often it drew each row.
Trained = tuple[Any, Array, Array]


class Bagging(Ensemble):
    """The mean of members that were fitted apart."""

    draws_: list[Array]
    bags_: dict[str, Array]

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        oob_score: bool = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.max_features = max_features
        self.bootstrap = bootstrap
        self.bootstrap_features = bootstrap_features
        self.oob_score = oob_score
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit each member to its own sample. A row's chance of being drawn follows its weight."""
        size = check_integer("n_estimators", self.n_estimators, at_least=1)
        for name in ("bootstrap", "bootstrap_features", "oob_score", "warm_start"):
            check_flag(name, getattr(self, name))
        n_kept = len(getattr(self, "estimators_", ())) if self.warm_start else 0
        if size < n_kept:
            raise ValueError(f"n_estimators is {size}, but warm_start keeps {n_kept} members.")
        rows = self._reread(X, y, sample_weight) if n_kept else self._start(X, y, sample_weight)
        keys, progress = table_keys(rows), Progress(type(self).__name__, self.verbose)
        seeds = draw_seeds(self.random_state, size)[n_kept:]
        train = self._train_trees if self._has_our_trees() else self._train_others
        trained = train(rows, keys, seeds, progress)
        carry = Bags(**self.bags_).carried_over if n_kept else Bags.empty
        bags = carry(keys, rows.weight).extended([pack(times > 0) for *_, times in trained])
        # New lists, so that a fit that fails leaves the old ones whole.
        self.estimators_ = self.estimators_ + [member for member, *_ in trained]
        self.estimators_features_ = self.estimators_features_ + [one[1] for one in trained]
        self.draws_ = (self.draws_ if n_kept else []) + [times for *_, times in trained]
        self.bags_ = bags._asdict()
        votes = self._out_of_bag(rows.X, bags.bits)
        self._record(self._measure_training_rows(rows, votes), "")
        self._keep_out_of_bag(votes)
        progress.say(self.certificate_)
        return self

    @property
    def estimators_samples_(self) -> list[Array]:
        """For each member the rows that it drew, with repeats."""
        check_is_fitted(self)
        return [np.arange(len(times)).repeat(times.astype(np.int64)) for times in self.draws_]

    def _train_trees(
        self, rows: Rows, keys: Array, seeds: list[int], progress: Progress
    ) -> list[Trained]:
        with thread_pool(self.n_jobs) as workers:
            trainer, finished = TreeTrainer(self, rows, workers), itertools.count(1)
            sampler = BagSampler(self, rows, trainer.bins.codes)

            def train(seed: int) -> Trained:
                times, weight, features = sampler.draw(seed)
                repeats = None if self.bootstrap or times.max() == 1 else times
                tree = trainer.train(weight, features, seed, repeats)
                progress.update(f"{next(finished)} of {len(seeds)} members")
                return tree, features, _compact(times)

            return workers.map(train, seeds)

    def _train_others(
        self, rows: Rows, keys: Array, seeds: list[int], progress: Progress
    ) -> list[Trained]:
        """In processes, if at all: other libraries' fits need not be safe in threads."""
        sampler, y, trained = BagSampler(self, rows, keys[None]), self._as_given(rows.y), []
        jobs = (delayed(_train)(self.estimator_, rows.X, y, sampler.draw(s), s) for s in seeds)
        n_processes = None if self.n_jobs is None else thread_count(self.n_jobs)
        for result in Parallel(n_processes, return_as="generator")(jobs):
            trained.append(result)
            progress.update(f"{len(trained)} of {len(seeds)} members")
        return trained

    def _values_of(self, member: Any, features: Array, X: Data) -> Array:
        classes = self.classes_ if is_classifier(self) else None
        return member_values(member, take_columns(X, features), classes)

    def _each_member_values(self, X: Data) -> Iterator[Array]:
        """Each member's targets or class probabilities, for the caller's rows."""
        X = self._table(X)
        for member, features in self._members():
            if self._has_our_trees():
                yield member._mean_value(take_columns(X, features))
            else:
                yield self._values_of(member, features, X)

    def _mean_value(self, X: Data) -> Array:
        total = np.zeros((X.shape[0], self._n_values()))
        if self._has_our_trees():
            trees = trees_of(self.estimators_, self.estimators_features_)
            with thread_pool(self.n_jobs) as workers:
                predictor.add_values(trees, X, total, workers)
        else:
            for member, features in self._members():
                total += self._values_of(member, features, X)
        return total / len(self.estimators_)

    def _out_of_bag(self, X: Data, bits: Array) -> Votes:
        if self._has_our_trees():
            trees = trees_of(self.estimators_, self.estimators_features_)
            with thread_pool(self.n_jobs) as workers:
                return predictor.vote(trees, X, workers, bits)
        voters, total = np.zeros(X.shape[0]), np.zeros((X.shape[0], self._n_values()))
        for (member, features), drawn in zip(self._members(), bits, strict=True):
            unseen = np.flatnonzero(np.unpackbits(~drawn, count=len(voters), bitorder="little"))
            if len(unseen):
                total[unseen] += self._values_of(member, features, take_rows(X, unseen))
                voters[unseen] += 1
        with np.errstate(invalid="ignore"):
            return Votes(voters, total / voters[:, None], spread=np.empty(0))

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        rows, bags = self._reread(X, y, sample_weight), Bags(**self.bags_)
        keys = table_keys(rows)
        if fingerprint(keys, rows.weight) != fingerprint(bags.keys, bags.weight):
            return self._measure(rows.y, self._mean_value(rows.X), rows.weight, "given")
        votes = self._out_of_bag(rows.X, bags.reordered(keys, rows.weight))
        return self._measure_training_rows(rows, votes)

    def _measure_training_rows(self, rows: Rows, votes: Votes) -> Certificate:
        judged = np.where(votes.voters > 0, rows.weight, 0)
        if judged.any():
            note = caveats(Bags(**self.bags_), rows, votes, "member")
            return self._measure(rows.y, votes.mean, judged, "out-of-bag", **note)
        return self._measure(rows.y, self._mean_value(rows.X), rows.weight, "in-sample")

    def _measure(
        self, y: Array, values: Array, weight: Array, source: Source, **details: Any
    ) -> Certificate:
        if is_classifier(self):
            return accuracy_estimate(values.argmax(axis=1) == y, weight, source, **details)
        return r2_estimate(y, values, weight, source, **details)

    def _keep_out_of_bag(self, votes: Votes) -> None:
        name = "oob_decision_function_" if is_classifier(self) else "oob_prediction_"
        if self.certificate_.details["source"] == "out-of-bag":
            mean = votes.mean.clip(0, 1) if is_classifier(self) else self._as_given(votes.mean)
            self.__dict__.update({name: mean, "oob_score_": self.certificate_.value})
        elif self.oob_score:
            raise ValueError(
                "oob_score needs rows that a member did not draw. Use bootstrap=True, more "
                "members, or a smaller max_samples."
            )
        else:
            for stale in (name, "oob_score_"):
                self.__dict__.pop(stale, None)

    def _check_state(self) -> None:
        super()._check_state()
        check_bags(getattr(self, "bags_", None), len(self.estimators_))
        draws = getattr(self, "draws_", None)
        if not isinstance(draws, list) or len(draws) != len(self.estimators_):
            raise ValueError("draws_ does not have one entry for each member")


def _train(template: Any, X: Data, y: Array, bag: Bag, seed: int) -> Trained:
    return *train_other(template, X, y, bag.weight, bag.features, seed), _compact(bag.times)


def _compact(times: Array) -> Array:
    return times.astype(np.min_scalar_type(int(times.max())))
