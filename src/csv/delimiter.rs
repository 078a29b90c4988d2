//! Finds the delimiter of a table that does not give one.

use std::collections::HashMap;
use std::sync::Arc;

use csv_nose::Sniffer;
use datafusion::catalog::Session;
use datafusion::common::plan_err;
use datafusion::error::{DataFusionError, Result};
use object_store::{ObjectMeta, ObjectStore};

use super::options::{Options, how_to_set};
use super::records::Records;

const KEY: &str = "format.delimiter";
const SAMPLE_BYTES: usize = 32 << 10;
/// The delimiters that are found, besides the comma.
pub(super) const OTHERS: [u8; 3] = [b';', b'\t', b'|'];

/// Adds the delimiter of `file` to a table's options, if the table is CSV and they have none.
pub(crate) async fn add_delimiter(
    format: &str,
    options: &mut HashMap<String, String>,
    session: &dyn Session,
    store: &Arc<dyn ObjectStore>,
    file: &ObjectMeta,
) -> Result<()> {
    if !format.eq_ignore_ascii_case("csv") || options.contains_key(KEY) {
        return Ok(());
    }
    let records = Records::open(store, file, None, &Arc::new(Options::parse(session, options)?)).await?;
    let sample = records.into_sample(SAMPLE_BYTES).await?;
    let header = sample.split(|&byte| byte == b'\n').next().unwrap_or_default();
    // Values in a clean file can look like anything, so a header with only commas is believed.
    if header.contains(&b',') && !OTHERS.iter().any(|other| header.contains(other)) {
        return Ok(());
    }
    // The sniffer would start rayon's global pool, which does not survive a fork.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build();
    let found = pool
        .map_err(|cause| DataFusionError::External(cause.into()))?
        .install(|| Sniffer::new().sniff_bytes(&sample));
    let lines =
        Vec::from_iter(sample.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty()));
    let share =
        |other: u8| lines.iter().filter(|line| line.contains(&other)).count() as f64 / lines.len() as f64;
    let found = found.ok().filter(|found| found.num_fields > 1).map(|found| found.dialect.delimiter);
    match found.filter(|found| OTHERS.contains(found)) {
        // A first line without it is a title, or the header of one column whose values happen to have it.
        Some(other) if lines[0].contains(&other) || (other != b'|' && share(other) >= 0.6) => {
            options.insert(KEY.to_owned(), char::from(other).into());
        }
        Some(_) => {}
        None => {
            if let Some(&other) = OTHERS[..2]
                .iter()
                .find(|&&other| header.contains(&b',') && lines.len() > 1 && share(other) > 0.99)
            {
                let other = char::from(other).escape_default();
                return plan_err!(
                    "{}: both ',' and '{other}' could be its delimiter. Set {}, or delimiter ','",
                    file.location,
                    how_to_set(&format!("delimiter '{other}'"))
                );
            }
        }
    }
    Ok(())
}
