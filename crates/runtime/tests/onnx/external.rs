//! Weights in a file beside the model.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use datafusion_predict_runtime::{ErrorKind, ModelCache};
use tempfile::TempDir;

use crate::support::{CASES, ROWS, assert_error, fixture, mismatch, open, score, spec};

const DATA: &str = "external.onnx.data";

/// A copy of the model in a folder within the temporary one, which calls its weights `location`.
fn copy(location: &str) -> (TempDir, PathBuf) {
    let root = tempfile::tempdir().unwrap();
    let model = root.path().join("inner/external.onnx");
    fs::create_dir(root.path().join("inner")).unwrap();
    let mut bytes = fs::read(fixture("external.onnx")).unwrap();
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(DATA.as_bytes()) {
            bytes[at..at + DATA.len()].copy_from_slice(location.as_bytes());
        }
    }
    fs::write(&model, bytes).unwrap();
    (root, model)
}

#[test]
fn they_are_part_of_the_version_and_their_replacement_is_noticed() {
    let ((_root, path), case) = (copy(DATA), &CASES["external"]);
    let (cache, weights) = (ModelCache::new(usize::MAX), fs::read(fixture(DATA)).unwrap());
    fs::write(path.with_file_name(DATA), &weights).unwrap();
    // The cache trusts the times of files only once they are some ticks old.
    std::thread::sleep(Duration::from_millis(50));
    let first = cache.current(&spec(&path, "")).unwrap();
    assert_eq!(mismatch(&score(&first, case, ROWS).unwrap(), &case.outputs[0].1), None);

    fs::write(path.with_file_name(DATA), vec![0; weights.len()]).unwrap();
    let second = cache.current(&spec(&path, "")).unwrap();
    assert_ne!(first.version(), second.version());
    assert!(mismatch(&score(&second, case, ROWS).unwrap(), &case.outputs[0].1).is_some());
}

#[test]
fn absent_or_short_weights_are_errors() {
    let (_root, path) = copy(DATA);
    assert_error(open(&path, ""), ErrorKind::NotFound, "keep it beside the model");
    fs::write(path.with_file_name(DATA), [0; 8]).unwrap();
    assert_error(open(&path, ""), ErrorKind::Format, "'external.onnx.data' is cut short");
}

#[test]
fn a_path_that_leaves_the_folder_is_refused() {
    for location in ["../ernal.onnx.data", "/xternal.onnx.data"] {
        let (root, path) = copy(location);
        fs::copy(fixture(DATA), root.path().join("ernal.onnx.data")).unwrap();
        assert_error(open(&path, ""), ErrorKind::Format, "outside the model's folder");
    }
}

#[cfg(unix)]
#[test]
fn a_link_is_followed_only_within_the_folder() {
    for (target, is_inside) in [("inner/real", true), ("real", false)] {
        let (root, path) = copy(DATA);
        fs::copy(fixture(DATA), root.path().join(target)).unwrap();
        std::os::unix::fs::symlink(root.path().join(target), path.with_file_name(DATA)).unwrap();
        match is_inside {
            true => assert_eq!(open(&path, "").unwrap().parameters(), 601),
            false => assert_error(open(&path, ""), ErrorKind::Format, "outside the model's folder"),
        }
    }
}
