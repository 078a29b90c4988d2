"""Scores a pandas frame with a saved booster, for the tests of XGBoost and LightGBM."""

import re
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ..interfaces import Refused


def select(db, columns, model, rows):
    """Result columns of predict_table, over a table whose columns are in another order."""
    table = pa.Table.from_pandas(rows.assign(id=range(len(rows))).iloc[:, ::-1])
    with tempfile.NamedTemporaryFile(suffix=".parquet", dir=".") as file:
        pq.write_table(table, file.name)
        scored = f"predict_table('{model}', '{file.name}')"
        return db.rows(f"SELECT {columns} FROM {scored} ORDER BY id")


def check(db, model, rows, expected, tolerance=1e-5):
    """Compares every output with the library's."""
    expected = np.asarray(expected).reshape(len(rows), -1)
    columns = ", ".join(f"prediction[{output + 1}]" for output in range(expected.shape[1]))
    actual = np.array(select(db, columns, model, rows), float)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def offers(db, model, rows):
    """The texts to paste that the refusal of `model` offers."""
    with pytest.raises(Refused) as refusal:
        select(db, "prediction", model, rows)
    return re.findall(r" ([#&](?:trees|categories)=\S+)", str(refusal.value))
