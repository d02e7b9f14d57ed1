"""Ordinary calls: every estimator that scikit-learn also has, at default settings."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn import linear_model, svm
from sklearn.model_selection import GridSearchCV

import tightfit
from benchmarks.budget import broken
from benchmarks.race import Race, Split, fitting
from benchmarks.report import Options, Row, say
from benchmarks.sweep.models import MODELS, SHAPES, Model
from benchmarks.sweep.shapes import split

if TYPE_CHECKING:
    from benchmarks.sweep.measure import Costs

# The means are over these shapes. The worst case is over all.
_ORDINARY = SHAPES[:5]
_TARGETS = {"fit": 3, "batch": 2, "one row": 2}
_FREE_BYTES = 50e6


@dataclass(frozen=True)
class Case:
    """One model on one shape, as both libraries did it."""

    name: str
    shape: str
    ours: "Costs"
    peer: "Costs"

    @property
    def ratios(self) -> dict[str, float]:
        """The peer's times over ours. Where the peer fails there is nothing to compare."""
        if self.peer.error:
            return {}
        # A neighbours model may leave its work until it is asked.
        lazy = self.name.startswith("KNeighbors")
        ours, peer = (
            (costs.fit + (costs.batch if lazy else 0), costs.batch, costs.one_row)
            for costs in (self.ours, self.peer)
        )
        ratios = zip(_TARGETS, np.divide(peer, ours).tolist(), strict=True)
        return {work: ratio for work, ratio in ratios if not math.isnan(ratio)}

    @property
    def faults(self) -> list[str]:
        ours, peer = self.ours.quality, self.peer.quality
        # These stop short by design, or have no proof to give where the classes overlap.
        must_certify = not self.name.startswith(("SGD", "Perceptron", "AdaBoost"))
        return broken(
            {
                self.ours.error: bool(self.ours.error),
                "slower": min(self.ratios.values(), default=1) < 1,
                "memory": self.ours.memory > np.maximum(2 * self.peer.memory, _FREE_BYTES),
                "lower score": ours.score < peer.score - 2 * math.hypot(ours.error, peer.error),
                "not certified": ours.status in ("refuted", "undecided") and must_certify,
            }
        )

    def __str__(self) -> str:
        def words(costs: "Costs") -> str:
            times = "/".join(f"{1e3 * t:.4g}" for t in (costs.fit, costs.batch, costs.one_row))
            figures = f"{times} ms, {costs.memory / 1e6:.0f} MB, score {costs.quality.score:.3f}"
            return costs.error or figures

        ratios = " ".join(f"{work} {ratio:.2f}" for work, ratio in self.ratios.items())
        faults = f" ! {', '.join(self.faults)}" if self.faults else ""
        return (
            f"{self.name} {self.shape}: {ratios} [{words(self.ours)} | {words(self.peer)}]{faults}"
        )


def run_cases(
    models: Sequence[Model], shapes: Sequence[str], measure: Callable[[Model, str, bool], "Costs"]
) -> list[Case]:
    """Measure each model on those of the shapes that suit it, and say how each went."""
    cases = []
    for model in models:
        for shape in (shape for shape in shapes if shape in model.shapes.split()):
            costs = [measure(model, shape, ours) for ours in (True, False)]
            cases.append(Case(model.name, shape, *costs))
            say(str(cases[-1]))
    return cases


def summary(cases: Sequence[Case]) -> Row:
    """The geometric mean and the worst case of each kind of work, against their targets."""
    cells, faults = {"sweep": f"{len(cases)} cases"}, []
    for work, target in _TARGETS.items():
        timed = [case for case in cases if work in case.ratios]
        usual = [case.ratios[work] for case in timed if case.shape in _ORDINARY]
        if not usual:
            continue
        mean = geometric_mean(usual) if min(usual) > 0 else 0
        worst = min(timed, key=lambda case, work=work: case.ratios[work])
        least = math.floor(100 * worst.ratios[work]) / 100
        cells[work] = f"{mean:.2f}×; worst {least:.2f}×, {worst.name} {worst.shape}"
        faults += broken({f"mean {work}": mean < target})
    for fault in sorted({fault for case in cases for fault in case.faults}):
        faults.append(f"{fault} in {sum(fault in case.faults for case in cases)}")
    return Row(cells, faults)


def matrix(cases: Sequence[Case]) -> str:
    """A Markdown table of models by shapes. A cell has the ratios for fit, batch and one row."""
    cells = {(case.name, case.shape): _cell(case) for case in cases}
    names = dict.fromkeys(case.name for case in cases)
    lines = [["model", *SHAPES], ["---"] * (len(SHAPES) + 1)]
    lines += [[name, *(cells.get((name, shape), "") for shape in SHAPES)] for name in names]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(case: Case) -> str:
    def shown(ratio: float) -> str:
        text = f"{ratio:.0f}" if ratio >= 10 else f"{math.floor(10 * ratio) / 10:.1f}"
        return text if ratio >= 1 else f"**{text}**"

    others = [fault for fault in case.faults if fault != "slower"]
    figures = " / ".join(map(shown, case.ratios.values())) or "the peer fails"
    return figures + f" (**{', '.join(others)}**)" * bool(others)


class Sweep:
    """The whole sweep as one benchmark. It prints its table of cases before the summary."""

    name = "sweep"
    work = "every estimator that scikit-learn has, on each shape that suits it"

    def run(self, options: Options) -> Row:
        # Importing this starts Numba, which listing the benchmarks should not wait for.
        from benchmarks.sweep.measure import Costs, measure

        def costs(model: Model, shape: str, ours: bool) -> Costs:
            wanted = ours or options.peers
            return measure(model, shape, ours, options.scale) if wanted else Costs(error="skipped")

        cases = run_cases(MODELS, SHAPES, costs)
        print(matrix(cases), end="\n\n")
        row = summary(cases)
        return Row(row.cells, row.faults, complete=options.peers)


def _grid_search(name: str, peer: Any, parameter: str) -> Race:
    def data(_scale: float) -> Split:
        return split(Model(name, "medium", {"medium": 625}), "medium", classes=parameter == "C")

    def search(make: Any) -> GridSearchCV:
        return GridSearchCV(make(), {parameter: np.logspace(-2, 2, 10)}, cv=5)

    return Race(
        f"sweep-grid-{name.lower()}",
        f"`GridSearchCV` of ten values of {parameter}, 5 folds of 500 rows",
        data,
        fitting(lambda: search(getattr(tightfit, name))),
        {"scikit-learn": fitting(partial(search, peer))},
        target=1.5,
    )


BENCHMARKS: list[Race | Sweep] = [
    Sweep(),
    _grid_search("Ridge", linear_model.Ridge, "alpha"),
    _grid_search("LogisticRegression", linear_model.LogisticRegression, "C"),
    _grid_search("SVC", svm.SVC, "C"),
]
