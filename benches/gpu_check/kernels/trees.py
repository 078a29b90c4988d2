"""trees.cu."""

import numpy as np

from .module import NULL, Module, assert_equal

TREES, DEPTH = 300, 6
SPLITS = (1 << DEPTH) - 1
# The constants of trees.cu.
SOURCE, MISSING_GOES_LEFT, FLAG_BITS = 1, 1, 2


def walk(m: Module, kernel: str, width: int, dtype: type[np.floating]) -> str:
    selection, x = m.select(), m.random.random((m.rows, width)).astype(dtype)
    x[x > 0.95] = np.nan
    features = m.random.integers(width, size=(TREES, SPLITS))
    missing_left = m.random.integers(2, size=(TREES, SPLITS))
    # Every feature has the same 255 thresholds. They are positive, so their bits are their keys.
    bounds = np.sort(m.random.random(255).astype(dtype))
    ranks = m.random.integers(255, size=(TREES, SPLITS))
    leaves = m.random.standard_normal((TREES, SPLITS + 1))
    single, bits = dtype == np.float32, (width - 1).bit_length()
    codes = bounds.view(np.uint32).astype(np.int64)[ranks] | 1 << 31 if single else ranks

    # The words are the leaves' values, the thresholds, and the nodes of each tree in turn.
    fields = (np.arange(1, SPLITS + 1) << bits | features) << FLAG_BITS
    splits = codes | (fields | missing_left * MISSING_GOES_LEFT) << 32
    nodes = np.hstack([splits, np.arange(leaves.size).reshape(leaves.shape)])
    parts = [leaves.view(np.int64), bounds.astype(np.float64).view(np.int64), nodes]
    words = m.upload(np.concatenate([part.ravel() for part in parts]))
    roots = leaves.size + len(bounds) + np.arange(TREES) * nodes.shape[1]
    column = m.upload(x), m.code("Element", "F32" if single else "F64"), width
    sources = m.words(*(field for index in range(width) for field in (*column, index, NULL)))
    tested = m.upload([[SOURCE, index, leaves.size, 255] for index in range(width)], np.uint32)
    scores, scratch = m.zeros(np.float64, m.rows), m.zeros(np.uint32, width, m.rows)
    forest = tested, width, bits, m.upload(roots), TREES, 1, single, m.code("Aggregate", "SUM")
    m.launch(kernel, m.rows, *selection.arguments, words, scores, sources, *forest, 0, scratch)

    sample = np.arange(0, len(selection.rows), len(selection.rows) // 5000 + 1)
    rows, expected = selection.rows[sample], np.zeros(len(sample))
    for tree in range(TREES):
        node = np.zeros(len(rows), np.int64)
        for _ in range(DEPTH):
            value = x[rows, features[tree, node]]
            is_low = value <= bounds[ranks[tree, node]]
            node = 2 * node + 2 - np.where(np.isnan(value), missing_left[tree, node], is_low)
        expected += leaves[tree, node - SPLITS]
    assert_equal(scores.get()[sample], expected)
    return f"{m.rows:,} x {width} {np.dtype(dtype)}, {TREES} trees of depth {DEPTH}"


def check_trees_on_f32(m: Module) -> str:
    return walk(m, "walk_trees", 32, np.float32)


def check_trees_on_f64(m: Module) -> str:
    return walk(m, "walk_trees", 32, np.float64)


def check_wide_trees(m: Module) -> str:
    return walk(m, "walk_wide_trees", 200, np.float32)
