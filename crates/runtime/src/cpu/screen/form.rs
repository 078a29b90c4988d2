//! Brings vectors to a form in which a pair may beat a cutoff only if `query . row - offset(row) >= threshold(query)`.
//!
//! | Metric | Query | Row | Bound on the error of the product |
//! | --- | --- | --- | --- |
//! | L2 | less the queries' mean | the same | `slack * (\|query\|^2 + \|row\|^2) / 2` |
//! | Cosine | of length 1, and then as for L2 | the same | as for L2, and `slack` more |
//! | Inner product | of length 1 | as it is | `slack * \|row\|` |
//!
//! A sum of `n` products in f32 is off by at most `n / 2` epsilons of their absolute sum, in any order. `slack` is
//! twice what this product, the exact kernel's and the rounding of the operands add up to.
//!
//! A GPU also ranks a query's pairs by their score, `query . row - offset(row)`. The exact ranking is that of
//! `sign * (|query|^2 - distance^2) / 2`, or of `sign * product / |query|`. A squared distance is at most twice the sum of the
//! squared lengths, so a score is within `3 * slack * (|query|^2 + |row|^2)` of the first, and `3 * slack * |row|` of the second.

use pulp::{Simd, WithSimd};

use crate::base::Metric;
use crate::base::aligned::LINE;
use crate::cpu::Float;
use crate::cpu::narrow::sum_by_halves;

/// More than all that a sum can lose to underflow.
const TINY: f64 = 1e-30;
/// A squared length up to which no sum overflows.
const HUGE: f64 = 1e36;

pub(super) struct Forms {
    pub metric: Metric,
    /// 1 if a larger product is better, else -1.
    pub sign: f64,
    pub slack: f64,
    /// Taking it from both sides keeps their distance, and makes the errors small beside that.
    pub centre: Vec<f64>,
}

/// What became of a vector. Only the first has a form.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    SquaredLength(f64),
    /// Its distance to every vector of the screen's width is NULL.
    Undefined,
    /// It is huge, too short to have a direction in f32, or of another width.
    Unbounded,
}

impl Forms {
    pub fn new<T: Float>(metric: Metric, descending: bool, width: usize, queries: &[Option<&[T]>]) -> Self {
        let mut forms = Self {
            metric,
            sign: if descending == (metric == Metric::InnerProduct) { 1.0 } else { -1.0 },
            slack: (2 * width + 16) as f64 * f64::from(f32::EPSILON),
            centre: vec![0.0; width],
        };
        if metric != Metric::InnerProduct {
            // Any centre is right, so some of the queries are enough.
            let (mut sums, mut form, mut count) = (vec![0.0; width], vec![0.0; width], 0.0);
            for &query in queries.iter().step_by(queries.len() / 64 + 1) {
                if let Outcome::SquaredLength(_) = forms.write(query, false, &mut form) {
                    sums.iter_mut().zip(&form).for_each(|(sum, &value)| *sum += f64::from(value));
                    count += 1.0;
                }
            }
            forms.centre = sums.into_iter().map(|sum| sum / f64::max(count, 1.0)).collect();
        }
        forms
    }

    pub fn width(&self) -> usize {
        self.centre.len()
    }

    /// Writes the form of a vector, or else zeros.
    #[inline(always)]
    fn write<T: Float>(&self, vector: Option<&[T]>, is_query: bool, form: &mut [f32]) -> Outcome {
        let outcome = match vector {
            None => Outcome::Undefined,
            Some(vector) if vector.len() != form.len() || self.slack > 0.1 => Outcome::Unbounded,
            Some(vector) => self.write_unchecked(vector, is_query, form),
        };
        if !matches!(outcome, Outcome::SquaredLength(_)) {
            form.fill(0.0);
        }
        outcome
    }

    #[inline(always)]
    fn write_unchecked<T: Float>(&self, vector: &[T], is_query: bool, form: &mut [f32]) -> Outcome {
        let sign = if is_query { self.sign } else { 1.0 };
        let mut squared =
            self.shift(vector, 1.0, if self.metric == Metric::L2 { 1.0 } else { 0.0 }, sign, form);
        if self.metric == Metric::Cosine || (self.metric == Metric::InnerProduct && is_query) {
            if self.metric == Metric::Cosine && squared == 0.0 && vector.iter().all(|&x| x.into() == 0.0) {
                return Outcome::Undefined;
            } else if (TINY..HUGE).contains(&squared) {
                let centred = self.shift(vector, squared.sqrt().recip(), 1.0, sign, form);
                squared = if self.metric == Metric::Cosine { centred } else { squared };
            } else if !squared.is_nan() {
                return Outcome::Unbounded;
            }
        }
        match squared {
            _ if squared.is_nan() => Outcome::Undefined,
            ..HUGE => Outcome::SquaredLength(squared),
            _ => Outcome::Unbounded,
        }
    }

