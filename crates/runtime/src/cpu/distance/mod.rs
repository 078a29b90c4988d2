//! Distances between the rows of two matrices.
//!
//! Sums are formed in f64 for f64, and otherwise in f32, from differences for L2 so that nothing cancels. Those of long
//! vectors are finished in f64, which keeps the sums of bytes exact. A row whose sum overflowed or may have underflowed
//! is done again in f64, with its values scaled towards 1.

mod numbers;

use std::ptr;
use std::slice::from_raw_parts;

use bytemuck::Zeroable;
use pulp::{Simd, WithSimd};

pub use self::numbers::{AsDouble, Float, Stored};
use super::Cpu;
use super::isa::{Isa, LEVEL_1, prefetch};
use super::tail::Tail;
use crate::base::{Metric, Result, SMALLEST_TRUSTED_SUM, bail};

/// Rows that are summed side by side. They are taken far apart, because one core reads memory faster from
/// several streams than from one.
const STREAMS: usize = 4;
/// How far ahead each stream of the left side is asked for. The processor's own prefetching stops at each page.
const AHEAD_BYTES: usize = 2048;
/// An f32 holds the sum of this many products of bytes exactly, and one more.
const EXACT_TERMS: usize = 256;

/// One side of a comparison.
#[derive(Clone, Copy, Debug)]
pub enum Vectors<'a, T> {
    /// One vector for each row, one after another.
    Each(&'a [T]),
    /// One vector for every row.
    Same(&'a [T]),
    /// One vector for each row, which starts at that row's position among the values.
    At(&'a [T], &'a [usize]),
}

impl<'a, T> Vectors<'a, T> {
    fn fits(&self, rows: usize, width: usize) -> bool {
        match *self {
            Self::Each(values) => Some(values.len()) == rows.checked_mul(width),
            Self::Same(values) => values.len() == width,
            Self::At(values, starts) => {
                let last = values.len().checked_sub(width);
                starts.len() == rows && starts.iter().max().copied() <= last
            }
        }
    }

    /// Where a row starts. It has `width` values if the vectors [fit](Self::fits) and it is one of theirs.
    #[inline(always)]
    fn start(&self, row: usize, width: usize) -> *const T {
        match *self {
            Self::Each(values) => values.as_ptr().wrapping_add(row * width),
            Self::Same(values) => values.as_ptr(),
            Self::At(values, starts) => values.as_ptr().wrapping_add(starts[row]),
        }
    }

    #[inline(always)]
    fn row(&self, row: usize, width: usize) -> &'a [T] {
        match *self {
            Self::Each(values) => &values[row * width..][..width],
            Self::Same(values) => &values[..width],
            Self::At(values, starts) => &values[starts[row]..][..width],
        }
    }
}

impl Cpu {
    /// Fills `output` with one distance for each row, and calls `undefined` with each row that has none: one
    /// whose result is not a number, and the cosine distance to a zero vector.
    ///
    /// The left side is the one that is fetched ahead. Widening it first would give the same results.
    pub fn distances<T: Stored>(
        &self,
        metric: Metric,
        (left, right): (Vectors<T>, Vectors<T::Wide>),
        width: usize,
        output: &mut [f64],
        undefined: &mut dyn FnMut(usize),
    ) -> Result<()> {
        let rows = output.len();
        if !left.fits(rows, width) || !right.fits(rows, width) {
            bail!(Input, "the operands of a distance are not {rows} vectors of {width} values");
        }
        T::run(self, Distances { metric, left, right, width, output, undefined });
        Ok(())
    }
}

/// The operands of the kernel.
pub struct Distances<'a, T: Stored> {
    metric: Metric,
    left: Vectors<'a, T>,
    right: Vectors<'a, T::Wide>,
    width: usize,
    output: &'a mut [f64],
    undefined: &'a mut dyn FnMut(usize),
}

