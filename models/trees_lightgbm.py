"""Small LightGBM models, with that library's answers."""

import json
import re
import sys
from pathlib import Path
from typing import Any

import lightgbm as lgb
import numpy as np
import pandas as pd
from trees_data import ACCENTED_TOWNS, ROWS, Folder, frame, minor_version, probes, table, targets

LIGHTGBM_VERSION = minor_version(lgb.__version__)
LIGHTGBM_SMALL = {"num_leaves": 6, "min_data_in_leaf": 5, "verbose": -1, "num_threads": 1}


def lightgbm_splits(node: dict[str, Any]) -> list[tuple[int, float]]:
    if "threshold" not in node:
        return []
    own = [(node["split_feature"], node["threshold"])] if node["decision_type"] == "<=" else []
    return own + lightgbm_splits(node["left_child"]) + lightgbm_splits(node["right_child"])


def squared_error(scores: Any, data: Any) -> tuple[Any, Any]:
    return scores - data.get_label(), np.ones_like(scores)


def train(parameters: dict[str, Any], data: Any, rounds: int, **arguments: Any) -> Any:
    if LIGHTGBM_VERSION < (4, 0) and callable(parameters.get("objective")):
        arguments["fobj"], parameters = parameters["objective"], parameters | {"objective": "none"}
    return lgb.train(LIGHTGBM_SMALL | parameters, data, rounds, **arguments)


def save(folder: Folder, name: str, booster: Any) -> list[str]:
    booster.save_model(str(folder.path / f"{name}.txt"))
    return [f"{name}.txt"]


def lightgbm_cases(folder: Folder) -> None:
    classes = {"num_class": 3, "num_leaves": 3}
    bagging = {"bagging_freq": 1, "bagging_fraction": 0.6, "feature_fraction": 0.9}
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
        "forest_regression": ("real", {"boosting": "rf", **bagging}),
        "forest": ("binary", {"objective": "binary", "boosting": "rf", **bagging}),
        "forest_classes": (
            "classes",
            {"objective": "multiclass", "boosting": "rf", **classes, **bagging},
        ),
        "zero_as_missing": ("real", {"zero_as_missing": True, "num_leaves": 20}),
        "no_missing": ("real", {"use_missing": False, "num_leaves": 20}),
        "codes": ("real", {"num_leaves": 12, "min_data_per_group": 5}),
        "monotone": ("real", {"monotone_constraints": [1, 0, 0, 0]}),
        "one_leaf": ("real", {"min_gain_to_split": 1e9}),
        "large": ("real", {"num_leaves": 300, "min_data_in_leaf": 1, "min_data_in_bin": 1}),
    }
    if LIGHTGBM_VERSION < (3, 0):
        del cases["rank_xendcg"]
    if LIGHTGBM_VERSION < (2, 3):
        for name, old in [("cross_entropy", "xentropy"), ("cross_entropy_lambda", "xentlambda")]:
            cases[name] = ("unit", {"objective": old})
    if LIGHTGBM_VERSION < (2, 2):
        del cases["forest_classes"]
    x, y = table(5)
    for name, (target, parameters) in cases.items():
        group = [20] * (ROWS // 20) if "rank" in name else None
        categorical: Any = [3] if name == "codes" else "auto"
        data = lgb.Dataset(x, targets(y)[target], group=group, categorical_feature=categorical)
        booster = train(parameters, data, 1 if name == "large" else 3)
        first = booster.dump_model()["tree_info"][:1]
        splits = lightgbm_splits(first[0]["tree_structure"]) if first else []
        rows = probes(x, splits, np.float64)
        if LIGHTGBM_VERSION == (2, 2) and name in ("forest", "forest_classes"):
            save(folder, f"refused/{name}", booster)
        else:
            folder.record(save(folder, name, booster), rows, booster.predict(rows))

    data = lgb.Dataset(x, y)
    stop = [lgb.early_stopping(2, verbose=False)]
    watched = [lgb.Dataset(x, y / 4, reference=data)]
    quiet = {"verbose_eval": False} if LIGHTGBM_VERSION < (4, 0) else {}
    booster = train({"metric": "l2"}, data, 20, valid_sets=watched, callbacks=stop, **quiet)
    assert 0 < booster.best_iteration < 18
    folder.record(save(folder, "early_stopping", booster), x[:40], booster.predict(x[:40]))


def lightgbm_frames(folder: Folder) -> None:
    parameters = {"min_data_per_group": 5, "num_leaves": 10}
    for name in ["named", "ordered", "declared", "unclear"]:
        data, y = frame(6, ACCENTED_TOWNS)
        if LIGHTGBM_VERSION < (3, 0):
            data = data.rename(columns={"Age in years": "age"})
        categorical: Any = "auto"
        if name in ("ordered", "unclear"):
            data["shop"] = data["shop"].cat.as_ordered()
        if name == "unclear":
            data["flag"] = (y > 0).astype(int)
        if name == "declared":
            data.insert(0, "code", np.digitize(y, [-1, 1]) * 20)
            categorical = ["code", "town", "shop"]
        booster = train(parameters, lgb.Dataset(data, y, categorical_feature=categorical), 3)
        rows = data[:60].copy()
        # The same names in another order, with one that the model has not seen.
        rows["town"] = pd.Categorical(["Lima", *rows["town"][1:]])
        rows["shop"] = pd.Categorical([*rows["shop"][:-1], 1])
        options = "categories=town,shop" if name == "unclear" else ""
        folder.record(save(folder, name, booster), rows, booster.predict(rows), options)


def lightgbm_unscored(folder: Folder) -> None:
    x, y = table(7)
    if LIGHTGBM_VERSION >= (3, 2):
        save(folder, "unscored-linear", train({"linear_tree": True}, lgb.Dataset(x, y), 2))
    stump = train({"num_leaves": 2}, lgb.Dataset(x, y), 1)
    (folder.path / "refused" / "dump.json").write_text(json.dumps(stump.dump_model()))


def lightgbm_stumps(folder: Folder) -> None:
    """`x <= threshold ? 10 : 20` with the default on the left, under each type of missing value."""
    data = lgb.Dataset(np.c_[[0.0, 1.0] * 10], np.array([0, 1] * 10))
    trained = train({}, data, 1).model_to_string()
    rows = np.c_[[np.nan, 0, -1, 16777216, 16777217]]
    for name, threshold, kind in [
        ("stump_none", -1, 2),
        ("stump_zero", -1, 6),
        ("stump_nan", -1, 10),
        ("stump", 16777216.5, 2),
    ]:
        text = re.sub("tree_sizes=.*\n", "", trained)
        lines = {"threshold": threshold, "decision_type": kind, "leaf_value": "10 20"}
        for key, value in lines.items():
            text = re.sub(f"\n{key}=.*", f"\n{key}={value}", text)
        booster = lgb.Booster(model_str=text)
        folder.record(save(folder, name, booster), rows, booster.predict(rows))


def write_lightgbm(parent: Path) -> None:
    folder = Folder(parent, "lightgbm", lgb.__version__)
    lightgbm_cases(folder)
    lightgbm_frames(folder)
    lightgbm_unscored(folder)
    if LIGHTGBM_VERSION >= (4, 0):
        lightgbm_stumps(folder)
    folder.close()


if __name__ == "__main__":
    write_lightgbm(Path(sys.argv[1]))
