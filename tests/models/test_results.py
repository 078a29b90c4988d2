"""Results keep their library's precision, and are NULL where they would be NaN."""

import math
import re

import lightgbm
import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import save_file

from ..interfaces import Refused

FEATURES = "x0, x1, x2"


def save_rows(rows):
    columns = {f"x{index}": column for index, column in enumerate(rows.T)}
    pq.write_table(pa.table({"id": range(len(rows))} | columns), "t.parquet")


def fitted(model, target):
    rows = np.random.default_rng(0).normal(size=(2000, 3))
    model.set_params(verbose=-1, n_jobs=1).fit(rows, target(rows))
    model.booster_.save_model("m.txt")
    save_rows(rows)
    return rows


def column(db, expression, rest="ORDER BY id"):
    return [value for (value,) in db.rows(f"SELECT {expression} FROM 't.parquet' {rest}")]


def test_scores_near_one_rank_as_in_lightgbm(local):
    model = lightgbm.LGBMClassifier(n_estimators=300)
    rows = fitted(model, lambda rows: rows[:, 0] + rows[:, 1] > 0)
    expected = model.predict_proba(rows)[:, 1]
    assert (expected.astype("float32") == 1).sum() > 100
    score = f"predict_value('m.txt', {FEATURES})"
    np.testing.assert_allclose(column(local, score), expected, rtol=1e-15)
    best = column(local, "id", f"ORDER BY {score} DESC NULLS LAST, id LIMIT 10")
    assert best == list(np.argsort(-expected, kind="stable")[:10])


def test_large_amounts_are_lightgbms_to_the_last_bit(local):
    model = lightgbm.LGBMRegressor(n_estimators=50)
    expected = model.predict(fitted(model, lambda rows: 1e8 + rows[:, 0]))
    assert column(local, f"predict_value('m.txt', {FEATURES})") == list(expected)
    rounded = column(local, f"CAST(predict('m.txt', {FEATURES})[1] AS DOUBLE)")
    assert rounded == list(expected.astype("float32").astype("float64"))


def test_cutting_large_trees_changes_no_bit(local):
    model = lightgbm.LGBMRegressor(n_estimators=20, num_leaves=330, min_child_samples=1)
    fitted(model, lambda rows: np.sin(9 * rows).sum(axis=1))
    score, some = f"predict_value('m.txt', {FEATURES})", "WHERE x0 BETWEEN -9 AND 0.7 ORDER BY id"
    assert "splits]" in str(local.rows(f"EXPLAIN SELECT {score} FROM 't.parquet' {some}"))
    cut = column(local, score, some)
    local.rows("SET predict.optimize = false")
    assert cut == column(local, score, some)


def test_a_label_comes_from_scores_that_only_f64_tells_apart(local):
    model = lightgbm.LGBMClassifier(objective="multiclassova", n_estimators=1)
    rows = fitted(model, lambda rows: np.arange(len(rows)) % 3)
    text = model.booster_.model_to_string()

    def raised(leaves):
        return "leaf_value=" + " ".join(str(25 + float(leaf)) for leaf in leaves[1].split())

    text = re.sub(r"tree_sizes=.*\n", "", re.sub(r"leaf_value=(.*)", raised, text))
    booster = lightgbm.Booster(model_str=text)
    booster.save_model("m.txt")
    scores = booster.predict(rows)
    assert (scores.astype("float32") == 1).all()
    labels = column(local, f"predict_label('m.txt#labels=0,1,2', {FEATURES})")
    assert labels == list(scores.argmax(axis=1))


def test_an_onnx_graph_in_doubles_keeps_them(local):
    graph = """<ir_version: 9, opset_import: ["": 18]>
        add (double[N, 1] x) => (double[N, 1] y) <double[1] c = {100000000}> { y = Add(x, c) }"""
    onnx.save(onnx.parser.parse_model(graph), "m.onnx")
    assert local.rows("SELECT predict_value('m.onnx', 0.125)") == [(100000000.125,)]


@pytest.mark.parametrize("asked", ["predict_label('m.txt', x0, x1, x2)", "predicted_label"])
def test_lightgbm_labels_must_be_given(local, asked):
    model = lightgbm.LGBMClassifier(n_estimators=3)
    rows = fitted(model, lambda rows: 1 + (rows[:, 0] > 0))
    named = 'SELECT id, x0, x1, x2, x0 AS "Column_0", x1 AS "Column_1", x2 AS "Column_2"'
    table = f"predict_table('m.txt', ({named} FROM 't.parquet'))"
    sql = f"SELECT {asked} FROM {table} ORDER BY id"
    with pytest.raises(Refused, match="classes_") as refusal:
        local.rows(sql)
    [offered] = re.findall(r"write ('.*?')", str(refusal.value))
    assert local.rows(sql.replace("'m.txt'", offered)) == [(c - 1,) for c in model.predict(rows)]
    labelled = sql.replace("'m.txt'", "'m.txt#labels=1,2'")
    assert local.rows(labelled) == [(c,) for c in model.predict(rows)]
    columns = [row[0] for row in local.rows(f"DESCRIBE SELECT * FROM {table}")]
    assert columns[-2:] == ["prediction", "predicted_value"]


