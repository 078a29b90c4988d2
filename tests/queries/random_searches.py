"""Random tables of vectors, and every way of writing a search in them.

The values are small integers, so distances are exact and often equal.
"""

import pyarrow as pa

# DuckDB's own functions do not give NULL for a zero vector or a NULL element.
MACROS = """
CREATE MACRO total(terms) AS CASE WHEN list_count(terms) = len(terms) THEN list_sum(terms) END;
CREATE MACRO pairs(a, b) AS CASE WHEN a IS NOT NULL AND b IS NOT NULL
    THEN list_zip(a::DOUBLE[], b::DOUBLE[]) END;
CREATE MACRO inner_product(a, b) AS total([p[1] * p[2] FOR p IN pairs(a, b)]);
CREATE MACRO l2_distance(a, b) AS sqrt(total([(p[1] - p[2]) ** 2 FOR p IN pairs(a, b)]));
CREATE MACRO cosine_distance(a, b) AS
    1 - inner_product(a, b) / nullif(sqrt(inner_product(a, a) * inner_product(b, b)), 0);
CREATE MACRO cosine_similarity(a, b) AS 1 - cosine_distance(a, b);
"""
# Each with a value that about a tenth of the pairs are below, and one that a tenth are above.
KEYS = [
    ("l2_distance(q.v, d.v)", 3, 8),
    ("cosine_distance(d.v, q.v)", 0.25, 1.75),
    ("inner_product(q.v, d.v)", -10, 10),
    ("cosine_similarity(q.v, d.v)", -0.75, 0.75),
    ("1 - cosine_distance(q.v, d.v)", -0.75, 0.75),
    ("1 / (1 + l2_distance(q.v, d.v))", 0.12, 0.25),
    ("floor(l2_distance(q.v, d.v) / 2)", 1, 4),
    ("coalesce(l2_distance(q.v, d.v), 4)", 3, 8),
    ("inner_product(q.v, d.v) * -2 + 1", -21, 21),
]
CONDITIONS = [
    "true",
    "q.g = d.g",
    "q.small = d.g AND q.id <> d.id",
    "(q.g IS NOT DISTINCT FROM d.g)",
    "q.id < d.id",
    "q.id = d.id + 1000",
]
UNSEEN = "NOT EXISTS (SELECT 1 FROM seen s WHERE s.who = q.id AND s.what = d.id)"
PAIR = "q.id AS a, d.id AS b"
WINDOW = "OVER (PARTITION BY q.id ORDER BY {order}, d.id)"
NEAREST = "FROM d WHERE {on} ORDER BY {order}, d.id LIMIT"
SPELLINGS = [
    f"SELECT {PAIR}, d.title, {{key}} AS s FROM {{join}} QUALIFY row_number() {WINDOW} <= {{k}}",
    f"SELECT * FROM (SELECT {PAIR}, row_number() {WINDOW} AS n FROM {{join}}) WHERE n = {{k}}",
    f"SELECT {PAIR}, rank() OVER (PARTITION BY q.id ORDER BY {{order}}) AS n FROM {{join}}"
    " QUALIFY n <= {k}",
    f"SELECT {PAIR} FROM {{join}} QUALIFY rank() OVER"
    " (PARTITION BY q.small ORDER BY {order}, d.g NULLS LAST) < {k}",
    f"SELECT {PAIR} FROM {{join}} QUALIFY row_number() OVER"
    " (PARTITION BY q.id ORDER BY {key} IS NULL, {key} DESC, d.title DESC) <= {k}",
    f"SELECT {PAIR} FROM {{join}} QUALIFY row_number() OVER"
    " (PARTITION BY d.g, q.id ORDER BY {order}, d.id) <= {k}",
    f"SELECT {PAIR} FROM q JOIN d ON {{on}} QUALIFY row_number() OVER"
    " (PARTITION BY d.id ORDER BY {order}, q.id) <= {k}",
    f"SELECT {PAIR} FROM q JOIN d ON {{on}} WHERE {UNSEEN} QUALIFY row_number() {WINDOW} <= {{k}}",
    f"SELECT a, b, s FROM (SELECT {PAIR}, {{key}} AS s FROM q, d) p"
    " WHERE NOT EXISTS (SELECT 1 FROM seen WHERE who = a AND what = b)"
    " QUALIFY row_number() OVER (PARTITION BY a ORDER BY s NULLS LAST, b) <= {k}",
    f"SELECT {PAIR} FROM {{join}} AND {{near}} QUALIFY row_number() {WINDOW} <= {{k}}",
    f"SELECT {PAIR} FROM {{join}} QUALIFY {{key}} = {{extreme}}({{key}}) OVER (PARTITION BY q.id)",
    f"SELECT DISTINCT q.id, first_value(d.id) {WINDOW} AS b FROM {{join}}",
    f"SELECT DISTINCT ON (q.id) {PAIR}, {{key}} AS s FROM {{join}} ORDER BY q.id, {{order}}, d.id",
    "SELECT q.id, {extreme}({key}) AS s FROM {join} GROUP BY q.id",
    "SELECT q.id, first_value(d.title ORDER BY {order}, d.id) AS t FROM {join} GROUP BY q.id",
    f"SELECT {PAIR}, {{key}} AS s FROM {{join}} ORDER BY {{order}}, a, b LIMIT {{k}}",
    f"SELECT q.id AS a, n.* FROM q, LATERAL (SELECT d.id, {{key}} AS s {NEAREST} {{k}}) n",
    f"SELECT q.g, n.id FROM q CROSS JOIN LATERAL (SELECT d.id {NEAREST} {{k}} OFFSET 1) n",
    f"SELECT q.id AS a, n.* FROM q LEFT JOIN LATERAL (SELECT d.id, 7 AS c {NEAREST} {{k}}) n"
    " ON true",
    f"SELECT q.id AS a, n.* FROM q LEFT JOIN LATERAL (SELECT d.id {NEAREST} 2 OFFSET 1) n ON true",
    "SELECT q.id AS a, n.id FROM q, LATERAL (SELECT d.id FROM d"
    f" WHERE {{on}} AND {UNSEEN} ORDER BY {{order}}, d.id LIMIT {{k}}) n",
    "SELECT q.id AS a, n.* FROM q, LATERAL (SELECT d.id, {key} AS s FROM d WHERE {near}) n",
    f"SELECT q.id, (SELECT d.id {NEAREST} 1) FROM q",
    "SELECT q.id, (SELECT coalesce({extreme}({key}), 99) FROM d WHERE {on}) AS s FROM q",
    f"SELECT q.id FROM q WHERE (SELECT d.g {NEAREST} 1) = q.g",
    f"SELECT {PAIR}, {{key}} AS s FROM {{join}} AND {{near}}",
    f"SELECT {PAIR} FROM {{join}} AND {{key}} BETWEEN {{low}} AND {{low}} + 1",
    f"SELECT {PAIR} FROM {{join}} AND {{key}} = {{low}}",
    f"SELECT {PAIR} FROM {{join}} AND {{key}} < {{low}} + q.small",
    "SELECT q.id FROM q WHERE EXISTS (SELECT 1 FROM d WHERE {on} AND {near})",
    "SELECT q.id FROM q WHERE NOT EXISTS (SELECT 1 FROM d WHERE {on} AND {near})",
    "SELECT q.id FROM q WHERE q.small = 1 OR EXISTS (SELECT 1 FROM d WHERE {on} AND {near})",
    f"SELECT {PAIR} FROM q, d WHERE {{on}} AND d.id IN (SELECT what + 1 FROM seen)"
    f" QUALIFY row_number() {WINDOW} <= {{k}}",
    f"SELECT {PAIR} FROM q, d, (SELECT DISTINCT who FROM seen) z WHERE z.who = d.small"
    f" QUALIFY row_number() {WINDOW} <= {{k}}",
    f"SELECT {PAIR} FROM q, d WHERE {{key}} < (SELECT {{low}} + min(what) FROM seen)",
    f"SELECT q.id AS a, n.id FROM q, LATERAL (SELECT d.id {NEAREST} 1 + 1) n"
    " WHERE q.small = 2 AND n.id % 2 = 0",
    f"SELECT q.id AS a, n.id FROM q, LATERAL (SELECT * FROM (SELECT d.id, d.g {NEAREST} 5) i"
    " WHERE i.g = 2) n",
    "SELECT q.id, n.* FROM q, LATERAL (SELECT min({key}) AS s,"
    " first_value(d.title ORDER BY {key} NULLS LAST, d.id) AS t FROM d WHERE {on}) n",
    "SELECT g, id, l2_distance(v, [1.0, 0.0, -2.0, 1.0]) AS s FROM d"
    " QUALIFY row_number() OVER (PARTITION BY g ORDER BY s NULLS LAST, id) <= {k}",
]


