//! Vector indexes in someone else's context, against DataFusion's own `array_distance`.

use std::sync::Arc;

use object_store::memory::InMemory;
use object_store::{ObjectStoreExt, PutPayload};

use crate::support::session::Session;

/// It has 2,000 rows of four values.
const TABLE: &[u8] = include_bytes!("indexes/docs.parquet");
const VERSION_1: &[u8] = include_bytes!("indexes/version-1.ivf");

/// The store numbers its files from 0, so the table's file has the same tag in every run.
async fn with_table() -> (Session, Arc<InMemory>) {
    let (session, store) = (Session::on("cpu").await, Arc::new(InMemory::new()));
    store.put(&"docs/a.parquet".into(), PutPayload::from_static(TABLE)).await.unwrap();
    session.ctx.register_object_store(&"memory://team".parse().unwrap(), Arc::clone(&store) as _);
    session.run("CREATE EXTERNAL TABLE docs STORED AS PARQUET LOCATION 'memory://team/docs/'").await;
    session.set("predict.recall", 0.99).await;
    (session, store)
}

async fn assert_searches_by_index(session: &Session) {
    let mut found = 0;
    for step in 0..20 {
        let query = format!("[{:?}, 0.5, -0.25, {:?}]", f64::from(step) / 10.0 - 1.0, f64::from(step % 3));
        let nearest = |distance| format!("SELECT id FROM docs ORDER BY {distance}(v, {query}) LIMIT 5");
        let (outcome, expected) =
            (session.run(&nearest("l2_distance")).await, session.rows(&nearest("array_distance")).await);
        assert!((5..50).contains(&outcome.metric("vectors_read")), "{}", outcome.explained());
        assert!((1..30).contains(&outcome.metric("lists_scanned")));
        found += outcome.rows().iter().filter(|id| expected.contains(id)).count();
    }
    assert!(found >= 98, "{found}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_host_makes_and_drops_an_index() {
    let (session, _) = with_table().await;
    for _ in 0..2 {
        session.engine.create_index(&session.ctx, "by_v", "docs", "v").await.unwrap();
    }
    assert_eq!(
        session.rows("SELECT name, files, stale_files, rows FROM predict_indexes()").await,
        ["by_v 1 0 2000"]
    );
    assert_searches_by_index(&session).await;

    assert!(session.engine.drop_index(&session.ctx, "by_v", "docs").await.unwrap());
    assert!(!session.engine.drop_index(&session.ctx, "by_v", "docs").await.unwrap());
    let exact = session.run("SELECT id FROM docs ORDER BY l2_distance(v, [0, 0, 0, 0]) LIMIT 5").await;
    assert_eq!(exact.count("IndexScanExec"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_of_version_1_opens() {
    let (session, store) = with_table().await;
    store.put(&"docs/_indexes/by_v.0.ivf".into(), PutPayload::from_static(VERSION_1)).await.unwrap();
    assert_searches_by_index(&session).await;
}
