//! Runs `CREATE INDEX` and `DROP INDEX`. DataFusion would drop parts of the first in silence, and cannot plan the second.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{internal_datafusion_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::sql::planner::{IdentNormalizer, object_name_to_table_reference};
use datafusion::sql::sqlparser::ast::{
    CreateIndex, Expr, Ident, IndexColumn, ObjectName, ObjectType, Statement,
};

use super::files;
use crate::index::{IfExists, create, drop_index};
use crate::optimizer::engine_in;

/// One index serves all three measures, so pgvector's classes for them change nothing.
const OPERATOR_CLASSES: [&str; 3] = ["vector_l2_ops", "vector_cosine_ops", "vector_ip_ops"];

pub(super) fn is_about_index(statement: &Statement) -> bool {
    matches!(statement, Statement::CreateIndex(_) | Statement::Drop { object_type: ObjectType::Index, .. })
}

pub(super) async fn run(statement: &Statement, mut state: SessionState) -> Result<()> {
    let engine =
        engine_in(&state).cloned().ok_or_else(|| internal_datafusion_err!("the session has no engine"))?;
    match statement {
        Statement::CreateIndex(index) => {
            let (name, column) = checked(index)?;
            let (name, column) = (index_name(name, &state)?, normalized(column, &state));
            let (table_name, table) = table(&index.table_name, &mut state).await?;
            let if_exists = if index.if_not_exists { IfExists::Update } else { IfExists::Refuse };
            create((&engine, &state), &name, (&table_name, &*table), &column, if_exists).await
        }
        Statement::Drop { names, if_exists, table: on, .. } => {
            let on = match on {
                Some(name) => Some(table(name, &mut state).await?.1),
                None => None,
            };
            for name in names {
                let name = index_name(name, &state)?;
                if !drop_index((&engine, &state), &name, on.as_deref()).await? && !if_exists {
                    return match on {
                        Some(_) => plan_err!("DROP INDEX: the table has no index {name}"),
                        None => plan_err!(
                            "DROP INDEX: no table has an index {name}; for a quoted path, add ON and that path"
                        ),
                    };
                }
            }
            Ok(())
        }
        _ => Err(internal_datafusion_err!("{statement} is not about an index")),
    }
}

/// The index's name and its column, if the statement has nothing else to say.
fn checked(index: &CreateIndex) -> Result<(&ObjectName, &Ident)> {
    if let Some(method) = index.using.as_ref().filter(|own| !own.to_string().eq_ignore_ascii_case("ivf")) {
        return plan_err!("CREATE INDEX: there is no method {method}; write USING ivf");
    }
    let clauses = [
        (index.unique || index.nulls_distinct.is_some(), "UNIQUE or NULLS DISTINCT"),
        (!index.include.is_empty(), "INCLUDE"),
        (index.predicate.is_some(), "WHERE; a query's own filters work with it"),
        (!index.with.is_empty(), "WITH; its one setting is predict.recall"),
        (!index.index_options.is_empty() || !index.alter_options.is_empty(), "options after its column"),
    ];
    if let Some((_, clause)) = clauses.into_iter().find(|clause| clause.0) {
        return plan_err!("CREATE INDEX: an index takes no {clause}");
    }
    let ([IndexColumn { column, operator_class }], Some(name)) = (&index.columns[..], &index.name) else {
        return plan_err!(
            "CREATE INDEX: it takes a name and one column, as in CREATE INDEX by_v ON docs USING ivf (v)"
        );
    };
    let is_known = |class: &&ObjectName| OPERATOR_CLASSES.contains(&&*class.to_string().to_lowercase());
    if let Some(class) = operator_class.as_ref().filter(|class| !is_known(class)) {
        return plan_err!(
            "CREATE INDEX: there is no operator class {class}; leave it out, as an index serves every distance"
        );
    }
    match &column.expr {
        Expr::Identifier(column) => Ok((name, column)),
        other => plan_err!("CREATE INDEX: {other} is not the name of a column"),
    }
}

fn normalized(name: &Ident, state: &SessionState) -> String {
    IdentNormalizer::new(state.config_options().sql_parser.enable_ident_normalization).normalize(name.clone())
}

fn index_name(name: &ObjectName, state: &SessionState) -> Result<String> {
    match Vec::from_iter(name.0.iter().map(|part| part.as_ident()))[..] {
        [Some(name)] => Ok(normalized(name, state)),
        _ => plan_err!("the name of an index has one part, but {name} has more"),
    }
}

/// A table of the session, or that of a quoted path.
async fn table(name: &ObjectName, state: &mut SessionState) -> Result<(String, Arc<dyn TableProvider>)> {
    let normalizes = state.config_options().sql_parser.enable_ident_normalization;
    let reference = object_name_to_table_reference(name.clone(), normalizes)?;
    if let [part] = &name.0[..]
        && part.as_ident().is_some_and(|own| own.quote_style.is_some())
    {
        files::add_to_catalog(BTreeSet::from([reference.table().to_owned()]), state).await;
    }
    let table = state.schema_for_ref(reference.clone())?.table(reference.table()).await?;
    Ok((reference.to_string(), table.ok_or_else(|| plan_datafusion_err!("table '{reference}' not found"))?))
}
