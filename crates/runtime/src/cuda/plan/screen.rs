//! The screen stage, which lists the pairs of a row and a query that may be near enough.

use super::columns::FLOATS;
use super::network::Input;
use super::{Column, Planner, array_bytes};
use crate::base::{Result, bail};
use crate::cuda::address::Ptr;
use crate::cuda::kernels::{BestOfGroups, Count, FindFloors, ListSurvivors, Rows, WriteForms, lanes_for};
use crate::lowered::pipeline::{ColumnId, Cutoffs, ScreenedQueries};

/// With this many groups for each row that a query wants, about a seventh more rows survive than are wanted.
const GROUPS_PER_WANTED_ROW: usize = 4;
/// There are also enough groups to keep a device busy.
const ENOUGH_THREADS: usize = 1 << 16;
const WARP: usize = 32;

impl<'a> Planner<'a> {
    pub(super) fn screen(
        &mut self,
        id: ColumnId,
        screened: &'a ScreenedQueries,
        cutoffs: &'a Cutoffs,
    ) -> Result<()> {
        let Column { element, width, values: vectors, present } = self.column_of(id, FLOATS)?;
        let &ScreenedQueries { metric, sign, slack, .. } = screened;
        let (rows, queries) = (self.capacity(), screened.errors.len());
        if width != screened.centre.len()
            || cutoffs.thresholds.len() != queries
            || !self.rows.selection.is_null()
        {
            bail!(
                Input,
                "a screen takes every row, with vectors as long as its queries and a threshold for each query"
            );
        }
        let forms = self.kept.take(array_bytes(rows, width, size_of::<f32>())?);
        let terms = self.kept.take(array_bytes(rows, 2, size_of::<f32>())?);
        let centre = self.upload.borrow(bytemuck::cast_slice(&screened.centre));
        let (lanes, wants_undefined) = (lanes_for(width), cutoffs.wants_undefined);
        let kernel = WriteForms {
            rows,
            lanes,
            vectors,
            element,
            present,
            width,
            metric,
            centre,
            sign,
            slack,
            wants_undefined,
            forms,
            terms,
        };
        self.launch(rows * lanes, kernel);
        let products = self.run_graph(&screened.products, self.rows.count, Input::Rows(forms), Ptr::NULL)?;

        let mut floors = Ptr::NULL;
        if let Some(k) = cutoffs.nearest.filter(|&k| (1..rows).contains(&k)) {
            let groups = (ENOUGH_THREADS / queries).clamp(64, 1024).max(GROUPS_PER_WANTED_ROW * k).min(rows);
            let bests = self.kept.take(array_bytes(groups, queries, size_of::<f32>())?);
            let query_errors = self.upload.borrow(bytemuck::cast_slice(&screened.errors));
            floors = self.kept.take(queries * size_of::<f32>());
            self.launch(groups * queries, BestOfGroups { rows, queries, products, terms, groups, bests });
            self.launch(queries * WARP, FindFloors { queries, groups, bests, k, query_errors, floors });
        }

        let (survivors, count) =
            (self.kept.take(array_bytes(rows, queries, size_of::<u32>())?), self.counter());
        let (pairs, thresholds) =
            (rows * queries, self.upload.borrow(bytemuck::cast_slice(&cutoffs.thresholds)));
        self.launch(
            pairs,
            ListSurvivors { rows, queries, products, terms, thresholds, floors, survivors, count },
        );
        self.rows = Rows { selection: survivors, count: Count { on_device: count, capacity: pairs } };
        self.expected_rows = pairs;
        self.columns.clear();
        Ok(())
    }
}
