//! Contexts that share an engine share nothing that they could not read themselves.

use std::sync::Arc;

use datafusion::prelude::{SessionContext, lit};
use datafusion_predict::{Engine, ErrorKind, expr_fn};

use crate::support::fixtures::{self, scaled_sum};
use crate::support::session::cells;
use crate::support::tenant::{Tenant, URL};

async fn two_tenants(engine: &Engine) -> [Tenant; 2] {
    [
        Tenant::with_model(engine, scaled_sum(1, 2.0)).await,
        Tenant::with_model(engine, scaled_sum(2, 3.0)).await,
    ]
}

#[tokio::test(flavor = "multi_thread")]
async fn each_tenant_has_its_own_model_at_one_url_loaded_once() {
    let [a, b] = two_tenants(&Engine::new()).await;
    for _ in 0..20 {
        let (first, second) =
            tokio::join!(a.rows("SELECT predict('$M', 10)"), b.rows("SELECT predict('$M', 10, 10)"));
        assert_eq!([first, second], [["[20.0]"], ["[60.0]"]]);
    }
    for tenant in [a, b] {
        assert_eq!(
            tenant.rows("SELECT model, loads, rows_scored FROM predict_models()").await,
            [format!("{URL} 1 20")]
        );
    }
}

#[tokio::test]
async fn an_expression_takes_the_model_of_the_context_that_runs_it() {
    let engine = Engine::new();
    let [a, b] = two_tenants(&engine).await;
    let run = async |tenant: &Tenant, call| {
        Ok::<_, datafusion::error::DataFusionError>(cells(
            &tenant.ctx.read_empty()?.select([call])?.collect().await?,
        ))
    };
    let value = expr_fn::predict_value(&engine, URL, [lit(10)]);
    assert_eq!(run(&a, value.clone()).await.unwrap(), [["20.0"]]);
    assert!(run(&b, value.clone()).await.unwrap_err().to_string().contains("takes 2 features"));
    assert!(run(&Tenant::new(&engine), value).await.unwrap_err().to_string().contains("not found"));

    // The type of this one depends on the model, and is needed before there is a context.
    let refusal = run(&a, expr_fn::predict(&engine, URL, [lit(10)])).await.unwrap_err();
    assert!(refusal.to_string().contains("engine.for_context(&ctx)"), "{refusal}");
    assert!(engine.preload(URL).unwrap_err().to_string().contains("different stores"));
    let outputs = expr_fn::predict(&engine.for_context(&a.ctx).unwrap(), URL, [lit(10)]);
    assert_eq!(run(&a, outputs).await.unwrap(), [["[20.0]"]]);
    assert!(Engine::new().for_context(&a.ctx).is_err());
}

#[tokio::test]
async fn a_version_is_no_key_to_another_tenants_model() {
    let engine = Engine::new();
    let (owner, other) = (Tenant::with_model(&engine, scaled_sum(1, 2.0)).await, Tenant::new(&engine));
    let version = &owner.rows("SELECT version FROM model_info('$M')").await[0];
    let pinned = format!("SELECT predict_value('$M#version={version}', 10)");
    assert_eq!(owner.rows(&pinned).await, ["20.0"]);
    assert_eq!(other.error_kind(&pinned).await, ErrorKind::NotFound);
    assert_eq!(other.rows("SELECT count(*) FROM predict_models()").await, ["0"]);
}

#[tokio::test]
async fn a_bare_function_does_not_reach_a_contexts_store() {
    let engine = Engine::new();
    let _owner = Tenant::with_model(&engine, scaled_sum(1, 2.0)).await;
    let bare = Tenant { ctx: SessionContext::new(), store: Arc::default() };
    engine.scalar_functions().into_iter().for_each(|own| bare.ctx.register_udf(Arc::unwrap_or_clone(own)));
    assert_eq!(bare.error_kind("SELECT predict_value('$M', 10)").await, ErrorKind::Options);
}

