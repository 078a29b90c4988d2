"""Networks, against ONNX Runtime, OpenVINO and PyTorch."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from onnx import TensorProto, helper, numpy_helper

from .runtimes import Runtime, by_onnxruntime, runtimes, ways
from .setup import Session, Setup, average
from .shell import started
from .timing import Floats, Run, fastest, in_chunks, race, report
from .workloads import Network, as_table, random_rows, write_parquet

CHUNKS = (256, 1024, 4096, 16384)
# For each precision: how far the average may be off, and how far one row's result may be.
TOLERANCES = {"f32": (1e-5, 1e-5), "bf16": (5e-3, 3e-2), "int8": (1e-2, 1e-1)}
Score = Callable[[Floats], Floats]


def as_onnx(network: Network) -> bytes:
    nodes, weights, value = [], [], "x"
    for index, layer in enumerate(network.module()):
        operands = [value]
        for name, tensor in layer.state_dict().items():
            weights.append(numpy_helper.from_array(tensor.numpy(), f"{name}{index}"))
            operands.append(f"{name}{index}")
        value = f"value{index}"
        if isinstance(layer, torch.nn.Linear):
            nodes.append(helper.make_node("Gemm", operands, [value], transB=1))
        else:
            nodes.append(helper.make_node(network.activation.capitalize(), operands, [value]))
    source, result = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])
        for name, width in [("x", network.widths[0]), (value, 1)]
    )
    graph = helper.make_graph(nodes, "network", [source], [result], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    return bytes(model.SerializeToString())


def scorer(runtime: Runtime, inside: int, callers: int) -> Score:
    infer = runtime(inside, callers)
    return lambda rows: infer({"x": rows})


def onnx_scorer(network: Network, threads: int) -> Score:
    return scorer(partial(by_onnxruntime, as_onnx(network)), threads, 1)


def torch_scorer(network: Network, threads: int) -> Callable[[Floats], Floats]:
    module = network.module()

    def score(rows: Floats) -> Floats:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        with torch.inference_mode():
            return np.asarray(module(torch.from_numpy(rows)).numpy())

    return score


def mean(score: Callable[[Floats], Floats], rows: Floats, chunk: int, callers: int) -> float:
    return float(np.concatenate(in_chunks(score, rows, chunk, callers)).mean(dtype=np.float64))


def best_way(
    library: str,
    load: Callable[[int, int], Score],
    rows: Floats,
    threads: int,
    chunks: tuple[int, ...] = CHUNKS,
) -> tuple[str, Run]:
    """A library with its best chunk size, and with the threads inside it or calling it."""
    variants: dict[str, Run] = {}
    for way, (inside, callers) in ways(threads).items():
        score = load(inside, callers)
        for chunk in sorted({min(chunk, len(rows)) for chunk in chunks}):
            variants[f"{library} ({way}, chunks of {chunk})"] = partial(
                mean, score, rows, chunk, callers
            )
    return fastest(variants)


def peers(
    network: Network, rows: Floats, threads: int, precision: str
) -> Iterator[tuple[str, Run]]:
    for library, runtime in runtimes(as_onnx(network), precision):
        yield best_way(library, partial(scorer, runtime), rows, threads)
    if precision == "f32":
        yield best_way("PyTorch", lambda inside, _: torch_scorer(network, inside), rows, threads)


def check_rows(
    session: Session, call: str, network: Network, rows: Floats, tolerance: float
) -> None:
    """An average could hide wrong rows, so the first ones of `t` are compared with PyTorch's."""
    count = min(1000, len(rows))
    lines = session.query(f"SELECT {call} FROM t WHERE id < {count} ORDER BY id", rows=count)
    expected = network.module()(torch.from_numpy(rows[:count])).numpy().ravel()
    np.testing.assert_allclose(np.array(lines, np.float64), expected, rtol=1e-4, atol=tolerance)


