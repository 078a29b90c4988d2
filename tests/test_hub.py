"""Compares dfpredict's results with transformers' own, on models from the Hugging Face hub.

`--hub-model NAME` checks other models than the usual ones.
"""

import subprocess
from pydoc_data.topics import topics

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

MODELS = ("sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2")
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TOLERANCE = 1e-4

STORY = "The parcel came late, so we asked for a refund; the shop said that it's their policy. "
TEXTS = [
    "refund policy",
    "query: How do I get my money back?",
    "THE PARCEL CAME LATE!!! (Order #4711, $19.99, https://example.com/orders?id=4711)",
    "",
    " \t\n ",
    "  spaces before,   between and after  ",
    "line one\nline two\r\n",
    "Café déjà vu, naïve cafe\u0301, Straße, İstanbul",
    "退款政策是什么 返品できますか 환불 정책",
    "Можно ли вернуть деньги? ΟΔΟΣ",
    "سياسة الاسترجاع, धनवापसी नीति, นโยบายการคืนเงิน",
    "👍🏽 ﬁne ½ \u200b\x07\x00 bell",
    "[CLS] a [MASK] b [PAD] c <s> d <pad> e <mask> f </s>",
    "z" * 300 + " after a long word",
    *(STORY * copies for copies in (1, 3, 11, 12, 13, 24, 25)),
    STORY * 12_000,
    "退款政策" * 5_000,
    " " * 50_000 + "late words",
]


def embed(program, model, folder, texts=TEXTS):
    """dfpredict's vectors for the texts, and last for a NULL."""
    return evaluate(program, f"embed('hf://{model}', text)", folder, [*texts, None])


def evaluate(program, call, folder, texts):
    pq.write_table(pa.table({"id": np.arange(len(texts)), "text": texts}), folder / "texts.parquet")
    query = f"SELECT {call} AS v FROM '{folder}/texts.parquet' ORDER BY id"
    sql = f"SET predict.device = 'cpu'; COPY ({query}) TO '{folder}/vectors.parquet'"
    subprocess.run([program, "--quiet", "-c", sql], check=True, stdout=subprocess.DEVNULL)
    return list(pq.read_table(folder / "vectors.parquet")["v"].to_pylist())


def pytest_generate_tests(metafunc):
    if "model" in metafunc.fixturenames:
        metafunc.parametrize("model", metafunc.config.getoption("hub_model") or MODELS)


@pytest.mark.usefixtures("own_hub_settings")
def test_vectors_are_those_of_sentence_transformers(program, model, tmp_path):
    # dfpredict goes first, so that with an empty cache it is the one to download the model.
    *vectors, of_null = embed(program, model, tmp_path)
    # Weights that are saved in bf16 would otherwise be computed in it too.
    reference = SentenceTransformer(model, device="cpu", model_kwargs={"dtype": "float32"})
    expected = reference.encode(TEXTS, batch_size=1)
    errors = np.abs(np.array(vectors) - expected).max(axis=1)
    print(f"{model}: {len(TEXTS)} texts, the largest difference is {errors.max():.1e}")
    wrong = [text[:60] for text, error in zip(TEXTS, errors, strict=True) if not error <= TOLERANCE]
    assert (wrong, of_null) == ([], None)


@pytest.mark.usefixtures("own_hub_settings")
def test_rounding_keeps_the_direction_of_each_vector(program, tmp_path):
    prose = [" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n")]
    texts = TEXTS + prose[:: len(prose) // 200]
    expected = SentenceTransformer(MODELS[0], device="cpu").encode(texts)
    for precision, least in [("bf16", 0.9999), ("int8", 0.99)]:
        vectors = np.array(
            embed(program, f"{MODELS[0]}#precision={precision}", tmp_path, texts)[:-1]
        )
        cosines = (vectors * expected).sum(axis=1)
        print(
            f"{precision}: the least cosine is {cosines.min():.6f}, the mean {cosines.mean():.6f}"
        )
        assert cosines.min() >= least


@pytest.mark.usefixtures("own_hub_settings")
@pytest.mark.parametrize("query", ["How do I get my money back?", "The parcel came late. " * 60])
def test_pairs_are_scored_as_by_cross_encoder(program, query, tmp_path):
    ours = evaluate(program, f"predict_value('hf://{RERANKER}', '{query}', text)", tmp_path, TEXTS)
    expected = CrossEncoder(RERANKER, device="cpu").predict([(query, text) for text in TEXTS])
    print(f"{RERANKER}: the largest difference is {np.abs(ours - expected).max():.1e}")
    np.testing.assert_allclose(ours, expected, rtol=0, atol=TOLERANCE)


@pytest.mark.usefixtures("own_hub_settings")
def test_texts_are_classified_as_by_the_pipeline(program, tmp_path):
    arguments = f"('hf://{CLASSIFIER}', text)"
    call = f"{{label: predict_label{arguments}, score: array_max(predict{arguments})}}"
    ours = evaluate(program, call, tmp_path, TEXTS)
    classify = transformers.pipeline("text-classification", CLASSIFIER, device="cpu")
    pairs = list(zip(ours, classify(TEXTS, truncation=True), strict=True))
    error = max(abs(a["score"] - b["score"]) for a, b in pairs)
    print(f"{CLASSIFIER}: the largest difference is {error:.1e}")
    assert error <= TOLERANCE and all(a["label"] == b["label"] for a, b in pairs)
