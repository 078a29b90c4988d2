"""The result of a statement."""

from __future__ import annotations

import html
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from . import _native, _progress

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow as pa

_SHOWN_ROWS = 20
_SHOWN_CHARACTERS = 80


class Result:
    """The rows of a statement. A query runs each time that they are asked for, or shown."""

    def __init__(self, query: _native.Query, progress: bool | None, models: object) -> None:
        self._query, self._progress = query, progress
        # The query names them, so they must stay registered.
        self._models = models

    def to_arrow(self) -> pa.Table:
        """All the rows, as a pyarrow table."""
        with _progress.line(self._progress) as show:
            return self._query.collect(show).read_all()

    def to_pandas(self) -> pandas.DataFrame:
        """All the rows, as a pandas frame."""
        import pyarrow as pa

        table = self.to_arrow()
        for position, field in enumerate(table.schema):
            if pa.types.is_dictionary(field.type):
                chunks = [_with_distinct_values(chunk) for chunk in table[position].chunks]
                table = table.set_column(position, field, pa.chunked_array(chunks, field.type))
        return table.to_pandas()

    def to_polars(self) -> polars.DataFrame:
        """All the rows, as a polars frame."""
        import polars

        return polars.DataFrame(polars.from_arrow(self.to_arrow(), rechunk=False))

    def to_reader(self) -> pa.RecordBatchReader:
        """The rows a batch at a time, so that they need not fit in memory."""
        import pyarrow as pa

        return pa.RecordBatchReader.from_batches(*self._query.stream())

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return self._query.stream()[1]

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.to_reader().__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        return _as_text(*self._preview())

    def _repr_html_(self) -> str:
        return _as_html(*self._preview())

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """A notebook asks for both forms, and this runs the query once for them."""
        preview = self._preview()
        return {"text/plain": _as_text(*preview), "text/html": _as_html(*preview)}

    def _preview(self) -> tuple[list[list[str]], str]:
        """The header and the first rows, and a note if there are more."""
        if not (names := self._query.column_names()):
            return [], ""
        with _progress.line(self._progress) as show:
            rows = self._query.first_rows(_SHOWN_ROWS + 1, show)
        note = f"Only the first {_SHOWN_ROWS} rows are shown." if len(rows) > _SHOWN_ROWS else ""
        return [[_shown(cell) for cell in row] for row in [names, *rows[:_SHOWN_ROWS]]], note


def _with_distinct_values(array: pa.DictionaryArray) -> pa.DictionaryArray:
    """A sort or a join may repeat a dictionary's values, which pandas' categories must not do."""
    distinct, kind = array.dictionary.dictionary_encode(), array.type
    indices = distinct.indices.take(array.indices).cast(kind.index_type)
    return array.from_arrays(indices, distinct.dictionary, ordered=kind.ordered)


def _shown(cell: str) -> str:
    """The start of a value, with control characters written out. A plan's lines are kept whole."""
    if len(cell) > _SHOWN_CHARACTERS and "\n" not in cell:
        cell = cell[: _SHOWN_CHARACTERS - 3] + "..."
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in cell)


def _as_text(rows: list[list[str]], note: str) -> str:
    if not rows:
        return ""
    cells = [[cell.split("\n") for cell in row] for row in rows]
    widths = [
        max(len(line) for cell in column for line in cell) for column in zip(*cells, strict=True)
    ]
    lines = []
    for row in cells:
        for at in range(max(map(len, row))):
            parts = zip(("".join(cell[at : at + 1]) for cell in row), widths, strict=True)
            lines.append("  ".join(part.ljust(width) for part, width in parts).rstrip())
        if row is cells[0]:
            lines.append("  ".join("-" * width for width in widths))
    return "\n".join([*lines, note]).rstrip("\n")


def _as_html(rows: list[list[str]], note: str) -> str:
    def cells(tag: str, row: list[str]) -> str:
        start = f'<{tag} style="text-align: left; white-space: pre-wrap">'
        return f"<tr>{''.join(f'{start}{html.escape(cell)}</{tag}>' for cell in row)}</tr>"

    if not rows:
        return ""
    body = "".join(cells("td", row) for row in rows[1:])
    # The class keeps a notebook from typesetting text between dollar signs.
    table = f"<thead>{cells('th', rows[0])}</thead><tbody>{body}</tbody>"
    return f'<table class="tex2jax_ignore mathjax_ignore">{table}</table>{note}'
