"""`read_text` and `chunk_text`."""

import random
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers

from ..interfaces import Refused
from ..models.encoder_folders import POSITIONS, STORY, WORDS, add_modules, edit, save_transformer

FILES = {
    "docs/a.md": "first\r\nfile",
    "docs/_index.md": "index",
    "docs/empty.txt": "",
    "docs/deep/er/b c%20#.md": '退款, "quoted"',
    "docs/.git/config": "hidden",
    "docs/.draft.md": "hidden",
}
VISIBLE = sorted(path for path, content in FILES.items() if content != "hidden")
PARTS = [
    *WORDS,
    " ",
    " ",
    " ",
    ". ",
    "\n",
    "\n\n",
    "\r\n\r\n",
    "退款",
    "。",
    "é",
    "e\u0301",
    "👍🏽",
]
PARTS += ["นโยบาย", "z" * 130, " " * 70, "\u200b", "[SEP]", "</s>", "\t", "\x07"]


@pytest.fixture
def documents(in_own_folder):
    for path, content in FILES.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(content, encoding="utf-8-sig", newline="")


def table(db, query):
    db.rows(f"COPY ({query}) TO 'result.parquet'")
    return [tuple(row.values()) for row in pq.read_table("result.parquet").to_pylist()]


@pytest.mark.usefixtures("documents")
def test_a_location_gives_its_files(db):
    for location, paths in [
        ("docs", VISIBLE),
        ("docs/", VISIBLE),
        ("docs/*.md", ["docs/_index.md", "docs/a.md"]),
        ("docs/**/*.md", [path for path in VISIBLE if path.endswith(".md")]),
        ("*/a.md", ["docs/a.md"]),
        ("docs/.draft.md", ["docs/.draft.md"]),
    ]:
        rows = table(db, f"SELECT * FROM read_text('{location}') ORDER BY path")
        assert rows == [(path, FILES[path]) for path in paths]
    assert db.rows("SELECT count(*) FROM read_text('docs')") == [(len(VISIBLE),)]
    assert db.rows("SELECT content FROM read_text('docs') WHERE path LIKE '%x.md'") == [("index",)]
    assert db.rows("SELECT content FROM read_text('docs') WHERE path = 'none'") == []
    assert not hasattr(db, "local_queries") or db.local_queries() == 0


@pytest.mark.usefixtures("documents")
@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_a_file_that_is_not_utf8_is_named(db, encoding):
    Path("docs/deep/old.txt").write_text("plain" if "le" in encoding else "café", encoding)
    with pytest.raises(Refused, match=r"docs/deep/old\.txt is not UTF-8 text"):
        db.rows("SELECT max(content) FROM read_text('docs')")
    query = "SELECT min(content) FROM read_text('docs') WHERE ends_with(path, 'x.md')"
    assert db.rows(query) == [("index",)]


@pytest.mark.usefixtures("documents")
def test_a_view_sees_new_files_and_no_file_is_an_error(local):
    local.rows("CREATE VIEW v AS SELECT * FROM read_text('docs/*.txt')")
    Path("docs/new.txt").write_text("new")
    assert local.rows("SELECT max(content) FROM v") == [("new",)]
    for argument, message in [
        ("'docs/*.pdf'", r"no file at 'docs/\*.pdf'"),
        ("'nowhere'", "no file at 'nowhere'"),
        ("NULL", "one string literal"),
    ]:
        with pytest.raises(Refused, match=message):
            local.rows(f"SELECT * FROM read_text({argument})")


def test_odd_names_are_read_or_named(local):
    for name in ["a [1]/n[1].md", "a [1]/n1.md", "odd/a.md", "odd/Icon\r", "tickets/issue#12"]:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(name)
    Path("odd/loop").symlink_to(".")
    Path("odd/broken.md").symlink_to("nowhere")
    for location, paths in [
        ("a [1]/n[1].md", ["a [1]/n[1].md"]),
        ("a [1]", ["a [1]/n1.md", "a [1]/n[1].md"]),
        ("odd/**/*.md", ["odd/a.md"]),
    ]:
        rows = local.rows(f"SELECT * FROM read_text('{location}') ORDER BY path")
        assert rows == [(path, path) for path in paths]
    for folder, name in [("odd", "odd/Icon"), ("tickets", "tickets/issue#12")]:
        with pytest.raises(Refused, match=name):
            local.rows(f"SELECT content FROM read_text('{folder}')")


