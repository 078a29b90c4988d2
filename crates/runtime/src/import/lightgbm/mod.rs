//! Models that LightGBM saved as text.

mod categories;
mod objective;
mod owners;
mod sections;
mod tree;

use self::sections::{File, Section};
use super::Imported;
use super::booster::{self, Booster, Feature, Reading, contains, text_start};
use crate::base::{Options, Result, bail, error};
use crate::ir::forest::{Aggregate, FloatType, ForestBuilder};
use crate::ir::{Labels, Meaning};

const LIBRARY: &str = "LightGBM";

const HEADER_KEYS: [&str; 11] = [
    "version",
    "num_tree_per_iteration",
    "max_feature_idx",
    "objective",
    "average_output",
    "feature_names",
    "feature_infos",
    "tree_sizes",
    // The rest do not affect a prediction.
    "num_class",
    "label_index",
    "monotone_constraints",
];

pub(super) fn recognises(start: &[u8]) -> bool {
    match text_start(start) {
        [b't', b'r', b'e', b'e', b' ' | b'\r' | b'\n', rest @ ..] => {
            rest.trim_ascii_start().starts_with(b"version=")
        }
        [b'{', ..] => contains(start, b"\"num_tree_per_iteration\""),
        _ => false,
    }
}

pub(super) fn import(bytes: &[u8], options: &Options) -> Result<Imported> {
    let bytes = text_start(bytes);
    if bytes.starts_with(b"{") {
        bail!(Format, "the file is from LightGBM's dump_model; save the model with save_model('model.txt')");
    }
    if options.one("missing").is_some() {
        bail!(
            Options,
            "the option 'missing' does not apply to a model from LightGBM, which saves what is missing"
        );
    }
    options.allow_only(&["labels", "categories", "output"], "a model from LightGBM")?;
    let text = str::from_utf8(bytes).map_err(|cause| {
        error!(Format, "the file is cut short or is not UTF-8 after byte {}", cause.valid_up_to())
    })?;
    let text = sections::with_line_feeds(text);
    let file = File::split(&text)?;

    let mut unsupported = Vec::new();
    let outputs: usize = file.header.one("num_tree_per_iteration")?;
    let (link, meaning) = objective::read(&file, outputs, &mut unsupported)?;
    if file.trees().any(|tree| tree.get("is_linear").is_some_and(|flag| flag != "0")) {
        unsupported.push("linear trees (train with linear_tree=false)".to_owned());
    }
    booster::check_supported(&unsupported, LIBRARY)?;
    file.header.check_keys(&HEADER_KEYS, "the header")?;

    let mut features = read_features(file.header)?;
    categories::read(&file, options, &mut features)?;
    let mut forest =
        ForestBuilder::new(features.len() * Reading::ALL.len(), outputs, FloatType::F64, Aggregate::Sum)?;
    let margin_scale = add_trees(&file, features.len(), outputs, &mut forest)?;
    let booster = Booster {
        features,
        float_type: FloatType::F64,
        missing: None,
        forest: forest.build(),
        margin_scale,
        link,
    };
    let mut imported = booster.imported("lightgbm", meaning, options.list("labels"))?;
    if meaning != Meaning::Values {
        // Only the Python object of an `LGBMClassifier` has its `classes_`.
        imported.signature.labels.get_or_insert(Labels::Unrecorded);
    }
    Ok(imported)
}

fn read_features(header: Section) -> Result<Vec<Feature>> {
    let count = header.one::<usize>("max_feature_idx")?.saturating_add(1);
    booster::check_feature_count(count)?;
    let names = header.words("feature_names")?;
    if names.clone().count() != count {
        bail!(Format, "the model has {count} features, but {} names for them", names.count());
    }
    Ok(names.map(|name| Feature { name: name.to_owned(), categories: None }).collect())
}

/// The trees take turns among the outputs. A random forest averages its iterations, though LightGBM gives their sum as
/// its raw score. Returns the ratio of the raw score to the forest's.
fn add_trees(file: &File, features: usize, outputs: usize, forest: &mut ForestBuilder) -> Result<f64> {
    let count = file.trees().count();
    if let Some(listed) =
        file.header.words("tree_sizes").ok().map(Iterator::count).filter(|&listed| listed != count)
    {
        bail!(Format, "the model says that it has {listed} trees, but it has {count}");
    }
    if !count.is_multiple_of(outputs) {
        bail!(Format, "the model has {count} trees, which do not divide among its {outputs} outputs");
    }
    let weight = if file.header.has_flag("average_output") { outputs as f64 / count as f64 } else { 1.0 };
    for (index, tree) in file.trees().enumerate() {
        tree.check_keys(&tree::KEYS, format_args!("tree {index}"))?;
        let nodes = tree::read(tree, features, index % outputs, weight);
        let nodes = nodes.map_err(|error| error.about(format_args!("tree {index}")))?;
        forest.add_tree_with_covers(&nodes, &tree::covers(tree, nodes.len()).unwrap_or_default())?;
    }
    Ok(if count > 0 { weight.recip() } else { 1.0 })
}
