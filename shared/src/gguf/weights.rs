//! A GGUF model's shape, following how llama.cpp sizes its caches.

use super::header::{Header, within};
use crate::shape::{product, sum};
use crate::{Format, Layer, MAX_LAYERS, Problem, Shape};

pub(super) fn of(header: &Header, architecture: &str) -> Result<Shape, Problem> {
    let keys = Keys { header, architecture };
    let count = within(keys.number("block_count").unwrap_or(0), "layers", MAX_LAYERS.into())? as usize;
    let mut layers = vec![Layer::default(); count];
    let mut mixers = vec![Mixer::default(); count];
    let mut other_weights = 0;
    for tensor in &header.tensors {
        let Some((index, name)) = in_layer(&tensor.name).filter(|(index, _)| *index < count) else {
            other_weights = sum([other_weights, tensor.bytes]);
            continue;
        };
        let (layer, mixer) = (&mut layers[index], &mut mixers[index]);
        layer.weights = sum([layer.weights, tensor.bytes]);
        if name.contains("_exps") || name.contains("_chexps") {
            layer.experts = sum([layer.experts, tensor.bytes]);
        }
        mixer.recurrent |= ["ssm_", "time_mix_", "shortconv."].iter().any(|start| name.starts_with(start));
        mixer.attention |= name.starts_with("attn_output");
    }

    let reused = keys.number("attention.shared_kv_layers").unwrap_or(0);
    for (index, (layer, mixer)) in layers.iter_mut().zip(mixers).enumerate() {
        layer.window = keys.window(index);
        if mixer.recurrent {
            layer.state = keys.state_bytes();
        }
        // Some hybrids run both kinds in one layer, and some models' last layers read an earlier one's cache.
        if (mixer.attention || !mixer.recurrent) && (count - index) as u64 > reused {
            layer.cache_width = keys.cache_width(index, layer.window.is_some());
        }
    }

    let vocabulary = header.list_length("tokenizer.ggml.tokens").or(keys.number("vocab_size"));
    let narrow = |number: Option<u64>| u32::try_from(number.unwrap_or(0)).unwrap_or(u32::MAX);
    Ok(Shape {
        format: Format::Gguf,
        layers,
        other_weights,
        vocabulary: narrow(vocabulary),
        width: narrow(keys.number("embedding_length")),
        full_precision: false,
        embeds: false,
    })
}

/// How a layer mixes tokens, told by its tensors' names, which vary less than the metadata.
#[derive(Clone, Copy, Default)]
struct Mixer {
    attention: bool,
    recurrent: bool,
}

fn in_layer(name: &str) -> Option<(usize, &str)> {
    let (index, rest) = name.strip_prefix("blk.")?.split_once('.')?;
    Some((index.parse().ok()?, rest))
}

/// The metadata under the architecture's prefix.
struct Keys<'a> {
    header: &'a Header,
    architecture: &'a str,
}

impl Keys<'_> {
    fn number(&self, key: &str) -> Option<u64> {
        self.header.number(&format!("{}.{key}", self.architecture))
    }

    fn listed(&self, key: &str, layer: usize) -> Option<u64> {
        self.header.per_layer(&format!("{}.{key}", self.architecture))?.get(layer).copied()
    }

    fn of_layer(&self, key: &str, layer: usize) -> Option<u64> {
        self.listed(key, layer).or_else(|| self.number(key))
    }

    fn cache_width(&self, layer: usize, sliding: bool) -> u64 {
        let heads = self.of_layer("attention.head_count", layer).unwrap_or(0);
        let cached_heads = self.of_layer("attention.head_count_kv", layer).unwrap_or(heads);
        let even_share = self.number("embedding_length").and_then(|width| width.checked_div(heads));
        let length = |key: &str| {
            let when_sliding = self.number(&format!("{key}_swa")).filter(|_| sliding);
            when_sliding.or(self.number(key)).or(even_share).unwrap_or(0)
        };
        // Latent attention keeps one compressed vector, and derives the values from it.
        let latent = self.number("attention.key_length_mla").is_some();
        let values = if latent { 0 } else { length("attention.value_length") };
        product([cached_heads, sum([length("attention.key_length"), values])])
    }

    fn window(&self, layer: usize) -> Option<u32> {
        const PATTERN: &str = "attention.sliding_window_pattern";
        let window = self.number("attention.sliding_window").filter(|&tokens| tokens > 0)?;
        let slides = match self.listed(PATTERN, layer) {
            Some(flag) => flag != 0,
            None => {
                let period = self.number(PATTERN).or(built_in_period(self.architecture))?;
                !(layer as u64 + 1).is_multiple_of(period)
            }
        };
        u32::try_from(window).ok().filter(|_| slides)
    }

    /// Recurrent state is always kept at 32 bits.
    fn state_bytes(&self) -> u64 {
        let get = |key| self.number(key).unwrap_or(0);
        let width = get("embedding_length");
        let history = get("ssm.conv_kernel").saturating_sub(1);
        let values = if let head @ 1.. = get("wkv.head_size") {
            product([width, sum([head, self.number("token_shift_count").unwrap_or(2)])])
        } else if let kernel @ 1.. = get("shortconv.l_cache") {
            product([width, kernel - 1])
        } else if let head @ 1.. = get("kda.head_dim") {
            product([get("attention.head_count"), head, sum([head, product([3, history])])])
        } else {
            let (inner, state) = (get("ssm.inner_size"), get("ssm.state_size"));
            let convolved = sum([inner, product([2, get("ssm.group_count"), state])]);
            sum([product([history, convolved]), product([inner, state])])
        };
        product([values, 4])
    }
}

/// Every how many layers one sees the whole context, where llama.cpp knows and the file does not say.
/// Other architectures are counted as if no layer slid, which errs on the safe side.
fn built_in_period(architecture: &str) -> Option<u64> {
    match architecture {
        "gemma2" | "gpt-oss" => Some(2),
        "afmoe" | "cohere2" | "exaone-moe" | "exaone4" | "olmo2" => Some(4),
        "gemma3n" => Some(5),
        "gemma3" => Some(6),
        _ => None,
    }
}
