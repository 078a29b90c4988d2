//! DataFusion evaluates the constants of a prepared statement, and its arguments, before their types are coerced, and
//! so panics on a list such as `[1.5, 2]`. It also refuses a statement in which only some parameters have a type.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use datafusion::common::{DFSchema, ScalarValue, exec_datafusion_err, exec_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Execute, Expr, LogicalPlan, Prepare};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use parking_lot::Mutex;

/// A session's prepared statements, kept as they were planned. Each is analysed and optimised when it runs.
#[derive(Default)]
pub(crate) struct Prepared(Mutex<HashMap<String, Prepare>>);

impl Prepared {
    /// `has_types` says whether the statement declares the types of its parameters.
    pub fn prepare(&self, mut statement: Prepare, has_types: bool) -> Result<()> {
        if !has_types {
            statement.fields.clear();
        }
        let (types, parameters) = (statement.fields.len(), statement.input.get_parameter_names()?.len());
        if has_types && types != parameters {
            return plan_err!("PREPARE declares {types} types, but the query has {parameters} parameters");
        }
        match self.0.lock().entry(statement.name.clone()) {
            Entry::Occupied(_) => exec_err!("Prepared statement '{}' already exists", statement.name),
            Entry::Vacant(free) => {
                free.insert(statement);
                Ok(())
            }
        }
    }

    pub fn deallocate(&self, name: &str) -> Result<()> {
        self.0.lock().remove(name).map(drop).ok_or_else(|| missing(name))
    }

    /// The statement's plan, with the arguments in the place of its parameters.
    pub fn execute(
        &self,
        Execute { name, parameters }: Execute,
        state: &SessionState,
    ) -> Result<LogicalPlan> {
        let statement = self.0.lock().get(&name).cloned().ok_or_else(|| missing(&name))?;
        let (expected, given) = (statement.input.get_parameter_names()?.len(), parameters.len());
        if expected != given {
            return exec_err!(
                "Prepared statement '{name}' expects {expected} parameters, but {given} provided"
            );
        }
        let context = SimplifyContext::builder()
            .with_config_options(Arc::clone(state.config_options()))
            .with_query_execution_start_time(state.execution_props().query_execution_start_time);
        let (simplifier, mut values) = (ExprSimplifier::new(context.build()), HashMap::new());
        for (position, argument) in parameters.into_iter().enumerate() {
            let value = match simplifier.simplify(simplifier.coerce(argument, &DFSchema::empty())?)? {
                Expr::Literal(value, _) => value,
                other => return plan_err!("an argument of EXECUTE must be a constant, not {other}"),
            };
            let declared = statement.fields.get(position).map(|field| value.cast_to(field.data_type()));
            values.insert((position + 1).to_string(), declared.transpose()?.unwrap_or(value));
        }
        bind(Arc::unwrap_or_clone(statement.input), values)
    }
}

/// `plan` with `values` in the place of its parameters, which are named without their `$`.
///
/// A value takes the type that DataFusion has inferred for its parameter only if it loses nothing by that: `age > $1`
/// must not round 30.5.
pub(crate) fn bind(plan: LogicalPlan, mut values: HashMap<String, ScalarValue>) -> Result<LogicalPlan> {
    for (name, inferred) in plan.get_parameter_types()? {
        let Some((value, inferred)) = values.get_mut(name.trim_start_matches('$')).zip(inferred) else {
            continue;
        };
        let is_exact = |cast: &ScalarValue| cast.cast_to(&value.data_type()).is_ok_and(|back| back == *value);
        if let Some(cast) = value.cast_to(&inferred).ok().filter(|cast| value.is_null() || is_exact(cast)) {
            *value = cast;
        }
    }
    plan.replace_params_with_values(&values.into())
}

fn missing(name: &str) -> datafusion::error::DataFusionError {
    exec_datafusion_err!("Prepared statement '{name}' does not exist")
}
