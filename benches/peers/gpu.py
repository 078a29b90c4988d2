"""Runs dfpredict on a GPU beside its own CPU path, `auto` and PyTorch, from host to host memory."""

import argparse
import os
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from . import gpu_operators
from .shell import Shell, started
from .timing import Floats, Run, fastest, race, report
from .workloads import (
    LARGE,
    MEDIUM,
    SMALL,
    Network,
    as_table,
    check_rows,
    random_rows,
    write_shares,
)

CHUNKS = (8192, 65536, 524288)
# Matrix products add in another order on a GPU.
TOLERANCE = 1e-4


def by_torch(module: torch.nn.Module, rows: Floats, chunk: int, device: str) -> float:
    with torch.inference_mode():
        parts = torch.from_numpy(rows).split(chunk)
        outputs = torch.cat([module(part.to(device, non_blocking=True)) for part in parts])
    return float(outputs.cpu().numpy().mean(dtype=np.float64))


def compare(
    shell: Shell, folder: Path, network: Network, threads: int, rounds: int, device: str
) -> bool:
    rows = random_rows(network.rows, network.widths[0])
    model = network.save(folder)
    shell.load("t", write_shares(folder, as_table(rows), threads))
    before = shell.kernel_launches()
    check_rows(shell, f"predict_value('{model}#device=cuda', v)", network, rows)
    if shell.kernel_launches() == before:
        raise SystemExit("no kernel ran")

    def on(choice: str) -> Run:
        sql = f"SELECT avg(predict_value('{model}#device={choice}', v)) FROM t"
        return lambda: float(shell.query(sql, rows=1)[0])

    module = network.module().to(device)
    peer, run = fastest(
        {
            f"PyTorch on {device} (chunks of {chunk})": partial(
                by_torch, module, rows, chunk, device
            )
            for chunk in CHUNKS
        }
    )
    ours = {choice: on(choice) for choice in ("cuda", "cpu", "auto")}
    times = race(ours | {peer: run}, rounds, TOLERANCE)
    forced = report(network.name, times, [peer], 1.5)
    choices = {choice: times[choice] for choice in ("auto", "cuda", "cpu")}
    return report("  auto against the better choice", choices, ["cuda", "cpu"], 0.91) and forced


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shell", type=Path, required=True, help="the dfpredict binary")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="a few rows, with PyTorch on the CPU: for the simulator, where times mean nothing",
    )
    options = parser.parse_args()
    # A small input too, which `auto` should keep on the CPU.
    networks = [SMALL, MEDIUM, LARGE, replace(SMALL, rows=1000)]
    if options.rehearse:
        networks = [replace(network, rows=max(8, network.rows // 5000)) for network in networks]
    device, rounds = ("cpu", 1) if options.rehearse else ("cuda", options.rounds)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        profile = ("--profile", str(folder / "profile.json"))
        with started(options.shell, options.threads, "cpu", *profile) as shell:
            shell.run("SET predict.gpu_fallback = false")
            card = shell.query("SELECT max(name) FROM predict_devices() WHERE device <> 'cpu'", 1)
            print(f"{card[0]}, {options.threads} threads")
            met = [
                compare(shell, folder, network, options.threads, rounds, device)
                for network in networks
            ]
            divisor = 500 if options.rehearse else 1
            met.append(gpu_operators.compare(shell, folder, options.threads, rounds, divisor))
    sys.exit(0 if all(met) or options.rehearse else 1)


if __name__ == "__main__":
    main()
