//! Times work and copies on a GPU, through the same jobs that queries use.
//!
//! A job's copies take longer than most kernels, and vary by more. So wide rows are made on the device, and a
//! kernel's time is what it adds to a job.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use super::samples;
use super::timing::{Timing, fastest, marginal, portion, rounded, sweep, without};
use crate::base::{Metric, Result, error};
use crate::cuda::{Batch, Chunk, Gpu, Scope};
use crate::ir::{BinaryOp, ElementType, Fact, Graph, InputSpec, Op, UnaryOp, ValueType};
use crate::lowered::JoinTable;
use crate::lowered::pipeline::{
    Comparison, Element, Features, HostColumn, JoinKind, Operand, Pipeline, Predicate, Reducer, Stage, Term,
    Window,
};
use crate::lowered::script::Script;
use crate::placement::Work;
use crate::placement::profile::{GpuTimings, Link};

/// The copies to try. The largest that can be afforded gives the bandwidth.
const COPY_BYTES: &[usize] = &[1 << 10, 8 << 10, 64 << 10, 512 << 10, 4 << 20];

pub(super) fn measure(gpu: &Gpu, deadline: Instant) -> Result<GpuTimings> {
    let timings = gpu.scope().and_then(|scope| Bench { gpu, scope }.measure(deadline));
    gpu.release_idle();
    timings.map_err(|error| error.about(format_args!("calibrating cuda:{}", gpu.info().ordinal)))
}

struct Bench<'a> {
    gpu: &'a Gpu,
    scope: Scope,
}

impl Bench<'_> {
    fn measure(&mut self, deadline: Instant) -> Result<GpuTimings> {
        let opening_seconds = rounded(self.gpu.time_opening()?.as_secs_f64());
        let launch = self.work(Work::ElementWise { width: 1 }, 1, portion(deadline, 0.02))?.seconds;
        // Every job has one copy each way, so their latencies can only be measured together.
        let latency = self.copy(size_of::<f32>(), false, portion(deadline, 0.02))? / 2.0;
        let upload = link(latency, portion(deadline, 0.1), |bytes, deadline| {
            let seconds = self.copy(bytes, false, deadline)?;
            Ok(Timing { seconds: without(seconds, 2.0 * latency), effort: seconds })
        })?;
        let download = link(latency, portion(deadline, 0.15), |bytes, deadline| {
            let one_way = self.copy(bytes, false, portion(deadline, 0.5))?;
            let both_ways = self.copy(bytes, true, deadline)?;
            Ok(Timing { seconds: without(both_ways, one_way), effort: one_way + both_ways })
        })?;
        let kernels = super::kernels(super::ROWS, deadline, |work, rows, deadline| {
            let timing = self.work(work, rows, deadline)?;
            Ok(Timing { seconds: without(timing.seconds, work.launches() * launch), ..timing })
        })?;
        Ok(GpuTimings { opening_seconds, launch_seconds: rounded(launch), upload, download, kernels })
    }

    /// Times `work` with its launches.
    fn work(&mut self, work: Work, rows: usize, deadline: Instant) -> Result<Timing> {
        // A top-k is nearly always on a score or a distance, which are f64.
        let values: Vec<f64> = samples::values().take(rows).collect();
        let values = bytemuck::cast_slice(&values);
        let column = HostColumn { element: Element::F64, width: 1, values, present: None };
        let (known, keys) = (Vec::from_iter(0..samples::DISTINCT_KEYS as i64), samples::keys(rows));
        let (mut columns, mut joins) = (vec![column], Vec::new());
        if matches!(work, Work::Join | Work::Aggregate { .. }) {
            columns.push(samples::key_column(&keys));
        }
        if work == Work::Join {
            let table = JoinTable::new(&[samples::key_column(&known)], known.len(), false)?;
            joins.push((Arc::new(self.gpu.upload_table(&table, &[])?), Window { skipped: 0, limit: rows }));
        }
        let columns = Chunk::of_columns(rows, &columns);
        marginal(deadline, samples::most_repeats(work), |repeats, deadline| {
            let pipeline = Pipeline { stages: stages(work, repeats)?, outputs: vec![0] };
            let joins: Vec<_> = joins.iter().cycle().take(repeats).cloned().collect();
            let batch = Batch { rows, columns: &columns, joins: &joins, ..Batch::default() };
            fastest(deadline, || self.scope.submit_batch(&pipeline, batch)?.finish().map(drop))
        })
    }

    /// Times a job that uploads `bytes`, and brings `back` either all of them or next to nothing.
    fn copy(&mut self, bytes: usize, back: bool, deadline: Instant) -> Result<f64> {
        let values = vec![1; bytes];
        let column =
            |values| HostColumn { element: Element::U8, width: <[u8]>::len(values), values, present: None };
        let columns = [column(&values[..size_of::<f32>()]), column(&values)];
        let pipeline = Pipeline { stages: Vec::new(), outputs: vec![usize::from(back)] };
        fastest(deadline, || {
            let output = self.scope.submit(&pipeline, 1, &columns)?.finish()?;
            // Results have to leave the pinned buffer too.
            black_box(output.column(0).values.to_vec());
            Ok(())
        })
    }
}

