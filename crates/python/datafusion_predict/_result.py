"""The result of a statement."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from . import _native

if TYPE_CHECKING:
    import pandas
    import polars


class Result:
    """The rows of a statement. A query runs each time that they are asked for."""

    def __init__(self, query: _native.Query) -> None:
        self._query = query

    def to_arrow(self) -> pa.Table:
        """All the rows, as a pyarrow table."""
        return self._query.collect().read_all()

    def to_pandas(self) -> pandas.DataFrame:
        """All the rows, as a pandas frame."""
        return self._query.collect().read_all().to_pandas()

    def to_polars(self) -> polars.DataFrame:
        """All the rows, as a polars frame."""
        import polars

        return polars.DataFrame(polars.from_arrow(self._query.collect().read_all(), rechunk=False))

    def to_reader(self) -> pa.RecordBatchReader:
        """The rows a batch at a time, so that they need not fit in memory."""
        return pa.RecordBatchReader.from_batches(*self._query.stream())

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return self._query.stream()[1]

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.to_reader().__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        return f"<Result with the columns {self._query.column_names()}>"
