//! An encoded operator or function, which is decoded and run on the inputs of the one that it was made from.

#![no_main]

mod converter;

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_predict::Engine;
use datafusion_predict::proto::{LogicalCodec, PhysicalCodec, install_unplaced, place};
use datafusion_predict_fuzz::{mutate_mostly_in_place, write_seeds};
use datafusion_proto::logical_plan::{DefaultLogicalExtensionCodec, LogicalExtensionCodec};
use datafusion_proto::physical_plan::{DefaultPhysicalExtensionCodec, PhysicalExtensionCodec};
use tokio::runtime::Runtime;

use self::converter::Converter;

const TABLE: &str =
    "CREATE TABLE t AS SELECT value AS id, nullif(value % 4, 3) AS kind, 'a' || value AS text,
                     value * 9.5 AS x, [value % 5, value % 3, value, 1]::FLOAT[] AS v FROM range(7)";
const TREES: &str = "'models/diabetes_xgboost.json', id, kind, x, x, v, x, id";
const QUERIES: [&str; 12] = [
    "SELECT predict('models/iris.safetensors', v), predict_label('models/iris.safetensors', v) FROM t",
    "SELECT predict('models/iris.safetensors#device=cpu', x, id, kind, 1)[2] FROM t LIMIT 3",
    "SELECT predict_label('models/iris_pipeline.onnx', v) FROM t",
    "SELECT predict('models/iris_pipeline.onnx', x, x, id, 2)[3] FROM t WHERE x > 5",
    "SELECT predict_value($TREES) FROM t WHERE x BETWEEN 20 AND 40 AND kind = 0",
    "SELECT embed('models/tiny_encoder', text) FROM t WHERE id = 1",
    "SELECT cosine_distance(v, [1, 2, 9, 0]), l2_distance(v, v) FROM t",
    "SELECT CASE WHEN id > 1 THEN predict_value($TREES) END FROM t WHERE x > 30",
    "SELECT CASE WHEN id > 1 THEN predict('models/iris.safetensors', v)[1] END FROM t",
    "SELECT CASE WHEN id > 1 THEN inner_product(v, v) END FROM t",
    "SELECT d.id FROM t d, t q
     QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY l2_distance(q.v, d.v), d.text DESC) <= 2",
    "SELECT d.id FROM t d JOIN t q ON q.kind = d.kind AND d.id < q.id
     QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY inner_product(d.v, q.v) DESC) <= 2",
];

static FIXTURE: LazyLock<Fixture> = LazyLock::new(|| Fixture::new().unwrap());

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    mutate_mostly_in_place(data, size, most, seed)
});

libfuzzer_sys::fuzz_target!(init: write_seeds(FIXTURE.seeds()), |input: &[u8]| {
    // The first byte chooses the case.
    if let Some((&case, bytes)) = input.split_first()
        && let Some(case) = FIXTURE.cases.get(usize::from(case))
    {
        let _ = FIXTURE.run(case, bytes);
    }
});

struct Fixture {
    engine: Engine,
    physical: PhysicalCodec,
    logical: LogicalCodec,
    context: Arc<TaskContext>,
    runtime: Runtime,
    cases: Vec<Case>,
}

struct Case {
    encoded: Vec<u8>,
    inputs: Vec<RecordBatch>,
    /// If a function is encoded, and not an operator.
    call: Option<Arc<dyn PhysicalExpr>>,
}

