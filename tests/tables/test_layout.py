"""Headers of every shape, and the rows that must not be taken for headers or notes."""

import bz2
import gzip
import io
import lzma
import warnings
import zipfile
from unittest import mock

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tightfit import read_table
from tightfit.core import memory
from tightfit.tables.formats import bulk


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "table.txt").write_text(text.replace("|", "\n"), encoding="utf-8")
        return read_table(tmp_path / "table.txt", **options)

    return read


@pytest.mark.parametrize(
    ("text", "names", "n_rows"),
    [
        ("5.1,3.5,a|4.9,3.0,b", "x1,x2,x3", 2),
        ("1.5,2.5|1.7,2.9|1.1,2.2", "x1,x2", 3),
        ("1 1 0|0 1 0|1 0 1", "x1,x2,x3", 3),
        ("39, Private, ?, no|50, State, Cuba, no|38, Private, Peru, yes", "x1,x2,x3,x4", 3),
        ("p,x,s|e,x,s|p,b,y|e,b,s", "x1,x2,x3", 4),
        ("2024-01-31,$5|2024-02-01,$7", "x1,x2", 2),
        ("Ada,23,170|Bo,31,181|Cy,27,166", "x1,x2,x3", 3),
        ("# measured in the lab|5.5,1,2|4.5,2,1", "x1,x2,x3", 2),
        ("country,2019,2020|Peru,500,3000|Cuba,2500,70", "country,2019,2020", 2),
        ("country,2020,2019|Peru,5,3|Cuba,2,7", "country,2020,2019", 2),
        ("item,1,2,3|a,1,5,2|b,2,2,4", "item,1,2,3", 2),
        ("0,1|0.5,1.5|-0.3,0.2", "0,1", 2),
        ("0,1,2|0,1,1|1,0,2|3,3,3", "0,1,2", 3),
        ("a,b|b,a|a,a", "a,b", 2),
        (
            "Region,Men,,Women,|,old,young,old,young|N,1,2,3,4|S,5,6,7,8",
            "Region,Men old,Men young,Women old,Women young",
            2,
        ),
        (",2019,,2020,|at,m,f,m,f|N,1,2,3,4|S,5,6,7,8", "at,2019 m,2019 f,2020 m,2020 f", 2),
        ("at,Sales,|,2019,2020|N,1,2|S,5,6", "at,Sales 2019,Sales 2020", 2),
        ("id,Happy?,Why?|,Response,Open-Ended Response|7,Yes,sun|9,No,rain", "id,Happy?,Why?", 2),
        ("Bird,Bill,|kind,length,depth|a,1,2|b,3,4", "kind,length,depth", 2),
        ('{"a": NaN, "b": "x"}|{"a": 1.5}', "a,b", 2),
        ("id,Sex,Likes,|,Response,Tea,Jam|7,F,Tea,|9,M,,Jam", "id,Sex,Likes Tea,Likes Jam", 2),
        ("# x y|1 2|3 4|# footer", "x,y", 2),
        ('"k" "v"|"a" "b" "c"|"d" "e" "f"', "unnamed 1,k,v", 2),
        ("k,x|a,1|b,2||Data extracted on 12 May 2024, 10:00", "k,x", 2),
        ("a,b|kg,kg|1,2|3,4", "a,b", 2),
        ('"x" "y"|"a" 1 2|"b" 3 4', "unnamed 1,x,y", 2),
        ("x\ty|1\tu\t2.5|2\tv\t4", "unnamed 1,x,y", 2),
        ("# of items,price|1,2|3,4", "# of items,price", 2),
        ("#,price|1,2|3,4", "#,price", 2),
        ("k,x,y|a,1,2|b,3,4|c,,", "k,x,y", 3),
        ("k,x,y|a,,|b,3,4|c,1,2", "k,x,y", 3),
        ("k,x|Up,1|Jaws,2|Star Wars: A New Hope,3", "k,x", 3),
        ("k,x|1 High Street,1|2 Low Road,2|3 Mill Lane,", "k,x", 3),
        ("k,x|it was very good,a|it was very bad,b|I did not like it,", "k,x", 3),
        ("k,x|Note: one,1|Note: two,2|Note: three,3", "k,x", 3),
    ],
)
def test_names_and_rows(read, text, names, n_rows):
    table = read(text)
    assert (table.columns, table.height) == (names.split(","), n_rows)


