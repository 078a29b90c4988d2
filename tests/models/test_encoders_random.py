"""Random architectures, tokenizer settings, modules and texts, beside sentence-transformers."""

import random

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from .encoder_folders import (
    ANGLED,
    POSITIONS,
    SQUARE,
    TEXTS,
    VOCABULARIES,
    WIDTH,
    WORDS,
    add_modules,
    assert_agrees,
    edit,
    read,
    save_transformer,
)

FOLDERS_PER_SEED = 15
NEW = ["<new>", "[Q]", "Late", "par", "é", "a refund"]
PIECES = [*WORDS, *ANGLED, *SQUARE, *NEW, *"   \n\t.,'", "<NEW>", "<s>NOTUSED", "THE", "İ", "ﬁ"]
PIECES += ["e\u0301", "退款", "☃", "\u200b", "\x07", "42", "z" * 30, "z" * 110]
ROLES = [f"{role}_token" for role in ["bos", "eos", "sep", "pad", "cls", "mask"]]
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
FLAGS = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "lasttoken"]
CLASSES = {
    "WordPiece": ["BertTokenizerFast", "DistilBertTokenizer", "MPNetTokenizer", "ElectraTokenizer"],
    "BPE": ["RobertaTokenizer", "RobertaTokenizerFast"],
    "Unigram": ["XLMRobertaTokenizer", "CamembertTokenizer"],
}
TASKS = ["ForMaskedLM", "ForSequenceClassification", "ForTokenClassification", "ForMultipleChoice"]
SWITCH = [True, False]