impl<T: Stored> WithSimd for Distances<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let (sides, width) = ((self.left, self.right), self.width);
        let mut norms = self.room_for_norms();
        // Each arm is compiled with its metric as a constant.
        match (self.metric, self.right) {
            (Metric::L2, _) => sum_rows::<T, S, 1>(simd, Metric::L2, sides, width, self.output, &mut norms),
            (Metric::InnerProduct, _) => {
                sum_rows::<T, S, 1>(simd, Metric::InnerProduct, sides, width, self.output, &mut norms)
            }
            (Metric::Cosine, Vectors::Same(_)) => {
                let mut norm = [0.0];
                sum_rows::<T::Wide, S, 1>(
                    simd,
                    Metric::InnerProduct,
                    (self.right, self.right),
                    width,
                    &mut norm,
                    &mut [],
                );
                norms.iter_mut().for_each(|norms| norms[1] = norm[0]);
                sum_rows::<T, S, 2>(simd, Metric::Cosine, sides, width, self.output, &mut norms);
            }
            (Metric::Cosine, _) => {
                sum_rows::<T, S, 3>(simd, Metric::Cosine, sides, width, self.output, &mut norms)
            }
        }
        self.finish_rows(simd, &norms);
    }
}

impl<T: Stored<Wide = F>, F: Float> Distances<'_, T> {
    /// For the squared norms of both sides of each row, if the metric has them.
    fn room_for_norms(&self) -> Vec<[f64; 2]> {
        vec![[0.0; 2]; if self.metric == Metric::Cosine { self.output.len() } else { 0 }]
    }

    /// Turns the main sums in `output` into distances.
    #[inline(always)]
    fn finish_rows<S: Simd>(&mut self, simd: S, norms: &[[f64; 2]]) {
        let (metric, width, tail) = (self.metric, self.width, Tail::<S>::new::<F>(self.width));
        let trusts_cosine =
            |main: f64, [left, right]: [f64; 2]| main.is_finite() & F::trusts(left) & F::trusts(right);
        // A few rows at a time, with no branch unless one of them is not trusted.
        for (first, sums) in (0..).step_by(64).zip(self.output.chunks_mut(64)) {
            let norms = norms.get(first..).unwrap_or_default();
            let are_trusted = match metric {
                Metric::Cosine => {
                    sums.iter().zip(norms).fold(true, |all, (&main, &norms)| all & trusts_cosine(main, norms))
                }
                _ => sums.iter().fold(true, |all, &main| all & F::trusts(main)),
            };
            match (are_trusted, metric) {
                (true, Metric::InnerProduct) => {}
                (true, Metric::L2) => {
                    for sum in sums {
                        *sum = sum.sqrt();
                    }
                }
                (true, Metric::Cosine) => {
                    for (sum, &[left, right]) in sums.iter_mut().zip(norms) {
                        *sum = finish(Metric::Cosine, [*sum, left, right]);
                    }
                }
                (false, _) => {
                    for (index, sum) in sums.iter_mut().enumerate() {
                        let [left, right] = norms.get(index).copied().unwrap_or_default();
                        let pair =
                            (self.left.row(first + index, width), self.right.row(first + index, width));
                        let is_trusted = match metric {
                            Metric::L2 => F::trusts(*sum),
                            Metric::Cosine => trusts_cosine(*sum, [left, right]),
                            // Sparse vectors often give 0. What underflows in f64 is lost in any case.
                            Metric::InnerProduct => {
                                let is_f64 = size_of::<F>() == size_of::<f64>();
                                F::trusts(*sum)
                                    || (sum.is_finite() && (is_f64 || !underflows(simd, &tail, pair)))
                            }
                        };
                        *sum = if is_trusted {
                            finish(metric, [*sum, left, right])
                        } else {
                            scaled(metric, pair)
                        };
                        if sum.is_nan() {
                            (self.undefined)(first + index);
                            *sum = 0.0;
                        }
                    }
                }
            }
        }
    }
}

