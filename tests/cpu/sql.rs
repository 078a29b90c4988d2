use std::sync::Arc;

use crate::support::random::compare_with_stock;
use crate::support::session::Session;
use crate::support::slt;

#[tokio::test(flavor = "multi_thread")]
async fn sqllogictests() {
    for file in [slt::files(""), slt::files("cpu")].concat() {
        slt::run_file(&file, &Arc::new(Session::on("cpu").await), |_, _| {}).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn random_queries_agree_with_stock_datafusion() {
    let session = Session::on("cpu").await;
    let mut rows_in_operators = 0;
    for seed in 0..25 {
        let outcomes = compare_with_stock(&session, seed).await;
        rows_in_operators += outcomes.iter().map(|outcome| outcome.metric("cpu_rows")).sum::<usize>();
    }
    assert!(rows_in_operators > 10_000, "PredictExec saw only {rows_in_operators} rows");
}
