use std::fs;

use crate::harness::{query, run};

#[test]
fn commands_and_files_run_in_the_order_given() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("script.sql");
    fs::write(&path, "SELECT count(*) AS n FROM t").unwrap();
    let path = path.to_str().unwrap();
    let (create, insert) = ("CREATE TABLE t AS VALUES (1)", "-- one more\nINSERT INTO t VALUES (2)");
    let output = run(&["--format", "csv", "-c", create, "-f", path, "-c", insert, "-f", path]).success();
    assert_eq!(output, "n\n1\ncount\n1\nn\n2\n");
}

#[test]
fn timings_go_to_standard_error_unless_quiet() {
    let stderr = run(&["-c", "SELECT 1; SELECT 2"]).stderr;
    assert_eq!(stderr.lines().count(), 2, "{stderr}");
    for line in stderr.lines() {
        let seconds = line.strip_prefix("Elapsed ").and_then(|rest| rest.strip_suffix(" seconds.")).unwrap();
        assert_eq!(format!("{:.3}", seconds.parse::<f64>().unwrap()), seconds);
    }
    assert_eq!(run(&["-q", "-c", "SELECT 1"]).stderr, "");
}

#[test]
fn the_memory_limit_reaches_the_pool() {
    for (size, shown) in [("512m", "512M"), ("0.25G", "256M"), ("2GiB", "2G"), ("2097152", "2M")] {
        let output = run(&["--format", "csv", "-m", size, "-c", "SHOW datafusion.runtime.memory_limit"]);
        assert_eq!(output.success(), format!("name,value\ndatafusion.runtime.memory_limit,{shown}\n"));
    }
    let sql = "SELECT cardinality(array_agg(value)) FROM range(1000000)";
    run(&["-m", "1M", "-c", sql]).assert_failure(1, "Resources exhausted");
}

#[test]
fn bad_arguments_exit_with_2() {
    for size in ["", "0", "G", "4X", "nan", "1e99", "4é", "99999999999T"] {
        run(&["-m", size]).assert_failure(2, "expected a positive size");
    }
    run(&["--format", "xml"]).assert_failure(2, "table, csv, json, nd-json");
    run(&["--maxrows", "many"]).assert_failure(2, "expected a number of rows");
}

#[test]
fn files_are_tables_and_the_information_schema_is_on() {
    assert_eq!(query("csv", "SELECT count(*) AS n FROM 'models/data/iris.parquet'"), "n\n150\n");
    let tables = query("csv", "CREATE VIEW v AS SELECT 1; SHOW TABLES");
    assert!(tables.contains("datafusion,public,v,VIEW"), "{tables}");
}
