"""Types at the shell's prompt, in a terminal."""

import os
import pty
import select
import subprocess
from pathlib import Path

import pytest

from .interfaces import LIMIT


@pytest.fixture
def enter(program, in_own_folder):
    """Types a line, and gives what the terminal then shows."""
    Path("customers.csv").write_text("Monthly Spend,tenure\n7,3\n")
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "XDG_STATE_HOME": str(Path.cwd())}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    shell = subprocess.Popen([program, "-q", "--format", "nd-json"], env=environment, **streams)

    def until_prompt():
        """The editor turns bracketed paste on when it starts to read a line."""
        printed = b""
        while b"\x1b[?2004h" not in printed:
            assert select.select([ours], [], [], LIMIT)[0], printed
            printed += os.read(ours, 1)
        return printed.decode()

    def enter(line):
        os.write(ours, f"{line}\r".encode())
        return until_prompt()

    until_prompt()
    yield enter
    shell.kill()
    shell.wait()
    os.close(ours)
    os.close(theirs)


def test_tab_completes_each_kind_of_name(enter):
    enter("CREATE TABLE subscribers AS SELECT 5 AS visits_per_day;")
    enter(r"\set greeting hello")
    assert '{"visits_per_day":5}' in enter("sele\t visits_p\t FROM subscr\t;")
    assert '{"d":5.0}' in enter("SELECT l2_dis\t([0, 0], [3, 4]) AS d;")
    assert '{"g":"hello"}' in enter("SELECT $gre\t AS g;")
    from_file = "SELECT 1 AS n FROM 'custo\t' WHERE tenu\t = 3 AND \"Monthly\t = 7;"
    assert '{"n":1}' in enter(from_file)
