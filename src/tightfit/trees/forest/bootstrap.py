"""What forests and bagging share: members on samples, each judged on the rows that it left out."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import TrainingData, draw_seeds
from tightfit.core.estimator import warn
from tightfit.core.parameters import COUNT, FLAG, NONE, POSITIVE
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.trees.base import TreeModel
from tightfit.trees.nodes import check_arrays
from tightfit.trees.predictor import Votes, vote

# Past this many draws for each row, it is faster to draw each row's count.
_MOST_DRAWS = 16
_COPIES_TO_MENTION = 0.01
_BAGS_LAYOUT = {
    "keys": (np.uint64, "rows"),
    "weight": (np.float64, "rows"),
    "bits": (np.uint8, "trees", "bytes"),
    "forgot": (np.bool_, "trees"),
}
# A larger share would judge heavy rows by more members, but cost a rare class some recall.
_LEAST_OUT_OF_BAG = 0.1


class Bootstrap:
    """Draws from the rows in `order` with replacement, with chances in proportion to `weight`.

    A row of r times the mean weight is missed by a share e^(−r) of the samples, so a heavy one
    would never be out of bag. With `withhold` it is kept out of as many more samples as make up a
    tenth of them, and is drawn more often in the rest.
    """

    def __init__(
        self, order: Array, weight: Array, max_samples: float | None, *, withhold: bool = True
    ) -> None:
        self._order, self._n_rows = order, len(weight)
        self._n_draws = sample_size(max_samples, len(order))
        relative = weight[order] / weight.max()
        one_by_one = relative.min() == 1 and self._n_draws <= _MOST_DRAWS * len(order)
        self._chance = None
        if not one_by_one:
            shortfall = np.maximum(_LEAST_OUT_OF_BAG - np.exp(-relative / relative.mean()), 0)
            self._withheld = withhold * shortfall
            self._chance = relative / (1 - self._withheld)

    def draw(self, seed: int) -> Array:
        """How often each row is drawn, as integers."""
        random, times = np.random.default_rng(seed), np.zeros(self._n_rows, np.int64)
        if self._chance is None:
            drawn = random.integers(len(self._order), size=self._n_draws)
            times[self._order] = np.bincount(drawn, minlength=len(self._order))
        else:
            chance = self._chance * (random.random(len(self._order)) >= self._withheld)
            times[self._order] = random.multinomial(self._n_draws, chance / chance.sum())
        return times


def sample_size(wanted: float | None, available: int) -> int:
    """A number of rows or columns, given as a count, as a share, or as None for all."""
    return int(wanted if isinstance(wanted, Integral) else max(1, (wanted or 1) * available))


class Bags(NamedTuple):
    """The training rows' keys and weights, and for each tree a bit for each row that it drew.

    `forgot` marks the trees that, before a warm start, drew rows which are no longer among these.
    """

    keys: Array
    weight: Array
    bits: Array
    forgot: Array

    def reordered(self, keys: Array, weight: Array) -> Array:
        """`bits` for the same rows in another order. Copies of a row are matched one to one."""
        stored, given = _in_key_order(self.keys, self.weight), _in_key_order(keys, weight)
        wanted, known = keys[given], self.keys[stored]
        copy = np.arange(len(given)) - np.searchsorted(wanted, wanted)
        last = np.searchsorted(known, wanted, "right") - 1
        source = np.zeros(len(keys), np.int64)
        source[given] = stored[np.minimum(np.searchsorted(known, wanted) + copy, last)]
        return np.array([pack(self._unpacked(bits)[source]) for bits in self.bits])

    def carried_over(self, keys: Array, weight: Array) -> "Bags":
        """For any rows. One that may be a row that a tree drew, edited or not, counts as drawn."""
        if np.array_equal(keys, self.keys):
            return self._replace(weight=weight)
        new, dropped = ~np.isin(keys, self.keys), ~np.isin(self.keys, keys)
        bits, forgot = [], self.forgot.copy()
        for t, drawn in enumerate(map(self._unpacked, self.bits)):
            forgot[t] |= (drawn & dropped).any()
            bits.append(pack(np.isin(keys, self.keys[drawn]) | (new & forgot[t])))
        return Bags(keys, weight, np.array(bits), forgot)

    def _unpacked(self, bits: Array) -> Array:
        return np.unpackbits(bits, count=len(self.keys), bitorder="little").view(bool)


def narrowed(times: Array) -> Array:
    """Counts of draws in the smallest type that holds them."""
    return times.astype(np.min_scalar_type(times.max()))


def pack(drawn: Array) -> Array:
    """One bit for each row."""
    return np.packbits(drawn, bitorder="little")


def _in_key_order(keys: Array, weight: Array) -> Array:
    order = np.lexsort((weight, keys))
    return np.asarray(order[weight[order] > 0])


@dataclass(eq=False, repr=False, kw_only=True)
class BaggedModel(TreeModel):
    """Members that each record which rows they drew, so that no draw has to be repeated.

    Parameters
    ----------
    bootstrap : bool
        Whether each member gets its own sample of the rows, drawn with replacement.
    max_samples : int, float or None
        The size of a sample, as a count or as a share of the rows. None is as many as there are.
    oob_score : bool
        Whether to insist on an out-of-bag score. It is computed whenever some rows are out of bag.

    Attributes
    ----------
    oob_score_ : float
        The accuracy or R² of each row's prediction by the members that did not draw it.
    estimators_samples_ : list of ndarray
        For each member the rows that it drew, with repeats.
    draws_, bags_ : list of ndarray, dict
        The same draws as counts and as bits, which `verify` and `warm_start` read.
    """

    bootstrap: bool = True
    max_samples: float | None = None
    oob_score: Any = False
    warm_start: bool = False
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    _member = "member"
    _parameter_rules: ClassVar = {
        "n_estimators": COUNT,
        "bootstrap": FLAG,
        "max_samples": POSITIVE | NONE,
        "oob_score": FLAG,
    }

    @property
    def estimators_samples_(self) -> list[Array]:
        """For each member the rows that it drew, with repeats. A format-1 forest has none."""
        check_is_fitted(self)
        return [np.arange(len(t), dtype=np.int32).repeat(t.astype(np.int64)) for t in self.draws_]

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit each member to its own sample. A row's chance of being drawn follows its weight."""
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Data, y: Data, sample_weight: Data, **options: Any) -> Self:
        size = vars(self)["n_estimators"]
        n_kept = len(self.bags_["bits"]) if self.warm_start and "bags_" in vars(self) else 0
        if size < n_kept:
            kept = f"{n_kept} {self._member}s"
            raise ValueError(f"n_estimators is {size}, but warm_start keeps {kept}.")
        if size == n_kept:
            warn(f"warm_start fits no new {self._member} unless n_estimators is raised.")
        data = self._training_data(X, y, sample_weight, reset=not n_kept)
        progress = Progress(type(self).__name__, self.verbose)
        seeds = draw_seeds(self.random_state, size)[n_kept:]
        draws = self._add_members(data, n_kept, seeds, progress, **options)
        drawn, forgot = [pack(times > 0) for times in draws], np.zeros(size, bool)
        if not n_kept or "draws_" in vars(self):
            self.draws_: list[Array] = (self.draws_ if n_kept else []) + draws
        if n_kept:
            old = Bags(**self.bags_).carried_over(data.keys, data.sample_weight)
            drawn, forgot[:n_kept] = [*old.bits, *drawn], old.forgot
        bags = Bags(data.keys, data.sample_weight, np.array(drawn), forgot)
        self.bags_: dict[str, Array] = bags._asdict()
        self.fingerprint_, votes = data.fingerprint, self._votes(data.X, bags.bits)
        certificate = self._measure_training_rows(data, votes)
        for name in [name for name in vars(self) if name.startswith("oob_") and name.endswith("_")]:
            delattr(self, name)
        if certificate.details["source"] == "out-of-bag":
            self.oob_score_ = certificate.value
            self._keep_out_of_bag(data, votes, (votes.voters > 0) & (data.weight > 0))
            if self.oob_score and certificate.details["rows"] < data.n_rows:
                warn(f"Some rows have no out-of-bag prediction. Use more {self._member}s.")
        elif self.oob_score:
            raise ValueError(
                f"oob_score needs rows that a {self._member} did not draw. Use bootstrap=True, "
                f"more {self._member}s, or a smaller max_samples."
            )
        self._record(certificate)
        progress.say(certificate)
        return self

    def _add_members(
        self, data: TrainingData, n_kept: int, seeds: list[int], progress: Progress
    ) -> list[Array]:
        """Fit a member for each seed. Returns how often each drew each row."""
        raise NotImplementedError

    def _votes(self, X: Data, in_bag: Array | None) -> Votes:
        trees = self._trees()
        with self._pool(X.shape[0] * trees.n_trees) as workers:
            return vote(trees, X, workers, in_bag)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        data = self._training_data(X, y, sample_weight, reset=False)
        if data.fingerprint == self.fingerprint_:
            return self._measure_training_rows(data, self._votes(data.X, self._in_bag(data)))
        learnt = np.isin(data.keys, self.bags_["keys"][self.bags_["weight"] > 0])
        share = np.average(learnt, weights=data.sample_weight)
        note = f"{share:.0%} of them also occur in training: unless by chance, that flatters it."
        found = self._measure(data, self._mean_values(data.X), "given")
        return found._with(note=note) if share >= _COPIES_TO_MENTION else found

    def _in_bag(self, data: TrainingData) -> Array:
        """Which of the training rows, in this order, each member drew."""
        return Bags(**self.bags_).reordered(data.keys, data.sample_weight)

    def _measure_training_rows(self, data: TrainingData, votes: Votes) -> Certificate:
        judged, sentences = votes.voters > 0, []
        if not data.weight[judged].any():
            return self._measure(data, self._mean_values(data.X), "in-sample")
        if unjudged := np.count_nonzero(data.weight[~judged]):
            sentences.append(
                f"It leaves out {unjudged:,} of {data.n_rows:,} rows, which every {self._member} "
                f"drew or may have drawn. More {self._member}s would leave out fewer."
            )
        keys = np.sort(self.bags_["keys"][self.bags_["weight"] > 0])
        repeats = np.pad(keys[1:] == keys[:-1], 1)
        if (share := np.mean(repeats[1:] | repeats[:-1])) >= _COPIES_TO_MENTION:
            sentences.append(
                f"{share:.0%} of the rows have an exact copy: unless by chance, that flatters it."
            )
        return self._measure(data, votes.mean, "out-of-bag", judged)._with(note=" ".join(sentences))

    def _keep_out_of_bag(self, data: TrainingData, votes: Votes, judged: Array) -> None:
        if self._has_several_labels():
            self.oob_decision_function_ = self._stacked(votes.mean.clip(0, 1)).swapaxes(1, 2).copy()
        elif self._classifies:
            self.oob_decision_function_ = votes.mean.clip(0, 1)
        else:
            self.oob_prediction_ = self._as_given(votes.mean)
        if callable(self.oob_score):
            truth = self._as_given(data.y[judged])
            self.oob_score_ = self.oob_score(truth, self._predictions(votes.mean[judged]))

    def _check_bags(self, n_members: int) -> None:
        check_arrays(self.bags_, "bags_", _BAGS_LAYOUT, trees=n_members)
        keys, weight, bits, _ = Bags(**self.bags_)
        if bits.shape[1] != -(-len(keys) // 8) or not (weight > 0).any():
            raise ValueError("bags_ does not have a bit for each training row")
        draws = vars(self).get("draws_", [None] * n_members)
        if not isinstance(draws, list) or len(draws) != n_members:
            raise ValueError("draws_ does not have an entry for each member")
        if not isinstance(self.fingerprint_, str):
            raise ValueError("fingerprint_ is not text")
