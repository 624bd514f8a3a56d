//! Multiplies Q4_K or Q6_K weights, which together make a Q4_K_M file, by any number of rows of input.
//!
//! The arithmetic is ggml's: the input is quantized to bytes, 256 at a time. But each weight is unpacked once, and stays
//! in a register while every token is multiplied by it.

mod q4;
mod q6;
mod wide;

use std::arch::x86_64::*;
use std::cell::RefCell;
use std::mem::transmute;

pub use self::q4::Q4;
pub use self::q6::Q6;
use super::lanes::{LANES, Rows, largest, round_to_bytes};

/// Weights that share a scale.
pub const BLOCK: usize = 256;

/// Outputs that are computed together.
pub const BAND: usize = 8;

/// Tokens that are computed together. Their input stays in the second-level cache.
const GROUP: usize = 64;

/// A kind of block of weights.
pub trait Kind: Sized {
    /// How many of them hold [`BLOCK`] columns of a band.
    const PER_BAND: usize;

    /// Adds each token's products with a band to its `results`. The `input` is by block, then token.
    ///
    /// # Safety
    ///
    /// The processor must have AVX2, FMA and F16C.
    unsafe fn multiply(band: &[Self], input: &[Input], results: &mut [[f32; BAND]]);
}

/// One token's block of input.
#[repr(C, align(64))]
pub struct Input {
    values: [__m256i; BLOCK / 32],
    /// Of each 16 values, and of each 32.
    short_sums: __m256i,
    long_sums: [i32; 4],
    scale: f32,
}

pub struct KProduct<'a, K> {
    /// A whole number of bands.
    pub weights: &'a [K],
    pub input: Rows<'a, f32>,
    pub tokens: usize,
}

thread_local! {
    static INPUT: RefCell<Vec<Input>> = const { RefCell::new(Vec::new()) };
}

impl<K: Kind> KProduct<'_, K> {
    /// Emits this thread's share of the results: a token, the first output of a band, and its values.
    #[target_feature(enable = "avx2,fma,f16c")]
    pub fn solve(&self, thread: usize, threads: usize, mut emit: impl FnMut(usize, usize, &[f32; BAND])) {
        let blocks = self.input.width / BLOCK;
        let bands = self.weights.chunks_exact(blocks * K::PER_BAND);
        let ours = bands.len() * thread / threads..bands.len() * (thread + 1) / threads;
        // Each thread quantizes for itself, since a custom node has no barrier.
        let mut input = INPUT.take();
        for first in (0..self.tokens).step_by(GROUP) {
            let tokens = first..self.tokens.min(first + GROUP);
            input.clear();
            for block in 0..blocks {
                for token in tokens.clone() {
                    input.push(quantize(
                        &self.input.row(token, 0).as_chunks::<LANES>().0.as_chunks().0[block],
                    ));
                }
            }
            let results = &mut [[0.0; BAND]; GROUP][..tokens.len()];
            for (index, band) in bands.clone().enumerate().take(ours.end).skip(ours.start) {
                results.fill([0.0; BAND]);
                // SAFETY: this function needs the same features.
                unsafe { K::multiply(band, &input, results) };
                for (token, results) in tokens.clone().zip(&*results) {
                    emit(token, index * BAND, results);
                }
            }
        }
        INPUT.set(input);
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
fn quantize(numbers: &[[f32; LANES]; BLOCK / LANES]) -> Input {
    let most = largest(numbers);
    let (mut values, mut sums) = ([_mm256_setzero_si256(); 8], [_mm256_setzero_si256(); 8]);
    for ((values, sums), numbers) in values.iter_mut().zip(&mut sums).zip(numbers.as_chunks().0) {
        *values = round_to_bytes(numbers, most);
        *sums = _mm256_maddubs_epi16(_mm256_set1_epi8(1), *values);
    }
    // Each half of a register is summed apart: the first has the even runs of 16, and the second the odd ones.
    let [a, b, c, d, e, f, g, h] = sums;
    let sums = _mm256_hadd_epi16(
        _mm256_hadd_epi16(_mm256_hadd_epi16(a, b), _mm256_hadd_epi16(c, d)),
        _mm256_hadd_epi16(_mm256_hadd_epi16(e, f), _mm256_hadd_epi16(g, h)),
    );
    let (even, odd) = (_mm256_castsi256_si128(sums), _mm256_extracti128_si256::<1>(sums));
    Input {
        values,
        short_sums: _mm256_set_m128i(_mm_unpackhi_epi16(even, odd), _mm_unpacklo_epi16(even, odd)),
        // SAFETY: both types are 16 bytes of any value.
        long_sums: unsafe { transmute::<__m128i, [i32; 4]>(_mm_add_epi16(even, odd)) },
        scale: most / 127.0,
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn vector(bytes: &[u8; 32]) -> __m256i {
    // SAFETY: both types are 32 bytes of any value.
    unsafe { transmute(*bytes) }
}

/// Asks for the weights that lie `ahead` bytes past `block`.
#[inline]
#[target_feature(enable = "avx2")]
fn prefetch<K>(block: &K, ahead: usize) {
    for line in (0..size_of::<K>()).step_by(64) {
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::from_ref(block).cast::<i8>().wrapping_add(ahead + line));
    }
}
