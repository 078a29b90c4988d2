//! What a device keeps of a model. A graph's weights are one block of f32, with up to two arrays for each node.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::address::ALIGNMENT;
use super::driver::{Context, DeviceMemory, Stream};
use crate::base::Result;
use crate::ir::{AnyLinear, Attention, Graph, Linear, Op};
use crate::lowered::pipeline::{Encoder, Script};

/// Something of which a device keeps a copy, for as long as it lives and there is room.
pub trait Resident: Send + Sync {
    /// The size of the copy.
    fn device_bytes(&self) -> usize;

    /// The copy.
    fn device_copy(&self) -> Cow<'_, [u8]>;
}

impl Resident for Graph {
    fn device_bytes(&self) -> usize {
        weight_bytes(self)
    }

    fn device_copy(&self) -> Cow<'_, [u8]> {
        bytemuck::cast_slice(&pack(self)).to_vec().into()
    }
}

impl Resident for Script {
    fn device_bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }

    fn device_copy(&self) -> Cow<'_, [u8]> {
        bytemuck::cast_slice(&self.words).into()
    }
}

/// Its tables of words and of positions.
impl Resident for Encoder {
    fn device_bytes(&self) -> usize {
        self.embeddings.bytes()
    }

    fn device_copy(&self) -> Cow<'_, [u8]> {
        [&self.embeddings.words, &self.embeddings.places]
            .map(|table| bytemuck::cast_slice(table))
            .concat()
            .into()
    }
}

/// The share of a matrix product that one block computes.
#[derive(Clone, Copy)]
pub struct BlockShape {
    /// Which of the tiled kernels has this shape.
    pub variant: usize,
    pub rows: usize,
    pub columns: usize,
    pub threads: u32,
}

impl BlockShape {
    /// A multiple of the number of inputs that any of the kernels takes in one step.
    const DEPTH: usize = 16;

    /// The tile for a layer, or `None` if it has so few outputs that it is better without.
    pub fn for_outputs(outputs: usize) -> Option<Self> {
        // The largest tile does the most arithmetic for each load, unless much of it would be padding.
        let fills_largest = outputs > 512 || outputs.next_multiple_of(128) - outputs < 64;
        let (variant, rows, columns, threads) = match outputs {
            0..=4 => return None,
            5..=16 => (0, 64, 16, 64),
            17..=32 => (1, 64, 32, 128),
            _ if !fills_largest => (2, 64, 64, 128),
            _ => (3, 128, 128, 256),
        };
        Some(Self { variant, rows, columns, threads })
    }
}

/// The lengths of a node's arrays: the matrix and the bias, the scale and the shift, the frequencies and the scales of a
/// rotation, or a constant or an attention's bias alone.
fn lengths(op: &Op) -> [usize; 2] {
    if let Some(linear) = op.linear() {
        let Some(tile) = BlockShape::for_outputs(linear.outputs()) else {
            return [linear.inputs() * linear.outputs(), linear.outputs()];
        };
        let columns = linear.outputs().next_multiple_of(tile.columns);
        return [linear.inputs().next_multiple_of(BlockShape::DEPTH) * columns, columns];
    }
    match op {
        Op::Constant(values) => [values.slice().len(), 0],
        Op::Attention(Attention { bias: Some(bias), .. }) => [bias.terms.len(), 0],
        Op::Affine(affine) => [affine.scale.len(); 2],
        Op::Rotate(own) => [own.frequencies.len(), own.norm.as_ref().map_or(0, |norm| norm.scales.len())],
        _ => [0, 0],
    }
}

fn aligned_bytes(length: usize) -> usize {
    (length * size_of::<f32>()).next_multiple_of(ALIGNMENT)
}

/// The device memory that a graph's weights take, padding included. It is never 0, which the driver would
/// refuse to allocate.
fn weight_bytes(graph: &Graph) -> usize {
    graph.nodes().iter().flat_map(|node| lengths(&node.op)).map(aligned_bytes).sum::<usize>().max(ALIGNMENT)
}

