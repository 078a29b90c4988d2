"""How columns become a model's features: their names, their order and their types."""

import datetime
import re
from decimal import Decimal
from pathlib import Path

import lightgbm
import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost
from skl2onnx import to_onnx
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from ..interfaces import Refused


def frame(*names):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(60, len(names))), columns=names)


def boosted(rows):
    model = xgboost.XGBRegressor(n_estimators=3, n_jobs=1).fit(
        rows, rows @ range(1, rows.shape[1] + 1)
    )
    model.save_model("m.json")
    return model.predict(rows)


def exported(rows):
    columns = ColumnTransformer([("all", "passthrough", list(rows))])
    model = make_pipeline(columns, LinearRegression()).fit(rows, rows.sum(axis=1))
    onnx.save(to_onnx(model, rows[:1]), "m.onnx")
    return model.predict(rows)


def assert_scores(db, sql, expected):
    np.testing.assert_allclose(np.ravel(db.rows(sql)), expected, rtol=1e-5, atol=1e-6)


@pytest.fixture
def identity():
    """A model whose result is its feature `x`, as a double."""
    graph = """<ir_version: 9, opset_import: ["": 18]>
        same (double[N, 1] x) => (double[N, 1] y) <double[1] c = {1}> { y = Mul(x, c) }"""
    onnx.save(onnx.parser.parse_model(graph), "same.onnx")
    return "'same.onnx'"


def test_a_wide_decimal_is_its_own_category(local):
    codes = np.array([7, 2364, 2365] * 40).reshape(-1, 1)
    model = lightgbm.LGBMRegressor(n_estimators=5, min_data_per_group=1, verbose=-1, n_jobs=1)
    model.fit(codes, [1, 20, 300] * 40, categorical_feature=[0]).booster_.save_model("m.txt")
    expected = model.predict(codes[:3])
    assert len(set(expected)) == 3
    values = "(VALUES ('7'), ('2364'), ('2365')) t(x)"
    assert_scores(
        local, f"SELECT predict_value('m.txt', CAST(x AS DECIMAL(38,18))) FROM {values}", expected
    )


@pytest.mark.parametrize(
    "kind", [pa.decimal128(38, 18), pa.decimal128(18, 2), pa.decimal256(70, 40)]
)
def test_a_decimal_becomes_the_nearest_double(local, identity, kind):
    numbers = np.random.default_rng(0)
    digits = ["".join(numbers.choice(list("0123456789"), n)) for n in range(1, kind.precision + 1)]
    values = [Decimal(f"{sign}{text}e-{kind.scale}") for text in digits for sign in "+-"]
    pq.write_table(pa.table({"x": pa.array(values, kind)}), "t.parquet")
    rows = local.rows(f"SELECT predict_value({identity}, x) FROM 't.parquet'")
    assert rows == [(float(value),) for value in values]


@pytest.mark.parametrize(
    ("train", "model", "feature", "other"),
    [
        (boosted, "m.json", "blood_A+", "blood_A-"),
        (boosted, "m.json", "gain %", "gain $"),
        (boosted, "m.json", "வயது", "வயதி"),
        (exported, "m.onnx", "blood_A-", "blood_A+"),
    ],
)
def test_another_sign_is_another_name(local, train, model, feature, other):
    rows = frame("age", feature)
    train(rows)
    rows.rename(columns={feature: other}).to_parquet("t.parquet")
    with pytest.raises(Refused, match="missing: "):
        local.rows(f"SELECT * FROM predict_table('{model}', 't.parquet')")


@pytest.mark.parametrize("name", ["வயது", "उम्र", "1st year", "a-b", "a+b", " age"])
def test_names_that_skl2onnx_changes_still_bind(local, name):
    rows = frame("x", name)
    expected = exported(rows)
    rows.to_parquet("t.parquet")
    assert_scores(
        local, "SELECT predicted_value FROM predict_table('m.onnx', 't.parquet')", expected
    )


def test_spaces_around_names_do_not_count(local):
    rows = frame("id", "age", "sex")
    expected = boosted(rows)
    Path("t.csv").write_text("id, age, sex \n" + rows.to_csv(index=False, header=False))
    assert_scores(local, "SELECT predicted_value FROM predict_table('m.json', 't.csv')", expected)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT predict_value('m.json', {}, {}, c) FROM t",
        "SELECT predict_value('m.json', [{}, {}, c]) FROM t",
        "SELECT predict_value('m.json', [{}, {}], c) FROM t",
        "SELECT predict_value('m.json', [{}] || [{}, c]) FROM t",
        "SELECT predict_value('m.json', CAST([coalesce({}, 0), {} * 1, c] AS FLOAT[])) FROM t",
        "SELECT predict_value('m.json', v) FROM (SELECT [{}, {}, c] AS v FROM t) s WHERE v[1] < 99",
        "SELECT predict_value('m.json', v) FROM (SELECT 1) a, (SELECT [{}, {}, c] v FROM t)",
    ],
)
def test_features_in_another_order_are_refused(local, sql):
    rows = frame("a", "b", "c")
    expected = boosted(rows)
    rows.to_parquet("t.parquet")
    sql = sql.replace("FROM t", "FROM 't.parquet'")
    assert_scores(local, sql.format("a", "b"), expected)
    with pytest.raises(Refused, match="in the order a, b, c, but was given b, a, c"):
        local.rows(sql.format("b", "a"))


def test_numbers_read_as_text_get_the_cast_to_paste(local):
    rows = frame("Age", "b")
    rows.loc[3, "Age"] = np.nan
    boosted(rows.fillna(0))
    expected = xgboost.Booster(model_file="m.json").inplace_predict(rows)
    rows.to_csv("t.csv", index=False, na_rep="?")
    sql = "SELECT predicted_value FROM predict_table('m.json', {})"
    with pytest.raises(Refused, match=r"if any cell, such as \?, is not a number") as refusal:
        local.rows(sql.format("'t.csv'"))
    cast, table = re.search(
        r"write (.*), or for predict_table, (.*\))", str(refusal.value)
    ).groups()
    assert_scores(local, sql.format(table.replace("...", "'t.csv'")), expected)
    assert_scores(local, f"SELECT predict_value('m.json', {cast}, b) FROM 't.csv'", expected)


DAY = 86400
MOMENT = datetime.datetime(1970, 1, 3, tzinfo=datetime.timezone.utc)
EACH_UNIT = [2 * DAY * 1000**power for power in range(4)]


@pytest.mark.parametrize(
    ("value", "kind", "numbers"),
    [
        (MOMENT, pa.timestamp("us"), EACH_UNIT),
        (MOMENT, pa.timestamp("ms", "Asia/Tokyo"), EACH_UNIT),
        (MOMENT.date(), pa.date32(), [2, *EACH_UNIT]),
        (datetime.timedelta(days=2), pa.duration("ms"), EACH_UNIT),
        (datetime.time(1, 1), pa.time64("us"), [3660]),
    ],
)
def test_a_time_gets_the_text_for_each_unit(local, identity, value, kind, numbers):
    pq.write_table(pa.table({"Start": pa.array([value], kind)}), "t.parquet")
    sql = f"SELECT predict_value({identity}, {{}}) FROM 't.parquet'"
    with pytest.raises(Refused, match="the number that the model was trained on") as refusal:
        local.rows(sql.format('"Start"'))
    offered = re.findall(r"; \w+(?: since 1970)?: ([^;\n]+)", str(refusal.value))
    assert [local.rows(sql.format(text)) for text in offered] == [[(n,)] for n in numbers]
