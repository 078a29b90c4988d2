//! Errors, limits, options and sources of bytes, which every other layer uses.

pub(crate) mod aligned;
mod device;
mod errors;
pub mod limits;
mod metric;
mod options;
mod precision;
pub mod source;

pub use device::Device;
pub use errors::{Error, ErrorKind, Result};
pub(crate) use errors::{bail, error, excerpt};
pub(crate) use metric::TRUSTED_F64_SUMS;
pub use metric::{Metric, SMALLEST_TRUSTED_SUM};
pub(crate) use options::Unknown;
pub use options::{Explained, ModelSpec, Options, Task};
pub use precision::Precision;
