//! Tests that run on the CPU.

#[path = "../support/mod.rs"]
mod support;

mod categories;
mod confinement;
mod embed;
mod embedding;
mod freshness;
mod hosts;
mod hub;
mod indexes;
mod knn;
mod names;
mod operator;
mod parquet_vectors;
#[cfg(feature = "proto")]
mod proto;
mod reference;
mod requests;
mod rewrites;
mod server;
mod specialize;
mod sql;
mod stores;
mod tenants;
mod upstream;
mod versions;
