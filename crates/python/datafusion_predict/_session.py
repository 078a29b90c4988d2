"""A session of our own, with all of the shell's SQL."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from . import _fitted, _frames, _native, _progress
from ._engine import native_engine
from ._names import Model, ModelOrFitted, quoted
from ._result import Result

if TYPE_CHECKING:
    import pyarrow as pa

Frame = TypeVar("Frame")


class Session:
    """Tables, settings and loaded models. Any number of threads may use one. `connect` makes it."""

    def __init__(
        self, engine: _native.Engine, memory_limit: int | str | None, progress: bool | None
    ) -> None:
        self._engine, self._progress = engine, progress
        self._unnamed = _fitted.Unnamed(engine)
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

    def register_model(self, name: str, content: object) -> None:
        """Makes a fitted model, or a file's bytes, `registered://name`, in place of any other.

        Options may follow the name, as in `churn#labels=stays,leaves`.
        """
        _fitted.register(self._engine, name, content)

    def unregister_model(self, name: str) -> bool:
        """Forgets such a model, and says whether it was there."""
        return self._engine.unregister_model(name)

    def sql(self, query: str, /, **parameters: object) -> Result:
        """Runs the statements in `query`, with a value for each `$name`, and gives the last result.

        A query runs when its rows are asked for. Any other statement has run when this returns.
        """
        import pyarrow as pa

        fitted = (name for name, value in parameters.items() if _fitted.is_fitted(value))
        models = {name: self._unnamed.hold(parameters[name]) for name in fitted}
        parameters |= {name: model.location for name, model in models.items()}
        values = {name: _as_column(name, value) for name, value in parameters.items()}
        with _progress.line(self._progress) as show:
            planned = self._native.sql(query, pa.record_batch(values) if values else None, show)
        return Result(planned, self._progress, models)

    def predict_table(self, model: ModelOrFitted, frame: Frame, prefix: str = "") -> Frame:
        """The frame with the model's results for its columns that have the features' names.

        It adds `prediction` and, where they apply, `predicted_value` and `predicted_label`,
        each after `prefix`.
        A pandas or polars frame gives one of its own kind, in the same order and with its index.
        Anything else gives a pyarrow table.
        """
        return self._scored("predict_table", model, frame, prefix)

    def explain_table(self, model: ModelOrFitted, frame: Frame, prefix: str = "") -> Frame:
        """As `predict_table`, and it also adds `baseline`, `contributions` and `reasons`."""
        return self._scored("explain_table", model, frame, prefix)

    def _scored(self, function: str, model: ModelOrFitted, frame: Frame, prefix: str) -> Frame:
        import pyarrow as pa

        rows = _frames.readable(frame)
        path = self._unnamed.location(model, rows)
        calls = self._engine.table_calls(function, path, _frames.column_names(rows), prefix)
        results, features = [name for name, _, _ in calls], _frames.as_arrow(rows, calls[0][2])
        name = f"frame_{uuid.uuid4().hex}"
        # The column of row numbers has the table's name, which no feature has.
        numbers = pa.chunked_array([pa.arange(0, len(features))])
        self._native.register(name, features.append_column(name, numbers))
        try:
            columns = ", ".join(map(quoted, [name, *results]))
            sql = f"SELECT {columns} FROM {function}($model, {name}, $prefix)"
            scored = self.sql(sql, model=path, prefix=prefix).to_arrow()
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
    progress: bool | None = None,
) -> Session:
    """Starts a session.

    Args:
        confine_to: Read models only from these folders and URL prefixes.
        stores: Reach the hub and object stores, by the environment's variables, as the shell does.
        instance_credentials: Let those stores ask the machine's metadata service for credentials.
        profile: The file for the timings that place work, in place of the user's cache folder.
        memory_limit: The size of the memory pool, in bytes or as in `"4G"`.
        progress: Show how far a long statement has come. By default, in a terminal or a notebook.
    """
    engine = native_engine(confine_to, stores, instance_credentials, profile)
    return Session(engine, memory_limit, progress)


def _as_column(name: str, value: Any) -> pa.Array:
    """One row, with the value of a parameter."""
    import pyarrow as pa

    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    try:
        return pa.array([value])
    except (pa.ArrowException, OverflowError) as error:
        raise TypeError(f"the parameter {name} has no SQL type: {error}") from error
