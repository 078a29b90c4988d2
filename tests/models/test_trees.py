"""XGBoost and LightGBM files that are easy to misread, beside the libraries' own answers."""

import json
import tarfile
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost

from ..interfaces import Refused, plain_rows
from .boosters import check, offers, select

ARCHIVE = Path(__file__).parents[2] / "models" / "trees" / "versions.tar.xz"
XGBOOST = {"max_depth": 3, "nthread": 1}
LIGHTGBM = {"num_threads": 1, "verbose": -1, "min_data_in_leaf": 5, "min_data_per_group": 5}


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("versions")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


def recorded(file, names=None):
    """The rows that the version which saved `file` scored, its outputs, and the whole record."""
    cases = json.loads((file.parent / "cases.json").read_text(encoding="utf-8"))
    case = next(case for case in cases if file.name in case["files"])
    columns = [c if isinstance(c, list) else np.array(c.split(), float) for c in case["columns"]]
    prefix = "f" if file.parent.name.startswith("xgboost") else "Column_"
    names = names or [f"{prefix}{index}" for index in range(len(columns))]
    rows = pd.DataFrame(dict(zip(names, columns, strict=True)))
    return rows, np.array(case["outputs"].split(), float).reshape(len(rows), -1), case


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(300, 2)), columns=["a", "b"])
    return x, x["a"] + random.normal(size=300)


@pytest.mark.parametrize(
    "file",
    [
        "xgboost-1.2/binary_logitraw.json",
        "xgboost-1.3/binary_logitraw.json",
        "xgboost-1.5/random_forest.json",
        "xgboost-1.2/estimator.json",
        "xgboost-3.1/tiny_base.json",
        "xgboost-3.4/expectiles.ubj",
        "lightgbm-2.1/binary.txt",
        "lightgbm-2.1/forest.txt",
    ],
)
def test_a_file_gives_the_answer_of_the_version_that_saved_it(local, versions, file):
    rows, outputs, _ = recorded(versions / file)
    check(local, versions / file, rows, outputs)


@pytest.mark.parametrize(
    ("file", "ascends"),
    [
        ("xgboost-3.3/quantiles.json", False),
        ("xgboost-3.4/quantiles.json", True),
        ("xgboost-3.4/expectiles.json", True),
    ],
)
def test_one_output_alone_is_that_of_the_whole_row(local, versions, file, ascends):
    rows, outputs, _ = recorded(versions / file)
    assert (np.diff(outputs) >= 0).all() == ascends
    for output, expected in enumerate(outputs.T, 1):
        call = f"predict('{versions / file}', f0, f1, f2, f3)[{output}]"
        actual = select(local, call, versions / "xgboost-3.4/reg_squarederror.json", rows)
        np.testing.assert_allclose(np.ravel(actual), expected, atol=1e-5)


def test_training_may_start_on_one_class(local, table):
    x, y = table
    parameters = XGBOOST | {"objective": "binary:logistic"}
    first = xgboost.train(parameters, xgboost.DMatrix(x, np.zeros(len(x))), 1)
    parameters |= {"min_child_weight": 0}
    booster = xgboost.train(parameters, xgboost.DMatrix(x, y > 0), 3, xgb_model=first)
    booster.save_model("m.json")
    expected = booster.predict(xgboost.DMatrix(x))
    assert '"base_score":"[0E0]"' in Path("m.json").read_text() and expected.max() > 0.5
    check(local, "m.json", x, expected)


@pytest.mark.parametrize("name", ["text_labels", "float_labels"])
def test_an_old_classifier_has_the_labels_of_its_encoder(local, versions, name):
    rows, _, case = recorded(file := versions / f"xgboost-1.5/{name}.json")
    assert select(local, "predicted_label", file, rows) == plain_rows(zip(case["labels"]))


