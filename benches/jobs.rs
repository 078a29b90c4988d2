//! Jobs on the first GPU, from host memory to host memory, without DataFusion.
//!
//! With no arguments it calibrates, and prints the profile. With `ROWS[,ROWS...] THREADS MODEL...` it prints the speed
//! of a top-10 search and of each model, in jobs of those sizes. A model must take one input of f32.

use std::collections::VecDeque;
use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use datafusion_predict_runtime::cuda::{Gpu, Scope, probe};
use datafusion_predict_runtime::gpu::{Element, Features, GpuModel, HostColumn, Operand, Pipeline, Stage};
use datafusion_predict_runtime::placement::calibrate;
use datafusion_predict_runtime::{Metric, ModelCache, ModelSpec};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const SEARCH_WIDTH: usize = 128;
const DURATION: Duration = Duration::from_millis(500);

struct Case {
    name: String,
    width: usize,
    pipeline: Pipeline,
}

fn search() -> Case {
    let right = Operand::Constant(vec![0.5; SEARCH_WIDTH].into());
    let stages = vec![
        Stage::Distance { metric: Metric::L2, left: 0, right },
        Stage::TopK { column: 1, k: 10, descending: false, absent_first: false, keep_ties: false },
    ];
    Case { name: "Top 10".to_owned(), width: SEARCH_WIDTH, pipeline: Pipeline { stages, outputs: vec![1] } }
}

fn scoring(path: &str) -> Result<Case> {
    let model = ModelCache::new(usize::MAX).current(&ModelSpec::parse(path)?)?;
    let width = model.signature().features();
    let stage = match model.on_gpu(model.whole()) {
        Some(GpuModel::Network(graph)) => Stage::Network { graph: Arc::clone(graph), features: vec![0] },
        Some(GpuModel::Script(script)) => Stage::Script {
            script: Arc::clone(script),
            features: vec![Features { column: 0, width, may_be_missing: false }],
        },
        _ => return Err(format!("{path} is not a network or trees").into()),
    };
    let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Case { name, width, pipeline: Pipeline { stages: vec![stage], outputs: vec![1] } })
}

/// Keeps one thread's jobs in flight, and returns the jobs in a second. The first ones pin memory and upload weights, so
/// timing starts when every thread is past those.
fn jobs_per_second(
    gpu: &Gpu,
    case: &Case,
    values: &[f32],
    warm: &AtomicUsize,
    threads: usize,
) -> Result<f64> {
    let column = HostColumn {
        element: Element::F32,
        width: case.width,
        values: bytemuck::cast_slice(values),
        present: None,
    };
    let (mut scope, mut jobs) = (gpu.scope()?, VecDeque::new());
    let mut finish_one = || -> Result<()> {
        while jobs.len() < Scope::STREAMS {
            jobs.push_back(scope.submit(&case.pipeline, values.len() / case.width, &[column])?);
        }
        std::hint::black_box(jobs.pop_front().ok_or("no job")?.finish()?.column(0).values.to_vec());
        Ok(())
    };
    (0..Scope::STREAMS).try_for_each(|_| finish_one())?;
    warm.fetch_add(1, Ordering::Relaxed);
    while warm.load(Ordering::Relaxed) < threads {
        finish_one()?;
    }
    let (start, mut done) = (Instant::now(), 0.0);
    while start.elapsed() < DURATION {
        finish_one()?;
        done += 1.0;
    }
    Ok(done / start.elapsed().as_secs_f64())
}

fn rows_per_second(gpu: &Gpu, case: &Case, rows: usize, threads: usize) -> Result<f64> {
    let values: Vec<f32> = StdRng::seed_from_u64(0).random_iter().take(rows * case.width).collect();
    let warm = AtomicUsize::new(0);
    // A thread that fails must not leave the others waiting.
    let work = || {
        jobs_per_second(gpu, case, &values, &warm, threads)
            .inspect_err(|_| warm.store(threads, Ordering::Relaxed))
    };
    let jobs = thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
        workers.into_iter().map(|worker| worker.join().expect("a job should not panic")).sum::<Result<f64>>()
    });
    gpu.release_idle();
    Ok(jobs? * rows as f64)
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1).filter(|argument| argument != "--bench"));
    let gpu = Gpu::open(&probe()?[0])?;
    let [sizes, threads, models @ ..] = &arguments[..] else {
        print!("{}", calibrate(&[gpu])?);
        return Ok(());
    };
    let threads = threads.parse()?;
    println!(
        "| Case | Rows in a job | Million rows a second, on 1 thread | On {threads} | GB of input a second |"
    );
    println!("| --- | --- | --- | --- | --- |");
    for case in [Ok(search())].into_iter().chain(models.iter().map(|path| scoring(path))) {
        let case = case?;
        for rows in sizes.split(',') {
            let speed =
                |threads| -> Result<f64> { Ok(rows_per_second(&gpu, &case, rows.parse()?, threads)? / 1e6) };
            let (one, all) = (speed(1)?, speed(threads)?);
            let gigabytes = all * (case.width * size_of::<f32>()) as f64 / 1e3;
            println!("| {} | {rows} | {one:.2} | {all:.2} | {gigabytes:.1} |", case.name);
        }
    }
    Ok(())
}
