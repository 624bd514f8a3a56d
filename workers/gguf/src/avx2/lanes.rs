//! What the kernels have in common: views of tensors, and moves into and out of registers.

use std::arch::x86_64::*;
use std::mem::transmute;

/// The bits of a half-precision number.
pub type Half = u16;

pub const LANES: usize = 8;

/// A tensor of rows, by index and head.
pub struct Rows<'a, T> {
    pub data: &'a [T],
    pub width: usize,
    pub stride: usize,
    pub head_stride: usize,
}

impl<T> Rows<'_, T> {
    #[inline(always)]
    pub fn row(&self, index: usize, head: usize) -> &[T] {
        &self.data[index * self.stride + head * self.head_stride..][..self.width]
    }
}

pub fn is_supported() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
pub fn to_single(half: Half) -> f32 {
    store(widen([half; LANES]))[0]
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
pub fn widen(halves: [Half; LANES]) -> __m256 {
    // SAFETY: both types are 16 bytes of any value.
    _mm256_cvtph_ps(unsafe { transmute::<[Half; LANES], __m128i>(halves) })
}

#[inline]
#[target_feature(enable = "avx2")]
pub fn load(lanes: [f32; LANES]) -> __m256 {
    // SAFETY: both types are 32 bytes of any value.
    unsafe { transmute(lanes) }
}

#[inline]
#[target_feature(enable = "avx2")]
pub fn store(vector: __m256) -> [f32; LANES] {
    // SAFETY: both types are 32 bytes of any value.
    unsafe { transmute(vector) }
}

/// The largest size among `numbers`, or a NaN if there is one.
#[inline]
#[target_feature(enable = "avx2")]
pub fn largest(numbers: &[[f32; LANES]]) -> f32 {
    // As integers, sizes are in the same order, and a NaN is the largest.
    let mut most = _mm256_setzero_si256();
    for &numbers in numbers {
        most = _mm256_max_epi32(
            most,
            _mm256_and_si256(_mm256_castps_si256(load(numbers)), _mm256_set1_epi32(i32::MAX)),
        );
    }
    most = _mm256_max_epi32(most, _mm256_permute2x128_si256::<1>(most, most));
    most = _mm256_max_epi32(most, _mm256_shuffle_epi32::<0b01_00_11_10>(most));
    most = _mm256_max_epi32(most, _mm256_shuffle_epi32::<0b10_11_00_01>(most));
    store(_mm256_castsi256_ps(most))[0]
}

/// Quantizes so that `largest` becomes 127.
#[inline]
#[target_feature(enable = "avx2")]
pub fn round_to_bytes(numbers: &[[f32; LANES]; 4], largest: f32) -> __m256i {
    let factor = _mm256_set1_ps(127.0 / largest.max(1e-30));
    let mut whole = [_mm256_setzero_si256(); 4];
    for (whole, &numbers) in whole.iter_mut().zip(numbers) {
        *whole = _mm256_cvtps_epi32(_mm256_mul_ps(load(numbers), factor));
    }
    let bytes =
        _mm256_packs_epi16(_mm256_packs_epi32(whole[0], whole[1]), _mm256_packs_epi32(whole[2], whole[3]));
    // Packing works within each half of a register.
    _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
}

/// The sum of each vector's lanes.
#[inline]
#[target_feature(enable = "avx2")]
pub fn totals([a, b, c, d, e, f, g, h]: [__m256; LANES]) -> __m256 {
    let low = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
    let high = _mm256_hadd_ps(_mm256_hadd_ps(e, f), _mm256_hadd_ps(g, h));
    _mm256_add_ps(_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high))
}
