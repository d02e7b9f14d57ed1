"""What holds of all KKT cases together: whether they are optima, what they cover, one formula."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, permutations
from typing import Any

import sympy as sp

from tightfit.duality.derive.pieces import Piece, outside
from tightfit.duality.formulas import Expr, Symbol, domains, regions, subsets
from tightfit.duality.formulas.algebra import tidy
from tightfit.duality.formulas.budget import attempt
from tightfit.duality.formulas.convexity import degree, is_convex
from tightfit.duality.formulas.display import Line, line, listed
from tightfit.duality.formulas.domains import NONNEGATIVE, POSITIVE, OddRoot, Region, Sign
from tightfit.duality.formulas.program import Program
from tightfit.duality.formulas.standard_form import StandardForm
from tightfit.duality.proofs.lower_bounds import is_convex_problem


def is_convex_program(program: Program) -> bool:
    """Whether f and each g are proven convex, and each h affine, whatever the parameters are."""
    functions = [program.objective, *(item.function for item in program.inequalities)]
    affine = all(degree(item.function, program.variables) <= 1 for item in program.equalities)
    return affine and all(is_convex(item, program.variables) for item in functions)


def substituted(program: Program, change: Mapping[Symbol, Symbol]) -> Program:
    """The program in other symbols."""
    items = (
        replace(c, function=c.function.xreplace(change), multiplier=c.multiplier.xreplace(change))
        for c in program.constraints
    )
    return replace(program, objective=program.objective.xreplace(change), constraints=(*items,))


def signs_for_convexity(program: Program) -> tuple[dict[Symbol, Symbol], Region | None]:
    """Parameters as symbols with signs that make the problem convex, and those signs as a region.

    The region leaves out what the constraints say already. It is None if no such signs are found.
    """

    def convex(signs: dict[Symbol, Symbol]) -> bool:
        form = StandardForm(substituted(program, signs))
        return attempt(partial(is_convex_problem, form), False)

    if convex({}):
        return {}, ()
    if not convex(signs := {p: sp.Symbol(p.name, positive=True) for p in program.parameters}):
        return {}, None
    # For p ≥ 0 SymPy turns √(px) into √p·√x, which hides that x may be negative at p = 0.
    edges = sp.Tuple(*(f for f, _ in program.domain if f.has(*program.variables)))
    for p in program.parameters:
        weaker = [p] if edges.has(p) else [p, sp.Symbol(p.name, nonnegative=True)]
        signs = next(filter(convex, (signs | {p: new} for new in weaker)), signs)
    stated = [c.condition for c in program.constraints if not c.function.has(*program.variables)]
    needed = [
        Sign(p, POSITIVE if s.is_positive else NONNEGATIVE) for p, s in signs.items() if s != p
    ]
    return signs, tuple(item for item in needed if not _follows(item, tuple(stated)))


def what_is_proven(
    signed: Program, needed: Region | None, assumed: Region, found: int
) -> list[Line]:
    """Whether the KKT points are optima. The problem is convex where `needed` holds."""
    place = (
        "" if needed is None or is_convex_program(signed) else " where its linear constraints hold"
    )
    proven = f"problem is convex{place}, so every KKT point is a global optimum."
    if found and needed == assumed:
        return [line(f"The {proven}")]
    lines = []
    if found and needed:
        lines.append(line("Where ", regions.as_condition(needed), f", the {proven}"))
    doubt = "candidates: a KKT point need not be an optimum."
    lines += [line("Elsewhere these are " if lines else "These are ", doubt)] * bool(found)
    return [*lines, line("An optimum is missed where a gradient or a qualification fails.")]


def coverage(program: Program, assumed: Region, held: list[tuple[Region, Any]]) -> Line:
    """The parameter values at which no case holds. Each case has a region and free symbols."""
    covered, left = [regions.projected(*case) for case in held], [Piece(sp.S.Zero, assumed)]
    for region in (region for region in covered if region is not None):
        left = [rest for part in left for rest in outside(part, region)]
    if not left:
        every = "The cases cover every " + "such " * bool(assumed)
        return line(every, "value of ", *listed(program.parameters), ".")
    # With linear constraints and a gradient everywhere, every optimum is a KKT point.
    smooth = not program.domain and not sp.Tuple(*program.formulas).has(OddRoot)
    linear = all(degree(item.function, program.variables) <= 1 for item in program.constraints)
    start = "There is no KKT point" + ", and so no optimum," * (smooth and linear)
    condition = regions.union([part.region for part in left])
    # A nonlinear condition on several symbols may hold nowhere, and would then only mislead.
    plain = all(degree(f, program.parameters) <= 1 for part in left for f, _ in part.region)
    if None in covered or condition is sp.true or not (plain or len(program.parameters) == 1):
        return line(start, " at values for which no case holds.")
    return line(start, " where ", condition, ".")


def formulas(program: Program, held: Sequence[tuple[Sequence[Expr], Region]]) -> dict[Symbol, Expr]:
    """For each unknown that has one, a max or min that is proven to equal it in every case."""
    found = {}
    for k, name in enumerate((*program.variables, *program.multipliers)):
        rows = [(values[k], region) for values, region in held]
        known = all(value.free_symbols <= {*program.parameters} for value, _ in rows)
        if known and (formula := attempt(partial(_one_formula, rows), None)) is not None:
            found[name] = formula
    return found


def _one_formula(rows: list[tuple[Expr, Region]]) -> Expr | None:
    values = [*dict.fromkeys(value for value, _ in rows)][:6]

    def holds(*conditions: Sign) -> bool:
        return all(_follows(item, region) for item in conditions for _, region in rows)

    def fits(formula: Expr) -> bool:
        sides = (_at_least(formula, value, way, at) for value, at in rows for way in (1, -1))
        return holds(*domains.domain_of(formula)) and all(sides)

    chosen = [[values[i] for i in subset] for subset in subsets(range(len(values))) if subset]
    if found := [*islice(filter(fits, (f(*v) for v in chosen for f in (sp.Max, sp.Min))), 1)]:
        return found[0]
    for low, middle, high in permutations(values, 3):
        if fits(clipped := sp.Max(low, sp.Min(middle, high))):
            for a, b in ((middle, high), (high, middle)):
                centre, width = tidy((b + low) / 2), tidy((b - low) / 2)
                if a == 0 and low != 0 and centre.free_symbols and holds(Sign(width, NONNEGATIVE)):
                    return sp.sign(centre) * sp.Max(0, abs(centre) - width)
            return clipped
    return None


def _at_least(formula: Expr, value: Expr, way: int, region: Region) -> bool:
    """Whether way·formula ≥ way·value is proven throughout the region."""
    if formula != value and formula.func in (sp.Max, sp.Min):
        enough = any if (formula.func is sp.Max) == (way > 0) else all
        return enough(_at_least(part, value, way, region) for part in formula.args)
    return _follows(Sign(way * (formula - value), NONNEGATIVE), region)


def _follows(condition: Sign, region: Region) -> bool:
    formula = regions.unsigned_part(condition.formula, region)
    return regions.possible_signs(formula, region) <= condition.allowed
