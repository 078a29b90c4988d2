"""The Python package, against the shell and against a Python UDF that calls the native library."""

from collections.abc import Callable
from pathlib import Path

import datafusion
import numpy as np
import pyarrow as pa

import datafusion_predict

from . import boosters, trees
from .scoring import onnx_scorer, torch_scorer
from .setup import average
from .shell import started
from .timing import Run, fastest, race, report
from .workloads import Network, as_table, random_rows, write_shares

MOST_OF_SHELL = 1.25
BATCH_ROWS = 8192


def of_network(program: Path, folder: Path, threads: int, rounds: int, network: Network) -> bool:
    table = as_table(random_rows(network.rows, network.widths[0]))
    scorers = {"ONNX Runtime": onnx_scorer(network, 1), "PyTorch": torch_scorer(network, 1)}
    model = network.save(folder)
    return compare(program, folder, threads, rounds, network.name, model, table, dict(scorers))


def of_trees(
    program: Path,
    folder: Path,
    threads: int,
    rounds: int,
    train: Callable[[Path, int], trees.Trained],
) -> bool:
    # One thread in each call, because DataFusion calls from all of its own.
    model = train(folder, 1)
    table = boosters.as_table(boosters.data(boosters.ROWS, seed=2)[0])
    scorers = {model.library: model.score}
    return compare(program, folder, threads, rounds, model.name, model.file, table, scorers)


def as_udf(score: trees.Score, features: pa.Schema) -> datafusion.ScalarUDF:
    def call(*columns: pa.Array) -> pa.Array:
        if len(columns) == 1:
            rows = columns[0].flatten().to_numpy().reshape(len(columns[0]), -1)
        else:
            batch = pa.record_batch(list(columns), features)
            rows = np.asarray(batch.to_tensor(null_to_nan=True))
        return pa.array(np.asarray(score(rows), dtype=np.float64).ravel())

    udf: datafusion.ScalarUDF = datafusion.udf(call, features.types, pa.float64(), "stable")
    return udf


def compare(
    program: Path,
    folder: Path,
    threads: int,
    rounds: int,
    work: str,
    model: Path,
    table: pa.Table,
    scorers: dict[str, trees.Score],
) -> bool:
    ctx = datafusion.SessionContext(datafusion.SessionConfig().with_target_partitions(threads))
    session = datafusion_predict.connect()
    session.sql(
        f"SET predict.device = 'cpu'; SET datafusion.execution.target_partitions = {threads}"
    )
    session.register("t", table)
    share = -(-len(table) // threads)
    shares = [table.slice(index * share, share) for index in range(threads)]
    ctx.register_record_batches("t", [part.to_batches(BATCH_ROWS) for part in shares])
    features = table.schema.remove(0)
    call = f"predict_value('{model}', {', '.join(features.names)})"

    def by_udf(score: trees.Score) -> Run:
        scores = as_udf(score, features)(*map(datafusion.col, features.names))
        mean = datafusion.functions.avg(scores).alias("mean")
        return lambda: ctx.table("t").aggregate([], [mean]).to_pydict()["mean"][0]

    def by_wheel() -> float:
        return float(session.sql(f"SELECT avg({call}) FROM t").to_arrow()[0][0].as_py())

    peer, run = fastest({f"a UDF with {name}": by_udf(score) for name, score in scorers.items()})
    with started(program, threads, "cpu") as shell:
        shell.load("t", write_shares(folder, table, threads))
        contenders = {"the wheel": by_wheel, "dfpredict": average(shell, call, "t"), peer: run}
        times = race(contenders, rounds, tolerance=1e-5)
    beats_udf = report(f"{work}, from Python", times, [peer], 1.0)
    ratio = times["the wheel"] / times["dfpredict"]
    missed = "" if ratio <= MOST_OF_SHELL else ": MISSED"
    print(f"  {ratio:.2f}x the shell's time, goal at most {MOST_OF_SHELL}x{missed}", flush=True)
    return beats_udf and ratio <= MOST_OF_SHELL
