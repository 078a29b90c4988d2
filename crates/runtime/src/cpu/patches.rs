//! Lays out the values under a convolution's window, so that each cell reads those of neighbouring places in one run.
//!
//! A *cell* is one position within the window, a *place* is one position of the window on the image, and a *band* is a range of
//! places. A signal is an image with one row of places.
//!
//! A *strip* holds what one cell covers at each place of a band. The cell that is one stride further down covers
//! the same values, one row of places later, so it shares that strip. Along a signal, the same holds for the cell that is one
//! stride further across. So a 3x3 window copies each value three times, where im2col would copy it nine times.

use std::collections::HashMap;

use crate::base::aligned::LINE;
use crate::ir::Window;

pub(super) struct Patches {
    windows: [Window; 2],
    /// The most places that are laid out at a time.
    pub band: usize,
    strips: Vec<Strip>,
    /// Where the values of each cell start, within those of a channel.
    pub cell_starts: Vec<usize>,
    /// The number of values that are laid out for a channel.
    pub channel_len: usize,
}

struct Strip {
    /// The position of its first cell in the window.
    below: usize,
    beside: usize,
    /// Where it starts, within the values of a channel.
    start: usize,
    /// How many places its last cell is ahead of its first.
    lead: usize,
}

/// A part of a strip that comes from one row of the image, or is padding.
pub(super) struct Run {
    to: usize,
    length: usize,
    /// Where it starts in a channel, or `None` for padding.
    from: Option<usize>,
}

impl Patches {
    pub fn new(windows @ [down, across]: [Window; 2], band: usize) -> Self {
        let (mut strips, mut last_strip, mut cells) = (Vec::<Strip>::new(), HashMap::new(), Vec::new());
        for below in down.covered(0) {
            for beside in across.covered(0) {
                // Cells with the same key can share a strip.
                let key = match down.places {
                    1 => (below, beside % across.stride),
                    _ => (below % down.stride, beside),
                };
                // How many places this cell is ahead of a strip's first.
                let lead_in = |strip: &Strip| {
                    (below - strip.below) / down.stride * across.places
                        + (beside - strip.beside) / across.stride
                };
                // A cell that is more than a band ahead has no values in common with the others.
                let shared = last_strip
                    .get(&key)
                    .filter(|&&at: &&usize| lead_in(&strips[at]) - strips[at].lead < band);
                let at = shared.copied().unwrap_or_else(|| {
                    strips.push(Strip { below, beside, start: 0, lead: 0 });
                    strips.len() - 1
                });
                strips[at].lead = lead_in(&strips[at]);
                cells.push((at, strips[at].lead));
                last_strip.insert(key, at);
            }
        }
        let mut channel_len = 0;
        for strip in &mut strips {
            strip.start = channel_len;
            channel_len += (band + strip.lead).next_multiple_of(LINE);
        }
        let cell_starts = cells.into_iter().map(|(at, lead)| strips[at].start + lead).collect();
        Self { windows, band, strips, cell_starts, channel_len }
    }

    /// Lists the runs of the band of places from `first` on, in the order of their positions.
    pub fn find_runs(&self, first: usize, runs: &mut Vec<Run>) {
        let [down, across] = self.windows;
        let last = (first + self.band).min(down.places * across.places);
        // A signal's strips go on past its last place, in the same row.
        let width = if down.places == 1 { usize::MAX } else { across.places };
        runs.clear();
        for &Strip { below, beside, start, lead } in &self.strips {
            // The places of a row at which the strip is within the image.
            let [left, right] = [0, across.length]
                .map(|edge| (across.padding[0] + edge).saturating_sub(beside).div_ceil(across.stride));
            let mut place = first;
            while place < last + lead {
                let (row, column) = (place / width, place % width);
                let edge = [left, right].into_iter().find(|&edge| edge > column).unwrap_or(width);
                let length = (edge.min(width) - column).min(last + lead - place);
                let cell_at = down
                    .within(row * down.stride + below)
                    .zip(across.within(column * across.stride + beside));
                let from = cell_at.map(|(y, x)| y * across.length + x);
                runs.push(Run { to: start + place - first, length, from });
                place += length;
            }
        }
    }

    /// Lays out the channel at the start of `image`. It may write a cache line too much, which no result depends on.
    #[inline(always)]
    pub fn copy(&self, runs: &[Run], image: &[f32], strips: &mut [f32]) {
        let stride = self.windows[1].stride;
        for &Run { to, length, from } in runs {
            let to = &mut strips[to..];
            let Some(from) = from.map(|from| &image[from..]) else {
                (0..length).step_by(LINE).for_each(|at| to[at..][..LINE].fill(0.0));
                continue;
            };
            match stride {
                1 if from.len() >= length + LINE => copy_lines::<1>(from, to, length),
                2 if from.len() >= 2 * (length + LINE) => copy_lines::<2>(from, to, length),
                _ => to[..length].iter_mut().zip(from.iter().step_by(stride)).for_each(|(to, &x)| *to = x),
            }
        }
    }
}

/// Copies whole cache lines, which vectorises with no remainder. The next run overwrites what is too much.
#[inline(always)]
fn copy_lines<const STRIDE: usize>(from: &[f32], to: &mut [f32], length: usize) {
    for start in (0..length).step_by(LINE) {
        let from = &from[start * STRIDE..][..LINE * STRIDE];
        let line: [f32; LINE] = std::array::from_fn(|at| from[at * STRIDE]);
        to[start..][..LINE].copy_from_slice(&line);
    }
}
