"""The exact infimum of a formula over some of its symbols, as a function of the others.

Variables go one at a time. Every step splits on the signs that it depends on, so the pieces cover
exactly the set where the infimum is finite. What cannot be established raises `Unproven`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise, product

import sympy as sp

from tightfit.duality.derive.pieces import Piece, lower_envelope
from tightfit.duality.formulas import Expr, Symbol, algebra, domains, regions
from tightfit.duality.formulas.algebra import derivative, expand, factor, real_zeros, simplify, tidy
from tightfit.duality.formulas.budget import Unproven, remembered, spend
from tightfit.duality.formulas.convexity import degree, is_convex
from tightfit.duality.formulas.derivatives import sign_of
from tightfit.duality.formulas.domains import NONNEGATIVE, NONZERO, POSITIVE, ZERO, Region, Sign
from tightfit.duality.formulas.elimination import solutions
from tightfit.duality.formulas.regions import between, contains, in_order, possible_signs

_X = sp.Dummy("x", real=True)
SLOPE = sp.Dummy("s", real=True)


def infimum(formula: Expr, variables: Sequence[Symbol], region: Region) -> list[Piece]:
    """The infimum over `region`, whose conditions on the other symbols are kept in the pieces."""
    domain = tuple(item for item in region if item.formula.has(*variables))
    starts = Piece(formula, ()).given(*(item for item in region if item not in domain))
    return [found for start in starts for found in _eliminate(start, tuple(variables), domain)]


def _eliminate(piece: Piece, variables: tuple[Symbol, ...], domain: Region) -> list[Piece]:
    if not variables:
        return [piece.simplified_value()]
    failures = []
    for x in sorted(variables, key=lambda x: degree(piece.value, [x])):
        try:
            gone, parts = _step(piece, x, variables, domain)
        except Unproven as error:
            failures.append(error)
            continue
        others = tuple(y for y in variables if y not in gone)
        left = tuple(item for item in domain if not item.formula.has(*gone))
        return [found for part in parts for found in _eliminate(part, others, left)]
    raise failures[0]


def _step(
    piece: Piece, x: Symbol, variables: tuple[Symbol, ...], domain: Region
) -> tuple[Sequence[Symbol], list[Piece]]:
    """The variables that were minimised over, x among them, and what is left."""
    others = [y for y in variables if y != x]
    own = tuple(item for item in domain if item.formula.has(x))
    if all(item.formula.is_nonnegative and item.allowed == NONNEGATIVE for item in own):
        if norm := _euclidean_norm(piece, x, variables, domain):
            return norm
        own = ()
    if not own and degree(piece.value, [x]) <= 2:
        parts = list(_quadratic(piece, x, others, domain))
    elif any(item.allowed == ZERO for item in own):
        equation = own[0].formula
        if len(own) > 1 or not equation.diff(x).is_number:
            raise Unproven(f"an equation for {x} must be linear, and its only condition")
        parts = [piece.at({x: expand(x - equation / equation.diff(x))})]
    else:
        parts = list(_general_function(piece, x, own))
    if any(item.formula.has(*others) for part in parts for item in part.region):
        raise Unproven(f"the least value over {x} changes its form with the other variables")
    return [x], parts


def _quadratic(piece: Piece, x: Symbol, others: list[Symbol], domain: Region) -> Iterator[Piece]:
    """a·x² + b·x + c has the least value c − b²/4a if a > 0, and c if a = b = 0."""
    slope = derivative(piece.value, x)
    a, b = tidy(derivative(slope, x) / 2), slope.xreplace({x: sp.S.Zero})
    c = piece.value.xreplace({x: sp.S.Zero})
    if a.has(*others) and not a.is_positive:
        raise Unproven(f"the sign of {a} is not known")
    b = tidy(b)
    if a != 0:
        yield from Piece(c - b**2 / (4 * a), piece.region).given(Sign(a, POSITIVE))
    if not a.is_nonzero:
        # If b is not zero for every value of the other variables, some value gives −∞.
        closed = [item.formula for item in domain if 0 in item.allowed]
        if any(b.has(y) and sp.Tuple(*closed).has(y) for y in others):
            raise Unproven(f"{b} may vanish throughout the domain")
        polynomial = algebra.polynomial(b, *others) if b.has(*others) else None
        zeros = [a, *([b] if polynomial is None else polynomial.coeffs())]
        yield from Piece(c, piece.region).given(*(Sign(item, ZERO) for item in zeros))


def _terms(formula: Expr, *variables: Symbol) -> dict[Expr, Expr]:
    """The coefficient of each function of the variables, with the rest under the key 1."""
    found: dict[Expr, Expr] = {}
    for term in sp.Add.make_args(formula):
        weight, core = term.as_independent(*variables, as_Add=False)
        expanded = core if core.is_Add or degree(core, variables) > 2 else expand(core)
        inner = _terms(expanded, *variables) if core.is_Add or expanded != core else {core: 1}
        for key, value in inner.items():
            found[key] = found.get(key, sp.S.Zero) + weight * value
    return found


def _general_function(piece: Piece, x: Symbol, domain: Region) -> Iterator[Piece]:
    """Stand a positive symbol in for each weight, once for each sign that the weight may have."""
    terms = _terms(piece.value, x)
    rest, slope = terms.pop(sp.S.One, sp.S.Zero), expand(terms.pop(x, sp.S.Zero))
    # Weights that are multiples of one another share their symbol.
    groups: dict[Expr, Expr] = {}
    for core, weight in terms.items():
        number, w = (weight, 1) if weight.is_number else weight.as_coeff_Mul()
        groups[w] = groups.get(w, 0) + number * core
    fixed = groups.pop(1, sp.S.Zero)
    open_terms = [(core, w, sp.Dummy("c", positive=True)) for w, core in groups.items()]
    renamed = tuple(item.at({x: _X}) for item in domain)
    for signs in product(*(sorted(possible_signs(w, piece.region)) for _, w, _ in open_terms)):
        signed = list(zip(signs, open_terms, strict=True))
        formula = fixed + sp.Add(*(sign * size * core for sign, (core, _, size) in signed))
        back = {SLOPE: slope, _X: x} | {size: sign * w for sign, (_, w, size) in signed}
        for start in piece.given(*(domains.has_sign(w, sign) for sign, (_, w, _) in signed)):
            try:
                pieces = tilted_infimum(formula.xreplace({x: _X}), _X, renamed, slope == 0)
            except Unproven as error:
                part = sp.Add(slope * x, *(weight * core for core, weight in terms.items()))
                raise Unproven(f"SymPy could not minimise {part} over {x}") from error
            for found in (item.at(back) for item in pieces):
                yield from Piece(found.value + rest, start.region).given(*found.region)


def _euclidean_norm(
    piece: Piece, x: Symbol, variables: tuple[Symbol, ...], domain: Region
) -> tuple[Sequence[Symbol], list[Piece]] | None:
    """c‖x‖ + sᵀx has the least value 0 if ‖s‖ ≤ c, by Cauchy–Schwarz."""
    for root in piece.value.atoms(sp.Pow):
        group = [y for y in variables if root.has(y)]
        if x not in group or root != sp.sqrt(sum(y**2 for y in group)):
            continue
        terms = _terms(piece.value, *group)
        rest, size = terms.pop(sp.S.One, sp.S.Zero), terms.pop(root, sp.S.Zero)
        slack = size**2 - sum(terms.pop(y, sp.S.Zero) ** 2 for y in group)
        limits = [s for s in domain if s.formula.has(*group) and s.formula != root.base]
        if not (terms or limits or slack.has(*variables)):
            ball = Sign(size, NONNEGATIVE), Sign(slack, NONNEGATIVE)
            return group, Piece(rest, piece.region).given(*ball)
    return None


@dataclass(frozen=True)
class Segment:
    """`formula` is smooth in `x` strictly between `low` and `high`."""

    formula: Expr
    x: Symbol
    low: Expr
    high: Expr

    def end(self, side: int) -> Expr:
        """The upper end for side 1, and the lower for −1."""
        return self.high if side > 0 else self.low

    def limit(self, formula: Expr, side: int) -> Expr:
        """A formula's limit at one end, from inside: a real value or ±∞."""
        end = self.end(side)
        if not end.is_infinite and formula.is_polynomial(self.x):
            return formula.xreplace({self.x: end})
        far = sp.Dummy(positive=True)
        moved = formula.xreplace({self.x: side * far if end.is_infinite else end - side / far})
        limit = algebra.limit(moved, far)
        unclear = (sp.Limit, sp.AccumBounds, sp.nan, sp.zoo, sp.oo, -sp.oo, sp.I, sp.sign, far)
        if limit not in (sp.oo, -sp.oo) and limit.has(*unclear):
            raise Unproven(f"SymPy could not find the limit of {formula} at {end}")
        return limit

    def value(self, side: int) -> Expr:
        """The function's limit at one end."""
        return self.limit(self.formula, side)

    def slope(self, side: int) -> Expr:
        """The derivative's limit at one end."""
        return self.limit(self.formula.diff(self.x), side)


