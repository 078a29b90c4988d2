//! Tables whose files match a pattern that spans folders, such as `scores/*/*.parquet`.
//!
//! DataFusion matches a pattern only against a file's name. So the files are listed here, and its table is handed that
//! list in a cache of listings that lasts for one scan.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{internal_datafusion_err, plan_datafusion_err};
use datafusion::datasource::TableType;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::error::Result;
use datafusion::execution::cache::TableScopedPath;
use datafusion::execution::cache::cache_manager::CacheManager;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use object_store::ObjectMeta;

use super::Plan;
use crate::forward::forward_scan;

/// Where a table's files are.
#[derive(Clone, Debug)]
pub(crate) struct Location {
    /// With a `pattern`, the folder above its first wildcard.
    pub url: ListingTableUrl,
    /// Only if it spans folders.
    pub pattern: Option<Pattern>,
}

impl Location {
    pub fn parse(text: &str) -> Result<Self> {
        // DataFusion finds a pattern only in a path. A web server cannot list its files.
        let in_store = text.contains("://") && !text.starts_with("http");
        let folder_end = text.find('*').filter(|_| in_store).and_then(|star| text[..star].rfind('/'));
        let url = match folder_end {
            Some(end) => ListingTableUrl::parse(&text[..=end])?.with_glob(&text[end + 1..])?,
            None => ListingTableUrl::parse(text)?,
        };
        let Some(glob) = url
            .get_glob()
            .as_ref()
            .map(Pattern::as_str)
            .filter(|glob| glob.contains('/') || glob.contains("**"))
        else {
            return Ok(Self { url, pattern: None });
        };
        let pattern = Pattern::new(&format!("{glob}{}", if glob.ends_with('/') { "**/*" } else { "" }));
        let pattern = pattern.map_err(|cause| plan_datafusion_err!("{cause}"))?;
        Ok(Self { url: ListingTableUrl::try_new(url.get_url().clone(), None)?, pattern: Some(pattern) })
    }

    /// Every file there, in the order of their paths.
    pub async fn list(&self, session: &dyn Session) -> Result<Vec<ObjectMeta>> {
        let store = session.runtime_env().object_store(&self.url)?;
        let mut files: Vec<ObjectMeta> = match &self.pattern {
            None => self.url.list_all_files(session, store.as_ref(), "").await?.try_collect().await?,
            Some(pattern) => {
                let all = store.list(Some(self.url.prefix()));
                all.try_filter(|file| std::future::ready(self.matches(pattern, file))).try_collect().await?
            }
        };
        files.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(files)
    }

    /// The folders from `url` down to `file`, and then its name.
    pub fn steps_to<'a>(&'a self, file: &'a ObjectMeta) -> Vec<&'a str> {
        self.url.strip_prefix(&file.location).into_iter().flatten().collect()
    }

    /// No wildcard matches the `.` or `_` that starts a hidden name, such as that of a write in progress.
    fn matches(&self, pattern: &Pattern, file: &ObjectMeta) -> bool {
        let (steps, options) =
            (self.steps_to(file), MatchOptions { require_literal_separator: true, ..MatchOptions::new() });
        let is_named = |step: &str| {
            let mut parts = pattern.as_str().split('/').filter(|part| part.starts_with(['.', '_']));
            parts.any(|part| Pattern::new(part).is_ok_and(|part| part.matches(step)))
        };
        pattern.matches_with(&steps.join("/"), options)
            && steps.iter().all(|step| !step.starts_with(['.', '_']) || step.contains('=') || is_named(step))
    }

    /// The table of the files here, given DataFusion's table of all files at `url`.
    pub fn select(self, folder: ListingTable) -> Arc<dyn TableProvider> {
        match self.pattern {
            Some(_) => Arc::new(PatternTable { location: self, folder }),
            None => Arc::new(folder),
        }
    }
}

/// DataFusion's table behind `table`, if that is a table of files.
pub fn listing_table(table: &dyn TableProvider) -> Option<&ListingTable> {
    table.downcast_ref().or_else(|| table.downcast_ref().map(|table: &PatternTable| &table.folder))
}

#[derive(Debug)]
struct PatternTable {
    location: Location,
    folder: ListingTable,
}

impl TableProvider for PatternTable {
    fn schema(&self) -> SchemaRef {
        self.folder.schema()
    }

    fn table_type(&self) -> TableType {
        self.folder.table_type()
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.folder.get_table_definition()
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.folder.supports_filters_pushdown(filters)
    }

    forward_scan!(PatternTable::plan_scan);
}

impl PatternTable {
    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let (url, files) = (&self.location.url, self.location.list(session).await?);
        let caches = RuntimeEnvBuilder::from_runtime_env(session.runtime_env()).cache_manager;
        let caches = CacheManager::try_new(
            &caches.with_list_files_cache(None).with_list_files_cache_limit(usize::MAX),
        )?;
        let key = TableScopedPath { table: url.get_table_ref().clone(), path: url.prefix().clone() };
        let (Some(state), Some(listings)) =
            (session.as_any().downcast_ref::<SessionState>(), caches.get_list_files_cache())
        else {
            return Err(internal_datafusion_err!("a pattern needs a SessionState with a cache of listings"));
        };
        listings.put(&key, files.into());
        let environment = RuntimeEnv { cache_manager: caches, ..RuntimeEnv::clone(session.runtime_env()) };
        let mut state = SessionStateBuilder::new_from_existing(state.clone())
            .with_runtime_env(environment.into())
            .build();
        state.config_mut().options_mut().execution.listing_table_ignore_subdirectory = false;
        self.folder.scan(&state, projection, filters, limit).await
    }
}
