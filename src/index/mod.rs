//! Vector indexes beside tables of Parquet files.
//!
//! An index is a set of segments. Each is one file that never changes, and that names the table's files that it covers.
//! A search takes from them the rows that may be the nearest, and the query's own plan ranks those exactly. Whatever no
//! segment covers is read from the table, so no state of an index can make an answer wrong.

mod build;
mod catalog;
mod engine;
mod files;
mod folder;
mod lookup;
mod rows;
mod segment;
mod vectors;

pub(crate) use self::build::{IfExists, create};
pub(crate) use self::catalog::{LIST_FUNCTION, ListIndexes, drop_index};
pub(crate) use self::files::Files;
pub(crate) use self::folder::{Folder, Index};
pub(crate) use self::lookup::{IndexedTable, Lookup};
pub(crate) use self::rows::Selection;
pub(crate) use self::vectors::WideVectors;
