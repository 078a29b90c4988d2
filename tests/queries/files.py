"""Writes the tables that tests read."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def write(path, rows_per_group=None, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=rows_per_group)


def vectors(rows):
    return pa.array(rows, pa.list_(pa.float32()))
