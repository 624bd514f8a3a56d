//! The script's shape. `main.rs` describes every key.

use std::path::PathBuf;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Script {
    pub rules: Vec<Rule>,
    pub faults: Vec<Fault>,
    pub chat_template: Option<String>,
    pub reserved: Vec<String>,
    pub end_tokens: Vec<String>,
    pub start_token: Option<String>,
    pub pieces: Vec<Bytes>,
    pub reply_after: String,
    pub nudge_by_default: bool,
    pub context: usize,
    pub sampling: Sampling,
    pub warnings: Vec<String>,
    pub load_ms: u64,
    pub step_ms: u64,
    pub batch_tokens: Option<usize>,
    pub draft_tokens: usize,
    pub fail_load: Option<String>,
    pub out_of_memory: Times,
    pub record: Option<PathBuf>,
    pub record_steps: Option<PathBuf>,
    pub record_rows: Option<PathBuf>,
    pub record_loads: Option<PathBuf>,
    pub record_images: Option<PathBuf>,
    pub vision: bool,
    pub candidates: Option<usize>,
    pub forks: Forks,
    pub rewind: Option<usize>,
    pub sequences: Option<usize>,
    pub scans_whole_cache: bool,
    pub memory_tokens: Option<usize>,
    pub real_cache_tokens: Option<usize>,
}

impl Default for Script {
    fn default() -> Self {
        let words = |list: &str| list.split(' ').map(str::to_owned).collect();
        let whole = [" the", " and", " is", "ing", "er", "ll", "\n\n", "\": \"", "\"}", "é", "世界"];
        // These cut across characters: the sheep's first half after a space, and its second before a full stop.
        let split: [&[u8]; 2] = [b" \xF0\x9F", b"\x90\x91."];
        Self {
            rules: Vec::new(),
            faults: Vec::new(),
            chat_template: Some(include_str!("chatml.jinja").to_owned()),
            reserved: words(
                "<|im_start|> <tool_call> </tool_call> <tool_response> </tool_response> <think> </think>",
            ),
            end_tokens: words("<|im_end|> <|endoftext|>"),
            start_token: None,
            pieces: whole.map(str::as_bytes).into_iter().chain(split).map(|it| Bytes(it.to_vec())).collect(),
            reply_after: "<|im_start|>assistant\n".to_owned(),
            nudge_by_default: false,
            context: 262_144,
            sampling: Sampling::default(),
            warnings: Vec::new(),
            load_ms: 0,
            step_ms: 0,
            batch_tokens: None,
            draft_tokens: 0,
            fail_load: None,
            out_of_memory: Times::Always(false),
            record: None,
            record_steps: None,
            record_rows: None,
            record_loads: None,
            record_images: None,
            vision: false,
            candidates: None,
            forks: Forks::Share,
            rewind: None,
            sequences: None,
            scans_whole_cache: false,
            memory_tokens: None,
            real_cache_tokens: None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub contains: Texts,
    pub ends_with: String,
    pub last_turn_contains: String,
    pub reply: Bytes,
    pub then_repeat: Bytes,
    pub random: Option<Random>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Random {
    pub seed: u64,
    pub bytes: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub action: Action,
    pub after: Option<String>,
    pub after_bytes: Option<usize>,
    pub contains: Option<String>,
    pub times: Option<u64>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Crash,
    Hang,
    Panic,
    Error,
    Nan,
    OutOfMemory,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sampling {
    pub temperature: Option<f32>,
    pub top_k: Option<u32>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
pub enum Times {
    Always(bool),
    First(u64),
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Forks {
    Share,
    Pages,
    Copy,
    Never,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Texts {
    One(String),
    All(Vec<String>),
}

impl Texts {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::All(texts) => texts,
        }
    }
}

impl Default for Texts {
    fn default() -> Self {
        Self::All(Vec::new())
    }
}

#[derive(Default, Deserialize)]
#[serde(from = "Spelling")]
pub struct Bytes(pub Vec<u8>);

#[derive(Deserialize)]
#[serde(untagged)]
enum Spelling {
    Text(String),
    Byte(u8),
    List(Vec<Spelling>),
}

impl From<Spelling> for Bytes {
    fn from(spelling: Spelling) -> Self {
        Self(match spelling {
            Spelling::Text(text) => text.into_bytes(),
            Spelling::Byte(byte) => vec![byte],
            Spelling::List(parts) => parts.into_iter().flat_map(|part| Self::from(part).0).collect(),
        })
    }
}
