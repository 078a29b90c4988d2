"""One random model of each kind, with rows to score and its own library's answers."""

from dataclasses import dataclass
from pathlib import Path

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import skl2onnx
import xgboost
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import compose, ensemble, impute, linear_model, neural_network, preprocessing, tree
from sklearn.pipeline import make_pipeline

from .data import NUMBERS, features, on_thresholds, pick, target


@dataclass
class Case:
    model: Path
    options: object
    rows: pd.DataFrame
    outputs: np.ndarray
    labels: np.ndarray | None = None


def tables(random):
    """For training and for scoring. Some models have never seen a missing value."""
    categories = bool(random.integers(2))
    training = features(random, 400, categories=categories, missing=pick(random, 0, 0.1))
    return training, features(random, 300, categories=categories, missing=0.1)


def xgboost_case(random, folder):
    objective, kind = pick(
        random,
        ("reg:squarederror", "real"),
        ("reg:absoluteerror", "real"),
        ("reg:pseudohubererror", "real"),
        ("reg:gamma", "positive"),
        ("reg:tweedie", "positive"),
        ("reg:logistic", "binary"),
        ("count:poisson", "count"),
        ("survival:cox", "positive"),
        ("binary:logistic", "binary"),
        ("binary:logistic", "binary"),
        ("multi:softprob", "classes"),
    )
    options = {
        "objective": objective,
        "n_estimators": pick(random, 1, 8, 30),
        "max_depth": pick(random, 1, 3, 6, 12),
        "booster": pick(random, "gbtree", "gbtree", "dart"),
        "rate_drop": 0.3,
        "num_parallel_tree": pick(random, 1, 1, 3),
        "subsample": 0.8,
        "max_cat_to_onehot": pick(random, 1, 16),
        "early_stopping_rounds": pick(random, None, 2),
    }
    training, rows = tables(random)
    is_classifier = objective.startswith(("binary", "multi"))
    estimator = xgboost.XGBClassifier if is_classifier else xgboost.XGBRegressor
    model = estimator(**options, enable_categorical=True, n_jobs=1, verbosity=0, random_state=0)
    y = target(random, training, kind)
    model.fit(training[:300], y[:300], eval_set=[(training[300:], y[300:])], verbose=False)
    model.save_model(file := folder / pick(random, "model.json", "model.ubj"))

    splits = model.get_booster().trees_to_dataframe().dropna(subset="Split")
    rows = on_thresholds(random, rows, list(zip(splits["Feature"], splits["Split"], strict=True)))
    if not is_classifier:
        return Case(file, options, rows, model.predict(rows))
    outputs = model.predict_proba(rows)[:, 1 if kind == "binary" else slice(None)]
    return Case(file, options, rows, outputs, model.predict(rows))


def lightgbm_case(random, folder):
    objective, kind = pick(
        random,
        ("regression", "real"),
        ("regression_l1", "real"),
        ("huber", "real"),
        ("quantile", "real"),
        ("poisson", "count"),
        ("gamma", "positive"),
        ("tweedie", "positive"),
        ("cross_entropy", "binary"),
        ("binary", "binary"),
        ("binary", "binary"),
        ("multiclass", "classes"),
        ("multiclassova", "classes"),
    )
    options = {
        "objective": objective,
        "num_class": 3 if kind == "classes" else 1,
        "num_iterations": pick(random, 1, 8, 30),
        "num_leaves": pick(random, 2, 15, 100),
        "boosting": pick(random, "gbdt", "gbdt", "dart", "rf"),
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "sigmoid": pick(random, 1.0, 0.7),
        "reg_sqrt": pick(random, False, False, True),
        "min_data_in_leaf": 2,
        "min_data_per_group": 5,
        "max_cat_to_onehot": pick(random, 1, 16),
    } | pick(random, {}, {}, {"zero_as_missing": True}, {"use_missing": False})
    training, rows = tables(random)
    data = lightgbm.Dataset(training, target(random, training, kind))
    booster = lightgbm.train(options | {"num_threads": 1, "verbose": -1}, data)
    booster.save_model(file := folder / "model.txt")

    splits = booster.trees_to_dataframe()
    pairs = zip(splits["split_feature"], splits["threshold"], strict=True)
    rows = on_thresholds(random, rows, list(pairs))
    outputs = booster.predict(rows, num_threads=1)
    if objective == "binary":
        return Case(file, options, rows, outputs, (outputs > 0.5).astype(int))
    return Case(file, options, rows, outputs, outputs.argmax(1) if kind == "classes" else None)


def pipeline_case(random, folder):
    few = {"n_estimators": 8, "max_depth": pick(random, 2, 6, None), "random_state": 0}
    estimator, kind = pick(
        random,
        (linear_model.Ridge(), "real"),
        (linear_model.LogisticRegression(), pick(random, "binary", "classes")),
        (neural_network.MLPClassifier((9, 5), max_iter=20, random_state=0), "classes"),
        (neural_network.MLPRegressor(activation="tanh", max_iter=20, random_state=0), "real"),
        (tree.DecisionTreeClassifier(random_state=0), "classes"),
        (ensemble.RandomForestClassifier(**few), pick(random, "binary", "classes")),
        (ensemble.ExtraTreesRegressor(**few), "real"),
        (ensemble.GradientBoostingClassifier(**few), pick(random, "binary", "classes")),
        (ensemble.GradientBoostingRegressor(**few), "real"),
    )
    is_tree = hasattr(estimator, "max_depth")
    scalers = [preprocessing.StandardScaler(), preprocessing.MinMaxScaler()]
    steps = [impute.SimpleImputer(strategy=pick(random, "mean", "median"))]
    steps += [] if is_tree else [pick(random, *scalers)]
    columns = [("numbers", make_pipeline(*steps), NUMBERS)]
    inputs = [(name, FloatTensorType([None, 1])) for name in NUMBERS]

    training, rows = tables(random)
    y = target(random, training, kind)
    if kind != "real":
        y = np.array(pick(random, ["low", "mid", "high"], [10, 20, 30]))[y]
    if "plan" in training:
        encoder = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        columns.append(("plan", encoder, ["plan"]))
        inputs.append(("plan", StringTensorType([None, 1])))
        training["plan"] = training["plan"].fillna("free").astype(object)
        rows["plan"] = rows["plan"].astype(object).fillna("never seen")
    model = make_pipeline(compose.ColumnTransformer(columns), estimator).fit(training, y)
    exported = skl2onnx.convert_sklearn(model, initial_types=inputs).SerializeToString()
    (file := folder / "model.onnx").write_bytes(exported)

    if is_tree:
        trees = [member.tree_ for member in np.ravel(getattr(estimator, "estimators_", estimator))]
        splits = [pair for t in trees for pair in zip(t.feature, t.threshold, strict=True)]
        named = [(NUMBERS[index], value) for index, value in splits if 0 <= index < len(NUMBERS)]
        rows = on_thresholds(random, rows, named)
    feed = {name: rows[[name]].to_numpy(np.float32 if name in NUMBERS else object) for name in rows}
    results = onnxruntime.InferenceSession(exported).run(None, feed)
    if kind == "real":
        return Case(file, model, rows, results[0])
    outputs = [[row[label] for label in model.classes_] for row in results[1]]
    return Case(file, model, rows, np.array(outputs), results[0])


KINDS = [xgboost_case, lightgbm_case, pipeline_case]
