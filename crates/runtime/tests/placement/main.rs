//! Tests of dividing work between the CPU and the GPUs.

mod parts;
