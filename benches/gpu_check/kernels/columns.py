"""columns.cu."""

import numpy as np

from .module import THREADS, Module, assert_equal, lanes_for

WIDTH = 21


def check_conversions(m: Module) -> str:
    selection, x = m.select(), m.random.standard_normal((m.rows, WIDTH))
    narrow, wide = m.zeros(np.float32, m.rows, WIDTH), m.zeros(np.float64, m.rows, WIDTH)
    first = m.zeros(np.float64, m.rows)
    m.launch("narrow", m.rows * WIDTH, *selection.arguments, m.upload(x), narrow, WIDTH)
    m.launch("widen", m.rows * WIDTH, *selection.arguments, narrow, wide, WIDTH)
    m.launch("pick", m.rows, *selection.arguments, wide, 8 * WIDTH, first, 8)
    expected = x[selection.rows].astype(np.float32)
    assert_equal(narrow.get()[selection.rows], expected)
    assert_equal(wide.get()[selection.rows], expected)
    assert_equal(first.get()[selection.rows], expected[:, 0])
    return f"{m.rows:,} x {WIDTH}"


def check_masks(m: Module) -> str:
    selection, x, lanes = m.select(), m.floats(m.rows, WIDTH), lanes_for(WIDTH)
    x[x > 2.5] = np.nan
    present, other = m.random.random((2, m.rows)) < 0.8
    whole, both = m.zeros(np.uint8, m.rows), m.zeros(np.uint8, m.rows)
    count = m.zeros(np.uint32, 1)
    column = m.upload(x), m.code("Element", "F32"), WIDTH, m.upload(present, np.uint8)
    m.launch("mask_nans", m.rows * lanes, *selection.arguments, lanes, *column, whole)
    masks = m.words(whole, m.upload(other, np.uint8))
    m.launch("all_present", m.rows, *selection.arguments, masks, 2, both)
    m.launch("count_present", m.rows // 8, *selection.arguments, both, count, once=True)
    expected = (present & ~np.isnan(x).any(1))[selection.rows]
    assert_equal(whole.get()[selection.rows], expected)
    expected &= other[selection.rows]
    assert_equal(both.get()[selection.rows], expected)
    assert_equal(count.get(), [expected.sum()])
    return f"{m.rows:,} x {WIDTH}"


def check_classify(m: Module) -> str:
    selection, x, output = m.select(), m.floats(m.rows, WIDTH), m.zeros(np.int64, m.rows)
    column = m.upload(x), m.code("Element", "F32"), WIDTH
    m.launch("classify", m.rows, *selection.arguments, *column, output)
    assert_equal(output.get()[selection.rows], x.argmax(1)[selection.rows])
    return f"{m.rows:,} x {WIDTH}"


def check_gathers(m: Module) -> str:
    selection, length = m.select(), m.rows * WIDTH
    for name, dtype in [("gather_bytes", np.uint8), ("gather_words", np.uint32)]:
        x = m.random.integers(1, 255, (m.rows, WIDTH)).astype(dtype)
        output = m.upload(np.ones_like(x))
        m.launch(name, length, *selection.arguments, m.upload(x), WIDTH, output, length)
        padding = [(0, m.rows - len(selection.rows)), (0, 0)]
        assert_equal(output.get(), np.pad(x[selection.rows], padding))
    return f"{m.rows:,} x {WIDTH}"


def check_copy_chunks(m: Module) -> str:
    # Each way of copying comes in turn: 16 bytes at a time, 4, 1, and a row of 7 repeated.
    blocks, size = max(m.rows // 1024, 4), 32_768
    source = m.random.integers(2, 255, (blocks, size), np.uint8)
    sent, target = m.upload(source), m.zeros(np.uint8, blocks, size)
    copies, expected = [], np.zeros_like(source)
    for block in range(blocks):
        length, repeats = size - [0, 4, 3, 1][block % 4], block % 4 == 3
        addresses = sent.data.ptr + (blocks - 1 - block) * size, target.data.ptr + block * size
        copies += [*addresses, length, 7 | 2 << 32 if repeats else 0]
        taken = (np.arange(length) + 2) % 7 if repeats else np.arange(length)
        expected[block, :length] = source[-1 - block, taken]
    m.launch("copy_chunks", blocks * THREADS, m.words(*copies))
    assert_equal(target.get(), expected)
    return f"{blocks * size:,} bytes"
