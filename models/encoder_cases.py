"""The texts, the vocabulary and the settings that encoders.py tries."""

import string
from typing import Any

STORY = "The parcel came late, so we asked for a refund; the shop said that it's their policy. "
TEXTS = [
    "refund policy",
    "How do I get a refund?",
    "The parcel came late.",
    "THE PARCEL CAME LATE.",
    "Shipping takes 3 to 5 days, and returns are free.",
    "a",
    "",
    " ",
    " \t\n ",
    "  spaces before,   between and after  ",
    "line one\nline two\r\n",
    "Café déjà vu, naïve cafe\u0301",
    "退款政策是什么",
    "Привет, ΟΔΟΣ",
    "سياسة नीति 환불",
    "👍 ﬁne \u200b\x07 bell",
    "[CLS] a [MASK] b [PAD] c <s> d <pad> e <mask> f </s>",
    "z" * 120 + " after a long word",
    STORY * 2,
    STORY * 90 + "And that was the end.",
    "退款政策" * 700,
    " " * 6000 + "late words",
]

WORDS = sorted({word.strip(",.;?").lower() for word in " ".join([STORY, *TEXTS[:5]]).split()})
LETTERS = string.ascii_letters + string.digits + "éïàприветοδσς"
WORD_PIECES = list(
    dict.fromkeys(
        [*LETTERS, *(f"##{letter}" for letter in LETTERS), *".,;:?!'<>[]/退款政策", *WORDS, "##ing"]
    )
)

BERT, ROBERTA, XLM = "tiny_encoder", "encoders/roberta", "encoders/xlm_roberta"
MODEL, MODULE = "config_sentence_transformers.json", "sentence_bert_config.json"
POOLING, TOKENIZER = "1_Pooling/config.json", "tokenizer_config.json"
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
PROMPT = {"prompts": {"query": "query: ", "document": "passage: "}, "default_prompt_name": "query"}

EARLY_LAYOUT = {
    "modules.json": [
        {
            "idx": index,
            "name": str(index),
            "path": path,
            "type": f"sentence_transformers.models.{kind}",
        }
        for index, (path, kind) in enumerate(
            [("", "Transformer"), ("1_Pooling", "Pooling"), ("3_Normalize", "Normalize")]
        )
    ],
    MODEL: None,
    MODULE: dict.fromkeys(["transformer_task", "modality_config", "module_output_name"])
    | {"max_seq_length": 20, "do_lower_case": False},
    POOLING: dict.fromkeys(["embedding_dimension", "pooling_mode", "include_prompt"])
    | {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": False}
    | {"pooling_mode_max_tokens": True, "pooling_mode_cls_token": True},
    "tokenizer.json": {
        "truncation": {"max_length": 8, "strategy": "LongestFirst", "stride": 0},
        "padding": {"strategy": {"Fixed": 8}, "direction": "Right", "pad_to_multiple_of": None}
        | {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"},
    },
}
OWN_STEPS = {
    "normalizer": {
        "type": "Sequence",
        "normalizers": [
            {"type": "NFKC"},
            {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "},
        ],
    },
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
}

# The folder that each case starts from, and its changes to that folder's files.
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "bert": (BERT, {}),
    "distilbert_and_dense": ("encoders/distilbert", {}),
    "mpnet": ("encoders/mpnet", {}),
    "roberta": (ROBERTA, {}),
    "xlm_roberta": (XLM, {}),
    "modernbert": ("encoders/modernbert", {}),
    "qwen3": ("encoders/qwen3", {POOLING: {"pooling_mode": "lasttoken"}}),
    "plain_transformers": ("encoders/masked_lm", {}),
    "early_layout": (BERT, EARLY_LAYOUT),
    "every_pooling": (XLM, {POOLING: {"pooling_mode": MODES[::-1]}}),
    "cls_pooling": (XLM, {POOLING: {"pooling_mode": "cls"}}),
    "prompt": (XLM, {MODEL: PROMPT}),
    "prompt_not_pooled": (
        ROBERTA,
        {MODEL: PROMPT, POOLING: {"pooling_mode": MODES, "include_prompt": False}},
    ),
    "truncated_dimension": (BERT, {MODEL: {"truncate_dim": 9}}),
    "cased": ("encoders/mpnet", {TOKENIZER: {"do_lower_case": False}}),
    "accents_kept": (
        "encoders/masked_lm",
        {TOKENIZER: {"strip_accents": False, "tokenize_chinese_chars": False}},
    ),
    "added_token": (
        "encoders/mpnet",
        {TOKENIZER: {"added_tokens_decoder": {"29": {"content": "z", "normalized": True}}}},
    ),
    "early_special_tokens": (
        "encoders/masked_lm",
        {"special_tokens_map.json": {"cls_token": "[MASK]"}, "added_tokens.json": {"z": 30}},
    ),
    "lower_cased_first": (ROBERTA, {MODULE: {"do_lower_case": True}}),
    "prefix_space": (ROBERTA, {TOKENIZER: {"add_prefix_space": True}}),
    "keeps_the_end": (XLM, {TOKENIZER: {"truncation_side": "left"}}),
    "length_in_arguments": (XLM, {MODULE: {"processing_kwargs": {"text": {"max_length": 9}}}}),
    "tokenizer_as_saved": (
        XLM,
        {TOKENIZER: {"tokenizer_class": "PreTrainedTokenizerFast"}, "tokenizer.json": OWN_STEPS},
    ),
    "class_overrules_saved": (XLM, {"tokenizer.json": OWN_STEPS}),
    "relu": (ROBERTA, {"config.json": {"hidden_act": "relu", "layer_norm_eps": 0.1}}),
    "gelu_new": (ROBERTA, {"config.json": {"hidden_act": "gelu_new"}}),
    "camembert_layers": (XLM, {"config.json": {"model_type": "camembert"}}),
}
