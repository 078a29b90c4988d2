"""Turns pandas, polars and Arrow data into Arrow, and adds results to each kind of frame.

Neither pandas nor polars is imported here: a frame of theirs shows that it has been already.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa


def is_from(library: str, kind: str, value: object) -> bool:
    return library in sys.modules and isinstance(value, getattr(sys.modules[library], kind))


def readable(frame: Any) -> Any:
    """`frame` if it is from pandas or polars, and otherwise its rows as a pyarrow table."""
    import pyarrow as pa

    if is_from("pandas", "DataFrame", frame) or is_from("polars", "DataFrame", frame):
        return frame
    if is_from("polars", "LazyFrame", frame):
        return frame.collect()
    if isinstance(frame, pa.Table):
        return frame
    if not hasattr(frame, "__arrow_c_stream__"):
        raise TypeError(
            "expected a pandas or polars frame, or anything with __arrow_c_stream__, "
            f"not {type(frame).__name__}"
        )
    return pa.RecordBatchReader.from_stream(frame).read_all()


def column_names(frame: Any) -> list[str]:
    """Of a frame that `readable` has given."""
    is_arrow = is_from("pyarrow", "Table", frame)
    return [str(name) for name in (frame.column_names if is_arrow else frame.columns)]


def as_arrow(frame: Any, names: Sequence[str] | None = None) -> pa.Table:
    """The columns called `names`, or all of them and the named levels of a pandas index."""
    import pyarrow as pa

    if is_from("pandas", "DataFrame", frame):
        if names is not None:
            frame = frame.iloc[:, [column_names(frame).index(name) for name in names]]
        elif levels := [
            name for name in frame.index.names if name is not None and name not in frame.columns
        ]:
            frame = frame.reset_index(levels)
        return pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False)
    if isinstance(frame, pa.Table):
        return frame if names is None else frame.select(names)
    return (frame if names is None else frame[list(names)]).to_arrow()


def with_columns(frame: Any, columns: pa.Table) -> Any:
    """`frame` with `columns` added, row by row."""
    if is_from("pandas", "DataFrame", frame):
        added = columns.to_pandas()
        return frame.assign(**{name: added[name].array for name in added.columns})
    if is_from("pyarrow", "Table", frame):
        for field, column in zip(columns.schema, columns.columns, strict=True):
            frame = frame.append_column(field, column)
        return frame
    return frame.hstack(sys.modules["polars"].from_arrow(columns))
