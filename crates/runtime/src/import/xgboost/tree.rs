//! One tree, which is saved as an array for each property of its nodes.

use super::version::Version;
use crate::base::{Result, bail, error};
use crate::import::booster::{Reading, Value};
use crate::ir::forest::{Test, TreeNode};

/// The left child of a leaf, and of a node that was pruned away.
const NO_CHILD: f64 = -1.0;

/// What training recorded about each node, and what follows from the children.
const HARMLESS: [&str; 3] = ["loss_changes", "parents", "leaf_child_counts"];

/// The most categories that the splits of one tree from versions 1.6 to 1.7.2 may span.
const MAX_SPANNED_CATEGORIES: usize = 1 << 24;

#[derive(Clone, Copy)]
pub(super) struct Context {
    /// The tree's position in the list.
    pub id: usize,
    pub version: Version,
    pub features: usize,
    pub output: usize,
    pub weight: f64,
}

/// A position, or one that is past the end of everything if `number` cannot be one.
pub(super) fn index(number: f64) -> usize {
    if number >= 0.0 && number.fract() == 0.0 { number as usize } else { usize::MAX }
}

/// The nodes, and the cover of each if the file has those.
pub(super) fn read(
    tree: Value,
    Context { id, version, features, output, weight }: Context,
) -> Result<(Vec<TreeNode>, Vec<f32>)> {
    let [
        saved_id,
        parameters,
        left,
        right,
        tested,
        conditions,
        default_left,
        kinds,
        node_weights,
        leaf_weights,
        covers,
        sets @ ..,
    ] = tree.fields(
        [
            "id",
            "tree_param",
            "left_children",
            "right_children",
            "split_indices",
            "split_conditions",
            "default_left",
            "split_type",
            "base_weights",
            "leaf_weights",
            "sum_hessian",
            "categories_nodes",
            "categories_segments",
            "categories_sizes",
            "categories",
        ],
        &HARMLESS,
    )?;
    if let Some(saved) = saved_id.value.map(Value::number).transpose()?.filter(|&saved| index(saved) != id) {
        bail!(Format, "it has the id {saved}, so the trees are out of order");
    }
    let [count, width] =
        parameters.required()?.fields(["num_nodes", "size_leaf_vector"], &["num_deleted", "num_feature"])?;
    let (count, width) = (count.required()?.count()?, width.value.map_or(Ok(1), Value::count)?);
    let (left, right) = (left.required()?.numbers()?, right.required()?.numbers()?);
    let (tested, conditions) = (tested.required()?.numbers()?, conditions.required()?.floats()?);
    let default_left = default_left.required()?.numbers()?;
    let kinds = kinds.value.map_or_else(|| Ok(vec![0.0; left.len()]), Value::numbers)?;
    if [left.len(), right.len(), tested.len(), conditions.len(), default_left.len(), kinds.len()]
        != [count; 6]
    {
        bail!(Format, "its arrays do not all have an entry for each of its {count} nodes");
    }
    let [nodes, starts, sizes, members] = sets.map(|array| array.list(Value::numbers));
    let mut sets = category_sets(count, &nodes?, &starts?, &sizes?, &members?)?;
    let vectors =
        if width > 1 { leaf_weights.value.unwrap_or(node_weights.required()?).floats()? } else { Vec::new() };
    let mut vectors_left = vectors.len() / width.max(1);
    let code = if version < Version(1, 6, 0) { Reading::Truncated } else { Reading::RoundedDown };
    let far_codes_are_missing = (Version(1, 6, 0)..Version(1, 7, 3)).contains(&version);
    let mut span_left = MAX_SPANNED_CATEGORIES;

    let read_node = |node: usize| {
        if left[node] == NO_CHILD && width > 1 {
            // Since version 3.2 only leaves have vectors, and a leaf's right child is the position of its own.
            let position = if leaf_weights.value.is_some() { index(right[node]) } else { node };
            let vector = vectors.chunks_exact(width).nth(position).filter(|_| vectors_left > 0);
            let vector = vector.ok_or_else(|| error!(Format, "leaf {node} has no values"))?;
            vectors_left -= 1;
            return Ok(TreeNode::Leaves(vector.iter().map(|&value| f64::from(value) * weight).collect()));
        }
        if left[node] == NO_CHILD {
            return Ok(TreeNode::Leaf { output, value: f64::from(conditions[node]) * weight });
        }
        if left[node] < 0.0 || right[node] < 0.0 {
            bail!(Format, "node {node} has the children {} and {}", left[node], right[node]);
        }
        let (left, right, missing_is_left) =
            (index(left[node]), index(right[node]), default_left[node] != 0.0);
        Ok(match (kinds[node], sets.get_mut(node).and_then(Option::take)) {
            (0.0, _) => TreeNode::Split {
                feature: Reading::Plain.column(tested[node], features)?,
                test: Test::Below(conditions[node].into()),
                yes: left,
                no: right,
                missing_is_yes: missing_is_left,
            },
            (1.0, Some(members)) if far_codes_are_missing && !missing_is_left => TreeNode::Split {
                feature: code.column(tested[node], features)?,
                test: Test::OneOf(others_in_span(members, &mut span_left, version)?),
                yes: left,
                no: right,
                missing_is_yes: false,
            },
            (1.0, Some(members)) => TreeNode::Split {
                feature: code.column(tested[node], features)?,
                test: Test::OneOf(members),
                yes: right,
                no: left,
                missing_is_yes: !missing_is_left,
            },
            (1.0, None) => bail!(Format, "node {node} is a categorical split with no categories"),
            (kind, _) => bail!(Format, "node {node} has the unknown split_type {kind}"),
        })
    };
    // No prediction needs the covers, so faults in them do not stop one.
    Ok(((0..count).map(read_node).collect::<Result<_>>()?, covers.list(Value::floats).unwrap_or_default()))
}

