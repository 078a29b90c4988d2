"""A location with a `{column}`, which chooses a model for each row."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
import xgboost
from sklearn.linear_model import LinearRegression, LogisticRegression

import datafusion_predict

from ..interfaces import Refused, Shell, plain_rows
from .boosters import check, select

REGIONS = ["north", "south", "são paulo", "a.b"]
BY_REGION = "models/{region}.json"


def table(rows, seed=0, **keys):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.standard_normal((rows, 2)), columns=["age", "spend"])
    return frame.assign(**{name: random.choice(values, rows) for name, values in keys.items()})


def booster(path, seed, columns=("age", "spend"), kind=xgboost.XGBRegressor):
    """Saves a model, and gives its function of a frame."""
    x = table(200, seed, shop=[1, 2]).loc[:, columns]
    y = (x["age"] * seed + x.iloc[:, -1] > 0).astype(int)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    model = kind(n_estimators=4, n_jobs=1).fit(x, y)
    model.save_model(path)
    return lambda rows: model.predict(rows.loc[:, columns])


def by_group(rows, key, models):
    expected = pd.Series(np.nan, rows.index)
    for value, group in rows.groupby(key):
        expected[group.index] = models[value](group)
    return expected


@pytest.fixture
def regions():
    return {name: booster(f"models/{name}.json", seed) for seed, name in enumerate(REGIONS)}


def test_each_row_has_its_own_model_and_a_null_key_gives_null(db, regions):
    regions["west"] = booster("models/west.json", 7, columns=("spend", "age"))
    for other in ["._north.json", "README.md"]:
        Path("models", other).write_text("not a model")
    rows = table(30_000, region=[*regions, None])
    check(db, BY_REGION, rows, by_group(rows, "region", regions))


def test_a_scalar_function_takes_the_key_first(local, regions):
    [(score,)] = local.rows(f"SELECT predict_value('{BY_REGION}', 'south', 0.5, -1.0)")
    assert score == pytest.approx(regions["south"](pd.DataFrame({"age": [0.5], "spend": [-1]}))[0])


@pytest.mark.parametrize("key", ["east", "../outside", "North"])
def test_a_key_with_no_model_is_shown_and_never_read(db, regions, key):
    booster("outside.json", 1)
    rows = table(50, region=["north", key])
    with pytest.raises(Refused, match=f"no model for region = '{key}'"):
        select(db, "prediction", BY_REGION, rows)


def test_rows_that_a_filter_drops_need_no_model(local, regions):
    table(500, region=["north", "east"]).to_parquet("rows.parquet")
    scored = f"predict_table('{BY_REGION}', 'rows.parquet')"
    [(count, scores)] = local.rows(
        f"SELECT count(*), count(prediction) FROM {scored} WHERE region <> 'east'"
    )
    assert count == scores > 0


def test_several_columns_and_folders_and_a_key_that_is_a_feature(local):
    keys = [(region, shop) for region in ["north", "far_north"] for shop in [1, 2]]
    features = ("age", "spend", "shop")
    models = {
        key: booster("m/{}/v1/shop_{}.ubj".format(*key), seed, features)
        for seed, key in enumerate(keys)
    }
    Path("m/archive").mkdir()
    rows = table(300, region=["north", "far_north"], shop=[1, 2])
    check(local, "m/{region}/v1/shop_{shop}.ubj", rows, by_group(rows, ["region", "shop"], models))


def test_classifiers_and_networks(local):
    rows, classifiers, networks = table(100, shop=[3, 4]), {}, {}
    for shop in [3, 4]:
        x = table(50, shop)
        model = LogisticRegression().fit(x, np.where(x["age"] * (shop - 3.5) > 0, "yes", "no"))
        skops.io.dump(model, f"{shop}.skops")
        classifiers[shop] = model.predict(rows[list(x)])
        network = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
        datafusion_predict.save_sequential(network, f"{shop}.safetensors", feature_names=list(x))
        networks[shop] = network(torch.tensor(rows[list(x)].to_numpy(np.float32))).detach().numpy()
    is_first = (rows["shop"] == 3).to_numpy()
    labels = np.where(is_first, *classifiers.values())
    assert select(local, "predicted_label", "{shop}.skops", rows) == plain_rows(zip(labels))
    check(local, "{shop}.safetensors", rows, np.where(is_first[:, None], *networks.values()))


def test_the_next_query_sees_new_changed_and_removed_models(db, regions):
    rows = table(100, region=REGIONS)
    check(db, BY_REGION, rows, by_group(rows, "region", regions))
    regions["east"] = booster("models/east.json", 8)
    rows = table(100, region=[*regions])
    check(db, BY_REGION, rows, by_group(rows, "region", regions))
    regions["north"] = booster("models/north.json", 9)
    check(db, BY_REGION, rows, by_group(rows, "region", regions))
    Path("models/south.json").unlink()
    with pytest.raises(Refused, match="region = 'south'"):
        select(db, "prediction", BY_REGION, rows)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"kind": xgboost.XGBClassifier}, "odd.json and a.b.json differ in .* their outputs"),
        ({"columns": ("age", "shop")}, "odd.json and a.b.json differ in the feature 'shop'"),
        ({"columns": ("age",)}, "have 1 and 2 features"),
    ],
)
def test_models_that_differ_are_refused(python, regions, arguments, cause):
    booster("models/odd.json", 1, **arguments)
    with pytest.raises(Refused, match=cause):
        select(python, "prediction", BY_REGION, table(5, region=["north"]))


def test_other_refusals_name_their_cause(python, regions):
    rows = table(5, region=["north"])
    for model, frame, function, cause in [
        ("nowhere/{region}.json", rows, "predict_table", "no file or folder matches"),
        (BY_REGION, rows.drop(columns="region"), "predict_table", "missing: region"),
        (BY_REGION, rows.assign(region=1.5), "predict_table", "strings or integers"),
        (BY_REGION, rows, "explain_table", "explain each model on its own"),
    ]:
        with pytest.raises(Refused, match=cause):
            select(python, "*", model, frame, function)
    Path("models/south.json").write_text("")
    with pytest.raises(Refused, match=r"south.json: the file is empty"):
        select(python, "prediction", BY_REGION, rows)


def test_a_file_may_really_have_braces(python, regions):
    shutil.copy("models/south.json", BY_REGION)
    rows = table(5)
    check(python, BY_REGION, rows, regions["south"](rows))


def test_confinement_covers_the_folder_and_each_file(program, regions):
    booster("secret/east.json", 1)
    Path("models/east.json").symlink_to("../secret/east.json")
    for model in ["secret/{region}.json", "{region}/east.json", BY_REGION]:
        with pytest.raises(Refused, match="confined"):
            select(
                Shell(program, "--models-from", "models"),
                "prediction",
                model,
                table(5, region=["east"]),
            )


@pytest.mark.parametrize("cache_bytes", [100_000, 100_000_000])
def test_a_thousand_models(python, cache_bytes):
    model = LinearRegression().fit(table(5), np.zeros(5))
    for shop in range(1000):
        model.coef_, model.intercept_ = np.array([1.0, shop]), -shop
        skops.io.dump(model, f"{shop}.skops")
    python.rows(f"SET predict.model_cache_size = '{cache_bytes}'")
    rows = table(20_000, shop=range(1000))
    check(python, "{shop}.skops", rows, rows["age"] + rows["shop"] * (rows["spend"] - 1))
    [(held,)] = python.rows("SELECT coalesce(sum(bytes), 0) FROM predict_models()")
    assert held <= cache_bytes