def in_memory(
    setup: Setup,
    network: Network,
    goal: float,
    as_columns: bool = False,
    from_onnx: bool = False,
    precision: str = "f32",
) -> bool:
    """In int8, the goal is against the peers in f32."""
    network = replace(network, rows=setup.rows or network.rows)
    rows = random_rows(network.rows, network.widths[0])
    table = as_table(rows, as_columns)
    model = network.save(setup.folder)
    if from_onnx:
        model = setup.folder / "model.onnx"
        model.write_bytes(as_onnx(network))
    call = f"predict_value('{model}#precision={precision}', {', '.join(table.column_names[1:])})"
    others = dict(peers(network, rows, setup.threads, precision))
    exact = dict(peers(network, rows, setup.threads, "f32")) if precision == "int8" else {}
    of_average, of_row = TOLERANCES[precision]
    with setup.session(t=table) as session:
        check_rows(session, call, network, rows, of_row)
        times = race(
            {"dfpredict": average(session, call, "t")} | others | exact, setup.rounds, of_average
        )
    variant = ", scalar columns" * as_columns + ", from ONNX" * from_onnx + f", {precision}"
    return report(network.name + variant, times, [*(exact or others)], goal)


def from_parquet(setup: Setup, network: Network, as_columns: bool) -> bool:
    """Both sides score while they read the file, which the operating system has cached."""
    network = replace(network, rows=setup.rows or network.rows)
    table = as_table(random_rows(network.rows, network.widths[0]), as_columns)
    file, features = write_parquet(setup.folder / "t.parquet", table), table.column_names[1:]
    call = f"predict_value('{network.save(setup.folder)}', {', '.join(features)})"
    score, metadata = onnx_scorer(network, 1), pq.read_metadata(file)

    def row_group(chunk: int, index: int) -> list[Floats]:
        source = pq.ParquetFile(file, metadata=metadata)
        results = []
        for batch in source.read_row_group(index, features, use_threads=False).to_batches(chunk):
            values = batch.to_tensor() if as_columns else batch["v"].flatten()
            results.append(score(np.asarray(values).reshape(len(batch), -1)))
        return results

    def exported(chunk: int) -> float:
        with ThreadPoolExecutor(setup.threads) as pool:
            groups = pool.map(partial(row_group, chunk), range(metadata.num_row_groups))
            return float(
                np.concatenate([part for group in groups for part in group]).mean(dtype=np.float64)
            )

    peer, run = fastest(
        {f"pyarrow and ONNX Runtime (chunks of {n})": partial(exported, n) for n in CHUNKS}
    )
    with setup.session() as session:
        times = race(
            {"dfpredict": average(session, call, f"'{file}'"), peer: run}, setup.rounds, 1e-5
        )
    layout = "scalar columns" if as_columns else "a list column"
    return report(f"{network.name}, from Parquet, {layout}", times, [peer], 1.0)


def peak_memory(
    program: Path, folder: Path, threads: int, work: str, table: pa.Table, call: str
) -> bool:
    """Whether memory stays level when the Parquet file has ten times the rows."""
    peaks = []
    for copies in (1, 10):
        file = write_parquet(folder / "t.parquet", table, copies)
        with started(program, threads, "cpu") as shell:
            average(shell, call, f"'{file}'")()
            peaks.append(shell.peak_bytes() / 2**20)
    ratio = peaks[1] / peaks[0]
    print(f"\nPeak memory on ten times the rows: {ratio:.2f}x, goal at most 1.2x", end="")
    print(f"{'' if ratio <= 1.2 else ': MISSED'}\n  {work}: {peaks[0]:.0f} MiB")
    print(f"  ten times the rows: {peaks[1]:.0f} MiB", flush=True)
    return ratio <= 1.2


def memory(program: Path, folder: Path, threads: int, network: Network) -> bool:
    table = as_table(random_rows(network.rows, network.widths[0]))
    call = f"predict_value('{network.save(folder)}', v)"
    return peak_memory(program, folder, threads, network.name, table, call)
