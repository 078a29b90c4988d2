//! Parses SQL, and finds what a statement needs fetched before it can be planned.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::{ScalarValue, plan_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::sql::parser::{CopyToSource, CopyToStatement, DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, ObjectName, SelectItem, TableFactor, Value,
    Visit, VisitMut, Visitor, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::dialect_from_str;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use crate::functions::{ScoredTable, function_with_model};

/// The statements in `sql`. A parameter that is a string becomes one literal here, because a model's location or a
/// path must be known before planning.
pub(super) fn parse(
    sql: &str,
    parameters: &HashMap<String, ScalarValue>,
    options: &ConfigOptions,
) -> Result<VecDeque<Statement>> {
    let name = &options.sql_parser.dialect;
    let dialect =
        dialect_from_str(name).ok_or_else(|| plan_datafusion_err!("there is no SQL dialect {name}"))?;
    let mut tokens =
        Tokenizer::new(dialect.as_ref(), sql).tokenize_with_location().map_err(ParserError::from)?;
    for token in tokens.iter_mut().map(|located| &mut located.token) {
        if let Token::Placeholder(name) = token
            && let Some(text) = name.strip_prefix('$').and_then(|name| parameters.get(name)?.try_as_str()?)
        {
            *token = Token::SingleQuotedString(text.to_owned());
        }
    }
    if !options.sql_parser.parse_float_as_decimal {
        tokens = super::vectors::join_numbers(tokens);
    }
    let parser = DFParserBuilder::new(tokens).with_dialect(dialect.as_ref());
    parser.with_recursion_limit(options.sql_parser.recursion_limit.get()).build()?.parse_statements()
}

/// Lets `visitor` change the statement, or the query within it.
pub(super) fn change(statement: &mut Statement, visitor: &mut impl VisitorMut<Break = Infallible>) {
    let ControlFlow::Continue(()) = match statement {
        Statement::Statement(statement) => VisitMut::visit(statement, visitor),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => {
            VisitMut::visit(query, visitor)
        }
        Statement::Explain(explain) => return change(&mut explain.statement, visitor),
        _ => return,
    };
}

/// If `statement` is a `PREPARE`: the statement that it prepares, and whether it declares its parameters' types.
pub(super) fn prepared_by(statement: &Statement) -> Option<(Statement, bool)> {
    let Statement::Statement(inner) = statement else { return None };
    let ast::Statement::Prepare { statement, data_types, .. } = &**inner else { return None };
    Some((Statement::Statement(statement.clone()), !data_types.is_empty()))
}

/// Writes `predict_table(model, t)` as `predict_table(model, (SELECT * FROM t))`, so that DataFusion looks `t` up.
pub(super) struct InputsAsQueries;

impl VisitorMut for InputsAsQueries {
    type Break = Infallible;

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::Table { name, args: Some(call), .. } = table
            && ScoredTable::named(&name.to_string()).is_some()
            && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(input))) = call.args.get_mut(1)
            && let Some(query) = ScoredTable::as_query(input)
        {
            *input = Expr::Subquery(query);
        }
        ControlFlow::Continue(())
    }
}

/// Names a scalar subquery in a select list by its position, if its own name would clash with a column beside it. DataFusion
/// refuses `SELECT a.id, (SELECT b.id ...)` as ambiguous.
pub(super) struct NameSubqueries;

impl VisitorMut for NameSubqueries {
    type Break = Infallible;

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Infallible> {
        fn column_name(item: &SelectItem) -> Option<String> {
            match item {
                SelectItem::UnnamedExpr(Expr::Identifier(name)) => Some(name.value.to_lowercase()),
                SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => {
                    Some(parts.last()?.value.to_lowercase())
                }
                _ => None,
            }
        }
        let columns: Vec<String> = select.projection.iter().filter_map(column_name).collect();
        for (position, item) in (1..).zip(&mut select.projection) {
            if let SelectItem::UnnamedExpr(expr @ Expr::Subquery(query)) = &*item
                && let Some([selected]) = query.body.as_select().map(|inner| &inner.projection[..])
                && column_name(selected).is_some_and(|name| columns.contains(&name))
            {
                *item = SelectItem::ExprWithAlias {
                    expr: expr.clone(),
                    alias: ast::Ident::new(format!("column{position}")),
                };
            }
        }
        ControlFlow::Continue(())
    }
}

/// Reads `LIMIT '10'` as a number, as PostgreSQL does, so that the limit can be one of the shell's variables.
pub(super) struct LimitsAsNumbers;

impl VisitorMut for LimitsAsNumbers {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Infallible> {
        if let Some(ast::LimitClause::LimitOffset { limit, offset, .. }) = &mut query.limit_clause {
            for count in limit.iter_mut().chain(offset.iter_mut().map(|offset| &mut offset.value)) {
                if let Some(Ok(number)) = string_literal(count).map(str::parse::<u64>) {
                    *count = Expr::value(Value::Number(number.to_string(), false));
                }
            }
        }
        ControlFlow::Continue(())
    }
}

/// What a statement names.
#[derive(Default)]
pub(super) struct Names {
    /// Each model's location, with a function that is called on it.
    pub models: BTreeMap<String, &'static str>,
    /// The tables whose names are in quotes, and so may be paths.
    pub quoted_tables: BTreeSet<String>,
}

impl Names {
    pub fn in_statement(statement: &Statement) -> Self {
        let mut names = Self::default();
        let ControlFlow::Continue(()) = match statement {
            Statement::Statement(statement) => statement.visit(&mut names),
            Statement::CopyTo(copy) => match &copy.source {
                CopyToSource::Relation(table) => names.add_table(table),
                CopyToSource::Query(query) => query.visit(&mut names),
            },
            Statement::Explain(explain) => return Self::in_statement(&explain.statement),
            _ => return names,
        };
        names
    }

    fn add_table(&mut self, name: &ObjectName) -> ControlFlow<Infallible> {
        if let [part] = &name.0[..] {
            self.quoted_tables.extend(part.as_ident().and_then(quoted).map(str::to_owned));
        }
        ControlFlow::Continue(())
    }

    fn add_call(&mut self, function: &ObjectName, arguments: &[FunctionArg]) {
        if let Some(function) = function_with_model(&function.to_string())
            && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(model))) = arguments.first()
            && let Some(model) = string_literal(model)
        {
            self.models.entry(model.to_owned()).or_insert(function);
        }
    }
}

impl Visitor for Names {
    type Break = Infallible;

    fn pre_visit_statement(&mut self, statement: &ast::Statement) -> ControlFlow<Infallible> {
        match statement {
            ast::Statement::ExplainTable { table_name, .. }
            | ast::Statement::Insert(ast::Insert {
                table: ast::TableObject::TableName(table_name), ..
            }) => self.add_table(table_name),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Infallible> {
        match table {
            TableFactor::Table { name, args: None, .. } => return self.add_table(name),
            TableFactor::Table { name, args: Some(call), .. } => self.add_call(name, &call.args),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Infallible> {
        if let Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) = expr {
            self.add_call(name, &list.args);
        }
        ControlFlow::Continue(())
    }
}

fn quoted(name: &ast::Ident) -> Option<&str> {
    name.quote_style.map(|_| name.value.as_str())
}

fn string_literal(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(ast::ValueWithSpan { value: Value::SingleQuotedString(text), .. }) => Some(text),
        _ => None,
    }
}
