"""Seeded random queries give DuckDB's answers in every interface, and with the rewrites off."""

import random
from collections import Counter
from contextlib import closing
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ..interfaces import Python, Refused, plain_rows
from .random_sql import TABLES, Queries, random_files

QUERIES = 25


def reference(score):
    def predict_value(_model, a, b):
        columns = (column.to_numpy(zero_copy_only=False) for column in (a, b))
        return pa.array(score(*columns), pa.float64())

    duck = duckdb.connect(config={"threads": 1})
    types = ["VARCHAR", "DOUBLE", "DOUBLE"], "DOUBLE"
    duck.create_function(
        "predict_value", predict_value, *types, type="arrow", null_handling="special"
    )
    duck.sql("CREATE MACRO l2_distance(a, b) AS list_distance(a, b)")
    duck.sql("CREATE MACRO inner_product(a, b) AS list_inner_product(a, b::FLOAT[])")
    return duck


def difference(found, expected):
    extra, missing = Counter(found) - Counter(expected), Counter(expected) - Counter(found)
    return f"adds {extra.most_common(3)} and lacks {missing.most_common(3)}"


def test_random_queries(seed, score, shell, python, cluster):
    rng, duck = random.Random(seed), reference(score)
    start = f"SET datafusion.execution.target_partitions = {rng.choice([1, 2, 5])};\n"
    start += f"SET datafusion.execution.batch_size = {rng.choice([7, 8192, 8192])};\n"
    for name, shape in TABLES.items():
        files = list(random_files(rng, *shape))
        Path(name).mkdir()
        for index, rows in enumerate(files):
            pq.write_table(rows, f"{name}/{index}.parquet", row_group_size=5)
        duck.from_arrow(pa.concat_tables(files)).create(name)
        start += f"CREATE OR REPLACE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{name}/';\n"

    with closing(Python()) as off:
        interfaces = {"shell": shell, "python": python, "cluster": cluster, "rewrites off": off}
        off.rows("SET predict.optimize = false")
        for interface in interfaces.values():
            interface.rows(start)
        queries, faults, rows, local = Queries(rng), [], 0, 0
        for sql, is_ordered in (queries.next() for _ in range(QUERIES)):
            arrange = list if is_ordered else lambda rows: sorted(rows, key=repr)
            expected = arrange(plain_rows(duck.sql(sql).fetchall()))
            rows, before = rows + len(expected), cluster.local_queries()
            for name, interface in interfaces.items():
                try:
                    if (found := arrange(interface.rows(sql))) != expected:
                        faults.append(f"{name} {difference(found, expected)}, for: {sql}")
                except Refused as error:
                    faults.append(f"{name} says {str(error)[-400:]!r}, for: {sql}")
                    interface.rows(start)
            local += cluster.local_queries() > before
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)
    assert rows > QUERIES
    assert local < QUERIES / 4, cluster.log.read_text()
