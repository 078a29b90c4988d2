//! Looks up the statistics of each row's combination of categories.

use crate::ir::{Counters, Operand};

pub(super) fn look_up(counters: &Counters, members: &[Operand], rows: usize) -> Vec<f32> {
    let mut keys = vec![0; rows];
    for member in members {
        match &member.data.ints()[..] {
            &[constant] => keys.iter_mut().for_each(|key| *key = Counters::extend_key(*key, constant)),
            all => keys.iter_mut().zip(all).for_each(|(key, &own)| *key = Counters::extend_key(*key, own)),
        }
    }
    let mut values = vec![0.0; rows * counters.width];
    for (values, key) in values.chunks_exact_mut(counters.width).zip(&keys) {
        let row = counters.rows.get(key).map_or(0, |&row| row as usize);
        values.copy_from_slice(&counters.values[row * counters.width..][..counters.width]);
    }
    values
}
