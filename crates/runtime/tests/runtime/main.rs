//! The runtime's tests. Expected values come from PyTorch, from f64 arithmetic or from working by hand.

mod activations;
mod architecture;
mod arena_planner;
mod arena_properties;
mod arena_validator;
mod bad_files;
mod cache;
mod cache_races;
mod distances;
mod kernels;
mod limits;
mod metadata;
mod onnx_labels;
mod options;
mod passes;
mod precisions;
mod pytorch;
mod screen;
mod support;
mod versions;
