"""scikit-learn's models from .skops files, beside scikit-learn's own answers."""

import io
import itertools
import json
import math
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
import skops.io
import xgboost
from sklearn import ensemble, linear_model, preprocessing, tree
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline, make_union

from ..interfaces import Refused, plain
from .boosters import check, check_contributions, select
from .pipelines import Random, answers

pytestmark = pytest.mark.filterwarnings("ignore")

EARLIER_VERSIONS = os.environ.get("SKLEARN_VERSIONS", "1.7.2 1.8.0").split()
MODELS_FOR_A_SEED = 18


@pytest.fixture(scope="session", params=[*EARLIER_VERSIONS, sklearn.__version__])
def library(request, tmp_path_factory):
    """A version of scikit-learn, and the environment of a process that imports it."""
    folder = tmp_path_factory.mktemp("sklearn")
    if request.param != sklearn.__version__:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*pip, f"--target={folder}", f"scikit-learn=={request.param}"], check=True)
    return request.param, os.environ | {"PYTHONPATH": str(folder), "OMP_NUM_THREADS": "1"}


def compare(db, file, rows, expected):
    outputs = np.array(expected["outputs"])
    check(db, file, rows, outputs)
    if "labels" in expected:
        # Sums in another order can turn a near tie. An exact one must go the same way.
        ordered = np.sort(outputs)
        gaps = ordered[:, -1] - ordered[:, -2]
        is_sure = (gaps > 1e-6) | (outputs == 0.5).all(axis=1)
        labels = [label for (label,) in select(db, "predicted_label", file, rows)]
        wanted = map(plain, expected["labels"])
        assert all(a == b for a, b, sure in zip(labels, wanted, is_sure, strict=True) if sure)


def saved(model, **options):
    skops.io.dump(model, "m.skops", **options)
    return "m.skops"


@pytest.fixture
def data():
    """Rows for training, their target, and other rows with missing and unseen values."""
    random = Random(0)
    seen = random.table(400, 0.1, 0).drop(columns="note")
    return seen, random.target(seen), random.table(100, 0.1, 1).drop(columns="note")


def test_random_pipelines_give_the_librarys_answers(shell, library, seed):
    (version, environment), script = library, Path(__file__).with_name("pipelines.py")
    command = [sys.executable, script, str(seed), str(MODELS_FOR_A_SEED)]
    subprocess.run(command, env=environment, check=True)
    for number in range(MODELS_FOR_A_SEED):
        expected = json.loads(Path(f"{number}.json").read_text())
        print(number, expected["model"])
        assert expected["version"] == version
        compare(shell, f"{number}.skops", pd.read_parquet(f"{number}.parquet"), expected)


@pytest.mark.parametrize("dtype", ["category", "object"])
def test_histogram_boosting_takes_its_own_categories(db, data, dtype):
    seen, target, rows = data
    kinds = {"plan": dtype, "shop": "category"}
    model = ensemble.HistGradientBoostingClassifier(max_iter=9, categorical_features=[*kinds])
    model.fit(seen.astype(kinds), target > target.median())
    expected = answers(model, rows.astype(kinds))
    expected["labels"] = [int(label) for label in expected["labels"]]
    compare(db, saved(model, compression=zipfile.ZIP_DEFLATED), rows, expected)


