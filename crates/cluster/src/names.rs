//! Renames the tables that are named after a bare file, as in `FROM 'sales.parquet'`.
//!
//! A column's qualifier is encoded as text, and that one would come back as a schema and a table.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan};

pub(crate) fn with_encodable_names(plan: &LogicalPlan) -> Result<LogicalPlan> {
    let mut any = false;
    let rename = |mut node: LogicalPlan| {
        match &mut node {
            LogicalPlan::TableScan(scan) => {
                any |= rename(&mut scan.table_name);
                let schema = scan.projected_schema.as_ref().clone();
                scan.projected_schema = Arc::new(schema.replace_qualifier(scan.table_name.clone()));
            }
            LogicalPlan::SubqueryAlias(alias) => any |= rename(&mut alias.alias),
            _ => {}
        }
        if !any {
            return Ok(Transformed::no(node));
        }
        let names = NamePreserver::new(&node);
        let mut keeping_name = |expr: Expr| {
            let name = expr.try_as_col().is_none().then(|| names.save(&expr));
            let expr = expr.transform_up(rename_qualifier).data()?;
            Ok(Transformed::yes(name.into_iter().fold(expr, |expr, name| name.restore(expr))))
        };
        let node = node.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(&mut keeping_name),
            _ => keeping_name(expr),
        });
        node.data()?.recompute_schema().map(Transformed::yes)
    };
    plan.clone().transform_up_with_subqueries(rename).data()
}

fn rename_qualifier(mut expr: Expr) -> Result<Transformed<Expr>> {
    let qualifier = match &mut expr {
        Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => column.relation.as_mut(),
        Expr::Alias(alias) => alias.relation.as_mut(),
        _ => None,
    };
    let is_renamed = qualifier.is_some_and(rename);
    Ok(Transformed::new_transformed(expr, is_renamed))
}

/// A path with a folder is no SQL name, and so is taken whole.
fn rename(name: &mut TableReference) -> bool {
    let is_file =
        matches!(name, TableReference::Bare { table } if table.contains('.') && !table.contains('/'));
    if is_file {
        *name = TableReference::bare(format!("./{}", name.table()));
    }
    is_file
}
