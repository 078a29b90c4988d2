"""Subclasses of a context and of its frames, through which queries find the planned route.

A frame that slips out of these classes still gives the right answer, by the plain route.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import wraps
from inspect import isfunction
from typing import Any

from datafusion import DataFrame, SessionContext

from . import _native
from ._routes import run, statement

Method = Callable[..., Any]

_READS = """
    __arrow_c_stream__ __repr__ _repr_html_ cache collect collect_column collect_partitioned count
    execute_stream execute_stream_partitioned execution_plan explain show to_arrow_table to_pandas
    to_polars to_pydict to_pylist
""".split()  # noqa: SIM905
_SET = re.compile(
    r"(?:\s|--.*\n)*SET\s+(predict\.\w+)\s*(?:=|\sTO\s)\s*(?:'([^']*)'|([\w.]+))\s*;?\s*",
    re.IGNORECASE,
)


class Frame(DataFrame):
    """A DataFrame that knows its context and its engine."""

    def __init__(self, frame: DataFrame, ctx: SessionContext, engine: _native.Engine) -> None:
        super().__init__(frame.df)
        self._ctx, self._engine = ctx, engine


def _adopt(result: object, ctx: SessionContext, engine: _native.Engine) -> object:
    return Frame(result, ctx, engine) if isinstance(result, DataFrame) else result


def _deriving(method: Method) -> Method:
    @wraps(method)
    def derive(self: Frame, *args: Any, **kwargs: Any) -> object:
        with statement(self._engine):
            return _adopt(method(self, *args, **kwargs), self._ctx, self._engine)

    return derive


def _running(method: Method, *, writes: bool) -> Method:
    @wraps(method)
    def execute(self: Frame, *args: Any, **kwargs: Any) -> object:
        def action(frame: DataFrame) -> object:
            result = method(frame, *args, **kwargs)
            # The frame that `cache` gives would keep this query's planner.
            if isinstance(result, DataFrame):
                return self._ctx.create_dataframe_from_logical_plan(result.logical_plan())
            return result

        with statement(self._engine):
            return run(self._ctx, self._engine, DataFrame(self.df), action, writes=writes)

    return execute


def _gives_frame(member: object) -> bool:
    return isfunction(member) and member.__annotations__.get("return") == "DataFrame"


for _name, _member in vars(DataFrame).items():
    if _name in _READS or _name.startswith("write_"):
        setattr(Frame, _name, _running(_member, writes=_name not in _READS))
    elif _gives_frame(_member):
        setattr(Frame, _name, _deriving(_member))


def attach(ctx: SessionContext, engine: _native.Engine) -> None:
    """Makes `ctx`, and the contexts derived from it, give frames of `engine`."""
    base = vars(type(ctx)).get("_without_engine", type(ctx))

    def giving_frames(method: Method) -> Method:
        @wraps(method)
        def give(self: SessionContext, *args: Any, **kwargs: Any) -> object:
            with statement(engine):
                return _adopt(method(self, *args, **kwargs), self, engine)

        return give

    @wraps(base.sql)
    def sql(self: SessionContext, query: str, *args: Any, **kwargs: Any) -> Any:
        # A context's settings are fixed when it is made, so it has no place for ours.
        if setting := _SET.fullmatch(query):
            key, quoted, bare = setting.groups()
            engine.set(key.lower(), bare or quoted)
            return base.empty_table(self).limit(0)
        return base.sql(self, query, *args, **kwargs)

    names = [name for name, member in vars(SessionContext).items() if _gives_frame(member)]
    methods = {name: getattr(base, name) for name in names} | {"sql": sql}
    members = {name: giving_frames(method) for name, method in methods.items()}
    ctx.__class__ = type(base.__name__, (base,), members | {"_without_engine": base})
