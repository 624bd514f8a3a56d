//! What `transformers` assumes for the keys that a config leaves out, where a family differs from the usual.

use serde_json::{Value, json};

/// A key that is present stays, even if null: that is how Mistral turns its window off.
pub(super) fn filled(config: &Value, architecture: &str) -> Value {
    let defaults = match architecture {
        "mistral" => json!({"num_key_value_heads": 8, "sliding_window": 4096}),
        "qwen2" => json!({"use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28}),
        "qwen3" => json!({
            "head_dim": 128, "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28,
        }),
        "qwen3_moe" => json!({
            "num_key_value_heads": 4, "use_sliding_window": false, "sliding_window": 4096,
            "moe_intermediate_size": 768,
        }),
        "qwen3_5" | "qwen3_5_moe" => json!({
            "head_dim": 256, "partial_rotary_factor": 0.25, "full_attention_interval": 4,
            "mrope_section": [11, 11, 10], "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
            "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
        }),
        "gpt_oss" => json!({
            "head_dim": 64, "sliding_window": 128, "rms_norm_eps": 1e-5, "rope_theta": 150_000,
            "num_experts_per_tok": 4,
        }),
        "gemma4" | "gemma4_unified" => json!({
            "vocab_size": 262_144, "head_dim": 256, "global_head_dim": 512,
            "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131_072,
            "sliding_window": if architecture == "gemma4" { 512 } else { 1024 },
            "hidden_size_per_layer_input": if architecture == "gemma4" { 256 } else { 0 },
            "use_bidirectional_attention": (architecture == "gemma4_unified").then_some("vision"),
            "rope_parameters": {
                "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
            },
        }),
        "phi3" => json!({"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096}),
        // Google's multimodal checkpoints leave out nearly all of these.
        "gemma3" => json!({
            "vocab_size": 262_208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
            "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131_072, "rope_theta": 1e6,
            "sliding_window": 4096,
        }),
        _ => Value::Null,
    };
    let mut config = config.clone();
    if let (Value::Object(config), Value::Object(defaults)) = (&mut config, defaults) {
        for (key, value) in defaults {
            config.entry(key).or_insert(value);
        }
        // Its configs have this key, but its window applies to every layer.
        if architecture == "qwen3_moe" {
            config.remove("max_window_layers");
        }
    }
    config
}
