"""Multiplying out, differentiating and regrouping SymPy's matrix expressions.

A number such as xᵀPx is the `Trace` of a 1×1 product, so it commutes like any other scalar. A
matrix is a sum of weights times products, and each product is kept as a tuple of factors.
"""

import math
from collections import defaultdict
from functools import lru_cache
from itertools import combinations, product

import sympy as sp

from tightfit.duality.formulas import Expr, Symbol
from tightfit.duality.formulas.budget import spend

Factors = tuple[Expr, ...]


class Norm(sp.Expr):
    """Norm(v, p) is ‖v‖ₚ, for p = 1, 2 or ∞."""

    is_commutative = is_nonnegative = True


class EntrySum(sp.Expr):
    """EntrySum(v, φ) is Σφ(vᵢ), where φ is a `Lambda`."""

    is_commutative = True


class SymmetricSymbol(sp.MatrixSymbol):
    """A matrix that equals its transpose."""


def added(*parts: Expr) -> Expr:
    """The sum. Beside a vector, a number is added to each entry."""
    if not (ones := [sp.OneMatrix(part.rows, 1) for part in parts if part.is_Matrix]):
        return sp.Add(*parts)
    return sp.MatAdd(*(p if p.is_Matrix else sp.MatMul(p, ones[0]) for p in parts if p != 0))


def scaled(weight: Expr, value: Expr) -> Expr:
    """A number times a number or a matrix. SymPy's own operators would rearrange the matrix."""
    return sp.MatMul(weight, value) if value.is_Matrix else weight * value


