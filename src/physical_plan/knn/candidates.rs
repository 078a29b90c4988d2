//! The pairs that have survived the screen, on their way through the join's conditions and the exact distance.
//!
//! They are measured with the kernel of the SQL function, so the screen's rounding decides nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::error::Result;

use super::best::Entry;
use super::roles::{OfPairs, Pairs, QUERIES, ROWS, where_true};
use super::search::{Block, Search};
use super::side::Side;
use super::standings::Standings;
use crate::error::InFunction;
use crate::functions::metric_name;

#[derive(Default)]
pub(super) struct Candidates {
    /// Each is `[row, query]`.
    pub pairs: Vec<[u32; 2]>,
    /// For each pair, one of the `tiles` and the position of its query in that tile's block.
    sources: Vec<[u32; 2]>,
    /// Once they are measured. NaN stands for NULL.
    pub distances: Vec<f64>,
    /// The block and the standings that some of the pairs belong to.
    tiles: Vec<(usize, Arc<Standings>)>,
    /// Working memory, to sort by query.
    starts: Vec<usize>,
}

impl Candidates {
    /// Adds the `survivors` among `rows` and the queries of a block. A query's pairs go together, to be offered under one lock.
    pub fn add(
        &mut self,
        search: &Search,
        (block, standings): (usize, &Arc<Standings>),
        rows: &[u32],
        survivors: &[[u32; 2]],
    ) {
        let (queries, tile, first) = (search.queries_of(block), self.tiles.len() as u32, self.pairs.len());
        self.tiles.push((block, Arc::clone(standings)));
        self.pairs.resize(first + survivors.len(), [0; 2]);
        self.sources.resize(first + survivors.len(), [0; 2]);
        let is_sorted = survivors.len() > 2 * queries.len();
        if is_sorted {
            self.starts.clear();
            self.starts.resize(queries.len(), 0);
            survivors.iter().for_each(|pair| self.starts[pair[QUERIES] as usize] += 1);
            self.starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        }
        for (mut index, &[row, query]) in survivors.iter().enumerate() {
            if is_sorted {
                index = self.starts[query as usize];
                self.starts[query as usize] += 1;
            }
            self.pairs[first + index] = [rows[row as usize], queries[query as usize]];
            self.sources[first + index] = [tile, query];
        }
    }

    /// Adds the pairs of `rows` and the queries of a block that has no screen. A query's `distances` to all the rows of the
    /// batch, if they are known, leave out the pairs that it does not need.
    pub fn add_unscreened(
        &mut self,
        search: &Search,
        (block, standings): (usize, &Arc<Standings>),
        rows: &[u32],
        distances: &[Option<Vec<f64>>],
    ) {
        let (tile, first, roles) = (self.tiles.len() as u32, self.pairs.len(), search.roles());
        for (position, &query) in search.queries_of(block).iter().enumerate() {
            match distances.get(query as usize) {
                _ if roles.needs_one_match() && search.is_matched[query as usize].load(Relaxed) => {}
                Some(Some(distances)) => {
                    let may_need = standings.test(position, roles);
                    self.pairs.extend(
                        rows.iter()
                            .filter(|&&row| may_need(distances[row as usize]))
                            .map(|&row| [row, query]),
                    );
                }
                _ => self.pairs.extend(rows.iter().map(|&row| [row, query])),
            }
            self.sources.resize(self.pairs.len(), [tile, position as u32]);
        }
        self.tiles.extend((self.pairs.len() > first).then(|| (block, Arc::clone(standings))));
    }

    pub fn clear(&mut self) {
        self.pairs.clear();
        self.sources.clear();
        self.distances.clear();
        self.tiles.clear();
    }

