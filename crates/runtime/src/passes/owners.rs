//! Finds the feature that each column of each value is computed from.

use crate::ir::{BinaryOp, Graph, Op};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    /// The column is a constant.
    Nothing,
    Feature(u32),
    Several,
}

impl Owner {
    pub fn feature(self) -> Option<u32> {
        if let Self::Feature(feature) = self { Some(feature) } else { None }
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nothing, only) | (only, Self::Nothing) => only,
            _ if self == other => self,
            _ => Self::Several,
        }
    }
}

/// For each node, the owner of each of its columns.
pub(super) fn owners(graph: &Graph) -> Vec<Vec<Owner>> {
    let (mut all, mut features) = (Vec::<Vec<Owner>>::new(), 0..);
    let merged = |owners: &[Owner]| owners.iter().copied().fold(Owner::Nothing, Owner::and);
    for node in &graph.nodes {
        let (operands, width) =
            (Vec::from_iter(node.inputs.iter().map(|&input| &all[input][..])), node.width());
        let repeated = |owners: &[Owner]| {
            Vec::from_iter(owners.iter().flat_map(|&owner| std::iter::repeat_n(owner, width / owners.len())))
        };
        let is_zero = |&input: &usize| {
            graph.nodes[input].constant().is_some_and(|own| own.floats().iter().all(|&x| x == 0.0))
        };
        let own = match (&node.op, &operands[..]) {
            (Op::Input, _) => features.by_ref().take(width).map(Owner::Feature).collect(),
            (Op::Select(columns), [x]) => columns.iter().map(|&column| x[column as usize]).collect(),
            // This is how exporters make a constant column with as many rows as the input.
            (Op::Binary(BinaryOp::Mul), _) if node.inputs.iter().any(is_zero) => vec![Owner::Nothing; width],
            (Op::Concat, parts) => parts.concat(),
            (Op::OneHot { .. }, [positions]) => repeated(positions),
            (&Op::Take { count, run }, [table, positions])
                if table.len() == count * run && merged(table) == Owner::Nothing =>
            {
                repeated(positions)
            }
            (&Op::Reduce { run, .. } | &Op::ArgMax { run }, [x]) => x.chunks(run).map(merged).collect(),
            (
                Op::Reshape
                | Op::Cast
                | Op::Wrap { .. }
                | Op::Within { .. }
                | Op::MissingWithin { .. }
                | Op::Activation(_)
                | Op::Unary(_)
                | Op::Binary(_)
                | Op::Where
                | Op::Affine(_)
                | Op::Find { .. },
                parts,
            ) if parts.iter().all(|part| part.len() == width) => (0..width)
                .map(|at| parts.iter().map(|part| part[at]).fold(Owner::Nothing, Owner::and))
                .collect(),
            (_, parts) => vec![merged(&parts.concat()); width],
        };
        all.push(own);
    }
    all
}
