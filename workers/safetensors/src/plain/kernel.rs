//! The inner loops of a packed product.

use drover_folder::{from_e2m1, from_e4m3, from_e8m0};
use half::f16;
use half::slice::HalfFloatSliceExt;
use pulp::{Scalar, Simd, WithSimd};

/// Outputs whose weights lie side by side.
pub const PANEL: usize = 16;

/// Panels in one piece of work. A single row reads them all at once, which gets more out of memory than one by one.
pub const GROUP: usize = 4;

/// Rows of input multiplied at once. Their sums fill twelve of AVX2's sixteen registers.
pub const TILE: usize = 6;

/// One row's outputs for a group of panels.
pub type Sums = [[f32; PANEL]; GROUP];

/// Multiplies rows of input by a group of panels, with the best instructions that this processor has.
pub fn multiply<C: Column>(panels: Panels<C>, input: &[f32], sums: &mut [Sums]) {
    let product = Product { panels, input, sums };
    // Not left to pulp's own choice: a register must be no wider than half a panel.
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = pulp::x86::V3::try_new() {
        return Simd::vectorize(avx2, product);
    }
    #[cfg(target_arch = "aarch64")]
    if let Some(neon) = pulp::aarch64::Neon::try_new() {
        return Simd::vectorize(neon, product);
    }
    Simd::vectorize(Scalar::new(), product);
}

/// Panels end to end.
#[derive(Clone, Copy)]
pub struct Panels<'a, C: Column> {
    pub columns: &'a [C],
    /// Where the columns are quantized: for each panel, those of each `run` inputs.
    pub scales: &'a [C::Scales],
    pub run: usize,
}

struct Product<'a, C: Column> {
    panels: Panels<'a, C>,
    input: &'a [f32],
    sums: &'a mut [Sums],
}

impl<C: Column> WithSimd for Product<'_, C> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let inputs = self.panels.columns.len() / GROUP;
        for (input, sums) in self.input.chunks(TILE * inputs).zip(self.sums.chunks_mut(TILE)) {
            match sums.len() {
                1 => tile::<S, C, 1, GROUP>(simd, self.panels, input, sums),
                2 => tile::<S, C, 2, 2>(simd, self.panels, input, sums),
                3 => tile::<S, C, 3, 1>(simd, self.panels, input, sums),
                4 => tile::<S, C, 4, 1>(simd, self.panels, input, sums),
                5 => tile::<S, C, 5, 1>(simd, self.panels, input, sums),
                _ => tile::<S, C, TILE, 1>(simd, self.panels, input, sums),
            }
        }
    }
}

/// Takes `ROWS` rows through the group, `PANELS` panels at a time.
#[inline(always)]
fn tile<S: Simd, C: Column, const ROWS: usize, const PANELS: usize>(
    simd: S,
    Panels { columns: group, scales, run }: Panels<C>,
    input: &[f32],
    out: &mut [Sums],
) {
    let inputs = group.len() / GROUP;
    let rows: [&[f32]; ROWS] = std::array::from_fn(|row| &input[row * inputs..][..inputs]);
    for first in (0..GROUP).step_by(PANELS) {
        let panels: [&[C]; PANELS] =
            std::array::from_fn(|panel| &group[(first + panel) * inputs..][..inputs]);
        // A panel is at most `PANEL` registers wide. The unused ones are optimized away.
        let mut sums = [[[simd.splat_f32s(0.0); PANEL]; ROWS]; PANELS];
        let run = if C::IS_SCALED { run } else { inputs };
        for (number, start) in (0..inputs).step_by(run).enumerate() {
            let factors: [[f32; PANEL]; PANELS] = std::array::from_fn(|panel| match C::IS_SCALED {
                true => scales[(first + panel) * inputs.div_ceil(run) + number].widen(simd),
                false => [1.0; PANEL],
            });
            for index in start..inputs.min(start + run) {
                for ((sums, panel), factors) in sums.iter_mut().zip(panels).zip(&factors) {
                    let mut wide = panel[index].widen(simd);
                    if C::IS_SCALED {
                        wide.iter_mut().zip(factors).for_each(|(weight, factor)| *weight *= factor);
                    }
                    let (weights, _) = S::as_simd_f32s(&wide);
                    for (sums, row) in sums.iter_mut().zip(rows) {
                        let value = simd.splat_f32s(row[index]);
                        for (sum, &weights) in sums.iter_mut().zip(weights) {
                            *sum = simd.mul_add_e_f32s(weights, value, *sum);
                        }
                    }
                }
            }
        }
        for (panel, sums) in sums.iter().enumerate() {
            for (out, sums) in out.iter_mut().zip(sums) {
                let (out, _) = S::as_mut_simd_f32s(&mut out[first + panel]);
                out.copy_from_slice(&sums[..out.len()]);
            }
        }
    }
}

