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
