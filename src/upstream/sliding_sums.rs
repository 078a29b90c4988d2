//! DataFusion subtracts each row that leaves a window's frame from its running sums. After a NaN, an infinity or a far
//! larger number, that does not give the sums of the other rows, and so every later result is wrong.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type, Schema};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, LogicalPlan, ReversedUDAF, Signature,
    WindowFunctionDefinition,
};
use datafusion::physical_expr::PhysicalExpr;

/// How the names of the functions that keep running sums start.
const FUNCTIONS: [&str; 7] = ["sum", "avg", "var", "stddev", "covar", "corr", "regr_"];

/// Puts [`SlidingSum`] in the place of those functions of floats. A frame that only grows needs it too, because
/// DataFusion may run the window backwards.
pub(super) fn restarting(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Window(window) = &node else { return Ok(Transformed::no(node)) };
    let input = Arc::clone(window.input.schema());
    let is_float = |argument: &Expr| argument.get_type(&input).is_ok_and(|found| found == DataType::Float64);
    let replace = |mut part: Expr| {
        if let Expr::WindowFunction(call) = &mut part
            && let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun
            && call.params.args.iter().all(is_float)
            && let Some(ours) = SlidingSum::named(function.name()).filter(|ours| ours.stock == *function)
        {
            *function = Arc::new(ours.into());
            return Ok(Transformed::yes(part));
        }
        Ok(Transformed::no(part))
    };
    node.map_expressions(|expr| expr.transform_down(replace))
}

/// One of DataFusion's functions, which starts again from the frame's rows when subtraction would be wrong.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct SlidingSum {
    stock: Arc<AggregateUDF>,
}

impl SlidingSum {
    pub fn named(name: &str) -> Option<Self> {
        FUNCTIONS.iter().find(|start| name.starts_with(**start))?;
        let stock = all_default_aggregate_functions().into_iter().find(|stock| stock.name() == name)?;
        Some(Self { stock })
    }
}

impl AggregateUDFImpl for SlidingSum {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn signature(&self) -> &Signature {
        self.stock.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.stock.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.stock.return_type(types)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.stock.return_field(arguments)
    }

    fn is_nullable(&self) -> bool {
        self.stock.is_nullable()
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.stock.default_value(data_type)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.stock.accumulator(arguments)
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let columns = arguments.exprs.iter().map(|_| Frame::default()).collect();
        let call = Call {
            stock: Arc::clone(&self.stock),
            result: arguments.return_field,
            schema: arguments.schema.clone(),
            exprs: arguments.exprs.to_vec(),
            fields: arguments.expr_fields.to_vec(),
            is_distinct: arguments.is_distinct,
        };
        Ok(Box::new(Restarting { sums: call.start()?, call, columns }))
    }
}

/// What it takes to make another of DataFusion's accumulators.
#[derive(Debug)]
struct Call {
    stock: Arc<AggregateUDF>,
    result: FieldRef,
    schema: Schema,
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    fields: Vec<FieldRef>,
    is_distinct: bool,
}

impl Call {
    fn start(&self) -> Result<Box<dyn Accumulator>> {
        self.stock.create_sliding_accumulator(AccumulatorArgs {
            return_field: Arc::clone(&self.result),
            schema: &self.schema,
            ignore_nulls: false,
            order_bys: &[],
            is_reversed: false,
            name: self.stock.name(),
            is_distinct: self.is_distinct,
            exprs: &self.exprs,
            expr_fields: &self.fields,
        })
    }
}

#[derive(Debug)]
struct Restarting {
    call: Call,
    sums: Box<dyn Accumulator>,
    columns: Vec<Frame>,
}

impl Accumulator for Restarting {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for (frame, values) in self.columns.iter_mut().zip(values) {
            values.as_primitive::<Float64Type>().iter().for_each(|value| frame.push(value));
        }
        self.sums.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let mut is_spoiled = false;
        for (frame, values) in self.columns.iter_mut().zip(values) {
            (0..values.len()).for_each(|_| is_spoiled |= frame.pop_spoils_sums());
        }
        if !is_spoiled {
            return self.sums.retract_batch(values);
        }
        let column = |frame: &Frame| Arc::new(Float64Array::from_iter(&frame.values)) as ArrayRef;
        self.sums = self.call.start()?;
        self.sums.update_batch(&Vec::from_iter(self.columns.iter().map(column)))
    }

    fn supports_retract_batch(&self) -> bool {
        self.sums.supports_retract_batch()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.sums.evaluate()
    }

    fn size(&self) -> usize {
        let values: usize = self.columns.iter().map(|frame| frame.values.capacity()).sum();
        self.sums.size() + values * size_of::<Option<f64>>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.sums.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.sums.merge_batch(states)
    }
}

/// Finite numbers whose sizes are within a factor of 256 share a class.
const FINITE_CLASSES: usize = 256;

/// One argument's values in the frame, and how many it has of each class.
#[derive(Debug, Default)]
struct Frame {
    values: VecDeque<Option<f64>>,
    counts: BTreeMap<usize, usize>,
}

impl Frame {
    fn push(&mut self, value: Option<f64>) {
        self.values.push_back(value);
        value.inspect(|&value| *self.counts.entry(class(value)).or_default() += 1);
    }

    /// Drops the first value, and says whether it was the last of the largest class or of one that is not finite.
    /// That happens at most once for each class while the frame moves by its own length, so the time stays linear.
    fn pop_spoils_sums(&mut self) -> bool {
        let Some(class) = self.values.pop_front().flatten().map(class) else { return false };
        let Entry::Occupied(mut count) = self.counts.entry(class) else { return false };
        *count.get_mut() -= 1;
        if *count.get() > 0 {
            return false;
        }
        count.remove();
        class >= FINITE_CLASSES || self.counts.range(class..).next().is_none()
    }
}

fn class(value: f64) -> usize {
    match value {
        f64::NEG_INFINITY => FINITE_CLASSES,
        f64::INFINITY => FINITE_CLASSES + 1,
        _ if value.is_nan() => FINITE_CLASSES + 2,
        _ => (value.abs().to_bits() >> 55) as usize,
    }
}
