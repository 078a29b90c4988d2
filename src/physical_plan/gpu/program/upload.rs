//! An expression that the host evaluates and sends.

use std::fmt;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion_predict_runtime::gpu::Gpu;

use crate::error::Problem;
use crate::physical_plan::call::shown;
use crate::physical_plan::gpu::TableArrays;
use crate::physical_plan::gpu::failure::Failure;
use crate::physical_plan::gpu::source::ChunkSource;
use crate::physical_plan::gpu::staging::{Form, Staged};
use crate::plans::ExprRef;

/// It reads the run's input, or one join's table.
pub(crate) struct Upload {
    pub(in crate::physical_plan::gpu) expr: ExprRef,
    pub(super) form: Form,
}

impl Upload {
    /// Whether it is a column or a constant, other than texts that must be turned into tokens.
    pub fn is_only_copied(&self) -> bool {
        (self.expr.is::<Column>() || self.expr.is::<Literal>()) && self.form != Form::Tokens
    }

    /// The rows of `batch` for a job. With `tables`, the rows of those tables stay on `gpu`.
    pub(in crate::physical_plan::gpu) fn source(
        &self,
        batch: &RecordBatch,
        gpu: &Gpu,
        tables: Option<&TableArrays>,
    ) -> Result<ChunkSource, Failure> {
        if self.expr.is::<Literal>() {
            let staged = self.stage(&batch.slice(0, 1), Staged::new)?;
            return Ok(ChunkSource::Repeated { rows: batch.num_rows(), staged });
        }
        self.stage(batch, |array, form| ChunkSource::new(array, form, gpu, tables))
    }

    /// Evaluates it on `batch`, and lets `prepare` bring the array to its form.
    pub(in crate::physical_plan::gpu) fn stage<T>(
        &self,
        batch: &RecordBatch,
        prepare: impl FnOnce(&ArrayRef, &Form) -> Result<Option<T>, Problem>,
    ) -> Result<T, Failure> {
        let stage = || prepare(&self.expr.evaluate(batch)?.into_array(batch.num_rows())?, &self.form);
        let column =
            stage().map_err(|problem| Failure::Rows(format!("{self}: {}", problem.into_message())))?;
        column.ok_or(Failure::NoVectors)
    }
}

impl fmt::Display for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = match &self.form {
            Form::Validity => "NULLs of ",
            Form::Tokens => "tokens of ",
            Form::Features(features) if features.are_texts() => "codes of ",
            _ => "",
        };
        write!(f, "{prefix}{}", shown(&self.expr))
    }
}
