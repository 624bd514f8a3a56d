"""A tiny decoder that reranks. It is made from a seed, since its vocabulary makes it too large to store."""

import numpy as np

RERANK_TEMPLATE = "<|im_start|>user\nQuery: {query}\nDocument: {document}<|im_end|>\n<|im_start|>assistant\n"
QWEN3 = {
    "vocab_size": 49152,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "num_labels": 2,
}


def seeded_qwen3() -> dict[str, np.ndarray]:
    matrices = [f"self_attn.{it}_proj" for it in "qkvo"] + [f"mlp.{it}_proj" for it in ("gate", "up", "down")]
    norms = ["input_layernorm", "post_attention_layernorm", "self_attn.q_norm", "self_attn.k_norm"]
    shapes: dict[str, tuple[int, ...]] = {
        "model.embed_tokens": (49152, 32),
        "model.norm": (32,),
        "score": (2, 32),
    }
    shapes |= {f"model.layers.0.{name}": (32, 32) for name in matrices}
    shapes |= {f"model.layers.0.{name}": (32,) for name in norms}
    # Unlike the newer generators, this one never changes its numbers.
    random = np.random.RandomState(3)
    return {
        f"{name}.weight": (random.normal(0, 0.2, shape) + (len(shape) == 1)).astype("float32")
        for name, shape in shapes.items()
    }
