"""Makes the GGUF files of these tests, laid out as llama.cpp's own converter lays them out."""

import json

import gguf
from safetensors.numpy import load_file

from .reference.seeded import RERANK_TEMPLATE, seeded_qwen3


def bert(folder, path, keeps_pooler=False):
    """A BERT folder, with its matrices at 16 bits."""
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    if (folder / "modules.json").exists():
        writer.add_pooling_type(gguf.PoolingType.MEAN)

    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    control = {token["content"] for token in tokenizer["added_tokens"]}
    words = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    writer.add_tokenizer_model("bert")
    writer.add_token_type_count(config["type_vocab_size"])
    # llama.cpp marks a word's start, where WordPiece marks its continuation.
    writer.add_token_list([w if w in control else w[2:] if w.startswith("##") else "▁" + w for w in words])
    writer.add_token_types([gguf.TokenType.CONTROL if w in control else gguf.TokenType.NORMAL for w in words])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    head = {"classifier": "classifier.out_proj"} | (
        {"pooler.dense": "classifier.dense"} if keeps_pooler else {}
    )
    for name, tensor in load_file(folder / "model.safetensors").items():
        module, _, part = name.removeprefix("bert.").rpartition(".")
        name = f"{head.get(module, module)}.{part}"
        if not name.startswith(("pooler.", "embeddings.position_ids")):
            narrow = tensor.ndim == 2 and "position" not in name and "token_type" not in name
            name = names.get_name(name, try_suffixes=(".weight", ".bias"))
            writer.add_tensor(name, tensor.astype("float16" if narrow else "float32"))
    finish(writer)


def pooled_decoder(source, path):
    """A copy of a Llama file that embeds by its last token."""
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(path, "llama")
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            writer.add_key_value(name, field.contents(), *field.types)
    writer.add_pooling_type(gguf.PoolingType.LAST)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    finish(writer)


def decoder_reranker(vocabulary, path):
    """The seeded Qwen3, with the tokenizer of another file."""
    writer = gguf.GGUFWriter(path, "qwen3")
    for name, field in gguf.GGUFReader(vocabulary).fields.items():
        if name.startswith("tokenizer.ggml."):
            writer.add_key_value(name, field.contents(), *field.types)
    writer.add_block_count(1)
    writer.add_context_length(512)
    writer.add_embedding_length(32)
    writer.add_feed_forward_length(32)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_pooling_type(gguf.PoolingType.RANK)
    writer.add_classifier_output_labels(["yes", "no"])
    writer.add_chat_template([{"name": "rerank", "template": RERANK_TEMPLATE}])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 1)
    for name, tensor in seeded_qwen3().items():
        is_head = name == "score.weight"
        writer.add_tensor("cls.output.weight" if is_head else names.get_name(name, [".weight"]), tensor)
    finish(writer)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
