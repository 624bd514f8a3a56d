//! One set of names for the tensors of every layout: `transformers`, old and new, and MLX's converters.

/// The first that fits is replaced.
const PREFIXES: [(&str, &str); 13] = [
    ("model.language_model.visual.", "vision."),
    ("model.language_model.", "model."),
    ("model.text_model.", "model."),
    ("language_model.model.", "model."),
    ("language_model.lm_head.", "lm_head."),
    ("language_model.", "model."),
    ("model.visual.", "vision."),
    ("model.vision_tower.", "vision."),
    ("model.vision_model.", "vision."),
    ("vision_tower.", "vision."),
    ("vision_model.", "vision."),
    ("model.connector.", "connector."),
    ("model.embed_vision.", "embed_vision."),
];

const PARTS: [(&str, &str); 6] = [
    (".switch_mlp.", ".experts."),
    (".experts.switch_glu.", ".experts."),
    (".mlp.router.", ".mlp.gate."),
    ("model.vision_embedder.", "embed_vision."),
    ("vision_embedder.", "embed_vision."),
    (".multimodal_embedder.", "."),
];

/// A stack of experts is a bare parameter in `transformers`, and a module here.
const SUFFIXES: [(&str, &str); 7] = [
    ("_proj", "_proj.weight"),
    ("_proj_blocks", "_proj.weight"),
    ("_proj_scales", "_proj.scales"),
    ("_proj_bias", "_proj.bias"),
    ("_proj_scale_inv", "_proj.weight_scale"),
    (".weight_scale_inv", ".weight_scale"),
    (".weight_packed", ".weight"),
];

pub fn canonical(name: &str) -> String {
    let prefixed = PREFIXES.iter().find_map(|(old, new)| Some(format!("{new}{}", name.strip_prefix(old)?)));
    let name =
        PARTS.iter().fold(prefixed.unwrap_or_else(|| name.into()), |name, (old, new)| name.replace(old, new));
    SUFFIXES.iter().find_map(|(old, new)| Some(format!("{}{new}", name.strip_suffix(old)?))).unwrap_or(name)
}
