//! Converts decimals to the nearest double. Arrow's cast rounds twice, and so can miss even a whole number.

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type};
use datafusion_predict_runtime::vectorized;

use super::convert::convert_each;

/// The largest power of ten that a double holds exactly.
const MOST_EXACT_SCALE: i8 = 22;

/// Fills `results` with what `narrow` makes of the nearest double to each decimal of `array`, from `first` on.
pub(super) fn nearest_floats<T>(
    array: &dyn Array,
    first: usize,
    results: &mut [T],
    narrow: impl Fn(f64) -> T,
) {
    macro_rules! digits {
        ($type:ty) => {
            &array.as_primitive::<$type>().values()[first..]
        };
    }
    match *array.data_type() {
        DataType::Decimal32(_, scale) => {
            each(digits!(Decimal32Type), halves_of_short, scale, results, narrow)
        }
        DataType::Decimal64(_, scale) => {
            each(digits!(Decimal64Type), halves_of_short, scale, results, narrow)
        }
        DataType::Decimal128(_, scale) => {
            each(bytemuck::cast_slice(digits!(Decimal128Type)), halves_of_long, scale, results, narrow)
        }
        DataType::Decimal256(_, scale) => convert_each(digits!(Decimal256Type), results, |digits| {
            narrow(digits.to_i128().map_or_else(|| parsed(digits, scale), |digits| nearest(digits, scale)))
        }),
        ref other => unreachable!("{other} is not a decimal type"),
    }
}

/// `halves` gives the low and the high 64 bits of a value. The compiler does not vectorise a loop over 128-bit integers.
fn each<D: Copy, T>(
    values: &[D],
    halves: impl Fn(D) -> [i64; 2],
    scale: i8,
    results: &mut [T],
    narrow: impl Fn(f64) -> T,
) {
    // If doubles hold the digits and the power of ten exactly, dividing them rounds once. That loop has no branch.
    if (0..=MOST_EXACT_SCALE).contains(&scale) {
        let power = (0..scale).fold(1.0, |power, _| power * 10.0);
        let excess = vectorized(
            #[inline(always)]
            || {
                let mut excess = 0;
                for (result, &digits) in results.iter_mut().zip(values) {
                    let [low, high] = halves(digits);
                    excess |= (low >> f64::MANTISSA_DIGITS ^ high) | (low >> 63 ^ high);
                    *result = narrow(low as f64 / power);
                }
                excess
            },
        );
        if excess == 0 {
            return;
        }
    }
    convert_each(values, results, |digits| {
        let [low, high] = halves(digits);
        narrow(nearest(i128::from(high) << 64 | i128::from(low as u64), scale))
    });
}

fn halves_of_short(digits: impl Into<i64>) -> [i64; 2] {
    let low = digits.into();
    [low, low >> 63]
}

fn halves_of_long([first, second]: [i64; 2]) -> [i64; 2] {
    if cfg!(target_endian = "little") { [first, second] } else { [second, first] }
}

/// `digits / 10^scale`, rounded once.
fn nearest(digits: i128, scale: i8) -> f64 {
    // Dividing by 10^n is dividing by 5^n, and then exactly by 2^n.
    let Some(fives) = u32::try_from(scale).ok().and_then(|scale| 5u64.checked_pow(scale)) else {
        return parsed(digits, scale);
    };
    let (size, halvings) = (digits.unsigned_abs(), scale as u32);
    let (quotient, halvings) = if size.max(fives.into()) < 1 << f64::MANTISSA_DIGITS {
        (size as i64 as f64 / fives as f64, halvings)
    } else {
        // The quotient has at least 64 bits. Its last one records a remainder, which decides a tie.
        let shift = size.leading_zeros().min(u128::BITS - 1);
        let (dividend, divisor) = (size << shift, u128::from(fives));
        (((dividend / divisor) | u128::from(dividend % divisor != 0)) as f64, halvings + shift)
    };
    let power_of_a_half = f64::from_bits(u64::from(1023 - halvings) << (f64::MANTISSA_DIGITS - 1));
    quotient * if digits < 0 { -power_of_a_half } else { power_of_a_half }
}

fn parsed(digits: impl std::fmt::Display, scale: i8) -> f64 {
    format!("{digits}e{}", -i32::from(scale)).parse().expect("digits and an exponent are a number")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn division_rounds_as_the_parser_does(digits: i128, shift in 0..128u32, scale in -3..40i8) {
            let expected = super::parsed(digits >> shift, scale);
            prop_assert_eq!(super::nearest(digits >> shift, scale), expected);
            let mut results = [0.0; 19];
            super::each(bytemuck::cast_slice(&[digits >> shift; 19]), super::halves_of_long, scale, &mut results, |double| double);
            prop_assert_eq!(results, [expected; 19]);
        }
    }
}
