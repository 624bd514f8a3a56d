//! What passes information between tokens: attention, or a Gated DeltaNet.

use std::sync::Arc;

use drover_folder::WeightSource;
use drover_shared::folder::{Activation, Delta, Heads, Keys};

use crate::load::Loader;
use crate::{Backend, Ops};

pub(crate) enum Mixer<B: Backend> {
    Attention {
        attention: Attention<B>,
        gates: Option<B::Linear>,
        output: B::Linear,
    },
    Delta {
        net: DeltaNet<B>,
        mixed: B::Linear,
        gates: B::Linear,
        output_gates: B::Linear,
        norm: B::Norm,
        output: B::Linear,
    },
}

pub struct Attention<B: Backend> {
    /// Names the cache that it reads.
    pub layer: usize,
    /// If not, that is an earlier layer's cache, and it projects only queries.
    pub has_keys: bool,
    pub heads: Heads,
    /// What the scores are multiplied by.
    pub scale: f64,
    pub query_key_value: B::Linear,
    /// For the heads of each of those.
    pub norms: [Option<B::Norm>; 3],
    /// Shared by the layers of a stage that rotate alike.
    pub rope: Arc<B::Rope>,
    /// A score for each head.
    pub sinks: Option<B::Vector>,
    /// In a bidirectional step, its tokens see those after them.
    pub may_look_ahead: bool,
}

pub struct DeltaNet<B: Backend> {
    /// Names its state.
    pub layer: usize,
    pub shape: Delta,
    /// `[taps, channels]`, with the present token's last. SiLU follows it.
    pub convolution: B::Vector,
    /// A value head's state fades by `exp(rate * softplus(time step + bias))`. The rates are negative.
    pub rates: B::Vector,
    pub biases: B::Vector,
}

impl<B: Backend> DeltaNet<B> {
    /// Added to the squared length of a query or a key, before it is scaled to length one.
    pub const EPSILON: f32 = 1e-6;
}

impl<B: Backend> Mixer<B> {
    pub fn forward<O: Ops<B>>(&self, ops: &mut O, input: &O::Rows) -> Result<O::Rows, B::Error> {
        match self {
            Self::Attention { attention, gates, output } => {
                let mut attended = ops.attend(input, attention)?;
                if let Some(gates) = gates {
                    let gates = ops.project(input, gates)?;
                    attended = ops.multiply(attended, &gates, Activation::Sigmoid)?;
                }
                ops.project(&attended, output)
            }
            Self::Delta { net, mixed, gates, output_gates, norm, output } => {
                let (mixed, gates) = (ops.project(input, mixed)?, ops.project(input, gates)?);
                let read = ops.recur(&mixed, &gates, net)?;
                let (normed, gates) = (ops.norm(&read, norm)?, ops.project(input, output_gates)?);
                let gated = ops.multiply(normed, &gates, Activation::Silu)?;
                ops.project(&gated, output)
            }
        }
    }
}

impl<B: Backend, S: WeightSource> Loader<'_, B, S> {
    pub fn attention(
        &mut self,
        module: &str,
        index: usize,
        heads: Heads,
        keys: Keys,
    ) -> Result<Mixer<B>, B::Error> {
        let family = self.family;
        let (query_rows, key_rows) = (heads.queries * heads.width, heads.keys * heads.width);
        let part = |name: &str, outputs| self.projection(&format!("{module}.{name}"), outputs, family.width);
        let (mut parts, mut gates) = (Vec::new(), None);
        if family.fused_projections {
            parts.push(part("qkv_proj", query_rows + 2 * key_rows)?);
        } else if family.attention_gates {
            let both = part("q_proj", 2 * query_rows)?;
            let half = |half| both.pick((0..2 * query_rows).filter(move |row| row / heads.width % 2 == half));
            parts.push(half(0));
            gates = Some(half(1));
        } else {
            parts.push(part("q_proj", query_rows)?);
        }
        let layer = if let Keys::Of(owner) = keys { owner } else { index };
        let has_keys = layer == index;
        if has_keys && !family.fused_projections {
            let values = if keys == Keys::AsValues { "k_proj" } else { "v_proj" };
            parts.extend([part("k_proj", key_rows)?, part(values, key_rows)?]);
        }
        let query_key_value = self.backend.linear(self.stage, parts)?;

        let mut norm = |name: &str, is_there: bool| {
            is_there.then(|| self.norm(&format!("{module}.{name}"), heads.width)).transpose()
        };
        let (query_norm, key_norm) =
            (norm("q_norm", family.query_key_norms)?, norm("k_norm", family.query_key_norms && has_keys)?);
        let unscaled = || self.backend.norm(self.stage, &vec![1.0; heads.width], family.norm_epsilon);
        let value_norm = (family.value_norms && has_keys).then(unscaled).transpose()?;
        let sinks = || self.vector(&format!("{module}.sinks"), heads.queries, |sink| sink);
        let attention = Attention {
            sinks: family.attention_sinks.then(sinks).transpose()?,
            // After the projections, whose shapes vouch for the width of a head.
            rope: self.rope(heads)?,
            layer,
            has_keys,
            heads,
            scale: family.attention_scale,
            query_key_value,
            norms: [query_norm, key_norm, value_norm],
            may_look_ahead: family.bidirectional_images.covers(heads),
        };
        Ok(Mixer::Attention {
            attention,
            gates: gates.map(|gates| self.backend.linear(self.stage, vec![gates])).transpose()?,
            output: self.linear(module, &[("o_proj", family.width)], query_rows)?,
        })
    }

    pub fn delta(&mut self, module: &str, layer: usize, shape: Delta) -> Result<Mixer<B>, B::Error> {
        let (width, channels, heads) = (self.family.width, shape.channels(), shape.value_heads);
        let values = heads * shape.value_width;
        let by_channel = self.floats(&format!("{module}.conv1d.weight"), &[channels, shape.taps])?;
        let by_tap = (0..shape.taps).flat_map(|tap| by_channel[tap..].iter().step_by(shape.taps).copied());
        let net = DeltaNet {
            layer,
            shape,
            convolution: self.backend.vector(self.stage, &Vec::from_iter(by_tap))?,
            rates: self.vector(&format!("{module}.A_log"), heads, |log| -log.exp())?,
            biases: self.vector(&format!("{module}.dt_bias"), heads, |bias| bias)?,
        };
        // Unlike the family's other norms, it has no offset.
        let scale = self.floats(&format!("{module}.norm.weight"), &[shape.value_width])?;
        Ok(Mixer::Delta {
            net,
            mixed: self.linear(module, &[("in_proj_qkv", channels)], width)?,
            gates: self.linear(module, &[("in_proj_b", heads), ("in_proj_a", heads)], width)?,
            output_gates: self.linear(module, &[("in_proj_z", values)], width)?,
            norm: self.backend.norm(self.stage, &scale, self.family.norm_epsilon)?,
            output: self.linear(module, &[("out_proj", width)], values)?,
        })
    }
}
