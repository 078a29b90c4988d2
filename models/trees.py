"""Trains small XGBoost and LightGBM models, and records what those libraries predict with them.

Each library version gets a folder in trees/, with its models and a cases.json. With
--xgboost-only, only the folder of the installed XGBoost is written: that is for old versions.
"""

import argparse
import json
import shutil
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import lightgbm as lgb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost as xgb
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split

MODELS = Path(__file__).parent
XGBOOST_VERSION = tuple(int(part) for part in xgb.__version__.split(".")[:2])
ROWS = 400
PROBES = 24
# Values around zero, and those that a column of category codes should not have.
ODD_VALUES = [0.0, -0.0, 1e-36, -1e-35, float(np.float32(-1e-35)), -0.5, -1.0, 2.5, 70.0, 3e9]


class Folder:
    """The models of one version of a library, and its answers."""

    def __init__(self, library: str, version: str) -> None:
        self.path = MODELS / "trees" / f"{library}-{'.'.join(version.split('.')[:2])}"
        shutil.rmtree(self.path, ignore_errors=True)
        (self.path / "refused").mkdir(parents=True)
        self.cases: list[dict[str, Any]] = []

    def record(self, files: list[str], rows: Any, outputs: Any, options: str = "") -> None:
        frame = pd.DataFrame(rows)
        columns = [column(frame[name]) for name in frame]
        case = {"files": files, "options": options, "columns": columns}
        self.cases.append({**case, "outputs": " ".join(f"{x:.9g}" for x in np.ravel(outputs))})

    def close(self) -> None:
        lines = ",\n".join(json.dumps(case, ensure_ascii=False) for case in self.cases)
        (self.path / "cases.json").write_text(f"[\n{lines}\n]\n", encoding="utf-8")


def column(values: Iterable[Any]) -> str | list[str | None]:
    """Text as a list, and numbers as one string, which keeps NaN and every digit."""
    items = list(values)
    if any(isinstance(item, str) for item in items):
        return [item if isinstance(item, str) else None for item in items]
    return " ".join(repr(float(item)) for item in items)


