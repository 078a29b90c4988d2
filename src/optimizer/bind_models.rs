//! Binds each model call of a query to one loaded version.
//!
//! A function cannot tell which query it serves, so the version has to be in the plan. Views and prepared
//! statements are stored unbound and pass through here each time they run.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::error::Result;
use datafusion::functions::core::named_struct::NamedStructFunc;
use datafusion::functions::expr_fn::named_struct;
use datafusion::functions_nested::extract::ArrayElement;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, ScalarUDFImpl, lit};
use datafusion::optimizer::AnalyzerRule;
use datafusion_predict_runtime::{Model, ModelSpec, Options};

use super::calls::{model_call, named_call, rewrite_calls};
use super::check_calls::check_arguments;
use super::feature_order::check_order;
use crate::error::{InFunction, Problem, refuse};
use crate::functions::{Constants, ModelUdf, Reading, check_declared, model_argument};
use crate::{PredictOptions, boundary};

#[derive(Debug)]
pub(super) struct BindModels;

impl AnalyzerRule for BindModels {
    fn name(&self) -> &str {
        "bind_models"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let mut binder =
            Binder { options: PredictOptions::of(config), models: HashMap::new(), versions: HashMap::new() };
        plan.transform_up_with_subqueries(|node| {
            let inputs: Vec<LogicalPlan> = node.inputs().into_iter().cloned().collect();
            let is_call = |expr: &Expr| model_call(expr).is_some() || named_call(expr).is_some();
            let bound = rewrite_calls(node, is_call, |call| binder.bind(call, &inputs))?;
            let bound = match binder.options.optimize {
                true => bound.transform_data(|node| {
                    rewrite_calls(node, |expr| element(expr).is_some(), read_element)
                })?,
                false => bound,
            };
            if bound.transformed {
                check_result_types(&bound.data)?;
            }
            check_arguments(&bound.data)?;
            Ok(bound)
        })
        .data()
    }
}

type Key = (OsString, Options, Option<String>);

struct Binder {
    options: PredictOptions,
    /// By place, options and pinned version, so that all the calls of one query agree.
    models: HashMap<Key, (Arc<Model>, Constants)>,
    /// Of each place.
    versions: HashMap<OsString, String>,
}

impl Binder {
    fn bind(&mut self, expr: Expr, inputs: &[LogicalPlan]) -> Result<Transformed<Expr>> {
        let expr = named_call(&expr).map(|(name, features)| name.expand(features)).unwrap_or(expr);
        let Some((udf, arguments)) = model_call(&expr).filter(|(udf, _)| udf.model().is_none()) else {
            return Ok(Transformed::no(expr));
        };
        let (spec, model, constants) = self.resolve(udf, arguments).planning(udf.name())?;
        let features = features(&model, &arguments[1..], inputs).planning(udf.name())?;
        let arguments = [lit(spec.to_string())].into_iter().chain(features);
        Ok(Transformed::yes(udf.bind(model, spec.device, constants).call(arguments.collect())))
    }

    fn resolve(
        &mut self,
        udf: &ModelUdf,
        arguments: &[Expr],
    ) -> Result<(ModelSpec, Arc<Model>, Constants), Problem> {
        let mut spec = model_argument(arguments.first().and_then(Expr::as_literal))?;
        let (place, is_pinned) = (udf.place(&spec)?, spec.version.is_some());
        let (model, constants) =
            match self.models.entry((place.clone(), spec.options.clone(), spec.version.clone())) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(new) => {
                    new.insert((udf.resolve(&spec, &self.options)?, Constants::default())).clone()
                }
            };
        // With other options, the file is read again.
        if !is_pinned
            && self.versions.entry(place).or_insert_with(|| model.version().to_owned()) != model.version()
        {
            refuse!("{} changed while this query was being planned; run it again", spec.location);
        }
        check_declared(&spec, &model, &self.options)?;
        spec.version = Some(model.version().to_owned());
        Ok((spec, model, constants))
    }
}

/// A struct that is written out keeps only the fields that the model takes, so that no other column is read. If
/// those are one, or all scalars, they become plain arguments, which later rewrites can see and drop.
fn features(model: &Model, arguments: &[Expr], inputs: &[LogicalPlan]) -> Result<Vec<Expr>, Problem> {
    let signature = model.signature();
    let fields = match arguments {
        [Expr::ScalarFunction(call)] if call.func.inner().is::<NamedStructFunc>() => call.args.as_chunks().0,
        _ => return check_order(model, arguments, inputs).map(|()| arguments.to_vec()),
    };
    let names = fields
        .iter()
        .map(|[name, _]| name.as_literal().and_then(|name| name.try_as_str()?).unwrap_or_default());
    let bound = boundary::bind(model.name(), signature, "the struct", &names.collect::<Vec<_>>())?;
    let values = bound.iter().map(|&position| &fields[position][1]);
    let is_scalar = |value: &Expr| {
        inputs.iter().any(|input| value.get_type(input.schema()).is_ok_and(|of| !of.is_nested()))
    };
    if bound.len() == 1 || (bound.len() == signature.features() && values.clone().all(is_scalar)) {
        return Ok(values.cloned().collect());
    }
    Ok(vec![named_struct(bound.iter().flat_map(|&position| fields[position].clone()).collect())])
}

/// The call and the output's position, if `expr` is `predict(...)[i]` with a constant `i` that is in range.
fn element(expr: &Expr) -> Option<(&ModelUdf, &[Expr], usize)> {
    let Expr::ScalarFunction(access) = expr else { return None };
    let [list, Expr::Literal(ScalarValue::Int64(Some(position)), _)] = &access.args[..] else { return None };
    let (udf, arguments) = model_call(list).filter(|_| access.func.inner().is::<ArrayElement>())?;
    let outputs = udf.model().filter(|_| udf.reading() == Reading::Outputs)?.signature().outputs;
    let from_one = if *position < 0 { position + outputs as i64 + 1 } else { *position };
    let index = usize::try_from(from_one).ok()?.checked_sub(1).filter(|&index| index < outputs)?;
    Some((udf, arguments, index))
}

/// Here, because DataFusion will cast the list, and may then move it to a projection of its own.
fn read_element(expr: Expr) -> Result<Transformed<Expr>> {
    let call = element(&expr).and_then(|(udf, arguments, index)| {
        Some(udf.rebind(Reading::Element(index), Arc::clone(udf.model()?)).call(arguments.to_vec()))
    });
    Ok(call.map_or(Transformed::no(expr), Transformed::yes))
}

/// A stored plan has promised its column types, which a replaced model may no longer give.
fn check_result_types(plan: &LogicalPlan) -> Result<()> {
    let (exprs, input) = match plan {
        LogicalPlan::Projection(projection) => (&projection.expr, &projection.input),
        LogicalPlan::Aggregate(aggregate) => (&aggregate.group_expr, &aggregate.input),
        _ => return Ok(()),
    };
    for (expr, field) in exprs.iter().zip(plan.schema().fields()) {
        let Some((udf, model)) = model_call(expr).and_then(|(udf, _)| Some((udf, udf.model()?))) else {
            continue;
        };
        let (planned, now) = (field.data_type(), expr.get_type(input.schema())?);
        let check = || {
            if *planned != now {
                refuse!(
                    "{} has changed shape since this statement was planned: it gave {planned} and now gives {now}; \
                     create the view or prepare the statement again",
                    model.name()
                );
            }
            Ok(())
        };
        check().planning(udf.name())?;
    }
    Ok(())
}
