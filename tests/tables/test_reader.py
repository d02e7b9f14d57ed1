import csv
import io
from unittest import mock

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tightfit import read_table
from tightfit.tables.formats import bulk
from tightfit.tables.reader import read_cells
from tightfit.tables.text import Strings

CLEAN = "city,price,count\nNew York,1250.5,3\nOslo,-2.25,\nLima,7,12000\nOslo,0.5,4\n"
EXPECTED = {
    "city": ["New York", "Oslo", "Lima", "Oslo"],
    "price": [1250.5, -2.25, 7.0, 0.5],
    "count": [3, None, 12000, 4],
}
SPACED = 'city price count\n"New York" 1250.5 3\nOslo -2.25 ?\nLima 7 12000\nOslo 0.5 4\n'
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options).to_dict(as_series=False)

    return read


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": 'city\tprice count\n"New York"  1250.5 3\nOslo -2.25 ?\n Lima 7\t12000\nOslo .5 4\n',
    "spaces below remarks": f"Sales in May 2024\n# by city\n{SPACED}",
    "spaces and decimal commas": SPACED.replace(".", ",").replace(" 7 ", " 7,0 "),
    "title with commas": "Sales, by city, May, draft\n" + CLEAN,
    "padding": CLEAN.replace(",", " , "),
    "empty rows": CLEAN.replace("Lima", "\n,,\n  \nLima") + ",,\n\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "separator after rows only": CLEAN.replace("\n", ",\n").replace("count,", "count"),
    "separator after header only": CLEAN.replace("count", "count,"),
    "units": CLEAN.replace("count\n", "count\n,EUR,pieces\n"),
    "one unit": CLEAN.replace("count\n", "count\n-,$,\n"),
    "survey": CLEAN.replace("count\n", "count\nResponse,,Response\n"),
    "questions and keys": CLEAN.replace(
        "count\n", "count\nWhere?,Cost?,How many?\nQID1,QID2,QID3\n"
    ),
    "notes": CLEAN + "-----\nSource: Office, May, 2024\n1 Provisional\n2) Revised\n(a) Rounded\n",
    "padded notes": CLEAN + ",,\nFigures are rounded,,\nFootnotes:,,\n1,Revised in May,\n",
    "notes below semicolons": SEMICOLONS + "\nStand: Mai, Juni\n" + "* see, too\n" * 5,
    "row count": CLEAN + "(4 rows)\n",
    "title": "Sales\n\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "repeated header": CLEAN.replace("Lima", "city,price,count\nLima"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "point thousands": SEMICOLONS.replace(".", ",")
    .replace("1250", "1.250")
    .replace("12000", "12.000"),
    "comma thousands": CLEAN.replace("1250.5", '"1,250.5"').replace("12000", '"12,000"'),
    "space thousands": CLEAN.replace("12000", "12\u202f000"),
    "money": CLEAN.replace("1250.5", "$1250.5").replace("-2.25", "($2.25)"),
    "trailing minus": CLEAN.replace("-2.25", "2.25-"),
    "typeset minus": CLEAN.replace("-", "−"),
    **{f"missing {s}": CLEAN.replace("25,\n", f"25,{s}\n") for s in ("NA", "#N/A", "-", "None")},
}


@pytest.mark.parametrize("content", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_reads_like_the_clean_file(read, content):
    assert read(content) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        (
            CLEAN + "Rome,1\nRome,1,2,3\n",
            r"Line 6 has 2 cells, but the header has 3 \(also line 7\)",
        ),
        ("a,b\nx,1,2\ny,3,4\nz,5,6\n", "Line 2 has 3 cells"),
        ('a,b\n1,"x\n2,y\n3,z\n', "Line 2 .* quote"),
        ('a,b\n"x\ny",1\n2\n', "Line 4 has 1 cell"),
        ("x\n1,5\n2,5\n", "--separator ';'"),
        ("name age\nAda King 5 1\nAl Lee 6 2\n", "Line 2 has 4 cells"),
        ("a,b\n1,2\n3,4\n\nc,d,e\n1,2,3\n", "Line 5 has 3 cells"),
        ("a,b,a\n1,2,3\n", "2 columns 'a'"),
        ("2019,2020\n5,7\n6,8\n", "--header-line 1 .* --no-header"),
        ('a,b\n1,"x\n2,y\n3,5"\n', "Line 2 .* quote"),
        ("a;b\n850;x\n2.155;y\n", "'2.155'.*--decimal"),
        ("a,b\n850,x\n2.155,y\n12.300,z\n", "'2.155'.*--decimal"),
        ('a,b\n"1,234",x\n"2,500",y\n', "column 'a', '1,234'.*--decimal"),
        ("a,b\n1,x\n2,é\n".encode("cp1252"), "line 3.*--encoding cp1252"),
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
        (CLEAN.encode("utf-16-le"), "--encoding utf-16"),
    ],
)
def test_names_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_options_settle_what_the_file_does_not(read):
    assert read("a;b\n1,234;x\n", decimal=",")["a"] == [1.234]
    assert read("a;b\n1,234;x\n", decimal=".")["a"] == [1234]
    assert read("a,b\n1,城\n".encode("gbk"), encoding="gbk")["b"] == ["城"]
    assert read("by,me,today\n" + CLEAN, header_line=2) == EXPECTED
    assert read(CLEAN.replace(",", ":"), separator=":") == EXPECTED


