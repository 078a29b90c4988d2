//! The attention kernel, for one sequence.
//!
//! Each lane holds one query. So the softmax runs down the keys with no sum across lanes, keys and
//! values are read as scalars whatever the head's width, and only one panel of scores exists at a time.

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::Tile;
use super::isa::Isa;
use super::math::Math;
use super::transpose::transpose_tile;
use crate::base::aligned::LINE;
use crate::base::limits::MAX_HEAD_WIDTH;
use crate::ir::{Attention, Span};

/// The vectors of queries in a panel.
const VECTORS: usize = 2;
/// The keys, or the columns of the values, that are worked on together. With 16 registers, it is half as many.
const LARGEST_GROUP: usize = 8;

/// One number for each query of a panel.
type Panel<S> = [<S as Simd>::f32s; VECTORS];

/// The scratch values for each row of a sequence: its scores against one panel, and its value for one head.
pub(super) fn scratch_per_row(head_width: usize) -> usize {
    VECTORS * LINE + head_width.next_multiple_of(LARGEST_GROUP)
}

pub(super) struct Attend<'a> {
    pub isa: Isa,
    pub attention: &'a Attention,
    /// The sequence's queries, keys and values.
    pub input: Tile<'a>,
    /// The rows whose results are wanted. The others are left as they are.
    pub wanted: Range<usize>,
    /// That of a row's queries, and of its result.
    pub width: usize,
    pub output: &'a mut [f32],
    pub output_stride: usize,
    pub scratch: &'a mut [f32],
}

impl WithSimd for Attend<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        if S::REGISTER_COUNT >= 32 {
            self.run::<S, LARGEST_GROUP>(simd)
        } else {
            self.run::<S, { LARGEST_GROUP / 2 }>(simd)
        }
    }
}

impl Attend<'_> {
    #[inline(always)]
    fn run<S: Simd, const GROUP: usize>(self, simd: S) {
        let Self { isa, attention, input, wanted, width, output, output_stride, scratch } = self;
        let (length, head_width, lanes) = (input.rows, width / attention.heads, VECTORS * S::F32_LANES);
        let scale = (head_width as f32).sqrt().recip();
        let (scores, values) = scratch.split_at_mut(length * VECTORS * LINE);
        let scores: &mut [Panel<S>] = &mut S::as_mut_simd_f32s(scores).0.as_chunks_mut().0[..length];
        let values = &mut values.as_chunks_mut::<GROUP>().0[..length * head_width.div_ceil(GROUP)];
        // A panel's queries, and later its results, with a column of the head in each entry.
        let mut columns: [Panel<S>; MAX_HEAD_WIDTH] = bytemuck::Zeroable::zeroed();
        let columns = &mut columns[..head_width];

        let (&Attention { heads, key_heads, span, .. }, sharing) =
            (attention, attention.heads / attention.key_heads);
        let head_at = |index: usize| Head { rows: input, column: index * head_width, width: head_width };
        for head in 0..heads {
            let (queries, keys) = (head_at(head), head_at(heads + head / sharing));
            if head % sharing == 0 {
                pack_values(head_at(heads + key_heads + head / sharing), values);
            }
            for first in wanted.clone().step_by(lanes) {
                let count = lanes.min(wanted.end - first);
                let seen = first.saturating_sub(span.before)..length.min(first + count + span.after);
                let scores = &mut scores[..seen.len()];
                let transposed: &mut [f32] = bytemuck::cast_slice_mut(columns.as_flattened_mut());
                // Past the end of the sequence, the lanes keep earlier results, which nothing reads.
                let rows = Tile {
                    values: &input.values[first * input.stride + queries.column..],
                    rows: count,
                    ..input
                };
                transpose_tile(isa, rows, head_width, transposed, lanes);
                for query in columns.as_flattened_mut() {
                    *query = simd.mul_f32s(*query, simd.splat_f32s(scale));
                }
                score::<S, GROUP>(simd, columns, keys, seen.start, scores);
                if let Some(bias) = &attention.bias {
                    for (key, scores) in seen.clone().zip(scores.iter_mut()) {
                        let scores: &mut [f32] = bytemuck::cast_slice_mut(scores);
                        scores
                            .iter_mut()
                            .zip(bias.terms_from(head, first, key))
                            .for_each(|(x, term)| *x += term);
                    }
                }
                if span != Span::ALL {
                    mask::<S>(span, first, seen.clone(), scores);
                }
                let totals = exponentiate(simd, scores);
                weigh(simd, scores, totals, (values, length), seen.start, columns);

                let results = Tile {
                    values: bytemuck::cast_slice(columns.as_flattened()),
                    rows: head_width,
                    stride: lanes,
                };
                let rows = &mut output[first * output_stride + head * head_width..];
                transpose_tile(isa, results, count, rows, output_stride);
            }
        }
    }
}

/// One head's queries, keys or values.
#[derive(Clone, Copy)]
struct Head<'a> {
    rows: Tile<'a>,
    column: usize,
    width: usize,
}

