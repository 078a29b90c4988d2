//! The encoders of categories.

use super::archive::Object;
use super::builder::{Builder, Column, Table, transposed};
use super::scalar::Scalar;
use crate::base::{Result, Unknown, bail, error};
use crate::ir::{Absent, ElementType, NO_TEXT, Op, Positions, Slice, ValueId, ValueType};

/// The position of no flag of a one-hot encoding, and of a missing number.
const NOWHERE: i64 = -1;

/// The position that `pairs` give to each value of a column. Other values get `unknown`, or without that are an error.
///
/// A NULL is the category `None` if there is one, and else NaN.
pub(super) fn encode(
    b: &mut Builder,
    column: &Column,
    number: usize,
    pairs: &[(Scalar, i64)],
    unknown: Option<i64>,
) -> Result<ValueId> {
    let fills = if let Column::Input { fills, .. } = column { &fills[..] } else { &[] };
    // An imputer's fill says nothing of the column's own type, unless that has no other category.
    let present = || pairs.iter().map(|pair| &pair.0).filter(|category| !category.is_missing());
    let own = present().find(|category| fills.iter().all(|[_, fill]| fill != *category)).or(present().next());
    let is_text = matches!(own, Some(Scalar::Text(_)));
    let x = match column {
        &Column::Input { index, .. } => {
            b.input(index, if is_text { ValueType::Text } else { ValueType::F64 })?
        }
        Column::Computed { .. } => b.matrix(std::slice::from_ref(column))?,
    };

    let position_of = |value: &Scalar| pairs.iter().find(|pair| pair.0 == *value).map(|pair| pair.1);
    let of_nan = pairs.iter().find(|pair| pair.0.is_missing()).map(|pair| pair.1);
    let filled = |value: &Scalar| {
        let is_marker =
            |value: &Scalar, marker: &Scalar| value == marker || (value.is_missing() && marker.is_missing());
        let last = fills
            .iter()
            .fold(value, |value, [marker, fill]| if is_marker(value, marker) { fill } else { value });
        if last.is_missing() { of_nan } else { position_of(last) }
    };
    // An imputer that looks for NaN leaves `None` alone, which is then among the categories.
    let of_null = position_of(&Scalar::None).or_else(|| filled(&Scalar::None)).or(unknown);
    // Of two pairs with one key, the smaller position would count. So the replaced values are listed only once.
    let replaced = fills.iter().map(|[marker, _]| marker).filter(|marker| !marker.is_missing());
    let others =
        pairs.iter().filter(|pair| !pair.0.is_missing() && fills.iter().all(|[marker, _]| *marker != pair.0));
    let mut keys = Vec::new();
    for (value, position) in
        others.map(|(value, at)| (value, Some(*at))).chain(replaced.map(|marker| (marker, filled(marker))))
    {
        value.check_exact()?;
        let key = match value {
            Scalar::Text(text) if is_text => Some(b.vocabulary.add(text)),
            &Scalar::Number(number) if !is_text => Some(Slice::F64(&[number]).keys()[0]),
            _ => None,
        };
        keys.extend(key.filter(|&key| key != NO_TEXT).zip(position));
    }
    b.parameters += keys.len();
    let mut positions = Positions::of_pairs(keys);
    match (of_null, column) {
        (Some(position), _) => positions.set_missing(position),
        (None, &Column::Input { index, .. }) => {
            b.require_present(&[Column::Input { index, fills: Vec::new() }])
        }
        (None, _) => b.require_present(std::slice::from_ref(column)),
    }
    let refusal = |advice: &str| {
        let cause = format!(" is not among the categories that the encoder was fitted on; {advice}");
        Absent::Error([format!("{}: ", b.name_of(column, number)), cause].into())
    };
    let absent = match (b.unknown, unknown, of_null) {
        (None, Some(position), _) | (Some(Unknown::Missing), _, Some(position)) => Absent::Position(position),
        (None, None, _) => refusal("filter those rows out, or add the option unknown=missing"),
        (Some(Unknown::Error), ..) => refusal("the option unknown=error refuses such a value"),
        // As NULL would, the value leaves its row with no result, so any position will do.
        (Some(Unknown::Missing), _, None) => {
            let known = Positions::of_pairs(positions.pairs().iter().map(|pair| (pair.0, 0)).collect());
            let guard = Op::Find { positions: known.into(), absent: Absent::Position(NOWHERE) };
            let guard = b.graph.push_as(ElementType::F64, guard, &[x])?;
            b.guards.push(guard);
            Absent::Position(0)
        }
    };
    (positions.are_categories, b.has_categories) = (true, true);
    b.apply(Op::Find { positions: positions.into(), absent }, x)
}

/// One column's categories.
struct Categories {
    values: Vec<Scalar>,
    /// The code of each. The infrequent ones share the last.
    codes: Vec<usize>,
    infrequent: Option<usize>,
}

impl Categories {
    fn of_each_column(encoder: Object, table: &Table) -> Result<Vec<Self>> {
        let lists = encoder.get("categories_")?.items()?;
        table.check_width(lists.len())?;
        let mappings = match encoder.has_flag("_infrequent_enabled")? {
            true => encoder.get("_default_to_infrequent_mappings")?.items()?,
            false => Vec::new(),
        };
        let categories = |(number, list): (usize, Object)| {
            let values = list.scalars()?;
            let mapping = mappings.get(number).filter(|mapping| !mapping.is_none());
            let mut codes = mapping.map_or(Ok(Vec::new()), |mapping| mapping.positions(values.len()))?;
            let infrequent = codes.iter().max().copied();
            // An ordinal encoder leaves its missing category out of the mapping.
            codes.extend(codes.len()..values.len());
            Ok(Self { values, codes, infrequent })
        };
        lists.into_iter().enumerate().map(categories).collect()
    }

