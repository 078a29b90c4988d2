//! Our side's session: the engine, its settings, and the runtime that its operators need.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::TaskContextProvider;
use datafusion::prelude::SessionContext;
use datafusion_ffi::execution::FFI_TaskContextProvider;
use datafusion_predict::Engine;
use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};

/// For a frame that is run without [`Guest::begin_statement`].
const VERSION_LASTS: Duration = Duration::from_secs(1);

pub struct Guest {
    pub engine: Engine,
    /// Has the settings, the rules, and the cache of Parquet footers. It has no tables.
    pub session: Arc<SessionContext>,
    pub runtime: Handle,
    /// By the model's argument, as it was written.
    versions: Mutex<HashMap<String, (String, Instant)>>,
}

impl Guest {
    pub fn new(engine: Engine) -> Result<Self> {
        // The host's runtime belongs to its own copy of tokio.
        static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
        let runtime = RUNTIME.get_or_init(Runtime::new).as_ref();
        let runtime = runtime.map_err(|cause| internal_datafusion_err!("cannot start a thread: {cause}"))?;
        let session = Arc::new(SessionContext::new());
        engine.register(&session)?;
        Ok(Self { engine, session, runtime: runtime.handle().clone(), versions: Mutex::default() })
    }

    /// It does not keep the session alive, so whatever holds it must hold this too.
    pub fn task_contexts(&self) -> FFI_TaskContextProvider {
        (&(Arc::clone(&self.session) as Arc<dyn TaskContextProvider>)).into()
    }

    /// Makes the next calls look at their files again.
    pub fn begin_statement(&self) {
        self.versions.lock().clear();
    }

    /// The model's argument with its version, which is the same for all the calls of a statement.
    pub fn pinned(&self, model: &str) -> Result<String> {
        let options = model.split_once('#').map(|(_, options)| options);
        let names_version =
            |option: &str| option.split('=').next().is_some_and(|key| key.trim() == "version");
        if options.is_some_and(|options| options.split('&').any(names_version)) {
            return Ok(model.to_owned());
        }
        let known =
            self.versions.lock().get(model).filter(|(_, found)| found.elapsed() < VERSION_LASTS).cloned();
        let version = match known {
            Some((version, _)) => version,
            None => {
                let version = self.engine.preload(model)?;
                self.versions.lock().insert(model.to_owned(), (version.clone(), Instant::now()));
                version
            }
        };
        Ok(format!("{model}{}version={version}", if options.is_some() { '&' } else { '#' }))
    }
}

impl std::fmt::Debug for Guest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Guest").finish_non_exhaustive()
    }
}
