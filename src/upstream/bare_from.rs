//! DataFusion plans `FROM t`, with no `SELECT`, as a query with no columns. A `COPY` of it writes an empty file.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Select, SelectFlavor, SelectItem, VisitorMut};

/// Gives such a query every column, as DuckDB does.
pub(crate) struct EveryColumn;

impl VisitorMut for EveryColumn {
    type Break = Infallible;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.flavor = SelectFlavor::Standard;
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
        ControlFlow::Continue(())
    }
}
