"""The ten nearest vectors to one query, against NumKong, FAISS and DuckDB."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import duckdb
import faiss
import numkong
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .setup import Session, Setup
from .timing import Run, fastest, in_chunks, race, report
from .workloads import random_rows

K = 10
Vectors = NDArray[Any]
# Each function's name in NumKong and in DuckDB, and whether a larger value is nearer.
MEASURES = {
    "l2_distance": ("sqeuclidean", "array_distance", False),
    "cosine_distance": ("angular", "array_cosine_distance", False),
    "inner_product": ("dot", "array_inner_product", True),
}


def vectors(count: int, width: int, element: str) -> tuple[Vectors, Vectors]:
    """A query, and the rows."""
    values = random_rows(count + 1, width)
    stored = ((values * 30).clip(-127, 127) if element == "int8" else values).astype(element)
    return stored[:1], stored[1:]


def as_table(rows: Vectors) -> pa.Table:
    lists = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    return pa.table({"id": np.arange(len(rows)), "v": lists})


def by_numkong(query: Vectors, rows: Vectors, function: str, inside: int, callers: int) -> Vectors:
    metric, _, is_larger_nearer = MEASURES[function]

    def measure(chunk: Vectors) -> Vectors:
        # Its threads share the rows of the first operand.
        return np.asarray(numkong.cdist(chunk, query, metric=metric, threads=inside)).ravel()

    distances = np.concatenate(in_chunks(measure, rows, len(rows), callers))
    if is_larger_nearer:
        return np.sort(np.argpartition(distances, -K)[-K:])
    return np.sort(np.argpartition(distances, K)[:K])


def by_faiss(query: Vectors, rows: Vectors, function: str, threads: int) -> Run:
    """For a cosine it is given unit vectors, which it does not have for bytes."""
    faiss.omp_set_num_threads(threads)
    metric = faiss.METRIC_L2 if function == "l2_distance" else faiss.METRIC_INNER_PRODUCT
    kinds = {"float32": "Flat", "float16": "SQfp16", "int8": "SQ8_direct_signed"}
    index = faiss.index_factory(rows.shape[1], kinds[rows.dtype.name], metric)
    query, rows = query.astype(np.float32), rows.astype(np.float32)
    if function == "cosine_distance":
        faiss.normalize_L2(rows)
    index.add(rows)
    return lambda: np.sort(index.search(query, K)[1][0])


def in_duckdb(table: pa.Table, threads: int, sql: str) -> Run:
    database = duckdb.connect(config={"threads": threads})
    database.from_arrow(table).create("t")
    return lambda: np.sort(database.sql(sql).fetchnumpy()["id"])


def ids(session: Session, sql: str, count: int = K) -> Run:
    return lambda: sorted(int(id) for id in session.query(sql, rows=count))


def nearest(setup: Setup, count: int, width: int, function: str, element: str = "float32") -> bool:
    (query, rows), threads = vectors(setup.rows or count, width, element), setup.threads
    (_, in_duck, is_descending), table = MEASURES[function], as_table(rows)
    order = f"(v, {query[0].tolist()}{{}}){' DESC' * is_descending} LIMIT {K}"
    ways = {"its own": (threads, 1), "calling": (1, threads)}
    others = dict(
        [
            fastest(
                {
                    f"NumKong ({way} threads)": partial(by_numkong, query, rows, function, *counts)
                    for way, counts in ways.items()
                }
            )
        ]
    )
    loaders: dict[str, Callable[[], Run]] = {}
    if element == "float32" or function != "cosine_distance":
        loaders["FAISS"] = partial(by_faiss, query, rows, function, threads)
    if element == "float32":
        sql = f"SELECT id FROM t ORDER BY {in_duck}{order.format(f'::FLOAT[{width}]')}"
        loaders["DuckDB"] = partial(in_duckdb, table, threads, sql)
    others |= {name: load() for name, load in loaders.items() if name not in setup.left_out}
    with setup.session(t=table) as session:
        ours = ids(session, f"SELECT id FROM t ORDER BY {function}{order.format('')}")
        times = race({"dfpredict": ours} | others, setup.rounds, tolerance=0)
    work = f"{K} nearest of {len(rows):,} x {width} {element}, {function}"
    return report(
        f"{work} ({rows.nbytes / times['dfpredict'] / 1e9:.0f} GB/s)", times, [*others], 1
    )


def every_measure(setup: Setup, element: str) -> bool:
    shapes = [(1_000_000, 128), (200_000, 768)]
    met = [nearest(setup, *shape, function, element) for shape in shapes for function in MEASURES]
    return all(met)


def sparse(setup: Setup) -> bool:
    """Most of the products are zero."""
    query, rows = vectors(setup.rows or 1_000_000, 128, "float32")
    query[0, 8:], rows[rows < 2] = 0, 0
    sql = f"SELECT id FROM t ORDER BY inner_product(v, {query[0].tolist()}) DESC LIMIT {K}"
    with setup.session(t=as_table(rows)) as session:
        contenders: dict[str, Run] = {
            "dfpredict": ids(session, sql),
            "NumPy": lambda: np.sort(np.argpartition(rows @ query[0], -K)[-K:]),
        }
        times = race(contenders, setup.rounds, tolerance=0)
    return report(f"{K} largest products of sparse vectors", times, ["NumPy"], 1.0)


def from_json(setup: Setup) -> bool:
    """The file has no statistics, and JSON's numbers are doubles."""
    query, rows = vectors(setup.rows or 1_000_000, 128, "float32")
    (file := setup.folder / "query.json").write_text(json.dumps({"w": query[0].tolist()}))
    joined = f"SELECT id FROM t, '{file}' ORDER BY l2_distance(v, w) LIMIT {K}"
    written = f"SELECT id FROM t ORDER BY l2_distance(v, {query[0].tolist()}) LIMIT {K}"
    with setup.session(t=as_table(rows)) as session:
        contenders = {"dfpredict": ids(session, joined), "a literal": ids(session, written)}
        times = race(contenders, setup.rounds, tolerance=0)
    return report(f"{K} nearest to a vector in a JSON file", times, ["a literal"], 0.77)


def in_groups(setup: Setup, groups: int = 100) -> bool:
    query, rows = vectors(setup.rows or 1_000_000, 128, "float32")
    table = as_table(rows).append_column("g", [np.arange(len(rows)) % groups])
    sql = f"SELECT id FROM t QUALIFY row_number() OVER (PARTITION BY g ORDER BY {{}}) <= {K}"
    in_duck = sql.format(f"array_distance(v, {query[0].tolist()}::FLOAT[128])")
    with setup.session(t=table) as session:
        contenders = {
            "dfpredict": ids(
                session, sql.format(f"l2_distance(v, {query[0].tolist()})"), K * groups
            ),
            "DuckDB": in_duckdb(table, setup.threads, in_duck),
        }
        times = race(contenders, setup.rounds, tolerance=0)
    return report(f"{K} nearest in each of {groups} groups", times, ["DuckDB"], 1.0)
