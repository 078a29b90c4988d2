"""Small XGBoost models, with the installed version's answers."""

import json
from typing import Any

import numpy as np
import xgboost as xgb
from trees_data import ACCENTED_TOWNS, ROWS, TOWNS, Folder, frame, probes, table, targets

XGBOOST_VERSION = tuple(int(part) for part in xgb.__version__.split(".")[:2])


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

    data, y = frame(3, TOWNS)
    model = xgb.XGBRegressor(n_estimators=2, enable_categorical=True, missing=0, **small)
    files = save_xgboost(folder, "named_sentinel", model.fit(data, y), both=False)
    folder.record(files, data[:40], model.predict(data[:40]), "missing=0")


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


def xgboost_stumps(folder: Folder) -> None:
    """`x < 0.671 ? 10 : 20`, and leaves of 0 under each spelling of a base score of 0.2."""
    if XGBOOST_VERSION < (3, 1):
        return
    data = xgb.DMatrix(np.c_[[0.0, 1.0] * 10], [0, 1] * 10)
    rows = np.c_[[0.671, 0.6709999, np.nan]]
    for name, objective, base, leaves in [
        ("stump", "reg:squarederror", "[0E0]", [10.0, 20.0]),
        ("stump_base", "binary:logistic", "2E-1", [0.0, 0.0]),
        ("stump_base_list", "binary:logistic", "[2E-1]", [0.0, 0.0]),
        ("stump_base_count", "count:poisson", "[2E-1]", [0.0, 0.0]),
    ]:
        trained = xgb.train({"objective": objective, "max_depth": 1, "nthread": 1}, data, 1)
        model = json.loads(trained.save_raw("json"))
        model["learner"]["learner_model_param"]["base_score"] = base
        tree = model["learner"]["gradient_booster"]["model"]["trees"][0]
        tree |= {"split_conditions": [0.671, *leaves], "default_left": [1, 0, 0]}
        file = folder.path / f"{name}.json"
        file.write_text(json.dumps(model, separators=(",", ":")))
        folder.record([file.name], rows, xgb.Booster(model_file=file).predict(xgb.DMatrix(rows)))


def write_xgboost() -> None:
    folder = Folder("xgboost", xgb.__version__)
    xgboost_objectives(folder)
    xgboost_structures(folder)
    xgboost_estimators(folder)
    xgboost_stumps(folder)
    xgboost_refused(folder)
    folder.close()