def linear(weight, output="none"):
    weight = torch.tensor(weight, dtype=torch.float32)
    save_file({"weight": weight, "bias": torch.zeros(len(weight))}, "m.safetensors")
    return f"'m.safetensors#output={output}'"


def test_a_nan_feature_has_no_score_label_or_rank(local):
    model = linear([[1, 1, 1]], "sigmoid")
    save_rows(np.array([[math.nan, 0, 0], [9, 0, 0], [math.inf, -math.inf, 0], [-9, 0, 0]]))
    score = f"predict_value({model}, {FEATURES})"
    assert column(local, f"predict_label({model}, {FEATURES})") == [None, 1, None, 0]
    assert column(local, "id", f"WHERE predict({model}, {FEATURES}) IS NULL ORDER BY id") == [0, 2]
    assert column(local, "id", f"WHERE {score} > 0.9") == [1]
    assert column(local, "id", f"ORDER BY {score} DESC NULLS LAST, id") == [1, 3, 0, 2]


@pytest.mark.parametrize("optimize", ["true", "false"])
@pytest.mark.parametrize("outputs", [2, 9])
def test_a_nan_in_one_output_makes_the_others_null_and_infinities_stay(local, optimize, outputs):
    model = linear([[1, 1, 1]] * (outputs - 1) + [[1, 0, -1]])
    inf = math.inf
    save_rows(np.array([[1, 2, 3], [inf, 0, 0], [0, inf, 0], [inf, 0, inf], [-inf, 0, 0]]))
    local.rows(f"SET predict.optimize = {optimize}")
    first = f"predict({model}, {FEATURES})[1]"
    assert column(local, first) == [6, inf, None, None, -inf]
    plan = str(local.rows(f"EXPLAIN SELECT {first} FROM 't.parquet'"))
    assert ("1 of 9 outputs" in plan) == (optimize == "true" and outputs == 9)


@pytest.mark.parametrize("element", ["FLOAT", "DOUBLE"])
@pytest.mark.parametrize("measure", ["l2_distance", "cosine_distance", "inner_product"])
def test_a_vector_with_a_nan_has_no_distance(local, measure, element):
    save_rows(np.array([[math.nan, 1, 1], [1, 2, 3], [3, 1, 0]]))
    vector = f"CAST([{FEATURES}] AS {element}[])"
    distance = f"{measure}({vector}, [1.0, 1.0, 2.0])"
    values = column(local, distance)
    assert values[0] is None and None not in values[1:]
    assert column(local, "id", f"ORDER BY {distance} DESC NULLS LAST")[-1] == 0
    assert column(local, f"min({distance})", "GROUP BY id < 9") == [min(values[1:])]
    vectors = f"(SELECT id, {vector} AS v FROM 't.parquet')"
    nearest = f"""SELECT d.id FROM {vectors} q CROSS JOIN {vectors} d WHERE q.id > 0 QUALIFY
        row_number() OVER (PARTITION BY q.id ORDER BY {measure}(q.v, d.v) DESC NULLS LAST) <= 2"""
    assert sorted(local.rows(nearest)) == [(1,), (1,), (2,), (2,)]


@pytest.mark.parametrize(
    ("distance", "expected"),
    [
        ("cosine_distance([3e200, 4e200], [3e200, 4e200])", 0),
        ("cosine_distance([1e-200, 2e-200], [1e-200, 2e-200])", 0),
        ("cosine_distance([1e200, 0], [1.0, 0])", 0),
        ("cosine_distance([3e-320, 0], [3e300, 4e300])", 0.4),
        ("l2_distance([3e200, 4e200], [0.0, 0.0])", 5e200),
        ("l2_distance([3e-200, 1e200], [0.0, 1e200])", 3e-200),
        ("l2_distance([1.5e308], [-1.5e308])", math.inf),
        ("inner_product([1.5e308, 1.5e308, -1.5e308], [2.0, 1.0, 2.0])", 1.5e308),
        ("inner_product([1e200], [-1e200])", -math.inf),
    ],
)
def test_huge_and_tiny_doubles_have_their_distance(local, distance, expected):
    assert local.rows(f"SELECT {distance}") == [(pytest.approx(expected, rel=1e-15, abs=0),)]
