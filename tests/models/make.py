"""Make a tiny seeded model of each family with transformers, and record its logits at float32.

Usage: python make.py    (needs torch, transformers, peft)

Each folder is what `save_pretrained` wrote, plus `config.old.json`, the same config as older releases spelled
it, and `expected.json`. Run quantize.py afterwards.
"""

import copy
import json
import random
import shutil
import string
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

HERE = Path(__file__).parent
# 64 tokens, so that one answer's log probabilities cover them all.
TOKENS = ["<unk>", "<s>", "</s>", *(string.digits + string.ascii_letters)[:61]]
TEXT = "".join(random.Random(0).choices(TOKENS[3:], k=153))
# Within every window, across its edge, far past it, and then token by token.
LENGTHS = [1, 12, 30, 150, 151, 152, 153]

BASE = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": len(TOKENS),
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
}


def write(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, separators=(",", ":")) + "\n")


def write_tokenizer(folder: Path) -> None:
    vocabulary = {token: index for index, token in enumerate(TOKENS)}
    write(folder / "tokenizer.json", {"model": {"type": "BPE", "vocab": vocabulary, "merges": []}})


def randomize(model: Any) -> None:
    """Values that BF16 holds exactly, and large enough that every part of the model matters."""
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            is_centred = "norm" not in name or "gemma" in model.config.model_type
            weight.copy_(torch.randint(-40, 41, weight.shape) / 128 + (0 if is_centred else 1))


def record(model: Any, path: Path, context: int = 2048) -> None:
    lengths = [length for length in LENGTHS if length < context]
    ids = torch.tensor([[TOKENS.index(letter) for letter in TEXT[: lengths[-1]]]])
    logits = model.eval()(input_ids=ids).logits[0, [length - 1 for length in lengths]]
    rows = [[round(value, 5) for value in row] for row in logits.tolist()]
    maker = f"transformers {transformers.__version__}"
    write(path, {"by": maker, "context": context, "text": TEXT, "lengths": lengths, "logits": rows})


def save(model: Any, name: str, old_config: dict[str, Any], **options: Any) -> Path:
    folder = HERE / name
    shutil.rmtree(folder, ignore_errors=True)
    model.save_pretrained(folder, **options)
    write_tokenizer(folder)
    write(folder / "config.old.json", old_config)
    record(model, folder / "expected.json")
    return folder


def add_adapter(model: Any, folder: Path) -> None:
    lora = peft.LoraConfig(r=2, lora_alpha=3, target_modules="all-linear", modules_to_save=["lm_head"])
    adapted = peft.get_peft_model(model, lora)
    randomize(adapted)
    adapted.save_pretrained(folder)
    (folder / "README.md").unlink()
    record(adapted, folder / "expected.json")


def main() -> None:
    for name, old in CONFIGS.items():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(**copy.deepcopy(old))
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        randomize(model)
        folder = save(model, name, old)
        if name in ["qwen3_moe", "gemma3"]:
            # With the tensor names that transformers 5 uses in memory.
            save(model, f"{name}-renamed", old, save_original_format=False)
        if name == "phi3":
            record(model, folder / "expected.short.json", context=32)
            add_adapter(model, folder / "adapter")


if __name__ == "__main__":
    with torch.no_grad():
        main()
