"""Random tables and queries. Every table and subquery has the columns id, k, x and t.

Each query has one right answer: sums are exact, and every sort is by all the columns.
"""

import math

import pyarrow as pa

from .files import vectors

COLUMNS = ["id", "k", "x", "t"]
# The rows and the files of each table.
TABLES = {"a": (60, 4), "b": (24, 3), "c": (6, 1)}


def random_files(rng, rows, files):
    """One table for each file. In some files, a column has only one value beside NULL or NaN."""
    for first in range(0, rows, rows // files):
        ids = list(range(first, first + rows // files))

        def column(values, odd, ids=ids):
            values = rng.sample(values, 1) if rng.random() < 0.25 else values
            odd = rng.sample(odd, rng.randint(0, len(odd)))
            return [rng.choice(odd if odd and rng.random() < 0.2 else values) for _ in ids]

        pairs = [[rng.randint(0, 5), rng.randint(0, 5)] for _ in ids]
        yield pa.table(
            {
                "id": ids,
                "k": pa.array(column(range(8), [None]), pa.int64()),
                "x": pa.array(column([n / 2 for n in range(-8, 20)], [None, math.nan]), "float64"),
                "t": pa.array(column("pqrs", [None]), pa.string()),
                "v": vectors(column(pairs, [None])),
            }
        )


class Queries:
    def __init__(self, rng):
        self.rng = rng
        self.aliases = 0

    def next(self):
        """A query, and whether its rows have an order."""
        self.aliases = 0
        if self.rng.random() < 0.5:
            return self.select(3), False
        source, r = self.source(3)
        return f"SELECT id, k, x, t FROM {source} ORDER BY {self.order(r)} {self.slice()}", True

    def pick(self, *choices):
        return self.rng.choice(choices)

    def source(self, depth):
        """An item of FROM, and its alias."""
        self.aliases += 1
        alias = f"r{self.aliases}"
        if depth == 0 or self.rng.random() < 0.25:
            return f"{self.pick(*TABLES)} {alias}", alias
        return f"({self.select(depth)}) {alias}", alias

    def select(self, depth):
        kinds = [self.project, self.join, self.join, self.semi_join, self.window, self.group]
        return self.pick(*kinds, self.top, self.combine, self.distance)(depth - 1)

    def number(self, *sides):
        r, s = self.pick(*sides), self.pick(*sides)
        call = f"predict_value('m.json', {r}.x, {self.pick(f'{s}.k', f'{s}.k', '3')})"
        guarded = f"CASE WHEN {r}.x IS NULL THEN 0 ELSE {call} END"
        return self.pick(f"{r}.x", f"{r}.x", f"{r}.x + {s}.k", call, call, guarded)

    def outputs(self, *sides, x=None):
        a, b, c = (self.pick(*sides) for _ in range(3))
        k = self.pick(f"{b}.k", f"{b}.k", f"{b}.id % 5", f"coalesce({b}.k, 1)", "2::BIGINT")
        return f"{a}.id AS id, {k} AS k, {x or self.number(*sides)} AS x, {c}.t AS t"

    def condition(self, *sides):
        r, compare = self.pick(*sides), self.pick("<", "<=", "=", "<>", ">", ">=")
        if self.rng.random() < 0.3:
            return f"({self.condition(*sides)} {self.pick('AND', 'OR')} {self.condition(*sides)})"
        function, table = self.pick("min", "max"), self.pick(*TABLES)
        return self.pick(
            f"{self.number(*sides)} {compare} {self.rng.randint(-2, 8)}",
            f"{r}.x {compare} {self.rng.randint(-2, 8)}",
            f"{r}.k {compare} {self.rng.randrange(8)}",
            f"{r}.id {compare} {self.rng.randrange(30)}",
            f"{r}.{self.pick('k', 'x', 't')} IS {self.pick('', 'NOT')} NULL",
            f"{r}.t {self.pick('', 'NOT')} IN ('p', 'r')",
            f"{r}.x {compare} (SELECT {function}(x) FROM {table} WHERE id < 5)",
        )

    def where(self, *sides):
        return f"WHERE {self.condition(*sides)}" if self.rng.random() < 0.6 else ""

    def order(self, r):
        keys = self.rng.sample(COLUMNS, len(COLUMNS))
        return ", ".join(
            f"{r}.{key} {self.pick('ASC', 'DESC')} NULLS {self.pick('FIRST', 'LAST')}"
            for key in keys
        )

    def slice(self):
        limit, offset = f"LIMIT {self.pick(0, 1, 2, 5, 20)}", f"OFFSET {self.pick(1, 3, 10)}"
        return self.pick("", limit, limit, offset, f"{limit} {offset}")

    def match(self, r, s):
        keys = f"{r}.{self.pick('k', 'id')} = {s}.{self.pick('k', 'id', 'id')}"
        plain = f"{self.pick(r, s)}.k {self.pick('=', '<>', '>')} {self.rng.randrange(5)}"
        near = f"{r}.id < {s}.k AND {s}.k < {r}.id + 3"
        return self.pick(keys, keys, keys, f"{keys} AND {plain}", near)

    def project(self, depth):
        source, r = self.source(depth)
        distinct = self.pick("", "", "DISTINCT")
        return f"SELECT {distinct} {self.outputs(r)} FROM {source} {self.where(r)}"

    def join(self, depth):
        (text, r), sides = self.source(depth), []
        for _ in range(self.pick(1, 1, 2)):
            sides = sides or [r]
            source, s = self.source(min(depth, 2 - len(sides)))
            kind = self.pick("", "", "LEFT", "RIGHT", "FULL")
            text += f" {kind} JOIN {source} ON {self.match(self.pick(*sides), s)}"
            sides.append(s)
        return f"SELECT {self.outputs(*sides)} FROM {text} {self.where(*sides)}"

    def semi_join(self, depth):
        (outer, r), (inner, s) = self.source(depth), self.source(depth)
        negation = self.pick("", "NOT")
        test = self.pick(
            f"{negation} EXISTS (SELECT 1 FROM {inner} WHERE {self.match(r, s)})",
            f"{r}.k {negation} IN (SELECT {s}.{self.pick('k', 'id')} FROM {inner} {self.where(s)})",
            f"{r}.x < (SELECT max({s}.x) FROM {inner} WHERE {s}.k = {r}.k)",
        )
        return f"SELECT {self.outputs(r)} FROM {outer} WHERE {test}"

    def window(self, depth):
        source, r = self.source(depth)

        def call():
            part = self.pick("", f"PARTITION BY {r}.k", f"PARTITION BY {self.number(r)} > 2")
            over, x = f"{part} ORDER BY {self.order(r)}", self.number(r)
            return self.pick(
                f"rank() OVER ({over})",
                f"{self.pick('sum', 'min', 'max', 'count')}({x}) OVER ({self.pick(part, over)})",
                f"first_value({x}) OVER ({over})",
            )

        # These differ between equal rows, so two of them could be paired in more than one way.
        over = f"PARTITION BY {r}.t ORDER BY {self.order(r)}"
        frame = "ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING"
        by_position = self.pick(
            f"row_number() OVER ({over})",
            f"{self.pick('lag', 'lead')}({self.number(r)}) OVER ({over})",
            f"{self.pick('sum', 'min', 'max')}({r}.x) OVER ({over} {frame})",
        )
        x = self.pick(call(), by_position, f"{call()} + {by_position}")
        return f"SELECT {self.outputs(r, x=f'({x})::DOUBLE')} FROM {source} {self.where(r)}"

    def group(self, depth):
        source, r = self.source(depth)
        k, keys = self.pick((f"{r}.k", f"GROUP BY {r}.k"), (f"max({r}.k)", ""))
        count = self.pick("count(*)", f"count({r}.x)", f"count(DISTINCT {r}.t)")
        x = f"{self.pick('min', 'max', 'sum')}({self.number(r)})"
        outputs = f"{count} AS id, {k} AS k, {x} AS x, min({r}.t) AS t"
        return f"SELECT {outputs} FROM {source} {self.where(r)} {keys}"

    def top(self, depth):
        source, r = self.source(depth)
        return f"SELECT id, k, x, t FROM {source} ORDER BY {self.order(r)} {self.slice()}"

    def combine(self, depth):
        (first, r), (second, s) = self.source(depth), self.source(depth)
        operator = self.pick("UNION ALL", "UNION", "EXCEPT")
        left = f"SELECT {self.outputs(r)} FROM {first}"
        return f"{left} {operator} SELECT {self.outputs(s)} FROM {second}"

    def distance(self, _depth):
        (first, r), (second, s) = self.source(0), self.source(0)
        product = f"inner_product({r}.v, {s}.v)::DOUBLE"
        nearest = f"PARTITION BY {r}.id ORDER BY l2_distance({r}.v, {s}.v) NULLS LAST, {s}.id"
        return self.pick(
            f"SELECT {self.outputs(r, x=f'inner_product({r}.v, [1, 2])::DOUBLE')} FROM {first}",
            f"SELECT {self.outputs(r, s, x=product)} FROM {first} {self.pick('', 'LEFT')} JOIN"
            f" {second} ON l2_distance({r}.v, {s}.v) < 1.2",
            f"SELECT {self.outputs(r, s, x=product)} FROM {first} CROSS JOIN {second}"
            f" {self.where(s)} QUALIFY row_number() OVER ({nearest}) <= 2",
        )
