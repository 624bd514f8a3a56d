//! The model families that the safetensors and MLX workers run, each as a configuration of one decoder.

mod layers;

use serde_json::Value;

pub use self::layers::{Block, Delta, Experts, FeedForward, Heads, Keys, Mixer, Shared};
use super::fields::Fields;
use super::{Config, Rope, Scaling};
use crate::Problem;

/// Each `model_type`. A checkpoint of the language model alone may have `_text` after it.
pub const ARCHITECTURES: [&str; 14] = [
    "llama",
    "mistral",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "qwen3_5",
    "qwen3_5_moe",
    "gemma3",
    "gemma4",
    "gemma4_unified",
    "gpt_oss",
    "phi3",
    "idefics3",
    "smolvlm",
];

/// All that the decoder needs to know of a model. Biases are not here: a layer has one if the weights do.
#[derive(Clone, Debug, PartialEq)]
pub struct Family {
    pub vocabulary: usize,
    /// The hidden size.
    pub width: usize,
    pub layers: Vec<Block>,
    pub rope: Rope,
    /// For layers with a window, where they rotate at other speeds than the rest.
    pub window_rope: Option<Rope>,
    /// The weights have `qkv_proj` and `gate_up_proj`, in place of a matrix for each part.
    pub fused_projections: bool,
    /// Each head's query and key is normalized before it is rotated.
    pub query_key_norms: bool,
    /// So is its value, without a scale.
    pub value_norms: bool,
    /// In `q_proj`, each head's query is followed by a gate for its output.
    pub attention_gates: bool,
    /// Each head has one more key, with a learned score and a value of zero.
    pub attention_sinks: bool,
    /// The outputs of attention and of the feed-forward block are normalized, as well as their inputs.
    pub output_norms: bool,
    /// The width of the embedding that each token has for each layer, as in Gemma's E models.
    pub per_layer_width: Option<usize>,
    /// Each layer ends by multiplying the residual by a number of its own.
    pub layer_scalars: bool,
    /// Added to the stored scales of the norms.
    pub norm_offset: f64,
    pub norm_epsilon: f64,
    pub embedding_scale: f64,
    /// What attention's scores are multiplied by.
    pub attention_scale: f64,
    /// A logit `x` becomes `cap * tanh(x / cap)`.
    pub logit_cap: Option<f64>,
    pub activation: Activation,
    pub bidirectional_images: Bidirectional,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Silu,
    /// In its tanh approximation.
    Gelu,
    Sigmoid,
    /// gpt-oss's. With both clamped to [`Self::LIMIT`], it is `gate * sigmoid(SLOPE * gate) * (up + 1)`.
    ClampedSwiglu,
}

impl Activation {
    pub const LIMIT: f64 = 7.0;
    pub const SLOPE: f64 = 1.702;
}

/// The layers in which a token of an image also sees the image's later tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bidirectional {
    Nowhere,
    InWindows,
    Everywhere,
}

impl Bidirectional {
    pub fn covers(self, heads: Heads) -> bool {
        self == Self::Everywhere || self == Self::InWindows && heads.window.is_some()
    }
}

impl Family {
    /// Refuses, by name, whatever the decoder would compute wrongly.
    pub fn of(config: &Config) -> Result<Self, Problem> {
        if let Some(problem) = Self::unsupported(&config.architecture) {
            return Err(problem);
        }
        let fields = Fields(&config.text);
        let llama = Self {
            rope: config.rope.clone(),
            norm_epsilon: config.norm_epsilon,
            attention_scale: f64::from(config.head_width).sqrt().recip(),
            logit_cap: fields.positive(&["final_logit_softcapping"])?,
            activation: match config.activation.as_str() {
                "silu" | "swish" => Activation::Silu,
                "gelu_pytorch_tanh" | "gelu_new" => Activation::Gelu,
                other => return Err(Problem::Unsupported(format!("the activation `{other}`"))),
            },
            ..Self::plain(config.vocabulary as usize, config.width as usize, layers::blocks(config)?)
        };
        let family = match config.language() {
            "llama" | "mistral" | "qwen2" => llama,
            "qwen3" | "qwen3_moe" => Self { query_key_norms: true, ..llama },
            "qwen3_5" | "qwen3_5_moe" => {
                Self { query_key_norms: true, attention_gates: true, norm_offset: 1.0, ..llama }
            }
            "phi3" => Self { fused_projections: true, ..llama },
            "gpt_oss" => {
                for (key, usual) in [("swiglu_limit", Activation::LIMIT), ("swiglu_alpha", Activation::SLOPE)]
                {
                    if fields.positive(&[key])?.is_some_and(|value| value != usual) {
                        return Err(Problem::Unsupported(format!("a `{key}` other than {usual}")));
                    }
                }
                Self { attention_sinks: true, activation: Activation::ClampedSwiglu, ..llama }
            }
            "gemma3" => Self {
                norm_offset: 1.0,
                attention_scale: fields.positive(&["query_pre_attn_scalar"])?.unwrap_or(256.0).sqrt().recip(),
                ..llama.gemma(config)?
            },
            "gemma4" | "gemma4_unified" => llama.gemma(config)?.gemma4(config)?,
            other => return Err(Problem::Architecture(other.to_owned())),
        };
        for key in ["attn_logit_softcapping", "use_bidirectional_attention"] {
            if fields.get(key).is_some_and(|value| *value != Value::Bool(false) && value != "vision") {
                return Err(Problem::Unsupported(format!("`{key}`")));
            }
        }
        family.heads().try_for_each(|heads| check_rope(family.rope_of(heads), heads.width))?;
        Ok(family)
    }

