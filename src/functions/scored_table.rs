//! `FROM predict_table(model, input)` and `explain_table`: the input's columns, and the model's results for its columns
//! of the same names. They expand to ordinary calls, so a result that the query does not read costs nothing.

use std::collections::{HashMap, HashSet};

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

use super::{ModelUdf, Reading, Reasons, engine_of, with_outline};
use crate::error::{InFunction, Problem, refuse};
use crate::{Engine, boundary};

const RESULTS: [(Reading, &str); 3] = [
    (Reading::Outputs, "prediction"),
    (Reading::Value, "predicted_value"),
    (Reading::Label, ScoredTable::LABEL),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ScoredTable {
    Predict,
    Explain,
}

/// Plans the calls of those of the two functions whose names the host has left free.
#[derive(Debug)]
pub(crate) struct ScoredTablePlanner(pub Vec<ScoredTable>);

impl ScoredTable {
    pub const ALL: [Self; 2] = [Self::Predict, Self::Explain];
    pub const LABEL: &str = "predicted_label";

    pub fn name(self) -> &'static str {
        match self {
            Self::Predict => "predict_table",
            Self::Explain => "explain_table",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|function| function.name().eq_ignore_ascii_case(name))
    }

    /// `SELECT * FROM t`, if `argument` names a table `t`.
    pub fn as_query(argument: &ast::Expr) -> Option<Box<ast::Query>> {
        select_all(named_table(argument)?)
    }
}

impl Engine {
    /// `predict_table(model, frame)`: the frame's columns, and the model's results for those that have its features'
    /// names.
    pub fn predict_table(&self, model: &str, frame: DataFrame) -> Result<DataFrame> {
        self.predict_table_with_prefix(model, frame, "")
    }

    /// `predict_table(model, frame, prefix)`, in which the name of each result starts with `prefix`.
    pub fn predict_table_with_prefix(
        &self,
        model: &str,
        frame: DataFrame,
        prefix: &str,
    ) -> Result<DataFrame> {
        self.scored(ScoredTable::Predict, model, frame, prefix)
    }

    /// `explain_table(model, frame)`: the columns of [`predict_table`](Self::predict_table), and then `baseline`,
    /// `contributions` and `reasons`.
    pub fn explain_table(&self, model: &str, frame: DataFrame) -> Result<DataFrame> {
        self.explain_table_with_prefix(model, frame, "")
    }

    /// `explain_table(model, frame, prefix)`, in which the name of each result starts with `prefix`.
    pub fn explain_table_with_prefix(
        &self,
        model: &str,
        frame: DataFrame,
        prefix: &str,
    ) -> Result<DataFrame> {
        self.scored(ScoredTable::Explain, model, frame, prefix)
    }

    fn scored(
        &self,
        function: ScoredTable,
        model: &str,
        frame: DataFrame,
        prefix: &str,
    ) -> Result<DataFrame> {
        let (state, input) = frame.into_parts();
        let engine = self.in_state(&state).unwrap_or_else(|| self.clone());
        let columns = columns(function, &engine, Some(lit(model)), input.schema(), prefix)
            .in_function(function.name())?;
        Ok(DataFrame::new(state, LogicalPlanBuilder::from(input).project(columns)?.build()?))
    }
}

/// The results that a model has, and the names of their columns.
pub(crate) fn results_of(model: &str, signature: &Signature) -> Vec<(Reading, &'static str)> {
    RESULTS.into_iter().filter(|(reading, _)| reading.result_type(model, signature).is_ok()).collect()
}

