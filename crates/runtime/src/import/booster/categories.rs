//! The categories that a model saved for a feature, and the codes by which its trees know them.

use std::collections::HashMap;

use crate::base::{Result, Unknown, bail};
use crate::ir::{Absent, Op, Positions, Slice, Vocabulary};

/// Up to here, no two integers are the same f64.
const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;

#[derive(Clone)]
pub(in crate::import) struct Categories {
    pub names: Names,
    pub unseen: Unseen,
}

/// The code of each category.
#[derive(Clone)]
pub(in crate::import) enum Names {
    Text(HashMap<String, u32>),
    /// By [key](Slice::keys).
    Numbers(HashMap<i64, u32>),
}

/// What becomes of a value that is none of the categories.
#[derive(Clone, Copy)]
pub(in crate::import) enum Unseen {
    Missing,
    /// An error, which ends with this advice.
    Refused(&'static str),
}

impl From<Unknown> for Unseen {
    fn from(option: Unknown) -> Self {
        match option {
            Unknown::Missing => Self::Missing,
            Unknown::Error => Self::Refused("the option unknown=error refuses such a value"),
        }
    }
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
        distinct(Slice::F64(numbers).keys().iter().copied()).map(Self::Numbers)
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Text(codes) => codes.len(),
            Self::Numbers(codes) => codes.len(),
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
    /// The operator that gives the code of each value of the `feature`, or NaN for one that is missing.
    pub(super) fn encoder(&self, feature: &str, vocabulary: &mut Vocabulary) -> Op {
        const MISSING: i64 = -1;
        let mut positions = Positions::of_pairs(match &self.names {
            Names::Text(codes) => {
                let mut names = Vec::from_iter(codes);
                names.sort_unstable();
                names.into_iter().map(|(name, &code)| (vocabulary.add(name), code.into())).collect()
            }
            Names::Numbers(codes) => codes.iter().map(|(&key, &code)| (key, code.into())).collect(),
        });
        positions.set_missing(MISSING);
        positions.are_categories = true;
        let absent = match self.unseen {
            Unseen::Missing => Absent::Position(MISSING),
            Unseen::Refused(advice) => Absent::Error(
                [format!("feature '{feature}': "), format!(" is not among its saved categories; {advice}")]
                    .into(),
            ),
        };
        Op::Find { positions: positions.into(), absent }
    }
}