def random_table(rng, rows):
    def vector():
        values = [rng.randint(-3, 3) for _ in range(4)]
        return rng.choices([values, None, [0] * 4, [None, *values[1:]]], [30, 1, 1, 1])[0]

    element = rng.choice([pa.float32(), pa.float32(), pa.float64(), pa.int8()])
    groups = [rng.choice([0, 1, 2, 2, 2, None]) for _ in range(rows)]
    return pa.table(
        {
            "id": pa.array(rng.sample(range(rows), rows), pa.int64()),
            "g": pa.array(groups, pa.int64()),
            "small": pa.array([rng.randint(1, 3) for _ in range(rows)], pa.int32()),
            "title": pa.array([f"the title of row {row}" for row in range(rows)], pa.string()),
            "v": pa.array([vector() for _ in range(rows)], pa.list_(element)),
        }
    )


def random_search(rng, spelling):
    (key, low, high), on = rng.choice(KEYS), rng.choice(CONDITIONS)
    joins = [f"q JOIN d ON {on}", f"d JOIN q ON {on}", f"q LEFT JOIN d ON {on}"]
    return spelling.format(
        key=key,
        order=f"{key} {rng.choice(['ASC', 'DESC'])} NULLS {rng.choice(['FIRST', 'LAST', 'LAST'])}",
        near=rng.choice([f"{key} < {low}", f"{low} >= {key}", f"{key} > {high}"]),
        low=low,
        on=on,
        join=rng.choice([*joins, f"d RIGHT JOIN q ON {on}"]),
        extreme=rng.choice(["min", "max"]),
        k=rng.choice([1, 2, 5]),
    )
