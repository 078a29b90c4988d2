//! A model for one query: without what its features cannot reach, and without the outputs that it does not read.
//!
//! On rows within the given domains, each output that is kept has the value that the whole model gives, except that
//! where results are rounded to f32, the leaves of trees may be added in another order, in f64.

mod narrowed;
mod network;

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use self::narrowed::Narrowed;
use self::network::CutNetwork;
use crate::domain::Domain;
use crate::model_part::Parts;
use crate::program::Program;
use crate::{InputSpec, Meaning, Model, Result, Signature, ValueType};

/// The specialisations that a model keeps, so that a query that is repeated finds its own.
const REMEMBERED: usize = 4;

/// What a query knows of a model's features, and wants of its outputs.
#[derive(Clone, Debug, PartialEq)]
pub struct Usage {
    /// One for each feature.
    pub domains: Vec<Domain>,
    /// For each feature, whether the caller can stop passing it.
    pub droppable: Vec<bool>,
    /// The outputs that are read, ascending; `None` for all.
    pub outputs: Option<Vec<usize>>,
}

/// A model that does less than the one that it was made from.
#[derive(Clone, Debug)]
pub struct Specialized {
    /// It has the name, the version and the count of rows of the whole model.
    pub model: Arc<Model>,
    /// For each of the whole model's features, whether this one takes it.
    pub features: Vec<bool>,
    /// Which of the whole model's outputs this one gives, in order.
    pub outputs: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct Specializations(Mutex<VecDeque<(Usage, Option<Specialized>)>>);

impl Specializations {
    /// `None` if nothing can be left out.
    pub fn get(&self, model: &Model, usage: Usage) -> Result<Option<Specialized>> {
        if let Some((_, known)) = self.0.lock().iter().find(|(other, _)| *other == usage) {
            return Ok(known.clone());
        }
        let made = match model.whole().program() {
            Some(program) => of_program(model, program, &usage),
            None => of_network(model, &usage),
        }?;
        let mut known = self.0.lock();
        known.truncate(REMEMBERED - 1);
        known.push_front((usage, made.clone()));
        Ok(made)
    }
}

/// Every feature of a network matters, even under a weight of zero: a NULL or a NaN there is the result.
fn of_network(model: &Model, usage: &Usage) -> Result<Option<Specialized>> {
    let Some(outputs) = usage.outputs.clone() else { return Ok(None) };
    let Some(cut) = CutNetwork::new(model.whole(), &outputs)? else { return Ok(None) };
    let features = vec![true; model.signature().features()];
    let parts = Parts::of_program(Box::new(cut), outputs.len());
    finish(model, usage, parts, model.signature().inputs.clone(), features, outputs, None)
}

fn of_program(model: &Model, whole: &Arc<dyn Program>, usage: &Usage) -> Result<Option<Specialized>> {
    let signature = model.signature();
    let inputs: Vec<&InputSpec> =
        signature.inputs.iter().flat_map(|input| vec![input; input.width]).collect();
    let domains: Vec<Domain> = usage
        .domains
        .iter()
        .zip(&inputs)
        .map(|(domain, input)| domain.as_read_by(input.value_type))
        .collect();
    let is_bounded = usage.outputs.is_some() || domains.iter().any(|domain| *domain != Domain::ANY);
    let cut = is_bounded.then(|| whole.specialize(&domains, usage.outputs.as_deref())).flatten();
    let was_cut = cut.is_some();
    let program = cut.map_or_else(|| Arc::clone(whole), Arc::from);

    // Where the model handles no missing value, a NULL is the result.
    let may_go = |at: usize| {
        usage.droppable[at] && inputs[at].accepts_missing && inputs[at].value_type != ValueType::I64
    };
    let mut features: Vec<bool> = (0..inputs.len()).map(|at| !may_go(at)).collect();
    features.iter_mut().zip(program.used_features(inputs.len())).for_each(|(kept, used)| *kept |= used);
    // A call on no column would be taken for a constant.
    if !features.contains(&true) {
        features[0] = true;
    }
    if !was_cut && !features.contains(&false) {
        return Ok(None);
    }
    let outputs =
        usage.outputs.clone().filter(|_| was_cut).unwrap_or_else(|| (0..signature.outputs).collect());
    let splits = was_cut.then(|| [program.splits(), whole.splits()]);
    // The class is kept when all the outputs are.
    let kept = if outputs.len() == signature.outputs {
        (0..signature.row_width()).collect()
    } else {
        outputs.clone()
    };
    let width = kept.len();
    let narrowed = Narrowed::new(program, signature, &features, kept);
    let inputs = narrowed.inputs();
    finish(model, usage, Parts::of_program(Box::new(narrowed), width), inputs, features, outputs, splits)
}

fn finish(
    whole: &Model,
    usage: &Usage,
    parts: Parts,
    inputs: Vec<InputSpec>,
    features: Vec<bool>,
    outputs: Vec<usize>,
    splits: Option<[usize; 2]>,
) -> Result<Option<Specialized>> {
    let mut signature = Signature { inputs, outputs: outputs.len(), ..Signature::clone(whole.signature()) };
    if signature.outputs < whole.signature().outputs {
        (signature.meaning, signature.labels, signature.gives_class) = (Meaning::Values, None, false);
    }
    let counts = [
        ("features", [signature.features(), features.len()]),
        ("splits", splits.unwrap_or_default()),
        ("outputs", [signature.outputs, whole.signature().outputs]),
    ];
    let fewer = counts.iter().filter(|(_, [kept, all])| kept < all);
    let summary =
        fewer.map(|(what, [kept, all])| format!("{kept} of {all} {what}")).collect::<Vec<_>>().join(", ");
    Ok(Some(Specialized {
        model: Arc::new(whole.reduced(signature, parts, summary, usage)?),
        features,
        outputs,
    }))
}
