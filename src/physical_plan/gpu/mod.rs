//! The operators that run on a GPU.
//!
//! A run of them starts with a [`HostToDeviceExec`] and ends with a [`DeviceToHostExec`]. Record batches cannot
//! hold device memory, so nothing flows between them as a stream: the last one compiles the run into a
//! [`Program`], and executes that with one upload and one download for each job. A job takes several batches.

mod access;
mod aggregate;
mod device_to_host;
mod download;
mod failure;
mod host_to_device;
mod in_memory;
mod job_size;
mod join;
mod metrics;
mod operator;
mod program;
mod run;
mod screen;
mod source;
mod staging;
mod table;

use std::sync::Arc;

use datafusion::physical_expr::PhysicalSortExpr;

pub(crate) use self::aggregate::Aggregation;
pub(crate) use self::device_to_host::DeviceToHostExec;
pub(crate) use self::host_to_device::HostToDeviceExec;
pub(super) use self::in_memory::TableArrays;
pub(crate) use self::in_memory::resident_share;
pub(crate) use self::join::{Join, JoinKey};
pub(crate) use self::operator::GpuExec;
pub(crate) use self::program::{Obstacle, Program, Upload, constant};
pub(crate) use self::run::{JOB_BYTES, JOB_ROWS};
pub(super) use self::screen::{DeviceScreen, Screened, Tile};
pub(crate) use self::screen::{GPU_TILE_ROWS, OnGpu};
pub(crate) use self::staging::key_element;
use super::Call;
use crate::plans::ExprRef;

/// What one GPU operator does. Its expressions read the run's input columns and those that earlier calls and
/// joins have appended.
#[derive(Clone, Debug)]
pub(crate) enum GpuStep {
    Call(Arc<Call>),
    Filter(ExprRef),
    /// Keeps the rows of each job that can be among the first `k`. A `SortExec` above picks among them.
    TopK {
        key: PhysicalSortExpr,
        k: usize,
        keep_ties: bool,
    },
    Join(Arc<Join>),
    /// The last step of its run.
    Aggregate(Arc<Aggregation>),
}
