"""CSV as people save it, and as we write it."""

import gzip
import re
from pathlib import Path

import pandas as pd
import pytest

from ..interfaces import Refused
from .files import vectors, write

CLEAN = "id,region,spend\n1,NA,1.5\n2,EU,\n3,AS,20\n"
ROWS = [(1, "NA", 3.0), (2, "EU", None), (3, "AS", 40.0)]
QUERY = "SELECT id, region, 2 * spend FROM {} ORDER BY id"
SAVED = {
    "clean.csv": CLEAN,
    "semicolons.csv": CLEAN.replace(",", ";"),
    "tabs.csv": CLEAN.replace(",", "\t"),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "pipes.csv": CLEAN.replace(",", "|"),
    "mark.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mark-and-semicolons.csv": "\ufeff" + CLEAN.replace(",", ";"),
    "empty-rows.csv": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "r.csv": CLEAN.replace("EU,", "EU,NA"),
    "excel.csv": CLEAN.replace("EU,", "EU,#N/A"),
}


def declared(file, options):
    table = (
        f"CREATE OR REPLACE EXTERNAL TABLE t STORED AS CSV LOCATION '{file}' OPTIONS ({options})"
    )
    return f"{table};\n{QUERY.format('t')}"


def test_each_form_gives_the_clean_files_rows(db):
    for name, text in SAVED.items():
        Path(name).write_bytes(text.encode())
        assert db.rows(QUERY.format(f"'{name}'")) == ROWS, name
    Path("t.csv.gz").write_bytes(gzip.compress(SAVED["semicolons.csv"].encode()))
    assert db.rows(QUERY.format("'t.csv.gz'")) == ROWS


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("title", ["Sales in March\n\n", "Sales in March,,\n,,\n"])
def test_a_title_gets_the_option_to_set(db, title, delimiter):
    Path("t.csv").write_text((title + CLEAN).replace(",", delimiter))
    with pytest.raises(Refused, match=r"title.*skip_rows"):
        db.rows("SELECT * FROM 't.csv'")
    assert db.rows(declared("t.csv", "skip_rows 2")) == ROWS


def test_decimal_commas_and_other_marks_of_missing_values(db):
    Path("t.csv").write_text("id;region;spend\n1;NA;1,5\n2;EU;?\n3;AS;20\n")
    assert db.rows(declared("t.csv", "decimal_comma true, null_regex '^[?]$'")) == ROWS


def test_a_late_cell_that_is_no_number_is_shown(local):
    Path("t.csv").write_text("x\n" + "1\n" * 5000 + "NA\n")
    assert local.rows("SELECT count(*), sum(x) FROM 't.csv'") == [(5001, 5000)]
    Path("t.csv").write_text("x\n" + "1\n" * 5000 + "unknown\n")
    with pytest.raises(Refused, match=r"one of its cells is 'unknown'.*null_regex"):
        local.rows("SELECT sum(x) FROM 't.csv'")


def test_a_file_that_is_not_utf8_is_named(local):
    for encoding in ["cp1252", "utf-16"]:
        Path("t.csv").write_bytes("id,town\n1,Köln\n".encode(encoding))
        with pytest.raises(Refused, match=r"t\.csv: the file is not UTF-8"):
            local.rows("SELECT * FROM 't.csv'")


def test_a_file_is_read_whole_across_partitions(db):
    rows = "".join(f"{row};{'NA' if row % 7 == 0 else row}\n;\n" for row in range(20_000))
    Path("t.csv").write_text(f"title\na;b\n{rows}")
    db.rows("SET datafusion.execution.target_partitions = 5")
    db.rows("SET datafusion.optimizer.repartition_file_min_size = 1")
    db.rows("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 't.csv' OPTIONS (skip_rows 1)")
    present = sum(row for row in range(20_000) if row % 7)
    assert db.rows("SELECT count(*), sum(a), sum(b) FROM t") == [
        (20_000, sum(range(20_000)), present)
    ]


def test_lists_are_written_as_printed_and_read_back(db):
    write("v.parquet", id=[1, 2, 3, None], v=vectors([[0.1, -2e-30], None, [3, 4], None]))
    db.rows("COPY (SELECT * FROM 'v.parquet') TO 'v.csv'")
    assert pd.read_csv("v.csv").v.dropna().tolist() == ["[0.1, -2e-30]", "[3.0, 4.0]"]
    same = "to_vector(c.v) IS NOT DISTINCT FROM p.v"
    joined = "'v.csv' c JOIN 'v.parquet' p ON c.id IS NOT DISTINCT FROM p.id"
    assert db.rows(f"SELECT count(*) FROM {joined} WHERE {same}") == [(4,)]


def test_decimal_commas_are_not_left_as_text(local):
    Path("t.csv").write_text("a;at\n9,5;2020-01-01 10:00:00.5\nNA;\n10;2020-01-01 10:00:00.25\n")
    with pytest.raises(Refused, match=r"column a has cells such as 9,5.*decimal_comma true"):
        local.rows("SELECT max(a) FROM 't.csv'")
    table = "CREATE OR REPLACE EXTERNAL TABLE t STORED AS CSV LOCATION 't.csv' OPTIONS"
    query = "SELECT max(a), sum(date_part('millisecond', at)) FROM t"
    assert local.rows(f"{table} (decimal_comma true);\n{query}") == [(10, 750)]
    assert local.rows(f"{table} (decimal_comma false);\n{query}") == [("NA", 750)]


@pytest.mark.parametrize("delimiter", ";\t")
def test_a_comma_in_every_line_never_splits_it_silently(local, delimiter):
    rows = "".join(f"Meier, Hans{row}{delimiter}12\n" for row in range(300))
    Path("t.csv").write_text(f"name, first name{delimiter}spend\n{rows}")
    try:
        found = local.rows("SELECT * FROM 't.csv'")
    except Refused as refusal:
        option = re.search(r"OPTIONS \(delimiter .*?\)", str(refusal))[0]
        local.rows(f"CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 't.csv' {option}")
        found = local.rows("SELECT * FROM t")
    assert found[0] == ("Meier, Hans0", 12)


@pytest.mark.parametrize(
    "values", [["Action|Comedy", "Drama|War", "A|B"], ["a; b", "c", "d; e", "f"]]
)
def test_one_column_may_have_delimiters_in_its_values(local, values):
    Path("t.csv").write_text("\n".join(["tags", *values]))
    assert local.rows("SELECT tags FROM 't.csv'") == [(value,) for value in values]
