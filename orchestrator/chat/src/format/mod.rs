//! The ways in which models write tool calls. Each file says how one is read and written.

pub(crate) mod deepseek;
pub(crate) mod dsml;
pub(crate) mod gemma4;
mod glm;
pub(crate) mod harmony;
mod hermes;
mod json_list;
pub(crate) mod kimi;
pub(crate) mod kimi_k3;
pub(crate) mod llama3;
pub(crate) mod minimax_m2;
pub(crate) mod minimax_m3;
pub(crate) mod mistral;
pub(crate) mod muse;
pub(crate) mod pythonic;
mod qwen3_coder;
pub(crate) mod tagged;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::reading::{Channel, Cursor, Draft, Read, Reading, Step};
use crate::{Error, ToolCall, python};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ToolFormat {
    Hermes,
    Qwen3Coder,
    Llama3,
    Mistral,
    Glm,
    DeepSeek,
    Kimi,
    Harmony,
    Gemma4,
    Pythonic,
    Dsml,
    MiniMaxM2,
    MiniMaxM3,
    KimiK3,
    Muse,
    JsonList,
}

/// Everything that sets one format apart.
pub(crate) struct Markup {
    pub name: &'static str,
    pub openers: &'static [Opener],
    /// Markers that end a call. After one has ended, spare ones are swallowed.
    pub closers: &'static [&'static str],
    pub think: Think,
    /// Tokens that end the model's turn, though its files may not list them as end tokens.
    pub stops: &'static [&'static str],
    /// Writes a turn's calls as the model would.
    pub write: fn(&[ToolCall]) -> String,
}

pub(crate) struct Opener {
    pub marker: &'static str,
    pub sign: Sign,
    pub read: Read,
}

/// What an opener's marker signifies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sign {
    Call,
    /// Ordinary punctuation, with which a call may start.
    Bare,
    /// The turn's own structure, which is read even when no tools are offered.
    Structure,
    /// Structure around the answer, which counts even where the answer seems to be quoting.
    Frame,
}

/// The markers around reasoning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Think {
    pub open: &'static str,
    pub close: &'static str,
    /// How a template ends the reasoning and leads on to the answer.
    pub leave: &'static str,
    /// Whether reasoning is a block before the answer, as opposed to a message of its own.
    pub is_block: bool,
}

impl Think {
    pub const TAGS: Self =
        Self { open: "<think>", close: "</think>", leave: "\n</think>\n\n", is_block: true };
}

impl ToolFormat {
    pub const ALL: [Self; 16] = [
        Self::Hermes,
        Self::Qwen3Coder,
        Self::Llama3,
        Self::Mistral,
        Self::Glm,
        Self::DeepSeek,
        Self::Kimi,
        Self::Harmony,
        Self::Gemma4,
        Self::Pythonic,
        Self::Dsml,
        Self::MiniMaxM2,
        Self::MiniMaxM3,
        Self::KimiK3,
        Self::Muse,
        Self::JsonList,
    ];

    /// A turn's calls as a model of this format writes them.
    pub fn write(self, calls: &[ToolCall]) -> String {
        (self.markup().write)(calls)
    }

    pub(crate) fn markup(self) -> &'static Markup {
        match self {
            Self::Hermes => &hermes::MARKUP,
            Self::Qwen3Coder => &qwen3_coder::MARKUP,
            Self::Llama3 => &llama3::MARKUP,
            Self::Mistral => &mistral::MARKUP,
            Self::Glm => &glm::MARKUP,
            Self::DeepSeek => &deepseek::MARKUP,
            Self::Kimi => &kimi::MARKUP,
            Self::Harmony => &harmony::MARKUP,
            Self::Gemma4 => &gemma4::MARKUP,
            Self::Pythonic => &pythonic::MARKUP,
            Self::Dsml => &dsml::MARKUP,
            Self::MiniMaxM2 => &minimax_m2::MARKUP,
            Self::MiniMaxM3 => &minimax_m3::MARKUP,
            Self::KimiK3 => &kimi_k3::MARKUP,
            Self::Muse => &muse::MARKUP,
            Self::JsonList => &json_list::MARKUP,
        }
    }

    /// Markers of channels, which mean nothing out of place and are no words either.
    pub(crate) fn strays(self) -> &'static [&'static str] {
        match self {
            Self::Gemma4 => &["<|channel>thought", "<|channel>", "<channel|>"],
            Self::Harmony | Self::Muse => &[harmony::MESSAGE, harmony::CONSTRAIN],
            _ => &[],
        }
    }

    pub(crate) fn names() -> String {
        Self::ALL.map(|format| format.markup().name).join(", ")
    }
}

impl fmt::Display for ToolFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.markup().name)
    }
}

impl FromStr for ToolFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|format| format.markup().name == name).ok_or_else(|| {
            Error::invalid(
                "tool_format",
                format!("unknown tool_format {name:?}; use one of {}", Self::names()),
            )
        })
    }
}

impl<'de> Deserialize<'de> for ToolFormat {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

const fn call(marker: &'static str, read: Read) -> Opener {
    Opener { marker, sign: Sign::Call, read }
}

const fn bare(marker: &'static str, read: Read) -> Opener {
    Opener { marker, sign: Sign::Bare, read }
}

const fn structure(marker: &'static str, read: Read) -> Opener {
    Opener { marker, sign: Sign::Structure, read }
}

fn enter_reasoning(_: &mut Cursor, _: &mut Draft) -> Reading {
    Ok(Step::Enter(Channel::Reasoning))
}

fn enter_text(_: &mut Cursor, _: &mut Draft) -> Reading {
    Ok(Step::Enter(Channel::Text))
}

fn join(calls: &[ToolCall], separator: &str, write: impl Fn(&ToolCall) -> String) -> String {
    calls.iter().map(write).collect::<Vec<_>>().join(separator)
}

fn json_arguments(call: &ToolCall) -> String {
    python::dumps(&Value::Object(call.arguments.clone()))
}

/// An argument as the formats with tags write it: a string bare, anything else as JSON.
fn bare_text(value: &Value) -> String {
    value.as_str().map_or_else(|| python::dumps(value), Into::into)
}
