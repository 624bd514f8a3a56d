//! `config.json`, in the spellings of old and new `transformers` releases.

use serde_json::Value;

use super::fields::Fields;
use super::{Quantization, Rope, defaults, quantization};
use crate::{DEFAULT_CONTEXT, Format, MAX_LAYERS, Problem, read};

/// The text model that a config describes. Whether an engine can run it is for that engine to say.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The `model_type`, such as `llama`.
    pub architecture: String,
    pub format: Format,
    /// `None` for MLX's modes too, which each weight's shapes tell.
    pub quantization: Option<Quantization>,
    pub layers: Vec<LayerType>,
    pub width: u32,
    /// This and the next four are zero where the config has no such thing.
    pub feed_forward_width: u32,
    pub heads: u32,
    pub key_value_heads: u32,
    pub head_width: u32,
    pub vocabulary: u32,
    pub trained_context: u32,
    pub rope: Rope,
    pub norm_epsilon: f64,
    pub activation: String,
    /// Unset means the architecture's own default.
    pub tied_embeddings: Option<bool>,
    /// The language model's keys, for what only some families have.
    pub(super) text: Value,
    /// The whole file, for a vision tower.
    pub(super) outer: Value,
}

/// How one layer mixes tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LayerType {
    Full,
    Sliding { window: u32 },
    Recurrent,
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let json = read::parse_object(text)?;
        let outer = Fields(&json);
        let architecture = outer
            .text("model_type")
            .ok_or_else(|| Problem::NotAModel("its config.json has no `model_type`".into()))?;
        let (format, quantization) = quantization::read(outer)?;
        // A multimodal checkpoint nests its language model.
        let text = defaults::filled(outer.get("text_config").unwrap_or(&json), language(architecture, outer));
        let fields = Fields(&text);

        let required = |keys: &[&str]| {
            let reason = || format!("its config.json, of type `{architecture}`, has no `{}`", keys[0]);
            fields.size(keys)?.filter(|&size| size > 0).ok_or_else(|| Problem::NotAModel(reason()))
        };
        let count = required(&["num_hidden_layers", "n_layer", "n_layers", "num_layers"])?;
        if count > MAX_LAYERS {
            return Err(Problem::BadConfig(format!(
                "it claims {count} layers, and the limit is {MAX_LAYERS}"
            )));
        }
        let width = required(&["hidden_size", "n_embd", "d_model", "dim"])?;
        let heads = fields.size(&["num_attention_heads", "n_head", "n_heads", "num_heads"])?.unwrap_or(0);
        let context =
            fields.size(&["max_position_embeddings", "n_positions", "max_seq_len", "seq_length"])?;
        let context = context.filter(|&tokens| tokens > 0).unwrap_or(DEFAULT_CONTEXT);
        let rope = Rope::parse(fields, context)?;
        let activation = ["hidden_activation", "hidden_act"].iter().find_map(|key| fields.text(key));

        Ok(Self {
            architecture: architecture.to_owned(),
            format,
            quantization,
            layers: layer_types(fields, language(architecture, outer), count, heads)?,
            width,
            // A few architectures list one width for each layer.
            feed_forward_width: fields.size(&["intermediate_size"]).ok().flatten().unwrap_or(0),
            heads,
            key_value_heads: fields.size(&["num_key_value_heads", "num_kv_heads"])?.unwrap_or(heads),
            head_width: fields.size(&["head_dim"])?.or(width.checked_div(heads)).unwrap_or(0),
            vocabulary: fields.size(&["vocab_size"])?.or(outer.size(&["vocab_size"])?).unwrap_or(0),
            trained_context: rope.context(context),
            rope,
            norm_epsilon: fields.positive(&["rms_norm_eps", "layer_norm_eps", "norm_eps"])?.unwrap_or(1e-6),
            activation: activation.unwrap_or("silu").to_owned(),
            tied_embeddings: fields.flag("tie_word_embeddings")?.or(outer.flag("tie_word_embeddings")?),
            text,
            outer: json.clone(),
        })
    }

    /// The family of the language model.
    pub fn language(&self) -> &str {
        language(&self.architecture, Fields(&self.outer))
    }
}

fn language<'a>(architecture: &'a str, outer: Fields<'a>) -> &'a str {
    match architecture {
        // These take any language model.
        "idefics3" | "smolvlm" => {
            outer.get("text_config").and_then(|text| Fields(text).text("model_type")).unwrap_or("llama")
        }
        _ => architecture.trim_end_matches("_text"),
    }
}

fn layer_types(
    fields: Fields,
    architecture: &str,
    count: u32,
    heads: u32,
) -> Result<Vec<LayerType>, Problem> {
    let window = fields.size(&["sliding_window"])?.filter(|&tokens| tokens > 0);
    let enabled = fields.flag("use_sliding_window")?;
    let sliding = window
        .filter(|_| enabled != Some(false))
        .map_or(LayerType::Full, |window| LayerType::Sliding { window });
    let listed = fields.get("layer_types").and_then(Value::as_array);

    // Before `layer_types`, each family said it in its own way.
    let first_sliding = fields.size(&["max_window_layers"])?.unwrap_or(0);
    let period = fields.get("sliding_window_pattern").and_then(Value::as_u64).unwrap_or(match architecture {
        "gemma2" | "gpt_oss" => 2,
        "gemma3" | "gemma4" | "gemma4_unified" => 6,
        _ => 0,
    });
    let attention_period = fields.size(&["full_attention_interval"])?.unwrap_or(1);
    let kind = |index: u32| match listed.and_then(|kinds| kinds.get(index as usize)?.as_str()) {
        _ if architecture.starts_with("gemma4") && index + 1 == count => LayerType::Full,
        Some("sliding_attention") => sliding,
        Some("linear_attention" | "mamba" | "conv") => LayerType::Recurrent,
        Some(_) => LayerType::Full,
        None if heads == 0 || !(index + 1).is_multiple_of(attention_period) => LayerType::Recurrent,
        None if index < first_sliding || u64::from(index + 1).is_multiple_of(period) => LayerType::Full,
        None => sliding,
    };
    Ok((0..count).map(kind).collect())
}
