"""A whole derivation, from the problem as written to its dual."""

from collections.abc import Callable
from dataclasses import dataclass

from tightfit.duality.cases import cases
from tightfit.duality.conditions import kkt_conditions
from tightfit.duality.display import Line, Printable, indented, line, statement
from tightfit.duality.dual_programs import lagrange_dual
from tightfit.duality.functions import dual_function
from tightfit.duality.program import Program
from tightfit.duality.time_limit import Deadline


@dataclass(frozen=True, repr=False)
class Steps(Printable):
    """Numbered sections. `str` gives them as text, and `latex` as LaTeX."""

    _sections: dict[str, list[Line]]

    def _lines(self) -> list[Line]:
        return [
            row
            for number, (title, lines) in enumerate(self._sections.items(), start=1)
            for row in (line(f"{number}. {title}"), *indented(lines))
        ]


def steps(program: Program, seconds: float) -> Steps:
    """Every section that can be derived in the time. The others say why they are missing."""
    clock = Deadline(seconds)

    def section(derive: Callable[[], list[Line]], share: float) -> list[Line]:
        try:
            return clock.attempt(derive, [line("Left out: the time limit was reached.")], share)
        except (ValueError, RecursionError) as error:
            return [line(f"Left out: {str(error).removesuffix('.')}.")]

    return Steps(
        {
            "The problem": statement(program),
            "The Lagrangian and the KKT conditions": section(
                lambda: kkt_conditions(program)._lines(), 0.5
            ),
            "The cases": section(lambda: cases(program)._lines(), 0.6),
            "The dual: q is the infimum of L over the variables": section(
                lambda: _dual(program), 1
            ),
        }
    )


def _dual(program: Program) -> list[Line]:
    function = dual_function(program)
    try:
        dual = statement(lagrange_dual(program, function))
    except ValueError:
        dual = []
    bound = (
        "−q bounds the maximum from above"
        if program.maximize
        else "q bounds the minimum from below"
    )
    return [*function._lines(), *dual, line(f"Weak duality: every value of {bound}.")]
