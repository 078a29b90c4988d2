"""Queries that a rewrite, DataFusion or an encoded plan could give a wrong answer to."""

import math
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pytest

from datafusion_predict import connect

from ..interfaces import Refused
from .files import vectors, write


def column(db, sql):
    return [value for (value,) in db.rows(sql)]


def tables(db, *names):
    for name in names:
        db.rows(f"CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{name}.parquet'")


def test_a_condition_with_a_call_reads_its_own_table(db, score):
    numbers = np.random.default_rng(0)
    k, x = numbers.integers(40, size=20_000), numbers.integers(-8, 12, size=20_000) * 1.0
    write("b.parquet", 2000, k=k, x=x, t=np.arange(20_000))
    write("s.parquet", id=[3, 4, 5], x=[-8.0, 9.0, -8.0], t=[30, 50, 40])
    tables(db, "b", "s")
    call, passes = "predict_value('m.json', b.x, 3)", score(x, np.full(len(x), 3)) > 0
    join = "FROM b JOIN s ON b.k = s.id WHERE"
    top = f"SELECT s.t, b.t {join} {call} > 0 ORDER BY s.t DESC, b.t LIMIT 1"
    assert db.rows(top) == [(50, np.flatnonzero(passes & (k == 4))[0])]
    guarded = f"CASE WHEN b.x IS NULL THEN 0 ELSE {call} END > 0 AND s.x <> 9"
    expected = (passes & np.isin(k, [3, 5])).sum()
    assert column(db, f"SELECT count(*) {join} {guarded}") == [expected]


@pytest.mark.parametrize("writer", ["pyarrow", "polars", "copy"])
def test_nan_among_equal_numbers(db, score, writer):
    values = [1.0, math.nan, 1.0]
    match writer:
        case "pyarrow":
            write("t.parquet", x=values)
        case "polars":
            pl.DataFrame({"x": values}).write_parquet("t.parquet")
        case "copy":
            db.rows("COPY (SELECT unnest([1.0, 'NaN'::DOUBLE, 1.0]) AS x) TO 't.parquet'")
    assert column(db, "SELECT x FROM 't.parquet'") == [1, "NaN", 1]
    assert column(db, "SELECT max(x) FROM 't.parquet'") == ["NaN"]
    assert column(db, "SELECT x FROM 't.parquet' WHERE x > 5") == ["NaN"]
    assert column(db, "SELECT x FROM 't.parquet' WHERE x <> 1") == ["NaN"]
    scores = column(db, "SELECT predict_value('m.json', x, 3) FROM 't.parquet'")
    assert scores == list(score(values, [3, 3, 3]))


def test_a_join_filter_goes_to_its_own_column(db):
    write("orders.parquet", id=[1, 2, 3], cust=[10, 20, 30])
    write("cust.parquet", id=[10, 20, 30, 40])
    write("vip.parquet", id=[10])
    tables(db, "orders", "cust", "vip")
    join = "SELECT o.id, c.id FROM orders o JOIN cust c ON o.cust = c.id"
    assert db.rows(f"{join} JOIN vip v ON v.id = c.id") == [(1, 10)]
    assert db.rows(f"{join} ORDER BY c.id DESC LIMIT 1") == [(3, 30)]


def test_a_filter_goes_to_its_own_column(db):
    write("s.parquet", id=[1], x=[7])
    write("b.parquet", k=[1, 2, 3], x=[10, 20, 30])
    tables(db, "s", "b")
    sql = "SELECT b.x FROM s RIGHT JOIN b ON b.k = s.id WHERE b.x <> 30 AND s.x IS NULL"
    assert column(db, sql) == [20]


def test_a_padded_column_is_not_constant(db):
    write("l.parquet", id=[1, 2, 3, 4])
    write("r.parquet", id=[2, 4], flag=[1, 1])
    tables(db, "l", "r")
    sql = "SELECT l.id FROM l LEFT JOIN r ON l.id = r.id AND r.flag = 1 ORDER BY flag, l.id LIMIT 2"
    assert [column(db, sql) for _ in range(5)] == [[2, 4]] * 5


@pytest.mark.parametrize("table", ["t", "'t.parquet'"])
def test_a_column_that_hides_another(db, table):
    db.rows("CREATE TABLE t AS SELECT 3.0 km, {h: 40.0} s;\nCOPY t TO 't.parquet'")
    inner = f"SELECT km * 10 AS km, s FROM {table} WHERE km > 0"
    assert column(db, f"SELECT l2_distance([km, s['h']], [0, 0]) FROM ({inner})") == [50]


