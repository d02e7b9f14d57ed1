"""Growing a forest, and measuring it on the rows that each tree left out."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.utils import Bunch

from tightfit.core.fingerprint import fingerprint, row_keys
from tightfit.core.parameters import check_flag, check_integer
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.trees.binning import BYTE_BINS, BinnedColumns
from tightfit.trees.cart.base import Rows, TreeModel, draw_seeds
from tightfit.trees.cart.grower import CartGrower
from tightfit.trees.cart.settings import optional_count
from tightfit.trees.cart.structure import FittedTrees
from tightfit.trees.forest.bootstrap import Bags, Bootstrap, check_bags, draws_per_tree, pack
from tightfit.trees.forest.builder import ForestBuilder
from tightfit.trees.forest.out_of_bag import Shuffled, caveats
from tightfit.trees.predictor import Votes, leaves, vote

# With `max_bins="auto"`, up to this many rows are split exactly.
_EXACT_ROWS = 10_000
_ROWS_IN_CACHE = 40_000
_PILOT_DEPTH = 14


class Forest(TreeModel):
    """Trees on bootstrap samples, with columns drawn at each node."""

    n_estimators: int
    bootstrap: bool
    oob_score: Any
    random_state: Any
    verbose: int
    warm_start: bool
    max_samples: float | None
    max_bins: int | str | None
    bags_: dict[str, Array]

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Grow the trees. X may have gaps and categorical columns."""
        n_trees = check_integer("n_estimators", self.n_estimators, at_least=1)
        self._check_sampling()
        warm = check_flag("warm_start", self.warm_start) and hasattr(self, "nodes_")
        n_kept = self._fitted_trees().trees.n_trees if warm else 0
        if n_trees < n_kept:
            raise ValueError(f"n_estimators is {n_trees}, but warm_start keeps {n_kept} trees.")
        rows = self._read(X, y, sample_weight, reset=not warm)
        keys, progress = row_keys(rows.X, rows.y), Progress(type(self).__name__, self.verbose)
        with self._pool() as workers:
            builder, seeds = ForestBuilder(n_trees), draw_seeds(self.random_state, n_trees)[n_kept:]
            bags = Bags.empty(keys, rows.weight)
            if warm:
                bags = Bags(**self.bags_).carried_over(keys, rows.weight)
                builder.add(0, self._fitted_trees())
            grow_tree = self._tree_grower(rows, workers)

            def plant(number: int) -> Array:
                grown, drawn = grow_tree(seeds[number])
                builder.add(warm + number, grown)
                progress.update(f"tree {n_kept + number + 1} of {n_trees}")
                return pack(drawn)

            bags = bags.extended(workers.map(plant, range(len(seeds))))
            self.nodes_ = builder.result().to_state()
            votes = vote(self._fitted_trees().trees, rows.X, workers, bags.bits)
        self.bags_ = bags._asdict()
        self.fingerprint_ = fingerprint(keys, rows.weight)
        self._record(self._measure_training_rows(rows, votes), "")
        self._keep_out_of_bag(rows, votes)
        progress.say(self.certificate_)
        return self

    def apply(self, X: Data) -> Array:
        """The number of each row's leaf in each tree."""
        return self._leaves(X)

    def oob_permutation_importance(
        self,
        X: Data,
        y: Data,
        sample_weight: Data = None,
        *,
        n_repeats: int = 5,
        random_state: Any = None,
    ) -> Any:
        """How far the out-of-bag score falls when each column is shuffled.

        It needs the training rows, in any order. The result has `importances` (columns by repeats),
        `importances_mean` and `importances_std`.
        """
        seeds = draw_seeds(random_state, check_integer("n_repeats", n_repeats, at_least=1))
        trees, rows = self._fitted_trees().trees, self._read(X, y, sample_weight, reset=False)
        bits = self._bits_for(rows)
        if bits is None:
            raise ValueError("Out-of-bag importances need the rows and weights that fit was given.")
        with self._pool() as workers:
            votes = vote(trees, rows.X, workers, bits)
            weight = rows.weight * (votes.voters > 0)
            if not weight.any():
                raise ValueError("No row is out of bag. Use bootstrap=True, and more trees.")
            intact = self._measure(rows.y, votes.mean, weight, "out-of-bag").value
            falls = np.zeros((self.n_features_in_, len(seeds)))
            for j in np.unique(trees.feature[trees.left > 0]).tolist():
                for repeat, seed in enumerate(seeds):
                    mean = vote(trees, Shuffled(rows.X, j, rows.weight, seed), workers, bits).mean
                    falls[j, repeat] = intact - self._measure(rows.y, mean, weight, "given").value
        return Bunch(
            importances=falls,
            importances_mean=falls.mean(axis=1),
            importances_std=falls.std(axis=1),
        )

    def _check_sampling(self) -> None:
        if not callable(self.oob_score):
            check_flag("oob_score", self.oob_score)
        if not check_flag("bootstrap", self.bootstrap):
            for name, asked in (("oob_score", self.oob_score), ("max_samples", self.max_samples)):
                if asked:
                    raise ValueError(f"{name} needs bootstrap=True.")

    def _tree_grower(
        self, rows: Rows, workers: Workers
    ) -> Callable[[int], tuple[FittedTrees, Array]]:
        """A function from a seed to a tree, and a mask of the rows that it drew."""
        settings, counts = self._settings(rows), rows.counts()
        n_draws = draws_per_tree(self.max_samples, counts)
        if isinstance(self.max_bins, str) and self.max_bins == "auto":
            bins = self._bins(rows, None if counts.sum() <= _EXACT_ROWS else BYTE_BINS, workers)
        else:
            bins = self._bins(rows, optional_count("max_bins", self.max_bins, 2), workers)
        order = self._cache_friendly_order(rows, bins, workers)
        # From here on the rows are in that order, and X itself is not read.
        bins, original = bins._replace(codes=bins.codes.take(order, axis=1)), np.argsort(order)
        rows = rows._replace(y=rows.y[order], weight=rows.weight[order])
        grower, emphasis = (
            CartGrower(bins, self._targets(rows), settings, workers),
            self._class_weighted(rows),
        )
        sampler = Bootstrap(bins.codes, rows.y, emphasis, n_draws) if self.bootstrap else None
        repeats = counts[order] if sampler is None and counts.max() > 1 else None

        def grow_tree(seed: int) -> tuple[FittedTrees, Array]:
            weight = emphasis if sampler is None else self._rebalanced(sampler.draw(seed), rows)
            return grower.grow(weight, repeats, seed), (weight > 0)[original]

        return grow_tree

    def _cache_friendly_order(self, rows: Rows, bins: BinnedColumns, workers: Workers) -> Array:
        """Rows in the order of a pilot tree's leaves, so that a node's rows share cache lines."""
        if len(rows.y) < _ROWS_IN_CACHE:
            return np.arange(len(rows.y))
        settings = dataclasses.replace(self._settings(rows), max_depth=_PILOT_DEPTH)
        pilot = CartGrower(bins, self._targets(rows), settings, workers).grow(rows.weight, None, 0)
        return np.argsort(leaves(pilot.trees, rows.X, workers)[:, 0], kind="stable")

    def _rebalanced(self, times: Array, rows: Rows) -> Array:
        """A tree's weights, given how often each row was drawn."""
        return times

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        rows = self._read(X, y, sample_weight, reset=False)
        bits = self._bits_for(rows)
        if bits is None:
            return self._measure(rows.y, self._mean_value(rows.X), rows.weight, "given")
        with self._pool() as workers:
            votes = vote(self._fitted_trees().trees, rows.X, workers, bits)
        return self._measure_training_rows(rows, votes)

    def _bits_for(self, rows: Rows) -> Array | None:
        """Which of these rows each tree drew, or None unless they are the training rows."""
        keys = row_keys(rows.X, rows.y)
        if fingerprint(keys, rows.weight) != self.fingerprint_:
            return None
        return Bags(**self.bags_).reordered(keys, rows.weight)

    def _measure_training_rows(self, rows: Rows, votes: Votes) -> Certificate:
        weight = rows.weight * (votes.voters > 0)
        if not weight.any():
            return self._measure(rows.y, self._mean_value(rows.X), rows.weight, "in-sample")
        note = caveats(Bags(**self.bags_), rows, votes, "tree")
        return self._measure(rows.y, votes.mean, weight, "out-of-bag", **note)

    def _keep_out_of_bag(self, rows: Rows, votes: Votes) -> None:
        for name in [name for name in vars(self) if name.startswith("oob_") and name.endswith("_")]:
            delattr(self, name)
        judged = (votes.voters > 0) & (rows.weight > 0)
        if judged.any() or self.oob_score:
            self.oob_score_ = self.certificate_.value if judged.any() else np.nan
            truth = self._keep_votes(rows, votes, judged)
            if callable(self.oob_score) and judged.any():
                self.oob_score_ = self.oob_score(truth, self._decide(votes.mean[judged]))

    def _keep_votes(self, rows: Rows, votes: Votes, judged: Array) -> Array:
        """Keep the out-of-bag predictions. Returns y of the judged rows, as the user gave it."""
        raise NotImplementedError

    def _check_state(self) -> None:
        super()._check_state()
        check_bags(getattr(self, "bags_", None), self._fitted_trees().trees.n_trees)
