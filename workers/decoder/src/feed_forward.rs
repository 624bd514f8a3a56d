//! What takes each token by itself: a dense block, or experts, perhaps with a dense block beside them.

use drover_folder::{Error, WeightSource};
use drover_shared::folder::{Activation, Experts, Family, Shared};

use crate::load::Loader;
use crate::{Backend, ExpertWeights, Ops};

pub(crate) enum FeedForward<B: Backend> {
    Dense(Dense<B>),
    Experts(Mixture<B>),
    /// Qwen's shared expert.
    Gated {
        mixture: Mixture<B>,
        shared: Dense<B>,
        gate: B::Linear,
    },
    /// Gemma's. The router and the experts each normalize the residual in their own way.
    Normed {
        mixture: Mixture<B>,
        shared: Dense<B>,
        before: [B::Norm; 2],
        after: [B::Norm; 2],
    },
}

pub(crate) struct Dense<B: Backend> {
    gate_up: B::Linear,
    down: B::Linear,
    activation: Activation,
}

pub struct Mixture<B: Backend> {
    pub router: B::Linear,
    pub experts: B::Experts,
    /// For each expert, what its weight is multiplied by once it is chosen.
    pub scales: Option<B::Vector>,
    pub rules: Experts,
    pub activation: Activation,
}

impl<B: Backend> FeedForward<B> {
    pub fn forward<O: Ops<B>>(
        &self,
        ops: &mut O,
        input: &O::Rows,
        residual: &O::Rows,
    ) -> Result<O::Rows, B::Error> {
        let (mut mixed, shared) = match self {
            Self::Dense(dense) => return dense.forward(ops, input),
            Self::Experts(mixture) => return ops.mix_experts(input, input, mixture),
            Self::Gated { mixture, shared, gate } => {
                let (shared, gates) = (shared.forward(ops, input)?, ops.project(input, gate)?);
                (ops.mix_experts(input, input, mixture)?, ops.multiply(shared, &gates, Activation::Sigmoid)?)
            }
            Self::Normed { mixture, shared, before, after } => {
                let (routed, rows) = (ops.norm(residual, &before[0])?, ops.norm(residual, &before[1])?);
                let (shared, mixed) =
                    (shared.forward(ops, input)?, ops.mix_experts(&rows, &routed, mixture)?);
                (ops.norm(&mixed, &after[1])?, ops.norm(&shared, &after[0])?)
            }
        };
        ops.add(&mut mixed, shared).map(|()| mixed)
    }
}

impl<B: Backend> Dense<B> {
    fn forward<O: Ops<B>>(&self, ops: &mut O, input: &O::Rows) -> Result<O::Rows, B::Error> {
        let gated = ops.gate(input, &self.gate_up, self.activation)?;
        ops.project(&gated, &self.down)
    }
}

impl<B: Backend, S: WeightSource> Loader<'_, B, S> {
    pub fn dense(&mut self, module: &str, inner: usize) -> Result<Dense<B>, B::Error> {
        let Family { width, activation, fused_projections, .. } = *self.family;
        let gate_up: &[_] = match fused_projections {
            true => &[("gate_up_proj", 2 * inner)],
            false => &[("gate_proj", inner), ("up_proj", inner)],
        };
        Ok(Dense {
            gate_up: self.linear(module, gate_up, width)?,
            down: self.linear(module, &[("down_proj", width)], inner)?,
            activation,
        })
    }

    pub fn sparse(&mut self, layer: &str, rules: Experts) -> Result<FeedForward<B>, B::Error> {
        let (mlp, &Family { width, norm_epsilon, .. }) = (format!("{layer}.mlp"), self.family);
        Ok(match rules.shared {
            None => FeedForward::Experts(self.mixture(&mlp, "gate", rules)?),
            Some(Shared::Gated { width: inner }) => FeedForward::Gated {
                mixture: self.mixture(&mlp, "gate", rules)?,
                shared: self.dense(&format!("{mlp}.shared_expert"), inner)?,
                gate: self.linear(&mlp, &[("shared_expert_gate", 1)], width)?,
            },
            Some(Shared::Normed { width: inner }) => {
                let scales =
                    self.vector(&format!("{layer}.router.per_expert_scale"), rules.count, |it| it)?;
                let mut scale = self.floats(&format!("{layer}.router.scale"), &[width])?;
                scale.iter_mut().for_each(|it| *it /= (width as f32).sqrt());
                let of_router = self.backend.norm(self.stage, &scale, norm_epsilon)?;
                let mut norm = |name: &str| self.norm(&format!("{layer}.{name}"), width);
                FeedForward::Normed {
                    before: [of_router, norm("pre_feedforward_layernorm_2")?],
                    after: [norm("post_feedforward_layernorm_1")?, norm("post_feedforward_layernorm_2")?],
                    mixture: Mixture { scales: Some(scales), ..self.mixture(layer, "router.proj", rules)? },
                    shared: self.dense(&mlp, inner)?,
                }
            }
        })
    }

    fn mixture(&mut self, parent: &str, router: &str, rules: Experts) -> Result<Mixture<B>, B::Error> {
        let Family { width, activation, .. } = *self.family;
        let router = self.linear(parent, &[(router, rules.count)], width)?;
        let expert = |index| {
            let module = format!("{parent}.experts.{index}");
            let part =
                |name: &str, outputs, inputs| self.projection(&format!("{module}.{name}"), outputs, inputs);
            let (gate, up) = (part("gate_proj", rules.width, width)?, part("up_proj", rules.width, width)?);
            Ok(ExpertWeights { gate, up, down: part("down_proj", width, rules.width)?, module })
        };
        let experts = (0..rules.count).map(expert).collect::<Result<_, Error>>()?;
        Ok(Mixture {
            router,
            experts: self.backend.experts(self.stage, experts)?,
            scales: None,
            rules,
            activation,
        })
    }
}
