import pickle
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tightfit import TableEncoder, load, save

DATA = {"mass": [1.0, 2.0, None, 5.0], "island": ["b", "a", "b", None], "year": [7, 8, 9, 7]}


def kinds(encoder):
    return {column["name"]: column["kind"] for column in encoder.columns_}


def test_agrees_with_scikit_learn():
    r = np.random.default_rng(0)
    x, c = r.normal(1e6, 3, size=50), r.choice(list("abc"), 50)
    expected = np.c_[
        StandardScaler().fit_transform(x[:, None]),
        OneHotEncoder(sparse_output=False).fit_transform(c[:, None]),
    ]
    encoded = TableEncoder().fit_transform(pl.DataFrame({"x": x, "c": c}))
    assert_allclose(encoded, expected, atol=1e-9)


def test_missing_values_get_the_mean_and_a_flag():
    table = TableEncoder().set_output(transform="polars").fit_transform(pl.DataFrame(DATA))
    assert table.columns == [
        *("mass", "mass is missing", "island=a", "island=b", "island is missing", "year")
    ]
    assert table.row(2)[:5] == (0, 1, 0, 1, 0)
    assert table.row(3)[1:5] == (0, 0, 0, 1)


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(DATA),
        pd.DataFrame(DATA).convert_dtypes(),
        pd.DataFrame(DATA).astype({"island": "category"}),
        pl.DataFrame(DATA).cast(pl.String),
        list(zip(*DATA.values(), strict=True)),
    ],
    ids=["pandas", "nullable", "categorical", "text", "rows"],
)
def test_any_kind_of_table_gives_the_same_features(table):
    encoder = TableEncoder().fit(pl.DataFrame(DATA))
    expected = encoder.transform(pl.DataFrame(DATA))
    assert_array_equal(encoder.transform(table), expected)
    assert_array_equal(TableEncoder().fit_transform(table), expected)


def test_columns_are_found_by_name():
    table = pl.DataFrame(DATA)
    encoder = TableEncoder().fit(table)
    other = table.select("year", pl.lit(1).alias("extra"), "island", pl.col("mass").alias("MASS"))
    assert_array_equal(encoder.transform(other), encoder.transform(table))
    with pytest.raises(ValueError, match=r"lacks 1 column .*'year'"):
        encoder.transform(table.drop("year"))


def test_spellings_of_a_category_and_unseen_ones():
    encoder = TableEncoder().fit(pl.DataFrame({"c": ["Café", "CAFÉ", "Café", "01", "2"]}))
    assert "'Café', 'CAFÉ' count as one" in encoder.notes_[0]
    new = pl.DataFrame({"c": [" cafe\u0301", "1", "2.0", "tea", None]})
    assert encoder.transform(new).tolist() == [[0, 0, 1], [1, 0, 0], [0, 1, 0], [0] * 3, [0] * 3]


def test_useless_columns_are_left_out_and_listed():
    rows = range(30)
    table = pl.DataFrame(
        {
            "customer": [f"C-{i}" for i in rows],
            "PassengerId": rows,
            "remark": [f"seen on day {i}" for i in rows],
            "when": [f"2024-01-{i + 1:02}" for i in rows],
            "same": [1] * 30,
            "empty": [None] * 30,
            "dose": rows,
        }
    )
    encoder = TableEncoder().fit(table)
    assert [*kinds(encoder).values()] == [
        "id",
        "id",
        "text",
        "date",
        "constant",
        "constant",
        "number",
    ]
    assert len(encoder.notes_) == 5
    assert encoder.transform(table.select("dose", "when")).shape == (30, 9)
    with pytest.raises(ValueError, match=r"No column is left.*'customer'"):
        TableEncoder(drop=["dose", "when"]).fit(table)
    assert TableEncoder(categorical=["customer"]).fit_transform(table).shape == (30, 39)


def test_only_the_commonest_categories_get_a_feature():
    encoder = TableEncoder().fit(pl.DataFrame({"c": [f"v{i}" for i in range(150)] * 3 + ["v99"]}))
    names = encoder.get_feature_names_out()
    assert len(names) == 100
    assert "c=v99" in names
    assert "150 categories" in encoder.notes_[0]


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_column_units_do_not_matter(unit):
    x = np.array([[1.0], [2.0], [6.0]])
    assert_allclose(TableEncoder().fit_transform(x * unit), (x - x.mean()) / x.std())


def test_new_rows_follow_their_own_decimal_mark_or_else_the_stored_one():
    encoder = TableEncoder().fit(pl.DataFrame({"x": ["-1,0", "1,0"]}))
    assert encoder.transform(pl.DataFrame({"x": ["1,250"]})).tolist() == [[1.25]]
    assert encoder.transform(pl.DataFrame({"x": ["1,250", "0.5"]})).tolist() == [[1250], [0.5]]


