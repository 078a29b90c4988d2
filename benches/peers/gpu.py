"""Runs dfpredict on a GPU beside its own CPU path, `auto` and its peers, and prints a table."""

import argparse
import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from statistics import median

from .gpu_cases import Case, Cases
from .shell import Shell, started
from .timing import Run, fastest, race, seconds
from .workloads import write_shares

# Sums are taken in another order on a GPU.
TOLERANCE = 1e-4
GOAL_AGAINST_PEER = 2.0
GOAL_OF_AUTO = 0.91
HEADING = """\
Median milliseconds of {rounds} rounds on {threads} threads, from host memory to host memory. \
The first query is that of a new process, under `auto`. A new table is loaded before each round, \
so all of it is uploaded. In the other columns, the device may have kept the table.

| Case | `cuda` | `cpu` | `auto` | Peer | First query | `cuda`, new table \
| New table against the peer | `auto` against the better choice |
| --- | --- | --- | --- | --- | --- | --- | --- | --- |"""


def against(ratio: float, goal: float) -> str:
    return f"{ratio:.2f}x" + ("" if ratio >= goal else f" (goal {goal}x)")


def compare(shell: Shell, case: Case, rounds: int, load: Callable[[], None]) -> list[str]:
    """The cells of the case's row. A wrong answer or a fallback is an error; slowness is not."""

    def on(device: str) -> Run:
        sql = f"SET predict.device = '{device}'; {case.sql}"
        return lambda: float(shell.query(sql, rows=1)[0])

    def on_new_table() -> float:
        load()
        return seconds(on("cuda"))

    load()
    shell.run("SET predict.gpu_fallback = false")
    first = seconds(on("auto"))
    shell.run("SET predict.device = 'cuda'")
    if case.operator not in shell.explain(case.sql):
        raise SystemExit(f"the plan lacks {case.operator}")
    before = shell.kernel_launches()
    on("cuda")()
    if shell.kernel_launches() == before:
        raise SystemExit("no kernel ran")
    # The first call loads PyTorch's kernels, which would count against one way of calling it.
    next(iter(case.peers.values()))()
    contenders = {device: on(device) for device in ("cuda", "cpu", "auto")}
    times = race(contenders | {"peer": fastest(case.peers)[1]}, rounds, TOLERANCE)
    uploading = median(on_new_table() for _ in range(rounds))
    return [
        *(f"{1000 * time:.1f}" for time in [*times.values(), first, uploading]),
        against(times["peer"] / uploading, GOAL_AGAINST_PEER),
        against(min(times["cuda"], times["cpu"]) / times["auto"], GOAL_OF_AUTO),
    ]


def loader(shell: Shell, case: Case, folder: Path, threads: int) -> Callable[[], None]:
    """Writes the case's tables, and gives a function that reads them anew into the shell."""
    files = {}
    for table, rows in case.tables.items():
        (folder / table).mkdir(exist_ok=True)
        files[table] = write_shares(folder / table, rows, threads)

    def load() -> None:
        for table, shares in files.items():
            shell.run(f"DROP TABLE IF EXISTS {table}")
            shell.load(table, shares)

    return load


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shell", type=Path, required=True, help="the dfpredict binary")
    parser.add_argument("--profile", required=True, help="the placement profile's file")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rehearse", action="store_true", help="few rows, and PyTorch on the CPU")
    options = parser.parse_args()
    threads, rounds, failures = options.threads, 1 if options.rehearse else 5, 0
    print(HEADING.format(rounds=rounds, threads=threads))
    with tempfile.TemporaryDirectory() as folder:
        for number, make in enumerate(Cases(Path(folder), options.rehearse).all(), 1):
            name = f"Case {number}"
            try:
                case = make()
                name = case.name
                # A process for each, because after a fault a process cannot use its GPU.
                with started(options.shell, threads, "cpu", "--profile", options.profile) as shell:
                    cells = compare(shell, case, rounds, loader(shell, case, Path(folder), threads))
            except (Exception, SystemExit) as error:
                traceback.print_exc()
                cells, failures = (
                    [f"**FAILED**: {' '.join(str(error).split())[:200]}"],
                    failures + 1,
                )
            print(f"| {' | '.join([name, *cells])} |", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
