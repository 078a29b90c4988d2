//! Pages that are unusual or damaged.

use std::fs;
use std::sync::Arc;

use datafusion::parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};
use datafusion::parquet::file::properties::WriterProperties;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use rand::prelude::*;

use super::files::{self, RawPage, Shape};
use super::{DECODED, DISTANCE, both_ways};
use crate::support::session::Session;

#[tokio::test]
async fn a_row_may_span_pages() {
    let session = Session::on("cpu").await;
    let pages: [RawPage; 6] = [
        (&[0, 1, 0], &[3, 3, 3], &[1.0, 2.0, 3.0]),
        (&[1], &[3], &[4.0]),
        (&[], &[], &[]),
        (&[1, 0, 0, 0], &[3, 0, 1, 2], &[12.0]),
        (&[1, 0], &[3, 3], &[6.0, 7.0]),
        (&[1], &[3], &[1.0]),
    ];
    files::write_pages(&session.folder.path().join("t.parquet"), 6, &pages);
    for batch_size in 1..=6 {
        session.set("datafusion.execution.batch_size", batch_size).await;
        let sql = "SELECT v, l2_distance(v[1:1], [0.0]) FROM '$TMP/t.parquet' WHERE cardinality(v) > 0";
        let outcome = session.run(sql).await;
        let mut rows = outcome.rows();
        rows.sort();
        assert_eq!(rows, ["[1.0, 2.0] 1.0", "[3.0, 4.0, 12.0] 3.0", "[7.0, 1.0] 7.0", "[NULL, 6.0] NULL"]);
        assert_eq!(outcome.metric(DECODED), 6);
    }
}

#[tokio::test]
async fn pages_that_contradict_themselves_are_errors() {
    let session = Session::on("cpu").await;
    let cases: [(RawPage, &str); 10] = [
        ((&[1, 0, 0], &[3, 3, 3], &[1.0; 3]), "do not describe lists"),
        ((&[0, 1, 0], &[0, 3, 3], &[1.0; 2]), "do not describe lists"),
        ((&[0, 1, 0], &[3, 1, 3], &[1.0; 2]), "do not describe lists"),
        ((&[0, 0], &[3, 4], &[1.0; 2]), "do not describe lists"),
        ((&[0, 2, 0], &[3, 3, 3], &[1.0; 3]), "level is too high"),
        ((&[0, 0], &[3], &[1.0; 2]), "too few levels"),
        ((&[0, 0], &[3, 3], &[1.0]), "too short"),
        ((&[0, 0], &[2, 3], &[1.0; 2]), "more values than"),
        ((&[0, 0, 0], &[3, 3, 3], &[1.0; 3]), "as many rows"),
        ((&[0, 1], &[3, 3], &[1.0; 2]), "as many rows"),
    ];
    for (case, (page, problem)) in cases.into_iter().enumerate() {
        files::write_pages(&session.folder.path().join(format!("{case}.parquet")), 2, &[page]);
        let message = session.error(&format!("SELECT inner_product(v, v) FROM '$TMP/{case}.parquet'")).await;
        assert!(
            message.contains(problem) && message.contains(&format!("{case}.parquet")),
            "{case}: {message}"
        );
    }
}

#[tokio::test]
async fn a_page_index_past_the_end_of_the_file_is_not_read() {
    let session = Session::on("cpu").await;
    let path = session.folder.path().join("t.parquet");
    let table = files::table(&mut StdRng::seed_from_u64(0), 0..5, &Shape::regular(3));
    files::write(&path, &table, WriterProperties::builder());

    let mut bytes = fs::read(&path).unwrap();
    let footer = u32::from_le_bytes(*bytes[bytes.len() - 8..].first_chunk().unwrap()) as usize + 8;
    let mut metadata = ParquetMetaDataReader::new()
        .parse_and_finish(&fs::File::open(&path).unwrap())
        .unwrap()
        .into_builder();
    let mut groups = metadata.take_row_groups();
    let column = &mut groups[0].columns_mut()[0];
    *column = column.clone().into_builder().set_offset_index_length(Some(1 << 20)).build().unwrap();
    bytes.truncate(bytes.len() - footer);
    ParquetMetaDataWriter::new(&mut bytes, &metadata.set_row_groups(groups).build()).finish().unwrap();
    // As S3 does, and a disk does not, it answers a range that is too long with what there is.
    let store = Arc::new(InMemory::new());
    store.put(&"t.parquet".into(), bytes.into()).await.unwrap();
    session.ctx.register_object_store(&"memory://files".parse().unwrap(), store);

    // DataFusion would read the index for its cache and for the statistics, but has no use for it with this filter.
    session.set("datafusion.runtime.metadata_cache_limit", "0K").await;
    session.set("datafusion.execution.collect_statistics", false).await;
    session
        .run("CREATE EXTERNAL TABLE t (v FLOAT[], id BIGINT) STORED AS PARQUET LOCATION 'memory://files/t.parquet'")
        .await;
    let outcome = session.run("SELECT id, l2_distance(v, v) FROM t WHERE id >= 0 ORDER BY id").await;
    assert_eq!(outcome.rows(), ["0 0.0", "1 0.0", "2 0.0", "3 0.0", "4 0.0"]);
    assert_eq!(outcome.metric(DECODED), 5);
}

/// Parquet has no checksum by default, so damage to a value goes unseen by any reader.
#[tokio::test]
async fn damage_is_an_error_or_harmless_or_unseen_by_the_stock_reader_too() {
    let session = Session::on("cpu").await;
    let (mut failed, mut read) = (0, 0);
    for seed in 0..300 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let path = session.folder.path().join(format!("{seed}.parquet"));
        let shape = Shape { width: 3, ..Shape::random(rng) };
        files::write(&path, &files::table(rng, 0..30, &shape), files::random_properties(rng));
        let metadata =
            ParquetMetaDataReader::new().parse_and_finish(&fs::File::open(&path).unwrap()).unwrap();
        let (start, length) = metadata.row_group(0).column(0).byte_range();
        let mut bytes = fs::read(&path).unwrap();
        bytes[rng.random_range(start..start + length.min(80)) as usize] ^= 1 << rng.random_range(0..8);
        fs::write(path.with_extension("damaged.parquet"), bytes).unwrap();

        let select = |name: &str| format!("SELECT v, {DISTANCE} FROM '$TMP/{seed}.{name}' ORDER BY id");
        match session.try_run(&select("damaged.parquet")).await {
            Ok(outcome) => {
                assert_eq!(outcome.metric(DECODED), 60, "{seed}");
                if outcome.rows() != session.rows(&select("parquet")).await {
                    both_ways(&session, &select("damaged.parquet")).await;
                }
                read += 1;
            }
            Err(error) => {
                assert!(error.to_string().contains("reading v from"), "{seed}: {error}");
                failed += 1;
            }
        }
    }
    assert!(failed > 30 && read > 30, "{failed} failed and {read} were read");
}
