//! Q4_K, as ggml rearranges it on x86: eight rows together, by runs of eight bytes.
//!
//! A weight is `scale * run's scale * nibble - min_scale * run's min`, for runs of 32.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{BAND, GROUP, Input, Kind, prefetch, vector, wide};
use crate::avx2::lanes::{Half, load, store, widen};

const PREFETCH_BYTES: usize = 4608;

#[repr(C)]
pub struct Q4 {
    scale: [Half; BAND],
    min_scale: [Half; BAND],
    /// For each run, the eight rows' scales and mins at six bits.
    runs: [[u32; 3]; 8],
    /// By pair of runs, whose first is in the low nibbles; then by eight columns, and by four rows.
    nibbles: [[[[u8; 32]; 2]; 4]; 4],
}

impl Kind for Q4 {
    const PER_BAND: usize = 1;

    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn multiply(band: &[Self], input: &[Input], results: &mut [[f32; BAND]]) {
        let sums = &mut [[_mm256_setzero_si256(); 2]; GROUP][..results.len()];
        let is_wide = wide::pays(results.len());
        for (block, input) in band.iter().zip(input.chunks_exact(results.len())) {
            prefetch(block, PREFETCH_BYTES);
            let (mut runs, mut mins) = ([_mm_setzero_si128(); 8], [_mm256_setzero_si256(); 4]);
            for (pair, (runs, mins)) in runs.as_chunks_mut().0.iter_mut().zip(&mut mins).enumerate() {
                *runs = [unpack(block.runs[2 * pair]), unpack(block.runs[2 * pair + 1])];
                *mins = _mm256_cvtepu8_epi16(_mm_unpackhi_epi8(runs[0], runs[1]));
                if !is_wide {
                    accumulate::<0>(&block.nibbles[pair], *runs, pair, input, sums);
                    accumulate::<1>(&block.nibbles[pair], *runs, pair, input, sums);
                }
            }
            if is_wide {
                // SAFETY: the processor has AVX-512.
                unsafe { wide::q4(&block.nibbles, &runs, input, sums) };
            }
            let (scale, min_scale) = (widen(block.scale), widen(block.min_scale));
            for ((input, sums), results) in input.iter().zip(&mut *sums).zip(&mut *results) {
                let [low, high] = std::mem::replace(sums, [_mm256_setzero_si256(); 2]);
                let products = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_hadd_epi32(low, high));
                let mut offsets = _mm256_setzero_si256();
                for (&mins, &sums) in mins.iter().zip(&input.long_sums) {
                    offsets = _mm256_add_epi32(offsets, _mm256_madd_epi16(mins, _mm256_set1_epi32(sums)));
                }
                let offsets = _mm256_mul_ps(min_scale, _mm256_cvtepi32_ps(offsets));
                let total = _mm256_fmsub_ps(scale, _mm256_cvtepi32_ps(products), offsets);
                *results = store(_mm256_fmadd_ps(total, _mm256_set1_ps(input.scale), load(*results)));
            }
        }
    }
}

/// A run's eight scales, then its eight mins, as bytes.
#[inline]
#[target_feature(enable = "avx2")]
fn unpack([scales, mins, rest]: [u32; 3]) -> __m128i {
    let later = |first: u32, low: u32| (low & 0x0F0F_0F0F) | (first >> 2 & 0x3030_3030);
    let [scales, mins] = [(scales, rest), (mins, rest >> 4)]
        .map(|(first, low)| i64::from(first & 0x3F3F_3F3F) | i64::from(later(first, low)) << 32);
    _mm_set_epi64x(mins, scales)
}

/// Adds a pair of runs of four rows to each token's sums, where each row has two lanes.
#[inline]
#[target_feature(enable = "avx2")]
fn accumulate<const HALF: usize>(
    nibbles: &[[[u8; 32]; 2]; 4],
    runs: [__m128i; 2],
    pair: usize,
    input: &[Input],
    sums: &mut [[__m256i; 2]],
) {
    // Each row's scale goes to its four 16-bit lanes.
    let pick = |row: i64| (0x8000 + 4 * HALF as i64 + row).wrapping_mul(0x0001_0001_0001_0001);
    let spread = _mm256_setr_epi64x(pick(0), pick(1), pick(2), pick(3));
    let (mut scales, mut weights) = ([spread; 2], [[spread; 4]; 2]);
    for (scales, run) in scales.iter_mut().zip(runs) {
        *scales = _mm256_shuffle_epi8(_mm256_broadcastq_epi64(run), spread);
    }
    for (index, nibbles) in nibbles.iter().enumerate() {
        let (both, low) = (vector(&nibbles[HALF]), _mm256_set1_epi8(0x0F));
        weights[0][index] = _mm256_and_si256(both, low);
        weights[1][index] = _mm256_and_si256(_mm256_srli_epi16::<4>(both), low);
    }
    for (input, sums) in input.iter().zip(sums) {
        // SAFETY: both types are 256 bytes of any value, and the first is the more aligned.
        let values = unsafe { transmute::<&[__m256i; 8], &[[[i64; 4]; 2]; 4]>(&input.values) };
        for run in 0..2 {
            // Eight products of a nibble and a byte fit in 16 bits.
            let mut products = _mm256_setzero_si256();
            for (&weights, &values) in weights[run].iter().zip(&values[pair % 4][run]) {
                products =
                    _mm256_add_epi16(products, _mm256_maddubs_epi16(weights, _mm256_set1_epi64x(values)));
            }
            sums[HALF] = _mm256_add_epi32(sums[HALF], _mm256_madd_epi16(products, scales[run]));
        }
    }
}
