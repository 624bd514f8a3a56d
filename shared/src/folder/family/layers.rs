//! Each layer's mixer and feed-forward block.

use serde_json::Value;

use crate::Problem;
use crate::folder::fields::Fields;
use crate::folder::{Config, LayerType};

/// One layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub mixer: Mixer,
    pub feed_forward: FeedForward,
}

/// How a layer passes information between tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mixer {
    Attention(Heads, Keys),
    Delta(Delta),
}

/// The shape of one layer's attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    pub queries: usize,
    /// Each serves an equal group of the query heads, and has a value head.
    pub keys: usize,
    pub width: usize,
    /// How many tokens a query sees, its own included. `None` is all of them.
    pub window: Option<usize>,
}

/// Where a layer's keys and values come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    Own,
    /// The keys' projection gives the values too.
    AsValues,
    /// The cache of this earlier layer.
    Of(usize),
}

/// Gated DeltaNet: a short convolution, and then a recurrent matrix for each value head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delta {
    /// Each has a query head, and serves an equal group of the value heads.
    pub key_heads: usize,
    pub value_heads: usize,
    pub key_width: usize,
    pub value_width: usize,
    /// The tokens that the convolution sees, the present one included.
    pub taps: usize,
}

impl Delta {
    /// A token's queries, keys and values, side by side.
    pub fn channels(self) -> usize {
        2 * self.key_heads * self.key_width + self.value_heads * self.value_width
    }

