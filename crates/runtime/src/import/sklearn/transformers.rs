//! The steps that turn one table into another, and those that combine such steps.

use super::archive::Object;
use super::builder::{Builder, Table};
use super::classes::{by_class, unsupported};
use super::{encoders, imputer, scalers};
use crate::base::{Result, bail, excerpt};
use crate::ir::BinaryOp;

pub(super) fn transform(b: &mut Builder, step: Object, table: Table) -> Result<Table> {
    b.admit(table.columns.len())?;
    if step.is_none() || step.is("passthrough") {
        return Ok(table);
    }
    by_class(step, |class| {
        Some(match class {
            "Pipeline" => steps(step, "steps").and_then(|steps| {
                steps.into_iter().try_fold(table, |table, (_, step)| transform(b, step, table))
            }),
            "ColumnTransformer" => by_columns(b, step, &table, &[]),
            "FeatureUnion" => union(b, step, &table),
            "FunctionTransformer" => {
                step.find("func").map_or(Ok(table), |function| Err(unsupported(function)))
            }
            "FrozenEstimator" => step.get("estimator").and_then(|inner| transform(b, inner, table)),
            "SimpleImputer" => imputer::impute(b, step, &table),
            "OneHotEncoder" => encoders::one_hot(b, step, &table),
            "OrdinalEncoder" => encoders::ordinal(b, step, &table),
            "TargetEncoder" => encoders::target(b, step, &table),
            "StandardScaler" | "MinMaxScaler" | "MaxAbsScaler" | "RobustScaler" => {
                scalers::scale(b, step, &table)
            }
            "PCA" => scalers::project(b, step, &table),
            _ => return None,
        })
    })
}

/// The name and the estimator in each tuple of a list.
pub(super) fn steps<'a>(composite: Object<'a>, field: &str) -> Result<Vec<(String, Object<'a>)>> {
    let step = |tuple: Object<'a>| match tuple.items()?[..] {
        [name, estimator, ..] => Ok((name.text()?, estimator)),
        _ => bail!(Format, "a step has no estimator"),
    };
    composite.get(field)?.items()?.into_iter().map(step).collect()
}

/// A `ColumnTransformer`. The steps that are named in `unchanging` only check their columns.
pub(super) fn by_columns(
    b: &mut Builder,
    composite: Object,
    table: &Table,
    unchanging: &[&str],
) -> Result<Table> {
    table.check_width(composite.get("n_features_in_")?.number()? as usize)?;
    let mut parts = Vec::new();
    for (name, step) in steps(composite, "transformers_")?.into_iter().filter(|(_, step)| !step.is("drop")) {
        let own = table.select(
            &composite.get("_transformer_to_input_indices")?.get(&name)?.positions(table.columns.len())?,
        );
        match own.columns.is_empty() || unchanging.contains(&&name[..]) {
            true => parts.extend((!own.columns.is_empty()).then_some(own)),
            false => parts.push(branch(b, composite, &name, step, own)?),
        }
    }
    side_by_side(b, parts, composite.has_flag("sparse_output_")?)
}

fn union(b: &mut Builder, composite: Object, table: &Table) -> Result<Table> {
    let mut parts = Vec::new();
    for (name, step) in steps(composite, "transformer_list")?.into_iter().filter(|(_, step)| !step.is("drop"))
    {
        parts.push(branch(b, composite, &name, step, table.clone())?);
    }
    let is_sparse = parts.iter().any(|part| part.is_sparse);
    side_by_side(b, parts, is_sparse)
}

/// One step of a `composite`, times its weight.
fn branch(b: &mut Builder, composite: Object, name: &str, step: Object, table: Table) -> Result<Table> {
    let table =
        transform(b, step, table).map_err(|error| error.about(format_args!("'{}'", excerpt(name))))?;
    let Some(weight) = composite.find("transformer_weights").and_then(|weights| weights.find(name)) else {
        return Ok(table);
    };
    let (x, weight, is_f32) = (b.matrix(&table.columns)?, weight.number()?, b.is_f32(&table));
    let weighted = b.with(BinaryOp::Mul, x, &[if is_f32 { (weight as f32).into() } else { weight }])?;
    Ok(Table {
        columns: Builder::columns_like(b.rounded(weighted, is_f32)?, &table.columns),
        is_f32: Some(is_f32),
        ..table
    })
}

fn side_by_side(b: &mut Builder, parts: Vec<Table>, is_sparse: bool) -> Result<Table> {
    b.admit(parts.iter().map(|part| part.columns.len()).sum())?;
    // One part in float64 widens all of them. Columns that have only been passed through are still those of a frame.
    let is_frame = parts.iter().all(|part| part.is_f32.is_none());
    let has_f64 = parts.iter().any(|part| part.is_f32 == Some(false));
    let is_f32 = (!is_frame).then(|| !has_f64 && parts.iter().all(|part| b.is_f32(part)));
    Ok(Table { columns: parts.into_iter().flat_map(|part| part.columns).collect(), is_f32, is_sparse })
}
