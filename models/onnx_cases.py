"""Exports small models to ONNX, and records the answers that they must give."""

import json
import shutil
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost
from onnx_graphs import REFUSED, RUNNABLE
from onnx_networks import benchmarks, pytorch
from onnx_record import (
    BINARY,
    CASES,
    CLASSES,
    FOLDER,
    HOLES,
    RANDOM,
    ROWS,
    VALUE,
    X,
    answers,
    record,
)
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import compose, decomposition, ensemble, impute, linear_model, naive_bayes, svm, tree
from sklearn import preprocessing as pre
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline

MODELS = FOLDER.parent
IRIS_COLUMNS = ["sepal_length", "sepal_width", "petal_length", "petal_width"]


def scikit_learn() -> None:
    small: dict[str, Any] = {"n_estimators": 4, "max_depth": 3, "random_state": 0}
    mlp: dict[str, Any] = {"hidden_layer_sizes": [5], "max_iter": 30, "random_state": 0}
    logistic, ridge = linear_model.LogisticRegression, linear_model.Ridge
    models: dict[str, tuple[Any, Any, Any]] = {
        "logistic_binary": (make_pipeline(pre.StandardScaler(), logistic()), X, BINARY),
        "logistic_classes": (make_pipeline(pre.MinMaxScaler(), logistic()), X, CLASSES),
        "logistic_far": (make_pipeline(pre.StandardScaler(), logistic()), X + 10**6, BINARY),
        "linear_svc": (svm.LinearSVC(), X, BINARY),
        "sgd": (linear_model.SGDClassifier("log_loss", random_state=0), X, CLASSES),
        "sgd_hinge": (linear_model.SGDClassifier(random_state=0), X, BINARY),
        "bayes": (naive_bayes.BernoulliNB(), X, BINARY),
        "histogram": (ensemble.HistGradientBoostingClassifier(max_iter=3), HOLES, BINARY),
        "ridge": (make_pipeline(pre.RobustScaler(), decomposition.PCA(3), ridge()), X, VALUE),
        "ridge_double": (make_pipeline(pre.StandardScaler(), ridge()), X.astype(float), VALUE),
        "ridge_targets": (ridge(), X, np.stack([VALUE, -VALUE], axis=1)),
        "normalizer": (make_pipeline(pre.Normalizer(), pre.Binarizer(), ridge()), X, VALUE),
        "polynomial": (make_pipeline(pre.PolynomialFeatures(), ridge()), X, VALUE),
        "mlp_classes": (MLPClassifier(**mlp), X, CLASSES),
        "mlp_binary": (MLPClassifier(**mlp), X, BINARY),
        "mlp_value": (MLPRegressor(**mlp), X, VALUE),
        "tree_missing": (tree.DecisionTreeRegressor(max_depth=4, random_state=0), HOLES, VALUE),
        "forest_binary": (ensemble.RandomForestClassifier(**small), X, BINARY),
        "forest_classes": (ensemble.RandomForestClassifier(**small), X, CLASSES),
        "forest_value": (ensemble.ExtraTreesRegressor(**small), X, VALUE),
        "boosting_binary": (ensemble.GradientBoostingClassifier(**small), X, BINARY),
        "boosting_classes": (ensemble.GradientBoostingClassifier(**small), X, CLASSES),
        "boosting_value": (ensemble.GradientBoostingRegressor(**small), X, VALUE),
    }
    for name, (model, x, y) in models.items():
        record(name, {"X": x[:ROWS]}, to_onnx(model.fit(x, y), x[:1]))

    # The file does not record which way a missing value goes, so a row with one has no result.
    results = CASES["tree_missing"]["outputs"][0][1]
    for row in np.flatnonzero(np.isnan(HOLES[:ROWS]).any(axis=1)):
        results[row] = None

    # ONNX Runtime does not load this one, whose Imputer and ZipMap take doubles.
    doubles = HOLES.astype(float)
    model = make_pipeline(impute.SimpleImputer(), logistic()).fit(doubles, BINARY)
    record("logistic_double", {"X": doubles[:ROWS]}, to_onnx(model, doubles[:1]), classifier=model)

    model = make_pipeline(pre.OneHotEncoder(handle_unknown="ignore"), logistic())
    model.fit(X.round(), BINARY)
    exported = to_onnx(model, X[:1], options={"zipmap": False})
    record("float_categories", {"X": HOLES[:ROWS].round()}, exported, classifier=model)

    # One leaf, in which 3 rows of 10 are of the second class.
    forest = ensemble.RandomForestClassifier(1, bootstrap=False)
    record(
        "forest_leaf", {"X": X[:ROWS]}, to_onnx(forest.fit(X[:10] * 0, [0] * 7 + [1] * 3), X[:1])
    )


