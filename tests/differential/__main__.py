"""Trains many small models with varied options, and compares dfpredict with each library.

python -m tests.differential target/debug/dfpredict [FIRST_SEED [SEEDS]]
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .cases import KINDS


def score(program, folder, case):
    """dfpredict's result columns for the case's rows, with the table's columns in another order."""
    rows = case.rows.assign(id=range(len(case.rows))).iloc[:, ::-1]
    pq.write_table(pa.Table.from_pandas(rows, preserve_index=False), folder / "rows.parquet")
    scored = f"SELECT * FROM predict_table('{case.model}', '{folder}/rows.parquet') ORDER BY id"
    sql = f"SET predict.device = 'cpu'; COPY ({scored}) TO '{folder}/scored.parquet'"
    subprocess.run([program, "--quiet", "-c", sql], check=True, stdout=subprocess.DEVNULL)
    return pq.read_table(folder / "scored.parquet")


def check(program, folder, case):
    scored = score(program, folder, case)
    outputs = np.array(scored["prediction"].to_pylist())
    expected = np.asarray(case.outputs).reshape(len(outputs), -1)
    np.testing.assert_allclose(outputs, expected, rtol=1e-5, atol=1e-5)
    if case.labels is not None:
        # Between two classes that are this close, rounding may choose either.
        classes = expected if expected.shape[1] > 1 else np.hstack([1 - expected, expected])
        second, best = np.sort(classes)[:, -2:].T
        clear = best - second > 1e-5
        labels = np.array(scored["predicted_label"].to_pylist())
        np.testing.assert_array_equal(labels[clear], np.asarray(case.labels)[clear])


def main(program, first=0, count=40):
    warnings.simplefilter("ignore")
    failures = 0
    for seed in range(int(first), int(first) + int(count)):
        for kind in KINDS:
            with tempfile.TemporaryDirectory() as name:
                case = kind(np.random.default_rng(seed), Path(name))
                try:
                    check(program, Path(name), case)
                except (AssertionError, subprocess.CalledProcessError) as error:
                    failures += 1
                    print(f"{kind.__name__}, seed {seed}: {case.options}\n{str(error)[:700]}\n")
    print(f"{int(count) * len(KINDS)} models, {failures} failed")
    sys.exit(failures > 0)


main(*sys.argv[1:])
