//! The scalers and `PCA`. The scalers do NumPy's operations in its order and its precision, because a tree may follow.

use super::archive::Object;
use super::builder::{Builder, Table, transposed};
use super::classes::version;
use crate::base::{Result, bail};
use crate::ir::BinaryOp::{Add, Div, Mul, Sub};

pub(super) fn scale(b: &mut Builder, scaler: Object, table: &Table) -> Result<Table> {
    // Each operation has the array that it uses, and the parameter that turns it on.
    let operations: &[_] = match scaler.class() {
        "StandardScaler" => &[(Sub, "mean_", Some("with_mean")), (Div, "scale_", Some("with_std"))],
        "RobustScaler" => &[(Sub, "center_", Some("with_centering")), (Div, "scale_", Some("with_scaling"))],
        "MinMaxScaler" => &[(Mul, "scale_", None), (Add, "min_", None)],
        _ => &[(Div, "scale_", None)],
    };
    let is_f32 = b.is_f32(table);
    let narrows_constants =
        is_f32 && !table.is_sparse && scaler.class() == "StandardScaler" && version(scaler)? >= (1, 8);
    let mut x = b.matrix(&table.columns).and_then(|x| b.rounded(x, is_f32))?;
    for &(mut op, field, switch) in operations {
        if !switch.map_or(Ok(true), |switch| scaler.has_flag(switch))? {
            continue;
        }
        let array = scaler.get(field)?;
        let (mut constants, narrows) = (array.numbers()?, narrows_constants || array.is_f32());
        table.check_width(constants.len())?;
        if op == Div && table.is_sparse {
            op = Mul;
            constants.iter_mut().for_each(|scale| *scale = scale.recip());
        }
        constants.iter_mut().filter(|_| narrows).for_each(|value| *value = (*value as f32).into());
        b.parameters += constants.len();
        x = b.with(op, x, &constants).and_then(|x| b.rounded(x, is_f32))?;
    }
    if scaler.has_flag("clip")? {
        let &[low, high] = &scaler.find("feature_range").map_or(Ok(vec![-1.0, 1.0]), Object::numbers)?[..]
        else {
            bail!(Format, "its feature_range is not a pair");
        };
        x = b.clip(x, low, high).and_then(|x| b.rounded(x, is_f32))?;
    }
    Ok(Table { columns: Builder::columns_like(x, &table.columns), is_f32: Some(is_f32), ..*table })
}

pub(super) fn project(b: &mut Builder, pca: Object, table: &Table) -> Result<Table> {
    let (components, means) = (pca.get("components_")?, pca.get("mean_")?.numbers()?);
    let (is_recorded_f32, components) = (components.is_f32(), components.numbers()?);
    table.check_width(means.len())?;
    b.require_present(&table.columns);
    let x = b.matrix(&table.columns)?;
    let x = b.product(x, transposed(&components, components.len() / means.len())?)?;
    let centre = |component: &[f64]| component.iter().zip(&means).map(|(weight, mean)| weight * mean).sum();
    let mut x = b.with(Sub, x, &Vec::from_iter(components.chunks(means.len()).map(centre)))?;
    if pca.has_flag("whiten")? {
        let least = if is_recorded_f32 { f32::EPSILON.into() } else { f64::EPSILON };
        let variances = pca.get("explained_variance_")?.numbers()?;
        x = b.with(Div, x, &Vec::from_iter(variances.iter().map(|variance| variance.sqrt().max(least))))?;
    }
    let is_f32 = is_recorded_f32 && b.is_f32(table);
    let x = b.rounded(x, is_f32)?;
    Ok(Table::dense(b.columns_of(x), is_f32))
}
