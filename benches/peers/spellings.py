"""Ordinary ways to store rows and to write a query, each against our own fastest way."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from . import boosters, text, trees
from .setup import Session, Setup, number
from .timing import race, report
from .workloads import SMALL, as_table, random_rows

# A spelling may take 1.3 times as long as the fast form.
GOAL = 0.77


def compare(setup: Setup, session: Session, work: str, sql: str, fast: str) -> bool:
    contenders = {"dfpredict": number(session, sql), "the fast form": number(session, fast)}
    return report(work, race(contenders, setup.rounds, 1e-6), ["the fast form"], GOAL)


def one_row_group(setup: Setup) -> bool:
    model = trees.xgboost_model(setup.folder, setup.threads)
    table = boosters.as_table(boosters.data(setup.rows or 1_000_000, seed=2)[0])
    queries = []
    for groups in (1, 8):
        file = setup.folder / f"groups{groups}.parquet"
        pq.write_table(table, file, row_group_size=-(-len(table) // groups))
        call = f"predict_value('{model.file}', {', '.join(table.column_names[1:])})"
        queries.append(f"SELECT avg({call}) FROM '{file}'")
    with setup.session() as session:
        return compare(setup, session, "XGBoost on one row group, against eight", *queries)


def on_tables(
    setup: Setup, work: str, table: pa.Table, fast: pa.Table, brackets: str = "{}"
) -> bool:
    """The small network."""
    model, features = SMALL.save(setup.folder), ", ".join(table.column_names[1:])
    sql = f"SELECT avg(predict_value('{model}', {{}})) FROM {{}}"
    with setup.session(t=table, fast=fast) as session:
        return compare(
            setup,
            session,
            work,
            sql.format(brackets.format(features), "t"),
            sql.format(features, "fast"),
        )


def written_list(setup: Setup) -> bool:
    table = as_table(random_rows(setup.rows or SMALL.rows, SMALL.widths[0]), as_columns=True)
    return on_tables(
        setup, "A network on [f0, ..., f31], against the columns", table, table, "[{}]"
    )


def decimals(setup: Setup) -> bool:
    rows = random_rows(setup.rows or SMALL.rows // 2, SMALL.widths[0]).round(4)
    fast = as_table(rows, as_columns=True)
    fields = [field.with_type(pa.decimal128(12, 4)) for field in fast.schema.remove(0)]
    table = fast.cast(pa.schema([fast.field(0), *fields]))
    return on_tables(setup, "A network on DECIMAL columns, against Float32", table, fast)


def halves(setup: Setup) -> bool:
    rows = random_rows(setup.rows or SMALL.rows, SMALL.widths[0]).astype(np.float16)
    table = pa.table(
        {
            "id": np.arange(len(rows)),
            "v": pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1]),
        }
    )
    return on_tables(
        setup,
        "A network on Float16 lists, against Float32",
        table,
        as_table(rows.astype(np.float32)),
    )


def ranker(setup: Setup) -> bool:
    model, table = (
        trees.xgboost_model(setup.folder, setup.threads),
        boosters.as_table(boosters.data(setup.rows or boosters.ROWS, seed=2)[0]),
    )
    call = f"predict_value('{model.file}', {', '.join(table.column_names[1:])})"
    ranked = """SELECT avg(s / r) FROM (
      SELECT {0} s, rank() OVER (PARTITION BY id % 1000 ORDER BY {0}) r FROM {1})"""
    queries = ranked.format(call, "t"), ranked.format("score", f"(SELECT id, {call} score FROM t)")
    with setup.session(t=table) as session:
        return compare(
            setup, session, "A ranker in a window and in SELECT, against a subquery", *queries
        )


def repeated_texts(setup: Setup) -> bool:
    table = text.as_table(text.sentences(10) * ((setup.rows or 1000) // 10))
    sql = f"SELECT avg({text.summary_sql()}) FROM {{}}"
    pq.write_table(table, file := setup.folder / "texts.parquet")
    with setup.session() as session:
        session.run(f"CREATE VIEW t AS SELECT * FROM '{file}'")
        work = f"embed of {len(table):,} rows with 10 texts, against DISTINCT"
        return compare(
            setup, session, work, sql.format("t"), sql.format("(SELECT DISTINCT text FROM t)")
        )


def embedded_in_join(setup: Setup, from_csv: bool = False, is_keyed: bool = False) -> bool:
    questions, documents = (
        text.as_table(text.sentences(10)),
        as_table(random_rows(setup.rows or 50_000, 384)),
    )
    pyarrow.csv.write_csv(questions, file := setup.folder / "q.csv")
    source, vector = (
        f"'{file}'" if from_csv else "questions",
        f"embed('{text.location()}', 'query: ' || q.text)",
    )
    rest = ", d ORDER BY cosine_distance(d.v, {}) LIMIT 10"
    if is_keyed:
        rest = """JOIN d ON q.id % 4 = d.id % 4 QUALIFY row_number()
                  OVER (PARTITION BY q.id ORDER BY cosine_distance(d.v, {})) <= 10"""
    sql = f"SELECT sum(id) FROM (SELECT d.id FROM {{}} q {rest})"
    queries = (
        sql.format(source, vector),
        sql.format(f"(SELECT id, {vector} v FROM {source} q)", "q.v"),
    )
    work = f"embed in a {'keyed' if is_keyed else 'cross'} join{' from CSV' * from_csv}"
    with setup.session(questions=questions, d=documents) as session:
        return compare(setup, session, work, *queries)
