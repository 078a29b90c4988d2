"""Text embeddings, against ONNX Runtime and sentence-transformers. Every side tokenizes."""

import random
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer

from .scoring import average, peak_memory
from .shell import started
from .timing import Floats, Run, fastest, race, report
from .workloads import write_shares

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
CALL = f"embed('hf://{MODEL}', text)"
# One value of each vector stands for it in the race. All of them are compared beforehand.
SUMMARY = f"abs({CALL}[1])"
ROWS = 600
BATCHES = (8, 16, 32)
TOLERANCE = 1e-4

Embed = Callable[[list[str]], Floats]


def sentences(count: int) -> list[str]:
    """A sample of the prose in the language reference that comes with Python."""
    paragraphs = (part for topic in topics.values() for part in topic.split("\n\n"))
    prose = (" ".join(part.split()) for part in paragraphs if not re.search(r"::=|>>>|\|", part))
    every = (sentence for part in prose for sentence in re.split(r"(?<=\.) (?=[A-Z])", part))
    whole = {sentence for sentence in every if re.fullmatch(r"[A-Z].* .*\.", sentence)}
    return random.Random(0).sample(sorted(whole), count)


def onnx_embedder(inside: int, callers: int, batch: int) -> Embed:
    """Sorts the texts by their number of tokens, so that a batch needs little padding."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = inside
    file = hf_hub_download(ONNX_MODEL, "onnx/model.onnx")
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])

    def run(rows: list[list[int]]) -> Floats:
        ids, mask = np.zeros((2, len(rows), len(rows[0])), dtype=np.int64)
        for index, row in enumerate(rows):
            ids[index, : len(row)], mask[index, : len(row)] = row, 1
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = (mask[:, None].astype(np.float32) @ session.run(None, feed)[0])[:, 0]
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))

    def embed(texts: list[str]) -> Floats:
        rows = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        order = np.argsort([-len(row) for row in rows])
        ordered = [rows[index] for index in order]
        batches = [ordered[start : start + batch] for start in range(0, len(rows), batch)]
        with ThreadPoolExecutor(callers) as pool:
            return np.concatenate(list(pool.map(run, batches)))[np.argsort(order)]

    return embed


def summary(embed: Embed, texts: list[str]) -> float:
    return float(np.abs(embed(texts)[:, 0]).mean(dtype=np.float64))


def peers(model: SentenceTransformer, texts: list[str], threads: int) -> Iterator[tuple[str, Run]]:
    """Each library with its best batch size; ONNX Runtime with the threads inside or calling it."""
    variants: dict[str, Run] = {}
    for way, inside, callers in [("its own", threads, 1), ("calling", 1, threads)]:
        for batch in BATCHES:
            name = f"ONNX Runtime ({way} threads, sorted batches of {batch})"
            variants[name] = partial(summary, onnx_embedder(inside, callers, batch), texts)
    yield fastest(variants)
    variants = {}
    for batch in BATCHES:
        name = f"sentence-transformers (batches of {batch})"
        variants[name] = partial(summary, partial(model.encode, batch_size=batch), texts)
    yield fastest(variants)


def as_table(texts: list[str]) -> pa.Table:
    return pa.table({"id": np.arange(len(texts)), "text": texts})


def compare(program: Path, folder: Path, threads: int, rounds: int, goal: float) -> bool:
    torch.set_num_threads(threads)
    texts, model = sentences(ROWS), SentenceTransformer(MODEL, device="cpu")
    others = dict(peers(model, texts, threads))
    with started(program, threads, "cpu") as shell:
        shell.load("t", write_shares(folder, as_table(texts), threads))
        file = folder / "vectors.parquet"
        shell.query(f"COPY (SELECT {CALL} AS v FROM t ORDER BY id) TO '{file}'", rows=1)
        vectors = np.array(pq.read_table(file)["v"].to_pylist())
        np.testing.assert_allclose(vectors, model.encode(texts), rtol=0, atol=TOLERANCE)
        times = race({"dfpredict": average(shell, SUMMARY, "t")} | others, rounds, TOLERANCE)
    return report(f"{MODEL}, {ROWS} sentences", times, [*others], goal)


def memory(program: Path, folder: Path, threads: int) -> bool:
    hf_hub_download(MODEL, "model.safetensors")  # A download would count against the first run.
    table = as_table(sentences(ROWS))
    return peak_memory(program, folder, threads, f"{ROWS} sentences", table, SUMMARY)
