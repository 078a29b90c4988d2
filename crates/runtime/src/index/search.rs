//! Chooses the lists that some queries scan, in waves, so that each list is read once for all the queries of a wave.

use std::sync::Arc;

use super::calibration::effort;
use super::format::Segment;
use super::list::List;
use super::route::Route;
use super::scan::{Scan, Shortlist};
use super::{has_usual_length, length_of};
use crate::base::Metric;
use crate::cpu::vectorized;

/// The lists that a query scans in the first wave, and how many times as many each later wave allows.
const FIRST_WAVE: usize = 4;
const WAVE_GROWTH: usize = 8;
/// How many candidates a query holds beside the best `k`.
const SPARE_CANDIDATES: usize = 200;
/// It takes in every list, and still leaves them in a useful order.
const MOST_EFFORT: f32 = 1e6;

/// What a search looks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target {
    /// For the inner product, the nearest rows are those with the largest.
    pub metric: Metric,
    /// How many of the nearest rows. It is at least 1.
    pub k: usize,
    /// The share of them to find.
    pub recall: f64,
}

/// A list, and the queries that are to scan it.
pub struct Probe {
    /// Its segment's position among those of the search.
    pub segment: usize,
    /// Its number in that segment.
    pub list: usize,
    queries: Vec<u32>,
}

impl Probe {
    /// How many queries scan it.
    pub fn queries(&self) -> usize {
        self.queries.len()
    }
}

/// How far a query's candidates reach.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// They are the rows up to this distance, or down to this inner product.
    To(f64),
    /// Every distance to the query is NULL, so it has none.
    Undefined,
    /// It needs every row: the lists have fewer than `k` for it, or it has another width or an extreme length.
    Unknown,
}

struct Seeker {
    length: f64,
    /// For each segment.
    routes: Vec<Route>,
    shortlist: Shortlist,
}

/// A search of some segments by some queries. It numbers the rows of the segments one after another.
pub struct IndexSearch {
    metric: Metric,
    /// Each with its first row and its first list.
    segments: Vec<(Arc<Segment>, u32, usize)>,
    lists: usize,
    seekers: Vec<Result<Seeker, Reach>>,
    wave: usize,
}

impl IndexSearch {
    /// The segments have vectors, and at most `u32::MAX` rows together. `None` stands for a query that is NULL or has a NULL.
    pub fn new(segments: &[Arc<Segment>], target: Target, queries: &[Option<&[f64]>]) -> Self {
        let Target { metric, k, recall } = target;
        let seeker = |query: &Option<&[f64]>| {
            let query = query.ok_or(Reach::Undefined)?;
            let (length, is_zero) = (length_of(query), query.iter().all(|&value| value == 0.0));
            match metric {
                _ if segments.iter().any(|own| own.width() != Some(query.len())) => Err(Reach::Unknown),
                _ if length.is_nan() => Err(Reach::Undefined),
                Metric::Cosine if is_zero => Err(Reach::Undefined),
                _ if has_usual_length(length) || (is_zero && metric == Metric::L2) => {
                    Ok(Seeker { length, routes: Vec::new(), shortlist: Shortlist::new(k, SPARE_CANDIDATES) })
                }
                _ => Err(Reach::Unknown),
            }
        };
        let mut seekers = Vec::from_iter(queries.iter().map(seeker));
        let vectors = Vec::from_iter(
            queries.iter().zip(&seekers).filter_map(|(query, own)| query.filter(|_| own.is_ok())),
        );
        let all_rows: u64 = segments.iter().map(|own| u64::from(own.rows())).sum();
        let (mut placed, mut rows, mut lists) = (Vec::new(), 0, 0);
        for segment in segments {
            placed.push((Arc::clone(segment), rows, lists));
            // A segment has only its share of the nearest rows.
            let own_k = (k as f64 * f64::from(segment.rows()) / all_rows as f64).round() as usize;
            let (geometry, effort) = (&segment.geometry, effort(&segment.efforts, metric, own_k, recall));
            let (effort, mut searching) = (effort.min(MOST_EFFORT), seekers.iter_mut().flatten());
            vectorized(
                #[inline(always)]
                || {
                    let (queries, width) = (geometry.queries(metric, &vectors), geometry.width());
                    geometry.for_each_prospects(
                        metric,
                        &queries,
                        &segment.spreads,
                        #[inline(always)]
                        |position, prospects| {
                            let Some(seeker) = searching.next() else { return };
                            seeker.routes.push(Route::new(
                                queries[position * width..][..width].to_vec(),
                                prospects,
                                effort,
                            ));
                        },
                    );
                },
            );
            (rows, lists) = (rows + segment.rows(), lists + geometry.lists());
        }
        Self { metric, segments: placed, lists, seekers, wave: FIRST_WAVE }
    }

