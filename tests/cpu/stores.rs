//! Models in object stores.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use datafusion::prelude::SessionContext;
use datafusion_predict::{Engine, Stores};
use object_store::ObjectStoreExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::memory::InMemory;
use object_store::path::Path;
use parking_lot::Mutex;
use url::Url;

use crate::server::{Fault, Reply, Server, scaling_model};
use crate::support::session::{Session, cells};

const SECRETS: [&str; 3] = ["AKIDOFTHETEST", "thesecretkey", "thesessiontoken"];
const QUERY: &str = "SELECT predict_value('s3://bucket/m', 3)";

fn s3(server: &Server) -> Stores {
    Stores::from_variables([
        ("AWS_ACCESS_KEY_ID", SECRETS[0]),
        ("AWS_SECRET_ACCESS_KEY", SECRETS[1]),
        ("AWS_SESSION_TOKEN", SECRETS[2]),
        ("AWS_REGION", "eu-west-1"),
        ("AWS_ENDPOINT", &server.url),
        ("AWS_ALLOW_HTTP", "true"),
    ])
}

async fn with_s3() -> (Server, Session) {
    let server = Server::start();
    let session = Session::with("cpu", |engine, _| engine.stores(s3(&server))).await;
    (server, session)
}

fn serve(server: &Server, factor: f32, outputs: usize) {
    server.answer(move |_| Reply::file(scaling_model(factor, outputs), &format!("{factor}x{outputs}")));
}

fn register_memory(ctx: &SessionContext) -> Arc<InMemory> {
    let store = Arc::new(InMemory::new());
    ctx.register_object_store(&Url::parse("mem://models").unwrap(), Arc::clone(&store) as _);
    store
}

/// A store that the program has built itself.
fn register_s3(session: &Session, server: &Server) -> Arc<AmazonS3> {
    let builder = AmazonS3Builder::new().with_access_key_id(SECRETS[0]).with_secret_access_key(SECRETS[1]);
    let builder = builder.with_region("eu-west-1").with_endpoint(&server.url).with_allow_http(true);
    let store = Arc::new(builder.with_bucket_name("bucket").build().unwrap());
    session.ctx.register_object_store(&Url::parse("s3://bucket").unwrap(), Arc::clone(&store) as _);
    store
}

async fn put(store: &InMemory, key: &str, content: Vec<u8>) {
    store.put(&Path::parse(key).unwrap(), content.into()).await.unwrap();
}

#[tokio::test]
async fn the_library_makes_no_request_unless_it_is_given_a_store() {
    let (server, session) = (Server::start(), Session::on("cpu").await);
    serve(&server, 2.0, 1);
    let sql = format!("SELECT predict_value('{}/m', 3)", server.url);
    session.assert_error(&sql, "no store is registered for http://127.0.0.1").await;
    session.assert_error("SELECT embed('hf://owner/name', 'text')", "the Hugging Face hub is off").await;
    assert!(server.requests().is_empty());

    let switched_on = Session::with("cpu", |engine, _| engine.stores(s3(&server))).await;
    assert_eq!(switched_on.rows(&sql).await, ["6.0"]);
}

#[tokio::test]
async fn a_registered_store_serves_files_and_folders_under_any_key() {
    let session = Session::on("cpu").await;
    let store = register_memory(&session.ctx);
    put(&store, "modèles d'été/50% #1", scaling_model(2.0, 1)).await;
    for url in ["mem://models/modèles d''été/50%25 %231", "mem://models/mod%C3%A8les%20d%27été/50% %231"]
    {
        assert_eq!(session.rows(&format!("SELECT predict_value('{url}', 3)")).await, ["6.0"]);
    }
    assert_eq!(session.rows("SELECT loads FROM predict_models()").await, ["1"]);
    session
        .assert_error("SELECT predict('mem://models/other', 3)", "mem://models/other: model not found")
        .await;

    put(&store, "folder/model.safetensors", scaling_model(5.0, 1)).await;
    assert_eq!(session.rows("SELECT predict_value('mem://models/folder', 3)").await, ["15.0"]);
}

#[tokio::test]
async fn external_weights_come_along() {
    let session = Session::on("cpu").await;
    let store = register_memory(&session.ctx);
    let fixture = |name| std::fs::read(format!("models/onnx/{name}")).unwrap();
    let version = |model| format!("SELECT version FROM model_info('{model}')");
    let (local, remote) = (version("models/onnx/external.onnx"), version("mem://models/a/m.onnx"));
    put(&store, "a/m.onnx", fixture("external.onnx")).await;
    session.assert_error(&remote, "mem://models/a/external.onnx.data was not found").await;

    let mut weights = fixture("external.onnx.data");
    put(&store, "a/external.onnx.data", weights.clone()).await;
    assert_eq!(session.rows(&remote).await, session.rows(&local).await);
    weights[0] ^= 1;
    put(&store, "a/external.onnx.data", weights).await;
    assert_ne!(session.rows(&remote).await, session.rows(&local).await);
}

