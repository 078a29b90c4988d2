"""Runs the examples of the README and the docs, each page in a folder of its own.

A `text` block that directly follows an example is what the example prints. An example without one
must print nothing. A block whose first line is a comment with a file's name is saved as that file.
`UPDATE_DOCS=1` writes the output that differs into the page.
"""

import contextlib
import io
import os
import re
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import xgboost

ROOT = Path(__file__).parents[1]
# These pages are about working on the project, and their commands are CI's own.
INTERNAL = {"benchmarks.md", "cuda-simulator.md", "gpu-check.md"}
PAGES = [ROOT / "README.md", *sorted(p for p in ROOT.glob("docs/*.md") if p.name not in INTERNAL)]
# These start from an empty folder.
GUIDES = {"training.md", "reasons.md", "documents.md", "nightly.md"}
EXAMPLE = re.compile(r"(?ms)^```(\w+)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?")
FILE_NAME = re.compile(r"(?:--|#) (\w+\.(?:sql|slt))\n")
# Commands that build something or start a server. The wheel's tests run the quick start.
NOT_RUN = re.compile(r"(?m)^(cargo (?!run --example)|pip |scripts/|dfpredict (sched|execu)).*")
NUMBER = re.compile(r"-?\d+\.\d+(?:e-?\d+)?")
# The tables that the other pages take for granted.
TABLES = """
CREATE TABLE t AS SELECT id, features AS v FROM 'models/data/breast_cancer.parquet';
CREATE TABLE queries AS SELECT * FROM t WHERE id < 2;
CREATE TABLE docs AS SELECT id, v, 'title ' || id AS title FROM t WHERE id < 12;
CREATE TABLE customers AS SELECT * FROM 'team/customers/';
"""


def set_up():
    """Makes the files that pages take for granted, and gives their Python variables."""
    for name in ["models", "examples"]:
        Path(name).symlink_to(ROOT / name)
    Path("m.safetensors").symlink_to(ROOT / "models/scorer.safetensors")
    Path("team/models").mkdir(parents=True)
    Path("team/customers").mkdir()
    rows = pd.DataFrame({"age": range(20, 60), "plan": pd.Categorical(["free", "pro"] * 20)})
    model = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True)
    model.fit(rows, (rows.age > 45) | (rows.age % 6 == 2)).save_model("team/models/churn.json")
    Path("churn.json").symlink_to("team/models/churn.json")
    customers = rows.assign(id=rows.index)
    customers.to_parquet("team/customers/0.parquet")
    customers.to_parquet("customers.parquet")
    return {"customers": customers, "model": model}


def printed_by(command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def run(language, code, names, tables, program):
    if file := FILE_NAME.match(code):
        Path(file[1]).write_text(code)
        return ""
    if language == "sql":
        # `test_s3.py` covers the store itself.
        return printed_by([program, "-q", "-c", tables + code.replace("s3://", "")])
    if language == "sh":
        code = NOT_RUN.sub("", code)
        code = code.replace("cargo run --example ", f"{program.parent}/examples/")
        shell = f'dfpredict() {{ "{program}" "$@"; }}\n'
        return printed_by(["bash", "-e", "-c", shell + code])
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, names)
    return printed.getvalue()


def is_same(printed, shown):
    """The last digits of a score differ between processors, and with them a column's width."""
    words = [re.sub(r"[-\s]+", " ", NUMBER.sub("#", text)).split() for text in (printed, shown)]
    ours, theirs = ([float(n) for n in NUMBER.findall(text)] for text in (printed, shown))
    return words[0] == words[1] and ours == pytest.approx(theirs, rel=1e-3, abs=1.1e-3)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_print_what_the_page_shows(page, program, request, own_hub_settings):
    names, tables = ({}, "") if page.name in GUIDES else (set_up(), TABLES)

    def checked(example):
        language, code, shown = example.groups("")
        if language not in ("sql", "sh", "python") and not FILE_NAME.match(code):
            return example[0]
        ran = code
        if "--cluster" in code:
            ran = code.replace("localhost:50050", request.getfixturevalue("scheduler"))
        printed = run(language, ran, names, tables, program)
        if "scores" in names and language == "sql":
            # The page has promised the library's own numbers.
            scores = [float(number) for number in NUMBER.findall(printed)]
            assert scores == pytest.approx(names.pop("scores")[:3].tolist(), abs=1e-4)
        if is_same(printed, shown):
            return example[0]
        assert os.getenv("UPDATE_DOCS"), f"{code}\nprinted\n{printed}"
        return f"```{language}\n{code}```\n" + (f"\n```text\n{printed}```\n" if printed else "")

    text = page.read_text()
    if (updated := EXAMPLE.sub(checked, text)) != text:
        page.write_text(updated)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_rust_is_quoted_from_programs_that_run(page):
    programs = "".join("".join(path.read_text().split()) for path in ROOT.glob("examples/*.rs"))
    for language, code, _ in EXAMPLE.findall(page.read_text()):
        for line in code.splitlines() if language == "rust" else []:
            assert "".join(line.split()) in programs


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
