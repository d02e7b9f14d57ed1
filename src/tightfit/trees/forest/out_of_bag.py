"""What forests and bagging share: members on samples, each judged on the rows that it left out."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier

from tightfit.core.data import TrainingData, draw_seeds
from tightfit.core.parameters import COUNT, FLAG, NONE, POSITIVE
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import effective_rows
from tightfit.trees.base import TreeModel
from tightfit.trees.forest.bootstrap import Bags
from tightfit.trees.predictor import Votes, vote

_COPIES_TO_MENTION = 0.01
CALIBRATION_LAYOUT = {
    "floor": (np.float64, "targets"),
    "errors": (np.float64, "rows", "targets"),
    "ranks": (np.float64, "rows", "targets"),
}


@dataclass(eq=False, repr=False, kw_only=True)
class BaggedModel(TreeModel):
    """`bags_` records which rows each member drew, so no draw ever has to be repeated."""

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

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit each member to its own sample. A row's chance of being drawn follows its weight."""
        size = vars(self)["n_estimators"]
        n_kept = len(self.bags_["bits"]) if self.warm_start and "bags_" in vars(self) else 0
        if size < n_kept:
            raise ValueError(
                f"n_estimators is {size}, but warm_start keeps {n_kept} {self._member}s."
            )
        data = self._training_data(X, y, sample_weight, reset=not n_kept)
        progress = Progress(type(self).__name__, self.verbose)
        drawn = self._add_members(
            data, n_kept, draw_seeds(self.random_state, size)[n_kept:], progress
        )
        start = Bags(**self.bags_).carried_over if n_kept else Bags.empty
        bags = start(data.keys, data.sample_weight).extended(drawn)
        self.bags_: dict[str, Array] = bags._asdict()
        self.fingerprint_, votes = data.fingerprint, self._votes(data.X, bags.bits)
        certificate = self._measure_training_rows(data, votes)
        for name in [name for name in vars(self) if name.startswith("oob_") and name.endswith("_")]:
            delattr(self, name)
        if certificate.details["source"] == "out-of-bag":
            self.oob_score_ = certificate.value
            self._keep_out_of_bag(data, votes, (votes.voters > 0) & (data.weight > 0))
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
        """Fit a member for each seed. Returns the rows that each drew, as packed bits."""
        raise NotImplementedError

    def _votes(self, X: Data, in_bag: Array | None) -> Votes:
        with self._pool() as workers:
            return vote(self._trees(), X, workers, in_bag)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        data = self._training_data(X, y, sample_weight, reset=False)
        if data.fingerprint != self.fingerprint_:
            return self._measure(data, self._mean_values(data.X), "given")
        return self._measure_training_rows(data, self._votes(data.X, self._in_bag(data)))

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
                f"drew. That happens with few {self._member}s, and to rows or classes of great "
                "weight."
            )
        keys = np.sort(self.bags_["keys"][self.bags_["weight"] > 0])
        repeats = np.pad(keys[1:] == keys[:-1], 1)
        if (share := np.mean(repeats[1:] | repeats[:-1])) >= _COPIES_TO_MENTION:
            sentences.append(
                f"{share:.0%} of the rows have an exact copy: unless by chance, that flatters it."
            )
        return self._measure(data, votes.mean, "out-of-bag", judged)._with(note=" ".join(sentences))

    def _keep_out_of_bag(self, data: TrainingData, votes: Votes, judged: Array) -> None:
        if is_classifier(self):
            self.oob_decision_function_ = votes.mean.clip(0, 1)
        else:
            self.oob_prediction_ = self._as_given(votes.mean)
        if callable(self.oob_score):
            truth = self._as_given(data.y[judged])
            self.oob_score_ = self.oob_score(truth, self._predictions(votes.mean[judged]))


def calibrate(y: Array, mean: Array, spread: Array, weight: Array) -> dict[str, Array]:
    """Out-of-bag errors in units of the trees' spread, sorted, with their running weight.

    The floor under the spread keeps a row on which all trees agree from claiming certainty.
    """
    error, share = np.abs(y - mean), weight / weight.sum()
    floor = share @ error / 4
    scaled = np.divide(error, spread + floor, out=np.zeros_like(error), where=error > 0)
    order = scaled.argsort(axis=0)
    return {
        "floor": floor,
        "errors": np.take_along_axis(scaled, order, axis=0),
        "ranks": np.cumsum(share[order], axis=0) * effective_rows(weight),
    }


def half_widths(calibration: dict[str, Array], spread: Array, level: float) -> Array:
    """The conformal rule: of n errors take that of rank ⌈(n + 1)·level⌉."""
    errors, ranks = calibration["errors"], calibration["ranks"]
    reached = ranks >= (ranks[-1] + 1) * level * (1 - 1e-9)
    if not reached[-1].all():
        raise ValueError(
            f"An interval at level {level:g} needs {math.ceil(level / (1 - level) * (1 - 1e-9)):,} "
            f"out-of-bag rows, and this forest has {ranks[-1, 0]:,.0f}."
        )
    multiple = errors[reached.argmax(axis=0), np.arange(errors.shape[1])]
    return np.asarray(multiple * (spread + calibration["floor"]))
