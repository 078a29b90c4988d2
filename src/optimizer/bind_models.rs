//! Binds each model call of a query to one loaded version.
//!
//! A function cannot tell which query it serves, so the version has to be in the plan. Views and prepared
//! statements are stored unbound and pass through here each time they run.
//!
//! A rule must not wait for a request. So it leaves the calls of remote models to [`bind_remote_models`], which the
//! planner awaits.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::sync::{Arc, Weak};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::functions::core::named_struct::NamedStructFunc;
use datafusion::functions::expr_fn::named_struct;
use datafusion::functions_nested::extract::ArrayElement;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Explain, Expr, ExprSchemable, LogicalPlan, ScalarUDFImpl, lit};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion_predict_runtime::{Model, ModelSpec, Options};
use futures::{StreamExt, TryStreamExt, stream};

use super::check_calls::check_arguments;
use super::engine_in;
use super::feature_order::check_order;
use super::planner::Planner;
use crate::error::{InFunction, Problem, refuse};
use crate::functions::calls::{model_call, named_call, plan_contains};
use crate::functions::{Constants, ModelUdf, Reading, as_called};
use crate::plans::{list_index, rewrite_parts};
use crate::threads::{LOADS_AT_ONCE, off_thread};
use crate::{Engine, PredictOptions, boundary};

#[derive(Debug)]
pub(super) struct BindModels {
    /// As the context has it.
    pub engine: Engine,
    /// Without it, nothing would bind a call later.
    pub planner: Weak<Planner>,
}

impl BindModels {
    pub const NAME: &str = "bind_models";
}

impl AnalyzerRule for BindModels {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let mut binder = Binder::new(&self.engine, config);
        if self.planner.strong_count() > 0 {
            binder.leaves_remote = !binder.needing_requests(&plan)?.is_empty();
        }
        binder.bind_all(plan)
    }
}

/// Asks the stores for the current versions of the models that an optimised plan has left unbound, without blocking the
/// runtime. Gives the plan with those versions, or `None` if it has no such call.
///
/// The extension's query planner does this itself. A planner around it that divides a plan should do it first.
pub async fn bind_remote_models(plan: &LogicalPlan, state: &SessionState) -> Result<Option<LogicalPlan>> {
    let is_unbound = |expr: &Expr| model_call(expr).is_some_and(|(udf, _)| udf.model().is_none());
    let query = match plan {
        LogicalPlan::Explain(explain) if !explain.logical_optimization_succeeded => return Ok(None),
        LogicalPlan::Explain(explain) => &explain.plan,
        _ => plan,
    };
    let (Some(engine), true) = (engine_in(state), plan_contains(query, is_unbound)?) else { return Ok(None) };
    let mut binder = Binder::new(engine, state.config_options());
    let load = |Request { key, spec, engine, function }| async move {
        let model = off_thread(move || engine.cache().current(&spec)).await.in_function(function)?;
        Ok::<_, DataFusionError>((key, model))
    };
    let loads = stream::iter(binder.needing_requests(query)?).map(load).buffered(LOADS_AT_ONCE);
    binder.models.extend(loads.try_collect::<Vec<_>>().await?);
    binder.adapts_types = true;

    let bound = binder.bind_all(query.clone())?;
    let bound = state.optimizer().optimize(
        TypeCoercion::new().analyze(bound, state.config_options())?,
        state,
        |_, _| {},
    )?;
    Ok(Some(match plan {
        LogicalPlan::Explain(explain) => {
            LogicalPlan::Explain(Explain { plan: Arc::new(bound), ..explain.clone() })
        }
        _ => bound,
    }))
}

/// A model's place, options and pinned version.
type Key = (OsString, Options, Option<String>);

/// A model that cannot be bound without a request.
struct Request {
    key: Key,
    spec: ModelSpec,
    engine: Engine,
    function: &'static str,
}

