"""Run a part of the sweep while tuning. scikit-learn's figures are kept from run to run."""

import argparse
import pickle

from benchmarks.datasets import cache_folder
from benchmarks.report import Options, tables
from benchmarks.sweep import run_cases, summary
from benchmarks.sweep.measure import Costs, measure
from benchmarks.sweep.models import MODELS, SHAPES, Model


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="a class's name")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--again", action="store_true", help="time scikit-learn again")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - {model.name for model in MODELS}:
        parser.error(f"the sweep has no {', '.join(sorted(unknown))}")

    def costs(model: Model, shape: str, ours: bool) -> Costs:
        if ours:
            return measure(model, shape, True, 1.0)
        kept = cache_folder() / f"sweep-{model.name}-{shape}.pickle"
        if arguments.again or not kept.exists():
            kept.write_bytes(pickle.dumps(measure(model, shape, False, 1.0)))
        return pickle.loads(kept.read_bytes())

    models = [model for model in MODELS if model.name in (arguments.models or [model.name])]
    print(tables([summary(run_cases(models, arguments.shapes, costs))], Options()))


if __name__ == "__main__":
    main()