impl<'a> Head<'a> {
    #[inline(always)]
    fn row(self, row: usize) -> &'a [f32] {
        &self.rows.values[row * self.rows.stride + self.column..][..self.width]
    }
}

/// Lays the values out as one run down the rows for each group of columns.
#[inline(always)]
fn pack_values<const GROUP: usize>(values: Head, packed: &mut [[f32; GROUP]]) {
    let length = values.rows.rows;
    for row in 0..length {
        let (groups, rest) = values.row(row).as_chunks();
        for (index, group) in groups.iter().enumerate() {
            packed[index * length + row] = *group;
        }
        if !rest.is_empty() {
            packed[groups.len() * length + row] =
                std::array::from_fn(|i| rest.get(i).copied().unwrap_or(0.0));
        }
    }
}

/// Adds the product of each of `factors` and `panel` to its sum.
#[inline(always)]
fn update<S: Simd, const GROUP: usize>(
    simd: S,
    sums: &mut [Panel<S>; GROUP],
    factors: [f32; GROUP],
    panel: &Panel<S>,
) {
    for (sums, factor) in sums.iter_mut().zip(factors) {
        for (sum, &vector) in sums.iter_mut().zip(panel) {
            *sum = simd.mul_add_e_f32s(simd.splat_f32s(factor), vector, *sum);
        }
    }
}

#[inline(always)]
fn score<S: Simd, const GROUP: usize>(
    simd: S,
    queries: &[Panel<S>],
    keys: Head,
    first_key: usize,
    scores: &mut [Panel<S>],
) {
    let last = scores.len().saturating_sub(1);
    for (group, scores) in scores.chunks_mut(GROUP).enumerate() {
        let mut rows = [&[][..]; GROUP];
        for (index, row) in rows.iter_mut().enumerate() {
            *row = &keys.row(first_key + last.min(group * GROUP + index))[..queries.len()];
        }
        let mut sums = [[simd.splat_f32s(0.0); VECTORS]; GROUP];
        for (column, panel) in queries.iter().enumerate() {
            let mut factors = [0.0; GROUP];
            for (factor, row) in factors.iter_mut().zip(rows) {
                // SAFETY: each row was cut to the length of `queries`.
                *factor = unsafe { *row.get_unchecked(column) };
            }
            update(simd, &mut sums, factors, panel);
        }
        for (index, sum) in sums.into_iter().enumerate() {
            if let Some(score) = scores.get_mut(index) {
                *score = sum;
            }
        }
    }
}

/// Gives the lowest score to each of `keys` that is outside the span of a query. The panel starts at `first_query`.
#[inline(always)]
fn mask<S: Simd>(span: Span, first_query: usize, keys: Range<usize>, scores: &mut [Panel<S>]) {
    for (key, scores) in keys.zip(scores) {
        let scores: &mut [f32] = bytemuck::cast_slice_mut(scores);
        let too_early = key.saturating_sub(span.after + first_query).min(scores.len());
        let too_late = (key + span.before + 1 - first_query).min(scores.len());
        scores[..too_early].fill(f32::NEG_INFINITY);
        scores[too_late..].fill(f32::NEG_INFINITY);
    }
}

/// Turns scores into weights, and returns each query's total. The maximum may skip a NaN, but the total does not.
#[inline(always)]
fn exponentiate<S: Simd>(simd: S, scores: &mut [Panel<S>]) -> Panel<S> {
    let mut largest = [simd.splat_f32s(f32::NEG_INFINITY); VECTORS];
    for panel in scores.iter() {
        for (largest, &score) in largest.iter_mut().zip(panel) {
            *largest = simd.max_f32s(*largest, score);
        }
    }
    let mut totals = [simd.splat_f32s(0.0); VECTORS];
    for panel in scores {
        for vector in 0..VECTORS {
            panel[vector] = Math(simd).floored_exp(simd.sub_f32s(panel[vector], largest[vector]));
            totals[vector] = simd.add_f32s(totals[vector], panel[vector]);
        }
    }
    totals
}

#[inline(always)]
fn weigh<S: Simd, const GROUP: usize>(
    simd: S,
    weights: &[Panel<S>],
    totals: Panel<S>,
    (values, length): (&[[f32; GROUP]], usize),
    first_key: usize,
    results: &mut [Panel<S>],
) {
    let mut shares = totals;
    for share in &mut shares {
        *share = simd.div_f32s(simd.splat_f32s(1.0), *share);
    }
    for (results, values) in results.chunks_mut(GROUP).zip(values.chunks_exact(length)) {
        let mut sums = [[simd.splat_f32s(0.0); VECTORS]; GROUP];
        for (panel, &factors) in weights.iter().zip(&values[first_key..]) {
            update(simd, &mut sums, factors, panel);
        }
        for (index, sum) in sums.into_iter().enumerate() {
            if let Some(result) = results.get_mut(index) {
                for vector in 0..VECTORS {
                    result[vector] = simd.mul_f32s(sum[vector], shares[vector]);
                }
            }
        }
    }
}
