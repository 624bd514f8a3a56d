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


def quantize(name: str, bits: int, dtype: Any, overrides: dict[str, Any], mode: str = "affine") -> None:
    source, folder = HERE / name, HERE / (f"{name}-{bits}bit" if mode == "affine" else f"{name}-mlx-{mode}")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for file in ["model.safetensors", "tokenizer.json"]:
        shutil.copy(source / file, folder)
    old = json.loads((source / "config.old.json").read_text())
    # mlx-lm knows this model only by the name of the whole checkpoint.
    if name == "qwen3_5_moe":
        old = {"model_type": name, "text_config": old}
    # It ignores this key.
    old.get("rope_scaling", {}).pop("truncate", None)
    (folder / "config.json").write_text(json.dumps(old))

    model, config = utils.load_model(folder)
    model.set_dtype(dtype)
    model, config = utils.quantize_model(
        model,
        config,
        16 if mode == "nvfp4" else 32,
        bits,
        mode=mode,
        quant_predicate=lambda path, *_: overrides.get(path.split(".")[-1], True),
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
    # As it is published for MLX: the experts stay as they are.
    quantize("gpt_oss-mxfp4", 8, mx.float32, {})
    quantize("qwen3_5_moe", 4, mx.float32, {}, "mxfp4")
    quantize("qwen3_5", 8, mx.float32, {}, "mxfp8")
    # mlx-lm would scale quantized embeddings at BF16.
    quantize("gemma4-experts", 4, mx.float32, {"embed_tokens": False}, "nvfp4")
