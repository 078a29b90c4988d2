//! The native half of the Python package `datafusion_predict`.
//!
//! The `datafusion` package has its own copy of DataFusion, called the host here, and the two meet through
//! datafusion-ffi. A query takes one of two routes. On the plain route the host plans it and calls our functions. On
//! the planned route we plan it, with our rewrites and operators, and the host runs that plan.
#![forbid(unsafe_code)]

mod adopt;
mod engine;
mod guest;
mod parking;
mod plain;
mod planner;
mod planning;
mod root;
mod tables;
mod warnings;

use datafusion::error::DataFusionError;
use pyo3::create_exception;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

create_exception!(datafusion_predict, PredictError, PyException, "A model or a setting could not be used.");

fn raise(error: DataFusionError) -> PyErr {
    PredictError::new_err(error.strip_backtrace())
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    warnings::collect();
    module.add("DATAFUSION_MAJOR", datafusion_ffi::version())?;
    module.add("PredictError", module.py().get_type::<PredictError>())?;
    module.add_function(wrap_pyfunction!(warnings::take_warnings, module)?)?;
    module.add_class::<engine::Engine>()?;
    module.add_class::<planning::Planning>()
}
