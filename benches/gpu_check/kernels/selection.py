"""selection.cu."""

from typing import Any

import numpy as np

from .module import NULL, THREADS, Module, Selection, assert_equal

SPAN = 4 * THREADS
# The constants of selection.cu.
CONSTANT, GREATER, REJECT, ACCEPT, FIRST_TEST = 255, 4, 0, 1, 2
SIGN = 1 << 63
ROUND = ["top_k", "compact"]


def compacted(m: Module, selection: Selection, marks: Any, span: int, tallies: Any) -> Selection:
    rows, count = m.zeros(np.uint32, m.rows), m.zeros(np.uint32, 1)
    arguments = *selection.arguments, marks, span, tallies, rows, count
    m.launch("compact", -(-m.rows // span) * THREADS, *arguments)
    return Selection(rows.get()[: count.get()[0]], (rows, count, m.rows))


def check_filter(m: Module) -> str:
    selection, values = m.select(), m.random.integers(-100, 100, m.rows, np.int32)
    present, marks = m.random.random(m.rows) < 0.9, m.zeros(np.uint8, m.rows)
    column = m.upload(values), m.code("Element", "I32"), m.upload(present, np.uint8)
    tests = m.words(*column, *(7 ^ SIGN, CONSTANT, NULL), GREATER, ACCEPT, REJECT)
    m.launch("filter", m.rows, *selection.arguments, tests, FIRST_TEST, marks)
    passes = (present & (values > 7))[selection.rows]
    blocks = -(-m.rows // SPAN)
    tallies = m.zeros(np.uint32, blocks)
    m.launch("count_marks", blocks * THREADS, *selection.arguments[1:], marks, SPAN, tallies)
    assert_equal(compacted(m, selection, marks, SPAN, tallies).rows, selection.rows[passes])
    return f"{m.rows:,} rows"


def check_top_k(m: Module) -> str:
    selection, k, marks = m.select(), 10, m.zeros(np.uint8, m.rows)
    # Rounded, so that some rows tie with the kth.
    values = m.random.standard_normal(m.rows).round(1) + 0.0
    column = m.upload(values), m.code("Element", "F64"), NULL
    best = selection.rows[np.sort(np.argsort(-values[selection.rows], kind="stable")[:k])]
    for span in [SPAN, -(-m.rows // THREADS) * THREADS]:
        blocks = -(-m.rows // span)
        tallies = m.zeros(np.uint32, blocks)
        rest = True, False, k, False, span, marks, tallies
        m.launch("top_k", blocks * THREADS, *selection.arguments, *column, *rest)
        selection = compacted(m, selection, marks, span, tallies)
        m.timings |= {f"{name}, round {2 - (span == SPAN)}": m.timings.pop(name) for name in ROUND}
    assert_equal(selection.rows, best)
    return f"{m.rows:,} rows"
