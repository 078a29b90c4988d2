"""Settings of transformers and sentence-transformers folders are applied, or refused by name."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from sentence_transformers.sentence_transformer import modules

from ..interfaces import Refused
from .encoder_folders import WIDTH, add_modules, assert_agrees, edit, embed, read, save_transformer

CONFIG, TOKENIZER = "config.json", "tokenizer_config.json"
MODULE, MODEL = "sentence_bert_config.json", "config_sentence_transformers.json"
SPECIAL = "special_tokens_map.json"
ADDITIONAL, DECODER = "additional_special_tokens", "added_tokens_decoder"
SPACED = {"lstrip": True, "rstrip": True, "__type": "AddedToken"}


def add_tensors(file, tensors):
    save_file(load_file(file) | tensors, file, {"format": "pt"})


def assert_only_embeds(db, folder, head):
    calls = [f"{name}('{folder}', 'a')" for name in ["predict", "predict_value", "predict_label"]]
    calls += [f"predict('{folder}', 'a')[1]", f"predict('{folder}', 'a query', 'a passage')"]
    for query in [*calls, f"* FROM predict_table('{folder}', (SELECT 'a' AS text))"]:
        with pytest.raises(Refused, match=f"has a head for a task that is not supported: .*{head}"):
            db.rows(f"EXPLAIN SELECT {query}")
    assert_agrees(db, folder)


@pytest.mark.parametrize(
    ("kind", "task"),
    [
        ("modernbert", "ForMaskedLM"),
        ("qwen3", "ForCausalLM"),
        ("roberta", "ForTokenClassification"),
    ],
)
def test_a_head_is_not_dropped(local, kind, task):
    assert_only_embeds(local, save_transformer("m", kind, task), task)


def test_a_head_shows_in_the_weights_alone(local):
    folder = add_modules(save_transformer("m", task="ForQuestionAnswering"))
    edit(folder, CONFIG, architectures=...)
    assert_only_embeds(local, folder, "qa_outputs")


def test_a_classifier_without_its_weights_only_embeds(local):
    folder = save_transformer("m")
    edit(folder, CONFIG, architectures=["BertForSequenceClassification"])
    assert_only_embeds(local, folder, "no tensor 'classifier.weight'")


def test_a_setfit_classifier_only_embeds(local):
    folder = add_modules(save_transformer("m"))
    edit(folder, "config_setfit.json", labels=["no", "yes"])
    assert_only_embeds(local, folder, "SetFit")


def test_predict_gives_the_vector_of_a_model_without_a_head(local):
    # As in all-mpnet-base-v2, the class is that of the model which was fine-tuned.
    edit(add_modules(save_transformer("m")), CONFIG, architectures=["BertForMaskedLM"])
    assert local.rows("SELECT predict('m', 'a') = embed('m', 'a')") == [("true",)]


@pytest.mark.parametrize(
    ("kind", "file", "fields"),
    [
        pytest.param("roberta", TOKENIZER, {}, id="self-trained byte-level tokenizer"),
        ("bert", TOKENIZER, {ADDITIONAL: ["<new>", "[Q]"]}),
        ("roberta", SPECIAL, {ADDITIONAL: ["<new>"]}),
        ("bert", TOKENIZER, {"extra_special_tokens": {"query_token": "late"}}),
        ("bert", TOKENIZER, {"extra_special_tokens": {"q_token": "b"}, ADDITIONAL: ["[Q]"]}),
        ("roberta", TOKENIZER, {"eos_token": SPACED | {"content": "<s>"}, DECODER: {}}),
        ("roberta", TOKENIZER, {"bos_token": SPACED | {"content": "<pad>"}, DECODER: {}}),
        ("bert", "added_tokens.json", {"<new>": 300}),
        ("bert", TOKENIZER, {"cls_token": "[MASK]"}),
        ("xlm-roberta", SPECIAL, {"bos_token": {"content": "<mask>"}}),
        ("bert", TOKENIZER, {"unk_token": "<unk>"}),
        ("bert", TOKENIZER, {"model_max_length": ..., "max_len": 9}),
        ("xlm-roberta", TOKENIZER, {"add_prefix_space": None}),
        ("roberta", CONFIG, {"architectures": ["RobertaForCausalLM"]}),
        ("roberta", CONFIG, {"architectures": ["RobertaForCausalLM"], "is_causal": False}),
        ("distilbert", CONFIG, {"num_hidden_layers": 1}),
        ("bert", CONFIG, {"transformers_version": "99.0.0", "_mine": 1, "metadata": {"a": 1}}),
    ],
    ids=str,
)
def test_a_setting_is_applied(local, kind, file, fields):
    folder = save_transformer("m", kind)
    edit(folder, file, **fields)
    assert_agrees(local, folder)


@pytest.mark.parametrize(
    ("file", "fields", "phrase"),
    [
        (CONFIG, {"is_causal": True}, "is_causal is true"),
        (CONFIG, {"is_decoder": True}, "is_decoder is true"),
        (CONFIG, {"transformers_weights": "other.safetensors"}, "'transformers_weights'"),
        (TOKENIZER, {"padding_side": "left"}, "pads on the left"),
        (TOKENIZER, {"model_input_names": ["input_ids"]}, "without attention_mask"),
        (TOKENIZER, {"chat_template": "{{ messages }}"}, "chat_template"),
        (TOKENIZER, {"tokenizer_class": "XLMRobertaTokenizer"}, "holds a WordPiece model"),
        (TOKENIZER, {"cls_token": None}, "cls_token is null"),
        ("adapter_config.json", {"peft_type": "LORA"}, "PEFT adapter"),
    ],
    ids=str,
)
def test_a_setting_is_refused(local, file, fields, phrase):
    edit(save_transformer("m"), file, **fields)
    with pytest.raises(Refused, match=phrase):
        local.rows("EXPLAIN SELECT embed('m', 'a')")


def test_an_unknown_field_is_refused_until_it_is_marked_as_a_note(local):
    later = [modules.Dense(WIDTH, 4), modules.LayerNorm(4), modules.Normalize()]
    folder = add_modules(save_transformer("m"), *later)
    files = [CONFIG, TOKENIZER, SPECIAL, MODULE, MODEL]
    files += [f"{entry['path']}/config.json" for entry in read(folder, "modules.json")[1:]]
    for file in files:
        edit(folder, file, novelty=1)
        with pytest.raises(Refused, match=f"{file}: the field 'novelty' .* to '_novelty'"):
            local.rows("EXPLAIN SELECT embed('m', 'a')")
        edit(folder, file, novelty=..., _novelty=1)
    noted = embed(local, folder)
    for file in files:
        edit(folder, file, _novelty=...)
    assert_agrees(local, folder.rename("plain"))
    assert (embed(local, "plain") == noted).all()


def test_an_unknown_tensor_is_refused_but_not_a_counter(local):
    folder = save_transformer("m")
    buffers = {"steps": torch.tensor(7), "embeddings.position_ids": torch.arange(40)[None]}
    add_tensors(folder / "model.safetensors", buffers)
    assert_agrees(local, folder)
    for at, name in enumerate(["encoder.layer.0.attention.self.gate", "embeddings.scale"]):
        folder = save_transformer(f"m{at}")
        add_tensors(folder / "model.safetensors", {name: torch.ones(1)})
        with pytest.raises(Refused, match=f"the tensor '{name}'"):
            local.rows(f"EXPLAIN SELECT embed('{folder}', 'a')")
