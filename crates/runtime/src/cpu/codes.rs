//! The products of vectors of 4-bit codes with queries of signed bytes, for a vector index.
//!
//! A 32-bit word holds the codes of eight values: the first four in the low halves of its bytes, and the others in the
//! high halves. Rows come in groups, which have the first word of every row, then the second, and so on.

use super::Cpu;

/// The rows of a group.
pub(crate) const CODE_GROUP: usize = 32;
/// The most queries of one call.
pub(crate) const CODE_QUERIES: usize = 4;

/// The same word of each row of a group.
pub(crate) type CodeWords = [u32; CODE_GROUP];
/// The eight values of a query that meet one word.
pub(crate) type QueryBytes = [i8; 8];

impl Cpu {
    /// Writes the product of each row and each of `queries`, which have one length. The products of a query are together.
    pub(crate) fn code_products(
        &self,
        codes: &[CodeWords],
        queries: &[&[QueryBytes]],
        products: &mut [[i32; CODE_GROUP]],
    ) {
        match *queries {
            [a] => self.products_of(codes, [a], products),
            [a, b] => self.products_of(codes, [a, b], products),
            [a, b, c] => self.products_of(codes, [a, b, c], products),
            [a, b, c, d] => self.products_of(codes, [a, b, c, d], products),
            _ => unreachable!("a call has from 1 to CODE_QUERIES queries"),
        }
    }

    fn products_of<const N: usize>(
        &self,
        codes: &[CodeWords],
        queries: [&[QueryBytes]; N],
        products: &mut [[i32; CODE_GROUP]],
    ) {
        let (words, groups) = (queries[0].len(), codes.len() / queries[0].len());
        for (index, group) in codes.chunks_exact(words).enumerate() {
            #[cfg(target_arch = "x86_64")]
            let sums = super::x86::group_products(self.isa, group, queries);
            #[cfg(not(target_arch = "x86_64"))]
            let sums = None;
            let sums = sums.unwrap_or_else(|| queries.map(|query| portable(group, query)));
            for (query, sums) in sums.into_iter().enumerate() {
                products[query * groups + index] = sums;
            }
        }
    }
}

fn portable(group: &[CodeWords], query: &[QueryBytes]) -> [i32; CODE_GROUP] {
    let mut sums = [0; CODE_GROUP];
    for (words, values) in group.iter().zip(query) {
        for (&value, shift) in values.iter().zip([0, 8, 16, 24, 4, 12, 20, 28]) {
            for (sum, word) in sums.iter_mut().zip(words) {
                *sum += (word >> shift & 15) as i32 * i32::from(value);
            }
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn every_instruction_set_gives_the_exact_products() {
        let mut random = StdRng::seed_from_u64(1);
        for (words, count, is_extreme) in [(4, 1, false), (12, 2, false), (48, 3, true), (100, 4, false)] {
            let mut code = || if is_extreme { 15 } else { random.random_range(0..16u32) };
            let rows: Vec<Vec<u32>> = (0..64).map(|_| (0..8 * words).map(|_| code()).collect()).collect();
            let mut value = || if is_extreme { -127 } else { random.random_range(-127..=127i8) };
            let queries: Vec<Vec<i8>> =
                (0..count).map(|_| (0..8 * words).map(|_| value()).collect()).collect();

            let mut codes = vec![[0; CODE_GROUP]; 2 * words];
            for (row, values) in rows.iter().enumerate() {
                for (at, code) in values.iter().enumerate() {
                    codes[row / 32 * words + at / 8][row % 32] |= code << (8 * (at % 4) + 4 * (at / 4 % 2));
                }
            }
            let product = |query: &[i8], row: &[u32]| -> i32 {
                query.iter().zip(row).map(|(&a, &b)| i32::from(a) * b as i32).sum()
            };
            let expected: Vec<i32> =
                queries.iter().flat_map(|query| rows.iter().map(|row| product(query, row))).collect();
            let queries = Vec::from_iter(queries.iter().map(|query| query.as_chunks().0));
            for cpu in Cpu::all() {
                let mut products = vec![[0; CODE_GROUP]; 2 * count];
                cpu.code_products(&codes, &queries, &mut products);
                assert_eq!(products.as_flattened(), expected, "{}", cpu.instruction_set());
            }
        }
    }
}
