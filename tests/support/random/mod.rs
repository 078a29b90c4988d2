//! Seeded random queries, each checked against a DataFusion without the extension.
//!
//! There, every call is written out as arithmetic. The data and the models are chosen so that no step rounds, and
//! so the two must agree exactly.

mod queries;
pub mod search;
mod table;

use datafusion::prelude::{SessionConfig, SessionContext};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

pub use self::queries::{Check, Query};
use super::session::{Outcome, Session, cells};

const QUERIES_FOR_EACH_SEED: usize = 12;

/// Runs queries on one random table under random settings, and returns what they did.
pub async fn compare_with_stock(session: &Session, seed: u64) -> Vec<Outcome> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let stock = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    table::register(rng, session, &stock).await;
    session.set("datafusion.execution.target_partitions", rng.random_range(1..5)).await;
    session.set("datafusion.execution.batch_size", [16, 100, 8192].choose(rng).unwrap()).await;
    session.set("datafusion.execution.parquet.pushdown_filters", rng.random_bool(0.3)).await;
    session.set("datafusion.optimizer.repartition_file_min_size", 1).await;
    session.set("predict.optimize", rng.random_bool(0.8)).await;

    let mut outcomes = Vec::new();
    for _ in 0..QUERIES_FOR_EACH_SEED {
        outcomes.push(compare(session, &stock, &Query::random(rng), seed).await);
    }
    outcomes
}

/// Asserts that the two spellings of a query agree, and returns what ours did.
pub async fn compare(session: &Session, stock: &SessionContext, query: &Query, seed: u64) -> Outcome {
    let (ours, theirs) = (query.with_calls(), query.written_out());
    let expected = stock.sql(&theirs).await.unwrap_or_else(|error| panic!("{theirs}\n{error}"));
    let mut expected = cells(&expected.collect().await.unwrap());
    let outcome = session.run(&ours).await;
    let mut actual = cells(&outcome.batches);
    for rows in [&mut expected, &mut actual] {
        match query.check {
            Check::InOrder => {}
            Check::AnyOrder => rows.sort(),
            Check::Count => rows.iter_mut().for_each(Vec::clear),
        }
    }
    assert_eq!(actual, expected, "seed {seed}: {ours}\n{}", outcome.explained());
    outcome
}
