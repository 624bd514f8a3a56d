//! A Gated DeltaNet's convolution and recurrence, token by token on the host.

use candle_core::{DType, Device, Tensor};
use drover_decoder::DeltaNet;
use drover_shared::folder::Delta;
use rayon::prelude::*;

use super::cache::Cached;
use super::linear::Candle;
use crate::error::Result;

/// Takes one sequence's rows through its state. Gives the outputs, and the state after them.
pub fn recur(
    mixed: &Tensor,
    gates: &Tensor,
    net: &DeltaNet<Candle>,
    state: Option<&[Cached; 2]>,
) -> Result<(Tensor, [Cached; 2])> {
    let Delta { value_heads: heads, key_width, value_width, taps, .. } = net.shape;
    let (tokens, channels) = (mixed.dim(0)?, net.shape.channels());
    let (mut inputs, mut matrices) = match state {
        Some([inputs, matrices]) => (floats(&inputs.0)?, floats(&matrices.0)?),
        None => (vec![0.0; (taps - 1) * channels], vec![0.0; heads * key_width * value_width]),
    };
    inputs.extend(floats(mixed)?);
    let (convolved, gates) = (convolve(&inputs, net), floats(gates)?);

    let mut outputs = vec![0.0; heads * tokens * value_width];
    let by_head =
        matrices.par_chunks_mut(key_width * value_width).zip(outputs.par_chunks_mut(tokens * value_width));
    by_head.enumerate().for_each(|(head, (matrix, outputs))| {
        let rows =
            convolved.chunks(channels).zip(gates.chunks(2 * heads)).zip(outputs.chunks_mut(value_width));
        pulp::Arch::new()
            .dispatch(|| rows.for_each(|((row, gates), output)| step(net, head, row, gates, matrix, output)));
    });

    let outputs = Tensor::from_vec(outputs, (heads, tokens, value_width), &Device::Cpu)?;
    let outputs = outputs.transpose(0, 1)?.reshape((tokens, ()))?.to_dtype(mixed.dtype())?;
    let last = Tensor::from_slice(&inputs[tokens * channels..], (1, taps - 1, channels), &Device::Cpu)?;
    let matrices = Tensor::from_vec(matrices, (heads, key_width, value_width), &Device::Cpu)?;
    Ok((outputs.to_device(mixed.device())?, [Cached(last), Cached(matrices)]))
}

/// It also scales each query and key to length one.
fn convolve(inputs: &[f32], net: &DeltaNet<Candle>) -> Vec<f32> {
    let (Delta { key_heads, key_width, taps, .. }, channels) = (net.shape, net.shape.channels());
    let mut rows = vec![0.0; inputs.len() - (taps - 1) * channels];
    rows.par_chunks_mut(channels).enumerate().for_each(|(token, row)| {
        for (inputs, weights) in
            inputs[token * channels..].chunks(channels).zip(net.convolution.chunks(channels))
        {
            row.iter_mut().zip(inputs).zip(weights).for_each(|((sum, input), weight)| *sum += input * weight);
        }
        row.iter_mut().for_each(|it| *it *= sigmoid(*it));
        for head in row.chunks_mut(key_width).take(2 * key_heads) {
            let length = (head.iter().map(|it| it * it).sum::<f32>() + DeltaNet::<Candle>::EPSILON).sqrt();
            head.iter_mut().for_each(|it| *it /= length);
        }
    });
    rows
}

/// Fades the matrix, moves what it holds for the key towards the value, and reads it with the query.
#[inline(always)]
fn step(
    net: &DeltaNet<Candle>,
    head: usize,
    row: &[f32],
    gates: &[f32],
    matrix: &mut [f32],
    output: &mut [f32],
) {
    let Delta { key_heads, value_heads, key_width, value_width, .. } = net.shape;
    let key_head = head / (value_heads / key_heads);
    let [query, key] = [key_head, key_heads + key_head].map(|at| &row[at * key_width..][..key_width]);
    let mut change = row[2 * key_heads * key_width + head * value_width..][..value_width].to_vec();
    let time = gates[value_heads + head] + net.biases[head];
    let fade = (net.rates[head] * (time.max(0.0) + (-time.abs()).exp().ln_1p())).exp();
    for (cells, key) in matrix.chunks(value_width).zip(key) {
        change.iter_mut().zip(cells).for_each(|(change, cell)| *change -= cell * (fade * key));
    }
    let (strength, scale) = (sigmoid(gates[head]), (key_width as f32).sqrt().recip());
    for ((cells, key), query) in matrix.chunks_mut(value_width).zip(key).zip(query) {
        for ((cell, change), output) in cells.iter_mut().zip(&change).zip(&mut *output) {
            *cell = *cell * fade + change * (key * strength);
            *output += *cell * (query * scale);
        }
    }
}

fn sigmoid(logit: f32) -> f32 {
    (1.0 + (-logit).exp()).recip()
}

fn floats(tensor: &Tensor) -> Result<Vec<f32>> {
    Ok(tensor.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?)
}