impl Distances<'_, i8> {
    /// Sums in integers, which is faster and as exact, if every row is compared with one vector of bytes.
    fn run_on_bytes(mut self, isa: Isa) {
        #[cfg(target_arch = "x86_64")]
        if let (Vectors::Each(rows), Vectors::Same(query)) = (self.left, self.right) {
            let mut norms = self.room_for_norms();
            if super::x86::sum_bytes(isa, self.metric, rows, query, self.output, &mut norms) {
                return isa.run(Finish(&mut self, &norms));
            }
        }
        isa.run(self);
    }
}

#[cfg(target_arch = "x86_64")]
struct Finish<'a, 'b>(&'a mut Distances<'b, i8>, &'a [[f64; 2]]);

#[cfg(target_arch = "x86_64")]
impl WithSimd for Finish<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        self.0.finish_rows(simd, self.1);
    }
}

/// Writes each row's main sum, and the first `KINDS - 1` of its squared norms. The sides fit the rows.
#[inline(always)]
fn sum_rows<T: Stored, S: Simd, const KINDS: usize>(
    simd: S,
    metric: Metric,
    (left, right): (Vectors<T>, Vectors<T::Wide>),
    width: usize,
    mains: &mut [f64],
    norms: &mut [[f64; 2]],
) {
    let lanes = size_of::<<T::Wide as Float>::Vector<S>>() / size_of::<T::Wide>();
    let (whole, count, tail) = (width / lanes, mains.len(), Tail::<S>::new::<T::Wide>(width));
    let (spacing, rows_ahead) =
        (count.div_ceil(STREAMS), AHEAD_BYTES.div_ceil(size_of::<T>() * width.max(1)));
    for first in 0..spacing {
        let (mut rows, mut pairs, mut later) =
            ([0; STREAMS], [(&[][..], &[][..]); STREAMS], [ptr::null::<T>(); STREAMS]);
        for stream in 0..STREAMS {
            let row = (first + stream * spacing).min(count - 1);
            // SAFETY: the row is one of those that both sides fit.
            pairs[stream] = unsafe {
                (
                    from_raw_parts(left.start(row, width), width),
                    from_raw_parts(right.start(row, width), width),
                )
            };
            (rows[stream], later[stream]) = (row, left.start((row + rows_ahead).min(count - 1), width));
        }
        let (mut totals, mut start) = ([[0.0; KINDS]; STREAMS], 0);
        loop {
            let (mut sums, end) = ([[Zeroable::zeroed(); 3]; STREAMS], whole.min(start + EXACT_TERMS));
            for position in start..end {
                for stream in 0..STREAMS {
                    let ((a, b), at) = (pairs[stream], position * lanes);
                    prefetch::<LEVEL_1>(later[stream].wrapping_add(at));
                    // SAFETY: both have `width` values, and so `whole` vectors of them.
                    let (a, b) = unsafe {
                        (from_raw_parts(a.as_ptr().add(at), lanes), from_raw_parts(b.as_ptr().add(at), lanes))
                    };
                    accumulate::<T::Wide, S>(
                        simd,
                        metric,
                        &mut sums[stream],
                        T::load(simd, a),
                        T::Wide::load(simd, b),
                    );
                }
            }
            if end == whole && tail.exists() {
                for stream in 0..STREAMS {
                    let (a, b) = (
                        T::load_tail(simd, &tail, pairs[stream].0),
                        T::Wide::load_tail(simd, &tail, pairs[stream].1),
                    );
                    accumulate::<T::Wide, S>(simd, metric, &mut sums[stream], a, b);
                }
            }
            macro_rules! add_totals {
                (|$sum:ident| $total:expr) => {
                    for stream in 0..STREAMS {
                        for kind in 0..KINDS {
                            let $sum = sums[stream][kind];
                            totals[stream][kind] += $total;
                        }
                    }
                };
            }
            if width <= EXACT_TERMS {
                add_totals!(|sum| T::Wide::total(simd, sum));
            } else {
                add_totals!(|sum| T::Wide::wide_total::<S>(sum));
            }
            if end == whole {
                break;
            }
            start = end;
        }
        for stream in 0..STREAMS {
            mains[rows[stream]] = totals[stream][0];
            for kind in 1..KINDS {
                norms[rows[stream]][kind - 1] = totals[stream][kind];
            }
        }
    }
}

