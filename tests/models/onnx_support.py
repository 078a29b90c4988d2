"""Writes ONNX graphs, and scores them through SQL."""

from itertools import count
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
from onnx import helper, numpy_helper

ML = "ai.onnx.ml"
NUMBERS = count()


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def node(operator, operands, results="y", **attributes):
    """`operands` and `results` are names with spaces between them."""
    return helper.make_node(operator, operands.split(), results.split(), **attributes)


def element(values):
    return helper.np_dtype_to_tensor_dtype(values.dtype)


def graph(nodes, inputs, weights=None, outputs="y", opset=21):
    """A model whose inputs have the types and the shapes of the arrays in `inputs`."""
    ports = [helper.make_tensor_value_info(k, element(v), v.shape) for k, v in inputs.items()]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs.split()]
    tensors = [numpy_helper.from_array(np.asarray(v), k) for k, v in (weights or {}).items()]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(ML, 5)]
    body = helper.make_graph(nodes, "test", ports, results, tensors)
    return helper.make_model(body, opset_imports=opsets, ir_version=10)


def save(model):
    """Gives the name of a new file. `model` may also be its bytes."""
    path = Path(f"model-{next(NUMBERS)}.onnx")
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return path.name


def runtime(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def column(values):
    """An array as a list for each row. A pandas column stays as it is, with NULL for NaN."""
    if not isinstance(values, np.ndarray):
        return pa.array(values, from_pandas=True)
    rows = values.reshape(len(values), -1)
    if rows.dtype.kind not in "biuOU" and rows.itemsize < 4:
        rows = rows.astype(np.float32)
    return pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1])


def call(function, location, inputs):
    """Saves `inputs` as a table. Gives the call of `function` on its columns, and its name."""
    name = f"rows-{next(NUMBERS)}.parquet"
    columns = {f"c{at}": column(inputs[key]) for at, key in enumerate(inputs)}
    pq.write_table(pa.table(columns), name)
    return f"{function}('{location}', {', '.join(columns)})", f"'{name}'"


def select(db, function, location, inputs):
    """The result of `function` for each row."""
    expression, table = call(function, location, inputs)
    result = f"result-{next(NUMBERS)}.parquet"
    db.rows(f"COPY (SELECT {expression} AS result FROM {table}) TO '{result}'")
    return pq.read_table(result)["result"].to_pylist()


def predict(db, location, inputs):
    """A matrix of results, with NaN throughout a row that is NULL."""
    rows = select(db, "predict", location, inputs)
    width = max((len(row) for row in rows if row), default=1)
    return np.array([row or [np.nan] * width for row in rows])


def assert_close(actual, expected, tolerance=1e-5, about=""):
    expected = np.asarray(expected, np.float64).reshape(len(actual), -1)
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=str(about))
