"""The checker's compiled loops. Each goes through all the machines of some `Hinges`.

A sum is carried as a pair, of which the second collects the rounding errors of the first. It is
then off by one rounding of the result, and terms of second order: far less than PAIRWISE_ERROR.

A machine's `sizes` are ‖w‖², the error of that, an upper bound on ‖Σβφ‖² for the feasible
multipliers, and ‖w − Σβφ‖ or a bound on it.
"""

import math

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.types import Array
from tightfit.numerics.flat_rows import FlatRows
from tightfit.proof.rounding import EPS, PAIRWISE_ERROR
from tightfit.proof.subject import LEAST_GAIN

# row, sign, target, cost, squared and edges.
HingeArrays = tuple[Array, Array, Array, Array, Array, Array]
_Sum = tuple[float, float]
_ZERO = (0.0, 0.0)


@jit(internal=True, allocates=False, inline=True)
def _plus(pair: _Sum, term: float) -> _Sum:
    total = pair[0] + term
    part = total - pair[0]
    return total, pair[1] + ((pair[0] - (total - part)) + (term - part))


@jit(internal=True, allocates=False, inline=True)
def _value(pair: _Sum) -> float:
    return pair[0] + pair[1] if math.isfinite(pair[0]) else pair[0]


@jit(internal=True, allocates=False, inline=True)
def _larger(a: float, b: float) -> float:
    """NaN if either is."""
    return a if a > b or a != a else b


@jit(internal=True, allocates=False, inline=True)
def _loss(shortfall: float, cost: float, squared: bool) -> float:
    return 0.0 if shortfall <= 0 else cost * (shortfall * shortfall if squared else shortfall)


@jit(allocates=False)
def pour(left: Array, group: Array, capacity: Array, poured: Array) -> None:
    """Fill each member in turn from what is `left` of its group's amount."""
    for k in range(len(group)):
        poured[k] = min(left[group[k]], capacity[k])
        rest = left[group[k]] - poured[k]
        # What rounding leaves over must not make another support vector.
        left[group[k]] = 0.0 if rest <= 1e-14 * poured[k] else rest


@jit(allocates=False)
def make_feasible(
    hinges: HingeArrays, intercept: bool, middle: float, alpha: Array, gains: Array
) -> None:
    """See `Hinges.feasible`. α is changed in place."""
    _, sign, target, cost, squared, edges = hinges
    for m in range(len(gains)):
        up = down = gain = _ZERO
        for k in range(edges[m], edges[m + 1]):
            kept = alpha[k] if 0 < alpha[k] < np.inf else 0.0
            alpha[k] = kept = kept if squared[k] or kept < cost[k] else cost[k]
            up = _plus(up, kept if sign[k] > 0 else 0.0)
            down = _plus(down, 0.0 if sign[k] > 0 else kept)
        above, below = _value(up), _value(down)
        shrink_up = below / above if intercept and not above <= below else 1.0
        shrink_down = above / below if intercept and not below <= above else 1.0
        size = 0.0
        for k in range(edges[m], edges[m + 1]):
            alpha[k] *= shrink_up if sign[k] > 0 else shrink_down
            linear = sign[k] * (target[k] - middle) * alpha[k]
            square = alpha[k] * alpha[k] / (4 * cost[k]) if squared[k] else 0.0
            gain, size = _plus(gain, linear - square), size + abs(linear) + square
        # The allowance covers this sum, and scaling one side down by what is left of Σβ.
        gains[m] = _value(gain) - 2 * PAIRWISE_ERROR * size


@jit(allocates=False)
def measure_expansions(
    K: Array,
    lengths: Array,
    rounding: float,
    hinges: HingeArrays,
    coef: Array,
    alpha: Array,
    scores: Array,
    error: Array,
    sizes: Array,
) -> None:
    """For w = Σ coefₖ·φ(xₖ): ⟨w, φ⟩ at each hinge, its error, and each machine's sizes."""
    row, sign, _, _, _, edges = hinges
    for m in range(len(sizes)):
        own = slice(edges[m], edges[m + 1])
        points, high, low = row[own], scores[own], error[own]
        for i in range(len(points)):
            high[i] = low[i] = 0.0
        mass = moved = 0.0
        for k in range(edges[m], edges[m + 1]):
            length, factor, line = lengths[row[k]], coef[k], K[row[k]]
            mass += abs(factor) * length
            # Σβ is zero only to within PAIRWISE_ERROR of Σα. Scaling one side down by that share
            # makes it exact, and moves Σβφ by at most the second term.
            moved += (abs(sign[k] * alpha[k] - factor) + PAIRWISE_ERROR * alpha[k]) * length
            if factor != 0:
                for i in range(len(points)):
                    high[i], low[i] = _plus((high[i], low[i]), factor * line[np.uint64(points[i])])
        # Each kernel value is off by `rounding` times the lengths of its two points.
        unit, squares = (rounding + EPS) * mass, _ZERO
        for k in range(edges[m], edges[m + 1]):
            scores[k] = _value((scores[k], error[k]))
            error[k], squares = unit * lengths[row[k]], _plus(squares, coef[k] * scores[k])
        norm = _value(squares)
        longest = math.sqrt(abs(norm) + unit * mass) + moved
        sizes[m, 0], sizes[m, 1], sizes[m, 2], sizes[m, 3] = norm, unit * mass, longest**2, moved


