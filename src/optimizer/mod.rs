//! The rules that the extension adds to a session, one in each file.

mod bind_models;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::optimizer::AnalyzerRule;

use self::bind_models::BindModels;
use crate::Engine;

/// Adds the rules, replacing those of an earlier installation.
pub(crate) fn install(builder: &mut SessionStateBuilder, _engine: &Engine) {
    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    rules.retain(|rule| rule.name() != BindModels.name());
    // First, so that it sees the types that a view or a prepared statement was planned with.
    rules.insert(0, Arc::new(BindModels));
}
