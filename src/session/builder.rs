//! The choices that are made when a session starts.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::cache::cache_manager::CacheManagerConfig;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};

use super::Session;
use super::external::ExternalTables;
use super::vectors::PlanNumbers;
use super::write::{WritePlanner, Writes};
use crate::Engine;
use crate::csv::CsvFactory;
use crate::text_files::{self, ReadText};
use crate::upstream::spaceship::Spaceship;
use crate::upstream::{self, Scope};

/// Sets up a [`Session`].
#[derive(Debug, Default)]
#[must_use]
pub struct SessionBuilder {
    config: Option<SessionConfig>,
    memory_limit: Option<usize>,
}

impl SessionBuilder {
    /// Starts from these settings. By default they are DataFusion's, with any `DATAFUSION_` variables of the
    /// environment applied and `information_schema` on.
    pub fn config(self, config: SessionConfig) -> Self {
        Self { config: Some(config), ..self }
    }

    /// Limits the memory pool, which sorts, joins, aggregations and the extension's operators draw on.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// The session, whose models and devices are those of `engine`.
    pub fn build(self, engine: &Engine) -> Result<Session> {
        let config = match self.config {
            Some(config) => config,
            None => SessionConfig::from_env()?.with_information_schema(true),
        };
        // DataFusion would keep a folder's first listing for ever.
        let caches = CacheManagerConfig::default().with_list_files_cache_limit(0);
        let mut environment = RuntimeEnvBuilder::new().with_cache_manager(caches);
        if let Some(stores) = engine.table_stores() {
            environment = environment.with_object_store_registry(stores);
        }
        if let Some(bytes) = self.memory_limit {
            environment = environment.with_memory_limit(bytes, 1.0);
        }
        let writes = Writes::default();
        let mut state = SessionStateBuilder::new_with_default_features()
            .with_config(config)
            .with_runtime_env(environment.build_arc()?)
            .with_query_planner(Arc::new(WritePlanner(writes.clone())));
        state
            .expr_planners()
            .get_or_insert_default()
            .splice(0..0, [Arc::new(Spaceship) as _, Arc::new(PlanNumbers) as _]);
        let formats = state.file_formats().get_or_insert_default();
        formats.retain(|format| format.get_ext() != "csv");
        formats.extend(CsvFactory::ALL.map(|format| Arc::new(format) as _));
        let factories = state.table_factories().get_or_insert_default();
        factories.extend(factories.get("CSV").cloned().map(|csv| ("TSV".to_owned(), csv)));
        for factory in factories.values_mut() {
            *factory = Arc::new(ExternalTables(Arc::clone(factory)));
        }
        upstream::install(&mut state, Scope::EveryQuery);
        let context = SessionContext::new_with_state(engine.install(state).build());
        context.register_udtf(text_files::NAME, Arc::new(ReadText));
        Ok(Session { context, prepared: Arc::default(), writes })
    }
}
