//! Turns the graph of a model's margins, which are its scores before any link function, into one of contributions.

use std::collections::BTreeMap;

use super::owners::{Owner, owners};
use crate::base::limits::MAX_TREE_VALUES;
use crate::base::{Result, bail};
use crate::ir::{Activation, Attribution, BinaryOp, ElementType, Graph, Linear, Node, Op, Scorer, ValueId};

const INSTEAD: &str = "contributions are known exactly only for the trees of XGBoost, LightGBM, CatBoost and scikit-learn in \
                       their own formats, and for linear models";

/// Refuses, from its operators alone, a model that is neither a booster nor linear.
pub(crate) fn check_explainable(margins: &Graph) -> Result<()> {
    let forests = margins
        .nodes
        .iter()
        .filter_map(|node| if let Op::Trees(forest) = &node.op { Some(forest) } else { None });
    if forests.into_iter().any(|forest| !forest.has_covers()) {
        bail!(
            Format,
            "the file does not record how much training data reached each node of its trees, which ONNX never does; \
             save the model with XGBoost's or LightGBM's own save_model, or with skops"
        );
    }
    let (is_sum, (scores, _)) = (sums(margins), unguarded(margins));
    if (margins.nodes[..=scores].iter().zip(&is_sum))
        .any(|(node, &is_sum)| is_sum && !is_linear(margins, node))
    {
        bail!(Format, "it is a network, or is not linear in another way; {INSTEAD}");
    }
    if !is_sum[scores] {
        bail!(Format, "its score is not a weighted sum or a sum of trees; {INSTEAD}");
    }
    Ok(())
}

/// The value of the margins, and any guard: a value whose NaNs leave a row with no result.
pub(crate) fn unguarded(margins: &Graph) -> (ValueId, Option<ValueId>) {
    match &margins.nodes[margins.output] {
        Node { op: Op::NanIfMissing, inputs, .. } => (inputs[0], Some(inputs[1])),
        _ => (margins.output, None),
    }
}

/// The graph of the log-odds of the second of two classes, if `margins` is linear and has a score for each. A booster's two
/// scores are explained apart, as its library does.
pub(crate) fn log_odds(margins: &Graph) -> Result<Option<Graph>> {
    if margins.output_width() != 2 || margins.nodes.iter().any(|node| matches!(node.op, Op::Trees(_))) {
        return Ok(None);
    }
    let mut graph = margins.clone();
    let [second, first] = [1, 0].map(|class| graph.push(Op::Select([class].into()), &[margins.output]));
    graph.push(Op::Binary(BinaryOp::Sub), &[second?, first?])?;
    Ok(Some(graph))
}