class Draw(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def some(self, probability, /, **choices):
        """Each field with that probability, set to one of its choices."""
        return {key: self.choice(of) for key, of in choices.items() if self.chance(probability)}

    def described(self, content):
        flags = dict.fromkeys(["lstrip", "rstrip", "single_word", "normalized"], SWITCH)
        return {"content": content} | self.some(0.6, **flags)

    def token(self, contents, **marks):
        content = self.choice(contents)
        return content if self.chance(0.6) else self.described(content) | marks

    def text(self):
        pieces = self.choices(PIECES, k=self.choice([1, 3, 8, 20, 200]))
        return "".join(piece + self.choice(["", " "]) for piece in pieces)


def draw_transformer(draw, name):
    kind = draw.choice(list(VOCABULARIES))
    activations = ["gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "relu", "silu"]
    settings = draw.some(0.5, num_attention_heads=[1, 4], num_hidden_layers=[1, 3])
    if kind == "distilbert":
        settings |= draw.some(0.5, activation=activations, sinusoidal_pos_embds=[True])
    else:
        settings |= draw.some(0.5, hidden_act=activations, layer_norm_eps=[1e-5, 0.1])
    if kind not in ("distilbert", "mpnet"):
        settings |= draw.some(0.3, type_vocab_size=[1, 3], pad_token_id=[0, 1])
    task = draw.choice(TASKS) if draw.chance(0.3) else ""
    folder = save_transformer(name, kind, task, draw.getrandbits(32), **settings)
    changes = draw.some(
        0.15,
        architectures=[["RobertaForCausalLM"], ["BertLMHeadModel"], None],
        is_causal=[False, None],
        num_hidden_layers=[1],
        hidden_act=["relu"],
        layer_norm_eps=[0.05],
        output_hidden_states=[True],
        return_dict=[False],
        tokenizer_class=CLASSES[VOCABULARIES[kind]],
    )
    edit(folder, "config.json", **changes)
    return folder, VOCABULARIES[kind]


def draw_special_tokens(draw, known, **marks):
    fields = {role: draw.token(known + NEW, **marks) for role in ROLES if draw.chance(0.12)}
    if draw.chance(0.1):
        fields["unk_token"] = draw.token(known, **marks)
    if draw.chance(0.1):
        fields["query_token"] = draw.token(["a", "z"], **marks)
    several = [draw.token(NEW, **marks) for _ in range(draw.randrange(3))]
    return fields | draw.some(
        0.25,
        additional_special_tokens=[draw.sample(NEW, 2), []],
        extra_special_tokens=[several, {}, {"marker_token": "b"}],
    )


def draw_tokenizer(draw, folder, vocabulary):
    known = ANGLED + SQUARE if vocabulary == "WordPiece" else ANGLED
    config = draw_special_tokens(draw, known, __type="AddedToken") | draw.some(
        0.3,
        tokenizer_class=CLASSES[vocabulary],
        do_lower_case=SWITCH,
        strip_accents=[*SWITCH, None],
        tokenize_chinese_chars=SWITCH,
        add_prefix_space=SWITCH if vocabulary == "BPE" else [*SWITCH, None],
        split_special_tokens=SWITCH,
        truncation_side=["left", "right"],
        model_max_length=[5, 20],
        max_len=[11],
        max_length=[7],
        add_bos_token=SWITCH,
        do_basic_tokenize=[False],
        never_split=[["it's"]],
    )
    if "max_len" in config and draw.chance(0.7):
        config["model_max_length"] = ...
    is_as_saved = draw.chance(0.2)
    if is_as_saved:
        config |= {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"}

    saved = read(folder, "tokenizer.json")
    next_id = len(saved["model"]["vocab"])
    if draw.chance(0.3):
        flags = ["lstrip", "rstrip", "single_word", "normalized", "special"]
        added = {"id": next_id, "content": draw.choice(NEW)}
        saved["added_tokens"].append(added | {flag: draw.chance(0.5) for flag in flags})
    if draw.chance(0.25):
        kept = [token for token in saved["added_tokens"] if draw.chance(0.7)]
        listed = {str(token["id"]): draw.described(token["content"]) for token in kept}
        listed[str(next_id + 1)] = draw.described(draw.choice(NEW)) | {"special": draw.chance(0.5)}
        config["added_tokens_decoder"] = listed
    if draw.chance(0.3):
        edit(folder, "special_tokens_map.json", **draw_special_tokens(draw, known))
    if draw.chance(0.3):
        ids = draw.sample(range(next_id, next_id + 3), 2)
        edit(folder, "added_tokens.json", **dict(zip(draw.sample(NEW, 2), ids, strict=True)))

    cut = {"max_length": 6, "strategy": "LongestFirst", "stride": 0}
    template = {"type": "BertProcessing", "cls": ["<mask>", 4], "sep": ["</s>", 2]}
    saved |= draw.some(
        0.25,
        truncation=[cut | {"direction": side} for side in ["Left", "Right"]],
        normalizer=[None, {"type": "Lowercase"}, {"type": "NFD"}],
        # Without a template, an empty text has no tokens, and the library fails on it.
        post_processor=[template] if is_as_saved else [template, None],
    )
    odd_models = {
        "WordPiece": {"max_input_chars_per_word": [5], "unk_token": ["[MASK]"]},
        "BPE": {"ignore_merges": [True], "unk_token": ["<unk>"]},
        "Unigram": {"unk_id": [4]},
    }
    saved["model"] |= draw.some(0.2, **odd_models[vocabulary])
    if is_as_saved and saved["post_processor"] is None:
        saved["post_processor"] = template
    edit(folder, "tokenizer.json", **saved)
    edit(folder, "tokenizer_config.json", **config)
    if vocabulary == "WordPiece" and not is_as_saved and draw.chance(0.25):
        (folder / "tokenizer.json").unlink()
        (folder / "vocab.txt").write_text("\n".join(saved["model"]["vocab"]), encoding="utf-8")


def draw_modules(draw, folder):
    pooling = draw.some(0.5, include_prompt=[True, False, False, None])
    if draw.chance(0.7):
        pooling["pooling_mode"] = draw.sample(MODES, draw.randint(1, 3))
        width = WIDTH * len(pooling["pooling_mode"])
    else:
        flags = {f"pooling_mode_{flag}": draw.chance(0.3) for flag in FLAGS}
        pooling, width = pooling | flags, WIDTH * max(1, sum(flags.values()))
    later = []
    for _ in range(draw.randrange(4)):
        outputs = draw.choice([width, 6])
        function = getattr(torch.nn, draw.choice(["Identity", "Tanh", "ReLU", "GELU", "SiLU"]))()
        options = draw.some(0.5, bias=SWITCH, use_residual=SWITCH)
        dense = modules.Dense(width, outputs, activation_function=function, **options)
        others = [modules.LayerNorm(width), modules.Dropout(), modules.Normalize()]
        later.append(draw.choice([dense, dense, *others]))
        width = outputs if later[-1] is dense else width
    add_modules(folder, *later)
    edit(folder, "1_Pooling/config.json", **pooling)

    arguments = draw.some(
        0.5, model_max_length=[13], do_lower_case=SWITCH, truncation_side=["left"]
    )
    module = draw.some(
        0.25,
        max_seq_length=[17, POSITIONS - 2],
        do_lower_case=SWITCH,
        tokenizer_args=[arguments],
        processor_kwargs=[{"model_max_length": 15}],
        processing_kwargs=[{"text": {"max_length": 19}}],
        config_args=[{"num_hidden_layers": 1}],
        query_length=[4],
    )
    edit(folder, f"sentence_{draw.choice(['bert', 'bert', 'roberta'])}_config.json", **module)
    model = draw.some(0.3, truncate_dim=[3, 1000], similarity_fn_name=["dot"])
    if draw.chance(0.5):
        prompt = draw.choice(["a: ", "[Q]", "late <mask>", "", None])
        model |= {"prompts": {"ask": prompt, "other": "b "}, "default_prompt_name": "ask"}
    edit(folder, "config_sentence_transformers.json", **model)


def test_random_folders_give_the_vectors_of_sentence_transformers(shell, seed):
    compared = 0
    for index in range(FOLDERS_PER_SEED):
        draw = Draw(f"{seed} {index}")
        folder, vocabulary = draw_transformer(draw, f"m{index}")
        draw_tokenizer(draw, folder, vocabulary)
        if draw.chance(0.7):
            draw_modules(draw, folder)
        texts = [*TEXTS, *(draw.text() for _ in range(16))]
        try:
            model = SentenceTransformer(str(folder), device="cpu", local_files_only=True)
        except ValueError as error:
            # transformers itself cannot load some mixtures of the tokenizer's settings.
            assert "Can't instantiate" in str(error)
            continue
        compared += 1
        assert_agrees(shell, folder, texts)
        if draw.chance(0.3):
            model.save(f"{folder}-saved", create_model_card=False)
            assert_agrees(shell, f"{folder}-saved", texts)
    assert compared > FOLDERS_PER_SEED / 2
