//! The vision towers of SmolVLM, Qwen3.5 and Gemma 4: a tile's pixels in, the language model's embeddings out.
//!
//! A tower runs once for an image, so it is written over plain array operations, and needs no fused ones.

mod load;
mod patches;
mod scaler;

use drover_runtime::{Encoded, EngineError, Pixels, RgbImage};
use drover_shared::folder::{self as described, TowerKind};

use self::patches::Patches;
pub use self::scaler::Scaler;
use crate::Backend;

/// On the device of the backend's last stage. Sums and products broadcast.
pub trait Arithmetic: Backend<Error: From<EngineError>> {
    type Array: Clone;

    fn array(&self, values: &[f32], shape: &[usize]) -> Result<Self::Array, Self::Error>;

    fn floats(&self, array: &Self::Array) -> Result<Vec<f32>, Self::Error>;

    /// With a first dimension before these, as large as the numbers need.
    fn reshape(&self, array: &Self::Array, rest: &[usize]) -> Result<Self::Array, Self::Error>;

    fn project(&self, rows: &Self::Array, linear: &Self::Linear) -> Result<Self::Array, Self::Error>;

    fn add(&self, a: &Self::Array, b: &Self::Array) -> Result<Self::Array, Self::Error>;

    fn multiply(&self, a: &Self::Array, b: &Self::Array) -> Result<Self::Array, Self::Error>;

    fn clamp(&self, array: &Self::Array, bounds: [f32; 2]) -> Result<Self::Array, Self::Error>;

    /// In its tanh approximation, unless `is_exact`.
    fn gelu(&self, array: &Self::Array, is_exact: bool) -> Result<Self::Array, Self::Error>;

    /// Over the last dimension: a layer norm with a bias, and an RMS norm without.
    fn normalize(
        &self,
        array: &Self::Array,
        scale: &Self::Array,
        bias: Option<&Self::Array>,
        epsilon: f32,
    ) -> Result<Self::Array, Self::Error>;

    /// Of each row.
    fn swap_halves(&self, rows: &Self::Array) -> Result<Self::Array, Self::Error>;

    /// Every token attends to all. From queries, keys and values of `[tokens, heads, width]`, gives a row for each token.
    fn attend(&self, heads: &[Self::Array; 3], scale: f64) -> Result<Self::Array, Self::Error>;
}

pub struct Tower<A: Arithmetic> {
    arithmetic: A,
    shape: described::Tower,
    frames: usize,
    colour_first: bool,
    /// From pixels to the residual, before the positions are added.
    input: Vec<Step<A>>,
    positions: Vec<f32>,
    layers: Vec<Layer<A>>,
    /// From the residual to embeddings.
    output: Vec<Step<A>>,
}

struct Layer<A: Arithmetic> {
    before_attention: Step<A>,
    /// For queries, keys and values.
    heads: [Vec<Step<A>>; 3],
    after_attention: Vec<Step<A>>,
    feed_forward: Vec<Step<A>>,
}

enum Step<A: Arithmetic> {
    Linear(A::Linear),
    Norm {
        scale: A::Array,
        bias: Option<A::Array>,
        epsilon: f32,
    },
    Clamp([f32; 2]),
    Gelu {
        is_exact: bool,
    },
    /// The product of two ways from the same input.
    Product([Vec<Step<A>>; 2]),
    Reshape(Vec<usize>),
    /// Averages each token's patches, and then takes `mean * scale + shift`. At 32 bits, since it passes F16's range.
    Pool {
        scale: Vec<f32>,
        shift: Vec<f32>,
    },
}

