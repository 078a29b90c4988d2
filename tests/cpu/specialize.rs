//! Conditions cut the branches of trees, and the columns that are left unused are not read.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::rewrites::rewritten;
use crate::support::session::Session;

const STUMP: &str = "predict_value('models/trees/xgboost-3.2/stump.json', x)";

/// The stump is `x < 0.671 ? 10 : 20` in f32, and a missing value gives 10.
#[tokio::test(flavor = "multi_thread")]
async fn a_branch_goes_only_if_neither_nan_nor_rounding_can_reach_it() {
    let session = Session::on("cpu").await;
    let values =
        "(0.0), (0.67099999), (0.6709999), (0.671), (5.0), ('NaN'::DOUBLE), (-'NaN'::DOUBLE), (NULL)";
    session.run(&format!("CREATE TABLE t (x DOUBLE) AS VALUES {values}")).await;
    for (condition, results, is_cut) in [
        ("x > 1", "10.0 20.0", false),
        ("x > 1 AND x < 9", "20.0", true),
        ("x < 0.5", "10.0", true),
        ("x < 0.671", "10.0 20.0", false),
        ("x = 0.67099999", "20.0", true),
        ("x IS NULL OR x = 0", "10.0", true),
    ] {
        let (outcome, _) =
            rewritten(&session, &format!("SELECT DISTINCT {STUMP} FROM t WHERE {condition} ORDER BY 1"))
                .await;
        assert_eq!(outcome.rows().join(" "), results, "{condition}");
        assert_eq!(
            outcome.explained().contains("0 of 1 splits"),
            is_cut,
            "{condition}\n{}",
            outcome.explained()
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn bounds_on_a_cast_column_or_on_a_folder_cut_branches_too() {
    let session = Session::on("cpu").await;
    session.run("CREATE TABLE t AS SELECT value AS id, (value / 2.0)::FLOAT AS x FROM range(9)").await;
    session
        .run("COPY (SELECT id, id % 3 AS x FROM t) TO '$TMP/parts/' STORED AS PARQUET PARTITIONED BY (x)")
        .await;
    session.run("CREATE EXTERNAL TABLE parts (id BIGINT, x INT) STORED AS PARQUET PARTITIONED BY (x) LOCATION '$TMP/parts/'").await;
    for source in ["t WHERE x BETWEEN 1.1 AND 2.6", "parts WHERE x = 2"] {
        let (outcome, _) = rewritten(&session, &format!("SELECT {STUMP} FROM {source}")).await;
        assert_eq!(outcome.rows(), ["20.0"; 3]);
        assert!(outcome.explained().contains("0 of 1 splits"), "{}", outcome.explained());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn columns_that_no_remaining_split_tests_are_not_read() {
    let session = Session::on("cpu").await;
    let columns_read = async |condition: &str| {
        let sql = format!(
            "SELECT predicted_value, prediction FROM predict_table('models/diabetes_xgboost.json', (SELECT * FROM 'models/data/diabetes.parquet'))
             WHERE {condition}"
        );
        let (outcome, scored) = rewritten(&session, &sql).await;
        assert!(scored > 0, "{condition}");
        outcome.operators().last().unwrap().schema().fields().len()
    };
    let model = std::fs::read_to_string("models/diabetes_xgboost.json").unwrap();
    let model: serde_json::Value = serde_json::from_str(&model).unwrap();
    let mut tested = std::collections::BTreeSet::new();
    for tree in model["learner"]["gradient_booster"]["model"]["trees"].as_array().unwrap() {
        let [features, children] =
            ["split_indices", "left_children"].map(|key| tree[key].as_array().unwrap());
        tested.extend(
            features.iter().zip(children).filter(|(_, child)| **child != -1).map(|(at, _)| at.as_u64()),
        );
    }
    assert_eq!(columns_read("true").await, tested.len());
    // The one split on `sex` is below `bmi < 25.7`.
    assert_eq!(columns_read("bmi BETWEEN 26 AND 40").await, tested.len() - 1);
}

/// Numbers on and beside the models' thresholds come from the grid of hundredths that they were trained on.
#[tokio::test(flavor = "multi_thread")]
async fn random_conditions_keep_the_answer() {
    let (session, rng) = (Session::on("cpu").await, &mut StdRng::seed_from_u64(7));
    let number = |rng: &mut StdRng| match rng.random_range(0..12) {
        0 => "NULL".to_owned(),
        1 => "'NaN'".to_owned(),
        2 => "0".to_owned(),
        _ => format!("{}", f64::from(rng.random_range(-250..250)) / 100.0),
    };
    let towns = ["'Paris'", "'Bern'", "'Oslo'", "NULL"];
    let row = |rng: &mut StdRng| {
        let (town, shop, whole) =
            (towns.choose(rng).unwrap(), [30, -7].choose(rng).unwrap(), rng.random_range(-3..4));
        format!("({}::DOUBLE, {}::FLOAT, {whole}, {town}, {shop})", number(rng), number(rng))
    };
    let rows: Vec<String> = (0..150).map(|_| row(rng)).collect();
    session
        .run(&format!("CREATE TABLE t AS SELECT * FROM (VALUES {}) t(x, y, n, town, shop)", rows.join(", ")))
        .await;

    let named = ["trees/xgboost-3.2/named.json", "trees/lightgbm-4.7/named.txt"]
        .map(|model| (model, "x, town, shop".to_owned()));
    let mut calls = named.to_vec();
    for model in [
        "trees/xgboost-3.2/multi_softprob.json",
        "trees/xgboost-3.2/sentinel.json#missing=0",
        "trees/xgboost-3.2/partition.json",
        "trees/lightgbm-4.7/zero_as_missing.txt",
        "trees/lightgbm-4.7/no_missing.txt",
        "trees/lightgbm-4.7/codes.txt",
        "trees/lightgbm-4.7/large.txt",
        "onnx/forest_classes.onnx",
        "onnx/xgboost_binary.onnx",
    ] {
        let width = session.number(&format!("SELECT inputs FROM model_info('models/{model}')")).await;
        calls.push((model, ["x", "n", "y"].into_iter().cycle().take(width).collect::<Vec<_>>().join(", ")));
    }
    for (model, features) in calls {
        let mut cut = 0;
        for _ in 0..14 {
            let condition = |rng: &mut StdRng| {
                let (column, bound) =
                    (["x", "y", "n"].choose(rng).unwrap(), f64::from(rng.random_range(-4..5)) / 2.0);
                match rng.random_range(0..8) {
                    0 => format!("{column} BETWEEN {bound} AND {}", bound + 1.5),
                    1 => format!("({column} IS NULL OR {column} = {bound})"),
                    2 => format!("town IN ({}, 'Bern')", towns.choose(rng).unwrap()),
                    3 => "shop = 30".to_owned(),
                    _ => format!("{column} {} {bound}", ["<", "<=", ">", ">="].choose(rng).unwrap()),
                }
            };
            let sql = format!(
                "SELECT predict('models/{model}', {features}) FROM t WHERE {} AND {}",
                condition(rng),
                condition(rng)
            );
            cut += usize::from(rewritten(&session, &sql).await.0.explained().contains(" splits"));
        }
        assert!(cut > 0, "no query cut {model}");
    }
}
