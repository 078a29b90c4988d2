//! A graph's weights as the kernels read them: one block of f32, with up to two arrays for each node.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::address::ALIGNMENT;
use super::driver::{Context, DeviceMemory, Stream};
use crate::Result;
use crate::graph::{Graph, Linear, Op};

/// The share of a matrix product that one block computes.
#[derive(Clone, Copy)]
pub struct Tile {
    /// Which of the tiled kernels has this shape.
    pub variant: usize,
    pub rows: usize,
    pub columns: usize,
    pub threads: u32,
}

impl Tile {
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

/// The lengths of a node's arrays: the matrix and the bias, the scale and the shift, or a constant alone.
fn lengths(op: &Op) -> [usize; 2] {
    match op {
        Op::Constant(values) => [values.len(), 0],
        Op::Affine(affine) => [affine.scale.len(); 2],
        Op::Linear(linear) => match Tile::for_outputs(linear.outputs()) {
            Some(tile) => {
                let columns = linear.outputs().next_multiple_of(tile.columns);
                [linear.inputs().next_multiple_of(Tile::DEPTH) * columns, columns]
            }
            None => [linear.weights.len(), linear.bias.len()],
        },
        _ => [0, 0],
    }
}

fn aligned_bytes(length: usize) -> usize {
    (length * size_of::<f32>()).next_multiple_of(ALIGNMENT)
}

/// The device memory that a graph's weights take, padding included. It is never 0, which the driver would
/// refuse to allocate.
pub fn weight_bytes(graph: &Graph) -> usize {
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
            Op::Constant(values) => narrow(values, first),
            Op::Affine(affine) => {
                narrow(&affine.scale, first);
                narrow(&affine.shift, second);
            }
            Op::Linear(linear) => {
                pack_matrix(linear, first);
                second[..linear.outputs()].copy_from_slice(&linear.bias);
            }
            _ => {}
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
    let Some(tile) = Tile::for_outputs(linear.outputs()) else {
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
    pub fn upload_once(&self, context: &Arc<Context>, graph: &Graph) -> Result<()> {
        let _turn = self.uploading.lock();
        if self.is_uploaded() {
            return Ok(());
        }
        context.check_usable()?;
        let (block, stream) = (pack(graph), Stream::new(context)?);
        let source = &bytemuck::cast_slice(&block)[..self.bytes()];
        // SAFETY: the two are of one size, nothing reads the weights yet, and the stream is drained at once.
        let enqueued = unsafe { stream.upload(source, self.address()) };
        enqueued.and(stream.drain())?;
        self.uploaded.store(true, Ordering::Release);
        Ok(())
    }
}