def _segments(formula: Expr, x: Symbol, domain: Region) -> list[Segment]:
    """From left to right, the smooth stretches of a formula in its domain."""
    if formula.has(sp.tan):
        raise Unproven("tan has infinitely many poles")
    domain = tuple(item for item in domain if not item.formula.is_positive)
    edges = in_order({zero for item in domain for zero in real_zeros(item.formula, x)})
    found = [
        segment
        for low, high in pairwise([-sp.oo, *edges, sp.oo])
        if contains(domain, {x: between(low, high)})
        for segment in _merged(_cut_at_kinks(Segment(formula, x, low, high)))
    ]
    ends = {segment.end(side) for segment in found for side in (1, -1)}
    if not found or any(contains(domain, {x: edge}) for edge in set(edges) - ends):
        raise Unproven(f"the domain of {formula} is empty, or has an isolated point")
    return found


def _merged(parts: Iterator[Segment]) -> Iterator[Segment]:
    """A kink in a branch that is not taken leaves the same formula on both sides."""
    for formula, group in groupby(parts, key=lambda part: part.formula):
        alike = list(group)
        yield Segment(formula, alike[0].x, alike[0].low, alike[-1].high)


def _cut_at_kinks(segment: Segment) -> Iterator[Segment]:
    x = segment.x
    spend(100)
    kinks = [k for k in segment.formula.atoms(sp.Abs, sp.Max, sp.Min, domains.OddRoot) if k.has(x)]
    if not kinks:
        yield segment
        return
    innermost = min(kinks, key=lambda kink: (len(str(kink)), str(kink)))
    difference = innermost.args[0]
    if innermost.func is domains.OddRoot:
        first, second = (domains.root_on_side(side, *innermost.args) for side in (1, -1))
    elif innermost.func is sp.Abs:
        first, second = difference, -difference
    else:
        a, b, *others = innermost.args
        first, second = innermost.func(a, *others), innermost.func(b, *others)
        difference = a - b if innermost.func is sp.Max else b - a
    inside = [
        zero
        for zero in real_zeros(difference, x)
        if sign_of(zero - segment.low) == 1 and sign_of(segment.high - zero) == 1
    ]
    for low, high in pairwise([segment.low, *in_order(inside), segment.high]):
        branch = first if sign_of(difference.xreplace({x: between(low, high)})) == 1 else second
        formula = segment.formula.xreplace({innermost: branch})
        yield from _cut_at_kinks(Segment(formula, x, low, high))


