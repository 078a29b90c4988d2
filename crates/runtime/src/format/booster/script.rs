//! A booster as a script for a GPU. Each step is that of `program.rs`, on one value.

use super::{Booster, Feature, Link, Names, Reading, Unseen};
use crate::script::{Builder, NO_TEXT, Op, Value};
use crate::trees::Precision;

impl Booster {
    pub(super) fn write_script<'a>(
        &'a self,
        script: &mut Builder<'a>,
        given: &[Value],
    ) -> Option<Vec<Value>> {
        let mut columns = Vec::new();
        for (feature, &value) in self.features.iter().zip(given) {
            let number = self.number(script, feature, value);
            for reading in Reading::ALL {
                let is_used = self.forest.uses(columns.len());
                columns.push(if is_used { read(script, reading, number) } else { number });
            }
        }
        let scores = self.forest.write_script(script, &columns);
        let link = |score| match self.link {
            Link::Identity | Link::Softmax | Link::Sorted | Link::Increasing(_) => score,
            Link::Sigmoid(slope) => script.sigmoid(score, slope),
            Link::Exp => script.apply(Op::Exp, &[score]),
            Link::Softplus => script.softplus(score),
            Link::SignedSquare => {
                let size = script.apply(Op::Abs, &[score]);
                script.apply(Op::Mul, &[score, size])
            }
            Link::Step => script.choose(Op::Less, &[0.0.into(), score], [1.0.into(), 0.0.into()]),
        };
        let linked: Vec<Value> = scores.into_iter().map(link).collect();
        match self.link {
            Link::Softmax => Some(script.softmax(&linked, false)),
            Link::Sorted => sorted(script, linked),
            Link::Increasing(margin) => Some(increasing(script, linked, margin)),
            _ => Some(linked),
        }
    }

    fn number(&self, script: &mut Builder, feature: &Feature, value: Value) -> Value {
        let missing = self.missing.map(f64::from);
        let Some(categories) = &feature.categories else {
            return match missing.filter(|_| self.precision == Precision::F32) {
                Some(missing) => script.choose(Op::Equal, &[value, missing.into()], [f64::NAN.into(), value]),
                None => value,
            };
        };
        let number = |code: u32| if missing == Some(code.into()) { f64::NAN } else { code.into() }.to_bits();
        // Both `Op::Key` and the host give this key for a missing value.
        let mut pairs = vec![(NO_TEXT, f64::NAN.to_bits())];
        let key = match &categories.names {
            Names::Text(codes) => {
                pairs.extend(codes.iter().map(|(name, &code)| (script.code(name), number(code))));
                value
            }
            Names::Numbers(codes) => {
                let bits = |key| Precision::F64.value(key).to_bits() as i64;
                pairs.extend(codes.iter().map(|(&key, &code)| (bits(key), number(code))));
                script.apply(Op::Key, &[value])
            }
        };
        let map = script.map(pairs);
        let Unseen::Refused(_) = categories.unseen else {
            return script.apply(Op::Find, &[key, map, f64::NAN.into()]);
        };
        let code = script.apply(Op::Find, &[key, map, (-1.0).into()]);
        let is_unseen = script.apply(Op::Less, &[code, 0.0.into()]);
        script.apply(Op::FailIf, &[is_unseen]);
        code
    }
}

/// An insertion sort as a sorting network, if the script has room for it.
fn sorted(script: &mut Builder, mut scores: Vec<Value>) -> Option<Vec<Value>> {
    if !script.has_room(scores.len().saturating_mul(scores.len())) {
        return None;
    }
    for upper in (1..scores.len()).flat_map(|inserted| (1..=inserted).rev()) {
        let pair = [scores[upper - 1], scores[upper]];
        scores[upper - 1] = script.apply(Op::Min, &pair);
        scores[upper] = script.apply(Op::Max, &pair);
    }
    Some(scores)
}

fn increasing(script: &mut Builder, mut scores: Vec<Value>, margin: f64) -> Vec<Value> {
    for output in 1..scores.len() {
        let positive = script.softplus(scores[output]);
        let gap = script.apply(Op::Add, &[margin.into(), positive]);
        scores[output] = script.apply(Op::Add, &[scores[output - 1], gap]);
    }
    scores
}

fn read(script: &mut Builder, reading: Reading, number: Value) -> Value {
    match reading {
        Reading::Plain => number,
        Reading::ZeroIsMissing => {
            let size = script.apply(Op::Abs, &[number]);
            script.choose(Op::AtMost, &[size, Reading::ZERO.into()], [f64::NAN.into(), number])
        }
        Reading::RoundedDown => script.apply(Op::Floor, &[number]),
        Reading::Truncated => script.apply(Op::Trunc, &[number]),
    }
}
