"""Queries that are hard to rewrite, with the rewrites on and off. Planning is part of the time."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost

from .shell import started

MOST_OF_OFF = 2.0
ROWS = 1000

Shape = Callable[[Path, int], tuple[str, str]]
"""Writes its files at a multiple of its usual size, and gives its name and a query of one row."""


def _files(folder: Path, features: int, trees: int, depth: int) -> tuple[Path, Path]:
    rows = np.random.default_rng(0).random((ROWS, features), dtype=np.float32)
    columns = {f"c{index}": column for index, column in enumerate(rows.T)}
    model, table = folder / "planning.ubj", folder / "planning.parquet"
    pq.write_table(pa.table({"id": np.arange(ROWS)} | columns), table)
    noise = np.random.default_rng(1).random(ROWS)
    data = xgboost.DMatrix(rows, noise, feature_names=list(columns))
    xgboost.train({"max_depth": depth, "eta": 0.01, "max_bin": 32}, data, trees).save_model(model)
    return model, table


def many_features(folder: Path, scale: int) -> tuple[str, str]:
    model, table = _files(folder, 1000 * scale, trees=5, depth=4)
    sql = f"SELECT count(*) FROM predict_table('{model}', '{table}') WHERE predicted_value > 0.5"
    return f"A condition on a model of {1000 * scale:,} features", sql


def deep_chain(folder: Path, scale: int) -> tuple[str, str]:
    model, table = _files(folder, 4, trees=5, depth=4)
    depth, call = 22 * scale, f"predict_value('{model}', a, b, c, d)"
    steps = [f"t0 AS (SELECT id, c0 a, c1 b, c2 c, c3 d FROM '{table}')"]
    steps += [f"t{n + 1} AS (SELECT id, {call} a, a b, b c, c d FROM t{n})" for n in range(depth)]
    sql = f"WITH {', '.join(steps)} SELECT * FROM t{depth} ORDER BY a, id LIMIT 1"
    return f"{depth} subqueries that each score the last", sql


def many_constants(folder: Path, scale: int) -> tuple[str, str]:
    model, table = _files(folder, 4, trees=5000, depth=6)
    count = 100 * scale
    calls = [f"max(predict_value('{model}', {n / count}, c1, c2, c3))" for n in range(count)]
    name = f"{count:,} calls of 5,000 trees, each with another constant"
    return name, f"SELECT {', '.join(calls)} FROM '{table}'"


def compare(program: Path, folder: Path, threads: int, rounds: int, shape: Shape) -> bool:
    def run(sql: str, optimize: bool) -> tuple[float, int, list[str]]:
        with started(program, threads, "cpu") as shell:
            shell.run(f"SET predict.optimize = {optimize}")
            began = time.perf_counter()
            answer = shell.query(sql, rows=1)
            return time.perf_counter() - began, shell.peak_bytes(), answer

    is_met = True
    for scale in [1, 10]:
        name, sql = shape(folder, scale)
        count = rounds if scale == 1 else 1
        on, off = zip(*((run(sql, True), run(sql, False)) for _ in range(count)), strict=True)
        found, expected = (np.array(runs[0][2][0].split(","), float) for runs in (on, off))
        if not np.allclose(found, expected, rtol=1e-5):
            raise SystemExit(f"{name}: the rewrites gave {on[0][2]}, not {off[0][2]}")
        seconds = [statistics.median(taken for taken, _, _ in runs) for runs in (on, off)]
        peaks = [max(peak for _, peak, _ in runs) / 1e6 for runs in (on, off)]
        ratios = seconds[0] / seconds[1], peaks[0] / peaks[1]
        missed = "" if max(ratios) <= MOST_OF_OFF else ": MISSED"
        print(f"\n{name}: {ratios[0]:.2f}x the time and {ratios[1]:.2f}x the memory", end="")
        print(f", goal at most {MOST_OF_OFF}x{missed}")
        for label, taken, peak in zip(["on", "off"], seconds, peaks, strict=True):
            print(f"  {taken:8.4f} s  {peak:6.0f} MB  rewrites {label}", flush=True)
        is_met &= not missed
    return is_met
