"""Contributions, beside XGBoost's and LightGBM's own, and beside a linear model's coefficients.

`test_trees_random.py` compares them too, for boosters with random options.
"""

import math
from functools import reduce
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from skl2onnx import to_onnx
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    SGDClassifier,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, Normalizer, OneHotEncoder, StandardScaler

from ..interfaces import Refused, plain_rows
from .boosters import check, check_contributions, select

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CALL = "predict_contributions('m.json', age, plan, spend)"


@pytest.fixture
def rows(in_own_folder):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "age": random.integers(18, 80, 400).astype("float32"),
            "plan": pd.Categorical(random.choice(["free", "pro", "team"], 400)),
            "spend": random.exponential(50, 400).astype("float32"),
        }
    )
    rows.loc[::9, "spend"] = np.nan
    rows.assign(id=rows.index).to_parquet("t.parquet", row_group_size=100)
    return rows


def classes(rows, count):
    signal = rows.age / 20 + rows.plan.cat.codes + rows.spend.fillna(0) / 60
    signal += np.random.default_rng(1).normal(0, 0.5, len(rows))
    return pd.qcut(signal, count, labels=False)


def boosted(rows, count=2):
    """Saves `m.json`, and gives its predicted classes and XGBoost's contributions."""
    model = xgboost.XGBClassifier(n_estimators=12, max_depth=4, enable_categorical=True)
    model.fit(rows, classes(rows, count)).save_model("m.json")
    matrix = xgboost.DMatrix(rows, enable_categorical=True)
    return model.predict(rows), model.get_booster().predict(matrix, pred_contribs=True)


def exported(model, rows):
    Path("m.onnx").write_bytes(to_onnx(model, rows[:1]).SerializeToString())
    return "m.onnx"


def test_the_function_and_the_table_agree_with_xgboost(db, rows):
    _, expected = boosted(rows)
    elements = ", ".join(f"c[{position}]" for position in range(1, 5))
    listed = db.rows(f"SELECT {elements} FROM (SELECT id, {CALL} c FROM 't.parquet') ORDER BY id")
    np.testing.assert_allclose(listed, expected, atol=1e-5)
    check_contributions(db, "m.json", rows, expected)
    check_contributions(db, "m.json#labels=no,yes&explain=no", rows, -expected)


def test_reasons_are_largest_first_with_their_values(db, rows):
    _, expected = boosted(rows)
    for place, order in enumerate(np.argsort(-np.abs(expected[:, :3]), kind="stable").T, 1):
        fields = [f"reasons[{place}]['{name}']" for name in ["feature", "value", "contribution"]]
        found = select(db, ", ".join(fields), "m.json", rows, "explain_table")
        cells = [rows.iat[row, feature] for row, feature in enumerate(order)]
        texts = [None if pd.isna(cell) else str(cell) for cell in cells]
        assert [row[:2] for row in found] == plain_rows(
            zip(rows.columns[order], texts, strict=True)
        )
        np.testing.assert_allclose(
            [row[2] for row in found], expected[rows.index, order], atol=1e-5
        )


def test_the_predicted_class_is_explained_unless_another_is_named(db, rows):
    predicted, expected = boosted(rows, 4)
    check_contributions(db, "m.json", rows, expected[rows.index, predicted])
    check_contributions(db, "m.json#labels=a,b,c,d&explain=c", rows, expected[:, 2])
    with pytest.raises(Refused, match="explain=e is not among its classes, which are a, b, c, d"):
        db.rows(
            "EXPLAIN SELECT * FROM explain_table('m.json#labels=a,b,c,d&explain=e', 't.parquet')"
        )


def test_a_condition_does_not_change_them(db, rows):
    _, expected = boosted(rows)
    sql = f"""SELECT {CALL}[1], {CALL}[2], predict_value('m.json', age, plan, spend) > 0
              FROM 't.parquet' WHERE plan = 'pro' AND age BETWEEN 30 AND 50 ORDER BY id"""
    kept = (rows.plan == "pro") & rows.age.between(30, 50)
    np.testing.assert_allclose([row[:2] for row in db.rows(sql)], expected[kept, :2], atol=1e-5)
    assert str(db.rows(f"EXPLAIN FORMAT INDENT {sql}")[-1]).count("specialized") == 1


