"""A reranker and a text classifier, against ONNX Runtime and OpenVINO. All tokenize."""

import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from .runtimes import Infer, runtimes, ways
from .setup import Setup, average
from .text import sentences
from .timing import Floats, Run, fastest, race, report

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
QUERY = "What happens when an exception is raised in a loop?"
BATCHES = (1, 4, 16)
# How far the mean score may be off.
TOLERANCES = {"f32": 1e-4, "int8": 1e-1}

Row = str | tuple[str, str]


def export(name: str, inputs: Sequence[str]) -> bytes:
    """The model as an ONNX graph from tokens to logits."""
    model = AutoModelForSequenceClassification.from_pretrained(name, attn_implementation="eager")
    example = {own: torch.ones((2, 9), dtype=torch.int64) for own in inputs}
    axes = {own: {0: "rows", 1: "tokens"} for own in inputs}
    with TemporaryDirectory() as folder:
        file = Path(folder) / "model.onnx"
        torch.onnx.export(
            model.eval(),
            (),
            file,
            kwargs=example,
            input_names=inputs,
            dynamic_axes=axes,
            dynamo=False,
        )
        return file.read_bytes()


def mean_score(
    infer: Infer,
    tokenizer: Tokenizer,
    inputs: Sequence[str],
    rows: list[Row],
    callers: int,
    batch: int,
) -> float:
    """Sorts the rows by their number of tokens, so that a batch needs little padding."""
    encodings = sorted(tokenizer.encode_batch_fast(rows), key=len, reverse=True)

    def run(start: int) -> Floats:
        part = encodings[start : start + batch]
        ids, mask, types = np.zeros((3, len(part), len(part[0])), dtype=np.int64)
        for index, row in enumerate(part):
            end = len(row)
            ids[index, :end], mask[index, :end], types[index, :end] = row.ids, 1, row.type_ids
        return np.array(infer(dict(zip(inputs, (ids, mask, types), strict=False))))

    with ThreadPoolExecutor(callers) as pool:
        logits = np.concatenate(list(pool.map(run, range(0, len(rows), batch))))
    scores = logits if logits.shape[1] == 1 else 1 / (1 + np.exp(logits[:, 0] - logits[:, 1]))
    return float(scores.mean(dtype=np.float64))


def compare(
    setup: Setup, name: str, query: str | None, texts: list[str], precision: str, goal: float
) -> bool:
    loaded = AutoTokenizer.from_pretrained(name)
    inputs = ["input_ids", "attention_mask", *["token_type_ids"] * (query is not None)]
    tokenizer = Tokenizer.from_str(loaded.backend_tokenizer.to_str())
    tokenizer.no_padding()
    tokenizer.enable_truncation(loaded.model_max_length)
    rows: list[Row] = [text if query is None else (query, text) for text in texts]
    others: dict[str, Run] = {}
    for library, runtime in runtimes(export(name, inputs), precision):
        variants: dict[str, Run] = {}
        for way, (inside, callers) in ways(setup.threads).items():
            score = partial(mean_score, runtime(inside, callers), tokenizer, inputs, rows, callers)
            for batch in BATCHES:
                variants[f"{library} ({way}, sorted batches of {batch})"] = partial(score, batch)
        others |= [fastest(variants)]

    # With its commit, so that no query waits for the hub, as no peer does.
    location = f"hf://{name}@{Path(hf_hub_download(name, 'model.safetensors')).parent.name}"
    features = "text" if query is None else f"'{query}', text"
    with setup.session(t=pa.table({"text": texts})) as session:
        session.run(f"SET predict.precision = '{precision}'")
        ours = average(session, f"predict_value('{location}', {features})", "t")
        times = race({"dfpredict": ours} | others, setup.rounds, TOLERANCES[precision])
    tokens = np.mean([len(row) for row in tokenizer.encode_batch_fast(rows)])
    work = f"{name}, {len(rows)} rows of {tokens:.0f} tokens, {precision}"
    return report(work, times, [*others], goal)


def rerank(setup: Setup, precision: str, goal: float) -> bool:
    """One question against passages of two to five sentences."""
    pool, choose = sentences(600), random.Random(0)
    passages = [
        " ".join(choose.sample(pool, choose.randint(2, 5))) for _ in range(setup.rows or 100)
    ]
    return compare(setup, RERANKER, QUERY, passages, precision, goal)


def classify(setup: Setup, precision: str, goal: float) -> bool:
    return compare(setup, CLASSIFIER, None, sentences(setup.rows or 200), precision, goal)
