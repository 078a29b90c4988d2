//! Measures how much effort a search needs for a recall.
//!
//! A search scans a list if the list's [prospect](super::geometry::Prospects), at that effort, beats the query's `k`-th best score.
//! So a query that is far from the rows, or whose filter rejects most of them, scans more lists by itself. Here, trial
//! queries scan every list, which shows the effort that each of their neighbours would have needed.

use super::encoder::Encoder;
use super::geometry::{Geometry, Spreads};
use super::list::List;
use super::scan::{Candidate, Scan, Shortlist};
use super::{has_usual_length, in_parallel, length_of, random};
use crate::base::Metric;

/// The values of `k` that are measured.
const COUNTS: [usize; 5] = [1, 3, 10, 30, 100];
/// The recalls that are measured. A higher one scans every list.
const RECALLS: [f64; 11] = [0.5, 0.7, 0.8, 0.85, 0.9, 0.925, 0.95, 0.97, 0.98, 0.99, 0.995];
/// The efforts of a segment: for each measure, each count and each recall.
pub(super) const EFFORTS: usize = Metric::ALL.len() * COUNTS.len() * RECALLS.len();

/// The effort at which a search for the `k` nearest finds `recall` of them.
pub(super) fn effort(efforts: &[f32], metric: Metric, k: usize, recall: f64) -> f32 {
    let Some(above) = RECALLS.iter().position(|&own| own >= recall) else { return f32::INFINITY };
    let below = above.saturating_sub(1);
    let share = if above == 0 { 1.0 } else { (recall - RECALLS[below]) / (RECALLS[above] - RECALLS[below]) };
    let of_metric = Metric::ALL.iter().take_while(|&&own| own != metric).count();
    let counts =
        efforts.as_chunks::<{ RECALLS.len() }>().0.iter().skip(of_metric * COUNTS.len()).take(COUNTS.len());
    // The larger counts count too: where rows have copies, a trial query's first neighbours are too easy to find.
    let needed = counts.skip(COUNTS.partition_point(|&count| count <= k).saturating_sub(1));
    needed.map(|own| own[below] * (1.0 - share as f32) + own[above] * share as f32).fold(0.0, f32::max)
}

/// What a trial query is. The effort must be enough for each kind.
#[derive(Clone, Copy)]
enum Kind {
    /// A row that took no part in training.
    Row,
    /// These two stand for queries unlike any row: a point midway between two rows, and a row with random signs.
    Between,
    Scrambled,
}

pub(super) struct Calibration {
    /// Each query's kind, and the rows that it was made from, which do not count as its neighbours.
    sources: Vec<(Kind, [u32; 2])>,
    /// For each measure: the queries, and what each has found.
    trials: [(Vec<f32>, Vec<Shortlist>); 3],
}

impl Calibration {
    pub fn new(Encoder { geometry, held_out }: &Encoder) -> Self {
        let mut all =
            Vec::from_iter(held_out.iter().map(|(row, vector)| ((Kind::Row, [*row; 2]), vector.clone())));
        for [(a, from), (b, to)] in held_out.as_chunks().0 {
            let between = from.iter().zip(to).map(|(from, to)| from.midpoint(*to));
            let signed = |(at, &value): (u64, &f64)| {
                if random(u64::from(*a) << 32 | at) & 1 == 0 { value } else { -value }
            };
            all.push(((Kind::Between, [*a, *b]), between.collect()));
            all.push(((Kind::Scrambled, [*a; 2]), (0..).zip(from).map(signed).collect()));
        }
        all.retain(|own| has_usual_length(length_of(&own.1)));
        let vectors = Vec::from_iter(all.iter().map(|own| &own.1[..]));
        let shortlists = || all.iter().map(|_| Shortlist::new(COUNTS[COUNTS.len() - 1] + 2, 0)).collect();
        let trials = Metric::ALL.map(|metric| (geometry.queries(metric, &vectors), shortlists()));
        Self { sources: all.iter().map(|own| own.0).collect(), trials }
    }

