"""`roc_auc` and `log_loss`, beside scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import datafusion_predict

from ..interfaces import Refused


@pytest.fixture
def table(in_own_folder):
    """Its scores have many ties, both zeros, and a few of exactly 0 and 1 on the wrong side."""
    random = np.random.default_rng(0)
    p = random.random(30_000).round(2)
    table = pd.DataFrame(
        {"g": random.integers(5, size=len(p)), "y": random.random(len(p)) < 0.1 + 0.8 * p}
    )
    table = table.assign(p=np.where((p == 0) & table.y, -0.0, p), single=p.astype("float32"))
    table = table.astype({"y": "boolean"}).assign(n=table.y.astype("Int8"))
    table.loc[::50, ["y", "n"]], table.loc[::70, ["p", "single"]] = None, np.nan
    for part in range(3):
        table[part::3].to_parquet(f"t{part}.parquet")
    return table.dropna().astype({"y": int})


def both(rows, score="p"):
    return roc_auc_score(rows.y, rows[score]), log_loss(rows.y, rows[score])


@pytest.mark.parametrize(("label", "score"), [("y", "p"), ("n", "single"), ("n::DOUBLE", "p")])
def test_whole_and_in_groups(db, table, label, score):
    calls = f"roc_auc({label}, {score}), log_loss({label}, {score})"
    tolerance = 1e-12 if score == "p" else 1e-6
    np.testing.assert_allclose(
        db.rows(f"SELECT {calls} FROM 't*.parquet'"), [both(table, score)], tolerance
    )
    grouped = db.rows(f"SELECT {calls} FROM 't*.parquet' GROUP BY g ORDER BY g")
    np.testing.assert_allclose(
        grouped, [both(rows, score) for _, rows in table.groupby("g")], tolerance
    )


def test_with_a_filter_and_as_a_window(local, table):
    expected = [both(rows) for _, rows in table.groupby("g")]
    calls = "roc_auc(y, p) {0} AS a, log_loss(y, p) {0} AS b"
    filtered = local.rows(
        f"SELECT {calls.format('FILTER (WHERE g = 2)')} FROM 't*.parquet' GROUP BY g < 9"
    )
    np.testing.assert_allclose(filtered, expected[2:3], 1e-12)
    windows = (
        f"SELECT DISTINCT g, {calls.format('OVER (PARTITION BY g)')} FROM 't*.parquet' ORDER BY g"
    )
    np.testing.assert_allclose(np.array(local.rows(windows))[:, 1:], expected, 1e-12)


def test_one_class_or_no_rows(local):
    sql = "SELECT roc_auc(y, p), log_loss(y, p) FROM (VALUES (1, 0.5), (0, NULL)) t(y, p)"
    assert local.rows(sql) == [(None, np.log(2))]
    assert local.rows(f"{sql} WHERE y = 7") == [(None, None)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            "roc_auc(n * 2, p)",
            "roc_auc: a label must be a boolean, or the number 0 or 1, but one is 2",
        ),
        ("log_loss('yes', p)", "but one is 'yes'; compare the column with its positive class"),
        (
            "log_loss(y, ceil(p) * 1.5)",
            "log_loss: a probability must lie between 0 and 1, but one is 1.5",
        ),
        ("log_loss(y, p * 'NaN'::DOUBLE)", "but one is NaN"),
        ("roc_auc(y, p * 'NaN'::DOUBLE)", "a score is NaN"),
        ("roc_auc(y, [p])", "the second argument must be a number"),
    ],
)
def test_bad_input_is_shown(db, table, call, message):
    with pytest.raises(Refused, match=message):
        db.rows(f"SELECT {call} FROM 't*.parquet'")


def test_scores_are_held_within_the_memory_pool():
    db = datafusion_predict.connect(memory_limit="24M")
    db.sql("SET datafusion.execution.target_partitions = 2")
    db.sql("SET datafusion.execution.batch_size = 512")
    rows = "(SELECT value / 100 AS g, value % 100 AS p FROM range(4000000))"
    with pytest.raises(datafusion_predict.PredictError, match="Resources exhausted"):
        db.sql(f"SELECT roc_auc(p % 2, p) FROM {rows}").to_arrow()
    # Groups spill.
    grouped = f"SELECT roc_auc(p % 2, p) AS auc FROM {rows} GROUP BY g"
    found = (
        db.sql(f"SELECT auc, count(*) AS n FROM ({grouped}) GROUP BY auc").to_arrow().to_pylist()
    )
    assert found == [{"auc": pytest.approx(roc_auc_score([0, 1] * 50, range(100))), "n": 40_000}]
