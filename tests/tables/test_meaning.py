"""What cells mean, and that a model keeps it whatever the rows of a later file look like."""

import zipfile
from datetime import date, time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlrd
import xlsxwriter
import xlwt
from numpy.testing import assert_allclose, assert_array_equal

from tightfit import TableEncoder, read_table
from tightfit.tables import target
from tightfit.tables.reader import read_cells
from tightfit.tables.reading import Hints


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).write_text(text.replace("|", "\n"), encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def sheet(tmp_path):
    def sheet(values, style=None, edit=None):
        with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
            page = book.add_worksheet()
            page.write_column(0, 1, ["k", *range(len(values))])
            page.write(0, 2, "x")
            page.write_column(1, 2, values, book.add_format({"num_format": style or "General"}))
            if edit:
                edit(page)
        return tmp_path / "book.xlsx"

    return sheet


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x|5%|7.3 %|(1%)", [0.05, 0.073, -0.01]),
        ("x;k|5,5%;a|100%;b", [0.055, 1]),
        ('x,y|"1,2",2.911|"2,4",3.125|3,1.250', ["1,2", "2,4", "3"]),
        ('y,x|"1,2",2.911|"2,4",3.125', [2.911, 3.125]),
        ("x;y|1,2;a|2,4,5;b|3;c", ["1,2", "2,4,5", "3"]),
        ("x;y|1,2;a|2,4;b", [1.2, 2.4]),
        ('x,y|"1,2","0,25"|"2,4","7,0"', [1.2, 2.4]),
        ("x;y|92.893;1.5|93.994;2", [92.893, 93.994]),
        ("x;y|850;1,5|12.300;2", [850, 12300]),
        ("x,k|EU,1|NA,2|AS,NA", ["EU", "NA", "AS"]),
        ('"x","k"|"EU",1|"NA",2|NA,3', ["EU", "NA", None]),
        ('"x","k"|"EU",1|"AS",2|NA,3', ["EU", "AS", None]),
        ("x,k|YES,1|NO,2|NA,3", ["YES", "NO", None]),
        ("x,k|M,1|F,2|NA,3", ["M", "F", None]),
        ("x,k|NA,1|NA,2", [None, None]),
        ("x|6/17/47|1/30/75", [date(1947, 6, 17), date(1975, 1, 30)]),
        ("x|6/17/98|2/29/00|1/30/04", [date(1998, 6, 17), date(2000, 2, 29), date(2004, 1, 30)]),
        ("x|6/17/40|1/30/80|1/30/10", [date(1940, 6, 17), date(1980, 1, 30), date(2010, 1, 30)]),
        ("x|6/17/20|1/30/48", [date(2020, 6, 17), date(2048, 1, 30)]),
        ("x|6/17/1921|1/30/25", [date(1921, 6, 17), date(1925, 1, 30)]),
        ("x|2:00:00|30:30:00", [7200, 109_800]),
        ("x|2:00|-0:30", [7200, -1800]),
        ("x|2:00|20:30", [time(2), time(20, 30)]),
        ("x|50:50|60:40", ["50:50", "60:40"]),
    ],
)
def test_values(write, text, values):
    assert read_table(write(text))["x"].to_list() == values


@pytest.mark.parametrize(
    ("values", "style", "read"),
    [
        ([0.05, 0.073], "0%", [0.05, 0.073]),
        ([2 / 24, 20 / 24], "[h]:mm", [7200, 72_000]),
        ([2 / 24, 2.5, 70], "[h]:mm:ss", [7200, 216_000, 6_048_000]),
        ([2 / 24, 2.5], "h:mm:ss", [7200, 216_000]),
        ([2 / 24, 20 / 24], "h:mm", [time(2), time(20)]),
        ([100, 45_000], "yyyy-mm-dd", [date(1900, 4, 9), date(2023, 3, 15)]),
        ([1.5e20, 2.25e20], None, [1.5e20, 2.25e20]),
        (["12345678901234567891", "22345678901234567891"], None, None),
    ],
)
def test_values_of_a_sheet(sheet, values, style, read):
    assert read_table(sheet(values, style))["x"].to_list() == (read or values)


