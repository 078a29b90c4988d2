//! Turns columns into rows, or rows into columns.

use bytemuck::Pod;

use super::Tile;
use super::isa::Isa;

/// The lines that are transposed together.
const SQUARE: usize = 8;

/// Writes the values of `lines`, which are equally long, side by side: value `i` of line `j` goes to `to[i * stride + j]`.
pub fn transpose<T: Pod>(lines: &[&[T]], to: &mut [T], stride: usize) {
    transpose_on(Isa::detect(), lines, to, stride);
}

pub(super) fn transpose_on<T: Pod>(isa: Isa, lines: &[&[T]], to: &mut [T], stride: usize) {
    for (group, lines) in lines.chunks(SQUARE).enumerate().filter(|(_, lines)| !lines[0].is_empty()) {
        let to = &mut to[SQUARE * group..];
        if in_registers(isa, lines, to, stride).is_none() {
            for (position, line) in lines.iter().enumerate() {
                to.chunks_mut(stride).zip(*line).for_each(|(row, &value)| row[position] = value);
            }
        }
    }
}

/// The same for the rows of a tile, which have `width` values.
pub(super) fn transpose_tile(isa: Isa, from: Tile, width: usize, to: &mut [f32], stride: usize) {
    if from.rows == 1 && stride == 1 {
        return to[..width].copy_from_slice(&from.values[..width]);
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = isa.avx512() {
        return super::x86::transpose_wide(avx512, from, width, to, stride);
    }
    for first in (0..from.rows).step_by(SQUARE) {
        let count = SQUARE.min(from.rows - first);
        let lines: [_; SQUARE] =
            std::array::from_fn(|line| &from.values[(first + line.min(count - 1)) * from.stride..][..width]);
        transpose_on(isa, &lines[..count], &mut to[first..], stride);
    }
}

/// Transposes eight lines of at least eight 32-bit values. Gives `None` for any others.
#[cfg(target_arch = "x86_64")]
fn in_registers<T: Pod>(isa: Isa, lines: &[&[T]], to: &mut [T], stride: usize) -> Option<()> {
    let lines: [&[T]; SQUARE] =
        lines.try_into().ok().filter(|_| size_of::<T>() == size_of::<f32>() && lines[0].len() >= SQUARE)?;
    isa.avx2()?.transpose(lines.map(bytemuck::cast_slice), bytemuck::cast_slice_mut(to), stride);
    Some(())
}

#[cfg(not(target_arch = "x86_64"))]
fn in_registers<T>(_: Isa, _: &[&[T]], _: &mut [T], _: usize) -> Option<()> {
    None
}
