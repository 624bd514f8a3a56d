"""Build the test models from SmolLM2-135M-Instruct and tool-adapter/.

Usage: python make_models.py DIR    (needs numpy, gguf, huggingface_hub)

Writes DIR/base-q8_0.gguf, DIR/tools-f16.gguf, DIR/tools-q8_0.gguf and DIR/tools/ (safetensors), and links
DIR/base to the downloaded base model. Each appears only once it is whole, so a run can be interrupted.
"""

import json
import shutil
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
ADAPTER = Path(__file__).parent / "tool-adapter"
Weights = dict[str, np.ndarray]


def read_safetensors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Read BF16 or F16 tensors as float32; numpy has no bfloat16."""
    data = path.read_bytes()
    (size,) = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + size])
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        raw = np.frombuffer(data, np.uint16, (end - start) // 2, 8 + size + start)
        is_bf16 = entry["dtype"] == "BF16"
        values = (raw.astype(np.uint32) << 16).view(np.float32) if is_bf16 else raw.view(np.float16)
        yield name, values.astype(np.float32).reshape(entry["shape"])


def write_bf16_safetensors(path: Path, weights: Weights) -> None:
    header: dict[str, dict[str, Any]] = {"__metadata__": {"format": "pt"}}
    body = bytearray()
    for name, values in weights.items():
        raw = gguf.quants.quantize(values, gguf.GGMLQuantizationType.BF16).tobytes()
        offsets = [len(body), len(body) + len(raw)]
        header[name] = {"dtype": "BF16", "shape": list(values.shape), "data_offsets": offsets}
        body += raw
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + body)


def merge_adapter(weights: Weights) -> Weights:
    config = json.loads((ADAPTER / "adapter_config.json").read_text())
    lora = dict(read_safetensors(ADAPTER / "adapter_model.safetensors"))
    merged = dict(weights)
    for name, a in lora.items():
        if ".lora_A" in name:
            target = name.removeprefix("base_model.model.").replace(".lora_A", "")
            delta = lora[name.replace("lora_A", "lora_B")] @ a
            merged[target] = weights[target] + delta * (config["lora_alpha"] / config["r"])
    return merged


def write_gguf(
    path: Path, base: Path, weights: Iterable[tuple[str, np.ndarray]], template: str, kind: str
) -> None:
    config = json.loads((base / "config.json").read_text())
    tokenizer = json.loads((base / "tokenizer.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name(path.name.partition(".")[0])
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{kind}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // heads["q_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])

    vocab = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocab, key=vocab.get))
    writer.add_token_types([kinds.CONTROL if i in special else kinds.NORMAL for i in range(len(vocab))])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in weights:
        if count := heads.get(name.split(".")[-2]):
            # GGUF rotates adjacent pairs where transformers rotates the two halves of a head.
            values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        dtype = gguf.GGMLQuantizationType["F32" if values.ndim == 1 else kind]
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        if gguf_name is None:
            raise ValueError(f"GGUF has no name for the tensor {name}")
        writer.add_tensor(gguf_name, gguf.quants.quantize(values, dtype), raw_dtype=dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_folder(folder: Path, base: Path, weights: Weights, template: str) -> None:
    folder.mkdir()
    for name in ["config.json", "generation_config.json", "tokenizer.json"]:
        shutil.copyfile(base / name, folder / name)
    tokenizer_config = json.loads((base / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config | {"chat_template": template}))
    write_bf16_safetensors(folder / "model.safetensors", weights)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has finished."""
    partial, old = (path.with_name(f"{path.name}.{suffix}") for suffix in ["partial", "old"])
    remove(partial)
    remove(old)
    try:
        yield partial
        if path.is_dir():
            path.rename(old)
        partial.replace(path)
    finally:
        remove(partial)
        remove(old)


def main(out: Path) -> None:
    base = Path(snapshot_download(BASE, allow_patterns=["*.json", "model.safetensors"])).absolute()
    base_template = json.loads((base / "tokenizer_config.json").read_text())["chat_template"]
    weights = dict(read_safetensors(base / "model.safetensors"))
    tuned, template = merge_adapter(weights), (ADAPTER / "chat_template.jinja").read_text()

    out.mkdir(parents=True, exist_ok=True)
    with staged(out / "base") as path:
        path.symlink_to(base)
    with staged(out / "tools") as path:
        write_folder(path, base, tuned, template)
    with staged(out / "base-q8_0.gguf") as path:
        write_gguf(path, base, weights.items(), base_template, "Q8_0")
    with staged(out / "tools-f16.gguf") as path:
        write_gguf(path, base, tuned.items(), template, "F16")
    # Last, so that a makefile can take it to stand for the rest.
    with staged(out / "tools-q8_0.gguf") as path:
        write_gguf(path, base, tuned.items(), template, "Q8_0")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
