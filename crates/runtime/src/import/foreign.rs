//! Says what a file is when it is not a model that can be run.

use super::SUPPORTED;
use super::booster::contains;
use crate::base::{Error, error};

const SAVE_PYTORCH: &str = "save a Sequential with datafusion_predict.save_sequential(model, path), \
                            or export any network with torch.onnx.export";
const SAVE_SKLEARN: &str =
    "load it in Python, then run `import skops.io` and `skops.io.dump(model, \"model.skops\")`";
const SAVE_CATBOOST: &str = "save the CatBoost model with model.save_model(\"model.cbm\")";
const SAVE_KERAS: &str = "export a Keras model with model.export(path, format=\"onnx\")";
const SAVE_ANY: &str = "load it in Python, then save a booster with save_model(path), \
                        a scikit-learn model with skops.io.dump(model, path), or another model as ONNX";

/// Bytes that show which library wrote a pickle or a zip archive, each with the way to save that library's model.
/// A pickle names the module of each class in plain text, and an archive the first of its files.
const WRITERS: [(&[u8], &str); 10] = [
    (b"xgboost.", "save the XGBoost model with model.save_model(\"model.json\")"),
    (b"lightgbm.sklearn", "save the LightGBM model with model.booster_.save_model(\"model.txt\")"),
    (b"lightgbm.basic", "save the LightGBM booster with booster.save_model(\"model.txt\")"),
    (b"catboost.", SAVE_CATBOOST),
    (b"sklearn.", SAVE_SKLEARN),
    (b"keras.", SAVE_KERAS),
    (b"metadata.json", SAVE_KERAS),
    (b"torch.", SAVE_PYTORCH),
    (b"/data.pkl", SAVE_PYTORCH),
    // The number that `torch.save` began its files with before it wrote archives.
    (b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", SAVE_PYTORCH),
];

/// The advice for the library that is named first, which is that of the outermost object.
fn advice_for_writer(start: &[u8]) -> &'static str {
    let found = WRITERS.iter().filter_map(|&(mark, advice)| {
        Some((start.windows(mark.len()).position(|bytes| bytes == mark)?, advice))
    });
    found.min().map_or(SAVE_ANY, |(_, advice)| advice)
}

pub(super) fn describe(start: &[u8]) -> Error {
    let text = start.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(start).trim_ascii_start();
    let text = text[..text.len().min(64)].to_ascii_lowercase();
    let pickle =
        || ("a Python pickle, which is never loaded because it can run code", advice_for_writer(start));
    let compressed = |how: &str| {
        error!(
            Format,
            "not a model that can be run: the file is {how}-compressed; decompress it first. \
             If joblib wrote it, it is a pickle, which is never loaded: {SAVE_ANY}"
        )
    };
    let (what, advice) = match start {
        [] => return error!(Format, "the file is empty; save or download the model again"),
        _ if text.starts_with(b"version https://git-lfs") => {
            ("a Git LFS pointer", "run `git lfs pull` to fetch the real file")
        }
        _ if text.starts_with(b"<!doctype html") || text.starts_with(b"<html") => {
            ("an HTML page", "download the raw file instead of the page that shows it")
        }
        _ if text.starts_with(b"<") => ("an XML or HTML document", "download the model again"),
        [0x80, 2..=5, ..] => pickle(),
        _ if start.starts_with(b"ccopy_reg\n") => pickle(),
        [b'P', b'K', 3, 4, ..] => {
            ("a zip archive, which is never loaded because it may hold a pickle", advice_for_writer(start))
        }
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => ("UTF-16 text", "convert it to UTF-8"),
        [0x1F, 0x8B, ..] => return compressed("gzip"),
        [0x78, 0x01 | 0x5E | 0x9C | 0xDA, ..] => return compressed("zlib"),
        [b'B', b'Z', b'h', ..] => return compressed("bzip2"),
        [0xFD, b'7', b'z', b'X', b'Z', ..] => return compressed("xz"),
        [0x5D, 0, 0, ..] => return compressed("LZMA"),
        [0x04, 0x22, 0x4D, 0x18, ..] => return compressed("LZ4"),
        [b'P', b'A', b'R', b'1', ..] => {
            ("a Parquet table", "give the path of the model first, then the features")
        }
        [0x89, b'H', b'D', b'F', ..] => ("an HDF5 file", SAVE_KERAS),
        _ if text.starts_with(b"{")
            && [&b"\"features_info\""[..], b"\"ctr_data\""].iter().any(|key| contains(&text, key)) =>
        {
            ("in CatBoost's JSON format", SAVE_CATBOOST)
        }
        _ if text.starts_with(b"{") => ("a JSON document", SUPPORTED),
        _ if start.len() <= 8 => {
            return error!(
                Format,
                "the file is cut short at {} bytes; save or download it again",
                start.len()
            );
        }
        _ => ("of an unknown format", SUPPORTED),
    };
    error!(Format, "not a model that can be run: the file is {what}; {advice}")
}
