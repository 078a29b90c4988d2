//! A booster as a script for a GPU. Each step is that of `program.rs`, on one value.

use super::{Booster, Feature, Link, Names, Reading, Unseen};
use crate::script::{Builder, NO_TEXT, Op, Value};
use crate::trees::Precision;

impl Booster {
    pub(super) fn write_script<'a>(&'a self, script: &mut Builder<'a>, given: &[Value]) -> Vec<Value> {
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
            Link::Identity | Link::Softmax => score,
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
        if self.link == Link::Softmax { script.softmax(&linked, false) } else { linked }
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
