"""How many rows a query scores, and on how many threads. Each answer is also checked."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import save_file

from ..interfaces import Refused

pytestmark = pytest.mark.usefixtures("repository_models")
ENCODER = "'models/tiny_encoder'"


def scored(db, sql):
    """The rows of the answer, which must not depend on the rewrites, and how many were scored."""
    total = "SELECT coalesce(sum(rows_scored), 0) FROM predict_models()"
    [(before,)], rows, [(after,)] = db.rows(total), db.rows(sql), db.rows(total)
    assert db.rows(f"SET predict.optimize = false;\n{sql}") == rows
    db.rows("SET predict.optimize = true")
    return rows, after - before


def plan(db, sql, kind="FORMAT INDENT"):
    return str(db.rows(f"EXPLAIN {kind} {sql}")[-1])


def network(*widths):
    """Saves `m.safetensors`, and gives PyTorch's function."""
    torch.manual_seed(0)
    layers = [torch.nn.Linear(*widths[:2]), torch.nn.ReLU(), torch.nn.Linear(*widths[1:])]
    module = torch.nn.Sequential(*layers).requires_grad_(False)
    save_file(module.state_dict(), "m.safetensors", {"activation": "relu", "output": "none"})
    return lambda *columns: module(torch.tensor(np.column_stack(columns), dtype=torch.float32))


@pytest.fixture
def table(in_own_folder):
    a, b = np.random.default_rng(0).integers(-8, 12, size=(2, 500)).astype("float32")
    pq.write_table(
        pa.table({"id": range(500), "g": np.arange(500) % 7, "a": a, "b": b}), "t.parquet"
    )
    return a, b


def test_one_row_group_is_scored_by_all_threads_in_order(shell, monkeypatch):
    monkeypatch.setenv("TOKIO_WORKER_THREADS", "3")
    function, rows = network(2, 512, 1), np.random.default_rng(0).normal(size=(2, 200_000))
    pq.write_table(pa.table({"a": rows[0], "b": rows[1]}), "t.parquet")
    shell.rows("SET datafusion.execution.target_partitions = 3")
    shell.rows("SET datafusion.optimizer.repartition_file_min_size = 1")
    sql = "SELECT predict_value('m.safetensors', a, b) FROM 't.parquet'"
    np.testing.assert_allclose(shell.rows(sql), function(*rows), atol=1e-5)
    assert re.search("spread_batches=[1-9]", plan(shell, sql, "ANALYZE"))
    limited = f"{sql} WHERE predict_value('m.safetensors', a, b) < 9 LIMIT 100000"
    assert "spread_batches=0" in plan(shell, limited, "ANALYZE")


def test_a_costly_model_runs_once_for_each_distinct_row(local):
    function = network(2, 30_000, 1)
    a, b = np.arange(600) % 5 / 4, np.arange(600) % 2
    pq.write_table(pa.table({"a": pa.array(a, mask=a == 1), "b": b}), "t.parquet")
    expected = np.where(a == 1, np.nan, function(a, b).ravel())
    for call in ["predict_value(M, a, b)", "CASE WHEN b >= 0 THEN predict_value(M, a, b) END"]:
        sql = f"SELECT {call.replace('M', repr('m.safetensors'))} FROM 't.parquet'"
        rows, count = scored(local, sql)
        np.testing.assert_allclose(np.array(rows, float).ravel(), expected, atol=1e-4)
        assert count == 8


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]
)
def test_equal_texts_are_embedded_once(local, kind):
    texts = ["refund", "the parcel came late", None, ""]
    pq.write_table(pa.table({"s": pa.array(texts * 100, kind)}), "t.parquet")
    rows, count = scored(local, f"SELECT embed({ENCODER}, s)[1] FROM 't.parquet'")
    alone = [local.rows(f"SELECT embed({ENCODER}, '{text}')[1]")[0] for text in texts]
    assert (rows, count) == ([alone[0], alone[1], (None,), alone[3]] * 100, 3)


def test_a_written_list_is_not_built(local, table):
    function = network(3, 4, 1)
    sql = "SELECT predict_value('m.safetensors', [a, nullif(id, 3)], b) FROM 't.parquet'"
    expected = function(table[0], np.where(np.arange(500) == 3, np.nan, np.arange(500)), table[1])
    np.testing.assert_allclose(np.array(scored(local, sql)[0], float), expected, atol=1e-4)
    assert not re.search(r"features=\[make_array", plan(local, sql))
    with pytest.raises(Refused, match="takes 3 features, but 2 were given"):
        local.rows("SELECT predict_value('m.safetensors', [a, b]) FROM 't.parquet'")


