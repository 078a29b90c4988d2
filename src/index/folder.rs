//! Finds the indexes of a table, by the table's location.

use std::collections::BTreeMap;
use std::fmt;
use std::future::ready;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use super::segment::SegmentFile;
use super::vectors::indexable_element;
use crate::Engine;
use crate::index_cache::IndexCache;
use crate::plans::listing_table;

/// Spark, pyarrow and pandas skip a folder that starts with `_`, and DuckDB and DataFusion go by the extension.
const FOLDER: &str = "_indexes";
const EXTENSION: &str = "ivf";
pub(super) const REQUESTS_AT_ONCE: usize = 16;

/// Where the indexes of one table are.
#[derive(Clone)]
pub(crate) struct Folder {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) cache: Arc<IndexCache>,
    url: ListingTableUrl,
    /// The folder that the table's files are in, or under.
    table: Path,
    path: Path,
}

/// An index, as it is now.
pub(crate) struct Index {
    pub name: String,
    pub(super) folder: Folder,
    /// The newest first.
    pub(super) segments: Vec<SegmentFile>,
}

impl Folder {
    /// `None` unless `table` is Parquet files at one location, on a disk or in an object store.
    pub fn of(table: &dyn TableProvider, session: &dyn Session, engine: &Engine) -> Option<Self> {
        let files = listing_table(table).filter(|own| own.options().format.is::<ParquetFormat>())?;
        let [url] = &files.table_paths()[..] else { return None };
        // A web server cannot list its files.
        if url.scheme().starts_with("http") {
            return None;
        }
        let (mut table, mut path) = (url.prefix().clone(), url.prefix().clone().join(FOLDER));
        // Files in one folder may be different tables, so each has a folder of its own for its indexes.
        if !url.is_collection() && (url.scheme() == "file" || url.file_extension().is_some()) {
            table = url.prefix().parent()?;
            path = table.clone().join(FOLDER).join(format!("{}.indexes", url.prefix().filename()?));
        }
        let store = session.runtime_env().object_store(url).ok()?;
        Some(Self { store, cache: Arc::clone(engine.indexes()), url: url.clone(), table, path })
    }

    /// The same for two tables that share their indexes.
    pub fn location(&self) -> String {
        format!("{}{}", self.url.object_store().as_str(), self.path)
    }

    pub(super) fn path_within<'a>(&self, file: &'a Path) -> &'a str {
        file.as_ref().strip_prefix(self.table.as_ref()).unwrap_or(file.as_ref()).trim_start_matches('/')
    }

    /// Every file that a segment may cover, whichever of them a table's pattern selects.
    pub(super) async fn all_files(&self) -> Result<Vec<ObjectMeta>> {
        Ok(match self.table == *self.url.prefix() {
            true => self.store.list(Some(&self.table)).try_collect().await?,
            false => vec![self.store.head(self.url.prefix()).await?],
        })
    }

    /// A path that no other build takes, and that sorts after those of earlier builds.
    pub(super) fn new_segment(&self, name: &str) -> Path {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        self.path
            .clone()
            .join(format!("{name}.{now:016x}{:08x}.{EXTENSION}", RandomState::new().hash_one(now) as u32))
    }

    /// The files of each index, by its name.
    pub(super) async fn list(&self) -> Result<BTreeMap<String, Vec<ObjectMeta>>> {
        let mut objects = self.store.list_with_delimiter(Some(&self.path)).await?.objects;
        objects.sort_by(|a, b| b.location.cmp(&a.location));
        let mut indexes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for object in objects {
            if let [name, _, EXTENSION] =
                Vec::from_iter(object.location.filename().unwrap_or_default().split('.'))[..]
            {
                indexes.entry(name.to_owned()).or_default().push(object);
            }
        }
        Ok(indexes)
    }

    /// In the order of their names.
    pub async fn indexes(&self) -> Result<Vec<Index>> {
        let mut indexes = Vec::new();
        for (name, objects) in self.list().await? {
            let opened = stream::iter(objects)
                .map(|object| SegmentFile::open(self, object))
                .buffered(REQUESTS_AT_ONCE);
            // Another process may have deleted one since the listing.
            let opened =
                opened.filter(|own| ready(!matches!(own, Err(object_store::Error::NotFound { .. }))));
            indexes.push(Index { name, folder: self.clone(), segments: opened.try_collect().await? });
        }
        Ok(indexes)
    }

    /// It is no error if another process has deleted one first.
    pub(super) async fn delete(&self, segments: Vec<ObjectMeta>) -> Result<()> {
        for segment in segments {
            match self.store.delete(&segment.location).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Deletes what killed builds of an index have left on a local disk, which the store does not list.
    pub(super) fn delete_unfinished(&self, name: &str) {
        let location = url::Url::parse("file:///").ok().filter(|_| self.url.scheme() == "file");
        let Some(folder) = location.and_then(|mut url| {
            url.path_segments_mut().ok()?.pop_if_empty().extend(self.path.parts());
            url.to_file_path().ok()
        }) else {
            return;
        };
        let (start, unfinished) = (format!("{name}."), format!(".{EXTENSION}#"));
        for entry in std::fs::read_dir(&folder).into_iter().flatten().flatten() {
            if entry
                .file_name()
                .to_str()
                .is_some_and(|own| own.starts_with(&start) && own.contains(&unfinished))
            {
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }
}

impl Index {
    /// `None` if no segment can be read.
    pub fn column(&self) -> Option<&str> {
        self.segments.iter().find_map(|own| Some(&*own.segment()?.description().column))
    }

    /// A value that is greater for an index that was built or updated later.
    pub fn last_built(&self) -> Option<SystemTime> {
        self.segments.first().map(|own| own.object.last_modified.into())
    }

    pub fn damage(&self) -> Option<&str> {
        self.segments.iter().find_map(SegmentFile::damage)
    }

    /// Warns that searches do without it, unless its damage has been reported.
    pub fn warn(&self, problem: &dyn fmt::Display) {
        let damaged = self.segments.iter().find(|own| own.damage().is_some());
        if damaged.is_none_or(SegmentFile::should_warn) {
            let (name, location) = (&self.name, self.folder.location());
            let advice =
                if damaged.is_some() { ". To rebuild it, use DROP INDEX and CREATE INDEX" } else { "" };
            log::warn!(
                "the search is exact, because the index {name} in {location} cannot be used: {problem}{advice}"
            );
        }
    }

    /// The newest segment that has the `column` of `file` as it is now, and its numbers for the file's rows.
    pub(super) fn place(&self, file: &ObjectMeta, column: &Field) -> Option<(usize, Range<u32>)> {
        let (element, size) = indexable_element(column.data_type())?;
        self.segments.iter().enumerate().find_map(|(position, own)| {
            let (rows, segment) = (own.rows_of(&self.folder, file)?, own.segment()?);
            let fits = segment.width().is_none_or(|width| {
                segment.description().vector_bytes as usize == width * size
                    && !matches!(column.data_type(), DataType::FixedSizeList(_, own) if *own as usize != width)
            });
            let described = segment.description();
            (fits && described.column == *column.name() && described.element == element.to_string()).then_some((position, rows))
        })
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").field("name", &self.name).finish_non_exhaustive()
    }
}
