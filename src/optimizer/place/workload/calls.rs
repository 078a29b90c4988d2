//! The steps of models and distances.

use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result;
use datafusion_predict_runtime::Model;
use datafusion_predict_runtime::placement::Work;

use super::{Describer, SCALAR_BYTES};
use crate::boundary::{constant_vector, element_type, holds_f32, known_width};
use crate::functions::Reading;
use crate::physical_plan::Call;
use crate::physical_plan::gpu::constant;
use crate::physical_plan::questions::ASSUMED_WIDTH;

/// What the host sends for each token of a text.
const TOKEN_BYTES: usize = 16;

impl Describer<'_> {
    pub(super) fn model(&mut self, call: &Call, model: &Model, input: &Schema) -> Result<()> {
        let widths = call.arguments.iter().map(|argument| Ok(known_width(&argument.data_type(input)?)));
        let widths: Vec<Option<usize>> = widths.collect::<Result<_>>()?;
        let unknown = model.signature().features().saturating_sub(widths.iter().flatten().sum());
        let lists = widths.iter().filter(|width| width.is_none()).count();
        let widths = Vec::from_iter(widths.iter().map(|width| width.unwrap_or_else(|| unknown / lists)));

        let Some(on_gpu) = model.on_gpu(model.whole()) else {
            let step = self.step(vec![Work::Unmeasured]);
            self.read_features(step, call, &widths);
            self.produce_outputs(call, model);
            return Ok(());
        };
        let is_resident =
            self.gpus.iter().all(|slot| slot.if_open().is_some_and(|gpu| on_gpu.is_resident_on(&gpu)));
        // A job can be made as small as one row.
        let (working_bytes, tokens) = (on_gpu.working_bytes(1), on_gpu.typical_tokens());
        let mut handed_on = None;
        for section in on_gpu.sections() {
            let step = self.step(section.works);
            let described = &mut self.workload.steps[step];
            (described.weight_bytes, described.weights_resident) = (section.weight_bytes, is_resident);
            described.working_bytes = working_bytes;
            described.rows = described.rows.saturating_mul(tokens.unwrap_or(1));
            described.rows_per_batch = described.rows_per_batch.saturating_mul(tokens.unwrap_or(1));
            match (handed_on, tokens) {
                (Some(value), _) => self.consume(step, value, 0),
                (None, Some(tokens)) => {
                    call.arguments.iter().for_each(|text| self.read(step, text, tokens * TOKEN_BYTES))
                }
                (None, None) => self.read_features(step, call, &widths),
            }
            handed_on =
                section.handed_on.map(|width| self.produce(step, width * size_of::<f32>(), self.batches));
        }
        self.produce_outputs(call, model);
        Ok(())
    }

    fn read_features(&mut self, step: usize, call: &Call, widths: &[usize]) {
        for (argument, width) in call.arguments.iter().zip(widths) {
            self.read(step, argument, width * size_of::<f32>());
        }
    }

    /// The results of the last step.
    fn produce_outputs(&mut self, call: &Call, model: &Model) {
        let step = self.workload.steps.len() - 1;
        for (position, (reading, _)) in call.outputs.iter().enumerate() {
            let all = model.signature().outputs * size_of::<f32>();
            let row_bytes = if matches!(
                reading,
                Reading::Outputs
                    | Reading::Embedding
                    | Reading::Contributions
                    | Reading::ContributionsByFeature
            ) {
                all
            } else {
                SCALAR_BYTES
            };
            let origin = self.produce(step, row_bytes, if position == 0 { self.batches } else { 0 });
            self.origins.push(origin);
        }
    }

    pub(super) fn distance(&mut self, call: &Call, input: &Schema) -> Result<()> {
        let (width, mut double) = (distance_width(call, input)?, false);
        for argument in &call.arguments {
            let data_type = argument.data_type(input)?;
            double |=
                constant(argument).is_none() && element_type(&data_type).is_some() && !holds_f32(&data_type);
        }
        let step = self.step(vec![Work::Distance { width, double }]);
        let row_bytes = width * if double { size_of::<f64>() } else { size_of::<f32>() };
        call.arguments.iter().for_each(|argument| self.read(step, argument, row_bytes));
        let origin = self.produce(step, SCALAR_BYTES, self.batches);
        self.origins.push(origin);
        Ok(())
    }
}

/// The length of a distance's vectors.
pub(in crate::optimizer::place) fn distance_width(call: &Call, input: &Schema) -> Result<usize> {
    for argument in &call.arguments {
        let of_constant = || Some(constant_vector(&constant(argument)?)?.len());
        if let Some(width) = known_width(&argument.data_type(input)?).or_else(of_constant) {
            return Ok(width);
        }
    }
    Ok(ASSUMED_WIDTH)
}
