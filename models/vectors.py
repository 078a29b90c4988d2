"""Writes tiny Parquet files of vectors, in the layouts that pyarrow and DuckDB produce."""

from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

VECTORS = Path(__file__).parent / "vectors"
ROWS = 200


def table() -> pa.Table:
    """`w` is complete, `v` has NULL rows, and `ragged` has those, empty rows and NULL elements."""
    random = np.random.default_rng(0)

    def ragged() -> list[float | None]:
        values = random.integers(-1, 9, random.integers(12))
        return [None if value < 0 else value / 4 for value in values]

    w = random.standard_normal((ROWS, 2)).tolist()
    v = [None if row % 67 == 5 else random.standard_normal(11).tolist() for row in range(ROWS)]
    lists = [None if row % 9 == 0 else ragged() for row in range(ROWS)]
    return pa.table(
        {
            "id": np.arange(ROWS),
            "w": pa.array(w, pa.list_(pa.float32(), 2)),
            "v": pa.array(v, pa.list_(pa.float32())),
            "ragged": pa.array(lists, pa.large_list(pa.float64())),
        }
    )


def main() -> None:
    VECTORS.mkdir(exist_ok=True)
    rows = table()
    pq.write_table(rows, VECTORS / "pyarrow.parquet")
    # The dictionary of `v` fills up, and its later pages are plain.
    small = {"data_page_size": 256, "write_batch_size": 16, "dictionary_pagesize_limit": 512}
    pq.write_table(rows, VECTORS / "pyarrow_pages.parquet", row_group_size=120, **small)
    pq.write_table(
        rows,
        VECTORS / "pyarrow_v2.parquet",
        data_page_version="2.0",
        compression="zstd",
        write_page_index=True,
        use_compliant_nested_type=False,
        **small,
    )
    relation = duckdb.from_arrow(rows)
    relation.write_parquet(str(VECTORS / "duckdb.parquet"))
    relation.write_parquet(str(VECTORS / "duckdb_brotli.parquet"), compression="brotli")


if __name__ == "__main__":
    main()
