//! DataFusion evaluates the constants of a prepared statement, and its arguments, before their types are coerced, and
//! so panics on a list such as `[1.5, 2]`. It also refuses a statement in which only some parameters have a type.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::{DFSchema, ScalarValue, exec_datafusion_err, exec_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Execute, Expr, Prepare, ScalarUDF};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::parser::Statement;
use parking_lot::Mutex;

/// A session's prepared statements. Each is planned when it runs, with its arguments as constants.
#[derive(Default)]
pub(crate) struct Prepared(Mutex<HashMap<String, Kept>>);

#[derive(Clone)]
struct Kept {
    body: Statement,
    /// Empty unless the statement declares them.
    types: Vec<FieldRef>,
    parameters: usize,
    /// As they were when it was prepared.
    functions: Vec<Arc<ScalarUDF>>,
}

impl Prepared {
    /// Keeps `body`, which is the statement that `planned` prepares. `has_types` says whether it declares the types of
    /// its parameters.
    pub fn prepare(
        &self,
        planned: Prepare,
        body: Statement,
        has_types: bool,
        state: &SessionState,
    ) -> Result<()> {
        let types = if has_types { planned.fields } else { Vec::new() };
        let parameters = planned.input.get_parameter_names()?.len();
        if has_types && types.len() != parameters {
            let types = types.len();
            return plan_err!("PREPARE declares {types} types, but the query has {parameters} parameters");
        }
        match self.0.lock().entry(planned.name.clone()) {
            Entry::Occupied(_) => exec_err!("Prepared statement '{}' already exists", planned.name),
            Entry::Vacant(free) => {
                let functions = state.scalar_functions().values().cloned().collect();
                free.insert(Kept { body, types, parameters, functions });
                Ok(())
            }
        }
    }

    pub fn deallocate(&self, name: &str) -> Result<()> {
        self.0.lock().remove(name).map(drop).ok_or_else(|| missing(name))
    }

    /// The statement to run, and the value of each of its parameters. `state` gets the functions that it knew.
    pub fn execute(
        &self,
        Execute { name, parameters }: Execute,
        state: &mut SessionState,
    ) -> Result<(Statement, HashMap<String, ScalarValue>)> {
        let statement = self.0.lock().get(&name).cloned().ok_or_else(|| missing(&name))?;
        let (expected, given) = (statement.parameters, parameters.len());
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
            let declared = statement.types.get(position).map(|field| value.cast_to(field.data_type()));
            values.insert((position + 1).to_string(), declared.transpose()?.unwrap_or(value));
        }
        statement.functions.into_iter().try_for_each(|function| state.register_udf(function).map(drop))?;
        Ok((statement.body, values))
    }
}

fn missing(name: &str) -> datafusion::error::DataFusionError {
    exec_datafusion_err!("Prepared statement '{name}' does not exist")
}