def test_an_offset_keeps_its_sort(db):
    write("t.parquet", id=[1, 2, 3], x=[5, 9, 7])
    sql = "SELECT sum(id) FROM (SELECT id FROM 't.parquet' ORDER BY x DESC OFFSET 2)"
    assert column(db, sql) == [1]
    assert column(db, f"{sql} GROUP BY id") == [1]
    rest = "SELECT id FROM (SELECT * FROM 't.parquet' ORDER BY x DESC {}) ORDER BY {}"
    assert column(db, rest.format("OFFSET 1", "id")) == [1, 3]
    assert column(db, rest.format("LIMIT 2 OFFSET 1", "x DESC, id")) == [3, 1]
    assert column(db, rest.format("OFFSET 1", "x DESC LIMIT 1")) == [3]


def test_an_offset_keeps_the_order_of_many_rows(db):
    write("t.parquet", 5000, id=range(30_000))
    sql = "SELECT id + 1 FROM 't.parquet' ORDER BY id DESC OFFSET 5"
    assert column(db, sql) == list(range(29_995, 0, -1))


def test_a_condition_on_no_column_removes_the_totals(db):
    write("t.parquet", id=[1, 2, 3])
    tables(db, "t")
    totals = "SELECT count(*) AS n, 2 AS k FROM t"
    others = "SELECT 2 AS k FROM t WHERE id NOT IN (SELECT id FROM t WHERE id > 1)"
    for rows in [totals, f"{totals} GROUP BY ROLLUP (id)", others]:
        assert db.rows(f"SELECT * FROM ({rows}) WHERE k > 2") == []
    assert db.rows(f"{totals} HAVING (SELECT max(id) FROM t) > 5") == []
    assert db.rows(f"{totals} HAVING (SELECT max(id) FROM t) < 5") == [(3, 2)]


def test_a_window_by_a_constant_column(db):
    write("t.parquet", id=[1, 2, 3], g=[7, 8, 7])
    sql = "SELECT sum(id) OVER (PARTITION BY g ORDER BY id) FROM 't.parquet' WHERE g = 7 ORDER BY 1"
    assert column(db, sql) == [1, 4]


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_grouped_extremes(db, kind):
    values = [0.75, math.nan, 0.25, -math.inf, math.inf]
    write("t.parquet", g=[1, 1, 1, 2, 3], x=pa.array(values, kind))
    found = db.rows("SELECT min(x), max(x) FROM 't.parquet' GROUP BY g ORDER BY g")
    assert found == [(0.25, "NaN"), (-math.inf, -math.inf), (math.inf, math.inf)]


@pytest.mark.parametrize("table", ["'day/'", "day"])
def test_a_file_that_is_added_is_read(db, table):
    write("day/1.parquet", id=[1, 2])
    db.rows("CREATE EXTERNAL TABLE day STORED AS PARQUET LOCATION 'day/'")
    sql = f"SELECT count(*), sum(id) FROM {table}"
    assert db.rows(sql) == [(2, 3)]
    write("day/2.parquet", id=[4])
    assert db.rows(sql) == [(3, 7)]


def test_a_name_without_quotes_is_not_a_folder(db):
    write("sales/1.parquet", x=[5, 6])
    assert column(db, "CREATE TABLE IF NOT EXISTS sales AS SELECT 1 x;\nSELECT * FROM sales") == [1]


def test_the_operator_for_cosine_distance(db):
    write("t.parquet", id=[1, 2], v=vectors([[9, 1], [1, 9]]))
    assert column(db, "SELECT id FROM 't.parquet' ORDER BY v <=> [0.0, 1.0] LIMIT 1") == [2]
    assert db.rows("SELECT id <=> 1, id <=> NULL FROM 't.parquet' WHERE id < 2") == [
        ("true", "false")
    ]


def test_prepared_statements(db):
    typed = "PREPARE p(FLOAT[]) AS SELECT l2_distance([0, 0], $1);\nEXECUTE p([1.5, 2])"
    assert column(db, typed) == [2.5]
    write("t.parquet", id=[1, 2], v=vectors([[9, 1], [3, 4]]))
    db.rows("PREPARE q AS SELECT l2_distance(v, $1) FROM 't.parquet' WHERE id = $2")
    assert column(db, "EXECUTE q([0, 0], 2)") == [5]
    assert column(db, "EXECUTE q([9, 3], 1)") == [2]


def test_a_category_of_booleans_is_refused(db):
    pd.DataFrame({"flag": pd.Categorical([True, False])}).to_parquet("t.parquet")
    with pytest.raises(Refused, match="flag"):
        db.rows("SELECT * FROM 't.parquet'")


