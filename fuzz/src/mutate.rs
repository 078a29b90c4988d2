//! Seeds and mutations for formats that are full of offsets and lengths.

use std::path::Path;
use std::{env, fs};

use libfuzzer_sys::fuzzer_mutate;

/// The bytes that one mutation may touch.
const WINDOW: usize = 8;

/// Writes `seeds` to the folder that `FUZZ_SEEDS` names, if it is set.
pub fn write_seeds(seeds: impl Iterator<Item = Vec<u8>>) {
    let Some(folder) = env::var_os("FUZZ_SEEDS") else { return };
    for (number, seed) in seeds.enumerate() {
        fs::write(Path::new(&folder).join(format!("seed-{number}")), seed).unwrap();
    }
}

/// Seven mutations in eight keep the length, because a shift usually leaves nothing that parses.
pub fn mutate_mostly_in_place(data: &mut [u8], size: usize, most: usize, seed: u32) -> usize {
    if size < WINDOW || size > most || seed.is_multiple_of(8) {
        return fuzzer_mutate(data, size, most);
    }
    let start = seed as usize / 8 % (size - WINDOW + 1);
    fuzzer_mutate(&mut data[start..][..WINDOW], WINDOW, WINDOW);
    size
}