@pytest.mark.parametrize(
    "text", ["2019,2020|5,7|6,8", "2019,2020|2018,2021|2017,2022", "7|0.5|0.2"]
)
def test_either_answer_to_a_doubtful_header_works(read, text):
    with pytest.raises(ValueError, match=r"--header-line 1 .* --no-header"):
        read(text)
    first = text.partition("|")[0].split(",")
    assert read(text, header_line=1).columns == first
    assert read(text, no_header=True).row(0) == tuple(map(int, first))


@pytest.mark.parametrize("delimiter", " ,\t")
@pytest.mark.parametrize("header", ["a b c", "a,b,c", "a, b, c", "made today\na\tb\tc"])
def test_what_numpy_writes(read, header, delimiter):
    X, text = np.random.default_rng(0).normal(size=(5, 3)), io.StringIO()
    np.savetxt(text, X, delimiter=delimiter, header=header)
    assert_frame_equal(read(text.getvalue()), pl.DataFrame(X, schema=["a", "b", "c"]))


def test_a_quote_in_unquoted_tab_separated_text_is_a_character(read):
    table = read('k\tsize|1\ta|2\t"big|3\tb|4\t5"|5\tc')
    assert table["size"].to_list() == ["a", '"big', "b", '5"', "c"]
    assert read('k,to|1,"Main St|Salem, OR 97301"|2,none')["k"].to_list() == [1, 2]


TABLE = pl.DataFrame({"k": ["a", "b", None, "a"], "x": [1.5, None, 2.125, 4.0], "n": [1, 2, 3, 4]})


@pytest.mark.parametrize(("ending", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text(tmp_path, ending, module):
    path, packed = tmp_path / f"t.csv.{ending}", module.compress(TABLE.write_csv().encode())
    path.write_bytes(packed)
    assert_frame_equal(read_table(path), TABLE)
    path.write_bytes(packed[:-9])
    with pytest.raises(ValueError, match="cannot be unpacked"):
        read_table(path)


def test_the_size_limit_holds_for_what_is_unpacked(tmp_path, monkeypatch):
    (tmp_path / "t.gz").write_bytes(gzip.compress(b"a,b\n" + b"1,2\n" * 100_000))
    monkeypatch.setattr(memory, "machine_memory", lambda: 1_000_000)
    with pytest.raises(MemoryError):
        read_table(tmp_path / "t.gz")


def test_a_zip_of_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("data/t.jsonl", TABLE.write_ndjson())
        archive.writestr("__MACOSX/data/._t.jsonl", "")
    assert_frame_equal(read_table(tmp_path / "t.zip"), TABLE)
    with zipfile.ZipFile(tmp_path / "t.zip", "a") as archive:
        archive.writestr("README", "")
    with pytest.raises(ValueError, match=r"2 files .*'README'"):
        read_table(tmp_path / "t.zip")


def test_a_folder_of_parquet_parts(tmp_path):
    with pytest.raises(ValueError, match="no Parquet files"):
        read_table(tmp_path)
    (folder := tmp_path / "year=2024").mkdir()
    TABLE[:2].write_parquet(folder / "part-2.parquet")
    TABLE[2:].write_parquet(folder / "part-10.parquet")
    (folder / "._part-2.parquet").write_text("not a part")
    assert_frame_equal(read_table(tmp_path), TABLE.with_columns(year=pl.lit(2024, pl.Int64)))


LATE_ROWS = [
    *("1.25,7,12345,a", "NA,NA,,NA", "broken,7,12345,a", "inf,7,12345,a", "nan,7,12345,a"),
    *(
        "1.5,7.5,12345,a",
        "1.5,7,01234,a",
        "1.5,7,34,a",
        '"1,234.5",7,12345,"a,""b"""',
        " 1.5 , 7 ,12345, a",
    ),
    *("1.5,7", "1.5,7,12345,a,b", "1.5,7,12345|1.5,7,12345,a,", ",,,", "", "x,n,zip,k"),
    '1.5,7,12345,"two|lines"',
]


@pytest.mark.parametrize("late", LATE_ROWS)
def test_a_long_file_reads_as_a_short_one_does(read, late, recwarn):
    warnings.simplefilter("always")
    rows = [f"{i}.25,{i % 13},{10000 + i % 50},{'ab'[i % 2]}" for i in range(230)]
    text = "|".join(["x,n,zip,k", *rows, late, *rows, "Source: made up"])

    def outcome():
        try:
            table = read(text)
        except ValueError as error:
            return str(error)
        return table.schema, table.rows(), [str(recwarn.pop().message) for _ in list(recwarn)]

    short = outcome()
    with mock.patch.object(bulk, "BATCH_BYTES", 2000):
        assert outcome() == short
