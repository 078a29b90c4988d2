//! Converts decimals to the nearest double. Arrow's cast rounds twice, and so can miss even a whole number.

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, i256,
};

/// `None` unless `array` holds decimals.
pub(super) fn nearest_doubles(array: &dyn Array) -> Option<Vec<f64>> {
    macro_rules! each {
        ($type:ty, $convert:expr) => {
            array.as_primitive::<$type>().values().iter().copied().map($convert).collect()
        };
    }
    Some(match *array.data_type() {
        DataType::Decimal32(_, scale) => each!(Decimal32Type, |digits| nearest(digits.into(), scale)),
        DataType::Decimal64(_, scale) => each!(Decimal64Type, |digits| nearest(digits.into(), scale)),
        DataType::Decimal128(_, scale) => each!(Decimal128Type, |digits| nearest(digits, scale)),
        DataType::Decimal256(_, scale) => each!(Decimal256Type, |digits: i256| {
            digits.to_i128().map_or_else(|| parsed(digits, scale), |digits| nearest(digits, scale))
        }),
        _ => return None,
    })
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
            prop_assert_eq!(super::nearest(digits >> shift, scale), super::parsed(digits >> shift, scale));
        }
    }
}
