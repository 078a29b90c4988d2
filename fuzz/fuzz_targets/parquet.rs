//! A Parquet file, whose vectors are read by the stock reader and by ours. Where both succeed, they must agree.

#![no_main]

#[allow(dead_code)]
#[path = "../../tests/cpu/parquet_vectors/files.rs"]
mod files;

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::ObjectStoreExt;
use datafusion::object_store::memory::InMemory;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::reader::{FileReader, SerializedFileReader};
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{Expr, SessionConfig, SessionContext, col, lit};
use datafusion_predict::{Engine, l2_distance_udf, proto};
use datafusion_predict_fuzz::{mutate_mostly_in_place, unless_it_panics, write_seeds};
use rand::prelude::*;

/// A few bytes can describe billions of values, which any reader would then hold.
const MOST_VALUES: u32 = 1 << 16;

static ENGINE: LazyLock<Engine> = LazyLock::new(Engine::new);

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    mutate_mostly_in_place(data, size, most, seed)
});

libfuzzer_sys::fuzz_target!(init: write_seeds((0..100).map(seed)), |input: &[u8]| {
    // The last byte chooses how the file is read.
    let Some((&way, file)) = input.split_last() else { return };
    let file = Bytes::copy_from_slice(file);
    let Some(Some(schema)) = unless_it_panics(|| schema_if_small(&file)) else { return };
    let scan = Scan { file, schema, way };
    let Some(stock) = unless_it_panics(|| scan.read(Reader::Stock, false)) else { return };
    let ours = scan.read(Reader::Ours, false);
    let is_decoded_here = match &ours {
        Ok((_, decoded)) => *decoded > 0,
        Err(error) => error.to_string().contains("reading v from"),
    };
    if let (Ok((ours, _)), Ok((stock, _))) = (ours, stock) {
        assert_eq!(ours, stock);
    }
    // The stock reader can loop for ever when it skips damaged lists, so it is not asked to.
    if way & 2 == 0 && is_decoded_here && matches!(unless_it_panics(|| scan.read(Reader::OnlyIds, true)), Some(Ok(_))) {
        let _ = scan.read(Reader::Ours, true);
    }
});

fn seed(number: u64) -> Vec<u8> {
    let rng = &mut StdRng::seed_from_u64(number);
    let shape = files::Shape { width: rng.random_range(1..10), ..files::Shape::random(rng) };
    let table = files::table(rng, 0..14, &shape).project(&[0, 1]).unwrap();
    let properties = files::random_properties(rng)
        .set_compression(if number.is_multiple_of(10) {
            Compression::SNAPPY
        } else {
            Compression::UNCOMPRESSED
        })
        .set_write_batch_size(2)
        .set_data_page_row_count_limit(files::pick(rng, &[4, 20]))
        .set_max_row_group_row_count(Some(files::pick(rng, &[9, 20, 20])));
    let mut writer = ArrowWriter::try_new(Vec::new(), table.schema(), Some(properties.build())).unwrap();
    writer.write(&table).unwrap();
    let file = Bytes::from(writer.into_inner().unwrap());
    let scan = Scan { schema: table.schema(), file, way: rng.random() };
    assert_eq!(scan.read(Reader::Ours, false).unwrap().1, table.num_rows(), "our reader did not run");
    [&scan.file[..], &[scan.way]].concat()
}

fn schema_if_small(file: &Bytes) -> Option<SchemaRef> {
    let reader = SerializedFileReader::new(file.clone()).ok()?;
    for group in (0..reader.num_row_groups()).map(|group| reader.get_row_group(group)) {
        let group = group.ok()?;
        for column in 0..group.num_columns() {
            let mut pages = group.get_column_page_reader(column).ok()?.map_while(Result::ok);
            if pages.any(|page| page.num_values() > MOST_VALUES) {
                return None;
            }
        }
    }
    let schema = Arc::clone(ParquetRecordBatchReaderBuilder::try_new(file.clone()).ok()?.schema());
    match schema.field_with_name("v").ok()?.data_type() {
        &DataType::FixedSizeList(_, width) if width.unsigned_abs() > MOST_VALUES => None,
        _ => Some(schema),
    }
}

struct Scan {
    file: Bytes,
    schema: SchemaRef,
    way: u8,
}

#[derive(PartialEq)]
enum Reader {
    Ours,
    Stock,
    /// The stock reader, for the column that it also reads beside ours.
    OnlyIds,
}

impl Scan {
    /// The column, and how many of its rows our reader decoded.
    fn read(&self, reader: Reader, is_filtered: bool) -> Result<(RecordBatch, usize)> {
        static SESSION: LazyLock<SessionContext> = LazyLock::new(SessionContext::new);
        let Self { file, schema, way } = self;
        let physical = |expr: Expr, schema: &SchemaRef| {
            let columns = DFSchema::try_from(Arc::clone(schema))?;
            create_physical_expr(&expr, &columns, &Default::default(), &Default::default())
        };
        let mut source = ParquetSource::new(Arc::clone(schema)).with_pushdown_filters(way & 1 == 0);
        if is_filtered {
            let filter = col("id").eq(lit(1i64)).or(col("id").gt(lit(i64::from(way >> 4))));
            source = source.with_predicate(physical(filter, schema)?);
        }
        let (url, store) = (ObjectStoreUrl::parse("memory://")?, Arc::new(InMemory::new()));
        SESSION.register_object_store(url.as_ref(), Arc::clone(&store) as _);
        let column = schema.index_of(if reader == Reader::OnlyIds { "id" } else { "v" })?;
        let scan = FileScanConfigBuilder::new(url, Arc::new(source))
            .with_projection_indices(Some(vec![column]))?
            .with_file(PartitionedFile::new("file", file.len() as u64));
        let mut plan: Arc<dyn ExecutionPlan> = DataSourceExec::from_data_source(scan.build());

        let config = SessionConfig::new().with_batch_size([2, 5, 8, 8192][usize::from(way >> 2 & 3)]);
        if reader == Reader::Ours {
            // Only a scan below a call gets our reader.
            let call = physical(l2_distance_udf().call(vec![col("v"), col("v")]), &plan.schema())?;
            let query = Arc::new(ProjectionExec::try_new([ProjectionExpr::new(call, "distance")], plan)?);
            plan = Arc::clone(proto::place(&ENGINE, query, config.options())?.children()[0]);
        }
        let context = TaskContext::default().with_session_config(config).with_runtime(SESSION.runtime_env());
        let batches = tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
            store.put(&"file".into(), file.clone().into()).await?;
            collect(Arc::clone(&plan), Arc::new(context)).await
        })?;
        let decoded = plan.metrics().and_then(|metrics| metrics.sum_by_name("vectors_decoded"));
        Ok((concat_batches(&plan.schema(), &batches)?, decoded.map_or(0, |count| count.as_usize())))
    }
}
