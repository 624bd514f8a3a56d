"""Store some of make.py's models as FP8 and MXFP4, and record the logits that transformers computes from the result.

Usage: python compress.py    (needs torch, transformers, accelerate, compressed-tensors)
"""

import json
import re
import shutil
from collections.abc import Callable
from typing import Any

import torch
import transformers
from make import HERE, record, write
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]
BLOCK = 16
CHANNELS = {"num_bits": 8, "type": "float", "strategy": "channel", "symmetric": True, "dynamic": False}


def scales(*shape: int) -> torch.Tensor:
    """With few bits, so that BF16 holds their product with any FP8 number exactly."""
    return torch.randint(4, 16, shape) / 8192


def by_block(name: str, weight: torch.Tensor) -> Tensors:
    scale = scales(*(size // BLOCK for size in weight.shape)) * 2
    spread = scale.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)
    return {name: (weight / spread).to(torch.float8_e4m3fn), f"{name}_scale_inv": scale}


def by_channel(name: str, weight: torch.Tensor) -> Tensors:
    scale = scales(len(weight), 1) * 2
    return {name: (weight / scale).to(torch.float8_e4m3fn), f"{name}_scale": scale}


def as_mxfp4(name: str, weight: torch.Tensor) -> Tensors:
    """Any bytes are such weights."""
    experts, inputs, outputs = weight.shape
    return {
        f"{name}_blocks": torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8),
        f"{name}_scales": torch.randint(121, 125, (experts, outputs, inputs // 32), dtype=torch.uint8),
    }


def compress(name: str, pattern: str, store: Callable[[str, torch.Tensor], Tensors], scheme: Any) -> None:
    torch.manual_seed(0)
    source, folder = HERE / name.split("-")[0], HERE / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    shutil.copy(source / "tokenizer.json", folder)
    for file in ["config.json", "config.old.json"]:
        write(folder / file, json.loads((source / file).read_text()) | {"quantization_config": scheme})
    tensors: Tensors = {}
    for key, weight in load_file(source / "model.safetensors").items():
        tensors |= store(key, weight) if re.search(pattern, key) else {key: weight}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    record(model, folder / "expected.json")


if __name__ == "__main__":
    with torch.no_grad():
        blocks = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [BLOCK, BLOCK]}
        compress("qwen3_moe-fp8", r"_proj\.weight$", by_block, blocks)
        channels = {
            "quant_method": "compressed-tensors",
            "format": "float-quantized",
            "quantization_status": "compressed",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": CHANNELS}},
            "ignore": ["lm_head"],
        }
        compress("qwen2-fp8", r"_proj\.weight$", by_channel, channels)
        compress(
            "gpt_oss-mxfp4", r"experts\.\w+_proj$", as_mxfp4, {"quant_method": "mxfp4", "dequantize": True}
        )
