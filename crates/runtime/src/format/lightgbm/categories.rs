//! The categories of the pandas columns that a model was trained on.
//!
//! `pandas_categorical` has a list for each column of that type, in order, but does not say which columns those
//! were. They are usually the categorical features. But an ordered column is trained on as numbers, and a column
//! of integers can be declared categorical, so the lists are matched with what the file says of each feature.

use super::sections::File;
use crate::error::{bail, error};
use crate::format::booster::{Categories, Feature, Names, Unseen, Value};
use crate::{Assumption, Result};

/// The most pairs of a list and a feature that are weighed.
const MAX_PAIRS: usize = 1 << 24;

/// What the training data of a feature looked like.
struct Evidence {
    is_categorical: bool,
    /// The fewest categories that its values could be the codes of, if they could be codes.
    categories: Option<usize>,
}

/// Gives `features` their categories.
pub(super) fn read(file: &File, features: &mut [Feature]) -> Result<Vec<Assumption>> {
    let lists = read_lists(file.pandas_categorical.unwrap_or("null"))?;
    if lists.is_empty() {
        return Ok(Vec::new());
    }
    let mut evidence: Vec<_> =
        file.header.words("feature_infos")?.take(features.len() + 1).map(Evidence::new).collect();
    if evidence.len() != features.len() {
        bail!(Format, "'feature_infos' does not have an entry for each of the {} features", features.len());
    }
    for index in file.declared_categorical.split(',').filter_map(|index| index.trim().parse::<usize>().ok()) {
        if let Some(feature) = evidence.get_mut(index) {
            feature.is_categorical = true;
        }
    }
    let owners = owners(&lists.iter().map(Names::len).collect::<Vec<_>>(), &evidence)?;
    let mut assumptions = Vec::new();
    if !owners.iter().copied().eq((0..features.len()).filter(|&index| evidence[index].is_categorical)) {
        let names: Vec<_> = owners.iter().map(|&owner| features[owner].name.as_str()).collect();
        let what = format!("that the pandas columns with categories were {}", names.join(", "));
        assumptions.push(Assumption::Default(what));
    }
    for (names, owner) in lists.into_iter().zip(owners) {
        features[owner].categories = Some(Categories { names, unseen: Unseen::Missing });
    }
    Ok(assumptions)
}

fn read_lists(json: &str) -> Result<Vec<Names>> {
    if "null".starts_with(json) && json != "null" {
        bail!(Format, "the file is cut short; save or download it again");
    }
    let (document, mut lists) = (Value::document(json.as_bytes(), false, "pandas_categorical")?, Vec::new());
    if !document.is_null() {
        document.for_each(|list| {
            lists.push(match (list.texts(), list.numbers()) {
                (Ok(names), _) => Names::of_text(names)?,
                (_, Ok(numbers)) => Names::of_numbers(&numbers)?,
                _ => bail!(Format, "a list in 'pandas_categorical' is neither all strings nor all numbers"),
            });
            Ok(())
        })?;
    }
    Ok(lists)
}

impl Evidence {
    /// Reads `none`, a range such as `[0:2.5]`, or codes such as `-1:2:0:1`.
    fn new(info: &str) -> Self {
        let range = info.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if info == "none" {
            return Self { is_categorical: false, categories: Some(0) };
        }
        let mut codes = range.unwrap_or(info).split(':').filter(|&code| range.is_some() || code != "-1");
        let categories = codes
            .try_fold(0, |most: usize, code| Some(most.max(code.parse::<usize>().ok()?.checked_add(1)?)));
        Self { is_categorical: range.is_none(), categories }
    }
}

/// The best ways of matching some lists with some features.
#[derive(Clone, Copy, Default)]
struct Best {
    /// The categorical features that get a list.
    covered: u32,
    ways: u8,
}

/// The feature of each list, given their `sizes`: the one match, in order, that covers most categorical features.
fn owners(sizes: &[usize], features: &[Evidence]) -> Result<Vec<usize>> {
    let unclear = || {
        error!(
            Format,
            "the file does not show which features its {} lists of pandas categories belong to; train the model \
             with exactly the columns of type category as its categorical_feature",
            sizes.len()
        )
    };
    // A list can only be with a feature that leaves room for the lists before and after it.
    let slack = features.len().checked_sub(sizes.len()).ok_or_else(unclear)?;
    if sizes.len().saturating_mul(slack + 1) > MAX_PAIRS {
        bail!(Limit, "the model has too many features with pandas categories: {}", sizes.len());
    }
    // `best[skipped]` is for the lists so far, among that many more features than lists.
    let mut best = vec![Best { covered: 0, ways: 1 }; slack + 1];
    let mut takes_last = Vec::with_capacity(sizes.len() * (slack + 1));
    for (list, &size) in sizes.iter().enumerate() {
        let mut without = Best::default();
        for (feature, best) in features[list..].iter().zip(&mut best) {
            let fits = best.ways > 0 && feature.categories.is_some_and(|fewest| fewest <= size);
            let covered = best.covered + u32::from(feature.is_categorical);
            let is_better = fits && (without.ways == 0 || covered > without.covered);
            if is_better {
                without = Best { covered, ways: best.ways };
            } else if fits && covered == without.covered {
                without.ways = without.ways.saturating_add(best.ways);
            }
            takes_last.push(is_better);
            *best = without;
        }
    }
    if best[slack].ways != 1 {
        return Err(unclear());
    }
    let (mut owners, mut skipped) = (vec![0; sizes.len()], slack);
    for (list, takes_last) in takes_last.chunks_exact(slack + 1).enumerate().rev() {
        skipped = takes_last[..=skipped].iter().rposition(|&takes| takes).ok_or_else(unclear)?;
        owners[list] = list + skipped;
    }
    Ok(owners)
}
