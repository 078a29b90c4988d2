//! Arithmetic on single values and on runs of them, for steps that have no tuned kernel.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI};

use half::{bf16, f16};

use crate::graph::{Activation, BinaryOp};

/// A function of one value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unary {
    Activation(Activation),
    Abs,
    Ceil,
    Cos,
    Erf,
    Floor,
    IsNan,
    Log,
    Round,
    Sign,
    Sin,
    ToBf16,
    ToF16,
}

impl Unary {
    pub fn apply(self, x: f64) -> f64 {
        match self {
            Self::Activation(activation) => activate(activation, x),
            Self::Abs => x.abs(),
            Self::Ceil => x.ceil(),
            Self::Cos => x.cos(),
            Self::Erf => erf(x),
            Self::Floor => x.floor(),
            Self::IsNan => f64::from(x.is_nan()),
            Self::Log => x.ln(),
            Self::Round => x.round_ties_even(),
            Self::Sign if x == 0.0 => 0.0,
            Self::Sign => x.signum(),
            Self::Sin => x.sin(),
            Self::ToBf16 => bf16::from_f64(x).to_f64(),
            Self::ToF16 => f16::from_f64(x).to_f64(),
        }
    }
}

fn activate(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::Relu if x < 0.0 => 0.0,
        Activation::LeakyRelu(slope) if x < 0.0 => f64::from(slope) * x,
        Activation::Elu(alpha) if x < 0.0 => f64::from(alpha) * x.exp_m1(),
        Activation::Identity | Activation::Relu | Activation::LeakyRelu(_) | Activation::Elu(_) => x,
        Activation::Gelu => x * (1.0 + erf(x * FRAC_1_SQRT_2)) / 2.0,
        Activation::GeluTanh => x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0,
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::Tanh => x.tanh(),
        Activation::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Activation::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
        Activation::Exp => x.exp(),
        Activation::Sqrt => x.sqrt(),
    }
}

/// By the series `exp(-x²) * Σ 2ⁿ x²ⁿ⁺¹ / (2n + 1)!!`, whose terms have one sign and so do not cancel.
fn erf(x: f64) -> f64 {
    if x.abs() > 6.0 {
        return x.signum();
    }
    let (mut term, mut sum, mut odd) = (x, x, 1.0);
    while term.abs() > sum.abs() * f64::EPSILON {
        odd += 2.0;
        term *= 2.0 * x * x / odd;
        sum += term;
    }
    FRAC_2_SQRT_PI * (-x * x).exp() * sum
}

/// A function of two values of one type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Binary {
    Arithmetic(BinaryOp),
    Pow,
    Min,
    Max,
    /// The remainder with the sign of the dividend.
    Rem,
    /// The remainder with the sign of the divisor.
    Mod,
    Equal,
    Less,
    LessOrEqual,
}

impl Binary {
    pub fn compares(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessOrEqual)
    }

    pub fn of_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Arithmetic(op) => op.apply(a, b),
            Self::Pow => a.powf(b),
            Self::Min | Self::Max if a.is_nan() || b.is_nan() => f64::NAN,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Rem => a % b,
            Self::Mod => match a % b {
                0.0 => 0f64.copysign(b),
                rest if (rest < 0.0) != (b < 0.0) => rest + b,
                rest => rest,
            },
            Self::Equal => f64::from(a == b),
            Self::Less => f64::from(a < b),
            Self::LessOrEqual => f64::from(a <= b),
        }
    }

    /// `None` for a division by zero or an overflow.
    pub fn of_ints(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Arithmetic(BinaryOp::Add) => a.checked_add(b),
            Self::Arithmetic(BinaryOp::Sub) => a.checked_sub(b),
            Self::Arithmetic(BinaryOp::Mul) => a.checked_mul(b),
            Self::Arithmetic(BinaryOp::Div) => a.checked_div(b),
            Self::Pow => a.checked_pow(b.try_into().ok()?),
            Self::Min => Some(a.min(b)),
            Self::Max => Some(a.max(b)),
            Self::Rem => a.checked_rem(b),
            Self::Mod => {
                a.checked_rem(b).map(|rest| if rest.signum() == -b.signum() { rest + b } else { rest })
            }
            Self::Equal => Some((a == b).into()),
            Self::Less => Some((a < b).into()),
            Self::LessOrEqual => Some((a <= b).into()),
        }
    }
}

/// The position of the first largest value.
pub(super) fn arg_max<T: PartialOrd>(run: &[T]) -> usize {
    (1..run.len()).fold(0, |best, next| if run[next] > run[best] { next } else { best })
}

pub(super) fn softmax(run: &mut [f64], log: bool) {
    let best = arg_max(run);
    let largest = run[best];
    // The largest term is 1. It is left to `ln_1p`, so that small terms are not rounded away beside it.
    let term = |(at, value): (usize, &f64)| {
        if at == best { (value - largest).exp_m1() } else { (value - largest).exp() }
    };
    let total = run.iter().enumerate().map(term).sum::<f64>().ln_1p();
    for value in run {
        let logarithm = *value - largest - total;
        *value = if log { logarithm } else { logarithm.exp() };
    }
}

pub(super) fn layer_norm(run: &mut [f64], epsilon: f32) {
    let count = run.len() as f64;
    let mean = run.iter().sum::<f64>() / count;
    let variance = run.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count;
    let deviation = (variance + f64::from(epsilon)).sqrt();
    run.iter_mut().for_each(|value| *value = (*value - mean) / deviation);
}
