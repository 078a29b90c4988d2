//! A random table `t`, with NULLs in every column but `id`.

use std::fs::File;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Date32Array, FixedSizeListArray, Float32Array, Float64Array, Int16Array,
    Int32Array, Int64Array, ListArray, RecordBatch, StringArray, UInt8Array,
};
use datafusion::arrow::datatypes::{Float32Type, Float64Type};
use datafusion::datasource::MemTable;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::prelude::SessionContext;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::support::session::Session;

const AWKWARD: [f64; 9] = [0.0, -0.0, 1.5, -2.0, 0.25, f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

/// Gives `stock` the rows as one batch, and `session` the same rows cut up, in memory or in Parquet.
pub async fn register(rng: &mut StdRng, session: &Session, stock: &SessionContext) {
    let rows = *[0, 1, 40, 300, 700].choose(rng).unwrap();
    let in_parquet = rng.random_bool(0.5);
    let batch = random_rows(rng, rows, in_parquet);
    stock.register_batch("t", batch.clone()).unwrap();

    let mut partitions = vec![Vec::new(); rng.random_range(1..4)];
    let mut start = 0;
    while start < rows {
        let length = (*[0, 1, 7, 64, 250].choose(rng).unwrap()).min(rows - start);
        let partition = rng.random_range(0..partitions.len());
        partitions[partition].push(batch.slice(start, length));
        start += length;
    }
    session.ctx.deregister_table("t").unwrap();
    if !in_parquet {
        session
            .ctx
            .register_table("t", Arc::new(MemTable::try_new(batch.schema(), partitions).unwrap()))
            .unwrap();
        return;
    }
    let path = session.expand(&format!("$TMP/{}.parquet", rng.random::<u64>()));
    let mut writer = ArrowWriter::try_new(File::create(&path).unwrap(), batch.schema(), None).unwrap();
    for slice in partitions.concat() {
        writer.write(&slice).unwrap();
        writer.flush().unwrap();
    }
    writer.close().unwrap();
    session.ctx.register_parquet("t", &path, Default::default()).await.unwrap();
}

fn random_rows(rng: &mut StdRng, rows: usize, in_parquet: bool) -> RecordBatch {
    fn column<T>(rng: &mut StdRng, rows: usize, mut value: impl FnMut(&mut StdRng) -> T) -> Vec<Option<T>> {
        let nulls = *[0.0, 0.05, 0.4].choose(rng).unwrap();
        (0..rows).map(|_| (!rng.random_bool(nulls)).then(|| value(rng))).collect()
    }
    let quarter = |rng: &mut StdRng| rng.random_range(-8..=8) as f32 / 4.0;
    let vector = |rng: &mut StdRng| [(); 3].map(|()| rng.random_bool(0.99).then(|| quarter(rng)));
    let wide = |rng: &mut StdRng| vector(rng).map(|value| value.map(f64::from));
    // Parquet's statistics leave NaN out and do not order the zeros, so DataFusion itself prunes such rows away.
    let floats = if in_parquet { &AWKWARD[2..5] } else { &AWKWARD[..] };
    let float = |rng: &mut StdRng| *floats.choose(rng).unwrap();
    let columns: [(&str, ArrayRef); 14] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..rows as i64))),
        ("g", Arc::new(Int16Array::from(column(rng, rows, |rng| rng.random_range(-3..20))))),
        ("u", Arc::new(UInt8Array::from(column(rng, rows, |rng| rng.random())))),
        ("day", Arc::new(Date32Array::from(column(rng, rows, |rng| rng.random_range(-3..10))))),
        ("flag", Arc::new(BooleanArray::from(column(rng, rows, |rng| rng.random())))),
        ("f", Arc::new(Float64Array::from(column(rng, rows, float)))),
        ("r", Arc::new(Float32Array::from(column(rng, rows, |rng| float(rng) as f32)))),
        ("s", Arc::new(StringArray::from(column(rng, rows, |rng| *["p", "q", "r"].choose(rng).unwrap())))),
        ("a", Arc::new(Float32Array::from(column(rng, rows, quarter)))),
        ("b", Arc::new(Float64Array::from(column(rng, rows, |rng| f64::from(quarter(rng)))))),
        ("c", Arc::new(Int32Array::from(column(rng, rows, |rng| rng.random_range(-2..3))))),
        (
            "v",
            Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(
                column(rng, rows, vector),
                3,
            )),
        ),
        ("w", Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(column(rng, rows, vector)))),
        ("x", Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(column(rng, rows, wide)))),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, name != "id")))
        .unwrap()
}
