"""Train, save, score and compare."""

from pathlib import Path

import lightgbm
import numpy as np
import pyarrow as pa
import pytest
from datafusion import SessionContext, col, lit
from numpy.testing import assert_allclose

import datafusion_predict
from datafusion_predict import PredictError

CALL = """predict_value('churn.json', "Age", plan, spend)"""


@pytest.mark.parametrize("table", ["customers", "in_memory"])
def test_xgboost(ctx, risk, table):
    frame = ctx.sql(f"SELECT {CALL} AS risk FROM {table} ORDER BY id")
    assert_allclose(frame.to_pandas().risk, risk, atol=1e-6)


def test_lightgbm_by_name(ctx, engine, customers):
    features = customers[["spend", "plan", "Age"]]
    data = lightgbm.Dataset(features, customers.spend * (customers.plan == "pro"))
    booster = lightgbm.train({"verbose": -1}, data, 20)
    booster.save_model("spend#1.txt")
    scored = engine.predict_table(Path("spend#1.txt"), ctx.table("customers"))
    assert scored.schema().names == [*customers.columns, "prediction", "predicted_value"]
    found = scored.sort("id").collect_column("predicted_value")
    assert_allclose(found, booster.predict(features), rtol=1e-6)


def test_predict_table(ctx, engine, risk):
    scored = engine.predict_table("churn.json", ctx.read_parquet("customers.parquet"))
    scored = scored.drop("plan").sort("id").to_pandas()
    assert_allclose(np.stack(scored.prediction)[:, 0], risk, atol=1e-6)
    assert (scored.predicted_label == (risk > 0.5)).all()
    assert ctx.sql("SELECT loads FROM predict_models()").to_pylist() == [{"loads": 1}]
    with pytest.raises(PredictError, match="missing: spend"):
        engine.predict_table("churn.json", ctx.table("customers").drop("spend"))


def test_expressions(ctx, engine, risk):
    features = ["Age", col("plan"), "spend"]
    frame = ctx.table("customers").sort("id")
    frame = frame.select(
        engine.predict("churn.json", *features)[0].alias("first"),
        engine.predict_value("churn.json", *features).alias("value"),
        engine.predict_label("churn.json", *features).alias("label"),
    ).to_pandas()
    assert_allclose(frame["first"], risk, atol=1e-6)
    assert_allclose(frame.value, risk, atol=1e-6)
    assert (frame.label == (risk > 0.5)).all()
    with pytest.raises(TypeError, match="not float"):
        engine.predict("churn.json", 1.5)


def test_distances(ctx, engine):
    rows = np.random.default_rng(0).standard_normal((50, 8), dtype=np.float32)
    frame = ctx.from_arrow(pa.table({"v": pa.FixedSizeListArray.from_arrays(rows.ravel(), 8)}))
    found = frame.select(
        engine.l2_distance("v", rows[0]).alias("l2"),
        engine.cosine_distance(rows[0].tolist(), col("v")).alias("cosine"),
        engine.inner_product("v", "v").alias("square"),
    ).to_pandas()
    lengths = np.linalg.norm(rows, axis=1)
    assert_allclose(found.l2, np.linalg.norm(rows - rows[0], axis=1), atol=1e-5)
    assert_allclose(found.cosine, 1 - rows @ rows[0] / lengths / lengths[0], atol=1e-5)
    assert_allclose(found.square, lengths**2, rtol=1e-5)


def test_embed(ctx, engine, pytestconfig):
    models = pytestconfig.rootpath.parent.parent / "models"
    frame = ctx.read_parquet(models / "expected/tiny_encoder.parquet").filter(
        col("text") != lit("")
    )
    found = frame.with_column("v", engine.embed(models / "tiny_encoder", "text")).to_pandas()
    assert_allclose(np.stack(found.v), np.stack(found.expected), atol=1e-5)


def test_chunk_text(ctx, engine, pytestconfig):
    models = pytestconfig.rootpath.parent.parent / "models"
    frame = ctx.from_pydict({"text": ["The parcel came late. We asked.", None]})
    for sizes, pieces in [
        ((), ["The parcel came late. We asked."]),
        ((7,), ["The parcel came late. ", "We asked."]),
        ((7, 2), ["The parcel came late. ", "late. We asked."]),
    ]:
        call = engine.chunk_text(models / "tiny_encoder", "text", *sizes)
        assert frame.select(call.alias("pieces")).to_pydict() == {"pieces": [pieces, None]}


def test_settings(ctx, engine, risk):
    engine.preload("churn.json")
    engine.set("model_cache_size", 0)
    assert engine.settings()["predict.model_cache_size"] == "0"
    assert ctx.sql("SELECT * FROM predict_models()").count() == 0
    with pytest.raises(PredictError, match="must be auto, cpu, cuda or cuda:N, not 'tpu'"):
        engine.set("predict.device", "tpu")


def test_contexts_share_an_engine_that_loads_and_unloads(ctx, engine, risk):
    other = SessionContext()
    engine.register(other)
    version = engine.preload("churn.json")
    models = "SELECT model, version FROM predict_models()"
    assert other.sql(models).to_pylist() == [{"model": "churn.json", "version": version}]
    assert other.sql("SELECT inputs FROM model_info('churn.json')").to_pydict() == {"inputs": [3]}
    assert [engine.unload("churn.json"), engine.unload("churn.json")] == [True, False]
    assert ctx.sql(models).to_pylist() == []


def test_errors_name_their_cause(ctx, engine, risk):
    with pytest.raises(Exception, match=r"predict_value: churn\.json takes 3 features, but 2"):
        ctx.sql("""SELECT predict_value('churn.json', "Age", plan) FROM customers""").collect()
    with pytest.raises(Exception, match=r"predict: absent\.json: "):
        ctx.sql("SELECT predict('absent.json', spend) FROM customers").collect()
    with pytest.raises(Exception, match="must have the same length"):
        ctx.sql("SELECT l2_distance(range(id % 3), [1]) FROM customers").collect()
    with pytest.raises(TypeError, match="not str"):
        datafusion_predict.register("customers")


def test_confinement_and_no_network_by_default(ctx, risk):
    allowed = Path("run#2")
    allowed.mkdir()
    engine = datafusion_predict.register(ctx, confine_to=allowed)
    with pytest.raises(Exception, match="confined"):
        ctx.sql(f"SELECT {CALL} FROM customers").collect()
    Path("churn.json").rename(allowed / "churn.json")
    assert engine.preload("run%232/churn.json")
    with pytest.raises(PredictError, match="store"):
        datafusion_predict.Engine().preload("s3://bucket/churn.json")
