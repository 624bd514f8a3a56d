//! A layer's feed-forward block: one gated network, or a mixture of them.

use candle_core::{DType, Result, Tensor};
use candle_nn::ops::{softmax_last_dim, swiglu};
use drover_shared::folder::{Activation, Experts};

use super::linear::{Linear, Loader};
use crate::error;

pub enum FeedForward {
    Dense(Gated),
    Mixture { router: Linear, experts: Vec<Gated>, rules: Experts },
}

pub struct Gated {
    gate_up: Linear,
    down: Linear,
    activation: Activation,
}

impl FeedForward {
    pub fn load(loader: &Loader, mlp: &str, experts: Option<Experts>) -> error::Result<Self> {
        let config = &loader.folder.config;
        let Some(rules) = experts else {
            return Ok(Self::Dense(Gated::load(loader, mlp, config.feed_forward_width as usize)?));
        };
        let router = loader.fused(mlp, &[("gate", rules.count)], config.width as usize)?;
        let expert = |index| Gated::load(loader, &format!("{mlp}.experts.{index}"), rules.width);
        Ok(Self::Mixture {
            router,
            experts: (0..rules.count).map(expert).collect::<error::Result<_>>()?,
            rules,
        })
    }

    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let (router, experts, rules) = match self {
            Self::Dense(network) => return network.forward(input),
            Self::Mixture { router, experts, rules } => (router, experts, rules),
        };
        let shares = softmax_last_dim(&router.forward(input)?.to_dtype(DType::F32)?)?.to_vec2()?;
        // Each expert runs once, over all the rows that chose it.
        let (mut output, device) = (input.zeros_like()?, input.device());
        for (expert, route) in
            experts.iter().zip(routes(&shares, rules)).filter(|(_, route)| !route.is_empty())
        {
            let (rows, weights): (Vec<u32>, Vec<f32>) = route.into_iter().unzip();
            let rows = Tensor::new(rows, device)?;
            let weights = Tensor::new(weights, device)?.to_dtype(input.dtype())?.unsqueeze(1)?;
            let weighted = expert.forward(&input.index_select(&rows, 0)?)?.broadcast_mul(&weights)?;
            output = output.index_add(&rows, &weighted, 0)?;
        }
        Ok(output)
    }
}

/// For each expert, the rows that chose it and its weight in each.
fn routes(shares: &[Vec<f32>], rules: &Experts) -> Vec<Vec<(u32, f32)>> {
    let mut routes = vec![Vec::new(); rules.count];
    for (row, shares) in (0..).zip(shares) {
        let mut ranked: Vec<(usize, f32)> = shares.iter().copied().enumerate().collect();
        ranked.select_nth_unstable_by(rules.chosen - 1, |left, right| right.1.total_cmp(&left.1));
        ranked.truncate(rules.chosen);
        let total = if rules.normalized { ranked.iter().map(|(_, share)| share).sum() } else { 1.0 };
        for (expert, share) in ranked {
            routes[expert].push((row, share / total));
        }
    }
    routes
}

impl Gated {
    fn load(loader: &Loader, module: &str, inner: usize) -> error::Result<Self> {
        let (family, width) = (&loader.folder.family, loader.folder.config.width as usize);
        let gate_up: &[_] = match family.fused_projections {
            true => &[("gate_up_proj", 2 * inner)],
            false => &[("gate_proj", inner), ("up_proj", inner)],
        };
        Ok(Self {
            gate_up: loader.fused(module, gate_up, width)?,
            down: loader.fused(module, &[("down_proj", width)], inner)?,
            activation: family.activation,
        })
    }

    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let both = self.gate_up.forward(input)?;
        let inner = both.dim(1)? / 2;
        self.down.forward(&match self.activation {
            Activation::Silu => swiglu(&both)?,
            Activation::Gelu => (both.narrow(1, 0, inner)?.gelu()? * both.narrow(1, inner, inner)?)?,
        })
    }
}
