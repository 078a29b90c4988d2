use std::fs;

use crate::harness::{run, run_piped};

#[test]
fn only_semicolons_outside_quotes_and_comments_end_a_statement() {
    let cases = [
        ("SELECT 'x;''y' AS a", "a\nx;'y\n"),
        ("SELECT 'x;\n-- y' AS a", "a\n\"x;\n-- y\"\n"),
        (r"SELECT 'x\' AS a", "a\nx\\\n"),
        (r"SELECT E'x\';''\\' AS a", "a\nx';'\\\n"),
        (r"SELECT CASE WHEN false THEN 'x' ELSE'\' END AS a", "a\n\\\n"),
        ("SELECT $$x;'$$ AS a, $t$;$$;$t$ AS b", "a,b\nx;',;$$;\n"),
        ("SELECT 1 AS \"é;'\", 2 AS `b;`", "é;',b;\n1,2\n"),
        ("SELECT 1 -- it's; here\n AS a", "a\n1\n"),
        ("/* a; /* b; */\n it's; */ SELECT /* ; */ 1 AS a", "a\n1\n"),
        ("PREPARE p(INT, INT) AS SELECT $1+$2 AS a; EXECUTE p(1, 2)", "a\n3\n"),
        (";; -- nothing\n", ""),
    ];
    for (sql, expected) in cases {
        let output = run_piped(format!("{sql}; SELECT 0 AS next -- the end").as_bytes()).success();
        assert_eq!(output, format!("{expected}next\n0\n"), "{sql}");
    }
}

#[test]
fn a_script_may_have_a_byte_order_mark_crlf_or_a_shebang() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("script.sql");
    for start in ["\u{feff}", "\u{feff}-- first; line\r\n", "#!/usr/bin/env -S dfpredict -f\n"] {
        fs::write(&path, format!("{start}SELECT 1\r\n  AS a;\r\nSELECT 2 AS b;\r\n-- done\r\n")).unwrap();
        assert_eq!(run(&["--format", "csv", "-f", path.to_str().unwrap()]).success(), "a\n1\nb\n2\n");
    }
}

#[test]
fn the_first_error_stops_the_run_and_names_its_line() {
    let cases = [
        ("SELEC 2", "SELEC"),
        ("SELECT * FROM missing", "missing"),
        ("SELECT 1 / value FROM range(1)", "Divide by zero"),
        ("SELECT 'unclosed", "Unterminated string"),
        ("/* unclosed", "multi-line comment"),
    ];
    for (sql, cause) in cases {
        let run = run_piped(format!("SELECT 1 AS a;\n\n-- next\n{sql};\nSELECT 3 AS c;").as_bytes());
        run.assert_failure(1, "error: <stdin>:4: ");
        run.assert_failure(1, cause);
        assert_eq!(run.stdout, "a\n1\n");
    }
}

#[test]
fn an_error_skips_the_later_commands() {
    let run = run(&["--format", "csv", "-c", "SELECT 1 AS a", "-c", "SELECT nope", "-c", "SELECT 3"]);
    run.assert_failure(1, "nope");
    assert_eq!(run.stdout, "a\n1\n");
}

#[test]
fn an_unreadable_script_is_named() {
    run(&["-f", "missing.sql"]).assert_failure(1, "cannot read missing.sql");
    run(&["-f", "models"]).assert_failure(1, "cannot read models");
    run_piped(b"\xff\xfeS\0").assert_failure(1, "UTF-8");
}

#[test]
fn empty_input_does_nothing() {
    assert_eq!(run_piped(b"").success(), "");
    assert_eq!(run(&["-c", ""]).success(), "");
}
