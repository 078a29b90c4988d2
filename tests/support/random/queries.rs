//! Random SQL over the table `t`, in two spellings.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

/// In its text, `{call|arithmetic}` stands for either spelling.
pub struct Query {
    text: String,
    pub check: Check,
}

/// What SQL promises of the rows.
pub enum Check {
    InOrder,
    AnyOrder,
    Count,
}

impl Query {
    pub fn new(text: String, check: Check) -> Self {
        Self { text, check }
    }

    pub fn random(rng: &mut StdRng) -> Self {
        // Few, so that they recur within the query.
        let numbers = [number(rng), number(rng)];
        let label = label(rng);
        let any = |rng: &mut StdRng| numbers.choose(rng).unwrap().clone();
        let filter = match rng.random_bool(0.75) {
            true => format!("WHERE {}", predicate(rng, &numbers, &label, 2)),
            false => String::new(),
        };
        let (first, second) = (any(rng), any(rng));
        let order = *["", "DESC", "NULLS FIRST", "DESC NULLS LAST"].choose(rng).unwrap();
        let limit =
            format!("LIMIT {} OFFSET {}", [0, 1, 5, 50].choose(rng).unwrap(), [0, 0, 3].choose(rng).unwrap());
        let (text, check) = match rng.random_range(0..12) {
            0 => (format!("SELECT s, {first} AS p, {label} AS l, id, v FROM t {filter}"), Check::AnyOrder),
            1 => (format!("SELECT id, {first} AS p FROM t {filter} ORDER BY p {order}, id {limit}"), Check::InOrder),
            2 => (format!("SELECT upper(s), id FROM t {filter} ORDER BY {first} {order}, id DESC {limit}"), Check::InOrder),
            3 => (format!("SELECT {first} AS p FROM t {filter} ORDER BY p {order} {limit}"), Check::InOrder),
            4 => (format!("SELECT id, {first} + {second} AS p FROM t {filter} ORDER BY id DESC {limit}"), Check::InOrder),
            5 => (format!("SELECT id FROM t {filter} ORDER BY g, {first} {order}, id"), Check::InOrder),
            6 => (format!("SELECT id, {first} AS p FROM t {filter} {limit}"), Check::Count),
            7 => (
                format!("SELECT g, count({first}) AS n, min({second}) AS least, count(*) FROM t {filter} GROUP BY g"),
                Check::AnyOrder,
            ),
            8 => (
                format!(
                    "SELECT {label} AS l, count(DISTINCT {first}) AS n, max({second}) FILTER (WHERE flag) AS most
                     FROM t {filter} GROUP BY 1"
                ),
                Check::AnyOrder,
            ),
            9 => (
                format!(
                    "SELECT id, p FROM (SELECT id, u, {first} AS p FROM t {filter} ORDER BY p {order}, id LIMIT 30)
                     WHERE u > 50 AND p < 2"
                ),
                Check::AnyOrder,
            ),
            10 => (
                format!(
                    "SELECT id, other, {first} AS p FROM t JOIN (SELECT id AS other, g AS k FROM t WHERE id < 25) ON g = k
                     {filter} ORDER BY p {order}, id, other {limit}"
                ),
                Check::InOrder,
            ),
            _ => (
                format!("SELECT id, CASE WHEN flag THEN {first} ELSE coalesce({second}, 7) END AS p FROM t {filter}"),
                Check::AnyOrder,
            ),
        };
        Self::new(text, check)
    }

    pub fn with_calls(&self) -> String {
        self.spelled(0)
    }

    pub fn written_out(&self) -> String {
        self.spelled(1)
    }

    fn spelled(&self, which: usize) -> String {
        let pieces = self.text.split(['{', '}']).enumerate();
        pieces
            .map(|(index, piece)| if index % 2 == 0 { piece } else { piece.split('|').nth(which).unwrap() })
            .collect()
    }
}

/// Arguments that give three features, and each of those as a `DOUBLE`.
fn features(rng: &mut StdRng) -> (&'static str, [String; 3]) {
    let (arguments, values) = *[
        ("v", ["v[1]", "v[2]", "v[3]"]),
        ("w", ["w[1]", "w[2]", "w[3]"]),
        ("x", ["x[1]", "x[2]", "x[3]"]),
        ("a, b, c", ["a", "b", "c"]),
        ("[b, a], flag", ["b", "a", "CAST(flag AS INT)"]),
        ("c + 1, 0.5, b * 2", ["c + 1", "0.5", "b * 2"]),
    ]
    .choose(rng)
    .unwrap();
    (arguments, values.map(|value| format!("CAST({value} AS DOUBLE)")))
}

