//! Some queries, and what they have found so far. Any number of [workers](super::worker) feed it rows.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use datafusion::common::{HashMap, JoinType};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion_predict_runtime::gpu::ScreenedQueries;
use datafusion_predict_runtime::search::{Cpu, Screen};
use parking_lot::{Mutex, RwLock};

use super::best::Entry;
use super::kept::Kept;
use super::output::Output;
use super::roles::Roles;
use super::side::{Preparer, Side};
use super::standings::Standings;
use crate::error::InFunction;
use crate::functions::metric_name;

/// The queries that share one preparation of a tile of rows. With a tile, they are under a millisecond of work.
pub(crate) const BLOCK_QUERIES: usize = 1024;
/// For fewer queries, measuring every pair is quicker than screening.
const FEWEST_SCREENED: usize = 8;
/// Kept rows that are no longer among the best are dropped once they may take this much, and as much as the others.
const SLACK_BYTES: usize = 8 << 20;

pub(super) struct Search {
    pub preparer: Arc<Preparer>,
    pub queries: Side,
    pub blocks: Vec<Block>,
    /// The first block of each key, and then the number of blocks.
    first_blocks: Vec<usize>,
    /// The most queries of a block that has no screen.
    most_unscreened: usize,
    pub kept: RwLock<Kept>,
    /// For each query, unless the join is an inner one.
    pub is_matched: Vec<AtomicBool>,
    /// The memory of all the standings and their entries.
    pub standings_bytes: AtomicUsize,
    /// What the kept rows took after they were last compacted.
    needed_bytes: usize,
    fixed_bytes: usize,
    memory: Mutex<MemoryReservation>,
}

pub(super) struct Block {
    /// Its part of the queries' [members](super::members::Members::rows).
    pub queries: Range<usize>,
    pub screen: Option<Box<Screen>>,
    /// The screen as a GPU takes it.
    pub on_gpu: Option<Arc<ScreenedQueries>>,
    /// By the key of the group.
    standings: Mutex<HashMap<Vec<u8>, Arc<Standings>>>,
}

impl Search {
    pub fn new(
        preparer: &Arc<Preparer>,
        queries: Side,
        for_gpu: bool,
        memory: MemoryReservation,
    ) -> Result<Self> {
        let (knn, mut blocks, mut first_blocks) =
            (&preparer.roles.knn, Vec::with_capacity(queries.members.keys()), vec![0]);
        let (mut fixed_bytes, mut most_unscreened) = (queries.bytes(), 0);
        for of_key in (0..queries.members.keys()).map(|key| queries.members.range(key)) {
            for start in of_key.clone().step_by(BLOCK_QUERIES) {
                let range = start..of_key.end.min(start + BLOCK_QUERIES);
                let members = &queries.members.rows[range.clone()];
                let width =
                    members.iter().find_map(|&query| queries.vectors.width(query as usize)).unwrap_or(0);
                let screen = (width > 0 && members.len() >= FEWEST_SCREENED).then(|| {
                    queries.with_vectors(members, |all| {
                        Box::new(Screen::new(Cpu::detect(), knn.metric, knn.descending, width, all))
                    })
                });
                let on_gpu = screen.as_deref().filter(|_| for_gpu).map(Screen::for_gpu);
                let on_gpu = on_gpu.transpose().in_function(metric_name(knn.metric))?.map(Arc::new);
                fixed_bytes += size_of::<Block>() + screen.as_deref().map_or(0, Screen::bytes);
                fixed_bytes += on_gpu.as_deref().map_or(0, ScreenedQueries::bytes);
                most_unscreened = most_unscreened.max(if screen.is_some() { 0 } else { members.len() });
                blocks.push(Block { queries: range, screen, on_gpu, standings: Mutex::default() });
            }
            first_blocks.push(blocks.len());
        }
        memory.try_resize(fixed_bytes)?;
        let reported = if knn.join_type == JoinType::Inner { 0 } else { queries.batch.num_rows() };
        Ok(Self {
            preparer: Arc::clone(preparer),
            queries,
            blocks,
            first_blocks,
            most_unscreened,
            kept: RwLock::default(),
            is_matched: (0..reported).map(|_| false.into()).collect(),
            standings_bytes: 0.into(),
            needed_bytes: 0,
            fixed_bytes,
            memory: Mutex::new(memory),
        })
    }

    pub fn roles(&self) -> &Roles {
        &self.preparer.roles
    }

    /// The blocks of the queries whose key has this number.
    pub fn blocks_of_key(&self, key: usize) -> Range<usize> {
        self.first_blocks[key]..self.first_blocks[key + 1]
    }

    pub fn queries_of(&self, block: usize) -> &[u32] {
        &self.queries.members.rows[self.blocks[block].queries.clone()]
    }

    /// Standings that serve every block without a screen, if nothing is ranked. They never change.
    pub fn unscreened_standings(&self) -> Option<Arc<Standings>> {
        self.roles()
            .knn
            .ranking
            .is_none()
            .then(|| Arc::new(Standings::new(self.most_unscreened, None, self.roles())))
    }

    pub fn standings(&self, block: &Block, group: &[u8]) -> Arc<Standings> {
        let new = || {
            self.standings_bytes.fetch_add(Standings::bytes(block.queries.len()) + group.len(), Relaxed);
            Arc::new(Standings::new(block.queries.len(), block.screen.as_deref(), self.roles()))
        };
        Arc::clone(block.standings.lock().entry_ref(group).or_insert_with(new))
    }

