//! A query's way through the lists of one segment, from the nearest on.

use super::geometry::Prospects;
use super::scan::ordered;
use crate::base::aligned::LINE;

pub(super) struct Route {
    /// As the segment's geometry has it.
    pub query: Vec<f32>,
    prospects: Prospects,
    effort: f32,
    /// The lists that come next, with the nearest last. Each has its mean score in the high half, and its number in the low.
    ahead: Vec<i64>,
    /// Every list with a mean score up to this one is ahead, or has been passed or ruled out.
    horizon: f32,
    /// How many lists it has passed.
    rank: usize,
}

impl Route {
    pub fn new(query: Vec<f32>, prospects: Prospects, effort: f32) -> Self {
        Self { query, prospects, effort, ahead: Vec::new(), horizon: f32::NEG_INFINITY, rank: 0 }
    }

    pub fn has_ended(&self) -> bool {
        self.ahead.is_empty() && self.horizon == f32::INFINITY
    }

    /// Passes up to `count` lists, and calls `scan` with each that could have a row below `threshold`.
    #[inline(always)]
    pub fn advance(&mut self, count: usize, threshold: f32, discounts: &[f32], mut scan: impl FnMut(usize)) {
        if self.ahead.is_empty() && !self.has_ended() {
            // Sorting every list would take longer than scanning those that count. The first few give a threshold, which
            // rules out most of the others.
            let horizon =
                if self.horizon == f32::NEG_INFINITY { self.near_horizon(count) } else { f32::INFINITY };
            self.look_ahead(horizon, threshold, discounts.get(self.rank).unwrap_or(&0.0) * self.effort);
        }
        for key in self.ahead.drain(self.ahead.len().saturating_sub(count)..).rev() {
            let (list, effort) = (key as u32 as usize, discounts[self.rank] * self.effort);
            if self.prospects.means[list] - effort * self.prospects.gains[list] <= threshold {
                scan(list);
            }
            self.rank += 1;
        }
    }

    /// A mean score that about `count` lists reach.
    #[inline(always)]
    fn near_horizon(&self, count: usize) -> f32 {
        let mut least = [f32::INFINITY; LINE];
        for means in self.prospects.means.as_chunks::<LINE>().0 {
            least =
                std::array::from_fn(|lane| if means[lane] < least[lane] { means[lane] } else { least[lane] });
        }
        least.sort_unstable_by(f32::total_cmp);
        least[count.min(LINE) - 1].max(f32::MIN)
    }

    #[inline(always)]
    fn look_ahead(&mut self, horizon: f32, threshold: f32, effort: f32) {
        let (Prospects { means, gains }, passed) = (&self.prospects, self.horizon);
        for (first, (means, gains)) in (0..).step_by(32).zip(means.chunks(32).zip(gains.chunks(32))) {
            let mut mask = means.iter().zip(gains).enumerate().fold(0u32, |mask, (bit, (&mean, gain))| {
                mask | u32::from((passed < mean) & (mean <= horizon) & (mean - effort * gain <= threshold))
                    << bit
            });
            while mask != 0 {
                let at = mask.trailing_zeros() as usize;
                self.ahead.push(i64::from(!ordered(means[at].to_bits() as i32)) << 32 | (first + at) as i64);
                mask &= mask - 1;
            }
        }
        self.ahead.sort_unstable();
        self.horizon = horizon;
    }
}