    /// The convolution's last inputs, and then the matrices.
    pub fn state_numbers(self) -> usize {
        (self.taps - 1) * self.channels() + self.value_heads * self.key_width * self.value_width
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeedForward {
    Dense { width: usize },
    Experts(Experts),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Experts {
    pub count: usize,
    /// How many each token passes through.
    pub chosen: usize,
    pub width: usize,
    /// The weights of the chosen are scaled to add up to one.
    pub normalized: bool,
    pub shared: Option<Shared>,
}

/// A dense block beside the experts, which every token passes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shared {
    /// Qwen's, whose output has a gate.
    Gated { width: usize },
    /// Gemma's. It, the router and the experts each have norms of their own.
    Normed { width: usize },
}

pub(super) fn blocks(config: &Config) -> Result<Vec<Block>, Problem> {
    let fields = Fields(&config.text);
    let experts = experts(config)?;
    let period = fields.size(&["decoder_sparse_step"])?.unwrap_or(1) as usize;
    let dense = fields.get("mlp_only_layers").and_then(Value::as_array);
    let is_sparse = |index: usize| {
        (index + 1).is_multiple_of(period) && !dense.is_some_and(|dense| dense.contains(&index.into()))
    };
    let doubles = fields.flag("use_double_wide_mlp")? == Some(true);
    let block = |index: usize| {
        let mixer = match config.layers[index] {
            LayerType::Recurrent => Mixer::Delta(delta(config)?),
            _ => Mixer::Attention(heads(config, index)?, keys(config, index)?),
        };
        let is_doubled = doubles && matches!(mixer, Mixer::Attention(_, Keys::Of(_)));
        let width = || Ok(size(fields, &["intermediate_size"])? << usize::from(is_doubled));
        let feed_forward = match experts.filter(|_| is_sparse(index)) {
            Some(experts) if config.language() == "gemma4" => {
                FeedForward::Experts(Experts { shared: Some(Shared::Normed { width: width()? }), ..experts })
            }
            Some(experts) => FeedForward::Experts(experts),
            None => FeedForward::Dense { width: width()? },
        };
        Ok(Block { mixer, feed_forward })
    };
    (0..config.layers.len()).map(block).collect()
}

fn heads(config: &Config, index: usize) -> Result<Heads, Problem> {
    let window = match config.layers[index] {
        // Llama has no window, although fine-tuning tools leave the key in its config.
        LayerType::Sliding { window } if config.language() != "llama" => Some(window as usize),
        _ => None,
    };
    let fields = Fields(&config.text);
    // Gemma 4's full layers have wider heads, and fewer. Newer configs say so layer by layer.
    let (width, keys) = match fields.get("per_layer_config").and_then(Value::as_object) {
        Some(layers) => {
            let own = layers.iter().find(|(name, _)| name.parse() == Ok(index));
            let own = Fields(own.map_or(&Value::Null, |(_, own)| own));
            (own.size(&["head_dim"])?, own.size(&["num_key_value_heads"])?)
        }
        None if window.is_none() => {
            let has_own_count = fields.flag("attention_k_eq_v")? == Some(true);
            let count = fields.size(&["num_global_key_value_heads"])?.filter(|_| has_own_count);
            (fields.size(&["global_head_dim"])?, count)
        }
        None => (None, None),
    };
    let [queries, keys, width] =
        [config.heads, keys.unwrap_or(config.key_value_heads), width.unwrap_or(config.head_width)]
            .map(|size| size as usize);
    if [queries, width, config.vocabulary as usize].contains(&0) || !queries.is_multiple_of(keys) {
        return Err(Problem::BadConfig(format!(
            "it describes no workable model: {queries} heads of width {width} share {keys} key heads, \
             with `vocab_size` {}",
            config.vocabulary
        )));
    }
    Ok(Heads { queries, keys, width, window })
}

fn keys(config: &Config, index: usize) -> Result<Keys, Problem> {
    let (fields, kind) = (Fields(&config.text), config.layers[index]);
    let sharing = fields.size(&["num_kv_shared_layers"])?.unwrap_or(0) as usize;
    let owners = &config.layers[..config.layers.len().saturating_sub(sharing)];
    if index < owners.len() {
        let are_values = kind == LayerType::Full && fields.flag("attention_k_eq_v")? == Some(true);
        return Ok(if are_values { Keys::AsValues } else { Keys::Own });
    }
    match owners.iter().rposition(|owner| *owner == kind) {
        Some(owner) if heads(config, owner)? == heads(config, index)? => Ok(Keys::Of(owner)),
        _ => Err(Problem::BadConfig(format!("layer {index} has no earlier one to take its keys from"))),
    }
}

fn delta(config: &Config) -> Result<Delta, Problem> {
    if !config.language().starts_with("qwen3_5") {
        return Err(Problem::Unsupported("recurrent layers".into()));
    }
    let size = |key| size(Fields(&config.text), &[key]);
    let delta = Delta {
        key_heads: size("linear_num_key_heads")?,
        value_heads: size("linear_num_value_heads")?,
        key_width: size("linear_key_head_dim")?,
        value_width: size("linear_value_head_dim")?,
        taps: size("linear_conv_kernel_dim")?,
    };
    let Delta { key_heads, value_heads, key_width, value_width, taps } = delta;
    let is_modest = [value_heads, key_width, value_width, taps].iter().all(|&size| size <= 1 << 12);
    if !value_heads.is_multiple_of(key_heads) || taps < 2 || !is_modest {
        return Err(Problem::BadConfig(format!("it describes no workable linear attention: {delta:?}")));
    }
    Ok(delta)
}

fn experts(config: &Config) -> Result<Option<Experts>, Problem> {
    let fields = Fields(&config.text);
    let (mut width, mut normalized, mut shared) = ("moe_intermediate_size", true, None);
    match config.language() {
        "qwen3_moe" => normalized = fields.flag("norm_topk_prob")?.unwrap_or(false),
        "qwen3_5_moe" => {
            shared = Some(Shared::Gated { width: size(fields, &["shared_expert_intermediate_size"])? });
        }
        "gpt_oss" => width = "intermediate_size",
        "gemma4" if fields.flag("enable_moe_block")? == Some(true) => {}
        _ => return Ok(None),
    }
    // Some configs have neither spelling, and mean their family's default.
    let count = fields.size(&["num_experts", "num_local_experts"])?;
    let count = count.unwrap_or(if config.language() == "qwen3_5_moe" { 256 } else { 128 }) as usize;
    let chosen = fields.size(&["top_k_experts", "num_experts_per_tok"])?.unwrap_or(8) as usize;
    let width = size(fields, &[width, "expert_intermediate_size"])?;
    if !(1..=count).contains(&chosen) {
        return Err(Problem::BadConfig(format!("it chooses {chosen} of {count} experts of width {width}")));
    }
    Ok(Some(Experts { count, chosen, width, normalized, shared }))
}

fn size(fields: Fields, keys: &[&str]) -> Result<usize, Problem> {
    let missing = || Problem::BadConfig(format!("it describes no workable model: it has no `{}`", keys[0]));
    Ok(fields.size(keys)?.filter(|&size| size > 0).ok_or_else(missing)? as usize)
}
