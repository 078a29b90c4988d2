//! A state that is built from another registers its functions again in no fixed order, each under all of its aliases.
//! So a function such as the host's own `length` may lose its name to the built-in that it had replaced.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};

/// As `SessionStateBuilder::new_from_existing`, except that each name keeps its function, and the session its id.
pub fn builder_from(state: SessionState) -> SessionStateBuilder {
    let scalars = in_order(state.scalar_functions(), |own| (own.name(), own.aliases()));
    let higher_order = in_order(state.higher_order_functions(), |own| (own.name(), own.aliases()));
    let aggregates = in_order(state.aggregate_functions(), |own| (own.name(), own.aliases()));
    let windows = in_order(state.window_functions(), |own| (own.name(), own.aliases()));
    let id = state.session_id().to_owned();
    SessionStateBuilder::new_from_existing(state)
        .with_session_id(id)
        .with_scalar_functions(scalars)
        .with_higher_order_functions(higher_order)
        .with_aggregate_functions(aggregates)
        .with_window_functions(windows)
}

type Names<F> = fn(&F) -> (&str, &[String]);

/// The functions, each before any that has taken one of its names.
fn in_order<F>(by_name: &HashMap<String, Arc<F>>, names: Names<F>) -> Vec<Arc<F>> {
    let (mut reversed, mut seen) = (Vec::new(), HashSet::new());
    let mut pending: Vec<(&Arc<F>, bool)> = by_name.values().map(|function| (function, false)).collect();
    while let Some((function, is_ready)) = pending.pop() {
        if is_ready {
            reversed.push(Arc::clone(function));
        } else if seen.insert(Arc::as_ptr(function)) {
            pending.push((function, true));
            let (name, aliases) = names(function);
            let holders =
                aliases.iter().map(String::as_str).chain([name]).filter_map(|name| by_name.get(name));
            pending.extend(holders.map(|holder| (holder, false)));
        }
    }
    reversed.reverse();
    reversed
}
