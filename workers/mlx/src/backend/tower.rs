//! A vision tower's operations, on MLX.

use std::f64::consts::FRAC_1_SQRT_2;

use drover_decoder::Arithmetic;
use drover_shared::folder::Activation;
use mlx_rs::{Array, Dtype, fast, ops};

use super::attention::Sight;
use super::linear::{Linears, activate};
use super::{Loader, constant, dimensions, times};
use crate::error::Result;

impl Arithmetic for Loader {
    type Array = Array;

    fn array(&self, values: &[f32], shape: &[usize]) -> Result<Array> {
        Ok(Array::from_slice(values, &dimensions(shape)).as_dtype(self.dtype)?)
    }

    fn floats(&self, array: &Array) -> Result<Vec<f32>> {
        Ok(array.as_dtype(Dtype::Float32)?.reshape(&[-1])?.to_vec_exact()?)
    }

    fn reshape(&self, array: &Array, rest: &[usize]) -> Result<Array> {
        Ok(array.reshape(&[&[-1], &dimensions(rest)[..]].concat())?)
    }

    fn project(&self, rows: &Array, linear: &Linears) -> Result<Array> {
        linear.joined(rows)
    }

    fn add(&self, a: &Array, b: &Array) -> Result<Array> {
        Ok(a.add(b)?)
    }

    fn multiply(&self, a: &Array, b: &Array) -> Result<Array> {
        Ok(a.multiply(b)?)
    }

    fn clamp(&self, array: &Array, [least, most]: [f32; 2]) -> Result<Array> {
        Ok(ops::minimum(ops::maximum(array, constant(least.into(), array)?)?, constant(most.into(), array)?)?)
    }

    fn gelu(&self, array: &Array, is_exact: bool) -> Result<Array> {
        if !is_exact {
            return activate(Activation::Gelu, array);
        }
        let twice = ops::erf(times(array, FRAC_1_SQRT_2)?)?.add(constant(1.0, array)?)?;
        times(&array.multiply(twice)?, 0.5)
    }

    fn normalize(&self, array: &Array, scale: &Array, bias: Option<&Array>, epsilon: f32) -> Result<Array> {
        Ok(match bias {
            Some(bias) => fast::layer_norm(array, scale, bias, epsilon)?,
            None => fast::rms_norm(array, Some(scale), epsilon)?,
        })
    }

    fn swap_halves(&self, rows: &Array) -> Result<Array> {
        let halves = rows.split_equal(2, 1)?;
        Ok(ops::concatenate(&[&halves[1], &halves[0]], 1)?)
    }

    fn attend(&self, heads: &[Array; 3], scale: f64) -> Result<Array> {
        let [queries, keys, values] = heads.each_ref().map(|it| it.swap_axes(0, 1));
        let mut outputs = Vec::new();
        let sight = Sight { scale: scale as f32, window: None, looks_ahead: true, sinks: None };
        sight.attend(&queries?, &keys?, &values?, &mut outputs)?;
        let attended = ops::concatenate(&outputs, 0)?;
        // Layer by layer, so that only one's scores are held.
        attended.eval()?;
        Ok(attended)
    }
}