struct Binder<'a> {
    engine: &'a Engine,
    options: PredictOptions,
    /// So that all the calls of one query agree.
    models: HashMap<Key, Arc<Model>>,
    /// For each model at each precision, by its address.
    constants: HashMap<usize, Constants>,
    /// Of each place.
    versions: HashMap<OsString, String>,
    /// Whether to leave every remote model unbound.
    leaves_remote: bool,
    /// Whether the plan has the types of a version that was only the last one seen, and so has promised nothing.
    adapts_types: bool,
}

impl<'a> Binder<'a> {
    fn new(engine: &'a Engine, config: &ConfigOptions) -> Self {
        let (options, (models, constants, versions)) = (PredictOptions::of(config), Default::default());
        Self { engine, options, models, constants, versions, leaves_remote: false, adapts_types: false }
    }

    /// The engine that loads an unbound call's model. An expression may have been made for another context of this engine.
    fn engine_of<'b>(&'b self, udf: &'b ModelUdf) -> Option<&'b Engine> {
        udf.engine().map(|own| if own.shares_with(self.engine) { self.engine } else { own })
    }

    /// The plan's remote models, apart from those that are known to be current, which it notes.
    fn needing_requests(&mut self, plan: &LogicalPlan) -> Result<Vec<Request>> {
        let mut requests: Vec<Request> = Vec::new();
        let mut note = |udf: &ModelUdf, model: Option<&ScalarValue>| {
            let is_url = model.and_then(|model| model.try_as_str()?).is_some_and(ModelSpec::is_url);
            let Some(engine) = self.engine_of(udf).filter(|_| is_url).cloned() else { return Ok(()) };
            let spec = udf.reading().model_argument(model)?;
            let key = key(&engine, &spec)?;
            if !self.models.contains_key(&key) && requests.iter().all(|other| other.key != key) {
                engine.apply(&self.options);
                match engine.cache().without_request(&spec)? {
                    Some(model) => drop(self.models.insert(key, model)),
                    None => requests.push(Request { key, spec, engine, function: udf.reading().name() }),
                }
            }
            Ok::<_, Problem>(())
        };
        let mut visit = |expr: &Expr| {
            let expanded = named_call(expr).map(|(name, _)| name.expand(&[]));
            if let Some((udf, arguments)) = model_call(expanded.as_ref().unwrap_or(expr)) {
                note(udf, arguments.first().and_then(Expr::as_literal)).in_function(udf.name())?;
            }
            Ok(TreeNodeRecursion::Continue)
        };
        plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(&mut visit)))?;
        Ok(requests)
    }

    fn bind_all(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|node| {
            let inputs: Vec<LogicalPlan> = node.inputs().into_iter().cloned().collect();
            let is_call = |expr: &Expr| model_call(expr).is_some() || named_call(expr).is_some();
            let mut bound = rewrite_parts(node, is_call, |call| self.bind(call, &inputs))?;
            if self.options.optimize {
                bound = bound.transform_data(|node| {
                    rewrite_parts(node, |expr| element(expr).is_some(), read_element)
                })?;
            }
            if self.adapts_types {
                bound = bound.map_data(LogicalPlan::recompute_schema)?;
            } else if bound.transformed {
                check_result_types(&bound.data)?;
            }
            check_arguments(&bound.data)?;
            Ok(bound)
        })
        .data()
    }

    fn bind(&mut self, expr: Expr, inputs: &[LogicalPlan]) -> Result<Transformed<Expr>> {
        let expr = named_call(&expr).map(|(name, features)| name.expand(features)).unwrap_or(expr);
        let Some((udf, arguments)) = model_call(&expr) else { return Ok(Transformed::no(expr)) };
        let Some(engine) = self.engine_of(udf).cloned() else { return Ok(Transformed::no(expr)) };
        let mut call = || {
            let mut spec = udf.reading().model_argument(arguments.first().and_then(Expr::as_literal))?;
            if self.leaves_remote && engine.cache().is_remote(&spec)? {
                return Ok(ModelUdf::unbound(udf.reading(), engine.clone()).call(arguments.to_vec()));
            }
            let (mut model, mut constants) =
                self.resolve(udf.reading(), &engine, &spec, arguments.len() - 1)?;
            let features = features(&model, &arguments[1..], inputs)?;
            // With another option the model is read again, which a rule cannot wait for if that takes a request.
            if let Some(option) = float32_option(&model, &features, inputs)
                && !engine.cache().is_remote(&spec)?
            {
                spec = ModelSpec::parse(&ModelSpec::with_option(&spec.to_string(), &option))?;
                (model, constants) = self.resolve(udf.reading(), &engine, &spec, arguments.len() - 1)?;
            }
            // Calls that are written alike are taken to share a run.
            spec.explain = udf.reading().explains().then(|| spec.explain.clone().unwrap_or_default());
            spec.task = ModelSpec::parse(model.name()).ok().and_then(|own| own.task);
            spec.version = Some(model.version().to_owned());
            let arguments = [lit(spec.to_string())].into_iter().chain(features);
            Ok::<_, Problem>(udf.bind(model, spec.device, constants).call(arguments.collect()))
        };
        call().map(Transformed::yes).in_function(udf.reading().name())
    }

    fn resolve(
        &mut self,
        reading: Reading,
        engine: &Engine,
        spec: &ModelSpec,
        features: usize,
    ) -> Result<(Arc<Model>, Constants), Problem> {
        let key = key(engine, spec)?;
        let model = match self.models.entry(key.clone()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                engine.apply(&self.options);
                new.insert(engine.cache().current(spec)?).clone()
            }
        };
        // With other options, the file is read again.
        if spec.version.is_none()
            && self.versions.entry(key.0).or_insert_with(|| model.version().to_owned()) != model.version()
        {
            refuse!(Changed, "{} changed while this query was being planned; run it again", spec.location);
        }
        let model = as_called(reading, spec, features, &model, &self.options)?;
        let constants = self.constants.entry(Arc::as_ptr(&model).addr()).or_default().clone();
        Ok((model, constants))
    }
}

