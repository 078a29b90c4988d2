//! A join whose rows have an index: each block of queries meets only the candidates that the index finds for it.
//!
//! The index knows nothing of the join's keys and conditions. A query for which they reject too many candidates asks for
//! more, and in the end for every row.

use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion_predict_runtime::index::{Reach, Target};
use futures::future::try_join_all;

use super::ENOUGH_ROWS;
use super::exclusions::Excluded;
use super::input::Input;
use super::run::Run;
use super::search::Search;
use crate::index::{Lookup, Selection, WideVectors};
use crate::physical_plan::IndexScanExec;
use crate::physical_plan::gather::Gather;
use crate::plans::Plan;
use crate::threads::spawn;

/// Every query of a block is measured against all of the block's candidates, which favours small blocks. The lists and the
/// table are read once for each block, which favours large ones.
const BLOCK_QUERIES: RangeInclusive<usize> = 250..=1024;
/// How many times as many candidates each further round asks for, and how many rounds there are before the exact one.
const DEEPENING: usize = 6;
const ROUNDS: usize = 4;

/// The input that has the rows.
#[derive(Clone)]
pub(super) struct IndexedRows {
    pub plan: Plan,
    pub position: usize,
    /// It is the leaf of `plan`.
    pub scan: IndexScanExec,
}

impl Run {
    pub async fn run_indexed(
        mut self,
        rows: IndexedRows,
        mut queries: Input,
        excluded: Vec<Arc<Excluded>>,
    ) -> Result<()> {
        let mut schemas = [rows.plan.schema(), Arc::clone(&queries.schema)];
        schemas.rotate_left(rows.position);
        let preparer = self.preparer(schemas, 1 - rows.position, &excluded)?;
        let lookup = rows.scan.lookup(Arc::clone(&self.context)).await?;
        let most_queries = BLOCK_QUERIES.end() * self.workers.len();
        while let Some(some) = queries.next_block(most_queries, self.most_held_bytes()).await? {
            let (count, workers) = (some.num_rows(), self.workers.len());
            self.count("held_queries", count);
            let blocks = (count / BLOCK_QUERIES.start()).clamp(1, workers);
            let tasks = Vec::from_iter((0..blocks).map(|block| {
                let share = |all: usize| block * all / blocks..(block + 1) * all / blocks;
                let (queries, mut team) = (
                    some.slice(share(count).start, share(count).len()),
                    self.team(share(workers).len(), blocks),
                );
                let (preparer, rows, lookup) = (Arc::clone(&preparer), rows.clone(), Arc::clone(&lookup));
                spawn(async move {
                    let search = team.search(&preparer, queries)?;
                    team.feed_candidates(search, &rows, &lookup)
                        .await?
                        .finish(&mut team.workers[0].output)
                        .await?;
                    Ok(team.workers)
                })
            }));
            self.workers = try_join_all(tasks).await?.into_iter().flatten().collect();
        }
        Ok(())
    }

    /// Lends some of the workers to one of several `teams`, which share the memory.
    fn team(&mut self, workers: usize, teams: usize) -> Self {
        Self {
            knn: Arc::clone(&self.knn),
            workers: self.workers.drain(..workers).collect(),
            partition: self.partition,
            context: Arc::clone(&self.context),
            metrics: self.metrics.clone(),
            memory: self.memory.new_empty(),
            teams,
        }
    }

    async fn feed_candidates(
        &mut self,
        mut search: Search,
        rows: &IndexedRows,
        lookup: &Arc<Lookup>,
    ) -> Result<Search> {
        let takes_any_row = search.roles().nearest_needed().is_some() && self.knn.keys.is_empty();
        let (mut target, queries) = (rows.scan.target, WideVectors::new(&search.queries.lists)?);
        if !takes_any_row {
            target.k = target.k.saturating_add(target.k / 2 + 2);
        }
        let (mut open, mut fed) =
            (Vec::from_iter(search.queries.members.rows.iter().map(|&own| own as usize)), None);
        for round in 0..=ROUNDS {
            let found = match round < ROUNDS && !search.queries.has_failures() {
                true => lookup.candidates(target, rows.scan.with_nulls, &queries, &open).await?,
                false => None,
            };
            let (candidates, reaches) = found.unzip();
            let selection = match &fed {
                None => Selection::first(lookup, candidates),
                Some(earlier) => Selection::next(earlier, candidates),
            };
            search = self.feed(search, self.input_of(rows, selection.clone())?).await?;
            let Some(reaches) = reaches else { break };
            if !lookup.has_failed() {
                let mut limits = vec![None; search.queries.batch.num_rows()];
                for (&query, reach) in open.iter().zip(reaches) {
                    limits[query] = match reach {
                        Reach::To(distance) => Some(distance).filter(|_| !takes_any_row),
                        _ => Some(f64::NAN),
                    };
                }
                open = search.wanting_beyond(&limits)?;
                if open.is_empty() {
                    break;
                }
            }
            (fed, target) = (Some(selection), Target { k: target.k.saturating_mul(DEEPENING), ..target });
        }
        Ok(search)
    }

    fn input_of(&self, rows: &IndexedRows, selection: Selection) -> Result<Input> {
        let plan = Arc::clone(&rows.plan).transform_up(|node| {
            Ok(match node.is::<IndexScanExec>() {
                true => Transformed::yes(rows.scan.giving(selection.clone())),
                false => Transformed::no(node),
            })
        })?;
        let batches = execute_stream(reset_plan_states(plan.data)?, Arc::clone(&self.context))?;
        Ok(Input::new(
            batches.schema(),
            Gather::of_stream(batches, &self.context, ENOUGH_ROWS),
            self.memory.new_empty(),
        ))
    }
}
