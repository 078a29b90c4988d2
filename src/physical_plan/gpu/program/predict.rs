//! The stages of a `GpuPredictExec`.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::functions_nested::make_array::MakeArray;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion_predict_runtime::gpu::{
    ColumnId, Element, Encoder, Feature, Features, GpuModel, Script, Stage,
};
use datafusion_predict_runtime::{Model, ModelPart, ValueType};

use super::{Compiler, Holds, Obstacle, Place, Resident, constant};
use crate::boundary::{constant_vector, known_width};
use crate::functions::Reading;
use crate::physical_plan::call::shown;
use crate::physical_plan::gpu::staging::{Form, ScriptFeatures, native_element};
use crate::physical_plan::{Call, Function};
use crate::plans::ExprRef;

/// With this many rows, a model's buffers have next to no padding.
const SAMPLE_ROWS: usize = 64;

impl Compiler {
    pub(super) fn call(&mut self, call: &Call) -> Result<(), Obstacle> {
        match &call.function {
            Function::Model(model, part) => self.predict(call, model, part)?,
            &Function::Distance(metric) => self.distance(metric, &call.arguments)?,
        }
        self.schema = call.output_schema(&self.schema);
        Ok(())
    }

    fn predict(&mut self, call: &Call, model: &Arc<Model>, part: &ModelPart) -> Result<(), Obstacle> {
        let types = call.arguments.iter().map(|argument| argument.data_type(&self.schema));
        let types: Vec<DataType> = types.collect::<Result<_, _>>()?;
        if let Some(record) = types.iter().find(|data_type| matches!(data_type, DataType::Struct(_))) {
            return Err(Obstacle::Type(record.clone()));
        }
        // A script gives only the outputs, of which the largest may not be the class.
        let gives_class = model.signature().gives_class;
        if gives_class && call.outputs.iter().any(|(reading, _)| *reading == Reading::Label) {
            return Err(Obstacle::Expression(format!("the label of this {} model", model.format())));
        }
        let stage = match (model.on_gpu(part), &call.arguments[..]) {
            (Some(GpuModel::Network(graph)), arguments) => {
                let features = arguments.iter().zip(&types).map(|(expr, of)| self.network_feature(expr, of));
                Stage::Network { graph: Arc::clone(graph), features: features.collect::<Result<_, _>>()? }
            }
            (Some(GpuModel::Encoder(encoder)), texts) if !types.iter().any(DataType::is_nested) => {
                self.encode(encoder, texts)?
            }
            (Some(GpuModel::Script(script)), arguments) => self.script(script, arguments, &types)?,
            _ => return Err(Obstacle::Expression(format!("this {} model", model.format()))),
        };
        let mut outputs = self.append(stage);
        if model.ends_with(part) {
            outputs = self.append(Stage::MaskNans(outputs));
        }
        self.multiply_adds += part.work_per_row();
        let working_bytes =
            model.on_gpu(part).map_or(0, |model| model.working_bytes(SAMPLE_ROWS) / SAMPLE_ROWS);
        self.working_bytes = self.working_bytes.saturating_add(working_bytes);
        self.finishes.push(model.ends_with(part).then(|| Arc::clone(model)));

        let width = part.output_width() - usize::from(gives_class);
        for (reading, _) in &call.outputs {
            let outputs = match reading {
                Reading::Outputs | Reading::Element(_) if part.gives_f64() => {
                    self.append(Stage::Narrow(outputs))
                }
                _ => outputs,
            };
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
                Reading::Contributions
                | Reading::Baseline
                | Reading::ContributionsByFeature
                | Reading::Chunks => {
                    return Err(Obstacle::Expression(reading.name().to_owned()));
                }
            };
            self.places.push(Place::Device(Resident { id, holds }));
        }
        Ok(())
    }

    /// A plain scalar goes as it is, so that a filter can share it. The host converts everything else.
    fn network_feature(&mut self, expr: &ExprRef, data_type: &DataType) -> Result<ColumnId, Obstacle> {
        match self.resident(expr) {
            Some(Resident { id, holds: Holds::List(_) | Holds::Number | Holds::Single }) => Ok(id),
            _ => {
                self.upload(expr, native_element(data_type).map_or(Form::Floats(Element::F32), Form::Native))
            }
        }
    }

    /// The host makes the tokens, and must know which rows need them.
    fn encode(&mut self, encoder: &Arc<Encoder>, arguments: &[ExprRef]) -> Result<Stage, Obstacle> {
        if let (true, [.., text]) = (self.narrowed, arguments) {
            return Err(Obstacle::NeedsHost(format!("the tokens of {}", shown(text))));
        }
        let texts = arguments.iter().map(|text| self.upload(text, Form::Tokens)).collect::<Result<_, _>>()?;
        self.texts.push((arguments.to_vec(), Arc::clone(encoder)));
        Ok(Stage::Encode { encoder: Arc::clone(encoder), texts })
    }

    fn script(
        &mut self,
        script: &Arc<Script>,
        arguments: &[ExprRef],
        types: &[DataType],
    ) -> Result<Stage, Obstacle> {
        let (mut wanted, mut features) = (script.features(), Vec::new());
        let widths = Vec::from_iter(arguments.iter().zip(types).map(|(expr, of)| Self::width_of(expr, of)));
        let open = widths.iter().filter(|width| width.is_none()).count();
        let left = wanted.len().saturating_sub(widths.iter().flatten().sum());
        for ((expr, data_type), width) in arguments.iter().zip(types).zip(widths) {
            let width = width.or((open == 1).then_some(left));
            let own = width.and_then(|width| wanted.split_off(..width)).unwrap_or_default();
            let Some(&feature) = own.first().filter(|&first| own.iter().all(|other| other == first)) else {
                return Err(Obstacle::Expression(format!("which features {} holds", shown(expr))));
            };
            let (column, may_be_missing) = self.script_feature(script, feature, expr, data_type)?;
            features.push(Features { column, width: own.len(), may_be_missing });
        }
        Ok(Stage::Script { script: Arc::clone(script), features })
    }

    /// The number of features in an argument, if its type or the way that it is written shows that.
    fn width_of(expr: &ExprRef, data_type: &DataType) -> Option<usize> {
        let written = ScalarFunctionExpr::try_downcast_func::<MakeArray>(expr.as_ref());
        let of_constant = || constant_vector(&constant(expr)?).map(|values| values.len());
        let of_type = if data_type.is_null() { Some(1) } else { known_width(data_type) };
        of_type.or(written.map(|call| call.args().len())).or_else(of_constant)
    }

    /// The column, and whether a row without a value there is a missing feature.
    fn script_feature(
        &mut self,
        script: &Arc<Script>,
        feature: Feature,
        expr: &ExprRef,
        data_type: &DataType,
    ) -> Result<(ColumnId, bool), Obstacle> {
        let is_float = matches!(feature.value_type, ValueType::F32 | ValueType::F64);
        // The CPU rounds a UInt64 twice on its way to f32, and a tree must get the same value.
        let native = native_element(data_type).filter(|&element| is_float && element != Element::U64);
        Ok(match (self.resident(expr).filter(|_| is_float), native) {
            (Some(Resident { id, holds: Holds::List(_) }), _) => (id, false),
            (Some(Resident { id, holds: Holds::Number | Holds::Single }), _) => (id, feature.accepts_missing),
            (_, Some(element)) => (self.upload(expr, Form::Native(element))?, feature.accepts_missing),
            (_, None) => {
                let form = Form::Features(ScriptFeatures { script: Arc::clone(script), feature });
                (self.upload(expr, form)?, false)
            }
        })
    }
}
