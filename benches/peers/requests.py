"""The latency of small requests on one thread, against the same model called directly."""

import json
import statistics
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
from numpy.typing import ArrayLike

from . import boosters, scoring, trees
from .timing import Floats, seconds
from .workloads import SMALL, as_table, random_rows

# As in benches/requests.rs.
REQUESTS, PARAMETERS = 300, 4
MOST_ROWS = 100
PLANNING_GOAL = 1.3
# The median seconds of a request, and the sum of its results.
Timed = Callable[[], tuple[float, float]]


def built() -> str:
    command = ["cargo", "bench", "--bench", "requests", "--no-run", "--message-format", "json"]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    messages = [json.loads(line) for line in output.splitlines()]
    return next(str(own["executable"]) for own in messages if is_ours(own.get("target", {})))


def is_ours(target: dict[str, object]) -> bool:
    return target.get("name") == "requests"


@contextmanager
def service(model: Path, table: pa.Table) -> Iterator[Callable[[str, int], tuple[float, float]]]:
    pyarrow.feather.write_feather(table, file := model.with_name("rows.arrow"), "uncompressed")
    command = [built(), str(model), str(file)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as own:

        def ask(case: str, rows: int) -> tuple[float, float]:
            assert own.stdin and own.stdout
            print(case, rows, file=own.stdin, flush=True)
            taken, total = map(float, own.stdout.readline().split())
            return taken, total

        yield ask


def direct(score: Callable[[Floats], ArrayLike], rows: Floats) -> tuple[float, float]:
    request = partial(score, rows)
    total = float(np.sum(request(), dtype=np.float64))
    return statistics.median(seconds(request) for _ in range(REQUESTS)), total


def in_turn(rounds: int, *contenders: Timed) -> list[tuple[float, float]]:
    """The median microseconds of each, and its answer."""
    runs = [[contender() for contender in contenders] for _ in range(rounds)]
    by_contender = zip(*runs, strict=True)
    return [(1e6 * statistics.median(time for time, _ in own), own[0][1]) for own in by_contender]


def verdict(line: str, is_met: bool) -> bool:
    print(line if is_met else f"{line}: MISSED", flush=True)
    return is_met


def compare(
    model: Path,
    table: pa.Table,
    peer: tuple[str, Callable[[Floats], ArrayLike], Floats],
    goals: dict[int, float],
    rounds: int,
) -> bool:
    (library, score, rows), met = peer, []
    with service(model, table) as ask:
        for count, goal in goals.items():
            contenders = partial(ask, "model", count), partial(direct, score, rows[:count])
            (ours, total), (theirs, expected) = in_turn(rounds, *contenders)
            np.testing.assert_allclose(total, expected, rtol=1e-5)
            line = f"  Model::predict, {count} rows: {ours:.1f} us, {library} {theirs:.1f} us"
            met.append(
                verdict(f"{line}: {theirs / ours:.2f}x, goal {goal}x", theirs >= goal * ours)
            )
        for suffix in ["", "-parameters"][: 1 + (table.num_columns > 1)]:
            cases = [f"call{suffix}", f"sum{suffix}", "model"]
            timed = in_turn(rounds, *(partial(ask, case, MOST_ROWS) for case in cases))
            (call, total), (plain, _), (scores, _) = timed
            given = rows.copy()
            given[:, : PARAMETERS if suffix else 0] = np.arange(PARAMETERS if suffix else 0) / 200
            np.testing.assert_allclose(total, np.sum(score(given), dtype=np.float64), rtol=1e-5)
            ratio = (call - scores) / plain
            line = (
                f"  EXECUTE{suffix}: {call:.0f} us, of which {scores:.0f} score; a sum {plain:.0f}"
            )
            met.append(
                verdict(f"{line}: {ratio:.2f}x, goal {PLANNING_GOAL}x", ratio <= PLANNING_GOAL)
            )
    return all(met)


def of_trees(folder: Path, rounds: int) -> bool:
    model, rows = trees.xgboost_model(folder, threads=1), boosters.data(MOST_ROWS, seed=2)[0]
    names = [f"f{index}" for index in range(boosters.WIDTH)]
    table = boosters.as_table(rows).drop_columns("id").rename_columns(names)
    print(f"\n{model.name}")
    return compare(model.file, table, (model.library, model.score, rows), {1: 10, 100: 10}, rounds)


def of_network(folder: Path, rounds: int) -> bool:
    rows = random_rows(MOST_ROWS, SMALL.widths[0])
    table = pa.table({"features": as_table(rows)["v"]})
    peer = ("ONNX Runtime", scoring.onnx_scorer(SMALL, threads=1), rows)
    print(f"\nNetwork {'-'.join(map(str, SMALL.widths))}")
    return compare(SMALL.save(folder), table, peer, {1: 2, 100: 1.3}, rounds)