@pytest.mark.parametrize(
    ("columns", "rest", "scored"),
    [
        ("reasons[1:2], baseline, contributions['age']", "", 400),
        ("reasons, baseline", "WHERE id < 30", 30),
        ("reasons, baseline", "LIMIT 5", 5),
        ("reasons, baseline", "ORDER BY age LIMIT 5", 5),
        ("reasons, predicted_value", "ORDER BY predicted_value LIMIT 5", 405),
        ("reasons", "WHERE contributions['age'] > 0", 400),
        ("predicted_value", "", 400),
        ("id", "", 0),
    ],
)
def test_they_are_computed_once_and_only_where_read(shell, rows, columns, rest, scored):
    boosted(rows)
    shell.rows("SET datafusion.execution.target_partitions = 1")
    assert shell.rows(f"SELECT {columns} FROM explain_table('m.json', 't.parquet') {rest}")
    assert shell.rows("SELECT sum(rows_scored) FROM predict_models()") == [(scored,)]


def test_a_prefix_lets_two_models_score_one_table(db, rows):
    _, expected = boosted(rows)
    first = "(SELECT * FROM predict_table('m.json', 't.parquet'))"
    both = f"explain_table('m.json#output=none', {first}{{}})"
    with pytest.raises(Refused, match=r"already has a column called prediction.*third argument"):
        db.rows(f"SELECT * FROM {both.format('')}")
    prefixed = both.format(", 'raw_'")
    found = db.rows(
        f"SELECT predicted_value, raw_predicted_value, raw_baseline FROM {prefixed} ORDER BY id"
    )
    margins = expected.sum(axis=1)
    np.testing.assert_allclose(
        found, np.c_[1 / (1 + np.exp(-margins)), margins, expected[:, 3]], atol=1e-5
    )


def deep_booster(rows, target):
    options = {"num_leaves": 200, "min_data_in_leaf": 1, "min_data_in_bin": 1, "verbose": -1}
    booster = lightgbm.train(options | {"num_threads": 1}, lightgbm.Dataset(rows, target), 1)
    booster.save_model("m.txt")
    assert booster.trees_to_dataframe().node_depth.max() > 60
    return booster


