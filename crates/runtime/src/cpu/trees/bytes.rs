//! Turns a block of rows into columns of bytes, on which every split is one comparison.
//!
//! A comparison reads a column of ranks. A feature with more than 255 bounds has a column for each page of 255,
//! and each page has a copy for missing values going left and one for them going right. A set reads one bit of a
//! column that it shares with six other sets of its feature.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::ranks::{Bounds, MISSING, map, read_keys};
use crate::trees::tree::{Rule, Split, Tree};
use crate::trees::{Column, Precision};

/// The rows of a block.
pub(super) const ROWS: usize = 256;
/// The bounds that the 256 values of a byte can lie between.
const PAGE: usize = 255;
/// The most ranks of a feature. Beyond this its columns would crowd the others out of the cache.
const MAX_RANKS: usize = 16 * PAGE;
/// The most ranks of a feature that has sets, because each of its columns has a table of that size.
const MAX_SET_RANKS: usize = 1024;
/// The bits of a byte, without its sign.
const SETS_PER_COLUMN: usize = 7;

/// A byte for each row of a block.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Bytes(pub [i8; ROWS]);

/// A row goes right if `byte & mask > bound`, where `byte` is in the given column.
#[derive(Clone, Copy)]
pub(super) struct ByteTest {
    pub column: u32,
    pub mask: i8,
    pub bound: i8,
}

/// How the columns of bytes are computed from the features.
pub(super) struct Encoding {
    precision: Precision,
    features: BTreeMap<u32, Feature>,
    columns: u32,
}

struct Feature {
    bounds: Bounds,
    pages: Vec<Page>,
    tables: Vec<Table>,
}

struct Page {
    column: u32,
    first_rank: i16,
    missing: i8,
}

struct Table {
    column: u32,
    sets: usize,
    /// A bit for each set that sends a row right: first for a missing value, then for each rank.
    bits: Vec<i8>,
}

/// The tests made so far for sets, by feature, members and the way that a missing value goes.
pub(super) type KnownSets<'t> = HashMap<(u32, &'t [i64], bool), ByteTest>;

/// The distinct bounds of each feature of `trees`, and whether it has sets.
fn bounds_of<'t>(trees: impl Iterator<Item = &'t Tree>) -> impl Iterator<Item = (u32, Bounds, bool)> {
    let mut all = BTreeMap::<u32, (Vec<i64>, bool)>::new();
    for split in trees.flat_map(|tree| &tree.splits) {
        let (bounds, has_sets) = all.entry(split.feature).or_default();
        bounds.extend(split.rule.bounds());
        *has_sets |= matches!(split.rule, Rule::OneOf(_));
    }
    all.into_iter().map(|(feature, (bounds, has_sets))| (feature, Bounds::new(bounds), has_sets))
}

/// The features that `trees` split at too many places, in ascending order.
pub(super) fn crowded_features<'t>(trees: impl Iterator<Item = &'t Tree>) -> Vec<u32> {
    let most = |has_sets| if has_sets { MAX_SET_RANKS } else { MAX_RANKS };
    let crowded = bounds_of(trees).filter(|(_, bounds, has_sets)| bounds.ranks() > most(*has_sets));
    crowded.map(|(feature, ..)| feature).collect()
}

impl Encoding {
    /// An encoding with no columns yet, for `trees` that have no [crowded features](crowded_features).
    pub fn new(precision: Precision, trees: &[Tree]) -> Self {
        let feature = |(index, bounds, _)| (index, Feature { bounds, pages: Vec::new(), tables: Vec::new() });
        Self { precision, features: bounds_of(trees.iter()).map(feature).collect(), columns: 0 }
    }

