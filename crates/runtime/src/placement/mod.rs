//! Decides which steps of a query run on the CPU and which on the GPUs, by measured cost.
//!
//! [`calibrate()`] times each kind of [`Work`] on each device into a [`Profile`], which a [`Store`] keeps for as
//! long as the machine's [`Fingerprint`] holds. A [`Placer`] prices a [`Workload`] with it and finds the cheapest
//! [`Placement`].

mod calibrate;
mod fingerprint;
mod placer;
mod profile;
mod report;
mod store;
mod table;

pub use calibrate::calibrate;
pub use fingerprint::{Fingerprint, GpuIdentity};
pub use placer::{AvailableGpu, Obstacle, Placement, Placer, Resources, Side, Step, Value, Workload};
pub use profile::{Profile, Rates};
pub use store::{Obtained, Store};

pub use crate::work::Work;
