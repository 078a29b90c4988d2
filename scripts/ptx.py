"""Compile each NAME.cu to the NAME.ptx beside it, and fail on register spills.

First write codes.cuh, which gives the kernels the numbers of the Rust enums that they are passed.

Needs no GPU and no CUDA toolkit: NVRTC and ptxas are installed from PyPI on first use.
"""

from __future__ import annotations

import argparse
import ctypes
import os
import platform
import re
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KERNEL_FOLDERS = [
    ROOT / "crates/runtime/kernels",
    ROOT / "crates/cuda-sim/tests/kernels",
]

CODES = KERNEL_FOLDERS[0] / "codes.cuh"
# Each enum that a kernel is passed, and its file under crates/runtime/src.
ENUMS = {
    "Activation": "ir/activation.rs",
    "Aggregate": "ir/forest/node.rs",
    "BinaryOp": "ir/functions.rs",
    "Element": "lowered/pipeline.rs",
    "JoinKind": "lowered/pipeline.rs",
    "Metric": "base/metric.rs",
    "Opcode": "lowered/script/op.rs",
    "PoolingMode": "ir/pooling.rs",
    "Reducer": "lowered/pipeline.rs",
}

# A driver rejects PTX from a compiler newer than itself, so this is the oldest
# release that the product supports.
NVRTC_VERSION = "12.0.140"
COMPUTE_CAPABILITY = "75"
# The assembler stands in for a driver's, so it must know the newest architecture.
PTXAS_VERSION = "12.9.86"
ARCHITECTURES = [f"sm_{number}" for number in (75, 80, 86, 89, 90, 100, 120)]

REGISTER_REPORT = re.compile(
    r"Function properties for (\S+)\s[^\n]*?"
    r"(\d+) bytes spill stores, (\d+) bytes spill loads"
)


class PtxError(Exception):
    """A failure that is shown to the user without a traceback."""


def install(name: str, version: str) -> Path:
    """Return the folder of one of NVIDIA's packages, installing it if it is absent."""
    requirement = f"nvidia-cuda-{name}-cu12=={version}"
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise PtxError(
            f"needs x86-64 Linux, but this is {platform.machine()} {sys.platform}. "
            f"{requirement} has no wheel for aarch64 or macOS, and other versions "
            "write different PTX; run this in an x86-64 Linux container"
        )
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    home = cache / "datafusion-predict" / f"{name}-{version}"
    if not home.exists():
        home.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
            staged = Path(scratch) / name
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
            pip += ["--only-binary=:all:", f"--target={staged}", requirement]
            if subprocess.run(pip, check=False).returncode != 0:
                raise PtxError(f"pip could not install {requirement}")
            try:
                staged.rename(home)
            except OSError:
                # Another run may have finished the same installation first.
                if not home.exists():
                    raise
    return home / f"nvidia/cuda_{name}"


def c_strings(strings: list[bytes]) -> ctypes.Array[ctypes.c_char_p]:
    """Convert to a C array of strings."""
    return (ctypes.c_char_p * len(strings))(*strings)


