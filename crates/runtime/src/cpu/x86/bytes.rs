//! The sums of a distance between vectors of bytes, in integers.

use std::arch::x86_64::*;

use crate::base::Metric;
use crate::cpu::isa::{Isa, LEVEL_1, prefetch};

/// In wider vectors, a sum could overflow 32 bits.
const MOST_WIDTH: usize = 1 << 15;
/// Rows that are summed side by side, and how far ahead each is asked for, as in the kernel for floats.
const STREAMS: usize = 4;
const AHEAD_BYTES: usize = 2048;

/// Writes each row's main sum with `query`, and for a cosine both squared norms. Returns `false`, having done nothing,
/// unless the query's values are bytes too and the processor has a kernel for its width.
pub(in crate::cpu) fn sum_bytes(
    isa: Isa,
    metric: Metric,
    rows: &[i8],
    query: &[f32],
    mains: &mut [f64],
    norms: &mut [[f64; 2]],
) -> bool {
    let lanes = if isa.avx512().is_some() { 32 } else { 16 };
    let are_bytes = query.iter().fold(true, |all, &value| all & (f32::from(value as i8) == value));
    if !are_bytes || isa.avx2().is_none() || !(lanes..=MOST_WIDTH).contains(&query.len()) {
        return false;
    }
    let query = Vec::from_iter(query.iter().map(|&value| value as i16));
    let norm = query.iter().map(|&value| i32::from(value).pow(2)).sum::<i32>();
    norms.iter_mut().for_each(|norms| norms[1] = norm.into());
    let kernel = match (lanes, metric) {
        (32, Metric::L2) => on_avx512::<true, false>,
        (32, Metric::Cosine) => on_avx512::<false, true>,
        (32, Metric::InnerProduct) => on_avx512::<false, false>,
        (_, Metric::L2) => on_avx2::<true, false>,
        (_, Metric::Cosine) => on_avx2::<false, true>,
        (_, Metric::InnerProduct) => on_avx2::<false, false>,
    };
    // SAFETY: `isa` has proved the instructions for these lanes.
    unsafe { kernel(rows, &query, mains, norms) };
    true
}

macro_rules! kernel {
    ($name:ident, $features:literal, $lanes:literal, [$widen:ident, $and:ident, $sub:ident, $products:ident, $add:ident], $halves:expr) => {
        /// Sums the squares of the `DIFFERENCES` or else the products, and with `NORMS` the squares of each row too.
        #[target_feature(enable = $features)]
        fn $name<const DIFFERENCES: bool, const NORMS: bool>(
            rows: &[i8],
            query: &[i16],
            mains: &mut [f64],
            norms: &mut [[f64; 2]],
        ) {
            let (width, count) = (query.len(), mains.len());
            assert!(width >= $lanes && rows.len() == count * width);
            // The last vector overlaps the one before it, and the mask keeps only its new lanes.
            let mask = bytemuck::cast(std::array::from_fn::<i16, $lanes, _>(|lane| {
                -i16::from(lane >= $lanes - width % $lanes)
            }));
            let last =
                $and(bytemuck::pod_read_unaligned(bytemuck::cast_slice(&query[width - $lanes..])), mask);
            let spacing = count.div_ceil(STREAMS);
            for first in 0..spacing {
                let row = |stream: usize| (first + stream * spacing).min(count - 1);
                let starts = [0, 1, 2, 3].map(|stream| rows.as_ptr().wrapping_add(row(stream) * width));
                let mut sums = [[bytemuck::Zeroable::zeroed(); STREAMS]; 2];
                macro_rules! visit {
                    ($at:expr, $query:expr, $kept:expr) => {
                        for stream in 0..STREAMS {
                            prefetch::<LEVEL_1>(starts[stream].wrapping_add($at + AHEAD_BYTES));
                            // SAFETY: by the assertion, the row has a whole vector from there on.
                            let own = $kept($widen(unsafe {
                                std::ptr::read_unaligned(starts[stream].add($at).cast())
                            }));
                            let (a, b) = if DIFFERENCES {
                                ($sub(own, $query), $sub(own, $query))
                            } else {
                                (own, $query)
                            };
                            sums[0][stream] = $add(sums[0][stream], $products(a, b));
                            if NORMS {
                                sums[1][stream] = $add(sums[1][stream], $products(own, own));
                            }
                        }
                    };
                }
                for (position, &query) in query.as_chunks::<$lanes>().0.iter().enumerate() {
                    visit!(position * $lanes, bytemuck::cast(query), std::convert::identity);
                }
                if width % $lanes > 0 {
                    visit!(width - $lanes, last, |own| $and(own, mask));
                }
                let halves = $halves;
                let of = |kind: usize| {
                    totals([
                        halves(sums[kind][0]),
                        halves(sums[kind][1]),
                        halves(sums[kind][2]),
                        halves(sums[kind][3]),
                    ])
                };
                let (main, norm) = (of(0), if NORMS { of(1) } else { [0.0; STREAMS] });
                for stream in 0..STREAMS {
                    mains[row(stream)] = main[stream];
                    if NORMS {
                        norms[row(stream)][0] = norm[stream];
                    }
                }
            }
        }
    };
}

kernel!(
    on_avx512,
    "avx512f,avx512bw",
    32,
    [_mm512_cvtepi8_epi16, _mm512_and_si512, _mm512_sub_epi16, _mm512_madd_epi16, _mm512_add_epi32],
    |sums| _mm256_add_epi32(_mm512_castsi512_si256(sums), _mm512_extracti64x4_epi64::<1>(sums))
);
kernel!(
    on_avx2,
    "avx2",
    16,
    [_mm256_cvtepi8_epi16, _mm256_and_si256, _mm256_sub_epi16, _mm256_madd_epi16, _mm256_add_epi32],
    |sums| sums
);

/// The sum of the lanes of each vector.
#[inline]
#[target_feature(enable = "avx2")]
fn totals([a, b, c, d]: [__m256i; STREAMS]) -> [f64; STREAMS] {
    let sums = _mm256_hadd_epi32(_mm256_hadd_epi32(a, b), _mm256_hadd_epi32(c, d));
    bytemuck::cast(_mm256_cvtepi32_pd(_mm_add_epi32(
        _mm256_castsi256_si128(sums),
        _mm256_extracti128_si256::<1>(sums),
    )))
}
