"""The vector index, against FAISS, rabitqlib and Lance, each at its least effort for 95%."""

import itertools
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import faiss
import lance
import numpy as np
import pyarrow.parquet as pq
import rabitqlib
from numpy.typing import NDArray

from .embeddings import embeddings
from .setup import Session, Setup, number
from .timing import Floats, Run, fastest, race, report, seconds
from .workloads import as_table, random_rows

Ids = NDArray[np.int64]
# Gives the neighbours of the queries, at some effort.
Search = Callable[[Any], Ids]

ROWS, QUERIES, SINGLES, K, GOAL = 200_000, 1000, 200, 10, 0.95
CREATE = "CREATE INDEX by_v ON d USING ivf (v)"
JOIN = (
    "SELECT q.id AS query, d.id AS found FROM q, d"
    f" QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY cosine_distance(q.v, d.v)) <= {K}"
)
RECALLS = [round(0.5 + step / 100, 2) for step in range(50)]
EFFORTS = sorted({round(1.08**step) for step in range(85)})


def data(setup: Setup) -> tuple[Floats, Floats]:
    everything = embeddings(setup, QUERIES + ROWS)
    return everything[:QUERIES], everything[QUERIES:][: setup.rows]


def truth(queries: Floats, rows: Floats) -> Ids:
    """The rows have length 1, so every measure gives the same neighbours."""
    return np.asarray(faiss.knn(queries, rows, K, faiss.METRIC_INNER_PRODUCT)[1])


def recall(found: Ids, expected: Ids) -> float:
    return float((found[:, :, None] == expected[:, None, :]).any(1).mean())


def least(search: Search, efforts: list[Any], expected: Ids) -> tuple[Any, float]:
    """The least effort that reaches the goal, or else the greatest, with its recall."""
    low, high = 0, len(efforts) - 1
    while low < high:
        middle = (low + high) // 2
        is_enough = recall(search(efforts[middle]), expected) >= GOAL
        low, high = (low, middle) if is_enough else (middle + 1, high)
    return efforts[low], recall(search(efforts[low]), expected)


def tuned(searches: Iterable[tuple[str, Search]], expected: Ids) -> dict[str, Run]:
    """The fastest of one library's settings that reach the goal."""
    reached: dict[str, Run] = {}
    for name, search in searches:
        effort, found = least(search, EFFORTS, expected)
        if found >= GOAL:
            reached[f"{name}, effort {effort}, recall {found:.3f}"] = partial(search, effort)
    name, run = fastest(reached)
    return {name: lambda: np.size(run())}


@contextmanager
def table(setup: Setup, queries: Floats, rows: Floats) -> Iterator[Session]:
    """A session with the rows in one Parquet file, as pyarrow writes it by default."""
    shutil.rmtree(folder := setup.folder / "docs", ignore_errors=True)
    folder.mkdir()
    pq.write_table(as_table(rows), folder / "rows.parquet")
    with setup.session(q=as_table(queries)) as session:
        session.run(f"CREATE EXTERNAL TABLE d STORED AS PARQUET LOCATION '{folder}/'")
        yield session


def joined(session: Session, count: int, asked: float) -> Ids:
    session.run(f"SET predict.recall = {asked}")
    lines = session.query(f"SELECT found FROM ({JOIN}) ORDER BY query", rows=count * K)
    return np.array(lines, dtype=np.int64).reshape(count, K)


def one_by_one(session: Session, queries: Floats) -> Search:
    texts = [", ".join(map(str, query)) for query in queries]
    all_sql = [f"SELECT id FROM d ORDER BY cosine_distance(v, [{own}]) LIMIT {K}" for own in texts]

    def search(asked: float) -> Ids:
        session.run(f"SET predict.recall = {asked}")
        return np.array([session.query(sql, rows=K) for sql in all_sql], dtype=np.int64)

    return search


def by_faiss(queries: Floats, rows: Floats) -> Iterator[tuple[str, Search]]:
    def search(index: Any, settings: str, effort: int) -> Ids:
        faiss.ParameterSpace().set_index_parameters(index, settings.format(effort))
        return np.asarray(index.search(queries, K)[1])

    refined = [f"nprobe={{}},k_factor_rf={factor}" for factor in (2, 4, 8)]
    for kind, all_settings in {
        "IVF1024,Flat": ["nprobe={}"],
        "HNSW32": ["efSearch={}"],
        f"IVF1024,PQ{rows.shape[1] // 2}x4fs,RFlat": refined,
    }.items():
        index = faiss.index_factory(rows.shape[1], kind)
        index.train(rows)
        index.add(rows)
        for settings in all_settings:
            yield f"FAISS {kind}{settings.partition('{}')[2]}", partial(search, index, settings)


def by_rabitq(
    queries: Floats, rows: Floats, threads: int, kind: str
) -> Iterator[tuple[str, Search]]:
    def search(index: Any, effort: int) -> Ids:
        return np.asarray(index.search(queries, K, max(effort, K), num_threads=threads)[0])

    width = rows.shape[1]
    for bits in (32, 8):
        if kind == "IVF":
            index = rabitqlib.IvfIndex(width, 1024, nbits=bits, seed=0)
        else:
            index = rabitqlib.SymqgIndex(width, nbits=bits, seed=0)
        index.add(rows, num_threads=threads)
        yield f"rabitqlib {kind}, {bits} bits", partial(search, index)


