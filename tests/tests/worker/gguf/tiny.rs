//! Writes tiny GGUF models with seeded random weights and a SentencePiece tokenizer.

use std::path::Path;

pub const WIDTH: u64 = 64;
pub const WINDOW: u32 = 24;

/// Ids 0 to 5. The first three are SentencePiece's own; the rest are added, as `<think>` is to real tokenizers.
pub const SPECIAL: [&str; 6] = ["<unk>", "<s>", "</s>", "<think>", "<table>", "\n\n"];
const WORDS: [&str; 12] = ["▁", "a", "b", "t", "h", "i", "n", "k", "▁a", "th", "in", "ink"];
const VOCABULARY: u64 = (SPECIAL.len() + 256 + WORDS.len()) as u64;

#[derive(Clone, Default)]
pub struct Gguf {
    /// Each with its type and its value, encoded.
    keys: Vec<(String, Vec<u8>)>,
    tensors: Vec<(String, Vec<u64>, Vec<f32>)>,
}

/// Two layers of "llama" (full attention), "gemma3" (a sliding window), "mamba" (recurrent), "lfm2" (hybrid) or
/// "qwen35" (hybrid, with an MTP head as a third).
pub fn model(architecture: &str) -> Gguf {
    let mut file = Gguf::default();
    let key = |name: &str| format!("{architecture}.{name}");
    file.text("general.architecture", architecture);
    file.float(&key("attention.layer_norm_rms_epsilon"), 1e-5);
    let layers = if architecture == "qwen35" { 3 } else { 2 };
    let sizes = [
        ("block_count", layers),
        ("context_length", 2048),
        ("embedding_length", 64),
        ("feed_forward_length", 64),
    ];
    let more: &[_] = match architecture {
        "gemma3" => &[("attention.head_count", 2), ("attention.sliding_window", WINDOW)],
        "mamba" => &[
            ("ssm.conv_kernel", 4),
            ("ssm.inner_size", 128),
            ("ssm.state_size", 16),
            ("ssm.time_step_rank", 8),
        ],
        "qwen35" => &[
            ("attention.head_count", 2),
            ("full_attention_interval", 2),
            ("nextn_predict_layers", 1),
            ("ssm.conv_kernel", 4),
            ("ssm.group_count", 2),
            ("ssm.inner_size", 64),
            ("ssm.state_size", 16),
            ("ssm.time_step_rank", 4),
        ],
        "lfm2" => &[("attention.head_count", 2), ("shortconv.l_cache", 3)],
        _ => &[("attention.head_count", 2)],
    };
    for (name, value) in sizes.iter().chain(more) {
        file.number(&key(name), *value);
    }
    if architecture == "lfm2" {
        file.array(&key("attention.head_count_kv"), 4, [0u32, 2].map(|heads| heads.to_le_bytes().to_vec()));
    }
    if architecture == "qwen35" {
        file.array(
            &key("rope.dimension_sections"),
            5,
            [6i32, 5, 5, 0].map(|pairs| pairs.to_le_bytes().to_vec()),
        );
    }
    file.add_tokenizer();
    file.tensor("token_embd.weight", &[WIDTH, VOCABULARY]);
    file.tensor("output.weight", &[WIDTH, VOCABULARY]);
    file.tensor(
        if architecture == "lfm2" { "token_embd_norm.weight" } else { "output_norm.weight" },
        &[WIDTH],
    );
    for layer in 0..layers {
        for (names, shape) in layer_tensors(architecture, layer) {
            for name in names.split(' ') {
                let suffix = if name.ends_with(".bias") || ["ssm_a", "ssm_d"].contains(&name) {
                    ""
                } else {
                    ".weight"
                };
                file.tensor(&format!("blk.{layer}.{name}{suffix}"), shape);
            }
        }
    }
    file
}

