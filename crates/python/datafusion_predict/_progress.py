"""The line that shows how far a long statement has come."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Show = Callable[[str], None]


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook's cell."""
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def line(wanted: bool | None) -> Iterator[Show | None]:
    """Gives a function that redraws the line, if there is to be one, and erases it afterwards."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or not (is_watched() if wanted is None else wanted):
        yield None
        return
    width = 0

    def show(message: str) -> None:
        nonlocal width
        width = max(width, len(message))
        print(f"\r{message:{width}}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)
