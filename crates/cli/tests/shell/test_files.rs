//! `dfpredict test`

use std::fs;

use tempfile::TempDir;

use crate::harness::{Run, run};

/// Saves `text` as `t.slt` in `folder`, and runs it.
fn test_in(folder: &TempDir, text: impl AsRef<[u8]>, options: &[&str]) -> Run {
    let file = folder.path().join("t.slt");
    fs::write(&file, text).unwrap();
    run(&[&["test", file.to_str().unwrap()], options].concat())
}

fn test(text: impl AsRef<[u8]>, options: &[&str]) -> Run {
    test_in(&TempDir::new().unwrap(), text, options)
}

#[track_caller]
fn assert_reported(run: &Run, parts: &[&str]) {
    run.assert_failure(1, "files failed");
    parts.iter().for_each(|part| assert!(run.stdout.contains(part), "expected {part:?} in {run:?}"));
}

#[test]
fn each_file_runs_in_a_session_of_its_own() {
    let file = "examples/models.slt";
    assert_eq!(
        run(&["test", file, file, "--device", "cpu"]).success(),
        format!("{file}: 4 passed\n").repeat(2)
    );
}

#[test]
fn each_failure_has_its_file_line_and_difference() {
    let text = "query I\nSELECT 1 + 1\n----\n3\n\nstatement ok\nSELECT 1\n\nstatement ok\nSELECT nothing\n";
    let parts = [
        "t.slt:1: query result mismatch",
        "-   3",
        "+   2",
        "t.slt:9: statement failed",
        "1 passed, 2 failed",
    ];
    assert_reported(&test(text, &[]), &parts);
}

#[test]
fn only_floats_have_a_tolerance() {
    let passes = |value: &str, expected: &str, options: &[&str]| {
        test(format!("query T\nSELECT {value}\n----\n{expected}\n"), options).code == Some(0)
    };
    assert!(passes("0.5, [1e6, NULL], {a: 2.0}, 'x'", "0.500009 [1000009, NULL] {a: 2.00001} x", &[]));
    assert!(!passes("0.5", "0.50002", &[]));
    assert!(passes("0.5", "0.50002", &["--tolerance", "1e-4"]));
    for (value, expected) in [
        ("1000000", "1000001"),
        ("'1.10'", "1.1"),
        ("5.0", "inf"),
        ("0.0", "NULL"),
        ("1.0, 1.0", "1.0"),
        ("'a,b'", "a , b"),
    ] {
        assert!(!passes(value, expected, &[]), "{value}");
    }
}

#[test]
fn complete_fills_in_results_and_keeps_the_rest() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("setup"), "statement ok\nCREATE TABLE t (x TEXT)\n").unwrap();
    let start = "# A note.\ninclude setup\n\nstatement count 2\nINSERT INTO t VALUES (''), ('a' || chr(10) || 'b')\n\n\
                 query R\nSELECT 1.0 / 3\n----\n0.33333\n\nquery T rowsort\nSELECT x FROM t\n";
    let completed =
        test_in(&folder, format!("{start}\nquery I\nSELECT 7\n----\n8\n"), &["--complete"]).success();
    assert!(completed.ends_with("3 passed, 2 completed\n"), "{completed}");
    let text = fs::read_to_string(folder.path().join("t.slt")).unwrap();
    assert_eq!(text, format!("{start}----\n(empty)\na\\nb\n\nquery I\nSELECT 7\n----\n7\n"));
    assert!(test_in(&folder, text, &[]).success().ends_with("5 passed\n"));

    let faulty = "query I\nSELECT 7\n\nquery I\nSELECT nothing\n";
    assert_reported(&test_in(&folder, faulty, &["--complete"]), &["t.slt:4", "nothing"]);
    assert_eq!(fs::read_to_string(folder.path().join("t.slt")).unwrap(), faulty);
}

#[test]
fn complete_changes_nothing_but_results() {
    let folder = TempDir::new().unwrap();
    let saved = || fs::read_to_string(folder.path().join("t.slt")).unwrap();
    let file = |first: &str, last: &str| {
        let start = "\u{feff}system ok retry 2 backoff 1ms\ntrue\n\nquery FBD\nSELECT 1\n---- ";
        format!("{start}\n{first}\n  \nquery error  no  field|No field\nSELECT x\n\nquery I\nSELECT 2{last}")
            .replace('\n', "\r\n")
    };
    test_in(&folder, file("5\n6", ""), &["--complete"]).success();
    assert_eq!(saved(), file("1", "\n----\n2\n"));

    for next in ["# A note.", "statement ok\nSELECT 2"] {
        let text = format!("query I\nSELECT 1\n----\n1\n{next}\n");
        assert_reported(&test_in(&folder, &text, &["--complete"]), &["line 5", "an empty line"]);
        assert_eq!(saved(), text);
    }
}

#[test]
fn sorted_rows_pass_whatever_order_their_last_digits_give() {
    let passes = |mode: &str, rows: &str| {
        let text = format!("query RT {mode}\nVALUES (0.5, 'b'), (0.5000001, 'a')\n----\n{rows}\n");
        test(text, &[]).code == Some(0)
    };
    assert!(passes("rowsort", "0.5 a\n0.5000001 b"));
    assert!(!passes("nosort", "0.5 a\n0.5000001 b"));
    assert!(!passes("rowsort", "0.5 a\n0.5 a"));
}

#[test]
fn a_file_from_windows_runs_and_one_that_cannot_says_why() {
    test("\u{feff}query I\r\nSELECT 7\r\n----\r\n7\r\n", &[]).success();
    for (text, cause) in [
        (&b"# Nothing.\n"[..], "no statement or query"),
        (b"SELECT 1;\n", "t.slt:1"),
        (b"\xff\xfeq\0", "UTF-8"),
        (b"include t.slt\n", "includes itself"),
        (b"\ninclude missing\n", "t.slt:2: cannot read"),
        (b"onlyif other\nhalt\n", "t.slt:2: skipif and onlyif"),
        (b"hash-threshold 8\n", "no tolerance"),
        (b"control resultmode valuewise\n", "a row on each line"),
    ] {
        assert_reported(&test(text, &[]), &[cause]);
    }
    assert_reported(
        &run(&["test", "nowhere.slt", "examples/models.slt"]),
        &["cannot read nowhere.slt", "4 passed"],
    );
}

#[test]
fn a_gpu_that_is_asked_for_must_be_used() {
    assert_reported(&run(&["test", "examples/models.slt", "--device", "cuda"]), &["gpu_fallback"]);
    run(&["test", "examples/models.slt", "--device", "tpu"]).assert_failure(1, "auto, cpu, cuda or cuda:N");
}
