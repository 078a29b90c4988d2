"""SHAP values, against XGBoost, LightGBM and woodelf; and `roc_auc`, against scikit-learn."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import xgboost
from numpy.typing import ArrayLike
from sklearn.metrics import roc_auc_score
from woodelf import WoodelfExplainer

from .boosters import TREES, WIDTH, as_table, data, train_lightgbm, train_xgboost
from .setup import Setup, average, number
from .shell import started
from .timing import Floats, Run, race, report, seconds
from .workloads import write_parquet

ROWS = 20_000
Explain = Callable[[Floats], ArrayLike]


def call_of(file: Path) -> str:
    return f"predict_contributions('{file}', {', '.join(f'x{at}' for at in range(WIDTH))})"


def by_woodelf(booster: object, names: list[str]) -> Explain:
    explainer = WoodelfExplainer(booster)
    return lambda rows: np.asarray(
        explainer.shap_values(pd.DataFrame(rows, columns=names), verbose=False)
    )


def compare(setup: Setup, work: str, file: Path, peers: dict[str, Explain], goal: float) -> bool:
    """Each computes all the values, and they must agree on the first feature's importance."""
    rows = data(setup.rows or ROWS, seed=2)[0]

    def importance(explain: Explain) -> Run:
        return lambda: np.abs(np.asarray(explain(rows))[:, 0]).mean(dtype=np.float64)

    others = {name: importance(own) for name, own in peers.items() if name not in setup.left_out}
    with setup.session(t=as_table(rows)) as session:
        ours = average(session, f"abs({call_of(file)}[1])", "t")
        times = race({"dfpredict": ours} | others, setup.rounds, 1e-4)
    return report(f"SHAP values of {work}, {len(rows):,} rows", times, [*others], goal)


def of_xgboost(setup: Setup) -> bool:
    booster = train_xgboost(setup.threads)
    booster.save_model(file := setup.folder / "xgboost.json")
    peers: dict[str, Explain] = {
        f"XGBoost {xgboost.__version__}": lambda rows: booster.predict(
            xgboost.DMatrix(rows, nthread=setup.threads), pred_contribs=True
        ),
        "woodelf": by_woodelf(booster, [f"f{at}" for at in range(WIDTH)]),
    }
    return compare(setup, f"XGBoost, {TREES} trees of depth 6", file, peers, 20.0)


def of_lightgbm(setup: Setup) -> bool:
    booster = train_lightgbm(setup.threads)
    booster.save_model(file := setup.folder / "lightgbm.txt")
    peers: dict[str, Explain] = {
        "LightGBM": lambda rows: np.asarray(
            booster.predict(rows, pred_contrib=True, num_threads=setup.threads)
        ),
        "woodelf": by_woodelf(booster, booster.feature_name()),
    }
    return compare(setup, f"LightGBM, {TREES} trees of 63 leaves", file, peers, 20.0)


def scaling(setup: Setup) -> bool:
    """Whether time grows in step with the rows of a Parquet file, and memory does not grow."""
    train_xgboost(setup.threads).save_model(model := setup.folder / "xgboost.json")
    table, figures = as_table(data(200_000, seed=2)[0]), []
    for copies in (1, 10):
        file = write_parquet(setup.folder / "t.parquet", table, copies)
        with started(setup.program, setup.threads, "cpu") as shell:
            taken = seconds(average(shell, f"abs({call_of(model)}[1])", f"'{file}'"))
            figures.append((taken, shell.peak_bytes() / 2**20))
    (time, memory), (later_time, later_memory) = figures
    print(f"\nSHAP values of ten times the rows: {time:.2f} s, then {later_time:.2f} s")
    print(f"  Peak memory: {memory:.0f} MiB, then {later_memory:.0f} MiB", flush=True)
    return later_time <= 12 * time and later_memory <= 1.2 * memory


def roc_auc(setup: Setup) -> bool:
    random = np.random.default_rng(0)
    scores = random.random(setup.rows or 5_000_000)
    labels = random.random(len(scores)) < scores
    with setup.session(t=pa.table({"y": labels, "p": scores})) as session:
        ours = number(session, "SELECT roc_auc(y, p) FROM t")
        peer = {"scikit-learn": lambda: roc_auc_score(labels, scores)}
        times = race({"dfpredict": ours} | peer, setup.rounds, 1e-9)
    return report(f"roc_auc of {len(scores):,} rows", times, [*peer], 2.0)
