//! The one representation of a model: a [`Graph`] of plain data, which knows no backend.
//!
//! Each node defines one value, which has a [`Fact`]: its element type and its shape. A value has a fixed number of
//! elements for each row, or for each token of a text. No operator mixes rows, so a backend may cut a batch anywhere.

mod activation;
mod assumption;
mod attention;
mod attribution;
mod counters;
mod data;
mod domain;
mod embeddings;
mod fact;
pub mod forest;
mod functions;
mod graph;
mod layers;
mod linear_leaves;
mod op;
mod packed;
mod pooling;
mod rotation;
mod signature;
mod switch;
mod text_model;
mod vocabulary;

pub use activation::Activation;
pub use assumption::Assumption;
pub use attention::{Attention, RelativeBias, Span};
pub use attribution::{Attribution, Scorer};
pub use counters::Counters;
pub use data::{Data, Slice};
pub use domain::Domain;
pub(crate) use domain::Possible;
pub use embeddings::{Embeddings, Numbering};
pub use fact::{Axis, ElementType, Fact};
pub use functions::{BinaryOp, UnaryOp};
pub use graph::{Graph, Node, ValueId};
pub use layers::{Affine, Convolution, Linear, Window};
pub use linear_leaves::{LinearLeaf, LinearLeaves};
pub use op::{Evaluator, Op, Operand};
pub(crate) use packed::{AnyLinear, panel_of};
pub use packed::{PackedLinear, Registers};
pub use pooling::{Pooling, PoolingMode};
pub use rotation::{HeadNorm, Rotation};
pub use signature::{InputSpec, Labels, Meaning, Signature, ValueType, Values};
pub use switch::{Branch, KeyPart, Switch};
pub(crate) use text_model::{Head, TextModel};
pub(crate) use vocabulary::NO_TEXT;
pub use vocabulary::{Absent, Positions, Vocabulary, Words};
