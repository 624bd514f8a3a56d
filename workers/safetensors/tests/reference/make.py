"""Record what transformers and PEFT compute, for the tests beside this folder to compare with.

Usage: python make.py BASE_MODEL_FOLDER    (needs torch, transformers, peft)

Writes base.json, from the starter's base model, and a tiny random Llama with an adapter and its logits
under several configs. All arithmetic is in float32.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import save_file

HERE = Path(__file__).parent
TEXT = (
    "<|im_start|>user\nWhy is the sky blue? Réponds en français, 谢谢 🙂<|im_end|>\n<|im_start|>assistant\n"
    "Sunlight is scattered by the air, and short waves scatter the most.\n\n    print(812 * 77)\n"
)
# No size is a multiple of 16, and the heads do not add up to the width.
TINY = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 40,
    "intermediate_size": 52,
    "num_attention_heads": 10,
    "num_key_value_heads": 2,
    "head_dim": 12,
    "vocab_size": 70,
    "max_position_embeddings": 512,
    "rms_norm_eps": 0.01,
    "attention_bias": True,
    "mlp_bias": True,
    "tie_word_embeddings": False,
}
STRETCHED = {"factor": 8.0, "original_max_position_embeddings": 64}
CASES: dict[str, dict[str, Any]] = {
    "plain": {},
    "tied": {"tie_word_embeddings": True},
    "theta": {"rope_theta": 500.0},
    "linear": {"rope_scaling": {"type": "linear", "factor": 4.0}},
    "yarn": {"rope_parameters": {"rope_type": "yarn", "rope_theta": 10000.0, **STRETCHED}},
    "llama3": {
        "rope_scaling": {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **STRETCHED}
    },
}


def rounded(logits: torch.Tensor) -> list[list[float]]:
    return [[round(value, 5) for value in row] for row in logits.tolist()]


def write(name: str, record: dict[str, Any]) -> None:
    record = {"transformers": transformers.__version__, **record}
    (HERE / name).write_text(json.dumps(record, separators=(",", ":")) + "\n")


def record_base(folder: str) -> None:
    tokens = transformers.AutoTokenizer.from_pretrained(folder).encode(TEXT, add_special_tokens=False)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    logits = model(torch.tensor([tokens])).logits[0]
    # At each position, the likeliest tokens and a random few of the rest.
    ids = torch.cat([logits.topk(8).indices, torch.randint(logits.shape[1], (len(tokens), 8))], dim=1)
    sample = rounded(logits.gather(1, ids))
    write("base.json", {"text": TEXT, "tokens": tokens, "ids": ids.tolist(), "logits": sample})


def build(changes: dict[str, Any], weights: dict[str, torch.Tensor]) -> Any:
    config = transformers.LlamaConfig.from_dict(json.loads(json.dumps(TINY | changes)))
    model = transformers.LlamaForCausalLM(config).eval()
    tied = config.tie_word_embeddings
    kept = {name: weight for name, weight in weights.items() if not (tied and name == "lm_head.weight")}
    model.load_state_dict(kept, strict=False)
    return model


def random_like(name: str, weight: torch.Tensor) -> torch.Tensor:
    """Values that BF16 and F16 both hold exactly."""
    steps = torch.randint(-40, 41, weight.shape) / 128
    return 1 + steps if "norm" in name else steps


def record_tiny() -> None:
    weights = {name: random_like(name, weight) for name, weight in build({}, {}).state_dict().items()}
    save_file({name: weight.bfloat16() for name, weight in weights.items()}, HERE / "tiny.safetensors")
    tokens, positions = torch.randint(70, (1, 300)), [0, 70, 299]
    models = {name: build(changes, weights) for name, changes in CASES.items()}

    lora = peft.LoraConfig(
        r=2,
        lora_alpha=3,
        use_rslora=True,
        rank_pattern={"down_proj": 3},
        target_modules=["q_proj", "v_proj", "down_proj"],
        modules_to_save=["lm_head"],
    )
    models["adapter"] = adapted = peft.get_peft_model(build({}, weights), lora).eval()
    for name, weight in adapted.named_parameters():
        if weight.requires_grad:
            weight.copy_(random_like(name, weight))
    (HERE / "adapter").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        adapted.save_pretrained(scratch)
        for name in ["adapter_config.json", "adapter_model.safetensors"]:
            (HERE / "adapter" / name).write_bytes((Path(scratch) / name).read_bytes())

    cases = {
        name: {"config": TINY | CASES.get(name, {}), "logits": rounded(model(tokens).logits[0, positions])}
        for name, model in models.items()
    }
    write("tiny.json", {"tokens": tokens[0].tolist(), "positions": positions, "cases": cases})


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        record_tiny()
        record_base(sys.argv[1])