def test_a_glob_holds(db):
    write("t/2025.parquet", id=[1])
    write("t/2026-01.parquet", id=[20])
    assert column(db, "SELECT sum(id) FROM 't/2026-*.parquet'") == [20]


def test_windows_in_opposite_orders(db):
    write("t.parquet", id=[1, 2, 3])
    windows = "lag(id) OVER (ORDER BY id), sum(id) OVER (ORDER BY id DESC)"
    found = db.rows(f"SELECT {windows} FROM 't.parquet' ORDER BY id")
    assert found == [(None, 6), (1, 5), (2, 3)]


def test_scalar_subqueries(db):
    write("t.parquet", id=[1, 2, 3], v=vectors([[0, 0], [5, 5], [4, 4]]))
    nearest = "l2_distance(v, (SELECT v FROM 't.parquet' WHERE id = 2))"
    assert column(db, f"SELECT id FROM 't.parquet' ORDER BY {nearest}") == [2, 3, 1]
    with pytest.raises(Refused, match="more than one row"):
        db.rows("SELECT id, (SELECT id FROM 't.parquet' WHERE id > 1) AS other FROM 't.parquet'")


def test_a_window_by_a_call_and_empty_sides(db):
    write("t.parquet", id=[1, 2, 3], v=vectors([[3, 4], [0, 1], [4, 3]]))
    tables(db, "t")
    distance = "l2_distance(t.v, [0, 0])"
    window = f"count(*) OVER (PARTITION BY {distance})"
    assert column(db, f"SELECT {window} FROM t ORDER BY id") == [2, 1, 2]
    by_case = (
        f"rank() OVER (PARTITION BY CASE WHEN id = 2 THEN 9 ELSE {distance} END > 2 ORDER BY id)"
    )
    assert column(db, f"SELECT {by_case} + 0 * {distance} FROM t ORDER BY id") == [1, 2, 3]
    for end in ["WHERE false", "LIMIT 0"]:
        join = f"t LEFT JOIN (SELECT id FROM t {end}) e ON e.id = t.id"
        found = db.rows(f"SELECT {distance}, e.id FROM {join} ORDER BY t.id")
        assert found == [(5, None), (1, None), (5, None)]


def test_unmatched_rows_come_once(db):
    write("q.parquet", id=[1, 2], v=vectors([[2, 0], [50, 0]]))
    for file in range(4):
        write(f"d/{file}.parquet", id=[file, 9, 9], v=vectors([[file, 0], [9, 9], [9, 9]]))
    near = "l2_distance(q.v, d.v) < 0.5"
    join = f"SELECT q.id, d.id FROM 'q.parquet' q LEFT JOIN 'd/' d ON {near} ORDER BY 1"
    assert db.rows(join) == [(1, 2), (2, None)]
    alone = f"SELECT id FROM 'q.parquet' q WHERE NOT EXISTS (SELECT 1 FROM 'd/' d WHERE {near})"
    assert column(db, alone) == [2]
    # Here the join is not in a cluster's last stage.
    assert column(db, f"SELECT count(*) FROM ({alone}) GROUP BY id") == [1]


@pytest.mark.parametrize(
    ("kind", "text", "options"),
    [
        ("CSV", "id~1~2~", "terminator '~'"),
        ("CSV", "id\n#7\n1\n2\n", "comment '#'"),
        ("JSON", '[{"id": 1}, {"id": 2}]', "newline_delimited false"),
    ],
)
def test_the_options_of_a_table_hold(db, kind, text, options):
    Path(name := f"t.{kind.lower()}").write_text(text)
    create = f"CREATE EXTERNAL TABLE t (id INT) STORED AS {kind} LOCATION '{name}'"
    db.rows(f"{create} OPTIONS ({options})")
    assert column(db, "SELECT id FROM t ORDER BY id") == [1, 2]


def test_a_nearest_neighbour_join_with_keys(db):
    write("q.parquet", id=[1, 2], g=[1, 2], v=vectors([[0, 0], [0, 0]]))
    for file in range(4):
        write(f"d/{file}.parquet", id=[file], g=[1 + file % 2], v=vectors([[9 - file, 0]]))
    sql = """SELECT q.id, d.id FROM 'q.parquet' q JOIN 'd/' d ON q.g = d.g
        QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY l2_distance(q.v, d.v)) = 1
        ORDER BY 1"""
    assert db.rows(sql) == [(1, 2), (2, 3)]
    assert "KnnJoinExec" in str(db.rows(f"EXPLAIN FORMAT INDENT {sql}"))


