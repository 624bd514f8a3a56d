//! Q6_K, as a file has it. A weight is `scale * run's scale * (six bits - 32)`, for runs of 16.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{BAND, GROUP, Input, Kind, prefetch, vector, wide};
use crate::avx2::lanes::{Half, LANES, store, totals, widen};

#[repr(C)]
pub struct Q6 {
    /// For each 128 weights: the low four bits, and the high two.
    low: [[[u8; 32]; 2]; 2],
    high: [[u8; 32]; 2],
    runs: [i8; 16],
    scale: Half,
}

/// A byte for each weight, and its run's scale beside each pair.
pub struct Unpacked {
    pub weights: [__m256i; 8],
    pub scales: [__m256i; 8],
    offsets: __m256i,
    scale: __m256,
}

impl Kind for Q6 {
    const PER_BAND: usize = BAND;

    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn multiply(band: &[Self], input: &[Input], results: &mut [[f32; BAND]]) {
        let (blocks, mut sums) =
            (band.len() / BAND, [std::mem::MaybeUninit::<[__m256; BAND]>::uninit(); GROUP]);
        let sums = &mut sums[..results.len()];
        sums.iter_mut().for_each(|sums| _ = sums.write([_mm256_setzero_ps(); BAND]));
        // SAFETY: they have just been written.
        let sums = unsafe { sums.assume_init_mut() };
        let is_wide = wide::pays(results.len());
        for (index, input) in input.chunks_exact(results.len()).enumerate() {
            for row in 0..BAND {
                // The next band, in order.
                prefetch(&band[index * BAND + row], size_of_val(band));
                let block = unpack(&band[row * blocks + index]);
                if is_wide {
                    // SAFETY: the processor has AVX-512.
                    unsafe { wide::q6(&block, row, input, sums) };
                } else {
                    block.accumulate(row, input, sums);
                }
            }
        }
        for (results, &sums) in results.iter_mut().zip(&*sums) {
            *results = store(totals(sums));
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn unpack(block: &Q6) -> Unpacked {
    let (mut weights, mut scales) = ([_mm256_setzero_si256(); 8], [_mm256_setzero_si256(); 8]);
    for ((weights, [first, second]), high) in
        weights.as_chunks_mut().0.iter_mut().zip(&block.low).zip(&block.high)
    {
        let (first, second, high) = (vector(first), vector(second), vector(high));
        *weights = [
            join(first, _mm256_slli_epi16::<4>(high)),
            join(second, _mm256_slli_epi16::<2>(high)),
            join(_mm256_srli_epi16::<4>(first), high),
            join(_mm256_srli_epi16::<4>(second), _mm256_srli_epi16::<2>(high)),
        ];
    }
    // SAFETY: both types are 16 bytes of any value.
    let runs = unsafe { transmute::<[i8; 16], __m128i>(block.runs) };
    for (index, scales) in (0..).zip(&mut scales) {
        let pick = _mm_set_epi64x((2 * index + 1) * 0x0101_0101_0101_0101, 2 * index * 0x0101_0101_0101_0101);
        *scales = _mm256_cvtepi8_epi16(_mm_shuffle_epi8(runs, pick));
    }
    let offsets = _mm256_mullo_epi16(_mm256_cvtepi8_epi16(runs), _mm256_set1_epi16(-32));
    Unpacked { weights, scales, offsets, scale: widen([block.scale; LANES]) }
}

impl Unpacked {
    #[inline]
    #[target_feature(enable = "avx2,fma")]
    fn accumulate(&self, row: usize, input: &[Input], sums: &mut [[__m256; BAND]]) {
        for (input, sums) in input.iter().zip(sums) {
            let mut total = _mm256_setzero_si256();
            for index in 0..8 {
                let products = _mm256_maddubs_epi16(self.weights[index], input.values[index]);
                total = _mm256_add_epi32(total, _mm256_madd_epi16(products, self.scales[index]));
            }
            self.add(total, input, &mut sums[row]);
        }
    }

    /// Offsets and scales one token's whole products, and adds them to its sums.
    #[inline]
    #[target_feature(enable = "avx2,fma")]
    pub fn add(&self, products: __m256i, input: &Input, sums: &mut __m256) {
        let total = _mm256_add_epi32(products, _mm256_madd_epi16(self.offsets, input.short_sums));
        let scale = _mm256_mul_ps(self.scale, _mm256_set1_ps(input.scale));
        *sums = _mm256_fmadd_ps(_mm256_cvtepi32_ps(total), scale, *sums);
    }
}

/// The low nibbles of one, and the next two bits of the other.
#[inline]
#[target_feature(enable = "avx2")]
fn join(low: __m256i, high: __m256i) -> __m256i {
    _mm256_or_si256(
        _mm256_and_si256(low, _mm256_set1_epi8(0x0F)),
        _mm256_and_si256(high, _mm256_set1_epi8(0x30)),
    )
}
