"""Writes tiny random text encoders, and the vectors that sentence-transformers gives with them.

A case is one of the saved folders with some of its settings changed, so most need no weights of
their own.
"""

import json
import shutil
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers
from encoder_cases import CASES, TEXTS, WORD_PIECES, WORDS
from safetensors.numpy import save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import ByteLevelBPETokenizer

MODELS = Path(__file__).parent
ENCODERS = MODELS / "encoders"
SIZES = {"hidden_size": 12, "num_attention_heads": 2, "intermediate_size": 20}


def numbered(tokens: list[str]) -> dict[str, int]:
    return {token: index for index, token in enumerate(tokens)}


def byte_pairs() -> Any:
    trained = ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trained.train_from_iterator(TEXTS, 330, special_tokens=special, show_progress=False)
    model = json.loads(trained.to_str())["model"]
    return transformers.RobertaTokenizer(model["vocab"], [tuple(pair) for pair in model["merges"]])


def qwen_byte_pairs(roberta: Any) -> Any:
    """It ends each text with a special token, as that of Qwen3-Embedding does."""
    model = json.loads(roberta.backend_tokenizer.to_str())["model"]
    merges = [tuple(pair) for pair in model["merges"]]
    return transformers.Qwen2Tokenizer(model["vocab"], merges, add_eos_token=True)


def unigrams() -> Any:
    pieces = ["▁", *(f"▁{word}" for word in WORDS), *sorted(set("".join(TEXTS)) - set(" \t\n"))]
    scored = [(piece, -3 - index / 16) for index, piece in enumerate(pieces)]
    special = [(token, 0.0) for token in ["<s>", "<pad>", "</s>", "<unk>"]]
    return transformers.XLMRobertaTokenizer([*special, *scored, ("<mask>", 0.0)])


def randomise(module: Any, name: str) -> None:
    """Fresh models have no biases and nearly uniform attention, which would hide mistakes."""
    torch.manual_seed(zlib.crc32(name.encode()))
    for key, values in module.named_parameters():
        is_scale = "norm" in key.lower() and key.endswith("weight")
        is_product = values.dim() == 2 and "embeddings" not in key and "attention_bias" not in key
        spread = 1.3 * values.shape[1] ** -0.5 if is_product else 0.8 if values.dim() == 2 else 0.2
        torch.nn.init.normal_(values, float(is_scale), spread)


def save(
    folder: Path, tokenizer: Any, kind: str, longest: int, head: list[Any], **sizes: Any
) -> None:
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **sizes)
    with tempfile.TemporaryDirectory() as plain:
        transformers.AutoModel.from_config(config).save_pretrained(plain)
        tokenizer.save_pretrained(plain)
        body = modules.Transformer(plain, max_seq_length=longest)
        pooling = modules.Pooling(config.hidden_size)
        model = SentenceTransformer(modules=[body, pooling, *head], device="cpu")
        randomise(model, folder.name)
        model.save(str(folder), create_model_card=False)


def save_masked_lm(folder: Path, tokenizer: Any) -> None:
    """A plain transformers folder, with the tensor names of the first BERT models."""
    config = transformers.BertConfig(
        vocab_size=len(tokenizer), num_hidden_layers=1, max_position_embeddings=24, **SIZES
    )
    model = transformers.BertForMaskedLM(config)
    randomise(model, folder.name)
    config.save_pretrained(folder)
    tensors = {}
    for name, values in model.state_dict().items():
        early = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        tensors[early] = values.numpy().copy()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    vocabulary = sorted(tokenizer.get_vocab(), key=tokenizer.get_vocab().get)
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n", encoding="utf-8")


def save_folders() -> None:
    bert = transformers.BertTokenizer(
        numbered(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORD_PIECES])
    )
    mpnet = transformers.MPNetTokenizer(
        numbered(["<s>", "<pad>", "</s>", "[UNK]", *WORD_PIECES, "<mask>"])
    )
    small = SIZES | {"num_hidden_layers": 2, "max_position_embeddings": 50}
    wide = small | {"hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 64}
    long = small | {"max_position_embeddings": 162, "layer_norm_eps": 1e-2}
    distilled = {"dim": 12, "n_heads": 3, "hidden_dim": 20, "n_layers": 2}
    head = [
        modules.Dense(12, 20),
        modules.Dropout(),
        modules.Dense(20, 20, False, torch.nn.Identity(), use_residual=True),
        modules.LayerNorm(20),
        modules.Dense(20, 7, activation_function=torch.nn.GELU(), use_residual=True),
        modules.Normalize(),
    ]
    save(MODELS / "tiny_encoder", bert, "bert", 48, [modules.Normalize()], **wide)
    save(
        ENCODERS / "distilbert",
        bert,
        "distilbert",
        40,
        head,
        max_position_embeddings=40,
        **distilled,
    )
    save(ENCODERS / "mpnet", mpnet, "mpnet", 160, [], **long)
    save(ENCODERS / "roberta", byte_pairs(), "roberta", 48, [], **small)
    save(ENCODERS / "xlm_roberta", unigrams(), "xlm-roberta", 48, [], type_vocab_size=1, **small)
    pairs = byte_pairs()
    ids = {f"{role}_token_id": 1 for role in ["pad", "bos", "eos", "cls", "sep"]}
    local = {"local_attention": 8, "global_attn_every_n_layers": 2}
    save(ENCODERS / "modernbert", pairs, "modernbert", 48, [], **small, **ids, **local)
    grouped = small | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 20}
    save(ENCODERS / "qwen3", qwen_byte_pairs(pairs), "qwen3", 48, [], **grouped)
    save_masked_lm(ENCODERS / "masked_lm", bert)


def change(folder: Path, changes: dict[str, Any]) -> None:
    """None removes a file, an object replaces those of its keys, and a list replaces it whole."""
    for name, value in changes.items():
        file = folder / name
        if value is None:
            file.unlink()
            continue
        if isinstance(value, dict):
            merged = (json.loads(file.read_bytes()) if file.exists() else {}) | value
            value = {key: item for key, item in merged.items() if item is not None}
        file.write_text(json.dumps(value))


def vectors(base: str, changes: dict[str, Any]) -> Any:
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(MODELS / base, name, dirs_exist_ok=True)
        change(Path(name), changes)
        return np.ascontiguousarray(SentenceTransformer(name, device="cpu").encode(TEXTS))


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for folder in (ENCODERS, MODELS / "tiny_encoder"):
        shutil.rmtree(folder, ignore_errors=True)
    save_folders()
    expected = {name: vectors(*case) for name, case in CASES.items()}
    save_file(expected, ENCODERS / "expected.safetensors")
    cases = {name: {"folder": base, "changes": changes} for name, (base, changes) in CASES.items()}
    listing = json.dumps({"texts": TEXTS, "cases": cases}, indent=1, ensure_ascii=False)
    (ENCODERS / "cases.json").write_text(listing + "\n", encoding="utf-8")
    column = pa.array(expected["bert"].tolist(), pa.list_(pa.float32()))
    table = pa.table({"id": list(range(len(TEXTS))), "text": TEXTS, "expected": column})
    pq.write_table(table, MODELS / "expected" / "tiny_encoder.parquet")


if __name__ == "__main__":
    main()