    /// The most memory that it holds.
    pub fn bytes(&self) -> usize {
        let shortlists = self.trials.iter().flat_map(|own| &own.1).map(Shortlist::most_bytes);
        self.trials.iter().map(|own| size_of_val(&own.0[..])).chain(shortlists).sum()
    }

    /// Shows every query the rows of some lists, each with its number.
    pub fn scan(&mut self, geometry: &Geometry, lists: &[(usize, List)], threads: usize) {
        for (metric, (queries, shortlists)) in Metric::ALL.into_iter().zip(&mut self.trials) {
            let (share, width) = (shortlists.len().div_ceil(threads).max(1), geometry.width());
            in_parallel(
                queries.chunks(share * width).zip(shortlists.chunks_mut(share)),
                |(queries, shortlists)| {
                    let mut queries = Vec::from_iter(queries.chunks_exact(width).zip(shortlists));
                    for (number, list) in lists {
                        let scan = Scan {
                            geometry,
                            metric,
                            number: *number,
                            list,
                            first_row: 0,
                            is_allowed: |_| true,
                        };
                        scan.run(&mut queries, &mut |_| {});
                    }
                },
            );
        }
    }

    /// The [`EFFORTS`].
    pub fn finish(self, geometry: &Geometry, spreads: &Spreads) -> Vec<f32> {
        let mut efforts = Vec::with_capacity(EFFORTS);
        for (metric, (queries, mut shortlists)) in Metric::ALL.into_iter().zip(self.trials) {
            // For each count and each kind of query, the effort that each neighbour needs.
            let mut needs: [[Vec<f32>; 3]; COUNTS.len()] = Default::default();
            geometry.for_each_prospects(metric, &queries, spreads, |query, prospects| {
                let ((kind, sources), nearest) = (self.sources[query], &mut shortlists[query].candidates);
                nearest.retain(|own| !sources.contains(&own.row));
                nearest.sort_unstable_by(Candidate::by_estimate);
                let mut thresholds = Vec::from_iter(nearest.iter().map(|own| own.high));
                thresholds.sort_unstable_by(f32::total_cmp);
                let need = |neighbour: &Candidate| {
                    let (mean, gain) =
                        (prospects.means[neighbour.list as usize], prospects.gains[neighbour.list as usize]);
                    (
                        mean,
                        gain * geometry.discounts
                            [prospects.means.iter().filter(|&&other| other < mean).count()],
                    )
                };
                let lists = Vec::from_iter(nearest.iter().take(COUNTS[COUNTS.len() - 1]).map(need));
                for (needs, lists) in needs.iter_mut().zip(COUNTS.iter().map_while(|&k| lists.get(..k))) {
                    let (threshold, of_kind) = (thresholds[lists.len() - 1], &mut needs[kind as usize]);
                    of_kind.extend(
                        lists.iter().map(|(mean, gain)| ((mean - threshold) / gain).clamp(0.0, f32::MAX)),
                    );
                }
            });
            for (k, mut kinds) in COUNTS.into_iter().zip(needs) {
                kinds.iter_mut().for_each(|needs| needs.sort_unstable_by(f32::total_cmp));
                efforts.extend(
                    RECALLS.map(|recall| {
                        kinds.iter().map(|needs| quantile(needs, k, recall)).fold(0.0, f32::max)
                    }),
                );
            }
        }
        efforts
    }
}

/// What is enough for `recall` of the sorted `needs`, with one standard error to spare. Each query gave `k` of them.
fn quantile(needs: &[f32], k: usize, recall: f64) -> f32 {
    // The neighbours of one query are not independent.
    let independent = needs.len() as f64 / (k as f64).sqrt();
    let share = recall + (recall * (1.0 - recall) / independent).sqrt();
    needs.get((share * needs.len() as f64) as usize).copied().filter(|own| !own.is_nan()).unwrap_or(f32::MAX)
}
