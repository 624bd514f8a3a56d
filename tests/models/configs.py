"""The tiny models' configs, spelled as their families were first published."""

from typing import Any

BASE = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 64,
    "max_position_embeddings": 2048,
    "rope_theta": 5000.0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
    "tie_word_embeddings": False,
    "rms_norm_eps": 1e-5,
}
STRETCHED = {"factor": 8.0, "original_max_position_embeddings": 64}
GEMMA = BASE | {
    "model_type": "gemma3_text",
    "sliding_window": 16,
    "sliding_window_pattern": 2,
    "query_pre_attn_scalar": 6,
    "rope_local_base_freq": 300.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    "tie_word_embeddings": True,
}
# With its tower, each model below sees a picture of 60 by 42 pixels without scaling it, as 70 tokens.
TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
EXPERTS = {"num_experts": 5, "moe_intermediate_size": 32}
QWEN = {key: value for key, value in BASE.items() if key != "rope_theta"} | {
    "num_hidden_layers": 3,
    "head_dim": 32,
    "full_attention_interval": 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 16,
    "linear_conv_kernel_dim": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 50.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
GEMMA4 = {key: value for key, value in BASE.items() if key != "rope_theta"} | {
    "layer_types": ["sliding_attention", "full_attention"],
    "sliding_window": 16,
    "global_head_dim": 32,
    "hidden_size_per_layer_input": 0,
    "num_kv_shared_layers": 0,
    "final_logit_softcapping": 3.0,
    "tie_word_embeddings": True,
}
LARGE_GEMMA4 = GEMMA4 | {
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "use_bidirectional_attention": "vision",
}
GEMMA_TOWER = TOWER | {
    "num_key_value_heads": 2,
    "head_dim": 16,
    "patch_size": 2,
    "position_embedding_size": 210,
}
GEMMA_FRAME = {"image_token_id": 1, "boi_token_id": 62, "eoi_token_id": 63}

CONFIGS: dict[str, dict[str, Any]] = {
    "llama": BASE
    | {
        "model_type": "llama",
        "tie_word_embeddings": True,
        "rope_scaling": {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **STRETCHED},
    },
    "mistral": BASE | {"model_type": "mistral", "sliding_window": 16},
    "qwen2": BASE
    | {
        "model_type": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 16,
        "max_window_layers": 1,
        "rope_scaling": {"type": "yarn", **STRETCHED},
    },
    "qwen3": BASE | {"model_type": "qwen3", "sliding_window": 16},
    "qwen3_moe": BASE
    | {
        "model_type": "qwen3_moe",
        "num_experts": 5,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "norm_topk_prob": True,
        "decoder_sparse_step": 1,
        "mlp_only_layers": [1],
    },
    "gemma3_text": GEMMA,
    # As Google publishes it, the text config leaves keys to their defaults.
    "gemma3": {
        "model_type": "gemma3",
        "text_config": {
            key: value
            for key, value in GEMMA.items()
            if key not in ["rope_theta", "rope_local_base_freq", "tie_word_embeddings", "rms_norm_eps"]
        },
        "mm_tokens_per_image": 1,
        "vision_config": {
            **dict.fromkeys(["hidden_size", "intermediate_size", "image_size", "patch_size"], 4),
            **dict.fromkeys(["num_hidden_layers", "num_attention_heads"], 1),
            "vision_use_head": False,
        },
    },
    "phi3": BASE
    | {
        "model_type": "phi3",
        "head_dim": 8,
        "partial_rotary_factor": 0.75,
        "sliding_window": 20,
        "original_max_position_embeddings": 32,
        "rope_scaling": {
            "type": "longrope",
            "short_factor": [1.0, 1.5, 2.0],
            "long_factor": [2.0, 8.0, 30.0],
        },
    },
    "qwen3_5": {
        "model_type": "qwen3_5",
        "text_config": QWEN,
        "vision_config": {
            "depth": 2,
            "hidden_size": 32,
            "intermediate_size": 48,
            "num_heads": 2,
            "patch_size": 3,
            "out_hidden_size": 32,
            "num_position_embeddings": 25,
        },
        "image_token_id": 1,
        "vision_start_token_id": 62,
        "vision_end_token_id": 63,
    },
    "qwen3_5_moe": QWEN
    | EXPERTS
    | {"model_type": "qwen3_5_moe_text", "num_experts_per_tok": 2, "shared_expert_intermediate_size": 64},
    "gemma4": GEMMA_FRAME
    | {
        "model_type": "gemma4",
        "text_config": LARGE_GEMMA4,
        "vision_config": GEMMA_TOWER | {"standardize": True},
    },
    "gemma4-experts": LARGE_GEMMA4
    | EXPERTS
    | {"model_type": "gemma4_text", "enable_moe_block": True, "top_k_experts": 2},
    "gemma4-e": GEMMA_FRAME
    | {
        "model_type": "gemma4",
        "text_config": GEMMA4
        | {
            "num_hidden_layers": 4,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 32,
            "vocab_size_per_layer_input": 64,
        },
        "vision_config": GEMMA_TOWER | {"use_clipped_linears": True},
    },
    "gemma4_unified": GEMMA_FRAME
    | {
        "model_type": "gemma4_unified",
        # As in the real model, an image fits in the window.
        "text_config": LARGE_GEMMA4 | {"sliding_window": 80},
        "vision_config": {"patch_size": 2, "mm_embed_dim": 32, "output_proj_dims": 32, "mm_posemb_size": 70},
    },
    "gpt_oss": BASE
    | {
        "model_type": "gpt_oss",
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 16,
        "num_local_experts": 5,
        "num_experts_per_tok": 2,
        "rope_scaling": {"rope_type": "yarn", "truncate": False, **STRETCHED},
    },
    "idefics3": {
        "model_type": "idefics3",
        "text_config": BASE | {"model_type": "llama"},
        "vision_config": TOWER | {"image_size": 30, "patch_size": 5},
        "image_token_id": 1,
        "pad_token_id": 0,
    },
}
