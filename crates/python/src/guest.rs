//! What our functions need in the host's context: the engine, and a place for its settings.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::TaskContextProvider;
use datafusion::prelude::SessionContext;
use datafusion_ffi::execution::FFI_TaskContextProvider;
use datafusion_predict::Engine;

pub struct Guest {
    pub engine: Engine,
    /// Has the settings, and no tables.
    pub session: Arc<SessionContext>,
}

impl Guest {
    pub fn new(engine: Engine) -> Result<Self> {
        let session = Arc::new(SessionContext::new());
        engine.register(&session)?;
        Ok(Self { engine, session })
    }

    /// It does not keep the session alive, so whatever holds it must hold this too.
    pub fn task_contexts(&self) -> FFI_TaskContextProvider {
        (&(Arc::clone(&self.session) as Arc<dyn TaskContextProvider>)).into()
    }

    /// The model's argument with the version that its file holds now.
    pub fn pinned(&self, model: &str) -> Result<String> {
        let options = model.split_once('#').map(|(_, options)| options);
        let names_version =
            |option: &str| option.split('=').next().is_some_and(|key| key.trim() == "version");
        if options.is_some_and(|options| options.split('&').any(names_version)) {
            return Ok(model.to_owned());
        }
        let version = self.engine.preload(model)?;
        Ok(format!("{model}{}version={version}", if options.is_some() { '&' } else { '#' }))
    }
}

impl std::fmt::Debug for Guest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Guest").finish_non_exhaustive()
    }
}
