//! `SimpleImputer`, with its indicators.

use super::archive::Object;
use super::builder::{Builder, Column, Table};
use super::encoders::encode;
use super::scalar::Scalar;
use crate::base::{Result, bail};
use crate::ir::{ElementType, ValueId};

/// A longer chain of imputers on one column cannot be meant.
const MOST_FILLS: usize = 8;

pub(super) fn impute(b: &mut Builder, imputer: Object, table: &Table) -> Result<Table> {
    let marker = imputer.find("missing_values").map_or(Ok(Scalar::None), Object::scalar)?;
    let statistics = imputer.get("statistics_")?;
    let fills = statistics.scalars()?;
    table.check_width(fills.len())?;
    let keeps_empty = imputer.has_flag("keep_empty_features")?;
    let kept = Vec::from_iter((0..fills.len()).filter(|&at| keeps_empty || !fills[at].is_missing()));
    let indicated = match imputer.find("indicator_") {
        Some(indicator) => indicator.get("features_")?.positions(fills.len())?,
        None => Vec::new(),
    };

    let mut columns = Vec::new();
    if fills.iter().any(|fill| matches!(fill, Scalar::Text(_))) || imputer.get("_fit_dtype")?.array().is_err()
    {
        // The columns may be texts, so the step that reads them makes the replacements.
        for &at in &kept {
            columns.push(fill_later(b, &table.columns[at], &marker, &fills[at])?);
        }
        for &at in &indicated {
            let flag = flag_of_any(b, &table.columns[at], &marker, &fills[at])?;
            columns.extend(b.columns_of(flag));
        }
        return Ok(Table::dense(columns, false));
    }
    let is_f32 = b.is_f32(table);
    let (marker, narrows) =
        (marker.number()?, is_f32 || imputer.find("_fill_dtype").is_some_and(Object::is_f32));
    if !kept.is_empty() {
        let (own, fill) = (table.select(&kept), |&at: &usize| {
            fills[at].number().map(|x| if narrows { (x as f32).into() } else { x })
        });
        let x = b.matrix(&own.columns).and_then(|x| b.rounded(x, is_f32))?;
        let filled = b.replace(x, marker, kept.iter().map(fill).collect::<Result<_>>()?)?;
        columns =
            if marker.is_nan() { b.columns_of(filled) } else { Builder::columns_like(filled, &own.columns) };
    }
    if !indicated.is_empty() {
        let flags = flags_of_numbers(b, &table.select(&indicated).columns, marker)?;
        columns.extend(b.columns_of(flags));
    }
    if !marker.is_nan() {
        b.require_present(&table.columns);
    }
    Ok(Table { columns, is_f32: Some(is_f32), ..*table })
}

fn fill_later(b: &mut Builder, column: &Column, marker: &Scalar, fill: &Scalar) -> Result<Column> {
    match column {
        Column::Input { fills, .. } if fills.len() == MOST_FILLS => {
            bail!(Limit, "a column has more than {MOST_FILLS} imputers")
        }
        Column::Input { index, fills } => Ok(Column::Input {
            index: *index,
            fills: [&fills[..], &[[marker.clone(), fill.clone()]]].concat(),
        }),
        Column::Computed { .. } => {
            let x = b.matrix(std::slice::from_ref(column))?;
            let value = b.replace(x, marker.number()?, vec![fill.number()?])?;
            Ok(Column::Computed {
                value,
                at: 0,
                missing_from: column.missing_from().filter(|_| !marker.is_missing()),
            })
        }
    }
}

fn flags_of_numbers(b: &mut Builder, columns: &[Column], marker: f64) -> Result<ValueId> {
    let flags = b.matrix(columns).and_then(|x| b.equals(x, marker))?;
    b.cast(flags, ElementType::F64)
}

/// The indicator of a column that is text if its `fill` is.
fn flag_of_any(b: &mut Builder, column: &Column, marker: &Scalar, fill: &Scalar) -> Result<ValueId> {
    if !matches!(fill, Scalar::Text(_)) {
        return flags_of_numbers(b, std::slice::from_ref(column), marker.number()?);
    }
    let flag = encode(b, column, 0, &[(marker.clone(), 1), (Scalar::Text(String::new()), 0)], Some(0))?;
    b.cast(flag, ElementType::F64)
}
