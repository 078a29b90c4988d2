"""A running dfpredict, which is timed from outside: from sending the SQL to reading the answer."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path


class Shell:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process

    def run(self, statement: str) -> None:
        """Runs a statement that returns no rows."""
        self.query(f"{statement}; SELECT 1", rows=1)

    def query(self, sql: str, rows: int) -> list[str]:
        """The lines of CSV of a query that is known to return `rows` rows."""
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(f"{sql};\n")
        self._process.stdin.flush()
        lines = [self._process.stdout.readline() for _ in range(1 + rows)]
        if not lines[-1]:
            raise SystemExit(f"dfpredict stopped at: {sql[:200]}")
        return [line.strip() for line in lines[1:]]

    def explain(self, sql: str) -> str:
        self.query(f"EXPLAIN FORMAT INDENT {sql}; SELECT 'end of plan'", rows=0)
        assert self._process.stdout
        lines = iter(self._process.stdout.readline, "")
        return "".join(takewhile(lambda line: line != "end of plan\n", lines))

    def kernel_launches(self) -> int:
        """It leaves the session on the CPU, so that its own sum is not counted."""
        total = "SELECT sum(kernel_launches) FROM predict_devices()"
        return int(self.query(f"SET predict.device = 'cpu'; {total}", rows=1)[0])

    def load(self, table: str, files: list[Path]) -> None:
        """Reads Parquet files into an in-memory table, with a partition for each."""
        parts = " UNION ALL ".join(f"SELECT * FROM '{file}'" for file in files)
        self.run("SET datafusion.optimizer.repartition_file_scans = false")
        self.run(f"CREATE OR REPLACE TABLE {table} AS {parts}")

    def peak_bytes(self) -> int:
        """The most memory that the process has held. Linux only."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return 1024 * int(status.split("VmHWM:")[1].split()[0])


@contextmanager
def started(program: Path, threads: int, device: str, *options: str) -> Iterator[Shell]:
    environment = os.environ | {"TOKIO_WORKER_THREADS": str(threads)}
    command = [str(program), "--quiet", "--format", "csv", *options]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as process:
        shell = Shell(process)
        shell.run(f"SET datafusion.execution.target_partitions = {threads}")
        shell.run(f"SET predict.device = '{device}'")
        yield shell
