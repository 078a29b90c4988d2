"""The ten nearest vectors in a Parquet file, against DuckDB on the same file."""

from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from . import search
from .setup import Setup
from .shell import started
from .timing import Run, race, report
from .workloads import as_table, random_rows

K = 10
ROWS = 1_000_000
WIDTH = 128
GOAL = 1.2


def nearest(program: Path, folder: Path, threads: int, rounds: int) -> bool:
    """Each writer has its default settings, which include Snappy."""
    everything = random_rows(ROWS + 1, WIDTH)
    vector, table = str(everything[0].tolist()), as_table(everything[1:])
    files = {writer: folder / f"{writer}.parquet" for writer in ("pyarrow", "DuckDB")}
    pq.write_table(table, files["pyarrow"])
    duckdb.from_arrow(table).write_parquet(str(files["DuckDB"]))
    met = [in_file(program, threads, rounds, vector, *entry) for entry in files.items()]
    return all(met)


def in_file(program: Path, threads: int, rounds: int, vector: str, writer: str, file: Path) -> bool:
    def ordered_by(distance: str) -> str:
        return f"SELECT id FROM '{file}' ORDER BY {distance} LIMIT {K}"

    database = duckdb.connect(config={"threads": threads})
    database.execute("SET enable_progress_bar = false")

    def by_duckdb(distance: str) -> Run:
        return lambda: database.sql(ordered_by(distance)).fetchnumpy()["id"]

    array = f"FLOAT[{WIDTH}]"
    peers = {
        "DuckDB (list_distance)": by_duckdb(f"list_distance(v, {vector}::FLOAT[])"),
        "DuckDB (array_distance)": by_duckdb(f"array_distance(v::{array}, {vector}::{array})"),
    }
    sql = ordered_by(f"l2_distance(v, {vector})")
    with started(program, threads, "cpu") as shell, started(program, threads, "cpu") as plain:
        plain.run("SET predict.optimize = false")
        ours: dict[str, Run] = {
            "dfpredict": lambda: [int(id) for id in shell.query(sql, rows=K)],
            "dfpredict, rewrites off": lambda: [int(id) for id in plain.query(sql, rows=K)],
        }
        times = race(ours | peers, rounds, tolerance=0)
    work = f"{K} nearest of {ROWS:,} x {WIDTH} in Parquet from {writer}"
    return report(work, times, list(peers), GOAL)


def other_types(setup: Setup) -> bool:
    """Each holds the same small integers as the `Float32` file that it is compared with."""
    query, rows = search.vectors(setup.rows or ROWS, WIDTH, "int8")
    floats = search.as_table(rows.astype(np.float32))
    nested = pa.StructArray.from_arrays([floats["v"].combine_chunks()], ["v"])
    tables = {
        "Float32": ("v", floats),
        "Float16": ("v", search.as_table(rows.astype(np.float16))),
        "Int8": ("v", search.as_table(rows)),
        "a struct": ("s.v", pa.table({"id": floats["id"], "s": nested})),
    }
    with setup.session() as session:
        runs = {}
        for name, (column, table) in tables.items():
            pq.write_table(table, file := setup.folder / f"{name}.parquet", row_group_size=100_000)
            distance = f"l2_distance({column}, {query[0].tolist()})"
            runs[name] = search.ids(
                session, f"SELECT id FROM '{file}' ORDER BY {distance} LIMIT {K}"
            )
        times = race(runs, setup.rounds, tolerance=0)
    others = [{name: times[name], "Float32": times["Float32"]} for name in list(tables)[1:]]
    met = [
        report(f"Vectors in Parquet, as {next(iter(own))}", own, ["Float32"], 0.77)
        for own in others
    ]
    return all(met)