class Nvrtc:
    """NVIDIA's run-time compiler."""

    def __init__(self, folder: Path) -> None:
        # NVRTC opens this by its bare name, which only works once it is loaded.
        self._builtins = ctypes.CDLL(str(folder / "libnvrtc-builtins.so.12.0"))
        self._library = ctypes.CDLL(str(folder / "libnvrtc.so.12"))

    def ptx(self, source: Path) -> bytes:
        """Compile to PTX, printing any warnings."""
        target = f"--gpu-architecture=compute_{COMPUTE_CAPABILITY}"
        with self._compile(source, [target]) as program:
            sys.stderr.write(self._log(program))
            return self._output(program, "PTX")

    @contextmanager
    def _compile(self, source: Path, options: list[str]) -> Iterator[ctypes.c_void_p]:
        # Files are passed by bare name, as a path would end up in the PTX's symbols.
        headers = sorted(source.parent.glob("*.cuh"))
        program = ctypes.c_void_p()
        self._call(
            "nvrtcCreateProgram",
            ctypes.byref(program),
            source.read_bytes(),
            source.name.encode(),
            len(headers),
            c_strings([header.read_bytes() for header in headers]),
            c_strings([header.name.encode() for header in headers]),
        )
        try:
            flags = c_strings([flag.encode() for flag in ["--std=c++17", *options]])
            if self._library.nvrtcCompileProgram(program, len(flags), flags) != 0:
                raise PtxError(f"{source} does not compile:\n{self._log(program)}")
            yield program
        finally:
            self._call("nvrtcDestroyProgram", ctypes.byref(program))

    def _log(self, program: ctypes.c_void_p) -> str:
        return self._output(program, "ProgramLog").decode(errors="replace")

    def _output(self, program: ctypes.c_void_p, kind: str) -> bytes:
        size = ctypes.c_size_t()
        self._call(f"nvrtcGet{kind}Size", program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        self._call(f"nvrtcGet{kind}", program, buffer)
        return buffer.value

    def _call(self, function: str, *arguments: object) -> None:
        status = getattr(self._library, function)(*arguments)
        if status != 0:
            raise PtxError(f"{function} failed with status {status}")


def variants(enum: str) -> list[str]:
    """The variants of a Rust enum in order, spelled as C constants."""
    source = (ROOT / "crates/runtime/src" / ENUMS[enum]).read_text()
    body = re.search(rf"\benum {enum} \{{\n(.*?)^\}}", source, re.DOTALL | re.MULTILINE)
    lines = re.findall(r"^    (\w.*)$", body[1] if body else "", re.MULTILINE)
    names = [match[1] for line in lines if (match := re.fullmatch(r"(\w+)(\(.*\))?,", line))]
    if not names or len(names) != len(lines):
        raise PtxError(f"{ENUMS[enum]} must have an enum {enum} whose variants count up from 0")
    return [re.sub(r"(?<=.)(?=[A-Z])", "_", name).upper() for name in names]


def codes() -> bytes:
    """The text of codes.cuh."""
    text = "// Written by scripts/ptx from the Rust enums of the same names. Do not edit it.\n"
    text += "#pragma once\n"
    for enum, file in ENUMS.items():
        names = textwrap.indent(textwrap.fill(", ".join(variants(enum)), 110), "    ")
        text += f"\n// {file}\nnamespace {enum} {{ enum : unsigned {{\n{names}\n}}; }}\n"
    return text.encode()


def update(target: Path, content: bytes, check: bool) -> list[str]:
    """Write a generated file, or else report it if it differs."""
    if not target.exists() or target.read_bytes() != content:
        if check:
            return [f"{os.path.relpath(target)} is stale; run scripts/ptx"]
        target.write_bytes(content)
        print(f"wrote {os.path.relpath(target)}")
    return []


def spills(ptxas: Path, ptx: Path, architecture: str) -> list[str]:
    """Assemble to machine code, and describe each function that spills."""
    # PTX has unlimited registers: only a real architecture can run out.
    command = [str(ptxas), "--verbose", f"--gpu-name={architecture}", "-o", os.devnull, str(ptx)]
    report = subprocess.run(command, capture_output=True, text=True, check=False)
    functions = REGISTER_REPORT.findall(report.stderr)
    if report.returncode != 0 or not functions:
        raise PtxError(f"{ptx} does not assemble for {architecture}:\n{report.stderr}")
    return [
        f"{name} spills registers on {architecture} ({stores} bytes stored, {loads} loaded)"
        for name, stores, loads in functions
        if int(stores) or int(loads)
    ]


def process(nvrtc: Nvrtc, ptxas: Path, source: Path, check: bool) -> list[str]:
    """Write or compare one module's PTX, and return what is wrong with it."""
    ptx = source.with_suffix(".ptx")
    return update(ptx, nvrtc.ptx(source), check) or [
        f"{os.path.relpath(source)}: {spill}"
        for architecture in ARCHITECTURES
        for spill in spills(ptxas, ptx, architecture)
    ]


def main() -> int:
    """Run the command and return its exit status."""
    parser = argparse.ArgumentParser(prog="scripts/ptx", description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare instead of writing")
    parser.add_argument(
        "sources",
        nargs="*",
        type=Path,
        metavar="NAME.cu",
        help="the modules to compile (default: all in the repository)",
    )
    arguments = parser.parse_args()
    sources = arguments.sources or [
        source for folder in KERNEL_FOLDERS for source in sorted(folder.glob("*.cu"))
    ]
    problems: list[str] = []
    try:
        problems += update(CODES, codes(), arguments.check)
        nvrtc = Nvrtc(install("nvrtc", NVRTC_VERSION) / "lib")
        ptxas = install("nvcc", PTXAS_VERSION) / "bin/ptxas"
        for source in sources:
            problems += process(nvrtc, ptxas, source, arguments.check)
    except (PtxError, OSError) as error:
        problems.append(str(error))
    for problem in problems:
        print(f"ptx: {problem}", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
