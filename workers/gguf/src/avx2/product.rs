//! Multiplies Q8_0 weights by a few rows of input, which is what a decoding batch or a run of draft tokens is.
//!
//! The arithmetic is ggml's: the input is quantized as the weights are. But the weights are read once, in order and
//! ahead of use, so a second token costs a fraction of the first where it would cost more than the first.

use std::arch::x86_64::*;
use std::cell::RefCell;
use std::mem::transmute;

use super::lanes::{Half, LANES, Rows, largest, round_to_bytes, store, totals, widen};

pub const BLOCK: usize = 32;

/// Tokens whose sums are in registers at once.
const GROUP: usize = 8;

/// Outputs whose weights stay in the nearest caches while each group of tokens reads them.
const BAND: usize = 16;

const PREFETCH_BYTES: usize = 2048;

/// As ggml stores it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Block {
    pub scale: Half,
    pub values: [i8; BLOCK],
}

pub struct Product<'a> {
    pub weights: Rows<'a, Block>,
    pub input: Rows<'a, f32>,
    pub outputs: usize,
    pub tokens: usize,
}

/// The input's blocks and their scales, by group of tokens, then block, then token.
#[derive(Default)]
struct Quantized {
    values: Vec<__m256i>,
    scales: Vec<f32>,
}

thread_local! {
    static INPUT: RefCell<Quantized> = RefCell::default();
}

impl Product<'_> {
    /// Emits this thread's share of the results: a token, the first of some outputs, and their values.
    #[target_feature(enable = "avx2,fma,f16c")]
    pub fn solve(&self, thread: usize, threads: usize, mut emit: impl FnMut(usize, usize, &[f32])) {
        // Each thread quantizes for itself, which is quicker than waiting for the others.
        let mut input = INPUT.take();
        self.quantize(&mut input);
        let (bands, blocks) = (self.outputs.div_ceil(BAND), self.weights.width);
        let mut results = [[0.0; BAND]; GROUP];
        for first in (bands * thread / threads..bands * (thread + 1) / threads).map(|band| band * BAND) {
            let outputs = first..self.outputs.min(first + BAND);
            for token in (0..self.tokens).step_by(GROUP) {
                let count = GROUP.min(self.tokens - token);
                let band = match count {
                    1 => band::<1>,
                    2 => band::<2>,
                    3 => band::<3>,
                    4 => band::<4>,
                    5 => band::<5>,
                    6 => band::<6>,
                    7 => band::<7>,
                    _ => band::<GROUP>,
                };
                let (values, scales) = (&input.values[token * blocks..], &input.scales[token * blocks..]);
                band(&self.weights, outputs.clone(), values, scales, &mut results);
                for (token, results) in (token..).zip(&results[..count]) {
                    emit(token, first, &results[..outputs.len()]);
                }
            }
        }
        INPUT.set(input);
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    fn quantize(&self, quantized: &mut Quantized) {
        quantized.values.clear();
        quantized.scales.clear();
        for first in (0..self.tokens).step_by(GROUP) {
            for block in 0..self.weights.width {
                for token in first..self.tokens.min(first + GROUP) {
                    let numbers = &self.input.row(token, 0).as_chunks().0.as_chunks::<4>().0[block];
                    let most = largest(numbers);
                    quantized.values.push(round_to_bytes(numbers, most));
                    quantized.scales.push(most / 127.0);
                }
            }
        }
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
fn band<const TOKENS: usize>(
    weights: &Rows<Block>,
    outputs: std::ops::Range<usize>,
    values: &[__m256i],
    scales: &[f32],
    results: &mut [[f32; BAND]; GROUP],
) {
    let values = &values.as_chunks::<TOKENS>().0[..weights.width];
    let scales = &scales.as_chunks::<TOKENS>().0[..weights.width];
    for (at, output) in (0..BAND).zip(outputs) {
        let mut sums = [_mm256_setzero_ps(); GROUP];
        for ((block, values), scales) in weights.row(output, 0).iter().zip(values).zip(scales) {
            _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(block).cast::<i8>().wrapping_add(PREFETCH_BYTES));
            // SAFETY: both types are 32 bytes of any value.
            let signed = unsafe { transmute::<[i8; BLOCK], __m256i>(block.values) };
            let (sizes, scale) = (_mm256_abs_epi8(signed), widen([block.scale; LANES]));
            for token in 0..TOKENS {
                // The instruction wants one side unsigned, so the weights' signs move to the input.
                let pairs = _mm256_maddubs_epi16(sizes, _mm256_sign_epi8(values[token], signed));
                let quads = _mm256_cvtepi32_ps(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
                sums[token] =
                    _mm256_fmadd_ps(quads, _mm256_mul_ps(scale, _mm256_set1_ps(scales[token])), sums[token]);
            }
        }
        for (results, total) in results[..TOKENS].iter_mut().zip(store(totals(sums))) {
            results[at] = total;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::avx2::lanes::is_supported;

    #[test]
    fn any_shape_on_any_number_of_threads_is_the_exact_product() {
        if !is_supported() {
            return eprintln!("skipped: this processor has no AVX2, so the kernel is never used");
        }
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (tokens, outputs, blocks) = (random.usize(1..30), random.usize(1..70), random.usize(1..6));
            let (threads, scales) = (random.usize(1..8), [(0x3C00, 1.0), (0xB800, -0.5), (0, 0.0)]);
            let mut block = || {
                let (scale, exact) = scales[random.usize(0..3)];
                (Block { scale, values: std::array::from_fn(|_| random.i8(..)) }, exact)
            };
            let (weights, exact): (Vec<_>, Vec<f32>) = (0..outputs * blocks).map(|_| block()).unzip();
            // Whole steps up to 127 lose nothing to quantizing.
            let mut input = Vec::new();
            for _ in 0..tokens * blocks {
                let (step, peak) = ([0.0, 0.25, -1.0][random.usize(0..3)], random.usize(0..BLOCK));
                input.extend(
                    (0..BLOCK).map(|at| step * f32::from(if at == peak { 127 } else { random.i8(-127..) })),
                );
            }
            let width = blocks * BLOCK;
            let product = Product {
                weights: Rows { data: &weights, width: blocks, stride: blocks, head_stride: 0 },
                input: Rows { data: &input, width, stride: width, head_stride: 0 },
                outputs,
                tokens,
            };
            let mut results = vec![f32::NAN; tokens * outputs];
            for thread in 0..threads {
                let emit = |token, first, values: &[f32]| {
                    results[token * outputs + first..][..values.len()].copy_from_slice(values);
                };
                // SAFETY: the processor was checked above.
                unsafe { product.solve(thread, threads, emit) };
            }
            for (at, result) in results.into_iter().enumerate() {
                let term = |(column, input): (usize, &f32)| {
                    let block = at % outputs * blocks + column / BLOCK;
                    exact[block] * f32::from(weights[block].values[column % BLOCK]) * input
                };
                assert_eq!(
                    result,
                    product.input.row(at / outputs, 0).iter().enumerate().map(term).sum::<f32>(),
                    "seed {seed}"
                );
            }
        }
    }
}