/// The byte offsets of each node's two arrays.
pub fn offsets(graph: &Graph) -> impl Iterator<Item = [usize; 2]> {
    graph.nodes().iter().scan(0, |end, node| {
        let [first, second] = lengths(&node.op).map(aligned_bytes);
        let start = *end;
        *end += first + second;
        Some([start, start + first])
    })
}

fn pack(graph: &Graph) -> Vec<f32> {
    let mut block = vec![0.0; weight_bytes(graph) / size_of::<f32>()];
    for (node, offsets) in graph.nodes().iter().zip(offsets(graph)) {
        let [first, second] = offsets.map(|offset| offset / size_of::<f32>());
        let (first, second) = block[first..].split_at_mut(second - first);
        match &node.op {
            Op::Constant(values) => narrow(&values.slice().floats(), first),
            Op::Attention(Attention { bias: Some(bias), .. }) => {
                first[..bias.terms.len()].copy_from_slice(&bias.terms)
            }
            Op::Affine(affine) => {
                narrow(&affine.scale, first);
                narrow(&affine.shift, second);
            }
            Op::Rotate(rotation) => {
                first[..rotation.frequencies.len()].copy_from_slice(&rotation.frequencies);
                rotation
                    .norm
                    .iter()
                    .for_each(|norm| second[..norm.scales.len()].copy_from_slice(&norm.scales));
            }
            op => {
                if let Some(linear) = op.linear().map(AnyLinear::plain) {
                    pack_matrix(&linear, first);
                    second[..linear.outputs()].copy_from_slice(&linear.bias);
                }
            }
        }
    }
    block
}

fn narrow(values: &[f64], target: &mut [f32]) {
    for (target, &value) in target.iter_mut().zip(values) {
        *target = value as f32;
    }
}

/// For a tiled kernel the matrix is transposed, and padded with zeros to whole tiles.
fn pack_matrix(linear: &Linear, target: &mut [f32]) {
    let Some(tile) = BlockShape::for_outputs(linear.outputs()) else {
        return target[..linear.weights.len()].copy_from_slice(&linear.weights);
    };
    let columns = linear.outputs().next_multiple_of(tile.columns);
    for (output, weights) in linear.weights.chunks(linear.inputs()).enumerate() {
        for (input, &weight) in weights.iter().enumerate() {
            target[input * columns + output] = weight;
        }
    }
}

/// The block on the device.
pub struct Weights {
    memory: DeviceMemory,
    uploading: Mutex<()>,
    uploaded: AtomicBool,
}

impl Weights {
    pub fn new(memory: DeviceMemory) -> Self {
        Self { memory, uploading: Mutex::new(()), uploaded: AtomicBool::new(false) }
    }

    pub fn address(&self) -> u64 {
        self.memory.address()
    }

    pub fn bytes(&self) -> usize {
        self.memory.bytes()
    }

    pub fn is_uploaded(&self) -> bool {
        self.uploaded.load(Ordering::Acquire)
    }

    /// Fills the block unless that has been done. It waits for the copy, so any stream may then read it.
    pub fn upload_once(&self, context: &Arc<Context>, resident: &dyn Resident) -> Result<()> {
        let _turn = self.uploading.lock();
        if self.is_uploaded() {
            return Ok(());
        }
        // SAFETY: the two are of one size, and nothing reads the weights yet.
        unsafe { upload_now(context, &resident.device_copy()[..self.bytes()], self.address()) }?;
        self.uploaded.store(true, Ordering::Release);
        Ok(())
    }
}

/// Copies to a device on a stream of its own, and waits for that.
///
/// # Safety
/// `target` has room for `source`, and no other work touches it.
pub unsafe fn upload_now(context: &Arc<Context>, source: &[u8], target: u64) -> Result<()> {
    context.check_usable()?;
    let stream = Stream::new(context)?;
    // SAFETY: the caller vouches for the target, and the stream is drained while the source is borrowed.
    let enqueued = unsafe { stream.upload(source, target) };
    enqueued.and(stream.drain())
}