def table(seed: int) -> tuple[Any, Any]:
    """Two features with gaps, one with many zeros, and one of codes; and a noisy target."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROWS, 4)).round(3)
    x[rng.random(ROWS) < 0.3, 2] = 0
    x[:, 3] = rng.choice([0, 1, 2, 3, 4, 5, 33, 40], ROWS)
    y = x[:, 0] - x[:, 1] * x[:, 2] + (x[:, 2] == 0) + x[:, 3] % 3 + rng.normal(size=ROWS) / 4
    x[:, :2][rng.random((ROWS, 2)) < 0.1] = np.nan
    return x, y - 1


def targets(y: Any) -> dict[str, Any]:
    return {
        "real": y,
        "positive": np.exp(y / 3),
        "unit": 1 / (1 + np.exp(-y)),
        "binary": (y > 0.8).astype(int),
        "classes": np.digitize(y, [-0.5, 1.2]),
        "pair": np.c_[y, 3 - y * y],
        "flags": np.c_[y > 0, np.abs(y) > 1].astype(int),
    }


def probes(x: Any, splits: list[tuple[int, float]], dtype: Any) -> Any:
    """Training rows, rows with an odd value or a gap, and rows on and beside thresholds."""
    rng = np.random.default_rng(len(splits))
    changes = [(feature, np.nan) for feature in range(x.shape[1])]
    changes += [(feature, value) for value in ODD_VALUES for feature in (2, 3)]
    for feature, threshold in splits[:5]:
        on = dtype(threshold)
        beside = [np.nextafter(on, dtype(-np.inf)), np.nextafter(on, dtype(np.inf))]
        changes += [(feature, float(value)) for value in [on, *beside]]
    rows = x[rng.choice(len(x), PROBES + len(changes))]
    for row, (feature, value) in zip(rows, changes, strict=False):
        row[feature] = value
    return rows


def frame(seed: int, towns: list[str]) -> tuple[Any, Any]:
    """A table as pandas users have it. No list of categories is in sorted order."""
    rng = np.random.default_rng(seed)
    town, shop = rng.integers(len(towns), size=ROWS), rng.integers(4, size=ROWS)
    y = np.sin(town * 2) * 2 + shop % 2 + rng.normal(size=ROWS) / 4
    town[rng.random(ROWS) < 0.1] = -1
    columns = {
        "Age in years": (y + rng.normal(size=ROWS) * 2).round(2),
        "town": pd.Categorical.from_codes(town, towns),
        "shop": pd.Categorical.from_codes(shop, [30, -7, 16777217, 16777216]),
    }
    return pd.DataFrame(columns), y


TOWNS = ["Paris", "Bern", "", 'a "b"', "Oslo", "Rome"]
ACCENTED_TOWNS = ["Paris", "Köln", "東京", "Bern", "Oslo", "Amsterdam"]


def xgboost_splits(booster: Any) -> list[tuple[int, float]]:
    model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    return [
        (feature, threshold)
        for tree in model.get("gbtree", model)["model"]["trees"]
        for feature, threshold, left, kind in zip(
            *(tree[key] for key in ("split_indices", "split_conditions")),
            *(tree[key] for key in ("left_children", "split_type")),
            strict=True,
        )
        if left != -1 and kind == 0
    ]


def save_xgboost(folder: Folder, name: str, model: Any, *, both: bool = True) -> list[str]:
    files = [f"{name}.json", f"{name}.ubj"] if both else [f"{name}.json"]
    for file in files:
        model.save_model(folder.path / file)
    return files


def xgboost_case(
    folder: Folder, name: str, target: str, parameters: dict[str, Any], missing: float = np.nan
) -> None:
    x, y = table(1)
    x[np.isnan(x)] = missing
    label, objective = targets(y)[target], parameters.get("objective", "")
    kinds = ["q", "q", "q", "c"] if "max_cat_to_onehot" in parameters else None

    def matrix(rows: Any) -> Any:
        return xgb.DMatrix(rows, missing=missing, feature_types=kinds, enable_categorical=True)

    data = matrix(x)
    data.set_label(label)
    if objective.startswith("rank"):
        data.set_group([20] * (ROWS // 20))
    if objective == "survival:aft":
        data.set_info(label_lower_bound=label, label_upper_bound=label * 1.5)
    common = {"max_depth": 3 if name != objective.replace(":", "_") else 2, "tree_method": "hist"}
    parameters = {**common, "nthread": 1, **parameters}
    if name == "early_stopping":
        watched = matrix(x)
        watched.set_label(np.roll(label, 1))
        stop = {"evals": [(watched, "held")], "early_stopping_rounds": 2, "verbose_eval": False}
        booster = xgb.train(parameters, data, 20, **stop)
        iterations = booster.best_iteration + 1
        assert iterations < booster.num_boosted_rounds()
    else:
        booster, iterations = xgb.train(parameters, data, 3), 3
    rows = probes(x, xgboost_splits(booster), np.float32)
    files = save_xgboost(folder, name, booster, both=name != objective.replace(":", "_"))
    if objective == "multi:softmax":
        # XGBoost gives only the winner for this objective; the same trees give the probabilities.
        booster.set_param({"objective": "multi:softprob"})
    outputs = booster.predict(matrix(rows), iteration_range=(0, iterations))
    folder.record(files, rows, outputs, "" if np.isnan(missing) else f"missing={missing}")


def xgboost_objectives(folder: Folder) -> None:
    objectives = {
        "real": ["reg:squarederror", "reg:pseudohubererror", "reg:absoluteerror"],
        "positive": [
            *("reg:squaredlogerror", "reg:gamma", "reg:tweedie", "count:poisson"),
            *("survival:cox", "survival:aft"),
        ],
        "unit": ["reg:logistic"],
        "binary": [
            *("binary:logistic", "binary:logitraw", "binary:hinge"),
            *("rank:pairwise", "rank:ndcg", "rank:map"),
        ],
        "classes": ["multi:softprob", "multi:softmax"],
    }
    for target, names in objectives.items():
        for objective in names:
            # Old versions start from 0.5, which hides a wrong link.
            extra: dict[str, Any] = {} if XGBOOST_VERSION >= (3, 1) else {"base_score": 0.2}
            extra |= {"num_class": 3} if target == "classes" else {}
            name = objective.replace(":", "_")
            xgboost_case(folder, name, target, {"objective": objective, **extra})


def xgboost_structures(folder: Folder) -> None:
    classes = {"objective": "multi:softprob", "num_class": 3, "max_depth": 2}
    forest = {"num_parallel_tree": 2, "subsample": 0.7}
    cases: dict[str, tuple[str, dict[str, Any]]] = {
        "forest": ("real", forest),
        "dart": ("real", {"booster": "dart", "rate_drop": 0.5, "one_drop": 1}),
        "early_stopping": ("classes", {**classes, **forest, "max_depth": 1}),
        "pruned": ("real", {"tree_method": "exact", "gamma": 25, "max_depth": 4}),
        "one_hot": ("real", {"max_cat_to_onehot": 100}),
        "partition": ("real", {"max_cat_to_onehot": 1}),
        "two_targets": ("pair", {"max_depth": 2}),
        "two_flags": ("flags", {"objective": "binary:logistic", "max_depth": 1}),
    }
    if XGBOOST_VERSION >= (2, 0):
        vectors = {"multi_strategy": "multi_output_tree"}
        quantiles = {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}
        cases["quantiles"] = ("real", {**quantiles, "max_depth": 2})
        cases["vector_leaves"] = ("pair", vectors)
        cases["vector_classes"] = ("classes", {**classes, **vectors})
    for name, (target, parameters) in cases.items():
        xgboost_case(folder, name, target, parameters)
    xgboost_case(folder, "sentinel", "real", {}, missing=-999.0)


def xgboost_estimators(folder: Folder) -> None:
    small = {"max_depth": 3, "n_jobs": 1, "tree_method": "hist"}
    x, y = table(2)
    if XGBOOST_VERSION < (2, 0):
        x[np.isnan(x)] = -999
        model = xgb.XGBRegressor(n_estimators=3, missing=-999, **small).fit(x, y)
        # Recent scikit-learn no longer sets this, and old XGBoost saves it.
        model._estimator_type = "regressor"
        folder.record(save_xgboost(folder, "saved_missing", model), x[:60], model.predict(x[:60]))
    if XGBOOST_VERSION < (3, 1):
        return
    model = xgb.XGBRegressor(n_estimators=20, early_stopping_rounds=2, **small)
    model.fit(x, y, eval_set=[(x, y / 2)], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    folder.record(save_xgboost(folder, "estimator", model), x[:40], model.predict(x[:40]))

    for name, towns in [("named", TOWNS), ("accented", ACCENTED_TOWNS)]:
        data, y = frame(3, towns)
        if name == "accented":
            data["shop"] = data["shop"].cat.rename_categories(np.array([9, 200, 255, 0], np.uint8))
        model = xgb.XGBRegressor(n_estimators=4, enable_categorical=True, **small).fit(data, y)
        # The file does not hold the last of the accented names.
        rows = data[data["town"] != "Amsterdam"][:60]
        folder.record(save_xgboost(folder, name, model), rows, model.predict(rows))


def xgboost_refused(folder: Folder) -> None:
    x, y = table(4)
    data, refused = xgb.DMatrix(x, y), folder.path / "refused"
    booster = xgb.train({"max_depth": 1, "nthread": 1}, data, 1)
    if XGBOOST_VERSION < (3, 1):
        (refused / "old.bin").write_bytes(booster.save_raw("deprecated"))
        return
    xgb.train({"booster": "gblinear", "nthread": 1}, data, 1).save_model(refused / "linear.json")
    booster.dump_model(refused / "dump.json", dump_format="json")
    booster.dump_model(refused / "dump.txt")
    (refused / "config.json").write_text(booster.save_config())


LIGHTGBM_SMALL = {"num_leaves": 6, "min_data_in_leaf": 5, "verbose": -1, "num_threads": 1}


def lightgbm_splits(node: dict[str, Any]) -> list[tuple[int, float]]:
    if "threshold" not in node:
        return []
    own = [(node["split_feature"], node["threshold"])] if node["decision_type"] == "<=" else []
    return own + lightgbm_splits(node["left_child"]) + lightgbm_splits(node["right_child"])


def squared_error(scores: Any, data: Any) -> tuple[Any, Any]:
    return scores - data.get_label(), np.ones_like(scores)


def lightgbm_cases(folder: Folder) -> None:
    classes, bagging = {"num_class": 3, "num_leaves": 3}, {"bagging_freq": 1, "subsample": 0.6}
    objectives = {
        "real": ["regression", "regression_l1", "huber", "fair", "quantile", "mape"],
        "positive": ["poisson", "gamma", "tweedie"],
        "unit": ["cross_entropy", "cross_entropy_lambda"],
        "binary": ["binary", "lambdarank", "rank_xendcg"],
    }
    cases: dict[str, tuple[str, dict[str, Any]]] = {
        name: (target, {"objective": name})
        for target, names in objectives.items()
        for name in names
    }
    cases |= {
        "multiclass": ("classes", {"objective": "multiclass", **classes}),
        "multiclassova": ("classes", {"objective": "multiclassova", "sigmoid": 1.5, **classes}),
        "steep_binary": ("binary", {"objective": "binary", "sigmoid": 2.5}),
        "sqrt": ("real", {"reg_sqrt": True}),
        "sqrt_huber": ("real", {"objective": "huber", "reg_sqrt": True}),
        "custom": ("real", {"objective": squared_error}),
        "dart": ("real", {"boosting": "dart", "drop_rate": 0.9, "skip_drop": 0}),
        "forest": ("binary", {"objective": "binary", "boosting": "rf", **bagging}),
        "forest_classes": (
            "classes",
            {"objective": "multiclass", "boosting": "rf", **classes, **bagging},
        ),
        "zero_as_missing": ("real", {"zero_as_missing": True, "num_leaves": 20}),
        "no_missing": ("real", {"use_missing": False, "num_leaves": 20}),
        "codes": ("real", {"num_leaves": 12, "min_data_per_group": 5}),
        "one_leaf": ("real", {"min_gain_to_split": 1e9}),
        "large": ("real", {"num_leaves": 300, "min_data_in_leaf": 1, "min_data_in_bin": 1}),
    }
    x, y = table(5)
    for name, (target, parameters) in cases.items():
        group = [20] * (ROWS // 20) if "rank" in name else None
        categorical: Any = [3] if name == "codes" else "auto"
        data = lgb.Dataset(x, targets(y)[target], group=group, categorical_feature=categorical)
        booster = lgb.train(LIGHTGBM_SMALL | parameters, data, 1 if name == "large" else 3)
        rows = probes(
            x, lightgbm_splits(booster.dump_model()["tree_info"][0]["tree_structure"]), np.float64
        )
        booster.save_model(folder.path / f"{name}.txt")
        folder.record([f"{name}.txt"], rows, booster.predict(rows))


def lightgbm_frames(folder: Folder) -> None:
    parameters = LIGHTGBM_SMALL | {"min_data_per_group": 5, "num_leaves": 10}
    for name in ["named", "ordered", "declared", "refused/unclear"]:
        data, y = frame(6, ACCENTED_TOWNS)
        categorical: Any = "auto"
        if name in ("ordered", "refused/unclear"):
            data["shop"] = data["shop"].cat.as_ordered()
        if name == "refused/unclear":
            data["flag"] = (y > 0).astype(int)
        if name == "declared":
            data.insert(0, "code", np.digitize(y, [-1, 1]) * 20)
            categorical = ["code", "town", "shop"]
        booster = lgb.train(parameters, lgb.Dataset(data, y, categorical_feature=categorical), 3)
        booster.save_model(folder.path / f"{name}.txt")
        if not name.startswith("refused"):
            rows = data[:60].copy()
            # The same names in another order, with one that the model has not seen.
            rows["town"] = pd.Categorical(["Lima", *rows["town"][1:]])
            rows["shop"] = pd.Categorical([*rows["shop"][:-1], 1])
            folder.record([f"{name}.txt"], rows, booster.predict(rows))

    x, y = table(7)
    linear = lgb.train(LIGHTGBM_SMALL | {"linear_tree": True}, lgb.Dataset(x, y), 2)
    linear.save_model(folder.path / "refused" / "linear.txt")
    stump = lgb.train(LIGHTGBM_SMALL | {"num_leaves": 2}, lgb.Dataset(x, y), 1)
    (folder.path / "refused" / "dump.json").write_text(json.dumps(stump.dump_model()))


def diabetes() -> None:
    """The examples, on the named columns of the table that train.py writes."""
    data = pq.read_table(MODELS / "data" / "diabetes.parquet").to_pandas()
    x, y = data.drop(columns=["id", "features", "target"]), data["target"]
    train, test = train_test_split(list(range(len(x))), test_size=0.25, random_state=0)
    common = {"n_estimators": 40, "learning_rate": 0.08, "n_jobs": 1}
    first = xgb.XGBRegressor(max_depth=2, **common).fit(x.iloc[train], y.iloc[train])
    second = lgb.LGBMRegressor(num_leaves=4, verbose=-1, **common).fit(x.iloc[train], y.iloc[train])
    first.save_model(MODELS / "diabetes_xgboost.json")
    second.booster_.save_model(MODELS / "diabetes_lightgbm.txt")
    for name, model in [("diabetes_xgboost", first), ("diabetes_lightgbm", second)]:
        outputs = np.asarray(model.predict(x))
        vectors = pa.array(outputs[:, None].tolist(), pa.list_(pa.float32()))
        expected = pa.table({"id": pa.array(data["id"], pa.int64()), "outputs": vectors})
        pq.write_table(expected, MODELS / "expected" / f"{name}.parquet")
        print(f"{name}: R2 {r2_score(y[test], outputs[test]):.3f} on {len(test)} held-out rows")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--xgboost-only", action="store_true")
    only_xgboost = parser.parse_args().xgboost_only
    warnings.simplefilter("ignore", UserWarning)

    folder = Folder("xgboost", xgb.__version__)
    for write in (xgboost_objectives, xgboost_structures, xgboost_estimators, xgboost_refused):
        write(folder)
    folder.close()
    if not only_xgboost:
        folder = Folder("lightgbm", lgb.__version__)
        lightgbm_cases(folder)
        lightgbm_frames(folder)
        folder.close()
        diabetes()


if __name__ == "__main__":
    main()
