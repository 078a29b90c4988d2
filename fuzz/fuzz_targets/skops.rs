//! A skops file. Its archive is packed again, so that a wrong checksum does not stop the changed files from being read.

#![no_main]

use std::io::{Cursor, copy};

use datafusion_predict_runtime::ModelSpec;
use zip::result::ZipResult;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

fn repacked(file: &[u8]) -> ZipResult<Vec<u8>> {
    let (mut archive, mut packed) =
        (ZipArchive::new(Cursor::new(file))?, ZipWriter::new(Cursor::new(Vec::new())));
    for index in 0..archive.len() {
        let mut entry = archive.by_index_raw(index)?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        packed
            .start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored))?;
        copy(&mut entry, &mut packed)?;
    }
    Ok(packed.finish()?.into_inner())
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let repacked = repacked(file);
    datafusion_predict_fuzz::load_and_run(
        repacked.as_deref().unwrap_or(file),
        &ModelSpec::parse("model").unwrap(),
    );
});
