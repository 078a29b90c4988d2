"""Makes, updates, damages and drops vector indexes, and changes the tables beside them."""

import re
import struct
import subprocess
import time
import zlib
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ..interfaces import Refused, Shell
from .files import vectors, write
from .indexed import (
    CREATE,
    ROWS,
    UPDATE,
    clustered,
    counted,
    distances,
    index,
    join,
    nearest,
    plan,
    recall_of,
    segments,
    table,
    top,
    write_rows,
)

STATE = 'SELECT name, "table", "column", files, stale_files, rows FROM predict_indexes()'


def test_added_replaced_and_removed_files(local):
    rows = clustered(9000)
    index(local, rows[:6000], recall=0.999)
    write_rows("q.parquet", queries := rows[[5, 3005, 6005]])

    def check(ids):
        for query in queries:
            assert local.rows(top(query)) == [(ids[at],) for (at,) in nearest(query, rows[ids])]
            odd = ids[ids % 2 == 1]
            assert local.rows(top(query, where="id % 2 = 1")) == [
                (odd[at],) for (at,) in nearest(query, rows[odd])
            ]
        expected = np.where(np.isin(np.arange(9000), ids), distances(queries, rows), np.inf)
        assert recall_of(local.rows(join()), expected, 10) == 1

    write_rows("docs/c.parquet", rows[6000:], 6000)
    assert local.rows(STATE) == [("by_v", "docs", "v", 3, 1, 6000)]
    assert "indexed_files=2, stale_files=1" in plan(local, top(rows[0]))
    check(np.arange(9000))

    [first] = segments()
    local.rows(UPDATE)
    assert segments()[0] == first and segments()[1].stat().st_size < 0.7 * first.stat().st_size
    assert local.rows(STATE) == [("by_v", "docs", "v", 3, 0, 9000)]
    check(np.arange(9000))
    local.rows(UPDATE)
    assert len(segments()) == 2

    rows[:3000] = rows[:3000][::-1].copy()
    write_rows("docs/a.parquet", rows[:3000])
    check(np.arange(9000))
    Path("docs/b.parquet").unlink()
    check(np.r_[:3000, 6000:9000])
    assert local.rows(STATE) == [("by_v", "docs", "v", 2, 1, 3000)]
    local.rows(UPDATE)
    assert len(segments()) == 2 and first not in segments()
    check(np.r_[:3000, 6000:9000])
    sizes = sum(file.stat().st_size for file in segments())
    assert local.rows("SELECT bytes FROM predict_indexes()") == [(sizes,)]

    local.rows("DROP INDEX by_v;\nDROP INDEX IF EXISTS by_v")
    assert local.rows(STATE) == segments() == []
    check(np.r_[:3000, 6000:9000])


def test_a_later_process_finds_it_and_other_readers_do_not(place, program):
    write_rows("rows.parquet", rows := clustered(4000))
    docs = f"'{place.url}/docs/'"
    with closing(Shell(program)) as first:
        query = "SELECT *, id % 2 AS p FROM 'rows.parquet'"
        first.rows(f"COPY ({query}) TO {docs} STORED AS PARQUET PARTITIONED BY (p)")
        first.rows(CREATE.replace("docs", docs))
    with closing(Shell(program)) as later:
        later.rows(f"{table(docs[1:-1])};\nSET predict.recall = 0.999")
        assert later.rows(STATE) == [("by_v", "docs", "v", 2, 0, 4000)]
        sql = top(rows[0], where="p = '1'", select="id, p")
        assert later.rows(sql) == [(2 * at + 1, 1) for (at,) in nearest(rows[0], rows[1::2])]
        assert 10 <= counted(later, sql, "vectors_read") < 50
        assert later.rows(f"SELECT count(*) FROM {docs}") == [(4000,)]
        folder = place.mirror() / "docs"
        assert len(list(folder.glob("_indexes/by_v.*.ivf"))) == 1
        assert len(pq.read_table(folder)) == len(pd.read_parquet(folder)) == 4000
        assert duckdb.sql(f"SELECT count(*) FROM '{folder}/**/*.parquet'").fetchall() == [(4000,)]
        later.rows(f"DROP INDEX by_v ON {docs}")
        assert list(place.mirror().glob("docs/_indexes/*")) == []


