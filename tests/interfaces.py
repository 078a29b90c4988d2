"""The ways to run SQL. Each has `rows(sql)`, which gives the last statement's rows."""

import csv
import json
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path

import datafusion_predict

# Only a hang takes this long.
LIMIT = 120
END = "end of the result"


class Refused(Exception):
    """A statement failed, with this message."""


def plain(value):
    """A value as every interface can show it: None, a float, or text. NaN is text, to be equal."""
    if value is None or value == "":
        return None
    if isinstance(value, bool):
        return json.dumps(value)
    try:
        number = float(value)
    except (TypeError, ValueError):
        return str(value)
    return number if number == number else "NaN"


def plain_rows(rows):
    return [tuple(map(plain, row)) for row in rows]


class Python:
    def __init__(self):
        self.session = datafusion_predict.connect(profile="profile.json")

    def rows(self, sql):
        try:
            table = self.session.sql(sql).to_arrow()
        except datafusion_predict.PredictError as error:
            raise Refused(str(error)) from None
        return plain_rows(zip(*(column.to_pylist() for column in table.columns), strict=True))

    def close(self):
        del self.session


class Shell:
    """One process for as long as its statements succeed, since a script ends at its first error."""

    def __init__(self, program, *options):
        self.command = [program, "--quiet", "--format", "csv", *options]
        self.process = None
        self.log = Path(f"shell-{id(self)}.log").absolute()

    def rows(self, sql):
        if self.process is None:
            with self.log.open("w") as log:
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
                self.process = subprocess.Popen(self.command, text=True, **pipes)
        *before, last = [part for part in sql.split(";\n") if part.strip()]
        for statement in before:
            self._lines(statement)
        return plain_rows(row or [""] for row in csv.reader(self._lines(last)[1:]))

    def _lines(self, statement):
        self.process.stdin.write(f'{statement};\nSELECT 0 AS "{END}";\n')
        self.process.stdin.flush()
        watchdog = threading.Timer(LIMIT, self.process.kill)
        watchdog.start()
        lines = list(takewhile(f"{END}\n".__ne__, iter(self.process.stdout.readline, "")))
        has_ended = not self.process.stdout.readline()
        watchdog.cancel()
        if has_ended:
            code = self.process.wait()
            self.close()
            assert code == 1, f"{statement} ended with {code}: {self.log.read_text()}"
            raise Refused(self.log.read_text())
        return lines

    def local_queries(self):
        """How many queries a cluster's client has run itself."""
        return self.log.read_text().count("not on the cluster")

    def close(self):
        if self.process:
            self.process.communicate(timeout=LIMIT)
            self.process = None


@contextmanager
def server(program, folder, name, *arguments):
    """Gives the process, with the `address` that it listens on."""
    log = folder / f"{name}.log"
    with log.open("w") as errors:
        process = subprocess.Popen([program, *arguments], cwd=folder, stderr=errors)
    try:
        deadline = time.monotonic() + LIMIT
        while "\n" not in (after := log.read_text().partition("listening on ")[2]):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.01)
        process.address = after.split()[0]
        yield process
    finally:
        process.terminate()
        process.wait(LIMIT)


@contextmanager
def cluster(program, folder):
    """A scheduler and two executors that work in `folder`. Gives the scheduler's address."""
    with ExitStack() as servers:
        start = server(program, folder, "scheduler", "scheduler", "--port", "0")
        address = servers.enter_context(start).address
        for name in ["first", "second"]:
            options = ["executor", "--scheduler", address, "--threads", "2"]
            servers.enter_context(server(program, folder, name, *options))
        yield address
