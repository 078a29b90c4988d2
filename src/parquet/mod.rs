//! Reads columns of vectors from Parquet, by runs of levels where the stock reader goes element by element.
//!
//! The stock reader still prunes, filters and reads the other columns, and adds each row's number in its file. The
//! vectors of those rows are then decoded here, from pages that the parquet crate parses and decompresses.

mod column;
mod data_page;
mod layout;
mod lists;
mod opener;
mod pages;
mod runs;
mod source;
mod split;
mod window;

use datafusion::parquet::errors::ParquetError;

pub(crate) use self::source::{VectorSource, is_encrypted};

/// The error for a file that contradicts itself.
fn corrupt(problem: &str) -> ParquetError {
    ParquetError::General(format!("the file is corrupt: {problem}"))
}