def columns() -> None:
    logistic = linear_model.LogisticRegression
    forest = ensemble.RandomForestClassifier(4, max_depth=3, random_state=0)
    plans = RANDOM.choice(["free", "pro", "über"], len(X))
    table = pd.DataFrame({"age": HOLES[:, 0], "spend": X[:, 1], "seats": BINARY * 3 + 1})
    table["plan"] = pd.Series(plans, dtype=object)
    feeds = {name: table[[name]].to_numpy()[:ROWS].copy() for name in table.columns}
    feeds["plan"][1:3, 0] = ["unseen", ""]
    text_imputer = impute.SimpleImputer(missing_values="", strategy="most_frequent")
    ordinal = pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    encoders = {
        "one_hot": (pre.OneHotEncoder(handle_unknown="ignore"), logistic()),
        "strict": (pre.OneHotEncoder(drop="first"), forest),
        "ordinal": (make_pipeline(text_imputer, ordinal), logistic()),
    }
    for name, (encoder, last) in encoders.items():
        first = compose.make_column_transformer(
            (make_pipeline(impute.SimpleImputer(), pre.StandardScaler()), ["age"]),
            (pre.StandardScaler(), ["spend"]),
            (pre.OneHotEncoder(handle_unknown="ignore"), ["seats"]),
            (encoder, ["plan"]),
        )
        model = to_onnx(make_pipeline(first, last).fit(table, CLASSES), table[:1])
        seen = {"plan": table[["plan"]].to_numpy()[:ROWS]} if name == "strict" else {}
        record(f"columns_{name}", feeds | seen, model)


def boosters() -> None:
    small: dict[str, Any] = {"n_estimators": 4, "max_depth": 3, "n_jobs": 1}
    codes = np.digitize(VALUE, [0, 2])
    types = [("X", FloatTensorType([None, 4]))]
    for name, y in {"value": VALUE, "binary": BINARY, "classes": codes}.items():
        first: Any = xgboost.XGBRegressor if name == "value" else xgboost.XGBClassifier
        model = onnxmltools.convert_xgboost(first(**small).fit(HOLES, y), initial_types=types)
        record(f"xgboost_{name}", {"X": HOLES[:ROWS]}, model)
        second: Any = lightgbm.LGBMRegressor if name == "value" else lightgbm.LGBMClassifier
        fitted = second(verbose=-1, **small).fit(HOLES, y)
        model = onnxmltools.convert_lightgbm(fitted, initial_types=types)
        record(f"lightgbm_{name}", {"X": HOLES[:ROWS]}, model)
    fitted = lightgbm.LGBMClassifier(verbose=-1, **small).fit(HOLES, BINARY)
    model = onnxmltools.convert_lightgbm(fitted, initial_types=types, zipmap=False)
    record("lightgbm_no_zipmap", {"X": HOLES[:ROWS]}, model)
    # ONNX Runtime swaps the two classes of this one.
    fitted = xgboost.XGBClassifier(objective="multi:softprob", num_class=2, **small)
    model = onnxmltools.convert_xgboost(fitted.fit(HOLES, BINARY), initial_types=types)
    record("xgboost_two_classes", {"X": HOLES[:ROWS]}, model, classifier=fitted)
    categories = np.column_stack([X[:, :3], RANDOM.integers(0, 6, len(X))]).astype(np.float32)
    booster = lightgbm.LGBMRegressor(verbose=-1, min_data_per_group=5, cat_smooth=1, **small)
    booster.fit(categories, VALUE + categories[:, 3] % 2 * 9, categorical_feature=[3])
    model = onnxmltools.convert_lightgbm(booster, initial_types=types)
    categories[:2, 3] = [np.nan, 9]
    record("lightgbm_categories", {"X": categories[:ROWS]}, model)


def written() -> None:
    for name, model in RUNNABLE.items():
        x = (HOLES if name.startswith("holes") else X)[:ROWS].copy()
        # ONNX Runtime truncates a value before it looks for it in a set.
        x = x.round() if name == "holes_ensemble" else x
        x[2, 0] = np.nan if name.startswith("holes") else 0
        record(name, {"x": x}, model, batch=3 if name == "batch_of_three" else 1)
    # ONNX Runtime swaps TreeEnsemble's softmax and logistic, which the standard numbers 1 and 2.
    _, first, second, _ = CASES["holes_ensemble"]["outputs"]
    first[1], second[1] = second[1], first[1]
    (FOLDER / "refused").mkdir(exist_ok=True)
    for name, model in REFUSED.items():
        onnx.save(model, FOLDER / "refused" / f"{name}.onnx")


def iris() -> None:
    table = pq.read_table(MODELS / "data" / "iris.parquet").to_pandas()
    x, y = table[IRIS_COLUMNS].astype(np.float32), table["target"].to_numpy()
    if y.dtype.kind == "i":
        y = np.array(["setosa", "versicolor", "virginica"])[y]
    numbers = make_pipeline(impute.SimpleImputer(), pre.StandardScaler())
    first = compose.make_column_transformer((numbers, IRIS_COLUMNS))
    model = make_pipeline(first, linear_model.LogisticRegression()).fit(x, y)
    path = MODELS / "iris_pipeline.onnx"
    onnx.save(to_onnx(model, x[:1]), path)
    rows = answers(path, {name: x[[name]].to_numpy() for name in IRIS_COLUMNS})
    outputs = pa.array(rows["output_probability"].tolist(), pa.list_(pa.float32()))
    expected = pa.table({"id": table["id"], "outputs": outputs})
    pq.write_table(expected, MODELS / "expected" / "iris_pipeline.parquet")


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    for make in (iris, scikit_learn, columns, boosters, written, pytorch, benchmarks):
        make()
    for path in FOLDER.glob("*.data"):
        if path.stat().st_size == 0:
            path.unlink()
    lines = [f"{json.dumps(name)}: {json.dumps(case)}" for name, case in CASES.items()]
    (FOLDER / "cases.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
