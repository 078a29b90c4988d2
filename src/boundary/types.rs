//! The checks that can be made from types alone, when a query is planned.

use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion_predict_runtime::{InputSpec, Signature, Task, ValueType};

use super::{advice, names};
use crate::error::{Problem, refuse};

/// The type of a list's elements, for any kind of list.
pub(crate) fn element_type(data_type: &DataType) -> Option<&DataType> {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView};
    match data_type {
        List(field) | LargeList(field) | FixedSizeList(field, _) | ListView(field) | LargeListView(field) => {
            Some(field.data_type())
        }
        _ => None,
    }
}

/// The number of values in each row, if the type fixes it. A bare NULL may stand for a list of any length.
pub(crate) fn known_width(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::FixedSizeList(_, width) => usize::try_from(*width).ok(),
        DataType::Null => None,
        other => element_type(other).is_none().then_some(1),
    }
}

fn converts_to(data_type: &DataType, target: ValueType) -> bool {
    match (data_type, target) {
        (DataType::Null, _) => true,
        (DataType::Dictionary(_, values), _) => converts_to(values, target),
        (DataType::RunEndEncoded(_, values), _) => converts_to(values.data_type(), target),
        (_, ValueType::Text) => data_type.is_string(),
        (DataType::Boolean, _) => true,
        (_, ValueType::Category) => data_type.is_string() || data_type.is_integer(),
        (_, ValueType::I64) => data_type.is_integer(),
        (_, ValueType::F32 | ValueType::F64) => data_type.is_numeric(),
    }
}

/// Fails unless a column of `data_type` can feed an input of type `target`.
pub(crate) fn check_type(
    model: &str,
    name: &str,
    data_type: &DataType,
    target: ValueType,
) -> Result<(), Problem> {
    if converts_to(element_type(data_type).unwrap_or(data_type), target) {
        return Ok(());
    }
    let wanted = match target {
        ValueType::F32 | ValueType::F64 => "numbers, booleans or lists of them",
        ValueType::I64 => "integers",
        ValueType::Text => "strings",
        ValueType::Category => "strings or integers",
    };
    let advice = advice::for_type(name, data_type, target);
    refuse!("'{name}' has type {data_type}, but {model} takes {wanted} there{advice}")
}

/// Fails if the types of a call's features cannot fit the model.
pub(crate) fn check_features(
    model: &str,
    signature: &Signature,
    features: &[FieldRef],
) -> Result<(), Problem> {
    if let [only] = features
        && let DataType::Struct(fields) = only.data_type()
    {
        return bind_fields(model, signature, "the struct", fields).map(drop);
    }
    let names: Vec<&str> = features.iter().map(|feature| feature.name().as_str()).collect();
    let types: Vec<ValueType> = signature.inputs.iter().map(|input| input.value_type).collect();
    let mut position = Some(0);
    for feature in features {
        // After a list of unknown length, a feature's input is known only if all inputs have one type.
        let target = match position {
            _ if types.iter().all(|&other| other == types[0]) => types.first().copied(),
            Some(position) => input_at(signature, position),
            None => None,
        };
        if let Some(target) = target {
            check_type(model, feature.name(), feature.data_type(), target)?;
        }
        position = position.zip(known_width(feature.data_type())).map(|(position, width)| position + width);
    }
    let known: usize = features.iter().filter_map(|feature| known_width(feature.data_type())).sum();
    match position {
        Some(given) if given != signature.features() => {
            Err(wrong_count(model, signature, &given.to_string(), &names::missing(signature, &names)))
        }
        None if known > signature.features() => {
            Err(wrong_count(model, signature, &format!("at least {known}"), ""))
        }
        _ => Ok(()),
    }
}

/// For each input, the position of its field, once that field's type and width have been checked.
pub(crate) fn bind_fields(
    model: &str,
    signature: &Signature,
    owner: &str,
    fields: &Fields,
) -> Result<Vec<usize>, Problem> {
    let names: Vec<&str> = fields.iter().map(|field| field.name().as_str()).collect();
    let bound = names::bind(model, signature, owner, &names)?;
    for (input, field) in signature.named_inputs().iter().zip(bound.iter().map(|&position| &fields[position]))
    {
        check_type(model, field.name(), field.data_type(), input.value_type)?;
        known_width(field.data_type())
            .map_or(Ok(()), |width| check_width(model, input, field.name(), width))?;
    }
    Ok(bound)
}

/// Fails unless a column that is bound by name has its input's width.
pub(super) fn check_width(model: &str, input: &InputSpec, name: &str, width: usize) -> Result<(), Problem> {
    if width != input.width {
        refuse!(
            "the input '{}' of {model} has a width of {}, but '{name}' has a width of {width}",
            input.name,
            input.width
        );
    }
    Ok(())
}

fn input_at(signature: &Signature, position: usize) -> Option<ValueType> {
    let mut end = 0;
    let contains = |width: usize, end: &mut usize| {
        *end += width;
        position < *end
    };
    signature.inputs.iter().find(|input| contains(input.width, &mut end)).map(|input| input.value_type)
}

pub(super) fn wrong_count(model: &str, signature: &Signature, given: &str, detail: &str) -> Problem {
    let (count, verb) = (signature.features(), if given == "1" { "was" } else { "were" });
    let noun = if count == 1 { "feature" } else { "features" };
    let wanted = match (count, signature.of_task(Task::Pair)) {
        (1, Some(_)) => "one text or two".to_owned(),
        (_, Some(_)) => "two texts, such as a question and a passage".to_owned(),
        _ => format!("{count} {noun}"),
    };
    format!("{model} takes {wanted}, but {given} {verb} given{detail}").into()
}

/// Fails unless these are two vectors that can have the same length.
pub(crate) fn check_vectors(arguments: &[FieldRef]) -> Result<(), Problem> {
    let [left, right] = arguments else {
        refuse!("it takes two vectors, not {}", arguments.len());
    };
    for field in arguments {
        let data_type = field.data_type();
        if !data_type.is_null()
            && !element_type(data_type).is_some_and(|element| converts_to(element, ValueType::F64))
        {
            refuse!("'{}' has type {data_type}, but a vector must be a list of numbers", field.name());
        }
    }
    match (known_width(left.data_type()), known_width(right.data_type())) {
        (Some(a), Some(b)) if a != b => {
            Err(unequal_lengths(&format!("'{}'", left.name()), a, &format!("'{}'", right.name()), b))
        }
        _ => Ok(()),
    }
}

pub(super) fn unequal_lengths(left: &str, a: usize, right: &str, b: usize) -> Problem {
    format!("the vectors must have the same length, but {left} has {a} elements and {right} has {b}").into()
}
