"""The ten nearest vectors in a Parquet file, against DuckDB on the same file."""

from pathlib import Path

import duckdb
import pyarrow.parquet as pq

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
