//! What the CPU tests and the GPU tests share. Paths are relative to the repository root.

pub mod endless;
pub mod fixtures;
pub mod random;
pub mod session;
pub mod slt;
pub mod tenant;
