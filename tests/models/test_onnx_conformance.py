"""The node cases of the installed onnx package: each gives the standard's answer, or is refused.

A case has no axis of rows. So each input is given as one flat row, which the graph reshapes,
and each output is returned as one row of doubles: its shape, and then its values.
"""

import warnings

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx.reference import ReferenceEvaluator

from ..interfaces import Refused
from .onnx_support import call, element, node, save

# Stands for NaN, which would make the whole row NULL.
NAN = -(2.0**100)


def as_array(value):
    """None for a sequence, a map or an absent optional."""
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else None


def adapt(case, inputs, from_query, output, expected):
    """The case's model for one output, with the inputs that are not `from_query` as weights."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph, weights = model.graph, {"test.flat": np.array([1, -1]), "test.nan": np.array(NAN)}
    del graph.input[:], graph.output[:]
    rows = {f"{name}.row": inputs[name].reshape(1, -1) for name in from_query}
    rows = rows or {"test.unused": np.zeros((1, 1), np.float32)}
    for name, row in rows.items():
        graph.input.append(helper.make_tensor_value_info(name, element(row), row.shape))
    for name, values in inputs.items():
        if name in from_query:
            weights[f"{name}.shape"] = np.array(values.shape, np.int64)
            graph.node.append(node("Reshape", f"{name}.row {name}.shape", name))
        else:
            weights[name] = values
    values = output
    if expected.dtype.kind in "OU":
        weights["test.texts"], values = expected, "test.same"
        graph.node.append(node("Equal", f"{output} test.texts", values))
    graph.node.extend(
        [
            node("Shape", output, "test.shape"),
            node("Cast", "test.shape", "test.lengths", to=TensorProto.DOUBLE),
            node("Reshape", "test.lengths test.flat", "test.head"),
            node("Cast", values, "test.doubles", to=TensorProto.DOUBLE),
            node("IsNaN", "test.doubles", "test.is_nan"),
            node("Where", "test.is_nan test.nan test.doubles", "test.numbers"),
            node("Reshape", "test.numbers test.flat", "test.tail"),
            node("Concat", "test.head test.tail", "test.result", axis=1),
        ]
    )
    graph.output.append(helper.make_tensor_value_info("test.result", TensorProto.DOUBLE, None))
    graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in weights.items())
    if all(opset.domain for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", 21))
    return f"{save(model)}#result=test.result", rows


def is_right(case, actual, expected):
    is_text = expected.dtype.kind in "OU"
    values = np.ones(expected.size) if is_text else expected.astype(np.float64).ravel()
    wanted = np.concatenate([expected.shape, np.where(np.isnan(values), NAN, values)])
    if len(actual) != len(wanted) or None in actual:
        return False
    if expected.dtype.kind in "biuOU":
        return np.array_equal(actual, wanted)
    # Floats of 16 bits may differ by two units in the last place.
    relative = {"bfloat16": 2**-6, "float16": 2**-9}.get(expected.dtype.name, case.rtol)
    return np.allclose(actual, wanted, relative, case.atol)


def is_right_as_expanded(case, actual, inputs, output):
    """An operator that is spelled out in simpler ones rounds between them, but keeps its answer.

    Where that rounding is past the case's tolerance, ONNX's own evaluator gives the graph's answer.
    """
    return "_expanded" in case.name and is_right(
        case, actual, ReferenceEvaluator(case.model).run([output], inputs)[0]
    )


def can_be_a_column(values):
    return values.size > 0 and (values.dtype.kind in "biufOU" or values.dtype.name == "bfloat16")


def trials(case):
    """Each output, with all inputs from the query, and with only the first, as a model has them."""
    for given, answers in case.data_sets:
        ports = case.model.graph
        inputs = {port.name: as_array(v) for port, v in zip(ports.input, given, strict=False)}
        if any(values is None for values in inputs.values()):
            continue
        names = [name for name in inputs if can_be_a_column(inputs[name])]
        for port, expected in zip(ports.output, map(as_array, answers), strict=False):
            if expected is not None:
                for from_query in dict.fromkeys([tuple(names[:1]), tuple(names)]):
                    yield inputs, from_query, port.name, expected


def test_each_node_case_is_right_or_refused(python):
    with warnings.catch_warnings(action="ignore"):
        cases = node_cases.collect_testcases(None)
    right, wrong = set(), []
    for case in cases:
        for inputs, from_query, output, expected in trials(case):
            expression, table = call("predict", *adapt(case, inputs, from_query, output, expected))
            try:
                actual = [
                    row[0] for row in python.rows(f"SELECT unnest({expression}) FROM {table}")
                ]
            except Refused as refusal:
                assert ".onnx" in str(refusal) and "panic" not in str(refusal), case.name
                if "operators that are not supported" in str(refusal):
                    break
                continue
            if is_right(case, actual, expected) or is_right_as_expanded(
                case, actual, inputs, output
            ):
                right.add(case.name)
            else:
                wrong.append(f"{case.name}: {output}, with {from_query} from the query")
    print(f"{len(right)} of {len(cases)} cases ran")
    assert not wrong, "\n".join(wrong)
    assert len(right) >= 1075
