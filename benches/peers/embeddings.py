"""Real embeddings for the benchmarks of indexes: MiniLM's, of the prose in the peers' packages."""

import hashlib
import random
import re
import sysconfig
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .setup import Setup
from .shell import started
from .timing import Floats

MODEL = "hf://sentence-transformers/all-MiniLM-L6-v2#precision=int8"
PHRASE = re.compile(r"(?:[A-Za-z][a-z']*,? ){5,}[a-z]+")


def phrases(count: int) -> list[str]:
    """Different runs of six or more words, from comments and docstrings, in a fixed order."""
    files = Path(sysconfig.get_path("purelib")).rglob("*.py")
    found = {own for file in files for own in PHRASE.findall(file.read_text(errors="replace"))}
    return random.Random(0).sample(sorted({own.lower() for own in found}), count)


def embeddings(setup: Setup, count: int) -> Floats:
    """They take minutes to compute, and so are kept in the virtual environment."""
    texts = phrases(count)
    name = hashlib.sha256("\n".join([MODEL, *texts]).encode()).hexdigest()[:16]
    saved = Path(sysconfig.get_path("data")) / f"embeddings-{name}.parquet"
    if not saved.exists():
        table = pa.table({"id": np.arange(count), "text": texts})
        pq.write_table(table, file := setup.folder / "phrases.parquet")
        with started(setup.program, setup.threads, "cpu") as shell:
            shell.run(f"COPY (SELECT id, embed('{MODEL}', text) AS v FROM '{file}') TO '{saved}'")
    vectors = pq.read_table(saved).sort_by("id")["v"].combine_chunks()
    return np.array(vectors.flatten()).reshape(count, -1)
