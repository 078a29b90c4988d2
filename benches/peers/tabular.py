"""Other models that people train on tables, each against its library or ONNX Runtime."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import skl2onnx
import skops.io
import torch
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from . import trees
from .runtimes import by_onnxruntime
from .scoring import best_way, scorer
from .setup import Setup, average
from .timing import Floats, Run, race, report
from .workloads import as_table, random_rows


def compare(
    setup: Setup, work: str, model: Path, table: pa.Table, peers: Mapping[str, Run]
) -> bool:
    """The features are the table's columns other than `id`."""
    features = ", ".join(name for name in table.column_names if name != "id")
    call = f"predict_value('{model}', {features})"
    with setup.session(t=table) as session:
        times = race({"dfpredict": average(session, call, "t"), **peers}, setup.rounds, 1e-5)
    return report(f"{work}, {len(table):,} rows", times, [*peers], 1.0)


def exported(setup: Setup, model: object, example: object, **options: object) -> Path:
    file = setup.folder / "model.onnx"
    file.write_bytes(skl2onnx.to_onnx(model, example, **options).SerializeToString())
    return file


def onnx_peer(setup: Setup, model: Path, rows: Floats) -> dict[str, Run]:
    load = partial(scorer, partial(by_onnxruntime, model.read_bytes()))
    return dict([best_way("ONNX Runtime", load, rows, setup.threads)])


def logistic(setup: Setup) -> bool:
    """NumPy is given the rows as a matrix."""
    rows, seen = random_rows(setup.rows or 2_000_000, 32), random_rows(5000, 32)
    model = LogisticRegression(C=0.01).fit(seen, seen.sum(axis=1) > 0)
    weights, bias = model.coef_[0].astype(np.float32), np.float32(model.intercept_[0])
    peers: dict[str, Run] = {"NumPy": lambda: expit(rows @ weights + bias).mean(dtype=np.float64)}
    return compare(
        setup,
        "Logistic regression on 32 columns",
        exported(setup, model, seen[:1]),
        as_table(rows, True),
        peers,
    )


def network_in_f64(setup: Setup) -> bool:
    rows, seen = (
        random_rows(setup.rows or 500_000, 32).astype(float),
        random_rows(5000, 32).astype(float),
    )
    model = MLPRegressor(hidden_layer_sizes=(64, 32), random_state=0).fit(
        seen, 5 + np.sin(seen).sum(axis=1) / 5
    )
    file = exported(
        setup,
        model,
        seen[:1],
        initial_types=[("x", skl2onnx.common.data_types.DoubleTensorType([None, 32]))],
    )
    return compare(
        setup,
        "scikit-learn's 32-64-32-1 in float64",
        file,
        as_table(rows),
        onnx_peer(setup, file, rows),
    )


def one_hot(setup: Setup, is_forest: bool) -> bool:
    def frame(count: int) -> pd.DataFrame:
        shops = np.random.default_rng(count).integers(5000, size=count)
        return pd.DataFrame(random_rows(count, 4), columns=[*"abcd"]).assign(
            shop=[f"shop {code}" for code in shops]
        )

    seen, rows = frame(30_000), frame(setup.rows or 200_000)
    columns = make_column_transformer(
        ("passthrough", [*"abcd"]), (OneHotEncoder(handle_unknown="ignore"), ["shop"])
    )
    last = (
        RandomForestRegressor(30, max_depth=12, n_jobs=setup.threads, random_state=0)
        if is_forest
        else Ridge()
    )
    model = make_pipeline(columns, last).fit(
        seen, 5 + seen["a"] + np.sin(seen["shop"].factorize()[0])
    )
    work = (
        f"A one-hot encoding of 5,000 levels, then {'a forest' if is_forest else 'a linear model'}"
    )
    peers: dict[str, Run] = {"scikit-learn": lambda: model.predict(rows).mean(dtype=np.float64)}
    return compare(setup, work, exported(setup, model, seen[:1]), pa.Table.from_pandas(rows), peers)


