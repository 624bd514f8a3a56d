"""Make a tiny seeded model of each family with transformers, and record its logits at float32.

Usage: python make.py [NAME...]    (needs torch, transformers, peft)

Each folder is what `save_pretrained` wrote, plus `config.old.json`, the same config as older releases spelled
it, and `expected.json`. Run pictures.py, compress.py and quantize.py afterwards.
"""

import copy
import json
import random
import re
import shutil
import string
import sys
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from configs import CONFIGS

HERE = Path(__file__).parent
# 64 tokens, so that one answer's log probabilities cover them all.
TOKENS = ["<unk>", "<s>", "</s>", *(string.digits + string.ascii_letters)[:61]]
TEXT = "".join(random.Random(0).choices(TOKENS[3:], k=153))
# Within every window, across its edge, far past it, and then token by token.
LENGTHS = [1, 12, 30, 150, 151, 152, 153]


def write(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, separators=(",", ":")) + "\n")


def write_tokenizer(folder: Path) -> None:
    vocabulary = {token: index for index, token in enumerate(TOKENS)}
    write(folder / "tokenizer.json", {"model": {"type": "BPE", "vocab": vocabulary, "merges": []}})


def kind_of(config: Any) -> Any:
    sees = hasattr(config, "vision_config")
    return transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM


def randomize(model: Any) -> None:
    """Values that BF16 holds exactly, and large enough that every part of the model matters."""
    adds_one = model.config.model_type.startswith(("gemma3", "qwen3_5"))
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            is_scale = re.search(r"(norm\w*|ln\d)\.weight|\.(per_expert_)?scale", name)
            is_centred = not is_scale or (adds_one and not re.search(r"linear_attn|visual", name))
            weight.copy_(torch.randint(-40, 41, weight.shape) / 128 + (0 if is_centred else 1))
            # So that attention is no sharper than in the other families, although Gemma 4 does not scale it.
            if model.config.model_type.startswith("gemma4") and "q_norm" in name:
                weight.div_(4)
            # Past the limit of gpt-oss's activation.
            if name.endswith("gate_up_proj_bias"):
                weight[:, :8] *= 32
    values = {"layer_scalar": 0.75, "std_scale": 1.0, "std_bias": 0.0, "_min": -1.5, "_max": 1.5}
    for name, buffer in model.named_buffers():
        for value in [value for ending, value in values.items() if name.endswith(ending)]:
            buffer.copy_(torch.randint(-16, 17, buffer.shape) / 64 + value)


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
    for name in sys.argv[1:] or CONFIGS:
        old = CONFIGS[name]
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(**copy.deepcopy(old))
        model = kind_of(config).from_config(config, dtype=torch.float32)
        randomize(model)
        # Qwen3.5 is published with each layer's experts in one tensor, as they are in memory.
        folder = save(model, name, old, save_original_format=name != "qwen3_5_moe")
        if name in ["qwen3_moe", "gemma3"]:
            # With the tensor names that transformers 5 uses in memory.
            save(model, f"{name}-renamed", old, save_original_format=False)
        if name == "phi3":
            record(model, folder / "expected.short.json", context=32)
            add_adapter(model, folder / "adapter")


if __name__ == "__main__":
    with torch.no_grad():
        main()
