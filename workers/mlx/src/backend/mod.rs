//! The decoder's weights and operations on MLX. Each sequence has a cache of its own, and attention takes the
//! sequences one by one.
//!
//! MLX is lazy: a step builds a graph, which the engine evaluates once at its end.

mod attention;
mod cache;
mod delta;
mod experts;
mod linear;
mod loader;
mod quantized;
mod rotary;
mod step;
mod tower;

use mlx_rs::Array;

pub use self::cache::Cached;
pub use self::loader::Loader;
pub use self::step::Step;
use crate::error::Result;

fn indices(values: &[u32]) -> Array {
    Array::from_slice(values, &[values.len() as i32])
}

fn dimensions(shape: &[usize]) -> Vec<i32> {
    shape.iter().map(|&size| size as i32).collect()
}

/// A constant in the type of `like`. A plain `f32` would widen whatever it meets.
fn constant(value: f64, like: &Array) -> Result<Array> {
    Ok(Array::from_f32(value as f32).as_dtype(like.dtype())?)
}

fn times(array: &Array, factor: f64) -> Result<Array> {
    if factor == 1.0 { Ok(array.clone()) } else { Ok(array.multiply(constant(factor, array)?)?) }
}
