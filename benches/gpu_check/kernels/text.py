"""text.cu, at the sizes of MiniLM."""

from itertools import pairwise

import numpy as np

from .module import Array, Module, assert_close, assert_equal, lanes_for

WIDTH, HEADS, WORDS, LONGEST = 384, 12, 100, 64


def texts(m: Module) -> tuple[Array, Array]:
    """The first row of each text and then the end, and a `Token` of text.cu for each row."""
    lengths = m.random.integers(1, LONGEST, max(2, m.rows // 512))
    starts = np.append(0, np.cumsum(lengths))
    own_start, own_length = np.repeat(starts[:-1], lengths), np.repeat(lengths, lengths)
    ids, places = m.random.integers(WORDS, size=starts[-1]), np.arange(starts[-1]) - own_start
    return starts, np.column_stack([ids, places, own_start, own_length]).astype(np.uint32)


def check_embed_tokens(m: Module) -> str:
    (_, tokens), words, places = texts(m), m.floats(WORDS, WIDTH), m.floats(LONGEST, WIDTH)
    rows, output = len(tokens), m.zeros(np.float32, len(tokens), WIDTH)
    operands = [m.upload(array) for array in (tokens, words, places)]
    m.launch("embed_tokens", rows * WIDTH, rows, *operands, output, WIDTH)
    assert_equal(output.get(), words[tokens[:, 0]] + places[tokens[:, 1]])
    return f"{rows:,} tokens x {WIDTH}"


def check_rotate(m: Module) -> str:
    (_, tokens), head_width, key_heads, lanes = texts(m), WIDTH // HEADS, HEADS // 2, 4
    rows, heads, turned = len(tokens), HEADS + 2 * key_heads, HEADS + key_heads
    x, scales = m.floats(rows, heads, head_width), m.floats(2, head_width)
    frequencies = 1e4 ** -np.linspace(0, 1, head_width // 2, dtype=np.float32)
    output, width = m.upload(np.zeros_like(x)), heads * head_width
    operands = m.upload(tokens), m.upload(x), HEADS, key_heads, head_width
    tables = m.upload(frequencies, np.float32), m.upload(scales)
    m.launch("rotate", rows * heads * lanes, rows, lanes, *operands, *tables, 1e-6, output, width)
    normal = x[:, :turned] / np.sqrt((x[:, :turned] ** 2).mean(2, np.float64, keepdims=True) + 1e-6)
    real, imaginary = np.split(normal * np.repeat(scales, [HEADS, key_heads], 0), 2, axis=2)
    pairs = (real + 1j * imaginary) * np.exp(1j * tokens[:, 1, None, None] * frequencies)
    assert_close(output.get()[:, :turned], np.concatenate([pairs.real, pairs.imag], 2), 1e-4)
    assert_equal(output.get()[:, turned:], x[:, turned:])
    return f"{rows:,} tokens x {width}"


def check_attend(m: Module) -> str:
    (starts, tokens), head_width, lanes = texts(m), WIDTH // HEADS, 4
    rows, bias = len(tokens), m.floats(HEADS, 2 * LONGEST + 1)
    output = m.zeros(np.float32, rows, HEADS, head_width)
    for key_heads, before, after in [(HEADS // 2, 5, 0), (HEADS, LONGEST, LONGEST)]:
        x = m.floats(rows, HEADS + 2 * key_heads, head_width)
        operands = m.upload(tokens), m.upload(x), HEADS, key_heads, before, after, m.upload(bias)
        m.launch("attend", rows * HEADS * lanes, rows, lanes, *operands, LONGEST, output, WIDTH)
        found = output.get()
        for start, end in pairwise(starts):
            heads = x[start:end].astype(np.float64).transpose(1, 0, 2)
            keys, values = np.split(heads[HEADS:].repeat(HEADS // key_heads, 0), 2)
            offsets = np.subtract.outer(np.arange(end - start), np.arange(end - start))
            scores = heads[:HEADS] @ keys.transpose(0, 2, 1) / head_width**0.5
            weights = np.exp(scores + bias[:, LONGEST + offsets])
            weights *= (-after <= offsets) & (offsets <= before)
            expected = weights / weights.sum(2, keepdims=True) @ values
            assert_close(found[start:end], expected.transpose(1, 0, 2), 1e-4)
    return f"{rows:,} tokens x {WIDTH}"


def check_pool(m: Module) -> str:
    starts, tokens = texts(m)
    count, states = len(starts) - 1, m.floats(len(tokens), WIDTH)
    parts, output = np.split(states, starts[1:-1]), m.zeros(np.float32, count, WIDTH)
    modes = {
        "FIRST": [part[0] for part in parts],
        "LAST": [part[-1] for part in parts],
        "MAX": [part.max(0) for part in parts],
        "ROOT_MEAN": [part.sum(0) / len(part) ** 0.5 for part in parts],
        "WEIGHTED_MEAN": [np.average(part, 0, np.arange(len(part)) + 1) for part in parts],
        "MEAN": [part.mean(0) for part in parts],
    }
    operands = m.upload(starts, np.uint32), m.upload(states), WIDTH
    for name, expected in modes.items():
        rest = m.code("PoolingMode", name), 0, output, WIDTH
        m.launch("pool", count * WIDTH, count, *operands, *rest)
        assert_close(output.get(), np.array(expected))
    return f"{count:,} texts x {WIDTH}, mean"


def check_normalize(m: Module) -> str:
    rows, lanes = m.rows // 16, lanes_for(WIDTH)
    x = m.floats(rows, WIDTH)
    output = m.upload(np.zeros_like(x))
    m.launch("normalize", rows * lanes, rows, lanes, m.upload(x), 1e-12, output, WIDTH)
    assert_close(output.get(), x / np.linalg.norm(x, axis=1, keepdims=True))
    return f"{rows:,} x {WIDTH}"
