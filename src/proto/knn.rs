//! `KnnJoinExec` on the wire.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{JoinSide, NullEquality};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalSortExpr;

use super::functions;
use super::messages::{self, malformed, required};
use super::physical::{Reader, Writer};
use crate::functions::metric_name;
use crate::physical_plan::{Exclusion, Knn, KnnJoinExec, Ranking};
use crate::plans::{ExprRef, Plan};

pub(super) fn encode(knn: &Knn, writer: &Writer) -> Result<messages::KnnJoin> {
    let all = |exprs: &[ExprRef]| exprs.iter().map(|expr| writer.expr(expr)).collect::<Result<Vec<_>>>();
    let keys = |keys: &[[ExprRef; 2]], equality| -> Result<_> {
        Ok(messages::Keys {
            pairs: all(keys.as_flattened())?,
            null_equals_null: equality == NullEquality::NullEqualsNull,
        })
    };
    let sort_key = |expr: &ExprRef, SortOptions { descending, nulls_first }| -> Result<_> {
        Ok(messages::SortKey { expr: Some(writer.expr(expr)?), descending, nulls_first })
    };
    let ranking = |own: &Ranking| -> Result<_> {
        let ties = own.ties.iter().map(|tie| sort_key(&tie.expr, tie.options));
        let order = [sort_key(&own.key, own.order)].into_iter().chain(ties).collect::<Result<_>>()?;
        Ok(messages::Ranking { k: own.k as u64, with_ties: own.with_ties, groups: all(&own.groups)?, order })
    };
    Ok(messages::KnnJoin {
        metric: metric_name(knn.metric).to_owned(),
        vectors: all(&knn.vectors)?,
        keys: Some(keys(&knn.keys, knn.null_equality)?),
        conditions: all(&knn.conditions)?,
        exclusions: knn
            .exclusions
            .iter()
            .map(|own| keys(&own.keys, own.null_equality))
            .collect::<Result<_>>()?,
        descending: knn.descending,
        bound: all(knn.bound.as_slice())?,
        ranking: knn.ranking.as_ref().map(ranking).transpose()?,
        join_type: knn.join_type.to_string(),
        queries_are_right: knn.queries == JoinSide::Right,
        is_symmetric: knn.is_symmetric,
        split_is_right: knn.split.map(|side| side == JoinSide::Right),
        output: knn.output.iter().map(|&column| column as u32).collect(),
        schema: Some(knn.schema.as_ref().try_into()?),
    })
}

pub(super) fn decode(message: &messages::KnnJoin, inputs: &[Plan], reader: &Reader) -> Result<Plan> {
    let [left, right, excluded @ ..] = inputs else { return Err(malformed("a search has too few inputs")) };
    let pair = Knn::pair_schema([&left.schema(), &right.schema()]);
    let all = |exprs: &[_]| exprs.iter().map(|expr| reader.expr(expr, &pair)).collect::<Result<Vec<_>>>();
    let keys = |keys: &messages::Keys, second: &SchemaRef| -> Result<_> {
        let pairs = keys
            .pairs
            .as_chunks()
            .0
            .iter()
            .map(|[a, b]| Ok([reader.expr(a, &pair)?, reader.expr(b, second)?]));
        let null_equality = if keys.null_equals_null {
            NullEquality::NullEqualsNull
        } else {
            NullEquality::NullEqualsNothing
        };
        Ok(Exclusion { keys: pairs.collect::<Result<_>>()?, null_equality })
    };
    let ranking = |own: &messages::Ranking| -> Result<_> {
        let mut order = own.order.iter().map(|key| {
            let options = SortOptions::new(key.descending, key.nulls_first);
            Ok(PhysicalSortExpr::new(reader.expr(required(key.expr.as_ref())?, &pair)?, options))
        });
        let first: Result<PhysicalSortExpr> = required(order.next())?;
        let (PhysicalSortExpr { expr: key, options }, k) =
            (first?, usize::try_from(own.k).unwrap_or(usize::MAX));
        let (groups, ties) = (all(&own.groups)?, order.collect::<Result<_>>()?);
        Ok(Ranking { k, with_ties: own.with_ties, key, order: options, groups, ties })
    };
    let on = keys(required(message.keys.as_ref())?, &pair)?;
    let exclusions = message.exclusions.iter().zip(excluded).map(|(own, input)| keys(own, &input.schema()));
    let knn = Knn {
        metric: functions::metric(&message.metric)?,
        vectors: required(all(&message.vectors)?.try_into().ok())?,
        keys: on.keys,
        null_equality: on.null_equality,
        conditions: all(&message.conditions)?,
        exclusions: exclusions.collect::<Result<_>>()?,
        descending: message.descending,
        bound: all(&message.bound)?.pop(),
        ranking: message.ranking.as_ref().map(ranking).transpose()?,
        join_type: message.join_type.parse()?,
        queries: side(message.queries_are_right),
        is_symmetric: message.is_symmetric,
        split: message.split_is_right.map(side),
        output: message.output.iter().map(|&column| column as usize).collect(),
        schema: Arc::new(Schema::try_from(required(message.schema.as_ref())?)?),
    };
    if excluded.len() != message.exclusions.len()
        || knn.output.iter().any(|&column| column > pair.fields().len())
    {
        return Err(malformed("a search does not fit its inputs"));
    }
    Ok(KnnJoinExec::plan(Arc::new(knn), inputs.to_vec()))
}

fn side(is_right: bool) -> JoinSide {
    if is_right { JoinSide::Right } else { JoinSide::Left }
}
