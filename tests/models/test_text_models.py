"""Classifiers, cross-encoders and rotary encoders, against transformers on tiny random models."""

import json
import re
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

from ..interfaces import Refused, Shell
from .encoder_folders import (
    POSITIONS,
    ROTARY,
    STORY,
    TEXTS,
    VOCABULARIES,
    add_modules,
    assert_agrees,
    edit,
    read,
    save_transformer,
)

KINDS = [*VOCABULARIES, *ROTARY]
CLASSIFIER = "ForSequenceClassification"
MODEL = "config_sentence_transformers.json"
LABELS = {0: "angry", 1: "calm", 2: "7"}
# In the last ones, both texts are too long, and either may be the longer.
PAIRS = [(a, b) for a in TEXTS[:3] for b in TEXTS] + [
    (STORY[start:] * 3, STORY[other:] * 2) for start in (0, 4, 11) for other in (0, 7, 22)
]


@pytest.fixture
def gpu(program, monkeypatch):
    """The shell on the simulated GPU. A call that would run on the CPU is an error."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    simulator = Path(__file__).parents[2] / "scripts/with-cuda-sim"
    shell = Shell(program)
    shell.command = [simulator, *shell.command]
    with closing(shell):
        shell.rows("SET predict.device = 'cuda';\nSET predict.gpu_fallback = false")
        yield shell


def evaluate(db, call, rows):
    """`call` for each of `rows`, whose texts are the columns `a` and `b`."""
    columns = dict(zip("ab", zip(*rows, strict=True), strict=False))
    pq.write_table(pa.table({"id": range(len(rows))} | columns), "rows.parquet")
    db.rows(f"COPY (SELECT {call} AS y FROM 'rows.parquet' ORDER BY id) TO 'results.parquet'")
    return pq.read_table("results.parquet")["y"].to_pylist()


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, np.reshape(theirs, np.shape(ours)), 1e-4, 1e-4)


def assert_classifies(db, folder, options="", **arguments):
    pipeline = transformers.pipeline("text-classification", str(folder), device="cpu")
    answers = pipeline(TEXTS, top_k=None, truncation=True, **arguments)
    names = [pipeline.model.config.id2label[at] for at in range(len(answers[0]))]
    scores = [{entry["label"]: entry["score"] for entry in answer} for answer in answers]
    model, rows = f"'{folder}{options}'", [(text,) for text in [*TEXTS, None]]
    *ours, of_null = evaluate(db, f"predict({model}, a)", rows)
    assert_close(ours, [[row[name] for name in names] for row in scores])
    assert of_null is None
    if len(names) > 1:
        best = [answer[0]["label"] for answer in answers]
        assert evaluate(db, f"predict_label({model}, a)", rows) == [*best, None]


def assert_scores_pairs(db, folder, options="", **arguments):
    expected = CrossEncoder(str(folder), device="cpu").predict(PAIRS, **arguments)
    ours = evaluate(db, f"predict('{folder}{options}', a, b)", [*PAIRS, (None, "b"), ("a", None)])
    assert_close(ours[:-2], expected)
    assert ours[-2:] == [None, None]


@pytest.mark.parametrize("kind", KINDS)
def test_each_architecture_classifies_texts_and_pairs(shell, kind):
    folder = save_transformer("m", kind, CLASSIFIER, id2label=LABELS)
    assert_classifies(shell, folder)
    assert_scores_pairs(shell, folder)
    assert_agrees(shell, folder)


@pytest.mark.parametrize("kind", ["bert", *ROTARY])
def test_the_gpu_gives_the_same(gpu, kind):
    folder = save_transformer("m", kind, CLASSIFIER, id2label=LABELS)
    assert_classifies(gpu, folder)
    assert_scores_pairs(gpu, folder)
    assert_agrees(gpu, folder)


def test_every_interface_keeps_the_task_and_the_prompt(db):
    folder = save_transformer("m", "modernbert", CLASSIFIER, num_labels=1)
    assert_classifies(db, folder)
    assert_scores_pairs(db, folder)
    prompts = {"query": "Find: ", "a & b": "It's "}
    edit(add_modules(save_transformer("e", "qwen3")), MODEL, prompts=prompts)
    calls = "embed('e#prompt=query', a), embed('e', a), embed('e#prompt=a %26 b', a), embed('m', a)"
    ours = evaluate(db, f"array_concat({calls})", [(text,) for text in TEXTS])
    encoder = SentenceTransformer("e", device="cpu")
    parts = [encoder.encode(TEXTS, prompt_name=name) for name in ["query", None, "a & b"]]
    assert_close(ours, np.hstack([*parts, SentenceTransformer("m", device="cpu").encode(TEXTS)]))
    assert not hasattr(db, "local_queries") or db.local_queries() == 0


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("bert", {"num_labels": 1}),
        ("bert", {"num_labels": 1, "problem_type": "regression"}),
        ("bert", {"num_labels": 3, "problem_type": "multi_label_classification"}),
        ("bert", {"num_labels": 2, "num_hidden_layers": 1}),
        ("modernbert", {"classifier_pooling": "mean", "classifier_activation": "silu"}),
        ("modernbert", dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias"], True)),
        ("modernbert", {"classifier_bias": True, "global_rope_theta": 50, "local_rope_theta": 7}),
        ("qwen3", {"attention_bias": True, "rope_theta": 30, "num_hidden_layers": 1}),
        ("qwen3", {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}),
    ],
)
def test_settings_are_applied(shell, kind, settings):
    folder = save_transformer("m", kind, CLASSIFIER, **settings)
    assert_classifies(shell, folder)
    assert_scores_pairs(shell, folder)


@pytest.mark.parametrize(
    ("kind", "early"),
    [
        ("modernbert", {"layer_types": ..., "global_rope_theta": 50.0, "local_rope_theta": 7.0}),
        ("qwen3", {"layer_types": ..., "rope_theta": 30, "rope_scaling": None}),
    ],
)
def test_the_fields_of_transformers_4_are_read(shell, kind, early):
    folder = save_transformer("m", kind)
    edit(folder, "config.json", rope_parameters=..., **early)
    assert_agrees(shell, folder)


@pytest.mark.parametrize(
    "fields",
    [
        {"truncation_side": "left"},
        {"model_max_length": POSITIONS - 3},
        {"model_input_names": ["input_ids", "attention_mask"]},
    ],
)
def test_the_tokenizers_settings_apply_to_pairs(shell, fields):
    folder = save_transformer("m", task=CLASSIFIER, num_labels=1)
    edit(folder, "tokenizer_config.json", **fields)
    assert_scores_pairs(shell, folder)


@pytest.mark.parametrize(
    "fields",
    [
        {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"},
        {"sentence_transformers": {"activation_fn": "torch.nn.modules.activation.Tanh"}},
    ],
)
def test_a_cross_encoder_has_its_own_activation_and_takes_only_pairs(shell, fields):
    folder = save_transformer("plain", task=CLASSIFIER, num_labels=1)
    edit(folder, "config.json", **fields)
    assert_scores_pairs(shell, folder)
    prompts = {"prompts": {"ask": "shop: ", "late": "late "}, "default_prompt_name": "ask"}
    saved = CrossEncoder(str(folder), device="cpu", max_length=20, **prompts)
    saved.save("m", create_model_card=False)
    assert_scores_pairs(shell, "m")
    assert_scores_pairs(shell, "m", "#prompt=late", prompt_name="late")
    assert_agrees(shell, "m")
    table = "(SELECT 'the shop' AS text_pair, 'refund' AS text)"
    [[score]] = shell.rows(f"SELECT predicted_value FROM predict_table('m', {table})")
    assert_close(score, saved.predict([("refund", "the shop")]))
    with pytest.raises(Refused, match="takes two texts, such as a question and a passage, but 1"):
        shell.rows("SELECT predict_value('m', 'refund')")


def test_options_choose_the_link_the_labels_and_the_task(shell):
    folder = save_transformer("m", task=CLASSIFIER, num_labels=2)
    assert_classifies(shell, folder, "#output=none", function_to_apply="none")
    assert_scores_pairs(shell, folder, "#output=softmax", apply_softmax=True)
    logits = CrossEncoder("m", device="cpu").predict([("a", "b")])[0]
    table = "predict_table('m#task=pair&labels=no,yes', (SELECT 'a' AS text, 'b' AS text_pair))"
    assert shell.rows(f"SELECT predicted_label FROM {table}") == [(["no", "yes"][logits.argmax()],)]
    with pytest.raises(Refused, match="has 'text_pair', but m reads one text unless"):
        shell.rows("SELECT predict('m', {text: 'a', text_pair: 'b'})")


def test_a_classifier_with_a_chat_template_takes_single_texts(shell):
    folder = save_transformer("m", "qwen3", CLASSIFIER)
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    assert_classifies(shell, folder)
    assert shell.rows("SELECT unnest(chunk_text('m', 'a'))") == [("a",)]
    for call, message in [
        ("embed('m', 'a')", "chat template"),
        ("predict('m', 'a', 'b')", "takes 1"),
    ]:
        with pytest.raises(Refused, match=message):
            shell.rows(f"SELECT {call}")


def test_weights_in_several_files(shell):
    folder = save_transformer("m", "qwen3", shard_bytes=2000)
    shards = sorted(folder.glob("model-*.safetensors"))
    assert len(shards) > 2
    assert_agrees(shell, folder)
    shards[1].unlink()
    with pytest.raises(Refused, match=f"{shards[1].name} is missing"):
        shell.rows("SELECT embed('m', 'a')")
    index = read(folder, "model.safetensors.index.json")
    for change, message in [
        ({"weight_map": {"a": "../model.safetensors"}}, "not the name of a safetensors file"),
        ({"metadata": {"total_parameters": 4 * 10**9}}, "4000000000 parameters; the limit"),
    ]:
        (folder / "model.safetensors.index.json").write_text(json.dumps(index | change))
        with pytest.raises(Refused, match=message):
            shell.rows("SELECT embed('m', 'a')")


@pytest.mark.parametrize(
    ("kind", "task", "fields", "message"),
    [
        ("bert", "ForTokenClassification", {}, "BertForTokenClassification"),
        ("qwen3", "ForCausalLM", {}, "Qwen3ForCausalLM"),
        ("qwen3", "", {"rope_parameters": {"rope_type": "yarn"}}, "rope_type is .yarn"),
        ("qwen3", "", {"layer_types": ["linear_attention"] * 2}, "layer_types"),
        ("qwen3", "", {"num_key_value_heads": 3}, "cannot be divided among its 3"),
        ("modernbert", CLASSIFIER, {"classifier_pooling": "max"}, "classifier_pooling"),
    ],
)
def test_a_refusal_needs_no_weights(local, kind, task, fields, message):
    folder = save_transformer("m", kind, task)
    edit(folder, "config.json", **fields)
    (folder / "model.safetensors").unlink()
    with pytest.raises(Refused, match=message):
        local.rows("SELECT predict('m', 'a')")


def test_an_unknown_prompt_is_refused(shell):
    folder = add_modules(save_transformer("m"))
    with pytest.raises(Refused, match="has no saved prompts"):
        shell.rows("SELECT embed('m#prompt=query', 'a')")
    edit(folder, MODEL, prompts={"passage": "p: ", "question": "q: "})
    with pytest.raises(Refused, match="its prompts, which are: passage, question"):
        shell.rows("SELECT embed('m#prompt=query', 'a')")


def test_a_prompt_that_is_not_pooled(shell):
    folder = add_modules(save_transformer("m"))
    edit(folder, "1_Pooling/config.json", include_prompt=False)
    edit(folder, MODEL, prompts={"query": "the shop said "})
    ours = evaluate(shell, "embed('m#prompt=query', a)", [(text,) for text in TEXTS])
    assert_close(ours, SentenceTransformer("m", device="cpu").encode(TEXTS, prompt_name="query"))


@pytest.mark.parametrize("kind", ROTARY)
def test_the_weights_are_held_once_for_all_tasks(python, kind):
    sizes = {"hidden_size": 256, "intermediate_size": 1024}
    save_transformer("m", kind, CLASSIFIER, **sizes)
    python.rows("SELECT embed('m', 'a'), predict('m', 'a'), predict('m', 'a', 'b')")
    [(parameters,)] = python.rows("SELECT parameters FROM model_info('m')")
    [(size, loads)] = python.rows("SELECT bytes, loads FROM predict_models()")
    assert (loads, size / parameters) == (1, pytest.approx(4, rel=0.1))


@pytest.mark.parametrize("precision", ["bf16", "int8"])
@pytest.mark.parametrize("kind", ROTARY)
def test_rounding_keeps_the_direction(shell, kind, precision):
    save_transformer("m", kind, hidden_size=128, intermediate_size=256, spread=0.05)
    ours = np.array(evaluate(shell, f"embed('m#precision={precision}', a)", [(STORY,), ("a",)]))
    theirs = SentenceTransformer("m", device="cpu").encode([STORY, "a"], normalize_embeddings=True)
    assert min((ours * theirs).sum(axis=1) / np.linalg.norm(ours, axis=1)) > 0.995


@pytest.mark.parametrize("interface", ["shell", "gpu"])
def test_texts_that_are_cut_short_are_counted(request, interface):
    db, folder = request.getfixturevalue(interface), save_transformer("m", task=CLASSIFIER)
    texts = ["the " * count for count in range(10, 45)]
    pq.write_table(pa.table({"text": texts}), "t.parquet")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for call, pairs in [("embed('m', text)", None), ("predict('m', text, text)", texts)]:
        expected = sum(len(ids) > POSITIONS - 2 for ids in tokenizer(texts, pairs)["input_ids"])
        [(_, plan)] = db.rows(f"EXPLAIN ANALYZE SELECT {call} FROM 't.parquet'")
        assert re.findall(r"truncated_texts=(\d+)", plan) == [str(expected)]