#[tokio::test]
async fn contexts_that_share_an_engine_each_read_their_own_store() {
    let (engine, contexts) = (Engine::new(), [SessionContext::new(), SessionContext::new()]);
    for (ctx, factor) in contexts.iter().zip([2.0, 5.0]) {
        engine.register(ctx).unwrap();
        put(&register_memory(ctx), "m", scaling_model(factor, 1)).await;
    }
    for (ctx, expected) in contexts.iter().zip(["6.0", "15.0"]).cycle().take(4) {
        let frame = ctx.sql("SELECT predict_value('mem://models/m', 3)").await.unwrap();
        assert_eq!(cells(&frame.collect().await.unwrap()), [[expected]]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_is_read_again_only_when_its_etag_changes() {
    let (server, session) = with_s3().await;
    serve(&server, 2.0, 1);
    assert_eq!(session.rows(QUERY).await, ["6.0"]);
    assert_eq!(server.downloads(), ["/bucket/m"]);
    assert_eq!(session.rows(QUERY).await, ["6.0"]);
    let requests = server.requests();
    assert!(requests.len() <= 3 && requests.iter().all(|request| request.method == "HEAD"), "{requests:?}");
    assert!(requests[0].headers["authorization"].contains(SECRETS[0]));

    serve(&server, 5.0, 1);
    assert_eq!(session.rows(QUERY).await, ["15.0"]);
    serve(&server, 5.0, 2);
    assert_eq!(session.rows("SELECT predict('s3://bucket/m', 3)").await, ["[15.0, 15.0]"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_query_has_one_version_of_an_object_that_keeps_changing() {
    let (server, session) = with_s3().await;
    let requests = AtomicUsize::new(0);
    server.answer(move |_| {
        let factor = requests.fetch_add(1, Ordering::Relaxed);
        Reply::file(scaling_model(factor as f32, 1), &factor.to_string())
    });
    let sql = "SELECT count(DISTINCT p) FROM (
                 SELECT predict_value('s3://bucket/m', value) / value AS p FROM range(1, 20000)
                 UNION ALL SELECT predict('s3://bucket//m#device=cpu', 1)[1])";
    assert_eq!(session.number(sql).await, 1);
    let twice = "SELECT predict('s3://bucket/m', 1), predict('s3://bucket/m#output=exp', 1)";
    session.assert_error(twice, "changed while this query was being planned").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_download_names_its_url_and_cause_and_the_next_try_works() {
    let server = Server::start();
    let session =
        Session::with("cpu", |engine, _| engine.stores(s3(&server)).store_timeout(Duration::from_secs(4)))
            .await;
    let faulty = |fault| Reply { fault: Some(fault), ..Reply::file(scaling_model(7.0, 1), "faulty") };
    for (reply, cause) in [
        (Reply::status(404), "model not found"),
        (Reply::status(403), "access was refused: the server answered 403"),
        (Reply::status(503), "the server answered 503"),
        (faulty(Fault::Silent), "timed out"),
        (faulty(Fault::Stalls), "timed out"),
        (faulty(Fault::CutOff), "the download failed"),
    ] {
        server.answer(move |_| reply.clone());
        let message = session.error(QUERY).await;
        assert!(message.contains("s3://bucket/m: ") && message.contains(cause), "{cause}: {message}");
        assert!(server.requests().len() < 10);
        serve(&server, 2.0, 1);
        assert_eq!(session.rows(QUERY).await, ["6.0"]);
        server.requests();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_passing_failure_is_retried_and_progress_is_reported() {
    let (server, seen) = (Server::start(), Arc::new(Mutex::new(Vec::new())));
    let (shared, requests) = (Arc::clone(&seen), AtomicUsize::new(0));
    let session = Session::with("cpu", |engine, _| {
        engine
            .stores(s3(&server))
            .on_download(move |at| shared.lock().push((at.url.to_owned(), at.bytes, at.total_bytes)))
    });
    server.answer(move |_| match requests.fetch_add(1, Ordering::Relaxed) % 2 {
        0 => Reply::status(500),
        _ => Reply::file(scaling_model(2.0, 1), "1"),
    });
    assert_eq!(session.await.rows(QUERY).await, ["6.0"]);
    let size = scaling_model(2.0, 1).len() as u64;
    assert_eq!(seen.lock().last(), Some(&("s3://bucket/m".to_owned(), size, Some(size))));
}

#[tokio::test(flavor = "multi_thread")]
async fn credentials_are_never_shown() {
    let (server, session) = with_s3().await;
    serve(&server, 2.0, 1);
    let mut shown =
        session.rows("EXPLAIN VERBOSE SELECT predict('s3://bucket/m', value) FROM range(3)").await;
    shown.extend(session.rows("SELECT * FROM predict_models()").await);
    shown.push(format!("{:?} {:?}", s3(&server), session.ctx.state()));
    server.answer(|request| match request.method.as_str() {
        "HEAD" => Reply::file(Vec::new(), "new"),
        _ => Reply { body: format!("<Code>ExpiredToken</Code>{request:?}").into(), ..Reply::status(400) },
    });
    shown.push(session.error(QUERY).await);
    assert!(shown.last().unwrap().contains("400 Bad Request (ExpiredToken)"), "{:?}", shown.last());
    for url in
        [server.url.replace("//", "//me:thesecretkey@") + "/m", format!("{}/m?sig=thesecretkey", server.url)]
    {
        shown.push(
            session.error(&format!("EXPLAIN SELECT * FROM range(3) ORDER BY predict('{url}', value)")).await,
        );
    }
    for text in shown {
        assert!(!SECRETS.iter().any(|secret| text.contains(secret)), "{text}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_download_that_is_cut_off_is_resumed_but_never_spliced() {
    let (server, session) = (Server::start(), Session::on("cpu").await);
    register_s3(&session, &server);
    let sql = "SELECT min(p), max(p) FROM (SELECT unnest(predict('s3://bucket/m', 3)) AS p)";
    for honours_ranges in [false, true] {
        server.answer(move |request| {
            let whole = Reply::file(scaling_model(2.0, 1000), "1");
            let size = whole.body.len();
            match request.headers.contains_key("range") {
                false => Reply { fault: Some(Fault::CutOff), ..whole },
                true if honours_ranges => {
                    Reply { status: 206, body: whole.body[size / 2..].to_vec(), ..whole }
                        .with("content-range", &format!("bytes {}-{}/{size}", size / 2, size - 1))
                }
                true => whole,
            }
        });
        match honours_ranges {
            true => assert_eq!(session.rows(sql).await, ["6.0 6.0"]),
            false => session.assert_error(sql, "it was cut off, and the server cannot resume it").await,
        }
    }
}

/// Its idle connections belong to the very runtime that planning blocks.
#[tokio::test(flavor = "current_thread")]
async fn a_store_that_a_current_thread_runtime_has_used_does_not_hang_planning() {
    let (server, session) = (Server::start(), Session::on("cpu").await);
    serve(&server, 2.0, 1);
    let store = register_s3(&session, &server);
    let table = Path::from("table");
    futures::future::try_join_all((0..3).map(|_| store.head(&table))).await.unwrap();
    assert_eq!(session.rows(QUERY).await, ["6.0"]);
}

#[tokio::test]
async fn a_preloaded_version_needs_no_request() {
    let (server, session) = with_s3().await;
    serve(&server, 2.0, 1);
    let version = session.engine.preload_async("s3://bucket/m").await.unwrap();
    server.requests();
    let sql = format!("SELECT predict_value('s3://bucket/m#version={version}', 3)");
    assert_eq!(session.rows(&sql).await, ["6.0"]);
    assert!(server.requests().is_empty());
    assert!(session.engine.unload("s3://bucket/m").unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn google_and_azure_are_asked_in_their_own_ways() {
    let server = Server::start();
    serve(&server, 2.0, 1);
    let account = r#"{"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": true}"#;
    let stores = Stores::from_variables([
        ("GOOGLE_SERVICE_ACCOUNT_KEY", account),
        ("GOOGLE_BASE_URL", &server.url),
        ("GOOGLE_ALLOW_HTTP", "true"),
        ("AZURE_STORAGE_ACCOUNT_NAME", "account"),
        ("AZURE_STORAGE_SAS_KEY", "sig=signature"),
        ("AZURE_STORAGE_ENDPOINT", &server.url),
        ("AZURE_ALLOW_HTTP", "true"),
    ]);
    let session = Session::with("cpu", |engine, _| engine.stores(stores)).await;
    for (url, path) in [("gs://bucket/a b", "/bucket/a%20b"), ("az://box/a b", "/box/a%20b?sig=signature")] {
        assert_eq!(session.rows(&format!("SELECT predict_value('{url}', 3)")).await, ["6.0"]);
        assert_eq!(server.downloads(), [path]);
    }
    session.assert_error("SELECT predict('ftp://host/m', 3)", "there is no store for ftp://").await;
}
