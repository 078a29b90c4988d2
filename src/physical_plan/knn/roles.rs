//! A search's expressions, sorted into those of the queries, of the rows and of pairs, once it is known which input has the queries.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Float64Type, SchemaRef};
use datafusion::common::JoinType;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalSortExpr, conjunction_opt};
use datafusion_predict_runtime::Metric;

use super::Knn;
use super::best::Rank;
use super::exclusions::Excluded;
use crate::physical_plan::batch_of;
use crate::plans::{ExprRef, Subset, substitute};

/// Positions in an array of something for the rows and for the queries, as in a pair.
pub(super) const ROWS: usize = 0;
pub(super) const QUERIES: usize = 1;

pub(super) struct Roles {
    pub knn: Arc<Knn>,
    /// Where the rows' columns are among a pair's, and the queries'.
    pub columns: [Range<usize>; 2],
    /// These four read the columns of their own input. The last two are the rows'.
    pub vectors: [ExprRef; 2],
    pub keys: [Vec<ExprRef>; 2],
    pub groups: Vec<ExprRef>,
    pub ties: Vec<PhysicalSortExpr>,
    /// The columns of the rows that the operator gives.
    pub given: Subset,
    /// The conditions that do not read the distance, and those that do.
    pub conditions: [Option<OfPairs>; 2],
    pub exclusions: Vec<(OfPairs, Arc<Excluded>)>,
    /// The ranking's key, unless it is the distance itself.
    key: Option<OfPairs>,
    /// No distance that is worse than this meets the bound.
    pub cutoff: Option<f64>,
    /// The rank of a pair whose distance is NULL, unless the bound rejects such pairs.
    pub null_rank: Option<Rank>,
}

/// Expressions over the few columns of a pair that they read.
pub(super) struct OfPairs {
    exprs: Vec<ExprRef>,
    columns: Subset,
    schema: SchemaRef,
}

/// Pairs of `[row, query]`, and where their columns are.
#[derive(Clone, Copy)]
pub(super) struct Pairs<'a> {
    pub batches: [&'a RecordBatch; 2],
    pub positions: &'a [[u32; 2]],
    /// Empty until they are measured. NaN stands for NULL.
    pub distances: &'a [f64],
}

impl Roles {
    /// The input at position `queries` has the queries.
    pub fn new(
        knn: &Arc<Knn>,
        inputs: [&SchemaRef; 2],
        queries: usize,
        excluded: &[Arc<Excluded>],
    ) -> Result<Self> {
        let (schema, left) = (Knn::pair_schema(inputs.map(AsRef::as_ref)), inputs[0].fields().len());
        let (sides, distance) = ([1 - queries, queries], schema.fields().len() - 1);
        let columns = sides.map(|side| [0..left, left..distance][side].clone());
        let own = |role: usize, expr: &ExprRef| {
            substitute(expr, |column| {
                Some(Arc::new(Column::new(column.name(), column.index().checked_sub(columns[role].start)?)))
            })
        };
        let reads_rows =
            |expr: &ExprRef| Subset::read_by([expr]).0.iter().any(|at| columns[ROWS].contains(at));
        let keys =
            |role: usize| knn.keys.iter().map(|key| own(role, &key[sides[role]])).collect::<Result<_>>();
        let groups = knn.ranking.iter().flat_map(|ranking| &ranking.groups).filter(|key| reads_rows(key));
        let ties = knn.ranking.iter().flat_map(|ranking| &ranking.ties).filter(|tie| reads_rows(&tie.expr));
        let of_pairs = |expr: Option<ExprRef>| expr.map(|expr| OfPairs::new(&[expr], &schema)).transpose();
        let conditions = |measured: bool| {
            let chosen =
                knn.conditions.iter().filter(|&own| Subset::read_by([own]).0.contains(&distance) == measured);
            of_pairs(conjunction_opt(chosen.cloned()))
        };
        let exclusions = knn.exclusions.iter().zip(excluded).map(|(exclusion, excluded)| {
            let keys = Vec::from_iter(exclusion.keys.iter().map(|[of_pair, _]| Arc::clone(of_pair)));
            Ok((OfPairs::new(&keys, &schema)?, Arc::clone(excluded)))
        });
        let given = (0..columns[ROWS].len()).filter(|at| knn.output.contains(&(columns[ROWS].start + at)));
        let key =
            knn.ranking.as_ref().map(|ranking| Arc::clone(&ranking.key)).filter(|key| !key.is::<Column>());
        let mut roles = Self {
            knn: Arc::clone(knn),
            vectors: [own(ROWS, &knn.vectors[sides[ROWS]])?, own(QUERIES, &knn.vectors[sides[QUERIES]])?],
            keys: [keys(ROWS)?, keys(QUERIES)?],
            groups: groups.map(|key| own(ROWS, key)).collect::<Result<_>>()?,
            ties: ties
                .map(|tie| Ok(PhysicalSortExpr::new(own(ROWS, &tie.expr)?, tie.options)))
                .collect::<Result<_>>()?,
            given: Subset(given.collect()),
            conditions: [conditions(false)?, conditions(true)?],
            exclusions: exclusions.collect::<Result<_>>()?,
            key: of_pairs(key)?,
            cutoff: None,
            null_rank: None,
            columns,
        };
        let bound = of_pairs(knn.bound.clone())?;
        let meets_bound = |distance: f64| match &bound {
            Some(bound) => Ok(where_true(&bound.of_distances(&[distance])?).value(0)),
            None => Ok(true),
        };
        roles.null_rank = meets_bound(f64::NAN)?.then_some(roles.ranks(&[f64::NAN])?[0]);
        roles.cutoff = bound.as_ref().map(|_| worst_that(knn, meets_bound)).transpose()?;
        Ok(roles)
    }

