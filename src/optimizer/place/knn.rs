//! Places a kNN join: its matrix products can run on a GPU.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_predict_runtime::placement::{Placer, Side, Step, Value, Work, Workload};

use super::Context;
use super::choose::{Choice, estimates};
use super::workload::ASSUMED_ROWS;
use crate::boundary::known_width;
use crate::error::InFunction;
use crate::physical_plan::gpu::resident_share;
use crate::physical_plan::questions::estimated_rows;
use crate::physical_plan::questions::{ASSUMED_WIDTH, likely_rows};
use crate::physical_plan::{BLOCK_QUERIES, GPU_TILE_ROWS, Knn, KnnJoinExec, OnGpu, position};
use crate::plans::Plan;

impl Context<'_> {
    pub(super) fn place_knn(&self, join: &KnnJoinExec) -> Result<Plan> {
        let inputs = join
            .children()
            .into_iter()
            .map(|input| self.place(Arc::clone(input)))
            .collect::<Result<Vec<_>>>()?;
        let choice = match self.pin_to(self.options.device) {
            Some(pin) => pin,
            None => self.choose_for_knn(join.knn(), &inputs)?,
        };
        let on_gpu =
            (choice.sides == [Side::Gpu]).then(|| OnGpu { engine: self.engine.clone(), gpu: choice.gpu });
        self.uses_gpu.set(self.uses_gpu.get() || on_gpu.is_some());
        Ok(KnnJoinExec::placed(Arc::clone(join.knn()), inputs, on_gpu, choice.remarks))
    }

    fn choose_for_knn(&self, knn: &Knn, inputs: &[Plan]) -> Result<Choice> {
        let (partitions, sides) = (
            self.config.execution.target_partitions,
            [knn.queries, knn.queries.negate()].map(|side| &inputs[position(side)]),
        );
        let likely = [likely_rows(sides[0])?, likely_rows(sides[1])?];
        let (queries, rows) = (likely[0].unwrap_or(BLOCK_QUERIES).max(1), likely[1].unwrap_or(ASSUMED_ROWS));
        let assumed_rows = estimated_rows(sides[1])?.is_none().then_some(rows);
        let pair = Knn::pair_schema([&inputs[0].schema(), &inputs[1].schema()]);
        let widths = knn.vectors.iter().map(|vector| vector.data_type(&pair));
        let width = widths.flatten().find_map(|data_type| known_width(&data_type)).unwrap_or(ASSUMED_WIDTH);
        let is_large = match likely {
            [Some(_), Some(_)] => self.could_repay(queries as f64 * rows as f64 * width as f64, partitions),
            _ => self.is_free_to_price(),
        };
        if is_large && !knn.keys.is_empty() {
            return Ok(Choice::cpu_because("each key would need jobs of its own"));
        }
        if !is_large || !self.has_profile() {
            return Ok(Choice::on(Side::Cpu, None));
        }
        let hardware = match self.hardware(None, partitions) {
            Ok(hardware) => hardware,
            Err(reason) => return Ok(Choice::cpu_because(reason)),
        };

        // A row is sent once for each block of queries, unless it is there already. Only the pairs that survive come back.
        let open = Vec::from_iter(hardware.slots.iter().filter_map(|slot| slot.if_open()));
        let of_rows = position(knn.queries.negate());
        let first_column = of_rows * inputs[0].schema().fields().len();
        let resident = knn.vectors[of_rows].downcast_ref::<Column>();
        let resident =
            resident.map_or(0.0, |column| resident_share(sides[1], column.index() - first_column, &open));
        let survivors = queries.saturating_mul(knn.ranking.as_ref().map_or(1, |ranking| ranking.k.min(rows)));
        let (outputs, rows) =
            (queries.min(BLOCK_QUERIES), rows.saturating_mul(queries.div_ceil(BLOCK_QUERIES)));
        let uploaded = (rows as f64 * width as f64 * (1.0 - resident)) as usize;
        let works = vec![Work::MatrixProduct { inputs: width, outputs }];
        let weight_bytes = outputs * width * size_of::<f32>();
        let copied = |words: usize| Value {
            bytes: words.saturating_mul(size_of::<u32>()),
            copies: rows.div_ceil(GPU_TILE_ROWS),
            ..Value::default()
        };
        let workload = Workload {
            steps: vec![Step { weight_bytes, ..Step::new(works, rows, GPU_TILE_ROWS.min(rows)) }],
            values: vec![
                Value { consumers: vec![0], ..copied(uploaded) },
                Value { producer: Some(0), needed_on_host: true, ..copied(survivors) },
            ],
        };
        let placement = Placer::new(&hardware.profile, &workload, &hardware.resources)
            .in_function("KnnJoinExec")?
            .place();
        let mut choice = Choice::on(placement.sides[0], None);
        choice.remarks.estimates = estimates(&placement, assumed_rows);
        Ok(choice)
    }
}
