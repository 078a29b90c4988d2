//! Estimates the scores of a list's rows, and keeps each query's candidates.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use super::geometry::{Geometry, ROUNDING};
use super::list::{List, MIDDLE_CODE, Terms};
use super::{dot, over_lanes};
use crate::base::Metric;
use crate::base::aligned::LINE;
use crate::cpu::{CODE_GROUP, CODE_QUERIES, vectorized};

/// A row's score is taken to lie within this many standard deviations of its estimate. Among hundreds of rows that
/// nearly tie, the best estimates are the luckiest, so a smaller margin would lose the true best.
const MARGIN: f32 = 2.5;

#[derive(Clone, Copy)]
pub(super) struct Candidate {
    /// The bounds of its score.
    pub low: f32,
    pub high: f32,
    pub list: u32,
    pub row: u32,
}

impl Candidate {
    pub fn by_estimate(&self, other: &Self) -> Ordering {
        (self.low + self.high).total_cmp(&(other.low + other.high))
    }
}

/// The rows that may be among a query's first `k`.
pub(super) struct Shortlist {
    k: usize,
    /// How many candidates it keeps at least. It holds up to twice as many.
    room: usize,
    /// The `k` least upper bounds, as integers in the same order.
    highs: BinaryHeap<i32>,
    /// The greatest of those. No row with a higher score is needed.
    pub threshold: f32,
    pub candidates: Vec<Candidate>,
}

/// Between the bits of a float and an integer that sorts as the float does, in either direction.
pub(super) fn ordered(bits: i32) -> i32 {
    bits ^ (bits >> 31 & i32::MAX)
}

impl Shortlist {
    pub fn new(k: usize, spare: usize) -> Self {
        Self {
            k,
            room: k + spare,
            highs: BinaryHeap::new(),
            threshold: f32::INFINITY,
            candidates: Vec::new(),
        }
    }

    /// If too many rows are too alike to tell apart, some are passed to `overflow` at once.
    fn add(&mut self, candidate: Candidate, overflow: &mut impl FnMut(u32)) {
        if candidate.high < self.threshold {
            let high = ordered(candidate.high.to_bits() as i32);
            if self.highs.len() < self.k {
                self.highs.push(high);
            } else if let Some(mut greatest) = self.highs.peek_mut() {
                *greatest = high;
            }
            if let Some(&greatest) = self.highs.peek().filter(|_| self.highs.len() == self.k) {
                self.threshold = f32::from_bits(ordered(greatest) as u32);
            }
        }
        self.candidates.push(candidate);
        let room = self.room;
        if self.candidates.len() >= 2 * room {
            self.prune();
            if self.candidates.len() > room {
                self.candidates.select_nth_unstable_by(room, Candidate::by_estimate);
                self.candidates.drain(room..).for_each(|extra| overflow(extra.row));
            }
        }
    }

    pub fn most_bytes(&self) -> usize {
        self.k * size_of::<i32>() + (2 * self.room).next_power_of_two() * size_of::<Candidate>()
    }

    pub fn prune(&mut self) {
        self.candidates.retain(|candidate| candidate.low <= self.threshold);
    }
}

/// A score is `offset + weight * (base + by_term * term + by_product * scale * (product - middle))`.
#[derive(Clone, Copy, Default)]
struct Formula {
    offset: f32,
    base: f32,
    by_term: f32,
    by_product: f32,
    middle: f32,
    /// Turns a row's error into the margin of its score.
    by_error: f32,
}

/// One list, and how to treat its rows.
pub(super) struct Scan<'a, Allowed> {
    pub geometry: &'a Geometry,
    pub metric: Metric,
    pub number: usize,
    pub list: &'a List,
    /// Is added to each row's number.
    pub first_row: u32,
    pub is_allowed: Allowed,
}

