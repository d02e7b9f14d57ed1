"""The features of a blend's members: one of `TableEncoder`'s forms, or one learnt with the target.

- MEANS, for trees: numbers as they are, a category as the mean target of its rows, and text as what
  a ridge regression makes of it.
- STACKED adds an additive model's answer, which gives the trees a direction across the columns.
- PAIRS adds the most useful sums, differences, products and ratios of two influential numbers.
- RELEVANCE, for kernels: those features, each as long as it matters to a few boosted trees.

A training row gets its means and its ridge's answer from other rows, so that they are no more
telling in training than they will be later.
"""

from itertools import combinations, islice
from typing import Any, TypeAlias

import numpy as np

from tightfit.auto.blend.members import log_scale
from tightfit.core.names import resolve
from tightfit.core.types import Array, Data
from tightfit.tables.features.forms import CodedTable
from tightfit.tables.features.learning import FULL, SPLINES

MEANS, STACKED, PAIRS, RELEVANCE = LEARNT = ("means", "stacked", "pairs", "relevance")

# The `name` of a form, and the arrays that were learnt for it.
View: TypeAlias = dict[str, Any]

_FOLDS = 5
_MOST_CLASSES = 8
# A gap and an unknown category come before a column's own categories.
_EXTRA_LEVELS = 2
# With so few categories, or so many rows in each, a row's own target hardly shows in its mean.
_FEW_LEVELS, _MANY_ROWS = 6, 200
_LEVELS_TO_COUNT = 30
_PENALTIES = (30.0, 3.0, 300.0)
_ROWS_TO_RANK, _MOST_PAIRED, _MOST_PAIRS = 10_000, 8, 12
_KNOTS, _SHUFFLED_ROWS, _MOST_RELEVANT = 32, 400, 48


def learn_view(
    name: str, table: CodedTable, y: Array, units: Array | None, seed: int
) -> tuple[View, Data]:
    """The view, and the features to train on. Rows of one of the `units` are held out together."""
    view: View = {"name": name}
    if name not in LEARNT:
        return view, table.features(name)
    random, Y = np.random.default_rng(seed), _targets(y)
    unit = np.arange(len(y)) if units is None else np.unique(units, return_inverse=True)[1]
    fold = random.permutation(unit.max() + 1)[unit] % _FOLDS
    X = _learn_means(view, table, Y, fold)
    if (name == STACKED or table.terms is not None) and fold.any():
        view["form"] = SPLINES if name == STACKED else FULL
        X = np.hstack([X, _learn_ridge(view, table.features(view["form"]), Y, fold)])
    if name == RELEVANCE:
        _learn_relevance(view, X, Y, random)
    elif name == PAIRS:
        _learn_pairs(view, X, Y, random)
    return view, _finished(view, X)


def apply_view(view: View, table: CodedTable) -> Data:
    """The features of other rows."""
    if view["name"] not in LEARNT:
        return table.features(view["name"])
    levels = _levels(view, table)
    X = _assembled(view, table, view["means"][levels], view["counts"][levels])
    if "form" in view:
        X = np.hstack([X, table.features(view["form"]) @ view["coef"] + view["intercept"]])
    return _finished(view, X)


def _finished(view: View, X: Array) -> Array:
    if view["name"] == PAIRS:
        return np.hstack([X, _paired(X, view["pairs"], view["scales"])])
    return _rescaled(view, X) if view["name"] == RELEVANCE else X


def _targets(y: Array) -> Array:
    """Centred columns: the quantity, or indicators of the commonest classes."""
    if y.dtype.kind == "f":
        Y = (y if (log := log_scale(y)) is None else np.log(y + log.shift))[:, None]
    else:
        counts = np.bincount(y)
        classes = np.argsort(-counts, kind="stable")[: 1 if len(counts) == 2 else _MOST_CLASSES]
        Y = (y[:, None] == classes).astype(float)
    Y = Y - Y.mean(axis=0)
    return np.asarray(Y / (np.abs(Y).max() or 1.0))