/// The graph that gives the contributions to one margin, times `scale`, or with `None` to each row's largest. They are NaN
/// in the rows where `guard` is.
pub(crate) fn contributions(
    margins: &Graph,
    guard: Option<ValueId>,
    output: Option<usize>,
    mut scale: f64,
) -> Result<Graph> {
    let (mut graph, owners) = (margins.clone(), owners(margins));
    let features = graph.inputs().iter().map(Node::width).sum::<usize>();
    let trees = margins
        .nodes
        .iter()
        .find_map(|node| if let Op::Trees(forest) = &node.op { Some((node, forest)) } else { None });
    let (mut operands, scorer) = match trees {
        Some((node, forest)) => {
            // A booster's margins are its forest's scores, or a multiple of them.
            let factor = margins.nodes[margins.output]
                .inputs
                .last()
                .filter(|_| margins.nodes[margins.output].op == Op::Binary(BinaryOp::Mul));
            scale *= factor
                .and_then(|&factor| margins.nodes[factor].constant())
                .map_or(1.0, |factor| factor.floats()[0]);
            (node.inputs.clone(), Scorer::Trees(forest.clone()))
        }
        None => linear(margins, output),
    };
    // As in CatBoost, the counters of a combination belong to its categorical members, which count as one more feature.
    let (mut columns, mut combinations) = (Vec::new(), BTreeMap::new());
    for &operand in &operands {
        let node = &margins.nodes[operand];
        let hashes = node.inputs.iter().filter(|&&input| matches!(margins.nodes[input].op, Op::HashText));
        let members = Vec::from_iter(hashes.filter_map(|&input| owners[input][0].feature()));
        for &owner in &owners[operand] {
            columns.push(match owner {
                Owner::Feature(feature) => Some(feature),
                Owner::Nothing => None,
                Owner::Several if members.len() == 1 => Some(members[0]),
                Owner::Several if matches!(node.op, Op::Counters(_)) => {
                    let next = (features + combinations.len()) as u32;
                    Some(*combinations.entry(members.clone()).or_insert(next))
                }
                Owner::Several => bail!(
                    Format,
                    "a step before its weighted sum mixes features, as a Normalizer or PolynomialFeatures does, so a term \
                     belongs to no one feature; compute that step in SQL, and save the rest of the model"
                ),
            });
        }
    }
    if output.is_none() {
        operands.push(graph.then(Op::ArgMax { run: margins.output_width() })?);
    }
    let players = features + combinations.len();
    let owners = columns.into_iter().map(|owner| owner.unwrap_or(players as u32)).collect();
    let attribution = Attribution { features: players, owners, output, scale, scorer };
    graph.push_as(ElementType::F32, Op::Contributions(attribution.into()), &operands)?;
    if !combinations.is_empty() {
        share_out(&mut graph, features, &combinations)?;
    }
    if let Some(guard) = guard {
        graph.push(Op::NanIfMissing, &[graph.output, guard])?;
    }
    graph.prune();
    Ok(graph)
}

/// Divides the contribution of each combination equally among its members. The graph gives those of the features, then
/// those of the combinations, and then the baseline.
fn share_out(graph: &mut Graph, features: usize, combinations: &BTreeMap<Vec<u32>, u32>) -> Result<ValueId> {
    let (all, players) = (graph.output, features + combinations.len());
    if (features + 1).saturating_mul(players) > MAX_TREE_VALUES {
        bail!(Limit, "its {features} features and {} combinations of them are too many", combinations.len());
    }
    let mut weights = vec![0.0; features * players];
    (0..features).for_each(|feature| weights[feature * players + feature] = 1.0);
    for (members, &player) in combinations {
        let share = (members.len() as f32).recip();
        members.iter().for_each(|&feature| weights[feature as usize * players + player as usize] += share);
    }
    graph.then(Op::Select((0..players as u32).collect()))?;
    let layer = Linear::new(weights, features);
    let parts =
        [graph.then(Op::Linear(layer.into()))?, graph.push(Op::Select([players as u32].into()), &[all])?];
    graph.push(Op::Concat, &parts)
}

/// For each node, whether it is a matrix product or a forest, or is computed from one.
fn sums(graph: &Graph) -> Vec<bool> {
    let mut sums: Vec<bool> = Vec::new();
    for node in &graph.nodes {
        let is_own = matches!(node.op, Op::Linear(_) | Op::MatMul { .. } | Op::Conv(_) | Op::Trees(_));
        sums.push(is_own || node.inputs.iter().any(|&input| sums[input]));
    }
    sums
}

fn is_linear(graph: &Graph, node: &Node) -> bool {
    let is_constant = |position: usize| graph.nodes[node.inputs[position]].constant().is_some();
    match &node.op {
        Op::Linear(layer) => layer.activation == Activation::Identity && node.width() == layer.outputs(),
        Op::Affine(affine) => affine.activation == Activation::Identity && node.width() == affine.scale.len(),
        &Op::MatMul { m, n, .. } => is_constant(1) && m == 1 && node.width() == n,
        Op::Binary(BinaryOp::Mul) => is_constant(0) || is_constant(1),
        Op::Binary(BinaryOp::Div) => is_constant(1),
        Op::Binary(BinaryOp::Add | BinaryOp::Sub)
        | Op::Reshape
        | Op::Select(_)
        | Op::Concat
        | Op::Trees(_) => true,
        Op::Cast => node.element().is_float(),
        Op::NanIfMissing => matches!(graph.nodes[node.inputs[0]].op, Op::Trees(_)),
        _ => false,
    }
}

