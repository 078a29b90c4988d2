//! The stages of a `GpuPredictExec`.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion_predict_runtime::pipeline::{ColumnId, Element, Stage};
use datafusion_predict_runtime::{Model, ModelPart};

use super::{Compiler, Holds, Obstacle, Resident};
use crate::boundary::{Form, native_element};
use crate::functions::Reading;
use crate::physical_plan::{Call, ExprRef};

impl Compiler {
    pub(super) fn predict(
        &mut self,
        call: &Call,
        model: &Arc<Model>,
        part: &ModelPart,
    ) -> Result<(), Obstacle> {
        let graph =
            part.graph().ok_or_else(|| Obstacle::Expression(format!("this {} model", model.format())))?;
        let features =
            call.arguments.iter().map(|feature| self.feature(feature)).collect::<Result<_, _>>()?;
        let outputs = self.append(Stage::Network { graph: Arc::clone(graph), features });
        self.finishes.push(model.ends_with(part).then(|| Arc::clone(model)));

        let width = part.output_width();
        for (reading, _) in &call.outputs {
            let (id, holds) = match reading {
                Reading::Outputs | Reading::Embedding => (outputs, Holds::List(width)),
                Reading::Value if width == 1 => (outputs, Holds::Number),
                Reading::Value => {
                    (self.append(Stage::Pick { column: outputs, index: width - 1 }), Holds::Number)
                }
                &Reading::Element(index) => {
                    (self.append(Stage::Pick { column: outputs, index }), Holds::Single)
                }
                Reading::Label => (self.append(Stage::Class(outputs)), Holds::Class(Arc::clone(model))),
            };
            self.appended.push(Resident { id, holds });
        }
        Ok(())
    }

    /// A plain scalar goes as it is, so that a filter can share it. The host converts everything else.
    fn feature(&mut self, expr: &ExprRef) -> Result<ColumnId, Obstacle> {
        if let Some(Resident { id, holds: Holds::List(_) | Holds::Number | Holds::Single }) =
            self.resident(expr)
        {
            return Ok(id);
        }
        let data_type = expr.data_type(&self.schema)?;
        if matches!(data_type, DataType::Struct(_)) {
            return Err(Obstacle::Type(data_type));
        }
        let native = native_element(&data_type);
        self.upload(expr, native.map_or(Form::Floats(Element::F32), Form::Native))
    }
}