/// For a model of that `width`.
pub fn projector(architecture: &str, width: u64) -> Option<Gguf> {
    let (kind, tensors): (_, &[(_, &[u64])]) = match architecture {
        "gemma3" => {
            ("gemma3", &[("mm.input_projection.weight", &[width, 16]), ("mm.soft_emb_norm.weight", &[16])])
        }
        "qwen35" => (
            "qwen3vl_merger",
            &[
                ("v.patch_embd.weight.1", &[3, 3, 3, 16]),
                ("mm.0.weight", &[64, 64]),
                ("mm.0.bias", &[64]),
                ("mm.2.weight", &[64, width]),
                ("mm.2.bias", &[width]),
            ],
        ),
        _ => return None,
    };
    let mut file = Gguf::default();
    file.text("general.architecture", "clip");
    file.text("clip.projector_type", kind);
    file.set("clip.has_vision_encoder", 7, &[1]);
    file.float("clip.vision.attention.layer_norm_epsilon", 1e-6);
    for (key, value) in [
        ("embedding_length", 16),
        ("feed_forward_length", 16),
        ("attention.head_count", 1),
        ("block_count", 1),
        ("projection_dim", width as u32),
        ("image_size", 54),
        ("patch_size", 3),
        ("projector.scale_factor", 2),
    ] {
        file.number(&format!("clip.vision.{key}"), value);
    }
    for key in ["clip.vision.image_mean", "clip.vision.image_std"] {
        file.array(key, 6, [0.5f32; 3].map(|half| half.to_le_bytes().to_vec()));
    }
    file.tensor("v.patch_embd.weight", &[3, 3, 3, 16]);
    file.tensor("v.patch_embd.bias", &[16]);
    file.tensor("v.position_embd.weight", &[16, 18 * 18]);
    let inputs: &[_] = if kind == "gemma3" {
        &[("attn_q", 16), ("attn_k", 16), ("attn_v", 16)]
    } else {
        &[("attn_qkv", 48)]
    };
    for (name, outputs) in inputs.iter().chain(&[("attn_out", 16), ("ffn_up", 16), ("ffn_down", 16)]) {
        file.tensor(&format!("v.blk.0.{name}.weight"), &[16, *outputs]);
        file.tensor(&format!("v.blk.0.{name}.bias"), &[*outputs]);
    }
    tensors.iter().for_each(|(name, shape)| file.tensor(name, shape));
    Some(file)
}

fn layer_tensors(architecture: &str, layer: u32) -> Vec<(&'static str, &'static [u64])> {
    let mut tensors: Vec<(_, &[u64])> = match (architecture, layer) {
        ("mamba", _) => {
            return vec![
                ("attn_norm", &[64]),
                ("ssm_in", &[64, 256]),
                ("ssm_conv1d", &[4, 128]),
                ("ssm_conv1d.bias ssm_dt.bias ssm_d", &[128]),
                ("ssm_x", &[128, 40]),
                ("ssm_dt", &[8, 128]),
                ("ssm_a", &[16, 128]),
                ("ssm_out", &[128, 64]),
            ];
        }
        ("qwen35", 0) => vec![
            ("attn_qkv", &[64, 128]),
            ("attn_gate ssm_out", &[64, 64]),
            ("ssm_conv1d", &[4, 128]),
            ("ssm_dt.bias ssm_a", &[4]),
            ("ssm_beta ssm_alpha", &[64, 4]),
            ("ssm_norm", &[16]),
        ],
        ("qwen35", _) => {
            vec![
                ("attn_q", &[64, 128]),
                ("attn_k attn_v attn_output", &[64, 64]),
                ("attn_q_norm attn_k_norm", &[32]),
            ]
        }
        ("lfm2", 0) => {
            vec![
                ("shortconv.conv", &[3, 64]),
                ("shortconv.in_proj", &[64, 192]),
                ("shortconv.out_proj", &[64, 64]),
            ]
        }
        ("lfm2" | "gemma3", _) => {
            vec![("attn_q attn_k attn_v attn_output", &[64, 64]), ("attn_q_norm attn_k_norm", &[32])]
        }
        _ => vec![("attn_q attn_k attn_v attn_output", &[64, 64])],
    };
    if architecture == "gemma3" {
        tensors.push(("post_attention_norm post_ffw_norm", &[64]));
    }
    if (architecture, layer) == ("qwen35", 2) {
        tensors.extend([("nextn.eh_proj", &[128, 64][..]), ("nextn.enorm nextn.hnorm", &[64])]);
    }
    tensors.push((
        if architecture == "qwen35" { "attn_norm post_attention_norm" } else { "attn_norm ffn_norm" },
        &[64],
    ));
    tensors.push(("ffn_gate ffn_up ffn_down", &[64, 64]));
    tensors
}

