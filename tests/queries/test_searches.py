"""Every way of writing a search gives DuckDB's answer, and runs on `KnnJoinExec`."""

import random
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ..interfaces import Python, Refused, Shell, plain_rows
from .random_searches import MACROS, SPELLINGS, random_search, random_table
from .test_random import difference

SIMULATOR = Path(__file__).parents[2] / "scripts/with-cuda-sim"
NEAREST = "row_number() OVER (PARTITION BY q.id ORDER BY l2_distance(q.v, d.v))"
PAIRS = "SELECT q.id, d.id AS found FROM q, d"


@pytest.fixture
def gpu(program):
    with closing(Shell(program)) as shell:
        shell.command = ["env", "CUDA_VISIBLE_DEVICES=0", SIMULATOR, *shell.command]
        yield shell


def plan(db, sql, analyze=False):
    rows = db.rows(f"EXPLAIN {'ANALYZE' if analyze else 'FORMAT INDENT'} {sql}")
    return rows[-1][1]


def external(name, table, files=1):
    Path(name).mkdir()
    for index, part in enumerate(np.array_split(np.arange(len(table)), files)):
        pq.write_table(table.take(part), f"{name}/{index}.parquet", row_group_size=50)
    return f"CREATE OR REPLACE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{name}/';\n"


@pytest.mark.parametrize("sizes", [(20, 130), (70, 9), (4, 150), (0, 5), (9, 0)], ids=str)
def test_random_searches(seed, sizes, shell, python, cluster, gpu):
    rng, duck = random.Random(f"{seed} {sizes}"), duckdb.connect(config={"threads": 1})
    duck.sql(MACROS)
    start = f"SET datafusion.execution.target_partitions = {rng.choice([1, 2, 5])};\n"
    start += f"SET datafusion.execution.batch_size = {rng.choice([7, 8192, 8192])};\n"
    seen = {name: [rng.choice([None, *range(12)]) for _ in range(60)] for name in ["who", "what"]}
    tables = {"q": random_table(rng, sizes[0]), "d": random_table(rng, sizes[1])}
    for name, table in (tables | {"seen": pa.table(seen)}).items():
        start += external(name, table, rng.choice([1, 3]))
        duck.from_arrow(table).create(name)

    with closing(Python()) as off:
        ways = {"shell": shell, "python": python, "cluster": cluster, "gpu": gpu, "off": off}
        starts = dict.fromkeys(ways, start)
        starts["gpu"] += "SET predict.device = 'cuda';\nSET predict.gpu_fallback = true"
        starts["off"] += "SET predict.optimize = false"
        for name, way in ways.items():
            way.rows(starts[name])
        faults, rows = [], 0
        for spelling in SPELLINGS if all(sizes) else rng.sample(SPELLINGS, 12):
            sql = random_search(rng, spelling)
            for_duck = sql.replace("first_value(d.title", "first(d.title")
            expected = sorted(plain_rows(duck.sql(for_duck).fetchall()), key=repr)
            rows += len(expected)
            for name, way in ways.items():
                try:
                    if (found := sorted(way.rows(sql), key=repr)) != expected:
                        faults.append(f"{name} {difference(found, expected)}, for: {sql}")
                    elif name in ["python", "gpu"]:
                        shown, operator = plan(way, sql), "Gpu" * (name == "gpu") + "KnnJoinExec:"
                        if operator not in shown or "is not used" in shown:
                            faults.append(f"{name} plans {shown[-400:]}, for: {sql}")
                except Refused as error:
                    faults.append(f"{name} says {str(error)[-400:]!r}, for: {sql}")
                    way.rows(starts[name])
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)
    assert rows > 200 or not all(sizes)
    assert cluster.local_queries() == 0, cluster.log.read_text()


def clouds(queries, rows, width=16):
    """Saves `q` and `d`. Gives the SQL that makes them tables, and every distance."""
    q, d = (
        np.random.default_rng(count).standard_normal((count, width), dtype=np.float32)
        for count in (queries, rows)
    )
    start = ""
    for name, own in [("q", q), ("d", d)]:
        vectors = pa.FixedSizeListArray.from_arrays(own.ravel(), width)
        pq.write_table(pa.table({"id": np.arange(len(own)), "v": vectors}), f"{name}.parquet")
        start += f"CREATE OR REPLACE VIEW {name} AS SELECT * FROM '{name}.parquet';\n"
    q, d = q.astype(np.float64), d.astype(np.float64)
    return start, np.sqrt((q * q).sum(1)[:, None] + (d * d).sum(1) - 2 * q @ d.T)