@remembered
def tilted_infimum(formula: Expr, x: Symbol, domain: Region, level: bool) -> tuple[Piece, ...]:
    """Pieces in terms of `SLOPE`. Outside all of them the infimum is −∞.

    If `level`, they need only be right at s = 0, where the equations are often easier.
    """
    parts = _segments(formula, x, domain)
    if not level and _is_convex(parts):
        return tuple(_joined([kept for piece in _tangents(parts) for kept in piece.given()]))
    return tuple(_joined(_compared(parts, sp.S.Zero if level else SLOPE)))


def _is_convex(parts: list[Segment]) -> bool:
    for part in parts:
        known = part.low.is_number and part.high.is_number
        if not is_convex(part.formula, [part.x], {part.x: (part.low, part.high)} if known else {}):
            return False
    return all(
        left.high == right.low
        and not left.value(1).is_infinite
        and left.value(1) == right.value(-1)
        and (right.slope(-1) - left.slope(1)).is_extended_nonnegative
        for left, right in pairwise(parts)
    )


def _tangents(parts: list[Segment]) -> Iterator[Piece]:
    """A convex function is least where −s is among its subgradients, or else only in the limit."""
    before = -sp.oo
    for part in parts:
        first, last = part.slope(-1), part.slope(1)
        yield from _corner(part, -1, before, first)
        if first != last:
            yield from _smooth(part, _slopes_between(first, last, POSITIVE))
        before = last
    yield from _corner(parts[-1], 1, before, sp.oo)


