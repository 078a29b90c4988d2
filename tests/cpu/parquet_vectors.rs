//! The fast reader of vectors gives what DataFusion's own Parquet reader gives.

mod corrupt;
mod files;

use std::fs;

use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::DataType;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::file::properties::WriterProperties;
use rand::prelude::*;

use self::files::{Kind, Shape, pick};
use crate::support::session::{Outcome, Session};

const DECODED: &str = "vectors_decoded";
const DISTANCE: &str = "l2_distance(w, [1.0, 2.0])";

/// Runs a query with the rewrites on and then off, and checks that the arrays are equal.
async fn both_ways(session: &Session, sql: &str) -> (Outcome, Outcome) {
    let fast = session.run(sql).await;
    session.set("predict.optimize", false).await;
    let stock = session.run(sql).await;
    session.set("predict.optimize", true).await;
    assert!(!stock.explained().contains("decode_vectors") && stock.metric(DECODED) == 0, "{sql}");
    let whole = |outcome: &Outcome| concat_batches(&outcome.plan.schema(), &outcome.batches).unwrap();
    assert!(whole(&fast) == whole(&stock), "{sql}\n{:?}\nbut stock:\n{:?}", whole(&fast), whole(&stock));
    (fast, stock)
}

#[tokio::test]
async fn random_queries_on_random_files() {
    let session = Session::on("cpu").await;
    session.set("datafusion.optimizer.repartition_file_min_size", 1).await;
    for seed in 0..80 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (shape, parts, share) = (Shape::random(rng), rng.random_range(1..=2), rng.random_range(1..500));
        for part in 0..parts {
            let path = session.folder.path().join(format!("{seed}/{part}.parquet"));
            let table = files::table(rng, part * share..(part + 1) * share, &shape);
            files::write(&path, &table, files::random_properties(rng));
        }
        session.set("datafusion.execution.batch_size", pick(rng, &[13, 100, 8192])).await;
        session.set("datafusion.execution.parquet.pushdown_filters", rng.random_bool(0.4)).await;
        session
            .run(&format!("CREATE EXTERNAL TABLE t{seed} STORED AS PARQUET LOCATION '$TMP/{seed}/'"))
            .await;

        let select = format!("SELECT id, v, {DISTANCE} AS d FROM t{seed}");
        let (all, _) = both_ways(&session, &format!("{select} ORDER BY id")).await;
        assert_eq!(all.metric(DECODED), (2 * parts * share) as usize, "{seed}: {shape:?}");
        assert!(all.explained().contains("decode_vectors=[v, w]"));

        let (a, b) = (rng.random_range(0..parts * share), rng.random_range(0..parts * share));
        let endings = [
            format!("WHERE id >= {a} ORDER BY id"),
            format!("WHERE id BETWEEN {a} AND {a} + 9 OR id = {b} OR id > {b} + 150 ORDER BY id"),
            format!("WHERE id % 41 = {a} % 41 ORDER BY id DESC"),
            format!("WHERE v IS NOT NULL OR id = {a} ORDER BY d, id LIMIT 20"),
            format!("ORDER BY id DESC LIMIT {a} + 1"),
            format!("WHERE id IN (SELECT * FROM unnest([{a}, {b}])) ORDER BY id"),
        ];
        for ending in endings.choose_multiple(rng, 2) {
            let (some, _) = both_ways(&session, &format!("{select} {ending}")).await;
            assert!(some.metric(DECODED) >= 2 * some.rows().len().max(1), "{seed}: {ending}");
        }
    }
}

#[tokio::test]
async fn files_of_other_writers() {
    let session = Session::on("cpu").await;
    let copy = "COPY (SELECT * FROM 'models/vectors/duckdb.parquet') TO '$TMP/datafusion.parquet'";
    session.run(copy).await;
    let committed = fs::read_dir("models/vectors").unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = committed.chain([session.folder.path().join("datafusion.parquet")]).collect();
    assert_eq!(paths.len(), 6);
    for path in paths {
        let select = format!("SELECT *, {DISTANCE} FROM '{}'", path.display());
        let (all, _) = both_ways(&session, &format!("{select} ORDER BY id")).await;
        assert_eq!(all.metric(DECODED), 3 * 200, "{select}");
        both_ways(&session, &format!("{select} WHERE id IN (3, 77, 78, 190) ORDER BY id")).await;
    }
}

