"""Joins on a distance: against FAISS, NumKong and DuckDB, and each spelling against the best."""

from collections.abc import Callable
from functools import partial

import duckdb
import faiss
import numkong
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from .setup import Session, Setup, number
from .shell import Shell, started
from .timing import Floats, Run, in_chunks, race, report, seconds
from .workloads import as_table, random_rows, write_shares

Pairs = NDArray[np.int64]
WIDTH, ROWS = 128, 200_000
DISTANCE = "l2_distance(q.v, d.v)"
WINDOW = f"OVER (PARTITION BY q.id ORDER BY {DISTANCE})"
PAIR = "SELECT q.id AS query, d.id AS found"
NEAREST = f"{PAIR} FROM q CROSS JOIN d QUALIFY row_number() {WINDOW} <= {{k}}"
BY_COSINE = NEAREST.replace("l2_", "cosine_")
OTHERS = f"FROM d WHERE d.id <> -q.id - 1 ORDER BY {DISTANCE}"
ONE = NEAREST.format(k=1)
TEN = NEAREST.format(k=10)
KEYED = TEN.replace("CROSS JOIN d", "JOIN d ON q.id % 4 = d.id % 4")
UNSEEN = "NOT EXISTS (SELECT 1 FROM seen s WHERE s.who = q.id AND s.what = d.id)"
# About 10 pairs for each query are nearer than this.
RADIUS = 12.3
WITHIN = f"{PAIR} FROM q JOIN d ON {DISTANCE} < {RADIUS}"
# Each spelling, and the best one that gives the same pairs.
SPELLINGS = {
    "left join": (TEN.replace("CROSS JOIN d", "LEFT JOIN d ON true"), TEN),
    "a cast key": (KEYED.replace("q.id % 4", "CAST(q.id % 4 AS INT)"), KEYED),
    "rank": (TEN.replace("row_number", "rank"), TEN),
    "1 - d DESC": (
        TEN.replace(DISTANCE, "1 - cosine_distance(q.v, d.v) DESC"),
        BY_COSINE.format(k=10),
    ),
    "NOT EXISTS": (TEN.replace("QUALIFY", f"WHERE {UNSEEN} QUALIFY"), TEN),
    "a threshold too": (TEN.replace("QUALIFY", f"WHERE {DISTANCE} < 15 QUALIFY"), TEN),
    "LATERAL": (f"{PAIR} FROM q, LATERAL (SELECT d.id {OTHERS} LIMIT 10) d", TEN),
    "a subquery": (f"SELECT q.id AS query, (SELECT d.id {OTHERS} LIMIT 1) AS found FROM q", ONE),
    "first_value": (
        f"SELECT q.id AS query, first_value(d.id ORDER BY {DISTANCE}) AS found"
        " FROM q, d GROUP BY q.id",
        ONE,
    ),
    "min": (f"{PAIR} FROM q, d QUALIFY {DISTANCE} = min({DISTANCE}) OVER (PARTITION BY q.id)", ONE),
    "DISTINCT ON": (
        f"{PAIR.replace('SELECT', 'SELECT DISTINCT ON (q.id)')} FROM q, d"
        f" ORDER BY q.id, {DISTANCE}",
        ONE,
    ),
    "EXISTS": (
        "SELECT id AS query, id AS found FROM q"
        f" WHERE EXISTS (SELECT 1 FROM d WHERE {DISTANCE} < {RADIUS})",
        f"SELECT DISTINCT query, query AS found FROM ({WITHIN})",
    ),
}


def data(setup: Setup, queries: int) -> tuple[Floats, Floats]:
    everything = random_rows(queries + (setup.rows or ROWS), WIDTH)
    return everything[:queries], everything[queries:]


def total(session: Session, sql: str) -> Run:
    return number(session, f"SELECT sum(found) FROM ({sql})")


def pairs_of(session: Session, sql: str) -> Pairs:
    """Each pair as one number, in order."""
    count = int(session.query(f"SELECT count(*) FROM ({sql})", rows=1)[0])
    lines = session.query(f"SELECT query * {2**32} + found FROM ({sql})", rows=count)
    return np.sort(np.array(lines, dtype=np.int64))


def check_pairs(ours: Pairs, theirs: Pairs, queries: Floats, rows: Floats) -> None:
    """The sets are equal, apart from pairs at a query's limit, which the peer may have rounded."""

    def distances(pairs: Pairs) -> NDArray[np.float64]:
        return np.asarray(
            np.linalg.norm(queries[pairs >> 32].astype(float) - rows[pairs % 2**32], axis=1)
        )

    differing = np.setxor1d(ours, theirs)
    for pair, distance in zip(differing, distances(differing), strict=True):
        start, end = np.searchsorted(ours, [pair >> 32 << 32, (pair >> 32) + 1 << 32])
        limits = [RADIUS, distances(ours[start:end]).max(initial=0)]
        if not np.isclose(distance, limits, rtol=1e-6, atol=0).any():
            raise SystemExit(f"query {pair >> 32} differs in row {pair % 2**32}, at {distance}")


def flat_index(rows: Floats, threads: int) -> faiss.IndexFlatL2:
    faiss.omp_set_num_threads(threads)
    index = faiss.IndexFlatL2(WIDTH)
    index.add(rows)
    return index


def by_numkong(
    queries: Floats, rows: Floats, threads: int, choose: Callable[[Floats], Pairs]
) -> Run:
    """`choose` gives the rows to keep, from the distances of some queries to all the rows."""
    packed = numkong.dots_pack(rows)

    def search(some: Floats) -> int:
        return int(choose(np.asarray(numkong.euclideans_packed(some, packed))).sum())

    return lambda: sum(in_chunks(search, queries, 64, threads))


