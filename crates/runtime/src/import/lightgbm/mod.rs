//! Models that LightGBM saved as text.

mod categories;
mod linear;
mod objective;
mod owners;
mod sections;
mod tree;

use self::sections::{File, Section};
use super::Imported;
use super::booster::{self, Booster, Feature, Learners, Reading, contains, text_start};
use crate::base::limits::MAX_OUTPUTS;
use crate::base::{Options, Result, bail, error};
use crate::ir::forest::{Aggregate, FloatType, ForestBuilder};
use crate::ir::{Labels, LinearLeaves, Meaning};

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
    options.allow_only(&["labels", "categories", "output", "unknown"], "a model from LightGBM")?;
    let text = str::from_utf8(bytes).map_err(|cause| {
        error!(Format, "the file is cut short or is not UTF-8 after byte {}", cause.valid_up_to())
    })?;
    let text = sections::with_line_feeds(text);
    let file = File::split(&text)?;

    let mut unsupported = Vec::new();
    let outputs: usize = file.header.one("num_tree_per_iteration")?;
    let (link, meaning) = objective::read(&file, outputs, &mut unsupported)?;
    booster::check_supported(&unsupported, LIBRARY)?;
    file.header.check_keys(&HEADER_KEYS, "the header")?;

    let mut features = read_features(file.header)?;
    categories::read(&file, options, &mut features)?;
    let (learners, margin_scale) = read_trees(&file, features.len(), outputs)?;
    let booster =
        Booster { features, float_type: FloatType::F64, missing: None, learners, margin_scale, link };
    let mut imported = booster.imported("lightgbm", meaning, options.list("labels"), options.unknown()?)?;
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
/// its raw score. Also returns the ratio of the raw score to the forest's.
fn read_trees(file: &File, features: usize, outputs: usize) -> Result<(Learners, f64)> {
    let count = file.trees().count();
    let builder =
        |outputs| ForestBuilder::new(features * Reading::ALL.len(), outputs, FloatType::F64, Aggregate::Sum);
    let (mut forest, mut linear) = (builder(outputs)?, None);
    if let Some(listed) =
        file.header.words("tree_sizes").ok().map(Iterator::count).filter(|&listed| listed != count)
    {
        bail!(Format, "the model says that it has {listed} trees, but it has {count}");
    }
    if !count.is_multiple_of(outputs) {
        bail!(Format, "the model has {count} trees, which do not divide among its {outputs} outputs");
    }
    let weight = if file.header.has_flag("average_output") { outputs as f64 / count as f64 } else { 1.0 };
    if file.trees().any(linear::is_linear) {
        if count > MAX_OUTPUTS {
            bail!(Limit, "the model has {count} linear trees; the limit is {MAX_OUTPUTS}");
        }
        (forest, linear) = (builder(count)?, Some(LinearLeaves { outputs, ..LinearLeaves::default() }));
    }
    for (index, tree) in file.trees().enumerate() {
        tree.check_keys(&tree::KEYS, format_args!("tree {index}"))?;
        let mut nodes = tree::read(tree, features, index % outputs, weight);
        if let Some(leaves) = &mut linear {
            nodes = nodes.and_then(|nodes| linear::take_leaves(tree, index, nodes, features, weight, leaves));
        }
        let nodes = nodes.map_err(|error| error.about(format_args!("tree {index}")))?;
        forest.add_tree_with_covers(&nodes, &tree::covers(tree, nodes.len()).unwrap_or_default())?;
    }
    let learners = match linear {
        Some(leaves) => Learners::LinearTrees(forest.build(), leaves),
        None => Learners::Trees(forest.build()),
    };
    Ok((learners, if count > 0 { weight.recip() } else { 1.0 }))
}