def _learn_means(view: View, table: CodedTable, Y: Array, fold: Array) -> Array:
    sizes = np.array([len(piece.get("categories", ())) for piece in table.coder.pieces])
    view["plain"], view["coded"] = np.flatnonzero(sizes <= 2), np.flatnonzero(sizes > 2)
    sizes = sizes[view["coded"]]
    view["starts"] = np.cumsum(sizes + _EXTRA_LEVELS) - sizes
    view["counted"] = np.flatnonzero(sizes > _LEVELS_TO_COUNT)
    owner = np.repeat(np.arange(len(sizes)), sizes + _EXTRA_LEVELS)
    levels = _levels(view, table)

    def totals(rows: Any) -> tuple[Array, Array]:
        own = levels[rows].ravel()
        sums = [np.bincount(own, np.repeat(one[rows], len(sizes)), len(owner)) for one in Y.T]
        return np.column_stack(sums), np.bincount(own, minlength=len(owner)).astype(float)

    sums, view["counts"] = totals(slice(None))
    prior = _prior_rows(sums, view["counts"], owner, Y)
    view["means"] = sums / (view["counts"] + prior)[:, None]
    means, counts = view["means"][levels], view["counts"][levels]
    crossed = np.flatnonzero((sizes > _FEW_LEVELS) & (sizes * _MANY_ROWS > len(Y)))
    for k in range(_FOLDS if len(crossed) else 0):
        held, (other_sums, others) = np.ix_(fold == k, crossed), totals(fold != k)
        means[held] = (other_sums / (others + prior)[:, None])[levels[held]]
        counts[held] = others[levels[held]] * _FOLDS / (_FOLDS - 1)
    return _assembled(view, table, means, counts)


def _prior_rows(sums: Array, counts: Array, owner: Array, Y: Array) -> Array:
    """How many average rows to add to each category: the noise within over the spread between."""
    explained = np.bincount(owner, (sums**2).sum(axis=1) / np.maximum(counts, 1))
    n_levels, n_rows = np.bincount(owner, counts > 0), len(Y)
    within = ((Y**2).sum() - explained) / np.maximum(n_rows - n_levels, 1)
    between = (explained - (n_levels - 1) * within) / n_rows
    return np.asarray(np.clip(within / np.maximum(between, 1e-12), 0.1, 30.0)[owner])


def _levels(view: View, table: CodedTable) -> Array:
    codes = np.fmax(table.matrix[:, view["coded"]], -_EXTRA_LEVELS)
    return np.asarray(codes.astype(np.intp) + view["starts"])


def _assembled(view: View, table: CodedTable, means: Array, counts: Array) -> Array:
    numbers = table.matrix[:, view["plain"]]
    return np.hstack([numbers, means.reshape(len(table), -1), counts[:, view["counted"]]])


def _learn_ridge(view: View, X: Data, Y: Array, fold: Array) -> Array:
    def fit(alpha: float, rows: Any) -> tuple[Array, Array]:
        model = resolve("Ridge")(alpha, tol=1e-3, n_jobs=1).fit(X[rows], Y[rows])
        return model.coef_.reshape(Y.shape[1], -1).T, np.ravel(model.intercept_)

    def answers(alpha: float, k: int) -> Array:
        coef, intercept = fit(alpha, np.flatnonzero(fold != k))
        return np.asarray(X[np.flatnonzero(fold == k)] @ coef + intercept)

    tried = {alpha: answers(alpha, 0) for alpha in _PENALTIES}
    alpha = min(tried, key=lambda alpha: ((tried[alpha] - Y[fold == 0]) ** 2).sum())
    crossed = np.empty_like(Y)
    for k in np.unique(fold).tolist():
        crossed[fold == k] = answers(alpha, k) if k else tried[alpha]
    coef, view["intercept"] = fit(alpha, slice(None))
    view["coef"] = np.ascontiguousarray(coef)
    return crossed


