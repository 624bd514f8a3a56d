//! The inner loops in AVX-512, which does the same sums twice as wide. They pay from a few tokens on.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{BAND, Input};

const LEAST_TOKENS: usize = 4;

#[inline]
pub fn pays(tokens: usize) -> bool {
    tokens >= LEAST_TOKENS && is_x86_feature_detected!("avx512bw")
}

/// Gives each token its sums for a Q4_K block, where each row has two lanes.
#[target_feature(enable = "avx512bw")]
pub fn q4(
    nibbles: &[[[[u8; 32]; 2]; 4]; 4],
    runs: &[__m128i; 8],
    input: &[Input],
    sums: &mut [[__m256i; 2]],
) {
    // Each row's scale goes to its four 16-bit lanes.
    let pick = |row: i64| (0x8000 + row).wrapping_mul(0x0001_0001_0001_0001);
    let spread = _mm512_setr_epi64(pick(0), pick(1), pick(2), pick(3), pick(4), pick(5), pick(6), pick(7));
    // Half of a block fills the registers.
    for half in 0..2 {
        let (mut scales, mut weights) = ([spread; 4], [[spread; 4]; 4]);
        for run in 0..4 {
            scales[run] = _mm512_shuffle_epi8(_mm512_broadcastq_epi64(runs[4 * half + run]), spread);
            for (weights, &both) in weights[run].iter_mut().zip(&nibbles[2 * half + run / 2]) {
                // SAFETY: both types are 64 bytes of any value.
                let both = unsafe { transmute::<[[u8; 32]; 2], __m512i>(both) };
                let shifted = if run % 2 == 0 { both } else { _mm512_srli_epi16::<4>(both) };
                *weights = _mm512_and_si512(shifted, _mm512_set1_epi8(0x0F));
            }
        }
        for (input, sums) in input.iter().zip(&mut *sums) {
            // SAFETY: in each, both types are as many bytes of any value, and a reference loses alignment only.
            let (values, mut total) = unsafe {
                (
                    transmute::<&[__m256i; 8], &[[i64; 4]; 8]>(&input.values),
                    transmute::<[__m256i; 2], __m512i>(*sums),
                )
            };
            for run in 0..4 {
                let mut products = _mm512_setzero_si512();
                for (&weights, &values) in weights[run].iter().zip(&values[4 * half + run]) {
                    products =
                        _mm512_add_epi16(products, _mm512_maddubs_epi16(weights, _mm512_set1_epi64(values)));
                }
                total = _mm512_add_epi32(total, _mm512_madd_epi16(products, scales[run]));
            }
            // SAFETY: as above.
            *sums = unsafe { transmute::<__m512i, [__m256i; 2]>(total) };
        }
    }
}

/// Adds an unpacked Q6_K block of one row to each token's sums.
#[target_feature(enable = "avx512bw")]
pub fn q6(block: &super::q6::Unpacked, row: usize, input: &[Input], sums: &mut [[__m256; BAND]]) {
    let (weights, scales) = (join(&block.weights), join(&block.scales));
    for (input, sums) in input.iter().zip(sums) {
        let mut total = _mm512_setzero_si512();
        for ((weights, scales), values) in weights.into_iter().zip(scales).zip(join(&input.values)) {
            total = _mm512_add_epi32(total, _mm512_madd_epi16(_mm512_maddubs_epi16(weights, values), scales));
        }
        let total = _mm256_add_epi32(_mm512_castsi512_si256(total), _mm512_extracti64x4_epi64::<1>(total));
        block.add(total, input, &mut sums[row]);
    }
}

#[inline]
#[target_feature(enable = "avx512bw")]
fn join(halves: &[__m256i; 8]) -> [__m512i; 4] {
    // SAFETY: both types are 256 bytes of any value.
    unsafe { transmute(*halves) }
}
