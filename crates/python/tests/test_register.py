"""In a context of the `datafusion` package, the functions are plain and the rest is its own."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datafusion
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from datafusion import DataFrame, RuntimeEnvBuilder, SessionContext, SQLOptions, udaf, udf
from numpy.testing import assert_allclose

import datafusion_predict

CALL = """predict_value('churn.json', "Age", plan, spend)"""
SCORES = f"SELECT id, {CALL} AS risk FROM customers ORDER BY id"


def test_the_context_and_its_frames_keep_their_classes(ctx, risk):
    assert (type(ctx), type(ctx.sql(SCORES))) == (SessionContext, DataFrame)


def test_scores_are_written(ctx, risk):
    ctx.sql(f"{SCORES} LIMIT 2000").write_parquet("scores.parquet")
    ctx.sql(f"CREATE TABLE kept AS {SCORES}")
    assert_allclose(pd.read_parquet("scores.parquet").risk, risk[:2000], atol=1e-6)
    assert_allclose(ctx.table("kept").sort("id").to_pandas().risk, risk, atol=1e-6)


def test_the_context_keeps_its_own_functions_and_tables(ctx, risk):
    lock, calls = threading.Lock(), []

    def zero(values):
        with lock:
            calls.append(len(values))
        return pa.array(np.zeros(len(values)))

    ctx.register_udf(udf(zero, [pa.float64()], pa.float64(), "stable", name="abs"))
    ctx.register_dataset("dataset", ds.dataset("customers.parquet"))
    found = ctx.sql(f"SELECT abs({CALL}) + {CALL} AS risk FROM dataset WHERE id < 99 ORDER BY id")
    assert_allclose(found.to_pandas().risk, risk[:99], atol=1e-6)
    assert sum(calls) == 99


def test_the_context_keeps_its_own_aggregate(ctx, risk):
    class Seven(datafusion.Accumulator):
        update = merge = lambda self, values: None

        def state(self):
            return [self.evaluate()]

        def evaluate(self):
            return pa.scalar(7.0)

    ctx.register_udaf(udaf(Seven, pa.float64(), pa.float64(), [pa.float64()], "stable", "max"))
    assert ctx.sql(f"SELECT max({CALL}) AS m FROM customers").to_pydict() == {"m": [7.0]}


def test_the_vector_functions(engine):
    ctx = SessionContext()
    sql = """SELECT cosine_similarity(vector_avg(to_vector(column1)), [3, 4]) AS s
             FROM (VALUES ('[2,2]'), ('[4,6]'), (NULL))"""
    engine.register(ctx)
    assert ctx.sql(sql).to_pydict() == {"s": [1.0]}
    mean = engine.vector_avg(engine.to_vector("t")).alias("v")
    frame = ctx.from_pydict({"t": ["[1,0]", "[3,0]"]}).aggregate([], [mean])
    assert frame.select(engine.cosine_similarity("v", [0, 1]).alias("s")).to_pydict() == {"s": [0]}

    own = SessionContext()
    own.register_udf(udf(lambda x: x, [pa.int64()], pa.int64(), "stable", name="to_vector"))
    for _ in range(2):
        engine.register(own)
        assert own.sql("SELECT to_vector(7) AS x").to_pydict() == {"x": [7]}


def test_the_context_keeps_its_limits(engine, risk):
    runtime = RuntimeEnvBuilder().with_greedy_memory_pool(1000).with_disk_manager_disabled()
    limited = SessionContext(runtime=runtime)
    limited.register_parquet("customers", "customers.parquet")
    engine.register(limited)
    with pytest.raises(Exception, match="Resources exhausted"):
        limited.sql(SCORES).collect()
    with pytest.raises(Exception, match="not supported"):
        limited.sql("SET predict.device = 'cpu'", SQLOptions().with_allow_statements(False))
    assert engine.settings()["predict.device"] == "auto"


def test_many_conditions_with_calls(ctx, risk):
    conditions = " AND ".join(f"{CALL} > {n / 100}" for n in range(21))
    assert ctx.sql(f"SELECT id FROM customers WHERE {conditions}").count() == (risk > 0.2).sum()


def test_a_retrained_model_is_noticed_at_once(ctx, engine, train):
    first = train(seed=1)
    ctx.sql(f"CREATE VIEW scores AS {SCORES}")
    frame = datafusion.read_parquet("customers.parquet").sort("id")
    call = engine.predict_value("churn.json", "Age", "plan", "spend").alias("risk")
    for seed in [1, 2, 1]:
        expected = train(seed)
        assert (np.abs(first - expected).max() > 0.1) == (seed == 2)
        assert_allclose(frame.select(call).to_pandas().risk, expected, atol=1e-6)
        assert_allclose(ctx.table("scores").to_pandas().risk, expected, atol=1e-6)


def test_threads_share_a_context(ctx, risk):
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: ctx.sql(SCORES).to_pandas().risk, range(12)):
            assert_allclose(found, risk, atol=1e-6)


def test_another_datafusion_is_refused(ctx, monkeypatch):
    monkeypatch.setattr(datafusion, "__version__", "56.0.0")
    with pytest.raises(ImportError, match=r"works with datafusion 55, but datafusion 56\.0\.0 is"):
        datafusion_predict.register(ctx)


def test_only_register_needs_the_datafusion_package():
    program = """
import sys
sys.modules["datafusion"] = None
import datafusion_predict
print(datafusion_predict.connect().sql("SELECT l2_distance([3, 4], [0, 0])").to_arrow()[0][0])
datafusion_predict.register(None)"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.stdout == "5.0\n"
    assert "use connect(), or run: pip install 'datafusion==55.*'" in ended.stderr


def test_a_model_from_bytes(ctx, engine, train):
    expected = train()
    engine.register_model("churn", Path("churn.json").read_bytes())
    scored = engine.predict_table("registered://churn", ctx.table("customers")).sort("id")
    assert_allclose(scored.to_pydict()["predicted_value"], expected, rtol=1e-5)


def test_a_function_by_one_of_our_names_is_an_error(ctx):
    ctx.register_udf(udf(lambda values: values, [pa.int64()], pa.int64(), "immutable", "embed"))
    with pytest.raises(datafusion_predict.PredictError, match="its own embed"):
        datafusion_predict.register(ctx)
    assert ctx.sql("SELECT embed(7) AS own").to_pydict() == {"own": [7]}
