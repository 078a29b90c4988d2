"""Scores a pandas frame with a saved booster, for the tests of XGBoost and LightGBM."""

import re
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ..interfaces import Refused


def select(db, columns, model, rows, function="predict_table"):
    """Result columns of predict_table, over a table whose columns are in another order."""
    table = pa.Table.from_pandas(rows.assign(id=range(len(rows))).iloc[:, ::-1])
    with tempfile.NamedTemporaryFile(suffix=".parquet", dir=".") as file:
        pq.write_table(table, file.name)
        scored = f"{function}('{model}', '{file.name}')"
        return db.rows(f"SELECT {columns} FROM {scored} ORDER BY id")


def check(db, model, rows, expected, tolerance=1e-5):
    """Compares every output with the library's."""
    expected = np.asarray(expected).reshape(len(rows), -1)
    columns = ", ".join(f"prediction[{output + 1}]" for output in range(expected.shape[1]))
    actual = np.array(select(db, columns, model, rows), float)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def with_option(model, option):
    return f"{model}{'&' if '#' in model else '#'}{option}"


def check_contributions(db, model, rows, expected, names=None):
    """Compares each feature's contribution and the baseline, within 1e-4 of the row's largest."""
    columns = [f"contributions['{name}']" for name in names or rows.columns]
    actual = select(db, ", ".join([*columns, "baseline"]), model, rows, "explain_table")
    largest = np.abs(expected).max(axis=1, keepdims=True) + 1e-30
    np.testing.assert_allclose(np.array(actual, float) / largest, expected / largest, 0, 1e-4)


def check_margins(db, model, rows, margins, contributions, classes=None):
    """Compares the scores before the link function, and each one's contributions."""
    margins = np.reshape(margins, (len(rows), -1))
    check(db, with_option(model, "output=none"), rows, margins)
    by_margin = np.reshape(contributions, (*margins.shape, -1)).swapaxes(0, 1)
    for position, expected in enumerate(by_margin):
        named = with_option(model, f"explain={classes[position] if classes else position}")
        check_contributions(db, named if len(by_margin) > 1 else model, rows, expected)


def offers(db, model, rows):
    """The texts to paste that the refusal of `model` offers."""
    with pytest.raises(Refused) as refusal:
        select(db, "prediction", model, rows)
    return re.findall(r" ([#&](?:trees|categories)=\S+)", str(refusal.value))
