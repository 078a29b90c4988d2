//! One file of an index, in its store.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use datafusion::arrow::buffer::MutableBuffer;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::{DataFusionError, Result};
use datafusion_predict_runtime::index::{List, Segment};
use datafusion_predict_runtime::search::Cpu;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use super::folder::Folder;
use crate::index_cache::IndexPart;

/// The first request for the end of a file, which is enough for the footer of a small one.
const TAIL_BYTES: u64 = 64 << 10;

/// What an engine knows of the file.
pub(super) struct Footer {
    /// No other has it in this process.
    id: u64,
    /// `None` if it could not be parsed.
    segment: Option<Arc<Segment>>,
    /// By its path, each covered file's position in the description, and its first row.
    files: HashMap<String, (usize, u32)>,
    /// What is wrong with it, once that has been found.
    damage: OnceLock<String>,
    has_warned: AtomicBool,
    /// Keeps another store from getting the address that is in its key.
    _store: Weak<dyn ObjectStore>,
}

#[derive(Clone)]
pub(super) struct SegmentFile {
    pub object: ObjectMeta,
    footer: Arc<Footer>,
}

/// Text that changes whenever the file does.
pub(super) fn version_of(file: &ObjectMeta) -> String {
    // A store may give the time to the second in one answer and to the millisecond in another.
    match &file.e_tag {
        Some(tag) => format!("{} {}", file.size, tag.trim_matches('"')),
        None => format!("{} {}", file.size, file.last_modified.to_rfc3339()),
    }
}

impl SegmentFile {
    /// Fails only if the store does.
    pub async fn open(folder: &Folder, object: ObjectMeta) -> object_store::Result<Self> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        // Contexts may have different stores at one URL, and each is served only what its own has given.
        let store = Arc::downgrade(&folder.store);
        let key = IndexPart::Footer {
            store: store.as_ptr().addr(),
            path: object.location.clone(),
            version: version_of(&object),
        };
        if let Some(footer) = folder.cache.get(&key) {
            return Ok(Self { object, footer });
        }
        let ending = async |start: u64| match start < object.size {
            true => folder.store.get_range(&object.location, start..object.size).await,
            false => Ok(Default::default()),
        };
        let tail_start = object.size.saturating_sub(TAIL_BYTES);
        let tail = ending(tail_start).await?;
        let parsed = match Segment::footer_start(&tail, object.size) {
            Ok(start) if start < tail_start => Segment::parse(Cpu::detect(), &ending(start).await?, start),
            Ok(start) => Segment::parse(
                Cpu::detect(),
                tail.get((start - tail_start) as usize..).unwrap_or_default(),
                start,
            ),
            Err(damage) => Err(damage),
        };
        let damage = parsed.as_ref().err().map_or_else(OnceLock::new, |damage| damage.to_string().into());
        let (segment, mut files, mut first) = (parsed.ok().map(Arc::new), HashMap::new(), 0);
        for (position, file) in segment.iter().flat_map(|own| &own.description().files).enumerate() {
            files.insert(file.path.clone(), (position, first));
            first += file.rows;
        }
        let bytes = size_of::<Footer>() + segment.as_deref().map_or(0, Segment::bytes);
        let footer = Footer {
            id: OPENED.fetch_add(1, Ordering::Relaxed),
            segment,
            files,
            damage,
            has_warned: false.into(),
            _store: store,
        };
        Ok(Self { object, footer: folder.cache.put(&key, bytes, footer) })
    }

    /// `None` if its footer is damaged.
    pub fn segment(&self) -> Option<&Arc<Segment>> {
        self.footer.segment.as_ref()
    }

    pub fn damage(&self) -> Option<&str> {
        self.footer.damage.get().map(String::as_str)
    }

    /// Whether this is the first call for this file.
    pub fn should_warn(&self) -> bool {
        !self.footer.has_warned.swap(true, Ordering::Relaxed)
    }

    /// The segment's numbers for the rows of `file`, if it covers the file as it is now.
    pub fn rows_of(&self, folder: &Folder, file: &ObjectMeta) -> Option<Range<u32>> {
        let &(position, first) = self.footer.files.get(folder.path_within(&file.location))?;
        let indexed = &self.segment()?.description().files[position];
        (indexed.version == version_of(file)).then(|| first..first + indexed.rows)
    }

    /// The key of some columns of the table's file whose rows start at `first_row`.
    pub fn columns_key(&self, first_row: usize, schema: SchemaRef) -> IndexPart {
        IndexPart::Columns { segment: self.footer.id, first_row, schema }
    }

    fn damaged(&self, damage: datafusion_predict_runtime::Error) -> DataFusionError {
        DataFusionError::Execution(self.footer.damage.get_or_init(|| damage.to_string()).clone())
    }

    /// These lists of `segment`, which is its own.
    pub async fn lists(
        &self,
        folder: &Folder,
        segment: &Segment,
        numbers: &[usize],
    ) -> Result<Vec<Arc<List>>> {
        let key = |list| IndexPart::List { segment: self.footer.id, list };
        let cached: Vec<Option<Arc<List>>> =
            numbers.iter().map(|&list| folder.cache.get(&key(list))).collect();
        let missing = numbers.iter().zip(&cached).filter(|(_, list)| list.is_none());
        let ranges = Vec::from_iter(missing.flat_map(|(&list, _)| segment.list_ranges(list)));
        let parts = match ranges.is_empty() {
            true => Vec::new(),
            false => folder.store.get_ranges(&self.object.location, &ranges).await?,
        };
        let mut parts = parts.iter().map(|part| &part[..]);
        let mut unpack = |number: usize| {
            let parts = Vec::from_iter(parts.by_ref().take(segment.list_ranges(number).count()));
            let list = segment.list(number, &parts).map_err(|damage| self.damaged(damage))?;
            Ok(folder.cache.put(&key(number), list.bytes(), list))
        };
        numbers.iter().zip(cached).map(|(&number, list)| list.map_or_else(|| unpack(number), Ok)).collect()
    }

    /// The vectors of these `rows` of `segment`, which is its own, one after another.
    pub async fn vectors(&self, folder: &Folder, segment: &Segment, rows: &[u32]) -> Result<MutableBuffer> {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for range in rows.iter().map(|&row| segment.vector_range(row)) {
            match ranges.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                _ => ranges.push(range),
            }
        }
        let parts = folder.store.get_ranges(&self.object.location, &ranges).await?;
        let size = segment.vector_range(0).count();
        let (mut records, mut vectors) =
            (parts.iter().flat_map(|part| part.chunks(size)), MutableBuffer::new(rows.len() * size));
        for &row in rows {
            let vector = segment.vector(row, records.next().unwrap_or_default());
            vectors.extend_from_slice(vector.map_err(|damage| self.damaged(damage))?);
        }
        Ok(vectors)
    }
}
