"""The exact infimum of a formula over some of its symbols, as a function of the others.

Variables go one at a time. Every step splits on the signs that it depends on, so the pieces cover
exactly the set where the infimum is finite. What cannot be established raises `Unproven`.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import sympy as sp

from tightfit.duality.derive.one_variable import SLOPE, tilted_infimum
from tightfit.duality.derive.pieces import Piece
from tightfit.duality.formulas import Expr, Symbol, algebra
from tightfit.duality.formulas.algebra import derivative, expand, tidy
from tightfit.duality.formulas.budget import Unproven
from tightfit.duality.formulas.convexity import degree
from tightfit.duality.formulas.domains import NONNEGATIVE, POSITIVE, ZERO, Region, Sign, has_sign
from tightfit.duality.formulas.regions import possible_signs

_X = sp.Dummy("x", real=True)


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
        parts = _substituted(piece, x, own)
    else:
        parts = list(_general_function(piece, x, own))
    if any(item.formula.has(*others) for part in parts for item in part.region):
        raise Unproven(f"the least value over {x} changes its form with the other variables")
    return [x], parts


def _quadratic(piece: Piece, x: Symbol, others: list[Symbol], domain: Region) -> Iterator[Piece]:
    """a·x² + b·x + c has the least value c − b²/4a if a > 0, and c if a = b = 0."""
    slope = derivative(piece.value, x)
    a, b, c = (
        tidy(derivative(slope, x) / 2),
        slope.xreplace({x: 0}),
        piece.value.xreplace({x: sp.S.Zero}),
    )
    if a.has(*others) and not a.is_positive:
        raise Unproven(f"the sign of {a} is not known")
    b = tidy(sp.S(b))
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


def _substituted(piece: Piece, x: Symbol, own: Region) -> list[Piece]:
    equation = own[0].formula
    if len(own) > 1 or not equation.diff(x).is_number:
        raise Unproven(f"an equation for {x} must be linear, and its only condition")
    return [piece.at({x: expand(x - equation / equation.diff(x))})]


def _terms(formula: Expr, *variables: Symbol) -> dict[Expr, Expr]:
    """The coefficient of each function of the variables, with the rest under the key 1."""
    found: dict[Expr, Expr] = {}
    for term in sp.Add.make_args(formula):
        weight, core = term.as_independent(*variables, as_Add=False)
        if core.is_Add:
            inner = _terms(core, *variables)
        else:
            inner = {core: 1} if degree(core, variables) > 2 else _multiplied_out(core, variables)
        for key, value in inner.items():
            found[key] = found.get(key, sp.S.Zero) + weight * value
    return found


def _multiplied_out(core: Expr, variables: Sequence[Symbol]) -> dict[Expr, Expr]:
    expanded = expand(core)
    return {core: 1} if expanded == core else _terms(expanded, *variables)


def _general_function(piece: Piece, x: Symbol, domain: Region) -> Iterator[Piece]:
    """Stand a positive symbol in for each weight, once for each sign that the weight may have."""
    terms = _terms(piece.value, x)
    rest, slope = terms.pop(sp.S.One, sp.S.Zero), expand(terms.pop(x, sp.S.Zero))
    fixed = sp.Add(*(weight * core for core, weight in terms.items() if weight.is_number))
    open_terms = [
        (core, w, sp.Dummy("c", positive=True)) for core, w in terms.items() if not w.is_number
    ]
    renamed = tuple(item.at({x: _X}) for item in domain)
    for signs in product(*(sorted(possible_signs(w, piece.region)) for _, w, _ in open_terms)):
        signed = list(zip(signs, open_terms, strict=True))
        formula = fixed + sp.Add(*(sign * size * core for sign, (core, _, size) in signed))
        back = {SLOPE: slope, _X: x} | {size: sign * w for sign, (_, w, size) in signed}
        for start in piece.given(*(has_sign(w, sign) for sign, (_, w, _) in signed)):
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
