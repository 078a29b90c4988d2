//! The columns that a model was trained on. The numeric and the categorical ones are each numbered from 0.

use std::collections::HashMap;

use planus::Vector;

use super::field;
use super::table::{Kind, Table, damaged};
use crate::base::{Result, bail, excerpt};
use crate::import::booster::check_feature_count;
use crate::ir::{InputSpec, ValueId, ValueType};

const FLOAT: Kind = ("a numeric feature", 6);
const CATEGORICAL: Kind = ("a categorical feature", 4);
/// A feature's treatment of NaN under `nan_mode='Max'`. Under the two before it, NaN is above no border.
const NAN_IS_ABOVE: u8 = 2;

pub(super) struct Features<'a> {
    pub inputs: Vec<InputSpec>,
    /// In the order in which their borders are numbered.
    pub floats: Vec<Float<'a>>,
    /// For the number of a numeric feature, its position in `floats`.
    pub float_positions: HashMap<u32, usize>,
    /// For the number of a categorical feature, its input.
    pub categorical: HashMap<u32, ValueId>,
}

#[derive(Clone, Copy)]
pub(super) struct Float<'a> {
    pub input: ValueId,
    pub borders: Vector<'a, f32>,
    pub nan_is_above: bool,
}

impl<'a> Features<'a> {
    pub fn read(ensemble: Table<'a>, file_bytes: usize) -> Result<Self> {
        refuse_unsupported(ensemble)?;
        let count =
            ensemble.list::<u32>(field::FLOATS)?.len() + ensemble.list::<u32>(field::CATEGORICAL)?.len();
        check_feature_count(count)?;
        let (mut inputs, mut room) = (vec![None; count], file_bytes);
        let mut add = |position: u32, name: &str, value_type, accepts_missing| {
            let slot = inputs.get_mut(position as usize).filter(|slot| slot.is_none());
            let slot = slot.ok_or_else(|| damaged("the positions of the features"))?;
            room = room.checked_sub(name.len()).ok_or_else(|| damaged("the names of the features"))?;
            let name = if name.is_empty() { format!("f{position}") } else { name.to_owned() };
            *slot = Some(InputSpec { name, value_type, width: 1, accepts_missing });
            Ok(position as ValueId)
        };
        let (mut floats, mut float_positions, mut categorical) = (Vec::new(), HashMap::new(), HashMap::new());
        for own in ensemble.tables(field::FLOATS, FLOAT)? {
            let (has_nans, number, position) =
                (own.or(0, false)?, own.or(1, u32::MAX)?, own.or(2, u32::MAX)?);
            let (borders, name, treatment) = (own.list(3)?, own.or(4, "")?, own.or(5, 0u8)?);
            if treatment > NAN_IS_ABOVE {
                bail!(Format, "the nan_mode of the feature '{}' is not known", excerpt(name));
            }
            let input: Result<ValueId> = add(position, name, ValueType::F32, true);
            float_positions.insert(number, floats.len());
            floats.push(Float {
                input: input?,
                borders,
                nan_is_above: has_nans && treatment == NAN_IS_ABOVE,
            });
        }
        for own in ensemble.tables(field::CATEGORICAL, CATEGORICAL)? {
            let (number, position, name) = (own.or(0, u32::MAX)?, own.or(1, u32::MAX)?, own.or(2, "")?);
            // CatBoost refuses a missing category, so such a row has no result.
            categorical.insert(number, add(position, name, ValueType::Category, false)?);
        }
        Ok(Self { inputs: inputs.into_iter().flatten().collect(), floats, float_positions, categorical })
    }
}

fn refuse_unsupported(ensemble: Table) -> Result<()> {
    for (list, kind, known) in
        [(field::TEXTS, "text feature", 4), (field::EMBEDDINGS, "embedding feature", 5)]
    {
        if let Some(feature) = ensemble.tables(list, (kind, known))?.first() {
            let name = match feature.or(2, "")? {
                "" => feature.or(1, -1i32)?.to_string(),
                name => excerpt(name).to_string(),
            };
            bail!(
                Format,
                "the {kind} '{name}' is not supported; train the model on numeric and categorical features"
            );
        }
    }
    match ensemble.list::<u32>(field::ESTIMATED)?.is_empty() {
        true => Ok(()),
        false => bail!(Format, "features that CatBoost estimates from others are not supported"),
    }
}
