//! `FROM predict_table(model, input)`: the input's columns, and the model's results for its columns of the same
//! names. It expands to ordinary calls, so a result that the query does not read costs nothing.

use std::sync::Arc;

use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{DFSchema, TableReference, internal_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::expr_fn::named_struct;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, Ident, ObjectName, TableFactor};
use futures::FutureExt;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::{ModelUdf, Reading, engine_of, model_argument};
use crate::error::{InFunction, Problem, refuse};
use crate::{Engine, boundary};

pub(super) const NAME: &str = "predict_table";
const RESULTS: [(Reading, &str); 3] = [
    (Reading::Outputs, "prediction"),
    (Reading::Value, "predicted_value"),
    (Reading::Label, PredictTable::LABEL),
];

#[derive(Debug)]
pub(crate) struct PredictTable;

impl PredictTable {
    pub const NAME: &str = NAME;
    pub const LABEL: &str = "predicted_label";
}

impl RelationPlanner for PredictTable {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let is_ours = |name: &ObjectName| name.to_string().eq_ignore_ascii_case(NAME);
        let (arguments, alias) = match relation {
            TableFactor::Table { name, args: Some(call), alias, .. } if is_ours(&name) => (call.args, alias),
            other => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        use {FunctionArg::Unnamed, FunctionArgExpr::Expr as Plain};
        let Ok([Unnamed(Plain(model)), Unnamed(Plain(input))]) = <[FunctionArg; 2]>::try_from(arguments)
        else {
            return plan_err!(
                "{NAME}: it takes a model and a table or a subquery, as in {NAME}('model.json', customers)"
            );
        };
        let model = context.sql_to_expr(model, &DFSchema::empty()).ok();
        let input = plan_input(input, context)?;
        let engine = engine_of(context.context_provider().get_function_meta(Reading::Outputs.name()));
        let columns = engine.and_then(|engine| columns(&engine, model, input.schema())).planning(NAME)?;
        let plan = LogicalPlanBuilder::from(input).project(columns)?.build()?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
    }
}

fn columns(engine: &Engine, model: Option<Expr>, input: &DFSchema) -> Result<Vec<Expr>, Problem> {
    let spec = model_argument(model.as_ref().and_then(Expr::as_literal))?;
    let signature = engine.cache().current_signature(&spec)?;
    Reading::Outputs.result_type(spec.name(), &signature)?;
    let mut columns: Vec<Expr> = input.columns().into_iter().map(Expr::Column).collect();
    let names: Vec<&str> = input.fields().iter().map(|field| field.name().as_str()).collect();
    let bound = boundary::bind(spec.name(), &signature, "the table", &names)?;
    let features = named_struct(bound.iter().flat_map(|&at| [lit(names[at]), columns[at].clone()]).collect());

    for (reading, name) in RESULTS {
        if reading.result_type(spec.name(), &signature).is_err() {
            continue;
        }
        if names.contains(&name) {
            refuse!("the table already has a column called {name}; rename it in a subquery");
        }
        let arguments = model.iter().cloned().chain([features.clone()]).collect();
        columns.push(ModelUdf::unbound(reading, engine.clone()).call(arguments).alias(name));
    }
    Ok(columns)
}

fn plan_input(input: ast::Expr, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
    let parts = match input {
        ast::Expr::Subquery(subquery) => {
            return context.plan(TableFactor::Derived {
                lateral: false,
                subquery,
                alias: None,
                sample: None,
            });
        }
        ast::Expr::Identifier(name) => vec![name],
        ast::Expr::CompoundIdentifier(parts) => parts,
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(path), .. }) => {
            vec![Ident::with_quote('\'', path)]
        }
        other => {
            return plan_err!(
                "{NAME}: the second argument must be a table or a subquery in brackets, not {other}"
            );
        }
    };
    let name = ObjectName::from(parts);
    let table = context.object_name_to_table_reference(name.clone())?;
    let as_written = TableFactor::Table {
        name,
        alias: None,
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    };
    // That finds a common table expression, or a table that the statement also names elsewhere.
    context.plan(as_written).or_else(|_| {
        let source = context
            .context_provider()
            .get_table_function_source(NAME, vec![lit(table.to_quoted_string())])?;
        LogicalPlanBuilder::scan(table, source, None)?.build()
    })
}

/// Looks a table up by name, for [`PredictTable`] alone. DataFusion fetches a statement's tables before it plans,
/// and does not count an argument as one; only a table function can reach the catalog after that.
#[derive(Debug)]
pub(super) struct FindTable;

impl TableFunctionImpl for FindTable {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let Some(name) = call.exprs().first().and_then(|name| name.as_literal()?.try_as_str()?) else {
            return internal_err!("{NAME} is planned by its relation planner");
        };
        let (session, defaults) = (call.session(), &call.session().config_options().catalog);
        let table =
            TableReference::parse_str(name).resolve(&defaults.default_catalog, &defaults.default_schema);
        let not_found = || plan_datafusion_err!("{NAME}: table '{table}' not found");
        let catalog = session.catalog_list().catalog(&table.catalog).ok_or_else(not_found)?;
        let schema = catalog.schema(&table.schema).ok_or_else(not_found)?;

        let mut lookup = schema.table(&table.table);
        let found = match ((&mut lookup).now_or_never(), Handle::try_current()) {
            (Some(found), _) => found,
            (None, Ok(runtime)) if runtime.runtime_flavor() == RuntimeFlavor::MultiThread => {
                tokio::task::block_in_place(|| runtime.block_on(lookup))
            }
            // Waiting would block the only thread that could do the work.
            (None, _) => {
                plan_err!("{NAME}: {name} cannot be opened by name here; write (SELECT * FROM {name})")
            }
        };
        found?.ok_or_else(not_found)
    }
}
