//! A Gated DeltaNet's convolution and recurrence.
//!
//! A prompt goes through the recurrence in chunks, each as a few matrix products, since an operation for every token
//! would leave the GPU idle.

use drover_decoder::DeltaNet;
use mlx_rs::ops::indexing::TryIndexOp;
use mlx_rs::{Array, Dtype, fast, ops};

use super::{Cached, Loader, times};
use crate::error::Result;

const CHUNK: i32 = 64;

/// Takes one sequence's rows through its state. Gives the outputs, and the state after them.
pub fn recur(
    mixed: &Array,
    gates: &Array,
    net: &DeltaNet<Loader>,
    state: Option<&[Cached; 2]>,
) -> Result<(Array, [Cached; 2])> {
    let (shape, tokens, channels) = (net.shape, mixed.dim(0), mixed.dim(1));
    let [key_heads, heads, key_width, value_width, taps] =
        [shape.key_heads, shape.value_heads, shape.key_width, shape.value_width, shape.taps]
            .map(|it| it as i32);
    let zeros = |shape: &[i32]| ops::zeros_dtype(shape, Dtype::Float32);
    let (earlier, matrices) = match state {
        Some([earlier, matrices]) => (earlier.0.reshape(&[-1, channels])?, matrices.0.clone()),
        None => (zeros(&[taps - 1, channels])?, zeros(&[heads, key_width, value_width])?),
    };
    let inputs = ops::concatenate(&[earlier, mixed.as_dtype(Dtype::Float32)?], 0)?;
    let weights = net.convolution.reshape(&[taps, channels])?;
    let tap = |tap: i32| inputs.try_index(tap..tap + tokens)?.multiply(weights.try_index(tap)?);
    let sum = (1..taps).try_fold(tap(0)?, |sum, index| sum.add(tap(index)?))?;
    let parts = sum
        .multiply(ops::sigmoid(&sum)?)?
        .split_at_indices(&[1, 2].map(|it| it * key_heads * key_width), 1)?;

    // All of these become `[value heads, tokens, width]`.
    let by_head = |rows: &Array, count: i32| rows.reshape(&[tokens, count, -1])?.swap_axes(0, 1);
    let unit = |rows: &Array, length: f64| -> Result<Array> {
        let normed =
            fast::rms_norm(by_head(rows, key_heads)?, None, DeltaNet::<Loader>::EPSILON / key_width as f32)?;
        Ok(ops::repeat_axis::<f32>(
            times(&normed, length / f64::from(key_width).sqrt())?,
            heads / key_heads,
            0,
        )?)
    };
    let gates = gates.as_dtype(Dtype::Float32)?.split_equal(2, 1)?;
    let steps = ops::logaddexp(gates[1].add(&net.biases)?, Array::from_f32(0.0))?;
    let run = Run {
        queries: unit(&parts[0], f64::from(key_width).sqrt().recip())?,
        keys: unit(&parts[1], 1.0)?,
        values: by_head(&parts[2], heads)?,
        strengths: by_head(&ops::sigmoid(&gates[0])?, heads)?,
        fades: by_head(&steps.multiply(&net.rates)?, heads)?,
    };
    let (outputs, matrices) = if tokens == 1 { run.one(&matrices) } else { run.in_chunks(matrices) }?;
    // A copy, since a slice would hold all of a long step's inputs.
    let last =
        inputs.take_axis(ops::arange::<_, i32>(tokens, tokens + taps - 1, None)?, 0)?.expand_dims(0)?;
    let outputs = outputs.swap_axes(0, 1)?.reshape(&[tokens, -1])?.as_dtype(mixed.dtype())?;
    Ok((outputs, [Cached(last), Cached(matrices)]))
}

struct Run {
    queries: Array,
    keys: Array,
    values: Array,
    strengths: Array,
    /// As logarithms.
    fades: Array,
}

impl Run {
    fn one(&self, matrices: &Array) -> Result<(Array, Array)> {
        let faded = matrices.multiply(self.fades.exp()?)?;
        let change = self.values.subtract(self.keys.matmul(&faded)?)?.multiply(&self.strengths)?;
        let matrices = faded.add(transposed(&self.keys)?.multiply(change)?)?;
        Ok((self.queries.matmul(&matrices)?, matrices))
    }

    /// Within a chunk, each token's change depends linearly on those before it, so one triangular solve finds them all.
    fn in_chunks(&self, mut matrices: Array) -> Result<(Array, Array)> {
        let (heads, tokens) = (self.keys.dim(0), self.keys.dim(1));
        let size = CHUNK.min((tokens as u32).next_power_of_two() as i32);
        let count = (tokens + size - 1) / size;
        // As `[chunks, heads, size, width]`. A token of zeros changes nothing.
        let chunked = |all: &Array| -> Result<Array> {
            let padding = ops::zeros_dtype(&[heads, count * size - tokens, all.dim(2)], Dtype::Float32)?;
            Ok(ops::concatenate(&[all, &padding], 1)?.reshape(&[heads, count, size, -1])?.swap_axes(0, 1)?)
        };
        let (queries, keys, strengths) =
            (chunked(&self.queries)?, chunked(&self.keys)?, chunked(&self.strengths)?);
        let since_start = ops::cumsum(chunked(&self.fades)?, 2, None, None)?;
        let between =
            ops::minimum(since_start.subtract(transposed(&since_start)?)?, Array::from_f32(0.0))?.exp()?;
        let between = between.multiply(mask(size, |row, column| column <= row))?;
        let (whole, kept) = (since_start.try_index((.., .., size - 1..))?, since_start.exp()?);

        let written = keys.multiply(&strengths)?;
        let solver = inverse(&written.matmul(transposed(&keys)?)?.multiply(&between)?, size)?;
        let own = solver.matmul(chunked(&self.values)?.multiply(&strengths)?)?;
        let of_state = solver.matmul(written.multiply(&kept)?)?;
        let scores = queries.matmul(transposed(&keys)?)?.multiply(&between)?;
        let (queries, fade) = (queries.multiply(&kept)?, whole.exp()?);
        let keys = transposed(&keys.multiply(whole.subtract(&since_start)?.exp()?)?)?;

        let mut outputs = Vec::new();
        for chunk in 0..count {
            let of = |all: &Array| all.try_index(chunk);
            let changes = of(&own)?.subtract(of(&of_state)?.matmul(&matrices)?)?;
            outputs.push(of(&queries)?.matmul(&matrices)?.add(of(&scores)?.matmul(&changes)?)?);
            matrices = matrices.multiply(of(&fade)?)?.add(of(&keys)?.matmul(&changes)?)?;
        }
        Ok((ops::concatenate(&outputs, 1)?.try_index((.., ..tokens))?, matrices))
    }
}

/// Of the identity plus what `matrix` has below its diagonal. It doubles the inverted blocks, where a series of powers
/// would lose all precision on keys that are alike.
fn inverse(matrix: &Array, size: i32) -> Result<Array> {
    let mut inverse = mask(size, |row, column| row == column);
    for block in (0..size.ilog2()).map(|power| 1 << power) {
        let corners = matrix
            .multiply(mask(size, |row, column| row / block % 2 == 1 && column / block == row / block - 1))?;
        inverse = inverse.subtract(inverse.matmul(corners)?.matmul(&inverse)?)?;
    }
    Ok(inverse)
}

fn mask(size: i32, is_set: impl Fn(i32, i32) -> bool) -> Array {
    Array::from_iter((0..size * size).map(|at| f32::from(is_set(at / size, at % size))), &[size, size])
}

fn transposed(array: &Array) -> Result<Array> {
    Ok(array.swap_axes(-1, -2)?)
}
