"""Which queries get the rewrites and operators, and that the others lose nothing."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from datafusion import DataFrame, DataFrameWriteOptions, col, udf
from datafusion.object_store import LocalFileSystem
from numpy.testing import assert_allclose

CALL = """predict_value('churn.json', "Age", plan, spend)"""
SCORES = f"SELECT id, {CALL} AS risk FROM customers ORDER BY id"


def rows_scored(ctx):
    return ctx.sql("SELECT rows_scored FROM predict_models()").to_pylist()[0]["rows_scored"]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT plan, count(*), max({call}), round(avg({call}), 9) FROM {table} GROUP BY plan",
        "SELECT id, {call} FROM {table} WHERE {call} > 0.9 ORDER BY {call} DESC, id LIMIT 7",
        "SELECT sum(round(predict('churn.json', {{spend: spend, age: \"Age\", plan: plan}})[1]))"
        " FROM {table} WHERE plan = 'pro'",
        "SELECT id, CASE WHEN id % 2 = 0 THEN {call} END FROM {table}",
        "SELECT id, rank() OVER (ORDER BY {call}), lag(id, 2) OVER (ORDER BY id) FROM {table}",
        "SELECT id FROM {table} WHERE {call} > (SELECT avg({call}) FROM customers)",
        "SELECT a.id, b.risk FROM {table} a JOIN (SELECT id, {call} AS risk FROM in_memory) b"
        " ON a.id = b.id + 1 WHERE a.spend > 200",
        "SELECT id FROM {table} WHERE id NOT IN (SELECT nullif(id, 5000) FROM customers"
        " WHERE {call} > 0.1)",
        "SELECT predict_value('churn.json', date_part('day', to_timestamp(id * 86400)), plan,"
        " coalesce(spend, 0)) FROM {table}",
        "SELECT plan, median({call}), string_agg(id::TEXT, '-' ORDER BY id) FROM {table}"
        " WHERE id < 40 GROUP BY ROLLUP (plan)",
        "SELECT array_agg(id ORDER BY {call} DESC, id)[1],"
        " nth_value(id, 2 ORDER BY {call} DESC, id) FROM {table}",
        "SELECT {call} FROM {table} UNION SELECT predict_value('churn.json', 30, 'pro', 1)",
    ],
)
@pytest.mark.parametrize("table", ["customers", "in_memory"])
def test_both_routes_give_the_same_table(ctx, risk, plain_route, sql, table):
    frame = ctx.sql(sql.format(call=CALL, table=table))
    planned, plain = frame.to_arrow_table(), DataFrame(frame.df).to_arrow_table()
    assert plain_route() == []
    assert planned.num_rows > 0
    assert planned.schema == plain.schema
    assert sorted(map(str, planned.to_pylist())) == sorted(map(str, plain.to_pylist()))


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        (f"{SCORES} OFFSET 4", "OFFSET without a LIMIT"),
        (f"SELECT sum(id) FILTER (WHERE {CALL} > .5) OVER (ORDER BY id) FROM customers", "FILTER"),
        (f"SELECT {CALL}, lag(spend) IGNORE NULLS OVER (ORDER BY id) FROM customers", "NULLS"),
        (SCORES.replace("customers", "zipped"), "compressed CSV"),
    ],
)
def test_what_encoding_would_change_takes_the_plain_route(ctx, risk, plain_route, sql, reason):
    pd.read_parquet("customers.parquet").to_csv("customers.csv.gz", index=False)
    ctx.register_csv(
        "zipped", "customers.csv.gz", file_extension=".csv.gz", file_compression_type="gzip"
    )
    frame = ctx.sql(sql)
    found = frame.to_arrow_table()
    assert reason in plain_route()[0]
    assert found.num_rows >= len(risk) - 4
    assert found == DataFrame(frame.df).to_arrow_table()


def test_a_row_is_scored_once_and_a_limit_comes_first(ctx, risk):
    ctx.sql(f"SELECT {CALL} FROM customers WHERE {CALL} > 0.5 ORDER BY {CALL}").collect()
    assert rows_scored(ctx) == len(risk)
    ctx.sql(f"{SCORES} LIMIT 5").collect()
    assert rows_scored(ctx) == len(risk) + 5


def test_the_nearest_neighbour_join(ctx, engine):
    rows = np.random.default_rng(0).standard_normal((2020, 16), dtype=np.float32)
    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), 16)
    table = pa.table({"id": np.arange(len(rows)), "v": vectors})
    pq.write_table(table[:2000], "docs.parquet", use_dictionary=False)
    ctx.register_parquet("docs", "docs.parquet")
    ctx.from_arrow(table[2000:], "queries")
    frame = ctx.sql("""
        SELECT d.id FROM queries q CROSS JOIN docs d
        QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY l2_distance(q.v, d.v)) <= 3
        ORDER BY q.id, d.id""")
    distances = np.linalg.norm(rows[2000:, None] - rows[None, :2000], axis=2)
    nearest = np.sort(distances.argsort(axis=1)[:, :3]).ravel()
    assert frame.to_pydict() == {"id": nearest.tolist()}
    assert "KnnJoinExec" in frame.execution_plan().display_indent()


def test_every_way_to_run_a_frame_is_planned(ctx, risk, capfd):
    frame = ctx.sql(SCORES).limit(4).select("risk")
    results = [
        frame.collect_column("risk"),
        frame.cache().filter(col("risk") >= 0).to_pydict()["risk"],
        pa.table(frame)["risk"],
        [value for batch in frame for value in batch.to_pyarrow()["risk"].to_pylist()],
    ]
    for result in results:
        assert_allclose(np.sort(result), np.sort(risk[:4]), atol=1e-6)
    assert "risk" in repr(frame)
    assert rows_scored(ctx) == 4 * 5
    frame.explain(analyze=True)
    assert "cpu_rows=4" in capfd.readouterr().out


def test_scores_are_written(ctx, risk):
    ctx.sql(f"{SCORES} LIMIT 2000").write_parquet("scores.parquet")
    assert rows_scored(ctx) == 2000
    ctx.sql(SCORES).write_csv("scores.csv", with_header=True)
    ctx.sql(f"COPY ({SCORES}) TO 'copied.parquet'").collect()
    ctx.sql(f"CREATE TABLE kept AS {SCORES}")
    ctx.sql(f"INSERT INTO kept {SCORES}").collect()
    assert_allclose(pd.read_parquet("scores.parquet").risk, risk[:2000], atol=1e-6)
    assert_allclose(pd.read_csv("scores.csv").risk, risk, atol=1e-6)
    assert_allclose(pd.read_parquet("copied.parquet").risk, risk, atol=1e-6)
    assert_allclose(ctx.table("kept").sort("id").to_pandas().risk, risk.repeat(2), atol=1e-6)


def test_a_write_may_be_sorted_by_a_qualified_column(ctx, risk):
    options = DataFrameWriteOptions(sort_by=col("customers.id").sort(ascending=False))
    ctx.sql(SCORES).write_parquet("scores.parquet", write_options=options)
    assert_allclose(pd.read_parquet("scores.parquet").risk, risk[::-1], atol=1e-6)


def test_the_context_keeps_its_own_functions_and_tables(ctx, risk, plain_route):
    lock, calls = threading.Lock(), []

    def zero(values):
        with lock:  # This cannot be pickled.
            calls.append(len(values))
        return pa.array(np.zeros(len(values)))

    ctx.register_udf(udf(zero, [pa.float64()], pa.float64(), "stable", name="abs"))
    ctx.register_dataset("dataset", ds.dataset("customers.parquet"))
    found = ctx.sql(f"SELECT abs({CALL}) + {CALL} AS risk FROM dataset WHERE id < 99 ORDER BY id")
    assert_allclose(found.to_pandas().risk, risk[:99], atol=1e-6)
    assert sum(calls) == 99
    assert plain_route() == []
    assert ctx.sql("DESCRIBE customers").to_pydict()["column_name"][0] == "id"


def test_a_table_in_a_registered_store_takes_the_plain_route(ctx, risk, plain_route, tmp_path):
    ctx.register_object_store("bucket://", LocalFileSystem(str(tmp_path)), "ours")
    ctx.register_parquet("remote", "bucket://ours/customers.parquet")
    found = ctx.sql(SCORES.replace("customers", "remote")).to_pandas()
    assert_allclose(found.risk, risk, atol=1e-6)
    assert "remote is in an object store" in plain_route()[0]


@pytest.mark.parametrize("route", [lambda frame: frame, lambda frame: DataFrame(frame.df)])
def test_a_retrained_model_is_noticed(ctx, engine, train, route):
    first = train(seed=1)
    ctx.sql(f"CREATE VIEW scores AS {SCORES}")
    assert_allclose(route(ctx.table("scores")).to_pandas().risk, first, atol=1e-6)
    second = train(seed=2)
    assert np.abs(first - second).max() > 0.1
    assert_allclose(route(ctx.table("scores")).to_pandas().risk, second, atol=1e-6)


def test_threads_share_a_context(ctx, risk):
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: ctx.sql(SCORES).to_pandas().risk, range(12)):
            assert_allclose(found, risk, atol=1e-6)


def test_another_datafusion_is_refused():
    program = "import datafusion; datafusion.__version__ = '56.0.0'; import datafusion_predict"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode == 1
    assert "works with datafusion 55, but datafusion 56.0.0 is installed" in ended.stderr
