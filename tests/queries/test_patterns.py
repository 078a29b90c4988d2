"""Patterns that span folders."""

import pytest

from ..interfaces import Refused
from .files import write


@pytest.fixture(autouse=True)
def scores(in_own_folder):
    for number, path in enumerate(["top", "a/one", "a/two", "b/one", "b/deep/one"]):
        write(f"scores/{path}.parquet", x=[10**number])


@pytest.mark.parametrize(
    ("pattern", "total"),
    [
        ("*/*", 1110),
        ("*/one", 1010),
        ("a/*", 110),
        ("*", 1),
        ("**/one", 11010),
        ("[ab]/*/*", 10000),
    ],
)
def test_a_star_stands_for_one_folder(db, pattern, total):
    assert db.rows(f"SELECT sum(x) FROM 'scores/{pattern}.parquet'") == [(total,)]


def test_a_declared_table_sees_new_folders(db):
    db.rows("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'scores/*/one.parquet'")
    assert db.rows("SELECT sum(x) FROM t") == [(1010,)]
    write("scores/c/one.parquet", x=[5])
    assert db.rows("SELECT sum(x) FROM t") == [(1015,)]


def test_partition_columns_are_kept(db):
    for day in [1, 2]:
        write(f"days/day={day}/part.parquet", x=[day * 10])
    assert db.rows("SELECT day, x FROM 'days/*/*.parquet' WHERE day = '2'") == [(2, 20)]


def test_a_pattern_that_matches_nothing_is_named(local):
    with pytest.raises(Refused, match=r"scores/\*/three\.parquet"):
        local.rows("SELECT * FROM 'scores/*/three.parquet'")


@pytest.mark.parametrize(("pattern", "total"), [("**", 11111), ("*/", 11110)])
def test_a_pattern_of_folders_reads_all_below_them(local, pattern, total):
    assert local.rows(f"SELECT sum(x) FROM 'scores/{pattern}'") == [(total,)]
