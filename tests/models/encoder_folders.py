"""Writes tiny random text encoders, and compares `embed` with sentence-transformers on them."""

import json
import string
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tokenizers
import torch
import transformers
from sentence_transformers import SentenceTransformer

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

WIDTH, POSITIONS = 8, 40
# More than any of the vocabularies has, which leaves rows for added tokens.
TABLE_ROWS = 400
STORY = "The parcel came late, so we asked for a refund; the shop said that it's their policy. "
WORDS = sorted({word.strip(",.;").lower() for word in STORY.split()})
LETTERS = string.ascii_letters + string.digits + "éï退款.,;'<>[]/:"
TEXTS = [
    "refund policy",
    "The PARCEL came late.",
    "",
    "  Café  naïve\n退款 ☃",
    "[CLS] a [MASK] b <s> c <mask> d </s>",
    "a <new> b [Q] c",
    STORY * 3,
]
# The vocabulary that each architecture's own tokenizer class reads.
VOCABULARIES = {
    "bert": "WordPiece",
    "distilbert": "WordPiece",
    "mpnet": "WordPiece",
    "roberta": "BPE",
    "xlm-roberta": "Unigram",
    "camembert": "Unigram",
}
# The architectures with rotary positions, and the settings that make a tiny one use its features.
ROTARY = {
    "modernbert": {"local_attention": 6, "global_attn_every_n_layers": 2, "num_hidden_layers": 3}
    | {f"{role}_token_id": at for at, role in enumerate(["cls", "pad", "sep", "bos", "eos"])},
    "qwen3": {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6, "pad_token_id": 1},
}
ANGLED = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
SQUARE = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


@cache
def self_trained(kind):
    """The text of a `tokenizer.json` as the tokenizers package writes it, without transformers."""
    if kind == "BPE":
        tokenizer = tokenizers.ByteLevelBPETokenizer()
        tokenizer.train_from_iterator([STORY] * 2, 320, special_tokens=ANGLED, show_progress=False)
    elif kind == "WordPiece":
        pieces = [*ANGLED, *SQUARE, *LETTERS, *(f"##{letter}" for letter in LETTERS), *WORDS]
        numbered = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
        tokenizer = tokenizers.BertWordPieceTokenizer(numbered)
    else:
        pieces = [*ANGLED, "▁", *LETTERS, *(f"▁{word}" for word in WORDS)]
        scored = [(piece, -2 - index / 16) for index, piece in enumerate(pieces)]
        tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(scored, 3))
        tokenizer.normalizer = tokenizers.normalizers.NFKC()
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
        tokenizer.add_special_tokens(ANGLED)
    return tokenizer.to_str()


def randomise(module, spread=0.45):
    """Fresh models have no biases and nearly uniform attention, which would hide mistakes."""
    for name, values in module.named_parameters():
        is_scale = "norm" in name.lower() and name.endswith("weight")
        torch.nn.init.normal_(values, float(is_scale), spread if values.dim() == 2 else 0.2)
    return module


def save_transformer(
    folder, kind="bert", task="", seed=0, shard_bytes=10**9, spread=0.45, **settings
):
    """A plain transformers folder. `task` ends the name of an auto class, as `ForMaskedLM` does."""
    torch.manual_seed(seed)
    inner = "hidden_dim" if kind == "distilbert" else "intermediate_size"
    sizes = {"hidden_size": WIDTH, "num_attention_heads": 2, "num_hidden_layers": 2, inner: 12}
    sizes |= {"vocab_size": TABLE_ROWS, "max_position_embeddings": POSITIONS}
    config = transformers.AutoConfig.for_model(kind, **sizes | ROTARY.get(kind, {}) | settings)
    model = randomise(getattr(transformers, f"AutoModel{task}").from_config(config), spread)
    model.save_pretrained(folder, max_shard_size=shard_bytes)
    if kind in ROTARY:
        save_rotary_tokenizer(folder, kind)
    else:
        vocabulary = self_trained(VOCABULARIES[kind])
        Path(folder, "tokenizer.json").write_text(vocabulary, encoding="utf-8")
    edit(folder, "tokenizer_config.json", model_max_length=POSITIONS - 2)
    return Path(folder)


def save_rotary_tokenizer(folder, kind):
    """ModernBERT puts a token on each side of a text. Qwen3-Embedding ends it with its padding."""
    tokenizer = tokenizers.Tokenizer.from_str(self_trained("BPE"))
    templates = {
        "modernbert": ("<s> $A </s>", "<s> $A </s> $B </s>"),
        "qwen3": ("$A <pad>", "$A $B <pad>"),
    }
    single, pair = templates[kind]
    special = [(token, at) for at, token in enumerate(ANGLED[:3])]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(single, pair, special)
    tokenizer.save(str(Path(folder, "tokenizer.json")))
    name = "Qwen2Tokenizer" if kind == "qwen3" else "PreTrainedTokenizerFast"
    edit(folder, "tokenizer_config.json", tokenizer_class=name, pad_token="<pad>")


def add_modules(folder, *later):
    """Makes `folder` a sentence-transformers model, with mean pooling and then `later`."""
    entries = [("Transformer", ""), ("Pooling", "1_Pooling")]
    edit(folder, "1_Pooling/config.json", word_embedding_dimension=WIDTH)
    for module in later:
        name = type(module).__name__
        entries.append((name, f"{len(entries)}_{name}"))
        (folder / entries[-1][1]).mkdir()
        randomise(module).save(str(folder / entries[-1][1]))
    listing = [
        {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{name}"}
        for at, (name, path) in enumerate(entries)
    ]
    (folder / "modules.json").write_text(json.dumps(listing))
    return folder


def read(folder, name):
    file = Path(folder, name)
    return json.loads(file.read_bytes()) if file.exists() else {}


def edit(folder, name, /, **fields):
    """Sets fields of a JSON file, which need not exist. `...` removes a field."""
    merged = {key: value for key, value in (read(folder, name) | fields).items() if value != ...}
    Path(folder, name).parent.mkdir(exist_ok=True)
    Path(folder, name).write_text(json.dumps(merged))


def embed(db, folder, texts=TEXTS):
    pq.write_table(pa.table({"id": range(len(texts)), "text": texts}), f"{folder}-texts.parquet")
    query = f"SELECT embed('{folder}', text) AS v FROM '{folder}-texts.parquet' ORDER BY id"
    db.rows(f"COPY ({query}) TO '{folder}-vectors.parquet'")
    vectors = pq.read_table(f"{folder}-vectors.parquet")["v"]
    undefined = [np.nan] * vectors.type.list_size
    return np.array([vector or undefined for vector in vectors.to_pylist()])


def assert_agrees(db, folder, texts=TEXTS):
    expected = SentenceTransformer(str(folder), device="cpu", local_files_only=True).encode(texts)
    expected[np.isnan(expected).any(axis=1)] = np.nan
    for text, ours, theirs in zip(texts, embed(db, folder, texts), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 2e-4, 2e-4, err_msg=f"{folder}: {text!r}")