    /// Writes `sign * (scale * vector - share * centre)`, and returns its squared length.
    #[inline(always)]
    fn shift<T: Float>(&self, vector: &[T], scale: f64, share: f64, sign: f64, form: &mut [f32]) -> f64 {
        let (mut sums, scale, share) = ([0.0; LINE], sign * scale, sign * share);
        let ((whole, rest), (centres, last)) = (vector.as_chunks::<LINE>(), self.centre.as_chunks::<LINE>());
        let (forms, last_form) = form.as_chunks_mut::<LINE>();
        for ((values, centres), form) in whole.iter().zip(centres).zip(forms) {
            let (values, centres) = (*values, *centres);
            for lane in 0..LINE {
                let value = values[lane].into() * scale - centres[lane] * share;
                (form[lane], sums[lane]) = (value as f32, sums[lane] + value * value);
            }
        }
        let mut sum = sum_by_halves(&mut sums, |a, b| a + b);
        for ((&value, centre), form) in rest.iter().zip(last).zip(last_form) {
            let value = value.into() * scale - centre * share;
            (*form, sum) = (value as f32, sum + value * value);
        }
        sum
    }

    /// The threshold of a query, for rows that must be at least as good as `cutoff`.
    pub fn threshold(&self, query: Outcome, cutoff: f64) -> f32 {
        let (Outcome::SquaredLength(squared), true) = (query, cutoff.is_finite()) else {
            return f32::NEG_INFINITY;
        };
        let (sign, slack) = (self.sign, self.slack);
        let within = |reach: f64| (sign * (squared - reach) - slack * (squared + reach)) / 2.0;
        let threshold = match self.metric {
            // Any two vectors with a form are closer than this, and its square is finite.
            Metric::L2 => within(cutoff.clamp(0.0, HUGE).powi(2)),
            Metric::Cosine => within(2.0 * cutoff.max(0.0)) - slack,
            Metric::InnerProduct => sign * cutoff / squared.sqrt(),
        };
        ((threshold - TINY) as f32).next_down()
    }

    /// A query's part in the error of a score. The row's part is in screen.cu.
    pub fn query_error(&self, query: Outcome) -> f32 {
        let size = match (query, self.metric) {
            (Outcome::SquaredLength(squared), Metric::L2) => squared,
            (Outcome::SquaredLength(squared), Metric::Cosine) => squared + 1.0,
            (Outcome::SquaredLength(_), Metric::InnerProduct) => 0.0,
            _ => f64::INFINITY,
        };
        (3.0 * self.slack * size + TINY) as f32
    }

    /// The offset of a row. One with no form survives against every query, unless it is undefined and those are not wanted.
    pub fn offset(&self, row: Outcome, wants_undefined: bool) -> f32 {
        match (row, self.metric) {
            (Outcome::Undefined, _) if !wants_undefined => f32::INFINITY,
            (Outcome::Undefined | Outcome::Unbounded, _) => f32::NEG_INFINITY,
            (Outcome::SquaredLength(squared), Metric::InnerProduct) => (-self.slack * squared.sqrt()) as f32,
            (Outcome::SquaredLength(squared), _) => ((self.sign - self.slack) * squared / 2.0) as f32,
        }
    }
}

/// Fills `values` with the forms of `vectors`, and `outcomes` with what became of each.
pub(super) struct WriteForms<'a, T> {
    pub forms: &'a Forms,
    pub vectors: &'a [Option<&'a [T]>],
    pub are_queries: bool,
    pub values: &'a mut Vec<f32>,
    pub outcomes: &'a mut Vec<Outcome>,
}

impl<T: Float> WithSimd for WriteForms<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let Self { forms, vectors, are_queries, values, outcomes } = self;
        values.resize(vectors.len() * forms.width(), 0.0);
        outcomes.clear();
        for (&vector, form) in vectors.iter().zip(values.chunks_exact_mut(forms.width())) {
            outcomes.push(forms.write(vector, are_queries, form));
        }
    }
}
