//! ONNX models. The files and their answers come from `models/onnx_cases.py`.

mod answers;
mod bad_files;
mod benchmarks;
mod external;
mod paths;
mod signatures;
mod support;