    /// The test for a split of one of those trees. Adds a column if it needs one.
    pub fn test<'t>(&mut self, split: &'t Split, known: &mut KnownSets<'t>) -> ByteTest {
        let feature = self.features.get_mut(&split.feature).expect("every split's feature was collected");
        let new_column = || {
            self.columns += 1;
            self.columns - 1
        };
        match &split.rule {
            Rule::AtMost(bound) => feature.comparison(*bound, split.missing_goes_left, new_column),
            Rule::OneOf(members) => *known
                .entry((split.feature, members, split.missing_goes_left))
                .or_insert_with(|| feature.membership(members, split.missing_goes_left, new_column)),
        }
    }

    /// Fills the columns for `rows`, which are at most a block. The bytes after them are arbitrary.
    #[inline(always)]
    pub fn encode(&self, features: &[Column], rows: Range<usize>, columns: &mut [Bytes]) {
        let (mut keys, mut ranks) = ([0; ROWS], [0; ROWS]);
        let keys = &mut keys[..rows.len()];
        for (&index, feature) in &self.features {
            read_keys(features[index as usize].slice(rows.clone()), self.precision, keys);
            feature.bounds.rank_all(keys);
            map(keys, &mut ranks, |rank| if rank == MISSING { -1 } else { rank as i16 });
            for &Page { column, first_rank, missing } in &feature.pages {
                let byte = |rank: i16| if rank < 0 { missing } else { as_byte(rank - first_rank) };
                map(&ranks, &mut columns[column as usize].0, byte);
            }
            for Table { column, bits, .. } in &feature.tables {
                map(&ranks[..keys.len()], &mut columns[*column as usize].0, |rank| bits[(rank + 1) as usize]);
            }
        }
    }

    pub fn columns(&self) -> usize {
        self.columns as usize
    }

    /// The steps of all the searches for one row's ranks, and its look-ups in tables.
    pub fn steps_per_row(&self) -> usize {
        self.features.values().map(|it| it.bounds.ranks().ilog2() as usize + 2 + it.tables.len()).sum()
    }

    pub fn bytes(&self) -> usize {
        let of_feature = |feature: &Feature| {
            let per_rank = size_of::<i64>() + feature.tables.len();
            size_of::<Feature>() + size_of_val(&*feature.pages) + feature.bounds.ranks() * per_rank
        };
        self.features.values().map(of_feature).sum()
    }
}

impl Feature {
    fn comparison(
        &mut self,
        bound: i64,
        missing_goes_left: bool,
        new_column: impl FnOnce() -> u32,
    ) -> ByteTest {
        let rank = self.bounds.rank(bound);
        let first_rank = (rank / PAGE * PAGE) as i16;
        let missing = if missing_goes_left { i8::MIN } else { i8::MAX };
        let page = self.pages.iter().find(|page| (page.first_rank, page.missing) == (first_rank, missing));
        let column = page.map(|page| page.column).unwrap_or_else(|| {
            let column = new_column();
            self.pages.push(Page { column, first_rank, missing });
            column
        });
        ByteTest { column, mask: !0, bound: as_byte(rank as i16 - first_rank) }
    }

    fn membership(
        &mut self,
        members: &[i64],
        missing_goes_left: bool,
        new_column: impl FnOnce() -> u32,
    ) -> ByteTest {
        let mut table = self.tables.pop_if(|table| table.sets < SETS_PER_COLUMN).unwrap_or_else(|| Table {
            column: new_column(),
            sets: 0,
            bits: vec![i8::MAX; self.bounds.ranks() + 1],
        });
        let test = ByteTest { column: table.column, mask: 1 << table.sets, bound: 0 };
        let entries = members.iter().map(|&key| self.bounds.rank(key) + 1);
        entries.chain(missing_goes_left.then_some(0)).for_each(|entry| table.bits[entry] &= !test.mask);
        table.sets += 1;
        self.tables.push(table);
        test
    }
}

/// A rank, counted from the start of a page, as a signed byte: those are what processors compare directly.
#[inline(always)]
fn as_byte(rank: i16) -> i8 {
    (rank.clamp(0, PAGE as i16) - 128) as i8
}
