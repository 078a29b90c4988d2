//! `--set`, `\set` and `$name`.

use crate::harness::{run, run_piped};

#[test]
fn a_value_is_one_literal() {
    for value in ["x'; DROP TABLE t; --", "$other", r"back\slash", "007", "a=b", ""] {
        let assignment = format!("v={value}");
        let printed = run(&[
            "-q",
            "--format",
            "nd-json",
            "--set",
            &assignment,
            "-c",
            "SELECT $v AS a, '$v' AS b -- $unset",
        ]);
        assert_eq!(printed.success(), format!("{{\"a\":{value:?},\"b\":\"$v\"}}\n"));
    }
}

#[test]
fn a_value_may_be_a_model_a_table_a_day_or_a_number() {
    let sql = "SELECT count(*) AS n FROM (SELECT * FROM predict_table($model, $rows) ORDER BY id LIMIT $n)
               WHERE id >= $least AND predicted_value > $floor AND DATE '2026-03-02' > $day";
    let values = [
        "model=models/diabetes_xgboost.json",
        "rows=models/data/diabetes.parquet",
        "n=12",
        "least=9",
        "floor=9.5",
        "day=2026-03-01",
    ];
    let mut arguments = vec!["-q", "--format", "csv", "-c", sql];
    arguments.extend(values.iter().flat_map(|value| ["--set", value]));
    assert_eq!(run(&arguments).success(), "n\n3\n");
}

#[test]
fn a_script_sets_and_unsets() {
    let script = b"\\set who 'it''s'\nSELECT $who AS a;\n\\set who two words\nSELECT '\n\\set who no\n' = $who OR $who = 'two words' AS a;\n\\unset who\nSELECT $who;";
    let ran = run_piped(script);
    assert_eq!(ran.stdout, "a\nit's\na\ntrue\n");
    ran.assert_failure(1, "$who has no value; give it one with --set who=VALUE");
}

#[test]
fn a_bad_name_is_refused() {
    run(&["--set", "1=x"]).assert_failure(2, "does not start with a digit");
    run(&["--set", "day"]).assert_failure(2, "expected NAME=VALUE");
}
