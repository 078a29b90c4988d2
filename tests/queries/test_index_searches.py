"""Searches through a vector index, against NumPy."""

import numpy as np
import pyarrow as pa
import pytest

from ..interfaces import Refused
from .files import write
from .indexed import (
    ORDERS,
    ROWS,
    WIDTH,
    clustered,
    counted,
    distances,
    index,
    join,
    nearest,
    plan,
    recall_of,
    top,
    write_rows,
)

USED = "IndexScanExec: index=by_v"
DISTANCE = "l2_distance(q.v, d.v)"
PAIRS, TABLES = "SELECT q.id AS a, d.id AS b", "FROM 'q.parquet' q, docs d"
WINDOW = f"OVER (PARTITION BY q.id ORDER BY {DISTANCE})"


def noise(count, seed):
    return np.random.default_rng(seed).normal(size=(count, WIDTH)).astype("float32")


def one_by_one(db, queries, **options):
    return [(n, id) for n, query in enumerate(queries) for (id,) in db.rows(top(query, **options))]


@pytest.mark.parametrize(
    ("rows", "queries"),
    [
        (clustered(ROWS), clustered(200, 1)),
        (clustered(ROWS), noise(200, 1)),
        (noise(ROWS, 0), noise(200, 1)),
        (clustered(ROWS // 4).repeat(4, 0), clustered(200, 1)),
        (np.abs(noise(ROWS, 0)[:, :3]), noise(200, 1)[:, :3].copy()),
    ],
    ids=["clusters", "queries unlike the rows", "no clusters", "copies", "queries outside"],
)
def test_the_recall_is_what_was_asked_for(shell, rows, queries):
    index(shell, rows)
    write_rows("q.parquet", queries)
    for measure in ORDERS:
        scanned = []
        for recall in [0.9, 0.95, 0.99]:
            shell.rows(f"SET predict.recall = {recall}")
            found = recall_of(shell.rows(join(10, measure)), distances(queries, rows, measure), 10)
            assert found >= recall - 0.01, (measure, recall)
            scanned.append(counted(shell, join(10, measure), "lists_scanned"))
        assert 0 < scanned[0] <= scanned[1] <= scanned[2] > scanned[0]


@pytest.mark.parametrize("measure", ORDERS)
@pytest.mark.parametrize("k", [1, 10, 200])
def test_one_query_reads_few_rows_and_gives_exact_distances(shell, measure, k):
    rows, queries = clustered(ROWS), clustered(100 if k == 1 else 20, 1)
    index(shell, rows)
    expected = distances(queries, rows, measure)
    assert recall_of(one_by_one(shell, queries, k=k, measure=measure), expected, k) >= 0.94
    sql = top(queries[0], k, measure, select=f"id, title, {measure}(v, {queries[0].tolist()})")
    assert USED in plan(shell, sql)
    assert k <= counted(shell, sql, "vectors_read") <= 3 * k + 20
    for id, title, distance in shell.rows(sql):
        assert title == f"title {id:.0f}"
        assert abs(distance) == pytest.approx(abs(expected[0, int(id)]), rel=1e-4)


def test_a_search_is_exact_unless_the_recall_is_below_one(local):
    rows = noise(ROWS, 0)
    index(local, rows, recall=1)
    for query in noise(5, 1):
        assert local.rows(top(query)) == nearest(query, rows)
    assert "does not use the index by_v: predict.recall is 1" in plan(local, top(rows[0]))
    local.rows("SET predict.recall = 0.9")
    assert USED in plan(local, top(rows[0]))
    assert local.rows(top(rows[7], 1)) == [(7,)]


def test_a_cluster_searches_exactly_and_says_so(cluster):
    rows = noise(ROWS, 0)
    index(cluster, rows, recall=0.5)
    assert cluster.rows(top(rows[0] + 1)) == nearest(rows[0] + 1, rows)
    assert "a cluster's executors search exactly" in plan(cluster, top(rows[0]))
    assert cluster.local_queries() == 0


@pytest.mark.parametrize(
    ("where", "passes"),
    [
        ("id % 2 = 0", lambda ids: ids % 2 == 0),
        ("id % 25 = 3", lambda ids: ids % 25 == 3),
        ("id % 500 = 3", lambda ids: ids % 500 == 3),
        ("id > 7000 AND title LIKE '%1'", lambda ids: (ids > 7000) & (ids % 10 == 1)),
        ("id > (SELECT max(id) - 900 FROM docs)", lambda ids: ids > ROWS - 901),
    ],
)
def test_a_filter_keeps_the_recall_and_all_the_rows(shell, where, passes):
    rows, queries = clustered(ROWS), clustered(20, 1)
    # So a range of ids is a region of space, which most queries are outside.
    rows = rows[rows[:, 0].argsort()]
    index(shell, rows)
    allowed = passes(np.arange(ROWS))
    expected = np.where(allowed, distances(queries, rows), np.inf)
    assert recall_of(one_by_one(shell, queries, where=where), expected, 10) >= 0.94
    assert (counted(shell, top(queries[0], where=where), "lists_scanned") > 0) == (
        allowed.sum() > 99
    )


def test_a_filter_that_passes_fewer_than_k_rows_gives_them_all(shell):
    index(shell, rows := clustered(ROWS))
    assert sorted(shell.rows(top(rows[0], where="id IN (5, 9000)"))) == [(5,), (9000,)]
    assert shell.rows(top(rows[0], where="id < 0")) == []
    assert len(shell.rows(top(rows[0], ROWS + 1))) == ROWS


def test_other_ways_to_write_one_query(shell):
    index(shell, rows := clustered(ROWS), recall=0.999)
    d, first = f"l2_distance(v, {rows[3].tolist()})", nearest(rows[3], rows)
    of_row = "(SELECT v FROM docs WHERE id = 3)"
    limit = np.sort(distances(rows[3], rows)[0])[3:5].mean()
    for sql, expected in {
        f"SELECT id FROM (SELECT id, {d} AS s FROM docs) ORDER BY s, id LIMIT 10": first,
        f"SELECT id FROM docs ORDER BY 1 / (1 + {d}) DESC LIMIT 4 OFFSET 6": first[6:],
        f"SELECT id FROM docs WHERE {d} < {limit} ORDER BY {d} LIMIT 10": first[:4],
        f"SELECT id FROM 'docs/*.parquet' WHERE v IS NOT NULL ORDER BY {d} LIMIT 10": first,
        f"SELECT id FROM docs QUALIFY row_number() OVER (ORDER BY {d}) = 2": first[1:2],
        f"SELECT id FROM docs ORDER BY sqrt({d}) LIMIT 10": first,
        f"SELECT id FROM docs ORDER BY exp(-2 * {d}) DESC NULLS LAST LIMIT 10": first,
        f"SELECT first_value(id ORDER BY {d}) FROM docs": first[:1],
        f"SELECT id FROM docs ORDER BY l2_distance({of_row}, v) LIMIT 10": first,
    }.items():
        assert shell.rows(sql) == expected, sql
        assert counted(shell, sql, "vectors_read") < 100, sql


def test_every_spelling_of_the_join_uses_the_index(shell):
    rows, queries = clustered(ROWS), clustered(40, 1)
    index(shell, rows)
    write_rows("q.parquet", queries)
    every, numbers, ids = distances(queries, rows), np.arange(40)[:, None], np.arange(ROWS)
    seen = every.argsort()[:, :30]
    write("seen.parquet", who=numbers.repeat(30), what=seen.ravel())
    unseen = np.ones(every.shape, bool)
    np.put_along_axis(unseen, seen, False, 1)
    ten, lateral = f"QUALIFY row_number() {WINDOW} <= 10", f"FROM docs d ORDER BY {DISTANCE}"
    excluded = "NOT EXISTS (SELECT 1 FROM 'seen.parquet' WHERE who = q.id AND what = d.id)"
    for sql, k, allowed in [
        (f"{PAIRS} {TABLES} QUALIFY rank() {WINDOW} <= 10", 10, True),
        (f"{PAIRS} FROM docs d, 'q.parquet' q {ten}", 10, True),
        (f"{PAIRS} FROM 'q.parquet' q LEFT JOIN docs d ON true {ten}", 10, True),
        (f"{PAIRS} FROM 'q.parquet' q, LATERAL (SELECT d.id {lateral} LIMIT 10) d", 10, True),
        (f"SELECT q.id, (SELECT d.id {lateral} LIMIT 1) FROM 'q.parquet' q", 1, True),
        (f"SELECT q.id, first_value(d.id ORDER BY {DISTANCE}) {TABLES} GROUP BY q.id", 1, True),
        (f"SELECT DISTINCT ON (q.id) q.id AS a, d.id {TABLES} ORDER BY q.id, {DISTANCE}", 1, True),
        (f"{PAIRS} {TABLES} WHERE {DISTANCE} < 99 {ten}", 10, True),
        (f"{PAIRS} {TABLES} WHERE d.id % 3 = 0 {ten}", 10, ids % 3 == 0),
        (f"{PAIRS} {TABLES} WHERE d.id % 3 = q.id % 3 {ten}", 10, ids % 3 == numbers % 3),
        (f"{PAIRS} {TABLES} WHERE d.id % 400 = q.id {ten}", 10, ids % 400 == numbers),
        (f"{PAIRS} {TABLES} WHERE d.id > 290 * q.id {ten}", 10, ids > 290 * numbers),
        (f"{PAIRS} {TABLES} WHERE {excluded} {ten}", 10, unseen),
    ]:
        assert recall_of(shell.rows(sql), np.where(allowed, every, np.inf), k) >= 0.92, sql
        assert counted(shell, sql, "lists_scanned") > 0, sql
    best = np.unravel_index(every.argmin(), every.shape)
    assert shell.rows(sql := f"{PAIRS} {TABLES} ORDER BY {DISTANCE} LIMIT 1") == [best]
    assert USED in plan(shell, sql)


def test_a_join_of_several_blocks_of_queries(shell):
    index(shell, rows := clustered(2 * ROWS))
    write_rows("q.parquet", rows[:2200])
    expected = distances(rows[:2200], rows)
    np.fill_diagonal(expected, np.inf)
    assert recall_of(shell.rows(sql := join(1, on="q.id <> d.id")), expected, 1) >= 0.94
    assert counted(shell, sql, "lists_scanned") > 2200


def test_explain_says_why_the_index_is_not_used(shell):
    index(shell, rows := clustered(3000))
    write_rows("q.parquet", rows[:9])
    d = f"l2_distance(v, {rows[0].tolist()})"
    for sql, reason in {
        top(rows[0], order="DESC"): "the farthest rows",
        top(rows[0], where="v[1] > 0"): "a condition reads every vector",
        top(rows[0], where="random() < 0.5"): "a condition is volatile",
        top(rows[0], where="id IN (SELECT id FROM 'q.parquet')"): "lies between the table and",
        f"SELECT id FROM docs ORDER BY round({d}), id LIMIT 3": "leave the order to other keys",
        f"SELECT id FROM docs ORDER BY tanh({d}), id LIMIT 3": "leave the order to other keys",
        top(rows[0], where=f"{d} < 99 * random()"): "a condition is volatile",
        top(rows[0], select="input_file_name()"): "input_file_name() or",
        f"SELECT id FROM docs ORDER BY {d}": "has no ranking by a distance to v",
        f"{PAIRS} {TABLES} WHERE {DISTANCE} < 1": "a join on a threshold",
        join().replace("BY q.id", "BY q.id, d.id % 2"): "each group of the table's rows",
        top(rows[0], of="'q.parquet'"): "none of its tables has an index",
    }.items():
        assert reason in (text := plan(shell, sql)) and USED not in text, sql


def test_null_zero_and_non_finite_vectors_rank_as_without_the_index(shell):
    rows = clustered(3000).astype(float).tolist()
    odd = [[value] * WIDTH for value in [0, np.nan, np.inf, -np.inf, 1e30, 1e-30, 1e9, None]]
    odd += [None, [*rows[0][1:], None], [*rows[0][1:], np.inf]]
    rows[100 : 100 + 250 * len(odd) : 250] = odd
    index(shell, rows, 0.999, column=(column := lambda own: pa.array(own, pa.list_(pa.float32()))))
    write_rows("q.parquet", [rows[0], *odd], column=column)
    write_rows("some.parquet", [*rows[:9], None], column=column)
    searches = []
    for measure in ORDERS:
        for nulls in ["FIRST", "LAST"]:
            order = f"{'DESC' * bool(ORDERS[measure])} NULLS {nulls}, d.id"
            for query in [rows[0], odd[0], odd[4], odd[5], "NULL"]:
                key = f"{measure}(v, {query}) {order}"
                searches.append(f"SELECT id, v::TEXT AS t FROM docs d ORDER BY {key} LIMIT 12")
            rank = f"row_number() OVER (PARTITION BY q.id ORDER BY {measure}(q.v, d.v) {order})"
            for name in ["q", "some"]:
                tables = f"FROM '{name}.parquet' q, docs d"
                searches.append(f"{PAIRS} {tables} QUALIFY {rank} <= 12 ORDER BY a, b")
    # Only a row at a NULL distance meets these thresholds.
    unknown = f"coalesce(l2_distance(v, {rows[0]}), -1) < 0"
    searches.append(f"SELECT count(*) FROM ({top(rows[0], 2, where=unknown)})")
    with_unknown = join(2, on=f"coalesce({DISTANCE}, -1) < 0").replace("q.parquet", "some.parquet")
    searches.append(f"SELECT count(*) FROM ({with_unknown.replace(', d.id', '')}) WHERE id < 9")
    found = [shell.rows(sql) for sql in searches]
    assert found[-2:] == [[(2,)], [(18,)]]
    assert counted(shell, searches[0], "lists_scanned") > 0
    shell.rows("SET predict.recall = 1")
    for sql, own in zip(searches, found, strict=True):
        assert own == shell.rows(sql), sql


@pytest.mark.parametrize(
    ("kind", "element", "offset", "width"),
    [
        (pa.list_, "float64", 1e7, WIDTH),
        (pa.large_list, "float16", 0, 7),
        (pa.list_, "int8", 0, WIDTH),
        (pa.list_, "float32", 0, 2),
    ],
)
def test_each_type_of_vector_comes_back_as_it_is_stored(shell, kind, element, offset, width):
    rows, queries = np.split(
        ((20 * clustered(4020)[:, :width]).astype(float).clip(-127, 127) + offset).astype(element),
        [4000],
    )
    index(shell, rows, column=lambda own: pa.array(list(own), kind(pa.from_numpy_dtype(own.dtype))))
    assert recall_of(one_by_one(shell, queries), distances(queries, rows), 10) >= 0.94
    assert (
        counted(
            shell, sql := top(queries[0], select="id, v[1]::DOUBLE, v[2]::DOUBLE"), "vectors_read"
        )
        < 200
    )
    assert all(values == rows[int(id), :2].tolist() for id, *values in shell.rows(sql))


def test_a_query_of_another_width_fails_as_without_the_index(shell):
    index(shell, clustered(3000), column=lambda own: pa.array(list(own)))
    with pytest.raises(Refused, match=f"{WIDTH}.* 2"):
        shell.rows(top([1.0, 2.0]))