def test_single_files_in_one_folder_have_their_own_indexes(shell):
    for seed, name in enumerate(["a", "b c%"]):
        write_rows(f"{name}.parquet", clustered(500, seed))
        shell.rows(f"CREATE INDEX by_v ON '{name}.parquet' USING ivf (v vector_cosine_ops)")
    shell.rows("DROP INDEX by_v ON 'a.parquet';\nSET predict.recall = 0.9")
    rows = clustered(500, 1)
    assert "IndexScanExec" not in plan(shell, top(rows[0], of="'a.parquet'"))
    assert counted(shell, sql := top(rows[0], of="'b c%.parquet'"), "vectors_read") < 50
    assert shell.rows(sql) == nearest(rows[0], rows)


def test_writing_the_table_leaves_the_answer_right(shell):
    index(shell, rows := clustered(3000))
    write_rows("new.parquet", new := clustered(3000, 1))
    shell.rows("COPY 'new.parquet' TO 'docs/' STORED AS PARQUET OPTIONS (overwrite true)")
    assert shell.rows(top(rows[0])) == nearest(rows[0], new)
    shell.rows(UPDATE)
    assert shell.rows(STATE) == [("by_v", "docs", "v", 1, 0, 3000)]


def flipped(data, places):
    damaged = np.frombuffer(data, np.uint8).copy()
    damaged[places] ^= 0x40
    return damaged.tobytes()


def footer_start(data):
    return len(data) - 24 - struct.unpack("<Q", data[-24:-16])[0]


def with_footer(data, footer):
    trailer = struct.pack("<QI", len(footer), zlib.crc32(footer)) + data[-12:]
    return data[: footer_start(data)] + footer + trailer


VECTORS_END = ROWS * (24 * 4 + 4)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda _: b"", "does not end as an index does"),
        (lambda data: data[:-1000], "does not end as an index does"),
        (lambda data: data[1000:], "its size is not"),
        (lambda data: flipped(data, -100), "its footer fails"),
        (lambda data: flipped(data, -18), "it is too short"),
        (lambda data: with_footer(data, b""), "contradicts itself"),
        (lambda data: data[:-12] + struct.pack("<I", 2) + data[-8:], "version 2 of the format"),
        (lambda data: flipped(data, np.s_[:VECTORS_END:100]), "a vector fails"),
        (lambda data: flipped(data, np.s_[VECTORS_END : footer_start(data) : 40]), "a list fails"),
    ],
)
@pytest.mark.parametrize("is_join", [False, True])
def test_a_damaged_index_gives_the_exact_answer_and_one_warning(shell, damage, message, is_join):
    rows, queries = np.split(
        np.random.default_rng(0).normal(size=(ROWS + 9, 24)).astype("f4"), [ROWS]
    )
    index(shell, rows, recall=0.5)
    write_rows("q.parquet", queries)
    [file] = segments()
    file.write_bytes(damage(file.read_bytes()))
    for query in queries[:2]:
        if is_join:
            assert recall_of(shell.rows(join()), distances(queries, rows), 10) == 1
        else:
            assert shell.rows(top(query)) == nearest(query, rows)
    [warning] = shell.log.read_text().splitlines()
    assert re.search(f"the index by_v in .*docs/_indexes.*{message}", warning)
    assert message in plan(shell, top(rows[0]))
    shell.rows(f"DROP INDEX by_v;\n{CREATE}")
    assert counted(shell, top(rows[0]), "lists_scanned") > 0


def test_killed_and_simultaneous_builds_leave_a_table_that_answers(program, shell):
    write_rows("docs/a.parquet", rows := clustered(40_000))
    command = [program, "-q", "-c", f"{table()}; {UPDATE}"]
    began = time.monotonic()
    builds = [subprocess.Popen(command) for _ in range(2)]
    assert [build.wait() for build in builds] == [0, 0]
    seconds = time.monotonic() - began
    shell.rows(f"{table()};\nSET predict.recall = 0.999")
    assert shell.rows(STATE) == [("by_v", "docs", "v", 1, 0, 40_000)]
    assert shell.rows(top(rows[0])) == nearest(rows[0], rows)
    shell.rows(UPDATE)
    assert len(segments()) == 1
    for share in [0.1, 0.3, 0.5]:
        shell.rows("DROP INDEX IF EXISTS by_v")
        build = subprocess.Popen(command)
        time.sleep(share * seconds)
        build.kill()
        build.wait()
        assert shell.rows(top(rows[0])) == nearest(rows[0], rows)
    Path("docs/_indexes/by_v.0.ivf#1").write_text("what a killed upload leaves")
    shell.rows(f"{UPDATE};\nDROP INDEX by_v")
    assert segments() == [] and shell.log.read_text() == ""


