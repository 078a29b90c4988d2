"""The rows and the boosters that the benchmarks of trees share."""

import lightgbm
import numpy as np
import pyarrow as pa
import xgboost
from numpy.typing import ArrayLike

from .timing import Floats

ROWS, WIDTH, TREES = 300_000, 32, 300


def data(rows: int, seed: int, width: int = WIDTH) -> tuple[Floats, ArrayLike]:
    """Features of which 5% are missing, and a noisy class that depends on all of them."""
    random = np.random.default_rng(seed)
    features = random.standard_normal((rows, width), dtype=np.float32)
    signal = np.sin(2 * features).sum(axis=1) + 2 * features[:, 0] * features[:, 1]
    features[random.random(features.shape) < 0.05] = np.nan
    return features, (signal + random.standard_normal(rows) > 0).astype(np.int64)


def as_table(rows: Floats) -> pa.Table:
    columns = {
        f"x{index}": pa.array(values, from_pandas=True) for index, values in enumerate(rows.T)
    }
    return pa.table({"id": np.arange(len(rows))} | columns)


def train_xgboost(threads: int, width: int = WIDTH) -> xgboost.Booster:
    options = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.1, "nthread": threads}
    training = data(50_000 if width == WIDTH else 5_000, seed=1, width=width)
    return xgboost.train(options, xgboost.DMatrix(*training), TREES)


def train_lightgbm(threads: int) -> lightgbm.Booster:
    options = {"objective": "binary", "num_leaves": 63, "num_threads": threads, "verbose": -1}
    options |= {"deterministic": True, "force_col_wise": True}
    return lightgbm.train(options, lightgbm.Dataset(*data(50_000, seed=1)), TREES)