impl<Allowed: Fn(u32) -> bool> Scan<'_, Allowed> {
    /// Offers the rows to the shortlist of each query.
    pub fn run(&self, queries: &mut [(&[f32], &mut Shortlist)], overflow: &mut impl FnMut(u32)) {
        let (width, groups) = (self.geometry.width(), self.list.terms.len());
        let (mut rest, mut bytes) = (vec![0.0; width], vec![0; CODE_QUERIES * width]);
        let mut products = vec![[0; CODE_GROUP]; CODE_QUERIES * groups];
        vectorized(
            #[inline(always)]
            || {
                for queries in queries.chunks_mut(CODE_QUERIES).filter(|_| groups > 0) {
                    let (mut formulas, mut rounded) =
                        ([Formula::default(); CODE_QUERIES], [&[][..]; CODE_QUERIES]);
                    for (at, ((query, _), bytes)) in
                        queries.iter().zip(bytes.chunks_exact_mut(width)).enumerate()
                    {
                        formulas[at] = self.round(query, &mut rest, bytes);
                        rounded[at] = bytes.as_chunks().0;
                    }
                    self.geometry.cpu.code_products(
                        self.list.codes(),
                        &rounded[..queries.len()],
                        &mut products,
                    );
                    for (((_, shortlist), formula), products) in
                        queries.iter_mut().zip(formulas).zip(products.chunks_exact(groups))
                    {
                        for (group, (terms, products)) in self.list.terms.iter().zip(products).enumerate() {
                            self.offer(group, terms, products, formula, shortlist, overflow);
                        }
                    }
                }
            },
        )
    }

    /// Rounds to `bytes` what is left of the query without its part along the centroid, whose products are known exactly.
    #[inline(always)]
    fn round(&self, query: &[f32], rest: &mut [f32], bytes: &mut [i8]) -> Formula {
        /// Adding this leaves the nearest integer in the low bits.
        const ROUND: f32 = 12_582_912.0;
        let (centroid, product, share) = match self.metric {
            Metric::L2 => (self.geometry.centroid(self.number), 0.0, 1.0),
            _ => {
                let centroid = self.geometry.absolute_centroid(self.number);
                let product = dot(query, centroid);
                (centroid, product, product / self.geometry.lengths[self.number].powi(2))
            }
        };
        let (mut squares, mut largest) = ([0.0; LINE], [0; LINE]);
        let parts = query.as_chunks::<LINE>().0.iter().zip(centroid.as_chunks::<LINE>().0);
        for (rest, (query, centroid)) in rest.as_chunks_mut::<LINE>().0.iter_mut().zip(parts) {
            let values: [f32; LINE] = std::array::from_fn(|lane| query[lane] - share * centroid[lane]);
            for lane in 0..LINE {
                squares[lane] += values[lane] * values[lane];
                largest[lane] = largest[lane].max(values[lane].abs().to_bits());
            }
            *rest = values;
        }
        let square = over_lanes(squares, |a, b| a + b);
        let (step, mut sum) = (f32::from_bits(over_lanes(largest, u32::max)).max(1e-30) / 127.0, 0);
        let factor = step.recip();
        for (byte, value) in bytes.iter_mut().zip(&*rest) {
            let rounded = (value * factor + ROUND).to_bits().wrapping_sub(ROUND.to_bits()) as i32;
            (*byte, sum) = (rounded as i8, rounded.wrapping_add(sum));
        }
        let (offset, base, by_term, by_product) = match self.metric {
            Metric::L2 => (0.0, square, 1.0, -2.0),
            Metric::Cosine => (2.0, -2.0 * product, -2.0 * share, -2.0),
            Metric::InnerProduct => (0.0, -product, -share, -1.0),
        };
        let (middle, by_error) = (MIDDLE_CODE * sum as f32, -by_product * MARGIN * square.sqrt());
        Formula { offset, base, by_term, by_product: by_product * step, middle, by_error }
    }

    #[inline(always)]
    fn offer(
        &self,
        group: usize,
        terms: &Terms,
        products: &[i32; CODE_GROUP],
        Formula { offset, base, by_term, by_product, middle, by_error }: Formula,
        shortlist: &mut Shortlist,
        overflow: &mut impl FnMut(u32),
    ) {
        let term = if self.metric == Metric::L2 { &terms.square } else { &terms.along };
        let weight = if self.metric == Metric::Cosine { &terms.inverse_length } else { &[1.0; CODE_GROUP] };
        let (mut lows, mut highs, threshold) = ([0.0; CODE_GROUP], [0.0; CODE_GROUP], shortlist.threshold);
        for lane in 0..CODE_GROUP {
            let estimate = by_product * terms.scale[lane] * (products[lane] as f32 - middle);
            let score = offset + weight[lane] * (base + by_term * term[lane] + estimate);
            let margin = weight[lane] * (by_error * terms.error[lane] + ROUNDING * base.abs());
            (lows[lane], highs[lane]) = (score - margin, score + margin);
        }
        let mut mask = lows
            .iter()
            .enumerate()
            .fold(0u32, |mask, (lane, &low)| mask | u32::from(low <= threshold) << lane);
        while mask != 0 {
            let lane = mask.trailing_zeros() as usize;
            mask &= mask - 1;
            let row = self.first_row + self.list.rows[group * CODE_GROUP + lane];
            if lows[lane] <= shortlist.threshold && (self.is_allowed)(row) {
                shortlist.add(
                    Candidate { low: lows[lane], high: highs[lane], list: self.number as u32, row },
                    overflow,
                );
            }
        }
    }
}
