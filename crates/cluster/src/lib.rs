//! Runs [`datafusion_predict`] across a [Ballista](ballista_core) cluster.
//!
//! A [`Scheduler`] plans each query, [`Executor`]s run it, and [`connect`] makes a session send its queries there.
//!
//! Ballista has no authentication and no encryption. Whoever can reach a port can read and write any file that the
//! process can, so everything listens on loopback unless told otherwise.
#![forbid(unsafe_code)]

mod client;
mod executor;
mod job;
mod names;
mod network;
mod scheduler;
mod session;
mod stage;

pub use client::connect;
pub use executor::Executor;
pub use network::Address;
pub use scheduler::Scheduler;
