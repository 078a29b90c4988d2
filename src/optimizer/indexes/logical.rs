//! Finds the searches that an index can serve, and says why an index is not used.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::JoinSide;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan, Operator, ScalarUDF, TableScan};
use datafusion_predict_runtime::Metric;
use datafusion_predict_runtime::index::Target;

use super::Hint;
use crate::functions::calls::metric_of;
use crate::index::{Folder, Index};
use crate::optimizer::engine_in;
use crate::optimizer::search::{
    Need, Notes, PlanKnnJoins, Search, below, comparison, distances_in, replaced, rises_with, with_input,
};
use crate::{Engine, PredictOptions};

/// What stands in the way, in words that follow "the index is not used:".
type Obstacle = &'static str;

/// `plan` has a distance. Its joins are in the [form of a search](Search) where they can be. With an `obstacle`, this only adds notes.
pub(in crate::optimizer) async fn use_indexes(
    plan: LogicalPlan,
    obstacle: Option<Obstacle>,
    session: &dyn Session,
    notes: &mut Notes,
) -> Result<LogicalPlan> {
    let options = PredictOptions::of(session.config_options());
    let engine = session.as_any().downcast_ref().and_then(engine_in);
    let Some(engine) = engine.filter(|_| options.recall < 1.0 || notes.are_shown) else { return Ok(plan) };
    let is_distributed = session.physical_optimizers().iter().any(|rule| {
        (rule.as_ref() as &dyn Any).downcast_ref().is_some_and(|own: &PlanKnnJoins| own.is_distributed)
    });
    let obstacle = match () {
        _ if options.recall == 1.0 => Some("predict.recall is 1"),
        _ if !options.optimize => Some("predict.optimize is false"),
        _ if is_distributed => Some("a cluster's executors search exactly"),
        _ => obstacle,
    };
    let mut marker = Marker { session, engine, recall: options.recall, found: BTreeMap::new() };
    for (location, folder) in marker.folders(&plan)? {
        match folder.indexes().await {
            Ok(indexes) => {
                let found = indexes.into_iter().map(|index| Found {
                    index: Arc::new(index),
                    obstacle,
                    is_used: false,
                });
                marker.found.insert(location, found.collect());
            }
            Err(problem) if obstacle.is_none() => {
                log::warn!("the search is exact, because {location} cannot be read: {}", problem.message());
            }
            Err(_) => {}
        }
    }
    let plan = match obstacle.is_some() || marker.found.values().all(Vec::is_empty) {
        true => plan,
        false => plan.transform_down_with_subqueries(|node| marker.mark(node))?.data,
    };
    for Found { index, obstacle: own, .. } in marker.found.values().flatten().filter(|found| !found.is_used) {
        index.damage().filter(|_| obstacle.is_none()).inspect(|damage| index.warn(damage));
        let unsearched = format!(
            "the query has no ranking by a distance to {} that an index can serve",
            index.column().unwrap_or_default()
        );
        let reason = index.damage().or(*own).unwrap_or(&unsearched);
        notes.lines.push(format!("The search is exact, and does not use the index {}: {reason}", index.name));
    }
    if options.recall < 1.0 && marker.found.values().all(Vec::is_empty) {
        notes.lines.push("The search is exact: none of its tables has an index".to_owned());
    }
    Ok(plan)
}

struct Found {
    index: Arc<Index>,
    obstacle: Option<Obstacle>,
    is_used: bool,
}

/// What a search needs of a plan. The expressions are in that plan's columns.
#[derive(Clone)]
struct Wish {
    vector: Expr,
    /// With its distance. A join has none.
    query: Option<(Expr, Expr)>,
    metric: Metric,
    k: usize,
    with_nulls: bool,
    obstacle: Option<Obstacle>,
    /// Those of the filters on the way down.
    conditions: Vec<Expr>,
}

impl Wish {
    /// For the first `k` rows by `key`, which is `descending` in the `distance`.
    fn new(
        vector: &Expr,
        distance: &Expr,
        descending: bool,
        k: usize,
        (key, nulls_first): (&Expr, bool),
    ) -> Option<Self> {
        let metric = metric_of(distance)?;
        let with_nulls = nulls_first || replaces_null(key);
        let obstacle = (descending != (metric == Metric::InnerProduct))
            .then_some("the query asks for the farthest rows");
        Some(Self {
            vector: vector.clone(),
            query: None,
            metric,
            k: k.max(1),
            with_nulls,
            obstacle,
            conditions: Vec::new(),
        })
    }

