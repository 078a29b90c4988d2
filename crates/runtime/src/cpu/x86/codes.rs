//! The products of [4-bit codes](crate::cpu::codes) with bytes, by AVX-512 VNNI or AVX2.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::Vnni;
use crate::cpu::codes::{CODE_GROUP, CodeWords, QueryBytes};
use crate::cpu::isa::Isa;

type Sums<const N: usize> = [[i32; CODE_GROUP]; N];

/// `None` if the processor has neither.
pub(in crate::cpu) fn group_products<const N: usize>(
    isa: Isa,
    group: &[CodeWords],
    queries: [&[QueryBytes]; N],
) -> Option<Sums<N>> {
    if isa.avx512().and_then(Vnni::detect).is_some() {
        // SAFETY: the processor has AVX-512 VNNI.
        return Some(unsafe { with_vnni(group, queries) });
    }
    // SAFETY: the processor has AVX2.
    isa.avx2().map(|_| unsafe { with_avx2(group, queries) })
}

#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
fn with_vnni<const N: usize>(group: &[CodeWords], queries: [&[QueryBytes]; N]) -> Sums<N> {
    assert!(queries.iter().all(|query| query.len() == group.len()));
    // The high halves are left in place, and so have sums of their own, which are 16 times too large.
    let masks = [_mm512_set1_epi8(0x0f), _mm512_set1_epi8(0xf0u8 as i8)];
    let mut sums = [[[_mm512_setzero_si512(); 2]; 2]; N];
    for (at, &words) in group.iter().enumerate() {
        let words: [__m512i; 2] = cast(words);
        for (half, &mask) in masks.iter().enumerate() {
            let codes = [_mm512_and_si512(words[0], mask), _mm512_and_si512(words[1], mask)];
            for (sums, query) in sums.iter_mut().zip(queries) {
                let values = _mm512_set1_epi32(cast::<_, [i32; 2]>(query[at])[half]);
                for (sum, &codes) in sums[half].iter_mut().zip(&codes) {
                    *sum = _mm512_dpbusd_epi32(*sum, codes, values);
                }
            }
        }
    }
    let mut totals = [[0; CODE_GROUP]; N];
    for (total, [low, high]) in totals.iter_mut().zip(sums) {
        let first = _mm512_add_epi32(low[0], _mm512_srai_epi32::<4>(high[0]));
        *total = cast([first, _mm512_add_epi32(low[1], _mm512_srai_epi32::<4>(high[1]))]);
    }
    totals
}

#[target_feature(enable = "avx2")]
fn with_avx2<const N: usize>(group: &[CodeWords], queries: [&[QueryBytes]; N]) -> Sums<N> {
    assert!(queries.iter().all(|query| query.len() == group.len()));
    let (mask, ones) = (_mm256_set1_epi8(0x0f), _mm256_set1_epi16(1));
    let mut totals = [[0; CODE_GROUP]; N];
    for first in (0..CODE_GROUP).step_by(8) {
        let mut sums = [_mm256_setzero_si256(); N];
        for (at, words) in group.iter().enumerate() {
            let words: __m256i = cast(words.as_chunks::<8>().0[first / 8]);
            let [low, high] =
                [_mm256_and_si256(words, mask), _mm256_and_si256(_mm256_srli_epi16::<4>(words), mask)];
            for (sum, query) in sums.iter_mut().zip(queries) {
                let [of_low, of_high]: [i32; 2] = cast(query[at]);
                let low = _mm256_maddubs_epi16(low, _mm256_set1_epi32(of_low));
                let high = _mm256_maddubs_epi16(high, _mm256_set1_epi32(of_high));
                *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(_mm256_add_epi16(low, high), ones));
            }
        }
        for (total, sum) in totals.iter_mut().zip(sums) {
            total[first..first + 8].copy_from_slice(&cast::<_, [i32; 8]>(sum));
        }
    }
    totals
}
