//! Looks up the statistics of each row's combination of categories.

use std::hint::select_unpredictable;

use crate::cpu::vectorized;
use crate::ir::{Counters, Operand};

/// The rows whose keys are computed at a time.
const CHUNK: usize = 256;

pub(super) fn look_up(counters: &Counters, members: &[Operand], rows: usize) -> Vec<f32> {
    let members =
        Vec::from_iter(members.iter().rev().map(|member| member.data.ints()).zip(Counters::factors()));
    let mut values = Vec::with_capacity(rows * counters.width);
    for first in (0..rows).step_by(CHUNK) {
        let (mut keys, mut slots, count) = ([0u64; CHUNK], [[0u32; CHUNK]; 2], CHUNK.min(rows - first));
        vectorized(
            #[inline(always)]
            || {
                for (member, factor) in &members {
                    let add =
                        |key: &mut u64, own: i64| *key = key.wrapping_add(factor.wrapping_mul(own as u64));
                    match member[..] {
                        [constant] => keys.iter_mut().for_each(|key| add(key, constant)),
                        _ => keys.iter_mut().zip(&member[first..]).for_each(|(key, &own)| add(key, own)),
                    }
                }
                for row in 0..count {
                    [slots[0][row], slots[1][row]] = counters.slots(keys[row]).map(|slot| slot as u32);
                }
            },
        );
        let (stored, table, width) = (&counters.keys[..], &counters.values[..], counters.width);
        let found = keys[..count].iter().zip(&slots[0]).zip(&slots[1]).map(|((&key, &first), &second)| {
            let or =
                |slot: u32, other| select_unpredictable(stored[slot as usize] == key, slot as usize, other);
            or(first, or(second, stored.len()))
        });
        match width {
            1 => values.extend(found.map(|row| table[row])),
            2 => values.extend(found.flat_map(|row| table.as_chunks::<2>().0[row])),
            _ => found.for_each(|row| values.extend_from_slice(&table[row * width..][..width])),
        }
    }
    values
}
