"""Makes the GGUF files of these tests, laid out as llama.cpp's own converter lays them out."""

import json

import gguf
from safetensors.numpy import load_file


def bert(folder, path, pooling=gguf.PoolingType.MEAN):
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
    writer.add_pooling_type(pooling)

    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    control = {token["content"] for token in tokenizer["added_tokens"]}
    words = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    writer.add_tokenizer_model("bert")
    writer.add_token_type_count(config["type_vocab_size"])
    # llama.cpp marks a word's start, where WordPiece marks its continuation.
    writer.add_token_list([w if w in control else w[2:] if w.startswith("##") else "▁" + w for w in words])
    writer.add_token_types([gguf.TokenType.CONTROL if w in control else gguf.TokenType.NORMAL for w in words])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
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


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
