//! Arithmetic on tensors, with ONNX's broadcasting.

use super::builder::{Builder, Value};
use super::layout::common_shape;
use super::patterns;
use crate::base::{Result, bail};
use crate::import::onnx::missing;
use crate::ir::{Activation, BinaryOp, ElementType, Linear, Op, UnaryOp};

pub(super) const ADD: BinaryOp = BinaryOp::Add;
pub(super) const SUB: BinaryOp = BinaryOp::Sub;
pub(super) const MUL: BinaryOp = BinaryOp::Mul;
pub(super) const DIV: BinaryOp = BinaryOp::Div;

pub(super) fn check_float(x: &Value) -> Result<()> {
    if !x.kind.is_float() {
        bail!(Format, "it takes floats, not {:?}", x.kind);
    }
    Ok(())
}

impl Builder<'_> {
    pub fn unary(&mut self, function: UnaryOp, x: &Value) -> Result<Value> {
        check_float(x)?;
        let kind = if function == UnaryOp::IsNan { ElementType::Bool } else { x.kind };
        self.push(Op::Unary(function), &[x], kind, x.shape.clone())
    }

    pub fn activate(&mut self, activation: Activation, x: &Value) -> Result<Value> {
        check_float(x)?;
        self.map(Op::Activation(activation), x)
    }

    pub fn binary(&mut self, function: BinaryOp, a: &Value, b: &Value) -> Result<Value> {
        if a.kind != b.kind || a.kind == ElementType::Text && function != BinaryOp::Equal {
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
            if function.compares() { ElementType::Bool } else { a.kind },
            shape,
        )
    }

    /// `function(x, number)`
    pub fn with_number(&mut self, function: BinaryOp, x: &Value, number: f64) -> Result<Value> {
        let number = self.scalar(x.kind, number)?;
        self.binary(function, x, &number)
    }

    /// `function(number, x)`
    pub fn number_with(&mut self, function: BinaryOp, number: f64, x: &Value) -> Result<Value> {
        let number = self.scalar(x.kind, number)?;
        self.binary(function, &number, x)
    }

    pub fn scale(&mut self, x: &Value, factor: f32) -> Result<Value> {
        if factor == 1.0 { Ok(x.clone()) } else { self.with_number(MUL, x, factor.into()) }
    }

    /// `x / norm`, or `x` itself where the norm is 0.
    pub fn divide_unless_zero(&mut self, x: &Value, norm: &Value) -> Result<Value> {
        let (is_zero, one) = (self.with_number(BinaryOp::Equal, norm, 0.0)?, self.scalar(norm.kind, 1.0)?);
        let divisor = self.choose(&is_zero, &one, norm)?;
        self.binary(DIV, x, &divisor)
    }

    pub fn choose(&mut self, test: &Value, yes: &Value, no: &Value) -> Result<Value> {
        if test.kind != ElementType::Bool || yes.kind != no.kind {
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

    /// Combines the values along `axes` with the node that `op` makes for runs of a length. They keep length 1.
    pub fn reduce(&mut self, x: &Value, axes: &[usize], op: &dyn Fn(usize) -> Op) -> Result<Value> {
        if x.kind == ElementType::Text {
            bail!(Format, "it takes numbers, not text");
        }
        let (moved, _) = self.move_last(x, axes)?;
        let mut shape = x.shape.clone();
        let op = op(axes.iter().map(|&axis| std::mem::replace(&mut shape[axis], 1)).product());
        let kind = if matches!(op, Op::ArgMax { .. }) { ElementType::Int } else { x.kind };
        Ok(Value { row_axis: x.row_axis, ..self.push(op, &[&moved], kind, shape)? })
    }

    pub fn fold(&mut self, with: BinaryOp, x: &Value, axes: &[usize]) -> Result<Value> {
        self.reduce(x, axes, &|run| Op::Reduce { with, run })
    }

    /// Applies an operator that works on the last axis along `axes` instead, and keeps the shape.
    pub fn along(&mut self, x: &Value, axes: &[usize], op: Op) -> Result<Value> {
        if x.kind != ElementType::Int || matches!(op, Op::Softmax { .. } | Op::LayerNorm { .. }) {
            check_float(x)?;
        }
        let (moved, order) = self.move_last(x, axes)?;
        let kind = if matches!(op, Op::ArgSort { .. }) { ElementType::Int } else { x.kind };
        let run = axes.iter().map(|&axis| x.shape[axis]).product();
        let shape = [&moved.shape[..order.len() - axes.len()], &[run]].concat();
        let result = Value { id: self.push(op, &[&moved], kind, shape)?.id, kind, ..moved };
        self.transpose_back(&result, &order)
    }

    /// `x` times the transpose of the matrix `weights`.
    pub fn linear(&mut self, x: &Value, weights: &Value) -> Result<Value> {
        match (&x.shape[..], &weights.shape[..], self.data(weights)) {
            ([outer @ .., k], &[outputs, inputs], Some(data))
                if *k == inputs
                    && [x.kind, weights.kind] == [ElementType::F32; 2]
                    && self.data(x).is_none() =>
            {
                self.keep_rows_apart(x, &[outer.len()])?;
                let linear = Linear::new(data.singles().into_owned(), outputs);
                self.spend(weights.len())?;
                let x = if self.nodes[x.id].fact.run() == inputs { x } else { &self.map(Op::Reshape, x)? };
                self.push(Op::Linear(linear.into()), &[x], ElementType::F32, [outer, &[outputs]].concat())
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
            [_, _] if b.kind == ElementType::F32 && self.data(b).is_some() => {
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
