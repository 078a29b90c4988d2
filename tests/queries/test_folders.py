"""A folder is read as one table, and a write keeps it so."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from datafusion_predict import connect

from ..interfaces import Refused
from .files import write
from .test_writes import contents


@pytest.fixture(params=["quoted", "external"])
def total(request, db):
    """Gives an aggregate of the folder `work/`, through either kind of table."""

    def total(aggregate, kind="PARQUET"):
        if request.param == "quoted":
            return db.rows(f"SELECT {aggregate} FROM 'work/'")
        create = f"CREATE OR REPLACE EXTERNAL TABLE t STORED AS {kind} LOCATION 'work/'"
        return db.rows(f"{create};\nSELECT {aggregate} FROM t")

    return total


def test_hidden_files_are_left_out(db, total):
    write("work/a.parquet", n=[1])
    write("work/_old.parquet", n=[10])
    Path("work/._a.parquet").write_text("a resource fork")
    Path("work/_meta.json").write_text('{"n": 100}')
    assert total("sum(n)") == [(1,)]
    assert db.rows("SELECT n FROM 'work/_old.parquet'") == [(10,)]


def test_two_formats_in_a_folder_are_refused(db):
    write("work/b.parquet", n=[1])
    Path("work/a.json").write_text('{"n": 100}')
    with pytest.raises(Refused, match=r"both \.json and \.parquet"):
        db.rows("SELECT n FROM 'work/'")
    assert db.rows("SELECT n FROM 'work/*.parquet'") == [(1,)]


def test_csv_files_with_other_headers_are_refused(total):
    Path("work").mkdir()
    Path("work/1.csv").write_text("a,b\n1,10\n")
    Path("work/2.csv").write_text("a,b\n2,20\n")
    assert total("sum(a)", "CSV") == [(3,)]
    Path("work/3.csv").write_text("b,a\n30,3\n")
    with pytest.raises(Refused, match=r"3\.csv has the column b where .*1\.csv has a"):
        total("sum(a)", "CSV")


def test_files_may_differ_in_their_kinds_of_text_and_keys(total):
    for file in range(24):
        names = pa.array([f"{file}-{n}" for n in range(100)], ["string", "large_string"][file % 2])
        keys = pa.array(range(100), pa.int8())
        coded = pa.DictionaryArray.from_arrays(keys, names.cast("string"))
        write(f"work/p={file % 3}/{file}.parquet", name=names, coded=coded)
    assert total("count(DISTINCT name), count(DISTINCT coded), max(p)") == [(2400, 2400, 2)]


def test_a_category_of_booleans_in_a_struct_is_refused(db):
    flags = pa.DictionaryArray.from_arrays([0, 1], [True, False])
    write("t.parquet", s=pa.StructArray.from_arrays([flags], ["flag"]))
    with pytest.raises(Refused, match="category of booleans"):
        db.rows("SELECT * FROM 't.parquet'")


def copy(rows, layout, option, kind="PARQUET"):
    return f"COPY ({rows}) TO 'work/' STORED AS {kind} {layout} OPTIONS ({option} true)"


@pytest.mark.parametrize("key", ["NULL::INT", "NULL::TEXT"])
def test_a_null_partition_key_is_refused(db, key):
    db.rows(copy("SELECT 1 AS n, 0 AS p", "PARTITIONED BY (p)", "overwrite"))
    before = contents()
    with pytest.raises(Refused, match=r"coalesce\(p"):
        db.rows(copy(f"SELECT 2 AS n, {key} AS p", "PARTITIONED BY (p)", "overwrite"))
    assert contents() == before


@pytest.mark.parametrize(
    ("old", "new", "option", "kind"),
    [
        ("", "PARTITIONED BY (p)", "overwrite", "PARQUET"),
        ("PARTITIONED BY (q)", "PARTITIONED BY (p)", "overwrite", "PARQUET"),
        ("PARTITIONED BY (p)", "PARTITIONED BY (p, q)", "overwrite", "PARQUET"),
        ("PARTITIONED BY (p)", "", "append", "PARQUET"),
        ("", "", "append", "CSV"),
    ],
)
def test_a_write_that_does_not_fit_the_folder_is_refused(db, old, new, option, kind):
    rows = "SELECT value AS n, value % 2 AS p, value % 3 AS q FROM range({})"
    db.rows(copy(rows.format(6), old, "overwrite"))
    before = contents()
    with pytest.raises(Refused, match=r"other partition columns|another format"):
        db.rows(copy(rows.format(1), new, option, kind))
    assert contents() == before
    db.rows(copy(rows.format(2), "", "overwrite", kind))
    assert db.rows("SELECT count(*) FROM 'work/'") == [(2,)]


def test_inserted_rows_are_read_or_refused(local):
    Path("work").mkdir()
    pd.DataFrame({"n": [1]}).to_csv("work/a.csv.gz", index=False)
    assert local.rows("INSERT INTO 'work/' VALUES (2);\nSELECT sum(n) FROM 'work/'") == [(3,)]
    assert sum(pd.read_csv(file).n[0] for file in Path("work").iterdir()) == 3
    before = contents()
    with pytest.raises(Refused, match="would not read"):
        local.rows("INSERT INTO 'work/a.*' VALUES (4)")
    assert contents() == before


def test_of_two_writers_one_wins():
    def overwrite(writer):
        for _ in range(25):
            connect().sql(copy(f"SELECT {writer} AS n FROM range(3)", "", "overwrite"))

    with ThreadPoolExecutor() as threads:
        list(threads.map(overwrite, range(3)))
    assert pd.read_parquet("work").n.tolist() in [[0] * 3, [1] * 3, [2] * 3]


def test_a_link_to_a_new_file_is_written_through(local):
    Path("work").mkdir()
    Path("link.csv").symlink_to("work/new.csv")
    local.rows("COPY (SELECT 1 AS n) TO 'link.csv'")
    assert contents() == {"work/new.csv": b"n\n1\n"}


def test_an_old_empty_staging_folder_is_removed(local):
    Path("work/.dfpredict-staging-x").mkdir(parents=True)
    os.utime("work/.dfpredict-staging-x", (time.time() - 120,) * 2)
    local.rows("COPY (SELECT 1 AS n) TO 'work/a.csv'")
    assert contents() == {"work/a.csv": b"n\n1\n"}
