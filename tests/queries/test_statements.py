"""SQL that DataFusion plans wrongly, beside DuckDB, and the values of parameters."""

import datetime
import math

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from datafusion_predict import PredictError, connect

from ..interfaces import Refused, plain_rows
from .files import vectors, write


def assert_as_duckdb(db, sql):
    expected = plain_rows(duckdb.connect().sql(sql).fetchall())
    assert sorted(db.rows(sql), key=str) == sorted(expected, key=str), sql


@pytest.fixture
def sides(in_own_folder):
    write("l.parquet", id=[1, 1, 1, 2, 3, 4, None, None], g=[1, 1, 1, 1, 2, 3, 1, 9])
    write("r.parquet", id=[1, 2, 2, None, 7], g=[1, 1, 1, 2, 3])


def test_from_alone_gives_every_column(db, sides):
    assert_as_duckdb(db, "FROM 'l.parquet'")
    db.rows("COPY (FROM 'r.parquet') TO 'r.parquet'")
    assert pd.read_parquet("r.parquet").g.tolist() == [1, 1, 1, 2, 3]
    assert db.rows("CREATE TABLE t AS FROM 'r.parquet';\nSELECT sum(g) FROM t") == [(8,)]
    with pytest.raises(Refused, match="no columns"):
        db.rows("COPY (SELECT FROM 'r.parquet') TO 'r.parquet'")


@pytest.mark.parametrize("operator", ["EXCEPT ALL", "INTERSECT ALL", "EXCEPT", "INTERSECT"])
def test_set_operations_count_copies(db, sides, operator):
    for columns in ["id", "id, g", "g % 2"]:
        left, right = (f"SELECT {columns} FROM '{side}.parquet'" for side in "lr")
        assert_as_duckdb(db, f"{left} {operator} {right}")
        assert_as_duckdb(db, f"({left} {operator} {right}) {operator} {right}")
        assert_as_duckdb(db, f"SELECT count(*) FROM ({left} {operator} {left} WHERE g > 1)")


@pytest.mark.parametrize("members", ["true", "id > 0", "id > 99", "r.g = l.g", "r.g > l.g"])
def test_in_is_null_beside_a_null(db, sides, members):
    members = f"(SELECT id FROM 'r.parquet' r WHERE {members})"
    for condition in [
        f"id NOT IN {members}",
        f"g = 2 OR id NOT IN {members}",
        f"g = 2 OR id IN {members}",
        f"NOT (g = 2 OR id IN {members})",
        f"(id IN {members}) IS NULL",
    ]:
        assert_as_duckdb(db, f"SELECT id, g FROM 'l.parquet' l WHERE {condition}")


@pytest.mark.parametrize("rest", ["", "WHERE r.g = l.g", "WHERE r.g = l.g GROUP BY r.g"])
def test_in_an_aggregate(db, sides, rest):
    members = f"(SELECT max(id) FROM 'r.parquet' r {rest})"
    for condition in [f"id IN {members}", f"id NOT IN {members}", f"g = 2 OR id NOT IN {members}"]:
        assert_as_duckdb(db, f"SELECT id, g FROM 'l.parquet' l WHERE {condition}")


@pytest.mark.parametrize("frame", ["2 PRECEDING AND CURRENT ROW", "1 FOLLOWING AND 3 FOLLOWING"])
def test_a_row_that_has_left_a_frame_does_not_count(db, frame):
    x = [1, math.nan, math.inf, 2, 3, 5, -math.inf, 8, 1, 4, 1e30, 2, 7, 3, 1, 6]
    write("t.parquet", id=range(len(x)), x=pa.array(map(float, x)))
    start, end = (-2, 1) if "PRECEDING" in frame else (1, 4)
    for name, function in {"sum": np.sum, "avg": np.mean, "var_pop": np.var}.items():
        window = f"{name}(x) OVER (ORDER BY id ROWS BETWEEN {frame})"
        found = db.rows(f"SELECT {window} FROM 't.parquet' ORDER BY id")[:-1]
        frames = [np.array(x[max(at + start, 0) : at + end], float) for at in range(len(found))]
        with np.errstate(invalid="ignore"):
            expected = [function(rows) for rows in frames]
        np.testing.assert_allclose([float(value) for (value,) in found], expected, atol=1e-12)


def test_a_window_that_is_run_backwards(db):
    write("t.parquet", id=[1, 2, 3], x=[math.nan, 1.0, 2.0])
    windows = "sum(x) OVER (ORDER BY id), sum(x) OVER (ORDER BY id DESC)"
    found = db.rows(f"SELECT {windows} FROM 't.parquet' ORDER BY id")
    assert found == [("NaN", "NaN"), ("NaN", 3), ("NaN", 2)]


