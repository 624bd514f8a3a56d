use drover_decoder::Rotation;
use drover_runtime::Position;
use mlx_rs::{Array, fast, ops};

use crate::error::Result;

pub struct Rotary {
    rotation: Rotation,
    /// Positions per radian, for each rotated pair.
    periods: Array,
    /// What each number of a head is multiplied by, unless that is one throughout.
    magnitudes: Option<Array>,
}

impl Rotary {
    pub fn new(rotation: Rotation) -> Self {
        let head_width = rotation.head_width;
        let periods: Vec<f32> =
            rotation.frequencies.iter().map(|frequency| frequency.recip() as f32).collect();
        let magnitudes = (rotation.magnitude != 1.0).then(|| {
            let mut magnitudes = vec![rotation.magnitude as f32; 2 * periods.len()];
            magnitudes.resize(head_width, 1.0);
            Array::from_slice(&magnitudes, &[head_width as i32])
        });
        Self { periods: Array::from_slice(&periods, &[periods.len() as i32]), magnitudes, rotation }
    }

    /// For an image's tokens, whose pairs may turn with different positions.
    pub fn rotate_by_axes(&self, heads: &Array, positions: &[Position]) -> Result<Array> {
        let (pairs, (cosines, sines)) = (self.periods.dim(0), self.rotation.table(positions));
        let table = |values: &[f32]| Array::from_slice(values, &[heads.dim(0), 1, pairs]);
        let (cosines, sines, parts) =
            (table(&cosines), table(&sines), heads.split_at_indices(&[pairs, 2 * pairs], 2)?);
        let first = parts[0].multiply(&cosines)?.subtract(parts[1].multiply(&sines)?)?;
        let second = parts[1].multiply(&cosines)?.add(parts[0].multiply(&sines)?)?;
        Ok(ops::concatenate(&[&first, &second, &parts[2]], 2)?.as_dtype(heads.dtype())?)
    }

    /// Rotates `[tokens, heads, width]`. To MLX each token is a sequence of one, with an offset of its own.
    pub fn rotate(&self, heads: &Array, positions: &Array) -> Result<Array> {
        let mut alone = heads.expand_dims(2)?;
        if let Some(magnitudes) = &self.magnitudes {
            alone = alone.multiply(magnitudes.as_dtype(heads.dtype())?)?;
        }
        let width = 2 * self.periods.dim(0);
        let rotated = fast::rope_dynamic(alone, width, false, None, 1.0, positions, &self.periods)?;
        Ok(rotated.reshape(heads.shape())?)
    }
}
