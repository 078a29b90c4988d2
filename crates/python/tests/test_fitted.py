"""Models that are given as fitted objects."""

import gc

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
import xgboost
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import datafusion_predict

FEATURES = ["Age", "plan", "spend"]


def left(customers):
    noise = np.random.default_rng(0).normal(0, 15, len(customers))
    return (customers.Age.fillna(40) + noise + 20 * (customers.plan == "free") > 60).astype(int)


def test_lightgbm_brings_its_class_names(db, customers):
    x, names = customers[FEATURES], np.array(["stays, for now", "leaves & pays"])
    model = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1).fit(x, names[left(customers)])
    scored = db.predict_table(model, customers)
    assert scored.predicted_label.tolist() == model.predict(x).tolist()
    assert_allclose(scored.predicted_value, model.predict_proba(x)[:, 1], rtol=1e-12)


def test_lightgbm_categories_that_a_file_leaves_open(db):
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.integers(4, size=(500, 2)), columns=["count", "grade"])
    x["grade"] = pd.Categorical.from_codes(x.grade, [40, 30, 20, 10], ordered=True)
    model = lightgbm.LGBMRegressor(verbose=-1).fit(x, x["count"] * x.grade.astype(int))
    assert_allclose(db.predict_table(model, x).predicted_value, model.predict(x), rtol=1e-12)


def test_xgboost_brings_its_missing_value_and_its_best_round(db, customers):
    x, y = customers[FEATURES].fillna({"Age": -999}), left(customers)
    options = {"missing": -999, "enable_categorical": True, "early_stopping_rounds": 3}
    model = xgboost.XGBClassifier(**options)
    model.fit(x[:2000], y[:2000], eval_set=[(x[2000:], y[2000:])], verbose=False)
    booster, matrix = model.get_booster(), xgboost.DMatrix(x, enable_categorical=True)
    assert booster.best_iteration + 1 < booster.num_boosted_rounds()
    assert_allclose(
        db.predict_table(model, x).predicted_value, model.predict_proba(x)[:, 1], atol=1e-6
    )
    assert_allclose(
        db.predict_table(booster, x).predicted_value, booster.predict(matrix), atol=1e-6
    )


def test_a_sequential_is_a_parameter_and_follows_its_training(db, customers):
    model = torch.nn.Sequential(torch.nn.Linear(1, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    sql = "SELECT predict_value($model, spend) AS y FROM customers ORDER BY id"
    for _ in range(2):
        torch.nn.init.normal_(model[2].weight)
        expected = model(torch.tensor(customers[["spend"]].to_numpy())).detach()[:, 0]
        assert_allclose(db.sql(sql, model=model).to_pandas().y, expected, atol=1e-5)
    del model, expected
    gc.collect()
    assert db.sql("SELECT * FROM predict_models()").to_pandas().empty


def test_a_name_for_a_fitted_model(db, ctx, engine, customers):
    x = customers[FEATURES]
    model = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True).fit(x, left(customers))
    db.register_model("churn#labels=stays,leaves", model)
    sql = "SELECT predicted_label FROM predict_table('registered://churn', customers) ORDER BY id"
    expected = np.array(["stays", "leaves"])[model.predict(x)]
    assert db.sql(sql).to_pandas().predicted_label.tolist() == expected.tolist()
    hosted = engine.predict_table(model, ctx.table("customers"), prefix="new_").sort("id")
    assert hosted.to_pydict()["new_predicted_label"] == model.predict(x).tolist()


def test_a_scikit_learn_pipeline_takes_the_frame_that_it_was_fitted_on(db, customers):
    x, y = customers[FEATURES], np.where(left(customers), "left", "stayed")
    columns = make_column_transformer((OneHotEncoder(), ["plan"]), remainder=SimpleImputer())
    model = make_pipeline(columns, LogisticRegression(max_iter=1000)).fit(x, y)
    scored = db.predict_table(model, customers)
    assert_allclose(scored["predicted_value"], model.predict_proba(x)[:, 1], rtol=1e-9)
    assert list(scored["predicted_label"]) == list(model.predict(x))


def test_a_catboost_model_has_its_classes(db, customers):
    x, y = customers[FEATURES], np.where(left(customers), "left", "stayed")
    x = x.assign(plan=x["plan"].astype(object).fillna("none"))
    quietly = {"verbose": False, "allow_writing_files": False}
    model = catboost.CatBoostClassifier(10, cat_features=["plan"], **quietly).fit(x, y)
    scored = db.predict_table(model, x)
    assert_allclose(scored["predicted_value"], model.predict_proba(x)[:, 1], rtol=1e-9)
    assert list(scored["predicted_label"]) == list(model.predict(x))


def test_another_object_is_refused(db, customers):
    with pytest.raises(TypeError, match=r"XGBoost, LightGBM or CatBoost.*not dict"):
        db.predict_table({}, customers)
    with pytest.raises(datafusion_predict.PredictError, match="fit the model before saving it"):
        db.predict_table(LinearRegression(), customers)


def test_a_frame_is_explained_and_evaluated(db, ctx, engine, customers):
    x, y = customers[FEATURES], left(customers)
    model = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1).fit(x, y)
    expected, p = model.predict(x, pred_contrib=True), model.predict_proba(x)[:, 1]
    for frame in [customers, pl.from_pandas(customers)]:
        explained = db.explain_table(model, frame, prefix="m_")
        assert_allclose(
            pd.DataFrame(list(explained["m_contributions"])), expected[:, :3], atol=1e-6
        )
        assert explained["m_reasons"][0][0]["feature"] == FEATURES[abs(expected[0, :3]).argmax()]

    table = ctx.from_pandas(customers.assign(y=y))
    listed = table.sort("id").select(engine.predict_contributions(model, *FEATURES).alias("c"))
    assert_allclose(np.stack(listed.to_pandas().c), expected, atol=1e-6)
    scored = engine.predict_table(model, table)
    measures = [engine.roc_auc("y", "predicted_value"), engine.log_loss("y", "predicted_value")]
    assert_allclose(
        scored.aggregate([], measures).to_pandas(), [[roc_auc_score(y, p), log_loss(y, p)]]
    )


def test_boolean_classes_are_0_and_1(db, customers):
    x = customers[FEATURES]
    model = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1).fit(x, left(customers) == 1)
    assert (db.predict_table(model, x).predicted_label == model.predict(x)).all()