    /// Of a node that ranks its input by the distance to a constant vector.
    fn of_ranking(need: &Need) -> Option<Self> {
        let [order] = &need.orders[..] else { return None };
        let key = order.first()?;
        let Some(distance @ Expr::ScalarFunction(call)) = distances_in(&key.expr).first().copied() else {
            return None;
        };
        let (vector, query) = match &call.args[..] {
            [vector, query] | [query, vector] if !query.any_column_refs() && !query.is_volatile() => {
                (vector, query)
            }
            _ => return None,
        };
        let descending = rises_with(&key.expr, distance)? != key.asc;
        let wish = Self::new(vector, distance, descending, need.k, (&key.expr, key.nulls_first))?;
        // Such as `round`, or `tanh` once it has reached 1.
        let makes_ties = |part: &Expr| {
            Ok(match part {
                _ if part == distance => TreeNodeRecursion::Jump,
                Expr::ScalarFunction(_) | Expr::Cast(_) | Expr::TryCast(_) => TreeNodeRecursion::Stop,
                _ => TreeNodeRecursion::Continue,
            })
        };
        let obstacle = match () {
            _ if need.obstacle.is_some() || need.compared.is_some() => Some("the query needs every row"),
            _ if !need.groups.is_empty() => Some(GROUPED),
            _ if (order.len() > 1 || need.with_ties)
                && key.expr.apply(makes_ties).ok()? == TreeNodeRecursion::Stop =>
            {
                Some("a function of the distance may leave the order to other keys")
            }
            _ => wish.obstacle,
        };
        Some(Self { query: Some((query.clone(), distance.clone())), obstacle, ..wish })
    }

    /// Of a join that is a search, if the input on `side` can have its rows.
    fn of_join(join: &Join, side: JoinSide) -> Option<Self> {
        let (search, arguments) = Search::of(join).filter(|(search, _)| search.queries() != Some(side))?;
        let input = if side == JoinSide::Left { &join.left } else { &join.right };
        let reads_input =
            |expr: &&Expr| expr.column_refs().into_iter().any(|column| input.schema().has_column(column));
        let Expr::ScalarFunction(distance) = &arguments[0] else { return None };
        let vector = distance.args.iter().find(reads_input)?;
        let Some(ranking) = &search.ranking else {
            let wish = Self::new(vector, &arguments[0], search.descending, 1, (&arguments[0], false))?;
            return Some(Self { obstacle: Some("a join on a threshold alone finds every pair"), ..wish });
        };
        let (groups, order) = arguments[2..].split_at(arguments.len() - 2 - ranking.order.len());
        let key = (&order[0], ranking.order[0].nulls_first);
        let wish = Self::new(vector, &arguments[0], search.descending, ranking.k, key)?;
        let obstacle = groups.iter().find(reads_input).map(|_| GROUPED).or(wish.obstacle);
        Some(Self { obstacle, with_nulls: wish.with_nulls || replaces_null(&arguments[1]), ..wish })
    }

    /// The same, of the input of a projection or an alias.
    fn below(self, node: &LogicalPlan) -> Option<Self> {
        let query = match self.query {
            Some((query, distance)) => Some((query, below(distance, node)?)),
            None => None,
        };
        let conditions = self.conditions.into_iter().map(|own| below(own, node)).collect::<Option<_>>()?;
        Some(Self { vector: below(self.vector, node)?, query, conditions, ..self })
    }

    /// Whether `condition` rejects no row that is nearer than one that it accepts.
    fn keeps_the_nearest(&self, condition: &Expr) -> bool {
        let distance = self.query.as_ref().map(|query| &query.1).filter(|_| !condition.is_volatile());
        if let Expr::IsNotNull(tested) = condition {
            return **tested == self.vector || Some(&**tested) == distance;
        }
        distance.and_then(|distance| comparison(condition, distance)).is_some_and(
            |(_, rises, operator, limit)| {
                let is_cap = matches!(operator, Operator::Lt | Operator::LtEq);
                operator != Operator::Eq
                    && !limit.any_column_refs()
                    && is_cap == (rises != (self.metric == Metric::InnerProduct))
            },
        )
    }
}

/// Whether a function of a distance may give a value for NULL. `coalesce` has become a `CASE` by now.
fn replaces_null(function: &Expr) -> bool {
    function.exists(|part| Ok(matches!(part, Expr::Case(_)))).unwrap_or(true)
}

const GROUPED: Obstacle = "the query ranks each group of the table's rows apart";

struct Marker<'a> {
    session: &'a dyn Session,
    engine: &'a Engine,
    recall: f64,
    /// By the location of their folder.
    found: BTreeMap<String, Vec<Found>>,
}

