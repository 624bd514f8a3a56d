//! A mixture of experts, routed on the host.

use candle_core::{DType, Result, Tensor};
use candle_nn::ops::softmax_last_dim;
use drover_decoder::Mixture;
use drover_shared::folder::Experts;

use super::linear::{Candle, Linear};

pub struct Expert {
    pub gate_up: Linear,
    pub down: Linear,
}

pub fn mix(
    input: &Tensor,
    routed: &Tensor,
    Mixture { router, experts, scales, rules, activation }: &Mixture<Candle>,
) -> Result<Tensor> {
    let shares = softmax_last_dim(&router.forward(routed)?.to_dtype(DType::F32)?)?.to_vec2()?;
    // Each expert runs once, over all the rows that chose it.
    let (mut output, device) = (input.zeros_like()?, input.device());
    let routes = routes(&shares, rules, scales.as_deref());
    for (expert, route) in experts.iter().zip(routes).filter(|(_, route)| !route.is_empty()) {
        let (rows, weights): (Vec<u32>, Vec<f32>) = route.into_iter().unzip();
        let rows = Tensor::new(rows, device)?;
        let weights = Tensor::new(weights, device)?.to_dtype(input.dtype())?.unsqueeze(1)?;
        let gated = expert.gate_up.gated(&input.index_select(&rows, 0)?, *activation)?;
        output = output.index_add(&rows, &expert.down.forward(&gated)?.broadcast_mul(&weights)?, 0)?;
    }
    Ok(output)
}

/// For each expert, the rows that chose it and its weight in each.
fn routes(shares: &[Vec<f32>], rules: &Experts, scales: Option<&[f32]>) -> Vec<Vec<(u32, f32)>> {
    let mut routes = vec![Vec::new(); rules.count];
    for (row, shares) in (0..).zip(shares) {
        let mut ranked: Vec<(usize, f32)> = shares.iter().copied().enumerate().collect();
        ranked.select_nth_unstable_by(rules.chosen - 1, |left, right| right.1.total_cmp(&left.1));
        ranked.truncate(rules.chosen);
        let total = if rules.normalized { ranked.iter().map(|(_, share)| share).sum() } else { 1.0 };
        for (expert, share) in ranked {
            routes[expert].push((row, share / total * scales.map_or(1.0, |scales| scales[expert])));
        }
    }
    routes
}
