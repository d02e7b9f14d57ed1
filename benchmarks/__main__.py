"""Run races and budgets, and print the results as Markdown tables."""

import argparse
import sys
from collections.abc import Sequence

from benchmarks import (
    boosting,
    certificates,
    distributed,
    duality,
    forest,
    hnsw,
    kernel,
    kernel_ridge,
    lasso,
    least_squares,
    linear,
    manifold,
    neighbors,
    neural,
    pca,
    proofs,
    quality,
    reading,
    rl,
    startup,
    sweep,
    words,
    workbench,
)
from benchmarks.budget import Budget
from benchmarks.datasets import MissingSourceError
from benchmarks.race import Race
from benchmarks.report import Options, machine, say, tables

BENCHMARKS: list[Race | Budget | sweep.Sweep] = [
    *sweep.BENCHMARKS,
    *kernel.BENCHMARKS,
    *linear.BENCHMARKS,
    *lasso.BENCHMARKS,
    *least_squares.BENCHMARKS,
    *kernel_ridge.BENCHMARKS,
    *hnsw.BENCHMARKS,
    *pca.BENCHMARKS,
    *neighbors.BENCHMARKS,
    *duality.BENCHMARKS,
    *boosting.BENCHMARKS,
    *forest.BENCHMARKS,
    *words.BENCHMARKS,
    *neural.BENCHMARKS,
    *rl.BENCHMARKS,
    *manifold.BENCHMARKS,
    *distributed.BENCHMARKS,
    *reading.BENCHMARKS,
    *workbench.BENCHMARKS,
    *quality.BENCHMARKS,
    *startup.BENCHMARKS,
    *proofs.BENCHMARKS,
    *certificates.BENCHMARKS,
]


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status 0, or 1 if a target is missed, or 2 if something could not be run."""
    parser = _parser()
    arguments = parser.parse_args(argv)
    for name in arguments.names:
        if not any(benchmark.name.startswith(name) for benchmark in BENCHMARKS):
            parser.error(f"no benchmark's name begins with {name!r}; see --list")
    if not 0 < arguments.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    chosen = [item for item in BENCHMARKS if item.name.startswith(tuple(arguments.names) or "")]
    if arguments.list:
        print("\n".join(f"{item.name:28} {item.work}" for item in chosen))
        return 0
    options, rows = Options(arguments.scale, peers=not arguments.only_ours), []
    for benchmark in chosen:
        try:
            rows.append(benchmark.run(options))
        except (MissingSourceError, ChildProcessError) as error:
            say(f"{benchmark.name} could not be run. {error}")
    print(tables(rows, options), machine(), sep="\n\n")
    if len(rows) < len(chosen):
        return 2
    return int(options.scale == 1 and any(row.faults for row in rows))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a name or its beginning")
    parser.add_argument("--list", action="store_true", help="show the names and run nothing")
    parser.add_argument("--only-ours", action="store_true", help="skip the peers")
    parser.add_argument("--scale", type=float, default=1.0, help="use this fraction of the rows")
    return parser


if __name__ == "__main__":
    sys.exit(main())
