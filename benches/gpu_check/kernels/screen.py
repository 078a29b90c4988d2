"""screen.cu."""

import numpy as np

from .module import Module, assert_close, assert_equal, lanes_for

WIDTH, K, GROUPS, WARP = 100, 10, 64, 32


def check_write_forms(m: Module) -> str:
    x, centre, slack = m.floats(m.rows, WIDTH), m.random.random(WIDTH) / 10, 1e-5
    present, lanes = m.random.random(m.rows) < 0.9, lanes_for(WIDTH)
    forms, terms = m.zeros(np.float32, m.rows, WIDTH), m.zeros(np.float32, m.rows, 2)
    column = m.upload(x), m.code("Element", "F32"), m.upload(present, np.uint8), WIDTH
    rest = m.code("Metric", "COSINE"), m.upload(centre), 1.0, slack, False, forms, terms
    m.launch("write_forms", m.rows * lanes, m.rows, lanes, *column, *rest)
    expected = (x / np.linalg.norm(x, axis=1, keepdims=True) - centre) * present[:, None]
    squared = (expected**2).sum(1)
    assert_close(forms.get(), expected)
    assert_close(terms.get()[:, 0], np.where(present, (1 - slack) * squared / 2, np.inf))
    assert_close(terms.get()[:, 1] / slack, 3 * squared)
    return f"{m.rows:,} x {WIDTH}"


def check_selection(m: Module) -> str:
    rows, queries = min(m.rows, 8191), min(m.rows // 10, 1000)
    products, offsets = m.floats(rows, queries), m.floats(rows) / 10
    errors, query_errors = np.abs(m.floats(rows)) / 1000, np.abs(m.floats(queries)) / 1000
    thresholds = m.floats(queries) + 1
    scores = m.upload(products), m.upload(np.stack([offsets, errors], axis=1))
    bests, floors = m.zeros(np.float32, queries, GROUPS), m.zeros(np.float32, queries)
    survivors, count = m.zeros(np.uint32, rows * queries), m.zeros(np.uint32, 1)
    m.launch("best_of_groups", GROUPS * queries, rows, queries, *scores, GROUPS, bests)
    arguments = queries, GROUPS, bests, K, m.upload(query_errors), floors
    m.launch("find_floors", queries * WARP, *arguments)
    rest = m.upload(thresholds), floors, survivors, count
    m.launch("list_survivors", rows * queries, rows, queries, *scores, *rest, once=True)

    score = products - offsets[:, None]
    sure = score - errors[:, None]
    best = np.array([sure[group::GROUPS].max(0) for group in range(GROUPS)])
    floor = np.sort(best, axis=0)[-K] - 2 * query_errors
    expected = np.flatnonzero((score >= thresholds) & (score + errors[:, None] >= floor))
    assert_equal(floors.get(), floor)
    assert_equal(np.sort(survivors.get()[: count.get()[0]]), expected)
    return f"{rows:,} rows, {queries:,} queries"
