//! Finds the inputs in which a program handles a missing value: NaN, or the absence of a text.

use super::{Binary, Data, Kind, Node, Op, Unary};

/// For each of the first `inputs` nodes, whether a missing value in any of its columns reaches only trees, tests
/// for one and encoders that have a place for it, through steps that keep it in its column. The last node is the result.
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
                Op::Find { positions, .. } if positions.takes_missing => {}
                Op::Where if position == 2 && tests_for_missing(nodes, node.inputs[0], input) => {}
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
    (0..inputs).map(|id| nodes[id].kind != Kind::Int && !safe[id].contains(&false)).collect()
}

fn tests_for_missing(nodes: &[Node], test: usize, value: usize) -> bool {
    matches!(nodes[test].op, Op::Unary(Unary::IsNan)) && nodes[test].inputs == [value]
        || marker_search(nodes, test, value).is_some()
}

/// ONNX has no missing text, so an imputer of text replaces a marker. If choosing another text over step `value`
/// where step `test` holds is such an imputer, this makes a missing text count as its marker.
pub(crate) fn mark_text_imputer(nodes: &mut [Node], test: usize, value: usize) {
    if let Some(search) = marker_search(nodes, test, value)
        && let Op::Find { positions, .. } = &mut nodes[search].op
    {
        positions.set_missing(0);
    }
}

/// The step that looks for the marker, if step `test` encodes one text of step `value` as true and all others as
/// false. That is how skl2onnx writes an imputer.
fn marker_search(nodes: &[Node], test: usize, value: usize) -> Option<usize> {
    let Node { op: Op::Cast, inputs, .. } = &nodes[test] else { return None };
    let Node { op: Op::Take { count: 2, run: 1 }, inputs, .. } = &nodes[inputs[0]] else { return None };
    let (flags, search) = (nodes[inputs[0]].constant()?, &nodes[inputs[1]]);
    let is_search = matches!(search.op, Op::Find { absent: Some(1), .. }) && search.inputs == [value];
    (is_search && nodes[value].kind == Kind::Text && *flags == Data::I64(vec![1, 0])).then_some(inputs[1])
}
