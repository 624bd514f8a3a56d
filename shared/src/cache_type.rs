use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

/// How a GGUF model's attention cache is stored, by ggml's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub enum CacheType {
    F32,
    #[default]
    F16,
    Bf16,
    Q8_0,
    Q5_1,
    Q5_0,
    Q4_1,
    Q4_0,
    Iq4Nl,
}

impl CacheType {
    pub const ALL: [Self; 9] = [
        Self::F32,
        Self::F16,
        Self::Bf16,
        Self::Q8_0,
        Self::Q5_1,
        Self::Q5_0,
        Self::Q4_1,
        Self::Q4_0,
        Self::Iq4Nl,
    ];

    pub fn name(self) -> &'static str {
        self.name_and_id().0
    }

    /// The type's number in ggml.
    pub fn ggml_id(self) -> u32 {
        self.name_and_id().1
    }

    fn name_and_id(self) -> (&'static str, u32) {
        match self {
            Self::F32 => ("f32", 0),
            Self::F16 => ("f16", 1),
            Self::Bf16 => ("bf16", 30),
            Self::Q8_0 => ("q8_0", 8),
            Self::Q5_1 => ("q5_1", 7),
            Self::Q5_0 => ("q5_0", 6),
            Self::Q4_1 => ("q4_1", 3),
            Self::Q4_0 => ("q4_0", 2),
            Self::Iq4Nl => ("iq4_nl", 20),
        }
    }
}

impl fmt::Display for CacheType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for CacheType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(text)).ok_or_else(|| {
            format!("unknown cache type `{text}`, expected one of {}", Self::ALL.map(Self::name).join(", "))
        })
    }
}

impl TryFrom<String> for CacheType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