#[tokio::test]
async fn a_context_is_confined_on_its_own_and_within_its_engine() {
    let (own, others, outside) = (fixtures::models(), fixtures::models(), fixtures::models());
    let [own, others, outside] = [&own, &others, &outside].map(|folder| folder.path().to_str().unwrap());
    let engine = Engine::builder().confine_to([own, others]).build().unwrap();
    let (free, confined) = (Tenant::new(&engine), Tenant::new(&engine.confined_to([own, outside]).unwrap()));
    let call = |folder: &str| format!("SELECT predict_value('{folder}/sum', 1, 0, 0)");
    assert_eq!([free.rows(&call(own)).await, free.rows(&call(others)).await], [["1.5"]; 2]);
    assert_eq!(confined.rows(&call(own)).await, ["1.5"]);
    for folder in [others, outside] {
        assert_eq!(confined.error_kind(&call(folder)).await, ErrorKind::Denied);
    }
    assert_eq!(confined.rows("SELECT model, loads FROM predict_models()").await, [format!("{own}/sum 1")]);
    let by_program = expr_fn::predict_value(&engine, &format!("{others}/sum"), [lit(1), lit(0), lit(0)]);
    let refusal =
        confined.ctx.read_empty().unwrap().select([by_program]).unwrap().collect().await.unwrap_err();
    assert!(refusal.to_string().contains("confined"), "{refusal}");
}

#[cfg(unix)]
#[tokio::test]
async fn a_version_does_not_lead_past_a_link_out_of_the_confinement() {
    let (inside, outside) = (tempfile::tempdir().unwrap(), fixtures::models());
    std::os::unix::fs::symlink(outside.path().join("sum"), inside.path().join("model.safetensors")).unwrap();
    let (engine, folder) = (Engine::new(), inside.path().to_str().unwrap());
    let pinned =
        format!("SELECT predict_value('{folder}#version={}', 1, 0, 0)", engine.preload(folder).unwrap());
    assert_eq!(Tenant::new(&engine).rows(&pinned).await, ["1.5"]);
    assert_eq!(
        Tenant::new(&engine.confined_to([folder]).unwrap()).error_kind(&pinned).await,
        ErrorKind::Denied
    );
}

#[tokio::test]
async fn sizes_from_the_builder_cannot_be_set() {
    let engine = Engine::builder().model_cache_size(1 << 20).gpu_memory_limit(1 << 30).build().unwrap();
    let [a, b] = two_tenants(&engine).await;
    a.rows("SELECT predict('$M', 10)").await;
    for (setting, size) in [("model_cache_size", "1M"), ("gpu_memory_limit", "1G")] {
        let refusal = b.try_rows(&format!("SET predict.{setting} = '0'")).await.unwrap_err().to_string();
        assert!(refusal.ends_with(&format!("fixed predict.{setting} at {size}")), "{refusal}");
    }
    b.rows("SELECT predict('$M', 10, 10)").await;
    assert_eq!(a.rows("SELECT loads, evictions FROM predict_models()").await, ["1 0"]);
}

#[tokio::test]
async fn a_registered_model_is_the_engines_or_one_contexts() {
    let engine = Engine::new();
    let [a, b] = two_tenants(&engine).await;
    let (call, own) = ("SELECT predict_value('registered://risk', 10)", engine.for_context(&a.ctx).unwrap());
    own.register_model("risk", scaled_sum(1, 5.0)).unwrap();
    assert_eq!(a.rows(call).await, ["50.0"]);
    assert_eq!(b.error_kind(call).await, ErrorKind::NotFound);
    engine.register_model("risk", scaled_sum(1, 7.0)).unwrap();
    assert_eq!([a.rows(call).await, b.rows(call).await], [["50.0"], ["70.0"]]);
    assert_eq!(b.rows("SELECT count(*) FROM predict_models()").await, ["1"]);
    assert!(own.unregister_model("risk").unwrap());
    assert_eq!(a.rows(call).await, ["70.0"]);

    let confined = |prefix| Tenant::new(&engine.confined_to([prefix]).unwrap());
    assert_eq!(confined("registered://other").error_kind(call).await, ErrorKind::Denied);
    for prefix in ["registered://risk", "registered://"] {
        assert_eq!(confined(prefix).rows(call).await, ["70.0"]);
    }
}
