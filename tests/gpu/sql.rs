use std::collections::BTreeMap;
use std::sync::Arc;

use crate::driver::{figure, on_any_gpu, strict_session};
use crate::support::random::compare_with_stock;
use crate::support::session::Outcome;
use crate::support::slt;

fn assert_on_gpu(sql: &str, outcome: &Outcome) {
    assert_eq!(outcome.count("PredictExec"), 0, "{sql}\n{}", outcome.explained());
    assert_eq!(outcome.metric("fallbacks"), 0, "{sql}");
    assert_eq!(outcome.metric("kernel_launches") > 0, outcome.metric("gpu_rows") > 0, "{sql}");
}

#[test]
fn sqllogictests() {
    on_any_gpu(async || {
        for file in [slt::files(""), slt::files("cuda")].concat() {
            let session = Arc::new(strict_session().await);
            slt::run_file(&file, &session, assert_on_gpu).await;
            assert!(figure(&session, "kernel_launches").await > 0, "no kernel ran for {}", file.display());
        }
    });
}

#[test]
fn random_queries_agree_with_stock_datafusion() {
    on_any_gpu(async || {
        let session = strict_session().await;
        // A comparison of strings has no kernel, and some of the queries have one.
        session.set("predict.gpu_fallback", true).await;
        let mut seen = BTreeMap::new();
        for seed in 100..130 {
            for outcome in compare_with_stock(&session, seed).await {
                assert_eq!(outcome.count("PredictExec"), 0, "{}", outcome.explained());
                for operator in ["GpuPredictExec", "GpuVectorDistanceExec", "GpuFilterExec", "GpuTopKExec"] {
                    let ran = outcome.count(operator) > 0 && outcome.metric("kernel_launches") > 0;
                    *seen.entry(operator).or_insert(0) += usize::from(ran);
                }
                let (on_gpu, on_cpu) = (outcome.metric("gpu_rows"), outcome.metric("cpu_rows"));
                *seen.entry("rows on the GPU").or_insert(0) += on_gpu;
                // Only a batch whose lists are all NULL is left to the CPU, and such a batch is tiny.
                assert!(on_cpu < 20, "{on_cpu} rows ran on the CPU:\n{}", outcome.explained());
            }
        }
        assert!(seen.values().all(|&count| count >= 20), "{seen:?}");
    });
}
