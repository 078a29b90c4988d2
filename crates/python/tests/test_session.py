"""The session that `connect` gives."""

import datetime
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from datafusion_predict import PredictError, connect

CALL = """predict_value('churn.json', "Age", plan, spend)"""
SCORES = f"SELECT id, {CALL} AS risk FROM customers ORDER BY id"
ENDLESS = "range(1000000000000000)"
KINDS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "table": pa.table,
    "reader": lambda frame: pa.table(frame).to_reader(700),
}


def value(db, sql, **parameters):
    return db.sql(sql, **parameters).to_arrow()[0][0].as_py()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_frame_is_scored(db, customers, risk, kind):
    db.register("customers", KINDS[kind](customers))
    for _ in range(2):
        assert_allclose(db.sql(SCORES).to_pandas().risk, risk, atol=1e-6)
    scored = db.predict_table("churn.json", KINDS[kind](customers))
    assert isinstance(
        scored,
        {"pandas": pd.DataFrame, "table": pa.Table, "reader": pa.Table}.get(kind, pl.DataFrame),
    )
    assert_allclose(scored["predicted_value"], risk, atol=1e-6)


def test_every_way_to_get_rows(db, risk):
    result = db.sql(SCORES)
    tables = [result.to_arrow(), result.to_pandas(), result.to_polars(), pa.table(result)]
    tables += [result.to_reader().read_all(), pa.Table.from_batches(result), pl.DataFrame(result)]
    for table in tables:
        assert_allclose(table["risk"], risk, atol=1e-6)


def test_predict_table_keeps_the_order_the_index_and_other_columns(db, customers, risk):
    order = np.random.default_rng(0).integers(len(risk), size=50_000)
    frame = customers.iloc[order].assign(other=object())
    scored = db.predict_table(Path("churn.json"), frame)
    pd.testing.assert_frame_equal(scored[frame.columns], frame)
    assert_allclose(scored.predicted_value, risk[order], atol=1e-6)
    assert len(db.predict_table("churn.json", frame[:0]).predicted_label) == 0
    with pytest.raises(PredictError, match="missing: spend"):
        db.predict_table("churn.json", frame.drop(columns="spend"))


@pytest.mark.parametrize("kind", [pa.table, pd.DataFrame, pl.DataFrame])
def test_numbers_are_not_copied(kind):
    db, frame = connect(), kind({"x": np.arange(5000)})
    db.register("t", frame)
    [batch] = db.sql("SELECT x FROM t")
    assert np.shares_memory(batch["x"].to_numpy(), frame["x"].to_numpy())


def test_sorted_categories_become_a_pandas_frame(db, customers):
    found = db.sql("SELECT plan FROM 'customers.parquet' ORDER BY spend, id").to_pandas().plan
    assert found.dtype == "category"
    assert found.tolist() == customers.sort_values(["spend", "id"]).plan.tolist()


def test_parameters_are_values_and_never_sql(db, risk):
    sql = """SELECT predict_value($model, "Age", plan, spend) FROM customers WHERE id = $id"""
    assert value(db, sql, model=Path("churn.json"), id=np.int64(7)) == pytest.approx(risk[7])
    for given in ["'; DROP TABLE customers; --", None, True, 1.5, datetime.date(2020, 2, 29), [1]]:
        assert value(db, "SELECT $query", query=given) == given
    assert value(db, "SELECT l2_distance($a, $b)", a=np.float32([3, 4]), b=[0, 0]) == 5
    assert value(db, "SELECT count(*) FROM (SELECT * FROM customers LIMIT $n)", n=3) == 3
    db.sql("CREATE TABLE few AS SELECT id FROM customers WHERE id < $n", n=4)
    db.sql("COPY (SELECT * FROM few WHERE id > $n) TO 'few.csv'", n=1)
    assert list(pd.read_csv("few.csv").id) == [2, 3]
    with pytest.raises(PredictError, match=r"\$id"):
        value(db, sql, model="churn.json")
    with pytest.raises(TypeError, match="parameter thing has no SQL type"):
        db.sql("SELECT $thing", thing=object())


def test_the_rewrites_and_settings_apply(db, risk):
    db.sql(f"SELECT {CALL} FROM customers WHERE {CALL} > 0.5 ORDER BY {CALL}").to_arrow()
    db.sql(f"{SCORES} LIMIT 5").to_arrow()
    assert value(db, "SELECT rows_scored FROM predict_models()") == len(risk) + 5
    explain = f"""EXPLAIN FORMAT INDENT SELECT {CALL} FROM 'customers.parquet' WHERE "Age" > 70"""
    assert "specialized=[" in str(db.sql(explain).to_arrow().to_pydict())
    without = db.sql(f"SET predict.optimize = false; {explain}")
    assert "specialized=[" not in str(without.to_arrow().to_pydict())


def test_a_retrained_model_is_noticed_at_once(db, train):
    train()
    result = db.sql(f"CREATE VIEW scores AS {SCORES}; SELECT * FROM scores ORDER BY id")
    for seed in [1, 2]:
        expected = train(seed)
        assert_allclose(result.to_pandas().risk, expected, atol=1e-6)


def test_tables_come_and_go(db):
    assert [db.unregister("customers"), db.unregister("customers")] == [True, False]
    with pytest.raises(PredictError, match="not found"):
        db.sql("SELECT * FROM customers")
    with pytest.raises(TypeError, match="not list"):
        db.register("numbers", [1, 2])


def test_limits(risk):
    Path("elsewhere").mkdir()
    with pytest.raises(PredictError, match="confined"):
        connect(confine_to="elsewhere").sql("SELECT predict('churn.json', 1, 'pro', 1)").to_arrow()
    with pytest.raises(PredictError, match="Resources exhausted"):
        value(connect(memory_limit="1M"), "SELECT median(value) FROM range(10000000)")


def test_threads_share_a_session(db, risk):
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: db.sql(SCORES).to_pandas().risk, range(12)):
            assert_allclose(found, risk, atol=1e-6)


@contextmanager
def interrupted():
    """The thread that sends Ctrl-C can run only if the statement releases the GIL."""
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        yield


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT max(value % 7) FROM {ENDLESS}",
        f"CREATE OR REPLACE TABLE t AS SELECT max(value % 7) FROM {ENDLESS}",
        f"COPY (SELECT * FROM {ENDLESS}) TO 'out/' STORED AS CSV",
    ],
)
def test_ctrl_c_stops_a_statement_and_loses_nothing(sql):
    db = connect()
    db.sql("CREATE TABLE t AS SELECT 7")
    with interrupted():
        db.sql(sql).to_arrow()
    assert (value(db, "SELECT * FROM t"), list(Path().iterdir())) == (7, [])
    # The query's threads have stopped too.
    time.sleep(0.5)
    before = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - before < 0.1


def test_a_result_streams():
    first = next(iter(connect().sql(f"SELECT * FROM {ENDLESS}")))
    assert first["value"][:3].to_pylist() == [0, 1, 2]


def test_a_model_from_bytes(db, customers, train):
    for seed in [0, 1]:
        expected = train(seed)
        db.register_model("churn", Path("churn.json").read_bytes())
        Path("churn.json").unlink()
        with pytest.raises(PredictError, match="registered://churn"):
            db.register_model("churn", bytearray(b"not a model"))
        scored = db.predict_table("registered://churn", customers)
        assert_allclose(scored["predicted_value"], expected, rtol=1e-5)
    with pytest.raises(TypeError, match="bytes of a model file"):
        db.register_model("churn", "churn.json")
    assert [db.unregister_model("churn") for _ in range(2)] == [True, False]