impl Fixture {
    fn new() -> Result<Self> {
        let engine = Engine::builder().confine_to(["models"]).build()?;
        let config = SessionConfig::new().with_target_partitions(1);
        let state = SessionStateBuilder::new_with_default_features().with_config(config);
        let session = SessionContext::from(install_unplaced(&engine, state).build());
        let mut fixture = Self {
            physical: PhysicalCodec::new(&engine, Arc::new(DefaultPhysicalExtensionCodec {})),
            logical: LogicalCodec::new(&engine, Arc::new(DefaultLogicalExtensionCodec {})),
            engine,
            context: session.task_ctx(),
            runtime: tokio::runtime::Builder::new_current_thread().build()?,
            cases: Vec::new(),
        };
        fixture.runtime.block_on(session.sql(TABLE))?;
        for sql in QUERIES.map(|sql| sql.replace("$TREES", TREES)) {
            let plan =
                fixture.runtime.block_on(async { session.sql(&sql).await?.create_physical_plan().await })?;
            let before = fixture.cases.len();
            plan.apply(|node| fixture.add_cases(node).map(|()| TreeNodeRecursion::Continue))?;
            assert!(fixture.cases.len() > before, "nothing of ours is in the plan of {sql}");
        }
        fixture.cases.iter().try_for_each(|case| fixture.run(case, &case.encoded))?;
        Ok(fixture)
    }

    fn add_cases(&mut self, node: &Arc<dyn ExecutionPlan>) -> Result<()> {
        let inputs =
            node.children().into_iter().map(|input| self.rows(reset_plan_states(Arc::clone(input))?));
        let (inputs, mut encoded) = (inputs.collect::<Result<Vec<_>>>()?, Vec::new());
        if self.physical.try_encode(Arc::clone(node), &mut encoded, &Converter).is_ok() {
            self.cases.push(Case { encoded, inputs, call: None });
            return Ok(());
        }
        let mut add_call = |expr: &Arc<dyn PhysicalExpr>| {
            let mut encoded = Vec::new();
            if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() {
                self.logical.try_encode_udf(call.fun(), &mut encoded)?;
            }
            if !encoded.is_empty() {
                self.cases.push(Case { encoded, inputs: inputs.clone(), call: Some(Arc::clone(expr)) });
            }
            Ok(TreeNodeRecursion::Continue)
        };
        node.apply_expressions(&mut |root| root.apply(&mut add_call)).map(drop)
    }

    fn seeds(&self) -> impl Iterator<Item = Vec<u8>> {
        (0u8..).zip(&self.cases).map(|(number, case)| [&[number][..], &case.encoded].concat())
    }

    fn rows(&self, plan: Arc<dyn ExecutionPlan>) -> Result<RecordBatch> {
        let schema = plan.schema();
        Ok(concat_batches(&schema, &self.runtime.block_on(collect(plan, Arc::clone(&self.context)))?)?)
    }

    fn run(&self, case: &Case, bytes: &[u8]) -> Result<()> {
        match case.call.as_ref().and_then(|call| call.downcast_ref()) {
            Some(call) => self.run_function(call, &case.inputs[0], bytes),
            None => self.run_operator(&case.inputs, bytes),
        }
    }

    fn run_function(&self, call: &ScalarFunctionExpr, input: &RecordBatch, bytes: &[u8]) -> Result<()> {
        let (name, field) = (call.name(), call.return_field(&Schema::empty())?);
        for function in [self.physical.try_decode_udf(name, bytes), self.logical.try_decode_udf(name, bytes)]
        {
            let arguments = call.args().to_vec();
            ScalarFunctionExpr::new(name, function?, arguments, Arc::clone(&field), Arc::default())
                .evaluate(input)?;
        }
        Ok(())
    }

    fn run_operator(&self, inputs: &[RecordBatch], bytes: &[u8]) -> Result<()> {
        let scan = |rows: &RecordBatch| {
            Ok(MemorySourceConfig::try_new_exec(&[vec![rows.clone()]], rows.schema(), None)? as _)
        };
        let inputs = inputs.iter().map(scan).collect::<Result<Vec<_>>>()?;
        let plan = self.physical.try_decode(bytes, &inputs, &self.context, &Converter)?;
        let plan = place(&self.engine, plan, self.context.session_config().options())?;
        assert!(!displayable(plan.as_ref()).indent(true).to_string().is_empty());
        self.rows(plan).map(drop)
    }
}
