"""Check that a model's objective is within a tolerance of the best that any model can reach.

    python -I -S check.py [FOLDER] [--tol GAP]

It reads proof.json and data.csv, prints what is proven, and exits 0 if that is enough, or else 1.
It needs Python 3.11, and nothing outside the standard library.

Each part of a problem is to minimise, over functions f(x) = <w, phi(x)> + b,

    P(f) = sum_i c_i loss(y_i, f(x_i)) + penalty(w).

The conjugate of a function g is g*(v) = sup_z (v z - g(z)), so g(z) >= v z - g*(v) for all v and z.
Apply that to each row with v = u_i / c_i, and to the penalty with v = -sum_i u_i phi(x_i). The
terms in w cancel, and those in b vanish if sum_i u_i = 0. So for every f, and whatever u is,

    P(f) >= D(u) = -sum_i c_i loss*(y_i, u_i / c_i) - penalty*(-sum_i u_i phi(x_i)).

That is Fenchel's weak duality. The proof supplies a model and a u, and neither is believed: this
program works out P(model) from above and D(u) from below. So each loss, penalty and conjugate is
either exact, or rounded up. No verdict rests on floating-point arithmetic.
"""

import argparse
import hashlib
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction
from functools import cache, lru_cache
from itertools import combinations, repeat
from operator import mul
from pathlib import Path
from typing import Any, NamedTuple

Vector = Sequence[Fraction]
Row = tuple[int, ...]
ZERO, ONE = Fraction(0), Fraction(1)