def _learn_pairs(view: View, X: Array, Y: Array, random: np.random.Generator) -> None:
    rows = random.permutation(len(X))[:_ROWS_TO_RANK]
    X, Y = X[rows], Y[rows]
    ranked = (j for j in np.argsort(-_influence(X, Y, random)) if j < len(view["plain"]))
    varied = (j for j in ranked if len(np.unique(X[:, j])) > _FEW_LEVELS)
    numbers = list(islice(varied, _MOST_PAIRED))
    scales = view["scales"] = np.ones(X.shape[1])
    scales[numbers] = np.nanstd(X[:, numbers], axis=0)
    signed = {j for j in numbers if np.nanmin(X[:, j]) < 0}
    twos = combinations(numbers, 2)
    tried = [(a, b, way) for a, b in twos for way in range(3 if {a, b} & signed else 4)]
    pairs = np.array(tried, np.intp).reshape(-1, 3)
    moves = _influence(np.hstack([X, _paired(X, pairs, scales)]), Y, random)[X.shape[1] :]
    view["pairs"] = pairs[np.argsort(-moves, kind="stable")[:_MOST_PAIRS]]


def _paired(X: Array, pairs: Array, scales: Array) -> Array:
    """For each pair of columns, as its way says: the sum, difference, product or share."""
    a, b = (X[:, columns] / scales[columns] for columns in pairs.T[:2])
    with np.errstate(all="ignore"):
        values = np.choose(pairs[:, 2], [a + b, a - b, a * b, a / (a + b)])
    return np.where(np.isfinite(values), values, np.nan)


def _influence(X: Array, Y: Array, random: np.random.Generator) -> Array:
    """How far shuffling each column moves the answers of a few boosted trees."""
    rows, moves = random.permutation(len(X))[:_ROWS_TO_RANK], np.zeros(X.shape[1])
    settings = {"max_iter": 60, "max_leaf_nodes": 8, "max_features": 0.5, "early_stopping": False}
    settings |= {"min_samples_leaf": min(10, 1 + len(rows) // 10), "n_jobs": 1}
    for y in Y.T[:4]:
        seed = int(random.integers(2**31))
        model = resolve("HistGradientBoostingRegressor")(**settings, random_state=seed)
        sample = X[random.permutation(len(X))[:_SHUFFLED_ROWS]]
        intact = model.fit(X[rows], y[rows]).predict(sample)
        for j, own in enumerate(sample.T.copy()):
            sample[:, j] = np.roll(own, 1)
            moves[j] += np.mean((model.predict(sample) - intact) ** 2)
            sample[:, j] = own
    return np.sqrt(moves)


def _learn_relevance(view: View, X: Array, Y: Array, random: np.random.Generator) -> None:
    lengths = _influence(X, Y, random) + 1e-12
    kept = view["kept"] = np.argsort(-lengths, kind="stable")[:_MOST_RELEVANT]
    knots, places = np.zeros((2, len(kept), _KNOTS + 1))
    for j, column in enumerate(X[:, kept].T):
        if len(present := np.sort(column[~np.isnan(column)])):
            knots[j] = np.quantile(present, np.linspace(0, 1, _KNOTS + 1), method="lower")
            ranks = sum(np.searchsorted(present, knots[j], side) for side in ("left", "right"))
            # Half rank and half value, so that a long tail is neither flattened nor all there is.
            span = np.ptp(knots[j]) or 1.0
            places[j] = ranks / (2 * len(present)) + (knots[j] - knots[j, 0]) / span
            places[j] -= places[j].mean()
    view["knots"], view["places"] = knots, places
    view["lengths"] = np.ones(len(kept))
    Z = _rescaled(view, X)
    spread = np.abs(Z - random.permutation(Z)).mean(axis=0)
    view["lengths"] = lengths[kept] / lengths[kept].sum() / np.maximum(spread, 0.1)


def _rescaled(view: View, X: Array) -> Array:
    columns = zip(X[:, view["kept"]].T, view["knots"], view["places"], strict=True)
    Z = np.array([np.interp(*column) for column in columns]).T
    return np.asarray(np.where(np.isnan(Z), -1.5, Z) * view["lengths"])