def test_a_number_typed_as_text_may_have_a_thousands_mark(sheet):
    path = sheet(["3.525", "4.100"], edit=lambda page: page.write_column("B2", ["1,5", "2,25"]))
    assert read_table(path)["x"].to_list() == [3525, 4100]


def test_merged_cells_are_filled_down_and_notes_skipped(sheet):
    def edit(page):
        page.merge_range("C2:C4", "north")
        page.merge_range("C6:C7", "south")
        page.merge_range("B9:C10", "Source: a survey")

    table = read_table(sheet([None] * 6, edit=edit))
    assert table["x"].to_list() == [*["north"] * 3, None, "south", "south"]


def test_an_xls_sheet_has_merged_cells_too(tmp_path, monkeypatch):
    book, path = xlwt.Workbook(), tmp_path / "old.xls"
    book.add_sheet("cover").write_merge(0, 9, 2, 2, "A survey")
    page = book.add_sheet("rows")
    for row, cell in enumerate(["id", 1, 2, 3, 4, 5, 6], 2):
        page.write(row, 1, cell)
    page.write(2, 2, "x")
    page.write_merge(3, 5, 2, 2, "north")
    page.write_merge(7, 8, 2, 2, "south")
    book.save(path)
    assert read_table(path, sheet="rows")["x"].to_list() == [*["north"] * 3, None, "south", "south"]

    monkeypatch.setattr(xlrd, "open_workbook", lambda **_: 1 / 0)
    with pytest.warns(UserWarning, match="does not show which cells are merged"):
        assert read_table(path, sheet="rows")["x"].null_count() == 4


@pytest.mark.parametrize("result", [0, ""])
def test_formulas_with_no_result_are_named(sheet, result):
    path = sheet([5, 6, 7], edit=lambda page: page.write_formula("C3", "=B3*2", None, result))
    with pytest.warns(UserWarning, match="1 formula with no saved result.*'C3'"):
        assert read_table(path)["x"].to_list() == [5, None, 7]
    path = sheet([5, 6, 7], edit=lambda page: page.write_formula("C3", "=B3*2", None, 2))
    assert read_table(path)["x"].to_list() == [5, 2, 7]


def test_an_ods_sheet_has_merged_cells_formulas_and_durations_too(tmp_path):
    def cell(text="", more=""):
        value = f' office:value-type="string"><text:p>{text}</text:p>' if text else ">"
        return f"<table:table-cell {more}{value}</table:table-cell>"

    def row(*cells, times=1):
        start = f'<table:table-row table:number-rows-repeated="{times}">'
        return (
            start
            + cell(more='table:number-columns-repeated="2"')
            + "".join(cells)
            + "</table:table-row>"
        )

    def hours(count):
        return cell(more=f'office:value-type="time" office:time-value="PT{count}H00M00S"')

    formula, covered = 'table:formula="of:=1+1"', "<table:covered-table-cell/>"
    saved = cell(more=f'{formula} office:value-type="float" office:value="2"')
    sheets = {
        "Cover": row(cell("Report", 'table:number-rows-spanned="9"')),
        "Data": row(times=2)
        + row(cell("g"), cell("f"), cell("h"))
        + row(cell("north", 'table:number-rows-spanned="2"'), saved, hours(2))
        + row(covered, cell(more=formula), hours(60))
        + row(cell(), saved, hours(10)),
    }
    body = "".join(f'<table:table table:name="{n}">{s}</table:table>' for n, s in sheets.items())
    with (
        zipfile.ZipFile(Path(__file__).with_name("written_by_odfpy.ods")) as sample,
        zipfile.ZipFile(tmp_path / "t.ods", "w") as book,
    ):
        for name in sample.namelist():
            part = sample.read(name).decode()
            if name == "content.xml":
                part = part[: part.index("<table:table ")] + body + part.split("</table:table>")[-1]
            book.writestr(name, part)
    with pytest.warns(UserWarning, match="1 formula with no saved result.*'D5'"):
        table = read_table(tmp_path / "t.ods", sheet="Data")
    assert table.rows() == [("north", 2, 7200), ("north", None, 216_000), (None, 2, 36_000)]