/// Whether the product of two values in f32, neither of them zero, could be too small to trust.
#[inline(always)]
fn underflows<T: Stored, S: Simd>(simd: S, tail: &Tail<S>, (a, b): (&[T], &[T::Wide])) -> bool {
    // Less one, the bits of a size order zero after every other number.
    let (mut least, one) = (simd.splat_u32s(u32::MAX), simd.splat_u32s(1));
    macro_rules! visit {
        ($a:expr, $b:expr) => {
            let smaller = simd.min_f32s(simd.abs_f32s(bytemuck::cast($a)), simd.abs_f32s(bytemuck::cast($b)));
            least = simd.min_u32s(least, simd.sub_u32s(bytemuck::cast(smaller), one));
        };
    }
    for (a, &b) in a.chunks_exact(S::F32_LANES).zip(T::Wide::vectors::<S>(b)) {
        visit!(T::load(simd, a), b);
    }
    if tail.exists() {
        visit!(T::load_tail(simd, tail, a), T::Wide::load_tail(simd, tail, b));
    }
    let smallest_factor = SMALLEST_TRUSTED_SUM.sqrt().to_bits();
    bytemuck::cast_slice::<_, u32>(&[least])
        .iter()
        .fold(false, |found, &bits| found | (bits < smallest_factor))
}

/// The sums are the metric's main sum and, for the cosine, each side's squared norm.
#[inline(always)]
fn accumulate<T: Float, S: Simd>(
    simd: S,
    metric: Metric,
    sums: &mut [T::Vector<S>; 3],
    a: T::Vector<S>,
    b: T::Vector<S>,
) {
    let (x, y) = if metric == Metric::L2 { (T::sub(simd, a, b), T::sub(simd, a, b)) } else { (a, b) };
    sums[0] = T::mul_add(simd, x, y, sums[0]);
    if metric == Metric::Cosine {
        sums[1] = T::mul_add(simd, a, a, sums[1]);
        sums[2] = T::mul_add(simd, b, b, sums[2]);
    }
}

/// The distance in f64, from values that are scaled so that no square overflows or underflows.
#[cold]
fn scaled<T: Stored>(metric: Metric, (a, b): (&[T], &[T::Wide])) -> f64 {
    let pairs = || {
        let pairs = a.iter().zip(b).map(|(&a, &b)| [a.into(), b.into()]);
        pairs.map(|[a, b]| if metric == Metric::L2 { [a - b, 0.0] } else { [a, b] })
    };
    let largest = pairs().fold([0.0; 2], |[x, y], [a, b]| [a.abs().max(x), b.abs().max(y)]);
    let [left, right] =
        if largest.contains(&f64::INFINITY) { [1.0; 2] } else { largest.map(scale_towards_one) };
    let mut totals = [0.0; 3];
    for [a, b] in pairs() {
        accumulate::<f64, _>(pulp::Scalar, metric, &mut totals, a * left, b * right);
    }
    let distance = finish(metric, totals);
    match metric {
        Metric::L2 => distance / left,
        Metric::Cosine => distance,
        Metric::InnerProduct => distance / left.max(right) / left.min(right),
    }
}

/// The power of two that brings `size` close to 1, so that multiplying by it rounds nothing.
fn scale_towards_one(size: f64) -> f64 {
    const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    f64::from_bits((2046 - (size.to_bits() >> FRACTION_BITS).clamp(1, 2045)) << FRACTION_BITS)
}

#[inline(always)]
fn finish(metric: Metric, [main, left_norm, right_norm]: [f64; 3]) -> f64 {
    match metric {
        Metric::L2 => main.sqrt(),
        Metric::InnerProduct => main,
        // One root of the product makes a vector's distance to itself exactly 0. A zero vector gives 0 / 0.
        Metric::Cosine => (1.0 - main / (left_norm * right_norm).sqrt()).clamp(0.0, 2.0),
    }
}