def join(setup: Setup) -> bool:
    queries, rows = data(setup)
    faiss.omp_set_num_threads(setup.threads)
    expected = truth(queries, rows)
    peers: dict[str, Run] = {}
    for name, searches in {
        "FAISS": by_faiss(queries, rows),
        "rabitqlib": by_rabitq(queries, rows, setup.threads, "IVF"),
        "SymphonyQG": by_rabitq(queries, rows, setup.threads, "SymphonyQG"),
    }.items():
        peers |= {} if name in setup.left_out else tuned(searches, expected)
    with table(setup, queries, rows) as session:
        session.run(CREATE)
        asked, found = least(partial(joined, session, QUERIES), RECALLS, expected)
        run = number(session, f"SELECT count(found) FROM ({JOIN}) WHERE found >= 0")
        times = race(
            {f"dfpredict, asked {asked}, recall {found:.3f}": run} | peers, setup.rounds, 0
        )
    return report(f"{QUERIES:,} queries in {len(rows):,} embeddings", times, [*peers], 1.0)


def lance_index(setup: Setup, rows: Floats, kind: str) -> tuple[Any, float]:
    """With the seconds that building took."""
    dataset = lance.write_dataset(as_table(rows), setup.folder / f"{kind}.lance", mode="overwrite")
    options = {"num_sub_vectors": rows.shape[1] // 8} if kind == "IVF_PQ" else {}
    began = time.perf_counter()
    dataset.create_index("v", kind, num_partitions=int(len(rows) ** 0.5), **options)
    return dataset, time.perf_counter() - began


def by_lance(setup: Setup, queries: Floats, rows: Floats) -> Iterator[tuple[str, Search]]:
    def search(dataset: Any, factor: int | None, effort: int) -> Ids:
        options = {"column": "v", "k": K, "nprobes": effort, "refine_factor": factor}
        tables = (
            dataset.to_table(["id", "_distance"], nearest=options | {"q": own}) for own in queries
        )
        return np.array([np.resize(own["id"].to_numpy(), K) for own in tables])

    for kind, factors in {"IVF_PQ": (5, 10), "IVF_RQ": (2, 5), "IVF_SQ": (None,)}.items():
        dataset, _ = lance_index(setup, rows, kind)
        for factor in factors:
            yield f"Lance {kind}, refined {factor}", partial(search, dataset, factor)


def single(setup: Setup) -> bool:
    queries, rows = data(setup)
    queries = queries[:SINGLES]
    expected = truth(queries, rows)
    peer = tuned(by_lance(setup, queries, rows), expected)
    with table(setup, queries, rows) as session:
        session.run(CREATE)
        asked, found = least(search := one_by_one(session, queries), RECALLS, expected)
        ours = {f"dfpredict, asked {asked}, recall {found:.3f}": lambda: search(asked).size}
        times = {name: own / SINGLES for name, own in race(ours | peer, setup.rounds, 0).items()}
    return report(f"One query in {len(rows):,} embeddings", times, [*peer], 1.0)


def build(setup: Setup) -> bool:
    queries, rows = data(setup)
    with table(setup, queries, rows) as session:
        began = time.perf_counter()
        session.run(CREATE)
        times = {"dfpredict": time.perf_counter() - began}
        size = number(session, "SELECT bytes / rows FROM predict_indexes()")()
    times["Lance IVF_PQ"] = lance_index(setup, rows, "IVF_PQ")[1]
    return report(
        f"Indexing {len(rows):,} embeddings, in {size} bytes each", times, ["Lance IVF_PQ"], 1.0
    )


def recalls(setup: Setup) -> bool:
    """Queries run one by one, because those of a join also see each other's candidates."""
    queries, rows = data(setup)
    noise = random_rows(QUERIES + len(rows) // 2, rows.shape[1])
    noise /= np.linalg.norm(noise, axis=1, keepdims=True)
    unlike = {"like the rows": queries, "of noise": noise[:QUERIES], "negated": -queries}
    print("\nThe recall of one query at a time, when asked for 0.9, 0.95 and 0.99")
    met = []
    for name, own_rows, kinds in [
        ("Embeddings", rows, unlike),
        ("Noise", noise[QUERIES:], {"of noise": noise[:QUERIES]}),
    ]:
        with table(setup, queries, own_rows) as session:
            session.run(CREATE)
            for kind, own in kinds.items():
                search, expected = one_by_one(session, own), truth(own, own_rows)
                found = {asked: recall(search(asked), expected) for asked in (0.9, 0.95, 0.99)}
                print(
                    *(f"  {own:.3f}" for own in found.values()),
                    f" {name}, queries {kind}",
                    flush=True,
                )
                met += [own >= asked - 0.01 for asked, own in found.items()]
    return all(met)


def scaling(setup: Setup) -> bool:
    queries, rows = data(setup)
    times = []
    for count in (len(rows) // 10, len(rows)):
        with table(setup, queries, rows[:count]) as session:
            session.run(CREATE)
            run = partial(one_by_one(session, queries[:SINGLES]), GOAL)
            times.append(min(map(seconds, itertools.repeat(run, setup.rounds))) / SINGLES)
    print(
        f"\nOne query in ten times the rows: {times[1] / times[0]:.2f}x the time, goal at most 4x"
    )
    print(*(f"  {own:9.5f} s" for own in times), sep="\n", flush=True)
    return times[1] <= 4 * times[0]
