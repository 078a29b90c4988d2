"""A module may use only the modules that `lib.rs` declares before it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
RUNTIME, LIBRARY = ROOT / "crates/runtime/src", ROOT / "src"
# The modules of the runtime that the library may name.
FRONT = {"gpu", "index", "limits", "placement", "search", "source"}


def code(path):
    return re.sub(r"//.*", "", path.read_text())


def first_names(text, prefix):
    """The first segment of each path that follows `prefix`, also within braces."""
    for match in re.finditer(rf"(?<![\w:]){prefix}(\w+|\{{[^;]*\}})", text):
        paths = match[1].removeprefix("{").removesuffix("}")
        while (flat := re.sub(r"\{[^{}]*\}", "", paths)) != paths:
            paths = flat
        yield from (path.split("::")[0].strip() for path in paths.split(",") if path.strip())


def upward_imports(source):
    front = code(source / "lib.rs")
    layers = re.findall(r"^(?:pub )?mod (\w+);", front, re.MULTILINE)
    owners = {layer: layer for layer in layers}
    for layer, names in re.findall(r"^(?:pub )?use (\w+)::([^;]*);", front, re.MULTILINE):
        owners |= dict.fromkeys(re.findall(r"\w+", names), layer)
    for path in sorted(set(source.rglob("*.rs")) - {source / "lib.rs"}):
        parts = [part for part in path.relative_to(source).with_suffix("").parts if part != "mod"]
        text = code(path)
        outside_tests = text.split("\nmod tests {")[0]
        for name in [
            *first_names(text, "crate::"),
            *first_names(outside_tests, "super::" * len(parts)),
        ]:
            # What `lib.rs` defines comes last, and what it takes from other crates comes first.
            owner = owners.get(name)
            if owner is None or (owner in layers and layers.index(owner) > layers.index(parts[0])):
                yield f"{path.relative_to(source)} uses {name}"


@pytest.mark.parametrize("source", [RUNTIME, LIBRARY], ids=["runtime", "library"])
def test_no_module_uses_a_later_one(source):
    assert list(upward_imports(source)) == []


def test_the_library_uses_only_the_front_of_the_runtime():
    hidden = (
        set(re.findall(r"^(?:pub )?mod (\w+);", code(RUNTIME / "lib.rs"), re.MULTILINE)) - FRONT
    )
    named = {
        name
        for path in LIBRARY.rglob("*.rs")
        for name in first_names(code(path), "datafusion_predict_runtime::")
    }
    assert "Model" in named
    assert named & hidden == set()


@pytest.mark.parametrize(
    "line",
    [
        "use crate::late::X;",
        "use crate::{early::{A, B}, late};",
        "use super::late;",
        "crate::Late::new()",
    ],
)
def test_an_upward_import_is_found_however_it_is_written(tmp_path, line):
    (tmp_path / "lib.rs").write_text("mod early;\nmod late;\npub use late::Late;\n")
    (tmp_path / "early.rs").write_text(line)
    (tmp_path / "late.rs").write_text("use crate::early::A;")
    assert len(list(upward_imports(tmp_path))) == 1
