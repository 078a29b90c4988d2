//! The CUDA backend. It needs only the driver, which is loaded at run time.
//!
//! [`compile`] turns a graph into a [`GpuModel`], which a pipeline can run. [`probe`] lists the devices, and a [`Gpu`] is an open one with its memory pool. Each partition of a query
//! holds a [`Scope`], and submits a [`Pipeline`](crate::lowered::pipeline::Pipeline) with one [`Batch`] of rows at a time.
//! That is first turned into a plan, which is plain data: what to upload, which kernels to launch and what to
//! download. A [`Job`] is a plan on its way through a stream, and ends in an [`Output`].

#![allow(unsafe_code)]

mod address;
mod chunk;
mod chunk_cache;
mod driver;
mod gpu;
mod idle;
mod job;
mod kernels;
mod model;
mod output;
mod pinned;
mod plan;
mod pool;
mod ptx;
mod scope;
mod separate;
mod table;
mod waiter;
mod weights;

pub use chunk::{Chunk, ChunkKey, DeviceChunk};
pub use driver::{DeviceInfo, probe};
pub use gpu::{DeviceUsage, Gpu};
pub use job::Job;
pub use model::{GpuModel, compile};
pub use output::{Output, Traffic};
pub use ptx::kernels_version;
pub use scope::{Batch, Scope};
pub use table::DeviceTable;
pub use weights::Resident;