def by_duckdb(queries: Floats, rows: Floats, threads: int, sql: str) -> Run:
    database = duckdb.connect(config={"threads": threads})
    database.execute("SET enable_progress_bar = false")
    for name, vectors in [("q", queries), ("d", rows)]:
        database.from_arrow(as_table(vectors)).create(name)
    return lambda: float(database.sql(sql.replace("l2_", "array_")).fetchall()[0][0])


def against_peers(
    setup: Setup,
    work: str,
    sql: str,
    vectors: tuple[Floats, Floats],
    expected: Pairs,
    peers: dict[str, Callable[[], Run]],
    goal: float,
) -> bool:
    others = {name: make() for name, make in peers.items() if name not in setup.left_out}
    with setup.session(q=as_table(vectors[0]), d=as_table(vectors[1])) as session:
        check_pairs(pairs_of(session, sql), expected, *vectors)
        times = race({"dfpredict": total(session, sql)} | others, setup.rounds, tolerance=1e-3)
    sizes = f"{len(vectors[0]):,} queries in {len(vectors[1]):,} x {WIDTH}"
    return report(f"{work}, {sizes}", times, [*others], goal)


def nearest(setup: Setup, count: int, k: int, goal: float) -> bool:
    queries, rows = vectors = data(setup, count)
    index, threads = flat_index(rows, setup.threads), setup.threads
    expected = (np.arange(count)[:, None] << 32) + index.search(queries, k)[1]
    found = f"SELECT unnest(min_by(d.id, {DISTANCE}, {k})) AS found FROM q, d GROUP BY q.id"
    peers: dict[str, Callable[[], Run]] = {
        "FAISS": lambda: lambda: index.search(queries, k)[1].sum(),
        "NumKong": partial(by_numkong, *vectors, threads, lambda all: all.argpartition(k)[:, :k]),
        "DuckDB": partial(by_duckdb, *vectors, threads, f"SELECT sum(found) FROM ({found})"),
    }
    sql = NEAREST.format(k=k)
    return against_peers(setup, f"{k:,} nearest", sql, vectors, expected.ravel(), peers, goal)


def within(setup: Setup, goal: float) -> bool:
    queries, rows = vectors = data(setup, 1000)
    index, threads = flat_index(rows, setup.threads), setup.threads
    starts, _, found = index.range_search(queries, RADIUS**2)
    expected = (np.repeat(np.arange(len(queries)), np.diff(starts).astype(int)) << 32) + found
    peers: dict[str, Callable[[], Run]] = {
        "FAISS": lambda: lambda: index.range_search(queries, RADIUS**2)[2].sum(),
        "NumKong": partial(by_numkong, *vectors, threads, lambda all: np.nonzero(all < RADIUS)[1]),
        "DuckDB": partial(by_duckdb, *vectors, threads, f"SELECT sum(found) FROM ({WITHIN})"),
    }
    work = f"{len(found):,} pairs within a threshold"
    return against_peers(setup, work, WITHIN, vectors, expected, peers, goal)


def spellings(setup: Setup) -> bool:
    """The rows that are left out as seen are among no query's nearest."""
    queries, rows = data(setup, 1000)
    seen = pa.table({"who": np.arange(20_000) % len(queries), "what": -1 - np.arange(20_000)})
    tables, met = {"q": as_table(queries), "d": as_table(rows), "seen": seen}, []

    def peak_bytes(sql: str) -> int:
        with started(setup.program, setup.threads, "cpu") as shell:
            from_files(shell, setup, tables)
            total(shell, sql)()
            return shell.peak_bytes()

    with setup.session(**tables) as session:
        for name, (sql, best) in SPELLINGS.items():
            # With `rank`, a tie at the last place adds a pair.
            ours, expected = pairs_of(session, sql), pairs_of(session, best)
            check_pairs(ours, expected, queries, rows)
            contenders = {name: total(session, sql), "the best spelling": total(session, best)}
            times, memory = race(contenders, setup.rounds, 1e-3), peak_bytes(sql) / peak_bytes(best)
            work = f"With {name}, in {memory:.2f} times the memory"
            met.append(report(work, times, ["the best spelling"], 0.77) and memory <= 1.3)
    return all(met)


def from_files(shell: Shell, setup: Setup, tables: dict[str, pa.Table]) -> None:
    """So that the process holds only what the join does."""
    for name, table in tables.items():
        pq.write_table(table, file := setup.folder / f"{name}.parquet", row_group_size=20_000)
        shell.run(f"CREATE VIEW {name} AS SELECT * FROM '{file}'")


def scaling(setup: Setup) -> bool:
    figures = []
    for count in (ROWS, 10 * ROWS):
        rows = random_rows(1000 + count, WIDTH)
        with started(setup.program, setup.threads, "cpu") as shell:
            from_files(shell, setup, {"d": as_table(rows[1000:])})
            shell.load("q", write_shares(setup.folder, as_table(rows[:1000]), 1))
            figures.append((seconds(total(shell, TEN)), shell.peak_bytes()))
    time, memory = np.divide(figures[1], figures[0])
    print(f"\nThe join over ten times the rows: {time:.1f}x the time, {memory:.2f}x the memory")
    for taken, peak in figures:
        print(f"  {taken:8.4f} s  {peak / 1e6:6.0f} MB", flush=True)
    return bool(time <= 11 and memory <= 1.2)
