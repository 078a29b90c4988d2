//! The categories of the training data, which XGBoost saves since version 3.1.

use std::collections::{HashMap, HashSet};

use super::tree::index;
use super::version::Version;
use crate::base::{Result, bail, error, excerpt};
use crate::import::booster::{Categories, Feature, Names, Unseen, Value};

const UNSEEN: &str =
    "XGBoost refuses such a value too, so leave the row out, or add the option unknown=missing";
const UNSEEN_OR_LOST: &str = "XGBoost 3.1 to 3.3 cuts its list of names short when some from pandas are not ASCII, \
                              so if the model was trained with this one, train it again with XGBoost 3.4 or later, \
                              or with ASCII names";

/// Gives `features` their categories.
pub(super) fn read(saved: Value, version: Version, features: &mut [Feature]) -> Result<()> {
    // The other two are an index for searching the lists.
    let [lists] = saved.fields(["enc"], &["feature_segments", "sorted_idx"])?;
    let (mut position, count) = (0, features.len());
    let miscounted = || error!(Format, "'cats' does not have an entry for each of the {count} features");
    lists.required()?.for_each(|list| {
        let feature = features.get_mut(position).ok_or_else(miscounted)?;
        position += 1;
        let about = format!("the categories of feature '{}'", excerpt(&feature.name));
        feature.categories = read_list(list, version).map_err(|error| error.about(about))?;
        Ok(())
    })?;
    if position == 0 || position == count { Ok(()) } else { Err(miscounted()) }
}

fn read_list(list: Value, version: Version) -> Result<Option<Categories>> {
    let [offsets, values, kind] = list.fields(["offsets", "values", "type"], &[])?;
    let mut values = values.required()?.numbers()?;
    let Some(offsets) = offsets.value else {
        // Unsigned integers are saved as the signed ones with the same bits.
        let bits = match kind.required()?.number()? {
            10.0 => Some(8),
            12.0 => Some(16),
            14.0 => Some(32),
            16.0 => Some(64),
            7.0 | 8.0 | 9.0 | 11.0 | 13.0 | 15.0 => None,
            other => bail!(Format, "the type {other} is not known"),
        };
        if let Some(bits) = bits {
            values.iter_mut().filter(|value| **value < 0.0).for_each(|value| *value += 2f64.powi(bits));
        }
        let names = Names::of_numbers(&values)?;
        return Ok((names.len() > 0).then_some(Categories { names, unseen: Unseen::Refused(UNSEEN) }));
    };
    let offsets: Vec<usize> = offsets.numbers()?.into_iter().map(index).collect();
    if offsets.len() < 2 {
        return Ok(None);
    }
    let bytes: Vec<u8> = values.into_iter().map(|value| value as i16 as u8).collect();
    if offsets[0] != 0 || !offsets.is_sorted() || offsets.last() != Some(&bytes.len()) {
        bail!(Format, "the offsets do not fit the {} bytes of the names", bytes.len());
    }
    let in_bytes = offsets.windows(2).map(|pair| String::from_utf8(bytes[pair[0]..pair[1]].to_vec()).ok());
    Ok(Some(match in_bytes.collect::<Option<Vec<String>>>() {
        Some(names) if bytes.is_ascii() || version >= Version(3, 4, 0) => {
            Categories { names: Names::of_text(names)?, unseen: Unseen::Refused(UNSEEN) }
        }
        in_bytes => {
            let names = surviving_names(&bytes, &offsets, in_bytes.unwrap_or_default());
            Categories { names: Names::Text(names), unseen: Unseen::Refused(UNSEEN_OR_LOST) }
        }
    }))
}

/// Before version 3.4, the offsets count bytes if the names came from polars or pyarrow. From pandas they count
/// characters, and only that many bytes are kept, so the last names are lost. The file does not say which it is.
///
/// A name that is whole in either reading is kept. But if the readings give some name different codes, that name is
/// dropped, as are those that are only `in_bytes`, since one of them could be a lost name with another code.
fn surviving_names(bytes: &[u8], offsets: &[usize], in_bytes: Vec<String>) -> HashMap<String, u32> {
    let characters: Vec<char> =
        bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid()).chars().collect();
    let whole = offsets.windows(2).map_while(|pair| characters.get(pair[0]..pair[1]));
    let mut names: HashMap<String, u32> = whole.map(String::from_iter).zip(0..).collect();
    let mut readings_agree = in_bytes.iter().collect::<HashSet<_>>().len() == in_bytes.len();
    for (name, code) in in_bytes.iter().zip(0..) {
        if names.get(name).is_some_and(|&other| other != code) {
            names.remove(name);
            readings_agree = false;
        }
    }
    if readings_agree {
        names.extend(in_bytes.into_iter().zip(0..));
    }
    names
}
