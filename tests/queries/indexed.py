"""Tables with a vector index, and NumPy's answers to searches of them."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from .files import write

ROWS, WIDTH = 12_000, 24
CREATE = "CREATE INDEX by_v ON docs USING ivf (v)"
UPDATE = CREATE.replace("INDEX", "INDEX IF NOT EXISTS")
ORDERS = {"l2_distance": "", "cosine_distance": "", "inner_product": "DESC NULLS LAST"}


def clustered(count, seed=0):
    """The clusters overlap, and the lengths vary, so that the three measures disagree."""
    centres, numbers = (
        np.random.default_rng(99).normal(size=(60, WIDTH)),
        np.random.default_rng(seed),
    )
    rows = centres[numbers.integers(60, size=count)] + 0.7 * numbers.normal(size=(count, WIDTH))
    return (rows * numbers.uniform(0.7, 1.3, (count, 1))).astype("float32")


def lists(rows):
    return pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1])


def write_rows(path, rows, first=0, column=lists):
    ids = np.arange(first, first + len(rows))
    write(path, 5000, id=ids, v=column(rows), title=[f"title {id}" for id in ids])


def index(db, rows, recall=0.95, column=lists):
    """Makes `docs`, of two files."""
    half = len(rows) // 2
    write_rows("docs/a.parquet", rows[:half], 0, column)
    write_rows("docs/b.parquet", rows[half:], half, column)
    db.rows(f"{table()};\n{CREATE};\nSET predict.recall = {recall}")


def table(location="docs/"):
    return f"CREATE EXTERNAL TABLE docs STORED AS PARQUET LOCATION '{location}'"


def segments():
    return sorted(Path("docs/_indexes").iterdir())


def distances(queries, rows, measure="l2_distance"):
    """A smaller one is nearer."""
    queries, rows = np.atleast_2d(queries).astype(float), rows.astype(float)
    if measure == "l2_distance":
        queries, rows = queries - rows[0], rows - rows[0]
        return np.sqrt(
            np.abs((queries**2).sum(1)[:, None] + (rows**2).sum(1) - 2 * queries @ rows.T)
        )
    if measure == "inner_product":
        return -queries @ rows.T
    return 1 - queries @ rows.T / np.outer(*(np.linalg.norm(x, axis=1) for x in (queries, rows)))


def nearest(query, rows, k=10):
    return [(id,) for id in distances(query, rows)[0].argsort()[:k]]


def top(query, k=10, measure="l2_distance", where="true", order=None, select="id", of="docs"):
    order = ORDERS[measure] if order is None else order
    key = f"{measure}(v, {np.asarray(query).tolist()}) {order}"
    return f"SELECT {select} FROM {of} WHERE {where} ORDER BY {key} LIMIT {k}"


def join(k=10, measure="l2_distance", on="true"):
    rank = f"row_number() OVER (PARTITION BY q.id ORDER BY {measure}(q.v, d.v) {ORDERS[measure]})"
    return f"SELECT q.id, d.id FROM 'q.parquet' q JOIN docs d ON {on} QUALIFY {rank} <= {k}"


def recall_of(pairs, all_distances, k):
    """Each query must have `k` different rows. One as near as the true `k`-th counts as found."""
    queries, rows = np.array(pairs, dtype=int).T
    assert len(set(pairs)) == len(pairs) == k * len(all_distances)
    assert (np.bincount(queries) == k).all()
    assert np.isfinite(all_distances[queries, rows]).all()
    limits = np.partition(all_distances, k - 1)[:, k - 1]
    return (all_distances[queries, rows] <= limits[queries] + 1e-7).mean()


def plan(db, sql, how="FORMAT INDENT"):
    return str(db.rows(f"EXPLAIN {how} {sql}")[-1][1])


def counted(db, sql, metric):
    counts = re.findall(rf"{metric}=([\d.]+) ?([KM]?)", plan(db, sql, "ANALYZE"))
    assert counts
    return sum(float(count) * {"": 1, "K": 1e3, "M": 1e6}[unit] for count, unit in counts)