@jit(allocates=False)
def row_scores(
    rows: FlatRows, W: Array, points: Array, edges: Array, scores: Array, error: Array
) -> None:
    """w·x at each machine's points. The error also allows for the plain sums of `predict`."""
    values, columns, starts = rows
    for m in range(len(W)):
        w = W[m]
        for k in range(edges[m], edges[m + 1]):
            own = slice(starts[points[k]], starts[points[k] + 1])
            x, at, total, size = values[own], columns[own], _ZERO, 0.0
            for j in range(len(x)):
                term = x[j] * (w[at[j]] if len(columns) else w[j])
                total, size = _plus(total, term), size + abs(term)
            scores[k], error[k] = _value(total), 4 * EPS * size


@jit(allocates=False)
def column_totals(
    rows: FlatRows,
    hinges: HingeArrays,
    alpha: Array,
    centre: bool,
    scratch: Array,
    totals: Array,
    slack: Array,
) -> None:
    """Each machine's Σβx, and its error. `centre` takes dense rows about the first that is used."""
    values, columns, starts = rows
    row, sign, _, _, _, edges = hinges
    low, origin = scratch[0], scratch[1]
    for m in range(len(totals)):
        high, size, placed = totals[m], slack[m], not centre
        for j in range(len(low)):
            low[j] = origin[j] = 0.0
        for k in range(edges[m], edges[m + 1]):
            if alpha[k] == 0:
                continue
            own, beta = slice(starts[row[k]], starts[row[k] + 1]), sign[k] * alpha[k]
            x, at = values[own], columns[own]
            if len(columns):
                for place in range(len(x)):
                    c, term = at[place], beta * x[place]
                    high[c], low[c] = _plus((high[c], low[c]), term)
                    size[c] += abs(term)
                continue
            for j in range(0 if placed else len(x)):
                origin[j] = x[j]
            placed = True
            for j in range(len(x)):
                term = beta * (x[j] - origin[j])
                high[j], low[j] = _plus((high[j], low[j]), term)
                size[j] += abs(term)
        for j in range(len(low)):
            high[j], size[j] = _value((high[j], low[j])), 8 * EPS * size[j]


@jit(allocates=False)
def judge(
    hinges: HingeArrays,
    intercept: bool,
    largest_loss: Array,
    stated: Array,
    masses: Array,
    scores: Array,
    error: Array,
    intercepts: Array,
    sizes: Array,
    gains: Array,
    ends: Array,
    table: Array,
) -> None:
    """Fill each machine's line of the table. Its `masses` are Σ|coef| and Σcoef.

    The KKT residuals say how far the rows are from what their `stated` multipliers say of them, in
    units of f. Only a row whose multiplier is at its cap may have slack (for squared hinges, the
    slack is α/2C), and only a row on or inside its margin may have a multiplier.
    """
    row, sign, target, cost, squared, edges = hinges
    for m in range(len(table)):
        found, b, norm = table[m], intercepts[m], sizes[m, 0]
        loss = most = _ZERO
        scale = costs = carried = heaviest = infeasible = slackness = 0.0
        positive = negative = wrong = 0.0
        for k in range(edges[m], edges[m + 1]):
            f, alpha = scores[k] + b, stated[k]
            shortfall, move = sign[k] * (target[k] - f), sign[k] * (error[k] + EPS * abs(b))
            term = _loss(shortfall, cost[k], squared[k])
            loss, costs = _plus(loss, term), costs + cost[k]
            scale += largest_loss[m] if term > largest_loss[m] else term
            # A point's loss is convex in f, and so is greatest at one end of f's interval.
            ends[row[k], 0] += _loss(shortfall + move, cost[k], squared[k])
            ends[row[k], 1] += _loss(shortfall - move, cost[k], squared[k])

            shortfall -= alpha / (2 * cost[k]) if squared[k] else 0.0
            infeasible = _larger(infeasible, shortfall * (1 if squared[k] else 1 - alpha / cost[k]))
            slackness = _larger(slackness, -alpha * shortfall)
            carried, heaviest = carried + alpha, _larger(heaviest, alpha)

            # An anchor's hinges stand for no rows.
            weight = 0.0 if target[k] != sign[k] else cost[k] if cost[k] < np.inf else 1.0
            positive += weight if sign[k] > 0 else 0.0
            negative += 0.0 if sign[k] > 0 else weight
            wrong += weight if (f > 0) != (sign[k] > 0) else 0.0
        for k in range(edges[m], edges[m + 1]):
            most = _plus(most, _larger(ends[row[k], 0], ends[row[k], 1]))
            ends[row[k], 0] = ends[row[k], 1] = 0.0

        # Without an intercept, a machine that has one is not a model of this problem.
        primal = norm / 2 + _value(loss) if intercept or b == 0 else np.inf
        highest = ((norm + sizes[m, 1]) / 2 + _value(most)) * (1 + PAIRWISE_ERROR)
        dual = gains[m] - sizes[m, 2] / 2
        found.primal, found.scale, found.norm, found.better = primal, norm / 2 + scale, norm, np.inf
        found.allowance = highest - primal if math.isfinite(primal) else 0.0
        found.dual = dual if math.isfinite(dual) else 0.0
        found.mean_slack = (primal - norm / 2) / (costs if costs else 1.0)

        mass = masses[m, 0] if masses[m, 0] else 1.0
        apart = sizes[m, 3] / (math.sqrt(abs(norm)) if norm else 1.0)
        found.stationarity = _larger(abs(masses[m, 1]) / mass if intercept else 0.0, apart)
        found.dual_feasibility = _larger(0.0, 1 - carried / mass) if masses[m, 0] else 0.0
        found.primal_feasibility = infeasible
        found.complementary_slackness = slackness / (heaviest if heaviest else 1.0) + 0.0
        lighter = positive if positive < negative else negative
        found.no_better = lighter > 0 and not wrong < (1 - LEAST_GAIN) * lighter
