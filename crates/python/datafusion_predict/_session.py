"""A session of our own, with all of the shell's SQL."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterable
from typing import Any, TypeVar, cast

import pyarrow as pa

from . import _frames, _native
from ._engine import native_engine
from ._names import Model, file_content, location, quoted
from ._result import Result

Frame = TypeVar("Frame")


class Session:
    """Tables, settings and loaded models. Any number of threads may use one. `connect` makes it."""

    def __init__(self, engine: _native.Engine, memory_limit: int | str | None) -> None:
        self._engine = engine
        self._native = _native.Session(engine, None if memory_limit is None else str(memory_limit))

    def register(self, name: str, frame: object) -> None:
        """Makes a frame the table `name`, in place of any other.

        It takes pandas, polars, and anything with `__arrow_c_stream__`. Columns that are already in
        Arrow's layout are not copied, so register a frame again after changing it.
        """
        self._native.register(name, _frames.as_arrow(_frames.readable(frame)))

    def unregister(self, name: str) -> bool:
        """Forgets a table, and says whether it was there."""
        return self._native.unregister(name)

    def register_model(self, name: str, content: bytes | bytearray | memoryview) -> None:
        """Makes the content of a model file `registered://name`, in place of any other."""
        self._engine.register_model(name, file_content(content))

    def unregister_model(self, name: str) -> bool:
        """Forgets such a model, and says whether it was there."""
        return self._engine.unregister_model(name)

    def sql(self, query: str, /, **parameters: object) -> Result:
        """Runs the statements in `query`, with a value for each `$name`, and gives the last result.

        A query runs when its rows are asked for. Any other statement has run when this returns.
        """
        values = {name: _as_column(name, value) for name, value in parameters.items()}
        return Result(self._native.sql(query, pa.record_batch(values) if values else None))

    def predict_table(self, model: Model, frame: Frame) -> Frame:
        """The frame with the model's results for its columns that have the features' names.

        It adds `prediction` and, where they apply, `predicted_value` and `predicted_label`.
        A pandas or polars frame gives one of its own kind, in the same order and with its index.
        Anything else gives a pyarrow table.
        """
        rows = _frames.readable(frame)
        calls = self._engine.table_calls(location(model), _frames.column_names(rows))
        results, features = [name for name, _, _ in calls], _frames.as_arrow(rows, calls[0][2])
        name = f"frame_{uuid.uuid4().hex}"
        # The column of row numbers has the table's name, which no feature has.
        numbers = pa.chunked_array([pa.arange(0, len(features))])
        self._native.register(name, features.append_column(name, numbers))
        try:
            columns = ", ".join(map(quoted, [name, *results]))
            sql = f"SELECT {columns} FROM predict_table($model, {name})"
            scored = self.sql(sql, model=location(model)).to_arrow()
        finally:
            self._native.unregister(name)
        if not scored[name].equals(numbers):
            scored = scored.sort_by(name)
        return cast(Frame, _frames.with_columns(rows, scored.select(results)))


def connect(
    *,
    confine_to: Model | Iterable[Model] | None = None,
    stores: bool = True,
    instance_credentials: bool = False,
    profile: str | os.PathLike[str] | None = None,
    memory_limit: int | str | None = None,
) -> Session:
    """Starts a session.

    Args:
        confine_to: Read models only from these folders and URL prefixes.
        stores: Reach the hub and object stores, by the environment's variables, as the shell does.
        instance_credentials: Let those stores ask the machine's metadata service for credentials.
        profile: The file for the timings that place work, in place of the user's cache folder.
        memory_limit: The size of the memory pool, in bytes or as in `"4G"`.
    """
    return Session(native_engine(confine_to, stores, instance_credentials, profile), memory_limit)


def _as_column(name: str, value: Any) -> pa.Array:
    """One row, with the value of a parameter."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    try:
        return pa.array([value])
    except (pa.ArrowException, OverflowError) as error:
        raise TypeError(f"the parameter {name} has no SQL type: {error}") from error