def _smooth(part: Segment, slopes: Region) -> list[Piece]:
    found = _stationary(part, SLOPE, slopes)
    if not found:
        raise Unproven(f"the derivative of {part.formula} was not inverted")
    points = [piece for piece in found if _is_point(piece)]
    others = [piece for piece in found if piece not in points]
    if len(others) != 1:
        return found
    # Every one of these slopes is taken, so a lone formula holds wherever no point does.
    excluded = (Sign(point.region[0].formula, NONZERO) for point in points)
    return [Piece(others[0].value, (*slopes, *excluded)), *points]


def _is_point(piece: Piece) -> bool:
    return len(piece.region) == piece.equations == 1


def _corner(part: Segment, side: int, least: Expr, most: Expr) -> Iterator[Piece]:
    if least is sp.oo or most is -sp.oo:
        return
    if part.end(side).is_infinite:
        slope = least if side > 0 else most
        height = part.limit(part.formula - slope * part.x, side)
        if not height.is_infinite:
            yield Piece(height, (Sign(SLOPE + slope, ZERO),))
    else:
        region = _slopes_between(least, most, NONNEGATIVE)
        yield Piece(part.value(side) + SLOPE * part.end(side), region)


def _slopes_between(least: Expr, most: Expr, allowed: frozenset[int]) -> Region:
    ends = ((least, -SLOPE - least), (most, most + SLOPE))
    return tuple(Sign(margin, allowed) for end, margin in ends if not end.is_infinite)


def _stationary(part: Segment, s: Expr, region: Region) -> list[Piece]:
    x, found = part.x, []
    ends = [(side, part.end(side)) for side in (1, -1) if not part.end(side).is_infinite]
    for branch in solutions([part.formula.diff(x) + s], [x]):
        # Where every x is stationary, the function is constant, and an end has its value.
        if x in branch.values:
            point = branch.values[x]
            inside = [Sign(expand(side * (end - point)), POSITIVE) for side, end in ends]
            value = _shortest((part.formula + s * x).xreplace({x: point}))
            if not value.has(sp.nan, sp.zoo):
                found += Piece(value, region).given(*branch.region, *inside)
    return found


def _shortest(value: Expr) -> Expr:
    value = value.replace(sp.log, lambda u: sp.expand_log(sp.log(factor(u))))
    return min((expand(value), simplify(value), value), key=sp.count_ops)


def _compared(parts: list[Segment], s: Expr) -> list[Piece]:
    """Without convexity: the least of the stationary values and of the limits at the ends."""
    bounded, candidates = [], []
    for part, side in ((part, side) for part in parts for side in (-1, 1)):
        if not part.end(side).is_infinite:
            height = part.value(side)
            if height is -sp.oo:
                return []
            if height is not sp.oo:
                candidates.append(Piece(height + s * part.end(side), ()))
            continue
        slope = part.limit(part.formula / part.x, side)
        if side * slope is -sp.oo:
            return []
        if not slope.is_infinite:
            height = part.limit(part.formula - slope * part.x, side)
            bounded.append(Sign(side * (s + slope), POSITIVE if height is -sp.oo else NONNEGATIVE))
            if not height.is_infinite:
                candidates.append(Piece(height, (Sign(s + slope, ZERO),)))
    if regions.simplified(bounded) is None:
        return []
    candidates += [piece for part in parts for piece in _stationary(part, s, ())]
    return lower_envelope([kept for piece in candidates for kept in piece.given(*bounded)])


def _joined(pieces: list[Piece]) -> list[Piece]:
    """Hand each piece that is a single slope to a neighbour whose formula holds there too."""
    for point in list(filter(_is_point, pieces)):
        edge = point.region[0].formula
        if edge.diff(SLOPE) not in (1, -1):
            continue
        there = {SLOPE: expand(SLOPE - edge / edge.diff(SLOPE))}
        for other in pieces:
            if other != point and (wider := _extended(other, point, there)):
                pieces = [wider if p == other else p for p in pieces if p != point]
                break
    return pieces


def _extended(piece: Piece, point: Piece, there: dict[Symbol, Expr]) -> Piece | None:
    edge = point.region[0].formula
    region = tuple(
        Sign(item.formula, item.allowed | ZERO)
        if item.allowed == POSITIVE and item.formula in (edge, -edge)
        else item
        for item in piece.region
        if item not in (Sign(edge, NONZERO), Sign(-edge, NONZERO))
    )
    try:
        agrees = expand((piece.value - point.value).xreplace(there)) == 0
        return Piece(piece.value, region) if agrees and contains(region, there) else None
    except Unproven:
        return None