    /// If too few queries for a screen meet all of the `rows`: the distances of each. Reading the rows in order is faster than
    /// listing the pairs.
    pub fn distances_of_few(&self, rows: &Side) -> Result<Vec<Option<Vec<f64>>>> {
        let (queries, knn) = (self.queries.batch.num_rows(), &self.roles().knn);
        let applies = queries < FEWEST_SCREENED && knn.keys.is_empty() && !rows.has_failures();
        let distances = |query| {
            rows.vectors.distances_to(&self.queries.vectors, query, rows.batch.num_rows(), knn.metric)
        };
        (0..if applies { queries } else { 0 })
            .map(distances)
            .collect::<Result<_, _>>()
            .in_function(metric_name(knn.metric))
    }

    /// The queries that could still take a row at their limit, which is a distance or NaN for NULL.
    pub fn wanting_beyond(&self, limits: &[Option<f64>]) -> Result<Vec<usize>> {
        let (roles, kept, mut wanting) = (self.roles(), self.kept.read(), Vec::new());
        let ranks = roles.ranks(&Vec::from_iter(limits.iter().map(|limit| limit.unwrap_or(f64::NAN))))?;
        for (index, block) in self.blocks.iter().enumerate() {
            let standings = block.standings.lock().values().next().cloned();
            for (position, query) in self.queries_of(index).iter().map(|&query| query as usize).enumerate() {
                let Some(limit) = limits[query] else { continue };
                let is_within_bound = match limit.is_nan() {
                    true => roles.null_rank.is_some(),
                    false => roles.cutoff.is_none_or(|cutoff| roles.badness(limit) <= roles.badness(cutoff)),
                };
                let wants = |standings: &Arc<Standings>| {
                    let mut best = standings.best(position).lock();
                    best.select(roles, &kept);
                    best.wants(ranks[query], roles)
                };
                wanting.extend((is_within_bound && standings.as_ref().is_none_or(wants)).then_some(query));
            }
        }
        Ok(wanting)
    }

    /// The memory of what has been found.
    fn found_bytes(&self) -> usize {
        self.standings_bytes.load(Relaxed) + self.kept.read().bytes()
    }

    pub fn reserve(&self) -> Result<()> {
        self.memory.lock().try_resize(self.fixed_bytes + self.found_bytes())
    }

    /// Whether the workers must stop for [`tidy`](Self::tidy). What has been found should take at most `room` bytes.
    pub fn needs_tidying(&self, room: usize) -> bool {
        // Compacting visits every entry, so it waits until there are as many bytes to free.
        let slack = SLACK_BYTES.max(self.standings_bytes.load(Relaxed) / 4);
        let kept_bytes = self.kept.read().bytes();
        kept_bytes > 2 * self.needed_bytes + slack || self.found_bytes() > room
    }

    /// Drops the kept rows that no query needs. If the rest nearly fill `room`, it gives out the best pairs so far and
    /// starts again: the operator above ranks whatever it gets.
    pub async fn tidy(&mut self, room: usize, output: &mut Output) -> Result<()> {
        let all = self.blocks.iter_mut().flat_map(|block| block.standings.get_mut().values_mut());
        let best = all.flat_map(|own| Arc::get_mut(own).expect("the workers have stopped").all_best());
        let kept = self.kept.get_mut();
        kept.compact(
            best.flat_map(|best| &mut best.entries).map(|entry| &mut entry.place),
            &self.preparer.ties,
        )?;
        self.needed_bytes = kept.bytes();
        if self.found_bytes() > room / 4 * 3 {
            self.give_best(output).await?;
        }
        self.reserve()
    }

    async fn give_best(&mut self, output: &mut Output) -> Result<()> {
        let (kept, roles) = (std::mem::take(self.kept.get_mut()), &self.preparer.roles);
        let mut found: Vec<(u32, Entry)> = Vec::new();
        let batch_rows = output.batch_rows(roles, &self.queries.batch, kept.row_bytes());
        for block in &mut self.blocks {
            for (_, standings) in std::mem::take(block.standings.get_mut()) {
                for (position, &query) in self.queries.members.rows[block.queries.clone()].iter().enumerate()
                {
                    let mut best = std::mem::take(&mut *standings.best(position).lock());
                    best.select(roles, &kept);
                    // The sort above is several times faster on runs that are in order.
                    best.entries.sort_unstable_by_key(|entry| entry.rank);
                    for entry in best.entries {
                        found.push((query, entry));
                        if found.len() == batch_rows {
                            output.give_entries(roles, &self.queries.batch, &kept, &mut found).await?;
                        }
                    }
                }
            }
        }
        (self.standings_bytes, self.needed_bytes) = (0.into(), 0);
        output.give_entries(roles, &self.queries.batch, &kept, &mut found).await
    }

    /// Gives out what is left, once every row has been fed.
    pub async fn finish(mut self, output: &mut Output) -> Result<()> {
        if self.roles().knn.ranking.is_some() {
            self.give_best(output).await?;
        }
        let is_matched = Vec::from_iter(self.is_matched.iter().map(|own| own.load(Relaxed)));
        output.give_queries(self.roles(), &self.queries.batch, &is_matched).await
    }
}
