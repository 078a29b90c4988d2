//! Gauss-Legendre quadrature on `[0, 1]`.

use std::f64::consts::PI;

/// The points and weights that integrate every polynomial of a degree below `2 * count` exactly.
pub(super) fn rule(count: usize) -> Vec<(f64, f64)> {
    let n = count as f64;
    // The Legendre polynomial of degree `count` and its slope, by Bonnet's recursion.
    let legendre = |x: f64| {
        let step = |(before, value): (f64, f64), k: f64| {
            (value, ((2.0 * k + 1.0) * x * value - k * before) / (k + 1.0))
        };
        let (before, value) = (1..count).map(|k| k as f64).fold((1.0, x), step);
        (value, n * (x * value - before) / (x * x - 1.0))
    };
    let point = |index: usize| {
        // Newton's method doubles the digits of this estimate with each step.
        let mut root = (PI * (index as f64 + 0.75) / (n + 0.5)).cos();
        for _ in 0..6 {
            let (value, slope) = legendre(root);
            root -= value / slope;
        }
        ((1.0 - root) / 2.0, 1.0 / ((1.0 - root * root) * legendre(root).1.powi(2)))
    };
    (0..count).map(point).collect()
}
