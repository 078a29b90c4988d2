"""Tree ensembles, against their own library, daal4py, tl2cgen, lleaves and ONNX Runtime."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import daal4py
import lleaves
import numpy as np
import onnx
import onnxmltools
import skl2onnx
import tl2cgen
import treelite
from numpy.typing import ArrayLike
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.ensemble import RandomForestClassifier

from . import runtimes
from .boosters import ROWS, TREES, WIDTH, as_table, data, train_lightgbm, train_xgboost
from .setup import Setup, average
from .timing import Floats, Run, fastest, in_chunks, race, report

INPUT = [("x", FloatTensorType([None, WIDTH]))]
Score = Callable[[Floats], ArrayLike]


@dataclass
class Trained:
    name: str
    library: str
    file: Path
    score: Score
    as_treelite: treelite.Model
    as_onnx: bytes
    # What daal4py converts, if it can.
    booster: object = None
    rows: int = ROWS
    width: int = WIDTH


def xgboost_model(folder: Path, threads: int, width: int = WIDTH) -> Trained:
    booster = train_xgboost(threads, width)
    booster.save_model(file := folder / "xgboost.json")
    inputs = [("x", FloatTensorType([None, width]))]
    return Trained(
        f"XGBoost, {TREES} trees of depth 6 on {width} features",
        "XGBoost",
        file,
        booster.inplace_predict,
        treelite.frontend.from_xgboost(booster),
        onnxmltools.convert_xgboost(booster, initial_types=inputs).SerializeToString(),
        booster,
        min(ROWS, 100_000_000 // width),
        width,
    )


def lightgbm_model(folder: Path, threads: int) -> Trained:
    booster = train_lightgbm(threads)
    booster.save_model(file := folder / "lightgbm.txt")
    return Trained(
        f"LightGBM, {TREES} trees of 63 leaves",
        "LightGBM",
        file,
        lambda rows: np.asarray(booster.predict(rows, num_threads=threads)),
        treelite.frontend.from_lightgbm(booster),
        onnxmltools.convert_lightgbm(
            booster, initial_types=INPUT, zipmap=False
        ).SerializeToString(),
        booster,
    )


def forest_model(folder: Path, threads: int) -> Trained:
    forest = RandomForestClassifier(100, n_jobs=threads, random_state=0).fit(*data(10_000, seed=1))
    exported = skl2onnx.to_onnx(forest, data(1, seed=1)[0], options={"zipmap": False})
    # The exporter leaves out where missing values go, without which the three would disagree.
    nodes = {field.name: field for field in exported.graph.node[0].attribute}
    pairs = zip(nodes["nodes_treeids"].ints, nodes["nodes_nodeids"].ints, strict=True)
    sides = [member.tree_.missing_go_to_left for member in forest.estimators_]
    nodes["nodes_missing_value_tracks_true"].ints[:] = [int(sides[t][node]) for t, node in pairs]
    (file := folder / "forest.onnx").write_bytes(exported.SerializeToString())
    return Trained(
        "scikit-learn forest, 100 full-depth trees",
        "scikit-learn",
        file,
        forest.predict_proba,
        treelite.sklearn.import_model(forest),
        file.read_bytes(),
    )


def compiled_file(compiler: str, model: bytes) -> Path:
    """Compiling takes minutes, so its result is kept here for the next run."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "datafusion-predict"
    cache.mkdir(parents=True, exist_ok=True)
    return cache / f"{compiler}-{hashlib.sha256(model).hexdigest()[:16]}.so"


def by_lleaves(file: Path, threads: int) -> Score:
    model = lleaves.Model(str(file))
    model.compile(cache=str(compiled_file("lleaves", file.read_bytes())))
    return lambda rows: np.asarray(model.predict(rows, n_jobs=threads))


def by_daal4py(booster: object, threads: int) -> Score:
    daal4py.daalinit(threads)
    model = daal4py.mb.convert_model(booster)
    return lambda rows: np.asarray(model.predict_proba(rows))


def by_tl2cgen(model: treelite.Model, threads: int) -> Score:
    library = compiled_file("tl2cgen", model.serialize_bytes())
    if not library.exists():
        tl2cgen.export_lib(model, "gcc", library, params={"parallel_comp": 32, "quantize": 1})
    predictor = tl2cgen.Predictor(library, nthread=threads)
    return lambda rows: np.asarray(
        predictor.predict(tl2cgen.DMatrix(np.asarray(rows, predictor.threshold_type)))
    )


def by_onnxruntime(model: bytes, threads: int) -> Score:
    infer, name = (
        runtimes.by_onnxruntime(model, threads),
        onnx.load_from_string(model).graph.input[0].name,
    )
    return lambda rows: infer({name: rows})


def mean(score: Score, rows: Floats, chunk: int) -> float:
    """Of the probability of the second class."""

    def last_output(part: Floats) -> Floats:
        return np.asarray(score(part), dtype=np.float32).reshape(len(part), -1)[:, -1]

    return float(np.concatenate(in_chunks(last_output, rows, chunk, 1)).mean(dtype=np.float64))


def compare(setup: Setup, train: Callable[[Path, int], Trained], goal: float) -> bool:
    threads = setup.threads
    model = train(setup.folder, threads)
    rows = data(setup.rows or model.rows, seed=2, width=model.width)[0]
    loaders: dict[str, Callable[[], Score]] = {
        model.library: lambda: model.score,
        "tl2cgen": lambda: by_tl2cgen(model.as_treelite, threads),
        "ONNX Runtime": lambda: by_onnxruntime(model.as_onnx, threads),
    }
    if model.booster:
        loaders["daal4py"] = lambda: by_daal4py(model.booster, threads)
    if model.library == "LightGBM":
        loaders["lleaves"] = lambda: by_lleaves(model.file, threads)
    scorers = {name: load() for name, load in loaders.items() if name not in setup.left_out}
    chunks = {min(8192, len(rows)), len(rows)}
    others: dict[str, Run] = dict(
        fastest({f"{name} (chunks of {n})": partial(mean, score, rows, n) for n in chunks})
        for name, score in scorers.items()
    )
    table, count = as_table(rows), min(1000, len(rows))
    call = f"predict_value('{model.file}', {', '.join(table.column_names[1:])})"
    with setup.session(t=table) as session:
        first = session.query(f"SELECT {call} FROM t WHERE id < {count} ORDER BY id", rows=count)
        expected = np.asarray(model.score(rows[:count])).reshape(count, -1)[:, -1]
        np.testing.assert_allclose(np.array(first, dtype=np.float64), expected, atol=1e-5)
        times = race({"dfpredict": average(session, call, "t")} | others, setup.rounds, 1e-5)
    return report(f"{model.name}, {len(rows):,} rows", times, [*others], goal)
