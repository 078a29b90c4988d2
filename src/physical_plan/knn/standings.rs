//! What each query of a block has found in one group of rows. All the threads of a search share it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use datafusion_predict_runtime::search::Screen;
use parking_lot::Mutex;

use super::best::Best;
use super::roles::Roles;

/// Until a query has a cutoff, everything survives. So the first tiles are small.
const FIRST_TILE: usize = 12;

pub(super) struct Standings {
    queries: Box<[Standing]>,
    /// For the screen, which reads them all at once. They are the bits of f32.
    thresholds: Box<[AtomicU32]>,
    /// How many queries could still take a row at a NULL distance.
    wanting_nulls: AtomicUsize,
    pub rows_seen: AtomicUsize,
}

struct Standing {
    /// The bits of the [badness](Roles::badness) past which no row is needed. A stale one is only less strict.
    cutoff: AtomicU64,
    wants_nulls: AtomicBool,
    best: Mutex<Best>,
}

impl Standings {
    pub fn new(queries: usize, screen: Option<&Screen>, roles: &Roles) -> Self {
        let standing = |_| Standing {
            cutoff: AtomicU64::new(f64::INFINITY.to_bits()),
            wants_nulls: AtomicBool::new(true),
            best: Mutex::default(),
        };
        let standings = Self {
            queries: (0..queries).map(standing).collect(),
            thresholds: (0..screen.map_or(0, |_| queries))
                .map(|_| f32::NEG_INFINITY.to_bits().into())
                .collect(),
            wanting_nulls: queries.into(),
            rows_seen: 0.into(),
        };
        for query in 0..queries {
            standings.tighten(
                query,
                roles.cutoff.map(|own| roles.badness(own)),
                roles.null_rank.is_some(),
                screen,
                roles,
            );
        }
        standings
    }

    pub fn bytes(queries: usize) -> usize {
        /// Its entry among a block's groups, and three allocations.
        const OWN: usize = 160;
        OWN + queries * (size_of::<Standing>() + size_of::<AtomicU32>())
    }

    pub fn best(&self, query: usize) -> &Mutex<Best> {
        &self.queries[query].best
    }

    pub fn all_best(&mut self) -> impl Iterator<Item = &mut Best> {
        self.queries.iter_mut().map(|own| own.best.get_mut())
    }

    /// Gives a test of whether `query` could need a row at some distance, as things stand. NaN stands for NULL.
    pub fn test(&self, query: usize, roles: &Roles) -> impl Fn(f64) -> bool + use<> {
        let (own, sign) = (&self.queries[query], roles.badness(1.0));
        let (cutoff, wants_nulls) = (f64::from_bits(own.cutoff.load(Relaxed)), own.wants_nulls.load(Relaxed));
        move |distance| (sign * distance <= cutoff) | (wants_nulls & distance.is_nan())
    }

    /// The most rows that should be screened against the cutoffs as they are.
    pub fn next_tile_rows(&self) -> usize {
        self.rows_seen.load(Relaxed).max(FIRST_TILE)
    }

    pub fn wants_nulls(&self) -> bool {
        self.wanting_nulls.load(Relaxed) > 0
    }

    pub fn read_thresholds(&self, thresholds: &mut Vec<f32>) {
        thresholds.clear();
        thresholds.extend(self.thresholds.iter().map(|bits| f32::from_bits(bits.load(Relaxed))));
    }

    /// From now on, `query` needs no row that is worse than `cutoff`. A query that needed one match gives minus infinity once it has that.
    pub fn tighten(
        &self,
        query: usize,
        cutoff: Option<f64>,
        wants_nulls: bool,
        screen: Option<&Screen>,
        roles: &Roles,
    ) {
        let own = &self.queries[query];
        let stops_wanting =
            !wants_nulls && own.wants_nulls.load(Relaxed) && own.wants_nulls.swap(false, Relaxed);
        if stops_wanting {
            self.wanting_nulls.fetch_sub(1, Relaxed);
        }
        let cutoff = cutoff.filter(|&cutoff| cutoff < f64::from_bits(own.cutoff.load(Relaxed)));
        if let Some(cutoff) = cutoff {
            own.cutoff.store(cutoff.to_bits(), Relaxed);
        }
        let threshold = screen.and_then(|screen| match cutoff {
            _ if screen.is_undefined(query) => stops_wanting.then_some(f32::INFINITY),
            Some(f64::NEG_INFINITY) if roles.needs_one_match() && !wants_nulls => Some(f32::INFINITY),
            _ => cutoff.map(|cutoff| screen.threshold(query, roles.badness(cutoff))),
        });
        if let Some(threshold) = threshold {
            self.thresholds[query].store(threshold.to_bits(), Relaxed);
        }
    }
}