def test_survives_saving_pickling_and_cloning(tmp_path):
    table = pl.DataFrame(DATA)
    encoder = TableEncoder(categorical=["year"]).fit(table)
    save(encoder, tmp_path / "encoder")
    copies = (
        load(tmp_path / "encoder"),
        pickle.loads(pickle.dumps(encoder)),
        clone(encoder).fit(table),
    )
    for copy in copies:
        assert_array_equal(copy.transform(table), encoder.transform(table))


@pytest.mark.parametrize("damage", [{"scale": 0.0}, {"center": "1"}, {"kind": "category"}])
def test_a_damaged_state_is_refused(damage):
    encoder = TableEncoder().fit(pl.DataFrame(DATA))
    encoder.columns_[0].update(damage)
    with pytest.raises(ValueError, match="columns_"):
        encoder._check_state()


def test_each_output_form_on_gaps_and_unseen_values():
    table = pl.DataFrame({"x": [-2.0, 1.0, None, 4.0], "kind": ["b", "a", "A", None]})
    new = pl.DataFrame({"x": [-5.0, None, 4.0], "kind": ["c", "B", None]})
    raw, counts, codes = (
        TableEncoder(output=output).fit(table).transform(new)
        for output in ("raw", "counts", "codes")
    )
    assert raw.rows() == [(-5.0, None), (None, "b"), (4.0, None)]
    assert raw.dtypes == [pl.Float64, pl.Enum(["A", "b"])]
    assert counts.tolist() == [[0, 0, 0, 0, 0], [0, 1, 0, 1, 0], [6, 0, 0, 0, 1]]
    assert codes.tolist() == [[1, 0], [0, 2], [3, 0]]


def test_set_params_changes_no_answer_until_the_next_fit(tmp_path):
    table = pl.DataFrame({**DATA, "text": ["1,5", "1.250", "-9", "2"]})
    encoder = TableEncoder(missing=[-9]).fit(table)
    features, names = encoder.transform(table), encoder.get_feature_names_out()
    encoder.missing.append(7)
    encoder.set_params(output="codes", decimal=".", drop=["mass"], categorical=["year"])
    save(encoder, tmp_path / "encoder")
    for copy in (encoder, load(tmp_path / "encoder")):
        assert_array_equal(copy.transform(table), features)
        assert_array_equal(copy.get_feature_names_out(), names)
    assert encoder.fit_transform(table).shape == (4, 3)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, "arrow"])
def test_any_table_with_names_may_come_in_another_order(form):
    form = pytest.importorskip("pyarrow").table if form == "arrow" else form
    encoder = TableEncoder().fit(form(DATA))
    expected = TableEncoder().fit_transform(pl.DataFrame(DATA))
    assert_array_equal(encoder.transform(form(dict(reversed(DATA.items())))), expected)


def test_numbers_among_objects_take_no_thousands_mark():
    encoder = TableEncoder(output="raw").fit(pl.DataFrame({"x": ["-1,5", "1,5"]}))
    for rows in ([[1.234]], pd.DataFrame({"x": [1.234]}, dtype="Float64")):
        assert encoder.transform(rows).item() == 1.234


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame])
def test_markers_match_typed_cells_and_leave_the_callers_table_alone(form):
    cells = {"x": np.array([1.0, -9.0, 3.0]), "day": [date(2024, 1, 1), date.max, date(2024, 1, 2)]}
    table = form(cells)
    encoded = TableEncoder(missing=[-9, "9999-12-31"], output="raw").fit_transform(table)
    assert encoded.row(1) == (None, None)
    assert (table["x"][1], table["day"][1]) == (-9, date.max)


def test_the_full_form_has_every_category_and_the_words_of_text(tmp_path):
    shops = [f"s{i % 150}" for i in range(600)]
    notes = [f"{'Late parcel' if i % 2 else 'fine'}, order {i}" for i in range(600)]
    table = pl.DataFrame({"shop": shops, "note": notes, "x": np.arange(600) * 7 % 11})
    save(TableEncoder(output="full").fit(table), tmp_path / "encoder")
    encoder = load(tmp_path / "encoder")
    X, names = encoder.transform(table).toarray(), encoder.get_feature_names_out().tolist()
    assert_array_equal(X[:, :150], OneHotEncoder().fit_transform(table.select("shop")).toarray())
    assert_allclose(X[:, 150:151], StandardScaler().fit_transform(table.select("x")))
    assert_array_equal(X[:, names.index("note has 'late parcel'")] > 0, np.arange(600) % 2)
    assert_allclose(np.linalg.norm(X[:, 151:], axis=1), 2)
    assert_array_equal(encoder.transform(table[5:6]).toarray(), X[5:6])


def test_splines_hold_any_line_that_bends_at_their_knots():
    x = np.random.default_rng(0).uniform(size=(400, 1))
    encoder = TableEncoder(output="splines").fit(x)
    knots = encoder.columns_[0]["knots"]
    curve = np.interp(x[:, 0], knots, np.cos(np.arange(len(knots))))
    basis = np.c_[np.ones(400), encoder.transform(x)]
    assert len(knots) == 17
    assert_allclose(basis @ np.linalg.lstsq(basis, curve)[0], curve, atol=1e-9)