def nearest_pairs(distances, k):
    found = np.argpartition(distances, k)[:, :k]
    return sorted((query, row) for query, rows in enumerate(found) for row in rows)


def test_a_large_k(python):
    start, distances = clouds(9, 20_000)
    python.rows(start)
    assert sorted(python.rows(f"{PAIRS} QUALIFY {NEAREST} <= 3000")) == nearest_pairs(
        distances, 3000
    )
    assert "k=100000000000," in plan(python, f"{PAIRS} QUALIFY {NEAREST} <= 100000000000")
    everything = f"SELECT count(*) FROM ({PAIRS} QUALIFY {NEAREST} <= 100000000000)"
    assert python.rows(everything) == [(180_000,)]


@pytest.mark.parametrize(
    ("sizes", "limit", "held"),
    [
        ((30, 70_000), "10G", "held_queries=30,"),
        ((70_000, 30), "10G", "held_rows=30,"),
        ((4000, 4001), "2M", "blocks="),
    ],
)
def test_the_side_that_fits_is_held_whatever_the_estimates(python, sizes, limit, held):
    start, distances = clouds(*sizes)
    python.rows(
        f"{start}SET datafusion.execution.collect_statistics = false;\n"
        "SET datafusion.execution.batch_size = 256;\n"
        "SET datafusion.execution.target_partitions = 2;\n"
        f"SET datafusion.runtime.memory_limit = '{limit}'"
    )
    first = "SELECT q.id, first_value(d.id ORDER BY l2_distance(q.v, d.v)) FROM q, d GROUP BY q.id"
    assert sorted(python.rows(first)) == nearest_pairs(distances, 1)
    assert held in plan(python, first, analyze=True).replace("]", ",")
    alone = "SELECT id FROM q WHERE NOT EXISTS (SELECT 1 FROM d WHERE l2_distance(q.v, d.v) < 2.5)"
    assert sorted(python.rows(alone)) == [(id,) for id in np.flatnonzero(distances.min(1) >= 2.5)]


def test_vectors_leave_the_operator_only_if_they_are_selected(python):
    python.rows(clouds(9, 50)[0])
    sql = f"SELECT d.id, 1 - l2_distance(q.v, d.v) AS s FROM q, d QUALIFY {NEAREST} <= 2"
    assert "gives=[id, id, distance]" in plan(python, sql)
    assert "gives=[id, id, v, distance]" in plan(python, sql.replace("d.id,", "d.id, d.v,"))


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        (f"q, d QUALIFY {NEAREST} > 2", "no condition such as `row_number() <= 10`"),
        (f"q FULL JOIN d USING (id) QUALIFY {NEAREST} < 2", "it is a full join"),
        (f"q JOIN d ON q.v[1] = d.v[1] QUALIFY {NEAREST} < 2", "a key of the join is a float"),
        (f"q, d QUALIFY {NEAREST.replace('))', '), q.id + d.id)')} < 2", "reads both inputs"),
        (f"q, d QUALIFY {NEAREST.replace('))', ') % 2)')} < 2", "not known to be a monotonic"),
        ("q, d GROUP BY q.id HAVING min(l2_distance(q.v, d.v)) < count(*)", "count needs every"),
        ("q JOIN d ON l2_distance(q.v, d.v) < 2 OR q.id = d.id", "no condition that every pair"),
        ("q, d QUALIFY min(l2_distance(q.v, d.v)) OVER (PARTITION BY q.id) = 0", "something else"),
        ("q LEFT JOIN d ON l2_distance([q.id], [coalesce(d.v[1], 0)]) < 1", "might not be NULL"),
        ("q, d, range(3) r WHERE l2_distance(q.v, d.v) < r.value", "reads a third table"),
        ("q, d ORDER BY l2_distance(q.v, d.v)", "the query needs every pair"),
    ],
)
def test_explain_says_why_the_operator_is_not_used(db, rest, reason):
    db.rows(clouds(9, 50)[0].replace("FROM '", f"FROM '{Path.cwd()}/"))
    for form in ["INDENT", "TREE"]:
        shown = db.rows(f"EXPLAIN FORMAT {form} SELECT 1 FROM {rest}")[-1][1]
        assert reason in shown.partition("KnnJoinExec is not used for l2_distance(")[2], shown