def test_60_levels_on_a_few_features(local):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"a": np.arange(200.0), "b": np.arange(200.0) % 2, "c": random.random(200)})
    booster = deep_booster(rows, (-1.0) ** (rows.a // 2) * 1.1**rows.a + rows.b * 1.08**rows.a)
    check_contributions(local, "m.txt", rows, booster.predict(rows, pred_contrib=True))


def shapley(node, row, path=()):
    """The contributions of a LightGBM tree that tests no feature twice on a path.

    For each leaf and feature, a polynomial sums over the other features' subsets of each size.
    """
    if "leaf_value" in node:
        values, n = np.zeros(len(row) + 1), len(path)
        weights = [1 / (n * math.comb(n - 1, size)) for size in range(n)]
        for feature, share, follows in path:
            by_size = reduce(np.convolve, (step[1:] for step in path if step[0] != feature), [1])
            values[feature] = (follows - share) * np.dot(by_size, weights)
        values[-1] = math.prod(share for _, share, _ in path)
        return node["leaf_value"] * values
    feature, values = node["split_feature"], 0
    for child, is_left in [(node["left_child"], True), (node["right_child"], False)]:
        share = child.get("internal_count", child.get("leaf_count")) / node["internal_count"]
        follows = float((row[feature] <= node["threshold"]) == is_left)
        values += shapley(child, row, (*path, (feature, share, follows)))
    return values


def test_60_levels_on_as_many_features(local):
    """LightGBM's own arithmetic loses its digits here, so the values come from the definition."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.random((6000, 64)) < 0.03).astype("float32").add_prefix("x")
    first = rows.idxmax(axis=1).str[1:].astype(int)
    booster = deep_booster(rows, (-0.97) ** first)
    rows = pd.concat([rows[first > 50][:2], rows[:2] * 0 + (random.random((2, 64)) < 0.5)])
    [tree] = booster.dump_model()["tree_info"]
    expected = np.array([shapley(tree["tree_structure"], row) for row in rows.to_numpy()])
    np.testing.assert_allclose(expected.sum(axis=1), booster.predict(rows), atol=1e-12)
    check_contributions(local, "m.txt", rows, expected)


def test_a_list_of_features_is_explained_by_position(local):
    x = np.random.default_rng(0).normal(3, 2, (50, 3)).astype("float32")
    model = LinearRegression().fit(x, x @ [1, -20, 0.01] + 4)
    rows, expected = pd.DataFrame({"X": list(x)}), np.c_[x * [1, -20, 0.01], np.full(50, 4)]
    check_contributions(local, exported(model, x), rows, expected, ["X[1]", "X[2]", "X[3]"])
    last = select(
        local, "reasons[3]['feature'], reasons[3]['value']", "m.onnx", rows[:1], "explain_table"
    )
    assert last == plain_rows([("X[3]", str(x[0, 2]))])


@pytest.mark.parametrize(
    ("last", "count"), [(LogisticRegression, 2), (LogisticRegression, 3), (PoissonRegressor, 5)]
)
def test_a_linear_pipeline_credits_the_users_own_columns(local, rows, last, count):
    target, rows = classes(rows, count), rows.astype({"plan": object})
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    steps = ColumnTransformer([("n", numbers, ["age", "spend"]), ("c", OneHotEncoder(), ["plan"])])
    model = make_pipeline(steps, linear := last()).fit(rows, target)
    terms = steps.transform(rows)[:, None, :] * np.atleast_2d(linear.coef_)
    baselines = np.broadcast_to(linear.intercept_, terms.shape[:2])
    expected = np.stack([terms[..., 0], terms[..., 2:].sum(-1), terms[..., 1], baselines], -1)
    margins = expected.sum(-1)
    check_contributions(local, exported(model, rows), rows, expected[rows.index, margins.argmax(1)])
    check(local, "m.onnx#output=none", rows, margins)


@pytest.mark.parametrize(
    ("last", "count"),
    [
        (SGDClassifier(random_state=0), 2),
        (SGDClassifier(loss="log_loss", random_state=0), 2),
        (SGDClassifier(loss="log_loss", random_state=0), 3),
        (OneVsRestClassifier(LogisticRegression()), 2),
    ],
)
def test_each_spelling_of_a_link_is_found(local, rows, last, count):
    x = rows[["age", "spend"]].fillna(0).to_numpy()
    model = make_pipeline(StandardScaler(), last).fit(x, classes(rows, count))
    margins, listed = model.decision_function(x).reshape(len(x), -1), pd.DataFrame({"X": list(x)})
    check(local, f"{exported(model, x)}#output=none", listed, margins, 1e-4)
    total = "contributions['X[1]'] + contributions['X[2]'] + baseline"
    found = select(local, total, "m.onnx", listed, "explain_table")
    np.testing.assert_allclose(np.ravel(found), margins.max(axis=1), atol=1e-4)


def test_two_scores_of_two_classes_are_explained_as_log_odds(local, rows):
    x = rows[["age", "spend"]].fillna(0).to_numpy()
    model, listed = MultinomialNB().fit(x, classes(rows, 2)), pd.DataFrame({"X": list(x)})
    [weights], [prior] = np.diff(model.feature_log_prob_, axis=0), np.diff(model.class_log_prior_)
    expected = np.c_[x * weights, np.full(len(x), prior)]
    check_contributions(local, exported(model, x), listed, expected, ["X[1]", "X[2]"])
    check_contributions(local, "m.onnx#explain=0", listed, -expected, ["X[1]", "X[2]"])


def test_a_scorecard_credits_each_binned_feature(local, rows):
    x = rows[["age", "spend"]].fillna(0).to_numpy()
    bins = KBinsDiscretizer(3, encode="onehot-dense", strategy="uniform")
    model = make_pipeline(bins, linear := LogisticRegression()).fit(x, classes(rows, 2))
    terms = (bins.transform(x) * linear.coef_).reshape(-1, 2, 3).sum(-1)
    expected, listed = (
        np.c_[terms, np.full(len(x), linear.intercept_[0])],
        pd.DataFrame({"X": list(x)}),
    )
    check_contributions(local, exported(model, x), listed, expected, ["X[1]", "X[2]"])


def test_a_row_with_no_prediction_has_no_reasons(local, rows):
    rows = rows[["age", "spend"]]
    model = make_pipeline(ColumnTransformer([("n", StandardScaler(), [0, 1])]), LinearRegression())
    model.fit(rows.fillna(0), rows.age)
    nulls = "baseline IS NULL, contributions['age'] IS NULL, reasons IS NULL"
    found = select(local, nulls, exported(model, rows), rows, "explain_table")
    assert found == plain_rows((missing,) * 3 for missing in rows.spend.isna())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (RandomForestClassifier(3), "does not record how much training data.*save_model"),
        (MLPClassifier((4,), max_iter=5), "it is a network.*XGBoost, LightGBM"),
        (make_pipeline(Normalizer(), LogisticRegression()), "mixes features"),
    ],
)
def test_what_cannot_be_explained_is_refused_at_planning(local, rows, model, reason):
    x = rows[["age", "spend"]].fillna(0).to_numpy()
    exported(model.fit(x, classes(rows, 2)), x)
    with pytest.raises(Refused, match=f"m.onnx cannot be explained: .*{reason}"):
        local.rows("EXPLAIN SELECT predict_contributions('m.onnx', age, spend) FROM 't.parquet'")
