"""What a notebook shows."""

import io
import re
import signal
import sys

import pytest

from datafusion_predict import connect

ENDLESS = "range(1000000000000000)"


def test_a_result_shows_its_first_rows_as_text():
    result = connect().sql(f"""SELECT value AS "<n>", '<script>\x1b' AS t FROM {ENDLESS}""")
    shown = result._repr_mimebundle_()
    assert shown["text/plain"] == repr(result)
    assert repr(result).splitlines()[2].split() == ["0", r"<script>\x1b"]
    assert "&lt;n&gt;</th>" in shown["text/html"] and "<script>" not in shown["text/html"]
    assert "Only the first" in shown["text/html"]


class Terminal(io.StringIO):
    """Presses Ctrl-C once it shows a time."""

    def isatty(self):
        return True

    def write(self, text):
        is_first = not self.getvalue()
        super().write(text)
        if is_first:
            signal.raise_signal(signal.SIGINT)


def test_a_long_query_shows_progress_in_a_terminal_and_erases_it(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with pytest.raises(KeyboardInterrupt):
        connect().sql(f"SELECT max(value % 7) FROM {ENDLESS}").to_arrow()
    assert re.fullmatch(r"\r[\d.]+ s, [\d,]+ rows read\r +\r", terminal.getvalue())