impl Marker<'_> {
    fn folder(&self, scan: &TableScan) -> Option<Folder> {
        let has_lists = scan.projected_schema.fields().iter().any(|field| field.data_type().is_list());
        Folder::of(&*source_as_provider(&scan.source).ok().filter(|_| has_lists)?, self.session, self.engine)
    }

    fn folders(&self, plan: &LogicalPlan) -> Result<BTreeMap<String, Folder>> {
        let mut folders = BTreeMap::new();
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                folders.extend(self.folder(scan).map(|folder| (folder.location(), folder)));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(folders)
    }

    fn mark(&mut self, node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        if let LogicalPlan::Join(join) = &node {
            for (position, side, input) in
                [(1, JoinSide::Right, &join.right), (0, JoinSide::Left, &join.left)]
            {
                if let Some(marked) = Wish::of_join(join, side).and_then(|wish| self.marked(wish, input)) {
                    return with_input(&node, position, marked).map(Transformed::yes);
                }
            }
        } else if let Some((mut need, mut input)) = Need::of(&node) {
            // The key may be a column that a projection computes.
            let wish = loop {
                match (Wish::of_ranking(&need), input) {
                    (None, LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_)) => {
                        match need.below(input) {
                            Some(lower) => (need, input) = (lower, input.inputs()[0]),
                            None => break None,
                        }
                    }
                    (wish, _) => break wish,
                }
            };
            if let Some(marked) = wish.and_then(|wish| self.marked(wish, input)) {
                return replaced(&node, input, marked).map(Transformed::yes);
            }
        }
        Ok(Transformed::no(node))
    }

    /// `plan` with a hint on its scan, if an index serves the `wish`.
    fn marked(&mut self, mut wish: Wish, plan: &LogicalPlan) -> Option<LogicalPlan> {
        let input = match plan {
            LogicalPlan::TableScan(scan) => return self.marked_scan(wish, scan, Vec::new()),
            LogicalPlan::Filter(filter) => {
                let conditions = split_conjunction(&filter.predicate).into_iter().cloned();
                if let LogicalPlan::TableScan(scan) = &*filter.input {
                    return self.marked_scan(wish, scan, conditions.collect());
                }
                wish.conditions.splice(0..0, conditions);
                self.marked(wish, &filter.input)
            }
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
                self.marked(wish.below(plan)?, plan.inputs()[0])
            }
            _ => {
                let obstacle =
                    Some("a join, a limit, a window or a union lies between the table and the ranking");
                let reads = |input: &&LogicalPlan| {
                    wish.vector.column_refs().into_iter().all(|own| input.schema().has_column(own))
                };
                let input = plan.inputs().into_iter().find(reads)?;
                return self.marked(Wish { obstacle, conditions: Vec::new(), ..wish }, input);
            }
        };
        with_input(plan, 0, input?).ok()
    }

    /// `conditions` are those of the filter directly above `scan`, which the result replaces.
    fn marked_scan(&mut self, wish: Wish, scan: &TableScan, conditions: Vec<Expr>) -> Option<LogicalPlan> {
        let [column] = Vec::from_iter(wish.vector.column_refs())[..] else { return None };
        let indexes = self.found.get_mut(&self.folder(scan)?.location())?.iter_mut();
        let usable =
            indexes.filter(|own| own.index.damage().is_none() && own.index.column() == Some(&column.name));
        let mut usable = Vec::from_iter(usable);
        usable.sort_by_key(|own| own.index.last_built());
        let found = usable.pop()?;
        usable.into_iter().for_each(|older| older.obstacle = Some("the column has a newer index"));
        let (after, mut before): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|own| wish.keeps_the_nearest(own));
        before.extend(wish.conditions.iter().filter(|own| !wish.keeps_the_nearest(own)).cloned());
        let obstacle = match () {
            _ if wish.vector.try_as_col().is_none() => Some("the distance is to an expression of the column"),
            _ if before.iter().any(Expr::is_volatile) => Some("a condition is volatile"),
            _ if before.iter().any(|own| own.column_refs().contains(column)) => {
                Some("a condition reads every vector")
            }
            _ if scan.fetch.is_some() => Some("the table has a limit of its own"),
            _ => None,
        };
        if let Some(obstacle) = wish.obstacle.or(obstacle) {
            found.obstacle = Some(obstacle);
            return None;
        }
        found.is_used = true;
        let target = Target { metric: wish.metric, k: wish.k, recall: self.recall };
        let with_nulls = wish.with_nulls
            || after
                .iter()
                .chain(&wish.conditions)
                .any(|own| wish.keeps_the_nearest(own) && replaces_null(own));
        let hint = Hint { index: Arc::clone(&found.index), target, with_nulls };
        before.push(
            ScalarUDF::from(hint)
                .call([wish.vector.clone()].into_iter().chain(wish.query.map(|own| own.0)).collect()),
        );
        let mut filters = [before, after].into_iter().filter_map(conjunction);
        filters.try_fold(LogicalPlan::TableScan(scan.clone()), |input, condition| {
            Filter::try_new(condition, Arc::new(input)).ok().map(LogicalPlan::Filter)
        })
    }
}
