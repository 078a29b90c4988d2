"""Small XGBoost models, with the installed version's answers."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost as xgb
from trees_data import (
    ACCENTED_TOWNS,
    ROWS,
    TOWNS,
    Folder,
    frame,
    minor_version,
    probes,
    table,
    targets,
)

XGBOOST_VERSION = minor_version(xgb.__version__)
# The version that first has each case, where that is not 1.0.
SINCE = {
    # Earlier versions save these two, and then cannot load them.
    "pruned": (1, 1),
    "tiny_base": (1, 2),
    "survival_aft": (1, 1),
    "reg_pseudohubererror": (1, 2),
    "one_hot": (1, 6),
    "partition": (1, 6),
    "two_targets": (1, 6),
    "two_flags": (1, 6),
    "reg_absoluteerror": (1, 7),
    "quantiles": (2, 0),
    "vector_leaves": (2, 0),
    "vector_classes": (2, 0),
    "unbiased_rank": (2, 0),
    "expectiles": (3, 3),
    "one_expectile": (3, 3),
}
SMALL = {"max_depth": 3, "tree_method": "hist", "nthread": 1, "verbosity": 0}
FOREST = {"num_parallel_tree": 2, "subsample": 0.7}


def xgboost_splits(file: Path) -> list[tuple[int, float]]:
    model = json.loads(file.read_text())["learner"]["gradient_booster"]
    return [
        (tree["split_indices"][node], tree["split_conditions"][node])
        for tree in model.get("gbtree", model)["model"]["trees"]
        for node, left in enumerate(tree["left_children"])
        if left != -1 and not ("split_type" in tree and tree["split_type"][node])
    ]


def save_xgboost(folder: Folder, name: str, model: Any, *, both: bool = True) -> list[str]:
    files = [f"{name}.json", f"{name}.ubj"][: 2 if both and XGBOOST_VERSION >= (1, 6) else 1]
    for file in files:
        model.save_model(str(folder.path / file))
    return files


def load_xgboost(folder: Folder, file: str) -> Any:
    return xgb.Booster({"nthread": 1, "verbosity": 0}, model_file=str(folder.path / file))


def xgboost_case(
    folder: Folder, name: str, target: str, parameters: dict[str, Any], missing: float = np.nan
) -> None:
    if SINCE.get(name, (1, 0)) > XGBOOST_VERSION:
        return
    x, y = table(1)
    x[np.isnan(x)] = missing
    label, objective = targets(y)[target], parameters.get("objective", "")
    kinds: Any = {}
    if "max_cat_to_onehot" in parameters:
        kinds = {"feature_types": ["q", "q", "q", "c"], "enable_categorical": True}
    data = xgb.DMatrix(x, label, missing=missing, **kinds)
    if objective.startswith("rank"):
        data.set_group([20] * (ROWS // 20))
    if objective == "survival:aft":
        data.set_float_info("label_lower_bound", label)
        data.set_float_info("label_upper_bound", label * 1.5)
    is_plain = name == objective.replace(":", "_")
    booster = xgb.train(SMALL | {"max_depth": 2 if is_plain else 3} | parameters, data, 3)
    files = save_xgboost(folder, name, booster, both=not is_plain)
    rows = probes(x, xgboost_splits(folder.path / files[0]), np.float32)
    booster, matrix = load_xgboost(folder, files[0]), xgb.DMatrix(rows, missing=missing, **kinds)
    outputs = booster.predict(matrix, output_margin=objective == "multi:softmax")
    if objective == "multi:softmax":
        # XGBoost gives only the winner for this objective, and we give the probabilities.
        outputs = np.exp(outputs) / np.exp(outputs).sum(axis=1, keepdims=True)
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
    vectors = {"multi_strategy": "multi_output_tree"}
    # These quantiles are close enough to cross.
    quantiles = {"objective": "reg:quantileerror", "quantile_alpha": [0.4, 0.45, 0.5, 0.55]}
    expectiles = {"objective": "reg:expectileerror", "expectile_alpha": [0.1, 0.5, 0.9]}
    cases: dict[str, tuple[str, dict[str, Any]]] = {
        "forest": ("real", FOREST),
        "dart": ("real", {"booster": "dart", "rate_drop": 0.5, "one_drop": 1}),
        "pruned": ("real", {"tree_method": "exact", "gamma": 25, "max_depth": 4}),
        "one_hot": ("real", {"max_cat_to_onehot": 100}),
        "partition": ("real", {"max_cat_to_onehot": 1}),
        "two_targets": ("pair", {"max_depth": 2}),
        "two_flags": ("flags", {"objective": "binary:logistic", "max_depth": 1}),
        "quantiles": ("real", {**quantiles, "max_depth": 2}),
        "expectiles": ("real", {**expectiles, "max_depth": 2}),
        "one_expectile": ("real", {**expectiles, "expectile_alpha": 0.8}),
        "vector_leaves": ("pair", vectors),
        "vector_classes": ("classes", {**classes, **vectors}),
        "unbiased_rank": ("binary", {"objective": "rank:ndcg", "lambdarank_unbiased": True}),
        "tiny_base": ("binary", {"objective": "binary:logistic", "base_score": 1e-8}),
    }
    for name, (target, parameters) in cases.items():
        xgboost_case(folder, name, target, parameters)
    xgboost_case(folder, "sentinel", "real", {}, missing=-999.0)


def xgboost_early_stopping(folder: Folder) -> None:
    x, y = table(1)
    classes = {"objective": "multi:softprob", "num_class": 3, "max_depth": 1}
    for name, label, parameters in [
        ("early_stopping", targets(y)["classes"], SMALL | FOREST | classes),
        ("early_stopping_regression", y, SMALL | FOREST),
    ]:
        data, rows = xgb.DMatrix(x, label), xgb.DMatrix(x[:40])
        watched = [(xgb.DMatrix(x, np.where(np.arange(ROWS) % 4, label[::-1], label)), "held")]
        stop: Any = {"evals": watched, "early_stopping_rounds": 2, "verbose_eval": False}
        booster = xgb.train(parameters, data, 20, **stop)
        files, rounds = save_xgboost(folder, name, booster), booster.best_iteration + 1
        assert rounds < 18
        first: Any = {"iteration_range": (0, rounds)}
        if XGBOOST_VERSION < (1, 4):
            first = {"ntree_limit": booster.best_ntree_limit}
        every, best = load_xgboost(folder, files[0]).predict(rows), booster.predict(rows, **first)
        if XGBOOST_VERSION < (1, 4) and name == "early_stopping_regression":
            # The file does not show how many trees a round has.
            folder.record(files, x[:40], every, "trees=all", best=best.tolist())
        else:
            folder.record(files, x[:40], every, "trees=all")
            folder.record(files, x[:40], best, "trees=best")


def xgboost_estimators(folder: Folder) -> None:
    small: Any = {"max_depth": 3, "n_jobs": 1, "tree_method": "hist", "verbosity": 0}
    x, y = table(2)
    model: Any = xgb.XGBRFRegressor(n_estimators=3, **small).fit(x, y)
    folder.record(save_xgboost(folder, "random_forest", model), x[:40], model.predict(x[:40]))

    stop: Any = {"early_stopping_rounds": 2}
    made = stop if XGBOOST_VERSION >= (1, 6) else {}
    fitted = {} if made else stop
    model = xgb.XGBRegressor(n_estimators=20, **small, **made, **FOREST)
    model.fit(x, y, eval_set=[(x, y / 2)], verbose=False, **fitted)
    assert model.best_iteration < 17
    folder.record(save_xgboost(folder, "estimator", model), x[:40], model.predict(x[:40]))

    if XGBOOST_VERSION < (1, 6):
        for name, names in [
            ("text_labels", ["low", "mid", "é"]),
            ("float_labels", [5.0, 7.0, 9.0]),
        ]:
            model = xgb.XGBClassifier(n_estimators=2, **small)
            model.fit(x, np.array(names)[targets(y)["classes"]])
            files, labels = save_xgboost(folder, name, model), model.predict(x[:40]).tolist()
            folder.record(files, x[:40], model.predict_proba(x[:40]), labels=labels)
    if XGBOOST_VERSION < (2, 0):
        x[np.isnan(x)] = -999
        model = xgb.XGBRegressor(n_estimators=3, missing=-999, **small).fit(x, y)
        folder.record(save_xgboost(folder, "saved_missing", model), x[:60], model.predict(x[:60]))


def xgboost_category_names(folder: Folder) -> None:
    small: Any = {"max_depth": 3, "n_jobs": 1, "tree_method": "hist"}
    for name, towns in [("named", TOWNS), ("accented", ACCENTED_TOWNS)]:
        data, y = frame(3, towns)
        if name == "accented":
            data["shop"] = data["shop"].cat.rename_categories(np.array([9, 200, 255, 0], np.uint8))
        model = xgb.XGBRegressor(n_estimators=4, enable_categorical=True, **small).fit(data, y)
        # Before version 3.4, the file does not hold the last of the accented names.
        rows = (data[data["town"] != "Amsterdam"] if XGBOOST_VERSION < (3, 4) else data)[:60]
        folder.record(save_xgboost(folder, name, model), rows, model.predict(rows))

    data, y = frame(3, TOWNS)
    model = xgb.XGBRegressor(n_estimators=2, enable_categorical=True, missing=0, **small)
    files = save_xgboost(folder, "named_sentinel", model.fit(data, y), both=False)
    folder.record(files, data[:40], model.predict(data[:40]), "missing=0")

    # Only the environments of these versions have pyarrow.
    import pyarrow as pa

    towns = ["Bern", "Genève", "Zug"]
    data, y = frame(3, towns)
    known = data["town"].notna().to_numpy()
    rows = pd.DataFrame({"town": data["town"][known]})
    arrow = pa.table({"town": pa.array(rows["town"].astype(str)).dictionary_encode()})
    matrix = xgb.DMatrix(arrow, y[known], enable_categorical=True)
    booster = xgb.train(SMALL, matrix, 2)
    folder.record(
        save_xgboost(folder, "from_arrow", booster), rows[:40], booster.predict(matrix)[:40]
    )


def xgboost_unscored(folder: Folder) -> None:
    x, y = table(4)
    data, refused = xgb.DMatrix(x, y), folder.path / "refused"
    booster = xgb.train({"max_depth": 1, "nthread": 1}, data, 1)
    if XGBOOST_VERSION < (3, 1):
        old = booster.save_raw("deprecated") if XGBOOST_VERSION >= (1, 6) else booster.save_raw()
        (refused / "old.bin").write_bytes(old)
    linear = xgb.train({"booster": "gblinear", "nthread": 1}, data, 1)
    linear.save_model(str(folder.path / "unscored-linear.json"))
    booster.dump_model(str(refused / "dump.json"), dump_format="json")
    booster.dump_model(str(refused / "dump.txt"))
    (refused / "config.json").write_text(booster.save_config())


def xgboost_stumps(folder: Folder) -> None:
    """`x < 0.671 ? 10 : 20`, and leaves of 0 under each spelling of a base score of 0.2."""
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


def xgboost_first_categories(folder: Folder) -> None:
    """Version 1.5 trains on categories only on a GPU, so a split of a plain model is edited."""
    model = json.loads((folder.path / "reg_squarederror.json").read_text())
    tree = model["learner"]["gradient_booster"]["model"]["trees"][0]
    tree["split_type"][0], tree["split_indices"][0] = 1, 3
    tree["categories"], tree["categories_sizes"] = [0, 2, 33], [3]
    tree["categories_nodes"] = tree["categories_segments"] = [0]
    (folder.path / "partition.json").write_text(json.dumps(model, separators=(",", ":")))
    rows = probes(table(1)[0], [], np.float32)
    outputs = load_xgboost(folder, "partition.json").predict(xgb.DMatrix(rows))
    folder.record(["partition.json"], rows, outputs)


def write_xgboost(parent: Path) -> None:
    folder = Folder(parent, "xgboost", xgb.__version__)
    xgboost_objectives(folder)
    xgboost_structures(folder)
    xgboost_early_stopping(folder)
    xgboost_estimators(folder)
    xgboost_unscored(folder)
    if XGBOOST_VERSION == (1, 5):
        xgboost_first_categories(folder)
    if XGBOOST_VERSION >= (3, 1):
        xgboost_category_names(folder)
        xgboost_stumps(folder)
    folder.close()


if __name__ == "__main__":
    write_xgboost(Path(sys.argv[1]))