    /// Llama's choices.
    pub fn plain(vocabulary: usize, width: usize, layers: Vec<Block>) -> Self {
        Self {
            vocabulary,
            width,
            layers,
            rope: Rope::plain(10_000.0),
            window_rope: None,
            fused_projections: false,
            query_key_norms: false,
            value_norms: false,
            attention_gates: false,
            attention_sinks: false,
            output_norms: false,
            per_layer_width: None,
            layer_scalars: false,
            norm_offset: 0.0,
            norm_epsilon: 1e-6,
            embedding_scale: 1.0,
            attention_scale: 1.0,
            logit_cap: None,
            activation: Activation::Silu,
            bidirectional_images: Bidirectional::Nowhere,
        }
    }

    fn gemma(self, config: &Config) -> Result<Self, Problem> {
        Ok(Self {
            window_rope: Some(Rope::parse_sliding(Fields(&config.text), config.trained_context)?),
            query_key_norms: true,
            output_norms: true,
            embedding_scale: f64::from(config.width).sqrt(),
            ..self
        })
    }

    fn gemma4(self, config: &Config) -> Result<Self, Problem> {
        let fields = Fields(&config.text);
        let per_layer_width = fields.size(&["hidden_size_per_layer_input"])?.filter(|&width| width > 0);
        // An image's tokens take their embeddings for each layer from the padding token.
        if per_layer_width.is_some() && fields.size(&["pad_token_id"])?.is_some_and(|id| id != 0) {
            return Err(Problem::Unsupported("a `pad_token_id` other than 0".into()));
        }
        Ok(Self {
            value_norms: true,
            per_layer_width: per_layer_width.map(|width| width as usize),
            layer_scalars: true,
            attention_scale: 1.0,
            bidirectional_images: match (fields.text("use_bidirectional_attention"), config.language()) {
                (None, _) => Bidirectional::Nowhere,
                (_, "gemma4") => Bidirectional::InWindows,
                _ => Bidirectional::Everywhere,
            },
            ..self
        })
    }

    /// The attention of each layer that has any.
    pub fn heads(&self) -> impl Iterator<Item = Heads> {
        self.layers.iter().filter_map(|layer| match layer.mixer {
            Mixer::Attention(heads, _) => Some(heads),
            Mixer::Delta(_) => None,
        })
    }

    pub fn rope_of(&self, heads: Heads) -> &Rope {
        heads.window.and(self.window_rope.as_ref()).unwrap_or(&self.rope)
    }

    /// Its layers read more than the residual of the one before, so all of them go on one device.
    pub fn is_indivisible(&self) -> bool {
        self.per_layer_width.is_some()
            || self.layers.iter().any(|layer| matches!(layer.mixer, Mixer::Attention(_, Keys::Of(_))))
    }

    /// Why no model of this `model_type` can be loaded, if none can.
    pub fn unsupported(architecture: &str) -> Option<Problem> {
        (!ARCHITECTURES.contains(&architecture.trim_end_matches("_text")))
            .then(|| Problem::Architecture(architecture.to_owned()))
    }
}

fn check_rope(rope: &Rope, head_width: usize) -> Result<(), Problem> {
    let rotated = rope.rotated(head_width);
    if !(2..=head_width).contains(&rotated) || !rotated.is_multiple_of(2) {
        return Err(Problem::BadConfig(format!(
            "by `head_dim` and `partial_rotary_factor`, RoPE would turn {rotated} of {head_width} numbers"
        )));
    }
    match &rope.scaling {
        Scaling::Other(name) => Err(Problem::Rope(name.clone())),
        Scaling::Long { short, long, .. } if short.len() != rotated / 2 || long.len() != rotated / 2 => Err(
            Problem::BadConfig(format!("`short_factor` and `long_factor` need {} numbers each", rotated / 2)),
        ),
        _ => Ok(()),
    }
}
