//! The categories that a model saved for a feature, and the codes by which its trees know them.

use std::collections::HashMap;

use super::excerpt;
use crate::error::{bail, error};
use crate::trees::key;
use crate::{Error, Result, Values};

/// Up to here, no two integers are the same f64.
const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;

#[derive(Clone)]
pub(in crate::format) struct Categories {
    pub names: Names,
    pub unseen: Unseen,
}

/// The code of each category.
#[derive(Clone)]
pub(in crate::format) enum Names {
    Text(HashMap<String, u32>),
    /// By [key](key::of_f64).
    Numbers(HashMap<i64, u32>),
}

/// What becomes of a value that is none of the categories.
#[derive(Clone, Copy)]
pub(in crate::format) enum Unseen {
    Missing,
    /// An error, which ends with this advice.
    Refused(&'static str),
}

impl Names {
    /// Categories whose codes are their positions.
    pub fn of_text(names: Vec<String>) -> Result<Self> {
        distinct(names.into_iter()).map(Self::Text)
    }

    /// As [`of_text`](Self::of_text).
    pub fn of_numbers(numbers: &[f64]) -> Result<Self> {
        if let Some(number) = numbers.iter().find(|number| number.is_nan() || number.abs() >= EXACT_INTEGERS)
        {
            bail!(
                Format,
                "the category {number} cannot be told from its neighbours; train on strings instead"
            );
        }
        distinct(numbers.iter().map(|&number| key::of_f64(number))).map(Self::Numbers)
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Text(codes) => codes.len(),
            Self::Numbers(codes) => codes.len(),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Text(codes) => codes.keys().map(|name| name.len() + size_of::<(String, u32)>()).sum(),
            Self::Numbers(codes) => codes.len() * size_of::<(i64, u32)>(),
        }
    }
}

fn distinct<K: Eq + std::hash::Hash>(names: impl ExactSizeIterator<Item = K>) -> Result<HashMap<K, u32>> {
    let count = names.len();
    let codes: HashMap<K, u32> = names.zip(0..).collect();
    if codes.len() < count {
        bail!(Format, "a category is listed twice");
    }
    Ok(codes)
}

impl Categories {
    /// Appends the code of each value to `codes`, or NaN for one that is missing.
    pub(super) fn encode(&self, values: Values, codes: &mut Vec<f64>) -> Result<()> {
        let or_unseen = |code: Option<&u32>, shown: &dyn Fn() -> String| match (code, self.unseen) {
            (Some(&code), _) => Ok::<_, Error>(f64::from(code)),
            (None, Unseen::Missing) => Ok(f64::NAN),
            (None, Unseen::Refused(advice)) => {
                Err(error!(Input, "{} is not among its saved categories; {advice}", shown()))
            }
        };
        match (&self.names, values) {
            (Names::Text(known), Values::Text(values)) => {
                for value in values {
                    let code = |name| or_unseen(known.get(name), &|| format!("'{}'", excerpt(name)));
                    codes.push(value.map_or(Ok(f64::NAN), code)?);
                }
            }
            (Names::Numbers(known), Values::F64(values)) => {
                for &value in values {
                    let code = || or_unseen(known.get(&key::of_f64(value)), &|| value.to_string());
                    codes.push(if value.is_nan() { f64::NAN } else { code()? });
                }
            }
            _ => bail!(Input, "its values are not of the type of its categories"),
        }
        Ok(())
    }
}