    /// The place in the ranking of pairs at these distances, before ties are broken.
    pub fn ranks(&self, distances: &[f64]) -> Result<Vec<Rank>> {
        let ranking = self.knn.ranking.as_ref();
        // DataFusion sorts -0 before 0, but takes them to be equal in a comparison. Adding 0 makes them one.
        let zero = if ranking.is_some_and(|own| own.with_ties) && self.ties.is_empty() { 0.0 } else { -0.0 };
        let order = ranking.map(|own| own.order).unwrap_or_default();
        let rank = |key: Option<f64>| Rank::of(key.map(|key| key + zero), order);
        Ok(match &self.key {
            None => distances.iter().map(|&own| rank((!own.is_nan()).then_some(own))).collect(),
            Some(key) => {
                let keys = cast(&key.of_distances(distances)?, &DataType::Float64)?;
                keys.as_primitive::<Float64Type>().iter().map(rank).collect()
            }
        })
    }

    /// Whether two pairs of a query tie only if their distances are equal.
    pub fn ranks_by_distance(&self) -> bool {
        self.key.is_none()
    }

    /// Whether it is decided which of the pairs with one rank are needed.
    pub fn ties_matter(&self) -> bool {
        !self.ties.is_empty() || self.knn.ranking.as_ref().is_some_and(|ranking| ranking.with_ties)
    }

    /// The ranking's `k`, if a query needs no row that is farther than `k` others, whatever else the rows hold.
    pub fn nearest_needed(&self) -> Option<usize> {
        let Knn { ranking, conditions, bound, exclusions, .. } = &*self.knn;
        let takes_any = exclusions.is_empty() && conditions.iter().all(|own| Some(own) == bound.as_ref());
        ranking
            .as_ref()
            .filter(|_| takes_any && (self.ranks_by_distance() || !self.ties_matter()))
            .map(|own| own.k)
    }

    /// Whether only the queries' own columns are given, so that one match is enough.
    pub fn needs_one_match(&self) -> bool {
        !matches!(self.knn.join_type, JoinType::Inner | JoinType::Left | JoinType::Right)
    }

    /// A distance as a number that is smaller for a better pair. It is its own inverse.
    pub fn badness(&self, distance: f64) -> f64 {
        if self.knn.descending { -distance } else { distance }
    }
}

/// The worst distance for which a monotonic condition holds, or else the best one that there is.
fn worst_that(knn: &Knn, holds: impl Fn(f64) -> Result<bool>) -> Result<f64> {
    let least = if knn.metric == Metric::InnerProduct { f64::NEG_INFINITY } else { 0.0 };
    let most = if knn.metric == Metric::Cosine { 2.0 } else { f64::INFINITY };
    let [mut good, mut bad] =
        if knn.descending { [most, least] } else { [least, most] }.map(Rank::in_total_order);
    while good.abs_diff(bad) > 1 {
        let middle = good.midpoint(bad);
        *if holds(Rank::float_at(middle))? { &mut good } else { &mut bad } = middle;
    }
    // The far end was never tried, and a cutoff may be too generous.
    Ok(Rank::float_at(bad))
}

/// NULL counts as false.
pub(super) fn where_true(verdicts: &ArrayRef) -> BooleanBuffer {
    match verdicts.as_boolean_opt() {
        Some(own) => own.nulls().map_or_else(|| own.values().clone(), |nulls| own.values() & nulls.inner()),
        None => BooleanBuffer::new_unset(verdicts.len()),
    }
}

/// An array in which NaN has become NULL.
pub(super) fn distance_array(distances: &[f64]) -> ArrayRef {
    let nulls = distances.iter().fold(false, |found, own| found | own.is_nan());
    let nulls = nulls.then(|| distances.iter().map(|own| !own.is_nan()).collect());
    Arc::new(Float64Array::new(distances.to_vec().into(), nulls))
}

impl OfPairs {
    fn new(exprs: &[ExprRef], pair: &SchemaRef) -> Result<Self> {
        let columns = Subset::read_by(exprs);
        let exprs = exprs.iter().map(|expr| columns.renumber(expr)).collect::<Result<_>>()?;
        Ok(Self { exprs, schema: Arc::new(pair.project(&columns.0)?), columns })
    }

    pub fn evaluate(&self, roles: &Roles, pairs: Pairs) -> Result<Vec<ArrayRef>> {
        let positions = [ROWS, QUERIES]
            .map(|role| UInt32Array::from_iter_values(pairs.positions.iter().map(|pair| pair[role])));
        let column = |&at: &usize| match roles.columns.iter().position(|own| own.contains(&at)) {
            Some(role) => {
                take(pairs.batches[role].column(at - roles.columns[role].start), &positions[role], None)
            }
            None => Ok(distance_array(pairs.distances)),
        };
        self.on_columns(self.columns.0.iter().map(column).collect::<Result<_, _>>()?, pairs.positions.len())
    }

    /// The one expression, which reads nothing but the distance.
    fn of_distances(&self, distances: &[f64]) -> Result<ArrayRef> {
        Ok(self.on_columns(vec![distance_array(distances); self.columns.0.len()], distances.len())?.remove(0))
    }

    fn on_columns(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<Vec<ArrayRef>> {
        let batch = batch_of(Arc::clone(&self.schema), columns, rows)?;
        self.exprs.iter().map(|expr| expr.evaluate(&batch)?.into_array(rows)).collect()
    }
}
