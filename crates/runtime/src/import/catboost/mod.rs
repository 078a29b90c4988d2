//! Models that CatBoost saved in its binary format, `.cbm`.
//!
//! After four bytes of signature, the file has a FlatBuffers document with the trees, and then one for each table of
//! counters. Each document follows its size.

mod counters;
mod features;
mod objective;
mod splits;
mod table;
mod trees;

use self::counters::Tables;
use self::features::Features;
use self::objective::Objective;
use self::splits::Splits;
use self::table::{Kind, Table, damaged};
use super::Imported;
use crate::base::{Options, Result, bail, excerpt};
use crate::ir::{Op, Signature};

const SIGNATURE: &[u8] = b"CBM1";
/// The misspelling is CatBoost's.
const VERSION: &str = "FlabuffersModel_v1";
const COUNTERS_PART: &str = "static_provider_v1";

const CORE: Kind = ("the model", 4);
const ENSEMBLE: Kind = ("the trees", 19);
const METADATUM: Kind = ("the metadata", 2);

/// The fields of the table of trees. Those that are not listed repeat others, or belong to features that are refused.
mod field {
    pub const DIMENSION: usize = 0;
    pub const SPLITS: usize = 1;
    pub const SIZES: usize = 2;
    pub const CATEGORICAL: usize = 4;
    pub const FLOATS: usize = 5;
    pub const ONE_HOTS: usize = 6;
    pub const COUNTERS: usize = 7;
    pub const LEAF_VALUES: usize = 8;
    pub const LEAF_WEIGHTS: usize = 9;
    pub const STEPS: usize = 10;
    pub const LEAF_OFFSETS: usize = 11;
    pub const TEXTS: usize = 12;
    pub const ESTIMATED: usize = 13;
    pub const SCALE: usize = 14;
    pub const BIAS: usize = 15;
    pub const BIASES: usize = 16;
    pub const EMBEDDINGS: usize = 18;
}

pub(super) fn recognises(start: &[u8]) -> bool {
    start.starts_with(SIGNATURE)
}

pub(super) fn import(bytes: &[u8], options: &Options) -> Result<Imported> {
    if options.one("unknown").is_some() {
        bail!(
            Options,
            "unknown= does not apply to a model from CatBoost, which does not list its categories"
        );
    }
    options.allow_only(&["labels", "output"], "a model from CatBoost")?;
    let mut rest = bytes.get(SIGNATURE.len()..).unwrap_or_default();
    let core = Table::take_document(&mut rest, CORE)?;
    let version = core.or(0, "")?;
    if version != VERSION {
        bail!(Format, "CatBoost's format '{}' is not known; upgrade datafusion-predict", excerpt(version));
    }
    let ensemble = core.table(1, ENSEMBLE)?;
    let features = Features::read(ensemble, bytes.len())?;
    let mut tables = Tables::default();
    for part in core.list::<planus::Result<&str>>(3)? {
        match part.map_err(|_| damaged(CORE.0))? {
            COUNTERS_PART => tables = Tables::take(&mut rest)?,
            other => bail!(Format, "the part '{}' of this CatBoost model is not supported", excerpt(other)),
        }
    }
    if !rest.is_empty() {
        return Err(damaged(format_args!("{} bytes follow its end", rest.len())));
    }

    let objective =
        Objective::read(&core.tables(2, METADATUM)?, ensemble.or(field::DIMENSION, 0u32)? as usize, options)?;
    let mut splits = Splits::read(ensemble, &features, &tables)?;
    let forest = trees::read(ensemble, &splits, &objective.classes)?;
    let (parameters, outputs) = (forest.parameters() + splits.parameters, forest.outputs());
    splits.graph.push(Op::Trees(forest.into()), &splits.operands)?;
    let (margins, mut graph) = (splits.graph.clone(), splits.graph);
    objective.add_link(&mut graph)?;
    let signature = Signature {
        gives_class: objective.threshold.is_some(),
        ..Signature::new(features.inputs, outputs, objective.meaning, objective.labels)
    };
    Ok(Imported { format: "catboost", graph, margins: Ok(margins), signature, parameters, text_model: None })
}