@pytest.mark.parametrize(
    ("text", "names", "n_rows"),
    [
        (",1940,1945|Food,22.2,44.5|Rent,10.5,15.5", ["unnamed 1", "1940", "1945"], 2),
        (",In,,Out,|k,2019,2020,2019,2020|N,1,2,3,4|S,5,6,7,8", ["k", "In 2019", "In 2020"], 2),
        ("5.1,3.5,a", ["x1", "x2", "x3"], 1),
    ],
)
def test_numbers_on_the_first_line(write, text, names, n_rows):
    table = read_table(write(text))
    assert (table.columns[:3], table.height) == (names, n_rows)


@pytest.mark.parametrize(("n_rows", "gap", "n_gaps"), [(9, "NA", 9), (9, "", 0), (1, "NA", 0)])
def test_a_common_na_among_many_codes_is_the_files_gap(write, n_rows, gap, n_gaps):
    rows = [f"A{letter},1" for letter in "BCDEFGHIJKLM"] + [f"NA,{gap}"] * n_rows
    assert read_table(write("|".join(["x,k", *rows])))["x"].null_count() == n_gaps


@pytest.mark.parametrize(
    ("training", "later", "values"),
    [
        ("x|1:00:00|60:00:00", "x|2:00|10:00:00", [7200, 36_000]),
        ("x|6/17/1921|1/30/1935", "x|2/13/24", [date(1924, 2, 13)]),
        ("x|EU|NA|AS|EU", "x|NA", ["NA"]),
        ("x|Oslo|Lima|NA|Oslo", "x|NA", [None]),
        ("x|007|012|007", "x|012", ["012"]),
    ],
)
def test_later_rows_are_read_like_the_training_table(write, training, later, values):
    encoder = TableEncoder().fit(read_table(write(training)))
    table = read_table(write(later), like=encoder)
    assert table["x"].to_list() == values
    assert_array_equal(
        encoder.transform(read_cells(write(later), like=encoder).frame), encoder.transform(table)
    )


@pytest.mark.parametrize("missing", [None, -1])
def test_a_duration_from_pandas_or_arrow_is_a_number_of_seconds(missing):
    table = pd.DataFrame({"wait": pd.to_timedelta([90, None, 200_000], unit="s")})
    for X in (table, pytest.importorskip("pyarrow").table(table)):
        found = TableEncoder(output="raw", missing=missing).fit_transform(X)
        assert found["wait"].to_list() == [90, None, 200_000]


def test_times_of_day_and_durations_can_stand_for_each_other():
    durations = TableEncoder(output="raw").fit(pl.DataFrame({"x": ["1:00:00", "60:00:00"]}))
    assert durations.transform(pl.DataFrame({"x": [time(2)]})).item() == 7200
    times = TableEncoder(output="raw").fit(pl.DataFrame({"x": ["1:00", "20:00"]}))
    for cell in ("36:00", 129_600):
        assert_allclose(times.transform(pl.DataFrame({"x": [cell]}))["x"], 1.5)


def test_one_row_with_no_header_is_known_by_its_model(write):
    encoder = TableEncoder().fit(read_table(write("2019,2020|5,7|6,8"), no_header=True))
    assert read_table(write("1,2"), like=encoder).rows() == [(1, 2)]


def test_na_in_a_frame_is_a_value():
    encoder = TableEncoder().fit(
        pd.DataFrame({"x": ["EU", "NA", "AS", None], "n": ["1", "NA", "2", "3"]})
    )
    names = ["x=AS", "x=EU", "x=NA", "x is missing", "n", "n is missing"]
    assert encoder.get_feature_names_out().tolist() == names


def measurements(code, n_coded=3):
    r = np.random.default_rng(0)
    X = r.uniform(1, 50, size=(60, 4)).round(2)
    X[:5, :n_coded] = code
    wide = np.r_[code, np.linspace(-2000, 2000, 59)]
    return pl.DataFrame(X, schema=list("abcd")).with_columns(wide=wide, sign=r.choice([-1, 1], 60))


