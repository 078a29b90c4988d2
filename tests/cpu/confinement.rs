//! An engine that its program has confined to some prefixes.

use std::fs;

use datafusion_predict::{Engine, Stores};

use crate::server::{Reply, Server, scaling_model};
use crate::support::session::Session;

const REFUSAL: &str = "outside the places that the program has confined models to";

/// Confined to `$TMP/open`, which has a model `m`, as has `$TMP/open-not`.
async fn confined() -> Session {
    Session::with("cpu", |engine, folder| {
        for name in ["open", "open-not"] {
            fs::create_dir(folder.join(name)).unwrap();
            fs::write(folder.join(name).join("m"), scaling_model(2.0, 1)).unwrap();
        }
        engine.confine_to([folder.join("open").to_str().unwrap()])
    })
    .await
}

#[tokio::test]
async fn no_spelling_of_a_path_and_no_function_gets_out() {
    let session = confined().await;
    assert_eq!(session.rows("SELECT predict_value('$TMP/open/./m', 3)").await, ["6.0"]);
    session.assert_error("SELECT predict('$TMP/open/none', 3)", "model file not found").await;
    let version = &session.rows("SELECT version FROM predict_models()").await[0];
    for path in [
        "$TMP/open-not/m",
        "$TMP/open-not/none",
        "$TMP/open/../open-not/m",
        "file://$TMP/open/%2E%2E/open-not/m",
        &format!("$TMP/open-not/m#version={version}"),
        "models/iris.safetensors",
        "mem://models/m",
    ] {
        for sql in [
            "SELECT predict('PATH', 3)",
            "SELECT embed('PATH', 'text')",
            "SELECT * FROM model_info('PATH')",
            "SELECT * FROM predict_table('PATH', (SELECT 3))",
            "CREATE FUNCTION m() LANGUAGE model AS 'PATH'",
        ] {
            session.assert_error(&sql.replace("PATH", path), REFUSAL).await;
        }
    }
    assert!(session.engine.preload(&session.expand("$TMP/sum")).unwrap_err().to_string().contains(REFUSAL));
}

#[cfg(unix)]
#[tokio::test]
async fn a_link_counts_as_where_it_leads() {
    let session = confined().await;
    let link = |target: &str, name: &str| {
        let [target, name] = [target, name].map(|path| session.folder.path().join(path));
        fs::create_dir_all(name.parent().unwrap()).unwrap();
        let _ = fs::remove_file(&name);
        std::os::unix::fs::symlink(target, name).unwrap();
    };
    link("open/m", "open/current");
    assert_eq!(session.rows("SELECT predict_value('$TMP/open/current', 3)").await, ["6.0"]);

    link("open-not/m", "open/current");
    link("open-not", "open/door");
    link("open-not/m", "open/folder/model.safetensors");
    for path in ["current", "door/m", "door/none", "folder"] {
        session.assert_error(&format!("SELECT predict('$TMP/open/{path}', 3)"), REFUSAL).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_request_is_made_outside_a_url_prefix() {
    let (server, other) = (Server::start(), Server::start());
    server.answer(|request| match request.path.as_str() {
        "/open/m" => Reply::file(scaling_model(2.0, 1), "1"),
        _ => Reply::status(404),
    });
    let stores = Stores::from_variables([("HF_ENDPOINT", &other.url)]);
    let prefixes = [format!("{}/open", server.url), "hf://owner/name@v1".to_owned()];
    let session = Session::with("cpu", |engine, _| engine.stores(stores).confine_to(prefixes)).await;
    let call = |url: &str| format!("SELECT predict_value('{}', 3)", url.replace("HOST", &server.url));
    assert_eq!(session.rows(&call("HOST/open/m")).await, ["6.0"]);
    server.requests();

    let elsewhere = format!("{}/open/m", other.url);
    for url in ["HOST/open-not/m", "HOST/m", &elsewhere, "hf://owner/name", "hf://owner/other@v1", "$TMP/sum"]
    {
        session.assert_error(&call(url), REFUSAL).await;
    }
    for url in
        ["HOST/open/../m", "HOST/open/%2e%2e/m", "HOST/open/..%2Fm", r"HOST/open/..\m", "HOST/open/..;/m"]
    {
        session.assert_error(&call(url), "cannot contain '.' or '..'").await;
    }
    assert!(server.requests().is_empty() && other.requests().is_empty());
}

#[test]
fn a_prefix_must_be_a_folder_or_a_url_and_none_allows_nothing() {
    let error = Engine::builder().confine_to(["Cargo.toml"]).build().unwrap_err();
    assert!(error.to_string().contains("Cargo.toml is not a folder"), "{error}");
    let engine = Engine::builder().confine_to([""; 0]).build().unwrap();
    assert!(engine.preload("models/iris.safetensors").unwrap_err().to_string().contains(REFUSAL));
}