fn key(engine: &Engine, spec: &ModelSpec) -> Result<Key, Problem> {
    Ok((engine.cache().place(spec)?, spec.options.clone(), spec.version.clone()))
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

fn float32_option(model: &Model, features: &[Expr], inputs: &[LogicalPlan]) -> Option<String> {
    if model.signature().assumptions.is_empty() {
        return None;
    }
    let schema = merge_schema(&Vec::from_iter(inputs));
    let types: Vec<DataType> =
        features.iter().map(|feature| feature.get_type(&schema).ok()).collect::<Option<_>>()?;
    boundary::float32_option(model.signature(), &types)
}

/// The call and the output's position, if `expr` is `predict(...)[i]` with a constant `i` that is in range.
fn element(expr: &Expr) -> Option<(&ModelUdf, &[Expr], usize)> {
    let Expr::ScalarFunction(access) = expr else { return None };
    let [list, Expr::Literal(ScalarValue::Int64(Some(position)), _)] = &access.args[..] else { return None };
    // A remote model's call is bound after DataFusion has cast its list.
    let list = match list {
        Expr::Cast(cast) if boundary::element_type(cast.field.data_type()) == Some(&DataType::Float32) => {
            &cast.expr
        }
        other => other,
    };
    let (udf, arguments) = model_call(list).filter(|_| access.func.inner().is::<ArrayElement>())?;
    let outputs = udf.model().filter(|_| udf.reading() == Reading::Outputs)?.signature().outputs;
    Some((udf, arguments, list_index(*position, outputs)?))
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
                    Changed,
                    "{} has changed shape since this statement was planned: it gave {planned} and now gives {now}; \
                     create the view or prepare the statement again",
                    model.name()
                );
            }
            Ok(())
        };
        check().in_function(udf.name())?;
    }
    Ok(())
}
