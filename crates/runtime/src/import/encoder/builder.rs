//! Adds layers to a graph, with their weights from a file. Each layer reads the graph's current output.

use super::weights::Weights;
use crate::base::Result;
use crate::ir::{Activation, Affine, BinaryOp, Graph, Linear, Op, PackedLinear, Registers, ValueId};

pub(super) struct Builder<'a> {
    pub graph: Graph,
    pub weights: &'a mut Weights,
    /// What linear layers are packed for, if they are to be.
    pub registers: Option<Registers>,
}

impl Builder<'_> {
    /// The weights of the linear layer `name`.
    pub fn read(&mut self, name: &str, [outputs, inputs]: [usize; 2], has_bias: bool) -> Result<Linear> {
        let mut layer =
            Linear::new(self.weights.values(&format!("{name}.weight"), &[outputs, inputs])?, outputs);
        if has_bias {
            layer.bias = self.weights.values(&format!("{name}.bias"), &[outputs])?;
        }
        Ok(layer)
    }

    /// Applies `layer` to any earlier value.
    pub fn apply(&mut self, layer: Linear, input: ValueId) -> Result<ValueId> {
        let op = match self.registers {
            Some(registers) => Op::PackedLinear(PackedLinear::new(registers, &layer).into()),
            None => Op::Linear(layer.into()),
        };
        self.graph.push(op, &[input])
    }

    pub fn linear(
        &mut self,
        name: &str,
        outputs: usize,
        has_bias: bool,
        activation: Activation,
    ) -> Result<ValueId> {
        let layer = self.read(name, [outputs, self.graph.output_width()], has_bias)?;
        self.apply(Linear { activation, ..layer }, self.graph.output())
    }

    /// Adds the layers that have these names and numbers of outputs, as one whose result is theirs side by side.
    pub fn side_by_side(&mut self, parts: &[(String, usize)], has_bias: bool) -> Result<ValueId> {
        let mut joined = Linear::new(Vec::new(), 0);
        for (name, outputs) in parts {
            let part = self.read(name, [*outputs, self.graph.output_width()], has_bias)?;
            joined.weights.extend(part.weights);
            joined.bias.extend(part.bias);
        }
        self.apply(joined, self.graph.output())
    }

    pub fn add(&mut self, other: ValueId) -> Result<ValueId> {
        self.graph.push(Op::Binary(BinaryOp::Add), &[self.graph.output(), other])
    }

    pub fn layer_norm(&mut self, name: &str, epsilon: f32, has_bias: bool) -> Result<ValueId> {
        self.graph.then(Op::LayerNorm { epsilon })?;
        self.scale(name, has_bias)
    }

    pub fn rms_norm(&mut self, name: &str, epsilon: f32) -> Result<ValueId> {
        self.graph.then(Op::RmsNorm { epsilon })?;
        self.scale(name, false)
    }

    fn scale(&mut self, name: &str, has_bias: bool) -> Result<ValueId> {
        let width = self.graph.output_width();
        let mut read = |part: &str| -> Result<Vec<f64>> {
            Ok(self.weights.values(&format!("{name}.{part}"), &[width])?.into_iter().map(f64::from).collect())
        };
        let (scale, shift) = (read("weight")?, if has_bias { read("bias")? } else { vec![0.0; width] });
        self.graph.then(Op::Affine(Affine { scale, shift, activation: Activation::Identity }.into()))
    }
}
