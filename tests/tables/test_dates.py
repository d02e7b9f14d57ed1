from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from tightfit import TableEncoder, load, read_table, save
from tightfit.tables.reading import Hints

DAYS = [date(2023, 12, 25) + timedelta(37 * i) for i in range(12)]
MOMENTS = [datetime(2023, 12, 25) + timedelta(minutes=9871 * i) for i in range(80)]


@pytest.fixture
def read(tmp_path):
    def read(*cells, **options):
        path = tmp_path / "table.tsv"
        path.write_text("when\tx\n" + "".join(f"{cell}\t1\n" for cell in cells), encoding="utf-8")
        return read_table(path, **options)["when"].to_list()

    return read


@pytest.mark.parametrize(
    "style",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m-%d-%y"),
        *("%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%A, %d %B %Y", "%d%b%Y", "%Y-%m-%d 00:00:00"),
    ],
)
def test_spellings_of_a_day(read, style):
    assert read(*(day.strftime(style) for day in DAYS)) == DAYS


@pytest.mark.parametrize("style", ["%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%d.%m.%Y, %H:%M"])
def test_spellings_of_a_moment(read, style):
    assert read(*(moment.strftime(style) for moment in MOMENTS)) == MOMENTS


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("2024年3月1日", date(2024, 3, 1)),
        ("Sept. 2nd, 2024", date(2024, 9, 2)),
        ("2024-03", date(2024, 3, 1)),
        ("Mar 2024", date(2024, 3, 1)),
        ("31/12/99", date(1999, 12, 31)),
        ("2024-03-01T00:30:00.25+01:00", datetime(2024, 2, 29, 23, 30, 0, 250_000)),
        ("6:05 PM", time(18, 5)),
        *((text, text) for text in ("1.2.10", "18.00.00", "2023-02-29", "10-20", "May", "5 mar")),
    ],
)
def test_other_cells(read, cell, value):
    assert read(cell) == [value]


def test_day_or_month_first_is_never_guessed(read):
    for cells in (["01/02/2024"], ["01/02/2024", "13/01/2024", "01/13/2024"]):
        with pytest.raises(ValueError, match=r"'when', '01/02/2024'.*--date-order dmy"):
            read(*cells)
    assert read("01/02/03", date_order="dmy") == [date(2003, 2, 1)]
    assert read("01/02/03", date_order="mdy") == [date(2003, 1, 2)]
    assert read("01/02/03", date_order="ymd") == [date(2001, 2, 3)]
    with pytest.raises(ValueError, match="'dmy', 'mdy', 'ymd'"):
        read("01/02/03", date_order="first")


def test_stray_words_are_reported(read):
    with pytest.warns(UserWarning, match="2 cells could not be read as a date.*'soon'"):
        assert read(*DAYS, "soon", "2024-02-30", "-") == [*DAYS, None, None, None]


def test_new_rows_follow_their_own_order_or_else_the_stored_one():
    table = pl.DataFrame({"a": ["01/02/1970", "02/02/1970"], "b": ["13/01/1970"] * 2})
    encoder = TableEncoder(output="raw").fit(table)
    assert encoder.transform(table)["a"].to_list() == [31, 32]
    reading = encoder._read_new_rows(pl.DataFrame({"a": ["01/02/1970", "01/13/1970"]}), Hints())
    assert [moment.day for moment in reading.values["a"].tolist()] == [2, 13]
    assert "month first, unlike" in reading.notes[0]


def test_an_order_that_overrules_the_table_is_kept():
    table = pl.DataFrame({"a": ["01/02/1970", "02/02/1970", "01/13/1970"]})
    encoder = TableEncoder(date_order="dmy", output="raw").fit(table)
    assert encoder.transform(table)["a"].to_list() == [31, 32, None]


def test_features_agree_with_the_standard_library():
    table = pl.DataFrame({"t": MOMENTS})
    raw = TableEncoder(output="raw").fit_transform(table)
    assert raw.columns == ["t", "t (month)", "t (weekday)", "t (hour)"]
    days = [(moment - datetime(1970, 1, 1)) / timedelta(1) for moment in MOMENTS]
    assert raw["t"].to_list() == pytest.approx(days, rel=1e-15)
    assert raw[:, 1:].rows() == [(m.month, m.isoweekday(), m.hour) for m in MOMENTS]
    scaled = TableEncoder().set_output(transform="polars").fit_transform(table)
    assert scaled["t (weekday)=Sat"].to_list() == [m.weekday() == 5 for m in MOMENTS]


@pytest.mark.parametrize("output", ["scaled", "counts", "codes"])
def test_any_source_of_dates_gives_the_same_features_after_saving(tmp_path, output):
    days = [*DAYS, None]
    encoder = TableEncoder(output=output).fit(pl.DataFrame({"t": days}))
    expected = encoder.transform(pl.DataFrame({"t": days}))
    assert np.isfinite(expected).all()
    save(encoder, tmp_path / "encoder")
    encoder = load(tmp_path / "encoder")
    assert_array_equal(encoder.transform(pd.DataFrame({"t": pd.to_datetime(days)})), expected)
    assert_array_equal(encoder.transform(pl.DataFrame({"t": [None]})), expected[-1:])
    encoder.columns_[0]["parts"][1]["part"] = "__class__"
    with pytest.raises(ValueError, match="columns_"):
        encoder._check_state()
