"""SmolVLM as GGUF, laid out as llama.cpp's own converter lays it out."""

import json
import runpy

import gguf

from embeddings.convert import finish
from harness import ROOT

STARTER = runpy.run_path(str(ROOT / "deploy/starter/make_models.py"))


def smolvlm(folder, out):
    """Writes the model and its projector into the folder `out`."""
    config, tokenizer, processor, chat = (
        json.loads((folder / f"{name}.json").read_text())
        for name in ["config", "tokenizer", "preprocessor_config", "chat_template"]
    )
    weights = dict(STARTER["read_safetensors"](folder / "model.safetensors"))
    tokenizer["model"]["vocab"] |= {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    end = tokenizer["model"]["vocab"]["<end_of_utterance>"]
    base = out / "language"
    base.mkdir(parents=True)
    (base / "tokenizer.json").write_text(json.dumps(tokenizer))
    (base / "config.json").write_text(json.dumps(config["text_config"] | {"eos_token_id": end}))
    language = [name for name in weights if name.startswith(("model.text_model", "lm_head"))]
    renamed = [(name.replace(".text_model", ""), weights.pop(name)) for name in language]
    STARTER["write_gguf"](out / "smolvlm-Q8_0.gguf", base, renamed, chat["chat_template"], "Q8_0")

    vision, writer = config["vision_config"], gguf.GGUFWriter(out / "mmproj-F16.gguf", "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_preproc_image_size(processor["size"]["longest_edge"])
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_image_mean(processor["image_mean"])
    writer.add_vision_image_std(processor["image_std"])
    writer.add_vision_use_gelu(True)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    for name, tensor in weights.items():
        is_narrow = tensor.ndim == 2 and "embeddings" not in name
        name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(name, tensor.astype("float16" if is_narrow else "float32"))
    finish(writer)
