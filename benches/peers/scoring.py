"""Networks, against ONNX Runtime and PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from onnx import TensorProto, helper, numpy_helper

from .shell import Shell, started
from .timing import Floats, Run, fastest, in_chunks, race, report
from .workloads import Network, as_table, check_rows, random_rows, write_parquet, write_shares

CHUNKS = (256, 1024, 4096, 16384)
TOLERANCE = 1e-5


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


def onnx_scorer(network: Network, threads: int) -> Callable[[Floats], Floats]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(as_onnx(network), options, ["CPUExecutionProvider"])
    return lambda rows: np.asarray(session.run(None, {"x": rows})[0])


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


def peers(network: Network, rows: Floats, threads: int) -> Iterator[tuple[str, Run]]:
    """Each library with its best chunk size, and with the threads inside it or calling it."""
    for library, scorer in [("ONNX Runtime", onnx_scorer), ("PyTorch", torch_scorer)]:
        variants: dict[str, Run] = {}
        for way, inside, callers in [("its own", threads, 1), ("calling", 1, threads)]:
            score = scorer(network, inside)
            for chunk in CHUNKS:
                name = f"{library} ({way} threads, chunks of {chunk})"
                variants[name] = partial(mean, score, rows, chunk, callers)
        yield fastest(variants)


def average(shell: Shell, call: str, table: str) -> Run:
    return lambda: float(shell.query(f"SELECT avg({call}) FROM {table}", rows=1)[0])


def in_memory(
    program: Path,
    folder: Path,
    threads: int,
    rounds: int,
    network: Network,
    goal: float,
    as_columns: bool = False,
    from_onnx: bool = False,
) -> bool:
    rows = random_rows(network.rows, network.widths[0])
    table = as_table(rows, as_columns)
    model = network.save(folder)
    if from_onnx:
        model = folder / "model.onnx"
        model.write_bytes(as_onnx(network))
    call = f"predict_value('{model}', {', '.join(table.column_names[1:])})"
    others = dict(peers(network, rows, threads))
    with started(program, threads, "cpu") as shell:
        shell.load("t", write_shares(folder, table, threads))
        check_rows(shell, call, network, rows)
        times = race({"dfpredict": average(shell, call, "t")} | others, rounds, TOLERANCE)
    variant = ", scalar columns" * as_columns + ", from ONNX" * from_onnx
    return report(network.name + variant, times, [*others], goal)


def from_parquet(
    program: Path, folder: Path, threads: int, rounds: int, network: Network, as_columns: bool
) -> bool:
    """Both sides read the file, which the operating system has cached."""
    table = as_table(random_rows(network.rows, network.widths[0]), as_columns)
    file, features = write_parquet(folder / "t.parquet", table), table.column_names[1:]
    call = f"predict_value('{network.save(folder)}', {', '.join(features)})"
    score = onnx_scorer(network, 1)

    def exported() -> float:
        read = pq.read_table(file, columns=features)
        if as_columns:
            blocks = [np.asarray(batch.to_tensor()) for batch in read.to_batches()]
        else:
            blocks = [chunk.values.to_numpy() for chunk in read["v"].chunks]
        rows = np.concatenate(blocks).reshape(-1, network.widths[0])
        return mean(score, rows, 4096, threads)

    peer = "pyarrow and ONNX Runtime"
    with started(program, threads, "cpu") as shell:
        ours = average(shell, call, f"'{file}'")
        times = race({"dfpredict": ours, peer: exported}, rounds, TOLERANCE)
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
