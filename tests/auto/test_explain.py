import io
import itertools
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special

import tightfit
from tests.auto.stored_samples import SAMPLES, TABLE
from tightfit import AutoClassifier, AutoRegressor
from tightfit.auto.candidates import CANDIDATES, Candidate

_RANDOM = np.random.default_rng(0)
_A, _B, _NOISE = _RANDOM.normal(size=(3, 400))
_SHOP = _RANDOM.choice(list("pqrst"), 400)
X = pl.DataFrame({"a": _A, "b": np.where(_NOISE > 1.5, np.nan, _B), "shop": _SHOP})
Y = 2 * _A + _A * _B + 2 * np.isin(_SHOP, ["p", "s"]) + 0.3 * _RANDOM.normal(size=400)
TARGETS = {1: Y, 2: np.where(Y > 2, "bad", "good"), 3: np.digitize(Y, [-0.5, 2])}


@pytest.fixture
def fit(offer):
    def fit(name, n_classes=1, table=X, **settings):
        usual = next(one for one in CANDIDATES if one.name == name)
        offer(Candidate(name, usual.task, columns=usual.columns, settings=settings))
        auto = AutoRegressor if n_classes == 1 else AutoClassifier
        return auto(model=name).fit(table, TARGETS[n_classes])

    return fit


def shapley(worth, n_players):
    """By the definition, from the worth of each set of players."""
    found = np.zeros(n_players)
    for order in itertools.permutations(range(n_players)):
        found[list(order)] += np.diff([worth(set(order[:k])) for k in range(n_players + 1)])
    return found / math.factorial(n_players)


def test_a_trees_contributions_are_shapleys_by_the_definition(fit):
    table = X.with_columns(c=pl.Series(_SHOP == "p").cast(float), b=_B).drop("shop")
    model = fit("DecisionTreeRegressor", table=table, max_depth=7)
    tree = model[-1].tree_

    def expected(row, known, node=0):
        sides = [tree.children_left[node], tree.children_right[node]]
        if sides[0] < 0:
            return tree.value[node, 0, 0]
        if (j := tree.feature[node]) in known:
            return expected(row, known, sides[int(row[j] > tree.threshold[node])])
        values = [expected(row, known, side) for side in sides]
        return np.average(values, weights=tree.n_node_samples[sides])

    found = model.explain(table[:6]).to_numpy()
    for row, own in zip(table[:6].to_numpy(), found, strict=True):
        wanted = shapley(lambda known, row=row: expected(row, known), 3)
        np.testing.assert_allclose(own, [*wanted, Y.mean()], atol=1e-10)


def test_a_linear_models_are_its_terms_less_their_means(fit):
    model = fit("Ridge")
    terms = model[0].transform(X) * model[-1].coef_
    owners = np.array([name.split("=")[0].split()[0] for name in model[0].get_feature_names_out()])
    wanted = np.column_stack([terms[:, owners == name].sum(axis=1) for name in X.columns])
    found = model.explain(X)
    np.testing.assert_allclose(found[:, :3], wanted - wanted.mean(axis=0), atol=1e-10)
    assert found.attrs["exact"]


