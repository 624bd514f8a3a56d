//! A layer's feed-forward block: one gated network, or a mixture of them.

use std::f64::consts::FRAC_2_PI;

use drover_shared::folder::{Activation, Experts};
use mlx_rs::ops::indexing::TryIndexOp;
use mlx_rs::{Array, Dtype, ops};

use super::linear::{Linear, Matrix};
use super::loader::Loader;
use super::{constant, times};
use crate::error::Result;

/// From this many choices on, they are sorted by expert, so that each expert's weights are read once.
const SORTED_FROM: usize = 64;

pub struct FeedForward {
    network: Network,
    activation: Activation,
}

enum Network {
    Dense { gate: Linear, up: Linear, down: Linear },
    Fused { gate_up: Linear, down: Linear },
    Mixture(Mixture),
}

struct Mixture {
    router: Linear,
    gate: Matrix,
    up: Matrix,
    down: Matrix,
    rules: Experts,
}

impl FeedForward {
    pub fn load(loader: &Loader, mlp: &str, experts: Option<Experts>) -> Result<Self> {
        let (config, family) = (&loader.folder.config, &loader.folder.family);
        let (width, inner) = (config.width as usize, config.feed_forward_width as usize);
        let linear = |name: &str, outputs, inputs| loader.linear(&format!("{mlp}.{name}"), outputs, inputs);
        let network = match experts {
            Some(rules @ Experts { count, width: inner, .. }) => Network::Mixture(Mixture {
                router: linear("gate", count, width)?,
                gate: loader.experts(mlp, "gate_proj", [count, inner, width])?,
                up: loader.experts(mlp, "up_proj", [count, inner, width])?,
                down: loader.experts(mlp, "down_proj", [count, width, inner])?,
                rules,
            }),
            None if family.fused_projections => Network::Fused {
                gate_up: linear("gate_up_proj", 2 * inner, width)?,
                down: linear("down_proj", width, inner)?,
            },
            None => Network::Dense {
                gate: linear("gate_proj", inner, width)?,
                up: linear("up_proj", inner, width)?,
                down: linear("down_proj", width, inner)?,
            },
        };
        Ok(Self { network, activation: family.activation })
    }

    pub fn forward(&self, input: &Array) -> Result<Array> {
        match &self.network {
            Network::Dense { gate, up, down } => {
                down.forward(&gated(self.activation, &gate.forward(input)?, &up.forward(input)?)?)
            }
            Network::Fused { gate_up, down } => {
                let halves = gate_up.forward(input)?.split_equal(2, 1)?;
                down.forward(&gated(self.activation, &halves[0], &halves[1])?)
            }
            Network::Mixture(mixture) => mixture.forward(input, self.activation),
        }
    }
}

impl Mixture {
    fn forward(&self, input: &Array, activation: Activation) -> Result<Array> {
        let (tokens, chosen) = (input.dim(0), self.rules.chosen as i32);
        let shares = ops::softmax_axis(self.router.forward(input)?.as_dtype(Dtype::Float32)?, 1, true)?;
        let choices = ops::argpartition_axis(shares.negative()?, chosen - 1, 1)?.try_index((.., ..chosen))?;
        let mut weights = shares.take_along_axis(&choices, 1)?;
        if self.rules.normalized {
            weights = weights.divide(weights.sum_axis(1, true)?)?;
        }

        // One row for each choice of each token.
        let choices = choices.reshape(&[-1])?;
        let sorted = choices.size() >= SORTED_FROM;
        let order =
            if sorted { ops::argsort(&choices)? } else { ops::arange::<_, u32>(0, tokens * chosen, None)? };
        let choices = choices.take(&order)?;
        let rows =
            input.take_axis(order.floor_divide(constant(chosen.into(), &order)?)?, 0)?.expand_dims(1)?;
        let through = |matrix: &Matrix, rows: &Array| matrix.gather(rows, &choices, sorted);
        let inner = gated(activation, &through(&self.gate, &rows)?, &through(&self.up, &rows)?)?;
        let mut outputs = through(&self.down, &inner)?;
        if sorted {
            outputs = outputs.take_axis(ops::argsort(&order)?, 0)?;
        }
        let weighted = outputs.reshape(&[tokens, chosen, -1])?.multiply(weights.expand_dims(2)?)?;
        Ok(weighted.sum_axis(1, false)?.as_dtype(input.dtype())?)
    }
}

/// Spelled out, since mlx-rs compiles its own activations, and on Linux that needs a C++ compiler at run time.
fn gated(activation: Activation, gate: &Array, up: &Array) -> Result<Array> {
    let logit = match activation {
        Activation::Silu => gate.clone(),
        // (1 + tanh(y)) / 2 is the sigmoid of 2y.
        Activation::Gelu => {
            let cubed = times(&gate.square()?.multiply(gate)?, 0.044715)?;
            times(&gate.add(cubed)?, 2.0 * FRAC_2_PI.sqrt())?
        }
    };
    Ok(gate.multiply(ops::sigmoid(logit)?)?.multiply(up)?)
}
