//! The expected values are the libraries' own, from `models/expected`, or worked out by hand.

use crate::harness::{query, run};

/// Compares two CSV texts: numbers within a tolerance, the rest exactly.
#[track_caller]
fn assert_close(found: &str, expected: &str) {
    let cells = |text: &str| -> Vec<String> {
        text.split([',', '\n']).map(|cell| cell.trim_matches([' ', '"', '[', ']']).to_owned()).collect()
    };
    let same = |(a, b): (&String, &String)| match (a.parse::<f64>(), b.parse::<f64>()) {
        (Ok(a), Ok(b)) => (a - b).abs() < 2e-6,
        _ => a == b,
    };
    let (a, b) = (cells(found), cells(expected));
    assert!(a.len() == b.len() && a.iter().zip(&b).all(same), "found:\n{found}\nexpected:\n{expected}");
}

#[test]
fn the_quick_start_agrees_with_the_libraries() {
    let run = run(&["-q", "--format", "csv", "-f", "examples/quickstart.sql"]);
    assert_eq!(run.stderr, "");
    let output = run.success();
    let (scores, rest) = output.split_at(output.find("id,features,distance").unwrap());
    let (neighbours, info) = rest.split_at(rest.find("format,").unwrap());

    let expected = "
        SELECT id, outputs[1] AS risk FROM 'models/expected/scorer.parquet' ORDER BY risk DESC, id LIMIT 5;
        SELECT ['setosa', 'versicolor', 'virginica'][array_position(outputs, array_max(outputs))::BIGINT]
            AS species, count(*) AS flowers
        FROM 'models/expected/iris.parquet' GROUP BY species ORDER BY species;
        SELECT id, outputs AS probabilities
        FROM 'models/expected/iris.parquet' WHERE id IN (0, 70, 149) ORDER BY id;
        SELECT id, round(outputs[1]) AS predicted, target
        FROM 'models/expected/diabetes_xgboost.parquet' JOIN 'models/data/diabetes.parquet' USING (id)
        ORDER BY outputs[1] DESC, id LIMIT 3;";
    assert_close(scores, &query("csv", expected));

    // The square roots of 0.0025, 0.0325 and 0.0725.
    let nearest = "id,features,distance
        73,[6.1, 2.8, 4.7, 1.2],0.05
        63,[6.1, 2.9, 4.7, 1.4],0.18
        91,[6.1, 3.0, 4.6, 1.4],0.269\n";
    assert_close(neighbours, nearest);

    // 30-16-8-1 has 31 * 16 + 17 * 8 + 9 parameters.
    assert!(info.contains("\nsafetensors,") && info.contains(",641,"), "{info}");
}

#[test]
fn an_undeclared_network_is_refused_with_the_options_to_add() {
    let sql = |options: &str| {
        format!("SELECT predict('models/layouts/sequential.safetensors{options}', 1, 2, 3, 4, 5, 6)")
    };
    let reading = "#activation=relu&output=none";
    run(&["-c", &sql("")]).assert_failure(1, reading);
    let declared = run(&["-q", "-c", &sql(reading)]);
    assert_eq!(declared.stderr, "");
    declared.success();
}

#[test]
fn a_missing_model_is_named() {
    run(&["-c", "SELECT predict('missing.safetensors', 1.0)"]).assert_failure(1, "missing.safetensors");
}

#[test]
fn models_can_be_confined_to_folders() {
    let info = |model: &str| {
        let sql = format!("SELECT format FROM model_info('models/{model}')");
        run(&[
            "-q",
            "--format",
            "csv",
            "--models-from",
            "models/trees",
            "--models-from",
            "models/onnx",
            "-c",
            &sql,
        ])
    };
    assert_eq!(info("trees/lightgbm-4.7/stump.txt").success().to_lowercase(), "format\nlightgbm\n");
    info("iris.safetensors").assert_failure(1, "confined");
    run(&["--models-from", "nowhere", "-c", "SELECT 1"]).assert_failure(1, "nowhere is not a folder");
}
