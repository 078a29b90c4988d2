//! Binds columns, or the fields of a struct, to a model's inputs by name.

use std::collections::HashMap;
use std::sync::LazyLock;

use datafusion_predict_runtime::{InputSpec, Signature, Task, ValueType};
use regex::Regex;

use crate::error::{Problem, refuse};

/// An error lists this many names at most.
const LISTED: usize = 20;

/// For each input, the position of its name among `names`. `owner` says what they name, as in `the struct`.
pub(crate) fn bind(
    model: &str,
    signature: &Signature,
    owner: &str,
    names: &[&str],
) -> Result<Vec<usize>, Problem> {
    let named = signature.named_inputs();
    if let Some(pair) = signature.of_task(Task::Pair).filter(|pair| pair.inputs.len() > named.len())
        && let Some(&second) = candidates(&pair.inputs, names)[1].first()
    {
        refuse!(
            "{owner} has '{}', but {model} reads one text unless it has the option task=pair; \
             add that, or leave the column out",
            names[second]
        );
    }
    let candidates = candidates(&named, names);
    let inputs = || named.iter().map(|input| input.name.as_str()).zip(&candidates);
    let missing: Vec<&str> = inputs().filter(|(_, found)| found.is_empty()).map(|(name, _)| name).collect();
    if !missing.is_empty() {
        let wide = named.iter().find(|input| input.width > 1 && input.name == missing[0]);
        let as_list = wide.map(|InputSpec { name, width, .. }| {
            format!("; {name} is a list of {width}, so build it in a subquery: [a, b, ...] AS \"{name}\"")
        });
        let advice = match names {
            ["c0", ..] => "; struct(a, b) names its fields c0 and c1, so write {a: a, b: b}",
            _ if as_list.is_some() => as_list.as_deref().unwrap_or_default(),
            _ if missing.len() == candidates.len() => {
                "; rename them, or pass the features in order to predict"
            }
            _ => "",
        };
        refuse!(
            "{model} takes features by name that {owner} lacks; missing: {}; it has: {}{advice}",
            some_of(&missing),
            some_of(names)
        );
    }
    let mut taken = vec![None; names.len()];
    let sole = |(input, found): (&'_ str, &Vec<usize>)| {
        let &[position] = &found[..] else {
            let found: Vec<&str> = found.iter().map(|&position| names[position]).collect();
            refuse!("the feature '{input}' of {model} could be any of {} in {owner}", some_of(&found));
        };
        match taken[position].replace(input.to_owned()) {
            // A column that chooses the model may be one of its features too.
            Some(other) if other != input || named[0].value_type != ValueType::Category => refuse!(
                "'{}' in {owner} could be the feature '{other}' or '{input}' of {model}",
                names[position]
            ),
            _ => Ok(position),
        }
    };
    inputs().map(sole).collect()
}

/// Fails if features that are passed by position have the model's own names in another order. One name that is
/// out of place may be deliberate.
pub(crate) fn check_order(model: &str, signature: &Signature, names: &[&str]) -> Result<(), Problem> {
    let named = signature.named_inputs();
    if names.len() != named.len() {
        return Ok(());
    }
    let is_misplaced = |(input, found): &(usize, Vec<usize>)| !found.is_empty() && !found.contains(input);
    if candidates(&named, names).into_iter().enumerate().filter(is_misplaced).count() > 1 {
        let order: Vec<&str> = named.iter().map(|input| input.name.as_str()).collect();
        refuse!(
            "{model} takes its features in the order {}, but was given {}; \
             reorder them, or pass a struct such as {{a: a, b: b}} to bind them by name",
            order.join(", "),
            some_of(names)
        );
    }
    Ok(())
}

/// The inputs that `names` lack, as the end of an error; nothing unless the others are there.
pub(super) fn missing(signature: &Signature, names: &[&str]) -> String {
    let named = signature.named_inputs();
    let found = named.iter().zip(candidates(&named, names));
    let missing: Vec<&str> =
        found.filter(|(_, found)| found.is_empty()).map(|(input, _)| input.name.as_str()).collect();
    match missing.len() {
        count if count == 0 || count == named.len() => String::new(),
        _ => format!("; missing: {}", some_of(&missing)),
    }
}

/// For each input, the names that are its own, or else those that are [spelt like it](is_spelt_like).
fn candidates(inputs: &[InputSpec], names: &[&str]) -> Vec<Vec<usize>> {
    let mut by_letters = HashMap::<String, Vec<usize>>::new();
    for (position, name) in names.iter().enumerate() {
        by_letters.entry(letters(name)).or_default().push(position);
    }
    let of = |input: &str| {
        let alike = by_letters.get(&letters(input)).into_iter().flatten().copied();
        let same: Vec<usize> = alike.clone().filter(|&position| names[position] == input).collect();
        if same.is_empty() {
            alike.filter(|&position| is_spelt_like(input, names[position])).collect()
        } else {
            same
        }
    };
    inputs.iter().map(|input| of(&input.name)).collect()
}

/// A name's letters and digits in lower case. Combining marks are not letters here, because they are not in Python.
fn letters(name: &str) -> String {
    static OTHERS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[^\p{L}\p{N}]").expect("a valid pattern"));
    if name.is_ascii() {
        return name
            .chars()
            .filter(char::is_ascii_alphanumeric)
            .map(|letter| letter.to_ascii_lowercase())
            .collect();
    }
    OTHERS.replace_all(&name.to_lowercase(), "").into_owned()
}

/// Whether two names with the same [`letters`] differ only as tools make them differ. SQL folds `Age` to `age`, a CSV
/// header has spaces around its names, LightGBM saves `a b` as `a_b`, and skl2onnx saves `1st` as `_1st` and puts `_`
/// for all other signs but `+`. Two different signs, as in `A+` and `A-`, are never alike.
fn is_spelt_like(feature: &str, column: &str) -> bool {
    let is_alike = |feature: &str, column: &str| {
        feature.chars().count() == column.chars().count()
            && feature.chars().zip(column.chars()).all(|pair| match pair {
                (a, b) if a == b => true,
                ('_', '+') => false,
                ('_', sign) | (sign, '_') => letters(&sign.to_string()).is_empty(),
                _ => false,
            })
    };
    fn bare(name: &str) -> &str {
        name.strip_prefix('_').filter(|rest| rest.starts_with(char::is_numeric)).unwrap_or(name).trim()
    }
    let (feature, column) = (feature.to_lowercase(), column.to_lowercase());
    is_alike(&feature, &column) || is_alike(bare(&feature), bare(&column))
}

fn some_of(names: &[&str]) -> String {
    match names.split_at_checked(LISTED) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
