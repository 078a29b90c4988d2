//! Tells a scikit-learn pipeline which of its features are `Float32`.
//!
//! The library scales such features in f32, and the rounding can carry a value across a tree's threshold.

use datafusion::arrow::datatypes::DataType;
use datafusion_predict_runtime::{Assumption, Options, Signature};

use super::types::{bind_fields, element_type, known_width};
use crate::error::{Problem, refuse};

/// The option that the model lacks for features of these types, if it lacks one.
pub(crate) fn float32_option<'a>(
    signature: &Signature,
    types: impl IntoIterator<Item = &'a DataType>,
) -> Option<String> {
    if !signature.assumptions.contains(&Assumption::Float64Features) {
        return None;
    }
    let mut types = Vec::from_iter(types);
    if let &[DataType::Struct(fields)] = &types[..] {
        let bound = bind_fields("", signature, "", fields).ok()?;
        types = bound.into_iter().map(|position| fields[position].data_type()).collect();
    }
    let known: usize = types.iter().filter_map(|own| known_width(own)).sum();
    let are_f32 = types.iter().flat_map(|&own| {
        let width = known_width(own).unwrap_or(signature.features().saturating_sub(known));
        std::iter::repeat_n(element_type(own).unwrap_or(own) == &DataType::Float32, width)
    });
    let listed = signature.inputs.iter().zip(are_f32).filter(|(_, is_f32)| *is_f32);
    match Vec::from_iter(listed.map(|(input, _)| Options::escape(&input.name))) {
        names if names.is_empty() => None,
        names if names.len() == signature.features() => Some("float32=*".to_owned()),
        names => Some(format!("float32={}", names.join(","))),
    }
}

/// Fails where the option could not be added for the user.
pub(crate) fn check_float32<'a>(
    model: &str,
    signature: &Signature,
    types: impl IntoIterator<Item = &'a DataType>,
) -> Result<(), Problem> {
    if let Some(option) = float32_option(signature, types) {
        refuse!(
            Options,
            "scikit-learn would compute the steps of {model} in float32 for these features, which can change a tree's leaves; add \
             the option {option} to the model's path, after a #, or cast them to DOUBLE"
        );
    }
    Ok(())
}