    fn pairs(&self, position: impl Fn(usize, usize) -> i64) -> Vec<(Scalar, i64)> {
        let numbered = self.values.iter().zip(&self.codes).enumerate();
        numbered.map(|(index, (value, &code))| (value.clone(), position(index, code))).collect()
    }
}

pub(super) fn one_hot(b: &mut Builder, encoder: Object, table: &Table) -> Result<Table> {
    let (all, mut columns) = (Categories::of_each_column(encoder, table)?, Vec::new());
    let dropped = encoder.find("_drop_idx_after_grouping").map_or(Ok(Vec::new()), Object::numbers)?;
    let handling = encoder.get("handle_unknown")?.text()?;
    for (number, (column, categories)) in table.columns.iter().zip(&all).enumerate() {
        let dropped = dropped.get(number).filter(|code| !code.is_nan()).map(|&code| code as usize);
        let flag = |code: usize| match dropped {
            Some(dropped) if code == dropped => NOWHERE,
            _ => code as i64 - i64::from(dropped.is_some_and(|dropped| code > dropped)),
        };
        let unknown = match &handling[..] {
            "error" => None,
            "ignore" => Some(NOWHERE),
            "infrequent_if_exist" | "warn" => Some(categories.infrequent.map_or(NOWHERE, flag)),
            _ => bail!(Format, "its handle_unknown is not known"),
        };
        let pairs = categories.pairs(|_, code| flag(code));
        let count = pairs.iter().map(|pair| pair.1 + 1).max().unwrap_or(0) as usize;
        b.admit(count)?;
        let position = encode(b, column, number, &pairs, unknown)?;
        if count > 0 {
            let flags = b.apply(Op::OneHot { count }, position)?;
            columns.extend(b.columns_of(flags));
        }
    }
    Ok(Table {
        columns,
        is_f32: Some(encoder.get("dtype")?.is_f32()),
        is_sparse: encoder.has_flag("sparse_output")?,
    })
}

pub(super) fn ordinal(b: &mut Builder, encoder: Object, table: &Table) -> Result<Table> {
    let (all, mut columns) = (Categories::of_each_column(encoder, table)?, Vec::new());
    let of_missing = encoder.get("encoded_missing_value")?.number()?;
    let takes_unknown = encoder.get("handle_unknown")?.is("use_encoded_value");
    let of_unknown = takes_unknown.then(|| encoder.get("unknown_value")?.number()).transpose()?;
    for (number, (column, categories)) in table.columns.iter().zip(&all).enumerate() {
        let missing =
            encoder.get("_missing_indices")?.find(&number.to_string()).map(Object::number).transpose()?;
        let value = |index: usize| {
            if missing == Some(index as f64) { of_missing } else { categories.codes[index] as f64 }
        };
        let values = Vec::from_iter((0..categories.values.len()).map(value).chain(of_unknown));
        let value = if values.iter().all(|&own| own.is_nan() || (own >= 0.0 && own.fract() == 0.0)) {
            // As a float, a position is its own value, and one that is nowhere is NaN.
            let position = |own: f64| if own.is_nan() { NOWHERE } else { own as i64 };
            let pairs = categories.pairs(|index, _| position(values[index]));
            let found = encode(b, column, number, &pairs, of_unknown.map(position))?;
            b.graph.nodes[found].fact.element = ElementType::F64;
            found
        } else {
            let (pairs, last) = (categories.pairs(|index, _| index as i64), categories.values.len() as i64);
            let position = encode(b, column, number, &pairs, of_unknown.map(|_| last))?;
            b.look_up(values, 1, position)?
        };
        columns.extend(b.columns_of(value));
    }
    Ok(Table::dense(columns, encoder.get("dtype")?.is_f32()))
}

pub(super) fn target(b: &mut Builder, encoder: Object, table: &Table) -> Result<Table> {
    let (all, mut columns) = (Categories::of_each_column(encoder, table)?, Vec::new());
    // There is one mean, or one for each of more than two classes.
    let (means, encodings) = (encoder.get("target_mean_")?.numbers()?, encoder.get("encodings_")?.items()?);
    let misfit = || error!(Format, "its encodings do not fit its categories");
    if means.is_empty() || encodings.len() != means.len() * all.len() {
        return Err(misfit());
    }
    for (number, (categories, encodings)) in all.iter().zip(encodings.chunks(means.len())).enumerate() {
        let (mut by_class, count) = (Vec::new(), categories.values.len());
        for (encoding, &mean) in encodings.iter().zip(&means) {
            let values = encoding.numbers()?;
            by_class.extend(
                Some(values).filter(|own| own.len() == count).ok_or_else(misfit)?.into_iter().chain([mean]),
            );
        }
        let pairs = categories.pairs(|index, _| index as i64);
        let position = encode(b, &table.columns[number], number, &pairs, Some(count as i64))?;
        let values = b.look_up(transposed(&by_class, means.len())?, means.len(), position)?;
        columns.extend(b.columns_of(values));
    }
    Ok(Table::dense(columns, false))
}