def test_a_lateral_join_of_a_table_with_itself(db):
    rows = "(1, [0.0]), (2, [1.0]), (2, [1.0]), (3, [5.0]), (4, NULL)"
    db.rows(f"COPY (FROM (VALUES {rows}) t(id, v)) TO '{Path.cwd()}/t.parquet'")
    table, nearest = f"'{Path.cwd()}/t.parquet'", "ORDER BY l2_distance(a.v, v), id LIMIT 1"
    inner = f"SELECT id AS other FROM {table} WHERE id <> a.id {nearest}"
    expected = [(1, 2), (2, 1), (2, 1), (3, 2), (4, 1)]
    assert db.rows(f"SELECT id, other FROM {table} a, LATERAL ({inner}) ORDER BY 1") == expected
    outer = f"SELECT id, other FROM {table} a LEFT JOIN LATERAL ({inner}) n ON other > id"
    assert db.rows(f"{outer} ORDER BY 1") == [(1, 2), *((id, None) for id in [2, 2, 3, 4])]
    with pytest.raises(Refused, match="must have the form SELECT"):
        db.rows(f"SELECT (SELECT avg(l2_distance(a.v, b.v)) FROM {table} b) FROM {table} a")


def test_a_cast_fails_only_for_a_row_that_joins(python):
    python.rows("CREATE TABLE t (id INT, v FLOAT[]) AS VALUES (1, [0, 0]), (2, [3, 4]), (3, [1])")
    sql = """SELECT l2_distance(a.v::FLOAT[2], b.v::FLOAT[2]) AS s FROM t a JOIN t b
             ON a.id + b.id = {} AND l2_distance(a.v::FLOAT[2], b.v::FLOAT[2]) < 9"""
    assert python.rows(sql.format(3)) == [(5,), (5,)]
    assert "KnnJoinExec:" in plan(python, sql.format(3))
    with pytest.raises(Refused, match="FixedSizeList"):
        python.rows(sql.format(4))


@pytest.mark.parametrize("element", ["float16", "int8", "float32"])
@pytest.mark.parametrize("query", [list(range(-20, 20)), [at / 8 - 2 for at in range(40)]])
def test_vectors_of_each_type_in_a_struct(local, element, query):
    rows = np.random.default_rng(0).integers(-128, 128, (300, 40))
    lists = pa.array(list(rows.astype(element)), mask=np.arange(300) % 7 == 0)
    inner = pa.StructArray.from_arrays([lists], ["v"], mask=pa.array(np.arange(300) % 5 == 0))
    record = pa.StructArray.from_arrays([pa.array(range(300)), inner], ["id", "inner"])
    pq.write_table(pa.table({"s": record}), file := Path("t.parquet").absolute())
    sql = f"SELECT inner_product(s['inner']['v'], {query}) AS x FROM '{file}' ORDER BY s['id']"
    expected = [(own if id % 5 and id % 7 else None,) for id, own in enumerate(rows @ query)]
    assert local.rows(sql) == expected
    assert "vectors_decoded=300" in plan(local, sql, analyze=True)


def test_centroids_and_vectors_from_text(db):
    texts = {"g": [1, 1, 2, 2], "text": ["[1,2]", "[3,6]", "{2:4}/2", None]}
    pq.write_table(pa.table(texts), file := Path("t.parquet").absolute())
    sql = f"""SELECT g, cosine_similarity(vector_avg(to_vector(text)), [0, 1]) AS s,
              max((to_vector(text)::FLOAT[2])[1]) AS x FROM '{file}' GROUP BY g ORDER BY g"""
    assert db.rows(sql) == [(1, pytest.approx(2 / 5**0.5), 3), (2, 1, 0)]


def test_the_neighbours_of_one_row_are_searched_for_that_row_alone(python):
    start, distances = clouds(300, 301)
    near = "(SELECT id FROM d ORDER BY l2_distance(q.v, d.v) LIMIT {})"
    sql = f"SELECT n.id FROM q LEFT JOIN LATERAL {near} n ON true WHERE q.id = 5"
    python.rows(f"{start}PREPARE nearest(BIGINT) AS {sql.format('$1')}")
    assert python.rows("EXECUTE nearest(1)") == [(distances[5].argmin(),)]
    for one in [
        sql.format(3),
        f"SELECT * FROM (SELECT id, {near.format(1)} AS n FROM q) WHERE id = 5",
    ]:
        assert "held_queries=1," in plan(python, one, analyze=True).replace("]", ",")


def test_a_key_for_each_row_fits_a_small_pool(python):
    start, distances = clouds(3000, 3001, width=2)
    python.rows(f"{start}SET datafusion.runtime.memory_limit = '1M'")
    sql = "SELECT count(*) FROM q JOIN d ON q.id = d.id AND l2_distance(q.v, d.v) < 1"
    assert python.rows(sql) == [((distances.diagonal() < 1).sum(),)]