#[tokio::test]
async fn a_large_row_group_is_fetched_in_pieces() {
    let session = Session::on("cpu").await;
    let shape = Shape { element: DataType::Float64, ..Shape::regular(100) };
    let table = files::table(&mut StdRng::seed_from_u64(0), 0..20_000, &shape);
    for (name, page_size) in [("small", 300_000), ("large", 5_000_000)] {
        let properties = WriterProperties::builder()
            .set_dictionary_enabled(false)
            .set_data_page_size_limit(page_size)
            .set_column_data_page_size_limit("id".into(), 1000);
        files::write(&session.folder.path().join(format!("{name}.parquet")), &table, properties);
        let sql = format!("SELECT v, {DISTANCE} FROM '$TMP/{name}.parquet' ORDER BY id");
        assert_eq!(both_ways(&session, &sql).await.0.metric(DECODED), 40_000);
    }

    let select = format!("SELECT v, {DISTANCE} FROM '$TMP/small.parquet'");
    session.set("datafusion.execution.target_partitions", 1).await;
    let (fast, _) = both_ways(&session, &format!("{select} LIMIT 3")).await;
    assert_eq!(fast.metric(DECODED), 6);
    assert!(fast.metric("bytes_scanned") < 9_000_000);

    let (fast, stock) = both_ways(&session, &format!("{select} WHERE id IN (5, 9000, 19999)")).await;
    assert!((6..8000).contains(&fast.metric(DECODED)));
    assert!(fast.metric("bytes_scanned") < (2 * stock.metric("bytes_scanned")).min(8_000_000));
}

#[tokio::test]
async fn each_file_goes_the_way_that_suits_it() {
    let session = Session::on("cpu").await;
    let (plain, usual) = (Shape::regular(4), WriterProperties::builder);
    let split = usual().set_dictionary_enabled(false).set_column_encoding(
        vec!["v".to_string(), "list".into(), "item".into()].into(),
        Encoding::BYTE_STREAM_SPLIT,
    );
    let cases = [
        (plain.clone(), usual(), true),
        (Shape { child: "element", null_elements: None, ..plain.clone() }, usual(), true),
        (Shape { element: DataType::Float64, ..plain.clone() }, usual(), false),
        (Shape { kind: Kind::Fixed, ..plain.clone() }, usual(), false),
        (plain.clone(), split, false),
    ];
    let rng = &mut StdRng::seed_from_u64(0);
    let path = |part: usize| session.folder.path().join(format!("t/part={part}/0.parquet"));
    for (part, (shape, properties, _)) in cases.iter().enumerate() {
        files::write(&path(part), &files::table(rng, 0..10, shape), properties.clone());
    }
    files::write(&path(cases.len()), &files::table(rng, 0..10, &plain).project(&[1, 2]).unwrap(), usual());
    let create = "CREATE EXTERNAL TABLE t (id BIGINT, w FLOAT[], v FLOAT[], part INT)
                  STORED AS PARQUET PARTITIONED BY (part) LOCATION '$TMP/t/'";
    session.run(create).await;

    let select = format!("SELECT *, {DISTANCE} FROM t");
    for (part, is_fast) in cases.iter().map(|case| case.2).chain([false]).enumerate() {
        let sql = format!("{select} WHERE part = {part} ORDER BY id");
        assert_eq!(both_ways(&session, &sql).await.0.metric(DECODED), if is_fast { 20 } else { 0 }, "{part}");
    }
    assert_eq!(both_ways(&session, &format!("{select} ORDER BY part, id")).await.0.metric(DECODED), 40);
}

#[tokio::test]
async fn which_queries_are_rewritten() {
    let session = Session::on("cpu").await;
    let distance = "l2_distance(features, [6.0, 3.0, 4.8, 1.8])";
    let cases = [
        ("predict_label('models/iris.safetensors', features)".to_string(), 150),
        (format!("{distance}, features[2]"), 150),
        (format!("CASE WHEN features[1] > 5 THEN {distance} END, file_row_index(), input_file_name()"), 150),
        (format!("CASE WHEN id > 5 THEN {distance} END"), 0),
        (format!("CASE WHEN input_file_name() > '' THEN {distance} END"), 0),
        ("features".to_string(), 0),
    ];
    session.set("datafusion.execution.target_partitions", 1).await;
    for (columns, decoded) in cases {
        let (fast, _) =
            both_ways(&session, &format!("SELECT id, {columns} FROM 'models/data/iris.parquet'")).await;
        assert_eq!(fast.metric(DECODED), decoded, "{}", fast.explained());
        assert_eq!(fast.explained().contains("decode_vectors=[features]"), decoded > 0);
    }
}
