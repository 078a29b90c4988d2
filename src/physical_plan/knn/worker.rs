//! One thread's part in a search: it runs a batch of rows past the queries, a tile at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::metrics::Count;
use datafusion_predict_runtime::search::{Screen, ScreenScratch, Thresholds};

use super::candidates::Candidates;
use super::kept::{copy_taken, rows_at};
use super::output::{Beside, Output};
use super::roles::{QUERIES, ROWS};
use super::search::{Block, Search};
use super::side::Side;
use super::standings::Standings;
use super::tile::next_tile;
use crate::physical_plan::gpu::{DeviceScreen, Screened};
use crate::physical_plan::pace::Pace;
use crate::plans::batch_bytes;

/// The survivors of a GPU's job are measured this many at a time.
const MOST_PAIRS: usize = 1 << 14;
/// Pairs are measured about this many at a time, unless a screen is waiting for their cutoffs.
const ENOUGH_PAIRS: usize = 2048;

pub(super) struct Worker {
    pub device: Option<DeviceScreen>,
    pub output: Output,
    pub pace: Pace,
    pub memory: MemoryReservation,
    pub pairs_measured: Count,
    /// The pairs that were screened in integers alone.
    pub pairs_rounded: Count,
    pub buffers: Buffers,
}

#[derive(Default)]
pub(super) struct Buffers {
    scratch: ScreenScratch,
    thresholds: Vec<f32>,
    survivors: Vec<[u32; 2]>,
    candidates: Candidates,
}

/// A batch of rows, while it is searched.
struct Fed<'a> {
    search: &'a Search,
    rows: &'a Side,
    /// Its columns that the operator gives.
    given: RecordBatch,
    /// With a ranking: its piece among the kept rows, and for a batch that will go, which rows a query has taken.
    piece: u32,
    is_taken: Vec<bool>,
    /// Without one: the pairs that are yet to be given out, and their distances.
    found: (Vec<[u32; 2]>, Vec<f64>),
    batch_rows: usize,
    /// For each query, if there are very few: its distance to every row.
    distances: Vec<Option<Vec<f64>>>,
}

impl Worker {
    /// Unless the rows `are_held` until the search has finished, it copies those that a query takes.
    pub async fn feed(&mut self, search: &Search, rows: &Side, are_held: bool) -> Result<()> {
        let (roles, given) = (search.roles(), rows.batch.project(&search.roles().given.0)?);
        let (is_ranked, count) = (roles.knn.ranking.is_some(), rows.batch.num_rows());
        let mut fed = Fed {
            search,
            rows,
            piece: if is_ranked { search.kept.write().add(given.clone(), rows.ties.clone()) } else { 0 },
            is_taken: vec![false; if is_ranked && !are_held { count } else { 0 }],
            found: Default::default(),
            distances: self.pace.timed(|| search.distances_of_few(rows))?,
            batch_rows: self.output.batch_rows(
                roles,
                &search.queries.batch,
                batch_bytes(&given) / count.max(1),
            ),
            given,
        };
        let unscreened = search.unscreened_standings();
        for [of_rows, of_queries] in rows.members.shared_keys(&search.queries.members) {
            for (group, members) in rows.members.groups(of_rows) {
                for index in search.blocks_of_key(of_queries) {
                    let block = &search.blocks[index];
                    let standings = match &unscreened {
                        Some(shared) if block.screen.is_none() => shared,
                        _ => &search.standings(block, group),
                    };
                    self.feed_block(&mut fed, (index, standings), members).await?;
                }
            }
        }
        self.settle(&mut fed).await?;
        self.give_found(&mut fed, 1).await?;
        if !fed.is_taken.is_empty() {
            let taken = self.pace.timed(|| copy_taken(&fed.given, &fed.is_taken))?;
            search.kept.write().narrow(fed.piece, taken);
        }
        search.reserve()
    }

    async fn feed_block(
        &mut self,
        fed: &mut Fed<'_>,
        (index, standings): (usize, &Arc<Standings>),
        mut rows: &[u32],
    ) -> Result<()> {
        let (search, block) = (fed.search, &fed.search.blocks[index]);
        rows = &rows[self.feed_device(fed, (index, standings), rows).await?..];
        while !rows.is_empty() {
            let count = match &block.screen {
                Some(screen) => {
                    let count = self.screen(fed, (block, screen, standings), rows)?;
                    let Buffers { candidates, survivors, .. } = &mut self.buffers;
                    candidates.add(search, (index, standings), &rows[..count], survivors);
                    count
                }
                None => {
                    let count = rows.len().min(ENOUGH_PAIRS.div_ceil(block.queries.len()));
                    self.buffers.candidates.add_unscreened(
                        search,
                        (index, standings),
                        &rows[..count],
                        &fed.distances,
                    );
                    count
                }
            };
            rows = &rows[count..];
            if block.screen.is_some() || self.buffers.candidates.pairs.len() >= ENOUGH_PAIRS {
                self.settle(fed).await?;
            }
        }
        Ok(())
    }

