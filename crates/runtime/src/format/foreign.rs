//! Says what a file is when it is not a model that can be run.

use super::SUPPORTED;
use crate::Error;
use crate::error::error;

const SAVE_UNPICKLED: &str = "save a booster with save_model(path), or PyTorch weights with \
                              safetensors.torch.save_file(model.state_dict(), path)";
const SAVE_AS_SAFETENSORS: &str =
    "save the weights with safetensors.torch.save_file(model.state_dict(), path)";

pub(super) fn describe(start: &[u8]) -> Error {
    let text = start.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(start).trim_ascii_start();
    let text = text[..text.len().min(64)].to_ascii_lowercase();
    let (what, advice) = match start {
        [] => return error!(Format, "the file is empty; save or download the model again"),
        _ if text.starts_with(b"version https://git-lfs") => {
            ("a Git LFS pointer", "run `git lfs pull` to fetch the real file")
        }
        _ if text.starts_with(b"<!doctype html") || text.starts_with(b"<html") => {
            ("an HTML page", "download the raw file instead of the page that shows it")
        }
        _ if text.starts_with(b"<") => ("an XML or HTML document", "download the model again"),
        [0x80, 2..=5, ..] => {
            ("a Python pickle, which is never loaded because it can run code", SAVE_UNPICKLED)
        }
        [b'P', b'K', 3, 4, ..] => (
            "a zip archive, such as the pickle that torch.save writes, which is never loaded",
            SAVE_AS_SAFETENSORS,
        ),
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => ("UTF-16 text", "convert it to UTF-8"),
        [0x1F, 0x8B, ..] => ("gzip-compressed", "decompress it first"),
        [b'P', b'A', b'R', b'1', ..] => {
            ("a Parquet table", "give the path of the model first, then the features")
        }
        [0x89, b'H', b'D', b'F', ..] => ("an HDF5 file", SAVE_AS_SAFETENSORS),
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