@pytest.mark.parametrize(
    ("name", "n_classes", "settings", "scale"),
    [
        ("LogisticRegression", 2, {}, "log-odds"),
        ("LogisticRegression", 3, {}, "score"),
        ("HistGradientBoostingRegressor", 1, {"max_iter": 8, "subsample": 0.7}, "predicted"),
        ("HistGradientBoostingClassifier", 2, {"max_iter": 8}, "log-odds"),
        ("HistGradientBoostingClassifier", 3, {"max_iter": 8}, "score"),
        ("RandomForestClassifier", 3, {"n_estimators": 5}, "probability"),
        ("BaggingClassifier", 2, {"n_estimators": 12, "max_features": 2}, "probability"),
        ("AdaBoostClassifier", 2, {"n_estimators": 6}, "log-odds"),
        ("GaussianNB", 2, {}, "probability"),
    ],
)
def test_a_row_adds_up_on_the_stated_scale(fit, name, n_classes, settings, scale):
    model = fit(name, n_classes, **settings)
    rows = pl.concat([X[:70], pl.DataFrame({"a": [np.nan], "b": [0.0], "shop": ["new"]})])
    usual = model.explain(rows)
    assert (usual.columns, usual.attrs["exact"]) == ([*X.columns, "baseline"], name != "GaussianNB")
    assert scale in usual.attrs["scale"]
    if n_classes == 1:
        np.testing.assert_allclose(usual.sum_horizontal(), model.predict(rows))
        return
    sums = np.column_stack([model.explain(rows, c).sum_horizontal() for c in model.classes_])
    link = {"log-odds": special.expit, "score": lambda s: special.softmax(s, axis=1)}
    np.testing.assert_allclose(
        link.get(scale, np.array)(sums), model.predict_proba(rows), atol=1e-9
    )
    # "bad" is the rarer of two classes, and comes first.
    chosen = 0 if n_classes == 2 else model.predict(rows)
    np.testing.assert_allclose(usual.sum_horizontal(), sums[np.arange(len(rows)), chosen])


@pytest.fixture(scope="module")
def blend():
    return SAMPLES["auto-regressor"]()[0], pl.DataFrame(TABLE)


def test_a_blends_are_labelled_and_near_shapleys(blend):
    model, table = blend
    found, wanted = model.explain(table[:20]), []
    assert not found.attrs["exact"]
    assert "approximate" in found.attrs["method"]
    np.testing.assert_allclose(found.sum_horizontal(), model.predict(table[:20]))
    np.testing.assert_allclose(model.explain(table[7:8]), found[7:8], atol=1e-12)
    for row in table[:5].iter_rows():
        cells = [pl.lit(cell).alias(name) for name, cell in zip(table.columns, row, strict=True)]

        def worth(known, cells=cells):
            return model.predict(table.with_columns(cells[j] for j in known)).mean()

        wanted.append(shapley(worth, 3))
    assert np.abs(found[:5, :3].to_numpy() - wanted).mean() < 0.25 * np.abs(wanted).mean()


def test_words_dates_and_unused_columns_each_have_one_column(fit):
    words = [f"{'great' if y > 1 else 'poor'} visit number {i}" for i, y in enumerate(Y)]
    days = np.datetime64("2020-01-01") + _RANDOM.integers(900, size=400)
    table = pd.DataFrame({"id": np.arange(400), "baseline": _B, "note": words, "day": days})
    table.index += 50
    for name in ("Ridge", "KernelRidge"):
        model = fit(name, table=table)
        found = model.explain(table[:30])
        assert list(found) == ["id", "baseline (table)", "note", "day", "baseline"]
        assert (found.index == table.index[:30]).all()
        assert not found["id"].any()
        assert found.iloc[:, :4].std().idxmax() == "note"
        np.testing.assert_allclose(found.sum(axis=1), model.predict(table[:30]))


def test_the_command_writes_the_largest_with_their_cells(fit, cli, tmp_path):
    model, paths = fit("LogisticRegression", 2), (tmp_path / "model", tmp_path / "new.csv")
    tightfit.save(model, paths[0])
    X[:9].write_csv(paths[1])
    outcome = cli("predict", *paths, "--explain", 2, "--class", "good")
    assert "the log-odds of 'good'" in outcome.err
    written, wanted = pl.read_csv(io.StringIO(outcome.out)), model.explain(X[:9], "good")[:, :3]
    for i, row in enumerate(wanted.iter_rows(named=True)):
        for k, name in enumerate(sorted(row, key=lambda name: -abs(row[name]))[:2], 1):
            assert written[f"reason_{k}"][i] in (f"{name} = {X[name][i]}", f"{name} is missing")
            assert written[f"contribution_{k}"][i] == pytest.approx(row[name], rel=1e-5)
    assert cli("predict", *paths, "--explain", 1, "--class", "ugly").code == 2


def test_a_model_file_holds_nobodys_row(fit):
    reference = fit("Ridge")[0].record_["reference"]
    copies = (reference[:, None, :2] == X[:, :2].to_numpy()).all(axis=2).any(axis=1)
    assert copies.mean() < 0.15