@pytest.mark.parametrize("code", [-200, -1, 999, -999.9])
def test_a_code_for_gaps_is_found_listed_and_kept(tmp_path, code):
    table = measurements(code)
    table.write_csv(path := tmp_path / "t.csv")
    with pytest.warns(UserWarning, match=f"Read {code} as missing"):
        assert read_table(path).null_count().row(0) == (5, 5, 5, 0, 0, 0)
    assert read_table(path, missing="NaN").rows() == table.rows()
    encoder = TableEncoder(output="raw").fit(table)
    later = table[:1].with_columns(d=code)
    assert encoder.transform(later).row(0)[:5] == (None, None, None, None, code)
    cells = read_cells(path)
    record, _ = target.describe(cells.frame["a"], cells.hints)
    assert target.read(record, cells.frame["a"], Hints())[0].sum() == 55


@pytest.mark.parametrize("code", [-200, 999])
def test_a_model_that_was_handed_gaps_still_knows_their_code(write, code):
    path = write(f"a,b,c|1.5,20,300|{code},{code},{code}|2.5,22,310|0,25,290")
    with pytest.warns(UserWarning, match=f"Read {code} as missing"):
        table = read_table(path)
    assert table["a"].to_list() == [1.5, None, 2.5, 0]
    encoder, later = TableEncoder().fit(table), write(f"a,b,c|{code},{code},{code}")
    with pytest.warns(UserWarning, match=f"Read {code} as missing"):
        assert read_table(later, like=encoder).rows() == [(None, None, None)]
    assert read_table(later, like=encoder, missing="NaN").rows() == [(code, code, code)]
    without_gaps = TableEncoder().fit(table.drop_nulls())
    assert read_table(later, like=without_gaps).rows() == [(code, code, code)]


@pytest.mark.parametrize(
    "table",
    [
        *(measurements(0), measurements(-200, n_coded=2), measurements(100)),
        pl.DataFrame({name: np.arange(100)[::-1] for name in "abc"}),
        pl.DataFrame({name: np.arange(60) % 3 - 1 for name in "abc"}),
        pl.DataFrame({name: [2.0, -1, 0, 1] for name in "abc"}),
        pl.DataFrame({name: [*np.geomspace(0.1, 900, 30), 9999] for name in "abc"}),
    ],
    ids=["zeros", "two columns", "a ceiling", "percentiles", "a scale", "few rows", "a long tail"],
)
def test_real_values_are_no_code(table):
    assert not any(column["missing"] for column in TableEncoder().fit(table).columns_)


def test_row_numbers_are_left_out_by_their_values():
    rows = np.delete(np.arange(1, 41), [3, 17])
    shuffled = np.random.default_rng(0).permutation(rows)
    ids = {"ID_Cliente": shuffled, "Kunde": rows, "fila": rows - 1, "Konto": rows + 50_000}
    numbers = {"Jahr": rows + 1980, "hours": rows, "place": shuffled, "width": 2 * rows, "t": rows}
    ids, numbers = {"Nummer": shuffled} | ids, numbers | {"Tag": rows, "Menge (mg)": rows}
    encoder = TableEncoder().fit(pl.DataFrame(ids | numbers))
    assert [column["name"] for column in encoder.columns_ if column["used"]] == list(numbers)
    assert TableEncoder().fit(pl.DataFrame({"Kunde": rows})).columns_[0]["used"]


def test_a_long_column_of_text_reads_as_a_short_one_does(tmp_path):
    cells = [" north", "south\u00a0", "?", None, "NA", "east"]
    for times in (1, 500, 1000):
        pl.DataFrame({"x": cells * times}).write_parquet(tmp_path / "t.parquet")
        found = read_table(tmp_path / "t.parquet")["x"].to_list()
        assert found == ["north", "south", None, None, "NA", "east"] * times
    pl.DataFrame({"x": found}).write_parquet(tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet")["x"].to_list() == found


def test_one_long_label_does_not_widen_every_row():
    cells = pl.Series("y", ["a", "b"] * 500 + ["c" * 1000])
    _, y = target.read(target.describe(cells, Hints())[0], cells, Hints())
    assert (y.nbytes, y[-1]) == (8 * 1001, "c" * 1000)
