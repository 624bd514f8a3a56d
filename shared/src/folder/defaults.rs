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
        "qwen3_moe" => json!({"num_key_value_heads": 4, "use_sliding_window": false, "sliding_window": 4096}),
        "phi3" => json!({"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096}),
        // Google's multimodal checkpoints leave out nearly all of these.
        "gemma3" | "gemma3_text" => json!({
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
