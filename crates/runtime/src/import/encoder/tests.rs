//! Which files are asked for, and in what order. Each may be a request to a server.

use std::collections::BTreeSet;
use std::path::Path;

use super::gather;
use crate::base::{ErrorKind, Result, error};

/// The names asked for, when `config.json` has one piece of its text replaced.
fn asks(folder: &str, (old, new): (&str, &str)) -> (Vec<String>, Result<usize>) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../models").join(folder);
    let mut asked = Vec::new();
    let files = gather(
        &mut |name| {
            asked.push(name.to_owned());
            let bytes = std::fs::read(folder.join(name)).ok();
            Ok(bytes.map(|bytes| match name {
                "config.json" => String::from_utf8(bytes).unwrap().replace(old, new).into_bytes(),
                _ => bytes,
            }))
        },
        true,
    );
    (asked, files.map(|files| files.len()))
}

#[test]
fn each_file_is_asked_for_once_and_the_weights_last() {
    let (asked, files) = asks("tiny_encoder", ("", ""));
    let distinct: BTreeSet<&String> = asked.iter().collect();
    assert_eq!(distinct.len(), asked.len(), "{asked:?}");
    assert_eq!(asked[asked.len() - 2..], ["tokenizer.json", "model.safetensors"]);
    assert!(files.is_ok());
}

#[test]
fn an_unsupported_architecture_costs_only_settings() {
    let (asked, files) = asks("tiny_encoder", ("\"bert\"", "\"t5\""));
    assert!(files.unwrap_err().to_string().contains("'t5'"));
    assert!(asked.iter().all(|name| name.contains("config") || name == "modules.json"), "{asked:?}");
}

#[test]
fn a_failed_read_is_not_taken_for_a_missing_file() {
    let error = gather(&mut |_| Err(error!(Io, "refused")), false).unwrap_err();
    assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::Io, "refused"));
}