impl<A: Arithmetic> Tower<A> {
    /// For what a [`Scaler`] prepared.
    pub fn encode(&self, pixels: Pixels) -> Result<Encoded, A::Error> {
        let (ops, shape) = (&self.arithmetic, &self.shape);
        let tile =
            pixels.downcast::<RgbImage>().map_err(|_| EngineError::Failed("a tile has no pixels".into()))?;
        let patches = Patches::new(shape, &tile);
        let count = patches.columns * patches.rows;
        let rows = |values: Vec<f32>| ops.array(&values, &[count, values.len() / count]);

        let input = self.run(&self.input, &rows(patches.pixels(&tile, self.frames, self.colour_first))?)?;
        let mut residual = ops.add(&input, &rows(patches.positions(&self.positions))?)?;
        let angles = match shape.rope_theta.map(|theta| patches.angles(theta)) {
            Some((cosines, sines)) => {
                let [cosines, sines] =
                    [cosines, sines].map(|it| ops.array(&it, &[count, 1, shape.head_width]));
                Some([cosines?, sines?])
            }
            None => None,
        };
        for layer in &self.layers {
            residual = ops.add(&residual, &self.attend(layer, &residual, angles.as_ref())?)?;
            residual = ops.add(&residual, &self.run(&layer.feed_forward, &residual)?)?;
        }
        let across = (patches.columns / shape.merge) as u32;
        Ok(Encoded {
            embeddings: ops.floats(&self.run(&self.output, &residual)?)?,
            position: match shape.kind {
                TowerKind::Qwen { .. } => Box::new(move |first, index| {
                    [first, first + index as u32 / across, first + index as u32 % across, 0]
                }),
                _ => Box::new(|first, index| [first + index as u32; 4]),
            },
        })
    }

    fn attend(
        &self,
        layer: &Layer<A>,
        residual: &A::Array,
        angles: Option<&[A::Array; 2]>,
    ) -> Result<A::Array, A::Error> {
        let (ops, described::Tower { kind, heads, head_width, .. }) = (&self.arithmetic, &self.shape);
        let is_gemma = matches!(kind, TowerKind::Gemma { .. });
        let input = self.apply(&layer.before_attention, residual)?;
        let rotated = |steps| {
            let plain = self.run(steps, &input)?;
            let Some([cosines, sines]) = angles else { return Ok(plain) };
            let swapped = ops.swap_halves(&ops.reshape(&plain, &[head_width >> usize::from(is_gemma)])?)?;
            let swapped = ops.reshape(&swapped, &[*heads, *head_width])?;
            ops.add(&ops.multiply(&plain, cosines)?, &ops.multiply(&swapped, sines)?)
        };
        let all = [rotated(&layer.heads[0])?, rotated(&layer.heads[1])?, self.run(&layer.heads[2], &input)?];
        let scale = if is_gemma { 1.0 } else { (*head_width as f64).sqrt().recip() };
        self.run(&layer.after_attention, &ops.attend(&all, scale)?)
    }

    fn run(&self, steps: &[Step<A>], input: &A::Array) -> Result<A::Array, A::Error> {
        steps.iter().try_fold(input.clone(), |array, step| self.apply(step, &array))
    }

    fn apply(&self, step: &Step<A>, array: &A::Array) -> Result<A::Array, A::Error> {
        let ops = &self.arithmetic;
        match step {
            Step::Linear(linear) => ops.project(array, linear),
            Step::Norm { scale, bias, epsilon } => ops.normalize(array, scale, bias.as_ref(), *epsilon),
            Step::Clamp(bounds) => ops.clamp(array, *bounds),
            Step::Gelu { is_exact } => ops.gelu(array, *is_exact),
            Step::Product([left, right]) => ops.multiply(&self.run(left, array)?, &self.run(right, array)?),
            Step::Reshape(rest) => ops.reshape(array, rest),
            Step::Pool { scale, shift } => {
                let (all, width, count) = (ops.floats(array)?, scale.len(), self.shape.merge.pow(2));
                let pooled = all.chunks(count * width).flat_map(|patches| {
                    let mean = |at: usize| patches[at..].iter().step_by(width).sum::<f32>() / count as f32;
                    (0..width).map(move |at| mean(at) * scale[at] + shift[at])
                });
                ops.array(&Vec::from_iter(pooled), &[all.len() / count / width, width])
            }
        }
    }
}
