//! Adds the extension to a session.

use std::any::Any;
use std::sync::Arc;

use datafusion::catalog::{TableFunction, TableFunctionImpl};
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::prelude::SessionContext;

use crate::error::{InFunction, Problem};
use crate::functions::{
    self, CosineSimilarity, ModelFactory, ModelUdf, Reading, ScoredTable, ScoredTablePlanner, ToVector,
};
use crate::index::{LIST_FUNCTION, ListIndexes};
use crate::upstream::function_aliases::builder_from;
use crate::upstream::{self, Scope};
use crate::{Engine, ErrorKind, PredictOptions, optimizer};

impl Engine {
    /// Adds every function, setting and optimizer rule to `ctx`.
    ///
    /// The context keeps its tables, functions, settings, planners and rules. If it has a function of its own by one of
    /// our names, this fails and changes nothing. Call this before `PREPARE`: DataFusion forgets prepared statements
    /// when a rule is added.
    pub fn register(&self, ctx: &SessionContext) -> Result<()> {
        let shared = ctx.state_ref();
        let mut state = shared.write();
        *state = self.try_install(builder_from(state.clone()))?.build();
        Ok(())
    }

    /// Adds every function, setting and optimizer rule to `builder`, unless it has a function of its own by one of our
    /// names.
    ///
    /// Call this last. `with_config`, `with_runtime_env`, `with_query_planner`, `with_function_factory` and
    /// `with_default_features` would replace some of what it adds.
    pub fn try_install(&self, mut builder: SessionStateBuilder) -> Result<SessionStateBuilder> {
        let mut taken = self.names_taken(&mut builder);
        // These are common names, or ones that a host may have had before we did, and none of our rules needs them.
        let optional = [
            CosineSimilarity::NAME,
            ToVector::NAME,
            Reading::Contributions.name(),
            Reading::Chunks.name(),
            ScoredTable::Explain.name(),
            LIST_FUNCTION,
        ];
        let aggregates = functions::aggregates();
        taken.retain(|name| {
            !optional.contains(&name.as_str()) && aggregates.iter().all(|own| own.name() != name)
        });
        match taken.join(", ") {
            taken if taken.is_empty() => Ok(self.install(builder)),
            taken => Err(Problem::new(
                ErrorKind::Options,
                format_args!("the context has its own {taken}; rename or remove that first"),
            ))
            .in_function("register"),
        }
    }

    /// As [`try_install`](Self::try_install), except that a function of the builder's own stays in the place of ours,
    /// with a warning.
    pub fn install(&self, mut builder: SessionStateBuilder) -> SessionStateBuilder {
        let taken = self.names_taken(&mut builder);
        taken.iter().for_each(|name| log::warn!("the session has its own {name}, so ours is not installed"));
        let is_taken = |name: &str| taken.iter().any(|other| other == name);
        let stores = Arc::clone(&builder.runtime_env().get_or_insert_default().object_store_registry);
        let (engine, is_installed) = (self.in_new_context(stores), optimizer::is_installed(&mut builder));
        let config = builder.config().get_or_insert_default().options_mut();
        config.extensions.insert(PredictOptions::of(config).with_fixed(self.sizes()));

        let ours = all_functions(|reading| ModelUdf::unbound(reading, engine.clone()));
        let scalars = builder.scalar_functions().get_or_insert_default();
        let hosts: Vec<_> =
            scalars.iter().filter(|own| names(own).any(is_taken) && is_hosts(own)).cloned().collect();
        scalars.extend(ours.into_iter().filter(|own| !is_taken(own.name())).chain(hosts));
        let aggregates = functions::aggregates().into_iter().filter(|own| !is_taken(own.name()));
        builder.aggregate_functions().get_or_insert_default().extend(aggregates);
        for (name, function) in table_functions(&engine) {
            if !is_taken(name) {
                let function = Arc::new(TableFunction::new(name.to_owned(), function));
                builder.table_functions().get_or_insert_default().insert(name.to_owned(), function);
            }
        }
        optimizer::install(&mut builder, &engine);
        upstream::install(&mut builder, Scope::QueriesWithCalls);
        if is_installed {
            return builder;
        }
        // These two cannot be taken out again, and serve whichever engine is the session's.
        let free = ScoredTable::ALL.into_iter().filter(|function| !is_taken(function.name()));
        builder
            .relation_planners()
            .get_or_insert_default()
            .push(Arc::new(ScoredTablePlanner(free.collect())));
        let host = builder.function_factory().take();
        builder.with_function_factory(Some(Arc::new(ModelFactory { host })))
    }

