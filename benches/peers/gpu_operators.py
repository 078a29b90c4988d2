"""Trees, joins, aggregates, the kNN join and `embed` on a GPU, beside our own CPU path."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from .shell import Shell
from .timing import Run, race, report
from .workloads import as_table, random_rows, write_shares

TREES = "predict_value('models/diabetes_xgboost.json', {})"
OWN = ", ".join(f"f{index}" for index in range(10))
MIXED = OWN.replace("f9", "d.weight")
# Each has what its plan must show on a GPU, and gives one number.
QUERIES = {
    "trees": ("GpuPredictExec", f"SELECT avg({TREES.format(OWN)}) FROM facts"),
    "aggregate": (
        "GpuAggregateExec: keys=[dim",
        "SELECT max(s) FROM (SELECT sum(f0) AS s FROM facts GROUP BY dim)",
    ),
    "join": ("GpuHashJoinExec", "SELECT sum(abs(weight)) FROM facts JOIN dims d ON dim = d.id"),
    "join, filter, trees and aggregate": (
        "GpuFilterExec",
        f"""SELECT max(s) FROM (SELECT sum({TREES.format(MIXED)}) AS s FROM facts
            JOIN dims d ON dim = d.id WHERE f0 > 0 OR d.weight > 0 GROUP BY d.kind)""",
    ),
    "kNN join": (
        "GpuKnnJoinExec",
        """SELECT sum(near) FROM (SELECT d.id AS near FROM queries q CROSS JOIN docs d
           QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY l2_distance(q.v, d.v)) <= 10)""",
    ),
    "embed": ("tokens of", "SELECT avg(abs(embed('models/tiny_encoder', text)[1])) FROM texts"),
}
# Sums are taken in another order on a GPU.
TOLERANCE = 1e-4


def load_tables(shell: Shell, folder: Path, threads: int, divisor: int) -> None:
    facts, dims, docs, queries, texts = (
        max(8, rows // divisor) for rows in (4_000_000, 10_000, 200_000, 1000, 20_000)
    )
    random = np.random.default_rng(0)
    columns = as_table(40 * random_rows(facts, 10), as_columns=True)
    vectors = random_rows(docs + queries, 128)
    tables = {
        "facts": columns.append_column("dim", pa.array(random.integers(dims, size=facts))),
        "dims": pa.table(
            {"id": np.arange(dims), "kind": np.arange(dims) % 9, "weight": random.normal(size=dims)}
        ),
        "docs": as_table(vectors[:docs]),
        "queries": as_table(vectors[docs:]),
        "texts": pa.table({"text": ["the refund policy " * (1 + row % 9) for row in range(texts)]}),
    }
    for name, table in tables.items():
        shell.load(name, write_shares(folder, table, threads))


def compare(shell: Shell, folder: Path, threads: int, rounds: int, divisor: int) -> bool:
    """Whether `auto` is within 10% of the better forced choice in every case."""
    load_tables(shell, folder, threads, divisor)
    met = []
    for name, (operator, sql) in QUERIES.items():

        def on(device: str, sql: str = sql) -> Run:
            return lambda: float(shell.query(f"SET predict.device = '{device}'; {sql}", rows=1)[0])

        shell.run("SET predict.device = 'cuda'")
        if operator not in shell.explain(sql):
            raise SystemExit(f"the plan for '{name}' lacks {operator}")
        before = shell.kernel_launches()
        times = race({device: on(device) for device in ("auto", "cuda", "cpu")}, rounds, TOLERANCE)
        if shell.kernel_launches() == before:
            raise SystemExit(f"no kernel ran for '{name}'")
        met.append(report(f"{name}: auto against the better choice", times, ["cuda", "cpu"], 0.91))
    return all(met)
