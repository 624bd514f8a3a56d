use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

/// How a model is stored, which also names the worker that runs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Gguf,
    Safetensors,
    /// A safetensors folder in MLX's own quantization.
    Mlx,
}

impl Format {
    pub const ALL: [Self; 3] = [Self::Gguf, Self::Safetensors, Self::Mlx];

    pub fn name(self) -> &'static str {
        match self {
            Self::Gguf => "gguf",
            Self::Safetensors => "safetensors",
            Self::Mlx => "mlx",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|format| format.name().eq_ignore_ascii_case(text))
            .ok_or_else(|| format!("unknown backend `{text}`, expected gguf, safetensors or mlx"))
    }
}