/// Versions 1.6 to 1.7.2 keep a set as words of 32 bits, and treat a code outside those words as missing. Returns
/// the codes inside them that are not `members`.
fn others_in_span(mut members: Vec<f64>, span_left: &mut usize, version: Version) -> Result<Vec<f64>> {
    members.sort_by(f64::total_cmp);
    let span = members.last().map_or(0, |&largest| (index(largest) | 31).saturating_add(1));
    *span_left = span_left.checked_sub(span).ok_or_else(|| {
        error!(
            Limit,
            "its splits span more than {MAX_SPANNED_CATEGORIES} categories, the limit for a file from {version}; \
             load it in XGBoost 2 or later and save it again"
        )
    })?;
    let codes = (0..span).map(|code| code as f64);
    Ok(codes.filter(|code| members.binary_search_by(|member| member.total_cmp(code)).is_err()).collect())
}

/// The categories that go right at each of `count` nodes, or nothing if the tree has none.
fn category_sets(
    count: usize,
    nodes: &[f64],
    starts: &[f64],
    sizes: &[f64],
    members: &[f64],
) -> Result<Vec<Option<Vec<f64>>>> {
    let invalid = || error!(Format, "its lists of categories do not fit together");
    if starts.len() != nodes.len() || sizes.len() != nodes.len() {
        return Err(invalid());
    }
    let mut sets = vec![None; if nodes.is_empty() { 0 } else { count }];
    let mut members_left = members.len();
    for ((&node, &start), &size) in nodes.iter().zip(starts).zip(sizes) {
        members_left = members_left.checked_sub(index(size)).ok_or_else(invalid)?;
        let set = members.get(index(start)..).and_then(|rest| rest.get(..index(size))).ok_or_else(invalid)?;
        *sets.get_mut(index(node)).ok_or_else(invalid)? = Some(set.to_vec());
    }
    Ok(sets)
}