def chunks(db, texts, sizes="", model="m"):
    pq.write_table(pa.table({"id": range(len(texts)), "text": texts}), "texts.parquet")
    query = f"SELECT chunk_text('{model}', text{sizes}) FROM 'texts.parquet' ORDER BY id"
    return [row[0] for row in table(db, query)]


@pytest.mark.parametrize("kind", ["bert", "roberta", "xlm-roberta", "qwen3"])
def test_pieces_fit_and_lose_nothing(shell, kind, seed):
    tokenizer = transformers.AutoTokenizer.from_pretrained(save_transformer("m", kind))
    choose = random.Random(seed)
    texts = ["".join(choose.choices(PARTS, k=choose.randrange(300))) for _ in range(40)]
    texts += [
        "退款" * 3000,
        "a." + " " * 200_000 * (kind == "bert") + " " * 5000 + STORY * 2,
        "z" * 5000,
        "",
    ]
    for sizes, most in [("", POSITIONS - 2), (", 9", 9), (", 20, 6", 20)]:
        for text, pieces in zip(texts, chunks(shell, texts, sizes), strict=True):
            assert all(piece and len(tokenizer(piece)["input_ids"]) <= most for piece in pieces)
            if most == 20:
                assert all(piece in text for piece in pieces)
                assert sum(map(len, pieces)) >= len(text)
            else:
                assert "".join(pieces) == text


def test_cuts_are_at_paragraphs_then_sentences_then_words(db):
    save_transformer("m")
    # Each word, full stop and Chinese character is one token, and two more surround a piece.
    expected = [
        ["we asked.\n\n", "The parcel came. The shop said so."],
        ["The parcel\ncame late. ", "We asked for\na refund."],
        ["the shop said\n", "that we asked for a refund so late"],
        ["the parcel came late so we asked for a refund ", "so late"],
        ["退款退款退款。", "退款退款退款退款退款", "退款。"],
        ["\n\nthe parcel came late so we asked for a refund ", "so"],
        [" "],
        [],
    ]
    assert chunks(db, [*map("".join, expected), None], ", 12") == [*expected, None]
    assert not hasattr(db, "local_queries") or db.local_queries() == 0


def test_an_overlap_repeats_whole_words(shell):
    save_transformer("m")
    words = random.Random(0).choices([word for word in WORDS if word.isalpha()], k=100)
    [pieces] = chunks(shell, [" ".join(words)], ", 12, 3")
    pieces = [piece.split() for piece in pieces]
    assert all(earlier[-3:] == later[:3] for earlier, later in pairwise(pieces))
    assert pieces[0] + [word for piece in pieces[1:] for word in piece[3:]] == words
    # A piece that is no longer than the overlap is not repeated.
    [[title, following, *_]] = chunks(shell, ["the shop\n\n" + " ".join(words)], ", 12, 3")
    assert (title, following.split()) == ("the shop\n\n", words[:10])


def test_white_space_that_does_not_fit_goes_to_the_next_piece(shell):
    tokenizer = transformers.AutoTokenizer.from_pretrained(save_transformer("m", "roberta"))
    expected = ["The parcel came late.", "\n\nThe shop"]
    tokens = len(tokenizer(expected[0])["input_ids"])
    assert chunks(shell, ["".join(expected)], f", {tokens}") == [expected]


def test_a_piece_leaves_room_for_the_prompt(shell):
    folder = add_modules(save_transformer("m"))
    edit(folder, "config_sentence_transformers.json", prompts={"document": "the shop said "})
    expected = ["we asked for ", "a refund"]
    assert chunks(shell, ["".join(expected)], ", 8", "m#prompt=document") == [expected]


@pytest.mark.usefixtures("repository_models")
def test_bad_arguments_are_refused(local):
    save_transformer("m", "roberta")
    assert local.rows("SELECT chunk_text('m', 'a', NULL), chunk_text('m', NULL)") == [(None, None)]
    for arguments, message in [
        (f"'m', '{STORY[:9]}', 1000", "reads at most 38"),
        ("'m', 'a', 2", "no room beside the 2"),
        ("'m', 'a', -5", "cannot be -5"),
        ("'m', 'a', 10, 8", "less than the 8 tokens"),
        ("'m', '退', 3", "'退' alone has more tokens"),
        ("'m', 'a', 1.5", "must be an integer"),
        ("'m', 5", "takes strings"),
        ("'m', ['a']", "is a list"),
        ("'m'", "write chunk_text"),
        ("'models/iris.safetensors', 'a'", "not a text model"),
    ]:
        with pytest.raises(Refused, match=message):
            local.rows(f"SELECT chunk_text({arguments})")