/// A `DOUBLE`. Adding zero to the arithmetic keeps it from being a negative zero, as a call's sums never are.
fn number(rng: &mut StdRng) -> String {
    let (arguments, [a, b, c]) = features(rng);
    let relu = |x: String| format!("(CASE WHEN {x} < 0 THEN 0 ELSE {x} END)");
    let left = *["v", "w", "x"].choose(rng).unwrap();
    let (right, elements) =
        *[("[1, -0.5, 2]", ["1", "-0.5", "2"]), ("w", ["w[1]", "w[2]", "w[3]"])].choose(rng).unwrap();
    let sum = |term: fn(String, &str) -> String| {
        let terms = (1..).zip(elements).map(|(i, other)| term(format!("CAST({left}[{i}] AS DOUBLE)"), other));
        terms.collect::<Vec<_>>().join(" + ")
    };
    let (call, arithmetic) = match rng.random_range(0..6) {
        0 => (format!("predict_value('$TMP/sum', {arguments})"), format!("{a} + 10 * {b} + 100 * {c} + 0.5")),
        1 => (
            format!("predict_value('$TMP/relu', {arguments})"),
            format!(
                "{} - 2 * {} + 0.5",
                relu(format!("{a} + 2 * {b} - {c} + 1")),
                relu(format!("{b} + {c} - {a}"))
            ),
        ),
        2 => (
            format!("CAST(predict('$TMP/same', {arguments})[2] AS DOUBLE)"),
            format!("CASE WHEN {a} + {c} IS NOT NULL THEN {b} END"),
        ),
        3 => (
            format!("predict_value('$TMP/sum', predict('$TMP/pair', {arguments}), a)"),
            format!("CASE WHEN {c} IS NOT NULL THEN {a} + 10 * {b} + 100 * CAST(a AS DOUBLE) + 0.5 END"),
        ),
        4 => (
            format!("l2_distance({left}, {right})"),
            format!("sqrt({})", sum(|x, y| format!("({x} - {y}) * ({x} - {y})"))),
        ),
        _ => (format!("inner_product({right}, {left})"), sum(|x, y| format!("{x} * {y}"))),
    };
    format!("{{{call}|(({arithmetic}) + 0.0)}}")
}

fn label(rng: &mut StdRng) -> String {
    let (arguments, [a, b, c]) = features(rng);
    format!(
        "{{predict_label('$TMP/same', {arguments})|\
         (CASE WHEN {a} + {b} + {c} IS NULL THEN NULL WHEN {a} >= {b} AND {a} >= {c} THEN 'x' WHEN {b} >= {c} THEN 'y' ELSE 'z' END)}}"
    )
}

fn predicate(rng: &mut StdRng, numbers: &[String], label: &str, depth: usize) -> String {
    if depth > 0 && rng.random_bool(0.7) {
        let (left, right) =
            (predicate(rng, numbers, label, depth - 1), predicate(rng, numbers, label, depth - 1));
        return match rng.random_range(0..4) {
            0 => format!("({left} OR {right})"),
            1 => format!("NOT ({left} AND {right})"),
            _ => format!("({left} AND {right})"),
        };
    }
    let number = numbers.choose(rng).unwrap();
    let op = *["=", "<>", "<", "<=", ">", ">="].choose(rng).unwrap();
    let not = *["", "NOT"].choose(rng).unwrap();
    let float = *["0.0", "-0.0", "1.5", "CAST('NaN' AS DOUBLE)", "CAST('-inf' AS DOUBLE)", "r", "b"]
        .choose(rng)
        .unwrap();
    match rng.random_range(0..17) {
        0 | 1 => format!("{number} {op} {}", rng.random_range(-2..3)),
        2 => format!("{number} {op} {}", ["b", "c", &numbers[0]].choose(rng).unwrap()),
        3 => format!("{number} IS {not} NULL"),
        4 => format!("{number} {not} BETWEEN -1 AND 2.5"),
        5 => format!("abs({number}) {op} 1.5"),
        6 => format!("{label} {op} 'y'"),
        7 => format!("{label} {not} IN ('x', 'z')"),
        8 => format!("f {op} {float}"),
        9 => format!(
            "f {not} IN (1.5, -2, 7, 9, {})",
            ["0.0", "0.25", "CAST('NaN' AS DOUBLE)"].choose(rng).unwrap()
        ),
        10 => format!("g {not} IN (1, 2, 3, 5, 8, {})", ["13", "NULL"].choose(rng).unwrap()),
        11 => format!("u {op} {}", rng.random_range(0..256)),
        12 => format!("day {op} DATE '1970-01-04'"),
        13 => format!("{not} flag"),
        14 => format!("{} IS {not} NULL", ["s", "w", "v", "r", "flag"].choose(rng).unwrap()),
        15 => format!("s {op} 'q'"),
        _ => format!("g {op} c"),
    }
}
