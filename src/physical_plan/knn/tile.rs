//! The rows of a search that go to a GPU as one job.

use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::compute::take;
use datafusion::error::Result;
use datafusion_predict_runtime::gpu::{Cutoffs, Element};

use super::search::Search;
use super::side::Side;
use super::standings::Standings;
use crate::boundary::holds_f32;
use crate::physical_plan::gpu::Tile;

/// Takes some of the first of `members`, which are ascending rows of `side`.
pub(super) fn next_tile(
    search: &Search,
    side: &Side,
    standings: &Standings,
    members: &[u32],
) -> Result<Tile> {
    let roles = search.roles();
    let mut cutoffs = Cutoffs {
        thresholds: Vec::new(),
        wants_undefined: standings.wants_nulls(),
        nearest: roles.nearest_needed(),
    };
    standings.read_thresholds(&mut cutoffs.thresholds);
    // Where the device cannot tell which rows are needed, only the cutoffs from earlier tiles keep the survivors few.
    let has_wanted_nulls = cutoffs.wants_undefined && side.lists.logical_null_count() > 0;
    let needs_cutoffs = match roles.knn.ranking {
        Some(_) => cutoffs.nearest.is_none() || has_wanted_nulls,
        None => roles.needs_one_match(),
    };
    let count = if needs_cutoffs { members.len().min(standings.next_tile_rows()) } else { members.len() };
    let (first, last) = (members[0] as usize, members[count - 1] as usize);
    let vectors = match last - first + 1 == count {
        true => side.lists.slice(first, count),
        false => take(&side.lists, &UInt32Array::from(members[..count].to_vec()), None)?,
    };
    // Of rows in no order, each of the best so far is displaced in proportion to the tile's share.
    let expected_pairs = roles.knn.ranking.as_ref().map(|ranking| {
        let seen = standings.rows_seen.load(Relaxed).max(count);
        (cutoffs.thresholds.len() as f64 * ranking.k.min(seen) as f64 * count as f64 / seen as f64) as usize
    });
    let in_f32 = search.preparer.in_f32 || holds_f32(vectors.data_type());
    Ok(Tile {
        vectors,
        element: if in_f32 { Element::F32 } else { Element::F64 },
        recurs: count == side.batch.num_rows(),
        cutoffs,
        expected_pairs,
    })
}
