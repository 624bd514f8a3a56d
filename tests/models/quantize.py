"""Quantize some of make.py's models with mlx-lm, and record the logits that mlx-lm computes from the result.

Usage: python quantize.py    (needs mlx, mlx-lm)
"""

import json
import shutil
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx_lm
from mlx_lm import utils

HERE = Path(__file__).parent
# Layers with settings of their own, or none, as in a mixed quantization.
OVERRIDES: dict[str, Any] = {
    "down_proj": {"bits": 8, "group_size": 32},
    "o_proj": {"bits": 6, "group_size": 64},
    "v_proj": False,
}


def quantize(name: str, bits: int, dtype: Any, overrides: dict[str, Any]) -> None:
    source, folder = HERE / name, HERE / f"{name}-{bits}bit"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for file in ["model.safetensors", "tokenizer.json"]:
        shutil.copy(source / file, folder)
    shutil.copy(source / "config.old.json", folder / "config.json")

    model, config = utils.load_model(folder)
    model.set_dtype(dtype)
    model, config = utils.quantize_model(
        model, config, 32, bits, quant_predicate=lambda path, *_: overrides.get(path.split(".")[-1], True)
    )
    mx.eval(model.parameters())
    utils.save_model(folder, model)
    utils.save_config(config, folder / "config.json")

    model, _ = utils.load_model(folder)
    expected = json.loads((source / "expected.json").read_text())
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    logits = model(mx.array([[vocabulary[letter] for letter in expected["text"]]]))[0].tolist()
    expected["logits"] = [[round(value, 5) for value in logits[length - 1]] for length in expected["lengths"]]
    expected["by"] = f"mlx-lm {mlx_lm.__version__}"
    (folder / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    quantize("qwen3", 4, mx.float32, OVERRIDES)
    quantize("qwen3_moe", 8, mx.float32, {})
    quantize("llama", 8, mx.float16, {})
    quantize("gemma3_text", 4, mx.bfloat16, {})