def dot(*parts: Expr) -> Expr:
    """The number aᵀB…c, for parts a, B, …, c. It is ‖v‖² where it has the form vᵀv."""
    weight, factors = flattened(sp.Transpose(parts[0]), *parts[1:])
    half = factors[len(factors) // 2 :]
    if (*transposed(half), *half) == factors:
        ones = half[0].func is sp.OneMatrix and not half[1:]
        return weight * (half[0].rows if ones else Norm(sp.MatMul(*half), sp.S(2)) ** 2)
    return weight * sp.Trace(sp.MatMul(*factors))


def is_square(number: Expr) -> bool:
    """Whether it is ‖v‖²."""
    base, power = number.as_base_exp()
    return base.func is Norm and bool(power == base.args[1] == 2)


def sign(value: Expr) -> int:
    """−1 if the formula is written with a minus in front, and else 1."""
    return -1 if flattened(value)[0].could_extract_minus_sign() else 1


def transposed(factors: Factors) -> Factors:
    """The factors of a product's transpose. Only symmetric matrices are ever inverted."""
    same = (SymmetricSymbol, sp.DiagMatrix, sp.Identity, sp.Inverse)
    flipped = (f.arg if f.func is sp.Transpose else sp.Transpose(f) for f in factors)
    return tuple(f if f.func in same else g for f, g in zip(factors, flipped, strict=True))[::-1]


def flattened(*parts: Expr) -> tuple[Expr, Factors]:
    """A product's weight and factors. Sums stay whole, and A beside A⁻¹ cancels."""
    weight, factors = sp.S.One, list[Expr]()
    for part in parts:
        scale, inner = (1, (part,)) if part.is_Matrix else (part, ())
        if part.func in (sp.MatMul, sp.Transpose) or (part.func is sp.MatAdd and not part.args[1:]):
            scale, inner = flattened(*part.args)
        weight *= scale
        for f in transposed(inner) if part.func is sp.Transpose else inner:
            pair = {f, *factors[-1:]}
            cancels = any(g.is_Inverse and g.arg in pair for g in pair)
            factors.append(sp.Identity(factors.pop().rows) if cancels else f)
    return weight, tuple(f for f in factors if not f.is_Identity) or tuple(factors[:1])


def terms(matrix: Expr) -> dict[Factors, Expr]:
    """A matrix multiplied out. A 1×1 matrix is the weight of the empty product."""
    total: dict[Factors, Expr] = defaultdict(int)
    for weight, factors in map(flattened, matrix.args if matrix.is_MatAdd else [matrix]):
        for choice in product(*map(_summands, factors)):
            spend(100)
            scale, key = _without_numbers(flattened(*(f for key, _ in choice for f in key))[1])
            weights = expanded(sp.Mul(weight, *(c for _, c in choice)))
            total[key] += sum(scale * c for c in sp.Add.make_args(weights))
    return {key: weight for key, weight in total.items() if weight != 0}


def _summands(factor: Expr) -> list[tuple[Factors, Expr]]:
    if factor.func is sp.Transpose and factor.arg.is_MatAdd:
        return [(transposed(key), weight) for key, weight in terms(factor.arg).items()]
    return [*terms(factor).items()] if factor.is_MatAdd else [((factor,), 1)]


@lru_cache(maxsize=4096)
def _without_numbers(factors: Factors) -> tuple[Expr, Factors]:
    """A product with its 1×1 parts taken out as a weight, and with diag(v)·1 as v."""
    for _ in ("at its end", "at its start"):
        if [f.func for f in factors[-2:]] == [sp.DiagMatrix, sp.OneMatrix]:
            factors = (*factors[:-2], factors[-2].args[0])
        factors = transposed(factors)
    for i, j in combinations(range(len(factors) + 1), 2):
        if factors[i].rows == factors[j - 1].cols == 1:
            key = min(factors[i:j], transposed(factors[i:j]), key=str)
            scale, rest = _without_numbers(factors[:i] + factors[j:])
            count = key[1].func is sp.OneMatrix and key == transposed(key)
            return scale * (key[1].rows if count else sp.Trace(sp.MatMul(*key))), rest
    return sp.S.One, factors


def expanded(number: Expr) -> Expr:
    """A number multiplied out, as a polynomial in inner products that have one spelling each."""
    if is_square(number):
        number = sp.Trace(sp.MatMul(sp.Transpose(number.base.args[0]), number.base.args[0]))
    if number.func is sp.Trace:
        return terms(number.arg).get((), sp.S.Zero)
    if number.is_Mul or (number.is_Pow and number.exp == 2):
        factors = number.args if number.is_Mul else [number.base] * 2
        sums = [sp.Add.make_args(expanded(factor)) for factor in factors]
        spend(10 * math.prod(map(len, sums)))
        return sp.Add(*(sp.Mul(*choice) for choice in product(*sums)))
    return sp.Add(*map(expanded, number.args)) if number.is_Add else number


def summands(formula: Expr) -> list[Expr]:
    """The terms of a number or of a matrix, multiplied out."""
    if formula.is_Matrix:
        return [sp.MatMul(weight, *key) for key, weight in terms(formula).items()]
    return [*sp.Add.make_args(expanded(formula))]


def gradient(polynomial: Expr, x: Symbol) -> Expr:
    """By the product rule, with ∇(aᵀx) = a. It is 0 if the polynomial does not depend on x."""
    parts = []
    for term in summands(polynomial.as_independent(x, as_Add=True)[1]):
        for base, power in (factor.as_base_exp() for factor in sp.Mul.make_args(term)):
            key, rest = base.arg.args if base.func is sp.Trace else (base,), power * term / base
            slopes = [k[:-1] for k in ((key, transposed(key)) if key[1:] else [key]) if k[-1] == x]
            parts += [sp.MatMul(rest, *transposed(row)) if row else rest for row in slopes]
    return added(*parts)


def hessian(polynomial: Expr, x: Symbol) -> Expr:
    """The second derivative by one variable."""
    if not (slope := gradient(polynomial, x)).is_Matrix:
        return gradient(slope, x)
    parts = []
    for key, weight in terms(slope).items():
        parts += [sp.MatMul(weight, sp.Identity(x.rows), *key[:-1])] if key[-1] == x else []
        parts += [sp.MatMul(*key, sp.Transpose(gradient(weight, x)))] if weight.has(x) else []
    return regrouped(added(*parts))


def regrouped(formula: Expr, unknowns: Factors = ()) -> Expr:
    """A formula with Aα − Aβ as A(α − β), and with the unknowns last in each inner product."""
    if formula.is_Matrix:
        return _by_first_factor(parts, unknowns) if (parts := terms(formula)) else sp.S.Zero
    rows, rest = defaultdict[Expr, list[Expr]](list), []
    for term in summands(formula):
        weight, core = term.as_independent(*unknowns, as_Add=False)
        if core.func is sp.Trace:
            key = transposed(core.arg.args) if core.arg.args[-1] in unknowns else core.arg.args
            rows[key[-1]].append(sp.MatMul(weight, *transposed(key[:-1])))
        else:
            rest.append(term)
    return sp.Add(*rest, *(dot(a, regrouped(added(*row), unknowns)) for a, row in rows.items()))


def _by_first_factor(parts: dict[Factors, Expr], unknowns: Factors) -> Expr:
    found = []
    for head in dict.fromkeys(key[0] for key in parts):
        tails = {key[1:]: weight for key, weight in parts.items() if key[0] == head}
        if len(tails) > 1 and all(tails):
            found.append(flattened(head, _by_first_factor(tails, unknowns)))
        else:
            found += [(weight, (head, *key)) for key, weight in tails.items()]
    # Positive terms come first, except that α − β is never written as β − α.
    by_name = all(key[0] in unknowns for _, key in found)
    found.sort(key=lambda item: (by_name or -sign(item[0]), len(item[1]), str(item[1])))
    first = found[0][0]
    common = first if all(weight in (first, -first) for weight, _ in found) else sign(first)
    if found[1:]:
        return sp.MatMul(common, sp.MatAdd(*(sp.MatMul(c / common, *key) for c, key in found)))
    return sp.MatMul(first, *found[0][1]) if first != 1 or found[0][1][1:] else found[0][1][0]


def entry_sum(formula: Expr, z: Symbol, v: Expr) -> Expr:
    """Σᵢ formula, in which z stands for vᵢ."""
    known = {1: v.rows, z: dot(sp.OneMatrix(v.rows, 1), v), z**2: dot(v, v)}
    known[abs(z)] = Norm(v, sp.S.One)
    pairs = [term.as_independent(z, as_Add=False) for term in sp.Add.make_args(formula)]
    rest = sp.factor_terms(sp.Add(*(weight * core for weight, core in pairs if core not in known)))
    weight, core = rest.as_independent(z, as_Add=False)
    return sum((c * known.get(f, 0) for c, f in pairs), weight * EntrySum(v, sp.Lambda(z, core)))