def require(condition: Any, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


# Arithmetic. The decimal module rounds each quotient and sum in the direction that it is told, and
# its exp and ln are correctly rounded, so at 36 digits they are off by less than SLACK of the size.
UP, LONG_UP = Context(36, ROUND_CEILING), Context(150, ROUND_CEILING)
SLACK = Fraction(1, 10**34)


def exp_up(x: Fraction) -> Fraction:
    require(x < 2000, "a prediction is too large")
    x = max(x, Fraction(-2000))
    return Fraction(UP.exp(UP.divide(x.numerator, x.denominator))) * (1 + SLACK)


def log_up(x: Fraction) -> Fraction:
    nearest = Fraction(UP.ln(UP.divide(x.numerator, x.denominator)))
    return nearest + abs(nearest) * SLACK


@lru_cache(1024)
def x_log_x(x: Fraction, up: bool = True) -> Fraction:
    return x * (log_up(x) if up else -log_up(1 / x)) if x else ZERO


def sum_up(terms: Iterable[Fraction]) -> Fraction:
    """An exact sum would carry the product of all the denominators."""
    total = Decimal(0)
    for term in terms:
        total = LONG_UP.add(total, LONG_UP.divide(term.numerator, term.denominator))
    return Fraction(total)


def as_integers(rows: Sequence[Sequence[Any]]) -> tuple[list[Row], int]:
    """Rows of floats or fractions as integers, and the denominator that they share."""
    unit = math.lcm(*{x.as_integer_ratio()[1] for row in rows for x in row})
    ratios = ((x.as_integer_ratio() for x in row) for row in rows)
    return [tuple(top * (unit // bottom) for top, bottom in row) for row in ratios], unit


def products(rows: Iterable[Row], unit: int, vector: Vector) -> list[Fraction]:
    """The inner product of each row / unit with the vector."""
    (whole,), other = as_integers([vector])
    return [Fraction(sum(map(mul, row, whole)), unit * other) for row in rows]


# Losses. Each has `value` and `conjugate`. A conjugate is infinite outside its domain.
OUTSIDE = "the dual point is not feasible"


class EpsilonLoss(NamedTuple):
    """max(0, |z - y| - epsilon) to the power 1 or 2."""

    epsilon: Fraction
    power: int

    def value(self, y: Fraction, z: Fraction) -> Fraction:
        return max(abs(z - y) - self.epsilon, ZERO) ** self.power

    def conjugate(self, y: Fraction, v: Fraction) -> Fraction:
        require(self.power == 2 or abs(v) <= 1, OUTSIDE)
        return v * y + self.epsilon * abs(v) + (v * v / 4 if self.power == 2 else 0)


class HingeLoss(NamedTuple):
    """max(0, 1 - y z) to the power 1 or 2, for y = 1 or -1. With no power, y z >= 1 must hold."""

    power: int | None

    def value(self, y: Fraction, z: Fraction) -> Fraction:
        require(self.power or y * z >= 1, "a row is inside the hard margin")
        return max(1 - y * z, ZERO) ** (self.power or 1)

    def conjugate(self, y: Fraction, v: Fraction) -> Fraction:
        require(v * y <= 0 and (self.power != 1 or v * y >= -1), OUTSIDE)
        return v * y + (v * v / 4 if self.power == 2 else 0)


class MultinomialLoss:
    """log sum_k exp(z_k - z_y). Its conjugate is minus the entropy of v plus y's indicator.
    With one score and y = 1 or -1 it is logistic: that of class 0, for the scores y z and 0."""

    def value(self, y: Fraction, *z: Fraction) -> Fraction:
        own, z = (int(y), z) if len(z) > 1 else (0, (y * z[0], ZERO))
        top = max(z)
        return top - z[own] + log_up(sum((exp_up(s - top) if s < top else ONE for s in z), ZERO))

    def conjugate(self, y: Fraction, *v: Fraction) -> Fraction:
        own, v = (int(y), v) if len(v) > 1 else (0, (y * v[0], -y * v[0]))
        p = [share + (k == own) for k, share in enumerate(v)]
        require(min(p) >= 0 and sum(p) == 1, OUTSIDE)
        return sum(map(x_log_x, p), ZERO)


class PoissonLoss:
    """exp(z) - y z - (y - y log y), which is half the deviance, for y >= 0."""

    def value(self, y: Fraction, z: Fraction) -> Fraction:
        require(y >= 0, "a count is negative")
        return exp_up(z) - y * z - y + x_log_x(y)

    def conjugate(self, y: Fraction, v: Fraction) -> Fraction:
        require(v + y >= 0, OUTSIDE)
        return x_log_x(v + y) - v - x_log_x(y, up=False)


def find_loss(name: str, epsilon: Fraction, split: str) -> Any:
    """The loss, its formula, and the tolerance that goes with it."""
    tight, loose, tube = Fraction(1, 10**6), Fraction(1, 10**4), "max(0, |f - y| - epsilon)"
    losses: dict[str, Any] = {"squared": (EpsilonLoss(ZERO, 2), "(f - y)^2", tight)}
    if split == "multinomial":
        losses = {"multinomial": (MultinomialLoss(), "log sum_k exp(f_k - f_y)", tight)}
    elif split == "targets":
        losses["poisson"] = PoissonLoss(), "exp(f) - y f - y + y log y", tight
        losses["epsilon_insensitive"] = EpsilonLoss(epsilon, 1), tube, loose
        losses["squared_epsilon_insensitive"] = EpsilonLoss(epsilon, 2), f"{tube}^2", loose
    else:
        losses["logistic"] = MultinomialLoss(), "log(1 + exp(-y f))", tight
        losses["hinge"] = HingeLoss(1), "max(0, 1 - y f)", loose
        losses["squared_hinge"] = HingeLoss(2), "max(0, 1 - y f)^2", loose
        losses["hard_margin"] = HingeLoss(None), "0 if y f >= 1, else infinity", loose
    require(name in losses, f"the loss {name!a} does not go with the split {split!a}")
    require("epsilon" in name or not epsilon, "this loss has no epsilon")
    return losses[name]


# Kernels, in integers. Both are positive semidefinite for the parameters that are allowed.
BITS = 192


@cache
def exp_of_step(steps: int) -> int:
    """exp(-steps / 1024) in units of 2^-BITS, to within 2 of them."""
    digits = Context(70)
    return int(Fraction(digits.exp(digits.divide(-steps, 1024))) * 2**BITS)


def exp_of_minus(t: int) -> int:
    """exp(-t) for t >= 0, both in units of 2^-BITS, to within 8 of them.

    The remainder is below 2^-10, so the series is cut off with less than 1 unit to go. Each step
    rounds by under 2 units, and all but erases the error of the step before.
    """
    steps, remainder = divmod(t, 1 << (BITS - 10))
    if steps > 140 * 1024:
        return 0
    series = one = 1 << BITS
    for k in range(16, 0, -1):
        series = one - (series * remainder >> BITS) // k
    return series * exp_of_step(steps) >> BITS


def find_kernel(kernel: Any, unit: int) -> tuple[Callable[[Row, Row], int], int, int]:
    """(k, d, error): the kernel of rows a / unit and b / unit is k(a, b) / d, to error / d."""
    gamma = number(kernel["gamma"], least=0) / unit**2
    top, bottom = gamma.as_integer_ratio()
    if kernel["name"] == "rbf":
        fields(kernel, "name gamma")
        square = cache(lambda a: sum(map(mul, a, a)))

        def rbf(a: Row, b: Row) -> int:
            distance = square(a) + square(b) - 2 * sum(map(mul, a, b))
            return exp_of_minus((top * distance << BITS) // bottom)  # which adds 1 unit of error

        return rbf, 1 << BITS, 9
    name, _, coef0, degree = fields(kernel, "name gamma coef0 degree")
    require(name == "polynomial" and type(degree) is int and 0 <= degree <= 100, "unknown kernel")
    ((slope, offset),), shared = as_integers([[gamma, number(coef0, least=0)]])
    return lambda a, b: (slope * sum(map(mul, a, b)) + offset) ** degree, shared**degree, 0


# Reading. Whatever is missing, unknown, negative or of the wrong length is refused.
def number(value: Any, least: float = -math.inf) -> Fraction:
    """A JSON number stands for the nearest float64, and a string such as "-1/3" for a fraction."""
    is_fraction = isinstance(value, str) and re.fullmatch("-?[0-9]+(/[0-9]+)?", value)
    require(is_fraction or type(value) in (int, float, Fraction), f"{value!a:.40} is no number")
    exact = Fraction(float(value) if type(value) is int else value)
    require(exact >= least, f"{value!a:.40} is below {least}")
    return exact


def numbers(values: Any, length: int, least: float = -math.inf) -> list[Fraction]:
    require(isinstance(values, list) and len(values) == length, "a list has the wrong length")
    return [number(value, least) for value in values]


def fields(record: Any, names: str) -> list[Any]:
    require(sorted(record) == sorted(names.split()), f"expected exactly the fields: {names}")
    return [record[name] for name in names.split()]


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    require(len(dict(pairs)) == len(pairs), "a field is given twice")
    return dict(pairs)


class ExactPart(NamedTuple):
    X: list[Row]
    y: list[Fraction]
    cost: list[Fraction]
    strength: Fraction


class ExactProblem:
    """What `problem` in proof.json and the table say is to be minimised."""

    def __init__(self, stated: Any, table: list[list[float]], vectors: Any) -> None:
        names = "columns split classes class_weight loss epsilon loss_factor mean penalty l1_ratio"
        fields(stated, f"{names} column_penalty positive intercept centre intercept_scaling kernel")
        self.stated, self.split, self.intercept = stated, stated["split"], stated["intercept"]
        self.width = width = len(stated["columns"])
        epsilon = number(stated["epsilon"], least=0)
        self.loss, self.formula, self.tol = find_loss(stated["loss"], epsilon, self.split)
        self.outputs = len(stated["classes"]) if self.split == "multinomial" else 1
        self.l1_ratio, self.positive = number(stated["l1_ratio"], least=0), stated["positive"]
        self.factors = numbers(stated["column_penalty"] or [1] * width, width, least=0)
        require(self.l1_ratio <= 1, "l1_ratio is above 1")
        require(type(self.positive) is type(stated["mean"]) is bool, "expected true or false")
        require(self.intercept in ("none", "free", "penalised"), "the intercept is not known")
        if self.intercept == "penalised" or stated["centre"] or stated["intercept_scaling"]:
            require(self.intercept == "penalised", "only a penalised intercept has a centre")
            *self.centre, self.level = numbers(stated["centre"], width + 1)
            self.scaling = number(stated["intercept_scaling"], least=0)
        require(len({len(row) for row in table}) == 1, "data.csv is empty or ragged")
        require(0 < width < len(table[0]) - 1, "data.csv has too few columns")
        extra = [numbers(vector, width) for vector in vectors]
        rows, self.unit = as_integers([*(row[:width] for row in table), *extra])
        self.X, self.vectors = rows[: len(table)], rows[len(table) :]
        self.Y = [[Fraction(y) for y in row[width:-1]] for row in table]
        self.weight = [number(row[-1], least=0) for row in table]
        self.kernel = None if stated["kernel"] is None else find_kernel(stated["kernel"], self.unit)
        plain = not (self.l1_ratio or self.positive or stated["column_penalty"])
        simple = plain and self.outputs == 1 and self.intercept != "penalised"
        require(self.kernel is None or simple, "a kernel takes a plain L2 penalty and one output")

    def parts(self) -> Iterator[ExactPart]:
        """The parts follow from the data, so a proof cannot leave out a class or a row."""
        factor = number(self.stated["loss_factor"], least=0)
        factor /= sum(self.weight) if self.stated["mean"] else 1
        given, pairs = self.stated["penalty"], self.targets_and_shares()
        each = isinstance(given, list)
        for (targets, shares), size in zip(pairs, given if each else repeat(given), strict=each):
            costs = [factor * w * share for w, share in zip(self.weight, shares, strict=True)]
            used = [i for i, cost in enumerate(costs) if cost > 0]
            require(used, "a part has no rows")
            X, y = [self.X[i] for i in used], [Fraction(targets[i]) for i in used]
            yield ExactPart(X, y, [costs[i] for i in used], number(size, least=0))

    def targets_and_shares(self) -> Iterator[tuple[Sequence[Any], Sequence[Any]]]:
        """For each part, every row's target and class weight."""
        if self.split == "targets":
            require(self.stated["classes"] == self.stated["class_weight"] == [], "stray classes")
            yield from ((column, [1] * len(column)) for column in zip(*self.Y, strict=True))
            return
        classes = range(len(self.stated["classes"]))
        known = all(y.denominator == 1 and y.numerator in classes for (y,) in self.Y)
        require(known and len(classes) >= 2, "y must hold positions in a list of several classes")
        labels = [int(y) for (y,) in self.Y]
        weights = numbers(self.stated["class_weight"], len(classes), least=0)
        if self.split == "multinomial":
            yield labels, [weights[y] for y in labels]
        elif self.split == "one-vs-one":
            for pair in combinations(classes, 2):
                signs = [1 if y == pair[0] else -1 for y in labels]
                yield signs, [weights[y] * (y in pair) for y in labels]
        else:
            binary = self.split == "binary" and len(classes) == 2
            require(binary or self.split in ("one-vs-rest", "indicators"), "the split is not known")
            weighs_all = self.split != "one-vs-rest"
            for k in [1] if binary else classes:
                shares = [weights[y] if y == k or weighs_all else 1 for y in labels]
                yield [1 if y == k else -1 for y in labels], shares

    def penalties(self, part: ExactPart) -> list[tuple[Fraction, Fraction, bool]]:
        """Each coefficient w costs l1 |w| + l2 w^2 / 2: (l1, l2, whether w >= 0 is required)."""
        each = [(factor * part.strength, self.positive) for factor in self.factors]
        each += [(part.strength, False)] * (self.intercept == "penalised")
        return [(size * self.l1_ratio, size * (1 - self.l1_ratio), sign) for size, sign in each]

    def slopes(self, part: ExactPart, u: Vector) -> list[Fraction]:
        """-sum_i u_i phi(x_i). With a penalised intercept, f = level + <w, (x - centre, s)>."""
        sums, total = products(zip(*part.X, strict=True), self.unit, u), sum(u, ZERO)
        if self.intercept == "penalised":
            sums = [s - c * total for s, c in zip(sums, self.centre, strict=True)]
            sums.append(self.scaling * total)
        return [-s for s in sums]

    def expansion(self, basis: list[Row], a: Vector) -> tuple[Any, Fraction, Fraction]:
        """f = sum_j a_j k(basis_j, .), how far its values may be off, and |f|^2 from above."""
        assert self.kernel
        (k, denominator, error), ((whole,), unit) = self.kernel, as_integers([a])
        terms = [(row, coef) for row, coef in zip(basis, whole, strict=True) if coef]
        f = cache(lambda x: Fraction(sum(c * k(b, x) for b, c in terms), denominator * unit))
        off = Fraction(error * sum(map(abs, whole)), denominator * unit)
        return f, off, sum_up((c * f(b) + abs(c) * off) / unit for b, c in terms)


def primal(problem: ExactProblem, part: ExactPart, model: Any) -> tuple[Vector, Fraction]:
    """The terms of P(model) from above, with the penalty first; and the size of f's terms."""
    intercepts, loss = numbers(model["intercept"], problem.outputs), problem.loss
    require(problem.intercept != "none" or not any(intercepts), "the problem has no intercept")
    coefs, penalty, size = model["coef"], ZERO, max(map(abs, intercepts))
    if problem.kernel:
        require(all(j in range(len(problem.vectors)) for j in model["support"]), "no such vector")
        basis, b = [problem.vectors[j] for j in model["support"]], intercepts[0]
        a = numbers(coefs[0], len(basis))
        f, error, square = problem.expansion(basis, a)
        # A convex loss is largest at one end of an interval.
        ends = ((f(x) + b - error, f(x) + b + error) for x in part.X)
        values = [max(loss.value(y, z) for z in pair) for y, pair in zip(part.y, ends, strict=True)]
        penalty = part.strength * square / 2
        k, denominator, _ = problem.kernel
        size += sum(map(abs, a)) * Fraction(max(k(x, x) for x in part.X), denominator)
    else:
        require(not model["support"], "a linear model has no support vectors")
        scores, largest = [], tuple(max(map(abs, column)) for column in zip(*part.X, strict=True))
        for coef, b in zip(coefs, intercepts, strict=True):
            w = numbers(coef, problem.width)
            scores.append([z + b for z in products(part.X, problem.unit, w)])
            size += products([largest], problem.unit, [abs(x) for x in w])[0]
            if problem.intercept == "penalised":
                w.append((sum(map(mul, w, problem.centre)) + b - problem.level) / problem.scaling)
            for x, (l1, l2, positive) in zip(w, problem.penalties(part), strict=True):
                require(x >= 0 or not positive, "a coefficient that must not be negative is")
                penalty += l1 * abs(x) + l2 * x * x / 2
        values = [loss.value(*row) for row in zip(part.y, *scores, strict=True)]
    return [penalty, *map(mul, part.cost, values)], size


def dual(problem: ExactProblem, part: ExactPart, point: Any) -> Fraction:
    """D(u), from below. No loss or penalty is negative, so 0 is a bound too."""
    columns = [numbers(u, len(part.X)) for u in point]
    rows = zip(part.cost, part.y, *columns, strict=True)
    terms = [c * problem.loss.conjugate(y, *(x / c for x in u)) for c, y, *u in rows]
    for u in columns:
        require(problem.intercept != "free" or sum(u) == 0, OUTSIDE)
        if problem.kernel:
            # The conjugate of strength |w|^2 / 2 is |v|^2 / (2 strength).
            terms.append(problem.expansion(part.X, u)[2] / (2 * part.strength))
            continue
        terms.append(-problem.level * sum(u) if problem.intercept == "penalised" else ZERO)
        slopes = problem.slopes(part, u)
        for v, (l1, l2, positive) in zip(slopes, problem.penalties(part), strict=True):
            excess = (v if positive else abs(v)) - l1
            if excess > 0:
                require(l2 > 0, OUTSIDE)
                terms.append(excess * excess / (2 * l2))
    return max(-sum_up(terms), ZERO)


# The verdict. What follows only decides how small a proven gap has to be.
def quantile(values: Iterable[Fraction], share: float) -> Fraction:
    ranked = sorted((value for value in values if value > 0), key=float)
    return ranked[int(share * (len(ranked) - 1))] if ranked else ONE


def variation(problem: ExactProblem, part: ExactPart) -> Fraction:
    """The loss of the best constant, for the squared and Poisson losses."""
    mean = sum(map(mul, part.cost, part.y), ZERO) / sum(part.cost)
    z = log_up(mean) if isinstance(problem.loss, PoissonLoss) else mean
    return sum_up(c * problem.loss.value(y, z) for c, y in zip(part.cost, part.y, strict=True))


def yardstick(problem: ExactProblem, part: ExactPart, terms: Vector) -> Fraction:
    """What the gap is relative to: P, less what wild rows add without moving the optimum."""
    name, whole = problem.stated["loss"], sum_up(terms)
    if name == "squared" and problem.kernel:
        return min(whole, max(variation(problem, part), whole / 10**6))
    if name in ("squared", "squared_epsilon_insensitive"):
        return whole
    unit = quantile(part.y, 0.75) if name == "poisson" else ONE
    if name == "epsilon_insensitive":
        middle = sorted(part.y)[len(part.y) // 2]
        unit = quantile((abs(y - middle) for y in part.y), 0.5)
    cap = 1000 * quantile(part.cost, 0.75) * unit
    return sum_up([terms[0], *(min(loss, cap) for loss in terms[1:])])


def perfect_fit(problem: ExactProblem, part: ExactPart, size: Fraction) -> Fraction:
    """A gap that rounding the parameters could explain, where the optimum is all but 0."""
    power = {"squared": 2, "poisson": 1}.get(problem.stated["loss"])
    if power is None or not any(part.y):
        return ZERO
    sizes = [c * abs(y) ** power for c, y in zip(part.cost, part.y, strict=True) if y]
    total = sum(sizes, ZERO)
    rounding = sum(part.cost) * size**2 if power == 2 else total * (size + 1) ** 2
    # Huge parameters or one huge row must not raise it, hence the other two limits.
    spread = variation(problem, part) / 10**12 + (problem.intercept == "none") * total / 2**102
    typical = len(sizes) * exp_up(sum_up(map(log_up, sizes)) / len(sizes))
    return min(rounding / 10**24, spread, typical / 10**11)


def shown(x: Fraction, rounding: str = ROUND_CEILING, digits: int = 10) -> str:
    return f"{Context(digits, rounding).divide(x.numerator, x.denominator):g}"


def judge(problem: ExactProblem, part: ExactPart, given: Any, tol: Fraction) -> tuple[str, str]:
    """Whether this part is "within" the tolerance, "perfect" or "too wide"; and what is proven."""
    coefs, _, _, point = fields(given, "coef intercept support dual")
    require(len(coefs) == len(point) == problem.outputs, "a part needs a list for each output")
    (terms, size), lower = primal(problem, part, given), dual(problem, part, point)
    upper = sum_up(terms)
    gap, scale = upper - lower, yardstick(problem, part, terms)
    words = f"P(model) <= {shown(upper)}, and every P >= {shown(lower, ROUND_FLOOR)}"
    if gap > tol * scale and gap <= perfect_fit(problem, part, size):
        return "perfect", f"{words}: a perfect fit, but for rounding"
    relative = shown(gap / scale, digits=2) if scale > 0 else "0" if gap <= 0 else "infinity"
    words += f": a relative gap of at most {relative}"
    return ("within", words) if gap <= tol * scale else ("too wide", f"{words}, which is too wide")


def check(folder: Path, tol: Fraction | None) -> bool:
    """Print the problem as it is stated, and then what is proven of each part."""
    files = {name: (folder / name).read_bytes() for name in ("proof.json", "data.csv")}
    for name, content in files.items():
        print(f"{str(folder / name)!a} has SHA-256 {hashlib.sha256(content).hexdigest()}")
    proof = json.loads(files["proof.json"], object_pairs_hook=without_repeats)
    require((proof["format"], proof["version"]) == ("tightfit-proof", 1), "not of version 1")
    _, _, stated, vectors, models = fields(proof, "format version problem vectors parts")
    _, *lines = files["data.csv"].splitlines()
    problem = ExactProblem(stated, [list(map(float, line.split(b","))) for line in lines], vectors)
    rows, total = sum(w > 0 for w in problem.weight), "mean" if stated["mean"] else "sum"
    print(f"Problem, on {rows:,} rows: minimise P = loss_factor * the weighted {total} of the loss")
    print(f"  {problem.formula}, + penalty * (l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2), with")
    for name, value in stated.items():
        text = json.dumps(value)
        print(f"  {name}: {text if len(text) < 200 else text[:200] + ' ... (see proof.json)'}")
    tol, verdicts = tol or problem.tol, set()
    for k, (part, given) in enumerate(zip(problem.parts(), models, strict=True), 1):
        verdict, words = judge(problem, part, given, tol)
        print(f"Part {k}: {words}.", flush=True)
        verdicts.add(verdict)
    claim = f"the model is optimal for this problem, to a tolerance of {float(tol):g}"
    claim += ", or where its fit is perfect, to rounding" if "perfect" in verdicts else ""
    print(f"NOT PROVEN that {claim}." if "too wide" in verdicts else f"PROVEN: {claim}.")
    return "too wide" not in verdicts


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Check a proof that a model is optimal.")
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).resolve().parent)
    parser.add_argument("--tol", type=Fraction, help="by default 1e-6, or 1e-4 for an SVM")
    options = parser.parse_args(arguments)
    try:
        require(options.tol is None or 0 < options.tol < 1, "--tol must lie between 0 and 1")
        return 0 if check(options.folder, options.tol) else 1
    except (ArithmeticError, LookupError, OSError, TypeError, ValueError) as error:
        print(f"NOT PROVEN: the proof is refused: {error!a}")
        return 1


if __name__ == "__main__":
    sys.set_int_max_str_digits(0)
    sys.exit(main())
