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

/// Gives `features` their categories. `named` are the owners of the lists, if the user has said.
pub(super) fn read(
    file: &File,
    named: Option<&[String]>,
    features: &mut [Feature],
) -> Result<Vec<Assumption>> {
    let lists = read_lists(file.pandas_categorical.unwrap_or("null"))?;
    if lists.is_empty() && named.is_none() {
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
    let (owners, assumption) = match named {
        Some(named) => (named_owners(named, &lists, features, &evidence)?, None),
        None => {
            let owners = owners(&lists.iter().map(Names::len).collect::<Vec<_>>(), &evidence)?;
            let assumption = assumption(&lists, &owners, features, &evidence);
            (owners, assumption)
        }
    };
    for (names, owner) in lists.into_iter().zip(owners) {
        features[owner].categories = Some(Categories { names, unseen: Unseen::Missing });
    }
    Ok(Vec::from_iter(assumption))
}

fn named_owners(
    named: &[String],
    lists: &[Names],
    features: &[Feature],
    evidence: &[Evidence],
) -> Result<Vec<usize>> {
    let position = |name: &String| {
        let saved = name.replace(' ', "_");
        let found = features.iter().position(|feature| feature.name == saved);
        found
            .ok_or_else(|| error!(Options, "categories= names '{name}', which is not a feature of the model"))
    };
    let mut owners: Vec<usize> = named.iter().map(position).collect::<Result<_>>()?;
    owners.sort_unstable();
    owners.dedup();
    if owners.len() != lists.len() {
        bail!(
            Options,
            "categories= names {} of the features, but the file has lists for {}",
            owners.len(),
            lists.len()
        );
    }
    match owners.iter().zip(lists).find(|&(&owner, list)| !evidence[owner].has_room_in(list.len())) {
        Some((&owner, _)) => {
            bail!(Options, "'{}' was not trained on the codes of its list", features[owner].name)
        }
        None => Ok(owners),
    }
}

/// A list of strings with the wrong feature is a type error. One of numbers would give wrong results.
fn assumption(
    lists: &[Names],
    owners: &[usize],
    features: &[Feature],
    evidence: &[Evidence],
) -> Option<Assumption> {
    let others = || {
        (0..).zip(evidence).filter(|(index, _)| owners.binary_search(index).is_err()).map(|(_, other)| other)
    };
    let has_rival = |(list, &owner): (&Names, &usize)| {
        let is_rival = |other: &Evidence| {
            other.has_room_in(list.len()) && (other.fit(list.len()) > 0 || !evidence[owner].is_categorical)
        };
        matches!(list, Names::Numbers(_)) && others().any(is_rival)
    };
    let names: Vec<_> = owners.iter().map(|&owner| features[owner].name.as_str()).collect();
    let what = format!(
        "that the pandas columns with categories were {} (to choose, add the option #categories=)",
        names.join(", ")
    );
    if lists.iter().zip(owners).any(has_rival) {
        return Some(Assumption::Doubtful(what));
    }
    let are_categorical =
        owners.iter().copied().eq((0..features.len()).filter(|&index| evidence[index].is_categorical));
    (!are_categorical).then_some(Assumption::Default(what))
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

    fn has_room_in(&self, size: usize) -> bool {
        self.categories.is_some_and(|fewest| fewest <= size)
    }

    /// Being categorical outweighs any number of features whose highest code is a list's last.
    fn fit(&self, size: usize) -> u64 {
        u64::from(self.is_categorical) << 32 | u64::from(self.categories == Some(size))
    }
}

/// The best ways of matching some lists with some features.
#[derive(Clone, Copy, Default)]
struct Best {
    /// The sum of [`Evidence::fit`].
    covered: u64,
    ways: u8,
}

/// The feature of each list, given their `sizes`: the one match, in order, that fits best.
fn owners(sizes: &[usize], features: &[Evidence]) -> Result<Vec<usize>> {
    let unclear = || {
        error!(
            Format,
            "the file does not show which features were pandas columns of type category (it has lists for {}); \
             name them with the option #categories=a,b",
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
            let fits = best.ways > 0 && feature.has_room_in(size);
            let covered = best.covered + feature.fit(size);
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
