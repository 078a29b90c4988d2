//! Tests that run on the CPU.

#[path = "../support/mod.rs"]
mod support;

mod embedding;
mod operator;
mod reference;
mod sql;
mod versions;
