//! The best rows that one query has met.
//!
//! They are kept in no order. When there are half as many again as are needed, a selection drops the rest, so the time
//! is linear whatever `k` is.

use std::cmp::Ordering;

use datafusion::arrow::compute::SortOptions;

use super::kept::{Kept, Place};
use super::roles::Roles;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub rank: Rank,
    /// NaN stands for NULL.
    pub distance: f64,
    pub place: Place,
}

/// A sort key, as DataFusion orders it. A smaller one comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank(i64);

impl Rank {
    /// No key is a NaN with every bit of its fraction set, which is what the two ends would be.
    pub fn of(key: Option<f64>, order: SortOptions) -> Self {
        Self(match key {
            Some(key) => Self::in_total_order(key) ^ -i64::from(order.descending),
            None if order.nulls_first => i64::MIN,
            None => i64::MAX,
        })
    }

    /// Numbers the floats in their total order.
    pub fn in_total_order(float: f64) -> i64 {
        flip(float.to_bits() as i64)
    }

    pub fn float_at(number: i64) -> f64 {
        f64::from_bits(flip(number) as u64)
    }
}

/// Between the bits of a float and its number, in either direction.
fn flip(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

#[derive(Default)]
pub(super) struct Best {
    pub entries: Vec<Entry>,
    /// The rank of the `k`-th entry, as of the last selection.
    last: Option<Rank>,
    /// The entries that the last selection left.
    selected: usize,
    /// The [badness](Roles::badness) past which no row can be among the best.
    pub cutoff: Option<f64>,
}

impl Best {
    /// Whether a row of this rank could be among the best.
    pub fn wants(&self, rank: Rank, roles: &Roles) -> bool {
        self.last.is_none_or(|last| rank < last || (rank == last && roles.ties_matter()))
    }

    /// Takes the entries that could be among the best, and calls `on_taken` with each.
    pub fn offer(
        &mut self,
        entries: impl Iterator<Item = Entry>,
        roles: &Roles,
        mut on_taken: impl FnMut(Place),
    ) {
        let (last, takes_ties) =
            (self.last.unwrap_or(Rank(i64::MAX)), self.last.is_none() || roles.ties_matter());
        for entry in entries {
            if entry.rank < last || (entry.rank == last && takes_ties) {
                self.entries.push(entry);
                on_taken(entry.place);
            } else {
                self.cut_at(entry.distance, roles);
            }
        }
    }

    /// The key is monotonic, so no row at a worse distance than one that lost can win.
    fn cut_at(&mut self, distance: f64, roles: &Roles) {
        if !distance.is_nan() {
            self.cutoff = Some(roles.badness(distance).min(self.cutoff.unwrap_or(f64::INFINITY)));
        }
    }

    pub fn is_due(&self, k: usize) -> bool {
        self.entries.len() >= k.max(self.selected + self.selected / 2 + 1)
    }

    /// Drops the entries after the `k`-th, other than those that tie with it and are needed.
    pub fn select(&mut self, roles: &Roles, kept: &Kept) {
        let Some(ranking) =
            roles.knn.ranking.as_ref().filter(|own| (1..=self.entries.len()).contains(&own.k))
        else {
            return;
        };
        let compare =
            |a: &Entry, b: &Entry| a.rank.cmp(&b.rank).then_with(|| kept.tie(a.place).cmp(kept.tie(b.place)));
        let last = *match roles.ties.is_empty() {
            true => self.entries.select_nth_unstable_by_key(ranking.k - 1, |entry| entry.rank).1,
            false => self.entries.select_nth_unstable_by(ranking.k - 1, compare).1,
        };
        (self.last, self.selected) = (Some(last.rank), ranking.k);
        if roles.ranks_by_distance() || !roles.ties_matter() {
            self.cut_at(last.distance, roles);
        }
        let has_more_to_find = ranking.with_ties
            || (roles.ties_matter() && !roles.ranks_by_distance())
            || last.distance.is_nan();
        for index in ranking.k..if has_more_to_find { self.entries.len() } else { 0 } {
            let entry = self.entries[index];
            if entry.rank > last.rank {
                self.cut_at(entry.distance, roles);
            } else if ranking.with_ties && compare(&entry, &last) == Ordering::Equal {
                self.entries[self.selected] = entry;
                self.selected += 1;
            }
        }
        self.entries.truncate(self.selected);
    }
}