def test_a_table_larger_than_the_memory_limit(program):
    rows, queries = np.split(np.tile(clustered(60_020), 8), [60_000])
    write_rows("q.parquet", queries)
    with closing(Shell(program, "--memory-limit", "32M")) as shell:
        index(shell, rows)
        assert recall_of(shell.rows(join()), distances(queries, rows), 10) >= 0.94
        assert counted(shell, join(), "vectors_read") < 1000


def test_files_without_vectors(shell):
    write("docs/a.parquet", id=[1, 2], v=vectors([None, None]))
    write("docs/b.parquet", id=pa.array([], pa.int64()), v=vectors([]))
    shell.rows(f"{table()};\n{CREATE};\nSET predict.recall = 0.9")
    assert shell.rows(STATE) == [("by_v", "docs", "v", 2, 0, 2)]
    write("docs/c.parquet", id=[3, 4], v=vectors([[0, 0], [1, 1]]))
    shell.rows(UPDATE)
    assert shell.rows(top([1.0, 1.0], 3, order=", id")) == [(4,), (3,), (1,)]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("CREATE INDEX i ON docs USING hnsw (v)", "there is no method hnsw"),
        ("CREATE INDEX i ON docs USING ivf (id)", "id is Int64, but must be a vector"),
        ("CREATE INDEX i ON docs USING ivf (words)", "must be a vector"),
        ("CREATE INDEX i ON docs USING ivf (w)", "docs has no column w"),
        ("CREATE INDEX i ON docs USING ivf (ragged)", "one width, but have 2 and 3"),
        ("CREATE INDEX i ON docs USING ivf (empty)", "have 0 values"),
        ("CREATE INDEX i ON docs USING ivf (v, id)", "a name and one column"),
        ("CREATE INDEX i ON docs USING ivf (v) WITH (lists = 9)", "takes no WITH"),
        ("CREATE INDEX i ON docs USING ivf (v) WHERE id > 1", "takes no WHERE"),
        ("CREATE UNIQUE INDEX i ON docs USING ivf (v)", "takes no UNIQUE"),
        ("CREATE INDEX i ON docs USING ivf (v bit_ops)", "no operator class bit_ops"),
        ('CREATE INDEX "../i" ON docs USING ivf (v)', "is not a name"),
        ("CREATE INDEX i ON lost USING ivf (v)", "'lost' not found"),
        (
            "CREATE TABLE t AS SELECT [1.0] AS v;\nCREATE INDEX i ON t USING ivf (v)",
            "not a table of Parquet",
        ),
        (f"{CREATE};\n{CREATE}", "add IF NOT EXISTS"),
        (f"{CREATE};\n{UPDATE.replace('(v)', '(ragged)')}", "by_v is an index of v"),
        ("DROP INDEX i", "no table has an index i"),
        ("SET predict.recall = 0", "above 0 and at most 1"),
        ("SET predict.recall = 95", "above 0 and at most 1"),
    ],
)
def test_a_bad_statement_is_refused_and_writes_nothing(shell, sql, message):
    lists = {"v": [[1, 2], [3, 4]], "ragged": [[1, 2], [1, 2, 3]], "empty": [[], []]}
    write(
        "docs/a.parquet",
        id=[1, 2],
        words=[["a"], ["b"]],
        **{name: vectors(own) for name, own in lists.items()},
    )
    with pytest.raises(Refused, match=re.escape(message)):
        shell.rows(f"{table()};\n{sql}")
    assert list(Path().rglob("i.*")) == []


def test_a_new_file_must_have_the_width_of_the_others(shell):
    index(shell, clustered(100), column=lambda own: vectors(own.tolist()))
    write("docs/c.parquet", id=[100], v=vectors([[1, 2]]), title=["new"])
    with pytest.raises(Refused, match="one width, but have 24 and 2"):
        shell.rows(UPDATE)


def test_cached_columns_go_with_their_file(shell):
    """From the third search on, the ids come from the cache."""
    index(shell, rows := clustered(4000), recall=0.999)
    for first in [0, 10_000]:
        write_rows("docs/a.parquet", rows[:2000], first)
        shell.rows(UPDATE)
        expected = [(id + first * (id < 2000),) for (id,) in nearest(rows[0], rows)]
        for _ in range(3):
            assert shell.rows(top(rows[0])) == expected
            assert shell.rows(top(rows[0], select="-id")) == [(-id,) for (id,) in expected]


def test_the_newer_of_two_indexes_of_a_column_is_used(shell):
    index(shell, rows := clustered(1000))
    write_rows("docs/a.parquet", rows[:500])
    shell.rows(CREATE.replace("by_v", "fresh"))
    text = plan(shell, top(rows[0]))
    assert "index=fresh" in text and "by_v: the column has a newer index" in text