def stopped_early(x, y):
    data, watched = xgboost.DMatrix(x[:200], y[:200]), xgboost.DMatrix(x[200:], y[200:])
    stop = {"evals": [(watched, "held")], "early_stopping_rounds": 3, "verbose_eval": False}
    return xgboost.train(XGBOOST, data, 100, **stop)


@pytest.mark.parametrize("goes_on", [False, True])
def test_an_early_stopped_booster_asks_which_trees(local, table, goes_on):
    x, y = table
    booster, data = stopped_early(x, y), xgboost.DMatrix(x, y)
    if goes_on:
        booster = xgboost.train(XGBOOST, data, 5, xgb_model=booster)
    booster.save_model("m.json")
    up_to_best = booster.predict(data, iteration_range=(0, booster.best_iteration + 1))
    for model in ["m.json", "m.json#missing=-999"]:
        every, best = offers(local, model, x)
        check(local, model + every, x, booster.predict(data))
        check(local, model + best, x, up_to_best)


def test_estimators_and_boosters_that_end_at_their_best_need_no_option(local, table):
    x, y = table
    estimator = xgboost.XGBRegressor(early_stopping_rounds=3, **XGBOOST)
    estimator.fit(x[:200], y[:200], eval_set=[(x[200:], y[200:])], verbose=False)
    estimator.save_model("estimator.json")
    check(local, "estimator.json", x, estimator.predict(x))
    check(local, "estimator.json#trees=all", x, estimator.get_booster().inplace_predict(x))

    booster = stopped_early(x, y)
    best = booster[: booster.best_iteration + 1]
    best.best_iteration = booster.best_iteration
    best.save_model("best.json")
    check(local, "best.json", x, best.inplace_predict(x))


@pytest.mark.filterwarnings("ignore:.*saved before XGBoost 1.6")
def test_an_old_file_that_cannot_show_its_best_round_says_how_to_save_it_again(local, versions):
    rows, outputs, case = recorded(file := versions / "xgboost-1.2/early_stopping_regression.json")
    check(local, f"{file}{offers(local, file, rows)[0]}", rows, outputs)
    with pytest.raises(Refused, match=r"XGBoost 1\.2\.1 did not save") as refusal:
        select(local, "prediction", f"{file}#trees=best", rows)
    rounds = int(str(refusal.value).split("booster[:")[1].split(" * num_parallel_tree]")[0])
    xgboost.Booster(model_file=file)[: rounds * 2].save_model("model.json")
    check(local, "model.json", rows, case["best"])


@pytest.mark.parametrize("version", ["3.1", "3.2", "3.3", "3.4"])
def test_accented_categories_from_pyarrow_all_score(local, versions, version):
    rows, outputs, _ = recorded(file := versions / f"xgboost-{version}/from_arrow.json", ["town"])
    assert set(rows["town"]) == {"Bern", "Genève", "Zug"}
    check(local, file, rows, outputs)


def test_accented_categories_from_pandas_all_score_since_3_4(local, versions):
    file = versions / "xgboost-3.4/accented.json"
    rows, outputs, _ = recorded(file, ["Age in years", "town", "shop"])
    assert {"東京", "Amsterdam"} <= set(rows["town"])
    check(local, file, rows, outputs)


def test_accented_categories_from_polars_all_score(local):
    towns = ["Bern", "Genève", "Zug"]
    frame = pl.DataFrame({"town": pl.Series(towns * 20, dtype=pl.Enum(towns))})
    data = xgboost.DMatrix(frame, [1, 5, 9] * 20, enable_categorical=True)
    booster = xgboost.train(XGBOOST, data, 5)
    booster.save_model("m.json")
    check(local, "m.json", pd.DataFrame({"town": towns * 20}), booster.predict(data))


@pytest.mark.parametrize("name", [r"corp\user", r"corp\u1234", r"\\unc\"\u"])
def test_a_backslash_before_u_is_part_of_a_name(local, table, name):
    x, y = table[0].rename(columns={"a": name}), table[1]
    xgboost.train(XGBOOST, xgboost.DMatrix(x, y), 2).save_model("m.json")
    check(local, "m.json", x, xgboost.Booster(model_file="m.json").inplace_predict(x))


