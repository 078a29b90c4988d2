//! Runs [`datafusion_predict`] across a [Ballista](ballista_core) cluster.
//!
//! [`connect`] makes a session plan its queries and send them to a [`Scheduler`], which hands their tasks to
//! [`Executor`]s. Every connection is encrypted, and both of its ends prove that they hold the cluster's [`Secret`].
#![forbid(unsafe_code)]

mod client;
mod configured;
mod control;
mod distribute;
mod executor;
mod failure;
mod job;
mod network;
mod scheduler;
mod sealed;
mod secret;
mod session;
mod stage;
mod subqueries;

pub use client::{connect, connect_with};
pub use executor::Executor;
pub use network::Address;
pub use scheduler::Scheduler;
pub use secret::Secret;