/// One input's weights for the outputs of a panel.
pub trait Column: bytemuck::Pod + Send + Sync {
    type Scales: Column;
    const IS_SCALED: bool = false;

    fn widen<S: Simd>(&self, simd: S) -> [f32; PANEL];
}

/// A BF16 number is the upper half of an F32, so a pair widens with one shift and one mask.
impl Column for [u32; PANEL / 2] {
    type Scales = [f32; PANEL];

    #[inline(always)]
    fn widen<S: Simd>(&self, simd: S) -> [f32; PANEL] {
        let mut wide = [0.0; PANEL];
        let (pairs, _) = S::as_simd_u32s(self);
        let (low, high) = S::as_mut_simd_f32s(&mut wide).0.split_at_mut(pairs.len());
        for ((&pair, low), high) in pairs.iter().zip(low).zip(high) {
            *low = simd.transmute_f32s_u32s(simd.wrapping_dyn_shl_u32s(pair, simd.splat_u32s(16)));
            *high = simd.transmute_f32s_u32s(simd.and_u32s(pair, simd.splat_u32s(0xffff_0000)));
        }
        wide
    }
}

impl Column for [f16; PANEL] {
    type Scales = [f32; PANEL];

    #[inline(always)]
    fn widen<S: Simd>(&self, _: S) -> [f32; PANEL] {
        let mut wide = [0.0; PANEL];
        self.convert_to_f32_slice(&mut wide);
        wide
    }
}

impl Column for [f32; PANEL] {
    type Scales = [f32; PANEL];

    #[inline(always)]
    fn widen<S: Simd>(&self, _: S) -> [f32; PANEL] {
        *self
    }
}

/// FP8.
impl Column for [u8; PANEL] {
    type Scales = [f32; PANEL];
    const IS_SCALED: bool = true;

    #[inline(always)]
    fn widen<S: Simd>(&self, _: S) -> [f32; PANEL] {
        let mut wide = [0.0; PANEL];
        wide.iter_mut().zip(self).for_each(|(wide, &byte)| *wide = from_e4m3(byte));
        wide
    }
}

/// FP4, with the panel's second half in the high bits.
impl Column for [u8; PANEL / 2] {
    type Scales = Exponents;
    const IS_SCALED: bool = true;

    #[inline(always)]
    fn widen<S: Simd>(&self, _: S) -> [f32; PANEL] {
        let mut wide = [0.0; PANEL];
        let (low, high) = wide.split_at_mut(PANEL / 2);
        low.iter_mut().zip(self).for_each(|(wide, &pair)| *wide = from_e2m1(pair));
        high.iter_mut().zip(self).for_each(|(wide, &pair)| *wide = from_e2m1(pair >> 4));
        wide
    }
}

#[repr(transparent)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Exponents(pub [u8; PANEL]);

impl Column for Exponents {
    type Scales = Self;

    #[inline(always)]
    fn widen<S: Simd>(&self, _: S) -> [f32; PANEL] {
        self.0.map(from_e8m0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_processor_without_vectors_gets_the_same_sums() {
        // Small whole numbers, so that nothing is rounded.
        let mut random = fastrand::Rng::with_seed(1);
        let mut number = || f32::from(random.i8(-9..9));
        let mut pair = |_| number().to_bits() >> 16 | number().to_bits();
        let panels: Vec<[u32; PANEL / 2]> = (0..GROUP * 5).map(|_| std::array::from_fn(&mut pair)).collect();
        for rows in 1..=TILE + 1 {
            let input: Vec<f32> = (0..rows * 5).map(|_| number()).collect();
            let (mut best, mut plain) = (vec![Sums::default(); rows], vec![Sums::default(); rows]);
            let panels = Panels { columns: &panels, scales: &[], run: 5 };
            multiply(panels, &input, &mut best);
            Simd::vectorize(Scalar::new(), Product { panels, input: &input, sums: &mut plain });
            assert!(best == plain && best != vec![Sums::default(); rows], "with {rows} rows");
        }
    }
}
