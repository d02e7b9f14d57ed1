from datetime import date, time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file

from tightfit import TableEncoder, read_table
from tightfit.core import memory
from tightfit.tables.reader import read_cells

TABLE = pl.DataFrame(
    {
        "城市": ["None", "Oslo", None, "Zürich"],
        "tiny": [1e-12, 1 / 3, None, -2.5e20],
        "three": [1.234, 2.0, 5.125, 7.0],
        "typed": ["1,5", "2,25", "1.234", "1.234,5"],
        "count": [3, 4, None, 12000],
        "code": ["007", "012", "007", "100"],
        "day": [date(2024, 1, 2), None, date(2024, 2, 1), date(1999, 3, 3)],
        "clock": [time(6, 30), time(18), None, time(0)],
    }
)
EXPECTED = TABLE.with_columns(typed=pl.Series([1.5, 2.25, 1234, 1234.5])).to_dict(as_series=False)


@pytest.fixture
def book(tmp_path):
    path = tmp_path / "book.XLSX"
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Cover").write_column(0, 0, ["Notes", "Made in May"])
        sheet = book.add_worksheet("Sales")
        sheet.write(1, 1, "Sales by city")
        TABLE.write_excel(book, sheet, position=(3, 1))
        TABLE.head(2).write_excel(book, "Later")
        book.add_worksheet("Empty")
    return path


def test_a_workbook_is_read_exactly(book):
    with pytest.warns(UserWarning, match="Read the sheet 'Sales'.*'Later'"):
        assert read_table(book).to_dict(as_series=False) == EXPECTED
    assert read_table(book, sheet="sales", header_line=4).to_dict(as_series=False) == EXPECTED
    assert len(read_table(book, sheet=3)) == len(read_table(book, sheet="3")) == 2
    with pytest.raises(ValueError, match=r"no sheet 'Costs'.*'Cover', 'Sales'"):
        read_table(book, sheet="Costs")
    with pytest.raises(ValueError, match=r"'Empty' .* is empty"):
        read_table(book, sheet="Empty")


def test_a_stray_cell_in_the_far_corner_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 10**9)
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        TABLE.write_excel(book, "Sales")
        book.get_worksheet_by_name("Sales").write("XFD1048576", "oops")
    with pytest.raises(MemoryError, match="reaches cell XFD1048576"):
        read_table(tmp_path / "a.xlsx")


def test_parquet_is_read_exactly(tmp_path):
    path = tmp_path / "table[1].parquet"
    TABLE.with_columns(tags=[1, 2]).write_parquet(path)
    with pytest.warns(UserWarning, match="Skipped 'tags'"):
        assert read_table(path).to_dict(as_series=False) == EXPECTED


def test_typed_numbers_stay_numbers(tmp_path):
    columns = {"x": [0.1, np.inf, 1 / 3], "key": [2**60 + i for i in range(3)], "y": [1, None, 2]}
    pl.DataFrame(columns).write_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.svm").write_text("1 1:0.1\n-1 2:1.234\n")
    assert read_cells(tmp_path / "a.parquet").frame.dtypes == [pl.Float64, pl.String, pl.Int64]
    assert read_cells(tmp_path / "a.svm").frame.dtypes == [pl.Float64] * 3
    with pytest.warns(UserWarning, match="'x', 1 cell .* 'inf'"):
        table = read_table(tmp_path / "a.parquet")
    assert table["x"].to_list() == [0.1, None, 1 / 3]
    assert table["key"].to_list() == list(map(str, columns["key"]))


def test_libsvm_is_read_exactly(tmp_path):
    r = np.random.default_rng(0)
    X, y = r.normal(size=(30, 4)).round(3) * (r.random((30, 4)) < 0.5), r.choice([-1, 1], 30)
    X[0] = 0
    dump_svmlight_file(X, y, str(tmp_path / "train"), zero_based=False, comment="made: today")
    table = read_table(tmp_path / "train")
    assert table.columns == ["label", "x1", "x2", "x3", "x4"]
    assert_array_equal(table, np.c_[y, X])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xlsx", "a,b\n1,2\n", "cannot be read as a workbook"),
        ("a.xlsx", "", "cannot be read as a workbook"),
        ("a.parquet", "a,b\n1,2\n", "cannot be read as Parquet"),
        ("a.parquet", "", "cannot be read as Parquet"),
        ("a", "1 1:2\n\n0 1:3 2\n", "LIBSVM.* line 3"),
        ("a", "1 2:2 1:3\n", "LIBSVM.* sorted"),
        ("a", "1 " + " ".join(f"{i}:1" for i in range(10_000)), "limit is 10,000"),
        ("a", "".join(f"1 {i}:1\n" for i in range(20_000)), "By line 10000 .*load_svmlight_file"),
        ("a.csv", ",".join(f"c{i}" for i in range(10_001)), "limit is 10,000"),
    ],
    ids=lambda value: value[:20],
)
def test_names_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / name)


def test_a_small_file_of_too_many_cells_is_refused(tmp_path, monkeypatch):
    pl.select(a=pl.repeat(1, 100_000)).write_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr(memory, "machine_memory", lambda: 1_000_000)
    with pytest.raises(MemoryError, match="100,000 rows of 1 column"):
        read_table(tmp_path / "a.parquet")


def test_markers_of_missing_values_match_by_value_and_in_any_case(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("a;b;c\n-200;Unknown;-200.000\n-200,0;x;1,5\n2,5;-200;-200,000\n")
    table = read_table(path, missing=[-200, "unknown"])
    assert table.rows() == [(None, None, -200_000), (None, "x", 1.5), (2.5, None, None)]
    frame = pl.DataFrame({"x": [1, 2, -999.9]}, schema={"x": pl.Float32})
    assert TableEncoder(missing=-999.9, output="raw").fit_transform(frame)["x"][2] is None


@pytest.mark.parametrize("name", ["written_by_xlwt.xls", "written_by_odfpy.ods"])
def test_other_workbooks_are_read_exactly(name):
    table = read_table(Path(__file__).with_name(name))
    assert table.columns == ["日期", "City", "Fee", "Share", "Paid", "At", "Churn"]
    assert table.height == 30
    assert table.row(1) == (
        date(2023, 1, 18),
        "北京",
        2.23400000001,
        0.01,
        "false",
        time(9, 30),
        "No",
    )