@pytest.mark.parametrize(
    "scaler", ["StandardScaler", "MinMaxScaler", "RobustScaler", "MaxAbsScaler"]
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_on_a_threshold_go_as_they_do_in_the_librarys_precision(db, scaler, dtype):
    def frame(first):
        return pd.DataFrame({"x": np.arange(first, 4000, 2) * 0.37}, dtype=dtype).assign(y=1.0)

    columns = make_column_transformer(
        (getattr(preprocessing, scaler)(), ["x"]), remainder="passthrough"
    )
    model = make_pipeline(columns, tree.DecisionTreeRegressor()).fit(frame(0), np.arange(2000))
    check(db, saved(model), frame(1), model.predict(frame(1)), 0)
    # The precision is that of the table, not of the training. Most scalers show the difference.
    other = frame(1).astype({"x": "float64" if dtype == "float32" else "float32"})
    assert "Max" in scaler or (model.predict(other) != model.predict(frame(1))).any()
    check(db, "m.skops", other, model.predict(other), 0)


def test_a_remote_pipeline_asks_to_be_told_of_float32_features(shell, serve):
    rows = pd.DataFrame({"a b": np.arange(9), "c": np.arange(9)}, dtype="float32")
    steps = preprocessing.StandardScaler(), tree.DecisionTreeRegressor()
    file = Path(saved(make_pipeline(*steps).fit(rows, rows["c"]))).absolute()
    url = serve(lambda request: request.reply_with_file(file)).url
    query = f"SELECT predict_value('{url}/m.skops{{}}', 3::FLOAT, 3.0)"
    with pytest.raises(Refused, match="add the option float32=a%20b "):
        shell.rows(query.format(""))
    assert shell.rows(query.format("#float32=a%20b")) == [(3,)]


def test_imputers_of_texts_and_other_markers(shell, data):
    seen, target, rows = data
    texts = make_pipeline(
        SimpleImputer(strategy="constant", fill_value="plus"),
        SimpleImputer(missing_values="plus", strategy="most_frequent", add_indicator=True),
        preprocessing.OneHotEncoder(handle_unknown="ignore"),
    )
    zeros = make_pipeline(SimpleImputer(), SimpleImputer(missing_values=0, add_indicator=True))
    columns = make_column_transformer((texts, ["plan"]), (zeros, ["visits"]))
    model = make_pipeline(columns, linear_model.Ridge()).fit(seen, target)
    check(shell, saved(model), rows[["plan", "visits"]], model.predict(rows))


@pytest.mark.parametrize(
    "last",
    [
        linear_model.MultiTaskLasso(0.01),
        ensemble.RandomForestRegressor(3),
        MLPRegressor(hidden_layer_sizes=(20, 9), max_iter=5),
    ],
)
def test_a_model_of_an_array_takes_features_in_order_and_may_have_several_targets(shell, last):
    rows = np.random.default_rng(0).random((200, 3), np.float32)
    model = last.fit(rows, rows[:, :2] + 1)
    outputs = "predict('m.skops', 0.25, 0.5, 0.75)", f"predict('{saved(model)}', [0.25, 0.5, 0.75])"
    (found,) = shell.rows(f"SELECT {outputs[0]}[1], {outputs[1]}[2]")
    np.testing.assert_allclose(found, model.predict([[0.25, 0.5, 0.75]])[0], 1e-5)


def test_a_booster_alone_keeps_its_categories_and_its_best_round(shell, data):
    seen, target, _ = data
    # XGBoost 3.2 loses categories that are not ASCII.
    seen = seen.replace("équipe", "team")
    rows, labels = seen.astype({"plan": "category"}), np.where(target > 2, "high", "low")
    stopped = xgboost.XGBRegressor(enable_categorical=True, early_stopping_rounds=2, missing=0)
    stopped.fit(rows[:200], target[:200], eval_set=[(rows[200:], target[200:])], verbose=False)
    assert stopped.best_iteration + 1 < stopped.get_booster().num_boosted_rounds()
    check(shell, saved(stopped), seen, stopped.predict(rows))
    search = GridSearchCV(lightgbm.LGBMClassifier(verbose=-1), {"n_estimators": [3, 5]}, cv=2)
    search.fit(rows, labels)
    found = select(shell, "predicted_label", saved(search), seen)
    assert found == [(label,) for label in search.predict(rows)]


@pytest.mark.parametrize("last", [linear_model.Ridge(), ensemble.GradientBoostingRegressor()])
def test_a_row_that_the_library_would_refuse_has_no_result(shell, data, last):
    seen, target, _ = data
    whole = seen.notna().all(axis=1)
    columns = make_column_transformer(
        (preprocessing.OneHotEncoder(), ["plan"]), (preprocessing.StandardScaler(), ["age"])
    )
    file = saved(make_pipeline(columns, last).fit(seen[whole], target[whole]))
    rows = "VALUES ('pro', 30), (NULL, 30), ('pro', NULL), ('pro', 'NaN'::DOUBLE)"
    found = shell.rows(f"SELECT predict_value('{file}', column2, column1) IS NULL FROM ({rows})")
    assert found == [("false",), ("true",), ("true",), ("true",)]
    with pytest.raises(Refused, match="feature 'plan': 'new' is not among the categories"):
        shell.rows(f"SELECT predict_value('{file}', 30, 'new')")


def shapley_values(trees, row):
    """By the definition, of the mean of some trees that weigh each branch by its training rows."""

    def expected(nodes, known, node=0):
        left, right = nodes.children_left[node], nodes.children_right[node]
        if left < 0:
            return nodes.value[node, 0, -1]
        if nodes.feature[node] in known:
            is_left = np.float32(row[nodes.feature[node]]) <= nodes.threshold[node]
            return expected(nodes, known, left if is_left else right)
        weights = nodes.weighted_n_node_samples[[left, right]]
        return np.average([expected(nodes, known, child) for child in (left, right)], None, weights)

    def value(known):
        return np.mean([expected(own.tree_, known) for own in trees])

    count, values = len(row), np.zeros(len(row))
    for order in itertools.permutations(range(count)):
        for place, feature in enumerate(order):
            values[feature] += value(order[: place + 1]) - value(order[:place])
    return [*values / math.factorial(count), value(())]


def test_contributions_of_a_forest_and_of_a_linear_model(shell, data):
    seen, target, _ = data
    rows, labels = seen[["age", "Income", "visits"]].fillna(1), target > 2
    forest = ensemble.RandomForestClassifier(3, max_depth=4).fit(rows, labels)
    expected = np.array([shapley_values(forest.estimators_, row) for row in rows[:9].to_numpy()])
    check_contributions(shell, saved(forest), rows[:9], expected)

    scaler, logistic = preprocessing.StandardScaler(), linear_model.LogisticRegression()
    model = make_pipeline(scaler, logistic).fit(rows, labels)
    terms = scaler.transform(rows) * logistic.coef_
    check_contributions(shell, saved(model), rows, np.c_[terms, [logistic.intercept_] * len(rows)])


@pytest.mark.parametrize("family", ["GradientBoosting", "HistGradientBoosting"])
def test_contributions_of_a_pipeline_add_up_to_its_margin(shell, data, family):
    seen, target, rows = data
    encoder = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((encoder, ["plan"]), (SimpleImputer(), ["age", "Income"]))
    last = getattr(ensemble, f"{family}Classifier")(max_depth=3)
    model = make_pipeline(columns, last).fit(seen, target > 2)
    names = ", ".join(f"contributions['{name}']" for name in ["plan", "age", "Income"])
    parts = np.array(select(shell, f"{names}, baseline", saved(model), rows, "explain_table"))
    np.testing.assert_allclose(parts.sum(axis=1), model.decision_function(rows), atol=1e-4)
    assert np.abs(parts).max(axis=0).min() > 0
    check(shell, "m.skops#output=none", rows, model.decision_function(rows))


class Doubler(sklearn.base.TransformerMixin, sklearn.base.BaseEstimator):
    def fit(self, rows, target=None):
        return self

    def transform(self, rows):
        return 2 * rows


def ridge_after(*steps):
    rows = np.random.default_rng(0).random((20, 2))
    return make_pipeline(*steps, linear_model.Ridge()).fit(rows, rows[:, 0])


def with_extra_field():
    model = ridge_after()
    model[-1].shrinkage_ = 0.5
    return model


def nested_unions():
    """Each doubles the columns, and none has been fitted on that many."""
    model = ridge_after(preprocessing.MaxAbsScaler())
    union = make_union("passthrough", "passthrough")
    model.steps[1:1] = [(f"union{level}", union) for level in range(60)]
    return model


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ridge_after(Doubler()), "test_sklearn.Doubler is not supported"),
        (lambda: ridge_after(preprocessing.FunctionTransformer(np.log1p)), r"log1p is not supp"),
        (lambda: ridge_after(preprocessing.PolynomialFeatures()), "PolynomialFeatures is not supp"),
        (lambda: KNeighborsRegressor().fit([[1]], [1]), "KNeighborsRegressor is not supported"),
        (linear_model.Ridge, "fit the model before saving it"),
        (with_extra_field, "the field 'shrinkage_' in a Ridge is not known"),
        (lambda: tree.DecisionTreeClassifier().fit([[1], [2]], [[0, 1], [1, 0]]), "several targ"),
        (lambda: linear_model.RidgeClassifier().fit([[1], [2]], [[0, 1], [1, 1]]), "several lab"),
        (nested_unions, "the limit is 1048576"),
        (lambda: {"model": 1}, "builtins.dict is not supported"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(shell, make, message):
    with pytest.raises(Refused, match=message):
        shell.rows(f"SELECT * FROM model_info('{saved(make())}')")


def test_a_pickle_is_told_how_to_become_a_skops_file(shell):
    Path("m.pkl").write_bytes(pickle.dumps(ridge_after()))
    with pytest.raises(Refused, match=r"never loaded.*import skops.io.*skops.io.dump\(model"):
        shell.rows("SELECT * FROM model_info('m.pkl')")


def test_a_damaged_or_huge_archive_is_refused(shell):
    content = Path(saved(ridge_after())).read_bytes()
    Path("short.skops").write_bytes(content[:-50])
    Path("changed.skops").write_bytes(content[:180] + bytes([content[180] ^ 1]) + content[181:])
    with zipfile.ZipFile("huge.skops", "w") as archive:
        archive.writestr("schema.json", "{}")
        archive.filelist[0].file_size = 1 << 40
    for name, message in [("short", "cut short"), ("changed", "damaged"), ("huge", "unpacks to")]:
        with pytest.raises(Refused, match=message):
            shell.rows(f"SELECT * FROM model_info('{name}.skops')")


def damaged(files, random):
    """The files of an archive, with one value of its schema or one of its arrays changed."""

    def nodes(node):
        children = (
            node.values() if isinstance(node, dict) else node if isinstance(node, list) else []
        )
        yield from [node] if isinstance(node, dict) and "__loader__" in node else []
        for child in children:
            yield from nodes(child)

    schema = json.loads(files["schema.json"])
    every = list(nodes(schema))
    node = every[random.numbers.integers(1, len(every))]
    if "file" in node and random.flag():
        array = np.load(io.BytesIO(files[node["file"]])) if node["file"][-1] == "y" else np.zeros(1)
        changed = random.pick(
            array.ravel()[:-1], array.ravel()[:0], np.tile(array, 2), array.copy()
        )
        changed.reshape(-1).view(np.uint8)[random.pick(0, 7, 8, 23) :: 37] = random.pick(
            1, 127, 255
        )
        np.save(content := io.BytesIO(), changed)
        return files | {node["file"]: content.getvalue()}
    if isinstance(node.get("content"), list) and random.flag():
        node["content"] = random.pick([], node["content"][:-1], node["content"] * 2)
    elif random.flag():
        node.update(json.loads(json.dumps(every[random.numbers.integers(1, len(every))])))
    else:
        value = random.pick("null", "0", "-1", "1e30", "NaN", "true", '"drop"')
        node.update(__loader__="JsonNode", content=value)
    return files | {"schema.json": json.dumps(schema)}


def test_a_damaged_model_is_refused_or_scored_and_nothing_panics(python, seed):
    outcomes = []
    for number in range(9):
        random = Random([seed, number])
        seen, model = random.table(100, 0.1, 0), random.model(number)
        seen[:5].to_parquet("rows.parquet")
        with zipfile.ZipFile(saved(model.fit(seen, random.target(seen)))) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        for attempt in range(int(os.environ.get("DAMAGED_MODELS", 30))):
            with zipfile.ZipFile(name := f"{number}-{attempt}.skops", "w") as archive:
                for entry, content in damaged(files, random).items():
                    archive.writestr(entry, content)
            try:
                python.rows(f"SELECT * FROM predict_table('{name}', 'rows.parquet')")
                outcomes.append("scored")
            except Refused as refusal:
                assert "panic" not in str(refusal), name
                outcomes.append("refused")
    assert {"scored", "refused"} == set(outcomes)
