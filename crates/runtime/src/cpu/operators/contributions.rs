//! Divides a margin among the features.

use crate::base::Result;
use crate::cpu::isa::Isa;
use crate::cpu::shap::Shap;
use crate::ir::{Attribution, Operand, Scorer};

pub(super) fn of(attribution: &Attribution, operands: &[Operand], rows: usize) -> Result<Vec<f32>> {
    let Attribution { features, owners, output, scale, scorer } = attribution;
    let by_margin = match scorer {
        Scorer::Trees(forest) => {
            return Ok(Shap::new(Isa::detect(), attribution, forest)?.run(operands, rows));
        }
        Scorer::Linear(by_margin) => by_margin,
    };
    let (terms, chosen) = operands.split_at(operands.len() - usize::from(output.is_none()));
    let (terms, chosen) = (
        Vec::from_iter(terms.iter().map(|term| (term.data.floats(), term.width))),
        chosen.first().map(|own| own.data.ints()),
    );
    let (mut results, mut sums) = (Vec::with_capacity(rows * (features + 1)), vec![0.0; features + 1]);
    for row in 0..rows {
        let weights = &by_margin[output.or_else(|| Some(chosen.as_ref()?[row] as usize)).unwrap_or_default()];
        sums.fill(0.0);
        sums[*features] = weights[owners.len()];
        let mut start = 0;
        for (values, width) in &terms {
            for ((value, weight), &owner) in
                values[row * width..][..*width].iter().zip(&weights[start..]).zip(&owners[start..])
            {
                sums[owner as usize] += value * weight;
            }
            start += width;
        }
        results.extend(sums.iter().map(|sum| (sum * scale) as f32));
    }
    Ok(results)
}
