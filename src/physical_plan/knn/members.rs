//! The rows of a batch, sorted by the join's key and then by their group. It allocates nothing for each key, because every row
//! may have its own.

use std::hash::BuildHasher;
use std::ops::Range;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::keys::Keys;

pub(super) struct Members {
    keys: Numbered,
    groups: Numbered,
    /// Without those that can match nothing.
    pub rows: Vec<u32>,
    /// Where the rows of each key start, and where the last ones end.
    starts: Vec<u32>,
}

/// Gives the distinct keys of a batch the numbers from 0.
struct Numbered {
    keys: Keys,
    hasher: DefaultHashBuilder,
    /// The first row of each key.
    first_rows: HashTable<u32>,
    /// The number of each row's key. It is empty if there are no keys, so that all rows have the same.
    numbers: Vec<u32>,
    count: usize,
}

impl Numbered {
    fn new(keys: Keys, rows: usize) -> Self {
        let (hasher, mut first_rows) = (DefaultHashBuilder::default(), HashTable::new());
        let (mut numbers, mut count) =
            (vec![0; if keys.are_absent() { 0 } else { rows }], usize::from(keys.are_absent()));
        let key_of = |&row: &u32| keys.get(row as usize).unwrap_or_default();
        for row in 0..numbers.len() {
            let Some(key) = keys.get(row) else { continue };
            let entry = first_rows.entry(
                hasher.hash_one(key),
                |other| key_of(other) == key,
                |other| hasher.hash_one(key_of(other)),
            );
            let first = *entry.or_insert(row as u32).get() as usize;
            numbers[row] = if first == row { count as u32 } else { numbers[first] };
            count += usize::from(first == row);
        }
        Self { keys, hasher, first_rows, numbers, count }
    }

    fn of_row(&self, row: u32) -> usize {
        self.numbers.get(row as usize).map_or(0, |&number| number as usize)
    }

    fn find(&self, key: &[u8]) -> Option<usize> {
        if self.keys.are_absent() {
            return Some(0);
        }
        let first = self
            .first_rows
            .find(self.hasher.hash_one(key), |&row| self.keys.get(row as usize) == Some(key))?;
        Some(self.of_row(*first))
    }

    /// A stable counting sort of `rows`. It also gives where each number's rows start, and where the last ones end.
    fn sort(&self, rows: Vec<u32>) -> (Vec<u32>, Vec<u32>) {
        if self.count == 1 {
            let starts = vec![0, rows.len() as u32];
            return (rows, starts);
        }
        let (mut sorted, mut starts) = (vec![0; rows.len()], vec![0; self.count + 1]);
        rows.iter().for_each(|&row| starts[self.of_row(row) + 1] += 1);
        starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for row in rows {
            let next = &mut starts[self.of_row(row) + 1];
            sorted[*next as usize] = row;
            *next += 1;
        }
        (sorted, starts)
    }

    fn bytes(&self) -> usize {
        self.keys.bytes() + self.first_rows.allocation_size() + size_of_val(&self.numbers[..])
    }
}

impl Members {
    pub fn new(keys: Keys, groups: Keys, rows: usize) -> Self {
        let (keys, groups) = (Numbered::new(keys, rows), Numbered::new(groups, rows));
        let can_match = (0..rows as u32).filter(|&row| keys.keys.can_match(row as usize));
        let (rows, starts) = keys.sort(groups.sort(can_match.collect()).0);
        Self { keys, groups, rows, starts }
    }

    /// The number of distinct keys.
    pub fn keys(&self) -> usize {
        self.keys.count
    }

    /// Where in [`rows`](Self::rows) those with the key of this number are.
    pub fn range(&self, key: usize) -> Range<usize> {
        self.starts[key] as usize..self.starts[key + 1] as usize
    }

    /// The rows with the key of this number, by the key of their group.
    pub fn groups(&self, key: usize) -> impl Iterator<Item = (&[u8], &[u32])> {
        let runs =
            self.rows[self.range(key)].chunk_by(|&a, &b| self.groups.of_row(a) == self.groups.of_row(b));
        runs.map(|rows| (self.groups.keys.get(rows[0] as usize).unwrap_or_default(), rows))
    }

    /// For each key that both have, its number here and in `other`.
    pub fn shared_keys(&self, other: &Self) -> Vec<[usize; 2]> {
        if self.keys() > other.keys() {
            return other.shared_keys(self).into_iter().map(|[theirs, own]| [own, theirs]).collect();
        }
        let shared = |key| {
            let first = *self.rows[self.range(key)].first()?;
            Some([key, other.keys.find(self.keys.keys.get(first as usize)?)?])
        };
        (0..self.keys()).filter_map(shared).collect()
    }

    pub fn bytes(&self) -> usize {
        self.keys.bytes() + self.groups.bytes() + size_of_val(&self.rows[..]) + size_of_val(&self.starts[..])
    }
}