/// The values that the first matrix products read, which come after the model's own scaler, and each margin's weights for
/// their columns. Only the row of `output` is filled in, if that is given.
fn linear(graph: &Graph, output: Option<usize>) -> (Vec<ValueId>, Scorer) {
    let is_sum = sums(graph);
    let read =
        graph.nodes.iter().zip(&is_sum).filter(|(_, is_sum)| **is_sum).flat_map(|(node, _)| &node.inputs);
    let mut terms =
        Vec::from_iter(read.copied().filter(|&id| !is_sum[id] && graph.nodes[id].constant().is_none()));
    terms.sort_unstable();
    terms.dedup();
    let row = |margin| {
        let mut weights = Weights { graph, of_values: BTreeMap::new(), intercept: 0.0 };
        weights.add(graph.output, margin, 1.0);
        for id in (0..=graph.output).rev().filter(|&id| is_sum[id]) {
            for (column, weight) in weights.of_values.remove(&id).into_iter().flatten().enumerate() {
                if weight != 0.0 {
                    weights.pass_back(&graph.nodes[id], column, weight);
                }
            }
        }
        let of_term = |id: &ValueId| {
            weights.of_values.remove(id).unwrap_or_else(|| vec![0.0; graph.nodes[*id].width()])
        };
        let mut row = Vec::from_iter(terms.iter().flat_map(of_term));
        row.push(weights.intercept);
        row
    };
    let rows = (0..graph.output_width())
        .map(|margin| if output.is_none_or(|only| only == margin) { row(margin) } else { Vec::new() });
    let rows = rows.collect();
    (terms, Scorer::Linear(rows))
}

/// One margin as a weighted sum of the columns of earlier values.
struct Weights<'a> {
    graph: &'a Graph,
    of_values: BTreeMap<ValueId, Vec<f64>>,
    intercept: f64,
}

impl Weights<'_> {
    fn add(&mut self, id: ValueId, column: usize, weight: f64) {
        match self.constant(id, column) {
            Some(constant) => self.intercept += weight * constant,
            None => {
                self.of_values.entry(id).or_insert_with(|| vec![0.0; self.graph.nodes[id].width()])[column] +=
                    weight
            }
        }
    }

    fn constant(&self, id: ValueId, column: usize) -> Option<f64> {
        self.graph.nodes[id].constant().map(|values| values.float(column))
    }

    /// Hands the `weight` of one column of a [linear](is_linear) node on to its operands.
    fn pass_back(&mut self, node: &Node, column: usize, weight: f64) {
        let (x, last) = (node.inputs[0], node.inputs[node.inputs.len() - 1]);
        match &node.op {
            Op::Linear(layer) => {
                self.intercept += weight * f64::from(layer.bias[column]);
                let row = &layer.weights[column * layer.inputs()..][..layer.inputs()];
                row.iter().enumerate().for_each(|(at, &own)| self.add(x, at, weight * f64::from(own)));
            }
            &Op::MatMul { k, n, .. } => {
                (0..k).for_each(|at| {
                    self.add(x, at, weight * self.constant(last, at * n + column).unwrap_or(f64::NAN))
                });
            }
            Op::Affine(affine) => {
                self.intercept += weight * affine.shift[column];
                self.add(x, column, weight * affine.scale[column]);
            }
            Op::Binary(op) => match (op, self.constant(x, column), self.constant(last, column)) {
                (BinaryOp::Mul, _, Some(factor)) => self.add(x, column, weight * factor),
                (BinaryOp::Mul, Some(factor), _) => self.add(last, column, weight * factor),
                (BinaryOp::Div, _, Some(divisor)) => self.add(x, column, weight / divisor),
                _ => {
                    self.add(x, column, weight);
                    self.add(last, column, if *op == BinaryOp::Sub { -weight } else { weight });
                }
            },
            Op::Select(columns) => self.add(x, columns[column] as usize, weight),
            _ => {
                let mut within = column;
                for &part in &node.inputs {
                    match within.checked_sub(self.graph.nodes[part].width()) {
                        Some(later) => within = later,
                        None => return self.add(part, within, weight),
                    }
                }
            }
        }
    }
}