@pytest.mark.parametrize(
    "rest",
    [
        "rank() OVER (PARTITION BY g ORDER BY CALL DESC) FROM 't.parquet'",
        "rank() OVER (ORDER BY -CALL), count(*) OVER (PARTITION BY CALL > 0) FROM 't.parquet'",
        "1 FROM 't.parquet' QUALIFY rank() OVER (ORDER BY CALL) <= 500 AND CALL < 1000",
    ],
)
def test_a_window_and_the_select_list_share_a_call(local, table, score, rest):
    sql = f"SELECT id, CALL, {rest} ORDER BY id".replace("CALL", "predict_value('m.json', a, b)")
    rows, count = scored(local, sql)
    assert ([row[1] for row in rows], count) == (list(score(*table)), 500)


@pytest.fixture(params=["parquet", "csv"])
def questions(request, local, repository_models):
    """The tables `q`, of 6 texts, and `d`, of 3,000 vectors, which are read in small batches."""
    table = pa.table(
        {"id": range(6), "g": [0, 1, 2] * 2, "s": [f"parcel {'late ' * n}" for n in range(6)]}
    )
    (pq.write_table if request.param == "parquet" else pyarrow.csv.write_csv)(
        table, f"q.{request.param}"
    )
    [(width,)] = local.rows(f"SELECT outputs FROM model_info({ENCODER})")
    values = np.random.default_rng(0).normal(size=3000 * int(width)).astype("float32")
    vectors = pa.FixedSizeListArray.from_arrays(values, int(width))
    pq.write_table(
        pa.table({"id": range(3000), "g": np.arange(3000) % 3, "v": vectors}), "d.parquet"
    )
    local.rows("SET datafusion.execution.batch_size = 256")
    local.rows(f"CREATE VIEW q AS SELECT * FROM 'q.{request.param}'")
    local.rows("CREATE VIEW d AS SELECT * FROM 'd.parquet'")


@pytest.mark.usefixtures("questions")
@pytest.mark.parametrize("text", ["'query: ' || q.s", "concat('query: ', lower(q.s))"])
@pytest.mark.parametrize(
    "rest",
    [
        "q, d ORDER BY DISTANCE, 1, 2 LIMIT 5",
        "q JOIN d ON DISTANCE < 0.6 ORDER BY 1, 2",
        "q LEFT JOIN d ON q.g = d.g AND DISTANCE < 0.6 ORDER BY 1, 2",
        "q JOIN d USING (g) QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY DISTANCE) <= 2"
        " ORDER BY 1, 2",
    ],
)
def test_one_side_of_a_join_is_embedded_once(local, text, rest):
    distance = f"cosine_distance(d.v, embed({ENCODER}, {text}))"
    sql = f"SELECT q.id, d.id FROM {rest}".replace("DISTANCE", distance)
    rows, count = scored(local, sql)
    assert len(rows) >= 5 and count == 6
    assert "KnnJoinExec:" in plan(local, sql)


def test_a_search_keeps_a_case_of_the_user(local):
    sql = """WITH q AS (SELECT 1 id, false flag, [0.0] __scored_1, [9.0] v FROM range(1))
      SELECT d.value FROM q, range(10) d QUALIFY row_number() OVER (PARTITION BY id ORDER BY
      l2_distance(CASE WHEN flag THEN __scored_1 ELSE v END, [d.value])) <= 1"""
    assert local.rows(sql) == [(9,)]


def test_a_keyed_search_reports_a_refused_query_only_if_it_joins(local):
    network(2, 4, 2)
    Path("q.json").write_text('{"id": 1, "g": 0, "x": [1, 2]}\n{"id": 2, "g": 1, "x": [1, 2, 3]}\n')
    sql = """SELECT q.id FROM 'q.json' q JOIN d USING (g) QUALIFY row_number() OVER (
             PARTITION BY q.id ORDER BY l2_distance(d.v, predict('m.safetensors', q.x))) <= 1"""
    table = "CREATE OR REPLACE TABLE d AS SELECT value % {} g, [value, 1.0] v FROM range(100)"
    assert local.rows(f"{table.format(1)};\n{sql}") == [(1,)]
    assert "KnnJoinExec" in plan(local, sql)
    with pytest.raises(Refused, match=r"ragged|takes 2 features"):
        local.rows(f"{table.format(2)};\n{sql}")
    with pytest.raises(Refused, match=r"ragged|takes 2 features"):
        local.rows(f"{table.format(2)};\n{sql.replace('<= 1', '< 1')}")
