//! The text encoder's tests. Expected values come from sentence-transformers, or from f64 arithmetic.

mod attention;
mod bad_folders;
mod blocks;
mod long_texts;
mod memory;
mod reference;
mod support;
