//! Attention's inner loops, in AVX2. Sums are at single precision.

use std::arch::x86_64::*;

use crate::avx2::lanes::{Half, LANES, load, store, widen};

/// Columns of values that are summed at once. A head's width must be a multiple of this.
pub const STRIP: usize = 4 * LANES;

/// Cells whose keys and values stay in the processor's cache while many rows read them. A byte numbers them.
pub const TILE: usize = 256;

/// For up to three heads, a number for each picked cell.
pub type Scores = [[f32; TILE]; 3];

/// One head's keys or values at some cells of a tile.
#[derive(Clone, Copy)]
pub struct Picked<'a> {
    pub data: &'a [Half],
    pub stride: usize,
    pub cells: &'a [u8],
}

impl<'a> Picked<'a> {
    #[inline(always)]
    fn row(self, cell: u8, vectors: usize) -> &'a [[Half; LANES]] {
        &self.data[usize::from(cell) * self.stride..].as_chunks().0[..vectors]
    }
}

/// A head's rows lie too far apart for the processor to fetch them ahead by itself.
#[target_feature(enable = "avx2,fma,f16c")]
pub fn prefetch(rows: Picked, width: usize) {
    for &cell in rows.cells {
        for line in rows.row(cell, width / LANES).as_chunks::<4>().0 {
            _mm_prefetch::<_MM_HINT_T1>(line.as_ptr().cast());
        }
    }
}

/// Writes each query's scaled dot products with the keys, of which there is a multiple of four.
#[target_feature(enable = "avx2,fma,f16c")]
pub fn products<const HEADS: usize>(queries: [&[f32]; HEADS], keys: Picked, scale: f32, scores: &mut Scores) {
    let vectors = queries[0].len() / LANES;
    let mut split = [&[][..]; HEADS];
    for (split, query) in split.iter_mut().zip(queries) {
        *split = &query.as_chunks().0[..vectors];
    }
    for (quad, &[a, b, c, d]) in keys.cells.as_chunks().0.iter().enumerate() {
        let four = [keys.row(a, vectors), keys.row(b, vectors), keys.row(c, vectors), keys.row(d, vectors)];
        let mut sums = [[_mm256_setzero_ps(); 4]; HEADS];
        // Two keys at a time, since four would need a seventeenth register.
        for index in [0, 2] {
            for at in 0..vectors {
                let (first, second) = (widen(four[index][at]), widen(four[index + 1][at]));
                for (sums, query) in sums.iter_mut().zip(&split) {
                    sums[index] = _mm256_fmadd_ps(load(query[at]), first, sums[index]);
                    sums[index + 1] = _mm256_fmadd_ps(load(query[at]), second, sums[index + 1]);
                }
            }
        }
        for (scores, &[a, b, c, d]) in scores.iter_mut().zip(&sums) {
            let halves = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
            let whole = _mm256_add_ps(halves, _mm256_permute2f128_ps::<1>(halves, halves));
            scores[quad * 4..][..4].copy_from_slice(&store(_mm256_mul_ps(whole, _mm256_set1_ps(scale)))[..4]);
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
pub fn highest(scores: &[f32], at_least: f32) -> f32 {
    let mut most = _mm256_set1_ps(at_least);
    for &scores in scores.as_chunks().0 {
        most = _mm256_max_ps(load(scores), most);
    }
    store(most).into_iter().fold(at_least, f32::max)
}

/// Replaces each score with `exp(score - highest)`, to about a millionth, and returns their sum.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
pub fn exponentiate(scores: &mut [f32], highest: f32) -> f32 {
    use std::f32::consts::{LN_2, LOG2_E};
    let mut total = _mm256_setzero_ps();
    for scores in scores.as_chunks_mut().0 {
        // exp(x) is 2^n * exp(r), where r is small enough for a short Taylor series.
        let x = _mm256_sub_ps(load(*scores), _mm256_set1_ps(highest));
        let n = _mm256_cvtps_epi32(_mm256_mul_ps(x, _mm256_set1_ps(LOG2_E)));
        let r = _mm256_fnmadd_ps(_mm256_cvtepi32_ps(n), _mm256_set1_ps(LN_2), x);
        let mut series = _mm256_set1_ps(1.0 / 720.0);
        for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
            series = _mm256_fmadd_ps(series, r, _mm256_set1_ps(coefficient));
        }
        let power = _mm256_slli_epi32::<23>(_mm256_add_epi32(n, _mm256_set1_epi32(127)));
        // Tiny weights become zero, since arithmetic on subnormal numbers is slow. A NaN stays one.
        let is_tiny = _mm256_cmp_ps::<_CMP_LT_OQ>(x, _mm256_set1_ps(-60.0));
        let weights = _mm256_andnot_ps(is_tiny, _mm256_mul_ps(series, _mm256_castsi256_ps(power)));
        *scores = store(weights);
        total = _mm256_add_ps(total, weights);
    }
    store(total).into_iter().sum()
}

/// Multiplies each head's row of `sums` by its fade, and adds the values by its weights.
#[target_feature(enable = "avx2,fma,f16c")]
pub fn accumulate<const HEADS: usize>(
    sums: &mut [f32],
    fades: [f32; HEADS],
    weights: &Scores,
    values: Picked,
) {
    let sums = sums.as_chunks_mut::<LANES>().0.as_chunks_mut::<4>().0;
    let strips = sums.len() / HEADS;
    for strip in 0..strips {
        let mut held = [[_mm256_setzero_ps(); 4]; HEADS];
        for (head, held) in held.iter_mut().enumerate() {
            for (held, sums) in held.iter_mut().zip(sums[head * strips + strip]) {
                *held = _mm256_mul_ps(load(sums), _mm256_set1_ps(fades[head]));
            }
        }
        let columns = Picked { data: &values.data[strip * STRIP..], ..values };
        for (at, &cell) in (0..TILE).zip(values.cells) {
            let mut splats = [_mm256_setzero_ps(); HEADS];
            for (splat, weights) in splats.iter_mut().zip(weights) {
                *splat = _mm256_set1_ps(weights[at]);
            }
            for (index, &value) in columns.row(cell, 4).iter().enumerate() {
                let value = widen(value);
                for (held, splat) in held.iter_mut().zip(splats) {
                    held[index] = _mm256_fmadd_ps(splat, value, held[index]);
                }
            }
        }
        for (head, held) in held.into_iter().enumerate() {
            for (sums, held) in sums[head * strips + strip].iter_mut().zip(held) {
                *sums = store(held);
            }
        }
    }
}
