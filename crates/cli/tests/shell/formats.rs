use crate::harness::{query, run};

const MIXED: &str = r#"SELECT * FROM (VALUES
    (1, 'a,"b"', arrow_cast([0.5, NULL], 'FixedSizeList(2, Float32)')),
    (2, '', NULL),
    (3, NULL, NULL)) AS t(id, text, list)"#;

#[test]
fn table_prints_lists_and_nulls() {
    let expected = r#"+----+-------+-------------+
| id | text  | list        |
+----+-------+-------------+
| 1  | a,"b" | [0.5, NULL] |
| 2  |       | NULL        |
| 3  | NULL  | NULL        |
+----+-------+-------------+
"#;
    assert_eq!(query("table", MIXED), expected);
}

#[test]
fn csv_quotes_lists_and_tells_null_from_empty() {
    assert_eq!(query("csv", MIXED), "id,text,list\n1,\"a,\"\"b\"\"\",\"[0.5, NULL]\"\n2,\"\",\n3,,\n");
    assert_eq!(query("csv", "SELECT NULL AS \"a,b\", 'x\ny' AS c"), "\"a,b\",c\n,\"x\ny\"\n");
}

#[test]
fn json_keeps_nulls() {
    let rows = [
        r#"{"id":1,"text":"a,\"b\"","list":[0.5,null]}"#,
        r#"{"id":2,"text":"","list":null}"#,
        r#"{"id":3,"text":null,"list":null}"#,
    ];
    assert_eq!(query("json", MIXED), format!("[{}]\n", rows.join(",")));
    assert_eq!(query("nd-json", MIXED), rows.join("\n") + "\n");
}

#[test]
fn non_finite_numbers_do_not_become_null() {
    let sql = "SELECT 'NaN'::DOUBLE AS a, ['inf'::FLOAT, '-inf'::FLOAT, 0.1::FLOAT] AS b";
    assert_eq!(query("csv", sql), "a,b\nNaN,\"[inf, -inf, 0.1]\"\n");
    assert_eq!(query("nd-json", sql), "{\"a\":\"NaN\",\"b\":[\"Infinity\",\"-Infinity\",0.1]}\n");
    assert!(query("table", sql).contains("| NaN | [inf, -inf, 0.1] |"));
}

#[test]
fn an_empty_result_keeps_its_frame_and_a_definition_prints_nothing() {
    let frames =
        [("table", "+---+\n| a |\n+---+\n+---+\n"), ("csv", "a\n"), ("json", "[]\n"), ("nd-json", "")];
    for (format, expected) in frames {
        assert_eq!(query(format, "SELECT 1 AS a WHERE false"), expected, "{format}");
        assert_eq!(query(format, "CREATE TABLE t AS VALUES (1)"), "", "{format}");
    }
}

#[test]
fn batches_join_into_one_result() {
    let sql = "SET datafusion.execution.batch_size = 2; SELECT value AS v FROM range(3)";
    assert_eq!(query("csv", sql), "v\n0\n1\n2\n");
    assert_eq!(query("json", sql), "[{\"v\":0},{\"v\":1},{\"v\":2}]\n");
}

#[test]
fn only_the_table_is_cut_and_it_says_so() {
    let sql = "SET datafusion.execution.batch_size = 2; SELECT value AS v FROM range(5)";
    let print = |format, rows| run(&["--format", format, "--maxrows", rows, "-c", sql]).success();
    assert_eq!(
        print("table", "3"),
        "+---+\n| v |\n+---+\n| 0 |\n| 1 |\n| 2 |\n+---+\nFirst 3 of 5 rows. Use --maxrows inf to see all.\n"
    );
    assert!(print("table", "5").ends_with("| 4 |\n+---+\n"));
    assert!(print("table", "inf").ends_with("| 4 |\n+---+\n"));
    assert_eq!(print("csv", "3"), "v\n0\n1\n2\n3\n4\n");
    assert!(query("table", "SELECT * FROM range(100)").contains("First 40 of 100 rows."));
}
