//! Our side of the cases `request-*` of `benches/run`: small requests, as a service makes them, on one thread.
//!
//! It takes a model and an Arrow file. For each line `CASE ROWS` on standard input, it prints the median seconds of a
//! request on the first rows of the file, and the sum of the request's results.

use std::fs::File;
use std::time::Instant;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::Float64Type;
use datafusion::arrow::ipc::reader::FileReader;
use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_predict::Engine;

const REQUESTS: usize = 300;
/// In the cases with parameters, this many features are parameters.
const PARAMETERS: usize = 4;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|own| own != "--bench").collect();
    let [location, file] = &arguments[..] else {
        eprintln!("Run this through: benches/run request-trees request-network");
        return Ok(());
    };
    let all = FileReader::try_new(File::open(file)?, None)?.next().expect("the file has rows")?;
    let engine = Engine::new();
    let model = engine.model(location).await?;
    for line in std::io::stdin().lines() {
        let line = line?;
        let (case, rows) = line.split_once(' ').expect("a case and its rows");
        let batch = all.slice(0, rows.parse().expect("a number of rows"));
        let (seconds, result) = match case {
            "model" => timed(async |_| model.predict(&batch)).await?,
            _ => prepared(&engine, location, case, batch).await?,
        };
        let sum: f64 = result["predicted_value"].as_primitive::<Float64Type>().iter().flatten().sum();
        println!("{seconds} {sum}");
    }
    Ok(())
}

/// `case` is `call` or `sum`, which may be followed by `-parameters`.
async fn prepared(
    engine: &Engine,
    model: &str,
    case: &str,
    batch: RecordBatch,
) -> Result<(f64, RecordBatch)> {
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    engine.register(&ctx)?;
    let mut features: Vec<String> =
        batch.schema().fields().iter().map(|field| field.name().clone()).collect();
    let is_list = features.len() == 1;
    ctx.register_batch("t", batch)?;
    let parameters = if case.ends_with("-parameters") { PARAMETERS } else { 0 };
    (0..parameters).for_each(|at| features[at] = format!("${}", at + 1));
    let value = match (case.starts_with("call"), is_list) {
        (true, _) => format!("predict_value('{model}', {})", features.join(", ")),
        (false, true) => format!("array_sum({})", features[0]),
        (false, false) => format!("({})::DOUBLE", features.join(" + ")),
    };
    let bracketed =
        |items: Vec<String>| if items.is_empty() { String::new() } else { format!("({})", items.join(", ")) };
    let types = bracketed(vec!["FLOAT".to_owned(); parameters]);
    ctx.sql(&format!("PREPARE p{types} AS SELECT {value} AS predicted_value FROM t")).await?;
    timed(async |request| {
        // Other values each time, so that nothing that was made for one request serves the next.
        let values =
            bracketed((0..parameters).map(|at| format!("{:.3}", (request + at) as f64 / 200.0)).collect());
        Ok(ctx.sql(&format!("EXECUTE p{values}")).await?.collect().await?.remove(0))
    })
    .await
}

/// The median time of `request`, and the result of request 0.
async fn timed(request: impl AsyncFn(usize) -> Result<RecordBatch>) -> Result<(f64, RecordBatch)> {
    let (first, mut times) = (request(0).await?, Vec::new());
    for number in 1..=REQUESTS {
        let started = Instant::now();
        request(number).await?;
        times.push(started.elapsed());
    }
    times.sort_unstable();
    Ok((times[REQUESTS / 2].as_secs_f64(), first))
}
