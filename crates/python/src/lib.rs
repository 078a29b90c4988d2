//! The native half of the Python package `datafusion_predict`.
//!
//! `connect()` gives a session of ours. `register(ctx)` gives plain functions to the `datafusion` package, which has
//! its own copy of DataFusion, called the host here. The two copies meet through datafusion-ffi.
#![forbid(unsafe_code)]

mod engine;
mod guest;
mod plain;
mod rows;
mod session;
mod tables;
mod warnings;
mod workers;

use datafusion::error::DataFusionError;
use pyo3::create_exception;
use pyo3::exceptions::{PyException, PyUserWarning};
use pyo3::prelude::*;

create_exception!(
    datafusion_predict,
    PredictError,
    PyException,
    "A statement, a model or a setting could not be used."
);
create_exception!(
    datafusion_predict,
    PredictWarning,
    PyUserWarning,
    "Work meant for a GPU ran on the CPU, or a cached copy stood in for a model on the hub."
);

fn raise(error: DataFusionError) -> PyErr {
    PredictError::new_err(datafusion_predict::error_message(&error))
}

/// Runs the `dfpredict` shell, which takes over the process's signals and its logger.
#[pyfunction]
fn shell(py: Python, arguments: Vec<std::ffi::OsString>) -> u8 {
    py.detach(|| dfpredict::run(arguments))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(shell, module)?)?;
    module.add("DATAFUSION_MAJOR", datafusion_ffi::version())?;
    module.add("PredictError", module.py().get_type::<PredictError>())?;
    module.add("PredictWarning", module.py().get_type::<PredictWarning>())?;
    module.add_class::<engine::Engine>()?;
    module.add_class::<session::Session>()?;
    module.add_class::<rows::Query>()?;
    module.add_class::<rows::Batches>()
}