    /// Runs as many of the first `rows` past a block as a GPU will screen, and returns how many those are.
    async fn feed_device(
        &mut self,
        fed: &mut Fed<'_>,
        (index, standings): (usize, &Arc<Standings>),
        rows: &[u32],
    ) -> Result<usize> {
        let (search, block, mut done) = (fed.search, &fed.search.blocks[index], 0);
        // A vector that could not be computed must survive, but it would reach the device as a NULL.
        let Some(on_gpu) = block.on_gpu.as_ref().filter(|_| !fed.rows.has_failures()) else { return Ok(0) };
        while let Some(device) = self.device.as_mut().filter(|_| done < rows.len()) {
            let (queries, rest) = (block.queries.len(), &rows[done..]);
            let members = &rest[..rest.len().min(device.most_rows(queries))];
            let tile = self.pace.timed(|| next_tile(search, fed.rows, standings, members))?;
            let members = &members[..tile.vectors.len()];
            let pairs = match device.screen(on_gpu, tile, &mut self.pace).await? {
                Screened::Survivors(pairs) => pairs,
                Screened::TooLarge => continue,
                Screened::Refused => break,
            };
            self.memory.try_grow(size_of_val(&pairs[..]).saturating_sub(self.memory.size()))?;
            for pairs in pairs.chunks(MOST_PAIRS) {
                let Buffers { candidates, survivors, .. } = &mut self.buffers;
                survivors.clear();
                survivors.extend(pairs.iter().map(|pair| [pair / queries as u32, pair % queries as u32]));
                candidates.add(search, (index, standings), members, survivors);
                self.settle(fed).await?;
            }
            standings.rows_seen.fetch_add(members.len(), Relaxed);
            done += members.len();
        }
        Ok(done)
    }

    /// Lists the survivors among some of the first `rows`, and returns how many rows those are.
    fn screen(
        &mut self,
        fed: &Fed<'_>,
        (block, screen, standings): (&Block, &Screen, &Standings),
        rows: &[u32],
    ) -> Result<usize> {
        let Buffers { scratch, thresholds, survivors, .. } = &mut self.buffers;
        let bytes = screen.scratch_bytes(Screen::MOST_ROWS.min(fed.rows.batch.num_rows()));
        self.memory.try_grow(bytes.saturating_sub(self.memory.size()))?;
        survivors.clear();
        standings.read_thresholds(thresholds);
        let thresholds = Thresholds { each: thresholds, wants_undefined: standings.wants_nulls() };
        let tile = &rows[..standings.next_tile_rows().min(Screen::MOST_ROWS).min(rows.len())];
        let kernel = self.pace.timed(|| {
            fed.rows.with_vectors(tile, |rows| screen.survivors(rows, thresholds, scratch, survivors))
        });
        self.pairs_rounded.add(if kernel == "f32" { 0 } else { tile.len() * block.queries.len() });
        self.device.iter().for_each(|device| device.count_cpu_rows(tile.len()));
        standings.rows_seen.fetch_add(tile.len(), Relaxed);
        Ok(tile.len())
    }

    /// Measures the candidates, and passes on those that join.
    async fn settle(&mut self, fed: &mut Fed<'_>) -> Result<()> {
        let (candidates, search, roles) = (&mut self.buffers.candidates, fed.search, fed.search.roles());
        self.pace.timed(|| -> Result<()> {
            self.pairs_measured.add(candidates.measure(search, fed.rows)?);
            if let Some(ranking) = &roles.knn.ranking {
                candidates.offer(search, ranking.k, fed.piece, |row| {
                    fed.is_taken.get_mut(row).into_iter().for_each(|own| *own = true)
                })?;
            } else if roles.needs_one_match() {
                candidates.close(search);
            } else {
                fed.found.0.extend(&candidates.pairs);
                fed.found.1.extend(&candidates.distances);
            }
            Ok(())
        })?;
        candidates.clear();
        self.give_found(fed, fed.batch_rows).await?;
        self.pace.yield_if_due().await;
        Ok(())
    }

    /// Gives out the pairs that have been found, if there are at least `fewest`.
    async fn give_found(&mut self, fed: &mut Fed<'_>, fewest: usize) -> Result<()> {
        if fed.found.0.len() >= fewest {
            let (pairs, distances) = std::mem::take(&mut fed.found);
            for (pairs, distances) in pairs.chunks(fed.batch_rows).zip(distances.chunks(fed.batch_rows)) {
                let [rows, queries] = [ROWS, QUERIES]
                    .map(|role| UInt32Array::from_iter_values(pairs.iter().map(|pair| pair[role])));
                let rows = rows_at(&fed.given, &rows)?;
                self.output
                    .give(
                        fed.search.roles(),
                        &fed.search.queries.batch,
                        &queries,
                        Beside::Pairs(&rows, distances),
                    )
                    .await?;
            }
        }
        Ok(())
    }
}
