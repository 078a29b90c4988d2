//! `l2_distance`, `cosine_distance` and `inner_product`, which differ only in their metric.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions_nested::make_array::MakeArray;
use datafusion::logical_expr::{
    ColumnarValue, DocSection, Documentation, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};
use datafusion_predict_runtime::Metric;

use super::CosineSimilarity;
use crate::boundary::{self, Argument};
use crate::error::{InFunction, Problem, refuse};

const DOT_PRODUCT: &str = "dot_product";

pub(super) const SECTION: DocSection = DocSection {
    include: true,
    label: "Vector functions",
    description: Some(
        "A distance or a similarity takes two lists of numbers, and returns a `Float64`. A NULL list or element gives NULL, as \
         does a result that is NaN. Unequal lengths are an error. `Float32`, `Float16` and `Int8` columns are summed in f32, with \
         a constant beside them narrowed to match; sums of bytes stay exact. All other types are summed in f64. A row whose sum \
         overflows or underflows is redone in f64 with scaling. [Search](search.md) has the queries that they make fast.",
    ),
};

static L2: LazyLock<Documentation> =
    LazyLock::new(|| document("l2_distance", "Returns the Euclidean distance.", "ASC"));
static COSINE: LazyLock<Documentation> = LazyLock::new(|| {
    let description = "Returns one minus the cosine of the angle, from 0 to 2, or NULL if either vector is zero. \
                       It replaces DataFusion's function of this name.";
    document("cosine_distance", description, "ASC")
});
static INNER_PRODUCT: LazyLock<Documentation> = LazyLock::new(|| {
    let description = "Returns the sum of the products. It replaces DataFusion's function of this name.";
    document("inner_product", description, "DESC NULLS LAST")
});

pub(super) fn document(name: &str, description: &str, order: &str) -> Documentation {
    Documentation::builder(SECTION, description, format!("{name}(a, b)"))
        .with_sql_example(format!(
            "SELECT id FROM 'models/data/iris.parquet'\nORDER BY {name}(features, [6.0, 3.0, 4.8, 1.8]) {order} LIMIT 1"
        ))
        .build()
}

/// A written vector with more values than this is a long one.
pub(crate) const LONGEST_WRITTEN: usize = 16;

/// Whether `name` is that of a distance or of the similarity.
pub(crate) fn compares_vectors_by_name(name: &str) -> bool {
    Metric::ALL
        .map(metric_name)
        .into_iter()
        .chain([DOT_PRODUCT, CosineSimilarity::NAME])
        .any(|own| own.eq_ignore_ascii_case(name))
}

pub(crate) fn metric_name(metric: Metric) -> &'static str {
    match metric {
        Metric::L2 => "l2_distance",
        Metric::Cosine => "cosine_distance",
        Metric::InnerProduct => "inner_product",
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct DistanceUdf {
    pub metric: Metric,
    aliases: Vec<String>,
    signature: Signature,
}

impl DistanceUdf {
    pub fn of(metric: Metric) -> Arc<ScalarUDF> {
        let aliases = Vec::from_iter((metric == Metric::InnerProduct).then(|| DOT_PRODUCT.to_owned()));
        let signature = Signature::user_defined(Volatility::Immutable);
        Arc::new(ScalarUDF::new_from_impl(Self { metric, aliases, signature }))
    }

    pub(super) fn evaluate(metric: Metric, call: &ScalarFunctionArgs) -> Result<ColumnarValue, Problem> {
        let [left, right] = &Argument::all(call, 0)[..] else {
            refuse!("it takes two vectors");
        };
        let constant = left.is_constant() && right.is_constant();
        let result = boundary::distances(metric, left, right, if constant { 1 } else { call.number_rows })?;
        Ok(match constant {
            true => ScalarValue::try_from_array(&result, 0)?.into(),
            false => ColumnarValue::Array(Arc::new(result)),
        })
    }
}

pub(super) fn call_name(function: &str, arguments: &[Expr]) -> String {
    format!("{function}({})", Vec::from_iter(arguments.iter().map(argument_name)).join(","))
}

/// A long vector is named by its length and a hash. Written out, it would make a column's heading pages long, and
/// planning prints each name many times.
fn argument_name(argument: &Expr) -> String {
    let length = match argument {
        Expr::Cast(cast) => return argument_name(&cast.expr),
        Expr::ScalarFunction(call) if call.func.inner().is::<MakeArray>() => call.args.len(),
        Expr::Literal(ScalarValue::List(list), _) => list.values().len(),
        _ => 0,
    };
    if length <= LONGEST_WRITTEN {
        return argument.schema_name().to_string();
    }
    format!("[{length} values {:016x}]", BuildHasherDefault::<DefaultHasher>::new().hash_one(argument))
}

impl ScalarUDFImpl for DistanceUdf {
    fn name(&self) -> &str {
        metric_name(self.metric)
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        Ok(call_name(self.name(), arguments))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// No casts: widening a column would cost more than the distance does.
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        boundary::check_vectors(arguments.arg_fields).in_function(self.name())?;
        Ok(Arc::new(Field::new(self.name(), DataType::Float64, true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Self::evaluate(self.metric, &call).in_function(self.name())
    }

    fn documentation(&self) -> Option<&Documentation> {
        Some(match self.metric {
            Metric::L2 => &L2,
            Metric::Cosine => &COSINE,
            Metric::InnerProduct => &INNER_PRODUCT,
        })
    }
}
