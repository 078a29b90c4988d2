//! A booster for the rows and the outputs of one query.

use super::{Booster, Feature, Names, Reading};
use crate::domain::Possible;
use crate::{Domain, Values};

impl Booster {
    pub(super) fn cut(&self, domains: &[Domain], outputs: Option<&[usize]>) -> Option<Self> {
        let read = |(feature, domain): (&Feature, &Domain)| {
            let numbers = self.possible(feature, domain);
            Reading::ALL.map(|reading| match reading {
                Reading::Plain => numbers.clone(),
                Reading::ZeroIsMissing => numbers.clone().with_missing(-Reading::ZERO, Reading::ZERO),
                Reading::RoundedDown => numbers.through(f64::floor),
                Reading::Truncated => numbers.through(f64::trunc),
            })
        };
        let columns: Vec<Possible> = self.features.iter().zip(domains).flat_map(read).collect();
        let forest = self.forest.cut(&columns, outputs.filter(|_| !self.link.mixes_outputs()))?;
        Some(Self { features: self.features.clone(), forest, ..*self })
    }

    /// A feature whose unseen categories are refused is used for that, even if no split tests it.
    pub(super) fn uses(&self, feature: usize) -> bool {
        let columns = feature * Reading::ALL.len()..(feature + 1) * Reading::ALL.len();
        self.features[feature].can_refuse() || columns.into_iter().any(|column| self.forest.uses(column))
    }

    /// The numbers that the values in `domain` stand for.
    fn possible(&self, feature: &Feature, domain: &Domain) -> Possible {
        let Some(categories) = &feature.categories else {
            let (numbers, missing) = (Possible::within(domain), self.missing.map_or(f64::NAN, f64::from));
            return numbers.with_missing(missing, missing);
        };
        let mut codes = Vec::from_iter(domain.missing.then_some(f64::NAN));
        let read = match (&categories.names, &domain.texts) {
            (Names::Text(_), Some(texts)) => {
                let texts: Vec<_> = texts.iter().map(|text| Some(text.as_str())).collect();
                self.read(feature, Values::Text(&texts), &mut codes)
            }
            (Names::Numbers(_), _) if domain.low == domain.high => {
                self.read(feature, Values::F64(&[domain.low]), &mut codes)
            }
            _ => return Possible::any(),
        };
        read.map_or_else(|_| Possible::any(), |()| Possible::one_of(&codes))
    }
}