def test_functions_have_the_time_zone_of_the_session(db):
    write("t.parquet", seconds=[0, 23 * 3600], text=["2026-01-01T00:30:00", "2026-01-01T12:00:00Z"])
    db.rows("SET datafusion.execution.time_zone = '+02:00'")
    hour = "date_part('hour', to_timestamp(text))"
    assert db.rows(f"SELECT {hour} FROM 't.parquet' ORDER BY seconds") == [(0,), (14,)]
    assert len(db.rows("SELECT to_timestamp(seconds) FROM 't.parquet'")) == 2


def test_a_format_under_a_time_zone_is_refused(local):
    write("t.parquet", text=["2026-01-01 05:00"])
    hour = "SELECT date_part('hour', to_timestamp(text, '%F %R') {}) FROM 't.parquet'"
    zone = "datafusion.execution.time_zone"
    with pytest.raises(Refused, match="AT TIME ZONE"):
        local.rows(f"SET {zone} = '+02:00';\n{hour.format('')}")
    advised = hour.format("AT TIME ZONE '+02:00'")
    assert local.rows(f"RESET {zone};\n{advised}") == [(5,)]


def test_these_queries_run_on_the_cluster(cluster, sides):
    test_set_operations_count_copies(cluster, sides, "EXCEPT ALL")
    test_in_is_null_beside_a_null(cluster, sides, "r.g = l.g")
    test_a_window_that_is_run_backwards(cluster)
    test_functions_have_the_time_zone_of_the_session(cluster)
    assert cluster.rows("SELECT count(*) FROM 'l.parquet'") == [(8,)]
    assert cluster.local_queries() == 0, cluster.log.read_text()


@pytest.mark.parametrize(
    "condition", ["false", "id = NULL", "id > 2", "coalesce(id, 0) < 2 AND 1 = 1", "id IN (2, 3)"]
)
@pytest.mark.parametrize("change", ["DELETE FROM t", "UPDATE t SET g = id + 10"])
def test_a_change_touches_only_its_rows(local, sides, change, condition):
    sql = f"CREATE TABLE t AS FROM 'l.parquet';\n{change} WHERE {condition};\nFROM t"
    assert_as_duckdb(local, sql)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("DELETE FROM t WHERE id IN (SELECT id FROM 'r.parquet')", "CREATE OR REPLACE TABLE t"),
        ("DELETE FROM t WHERE EXISTS (SELECT 1 FROM t WHERE id > 9)", "subquery"),
        ("UPDATE t SET g = 0 WHERE id = (SELECT max(id) FROM t)", "subquery"),
        ("DELETE FROM t LIMIT 1", "LIMIT"),
        ("EXPLAIN DELETE FROM t", "cannot be explained"),
        ("DELETE FROM t WHERE 8 / (g - 9) < 0", "ivide by zero"),
    ],
)
def test_a_change_that_fails_keeps_every_row(python, sides, change, message):
    python.session.sql("SET datafusion.execution.batch_size = 2")
    python.session.register("t", pd.read_parquet("l.parquet"))
    with pytest.raises(Refused, match=message):
        python.rows(change)
    assert python.rows("SELECT count(*), sum(g) FROM t") == [(8, 19)]


def test_a_parameter_has_the_type_of_its_value():
    session = connect()

    def values(sql, **parameters):
        return session.sql(sql, **parameters).to_arrow().column(0).to_pylist()

    session.sql("CREATE TABLE t (id INT, v FLOAT[], day DATE)")
    day = datetime.date(2026, 1, 2)
    session.sql("INSERT INTO t VALUES ($id, $v, $day)", id=2**30, v=[1.0, 0.0], day=day)
    assert values("SELECT (id + 1) / $n FROM t", n=4.0) == [2**28 + 0.25]
    assert values("SELECT id * $n FROM t", n=8) == [2**33]
    assert values("SELECT day FROM t WHERE day = $day AND id > $low", day=day, low=-1) == [day]
    assert values("SELECT $v <=> $w", v=[1.0, 0.0], w=[0.0, 1.0]) == [1]
    assert values("SELECT * FROM range($n) ORDER BY 1 LIMIT $k OFFSET $k", n=9, k=2) == [2, 3]
    assert values("DELETE FROM t WHERE id = $id", id=None) == [0]
    assert session.sql("SELECT $a, $b", a=1, b=1).to_arrow().column_names == ["$a", "$b"]
    with pytest.raises(PredictError, match=r"\$other"):
        values("SELECT $a + $other", a=1)


def test_an_argument_of_execute_has_the_type_of_its_value(db, score):
    write("t.parquet", id=pa.array([3], "int32"), v=vectors([[1, 0]]))
    db.rows("PREPARE p AS SELECT id / $1, $2 <=> $3 FROM 't.parquet'")
    assert db.rows("EXECUTE p(4.0, [1, 0], [0, 1])") == [(0.75, 1)]
    assert db.rows("EXECUTE p(2, 'a', 'a')") == [(1, "true")]