/// `time` gives what a copy of some bytes takes beyond the latency: staging them on one thread, and the bus.
fn link(
    latency: f64,
    deadline: Instant,
    mut time: impl FnMut(usize, Instant) -> Result<Timing>,
) -> Result<Link> {
    let table = sweep([COPY_BYTES], deadline, |[bytes], deadline| time(bytes, deadline))?;
    let (&[bytes], seconds) =
        table.measured().last_key_value().ok_or_else(|| error!(Internal, "no copy was timed"))?;
    let (source, mut target) = (vec![1u8; bytes], vec![2; bytes]);
    let staging = fastest(deadline, || {
        black_box(&mut target).copy_from_slice(black_box(&source));
        Ok(())
    })?;
    Ok(Link {
        latency_seconds: rounded(latency),
        bytes_per_second: rounded(bytes as f64 / without(*seconds, staging)),
        staging_bytes_per_second: rounded(bytes as f64 / staging),
    })
}

/// Stages that do `work` several times, given a column of floats and one of keys. Filters keep every row, so that each
/// repeat has as much to do as the first.
fn stages(work: Work, repeats: usize) -> Result<Vec<Stage>> {
    let mut stages = Vec::new();
    let repeated = match work {
        Work::Distance { width, double } => {
            stages.push(Stage::Network { graph: Arc::new(samples::source(width)?), features: vec![0] });
            stages.extend(double.then_some(Stage::Widen(1)));
            let query = Operand::Constant(samples::values().skip(width).take(width).collect());
            Stage::Distance { metric: Metric::L2, left: stages.len(), right: query }
        }
        Work::Filter => Stage::Filter(Predicate::Compare(Term::Column(0), Comparison::Lt, Term::Float(1.0))),
        Work::TopK => {
            Stage::TopK { column: 0, k: 10, descending: true, absent_first: false, keep_ties: false }
        }
        Work::Trees { steps, small } => trees(steps, small)?,
        Work::Join => Stage::Join { keys: vec![1], kind: JoinKind::Inner },
        Work::Aggregate { values } => {
            Stage::Aggregate { keys: vec![1], reductions: vec![(Reducer::Sum, Some(0)); values] }
        }
        _ => return Ok(vec![Stage::Network { graph: samples::network(work, repeats)?, features: vec![0] }]),
    };
    stages.extend(std::iter::repeat_n(repeated, repeats));
    Ok(stages)
}

/// Its features are the fractions of multiples of the first column.
fn trees(steps: usize, small: bool) -> Result<Stage> {
    let (forest, input) = (samples::forest(steps, small)?, InputSpec::new("", ValueType::F64, 1));
    let mut graph = Graph::with_inputs([Fact::rows(ElementType::F64, 1)]);
    graph.then(Op::Select([0; samples::TREE_FEATURES].into()))?;
    let factors = samples::values().take(samples::TREE_FEATURES).map(|value| 1000.0 * value);
    let multiples = graph.then_with(BinaryOp::Mul, factors.collect())?;
    let whole = graph.then(Op::Unary(UnaryOp::Floor))?;
    let features = graph.push(Op::Binary(BinaryOp::Sub), &[multiples, whole])?;
    graph.push_as(ElementType::F32, Op::Trees(forest.into()), &[features])?;
    let script =
        Script::of(&graph, &[input], 1).ok_or_else(|| error!(Internal, "the sample trees are too large"))?;
    Ok(Stage::Script {
        script: Arc::new(script),
        features: vec![Features { column: 0, width: 1, may_be_missing: false }],
    })
}