    /// The most memory that a search takes for each query.
    pub fn query_bytes(segments: &[Arc<Segment>], k: usize) -> usize {
        let of_segment = |own: &Arc<Segment>| 4 * own.geometry.width() + 16 * own.geometry.lists();
        Shortlist::new(k, SPARE_CANDIDATES).most_bytes() + segments.iter().map(of_segment).sum::<usize>()
    }

    /// The lists to [scan](Self::scan) next. The search is over when there are none.
    pub fn next_wave(&mut self) -> Vec<Probe> {
        let mut wanted = vec![Vec::new(); self.lists];
        // A wave may pass only lists that are not worth scanning.
        while wanted.iter().all(Vec::is_empty)
            && self.seekers.iter().flatten().flat_map(|own| &own.routes).any(|route| !route.has_ended())
        {
            for (number, seeker) in (0..).zip(&mut self.seekers) {
                let Ok(Seeker { routes, shortlist, .. }) = seeker else { continue };
                for (route, (segment, _, first)) in routes.iter_mut().zip(&self.segments) {
                    let discounts = &segment.geometry.discounts;
                    vectorized(
                        #[inline(always)]
                        || {
                            route.advance(self.wave, shortlist.threshold, discounts, |list| {
                                wanted[first + list].push(number)
                            })
                        },
                    );
                }
            }
            self.wave = self.wave.saturating_mul(WAVE_GROWTH);
        }
        let probes = wanted.into_iter().enumerate().filter(|(_, queries)| !queries.is_empty());
        let probe = |(list, queries)| {
            let segment = self.segments.partition_point(|own| own.2 <= list) - 1;
            Probe { segment, list: list - self.segments[segment].2, queries }
        };
        probes.map(probe).collect()
    }

    /// Offers the rows of a probe's `list` that are allowed to its queries. It may pass some candidates to `found` now.
    pub fn scan(
        &mut self,
        probe: &Probe,
        list: &List,
        is_allowed: impl Fn(u32) -> bool,
        found: &mut impl FnMut(u32),
    ) {
        let (mut seekers, mut next) = (self.seekers.iter_mut(), 0);
        let mut queries = Vec::from_iter(probe.queries.iter().filter_map(|&number| {
            let seeker =
                seekers.nth((number - std::mem::replace(&mut next, number + 1)) as usize)?.as_mut().ok()?;
            Some((&seeker.routes[probe.segment].query[..], &mut seeker.shortlist))
        }));
        let (segment, first_row, _) = &self.segments[probe.segment];
        let (geometry, metric, first_row) = (&segment.geometry, self.metric, *first_row);
        Scan { geometry, metric, number: probe.list, list, first_row, is_allowed }.run(&mut queries, found);
    }

    /// Passes every candidate to `found`, and gives each query's reach.
    pub fn finish(self, found: &mut impl FnMut(u32)) -> Vec<Reach> {
        let mut reach = |Seeker { length, mut shortlist, .. }| {
            shortlist.prune();
            shortlist.candidates.iter().for_each(|candidate| found(candidate.row));
            let score = f64::from(shortlist.threshold);
            match self.metric {
                _ if score.is_infinite() => Reach::Unknown,
                Metric::L2 => Reach::To(score.max(0.0).sqrt()),
                Metric::Cosine => Reach::To(score.max(0.0) / 2.0),
                Metric::InnerProduct => Reach::To(-score * length),
            }
        };
        self.seekers.into_iter().map(|seeker| seeker.map_or_else(|own| own, &mut reach)).collect()
    }
}
