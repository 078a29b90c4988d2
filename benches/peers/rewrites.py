"""The rewrites, against the same query without them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost

from .setup import number
from .shell import started
from .timing import race, report


def unused_columns(program: Path, folder: Path, threads: int, rounds: int) -> bool:
    rows = np.random.default_rng(0).standard_normal((500_000, 200), dtype=np.float32)
    names = [f"x{index}" for index in range(rows.shape[1])]
    # Only every tenth column varies in training, so the trees test no other.
    seen = rows[:20_000] * (np.arange(rows.shape[1]) % 10 == 0)
    target = np.sin(2 * seen).sum(axis=1) + 2 * seen[:, 0] * seen[:, 10]
    data = xgboost.DMatrix(seen, target > 0, feature_names=names)
    options = {"objective": "binary:logistic", "max_depth": 6, "nthread": threads}
    xgboost.train(options, data, 300).save_model(folder / "wide.json")
    table = pa.table(dict(zip(names, rows.T, strict=True)))
    pq.write_table(table, folder / "wide.parquet", row_group_size=125_000)
    sql = f"""SELECT avg(predicted_value)
              FROM predict_table('{folder}/wide.json', '{folder}/wide.parquet') WHERE x0 > 0"""
    with started(program, threads, "cpu") as on, started(program, threads, "cpu") as off:
        off.run("SET predict.optimize = false")
        times = race({"dfpredict": number(on, sql), "rewrites off": number(off, sql)}, rounds, 1e-9)
    return report("Trees on 20 of 200 Parquet columns, filtered", times, ["rewrites off"], 3.0)
