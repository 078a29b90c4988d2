"""Kills a COPY at random moments, on disk and on an S3 server, and looks at what readers see."""

import random
import subprocess
import time
from contextlib import closing

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest

from ..interfaces import Shell

# A row of random text is 96 bytes, so this is more than one part of an upload.
ROWS, KILLS = 120_000, 3
QUERY = """SELECT value AS n, {} AS version, value % 3 AS p, sha384(value::TEXT) AS a,
    sha384((-value)::TEXT) AS b FROM range({})"""


def copies(program, target, seed):
    """Copies version 0, then kills the copy of each later one. Gives each killed version."""

    def start(version):
        sql = f"COPY ({QUERY.format(version, ROWS)}) TO {target}"
        return subprocess.Popen([program, "-q", "-c", sql], stdout=subprocess.DEVNULL)

    rng, began = random.Random(seed), time.monotonic()
    assert start(0).wait() == 0
    seconds, killed = time.monotonic() - began, 0
    # The first kill is early, so that at least one comes before the end.
    for version, share in enumerate([0.1] + [rng.uniform(0.4, 1.1) for _ in range(KILLS - 1)], 1):
        with start(version) as shell:
            time.sleep(share * seconds)
            shell.kill()
        killed += shell.returncode != 0
        yield version
    assert killed
    assert start(KILLS + 1).wait() == 0


def test_a_file_is_the_old_one_or_the_new_one(program, place, seed):
    current = 0
    for version in copies(program, f"'{place.url}/t.parquet'", seed):
        rows = pd.read_parquet(place.mirror() / "t.parquet")
        assert list(rows.n) == list(range(ROWS))
        assert set(rows.version) in ({current}, {version})
        current = rows.version[0]
    assert set(pd.read_parquet(place.mirror() / "t.parquet").version) == {KILLS + 1}


@pytest.mark.parametrize("layout", ["", "PARTITIONED BY (p)"])
def test_a_folder_shows_only_whole_files(program, place, seed, layout):
    def seen_by_all():
        folder = place.mirror() / "t"
        counts = "SELECT version, count(*) FROM '{}' GROUP BY 1 ORDER BY 1"
        by_pandas = sorted(pd.read_parquet(folder).version.value_counts().items())
        assert duckdb.sql(counts.format(folder / "**/*.parquet")).fetchall() == by_pandas
        with closing(Shell(program)) as shell:
            assert shell.rows(counts.format(f"{place.url}/t/")) == by_pandas
        whole = sum(len(pq.read_table(file)) for file in folder.rglob("*.parquet"))
        assert whole == sum(count for _, count in by_pandas)
        return by_pandas

    target = f"'{place.url}/t/' STORED AS PARQUET {layout} OPTIONS (overwrite true)"
    for _ in copies(program, target, seed):
        assert ROWS in [count for _, count in seen_by_all()]
    assert seen_by_all() == [(KILLS + 1, ROWS)]