class Attention(torch.nn.Module):
    """Each of 16 features is a token of 32 values, and two transformer layers mix them."""

    def __init__(self) -> None:
        super().__init__()
        self.scale, self.shift = (torch.nn.Parameter(torch.randn(16, 32)) for _ in range(2))
        layers = [torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True) for _ in range(2)]
        self.layers, self.head = torch.nn.Sequential(*layers), torch.nn.Linear(32, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return 5 + self.head(self.layers(x[:, :, None] * self.scale + self.shift).mean(1))


def attention(setup: Setup) -> bool:
    torch.manual_seed(0)
    rows, file = random_rows(setup.rows or 20_000, 16), setup.folder / "attention.onnx"
    options = {"dynamic_shapes": [{0: "rows"}], "external_data": False, "verbose": False}
    torch.onnx.export(Attention().eval(), (torch.randn(3, 16),), file, input_names=["x"], **options)
    return compare(
        setup, "Attention over 16 features", file, as_table(rows), onnx_peer(setup, file, rows)
    )


def trees_on_list(setup: Setup) -> bool:
    model, rows = (
        trees.xgboost_model(setup.folder, setup.threads, 768),
        random_rows(setup.rows or 100_000, 768),
    )
    peers: dict[str, Run] = {"XGBoost": partial(trees.mean, model.score, rows, len(rows))}
    return compare(setup, "XGBoost on a list of 768 values", model.file, as_table(rows), peers)


def many_levels(setup: Setup) -> bool:
    def features(count: int) -> Floats:
        rows = random_rows(count, 8)
        rows[:, 0] = (np.random.default_rng(count).zipf(1.2, count) * 7919) % 100_000
        return rows

    seen, rows = features(200_000), features(setup.rows or 300_000)
    data = lightgbm.Dataset(seen, 5 + np.sin(seen[:, 0]) + seen[:, 1], categorical_feature=[0])
    booster = lightgbm.train({"num_threads": setup.threads, "verbose": -1}, data, 100)
    booster.save_model(file := setup.folder / "levels.txt")
    peers: dict[str, Run] = {
        "LightGBM": lambda: np.mean(booster.predict(rows, num_threads=setup.threads))
    }
    return compare(
        setup, "LightGBM with a category of 100,000 levels", file, as_table(rows, True), peers
    )


def pipeline(setup: Setup) -> bool:
    """Imputed and scaled numbers and one-hot categories, and then `HistGradientBoosting`."""
    numbers, texts = [f"n{index}" for index in range(16)], ["plan", "region", "channel", "shop"]

    def frame(count: int) -> pd.DataFrame:
        random = np.random.default_rng(count)
        values = random.standard_normal((count, len(numbers)))
        rows = pd.DataFrame(np.where(values > 1.6, np.nan, values), columns=numbers)
        for name, levels in zip(texts, [4, 12, 3, 50], strict=True):
            rows[name] = [f"{name} {code}" for code in random.integers(levels, size=count)]
        return rows

    seen, rows = frame(20_000), frame(setup.rows or 300_000)
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), texts),
    )
    signal = np.sin(seen[numbers].fillna(0)).sum(axis=1)
    signal += sum(np.sin(seen[name].factorize()[0]) for name in texts)
    model = make_pipeline(columns, HistGradientBoostingClassifier(early_stopping=False))
    model.fit(seen, (signal > 0).astype(int))
    file = setup.folder / "model.skops"
    skops.io.dump(model, file)

    # In f32, ONNX Runtime takes other branches for a few rows, so the means agree less closely.
    singles = rows.astype(dict.fromkeys(numbers, "float32"))
    onnx_file = exported(setup, model, singles[:1], options={"zipmap": False})
    threads = onnxruntime.SessionOptions()
    threads.intra_op_num_threads = setup.threads
    runtime = onnxruntime.InferenceSession(onnx_file, threads)
    inputs = {name: singles[[name]].to_numpy() for name in singles}
    peers: dict[str, Run] = {
        "scikit-learn": lambda: model.predict_proba(rows)[:, 1].mean(),
        "ONNX Runtime": lambda: runtime.run(None, inputs)[1][:, 1].mean(dtype=np.float64),
    }
    table = pa.Table.from_pandas(rows.assign(id=range(len(rows))))
    call = f"predict_value('{file}', {', '.join(rows)})"
    with setup.session(t=table) as session:
        times = race({"dfpredict": average(session, call, "t"), **peers}, setup.rounds, 1e-3)
    work = f"A ColumnTransformer and HistGradientBoosting, {len(rows):,} rows"
    met = [report(work, times, [name], goal) for name, goal in zip(peers, [10.0, 2.0], strict=True)]
    return all(met)
