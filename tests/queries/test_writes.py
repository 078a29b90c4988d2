"""A write is whole or absent."""

import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import pandas as pd
import pytest

from ..interfaces import LIMIT, Refused
from .files import write

FAILS_LATE = "SELECT 1 / (value - 9000) AS n, value % 3 AS p FROM 'numbers.parquet'"
ENDLESS = "SELECT value AS n, value % 3 AS p FROM range(1000000000000)"


@pytest.fixture(autouse=True)
def numbers(in_own_folder):
    write("numbers.parquet", value=range(10_000))
    Path("work").mkdir()


def contents(folder="work"):
    return {str(path): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.mark.parametrize("kind", ["parquet", "csv", "json", "arrow"])
def test_a_copy_that_fails_leaves_the_old_file(db, kind):
    Path(f"work/k.{kind}").write_text("old")
    with pytest.raises(Refused, match="ivide by zero"):
        db.rows(f"COPY ({FAILS_LATE}) TO 'work/k.{kind}'")
    assert contents() == {f"work/k.{kind}": b"old"}


def test_a_copy_may_replace_its_input(db):
    Path("work/p.csv").write_text("x\n1\n")
    with pytest.raises(Refused, match="ivide by zero"):
        db.rows("COPY (SELECT 1 / (x - 1) FROM 'work/p.csv') TO 'work/p.csv'")
    assert contents() == {"work/p.csv": b"x\n1\n"}
    db.rows("COPY (SELECT x + 1 AS x FROM 'work/p.csv') TO 'work/p.csv'")
    assert contents() == {"work/p.csv": b"x\n2\n"}


@pytest.mark.parametrize("layout", ["", "PARTITIONED BY (p)"])
def test_a_copy_into_a_folder_that_fails_leaves_nothing(db, layout):
    with pytest.raises(Refused, match="ivide by zero"):
        db.rows(f"COPY ({FAILS_LATE}) TO 'work/out/' STORED AS PARQUET {layout}")
    assert contents() == {}


def test_an_insert_that_fails_leaves_nothing(db):
    write("work/t/old.parquet", n=[1], p=[1])
    before, create = contents(), "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'work/t/'"
    with pytest.raises(Refused, match="ivide by zero"):
        db.rows(f"{create};\nINSERT INTO t {FAILS_LATE}")
    assert contents() == before
    create = create.replace("CREATE", "CREATE OR REPLACE")
    db.rows(f"{create};\nINSERT INTO t SELECT value, 0 FROM 'numbers.parquet'")
    assert len(pd.read_parquet("work/t")) == 10_001


def test_a_folder_with_files_needs_overwrite_or_append(db):
    copy = "COPY (SELECT * FROM 'numbers.parquet' WHERE value < {}) TO 'work/' STORED AS PARQUET {}"
    db.rows(copy.format(5, ""))
    with pytest.raises(Refused, match=r"OPTIONS \(overwrite true\).*OPTIONS \(append true\)"):
        db.rows(copy.format(5, ""))
    db.rows(copy.format(2, "OPTIONS (append true)"))
    assert sorted(pd.read_parquet("work").value) == [0, 0, 1, 1, 2, 3, 4]
    db.rows(copy.format(3, "OPTIONS (overwrite true)"))
    assert sorted(pd.read_parquet("work").value) == [0, 1, 2]
    before = contents()
    with pytest.raises(Refused, match="ivide by zero"):
        db.rows(f"COPY ({FAILS_LATE}) TO 'work/' STORED AS PARQUET OPTIONS (overwrite true)")
    assert contents() == before


def test_a_new_partition_needs_no_option(db):
    copy = "COPY (SELECT {} AS n, {} AS p) TO 'work/' STORED AS PARQUET PARTITIONED BY (p) {}"
    db.rows(copy.format(10, 1, ""))
    db.rows(copy.format(20, 2, ""))
    with pytest.raises(Refused, match="overwrite true"):
        db.rows(copy.format(30, 2, ""))
    assert sorted(pd.read_parquet("work").n) == [10, 20]
    db.rows(copy.format(40, 2, "OPTIONS (overwrite true)"))
    assert sorted(pd.read_parquet("work").n) == [10, 40]


def test_a_file_keeps_its_mode_and_its_link(db):
    Path("work/real.csv").touch(0o600)
    Path("link.csv").symlink_to("work/real.csv")
    db.rows("COPY (SELECT max(value) AS n FROM 'numbers.parquet') TO 'link.csv'")
    assert contents() == {"work/real.csv": b"n\n9999\n"}
    assert Path("work/real.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "replacement",
    [f"TABLE t AS {FAILS_LATE}", "EXTERNAL TABLE t STORED AS PARQUET LOCATION 'bad.parquet'"],
)
def test_a_replacement_that_fails_leaves_the_old_table(python, replacement):
    Path("bad.parquet").write_text("This is not a Parquet file.")
    python.rows("CREATE TABLE t AS SELECT 7")
    with pytest.raises(Refused):
        python.rows(f"CREATE OR REPLACE {replacement}")
    assert python.rows("SELECT * FROM t") == [(7,)]


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
@pytest.mark.parametrize(
    "sql",
    [
        f"COPY ({ENDLESS}) TO 'work/old.csv'",
        f"COPY ({ENDLESS}) TO 'work/out/' STORED AS CSV PARTITIONED BY (p)",
        # DataFusion's merge of several keys or partitions can run out of memory before it spills.
        "SET datafusion.execution.target_partitions = 1;"
        f"COPY ({ENDLESS} ORDER BY n DESC) TO 'work/sorted.parquet'",
    ],
)
def test_a_signal_leaves_nothing(program, sql, sent, code):
    Path("work/old.csv").write_text("old")
    environment = os.environ | {"TMPDIR": str(Path("work").absolute())}
    shell = subprocess.Popen([program, "-q", "-m", "64M", "-c", sql], env=environment)
    try:
        deadline = time.monotonic() + LIMIT
        # Until there is a draft, or a sort's spill file.
        while sum(path.is_file() for path in Path("work").rglob("*")) < 2:
            assert shell.poll() is None and time.monotonic() < deadline
            time.sleep(0.01)
        shell.send_signal(sent)
        shell.wait(LIMIT)
    finally:
        shell.kill()
    assert (shell.returncode, contents()) == (code, {"work/old.csv": b"old"})


@pytest.mark.parametrize("target", ["'work/out.csv'", "'work/out/' STORED AS CSV"])
def test_a_full_disk_is_named_and_leaves_nothing(program, target):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    command = [program, "-c", f"COPY ({ENDLESS}) TO {target}"]
    run = subprocess.run(command, preexec_fn=limit_files, capture_output=True, text=True)
    assert (run.returncode, contents()) == (1, {})
    assert "File too large" in run.stderr and "work/out" in run.stderr
    assert "bug" not in run.stderr


def test_a_closed_output_does_not_skip_a_copy(program):
    sql = f"{ENDLESS}; COPY (SELECT 1 AS n) TO 'work/out.csv'"
    command = [program, "-q", "--format", "csv", "-c", sql]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        shell.stdout.close()
    assert (shell.returncode, contents()) == (0, {"work/out.csv": b"n\n1\n"})


def test_calibration_replaces_only_a_profile(program):
    Path("work/notes.txt").write_text("notes")
    command = [program, "calibrate", "--profile", "work/notes.txt"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, contents()) == (1, {"work/notes.txt": b"notes"})
    assert "notes.txt" in run.stderr
