//! A vision tower's operations, on candle.

use candle_core::{DType, Tensor};
use candle_nn::ops::{layer_norm, rms_norm, softmax_last_dim};
use drover_decoder::Arithmetic;

use super::linear::{Candle, Linear};
use crate::error::Result;

impl Arithmetic for Candle {
    type Array = Tensor;

    fn array(&self, values: &[f32], shape: &[usize]) -> Result<Tensor> {
        Ok(self.on_stage(self.0.devices.len() - 1, values)?.reshape(shape)?)
    }

    fn floats(&self, array: &Tensor) -> Result<Vec<f32>> {
        Ok(array.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?)
    }

    fn reshape(&self, array: &Tensor, rest: &[usize]) -> Result<Tensor> {
        Ok(array.reshape([&[array.elem_count() / rest.iter().product::<usize>()], rest].concat())?)
    }

    fn project(&self, rows: &Tensor, linear: &Linear) -> Result<Tensor> {
        Ok(linear.forward(rows)?)
    }

    fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        Ok(a.broadcast_add(b)?)
    }

    fn multiply(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        Ok(a.broadcast_mul(b)?)
    }

    fn clamp(&self, array: &Tensor, [least, most]: [f32; 2]) -> Result<Tensor> {
        Ok(array.clamp(least, most)?)
    }

    fn gelu(&self, array: &Tensor, is_exact: bool) -> Result<Tensor> {
        Ok(if is_exact { array.gelu_erf() } else { array.gelu() }?)
    }

    fn normalize(
        &self,
        array: &Tensor,
        scale: &Tensor,
        bias: Option<&Tensor>,
        epsilon: f32,
    ) -> Result<Tensor> {
        let array = array.contiguous()?;
        Ok(bias.map_or_else(
            || rms_norm(&array, scale, epsilon),
            |bias| layer_norm(&array, scale, bias, epsilon),
        )?)
    }

    fn swap_halves(&self, rows: &Tensor) -> Result<Tensor> {
        let halves = rows.chunk(2, 1)?;
        Ok(Tensor::cat(&[halves[1].contiguous()?, halves[0].contiguous()?], 1)?)
    }

    /// Queries are taken in blocks, so that a large image needs no huge table of scores.
    fn attend(&self, heads: &[Tensor; 3], scale: f64) -> Result<Tensor> {
        let [queries, keys, values] = heads.each_ref().map(|it| it.transpose(0, 1)?.contiguous());
        let (queries, keys, values) = ((queries? * scale)?, keys?.t()?, values?);
        let (count, tokens, _) = queries.dims3()?;
        let most_scores = if queries.device().is_cpu() { 8 << 20 } else { 64 << 20 };
        let block = (most_scores / (count * tokens)).max(1);
        let attended = (0..tokens).step_by(block).map(|start| {
            let scores = queries.narrow(1, start, block.min(tokens - start))?.contiguous()?.matmul(&keys)?;
            softmax_last_dim(&scores)?.matmul(&values)?.transpose(0, 1)?.flatten_from(1)
        });
        Ok(Tensor::cat(&attended.collect::<candle_core::Result<Vec<_>>>()?, 0)?)
    }
}