impl Gguf {
    pub fn number(&mut self, key: &str, value: u32) {
        self.set(key, 4, &value.to_le_bytes());
    }

    pub fn float(&mut self, key: &str, value: f32) {
        self.set(key, 6, &value.to_le_bytes());
    }

    pub fn text(&mut self, key: &str, value: &str) {
        self.set(key, 8, &string(value));
    }

    /// Its values depend only on how many tensors came before it.
    pub fn tensor(&mut self, name: &str, shape: &[u64]) {
        let mut random = fastrand::Rng::with_seed(self.tensors.len() as u64);
        let value = |_| match name {
            _ if name.contains("norm") => 1.0,
            // A slow decay, so that the state remembers.
            _ if name.ends_with("ssm_a") => -0.02 * random.f32(),
            _ => (random.f32() - 0.5) * 4.0 / (shape[0] as f32).sqrt(),
        };
        self.tensors.push((
            name.to_owned(),
            shape.to_vec(),
            (0..shape.iter().product()).map(value).collect(),
        ));
    }

    /// The same model in two files.
    pub fn split(mut self) -> [Self; 2] {
        let count = self.tensors.len();
        let second = Self { keys: Vec::new(), tensors: self.tensors.split_off(count / 2) };
        let mut shards = [self, second];
        for (index, shard) in (0u16..).zip(&mut shards) {
            shard.set("split.no", 2, &index.to_le_bytes());
            shard.set("split.count", 2, &2u16.to_le_bytes());
            shard.set("split.tensors.count", 5, &(count as i32).to_le_bytes());
        }
        shards
    }

    pub fn write(&self, path: &Path) {
        let mut bytes = b"GGUF\x03\0\0\0".to_vec();
        bytes.extend(
            [self.tensors.len(), self.keys.len()].iter().flat_map(|&count| (count as u64).to_le_bytes()),
        );
        for (key, value) in &self.keys {
            bytes.extend(string(key).iter().chain(value));
        }
        let mut data = Vec::new();
        for (name, shape, values) in &self.tensors {
            bytes.extend(string(name));
            bytes.extend((shape.len() as u32).to_le_bytes());
            bytes.extend(shape.iter().flat_map(|size| size.to_le_bytes()));
            bytes.extend(0u32.to_le_bytes());
            bytes.extend((data.len() as u64).to_le_bytes());
            data.extend(values.iter().flat_map(|value| value.to_le_bytes()));
            data.resize(data.len().next_multiple_of(32), 0);
        }
        bytes.resize(bytes.len().next_multiple_of(32), 0);
        std::fs::write(path, [bytes, data].concat()).expect("the model is written");
    }

    pub fn add_tokenizer(&mut self) {
        let special = SPECIAL.iter().zip([2, 3, 3, 4, 4, 4]).map(|(text, kind)| (text.to_string(), kind));
        let bytes = (0..=255).map(|byte| (format!("<0x{byte:02X}>"), 6i32));
        let tokens: Vec<_> = special.chain(bytes).chain(WORDS.map(|word| (word.to_owned(), 1))).collect();
        self.text("tokenizer.ggml.model", "llama");
        self.array("tokenizer.ggml.tokens", 8, tokens.iter().map(|(text, _)| string(text)));
        self.array(
            "tokenizer.ggml.token_type",
            5,
            tokens.iter().map(|(_, kind)| kind.to_le_bytes().to_vec()),
        );
    }

    fn array(&mut self, key: &str, kind: u32, items: impl IntoIterator<Item = Vec<u8>>) {
        let items: Vec<_> = items.into_iter().collect();
        self.set(
            key,
            9,
            &[&kind.to_le_bytes()[..], &(items.len() as u64).to_le_bytes(), &items.concat()].concat(),
        );
    }

    fn set(&mut self, key: &str, kind: u32, value: &[u8]) {
        self.keys.push((key.to_owned(), [&kind.to_le_bytes(), value].concat()));
    }
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}
