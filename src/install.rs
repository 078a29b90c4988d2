//! Adds the extension to a session.

use std::sync::Arc;

use datafusion::catalog::TableFunction;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::ScalarUDF;
use datafusion::prelude::SessionContext;
use datafusion_predict_runtime::Metric;

use crate::functions::{self, DistanceUdf, ModelFactory, ModelUdf, PredictTable, Reading};
use crate::upstream::{self, Scope};
use crate::{Engine, PredictOptions, optimizer};

impl Engine {
    /// Adds every function, setting and optimizer rule to `ctx`.
    ///
    /// The context keeps its tables, functions, settings, planners and rules. Call this before `PREPARE`:
    /// DataFusion forgets prepared statements when a rule is added.
    pub fn register(&self, ctx: &SessionContext) -> Result<()> {
        let shared = ctx.state_ref();
        let mut state = shared.write();
        let builder = SessionStateBuilder::new_from_existing(state.clone());
        *state = self.install(builder.with_session_id(state.session_id().to_owned())).build();
        Ok(())
    }

    /// Adds every function, setting and optimizer rule to `builder`.
    ///
    /// Call this after `with_config`, `with_runtime_env`, `with_function_factory` and `with_default_features`,
    /// which would replace some of them.
    pub fn install(&self, mut builder: SessionStateBuilder) -> SessionStateBuilder {
        let stores = Arc::clone(&builder.runtime_env().get_or_insert_default().object_store_registry);
        let engine = self.with_stores(stores);
        let is_installed =
            builder.table_functions().iter().any(|known| known.contains_key(PredictTable::NAME));
        let extensions = &mut builder.config().get_or_insert_default().options_mut().extensions;
        if extensions.get::<PredictOptions>().is_none() {
            extensions.insert(PredictOptions::default());
        }
        let scalar_functions = Reading::ALL.map(|reading| ModelUdf::unbound(reading, engine.clone()));
        builder
            .scalar_functions()
            .get_or_insert_default()
            .extend(scalar_functions.into_iter().chain(distances()));
        for (name, function) in functions::table_functions(&engine) {
            let function = Arc::new(TableFunction::new(name.to_owned(), function));
            builder.table_functions().get_or_insert_default().insert(name.to_owned(), function);
        }
        optimizer::install(&mut builder, &engine);
        upstream::install(&mut builder, Scope::QueriesWithCalls);
        if is_installed {
            return builder;
        }
        // These two cannot be taken out again, and serve whichever engine is the session's.
        builder.relation_planners().get_or_insert_default().push(Arc::new(PredictTable));
        let host = builder.function_factory().take();
        builder.with_function_factory(Some(Arc::new(ModelFactory { host })))
    }

    /// The bare scalar functions, for a host that can take no optimizer rules.
    ///
    /// They run on the CPU. Nothing tells them where a query begins, so each model keeps the version that was
    /// first loaded until it is [unloaded](Self::unload).
    pub fn scalar_functions(&self) -> Vec<Arc<ScalarUDF>> {
        Reading::ALL
            .map(|reading| ModelUdf::bare(reading, self.clone()))
            .into_iter()
            .chain(distances())
            .collect()
    }
}

fn distances() -> [Arc<ScalarUDF>; 3] {
    [Metric::L2, Metric::Cosine, Metric::InnerProduct].map(DistanceUdf::of)
}