    /// Leaves the pairs that join and could be needed, with their distances. Returns how many it measured.
    pub fn measure(&mut self, search: &Search, rows: &Side) -> Result<usize> {
        let (roles, queries) = (search.roles(), &search.queries);
        self.require(roles.conditions[0].as_ref(), search, rows)?;
        for (keys, excluded) in &roles.exclusions {
            let is_excluded = excluded.among(&keys.evaluate(roles, self.with_columns(search, rows))?)?;
            self.retain(|_, index| !is_excluded(index));
        }
        rows.check(self.pairs.iter().map(|pair| pair[ROWS]))?;
        queries.check(self.pairs.iter().map(|pair| pair[QUERIES]))?;
        let (metric, measured) = (roles.knn.metric, self.pairs.len());
        rows.vectors
            .distances(&queries.vectors, &self.pairs, metric, &mut self.distances)
            .in_function(metric_name(metric))?;
        self.retain(|own, index| {
            let [tile, query] = own.sources[index];
            own.tiles[tile as usize].1.test(query as usize, roles)(own.distances[index])
        });
        self.require(roles.conditions[1].as_ref(), search, rows)?;
        for pair in self.pairs.iter().filter(|_| !search.is_matched.is_empty()) {
            let is_matched = &search.is_matched[pair[QUERIES] as usize];
            // Storing again would take the cache line from the other threads.
            if !is_matched.load(Relaxed) {
                is_matched.store(true, Relaxed);
            }
        }
        Ok(measured)
    }

    fn with_columns<'a>(&'a self, search: &'a Search, rows: &'a Side) -> Pairs<'a> {
        Pairs {
            batches: [&rows.batch, &search.queries.batch],
            positions: &self.pairs,
            distances: &self.distances,
        }
    }

    fn require(&mut self, condition: Option<&OfPairs>, search: &Search, rows: &Side) -> Result<()> {
        if let Some(condition) = condition.filter(|_| !self.pairs.is_empty()) {
            let verdicts =
                where_true(&condition.evaluate(search.roles(), self.with_columns(search, rows))?[0]);
            self.retain(|_, index| verdicts.value(index));
        }
        Ok(())
    }

    fn retain(&mut self, keeps: impl Fn(&Self, usize) -> bool) {
        let mut count = 0;
        for index in 0..self.pairs.len() {
            // Copying every pair is quicker than a branch that cannot be predicted.
            let is_kept = keeps(self, index);
            (self.pairs[count], self.sources[count]) = (self.pairs[index], self.sources[index]);
            if let Some(&distance) = self.distances.get(index) {
                self.distances[count] = distance;
            }
            count += usize::from(is_kept);
        }
        self.pairs.truncate(count);
        self.sources.truncate(count);
        self.distances.truncate(count);
    }

    fn source<'a>(
        &'a self,
        search: &'a Search,
        [tile, query]: [u32; 2],
    ) -> (&'a Block, &'a Standings, usize) {
        let (block, standings) = &self.tiles[tile as usize];
        (&search.blocks[*block], standings, query as usize)
    }

    /// Takes the queries of the measured pairs out of the search.
    pub fn close(&self, search: &Search) {
        for sources in self.sources.chunk_by(|a, b| a == b) {
            let (block, standings, query) = self.source(search, sources[0]);
            // Without a screen, `is_matched` keeps the query out.
            if let Some(screen) = block.screen.as_deref() {
                standings.tighten(query, Some(f64::NEG_INFINITY), false, Some(screen), search.roles());
            }
        }
    }

    /// Offers the measured pairs to their queries. The rows are those of a kept `piece`, and `on_taken` gets each that a query takes.
    pub fn offer(
        &self,
        search: &Search,
        k: usize,
        piece: u32,
        mut on_taken: impl FnMut(usize),
    ) -> Result<()> {
        let (roles, kept, mut first, mut grown) = (search.roles(), search.kept.read(), 0, 0);
        let ranks = roles.ranks(&self.distances)?;
        for sources in self.sources.chunk_by(|a, b| a == b) {
            let (block, standings, query) = self.source(search, sources[0]);
            let mut best = standings.best(query).lock();
            let capacity = best.entries.capacity();
            let range = first..first + sources.len();
            let entries =
                ranks[range.clone()].iter().zip(&self.distances[range.clone()]).zip(&self.pairs[range]);
            let entries = entries.map(|((&rank, &distance), pair)| Entry {
                rank,
                distance,
                place: [piece, pair[ROWS]],
            });
            best.offer(entries, roles, |[_, row]| on_taken(row as usize));
            if best.is_due(k) {
                best.select(roles, &kept);
            }
            let wants_nulls = roles.null_rank.is_some_and(|rank| best.wants(rank, roles));
            standings.tighten(query, best.cutoff, wants_nulls, block.screen.as_deref(), roles);
            (first, grown) = (first + sources.len(), grown + best.entries.capacity() - capacity);
        }
        search.standings_bytes.fetch_add(grown * size_of::<Entry>(), Relaxed);
        Ok(())
    }
}