    /// The bare scalar functions, for a host that can take no optimizer rules.
    ///
    /// They run on the CPU. A call takes the version that is current when it is planned, and fails once that is replaced.
    pub fn scalar_functions(&self) -> Vec<Arc<ScalarUDF>> {
        let engine = self.in_bare_function();
        all_functions(|reading| ModelUdf::bare(reading, engine.clone()))
    }

    /// The aggregate functions, for the same kind of host.
    pub fn aggregate_functions(&self) -> Vec<Arc<AggregateUDF>> {
        functions::aggregates().into()
    }

    /// The engine as `ctx` has it: with that context's stores, confinement and registered models.
    pub fn for_context(&self, ctx: &SessionContext) -> Result<Self> {
        let own = self.in_state(&ctx.state_ref().read());
        own.ok_or_else(|| Problem::new(ErrorKind::Options, "this engine is not registered with the context"))
            .in_function("for_context")
    }

    /// The engine of `state`, if it is a clone of this one.
    pub(crate) fn in_state(&self, state: &SessionState) -> Option<Self> {
        optimizer::engine_in(state).filter(|own| own.shares_with(self)).cloned()
    }

    /// Those of our names that belong to functions which are neither DataFusion's nor ours.
    fn names_taken(&self, builder: &mut SessionStateBuilder) -> Vec<String> {
        let (ours, aggregates) = (self.scalar_functions(), functions::aggregates());
        let is_our_name = |name: &str| {
            aggregates.iter().any(|own| own.name() == name)
                || ours.iter().flat_map(|own| names(own)).any(|own| own == name)
        };
        let mut taken: Vec<String> = Vec::new();
        for function in builder.scalar_functions().iter().flatten() {
            taken.extend(
                names(function).filter(|name| is_our_name(name) && is_hosts(function)).map(str::to_owned),
            );
        }
        let mut add = |name: &str, aliases: &[String]| {
            let all = aliases.iter().map(String::as_str).chain([name]);
            taken.extend(all.filter(|name| is_our_name(name)).map(str::to_owned));
        };
        builder
            .aggregate_functions()
            .iter()
            .flatten()
            .filter(|own| !functions::is_aggregate(own))
            .for_each(|own| add(own.name(), own.aliases()));
        builder.window_functions().iter().flatten().for_each(|own| add(own.name(), own.aliases()));
        builder.higher_order_functions().iter().flatten().for_each(|own| add(own.name(), own.aliases()));

        let tables = table_functions(self);
        for (name, function) in builder.table_functions().iter().flatten() {
            let is_other = |(own_name, own): &(&str, Arc<dyn TableFunctionImpl>)| {
                own_name == name
                    && (&**own as &dyn Any).type_id() != (&**function.function() as &dyn Any).type_id()
            };
            if ScoredTable::named(name).is_some() || tables.iter().any(is_other) {
                taken.push(name.clone());
            }
        }
        taken.sort_unstable();
        taken.dedup();
        taken
    }
}

fn table_functions(engine: &Engine) -> Vec<(&'static str, Arc<dyn TableFunctionImpl>)> {
    let mut all = functions::table_functions(engine);
    all.push((LIST_FUNCTION, Arc::new(ListIndexes(engine.clone()))));
    all
}

fn names(function: &ScalarUDF) -> impl Iterator<Item = &str> {
    function.aliases().iter().map(String::as_str).chain([function.name()])
}

fn is_hosts(function: &ScalarUDF) -> bool {
    let kind = |function: &ScalarUDF| (&**function.inner() as &dyn Any).type_id();
    let is_ours = function.inner().is::<ModelUdf>() || functions::is_vector_function(function);
    !is_ours
        && SessionStateDefaults::default_scalar_functions().iter().all(|stock| kind(stock) != kind(function))
}

/// Every scalar function of ours, given how to make those that call a model.
fn all_functions(of_model: impl Fn(Reading) -> Arc<ScalarUDF>) -> Vec<Arc<ScalarUDF>> {
    Reading::ALL.map(of_model).into_iter().chain(functions::vector_functions()).collect()
}
