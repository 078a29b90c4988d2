//! Arithmetic on tensors, with ONNX's broadcasting.

use super::builder::{Builder, Value};
use super::layout::common_shape;
use super::patterns;
use crate::Result;
use crate::error::bail;
use crate::graph::{Activation, BinaryOp, Linear};
use crate::typed::{Binary, Kind, Op, Unary, missing};

pub(super) const ADD: Binary = Binary::Arithmetic(BinaryOp::Add);
pub(super) const SUB: Binary = Binary::Arithmetic(BinaryOp::Sub);
pub(super) const MUL: Binary = Binary::Arithmetic(BinaryOp::Mul);
pub(super) const DIV: Binary = Binary::Arithmetic(BinaryOp::Div);

pub(super) fn check_float(x: &Value) -> Result<()> {
    if !x.kind.is_float() {
        bail!(Format, "it takes floats, not {:?}", x.kind);
    }
    Ok(())
}

impl Builder<'_> {
    pub fn unary(&mut self, function: Unary, x: &Value) -> Result<Value> {
        check_float(x)?;
        let kind = if function == Unary::IsNan { Kind::Bool } else { x.kind };
        self.push(Op::Unary(function), &[x], kind, x.shape.clone())
    }

    pub fn activate(&mut self, activation: Activation, x: &Value) -> Result<Value> {
        self.unary(Unary::Activation(activation), x)
    }

    pub fn binary(&mut self, function: Binary, a: &Value, b: &Value) -> Result<Value> {
        if a.kind != b.kind || a.kind == Kind::Text && function != Binary::Equal {
            bail!(Format, "it cannot combine {:?} with {:?}", a.kind, b.kind);
        }
        let shape = common_shape(&a.shape, &b.shape)?;
        let (a, b) = (self.broadcast(a, &shape)?, self.broadcast(b, &shape)?);
        if function == MUL && patterns::is_number(&self.nodes, b.id, 1.0) {
            return Ok(a);
        }
        if function == MUL
            && let Some((activation, id)) = patterns::gated_activation(&self.nodes, a.id, b.id)
        {
            return self.activate(activation, &Value { id, row_axis: a.row_axis.or(b.row_axis), ..a });
        }
        self.push(
            Op::Binary(function),
            &[&a, &b],
            if function.compares() { Kind::Bool } else { a.kind },
            shape,
        )
    }

    /// `function(x, number)`
    pub fn with_number(&mut self, function: Binary, x: &Value, number: f64) -> Result<Value> {
        let number = self.scalar(x.kind, number)?;
        self.binary(function, x, &number)
    }

    /// `function(number, x)`
    pub fn number_with(&mut self, function: Binary, number: f64, x: &Value) -> Result<Value> {
        let number = self.scalar(x.kind, number)?;
        self.binary(function, &number, x)
    }

    pub fn scale(&mut self, x: &Value, factor: f32) -> Result<Value> {
        if factor == 1.0 { Ok(x.clone()) } else { self.with_number(MUL, x, factor.into()) }
    }

    pub fn choose(&mut self, test: &Value, yes: &Value, no: &Value) -> Result<Value> {
        if test.kind != Kind::Bool || yes.kind != no.kind {
            bail!(Format, "it cannot choose between {:?} and {:?} by {:?}", yes.kind, no.kind, test.kind);
        }
        let shape = common_shape(&test.shape, &common_shape(&yes.shape, &no.shape)?)?;
        let [test, yes, no] = [test, yes, no].map(|operand| self.broadcast(operand, &shape));
        let (test, yes, no) = (test?, yes?, no?);
        if patterns::is_guarded_softplus(&self.nodes, test.id, yes.id, no.id) {
            return Ok(no);
        }
        missing::mark_text_imputer(&mut self.nodes, test.id, no.id);
        self.push(Op::Where, &[&test, &yes, &no], yes.kind, shape)
    }

    /// Combines the values along `axes` with the step that `op` makes for runs of a length. They keep length 1.
    pub fn reduce(&mut self, x: &Value, axes: &[usize], op: &dyn Fn(usize) -> Op) -> Result<Value> {
        if x.kind == Kind::Text {
            bail!(Format, "it takes numbers, not text");
        }
        let (moved, _) = self.move_last(x, axes)?;
        let mut shape = x.shape.clone();
        let op = op(axes.iter().map(|&axis| std::mem::replace(&mut shape[axis], 1)).product());
        let kind = if matches!(op, Op::ArgMax { .. }) { Kind::Int } else { x.kind };
        Ok(Value { row_axis: x.row_axis, ..self.push(op, &[&moved], kind, shape)? })
    }

    pub fn fold(&mut self, with: Binary, x: &Value, axes: &[usize]) -> Result<Value> {
        self.reduce(x, axes, &|run| Op::Reduce { with, run })
    }

    /// Applies the step that `op` makes for runs of a length along `axes`, and keeps the shape.
    pub fn along(&mut self, x: &Value, axes: &[usize], op: &dyn Fn(usize) -> Op) -> Result<Value> {
        check_float(x)?;
        let (moved, order) = self.move_last(x, axes)?;
        let result = self.map(op(axes.iter().map(|&axis| x.shape[axis]).product()), &moved)?;
        let mut back = vec![0; order.len()];
        order.iter().enumerate().for_each(|(position, &axis)| back[axis] = position);
        self.transpose(&result, &back)
    }

    /// `x` times the transpose of the matrix `weights`.
    pub fn linear(&mut self, x: &Value, weights: &Value) -> Result<Value> {
        match (&x.shape[..], &weights.shape[..], self.data(weights)) {
            ([outer @ .., k], &[outputs, inputs], Some(data))
                if *k == inputs && [x.kind, weights.kind] == [Kind::F32; 2] && self.data(x).is_none() =>
            {
                self.keep_rows_apart(x, &[outer.len()])?;
                let linear = Linear::new(data.singles().into_owned(), outputs);
                self.spend(weights.len())?;
                self.push(Op::Linear(linear), &[x], Kind::F32, [outer, &[outputs]].concat())
            }
            _ => {
                let weights = self.transpose(weights, &[1, 0])?;
                self.multiply_stacks(x, &weights)
            }
        }
    }

    /// The product that NumPy's `matmul` gives.
    pub fn matmul(&mut self, a: &Value, b: &Value) -> Result<Value> {
        match b.shape[..] {
            [k] => {
                let product = self.linear(a, &b.with_shape(vec![1, k])?)?;
                product.with_shape(product.shape[..product.shape.len() - 1].to_vec())
            }
            [_, _] if b.kind == Kind::F32 && self.data(b).is_some() => {
                let weights = self.transpose(b, &[1, 0])?;
                self.linear(a, &weights)
            }
            _ => self.multiply_stacks(a, b),
        }
    }

    fn multiply_stacks(&mut self, a: &Value, b: &Value) -> Result<Value> {
        check_float(a)?;
        let (left_stack, left) = a.shape.split_at(a.shape.len().saturating_sub(2));
        let (m, k, n, right_stack) = match (left, &b.shape[..]) {
            ([m @ .., k], [stack @ .., rows, n]) if k == rows && a.kind == b.kind => (m, *k, *n, stack),
            _ => bail!(Format, "the shapes {:?} and {:?}, or their types, do not multiply", a.shape, b.shape),
        };
        self.keep_rows_apart(a, &[a.shape.len() - 1])?;
        self.keep_rows_apart(b, &[right_stack.len(), right_stack.len() + usize::from(a.row_axis.is_some())])?;
        let stack = common_shape(left_stack, right_stack)?;
        let a = self.broadcast(a, &[&stack, left].concat())?;
        let b = self.broadcast(b, &[&stack[..], &[k, n]].concat())?;
        // A multiply-add is much cheaper than a stored value.
        self.spend(a.len().saturating_mul(n) / 64)?;
        let op = Op::MatMul { m: m.iter().product(), k, n };
        self.push(op, &[&a, &b], a.kind, [&stack, m, &[n]].concat())
    }
}
