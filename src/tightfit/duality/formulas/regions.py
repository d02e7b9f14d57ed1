"""Sets given by sign conditions: whether one is empty, and its shortest description.

Conditions on one symbol, and linear conditions on many, are decided exactly. Others are kept as
they are, so a region is called empty only where that is proven.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise, product

import sympy as sp

from tightfit.duality.formulas import Expr, Symbol, domains
from tightfit.duality.formulas.algebra import expand, factor, real_zeros, size_of
from tightfit.duality.formulas.budget import Unproven, remembered, spend
from tightfit.duality.formulas.derivatives import sign_of
from tightfit.duality.formulas.domains import ANY_SIGN, POSITIVE, RELATIONS, ZERO, Region, Sign

# Each step of Fourier–Motzkin elimination can square the number of rows.
_MOST_ROWS = 300


def contains(region: Iterable[Sign], values: Mapping[Symbol, Expr]) -> bool:
    """Whether exact values for all its symbols lie in the region."""
    return all(sign_of(item.formula.xreplace(values)) in item.allowed for item in region)


def as_condition(region: Iterable[Sign]) -> Expr:
    """The region as a SymPy condition."""
    parts = []
    for symbols, group in _by_symbols(region).items():
        exact = on_line(group) if len(symbols) == 1 else None
        parts += [s.relation() for s in group] if exact is None else [_describe(exact, *symbols)]
    return sp.And(*parts)


def union(regions: Sequence[Region]) -> Expr:
    """Several regions as one SymPy condition."""
    symbols = {s for region in regions for item in region for s in item.formula.free_symbols}
    lines = [on_line(region) for region in regions] if len(symbols) == 1 and all(regions) else []
    if lines and None not in lines:
        return _describe(sp.Union(*lines), *symbols)
    return sp.Or(*map(as_condition, regions))


def simplified(region: Iterable[Sign]) -> Region | None:
    """The same set without conditions that follow from the rest. None if it is proven empty."""
    kept = []
    for item in _merged(region):
        possible = _evident_signs(item.formula)
        if not possible & item.allowed:
            return None
        if not possible <= item.allowed:
            kept.append(item)
    if _is_empty(kept):
        return None
    for item in kept[::-1] if len(kept) > 1 else ():
        others = [other for other in kept if other is not item]
        if _is_linear(item.formula) and possible_signs(item.formula, others) <= item.allowed:
            kept = others
    return tuple(kept)


def projected(region: Region, symbols: Iterable[Symbol]) -> Region | None:
    """Where some values of these symbols lie in the region. None unless it is linear in them."""
    for s in symbols:
        own, rest = sp.sift(region, lambda item, s=s: item.formula.has(s), binary=True)
        slopes = [(item, expand(item.formula).diff(s)) for item in own]
        if not all(k.is_Rational and k and item.allowed - ZERO == POSITIVE for item, k in slopes):
            return None
        pairs = [(a, j, b, k) for (a, j), (b, k) in product(slopes, slopes) if j > 0 > k]
        sums = (Sign(expand(a[0] / j - b[0] / k), a.allowed & b.allowed) for a, j, b, k in pairs)
        region = (*rest, *sums)
    return simplified(region)


def unsigned_part(formula: Expr, region: Iterable[Sign]) -> Expr:
    """A formula with the same sign in the region, without the factors whose sign is fixed there."""
    parts = []
    for part in sp.Mul.make_args(factor(formula)):
        base, power = part.as_base_exp()
        known = power.is_Integer and base.is_polynomial()
        signs = {s ** abs(int(power)) for s in possible_signs(base, region)} if known else {0}
        parts.append(signs.pop() if signs in ({1}, {-1}) else part)
    return sp.Mul(*parts)


def _merged(region: Iterable[Sign]) -> list[Sign]:
    """One condition for each formula, so that u ≥ 0 and u ≠ 0 read as u > 0."""
    allowed: dict[Expr, frozenset[int]] = {}
    for formula, signs in region:
        if -formula in allowed and formula != 0:
            formula, signs = -formula, _negated(signs)
        allowed[formula] = allowed.get(formula, ANY_SIGN) & signs
    return [Sign(f, s) if s in RELATIONS else Sign(-f, _negated(s)) for f, s in allowed.items()]


def _negated(signs: frozenset[int]) -> frozenset[int]:
    return frozenset(-sign for sign in signs)


def possible_signs(formula: Expr, region: Iterable[Sign]) -> frozenset[int]:
    """The signs that could not be ruled out for a real formula in the region."""
    trials = {sign: domains.has_sign(formula, sign) for sign in _evident_signs(formula) & ANY_SIGN}
    if len(trials) == 1:
        return frozenset(trials)
    return frozenset(sign for sign, trial in trials.items() if not _is_empty([*region, trial]))


def _evident_signs(formula: Expr) -> frozenset[int]:
    """Signs that need no search to stay possible; 2 stands for 'not a real number'."""
    if formula.is_number:
        sign = sign_of(formula)
        return frozenset({2 if sign is None else sign})
    if formula.has(sp.nan, sp.zoo):
        return frozenset({2})
    spend(10 + 10 * min(size_of(formula).terms, 1000))
    answers = {1: formula.is_positive, 0: formula.is_zero, -1: formula.is_negative}
    signs = {sign for sign, answer in answers.items() if answer is not False}
    return frozenset(signs if formula.is_real else signs | {2})


def _by_symbols(region: Iterable[Sign]) -> dict[frozenset[Symbol], Region]:
    groups: dict[frozenset[Symbol], Region] = {}
    for item in region:
        symbols = frozenset(item.formula.free_symbols)
        groups[symbols] = (*groups.get(symbols, ()), item)
    return groups


def _is_empty(region: list[Sign]) -> bool:
    for symbols, group in _by_symbols(region).items():
        curved = len(symbols) == 1 and not all(_is_linear(item.formula) for item in group)
        if curved and on_line(group) is sp.EmptySet:
            return True
    # Each nonlinear term counts as one more unknown, which can only enlarge the set.
    rows = [
        (side * expand(item.formula), item.allowed == POSITIVE)
        for item in region
        if item.allowed != domains.NONZERO
        for side in ((1, -1) if item.allowed == ZERO else (1,))
    ]
    signed = sp.Tuple(*(item.formula for item in region)).free_symbols
    rows += [(s, bool(s.is_positive)) for s in sorted(signed, key=str) if s.is_nonnegative]
    return _contradictory(rows) or any(
        all(_contradictory([*rows, (side * expand(item.formula), True)]) for side in (1, -1))
        for item in region
        if item.allowed == domains.NONZERO
    )


@remembered
def on_line(group: Region) -> Expr | None:
    """The exact set where conditions on one symbol hold, tested between all places of change."""
    (symbol,) = group[0].formula.free_symbols
    formulas = [item.formula for item in group]
    if any(f.atoms(sp.Function) - f.atoms(sp.exp, sp.log) for f in formulas):
        return None
    try:
        edges = formulas + [edge.formula for edge in domains.domain_of(*formulas)]
        points = in_order({root for edge in edges for root in real_zeros(edge, symbol)})
        parts = [sp.FiniteSet(p) for p in points if contains(group, {symbol: p})]
        for low, high in pairwise([-sp.oo, *points, sp.oo]):
            if contains(group, {symbol: between(low, high)}):
                parts.append(sp.Interval.open(low, high))
        spend(300 * len(points))
    except Unproven:
        return None
    return sp.Union(*parts)


def in_order(points: Iterable[Expr]) -> list[Expr]:
    """Distinct real points, from least to greatest, by exact comparisons."""
    ordered: list[Expr] = []
    for point in points:
        signs = [sign_of(point - other) for other in ordered]
        if 0 not in signs:
            ordered.insert(signs.count(1), point)
    return ordered


def between(low: Expr, high: Expr) -> Expr:
    """A point strictly inside an interval whose ends may be infinite."""
    if low is -sp.oo:
        return sp.S.Zero if high is sp.oo else high - 1
    return low + 1 if high is sp.oo else (low + high) / 2


def _describe(points: Expr, symbol: Symbol) -> Expr:
    gaps = sp.Reals - points
    if isinstance(gaps, sp.FiniteSet):
        return sp.And(*(sp.Ne(symbol, gap) for gap in gaps))
    if isinstance(points, sp.Union):
        return sp.Or(*(_describe(part, symbol) for part in points.args))
    if isinstance(points, sp.Interval):
        return sp.And(
            (sp.Gt if points.left_open else sp.Ge)(symbol, points.start),
            (sp.Lt if points.right_open else sp.Le)(symbol, points.end),
        )
    return sp.Or(*(sp.Eq(symbol, point) for point in points))


def _is_linear(formula: Expr) -> bool:
    """Whether a formula is affine in its symbols, with rational coefficients."""
    return all(term.is_Symbol or term == 1 for term in expand(formula).as_coefficients_dict())


def _contradictory(rows: list[tuple[Expr, bool]]) -> bool:
    """Fourier–Motzkin elimination of rows (formula, strict), which say formula > 0 or ≥ 0."""
    while rows and len(rows) <= _MOST_ROWS:
        if any(row.is_Rational and (row < 0 or (strict and row == 0)) for row, strict in rows):
            return True
        table = [(r.as_coefficients_dict(), r, strict) for r, strict in rows if not r.is_Rational]
        if not table:
            break
        term = next(term for term in table[0][0] if term != 1)
        slopes = [(terms.get(term, 0), row, strict) for terms, row, strict in table]
        above = [(row / slope, strict) for slope, row, strict in slopes if slope > 0]
        below = [(row / -slope, strict) for slope, row, strict in slopes if slope < 0]
        rows = [(row, strict) for slope, row, strict in slopes if slope == 0]
        width = 1 + max(len(terms) for terms, _, _ in table)
        spend(2 * width * (len(table) + len(above) * len(below)))
        rows += dict.fromkeys((a + b, s or t) for (a, s), (b, t) in product(above, below))
    return False
