"""Runs a frame by the planned route if it can cross, and otherwise by the plain one."""

from __future__ import annotations

import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TypeVar

from datafusion import DataFrame, SessionContext

from . import _native

Result = TypeVar("Result")

_CALL = re.compile(r"\b(predict(_value|_label)?|embed|l2_distance|cosine_distance|inner_product)\(")
_log = logging.getLogger("datafusion_predict")


class PredictWarning(UserWarning):
    """Something was assumed about a model, or work meant for a GPU ran on the CPU."""


@contextmanager
def statement(engine: _native.Engine) -> Iterator[None]:
    """Within it, calls see the files as they are now. After it, their warnings are given."""
    engine.begin_statement()
    try:
        yield
    finally:
        for message in _native.take_warnings():
            warnings.warn(message, PredictWarning, stacklevel=4)


def run(
    ctx: SessionContext,
    engine: _native.Engine,
    frame: DataFrame,
    action: Callable[[DataFrame], Result],
    *,
    writes: bool,
) -> Result:
    """Gives `action` a frame with the rows of `frame`.

    The planner is never installed on `ctx` itself. It would get every statement there, and some
    cannot be sent to it: DESCRIBE, lambdas, and any that writes a file.
    """
    plan = frame.logical_plan()
    if not _CALL.search(plan.display_indent()):
        return action(frame)
    with closing(_native.Planning(engine)) as planning:
        planner = _with_planner(ctx, planning)
        planned = SessionContext.create_dataframe_from_logical_plan(planner, plan)
        try:
            if not writes:
                return action(planned)
            planned.execution_plan()
            return action(SessionContext.read_table(ctx, planning))
        except Exception as error:
            # The rows to write come as an unnamed table, which lacks a `sort_by` of `t.column`.
            if planning.has_arrived() and not (writes and '"?table?"' in str(error)):
                raise
            # If the query itself is at fault, the plain route says so.
            _log.info("running without rewrites and operators: %s", error)
    return action(frame)


def _with_planner(ctx: SessionContext, planning: _native.Planning) -> SessionContext:
    # Of the methods that derive a context, only this one copies the session's state.
    copy = ctx.enable_url_table().with_python_udf_inlining(enabled=False)
    copy = copy.with_logical_extension_codec(planning).with_physical_extension_codec(planning)
    copy.set_query_planner(planning)
    return copy
