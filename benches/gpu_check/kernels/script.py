"""script.cu."""

import math

import numpy as np

from .module import NULL, Module, assert_close, assert_equal

# The constant of script.cuh.
CONSTANT = 1 << 31
WIDTH = 32


def check_interpret(m: Module) -> str:
    selection, features = m.select(), m.random.uniform(0.1, 3, (m.rows, 2)).astype(np.float32)
    a, b = features[selection.rows].astype(np.float64).T
    results = {"ADD": a + b, "SUB": a - b, "MUL": a * b, "DIV": a / b, "ROUND": np.rint(a)}
    results |= {"MIN": np.minimum(a, b), "MAX": np.maximum(a, b), "ERF": np.vectorize(math.erf)(a)}
    for name in ["ABS", "FLOOR", "CEIL", "TRUNC", "SQRT", "EXP", "LOG", "LOG1P", "TANH"]:
        results[name] = getattr(np, name.lower())(a)
    # The words are the constants 0 and 1. The first two registers get the features.
    loads = [
        (m.code("Opcode", "LOAD"), CONSTANT | feature, CONSTANT, CONSTANT) for feature in (0, 1)
    ]
    program = loads + [(m.code("Opcode", name), 0, 1, CONSTANT) for name in results]
    column = m.upload(features), m.code("Element", "F32"), 2
    registers, failures = m.zeros(np.float64, len(program), m.rows), m.zeros(np.uint32, 1)
    code = m.words(0, 1), registers, m.upload(program, np.uint32), len(program), 0
    sources = m.words(*column, 0, NULL, *column, 1, NULL)
    m.launch("interpret", m.rows, *selection.arguments, *code, sources, NULL, failures)
    assert_close(registers.get()[2:, : len(a)], np.array(list(results.values())), 1e-13)
    assert_equal(failures.get(), [0])
    return f"{m.rows:,} rows, {len(program)} instructions"


def check_registers(m: Module) -> str:
    selection, x = m.select(), m.floats(m.rows, WIDTH)
    count, registers = len(selection.rows), m.zeros(np.float64, WIDTH, m.rows)
    rows, doubles = m.zeros(np.float32, count, WIDTH), m.zeros(np.float64, m.rows, WIDTH)
    reading, threads = (NULL, registers, m.words(*reversed(range(WIDTH)))), m.rows * WIDTH
    m.launch("from_rows", threads, *selection.arguments[1:], m.upload(x), WIDTH, registers, 0)
    m.launch("to_rows", threads, *selection.arguments[1:], *reading, rows, WIDTH)
    m.launch("store_doubles", threads, *selection.arguments, *reading, doubles, WIDTH)
    assert_equal(registers.get()[:, :count], x[:count].T)
    assert_equal(rows.get(), x[:count, ::-1])
    assert_equal(doubles.get()[selection.rows], x[:count, ::-1])
    return f"{m.rows:,} x {WIDTH}"
