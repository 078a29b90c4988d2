//! `FROM predict_table(model, input)`: the input's columns, and the model's results for its columns of the same
//! names. It expands to ordinary calls, so a result that the query does not read costs nothing.

use std::collections::HashMap;

use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::functions::expr_fn::named_struct;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, Ident, ObjectName, TableFactor};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion_predict_runtime::{Outline, Signature};

use super::{ModelUdf, Reading, engine_of, model_argument, with_outline};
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

    /// `SELECT * FROM t`, if `argument` names a table `t`.
    pub fn as_query(argument: &ast::Expr) -> Option<Box<ast::Query>> {
        select_all(named_table(argument)?)
    }
}

impl Engine {
    /// `predict_table(model, frame)`: the frame's columns, and the model's results for those that have its features'
    /// names.
    pub fn predict_table(&self, model: &str, frame: DataFrame) -> Result<DataFrame> {
        let (state, input) = frame.into_parts();
        let engine = self.in_state(&state).unwrap_or_else(|| self.clone());
        let columns = columns(&engine, Some(lit(model)), input.schema()).in_function(NAME)?;
        Ok(DataFrame::new(state, LogicalPlanBuilder::from(input).project(columns)?.build()?))
    }
}

/// The results that a model has, and the names of their columns.
pub(crate) fn results_of(
    model: &str,
    signature: &Signature,
) -> Result<Vec<(Reading, &'static str)>, Problem> {
    Reading::Outputs.result_type(model, signature)?;
    Ok(RESULTS.into_iter().filter(|(reading, _)| reading.result_type(model, signature).is_ok()).collect())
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
        let columns = engine.and_then(|engine| columns(&engine, model, input.schema())).in_function(NAME)?;
        let plan = LogicalPlanBuilder::from(input).project(columns)?.build()?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
    }
}

fn columns(engine: &Engine, model: Option<Expr>, input: &DFSchema) -> Result<Vec<Expr>, Problem> {
    let spec = model_argument(model.as_ref().and_then(Expr::as_literal))?;
    let mut columns: Vec<Expr> = input.columns().into_iter().map(Expr::Column).collect();
    let names: Vec<&str> = input.fields().iter().map(|field| field.name().as_str()).collect();
    let (results, mut passed) = with_outline(engine, &spec, |Outline { signature, .. }| {
        Ok((
            results_of(spec.name(), signature)?,
            boundary::bind(spec.name(), signature, "the table", &names)?,
        ))
    })?;
    if spec.version.is_none() && engine.cache().is_remote(&spec)? {
        // The version that is bound later may take other columns, and binding drops those that it does not take.
        let positions: HashMap<&str, usize> = names.iter().copied().zip(0..).collect();
        passed = positions.into_values().collect();
        passed.sort_unstable();
    }
    let features =
        named_struct(passed.iter().flat_map(|&at| [lit(names[at]), columns[at].clone()]).collect());

    for (reading, name) in results {
        if names.contains(&name) {
            refuse!("the table already has a column called {name}; rename it in a subquery");
        }
        let arguments = model.iter().cloned().chain([features.clone()]).collect();
        columns.push(ModelUdf::unbound(reading, engine.clone()).call(arguments).alias(name));
    }
    Ok(columns)
}

fn plan_input(input: ast::Expr, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
    if let ast::Expr::Subquery(subquery) = input {
        // DataFusion takes quadratic time to expand `*`, so a whole table is planned without it.
        let table = whole_table(&subquery).cloned();
        return context.plan(table.unwrap_or(TableFactor::Derived {
            lateral: false,
            subquery,
            alias: None,
            sample: None,
        }));
    }
    let Some(table) = named_table(&input) else {
        return plan_err!(
            "{NAME}: the second argument must be a table or a subquery in brackets, not {input}"
        );
    };
    // DataFusion lists a statement's tables before it plans, for the catalog and for the host's access checks, and does
    // not count an argument as one. So this finds only a common table expression, or a table that is also named elsewhere.
    context.plan(table).or_else(|_| {
        plan_err!(
            "{NAME}: a table cannot be given by its name alone in this context; write (SELECT * FROM {input})"
        )
    })
}

/// The table that `argument` names, as it would stand after `FROM`.
fn named_table(argument: &ast::Expr) -> Option<TableFactor> {
    let parts = match argument {
        ast::Expr::Identifier(name) => vec![name.clone()],
        ast::Expr::CompoundIdentifier(parts) => parts.clone(),
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(path), .. }) => {
            vec![Ident::with_quote('\'', path)]
        }
        _ => return None,
    };
    Some(TableFactor::Table {
        name: ObjectName::from(parts),
        alias: None,
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    })
}

fn select_all(table: TableFactor) -> Option<Box<ast::Query>> {
    let mut query = Parser::new(&GenericDialect).try_with_sql("SELECT * FROM t").ok()?.parse_query().ok()?;
    let ast::SetExpr::Select(select) = &mut *query.body else { return None };
    select.from.first_mut()?.relation = table;
    Some(query)
}

/// The table `t`, if `query` is exactly `SELECT * FROM t`.
fn whole_table(query: &ast::Query) -> Option<&TableFactor> {
    let table = &query.body.as_select()?.from.first()?.relation;
    (matches!(table, TableFactor::Table { args: None, .. }) && *select_all(table.clone())? == *query)
        .then_some(table)
}
