"""network.cu."""

import math

import numpy as np

from .module import NULL, Module, assert_close, assert_equal, lanes_for

WIDTH = 50


def check_join_features(m: Module) -> str:
    selection, vectors = m.select(), m.floats(m.rows, WIDTH - 2)
    integers, doubles = m.random.integers(-99, 99, m.rows, np.int16), m.random.random(m.rows)
    features = m.words(
        *(m.upload(integers), m.code("Element", "I16"), 1, 0),
        *(m.upload(vectors), m.code("Element", "F32"), WIDTH - 2, 1),
        *(m.upload(doubles), m.code("Element", "F64"), 1, WIDTH - 1),
    )
    output = m.zeros(np.float32, len(selection.rows), WIDTH)
    m.launch("join_features", m.rows * WIDTH, *selection.arguments, features, 3, output, WIDTH)
    expected = np.column_stack([integers, vectors, doubles]).astype(np.float32)
    assert_equal(output.get(), expected[selection.rows])
    return f"{m.rows:,} x {WIDTH}"


def check_store_results(m: Module) -> str:
    selection, output = m.select(), m.zeros(np.float32, m.rows, WIDTH)
    results = m.floats(len(selection.rows), WIDTH)
    arguments = *selection.arguments, m.upload(results), output, WIDTH
    m.launch("store_results", m.rows * WIDTH, *arguments)
    assert_equal(output.get()[selection.rows], results)
    return f"{m.rows:,} x {WIDTH}"


def check_repeat_row(m: Module) -> str:
    row, output = m.floats(WIDTH), m.zeros(np.float32, m.rows, WIDTH)
    m.launch("repeat_row", m.rows * WIDTH, NULL, m.rows, m.upload(row), output, WIDTH)
    assert_equal(output.get(), np.tile(row, (m.rows, 1)))
    return f"{m.rows:,} x {WIDTH}"


def check_affine(m: Module) -> str:
    rows = m.rows // 16
    values, scale, shift = m.floats(rows, WIDTH), m.floats(WIDTH), m.floats(WIDTH)
    x, slope = values.astype(np.float64) * scale + shift, 0.25
    activations = {
        "IDENTITY": x,
        "RELU": np.maximum(x, 0),
        "LEAKY_RELU": np.where(x > 0, x, slope * x),
        "ELU": np.where(x > 0, x, slope * np.expm1(x)),
        "GELU_TANH": x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
        "SILU": x / (1 + np.exp(-x)),
        "TANH": np.tanh(x),
        "SIGMOID": 1 / (1 + np.exp(-x)),
        "SOFTPLUS": np.logaddexp(x, 0),
        "EXP": np.exp(x),
        "SQRT": np.where(x < 0, np.nan, np.sqrt(np.abs(x))),
        "GELU": x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)),
    }
    operands, output = [m.upload(a) for a in (values, scale, shift)], m.zeros(np.float32, *x.shape)
    for name, expected in activations.items():
        rest = m.code("Activation", name), slope, output, WIDTH
        m.launch("affine", rows * WIDTH, NULL, rows, *operands, *rest)
        assert_close(output.get(), expected)
    return f"{rows:,} x {WIDTH}, GELU"


def check_binary(m: Module) -> str:
    (a, b), output = m.floats(2, m.rows, WIDTH), m.zeros(np.float32, m.rows, WIDTH)
    b = np.abs(b) + 1
    operands = m.upload(a), m.upload(b)
    for name, expected in [("DIV", a / b), ("MUL", a * b), ("SUB", a - b), ("ADD", a + b)]:
        rest = m.code("BinaryOp", name), output, WIDTH
        m.launch("binary", m.rows * WIDTH, NULL, m.rows, *operands, *rest)
        assert_equal(output.get(), expected)
    return f"{m.rows:,} x {WIDTH}"


def check_layer_norm(m: Module) -> str:
    x, lanes = m.floats(m.rows, WIDTH), lanes_for(WIDTH)
    output = m.zeros(np.float32, m.rows, WIDTH)
    operands = NULL, m.rows, lanes, m.upload(x)
    for centres in (False, True):
        m.launch("layer_norm", m.rows * lanes, *operands, centres, 1e-5, output, WIDTH)
        centred = x - centres * x.mean(1, np.float64, keepdims=True)
        assert_close(output.get(), centred / np.sqrt((centred**2).mean(1, keepdims=True) + 1e-5))
    return f"{m.rows:,} x {WIDTH}"


def check_softmax(m: Module) -> str:
    x, lanes = m.floats(m.rows, WIDTH), lanes_for(WIDTH)
    output, powers = m.zeros(np.float32, m.rows, WIDTH), np.exp(x, dtype=np.float64)
    shares = powers / powers.sum(1, keepdims=True)
    for log, expected in [(True, np.log(shares)), (False, shares)]:
        m.launch("softmax", m.rows * lanes, NULL, m.rows, lanes, m.upload(x), log, output, WIDTH)
        assert_close(output.get(), expected)
    return f"{m.rows:,} x {WIDTH}"