def test_a_recursive_query_with_a_join_below_a_call(db):
    write("edges.parquet", a=[1, 2, 3], b=[2, 3, 4])
    sql = """WITH RECURSIVE reached AS (
            SELECT 1 AS n UNION ALL SELECT b FROM reached JOIN 'edges.parquet' ON a = n)
        SELECT l2_distance([n], [0]) FROM reached ORDER BY n"""
    assert column(db, sql) == [1, 2, 3, 4]


def test_a_null_among_arrays_from_duckdb(db):
    duckdb.sql("COPY (FROM (VALUES ([1,2,2]::FLOAT[3]), (NULL)) t(v)) TO 'd.parquet'")
    assert column(db, "SELECT l2_distance(v, [0, 0, 0]) FROM 'd.parquet'") == [3, None]


def test_a_folder_with_three_kinds_of_list(db):
    write("t/a.parquet", v=vectors([[3, 4]]))
    write("t/b.parquet", v=pa.array([[0, 1]], pa.list_(pa.float32(), 2)))
    rows = pl.DataFrame({"v": [[6.0, 8.0]]}, {"v": pl.List(pl.Float32)})
    rows.write_parquet("t/c.parquet")
    assert column(db, "SELECT l2_distance(v, [0, 0]) FROM 't/' ORDER BY 1") == [1, 5, 10]


def test_the_file_and_row_beside_a_call(db, score):
    write("t.parquet", x=[1.0, 9.0], v=vectors([[3, 4], [0, 1]]))
    calls = "predict_value('m.json', x, 3), l2_distance(v, [0, 0])"
    place = "file_row_index(), right(input_file_name(), 9)"
    first, second = score([1, 9], [3, 3])
    found = db.rows(f"SELECT {calls}, {place} FROM 't.parquet' ORDER BY x")
    assert found == [(first, 5, 0, "t.parquet"), (second, 1, 1, "t.parquet")]


def test_small_dictionaries_in_many_files(db, score):
    for file in range(24):
        names = pa.array([f"{file}-{n}" for n in range(100)])
        names = pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), names)
        write(f"t/{file}.parquet", name=names, x=[1.0] * 100)
    found = db.rows("SELECT name, predict_value('m.json', x, 3) FROM 't/'")
    assert len(set(found)) == 2400
    assert {value for _, value in found} == set(score([1], [3]))


def test_a_guard_keeps_a_call_from_a_row(db):
    write("t.parquet", id=[1, 2, 3], v=vectors([[3, 4], [1, 1, 1], [0, 1]]))
    guard, test = "cardinality(v) = 2", "l2_distance(v, [0, 0]) > 2"
    found = column(db, f"SELECT CASE WHEN {guard} THEN {test} END FROM 't.parquet' ORDER BY id")
    assert found == ["true", None, "false"]
    db.rows(f"CREATE TABLE t AS SELECT * FROM 't.parquet';\nDELETE FROM t WHERE {guard} AND {test}")
    assert column(db, "SELECT id FROM t ORDER BY id") == [2, 3]


def test_many_calls_in_one_select(db, score):
    write("t.parquet", x=[1.0])
    calls = ", ".join(f"predict_value('m.json', x + {n}, x)" for n in range(45))
    expected = tuple(score(np.arange(45) + 1, np.ones(45)))
    assert db.rows(f"SELECT {calls} FROM 't.parquet'") == [expected]


def test_these_queries_run_on_the_cluster(cluster, score):
    """The other tests would also pass if the client ran every query."""
    for check in [
        test_a_glob_holds,
        test_unmatched_rows_come_once,
        test_a_nearest_neighbour_join_with_keys,
        test_a_window_by_a_call_and_empty_sides,
        test_an_offset_keeps_its_sort,
    ]:
        check(cluster)
    test_many_calls_in_one_select(cluster, score)
    assert cluster.local_queries() == 0, cluster.log.read_text()


def test_slices_of_a_list_are_charged_for_their_own_rows():
    rows = np.random.default_rng(0).standard_normal((40_000, 128), dtype=np.float32)
    table = pa.table({"id": np.arange(len(rows)), "v": vectors(list(rows))})
    pyarrow.feather.write_feather(table, "t.arrow", "uncompressed", chunksize=len(rows))
    session = connect(memory_limit="512M")
    session.sql("SET datafusion.execution.batch_size = 256")
    nearest = session.sql("""
        SELECT q.id, d.id AS nearest
        FROM 't.arrow' q CROSS JOIN (SELECT * FROM 't.arrow' WHERE id < 3) d
        QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY l2_distance(q.v, d.v)) = 1
        ORDER BY 1""").to_arrow()["nearest"]
    expected = np.linalg.norm(rows[:, None] - rows[None, :3], axis=2).argmin(axis=1)
    assert nearest.to_pylist() == expected.tolist()
