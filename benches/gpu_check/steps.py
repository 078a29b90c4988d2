"""The steps of the check. Each gives its part of the report, and whether it passed."""

import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import rust_tests
from .commands import Outcome, Runner

# Most of a query's time on a GPU goes to these, so they are checked before the others.
FIRST_SOURCES = ["linear", "distance", "trees", "screen", "text"]
VERSIONS = "import {0}; print('{0}:', {0}.__version__)"


@dataclass(frozen=True)
class Settings:
    programs: Path
    kernels: Path
    profile: Path
    pattern: str
    threads: int
    rehearse: bool

    @property
    def shell(self) -> Path | None:
        """The pack of the runtime alone has none."""
        return path if (path := self.programs / "dfpredict").exists() else None

    @property
    def tests(self) -> list[Path]:
        return [path for name in ("cuda", "gpu") if (path := self.programs / name).exists()]

    def python(self, module: str, *arguments: str | Path) -> list[str | Path]:
        rehearse = ["--rehearse"] if self.rehearse else []
        return [sys.executable, "-u", "-m", module, *arguments, *rehearse]


def last_words(outcome: Outcome) -> str:
    """Why a command failed, in one line."""
    if outcome.status is None:
        return "out of time"
    return (outcome.errors.strip().splitlines() or [f"status {outcome.status}"])[-1][:300]


def with_failure(outcome: Outcome, text: str) -> tuple[str, bool]:
    if outcome.status is None or (outcome.status != 0 and "FAILED" not in text):
        text += f"\n\n**FAILED**: {last_words(outcome)}"
    return text, outcome.status == 0


def machine(runner: Runner, settings: Settings) -> tuple[str, bool]:
    query = "--query-gpu=name,memory.total,compute_cap,driver_version"
    cards = runner.run(["nvidia-smi", query, "--format=csv,noheader"]).output.splitlines()
    details = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(": ")[2] for line in details if line.startswith("model name")]
    lines = [f"GPU: {card}" for card in cards or ["nvidia-smi names none"]]
    lines.append(f"CPU: {[*names, platform.machine()][0]}, {os.cpu_count()} cores")
    for package in ("cupy", "torch"):
        version = runner.run([sys.executable, "-c", VERSIONS.format(package)])
        lines.append(version.output.strip() or f"{package}: {last_words(version)}")
    return "\n".join(f"- {line}" for line in lines), bool(cards) or settings.rehearse


def kernels(runner: Runner, settings: Settings) -> tuple[str, bool]:
    text, passed = (
        "| Kernel | Size | Against NumPy | Microseconds |\n| --- | --- | --- | --- |\n",
        True,
    )
    others = sorted({source.stem for source in settings.kernels.glob("*.cu")} - set(FIRST_SOURCES))
    for source in (settings.kernels / f"{name}.cu" for name in FIRST_SOURCES + others):
        # CuPy's cache on disk would miss a change in a header.
        command = settings.python("benches.gpu_check.kernels", source)
        outcome = runner.run(command, {"CUPY_CACHE_IN_MEMORY": "1"}, seconds=40)
        text += outcome.output
        if outcome.status != 0:
            text, passed = (
                text + f"| {source.name} | {last_words(outcome)} | **FAILED** | |\n",
                False,
            )
    return text, passed


def tests(runner: Runner, settings: Settings) -> tuple[str, bool]:
    return rust_tests.run(runner, settings.tests, settings.pattern, {})


def calibrate(runner: Runner, settings: Settings) -> tuple[str, bool]:
    command: list[str | Path] = [settings.programs / "jobs"]
    if settings.shell:
        command = [settings.shell, "calibrate", "--profile", settings.profile]
    outcome = runner.run(command)
    figures = outcome.output.partition("Saved as")[0].strip()
    text, passed = with_failure(outcome, f"```text\n{figures}\n```")
    return text, passed and "cuda:0" in figures


def bench(runner: Runner, settings: Settings) -> tuple[str, bool]:
    if settings.shell:
        options = "--shell", settings.shell, "--profile", settings.profile
        outcome = runner.run(
            settings.python("benches.peers.gpu", *options, "--threads", str(settings.threads))
        )
        return with_failure(outcome, outcome.output)
    with tempfile.TemporaryDirectory() as folder:
        outcome = runner.run([sys.executable, "-m", "benches.peers.gpu_models", folder])
        if outcome.status == 0:
            rows = "4" if settings.rehearse else "8192,65536"
            models = outcome.output.splitlines()
            outcome = runner.run([settings.programs / "jobs", rows, str(settings.threads), *models])
    return with_failure(outcome, outcome.output)


def sanitizer(runner: Runner, settings: Settings) -> tuple[str, bool]:
    """The tests again, with each buffer allocated separately, so that an overrun shows."""
    path = os.environ.get("PATH", "") + os.pathsep + "/usr/local/cuda/bin"
    tool = shutil.which("compute-sanitizer", path=path)
    if not tool and not settings.rehearse:
        return "Skipped: there is no compute-sanitizer.", True
    # Some tests make calls fail on purpose, and one starts a process that has no GPU.
    options = (
        "--error-exitcode=86",
        "--report-api-errors=no",
        "--require-cuda-init=no",
        "--padding=1024",
    )
    wrapper = [tool, *options] if tool and not settings.rehearse else []
    variables = {"DFPREDICT_CUDA_SEPARATE_BUFFERS": "1"}
    return rust_tests.run(runner, settings.tests, settings.pattern, variables, wrapper)


@dataclass(frozen=True)
class Step:
    title: str
    run: Callable[[Runner, Settings], tuple[str, bool]]
    # When it must have ended, in seconds from the start. So a step also has what earlier ones left.
    ends_by: int


STEPS = {
    "machine": Step("Machine", machine, 25),
    "kernels": Step("Kernels", kernels, 110),
    "tests": Step("Device tests", tests, 190),
    "calibrate": Step("Calibration", calibrate, 205),
    "bench": Step("Queries", bench, 390),
    "sanitizer": Step(
        "Device tests with separate buffers, under compute-sanitizer", sanitizer, 455
    ),
}
