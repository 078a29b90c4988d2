//! A [`Session`](crate::Session)'s CSV format, which reads files as spreadsheets, R and databases save them.
//!
//! DataFusion's own reader cannot skip a title or an empty row, and fails on `NA` in a column of numbers. Its writer
//! refuses lists, which most predictions are.

mod columns;
mod delimiter;
mod format;
mod infer;
mod options;
mod records;
mod sink;
mod source;

pub(crate) use self::delimiter::add_delimiter;
pub(crate) use self::format::CsvFactory;
#[cfg(feature = "proto")]
pub(crate) use self::options::Options;
#[cfg(feature = "proto")]
pub(crate) use self::source::Source;
