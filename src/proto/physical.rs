//! The codec for physical plans.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::exec_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};
use datafusion::physical_expr_common::physical_expr::proto_decode::PhysicalExprDecodeCtx;
use datafusion::physical_expr_common::physical_expr::proto_encode::PhysicalExprEncodeCtx;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::PhysicalExprNode;

use super::messages::{self, Kind, Operator, malformed, required};
use super::runs::RunExec;
use super::unavailable::unavailable;
use super::{functions, knn, predict, scans};
use crate::Engine;
use crate::physical_plan::gpu::DeviceToHostExec;
use crate::physical_plan::{KnnJoinExec, PredictExec};
use crate::plans::{ExprRef, Plan};

/// Encodes and decodes this extension's operators and functions in a physical plan.
///
/// Decoding loads the models, and so may block. A model that is missing, confined or of another version does not fail
/// the decoding: the plan reports it when it runs.
#[derive(Debug)]
pub struct PhysicalCodec {
    engine: Engine,
    others: Arc<dyn PhysicalExtensionCodec>,
}

impl PhysicalCodec {
    /// A codec that loads models with `engine`, and leaves everything else to `others`.
    pub fn new(engine: &Engine, others: Arc<dyn PhysicalExtensionCodec>) -> Self {
        Self { engine: engine.clone(), others }
    }
}

/// Encodes an operator's expressions.
pub(super) struct Writer<'a>(&'a PhysicalCodec, &'a dyn PhysicalProtoConverterExtension);

impl Writer<'_> {
    pub fn expr(&self, expr: &ExprRef) -> Result<PhysicalExprNode> {
        self.1.physical_expr_to_proto(expr, self.0)
    }
}

/// Decodes an operator's expressions.
pub(super) struct Reader<'a>(PhysicalPlanDecodeContext<'a>, &'a dyn PhysicalProtoConverterExtension);

impl Reader<'_> {
    pub fn expr(&self, node: &PhysicalExprNode, input: &Schema) -> Result<ExprRef> {
        self.1.proto_to_physical_expr(node, input, &self.0)
    }
}

pub(super) fn placed(what: &str) -> DataFusionError {
    exec_datafusion_err!(
        "{what} belongs to one machine and cannot be encoded; plan with proto::install_unplaced"
    )
}

impl PhysicalExtensionCodec for PhysicalCodec {
    fn try_encode(
        &self,
        node: Plan,
        buffer: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let writer = Writer(self, converter);
        let kind = if let Some(operator) = node.downcast_ref::<PredictExec>() {
            Kind::Predict(predict::encode(operator.call(), &writer)?)
        } else if let Some(operator) = node.downcast_ref::<KnnJoinExec>() {
            Kind::KnnJoin(knn::encode(operator.knn(), &writer)?.into())
        } else if let Some(run) = node.downcast_ref::<RunExec>() {
            let alone = |step: &Plan| {
                let empty = Arc::new(EmptyExec::new(step.children()[0].schema()));
                converter.execution_plan_to_proto(
                    &replace_children_if_necessary(Arc::clone(step), vec![empty])?,
                    self,
                )
            };
            Kind::Run(messages::Run { steps: run.steps().iter().map(alone).collect::<Result<_>>()? })
        } else if let Some(scan) =
            scans::encode_csv(&node, |stock| converter.execution_plan_to_proto(&stock, self))?
        {
            Kind::CsvScan(scan.into())
        } else if let Some(stock) = scans::as_stock_text_scan(&node)? {
            Kind::TextScan(converter.execution_plan_to_proto(&stock, self)?.into())
        } else if node.is::<DeviceToHostExec>() {
            return Err(placed("work on a GPU"));
        } else {
            return self.others.try_encode(node, buffer, converter);
        };
        messages::write(&Operator { kind: Some(kind) }, buffer);
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let Some(Operator { kind }) = messages::read(bytes)? else {
            return self.others.try_decode(bytes, inputs, context, converter);
        };
        let reader = Reader(PhysicalPlanDecodeContext::new(context, self), converter);
        match (required(kind)?, inputs) {
            (Kind::Predict(message), [input]) => {
                predict::decode(&self.engine, &message, Arc::clone(input), &reader)
            }
            (Kind::KnnJoin(message), inputs) => knn::decode(&message, inputs, &reader),
            (Kind::Run(run), [input]) => {
                let steps = run.steps.iter().map(|step| converter.proto_to_execution_plan(step, &reader.0));
                RunExec::above(Arc::clone(input), &steps.collect::<Result<Vec<_>>>()?)
            }
            (Kind::CsvScan(scan), []) => {
                scans::decode_csv(&scan, |stock| converter.proto_to_execution_plan(stock, &reader.0))
            }
            (Kind::TextScan(stock), []) => {
                scans::from_stock_text_scan(&converter.proto_to_execution_plan(&stock, &reader.0)?)
            }
            _ => Err(malformed("an operator has the wrong number of inputs")),
        }
    }

    fn try_encode_udf(&self, function: &ScalarUDF, buffer: &mut Vec<u8>) -> Result<()> {
        if functions::encode(function, buffer) {
            Ok(())
        } else {
            self.others.try_encode_udf(function, buffer)
        }
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        let Some(message) = messages::read(bytes)? else { return self.others.try_decode_udf(name, bytes) };
        let function = functions::decode(&self.engine, name, &message)?;
        Ok(function.unwrap_or_else(|cause| unavailable(name, &cause.into_message())))
    }

    super::other_functions!();

    fn try_encode_expr(
        &self,
        expr: &ExprRef,
        buffer: &mut Vec<u8>,
        context: &PhysicalExprEncodeCtx<'_>,
    ) -> Result<()> {
        self.others.try_encode_expr(expr, buffer, context)
    }

    fn try_decode_expr(
        &self,
        bytes: &[u8],
        inputs: &[ExprRef],
        context: &PhysicalExprDecodeCtx<'_>,
    ) -> Result<ExprRef> {
        self.others.try_decode_expr(bytes, inputs, context)
    }
}
