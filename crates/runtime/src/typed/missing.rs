//! Finds the inputs in which a program handles NaN as a missing value.

use super::{Binary, Node, Op, Unary};

/// For each of the first `inputs` nodes, whether a NaN in any of its columns reaches only trees and tests for
/// NaN, through steps that keep it in its column. The last node is the result.
pub(crate) fn handled(nodes: &[Node], inputs: usize) -> Vec<bool> {
    let columns = |node: &Node| if node.constant().is_some() { 0 } else { node.width };
    let mut safe: Vec<Vec<bool>> = nodes.iter().map(|node| vec![true; columns(node)]).collect();
    if let Some(result) = safe.last_mut() {
        result.fill(false);
    }
    for (id, node) in nodes.iter().enumerate().rev() {
        let (earlier, later) = safe.split_at_mut(id);
        let (result, mut start) = (&later[0], 0);
        for (position, &input) in node.inputs.iter().enumerate() {
            let operand = &mut earlier[input];
            let mut follow = |result: &[bool]| operand.iter_mut().zip(result).for_each(|(a, b)| *a &= b);
            match &node.op {
                Op::Trees(_) | Op::Unary(Unary::IsNan) => {}
                Op::Where if position == 2 && tests_for_nan(&nodes[node.inputs[0]], input) => {}
                Op::Select(columns) => {
                    columns.iter().zip(result).for_each(|(&column, safe)| operand[column as usize] &= safe);
                }
                Op::Concat => follow(&result[start..]),
                Op::Cast | Op::Unary(_) | Op::Binary(Binary::Arithmetic(_) | Binary::Min | Binary::Max)
                    if node.kind.is_float() =>
                {
                    follow(result);
                }
                _ => operand.fill(false),
            }
            start += nodes[input].width;
        }
    }
    (0..inputs).map(|id| nodes[id].kind.is_float() && !safe[id].contains(&false)).collect()
}

fn tests_for_nan(test: &Node, value: usize) -> bool {
    matches!(test.op, Op::Unary(Unary::IsNan)) && test.inputs == [value]
}