impl RelationPlanner for ScoredTablePlanner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let function = match &relation {
            TableFactor::Table { name, .. } => ScoredTable::named(&name.to_string()),
            _ => None,
        };
        let (function, arguments, alias) = match (function.filter(|own| self.0.contains(own)), relation) {
            (Some(function), TableFactor::Table { args: Some(call), alias, .. }) => {
                (function, call.args, alias)
            }
            (_, other) => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        let name = function.name();
        let plain = |argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(plain)) => Some(plain),
            _ => None,
        };
        let mut arguments =
            arguments.into_iter().map(plain).collect::<Option<Vec<_>>>().into_iter().flatten();
        let [Some(model), Some(input), prefix, None] = std::array::from_fn(|_| arguments.next()) else {
            return plan_err!(
                "{name}: it takes a model and a table or a subquery, as in {name}('model.json', customers), \
                 and then perhaps a prefix for the names of its results"
            );
        };
        let mut constant = |argument| context.sql_to_expr(argument, &DFSchema::empty()).ok();
        let (model, prefix) = (constant(model), prefix.map_or(Some(lit("")), constant));
        let Some(prefix) = prefix.as_ref().and_then(|prefix| prefix.as_literal()?.try_as_str()?) else {
            return plan_err!("{name}: the third argument must be a string literal, such as 'new_'");
        };
        let input = plan_input(name, input, context)?;
        let engine = engine_of(context.context_provider().get_function_meta(Reading::Outputs.name()));
        let columns = engine
            .and_then(|engine| columns(function, &engine, model, input.schema(), prefix))
            .in_function(name)?;
        let plan = LogicalPlanBuilder::from(input).project(columns)?.build()?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
    }
}

fn columns(
    function: ScoredTable,
    engine: &Engine,
    model: Option<Expr>,
    input: &DFSchema,
    prefix: &str,
) -> Result<Vec<Expr>, Problem> {
    let spec = Reading::Outputs.model_argument(model.as_ref().and_then(Expr::as_literal))?;
    let mut columns: Vec<Expr> = input.columns().into_iter().map(Expr::Column).collect();
    let names: Vec<&str> = input.fields().iter().map(|field| field.name().as_str()).collect();
    let (results, mut passed, signature) = with_outline(engine, &spec, |Outline { signature, .. }| {
        let signature = Reading::Outputs.signature(&spec, signature, 1)?;
        Ok((
            results_of(spec.name(), signature),
            boundary::bind(spec.name(), signature, "the table", &names)?,
            signature.clone(),
        ))
    })?;
    let inputs = |passed: &[usize]| {
        let named = signature.named_inputs();
        named_struct(
            named
                .iter()
                .zip(passed)
                .flat_map(|(input, &at)| [lit(&input.name), columns[at].clone()])
                .collect(),
        )
    };
    let inputs = (function == ScoredTable::Explain).then(|| inputs(&passed));
    if spec.version.is_none() && engine.cache().is_remote(&spec)? {
        // The version that is bound later may take other columns, and binding drops those that it does not take.
        let positions: HashMap<&str, usize> = names.iter().copied().zip(0..).collect();
        passed = positions.into_values().collect();
        passed.sort_unstable();
    }
    let mut seen = HashSet::new();
    passed.retain(|&at| seen.insert(at));
    let features =
        named_struct(passed.iter().flat_map(|&at| [lit(names[at]), columns[at].clone()]).collect());

    let call = |reading| {
        ModelUdf::unbound(reading, engine.clone())
            .call(model.iter().cloned().chain([features.clone()]).collect())
    };
    let mut results = Vec::from_iter(results.into_iter().map(|(reading, name)| (name, call(reading))));
    if let Some(inputs) = inputs {
        results.extend([
            ("baseline", call(Reading::Baseline)),
            ("contributions", call(Reading::ContributionsByFeature)),
            ("reasons", Reasons::function().call(vec![call(Reading::ContributionsByFeature), inputs])),
        ]);
    }
    for (name, result) in results {
        let name = format!("{prefix}{name}");
        if names.contains(&name.as_str()) {
            refuse!(
                "the table already has a column called {name}; rename it in a subquery, \
                 or give the results a prefix as the third argument, such as 'new_'"
            );
        }
        columns.push(result.alias(name));
    }
    Ok(columns)
}

fn plan_input(name: &str, input: ast::Expr, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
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
            "{name}: the second argument must be a table or a subquery in brackets, not {input}"
        );
    };
    // DataFusion lists a statement's tables before it plans, for the catalog and for the host's access checks, and does
    // not count an argument as one. So this finds only a common table expression, or a table that is also named elsewhere.
    context.plan(table).or_else(|_| {
        plan_err!(
            "{name}: a table cannot be given by its name alone in this context; write (SELECT * FROM {input})"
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
