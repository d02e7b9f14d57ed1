"""A budget: a limit that tightfit has to keep, with no peer to compare with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from benchmarks.process import in_fresh_process
from benchmarks.report import Options, Row, say

# What was measured, in words, and the ways in which it broke the limit.
Measurement = tuple[str, Sequence[str]]


@dataclass(frozen=True)
class Budget:
    """`measure` takes the fraction of the rows to use."""

    name: str
    work: str
    limit: str
    measure: Callable[[float], Measurement]

    def run(self, options: Options) -> Row:
        measured, faults = self.measure(options.scale)
        say(f"{self.name}: {measured}")
        cells = {"budget": self.name, "work": self.work, "measured": measured, "limit": self.limit}
        return Row(cells, faults)


def memory_budget(name: str, work: str, job: Callable[[float], str], gigabytes: float) -> Budget:
    """A limit on the peak resident memory of a process that runs `job`, data and imports included.

    `job` is a module-level function. It takes the scale, and returns its certificate's status.
    """

    def measure(scale: float) -> Measurement:
        usage = in_fresh_process(job, scale)
        peak = usage.peak_bytes / 1e9
        faults = broken(
            {
                "too large": peak >= gigabytes,
                "not certified": usage.result not in ("certified", "estimate"),
            }
        )
        return f"{peak:.2f} GB ({usage.seconds:.0f} s, {usage.result})", faults

    return Budget(name, work, f"{gigabytes:g} GB", measure)


def broken(conditions: dict[str, bool]) -> list[str]:
    """The names of the conditions that hold."""
    return [fault for fault, holds in conditions.items() if holds]
