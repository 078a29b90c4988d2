"""The option `unknown=`, for categories that a model has not seen."""

import re

import lightgbm
import numpy as np
import pandas as pd
import pytest
import skops.io
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from ..interfaces import Refused
from .boosters import check, select

PLANS = pd.CategoricalDtype(["free", "pro", "team"])
X = pd.DataFrame({"age": np.arange(120.0), "plan": ["free", "pro", "team", None] * 30})
Y = X["age"] / 50 + X["plan"].map({"free": 1, "pro": 4, "team": 9}).fillna(-7)
ROWS = pd.DataFrame({"age": [30.0, 40, 50, 60, 70], "plan": ["pro", "trial", None, "gift", "free"]})
# What the option `unknown=missing` makes of them.
KNOWN = ROWS.assign(plan=["pro", None, None, None, "free"])


def counted(db, model):
    ROWS.to_parquet("rows.parquet")
    plan = db.rows(
        f"EXPLAIN ANALYZE SELECT prediction FROM predict_table('{model}', 'rows.parquet')"
    )
    return int(re.search(r"unknown_categories=(\d+)", str(plan))[1])


def assert_refuses(db, model, advice):
    with pytest.raises(Refused, match=f"feature 'plan': 'trial' is not among.*{advice}"):
        select(db, "prediction", model, ROWS)


def pipeline(*encoder, last=None, rows=slice(None)):
    columns = make_column_transformer((make_pipeline(*encoder), ["plan"]), remainder="passthrough")
    model = make_pipeline(columns, last or Ridge()).fit(X[rows], Y[rows])
    skops.io.dump(model, "model.skops")
    return model


def test_xgboost_refuses_unless_told(db):
    model = xgboost.XGBRegressor(n_estimators=5, enable_categorical=True)
    model.fit(X.astype({"plan": PLANS}), Y).save_model("model.json")
    assert_refuses(db, "model.json", "unknown=missing")
    check(db, "model.json#unknown=missing", ROWS, model.predict(KNOWN.astype({"plan": PLANS})))


def test_lightgbm_accepts_unless_told(local):
    data = lightgbm.Dataset(X.astype({"plan": PLANS}), Y)
    model = lightgbm.train({"verbose": -1, "min_data_per_group": 1}, data, 5)
    model.save_model("model.txt")
    check(local, "model.txt", ROWS, model.predict(KNOWN.astype({"plan": PLANS})))
    assert counted(local, "model.txt") == 2
    assert_refuses(local, "model.txt#unknown=error", "unknown=error")


def test_an_encoder_that_ignores_can_be_told_otherwise(local):
    imputer = SimpleImputer(strategy="most_frequent")
    model = pipeline(imputer, OneHotEncoder(handle_unknown="ignore"))
    check(local, "model.skops", ROWS, model.predict(ROWS))
    check(local, "model.skops#unknown=missing", ROWS, model.predict(KNOWN))
    assert counted(local, "model.skops") == counted(local, "model.skops#unknown=missing") == 2
    assert_refuses(local, "model.skops#unknown=error", "unknown=error")


@pytest.mark.parametrize("last", [Ridge(), DecisionTreeRegressor()])
def test_a_row_has_no_result_if_the_encoder_takes_no_missing_value(local, last):
    model = pipeline(OneHotEncoder(), last=last, rows=X["plan"].notna())
    assert_refuses(local, "model.skops", "unknown=missing")
    expected, has_result = np.full(len(ROWS), np.nan), KNOWN["plan"].notna()
    expected[has_result] = model.predict(KNOWN[has_result])
    check(local, "model.skops#unknown=missing", ROWS, expected)
    total = "baseline + contributions['age'] + contributions['plan']"
    explained = select(local, total, "model.skops#unknown=missing", ROWS, "explain_table")
    np.testing.assert_allclose(np.array(explained, float).ravel(), expected, 1e-5)


def test_the_option_needs_saved_categories(python):
    xgboost.XGBRegressor(n_estimators=1).fit(X[["age"]], Y).save_model("model.json")
    skops.io.dump(Ridge().fit(X[["age"]], Y), "model.skops")
    for model, cause in [
        ("model.json#unknown=missing", "lists no categories"),
        ("model.skops#unknown=error", "no encoder"),
        ("model.json#unknown=zero", "takes missing or error"),
    ]:
        with pytest.raises(Refused, match=cause):
            select(python, "prediction", model, ROWS)