def test_a_new_field_is_refused_by_name_and_an_attribute_is_left_alone(local, table):
    x, y = table
    booster = xgboost.train(XGBOOST, xgboost.DMatrix(x, y), 2)
    booster.set_attr(owner="risk")
    booster.save_model("m.json")
    check(local, "m.json", x, booster.inplace_predict(x))
    model = json.loads(Path("m.json").read_text())
    model["learner"]["learner_model_param"]["scale"] = "2"
    Path("new.json").write_text(json.dumps(model))
    with pytest.raises(Refused, match="the field 'scale' in 'learner_model_param' is not known"):
        select(local, "prediction", "new.json", x)


def test_a_lightgbm_feature_may_have_the_name_of_a_field(local, table):
    x, y = table[0].set_axis(["Tree", "version"], axis=1), table[1]
    booster = lightgbm.train(LIGHTGBM, lightgbm.Dataset(x, y), 2)
    booster.save_model("m.txt")
    check(local, "m.txt", x, booster.predict(x))


def test_lightgbm_2_1_cut_short_is_refused(local, versions):
    rows, _, _ = recorded(file := versions / "lightgbm-2.1/binary.txt")
    Path("cut.txt").write_text(file.read_text().partition("Tree=2")[0])
    with pytest.raises(Refused, match="cut short"):
        select(local, "prediction", "cut.txt", rows)


def grades(other):
    """An ordered category 1 to 5, of which 5 is unused, beside the column `other`."""
    random = np.random.default_rng(0)
    grade = random.integers(1, 5, len(other))
    column = pd.Categorical(grade, categories=[1, 2, 3, 4, 5], ordered=True)
    return pd.DataFrame({"grade": column, "shop & #": other}), grade * 10 + other


def test_lightgbm_offers_each_column_that_a_list_of_numbers_fits(local):
    x, y = grades(np.arange(300) % 4)
    booster = lightgbm.train(LIGHTGBM, lightgbm.Dataset(x, y, categorical_feature=[1]), 50)
    booster.save_model("m.txt")
    offered = offers(local, "m.txt", x)
    assert sorted(offered) == ["#categories=grade", "#categories=shop_%26_%23"]
    check(local, "m.txt#categories=grade", x, booster.predict(x))
    for offer in offered:
        assert len(select(local, "prediction", "m.txt" + offer, x)) == len(x)


def test_lightgbm_asks_about_ordered_strings_beside_an_integer_category(local):
    x, y = grades(np.arange(300) % 3)
    x["grade"] = x["grade"].cat.rename_categories(list("abcde"))
    booster = lightgbm.train(LIGHTGBM, lightgbm.Dataset(x, y, categorical_feature=[1]), 5)
    booster.save_model("m.txt")
    assert "#categories=grade" in offers(local, "m.txt", x)
    check(local, "m.txt#categories=grade", x, booster.predict(x))


@pytest.mark.parametrize("other", [np.arange(300) % 9, np.linspace(0, 1, 300)])
def test_lightgbm_needs_no_option_where_one_reading_fits(local, other):
    x, y = grades(other)
    booster = lightgbm.train(LIGHTGBM, lightgbm.Dataset(x, y), 50)
    booster.save_model("m.txt")
    check(local, "m.txt", x, booster.predict(x))


def test_lightgbm_needs_no_option_for_categories_of_strings_beside_flags(local):
    flag, town = np.arange(300) % 2, pd.Categorical(["Bern", "Genève", "Zug"] * 100)
    x = pd.DataFrame({"before": flag, "town": town, "after": flag[::-1]})
    booster = lightgbm.train(LIGHTGBM, lightgbm.Dataset(x, flag + town.codes), 5)
    booster.save_model("m.txt")
    check(local, "m.txt", x, booster.predict(x))