def test_words_that_can_be_categories_and_codes_stay_text(read):
    table = read("pool,sign,metal,code,size\nNone,-,Na,01,1\nBig,+,K,02,2\nNA,-,Na,10,3+\n")
    assert table == {
        "pool": ["None", "Big", None],
        "sign": ["-", "+", "-"],
        "metal": ["Na", "K", "Na"],
        "code": ["01", "02", "10"],
        "size": ["1", "2", "3+"],
    }


def test_commas_before_spaces_are_separators(read):
    assert read("a, b\n1, 2\n3, 4\n") == {"a": [1, 3], "b": [2, 4]}


def test_one_column_is_not_split_at_spaces(read):
    assert read("full name\nAda King\nAl Lee\n") == {"full name": ["Ada King", "Al Lee"]}


def test_stray_words_and_totals_are_reported(read):
    rows = "".join(f"a,{i}.5\n" for i in range(20))
    with pytest.warns(UserWarning, match="'x', 1 cell .* 'broken'"):
        assert read(f"k,x\nb,broken\n{rows}")["x"][:2] == [None, 0.5]
    with pytest.warns(UserWarning, match="line 22, a row of totals"):
        assert len(read(f"k,x\n{rows}Total,200\n")["x"]) == 20


@given(
    rows=st.lists(
        st.tuples(
            st.text('ab,;|\t"\n é', max_size=6), st.floats(allow_nan=False, allow_infinity=False)
        ),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t|"),
)
def test_reads_back_what_the_csv_module_writes(tmp_path_factory, rows, separator):
    rows = [(f"<{word}>", number) for word, number in rows]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("word", "number"), *rows])
    path = tmp_path_factory.mktemp("tables") / "written.csv"
    path.write_bytes(text.getvalue().encode())
    assert read_table(path).rows() == rows


@pytest.mark.parametrize(
    ("name", "shape", "column", "first", "missing"),
    [
        ("Telco-Customer-Churn.csv", (7043, 21), "TotalCharges", 29.85, 11),
        ("bank-additional.csv", (4119, 21), "cons.price.idx", 92.893, 0),
        ("Auto.data", (397, 9), "horsepower", 130, 5),
        ("AirQualityUCI.csv", (9357, 15), "C6H6(GT)", 11.9, 366),
    ],
)
@pytest.mark.filterwarnings("ignore:Read -200 as missing")
def test_published_tables(reference, name, shape, column, first, missing):
    table = read_table(reference / "tables" / name)
    assert table.shape == shape
    assert table[column].dtype in (pl.Float64, pl.Int64)
    assert (table[column][0], table[column].null_count()) == (first, missing)


CELLS = ["1", " a ", "", "NA", '"x,""y"""', '""', ' "q"', '"two\nlines"', "b", "1,2", 'c"d']


@given(
    rows=st.lists(st.tuples(st.sampled_from(CELLS), st.sampled_from(CELLS)), max_size=6),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_splitting_in_bulk_changes_nothing(tmp_path_factory, rows, end):
    path = tmp_path_factory.mktemp("tables") / "long.csv"
    lines = ["a,b", *["1,2"] * 3, *map(",".join, rows), *["3,4"] * 3]
    path.write_bytes(end.join(lines).encode())

    def read(size):
        with mock.patch.multiple(bulk, BATCH_BYTES=size, SAMPLE_ROWS=1):
            try:
                cells = read_cells(path, separator=",", header_line=1, keep_gaps=True)
            except ValueError as error:
                return str(error)
        return (
            [Strings.of(c).cells(None).tolist() for c in cells.frame],
            [*cells.lines],
            cells.notes,
        )

    assert read(2) == read(9) == read(1000)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (['" $ -   "', '" $ (1,201.50)"', '" $   3.00 "'], [0, -1201.5, 3]),
        (["R$ 5.5", "-R$ 2", "R$ (1)"], [5.5, -2, -1]),
        (["5.5 EUR", "EUR 2", "-1 EUR"], [5.5, 2, -1]),
        (["5.5元", "2元", "1元"], [5.5, 2, 1]),
        (["- 5.5 €", "2 €-", "(1 €)"], [-5.5, -2, -1]),
        (["5 EUR", "2 USD", "1 USD"], ["5 EUR", "2 USD", "1 USD"]),
    ],
)
def test_money_as_accounts_show_it(read, cells, numbers):
    assert read("sum,k\n" + "".join(f"{cell},a\n" for cell in cells))["sum"] == numbers


@pytest.mark.parametrize(
    ("last", "skipped"),
    [
        ("合计;24,0;21", True),
        (";24,0;", True),
        ("a;24,0;21", False),
        (";24,0;7", False),
        (";25,0;", False),
    ],
)
def test_a_last_row_of_sums_is_known_by_its_numbers(tmp_path, last, skipped):
    rows = "".join(f"{'ab'[i % 2]};{i},5;{i}\n" for i in range(1, 7))
    (tmp_path / "t.csv").write_text(f"k;x;y\n{rows}{last}\n", encoding="utf-8")
    cells = read_cells(tmp_path / "t.csv")
    assert (cells.frame.height, len(cells.losses)) == ((6, 1) if skipped else (7, 0))
