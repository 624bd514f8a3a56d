//! A mixture of experts.

use drover_decoder::Mixture;
use mlx_rs::ops::indexing::TryIndexOp;
use mlx_rs::{Array, Dtype, ops};

use super::linear::{Matrix, gated};
use super::{Loader, constant};
use crate::error::Result;

/// From this many choices on, they are sorted by expert, so that each expert's weights are read once.
const SORTED_FROM: usize = 64;

pub struct Experts {
    pub gate: Stack,
    pub up: Stack,
    pub down: Stack,
}

/// A matrix for every expert.
pub struct Stack {
    pub matrices: Matrix,
    /// `[experts, 1, outputs]`.
    pub biases: Option<Array>,
}

pub fn mix(input: &Array, routed: &Array, mixture: &Mixture<Loader>) -> Result<Array> {
    let Mixture { router, experts, scales, rules, activation } = mixture;
    let (tokens, chosen) = (input.dim(0), rules.chosen as i32);
    let shares = ops::softmax_axis(router.joined(routed)?.as_dtype(Dtype::Float32)?, 1, true)?;
    let choices = ops::argpartition_axis(shares.negative()?, chosen - 1, 1)?.try_index((.., ..chosen))?;
    let mut weights = shares.take_along_axis(&choices, 1)?;
    if rules.normalized {
        weights = weights.divide(weights.sum_axis(1, true)?)?;
    }
    if let Some(scales) = scales {
        weights = weights.multiply(scales.take(&choices)?)?;
    }

    // One row for each choice of each token.
    let choices = choices.reshape(&[-1])?;
    let sorted = choices.size() >= SORTED_FROM;
    let order =
        if sorted { ops::argsort(&choices)? } else { ops::arange::<_, u32>(0, tokens * chosen, None)? };
    let choices = choices.take(&order)?;
    let rows = input.take_axis(order.floor_divide(constant(chosen.into(), &order)?)?, 0)?.expand_dims(1)?;
    let through = |Stack { matrices, biases }: &Stack, rows: &Array| -> Result<Array> {
        let outputs = matrices.gather(rows, &choices, sorted)?;
        Ok(biases
            .as_ref()
            .map_or(Ok(outputs.clone()), |biases| outputs.add(biases.take_axis(&choices, 0)?))?)
    };
    let inner = gated(*activation, &through(&experts.gate, &rows)?, &through(&experts.up, &rows)?)?;
    let mut outputs = through(&experts.down, &inner)?;
    if sorted {
        outputs = outputs.take_axis(ops::argsort(&order)?, 0)?;
    }
    let weighted = outputs.reshape(&[tokens, chosen, -1])?.multiply(weights.expand_dims(2)?)?;
    Ok(weighted.sum_axis(1, false)?.as_dtype(input.dtype())?)
}
