//! Checks that a plan decodes to what was encoded. `datafusion-proto` leaves some things out without an error.

mod kept;
mod logical;
mod physical;

pub use self::logical::lost_in_encoding;
pub(super) use self::physical::RefuseLosses;
