"""Make a model that answers every prompt with the same plan and no call, as safetensors and as GGUF.

Usage: python parrot.py    (needs gguf, safetensors)

The plan is one token. The layers add nothing, so each token depends only on the one before: the plan follows
anything else, and the end follows the plan.
"""

import json
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file

FOLDER = Path(__file__).parent / "parrot"
PLAN = "I'll use the python tool to find out."
TOKENS = ["<unk>", "<s>", "</s>", PLAN.replace(" ", "▁"), *(f"<0x{byte:02X}>" for byte in range(256))]
END, SAID = 2, 3
WIDTH, CONTEXT = 32, 8192


def tensors() -> dict[str, np.ndarray]:
    embeddings, head = np.zeros((2, len(TOKENS), WIDTH), np.float32)
    embeddings[:, 0] = 1
    embeddings[SAID, :2] = 0, 1
    head[SAID, 0] = head[END, 1] = 10
    matrices = [f"self_attn.{part}_proj" for part in "qkvo"]
    matrices += [f"mlp.{part}_proj" for part in ["gate", "up", "down"]]
    norms = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]
    return {
        "model.embed_tokens.weight": embeddings,
        "lm_head.weight": head,
        **{f"model.layers.0.{name}.weight": np.zeros((WIDTH, WIDTH), np.float32) for name in matrices},
        **{f"model.{name}.weight": np.ones(WIDTH, np.float32) for name in norms},
    }


def write_folder() -> None:
    config = {
        "model_type": "llama",
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "vocab_size": len(TOKENS),
        "max_position_embeddings": CONTEXT,
        "eos_token_id": END,
    }
    vocabulary = {token: index for index, token in enumerate(TOKENS)}
    tokenizer = {"model": {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": True}}
    (FOLDER / "config.json").write_text(json.dumps(config) + "\n")
    (FOLDER / "tokenizer.json").write_text(json.dumps(tokenizer) + "\n")
    save_file(tensors(), FOLDER / "model.safetensors")


def write_gguf() -> None:
    file = gguf.GGUFWriter(FOLDER.with_suffix(".gguf"), "llama")
    file.add_block_count(1)
    file.add_head_count(1)
    file.add_embedding_length(WIDTH)
    file.add_feed_forward_length(WIDTH)
    file.add_context_length(CONTEXT)
    file.add_layer_norm_rms_eps(1e-6)
    file.add_tokenizer_model("llama")
    file.add_token_list(TOKENS)
    kinds = gguf.TokenType
    file.add_token_types([kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL, kinds.NORMAL, *[kinds.BYTE] * 256])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1)
    for name, tensor in tensors().items():
        file.add_tensor(f"{names.get_name(name.removesuffix('.weight'))}.weight", tensor)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    write_folder()
    write_gguf()
